//! An error reply is `NotApplied` only if it is known to come before any change.

use keyway::{Outcome, Value, cmd};
use keyway_testkit::{Answer, Mock, Options, Server};

use super::connect;

#[tokio::test]
async fn a_migration_that_fails_midway_has_an_unknown_outcome() {
    let options = Options::new().redis_or_valkey();
    let (source, target) = tokio::join!(options.server(), options.server());
    source.call(["MSET", "x", "1", "y", "1"]).await;
    target.call(["SET", "y", "2"]).await;
    let redis = connect(source.url(), "timeout=30s").await;
    let migrate = cmd("MIGRATE").arg("127.0.0.1").arg(target.port());
    let migrate = migrate.args(["", "0", "30000", "KEYS", "x", "y"]);
    let error = redis.run::<()>(migrate).await.unwrap_err();
    assert_eq!(target.call(["GET", "x"]).await, "1");
    assert_eq!(error.outcome(), Outcome::Unknown, "{error}");
}

#[tokio::test]
async fn a_proxys_own_errors_prove_nothing_unless_they_say_that_nothing_was_sent() {
    for (text, outcome) in [
        ("ERR Connection timed out", Outcome::Unknown),
        ("ERR Connection reset by peer", Outcome::Unknown),
        ("ERR Invalid argument", Outcome::Unknown),
        ("upstream failure", Outcome::Unknown),
        ("upstream protocol error", Outcome::Unknown),
        ("finished with 1 error(s)", Outcome::Unknown),
        ("ERR Out of memory", Outcome::Unknown),
        ("no upstream host", Outcome::NotApplied),
    ] {
        let proxy = Mock::start(move |_, words| match words[0] {
            "MULTI" => Answer::ok(),
            "DECR" => Answer::raw("+QUEUED\r\n"),
            "INCR" | "PUBLISH" | "EXEC" => Answer::error(text),
            _ => Answer::usual(),
        })
        .await;
        let redis = connect(proxy.url(), "timeout=30s").await;
        let errors = [
            redis.incr("n").await.unwrap_err(),
            redis.publish("news", "x").await.unwrap_err(),
            redis.pipeline([cmd::incr("a"), cmd::incr("b")]).await.unwrap_err(),
            redis.transaction(cmd::decr("n")).await.unwrap_err(),
        ];
        assert_eq!(errors.map(|error| error.outcome()), [outcome; 4], "{text}");
    }
}

#[tokio::test]
async fn a_modules_command_that_was_unblocked_is_not_sent_again() {
    let server = Mock::start(|_, words| match words[0] {
        "MOD.WORK" => Answer::error("UNBLOCKED force unblock from blocking operation"),
        _ => Answer::usual(),
    })
    .await;
    let redis = connect(server.url(), "timeout=2s").await;
    let error = redis.run::<()>(cmd("MOD.WORK").key("k")).await.unwrap_err();
    assert_eq!((error.outcome(), server.calls("mod.work")), (Outcome::Unknown, 1));
}

#[tokio::test]
async fn an_argument_that_the_server_echoes_is_not_taken_for_a_refusal() {
    let server = Options::new().redis_or_valkey().server().await;
    let redis = connect(server.url(), "timeout=2s").await;
    let claim = cmd("XCLAIM").args(["s", "g", "c", "0", "1-1", "a -READONLY b"]);
    server.call(["XGROUP", "CREATE", "s", "g", "0", "MKSTREAM"]).await;
    redis.run::<Value>(claim).await.unwrap_err();
    assert_eq!(server.calls("xclaim").await, 1);
}

/// Sends the server's own write commands with random arguments, and compares the data around each.
#[tokio::test]
async fn no_error_that_is_called_not_applied_comes_with_a_change() {
    let server: Server = Options::new().redis_or_valkey().server().await;
    let redis = connect(server.url(), "timeout=30s").await;
    let mut names: Vec<String> = redis.run(cmd("ACL CAT").arg("write")).await.unwrap();
    let is_unfit = |name: &str| {
        ["flush", "function", "migrate", "pfdebug", "swapdb", "cluster", "trimslots"]
            .iter()
            .any(|start| name.starts_with(start))
            || (name.starts_with('b') && !name.starts_with("bit"))
    };
    names.retain(|name| !is_unfit(&name.to_lowercase()));
    names.sort();
    let keys = ["string", "number", "list", "set", "hash", "zset", "stream", "missing"];
    let words = ["0", "1", "2", "-1", "1.5", "inf", "f", "g", "*", "1-1", "NX", "LEFT", "FIELDS"];
    let (mut rng, mut proven, mut unproven) = (fastrand::Rng::with_seed(1), 0, Vec::new());
    for name in names {
        for setup in [
            "FLUSHALL",
            "SET string f",
            "SET number 1",
            "RPUSH list f g",
            "SADD set f g",
            "HSET hash f 1 g g",
            "ZADD zset 1 f inf g",
            "XADD stream 1-1 f g",
            "XGROUP CREATE stream g 0",
        ] {
            server.call(setup.split(' ')).await;
        }
        for _ in 0..60 {
            let mut command = cmd(name.replace('|', " ")).arg(rng.choice(keys).unwrap());
            for _ in 0..rng.usize(..5) {
                let from = if rng.u8(..5) == 0 { &keys[..] } else { &words[..] };
                command = command.arg(rng.choice(from).unwrap());
            }
            let before = server.counter("rdb_changes_since_last_save").await;
            let Err(error) = redis.run::<Value>(command).await else { continue };
            if error.outcome() != Outcome::NotApplied {
                unproven.push(error.to_string());
                continue;
            }
            proven += 1;
            assert_eq!(server.counter("rdb_changes_since_last_save").await, before, "{error}");
        }
    }
    assert!(unproven.len() * 20 < proven, "{proven} against {unproven:#?}");
}
