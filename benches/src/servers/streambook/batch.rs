//! Clients that share one connection, as the lines of one open `batch`.

use std::collections::VecDeque;

use tokio::sync::{mpsc, oneshot};

use super::{TENANT, http::Http};
use crate::{Result, servers::KeyClient};

/// A line, and the channel on which its client waits for the answer.
type Call = (String, oneshot::Sender<Vec<u8>>);

/// Each clone is one more client. Its put is an entry of its own, which it waits for.
#[derive(Clone)]
pub struct SharedBatch(mpsc::UnboundedSender<Call>);

impl SharedBatch {
    pub(super) async fn open(mut http: Http) -> Result<Self> {
        http.post_chunked(&format!("{TENANT}/batch")).await?;
        let (sender, calls) = mpsc::unbounded_channel();
        tokio::spawn(async {
            if let Err(cause) = relay(http, calls).await {
                eprintln!("the batch failed: {cause}");
            }
        });
        Ok(Self(sender))
    }
}

/// Sends lines as they come, and gives each client its answer. A batch answers in order.
async fn relay(mut http: Http, mut calls: mpsc::UnboundedReceiver<Call>) -> Result {
    let mut unsent = Vec::new();
    let mut waiting = VecDeque::new();
    let mut answers = Vec::new();
    loop {
        tokio::select! {
            count = calls.recv_many(&mut unsent, usize::MAX) => {
                if count == 0 {
                    return Ok(());
                }
                let (lines, clients): (String, Vec<_>) = unsent.drain(..).unzip();
                waiting.extend(clients);
                http.write_chunk(&lines).await?;
            }
            read = http.read_chunks(&mut answers) => {
                read?;
                let mut start = 0;
                for end in memchr::memchr_iter(b'\n', &answers) {
                    let client = waiting.pop_front().ok_or("an answer without a line")?;
                    client.send(answers[start..end].to_vec()).map_err(|_| "a client has left")?;
                    start = end + 1;
                }
                answers.drain(..start);
            }
        }
    }
}

impl KeyClient for SharedBatch {
    async fn put(&mut self, key: String, value: &str) -> Result {
        let line = format!(r#"{{"op":"kv_put","key":"{key}","value":"{value}"}}"#) + "\n";
        let (client, answer) = oneshot::channel();
        self.0.send((line, client))?;
        let answer = answer.await?;
        let has_version = answer.starts_with(br#"{"ok":true,"result":{"version":"#);
        if has_version { Ok(()) } else { Err(answer.escape_ascii().to_string().into()) }
    }
}
