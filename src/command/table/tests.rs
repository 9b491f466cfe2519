//! Holds the table, and the list of typed commands, against what a live server says of itself.

use std::fs;
use std::path::Path;
use std::time::Duration;

use keyway_testkit::{Options, Reply, Server};

use super::*;
use crate::command::layout::Block;
use crate::command::{Fanout, Learned, Merge, Request, cmd};

/// One entry of COMMAND.
struct Entry {
    name: String,
    flags: Vec<String>,
    range: [i64; 3],
    tips: Vec<String>,
}

impl Entry {
    fn is(&self, flag: &str) -> bool {
        self.flags.iter().any(|held| held == flag)
    }

    fn tip(&self, prefix: &str) -> Option<&str> {
        self.tips.iter().find_map(|tip| tip.strip_prefix(prefix))
    }

    fn spec(&self) -> &'static Spec {
        find(self.name.as_bytes()).unwrap_or_else(|| panic!("{} has no row", self.name))
    }
}

/// Dragonfly's COMMAND lacks subcommands, tips and GETKEYS, and misplaces keys.
async fn server() -> Server {
    Options::new().redis_or_valkey().server().await
}

/// Every command and subcommand, apart from containers, help and the traps for HTTP requests.
async fn entries() -> Vec<Entry> {
    let listing = server().await.call(["COMMAND"]).await;
    let commands = listing.items().iter().map(Reply::items);
    let subcommands =
        commands.clone().flat_map(|fields| fields.get(9).map_or(&[][..], Reply::items));
    let entries = commands.chain(subcommands.map(Reply::items)).map(|fields| Entry {
        name: fields[0].text().to_uppercase().replace('|', " "),
        flags: fields[2].texts(),
        range: [3, 4, 5].map(|at| fields[at].int()),
        tips: fields.get(7).map(Reply::texts).unwrap_or_default(),
    });
    let entries: Vec<_> = entries
        .filter(|entry| {
            !entry.name.ends_with(" HELP") && !["HOST:", "POST"].contains(&&*entry.name)
        })
        .filter(|entry| entry.spec().keys != row::Keys::Subcommand)
        .collect();
    assert!(entries.len() > 200, "the server listed only {} commands", entries.len());
    entries
}

fn raw(line: &str) -> Request {
    let mut words = line.split(' ');
    cmd(words.next().unwrap()).args(words).into_request()
}

fn keys(request: &Request) -> Vec<String> {
    request.keys().map(|key| String::from_utf8_lossy(key).into_owned()).collect()
}

#[test]
fn every_row_is_found_by_its_name_in_any_case() {
    for spec in LISTS.into_iter().flatten() {
        let found = find(spec.name.to_lowercase().as_bytes());
        assert!(found.is_some_and(|found| std::ptr::eq(found, spec)), "{}", spec.name);
    }
    for name in ["", "GE", "GETT", "FT.ALIASADD", "FT.DICTADD", "CF.COMPACT", "FT.CURSOR"] {
        assert!(find(name.as_bytes()).is_none(), "{name}");
    }
}

#[tokio::test]
async fn flags_agree_with_the_server() {
    for entry in entries().await {
        let (name, spec) = (&entry.name, entry.spec());
        let has = |flag| spec.flags.contains(flag);
        assert!(!has(Flags::READ_ONLY) || entry.is("readonly"), "{name} is not a read");
        assert!(!entry.is("readonly") || has(Flags::IDEMPOTENT), "{name} is a read");
        assert!(!entry.is("write") || has(Flags::WRITE), "{name} writes");
        assert!(!has(Flags::WRITE) || !has(Flags::IDEMPOTENT), "{name} would be sent twice");
        assert!(!entry.is("blocking") || spec.block != Block::Never, "{name} blocks");
        let varies = entry.is("random") && name != "HGETALL"
            || entry.tip("nondeterministic_output") == Some("");
        assert!(!varies || !has(Flags::DETERMINISTIC), "{name} must not be cached");
    }
}

#[tokio::test]
async fn fan_out_agrees_with_the_servers_tips() {
    for entry in entries().await {
        let (name, spec) = (&*entry.name, entry.spec());
        let response = entry.tip("response_policy:");
        let fanout = match entry.tip("request_policy:") {
            None => continue,
            // These promise all or nothing, which splitting would break.
            Some(_) if ["MSETNX", "MSETEX"].contains(&name) => Fanout::One,
            Some(_) if spec.flags.contains(Flags::STATEFUL) => Fanout::One,
            Some(_) if response == Some("special") && name != "RANDOMKEY" => Fanout::One,
            Some("multi_shard") => Fanout::Keys { step: entry.range[2] as u8 },
            Some("all_shards") => Fanout::Shards,
            Some("all_nodes") => Fanout::Nodes,
            Some(_) => Fanout::One,
        };
        assert_eq!(spec.fanout, fanout, "{name}");
        let merge = match response {
            _ if fanout == Fanout::One => continue,
            Some("agg_sum") => Merge::Sum,
            Some("agg_min" | "agg_logical_and") => Merge::Min,
            // Redis 7.0 has this tip, and later servers sum.
            Some("all_succeeded") if name == "LATENCY RESET" => Merge::Sum,
            Some("all_succeeded") => Merge::AllSucceeded,
            Some("one_succeeded") => Merge::OneSucceeded,
            _ if name == "RANDOMKEY" => Merge::AnyNotNil,
            _ if name == "MGET" => Merge::ByKey,
            _ => Merge::Concat,
        };
        assert_eq!(spec.merge, merge, "{name}");
    }
}

#[tokio::test]
async fn fixed_keys_agree_with_the_server() {
    for entry in entries().await {
        if entry.is("movablekeys") {
            let sampled = MOVABLE.iter().any(|(line, _)| raw(line).spec.name == entry.name);
            assert!(sampled, "{} has movable keys and no sample", entry.name);
            continue;
        }
        let range = match entry.spec().keys {
            row::Keys::Range { first, last, step } => [first.into(), last.into(), step.into()],
            _ => [0; 3],
        };
        assert_eq!(range, entry.range, "{}", entry.name);
    }
}

/// Calls and their keys. Many have values that spell an option.
const MOVABLE: &[(&str, &str)] = &[
    ("EVAL s 2 a b c", "a b"),
    ("EVALSHA s 1 a b", "a"),
    ("EVAL_RO s 1 a b", "a"),
    ("EVALSHA_RO s 1 a b", "a"),
    ("FCALL f 2 a b c", "a b"),
    ("FCALL_RO f 1 a b", "a"),
    ("LMPOP 2 a b LEFT", "a b"),
    ("BLMPOP 1 2 a b LEFT", "a b"),
    ("ZMPOP 1 a MIN COUNT 2", "a"),
    ("BZMPOP 0 2 a b MAX", "a b"),
    ("SINTERCARD 2 a b LIMIT 1", "a b"),
    ("ZINTERCARD 2 a b", "a b"),
    ("ZUNION 2 a b WITHSCORES", "a b"),
    ("ZINTER 1 a", "a"),
    ("ZDIFF 2 a b", "a b"),
    ("ZUNIONSTORE d 2 a b WEIGHTS 1 2", "d a b"),
    ("ZINTERSTORE d 1 a", "d a"),
    ("ZDIFFSTORE d 2 a b", "d a b"),
    ("MSETEX 2 a 1 b 2 PX 5", "a b"),
    ("XREAD COUNT 1 BLOCK 5 streams a b 0 0", "a b"),
    ("XREADGROUP GROUP g c NOACK STREAMS a >", "a"),
    ("SORT a LIMIT 0 1 GET store store d", "a d"),
    ("SORT a STORE x STORE d", "a d"),
    ("SORT_RO a ALPHA", "a"),
    ("GEORADIUS a 0 0 1 m STORE d", "a d"),
    ("GEORADIUSBYMEMBER a m 1 m STOREDIST d", "a d"),
    ("MIGRATE h 1 a 0 5 COPY", "a"),
    ("MIGRATE h 1  0 5 REPLACE KEYS a b", "a b"),
    ("STRALGO LCS KEYS a b LEN", "a b"),
];

#[tokio::test]
async fn movable_keys_agree_with_the_server() {
    let server = server().await;
    for (line, expected) in MOVABLE {
        let request = raw(line);
        let mut found = keys(&request);
        assert_eq!(found.join(" "), *expected, "{line}");
        if server.call(["COMMAND", "INFO", request.spec.name]).await.items()[0].is_nil() {
            continue;
        }
        let words = ["COMMAND", "GETKEYS"].into_iter().chain(line.split(' '));
        let mut told = server.call(words).await.texts();
        told.sort();
        found.sort();
        assert_eq!(found, told, "{line}");
    }
}

#[test]
fn a_value_that_spells_an_option_is_not_taken_for_one() {
    for (line, expected) in [
        ("XREADGROUP GROUP streams block STREAMS streams >", "streams"),
        ("MIGRATE h 1 a 0 5 AUTH2 keys keys", "a"),
        ("GEORADIUSBYMEMBER a store 1 m", "a"),
        ("STRALGO LCS STRINGS keys b", ""),
    ] {
        let request = raw(line);
        assert_eq!((keys(&request).join(" "), request.block()), (expected.to_owned(), None));
    }
}

#[test]
fn malformed_calls_never_panic() {
    let words = ["", "0", "2", "-1", "18446744073709551615", "STREAMS", "BLOCK", "KEYS", "STORE"];
    let mut random = fastrand::Rng::with_seed(5);
    for spec in LISTS.into_iter().flatten() {
        for len in (0..9).cycle().take(45) {
            let args = (0..len).map(|_| words[random.usize(..words.len())]);
            let mut request = cmd(spec.name).args(args).into_request();
            request.shorten_block(Duration::from_millis(1));
            assert!(request.keys.len() <= len, "{}", spec.name);
        }
    }
}

#[tokio::test]
async fn an_unknown_command_learns_its_keys_and_whether_it_blocks() {
    let server = server().await;
    let redis = crate::Client::connect(server.url()).await.unwrap();
    let learn = async |name: &str, args: &[&str]| {
        let request = cmd("COMMAND INFO").arg(name).into_request();
        let reply = redis.send(crate::Command::<_>::new(request, |reply| reply.frame()));
        let learned = Learned::parse(&reply.await.unwrap())?;
        let mut request = cmd("MY.COMMAND").args(args).into_request();
        learned.apply(&mut request);
        Some((keys(&request).join(" "), request.block().is_some()))
    };
    assert_eq!(learn("mset", &["a", "1", "b", "2"]).await, Some(("a b".into(), false)));
    assert_eq!(learn("zunionstore", &["d", "1", "a"]).await, Some((String::new(), false)));
    assert_eq!(learn("no.such", &[]).await, None);
    if server.binary().at_least(7, 0) {
        assert_eq!(learn("blpop", &["a", "b", "0"]).await, Some(("a b".into(), true)));
        assert_eq!(learn("object", &["Freq", "a"]).await, Some(("a".into(), false)));
    }
}

/// The commands that have no typed form, under the reason why. A stateful one needs no entry.
const UNTYPED: &[(&str, &str)] = &[
    (
        "a typed command does the same in milliseconds or with a list",
        "EXPIRE,EXPIREAT,EXPIRETIME,TTL,HEXPIRE,HEXPIREAT,HEXPIRETIME,HTTL,\
         CLUSTER ADDSLOTSRANGE,CLUSTER DELSLOTSRANGE",
    ),
    ("`eval` sends it when a server lacks the script", "EVAL,EVAL_RO"),
    ("the client's scans keep the cursor", "SCAN,HSCAN,SSCAN,ZSCAN,CLUSTERSCAN"),
    (
        "deprecated, and a typed command does the same",
        "BRPOPLPUSH,RPOPLPUSH,GEORADIUS,GEORADIUS_RO,GEORADIUSBYMEMBER,GEORADIUSBYMEMBER_RO,GETSET,\
         HMSET,SETEX,PSETEX,SETNX,SUBSTR,STRALGO,ZRANGEBYLEX,ZRANGEBYSCORE,ZREVRANGE,\
         ZREVRANGEBYLEX,ZREVRANGEBYSCORE,SLAVEOF,CLUSTER SLAVES,CLUSTER SLOTS",
    ),
    (
        "for the server's own use, or for debugging it",
        "PFDEBUG,PFSELFTEST,RESTORE-ASKING,XIDMPRECORD,TRIMSLOTS,LOLWUT,MEMORY MALLOC-STATS,\
         LATENCY GRAPH,CLIENT GETREDIR,CLIENT TRACKINGINFO,COMMAND INFO,COMMAND DOCS,\
         COMMAND GETKEYSANDFLAGS,CLUSTER LINKS,CLUSTER COUNT-FAILURE-REPORTS",
    ),
    (
        "for tools that deploy or repair servers",
        "SHUTDOWN,MODULE LOAD,MODULE LOADEX,MODULE UNLOAD,CLUSTER BUMPEPOCH,CLUSTER SAVECONFIG,\
         CLUSTER SET-CONFIG-EPOCH,CLUSTER FLUSHSLOT,CLUSTER FLUSHSLOTS",
    ),
    (
        "an operator's job in several steps that only one server has",
        "CLUSTER MIGRATION,CLUSTER MIGRATESLOTS,CLUSTER GETSLOTMIGRATIONS,\
         CLUSTER CANCELSLOTMIGRATIONS,HOTKEYS START,HOTKEYS STOP,HOTKEYS GET,HOTKEYS RESET",
    ),
];

#[tokio::test]
async fn every_command_of_the_server_is_typed_or_excused() {
    let files = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("src/cmd")).unwrap();
    let source: String =
        files.map(|file| fs::read_to_string(file.unwrap().path()).unwrap()).collect();
    for entry in entries().await {
        let name = &entry.name;
        // A variant of an enum of words ends with a comma, and a command's name does not.
        let declared = [".", ";", "\n", " =>"].map(|next| format!("= \"{name}\"{next}"));
        let typed = declared.iter().any(|declaration| source.contains(declaration))
            || source.contains(&format!("spec!(\"{name}\")"));
        let excused = entry.spec().flags.contains(Flags::STATEFUL)
            || UNTYPED.iter().any(|(_, names)| names.split(',').any(|excused| excused == name));
        assert_ne!(typed, excused, "{name} must be typed or excused, and not both");
    }
}
