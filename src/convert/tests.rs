//! Conversions of each kind of value, to and from the wire.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::fmt::Debug;
use std::sync::Arc;

use bytes::Bytes;

use super::*;
use crate::error::{ErrorKind, Outcome, Result};
use crate::resp::Args;

/// Decodes a frame that is written with a space for each CRLF.
fn read<T: FromReply>(frame: &str) -> Result<T> {
    decode(&format!("{frame} ").replace(' ', "\r\n").into())
}

pub(super) fn push_pairs<S>(args: &mut Args, pairs: impl ToFields<S>) -> Result<usize> {
    push_fields(args, OnNone::Omit, |out| pairs.write_fields(out))
}

#[track_caller]
fn all_give<T: FromReply + PartialEq + Debug>(frames: &[&str], expected: T) {
    for frame in frames {
        assert_eq!(read::<T>(frame).as_ref().ok(), Some(&expected), "{frame}");
    }
}

#[track_caller]
fn all_refused<T: FromReply + Debug>(frames: &[&str]) {
    for frame in frames {
        let error = read::<T>(frame).expect_err(frame);
        assert_eq!((error.kind(), error.outcome()), (ErrorKind::Conversion, Outcome::Applied));
    }
}

#[test]
fn scalars_are_the_same_under_both_protocols() {
    all_give(&[":42", "$2 42", "+42", ",42", "(42", "|1 +a +b :42"], 42u8);
    all_give(&[":-9223372036854775808"], i64::MIN);
    all_give(&[":18446744073709551615", "(18446744073709551615"], u64::MAX);
    all_give(&[",1.5", "$3 1.5"], 1.5f64);
    all_give(&[",-inf", "$4 -inf"], f32::NEG_INFINITY);
    all_give(&[":0", ",0e5"], 0f64);
    all_give(&["#t", ":1", "+OK", "$1 1", "$4 True"], true);
    all_give(&["#f", ":0", "$1 0"], false);
    all_give(&[",1.50", "$4 1.50", "=8 txt:1.50"], String::from("1.50"));
    all_give(&["#t", ":1", "$1 1"], b"1".to_vec());
    all_give(&["$2 ab"], *b"ab");
    all_give(&["_", "$-1", "*-1"], None::<String>);
    all_give(&["+OK", ":1", "_", "*1 *1 :1"], ());
}

#[test]
fn nothing_is_truncated_wrapped_or_rounded_away() {
    all_refused::<u8>(&[":256", ":-1", ",1.5", "$0 ", "_", "*1 :1"]);
    all_refused::<i64>(&[":9223372036854775808", ",inf"]);
    all_refused::<f64>(&[":9007199254740993", "$5 1e999", ",1e-999", "$-1"]);
    all_refused::<f32>(&[",1e39", ":16777217"]);
    all_refused::<bool>(&[":2", "$3 yes", "_"]);
    all_refused::<char>(&["$2 ab"]);
    all_refused::<Vec<u8>>(&["_"]);
    all_refused::<Vec<String>>(&["$1 a", "*1 _", "*1 *3 +a +b +c"]);
    all_refused::<(u8, u8)>(&["*1 :1", "*3 :1 :2 :3", "_"]);
    all_refused::<[u8; 2]>(&["$3 abc"]);
    all_refused::<HashMap<u8, u8>>(&["*1 :1", "*4 :1 :2 :1 :3", "*1 *3 :1 :2 :3"]);
    assert!(decode::<String>(&Bytes::from_static(b"$1\r\n\xff\r\n")).is_err());
}

#[test]
fn pairs_are_the_same_in_every_layout() {
    let layouts = ["*4 +b $1 2 +a $1 1", "*2 *2 +b ,2 *2 +a ,1", "%2 +b :2 +a :1"];
    let pairs = [('b', 2u8), ('a', 1)];
    all_give(&layouts, pairs.to_vec());
    all_give(&layouts, HashMap::from(pairs));
    all_give(&layouts, BTreeMap::from(pairs));
    all_give(&layouts, vec!['b', '2', 'a', '1']);
    all_give(&["*1 *2 +s *1 :1", "%1 +s *1 :1"], vec![('s', vec![1i64])]);
    all_give(&["_", "*-1", "*0", "%0"], Vec::<(u8, u8)>::new());
    all_give(&["~2 :1 :2", "*2 :2 :1"], BTreeSet::from([1u8, 2]));
    all_give(&["~1 +a"], HashSet::<_, foldhash::fast::RandomState>::from_iter(['a']));
}

#[test]
fn a_mismatch_names_both_types_and_not_the_value() {
    let text = |frame| read::<i64>(frame).unwrap_err().to_string();
    assert_eq!(text("+hunter2"), "expected i64, got a string that i64 cannot represent");
    assert_eq!(text("%1 +a +hunter2"), "expected i64, got a map");
    assert_eq!(text("_"), "expected i64, got nil");
}

#[test]
fn an_error_fails_the_reply_unless_its_element_is_a_result() {
    for error in [read::<Option<u8>>("-NO").unwrap_err(), read::<Value>("!2 NO").unwrap_err()] {
        assert_eq!((error.code(), error.outcome()), (Some("NO"), Outcome::NotApplied));
    }
    let nested = read::<()>("*2 :1 *1 -NO").unwrap_err();
    assert_eq!((nested.code(), nested.outcome()), (Some("NO"), Outcome::Unknown));

    let results: Vec<Result<(u8, u8)>> = read("*3 -NO *2 +x *1 :1 *2 :3 :4").unwrap();
    let kinds: Vec<_> = results.into_iter().map(|item| item.map_err(|e| e.kind())).collect();
    assert_eq!(kinds, [Err(ErrorKind::Server), Err(ErrorKind::Conversion), Ok((3, 4))]);
}

#[test]
fn only_large_strings_share_the_frame() {
    for (len, shared) in [(100, false), (1 << 20, true)] {
        let frame = Bytes::from(format!("${len}\r\n{}\r\n", "x".repeat(len)));
        let value: Bytes = decode(&frame).unwrap();
        assert_eq!((value.len(), frame.as_ptr_range().contains(&value.as_ptr())), (len, shared));
    }
}

#[test]
fn a_value_keeps_map_order_and_refuses_depth_that_would_overflow_the_stack() {
    let value: Value = read("%2 +z #t +a -NO").unwrap();
    let keys: Vec<_> = value.pairs().unwrap().map(|(key, _)| key.as_str().unwrap()).collect();
    assert_eq!(keys, ["z", "a"]);
    assert_eq!(value.get("z").and_then(Value::as_bool), Some(true));
    assert_eq!(value.get("a"), Some(&Value::Error("NO".into())));

    let deep = "*1 ".repeat(100_000) + "_";
    all_refused::<Value>(&[&deep]);
    #[cfg(feature = "redis-protocol")]
    all_refused::<redis_protocol::resp3::types::BytesFrame>(&[&deep]);
    all_give(&[&deep], ());
}

#[cfg(feature = "redis-protocol")]
#[test]
fn a_frame_with_keys_that_cannot_be_hashed_is_an_array() {
    use redis_protocol::resp3::types::BytesFrame;
    all_give(&["~2 %0 _", "%1 %0 _"], read::<BytesFrame>("*2 %0 _").unwrap());
}

#[test]
fn each_value_is_one_argument() {
    let cases: [(&dyn ToArg, &str); 12] = [
        (&"a b", "a b"),
        (b"ab", "ab"),
        (&vec![b'x'], "x"),
        (&Cow::Borrowed("c"), "c"),
        (&Arc::<str>::from(""), ""),
        (&i128::MIN, "-170141183460469231731687303715884105728"),
        (&0.1f32, "0.1"),
        (&3.0, "3"),
        (&1e300, "1e300"),
        (&f64::NEG_INFINITY, "-inf"),
        (&true, "1"),
        (&'é', "é"),
    ];
    let mut args = Args::default();
    for (value, _) in cases {
        push_arg(&mut args, value).unwrap();
    }
    assert!(args.iter().eq(cases.map(|(_, text)| text.as_bytes())));
}

#[test]
fn an_argument_that_cannot_be_written_fails_the_command() {
    struct Careless;
    impl ToArg for Careless {
        fn write_arg(&self, _: ArgWriter<'_>) {}
    }
    impl ToFields for Careless {
        fn write_fields(self, out: &mut FieldWriter<'_>) -> Result<()> {
            out.field("a", f64::NAN).or(Ok(()))
        }
    }
    let args = &mut Args::default();
    assert_eq!(push_arg(args, &f32::NAN).unwrap_err().outcome(), Outcome::NotApplied);
    assert_eq!(push_arg(args, &Careless).unwrap_err().kind(), ErrorKind::Usage);
    assert_eq!(push_pairs(args, Careless).unwrap_err().kind(), ErrorKind::Conversion);
}

#[test]
fn any_collection_of_pairs_is_a_source_of_fields() {
    let mut args = Args::default();
    let (list, map) = (vec![("b", 2)], BTreeMap::from([("c", 3)]));
    assert_eq!(push_pairs(&mut args, [("a", 1)]).unwrap(), 1);
    assert_eq!(push_pairs(&mut args, list.iter()).unwrap(), 1);
    assert_eq!(push_pairs(&mut args, &map).unwrap(), 1);
    assert_eq!(args.iter().collect::<Vec<_>>().concat(), b"a1b2c3");
}
