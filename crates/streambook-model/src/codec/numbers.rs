//! Numbers and fixed-size bytes, as bincode 2's standard configuration lays them out.

use super::{DecodeError, Stored};

const BAD_NUMBER: DecodeError = DecodeError::Malformed("a number is cut off or out of range");

/// These precede a little-endian number of that width. A smaller byte is the number itself.
const U16_MARKER: u8 = 251;
const U32_MARKER: u8 = 252;
const U64_MARKER: u8 = 253;

impl<const N: usize> Stored for [u8; N] {
    #[inline]
    fn write(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(self);
    }

    #[inline]
    fn read(input: &mut &[u8]) -> Result<Self, DecodeError> {
        let (bytes, rest) = input.split_first_chunk().ok_or(BAD_NUMBER)?;
        *input = rest;
        Ok(*bytes)
    }
}

impl Stored for u8 {
    #[inline]
    fn write(&self, out: &mut Vec<u8>) {
        out.push(*self);
    }

    #[inline]
    fn read(input: &mut &[u8]) -> Result<Self, DecodeError> {
        input.split_off_first().copied().ok_or(BAD_NUMBER)
    }

    fn write_many(items: &[Self], out: &mut Vec<u8>) {
        out.extend_from_slice(items);
    }

    fn read_many(count: usize, input: &mut &[u8]) -> Result<Vec<Self>, DecodeError> {
        input.split_off(..count).map(<[u8]>::to_vec).ok_or(BAD_NUMBER)
    }
}

impl Stored for bool {
    #[inline]
    fn write(&self, out: &mut Vec<u8>) {
        out.push((*self).into());
    }

    #[inline]
    fn read(input: &mut &[u8]) -> Result<Self, DecodeError> {
        u8::read(input)?.try_into().map_err(|_| BAD_NUMBER)
    }
}

impl Stored for u64 {
    #[inline]
    fn write(&self, out: &mut Vec<u8>) {
        if let Ok(small @ ..U16_MARKER) = u8::try_from(*self) {
            out.push(small);
        } else if let Ok(number) = u16::try_from(*self) {
            out.push(U16_MARKER);
            number.to_le_bytes().write(out);
        } else if let Ok(number) = u32::try_from(*self) {
            out.push(U32_MARKER);
            number.to_le_bytes().write(out);
        } else {
            out.push(U64_MARKER);
            self.to_le_bytes().write(out);
        }
    }

    #[inline]
    fn read(input: &mut &[u8]) -> Result<Self, DecodeError> {
        Ok(match u8::read(input)? {
            small @ ..U16_MARKER => small.into(),
            U16_MARKER => u16::from_le_bytes(Stored::read(input)?).into(),
            U32_MARKER => u32::from_le_bytes(Stored::read(input)?).into(),
            U64_MARKER => Self::from_le_bytes(Stored::read(input)?),
            _ => return Err(BAD_NUMBER),
        })
    }
}

impl Stored for u32 {
    #[inline]
    fn write(&self, out: &mut Vec<u8>) {
        u64::from(*self).write(out);
    }

    #[inline]
    fn read(input: &mut &[u8]) -> Result<Self, DecodeError> {
        if input.first() == Some(&U64_MARKER) {
            return Err(BAD_NUMBER);
        }
        u64::read(input)?.try_into().map_err(|_| BAD_NUMBER)
    }
}

/// Stores a signed number as its zigzag value: 0, -1, 1 and -2 are 0, 1, 2 and 3.
macro_rules! zigzag {
    ($($signed:ty => $unsigned:ty),*) => {$(
        impl Stored for $signed {
            fn write(&self, out: &mut Vec<u8>) {
                ((self << 1) ^ (self >> (Self::BITS - 1))).cast_unsigned().write(out);
            }

            fn read(input: &mut &[u8]) -> Result<Self, DecodeError> {
                let zigzag = <$unsigned>::read(input)?;
                Ok((zigzag >> 1).cast_signed() ^ -(zigzag & 1).cast_signed())
            }
        }
    )*};
}
zigzag!(i32 => u32, i64 => u64);
