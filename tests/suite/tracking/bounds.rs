//! Bytes, age and TTLs.

use std::time::Duration;

use futures::future::join_all;
use keyway::Value;
use keyway_testkit::{Direction, Proxy, Server, eventually};
use tokio::time::sleep;

use super::{ageless, cached, connect, get, parse, settles_on, stats};

#[tokio::test]
async fn the_cache_keeps_to_its_bytes_whatever_the_size_of_replies() {
    const MOST: usize = 256 << 10;
    let server = Server::start().await;
    let redis = connect(server.url()).await;
    let cached = redis.cached(ageless().max_bytes(MOST)).await.unwrap();
    for (size, count) in [(0, 3000), (10_000, 100), (2 * MOST, 2)] {
        let keys: Vec<_> = (0..count).map(|n| format!("{size}:{n}")).collect();
        let value = "x".repeat(size);
        redis.mset(keys.iter().map(|key| (key, &value)).collect::<Vec<_>>()).await.unwrap();
        for keys in keys.chunks(50) {
            let values = join_all(keys.iter().map(|key| get(&cached, key))).await;
            assert!(values.iter().all(|value| value.len() == size));
            assert!(stats(&cached).bytes <= MOST, "{:?}", stats(&cached));
        }
        assert!(stats(&cached).bytes > MOST / 2, "{:?}", stats(&cached));
    }
}

#[tokio::test]
async fn a_sweep_of_other_keys_evicts_none_that_was_hit() {
    let server = Server::start().await;
    let cached = connect(server.url()).await.cached(ageless().max_bytes(64 << 10)).await.unwrap();
    let read = async |prefix: &str, count: u32| {
        for n in 0..count {
            get(&cached, &format!("{prefix}:{n}")).await;
        }
    };
    read("hot", 20).await;
    read("hot", 20).await;
    read("swept", 1000).await;
    let before = stats(&cached);
    assert!(before.entries < 500, "{before:?}");
    read("hot", 20).await;
    assert_eq!(stats(&cached).hits, before.hits + 20);
}

#[tokio::test]
async fn keys_that_are_no_longer_read_give_way_to_those_that_are() {
    let server = Server::start().await;
    let cached = connect(server.url()).await.cached(ageless().max_bytes(64 << 10)).await.unwrap();
    for n in 0..600 {
        get(&cached, &format!("old:{}", n / 2)).await;
    }
    let keys: Vec<_> = (0..stats(&cached).entries / 2).map(|n| format!("new:{n}")).collect();
    let mut hits = 0;
    for _ in 0..10 {
        hits = stats(&cached).hits;
        for key in &keys {
            get(&cached, key).await;
        }
    }
    assert!((stats(&cached).hits - hits) as usize > keys.len() * 3 / 4, "{:?}", stats(&cached));
}

#[tokio::test]
async fn an_entry_is_not_served_past_the_age_limit() {
    let server = Server::start().await;
    let options = ageless().max_age(Duration::from_millis(500));
    let cached = connect(server.url()).await.cached(options).await.unwrap();
    settles_on(&cached, "k", "nil").await;
    let calls = server.calls("get").await;
    sleep(Duration::from_millis(500)).await;
    get(&cached, "k").await;
    assert_eq!(server.calls("get").await, calls + 1);
}

/// Each of `reads` is cached after `writes`, which set a TTL of `TTL`, and is no longer served once
/// that has passed, although the server's notices are held back.
async fn ends_with_the_ttl(server: &Server, writes: &[&str], reads: &[&str]) {
    const TTL: Duration = Duration::from_secs(3);
    let proxy = Proxy::start(server.addr()).await;
    let cached = cached(format!("{}?direct=true", proxy.url())).await;
    let ask = |read, timeout| cached.run::<Value>(parse(read)).timeout(timeout);
    eventually("every read is a hit", async || {
        for write in writes {
            server.call(write.split(' ')).await;
        }
        let mut hits = 0;
        for _ in 0..3 {
            hits = stats(&cached).hits;
            for read in reads {
                ask(read, Duration::from_secs(60)).await.unwrap();
            }
        }
        stats(&cached).hits - hits == reads.len() as u64
    })
    .await;
    proxy.pause(Direction::Replies);
    sleep(TTL).await;
    for read in reads {
        assert!(ask(read, Duration::from_millis(10)).await.is_err(), "{read} outlived the TTL");
    }
}

#[tokio::test]
async fn an_entry_ends_with_the_shortest_ttl_of_its_keys() {
    let writes = ["SET brief v EX 3", "SET lasting v EX 1000"];
    let reads = ["GET brief", "MGET lasting brief missing"];
    ends_with_the_ttl(&Server::start().await, &writes, &reads).await;
}

#[tokio::test]
async fn an_entry_ends_with_the_shortest_ttl_of_its_hash_fields() {
    let server = Server::start().await;
    let expire = "HEXPIRE h 3 FIELDS 1 brief";
    let probe = server.connect().await.call(expire.split(' ')).await.unwrap();
    let has_field_ttls = !format!("{probe:?}").contains("unknown command");
    let writes = ["HSET h lasting 1 brief 2", if has_field_ttls { expire } else { "EXPIRE h 3" }];
    let reads = [
        "HGET h brief",
        "HMGET h lasting brief",
        "HEXISTS h brief",
        "HSTRLEN h brief",
        "HGETALL h",
        "HKEYS h",
        "HVALS h",
        "HLEN h",
    ];
    ends_with_the_ttl(&server, &writes, &reads).await;
}
