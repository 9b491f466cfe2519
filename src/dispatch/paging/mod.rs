//! SCAN and its family. A cursor means something to one run of one server and to no other, so no
//! server's cursor reaches a caller: a [`ScanState`] holds it, together with where it came from.

mod cursor_owner;
mod raw;
mod walk;

pub(crate) use self::walk::ScanState;
pub(super) use self::{cursor_owner::CursorOwner, raw::Cursors};
