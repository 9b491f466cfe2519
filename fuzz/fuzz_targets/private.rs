// keyway's parsers are private, so a target that needs one includes this file. It compiles their
// source into the target, under the paths that they import.

#[allow(dead_code)]
#[path = "../../src/address.rs"]
mod address;
#[allow(dead_code, unused_imports)]
#[path = "../../src/convert/mod.rs"]
mod convert;
#[allow(dead_code, unused_imports)]
#[path = "../../src/error/mod.rs"]
mod error;
#[allow(dead_code, unused_imports)]
#[path = "../../src/resp/mod.rs"]
mod resp;
#[allow(dead_code)]
#[path = "../../src/slot.rs"]
mod slot;
#[allow(dead_code, unused_imports)]
#[path = "../../src/topology/mod.rs"]
mod topology;

#[allow(unused_imports)]
use {
    address::Address,
    error::{Error, ErrorKind, Outcome, Result},
    keyway::{self as config, Limits},
    resp::{FromReply, Reader, Token},
};

/// An address from a server is dialled and logged, so it must be whole and plain text.
#[allow(dead_code)]
fn assert_usable(address: &Address) {
    let host = address.host().expect("a server cannot name a local socket");
    assert!((1..=255).contains(&host.len()), "{host:?}");
    assert!(host.bytes().all(|byte| byte.is_ascii_graphic()), "{host:?}");
    assert_ne!(address.port(), Some(0));
}
