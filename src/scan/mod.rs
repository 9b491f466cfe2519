//! SCAN and its family. A cursor means something to one run of one server and to no other, so no
//! server's cursor reaches a caller: a `ScanState` holds it, together with where it came from.

mod api;
mod coverage;
mod cursor_argument;
mod cursor_owner;
mod cursors;
mod state;
mod stream;

pub(crate) use self::cursor_argument::check_cursor;
pub(crate) use self::cursor_owner::CursorOwner;
pub(crate) use self::cursors::Cursors;
pub use self::stream::Scan;
