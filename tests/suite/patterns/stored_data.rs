//! The bytes of `kw1` entries and `kwlock1` records, which processes of different releases share.
//! Stamps and tokens are ahead of the clock, so that the next ones are known.

use keyway::patterns::{CacheAside, Lock, Written};
use keyway_testkit::Server;

use super::{HOUR, PATIENT, Row, cached, connect, fill_up, fillable, versions};

const UNVERSIONED: &str = "kw1:9000000000000000:00000000000000000000:$1\r\n7\r\n";
const VERSIONED: &str = "kw1:9000000000000000:00000000000000000007:$1\r\n7\r\n";

#[tokio::test]
async fn an_unversioned_entry_is_served_emptied_and_filled_in_the_same_bytes() {
    let server = Server::start().await;
    let builder = CacheAside::builder(&connect(server.url()).await, "c:");
    let cache = builder.budget(PATIENT).build().unwrap();
    server.call(["SET", "c:k", UNVERSIONED]).await;
    assert_eq!(cached(&cache, "k").await, Some(7));
    cache.invalidate("k").await.unwrap();
    assert_eq!(server.call(["GET", "c:k"]).await, "kw1:9000000000000002:00000000000000000000:");

    // A load shares the claim that another process has made.
    server.call(["SET", "c:k", "kw1:9000000000000005:00000000000000000000:"]).await;
    Row::new(8).through(&cache, "k").await;
    assert_eq!(
        server.call(["GET", "c:k"]).await,
        "kw1:9000000000000005:00000000000000000000:$1\r\n8\r\n"
    );
}

#[tokio::test]
async fn a_full_server_s_emptied_entry_has_a_new_stamp_and_keeps_its_version_and_ttl() {
    let server = fillable().await;
    let cache = versions(&connect(server.url()).await, PATIENT);
    server.call(["SET", "c:k", VERSIONED, "EX", "5000"]).await;
    fill_up(&server).await;
    assert_eq!(cached(&cache, "k").await, Some(7));
    assert_eq!(cache.invalidate("k").await.unwrap(), Written::Applied);
    assert_eq!(server.call(["GET", "c:k"]).await, "kw1:9000000000000002:00000000000000000007:");
    assert!((4000..=5000).contains(&server.call(["TTL", "c:k"]).await.int()));
}

#[tokio::test]
async fn a_full_server_s_lock_record_is_respected_and_released_in_the_same_bytes() {
    let server = fillable().await;
    let redis = connect(server.url()).await;
    let held = "kwlock1:9000000000000000:9000000000000000:0123456789abcdef0123456789abcdef";
    server.call(["MSET", "held", held, "free", "kwlock1:9000000000000000:0:"]).await;
    let guard = Lock::new(&redis, "free").lease(HOUR).try_acquire().await.unwrap().unwrap();
    fill_up(&server).await;
    assert!(Lock::new(&redis, "held").try_acquire().await.unwrap().is_none());
    assert_eq!(server.call(["GET", "held"]).await, held);
    assert!(guard.release().await.unwrap());
    assert_eq!(server.call(["GET", "free"]).await, "kwlock1:9000000000000001:0:");
    assert!((500..=600).contains(&server.call(["TTL", "free"]).await.int()));
}

#[tokio::test]
async fn a_server_with_room_needs_none_of_the_permissions_for_a_full_one() {
    let server = fillable().await;
    let redis = connect(server.url()).await;
    server.call(["ACL", "SETUSER", "default", "-del", "-pexpire", "-scan"]).await;
    assert_eq!(versions(&redis, PATIENT).put("k", &1).await.unwrap(), Written::Applied);
    let guard = Lock::new(&redis, "l").lease(HOUR).try_acquire().await.unwrap().unwrap();
    assert!(guard.release().await.unwrap());
}
