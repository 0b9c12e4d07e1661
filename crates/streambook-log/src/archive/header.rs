//! The header of an archive, which names the store and the range of entries that follow.

use std::path::Path;

use streambook_model::{
    ChainHash, Error, Format, LogIndex, Place, Position, Result, StoreId,
    internal::PositionInternals,
};

use super::block::Seal;
use crate::{manifest::DataLocation, versioned::refuse_newer_format};

const MAGIC: &[u8; 16] = b"streambook log\n\0";
/// A location is stored as its position in this list.
const LOCATIONS: [DataLocation; 5] = [
    DataLocation::Local,
    DataLocation::External,
    DataLocation::ExternalProvisioned,
    DataLocation::ExternalUnfenced,
    DataLocation::ExternalProvisionedUnfenced,
];
/// The magic and the format, which every later format will start with too.
const PREAMBLE_BYTES: usize = MAGIC.len() + 4;
const FIELD_BYTES: usize = 16 + 1 + 2 * (8 + 32);

/// The store and the range of entries that an archive holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ArchiveHeader {
    /// The format of the store when the archive was written.
    pub format: Format,
    /// The store whose log it holds.
    pub store_id: StoreId,
    /// Where that store kept its partition logs, which are never in an archive.
    pub data: DataLocation,
    /// The position before the first entry.
    pub base: Position,
    /// The position of the last entry.
    pub head: Position,
}

impl ArchiveHeader {
    pub(super) const BYTES: usize = PREAMBLE_BYTES + FIELD_BYTES + size_of::<Seal>();

    /// Returns the header's bytes, and the seal that they end in.
    pub(super) fn encode(&self) -> (Vec<u8>, Seal) {
        let mut fields = self.store_id.as_bytes().to_vec();
        for (tag, location) in (0..).zip(LOCATIONS) {
            if location == self.data {
                fields.push(tag);
            }
        }
        for position in [self.base, self.head] {
            fields.extend(position.index.get().to_be_bytes());
            fields.extend(position.hash.as_bytes());
        }
        let seal = seal_fields(self.format, &fields);
        ([&preamble(self.format), &fields, &seal[..]].concat(), seal)
    }

    /// Reads the first [`BYTES`](Self::BYTES) of a file, or as many as it has.
    pub(super) fn decode(path: &Path, bytes: &[u8]) -> Result<(Self, Seal)> {
        let (start, rest) = bytes.split_at(PREAMBLE_BYTES.min(bytes.len()));
        let sealed = rest.split_last_chunk().and_then(|(fields, seal)| {
            let format = Format::ALL.iter().find(|&&it| seal_fields(it, fields) == *seal)?;
            Some((*format, fields, seal))
        });
        // A seal that fits a known format shows that a strange preamble is only a damaged one.
        if sealed.is_none() {
            let Some(format) = start.strip_prefix(MAGIC) else {
                let path = path.display();
                return Err(Error::invalid(format!("{path} is not a Streambook archive")));
            };
            if let Ok(format) = format.try_into() {
                refuse_newer_format(u32::from_be_bytes(format), path)?;
            }
        }
        if let Some((format, fields, seal)) = sealed
            && start == preamble(format)
            && let Some(header) = Self::from_fields(format, fields)
        {
            return Ok((header, *seal));
        }
        Err(Error::damaged(
            Place::File(path.to_owned()),
            "its header is cut short or has been changed",
        ))
    }

    fn from_fields(format: Format, mut fields: &[u8]) -> Option<Self> {
        let store_id = StoreId::from_bytes(take(&mut fields)?);
        let data = *LOCATIONS.get(usize::from(u8::from_be_bytes(take(&mut fields)?)))?;
        let mut position = || {
            let index = LogIndex::new(u64::from_be_bytes(take(&mut fields)?));
            Some(Position { index, hash: ChainHash::from_bytes(take(&mut fields)?) })
        };
        let base = position()?;
        let head = position()?;
        let is_rooted = base.index > LogIndex::ZERO || base == Position::genesis(store_id);
        let is_ordered = base.index < head.index || base == head;
        (is_rooted && is_ordered).then_some(Self { format, store_id, data, base, head })
    }
}

fn preamble(format: Format) -> Vec<u8> {
    [&MAGIC[..], &format.get().to_be_bytes()].concat()
}

/// Each format has its own seal, or an older release would take a newer archive for a damaged one.
fn seal_fields(format: Format, fields: &[u8]) -> Seal {
    blake3::derive_key(&format!("streambook archive {format}"), fields)
}

fn take<const N: usize>(input: &mut &[u8]) -> Option<[u8; N]> {
    let (bytes, rest) = input.split_first_chunk()?;
    *input = rest;
    Some(*bytes)
}
