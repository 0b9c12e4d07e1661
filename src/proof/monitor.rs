//! Follows a log's signed heads from another machine, and keeps the evidence if one breaks the history.

use std::path::{Path, PathBuf};

use serde::Serialize;
use streambook_log::{create_private_dir, read_signed_head, replace_file};
use streambook_model::{Error, LogIndex, Result};
use streambook_proof::{SignedHead, TreeHead, VerifierKey};

use super::{Prover, state};

const KEPT_FILE: &str = "signed-head";
const UNCHECKED_FILE: &str = "unchecked-head";

/// A verifier key, and a directory with the last good head of one log.
#[derive(Clone, Debug)]
pub struct Monitor {
    key: VerifierKey,
    dir: PathBuf,
}

/// What a [`Monitor`] found.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Monitored {
    /// The head that it had kept. At its first check there is none, and it takes the log on trust.
    pub previous: Option<TreeHead>,
    /// The log's newest head, if it gave one. Unless there is an alarm, this is the one kept now.
    pub newest: Option<TreeHead>,
    /// What is wrong.
    pub alarm: Option<Alarm>,
}

/// A log has failed to show that it still has the history which a monitor saw.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Alarm {
    /// Its kind.
    pub kind: AlarmKind,
    /// What was found.
    pub message: String,
    /// A directory with the `kept` head, the `newest` one and the `reason`. Only an exact repeat of the
    /// alarm names the same one.
    pub evidence: PathBuf,
}

/// The kind of an [`Alarm`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
#[non_exhaustive]
pub enum AlarmKind {
    /// The newest head is smaller than the kept one.
    Rollback,
    /// The newest head has other entries than the kept one.
    Rewrite,
    /// The newest head has another origin, as after a restore.
    Fork,
    /// The log gave no head, one that the key has not signed, or one that it does not hold. Or it is
    /// damaged.
    Unproven,
}

/// The kind and the message of an alarm.
type Breach = (AlarmKind, String);

impl Monitor {
    /// Returns a monitor. `dir` is made when it is first needed.
    pub fn new(key: VerifierKey, dir: impl Into<PathBuf>) -> Self {
        Self { key, dir: dir.into() }
    }

    /// Fetches the newest head of `log`, and keeps it if it extends the last one. After an alarm the last
    /// one stays, until someone removes the file `signed-head`.
    ///
    /// # Errors
    /// Nothing could be checked: the log cannot be reached, the directory is unreadable, or the kept head
    /// is not of this monitor's key.
    pub fn check(&self, log: &impl Prover) -> Result<Monitored> {
        let _lock = state::lock(&self.dir)?;
        let file = self.dir.join(KEPT_FILE);
        let kept = read_signed_head(&file)?;
        let previous = kept.as_ref().map(|it| it.verify(&self.key)).transpose();
        let previous = previous.map_err(|cause| {
            Error::invalid(format!("{} is no head to go on from: {cause}", file.display()))
        })?;

        let (newest, breach) = match log.signed_head() {
            Ok(Some(newest)) => {
                let breach = self.compare(log, previous, &newest);
                if breach.is_err() {
                    // A log must not get rid of a head that it has shown by failing to prove it.
                    write(&self.dir.join(UNCHECKED_FILE), &newest)?;
                }
                let breach = breach?;
                (Some(newest), breach)
            }
            Ok(None) => (None, Some((AlarmKind::Unproven, "the log has no signed head".into()))),
            Err(error) => (None, Some(breach_of(AlarmKind::Unproven, error)?)),
        };
        let alarm = match (breach, &newest) {
            (Some(breach), _) => Some(self.raise(breach, kept.as_ref(), newest.as_ref())?),
            (None, Some(newest)) => write(&file, newest).map(|()| None)?,
            (None, None) => None,
        };
        let newest = newest.map(|it| it.unverified().clone());
        Ok(Monitored { previous: previous.cloned(), newest, alarm })
    }

    fn compare(
        &self,
        log: &impl Prover,
        previous: Option<&TreeHead>,
        newest: &SignedHead,
    ) -> Result<Option<Breach>> {
        let breach = |kind, error| breach_of(kind, error).map(Some);
        let new = match newest.verify(&self.key) {
            Ok(new) => new,
            Err(error) => return breach(AlarmKind::Unproven, error),
        };
        if let Some(old) = previous
            && let Err(error) = new.require_comparable(old)
        {
            let is_fork = old.origin != new.origin;
            return breach(if is_fork { AlarmKind::Fork } else { AlarmKind::Rollback }, error);
        }
        if let Some(old) = previous.filter(|it| it.size == new.size)
            && let Err(error) = new.require_extends(old, &[])
        {
            return breach(AlarmKind::Rewrite, error);
        }
        // The log is asked even for a head that has not changed, since it may no longer hold that.
        let path = match log.consistency_path(previous.map_or(LogIndex::ZERO, |it| it.size), new) {
            Ok(path) => path,
            Err(error) => return breach(AlarmKind::Unproven, error),
        };
        match previous.map(|old| new.require_extends(old, &path)) {
            Some(Err(error)) => breach(AlarmKind::Rewrite, error),
            _ => Ok(None),
        }
    }

    fn raise(
        &self,
        (kind, message): Breach,
        kept: Option<&SignedHead>,
        newest: Option<&SignedHead>,
    ) -> Result<Alarm> {
        // Evidence is named by its content, so a harmless alarm cannot take the place of a later one.
        let [kept_text, newest_text] = [kept, newest].map(|it| it.map(ToString::to_string));
        let content =
            [kept_text.unwrap_or_default(), newest_text.unwrap_or_default(), message.clone()];
        let name = blake3::hash(content.join("\0").as_bytes()).to_hex();
        let evidence = self.dir.join(format!("evidence-{kind}-{name:.16}"));
        // The reason is written last, so evidence that has one is whole.
        let reason = evidence.join("reason");
        if !reason.exists() {
            create_private_dir(&evidence)?;
            for (name, head) in [("kept", kept), ("newest", newest)] {
                head.map_or(Ok(()), |head| write(&evidence.join(name), head))?;
            }
            replace_file(&reason, format!("{kind}: {message}\n").as_bytes())?;
        }
        Ok(Alarm { kind, message, evidence })
    }
}

/// A failed proof and damage are breaches. Any other error says nothing of the history.
fn breach_of(kind: AlarmKind, error: Error) -> Result<Breach> {
    match error {
        Error::ProofFailed(message) => Ok((kind, message)),
        Error::Damaged { .. } => Ok((kind, error.to_string())),
        other => Err(other),
    }
}

fn write(file: &Path, head: &SignedHead) -> Result<()> {
    replace_file(file, head.to_string().as_bytes())
}
