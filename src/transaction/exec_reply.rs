//! Reads the replies to MULTI, the queued commands and EXEC as one.

use bytes::Bytes;

use crate::command::Flags;
use crate::error::Refusal;
use crate::request::outcome_of_error;
use crate::{Address, Error, Outcome, Result, resp};

/// Which reply stands for MULTI, the queued commands and EXEC: EXEC's own, or the error that
/// explains why nothing ran. It fails if some of the commands may have run.
pub(crate) fn exec_reply(frames: &[Bytes], flags: Flags, from: &Address) -> Result<usize> {
    let exec = frames.len() - 1;
    let Some(first_error) = frames.iter().position(|frame| resp::error_text(frame).is_some())
    else {
        return Ok(exec);
    };
    let error_at = |at: usize| resp::error_text(&frames[at]);
    let is_refusal = |at: usize| {
        error_at(at).is_some_and(|text| {
            text.starts_with(b"EXECABORT")
                || Refusal::parse(text, from).is_some()
                || outcome_of_error(Flags::WRITE | Flags::UNKNOWN, text) == Outcome::NotApplied
        })
    };
    // Without its MULTI each command stands alone, and a script can word a refusal of its own.
    let is_opaque = flags.intersects(Flags::SCRIPT | Flags::UNKNOWN);
    let was_refused_too = |at: usize| is_refusal(at) && (!is_opaque || frames[at] == frames[0]);
    let error = match error_at(exec) {
        _ if first_error == 0 && (1..exec).all(was_refused_too) => return Ok(0),
        _ if first_error == 0 => {
            let cause = Error::from_server(error_at(0).unwrap_or_default());
            Error::new(cause.kind(), "MULTI was refused, so the commands ran one by one")
                .with_source(cause)
        }
        None => return Ok(exec),
        Some(_) if is_refusal(exec) => return Ok(first_error),
        Some(text) => Error::from_server(text),
    };
    Err(error.with_outcome(Outcome::Unknown))
}
