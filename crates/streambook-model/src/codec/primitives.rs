//! Ids, text and collections, as bincode 2's standard configuration lays them out.

use std::sync::Arc;

use super::{DecodeError, Stored};
use crate::{
    internal::*,
    offsets::{Epoch, Offset},
    *,
};

const ENDS_EARLY: DecodeError = DecodeError::Malformed("it ends early");

macro_rules! wrappers {
    ($($wrapper:ty),* => |$this:ident| $inner:expr, $wrap:path) => {$(
        impl Stored for $wrapper {
            fn write(&self, out: &mut Vec<u8>) {
                let $this = self;
                $inner.write(out);
            }

            #[inline]
            fn read(input: &mut &[u8]) -> Result<Self, DecodeError> {
                Stored::read(input).map($wrap)
            }
        }
    )*};
}
wrappers!(LogIndex, LogId, MetadataVersion, FenceToken, Generation, SilenceId, UnixMs, Offset, Epoch => |it| it.get(), Self::new);
wrappers!(ChainHash, Digest, StoreId, MutationId, TokenHash => |it| it.as_bytes(), Self::from_bytes);
wrappers!(Salt, Families => |it| it.0, Self);

macro_rules! names {
    ($($name:ty),*) => {$(
        impl Stored for $name {
            fn write(&self, out: &mut Vec<u8>) {
                write_text(self.as_str(), out);
            }

            #[inline]
            fn read(input: &mut &[u8]) -> Result<Self, DecodeError> {
                Self::new(read_text(input)?).map_err(|_| DecodeError::Malformed("a name is empty or too long"))
            }
        }
    )*};
}
names!(
    TenantName,
    Actor,
    BindingId,
    CalendarName,
    ConsumerId,
    Owner,
    ProjectionName,
    IdempotencyKey
);

#[inline]
pub(super) fn write_length(length: usize, out: &mut Vec<u8>) {
    (length as u64).write(out);
}

/// Every item takes a byte at least, so a length past the input is refused before any allocation.
#[inline]
pub(super) fn read_length(input: &mut &[u8]) -> Result<usize, DecodeError> {
    let length = usize::try_from(u64::read(input)?).ok();
    length.filter(|&length| length <= input.len()).ok_or(ENDS_EARLY)
}

#[inline]
pub(super) fn write_text(text: &str, out: &mut Vec<u8>) {
    write_length(text.len(), out);
    out.extend_from_slice(text.as_bytes());
}

#[inline]
fn read_text<'a>(input: &mut &'a [u8]) -> Result<&'a str, DecodeError> {
    let length = read_length(input)?;
    let bytes = input.split_off(..length).ok_or(ENDS_EARLY)?;
    str::from_utf8(bytes).map_err(|_| DecodeError::Malformed("some text is not UTF-8"))
}

impl Stored for String {
    fn write(&self, out: &mut Vec<u8>) {
        write_text(self, out);
    }

    #[inline]
    fn read(input: &mut &[u8]) -> Result<Self, DecodeError> {
        read_text(input).map(str::to_owned)
    }
}

impl Stored for Format {
    fn write(&self, out: &mut Vec<u8>) {
        self.0.write(out);
    }

    #[inline]
    fn read(input: &mut &[u8]) -> Result<Self, DecodeError> {
        let tag = u8::read(input)?;
        Self::known(tag.into()).ok_or(DecodeError::UnknownTag { of: "Format", tag })
    }
}

/// A row whose key holds all its information has this empty value.
impl Stored for () {
    fn write(&self, _: &mut Vec<u8>) {}

    fn read(_: &mut &[u8]) -> Result<Self, DecodeError> {
        Ok(())
    }
}

impl<T: Stored> Stored for Option<T> {
    fn write(&self, out: &mut Vec<u8>) {
        self.is_some().write(out);
        if let Some(value) = self {
            value.write(out);
        }
    }

    #[inline]
    fn read(input: &mut &[u8]) -> Result<Self, DecodeError> {
        match u8::read(input)? {
            0 => Ok(None),
            1 => T::read(input).map(Some),
            // Other tags are reserved, so that a record that holds an option can gain a layout
            // without new events.
            tag => Err(DecodeError::UnknownTag { of: "Option", tag }),
        }
    }
}

impl<T: Stored> Stored for Arc<T> {
    fn write(&self, out: &mut Vec<u8>) {
        T::write(self, out);
    }

    #[inline]
    fn read(input: &mut &[u8]) -> Result<Self, DecodeError> {
        T::read(input).map(Self::new)
    }
}

impl<T: Stored> Stored for Vec<T> {
    fn write(&self, out: &mut Vec<u8>) {
        write_length(self.len(), out);
        T::write_many(self, out);
    }

    #[inline]
    fn read(input: &mut &[u8]) -> Result<Self, DecodeError> {
        T::read_many(read_length(input)?, input)
    }
}

impl Stored for Properties {
    fn write(&self, out: &mut Vec<u8>) {
        write_length(self.len(), out);
        for (key, value) in self {
            write_text(key, out);
            write_text(value, out);
        }
    }

    #[inline]
    fn read(input: &mut &[u8]) -> Result<Self, DecodeError> {
        match read_length(input)? {
            0 => Ok(Self::new()),
            count => match Self::take_short_pairs(count, input) {
                Some(properties) => Ok(properties),
                None => read_pairs(count, input),
            },
        }
    }
}

fn read_pairs(count: usize, input: &mut &[u8]) -> Result<Properties, DecodeError> {
    (0..count).map(|_| Ok((read_text(input)?, read_text(input)?))).collect()
}
