//! Whatever INFO says, its addresses are usable, only a replica in sync shows an offset, and text
//! that follows cannot change the role.

#![no_main]

include!("private.rs");

use topology::{LinkStatus, ServerInfo};

libfuzzer_sys::fuzz_target!(|text: &[u8]| {
    let Some(info) = ServerInfo::parse(text) else { return };
    assert!(info.replicas.len() <= 256);
    let listed = info.replicas.iter().map(|listed| &listed.address);
    listed.chain(&info.upstream).for_each(assert_usable);
    if info.link != LinkStatus::Synced {
        assert!(info.is_replica && info.offset.is_none());
    }

    let followed_by = |more: &[u8]| ServerInfo::parse(&[text, b"\r\n", more].concat());
    assert_eq!(followed_by(b"role:master").as_ref(), Some(&info));
    assert_eq!(followed_by(b"role:slave\r\nnew_field:1").as_ref(), Some(&info));
});
