//! What a request holds once it is built.

use std::time::Duration;

use super::*;
use crate::cmd::{self, NO_KEYS, Script, StreamId, Trim};
use crate::error::ErrorKind;

fn line(request: &Request) -> String {
    request.args.iter().map(String::from_utf8_lossy).collect::<Vec<_>>().join(" ")
}

fn complaint(request: &Request) -> String {
    let error = request.local_reply().unwrap().as_ref().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Usage);
    error.to_string()
}

#[test]
fn a_name_works_as_people_type_it() {
    for name in ["GET", "get", " Get \n"] {
        let request = cmd(name).arg("k").into_request();
        assert_eq!((line(&request), request.flags), ("GET k".into(), spec!("GET").flags));
        assert!(request.keys().eq([b"k"]));
    }
    for command in
        [cmd("config get"), cmd("CONFIG  GET"), cmd("config|get"), cmd("Config").arg("gEt")]
    {
        assert_eq!(command.arg("port").into_request().name(), "CONFIG GET");
    }
}

#[test]
fn a_name_that_is_empty_or_holds_arguments_is_refused_without_being_quoted() {
    for name in ["", " ", "GET secret", "config set secret", "secret\0", &"secret".repeat(99)] {
        let request = cmd(name).into_request();
        assert!(!(complaint(&request) + &request.name()).to_lowercase().contains("secret"));
    }
    assert_eq!(format!("{:?}", cmd("my.login secret").arg("secret")), r#"Cmd("MY.LOGIN")"#);
    assert_eq!(format!("{:?}", cmd::set("secret", "secret")), r#"Command("SET")"#);
}

#[test]
fn a_migration_with_no_patience_is_not_given_the_servers_default() {
    let request = cmd::migrate(["k"], "host", 1, 0, Duration::ZERO).request;
    assert_eq!(line(&request), "MIGRATE host 1  0 1 KEYS k");
}

#[test]
fn a_marked_key_counts_only_where_the_table_cannot_know_better() {
    let keys = |command: Cmd| command.into_request().keys().map(<[u8]>::to_vec).collect::<Vec<_>>();
    assert_eq!(keys(cmd("MY.READ").arg("a").key("b")), [b"b"]);
    assert_eq!(keys(cmd("DEBUG OBJECT").key("a")), [b"a"]);
    assert_eq!(keys(cmd("SET").arg("a").key("b")), [b"a"]);
    assert!(keys(cmd("FT.SEARCH").key("index").arg("*")).is_empty());
}

#[test]
fn a_read_of_unnamed_keys_or_with_a_cursor_stays_on_the_primary() {
    let reads = |request: Request| request.flags.contains(Flags::READ_ONLY);
    assert!(reads(cmd::sort_ro::<String>("k").request));
    assert!(!reads(cmd::sort_ro::<String>("k").by("w*").request));
    assert!(!reads(cmd("SORT_RO").args(["k", "get", "w*"]).into_request()));
    assert!(reads(cmd("FT.AGGREGATE").args(["i", "*"]).into_request()));
    assert!(!reads(cmd("FT.AGGREGATE").args(["i", "*", "withcursor"]).into_request()));
}

#[test]
fn a_block_time_is_read_from_raw_arguments() {
    let millis = |millis| Some(Duration::from_millis(millis));
    for (name, args, block) in [
        ("BLPOP", "a b 1.5", millis(1500)),
        ("BLPOP", "a 0", Some(Duration::MAX)),
        ("BLPOP", "a soon", millis(0)),
        ("BZMPOP", "2 1 a MIN", millis(2000)),
        ("WAIT", "1 250", millis(250)),
        ("XREAD", "block 500 STREAMS a $", millis(500)),
        ("XREAD", "STREAMS block 500", None),
    ] {
        assert_eq!(cmd(name).args(args.split(' ')).into_request().block(), block, "{name} {args}");
    }
}

#[test]
fn a_short_time_is_never_sent_as_zero() {
    let tiny = Duration::from_nanos(1);
    assert_eq!(line(&cmd::set("k", "v").ttl(tiny).request), "SET k v PX 1");
    assert_eq!(line(&cmd::restore("k", "d").ttl(Duration::ZERO).request), "RESTORE k 1 d");
    assert_eq!(line(&cmd::wait(1, Duration::ZERO).request), "WAIT 1 1");
    let pop = |wait| line(&cmd::blpop::<(), ()>(["k"], wait).request);
    assert_eq!(pop(Duration::ZERO), "BLPOP k 0.002");
    assert_eq!(pop(Duration::from_millis(1001)), "BLPOP k 1.001");
    assert_eq!(pop(Duration::from_secs(1)), "BLPOP k 1.000");
    assert_eq!(pop(Duration::MAX), "BLPOP k 0");
    assert!(complaint(&cmd::expire("k", Duration::MAX).request).contains("too long"));
}

#[test]
fn a_reissued_call_waits_only_for_what_is_left() {
    let read = cmd::xread::<(), ()>([("k", StreamId::ZERO)]);
    let mut request = read.block(Duration::from_secs(9)).request;
    request.shorten_block(Duration::ZERO);
    assert_eq!(line(&request), "XREAD BLOCK 1 STREAMS k 0-0");
    assert_eq!(request.block(), Some(Duration::from_millis(1)));
    assert!(request.keys().eq([b"k"]));
}

#[test]
fn options_go_where_the_server_wants_them() {
    let add = cmd::xadd("k", [("f", 1)]).trim(Trim::max_len(9).limit(2));
    let add = add.id(StreamId::new(1, 2)).no_create();
    assert_eq!(line(&add.request), "XADD k MAXLEN ~ 9 LIMIT 2 NOMKSTREAM 1-2 f 1");

    let large = "k".repeat(20_000);
    let request = cmd::zunionstore("d", [&*large, "b"]).request;
    assert!(request.keys().eq(["d", &large, "b"].map(str::as_bytes)));
}

#[test]
fn a_call_that_cannot_be_right_is_refused_with_the_cause() {
    let second = Duration::from_secs(1);
    for (request, cause) in [
        (cmd::set("k", "v").ttl(second).keep_ttl().request, "only one expiry (SET)"),
        (cmd::zadd("k", [("m", 1.0)]).gt().nx().request, "`nx`, `gt` and `lt`"),
        (cmd::zunion::<()>(["a", "b"]).weights([1.0]).request, "one weight"),
        (cmd::lpos("k", "e").count(0).request, "at least 1"),
        (cmd::sinter::<()>(NO_KEYS).request, "empty"),
        (cmd::del(b"id").request, "ambiguous"),
        (cmd::rpush("k", b"id".to_vec()).request, "ambiguous"),
        (cmd::vadd("k", "e", &[f32::NAN]).reduce(2).request, "finite"),
    ] {
        assert!(complaint(&request).contains(cause), "{}", complaint(&request));
    }
}

#[test]
fn a_script_that_could_forge_noscript_goes_as_eval() {
    let plain = Script::new("return 1");
    let mut request = cmd::eval::<()>(&plain, ["k"]).arg("a").request;
    assert_eq!(request.script_sha(), Some(&b"e0e1f9fabfc9d4800c877a703b823ac0578ff8db"[..]));
    assert!(request.inline_script() && !request.inline_script());
    assert_eq!(line(&request), "EVAL return 1 1 k a");
    assert_eq!(request.script_source(), Some(&b"return 1"[..]));

    for (call, name) in [
        (cmd::eval::<()>(&Script::new("return 'NOSCRIPT'"), NO_KEYS), "EVAL"),
        (cmd::eval(&plain, ["NOSCRIPT"]), "EVAL"),
        (cmd::eval(&plain.clone().read_only(), ["k"]).args(["a", "-NOSCRIPT x"]), "EVAL_RO"),
    ] {
        assert_eq!((&*call.request.name(), call.request.script_sha()), (name, None));
    }
}

#[cfg(feature = "redis-protocol")]
#[test]
fn frames_of_either_protocol_become_commands() {
    use redis_protocol::{resp2, resp3};

    let bytes = "*3\r\n$6\r\nincrby\r\n+k\r\n:5\r\n".into();
    let two = resp2::decode::decode_bytes(&bytes).unwrap().unwrap().0;
    let three = resp3::decode::complete::decode_bytes(&bytes).unwrap().unwrap().0;
    for request in [Cmd::from(two), Cmd::from(three)].map(Cmd::into_request) {
        assert_eq!(line(&request), "INCRBY k 5");
        assert!(request.keys().eq([b"k"]));
    }
    assert!(complaint(&Cmd::from(resp3::types::BytesFrame::Null).into_request()).contains("array"));
}
