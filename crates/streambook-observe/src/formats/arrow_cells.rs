//! Turns the arrays of Arrow into cells.

use arrow_array::{
    Array, ArrayAccessor,
    cast::AsArray,
    downcast_integer_array, downcast_temporal_array,
    types::{Decimal128Type, Float32Type, Float64Type},
};
use arrow_schema::{DataType, TimeUnit};

use super::columnar;

pub(super) type Cell<'a> = columnar::Cell<&'a [u8]>;

/// The row that a null key of a dictionary refers to.
const NO_ROW: usize = usize::MAX;

/// Returns some cells of a column, or `None` if its type can hold no time and no identity.
pub(super) fn cells<'a>(array: &'a dyn Array, rows: &[usize]) -> Option<Vec<Cell<'a>>> {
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
        DataType::Float32 => pick(array.as_primitive::<Float32Type>(), rows, Cell::ShortFloat),
        DataType::Float64 => pick(array.as_primitive::<Float64Type>(), rows, Cell::Float),
        &DataType::Decimal128(_, scale @ 0..) => {
            let decimal = |unscaled| Cell::Decimal { unscaled, scale: scale.into() };
            pick(array.as_primitive::<Decimal128Type>(), rows, decimal)
        }
        DataType::Timestamp(unit, zone) => {
            times(array, rows, |it| Cell::Time { ms: to_ms(it, unit), is_utc: zone.is_some() })?
        }
        DataType::Date32 => times(array, rows, |days| Cell::Date { days })?,
        DataType::Date64 => times(array, rows, |ms| Cell::Time { ms, is_utc: false })?,
        DataType::Time32(unit) | DataType::Time64(unit) => {
            times(array, rows, |it| Cell::TimeOfDay { ms: to_ms(it, unit) })?
        }
        DataType::Dictionary(..) => {
            let dictionary = array.as_any_dictionary();
            let row_of_value =
                |key| if let Cell::Integer(key) = key { key as usize } else { NO_ROW };
            let keys = cells(dictionary.keys(), rows)?;
            cells(dictionary.values(), &Vec::from_iter(keys.into_iter().map(row_of_value)))?
        }
        _ => downcast_integer_array!(array => pick(array, rows, Cell::integer), _ => return None),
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

/// Converts the numbers that a column of times, dates or times of day stores.
#[expect(clippy::useless_conversion, reason = "only some of the types store 64 bits")]
fn times<'a>(
    array: &dyn Array,
    rows: &[usize],
    convert: impl Fn(i64) -> Cell<'a>,
) -> Option<Vec<Cell<'a>>> {
    downcast_temporal_array!(array => Some(pick(array, rows, |it| convert(it.into()))), _ => None)
}

fn to_ms(count: i64, unit: &TimeUnit) -> i64 {
    match unit {
        TimeUnit::Second => count.saturating_mul(1_000),
        TimeUnit::Millisecond => count,
        TimeUnit::Microsecond => count.div_euclid(1_000),
        TimeUnit::Nanosecond => count.div_euclid(1_000_000),
    }
}
