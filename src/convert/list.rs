//! Rust collections as lists of arguments.

use super::arg::ToArg;
use crate::{Error, ErrorKind, Result};

/// A list of keys, fields, members or values: an array, a slice, a collection or an iterator.
///
/// ```
/// use keyway::cmd;
///
/// let one = cmd::del(["a"]);
/// let many = cmd::del((1..=3).map(|id| format!("user:{id}")));
/// ```
#[diagnostic::on_unimplemented(note = "a single item goes in brackets: `[item]`")]
pub trait ToArgs: IntoIterator<Item: ToArg> {}

impl<I: IntoIterator<Item: ToArg>> ToArgs for I {}

/// A byte string is also a list of numbers, so `del(b"id")` would delete "105" and "100".
/// `item` names the type of a list's items, which may be a `u8` behind any number of pointers.
#[inline]
pub(crate) fn refuse_bytes(item: &str) -> Result<()> {
    let why = "a list of u8 is ambiguous: put a byte string in brackets, or widen the numbers";
    if is_byte(item) { Err(Error::new(ErrorKind::Usage, why)) } else { Ok(()) }
}

#[inline]
fn is_byte(item: &str) -> bool {
    // The pointers through which `ToArg` is implemented, and a lifetime's place among them.
    const POINTERS: [&str; 7] = ["", "mut", "'_", "Box", "Rc", "Arc", "Cow"];
    item.trim_end_matches('>').strip_suffix("u8").is_some_and(|wrappers| {
        let mut paths = wrappers.split(['&', '<', ',', ' ']);
        paths.all(|path| POINTERS.contains(&path.rsplit("::").next().unwrap_or(path)))
    })
}
