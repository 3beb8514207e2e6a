//! The values in the cells of an answer.

use std::sync::Arc;

use precord_format::Unit;

/// One cell of an answer. Each format has its own way to write each kind.
#[derive(Clone, Debug, PartialEq, PartialOrd)]
pub enum Value {
    Empty,
    /// A pid, a CPU or a line: a number that identifies something, and is not a quantity.
    Id(i64),
    Address(u64),
    /// Nanoseconds since the start of the recording.
    Time(u64),
    Text(Arc<str>),
    Count(u64),
    Amount(u64, Unit),
    /// A difference between amounts.
    Change(f64, Unit),
    Percent(f64),
    Ratio(f64),
    Flag(bool),
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

impl From<String> for Value {
    fn from(text: String) -> Self {
        Self::Text(text.into())
    }
}

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Empty, Into::into)
    }
}
