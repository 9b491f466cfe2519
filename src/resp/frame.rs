//! What a connection asks of a scanned frame before anybody decodes it.

use bytes::Bytes;

use super::lex::{self, Marker};
use crate::Error;

/// Whether the frame is a push, and so answers no command.
#[inline]
pub(crate) fn is_push(frame: &[u8]) -> bool {
    past_attributes(frame).starts_with(b">")
}

/// The text of the frame, if it is an error.
#[inline]
pub(crate) fn error_text(frame: &[u8]) -> Option<&[u8]> {
    match past_attributes(frame) {
        value @ [b'-' | b'!', ..] => Some(lex::element(value, 0).ok()?.0.text),
        _ => None,
    }
}

/// The pushes that lie within a reply, each as a frame. Those within them are not listed.
pub(crate) fn embedded_pushes(frame: &Bytes) -> Vec<Bytes> {
    let mut pushes = Vec::new();
    let mut rest = lex::element(past_attributes(frame), 0).map_or(&[][..], |(_, rest)| rest);
    while let Ok((element, mut after)) = lex::element(rest, 0) {
        if element.marker == Marker::Push {
            after = lex::pass(after, element.children).unwrap_or_default();
            pushes.push(frame.slice_ref(&rest[..rest.len() - after.len()]));
        }
        rest = after;
    }
    pushes
}

#[inline]
fn past_attributes(frame: &[u8]) -> &[u8] {
    if frame.starts_with(b"|") { lex::pass_asides(frame, false).unwrap_or_default() } else { frame }
}

/// The server's error, if `frame` is one.
pub(crate) fn error_in(frame: &Bytes) -> Option<Error> {
    error_text(frame).map(Error::from_server)
}
