//! The cursor among the arguments of a command of the SCAN family.

use crate::command::Request;
use crate::{Error, ErrorKind, Result};

pub(super) fn cursor_position(request: &Request) -> usize {
    if request.spec.name == "SCAN" { 1 } else { 2 }
}

pub(super) fn cursor(request: &Request) -> Option<u64> {
    str::from_utf8(request.args.iter().nth(cursor_position(request))?).ok()?.trim().parse().ok()
}

/// Refuses a command whose cursor could miss keys where it is sent as it stands.
#[cold]
pub(crate) fn check_cursor(request: &Request, clustered: bool, needs_paging: bool) -> Result<()> {
    let message = if request.keys.is_empty() && clustered {
        "here SCAN would see only one node of the cluster; use `scan`, on the client for \
         every key or through `on_node` for one node's"
    } else if needs_paging && cursor(request) != Some(0) {
        "a cursor cannot be continued inside a transaction; use `scan`, `hscan`, `sscan` or `zscan`"
    } else {
        return Ok(());
    };
    Err(Error::new(ErrorKind::Usage, message))
}
