//! Turns the arrays of Arrow into cells.

use arrow_array::{Array, ArrowPrimitiveType, cast::AsArray, types};
use arrow_schema::{DataType, TimeUnit};

use super::columnar;

pub(super) type Cell<'a> = columnar::Cell<&'a [u8]>;

/// Returns the cells of a column, or `None` if its type can hold no time and no identity.
pub(super) fn cells(array: &dyn Array) -> Option<Vec<Cell<'_>>> {
    let time = |ms, zone: &Option<_>| Cell::Time { ms, is_utc: zone.is_some() };
    let time_of_day = |ms| Cell::TimeOfDay { ms };
    let decimal = |unscaled, scale: &i8| Cell::Decimal { unscaled, scale: (*scale).into() };
    Some(match array.data_type() {
        DataType::Null => vec![Cell::Null; array.len()],
        DataType::Utf8 => texts(array.as_string::<i32>()),
        DataType::LargeUtf8 => texts(array.as_string::<i64>()),
        DataType::Utf8View => texts(array.as_string_view()),
        DataType::Binary => texts(array.as_binary::<i32>()),
        DataType::LargeBinary => texts(array.as_binary::<i64>()),
        DataType::BinaryView => texts(array.as_binary_view()),
        DataType::FixedSizeBinary(16) => {
            let uuid = |bytes: &[u8]| Some(Cell::Uuid(u128::from_be_bytes(bytes.try_into().ok()?)));
            array
                .as_fixed_size_binary()
                .iter()
                .map(|it| it.and_then(uuid).unwrap_or(Cell::Null))
                .collect()
        }
        DataType::Int8 => integers::<types::Int8Type>(array, Cell::Integer),
        DataType::Int16 => integers::<types::Int16Type>(array, Cell::Integer),
        DataType::Int32 => integers::<types::Int32Type>(array, Cell::Integer),
        DataType::Int64 => integers::<types::Int64Type>(array, Cell::Integer),
        DataType::UInt8 => integers::<types::UInt8Type>(array, Cell::Integer),
        DataType::UInt16 => integers::<types::UInt16Type>(array, Cell::Integer),
        DataType::UInt32 => integers::<types::UInt32Type>(array, Cell::Integer),
        DataType::UInt64 => numbers::<types::UInt64Type>(array, Cell::unsigned),
        DataType::Float32 => numbers::<types::Float32Type>(array, Cell::ShortFloat),
        DataType::Float64 => numbers::<types::Float64Type>(array, Cell::Float),
        DataType::Decimal128(_, scale @ 0..) => {
            numbers::<types::Decimal128Type>(array, |it| decimal(it, scale))
        }
        DataType::Timestamp(TimeUnit::Second, zone) => {
            integers::<types::TimestampSecondType>(array, |it| time(it.saturating_mul(1_000), zone))
        }
        DataType::Timestamp(TimeUnit::Millisecond, zone) => {
            integers::<types::TimestampMillisecondType>(array, |it| time(it, zone))
        }
        DataType::Timestamp(TimeUnit::Microsecond, zone) => {
            integers::<types::TimestampMicrosecondType>(array, |it| {
                time(it.div_euclid(1_000), zone)
            })
        }
        DataType::Timestamp(TimeUnit::Nanosecond, zone) => {
            integers::<types::TimestampNanosecondType>(array, |it| {
                time(it.div_euclid(1_000_000), zone)
            })
        }
        DataType::Date32 => integers::<types::Date32Type>(array, |days| Cell::Date { days }),
        DataType::Date64 => integers::<types::Date64Type>(array, |ms| time(ms, &None)),
        DataType::Time32(TimeUnit::Second) => {
            integers::<types::Time32SecondType>(array, |it| time_of_day(it * 1_000))
        }
        DataType::Time32(TimeUnit::Millisecond) => {
            integers::<types::Time32MillisecondType>(array, time_of_day)
        }
        DataType::Time64(TimeUnit::Microsecond) => {
            integers::<types::Time64MicrosecondType>(array, |it| time_of_day(it / 1_000))
        }
        DataType::Time64(TimeUnit::Nanosecond) => {
            integers::<types::Time64NanosecondType>(array, |it| time_of_day(it / 1_000_000))
        }
        DataType::Dictionary(..) => {
            let dictionary = array.as_any_dictionary();
            let values = cells(dictionary.values())?;
            let look_up = |key| match key {
                Cell::Integer(key) => values.get(key as usize).cloned().unwrap_or(Cell::Null),
                _ => Cell::Null,
            };
            cells(dictionary.keys())?.into_iter().map(look_up).collect()
        }
        _ => return None,
    })
}

fn texts<'a, T: AsRef<[u8]> + ?Sized + 'a>(
    values: impl IntoIterator<Item = Option<&'a T>>,
) -> Vec<Cell<'a>> {
    values.into_iter().map(|it| it.map_or(Cell::Null, |text| Cell::Text(text.as_ref()))).collect()
}

fn numbers<'a, T: ArrowPrimitiveType>(
    array: &dyn Array,
    convert: impl Fn(T::Native) -> Cell<'a>,
) -> Vec<Cell<'a>> {
    array.as_primitive::<T>().iter().map(|it| it.map_or(Cell::Null, &convert)).collect()
}

fn integers<'a, T: ArrowPrimitiveType<Native: Into<i64>>>(
    array: &dyn Array,
    convert: impl Fn(i64) -> Cell<'a>,
) -> Vec<Cell<'a>> {
    numbers::<T>(array, |number| convert(number.into()))
}
