//! SCAN and its family. A cursor means something to one run of one server and to no other, so no
//! server's cursor reaches a caller: a `ScanState` holds it, together with where it came from.

mod api;
mod coverage;
mod cursor_argument;
mod cursor_owner;
mod cursors;
mod state;
mod stream;

pub use self::stream::Scan;
pub(crate) use self::{cursor_argument::check_cursor, cursor_owner::CursorOwner, cursors::Cursors};
