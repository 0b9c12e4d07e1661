//! Turns the arrays of Arrow into cells.

use arrow_array::{Array, ArrayAccessor, ArrowPrimitiveType, cast::AsArray, types};
use arrow_schema::{DataType, TimeUnit};

use super::columnar;

pub(super) type Cell<'a> = columnar::Cell<&'a [u8]>;

/// The row that a null key of a dictionary refers to.
const NO_ROW: usize = usize::MAX;

/// Returns some cells of a column, or `None` if its type can hold no time and no identity.
pub(super) fn cells<'a>(array: &'a dyn Array, rows: &[usize]) -> Option<Vec<Cell<'a>>> {
    let time = |ms, zone: &Option<_>| Cell::Time { ms, is_utc: zone.is_some() };
    let time_of_day = |ms| Cell::TimeOfDay { ms };
    let decimal = |unscaled, scale: &i8| Cell::Decimal { unscaled, scale: (*scale).into() };
    Some(match array.data_type() {
        DataType::Null => vec![Cell::Null; rows.len()],
        DataType::Utf8 => pick(array.as_string::<i32>(), rows, text),
        DataType::LargeUtf8 => pick(array.as_string::<i64>(), rows, text),
        DataType::Utf8View => pick(array.as_string_view(), rows, text),
        DataType::Binary => pick(array.as_binary::<i32>(), rows, text),
        DataType::LargeBinary => pick(array.as_binary::<i64>(), rows, text),
        DataType::BinaryView => pick(array.as_binary_view(), rows, text),
        DataType::FixedSizeBinary(16) => pick(array.as_fixed_size_binary(), rows, |bytes| {
            bytes.try_into().map_or(Cell::Null, |bytes| Cell::Uuid(u128::from_be_bytes(bytes)))
        }),
        DataType::Int8 => integers::<types::Int8Type>(array, rows, Cell::Integer),
        DataType::Int16 => integers::<types::Int16Type>(array, rows, Cell::Integer),
        DataType::Int32 => integers::<types::Int32Type>(array, rows, Cell::Integer),
        DataType::Int64 => integers::<types::Int64Type>(array, rows, Cell::Integer),
        DataType::UInt8 => integers::<types::UInt8Type>(array, rows, Cell::Integer),
        DataType::UInt16 => integers::<types::UInt16Type>(array, rows, Cell::Integer),
        DataType::UInt32 => integers::<types::UInt32Type>(array, rows, Cell::Integer),
        DataType::UInt64 => numbers::<types::UInt64Type>(array, rows, Cell::unsigned),
        DataType::Float32 => numbers::<types::Float32Type>(array, rows, Cell::ShortFloat),
        DataType::Float64 => numbers::<types::Float64Type>(array, rows, Cell::Float),
        DataType::Decimal128(_, scale @ 0..) => {
            numbers::<types::Decimal128Type>(array, rows, |it| decimal(it, scale))
        }
        DataType::Timestamp(TimeUnit::Second, zone) => {
            integers::<types::TimestampSecondType>(array, rows, |it| {
                time(it.saturating_mul(1_000), zone)
            })
        }
        DataType::Timestamp(TimeUnit::Millisecond, zone) => {
            integers::<types::TimestampMillisecondType>(array, rows, |it| time(it, zone))
        }
        DataType::Timestamp(TimeUnit::Microsecond, zone) => {
            integers::<types::TimestampMicrosecondType>(array, rows, |it| {
                time(it.div_euclid(1_000), zone)
            })
        }
        DataType::Timestamp(TimeUnit::Nanosecond, zone) => {
            integers::<types::TimestampNanosecondType>(array, rows, |it| {
                time(it.div_euclid(1_000_000), zone)
            })
        }
        DataType::Date32 => integers::<types::Date32Type>(array, rows, |days| Cell::Date { days }),
        DataType::Date64 => integers::<types::Date64Type>(array, rows, |ms| time(ms, &None)),
        DataType::Time32(TimeUnit::Second) => {
            integers::<types::Time32SecondType>(array, rows, |it| time_of_day(it * 1_000))
        }
        DataType::Time32(TimeUnit::Millisecond) => {
            integers::<types::Time32MillisecondType>(array, rows, time_of_day)
        }
        DataType::Time64(TimeUnit::Microsecond) => {
            integers::<types::Time64MicrosecondType>(array, rows, |it| time_of_day(it / 1_000))
        }
        DataType::Time64(TimeUnit::Nanosecond) => {
            integers::<types::Time64NanosecondType>(array, rows, |it| time_of_day(it / 1_000_000))
        }
        DataType::Dictionary(..) => {
            let dictionary = array.as_any_dictionary();
            let row_of_value =
                |key| if let Cell::Integer(key) = key { key as usize } else { NO_ROW };
            let keys = cells(dictionary.keys(), rows)?;
            cells(dictionary.values(), &Vec::from_iter(keys.into_iter().map(row_of_value)))?
        }
        _ => return None,
    })
}

fn text<T: AsRef<[u8]> + ?Sized>(text: &T) -> Cell<'_> {
    Cell::Text(text.as_ref())
}

fn pick<'a, A: ArrayAccessor>(
    array: A,
    rows: &[usize],
    convert: impl Fn(A::Item) -> Cell<'a>,
) -> Vec<Cell<'a>> {
    let cell = |row| {
        if row == NO_ROW || array.is_null(row) { Cell::Null } else { convert(array.value(row)) }
    };
    rows.iter().copied().map(cell).collect()
}

fn numbers<'a, T: ArrowPrimitiveType>(
    array: &dyn Array,
    rows: &[usize],
    convert: impl Fn(T::Native) -> Cell<'a>,
) -> Vec<Cell<'a>> {
    pick(array.as_primitive::<T>(), rows, convert)
}

fn integers<'a, T: ArrowPrimitiveType<Native: Into<i64>>>(
    array: &dyn Array,
    rows: &[usize],
    convert: impl Fn(i64) -> Cell<'a>,
) -> Vec<Cell<'a>> {
    numbers::<T>(array, rows, |number| convert(number.into()))
}
