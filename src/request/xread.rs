//! A blocking XREAD from `$`, sent again, would pass over the entries that were added in between. So
//! each `$` is first replaced with the id that it stands for.

use std::time::Duration;

use bytes::Bytes;

use crate::command::{Request, spec};
use crate::{Outcome, Result, Value, convert};

/// The streams that a blocking XREAD reads from `$`, each with the place of that argument.
pub(super) fn stream_ends(read: &Request) -> impl Iterator<Item = (&[u8], usize)> {
    let is_xread = read.spec.name == "XREAD" && read.block().is_some();
    let ids = read.args.iter().enumerate().skip(read.args.len() - read.keys.len());
    let streams = read.keys().zip(ids).take_while(move |_| is_xread);
    streams.filter(|(_, (_, id))| *id == b"$").map(|(key, (at, _))| (key, at))
}

/// The request for the newest entry of the stream at `key`.
pub(super) fn newest_entry(key: &[u8], timeout: Duration) -> Request {
    let mut newest = Request::new(spec!("XREVRANGE"));
    newest.key(key);
    newest.rest(["+", "-", "COUNT", "1"]);
    newest.set_timeout(Some(timeout));
    newest
}

/// Puts the id of the `newest` entry in the place of the `$` at `at`.
pub(super) fn pin_stream_end(read: &mut Request, at: usize, newest: Result<Bytes>) -> Result<()> {
    match newest.and_then(|frame| convert::decode::<Vec<[Value; 2]>>(&frame)) {
        Ok(newest) => {
            let id = newest.first().and_then(|[id, _]| id.as_bytes());
            read.replace(at, id.unwrap_or(b"0-0"));
            Ok(())
        }
        // The user may lack XREVRANGE. Any other refusal is XREAD's to report.
        Err(error) if error.code().is_some() => Ok(()),
        Err(error) => Err(error.with_outcome(Outcome::NotApplied)),
    }
}
