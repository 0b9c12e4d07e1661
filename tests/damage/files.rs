//! Seeded damage to the files of a store, and copies of them to compare with.

use std::{
    collections::BTreeMap,
    env, fs,
    ops::Range,
    path::{Path, PathBuf},
};

use fastrand::Rng;

/// The content of every file under a directory, by its relative path.
pub type Contents = BTreeMap<PathBuf, Vec<u8>>;

/// The seeds of a long run, as `FIRST..END`.
pub const SEEDS: &str = "STREAMBOOK_DAMAGE_SEEDS";

pub fn seeds() -> Range<u64> {
    let Ok(seeds) = env::var(SEEDS) else { return 0..1 };
    let (first, end) = seeds.split_once("..").expect("FIRST..END");
    first.parse().unwrap()..end.parse().unwrap()
}

/// How the last writer of the files ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shutdown {
    Close,
    Kill,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Damage {
    Cut,
    Flip,
    /// Flips the bit that makes a record of a MANIFEST or a write-ahead log look recycled.
    FlipKind,
    ZeroFill,
    Remove,
}

impl Damage {
    pub const ALL: [Self; 5] =
        [Self::Cut, Self::Flip, Self::FlipKind, Self::ZeroFill, Self::Remove];

    /// Damages a file, and says how. `None` means that this kind of damage does not apply to it.
    pub fn apply(self, path: &Path, rng: &mut Rng) -> Option<String> {
        let mut bytes = fs::read(path).unwrap();
        let length = bytes.len();
        // Half of the damage is near the end, where it looks most like a torn write.
        let mut place = || {
            if rng.bool() {
                rng.usize(..length)
            } else {
                rng.usize(length.saturating_sub(300)..length)
            }
        };
        let done = match self {
            Self::Remove => {
                fs::remove_file(path).unwrap();
                return Some("removed".to_owned());
            }
            _ if length == 0 => return None,
            Self::Cut => {
                bytes.truncate(place());
                format!("cut from {length} to {} bytes", bytes.len())
            }
            Self::Flip => {
                let at = place();
                let bit = rng.u8(..8);
                bytes[at] ^= 1 << bit;
                format!("bit {bit} of byte {at} of {length} flipped")
            }
            Self::FlipKind => {
                let name = path.file_name()?.to_str()?;
                if !name.ends_with(".log") && !name.starts_with("MANIFEST") {
                    return None;
                }
                let starts = record_starts(&bytes);
                let start = *if rng.bool() { starts.last() } else { rng.choice(&starts) }?;
                bytes[start + 6] ^= 4;
                format!("the kind of the record at byte {start} of {length} flipped")
            }
            Self::ZeroFill => {
                let start = place();
                let range = match rng.u8(..4) {
                    0 => 0..length,
                    1 => start..length,
                    _ => start..length.min(start + rng.usize(1..=4096)),
                };
                bytes[range.clone()].fill(0);
                format!("bytes {range:?} of {length} zeroed")
            }
        };
        fs::write(path, bytes).unwrap();
        Some(done)
    }
}

/// Returns where each record starts in the first block of a MANIFEST or a write-ahead log.
pub fn record_starts(bytes: &[u8]) -> Vec<usize> {
    let end = bytes.len().min(32 * 1024);
    // A record is a checksum of 4 bytes, a length of 2, a kind of 1, and its content.
    let next = |&at: &usize| {
        Some(at + 7 + usize::from(u16::from_le_bytes([*bytes.get(at + 4)?, *bytes.get(at + 5)?])))
    };
    std::iter::successors(Some(0), next).take_while(|start| start + 7 <= end).collect()
}

pub fn contents(root: &Path) -> Contents {
    let mut files = Contents::new();
    let mut directories = vec![root.to_owned()];
    while let Some(directory) = directories.pop() {
        for entry in fs::read_dir(directory).into_iter().flatten() {
            let path = entry.unwrap().path();
            if path.is_dir() {
                directories.push(path);
            } else if path.is_file() {
                files.insert(path.strip_prefix(root).unwrap().into(), fs::read(&path).unwrap());
            }
        }
    }
    files
}

pub fn write_files(contents: &Contents, root: &Path) {
    for (path, bytes) in contents {
        let path = root.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }
}

/// Groups the files by kind, which is their path without its digits, such as `log/MANIFEST-` or
/// `data/.sst`.
pub fn kinds(contents: &Contents) -> BTreeMap<String, Vec<PathBuf>> {
    let mut kinds = BTreeMap::<_, Vec<_>>::new();
    for path in contents.keys() {
        let kind = path.to_str().unwrap().replace(|it: char| it.is_ascii_digit(), "");
        kinds.entry(kind).or_default().push(path.clone());
    }
    kinds
}
