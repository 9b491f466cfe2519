//! The RESP2 and RESP3 wire format. No I/O.
//!
//! `lex` knows the syntax of one element. The scanner uses it to find where a frame ends, and the
//! reader to walk a frame that is already whole.

mod encode;
mod frame;
mod lex;
mod reader;
mod scan;
#[cfg(test)]
mod tests;
mod token;
mod unit;

pub(crate) use encode::{ArgRef, Args, Output};
pub(crate) use frame::{embedded_pushes, error_text, is_push};
#[cfg(feature = "redis-protocol")]
pub(crate) use lex::Element;
pub(crate) use lex::Marker;
pub use reader::Reader;
pub(crate) use scan::Scanner;
pub use token::{ReplyKind, Token};
pub(crate) use unit::TimeUnit;

pub(crate) use self::frame::error_in;
pub use self::reader::FromReply;
pub(crate) use self::reader::fill;
