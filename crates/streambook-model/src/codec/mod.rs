//! The one module that owns stored bytes.
//!
//! The layouts are spelled out here, apart from the public types, so that reordering a field or a
//! variant there changes nothing on disk, and adding one does not compile until it has a layout. A
//! released layout never changes: a new shape gets a new tag.

mod entry;
mod numbers;
mod primitives;
mod runs;
mod values;
pub mod wire;

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};

pub(crate) use self::entry::{expanded_bytes, is_salted};
use crate::{
    error::{Error, Place},
    ids::LogIndex,
    limits::ENTRY_BYTES_MAX,
};

/// A type with a stored layout.
pub(crate) trait Stored: Sized {
    fn write(&self, out: &mut Vec<u8>);

    /// Reads one value from the front of `input`, and moves past it.
    fn read(input: &mut &[u8]) -> Result<Self, DecodeError>;

    /// Writes the items of a list. Bytes override this, and [`read_many`](Self::read_many), with one
    /// copy.
    fn write_many(items: &[Self], out: &mut Vec<u8>) {
        for item in items {
            item.write(out);
        }
    }

    #[inline]
    fn read_many(count: usize, input: &mut &[u8]) -> Result<Vec<Self>, DecodeError> {
        let mut items = Vec::with_capacity(count.min(64));
        for _ in 0..count {
            items.push(Self::read(input)?);
        }
        Ok(items)
    }
}

/// Why bytes did not decode. The caller knows where they came from, and adds that with
/// [`DecodeError::at`].
#[derive(Debug)]
pub(crate) enum DecodeError {
    Malformed(&'static str),
    UnknownTag { of: &'static str, tag: u8 },
}

impl DecodeError {
    pub(crate) fn at(self, place: Place) -> Error {
        match self {
            Self::Malformed(cause) => Error::damaged(place, cause),
            // Rows that another version wrote are never read, so an unknown tag in a row means
            // damage.
            Self::UnknownTag { of, tag } if matches!(place, Place::Row(_)) => {
                Error::damaged(place, format!("no {of} has the tag {tag}"))
            }
            Self::UnknownTag { of, tag } => {
                Error::NewerFormat { place, cause: format!("the {of} tag {tag} is unknown") }
            }
        }
    }
}

pub(crate) fn encode(value: &impl Stored) -> Vec<u8> {
    let mut out = Vec::with_capacity(256);
    value.write(&mut out);
    out
}

/// Reads a value that fills `bytes` exactly.
pub(crate) fn decode<T: Stored>(mut bytes: &[u8]) -> Result<T, DecodeError> {
    if bytes.len() > ENTRY_BYTES_MAX {
        return Err(DecodeError::Malformed("it is longer than any entry can be"));
    }
    let value = T::read(&mut bytes)?;
    if bytes.is_empty() { Ok(value) } else { Err(DecodeError::Malformed("bytes follow its end")) }
}

/// Reads a value from the start of `bytes`, and ignores the rest.
pub(crate) fn decode_start<T: Stored>(mut bytes: &[u8]) -> Result<T, DecodeError> {
    T::read(&mut bytes)
}

pub(crate) fn expect_index(expected: LogIndex, found: LogIndex) -> Result<(), DecodeError> {
    if expected == found { Ok(()) } else { Err(DecodeError::Malformed("it carries another index")) }
}

const TOKEN_FORMAT: u8 = 1;
const TOKEN_CHECK_BYTES: usize = 6;

/// Encodes a value as text for a caller to hand back. Its checksum catches accidental damage, and
/// is not a signature.
pub(crate) fn to_token(value: &impl Stored) -> String {
    let mut bytes = vec![TOKEN_FORMAT];
    value.write(&mut bytes);
    let check = blake3::hash(&bytes);
    bytes.extend_from_slice(&check.as_bytes()[..TOKEN_CHECK_BYTES]);
    URL_SAFE_NO_PAD.encode(bytes)
}

pub(crate) fn from_token<T: Stored>(token: &str) -> Option<T> {
    let bytes = URL_SAFE_NO_PAD.decode(token).ok()?;
    let (content, check) = bytes.split_last_chunk::<TOKEN_CHECK_BYTES>()?;
    if !blake3::hash(content).as_bytes().starts_with(check) {
        return None;
    }
    decode(content.strip_prefix(&[TOKEN_FORMAT])?).ok()
}

/// This byte and a number precede a field that a later format added to a struct. No `uint`, `bool`
/// or option starts with it, so one of those must follow the field.
const ADDED_FIELD: u8 = 0xfe;

/// Writes an added field, unless it has its default value. So what an earlier format can hold keeps
/// its bytes.
pub(crate) fn write_added<T>(number: u8, value: &T, out: &mut Vec<u8>)
where
    T: Stored + Default + PartialEq,
{
    if *value != T::default() {
        out.extend([ADDED_FIELD, number]);
        value.write(out);
    }
}

#[inline]
pub(crate) fn read_added<T: Stored + Default>(
    number: u8,
    input: &mut &[u8],
) -> Result<T, DecodeError> {
    if *input == [ADDED_FIELD] {
        return Err(DecodeError::Malformed("it ends inside a field"));
    }
    let Some(rest) = input.strip_prefix(&[ADDED_FIELD, number]) else { return Ok(T::default()) };
    *input = rest;
    T::read(input)
}

/// Stores a struct as the listed fields, in that order. `field as added N` is one that a later format
/// added.
macro_rules! stored_struct {
    (@write $field:ident, $out:ident) => { $crate::codec::Stored::write($field, $out) };
    (@write $field:ident, $out:ident, $number:literal) => {
        $crate::codec::write_added($number, $field, $out)
    };
    (@read $input:ident) => { $crate::codec::Stored::read($input)? };
    (@read $input:ident, $number:literal) => { $crate::codec::read_added($number, $input)? };
    ($name:ident { $($field:ident $(as added $number:literal)?),* $(,)? }) => {
        impl $crate::codec::Stored for $name {
            fn write(&self, out: &mut Vec<u8>) {
                let Self { $($field),* } = self;
                $(stored_struct!(@write $field, out $(, $number)?);)*
            }

            #[inline]
            fn read(input: &mut &[u8]) -> Result<Self, $crate::codec::DecodeError> {
                Ok(Self { $($field: stored_struct!(@read input $(, $number)?)),* })
            }
        }
    };
}
pub(crate) use stored_struct;

/// Stores an enum as one tag byte, then the variant's listed fields.
macro_rules! stored_enum {
    ($name:ident {
        $($tag:literal => $variant:ident $({ $($field:ident),* })? $(($value:ident))?),* $(,)?
    }) => {
        impl $crate::codec::Stored for $name {
            fn write(&self, out: &mut Vec<u8>) {
                match self {
                    $(Self::$variant $({ $($field),* })? $(($value))? => {
                        out.push($tag);
                        $($($crate::codec::Stored::write($field, out);)*)?
                        $($crate::codec::Stored::write($value, out);)?
                    })*
                }
            }

            fn read(input: &mut &[u8]) -> Result<Self, $crate::codec::DecodeError> {
                match <u8 as $crate::codec::Stored>::read(input)? {
                    $($tag => {
                        $($(let $field = $crate::codec::Stored::read(input)?;)*)?
                        $(let $value = $crate::codec::Stored::read(input)?;)?
                        Ok(Self::$variant $({ $($field),* })? $(($value))?)
                    })*
                    tag => Err($crate::codec::DecodeError::UnknownTag { of: stringify!($name), tag }),
                }
            }
        }
    };
}
pub(crate) use stored_enum;
