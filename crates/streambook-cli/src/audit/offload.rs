//! `log offload`.

use bytesize::ByteSize;
use clap::Args;
use streambook::LogIndex;
use streambook_operations::OffloadLog;

use crate::{context::Context, failure::Outcome, location::Location};

#[derive(Debug, Args)]
pub struct Offload {
    /// A directory, or a URL such as file:///DIRECTORY or s3://BUCKET/PREFIX
    // The field is not named `url`, which is the id of the global flag.
    #[arg(value_name = "URL")]
    bucket: Location,
    /// Trim log/ toward this size, such as 8MiB [default: trim nothing]
    #[arg(long, value_name = "SIZE")]
    keep_local: Option<ByteSize>,
}

impl Offload {
    pub fn run(self, context: &Context<'_>) -> Outcome {
        let url = self.bucket.to_bucket()?.to_string();
        let keep_local_bytes = self.keep_local.map(|it| it.as_u64());
        let client = context.on_this_machine()?.write()?;
        let offloaded = client.run(OffloadLog { url: url.clone(), keep_local_bytes })?;
        if let Some(index) = offloaded.first_secret {
            context.out.warn(format!(
                "entry {index} holds a secret, and whoever can read {url} can read that"
            ));
        }
        let (entries, through) = (offloaded.entries, offloaded.through);
        let mut text =
            format!("Uploaded {entries} entries. {url} has the log through index {through}");
        if offloaded.trimmed > LogIndex::ZERO {
            text += &format!(", and is needed for the entries through {}", offloaded.trimmed);
        }
        context.out.report(&offloaded, text + ".")
    }
}
