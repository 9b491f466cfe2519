//! The scanner, the reader and the encoder, with redis-protocol as the oracle.

use bytes::{Bytes, BytesMut};
use fastrand::Rng;
use redis_protocol::resp3::decode::complete::decode_bytes;
use redis_protocol::resp3::encode::complete::extend_encode;
use redis_protocol::resp3::types::{BytesFrame as Frame, Resp3Frame, VerbatimStringFormat};

use super::*;
use crate::config::Limits;
use crate::convert::{Value, decode};
use crate::error::{ErrorKind, Result};

/// A frame that is written with a space for each CRLF.
fn wire(text: &str) -> Bytes {
    format!("{text} ").replace(' ', "\r\n").into()
}

/// Scans `bytes` as they would arrive in reads of the sizes that `step` gives.
fn scan_by(
    scanner: &mut Scanner,
    bytes: &[u8],
    mut step: impl FnMut() -> usize,
) -> Result<Option<usize>> {
    let mut have = 0;
    loop {
        have = bytes.len().min(have + step());
        match scanner.scan(&bytes[..have])? {
            None if have < bytes.len() => {}
            verdict => return Ok(verdict),
        }
    }
}

fn scan(limits: Limits, bytes: &[u8], step: usize) -> Result<Option<usize>> {
    scan_by(&mut Scanner::new(limits), bytes, || step)
}

fn random_scalar(rng: &mut Rng) -> Frame {
    let attributes = None;
    let len = if rng.u8(..8) == 0 { rng.usize(..1200) } else { rng.usize(..12) };
    let data: Bytes = (0..len).map(|_| b"\r\n$*1a\xff"[rng.usize(..7)]).collect();
    let word: String = (0..len).map(|_| rng.alphanumeric()).collect();
    match rng.u8(..11) {
        0 => Frame::Null,
        1 => Frame::Boolean { data: rng.bool(), attributes },
        2 => Frame::Number { data: rng.i64(..) >> rng.u8(..64), attributes },
        3 => Frame::Double { data: (rng.f64() - 0.5) * 1e6, attributes },
        4 => Frame::BigNumber { data: rng.i128(..).to_string().into(), attributes },
        5 => Frame::SimpleString { data: word.into(), attributes },
        6 => Frame::SimpleError { data: word.into(), attributes },
        7 => Frame::BlobError { data, attributes },
        8 => Frame::VerbatimString { data, format: VerbatimStringFormat::Markdown, attributes },
        _ => Frame::BlobString { data, attributes },
    }
}

fn random_frame(rng: &mut Rng, depth: u8) -> Frame {
    let (len, attributes) = (0..rng.usize(..5), None);
    let pair = |rng: &mut Rng| (random_scalar(rng), random_frame(rng, depth + 1));
    let mut frame = match rng.u8(..4 + depth * 3) {
        0 | 1 if depth < 5 => {
            let data = len.map(|_| random_frame(rng, depth + 1)).collect();
            if depth == 0 && rng.bool() {
                Frame::Push { data, attributes }
            } else {
                Frame::Array { data, attributes }
            }
        }
        2 if depth < 5 => match rng.bool() {
            true => Frame::Map { data: len.map(|_| pair(rng)).collect(), attributes },
            false => Frame::Set { data: len.map(|_| random_scalar(rng)).collect(), attributes },
        },
        _ => random_scalar(rng),
    };
    if frame != Frame::Null && rng.u8(..10) == 0 {
        frame.add_attributes([pair(rng)].into_iter().collect()).unwrap();
    }
    frame
}

fn encode(frame: &Frame) -> BytesMut {
    let mut bytes = BytesMut::new();
    extend_encode(&mut bytes, frame, false).unwrap();
    bytes
}

#[test]
fn what_redis_protocol_encodes_is_found_and_read_however_it_is_split() {
    let mut scanner = Scanner::new(Limits::default());
    for seed in 0..2000 {
        let rng = &mut Rng::with_seed(seed);
        let frame = random_frame(rng, 0);
        let bytes = encode(&frame).freeze();
        let stream = [&bytes[..], b"+next\r\n"].concat();
        for most in [1, 40, 4000] {
            let found = scan_by(&mut scanner, &stream, || rng.usize(1..=most));
            assert_eq!(found.unwrap(), Some(bytes.len()), "seed {seed}");
        }

        let is_error = matches!(frame, Frame::SimpleError { .. } | Frame::BlobError { .. });
        assert_eq!(error_text(&bytes), frame.as_bytes().filter(|_| is_error), "seed {seed}");
        assert_eq!(is_push(&bytes), matches!(frame, Frame::Push { .. }), "seed {seed}");
        assert_eq!(decode::<Value>(&bytes).is_err(), is_error, "seed {seed}");
        #[cfg(feature = "redis-protocol")]
        assert_eq!(decode(&bytes).ok(), Some(frame).filter(|_| !is_error), "seed {seed}");
    }
}

#[test]
fn damaged_frames_get_one_verdict_however_they_are_split_and_never_a_panic() {
    let mut verdicts = [0; 3];
    for seed in 0..5000 {
        let rng = &mut Rng::with_seed(seed);
        let mut bytes = encode(&random_frame(rng, 0));
        for _ in 0..rng.u8(1..4) {
            let (at, marks) = (rng.usize(..bytes.len()), b"\r\n$*%~>|=!_#:,(+-?0129");
            bytes[at] = marks[rng.usize(..marks.len())];
        }
        let bytes = bytes.freeze();
        let tight =
            Limits { string: rng.usize(..40), reply: rng.usize(..400), depth: rng.usize(..4) };
        let limits = if rng.bool() { tight } else { Limits::default() };
        let whole = scan(limits, &bytes, bytes.len()).ok();
        assert_eq!(scan(limits, &bytes, 1).ok(), whole, "seed {seed}");
        verdicts[whole.map_or(0, |len| 1 + usize::from(len.is_some()))] += 1;

        let (rest, value) = (Reader::new(&bytes).raw(), decode::<Value>(&bytes));
        match whole {
            Some(Some(len)) => assert_eq!(rest.unwrap().as_ptr_range().end, bytes[len..].as_ptr()),
            Some(None) => assert!(rest.is_err() && value.is_err(), "seed {seed}"),
            None => {}
        }
        // redis-protocol panics on an aggregate in a set or as a key, so it sees flat frames only.
        if let Some(Some(len)) = whole
            && !bytes[1..len].iter().any(|byte| b"*%~|>".contains(byte))
            && let Ok(Some((_, theirs))) = decode_bytes(&bytes.slice(..len))
        {
            assert_eq!(theirs, len, "seed {seed}");
        }
    }
    assert!(verdicts.iter().all(|&count| count > 20), "{verdicts:?}");
}

#[test]
fn bytes_that_are_not_resp_are_a_protocol_error() {
    for text in ["HTTP/1.1", "$-2", "$1 ab", "$", "*x", ":1x", ":", "#x", "_x", "=2 ab", "$? ;0"] {
        let error = scan(Limits::default(), &wire(text), 1).expect_err(text);
        assert_eq!(error.kind(), ErrorKind::Protocol);
    }
}

#[test]
fn each_limit_admits_its_own_size_and_refuses_more_without_waiting_for_it() {
    let limits = Limits { string: 30, reply: 100, depth: 2 };
    let text = "x".repeat(30);
    let nils = |count| format!("*{count}{}", " _".repeat(count));
    for fits in [format!("$30 {text}"), format!("+{text}"), nils(31), "*1 *1 _".into()] {
        assert_eq!(scan(limits, &wire(&fits), 1).unwrap(), Some(wire(&fits).len()));
    }
    for past in ["$31".into(), format!("+{text}x"), nils(32), "*40".into(), "*1 *1 *1".into()] {
        let error = scan(limits, &wire(&past), 1).unwrap_err();
        assert!(error.message().contains("past the limit"), "{error}");
    }
    assert!(scan(limits, format!("+{text}xx").as_bytes(), 1).is_err());
}

#[test]
fn bytes_once_scanned_are_not_looked_at_again() {
    // The second call gets garbage in place of what the first one saw.
    for (seen, then) in [("*3\r\n$1\r\na\r\n:1\r\n", "_\r\n"), ("+a long line", " ends\r\n")] {
        let mut scanner = Scanner::new(Limits::default());
        assert_eq!(scanner.scan(seen.as_bytes()).unwrap(), None);
        let spoiled =
            format!("{}{}{then}", &seen[..1], &"\r\n".repeat(seen.len())[..seen.len() - 1]);
        assert_eq!(scanner.scan(spoiled.as_bytes()).unwrap(), Some(spoiled.len()));
    }
}

#[test]
fn the_scanner_says_how_much_a_string_needs() {
    let mut scanner = Scanner::new(Limits::default());
    assert_eq!((scanner.scan(b"*1\r\n$3\r\na").unwrap(), scanner.wanted()), (None, 13));
    assert_eq!((scanner.scan(b"*1\r\n$3\r\nabc\r\n").unwrap(), scanner.wanted()), (Some(13), 0));
}

#[test]
fn a_claimed_count_allocates_nothing() {
    let error = decode::<Vec<String>>(&wire("*999999999999999 _")).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Protocol);
}

#[test]
fn a_push_inside_a_reply_is_not_one_of_its_elements() {
    let exec = wire("*2 +OK >3 +message +news +hi :1");
    let mut scanner = Scanner::new(Limits::default());
    assert_eq!(scan_by(&mut scanner, &exec, || 1).unwrap(), Some(exec.len()));
    assert!(scanner.saw_embedded_push());
    assert_eq!(embedded_pushes(&exec), [wire(">3 +message +news +hi")]);
    assert_eq!(decode::<(bool, u8)>(&exec).unwrap(), (true, 1));

    let mut reader = Reader::new(&exec);
    assert_eq!(reader.array().unwrap(), 2);
    assert_eq!([reader.frame().unwrap(), reader.frame().unwrap()], [wire("+OK"), wire(":1")]);

    assert!(scanner.scan(&wire(">1 +top")).unwrap().is_some() && !scanner.saw_embedded_push());
}
