//! The one reader of the role that a server states. `None` stands for a role that is not known.

use bytes::Bytes;

use crate::Reader;

/// Reads the value of `role`, in HELLO or in INFO.
pub(super) fn is_replica(role: &[u8]) -> Option<bool> {
    match role {
        b"master" | b"primary" => Some(false),
        b"slave" | b"replica" => Some(true),
        _ => None,
    }
}

pub(crate) fn hello_says_replica(hello: &Bytes) -> Option<bool> {
    let mut hello = Reader::new(hello);
    for _ in 0..hello.map().ok()? {
        match hello.bytes().ok()? {
            b"role" => return is_replica(hello.bytes().ok()?),
            _ => hello.skip().ok()?,
        }
    }
    None
}
