use std::collections::BTreeMap;

use keyway::{ErrorKind, cmd};

use super::*;

pub async fn empty_lists(r: &Client) {
    let no_pairs: [(&str, f64); 0] = [];
    is!(r.rpush("l", ["x"]), 1);
    is!(r.rpush("l", EMPTY), 1);
    is!(r.del(EMPTY), 0);
    is!(r.mget::<String>(EMPTY), EMPTY);
    is!(r.mset(no_pairs), ());
    is!(r.hset("h", no_pairs), 0);
    is!(r.zadd("z", no_pairs).nx(), 0);
    is!(r.zunion::<String>(EMPTY).with_scores(), EMPTY);
    is!(r.hexpire("h", EMPTY, HOUR).nx(), EMPTY);
    is!(r.xack("s", "g", EMPTY), 0);
    is!(r.pipeline((del(EMPTY), llen("l"), smismember("s", EMPTY))), (0, 1, EMPTY));
    fails!(r.xadd("s", no_pairs), "needs at least one item (XADD)");
    is!(r.dbsize(), 1);
}

#[tokio::test]
async fn a_negative_ttl_read_as_unsigned_is_an_error_that_names_the_command() {
    let server = Server::start().await;
    let r = Client::connect(server.url()).await.unwrap();
    let error = r.run::<u64>(cmd("ttl").arg("missing")).await.unwrap_err();
    assert_eq!((error.kind(), error.command()), (ErrorKind::Conversion, Some("TTL")));
    assert!(error.message().contains("expected u64, got an integer"), "{error}");
    assert_eq!(r.ttl("missing").await.unwrap(), Ttl::Missing);
}

#[tokio::test]
async fn the_shape_of_a_reply_does_not_depend_on_the_number_of_fields() {
    let server = Server::start().await;
    let r = Client::connect(server.url()).await.unwrap();
    is!(r.hset("h", [("a", 1), ("b", 2)]), 2);
    for len in 0..=2 {
        is!(r.hmget::<u8>("h", &["a", "b"][..len]), &[Some(1), Some(2)][..len]);
    }
}

#[tokio::test]
async fn a_scored_range_is_the_same_map_under_both_protocols() {
    let server = Server::start().await;
    server.call(["ZADD", "z", "1.5", "a", "-inf", "b"]).await;
    for url in with_protocols(&server.url()) {
        let r = Client::connect(url).await.unwrap();
        let scored = r.zrange::<String>("z", 0, -1).with_scores().reply::<BTreeMap<String, f64>>();
        is!(scored, BTreeMap::from([("a", 1.5), ("b", f64::NEG_INFINITY)]));
    }
}

#[tokio::test]
async fn a_byte_string_is_never_taken_for_a_list_of_numbers() {
    let server = Server::start().await;
    let r = Client::connect(server.url()).await.unwrap();
    is!(r.mset([("105", 1), ("100", 1)]), ());
    let mut id = *b"id";
    fails!(r.del(&mut id[..]), "ambiguous");
    fails!(r.del(id.iter().collect::<Vec<_>>().iter()), "ambiguous");
    fails!(r.del(id.map(Box::new)), "ambiguous");
    fails!(r.del(id.map(std::sync::Arc::new).iter()), "ambiguous");
    fails!(r.del(id.iter().map(std::borrow::Cow::Borrowed)), "ambiguous");
    fails!(r.rpush("l", &mut id[..0]), "ambiguous");
    fails!(r.run::<u64>(cmd("DEL").args(id.iter_mut())), "ambiguous");
    fails!(r.eval::<u64>(&Script::new("return 1"), NO_KEYS).args(id.iter_mut()), "ambiguous");
    fails!(r.xreadgroup::<String, ()>(&mut id, "g", "c"), "ambiguous");
    fails!(r.subscribe(&mut id), "ambiguous");
    is!(r.del([id.to_vec()]), 0);
    is!(r.del([Box::<[u8]>::from(id)]), 0);
    is!(r.dbsize(), 2);
}

#[tokio::test]
async fn a_ttl_is_read_in_the_unit_of_its_command_or_not_at_all() {
    let server = Server::start().await;
    let r = Client::connect(server.url()).await.unwrap();
    is!(r.set("k", 1).ttl(HOUR), ());
    for name in ["ttl", "pttl"] {
        assert!(is_about(r.run(cmd(name).key("k")).await.unwrap(), HOUR), "{name}");
        let piped = r.pipeline(cmd(name).key("k").reply::<Option<Ttl>>()).await.unwrap();
        assert!(is_about(piped.unwrap(), HOUR), "{name}");
        fails!(r.run::<Ttl<SystemTime>>(cmd(name).key("k")), "EXPIRETIME");
    }
    fails!(r.eval::<Ttl>(&Script::new("return redis.call('TTL', KEYS[1])"), ["k"]), "PTTL");
    if since_7() {
        is!(r.expireat("k", far_off()), true);
        for name in ["expiretime", "pexpiretime"] {
            is!(r.run::<Ttl<SystemTime>>(cmd(name).key("k")), Ttl::Expires(far_off()));
        }
        fails!(r.expiretime("k").reply::<Ttl>(), "PTTL");
    }
    if since((7, 4), (9, 0)) {
        is!(r.hset("h", [("f", 1)]), 1);
        is!(r.hexpire("h", ["f"], HOUR), [FieldExpiry::Changed]);
        let left = r.run::<Vec<Ttl>>(cmd("HTTL").key("h").args(["FIELDS", "1", "f"]));
        assert!(is_about(left.await.unwrap()[0], HOUR));
    }
}

#[tokio::test]
async fn a_bit_field_value_wraps_only_if_that_was_asked_for() {
    let server = Server::start().await;
    let r = Client::connect(server.url()).await.unwrap();
    let (unsigned, signed) = (BitInt::Unsigned(8), BitInt::Signed(8));
    for (int, value) in [(unsigned, 256), (unsigned, -1), (signed, 128), (signed, -129)] {
        fails!(r.bitfield("b").set(int, 0, value), "does not fit");
    }
    let widest = r.bitfield("b").set(BitInt::Signed(64), 16, i64::MIN);
    is!(widest.set(unsigned, 0, 255).set(signed, 8, -128), [Some(0); 3]);
    let wrapped = r.bitfield("b").overflow(Overflow::Wrap).set(unsigned, 0, 257);
    is!(wrapped.get(unsigned, 0), [Some(255), Some(1)]);
}
