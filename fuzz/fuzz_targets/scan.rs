//! The scanner's verdict does not depend on how the bytes are split into reads, and a frame that it
//! finds ends where the reader and redis-protocol say it does.

#![no_main]

include!("private.rs");

use bytes::Bytes;
use redis_protocol::resp3::decode::complete::decode_bytes;
use resp::Scanner;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    // The input's end doubles as the settings, so that a captured reply is a seed as it stands.
    let [reads @ .., tight, string, reply, depth] = bytes.last_chunk().copied().unwrap_or([0; 8]);
    let [string, reply, depth] = [string, reply, depth].map(usize::from);
    let limits = if tight > 127 { Limits { string, reply, depth } } else { Limits::default() };

    let mut scanner = Scanner::new(limits);
    let whole = scanner.scan(bytes).ok();
    assert_eq!(scan_in_reads(limits, bytes, reads), whole);
    let Some(Some(len)) = whole else { return };

    let frame = Bytes::copy_from_slice(&bytes[..len]);
    assert_eq!(Reader::new(&frame).raw().unwrap().as_ptr_range().end, frame.as_ptr_range().end);
    if suits_redis_protocol(&frame, &scanner)
        && let Ok(Some((_, theirs))) = decode_bytes(&frame)
    {
        assert_eq!(theirs, len);
    }
});

/// `None` if the bytes are refused, else what the scanner says once it has them all.
fn scan_in_reads(limits: Limits, bytes: &[u8], reads: [u8; 4]) -> Option<Option<usize>> {
    let (mut scanner, mut have) = (Scanner::new(limits), 0);
    for read in reads.into_iter().cycle() {
        have = bytes.len().min(have + usize::from(read) + 1);
        match scanner.scan(&bytes[..have]).ok()? {
            None if have == bytes.len() => break,
            None => assert!(scanner.wanted() == 0 || scanner.wanted() > have),
            found => return Some(found),
        }
    }
    Some(None)
}

/// redis-protocol counts an embedded push as an element, and panics when it hashes an aggregate.
fn suits_redis_protocol(frame: &[u8], scanner: &Scanner) -> bool {
    let count = |markers: &[u8]| frame.iter().filter(|byte| markers.contains(byte)).count();
    !scanner.saw_embedded_push() && (count(b"%~|") == 0 || count(b"*%~|>") == 1)
}
