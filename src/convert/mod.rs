//! Conversions between Rust values and what travels on the wire. No I/O.
//!
//! A conversion gives the same value under RESP2 and RESP3, or fails: nothing is truncated, wrapped
//! or skipped. Its error names types and never quotes data.

mod arg;
mod collections;
mod fields;
#[cfg(feature = "redis-protocol")]
mod frames;
mod list;
mod raw;
mod reply;
mod scalars;
#[cfg(feature = "serde")]
mod structs;
#[cfg(test)]
mod tests;
mod value;

pub(crate) use arg::push_arg;
pub use arg::{ArgWriter, ToArg};
#[cfg(feature = "serde")]
pub(crate) use collections::Pairs;
pub use fields::{FieldWriter, ToFields, ToHash};
pub(crate) use fields::{OnNone, push_fields};
pub use raw::RawReply;
pub(crate) use reply::decode;
#[cfg(feature = "serde")]
pub use structs::{Fields, Json};
pub use value::Value;

pub use self::list::ToArgs;
pub(crate) use self::list::refuse_bytes;
pub use crate::resp::FromReply;
