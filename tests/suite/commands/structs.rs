//! Structs as hashes and as JSON: what is written reads back equal, or is refused.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    fmt::Debug,
};

use keyway::{ErrorKind, Fields, Json, Outcome};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::*;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct User {
    name: String,
    token: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct One<T> {
    value: T,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Flat<T> {
    id: u32,
    #[serde(flatten)]
    rest: T,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind")]
enum Tagged {
    Paid { seats: u32 },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
enum Untagged {
    Number(u64),
    Text(String),
    Point { x: u32 },
}

fn ada(token: Option<&str>) -> User {
    User { name: "Ada".into(), token: token.map(Into::into) }
}

async fn connected() -> (Server, Client) {
    let server = Server::start().await;
    let redis = Client::connect(format!("{}?timeout=30s", server.url())).await.unwrap();
    (server, redis)
}

/// Whether HSET took `value`. Whatever it or `hreplace` takes has to read back equal.
async fn hash_keeps<T>(r: &Client, value: T) -> bool
where
    T: Serialize + DeserializeOwned + PartialEq + Debug,
{
    if r.hreplace("h", Fields(&value)).await.is_ok() {
        assert_eq!(r.hgetall::<Fields<T>>("h").await.unwrap().0, value);
    }
    r.del(["h"]).await.unwrap();
    let written = r.hset("h", Fields(&value)).await;
    match &written {
        Ok(_) => assert_eq!(r.hgetall::<Fields<T>>("h").await.unwrap().0, value),
        Err(error) => assert_eq!(error.outcome(), Outcome::NotApplied, "{error}"),
    }
    written.is_ok()
}

/// The same for SET with `Json`.
async fn json_keeps<T>(r: &Client, value: T) -> bool
where
    T: Serialize + DeserializeOwned + PartialEq + Debug,
{
    let written = r.set("j", Json(&value)).await;
    match &written {
        Ok(()) => assert_eq!(r.get::<Json<T>>("j").await.unwrap().unwrap().0, value),
        Err(error) => assert_eq!(error.kind(), ErrorKind::Conversion, "{error}"),
    }
    written.is_ok()
}

#[tokio::test]
async fn a_none_that_would_leave_the_old_value_is_refused() {
    let (_server, r) = connected().await;
    is!(r.hset("h", Fields(ada(Some("secret")))), 2);
    fails!(r.hset("h", Fields(ada(None))), "`hreplace`");
    fails!(r.hsetex("h", Fields(&ada(None))), "`skip_serializing_if`");
    fails!(r.mset(Fields(ada(None))), "`skip_serializing_if`");

    #[derive(Serialize, Deserialize)]
    struct Rename {
        name: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        token: Option<String>,
    }
    is!(r.hset("h", Fields(Rename { name: "Eve".into(), token: None })), 0);
    is!(r.hvals::<String>("h").reply::<std::collections::BTreeSet<String>>(), {
        std::collections::BTreeSet::from(["Eve", "secret"])
    });
}

/// Runs on every topology, under both protocols.
pub async fn replacing(r: &Client) {
    let read = async || r.hgetall::<Fields<User>>("{t}h").await.unwrap().0;
    is!(r.hreplace("{t}h", Fields(ada(Some("secret")))), ());
    is!(r.expire("{t}h", HOUR), true);
    is!(r.hreplace("{t}h", Fields(&ada(None))), ());
    assert_eq!(read().await, ada(None));
    assert!(is_about(r.ttl("{t}h").await.unwrap(), HOUR));

    is!(r.script_flush(), ());
    is!(r.pipeline((hreplace("{t}h", Fields(ada(Some("NOSCRIPT")))), hlen("{t}h"))), ((), 2));
    is!(r.script_flush(), ());
    is!(r.transaction((hreplace("{t}h", Fields(ada(None))), persist("{t}h"))), ((), true));
    assert_eq!(read().await, ada(None));

    fails!(r.hreplace("{t}h", Fields(One { value: Some(None::<u8>) })), "a different value");
    for first in [0, 9_000] {
        is!(r.hreplace("{t}h", (first..first + 10_000).map(|field| (field, field))), ());
        is!(r.hlen("{t}h"), 10_000);
    }
    is!(r.hreplace("{t}h", Fields(One { value: NONE })), ());
    is!(r.exists(["{t}h"]), 0);
    is!(r.set("text", 1), ());
    fails!(r.hreplace("text", [("a", 1)]), "WRONGTYPE");
}

#[tokio::test]
async fn a_full_server_leaves_a_hash_that_it_cannot_replace_whole() {
    if is_dragonfly() {
        return;
    }
    let (server, r) = connected().await;
    is!(r.hreplace("h", Fields(ada(Some("secret")))), ());
    server.call(["CONFIG", "SET", "maxmemory", "1"]).await;
    fails!(r.hreplace("h", Fields(ada(None))), "OOM");
    fails!(r.transaction((hreplace("h", Fields(ada(None))), hlen("h"))), "OOM");
    assert_eq!(r.hgetall::<Fields<User>>("h").await.unwrap().0, ada(Some("secret")));
}

#[tokio::test]
async fn a_stream_entry_takes_any_struct_and_leaves_out_a_none() {
    #[derive(Serialize)]
    struct Login<'a> {
        name: &'a str,
        token: Option<u8>,
    }
    let (_server, r) = connected().await;
    r.xadd("s", Fields(Login { name: "Ada", token: None })).await.unwrap();
    assert_eq!(r.xrange::<Fields<User>>("s", ..).await.unwrap()[0].fields.0, ada(None));
    is!(r.hset("h", Fields(Login { name: "Ada", token: Some(1) }).unchecked()), 2);
}

#[tokio::test]
async fn a_struct_that_a_hash_cannot_give_back_is_refused() {
    let (_server, r) = connected().await;
    assert!(!hash_keeps(&r, Tagged::Paid { seats: 3 }).await);
    assert!(!hash_keeps(&r, Untagged::Point { x: 3 }).await);
    assert!(!hash_keeps(&r, One { value: Untagged::Text("5".into()) }).await);
    assert!(!hash_keeps(&r, One { value: json!(5) }).await);
    assert!(!hash_keeps(&r, Flat { id: 1, rest: ada(Some("t")) }).await);
    assert!(!hash_keeps(&r, One { value: vec![Some(None::<u8>)] }).await);
    fails!(r.hset("h", Fields(One { value: json!(5) })), "wrap it in `Json`, in the field `value`");

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Renamed {
        #[serde(default, rename(serialize = "other"))]
        value: u8,
    }
    assert!(!hash_keeps(&r, Renamed { value: 1 }).await);

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Empty {}
    assert!(hash_keeps(&r, Empty {}).await && hash_keeps(&r, One { value: Empty {} }).await);
    assert!(hash_keeps(&r, One { value: Json(Tagged::Paid { seats: 3 }) }).await);
}

#[tokio::test]
async fn json_that_would_read_back_as_something_else_is_refused() {
    let (_server, r) = connected().await;
    assert!(!json_keeps(&r, Some(None::<u8>)).await);
    assert!(!json_keeps(&r, One { value: Some(()) }).await);
    assert!(!json_keeps(&r, Some(Value::Null)).await);
    assert!(!json_keeps(&r, Flat { id: 1, rest: BTreeMap::from([("id".to_owned(), 2)]) }).await);
    let nested = |depth| (0..depth).fold(json!(1), |inner, _| json!([inner]));
    assert!(json_keeps(&r, nested(127)).await);
    assert!(!json_keeps(&r, nested(128)).await);
}

#[tokio::test]
async fn a_hash_from_an_earlier_release_reads_as_before() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Account {
        zip: String,
        active: bool,
        balance: f64,
        tags: Vec<u8>,
        extra: Json<Value>,
    }
    let (_server, r) = connected().await;
    let stored =
        [("zip", "12"), ("active", "1"), ("balance", "3"), ("tags", "[1]"), ("extra", "\"7\"")];
    is!(r.hset("old", stored), 5);
    let Fields(account) = r.hgetall::<Fields<Account>>("old").await.unwrap();
    let (zip, extra) = ("12".into(), Json(json!("7")));
    assert_eq!(account, Account { zip, active: true, balance: 3.0, tags: vec![1], extra });
    is!(r.hset("new", Fields(account)), 5);
    is!(r.hgetall::<BTreeMap<String, String>>("new"), BTreeMap::from(stored));
}

#[tokio::test]
async fn random_values_read_back_equal_or_are_refused() {
    const TEXTS: [&str; 10] = ["", "5", "-0", "1.0", "true", "null", "{", "[1]", "\"a\"", "id"];
    const FLOATS: [f64; 6] = [-0.0, 3.0, 1e300, 5e-324, f64::INFINITY, f64::NAN];
    let (_server, r) = connected().await;
    let mut random = fastrand::Rng::with_seed(12);
    for _ in 0..40 {
        let text = random.choice(TEXTS).unwrap().to_owned();
        let float = random.choice(FLOATS).filter(|_| random.bool());
        let float = float.unwrap_or_else(|| f64::from_bits(random.u64(..)));
        let maybe = random.choice([None, Some(None), Some(Some(1u8))]).unwrap();
        let number = random.u64(..) >> random.u32(..64);
        let untagged = [Untagged::Number(number), Untagged::Text(text.clone())];
        let untagged = random.choice(untagged).unwrap();
        let value = random.choice([json!(text), json!(number), json!(null), json!({"a": [maybe]})]);
        let set: HashSet<u64> = (0..random.u8(..9)).map(|_| random.u64(..)).collect();
        let map: HashMap<String, u64> = set.iter().map(|n| (format!("{text}{n}"), *n)).collect();

        macro_rules! each {
            (|$kept:ident| $check:expr; $($value:expr),+) => {$(
                let value = $value;
                let one = One { value: value.clone() };
                let $kept = hash_keeps(&r, one).await & json_keeps(&r, value.clone()).await;
                assert!($check, "{value:?} was refused");
            )+};
        }
        let (value, wide) = (value.unwrap(), (random.u128(..), random.i128(..)));
        let flat = Flat { id: 1, rest: BTreeMap::from([(text.clone(), value.clone())]) };
        let bytes: Vec<u8> = (0..random.u8(..4)).map(|_| random.u8(..)).collect();
        hash_keeps(&r, flat.clone()).await;
        each!(|_kept| true; float, float as f32, [float], maybe, [maybe], untagged, flat);
        each!(|_kept| true; Some(value), Json(maybe), Tagged::Paid { seats: random.u32(..) });
        each!(|kept| kept; text, random.char(..), random.bool(), wide.0, wide.1, wide, (), bytes);
        each!(|kept| kept; set, map.clone(), std::ffi::CString::new([random.u8(1..)]).unwrap());
        assert!(hash_keeps(&r, map).await);
    }
}

#[tokio::test]
async fn json_keeps_a_value_that_can_be_serialized_only_once() {
    struct Rows(std::cell::RefCell<std::ops::Range<u8>>);
    impl Serialize for Rows {
        fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
            serializer.collect_seq(self.0.borrow_mut().by_ref())
        }
    }
    let (server, r) = connected().await;
    r.set("k", Json(Rows((1..4).into()))).await.unwrap();
    assert_eq!(server.call(["GET", "k"]).await, "[1,2,3]");
}

#[tokio::test]
async fn json_counts_only_real_names_and_brackets() {
    let (_server, r) = connected().await;
    let tricky = ["[{".repeat(200), r#"","a":1,"a":"#.into(), "\\".into(), "}]".into()];
    assert!(json_keeps(&r, json!({"a": tricky, "b": {"a": "a", "b": [{"a": 1}, {"a": 1}]}})).await);
    assert!(json_keeps(&r, vec![[0]; 200]).await);
    let rest = json!({"a\\": {"id": 1}, "id": 2});
    assert!(!json_keeps(&r, [Flat { id: 1, rest }]).await);
}

#[tokio::test]
async fn a_struct_behind_any_references_is_checked_and_written() {
    let (_server, r) = connected().await;
    let mut user = ada(Some("t"));
    is!(r.hset("shared", Fields(&&user)), 2);
    is!(r.hset("mutable", Fields(&mut user)), 2);
    is!(r.hset("mixed", Fields(&&mut user)), 2);
    fails!(r.hset("h", Fields(&&mut One { value: json!(5) })), "would not read back");
}
