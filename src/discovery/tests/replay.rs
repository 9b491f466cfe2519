//! The parsers on replies captured from real servers, and on mangled ones.

use std::time::Duration;

use bytes::Bytes;

use crate::topology::*;
use crate::{Address, Reader};

fn capture(server: &str, name: &str) -> Bytes {
    let path = format!("{}/tests/captures/{server}/{name}.resp", env!("CARGO_MANIFEST_DIR"));
    std::fs::read(path).unwrap().into()
}

const REDIS: &str = "redis-7.0.15";
const VALKEY: &str = "valkey-9.1.0";
const DRAGONFLY: &str = "dragonfly-1.40.1";

fn info(server: &str, name: &str) -> ServerInfo {
    let mut frames = vec![capture(server, &format!("info-replication-{name}"))];
    frames.extend((server == DRAGONFLY).then(|| capture(server, "info-server")));
    let sections: Vec<_> = frames.iter().map(|frame| Reader::new(frame).bytes().unwrap()).collect();
    ServerInfo::parse(&sections.concat()).unwrap()
}

fn listed(info: &ServerInfo) -> Vec<String> {
    info.replicas
        .iter()
        .map(|it| format!("{}{}", it.address, if it.online { "" } else { "!" }))
        .collect()
}

#[test]
fn a_replica_counts_as_synced_only_once_it_has_the_data() {
    for (server, name, link) in [
        (REDIS, "steady", LinkStatus::Synced),
        (REDIS, "never-connected", LinkStatus::Down),
        (REDIS, "link-down", LinkStatus::Down),
        (REDIS, "loading", LinkStatus::Syncing),
        (DRAGONFLY, "online", LinkStatus::Synced),
        (DRAGONFLY, "legacy-spelling", LinkStatus::Synced),
        (DRAGONFLY, "full-sync", LinkStatus::Syncing),
        (DRAGONFLY, "never-synced", LinkStatus::Down),
        (DRAGONFLY, "broken-after-primary-restart", LinkStatus::Down),
    ] {
        let info = info(server, &format!("replica-{name}"));
        assert_eq!((info.is_replica, info.link), (true, link), "{server} {name}");
        assert_eq!(
            info.offset.is_some(),
            server == REDIS && link == LinkStatus::Synced,
            "{server} {name}"
        );
    }
    assert!(info(REDIS, "replica-unannounced-priority0").hidden);
}

#[test]
fn a_primarys_offset_counts_only_with_a_backlog() {
    assert_eq!(info(REDIS, "primary-fresh-resp3").offset, None);
    let promoted = info(REDIS, "primary-promoted");
    assert_eq!(
        (promoted.offset, promoted.replid2),
        (Some(79), info(REDIS, "replica-steady").replid)
    );
}

#[test]
fn peers_are_read_in_every_spelling() {
    let expected = ["[::1]:21254", "replica.example.test:21999", "127.0.0.1:21256"];
    assert_eq!(listed(&info(REDIS, "primary-ipv6-hostname-unannounced")), expected);
    assert_eq!(listed(&info(VALKEY, "primary-dual-channel-sync")), ["127.0.0.1:21860!"; 2]);
    assert_eq!(listed(&info(DRAGONFLY, "primary-legacy-spelling")), ["127.0.0.1:22032"]);
    assert_eq!(info(REDIS, "replica-ipv6").upstream.unwrap().host(), Some("::1"));
    let odd =
        b"role:master\nslave0:ip=a,port=1,b=c,port=2,state=online\nslave1:ip=b,port=3\nrole:slave";
    let odd = ServerInfo::parse(odd).unwrap();
    assert_eq!((odd.is_replica, listed(&odd)), (false, vec!["b:3".into()]));
}

#[test]
fn only_the_role_is_required() {
    assert!(ServerInfo::parse(b"role:replica").unwrap().is_synced());
    assert_eq!(identity(b"role:master"), Identity::UNKNOWN);
    assert_eq!(ServerInfo::parse(b"role:sentinel"), None);
    assert_eq!(ServerInfo::parse(b"\xff\x00:"), None);
}

#[test]
fn a_dragonfly_identity_changes_with_the_process_or_the_role() {
    let [primary, replica, promoted, empty] = [
        "primary-admin-port-and-announce",
        "replica-admin-port",
        "promoted",
        "replica-never-synced",
    ]
    .map(|name| info(DRAGONFLY, name));
    assert_eq!(primary.replid, replica.replid);
    assert!(!primary.identity().may_be(replica.identity()));
    assert!(!primary.identity().may_be(promoted.identity()));
    assert!(!replica.identity().may_be(empty.identity()));
}

fn asked() -> Address {
    Address::tcp("asked.test", 1)
}

fn parse(slots: &Bytes) -> crate::Result<SlotMap> {
    SlotMap::parse(slots, &Bytes::from_static(b"-NOPERM\r\n"), &asked(), |address| address)
}

fn map(server: &str, name: &str) -> SlotMap {
    parse(&capture(server, &format!("cluster-slots-{name}"))).unwrap()
}

#[test]
fn slot_maps_are_read_in_every_address_form() {
    for (server, name, first) in [
        ("redis-6.2.6", "ipv6", "::1"),
        (REDIS, "hostname", "n0.example.test"),
        (REDIS, "hostname-missing", "::1"),
        (REDIS, "unknown-endpoint-resp3", "asked.test"),
        (VALKEY, "hostname-resp3", "n0.example.test"),
        (DRAGONFLY, "real", "127.0.0.1"),
    ] {
        let map = map(server, name);
        assert_eq!(map.owners().next().unwrap().0.host(), Some(first), "{server} {name}");
        assert_eq!((map.shards.len(), map.shards[0].replicas.len(), map.covered()), (2, 1, 16384));
    }
    assert!(map(VALKEY, "hostname-resp3").shards[0].primary.as_ref().unwrap().zone.is_some());
}

#[test]
fn ranges_are_gathered_by_primary_and_holes_stay() {
    assert_eq!(map(REDIS, "slot-hole").shards[0].slots, [0..=15494, 15496..=16383]);
    assert_eq!(map(REDIS, "no-slots").shards, []);
    let moved = map(REDIS, "after-slot-move");
    assert_eq!((moved.shards.len(), moved.covered()), (3, 16384));
    let range = |first, last| format!("*3\r\n:{first}\r\n:{last}\r\n*2\r\n+a\r\n:1\r\n");
    let two = |one: String, other: String| parse(&format!("*2\r\n{one}{other}").into());
    assert_eq!(two(range(10, 19), range(0, 9)).unwrap().shards[0].slots, [0..=19]);
    for bad in [range(5, 12), range(30, 20), range(20, 16384), range(-1, 3)] {
        assert!(two(range(10, 19), bad).is_err());
    }
}

#[test]
fn brackets_alone_are_no_host() {
    for host in ["[", "[]", "]a["] {
        let slots = format!("*1\r\n*3\r\n:0\r\n:9\r\n*2\r\n+{host}\r\n:1\r\n");
        assert_eq!(parse(&slots.into()).unwrap().shards, []);
        let info = format!("role:slave\r\nmaster_host:{host}\r\nmaster_port:1");
        assert_eq!(ServerInfo::parse(info.as_bytes()).unwrap().upstream, None);
    }
}

#[test]
fn a_mangled_slot_map_gives_an_error_or_a_sound_map() {
    let (original, mut rng) =
        (capture(VALKEY, "cluster-slots-hostname-resp3"), fastrand::Rng::with_seed(1));
    let mut errors = 0;
    for _ in 0..5000 {
        let mut bytes = original.to_vec();
        let at = rng.usize(..bytes.len());
        let patch =
            rng.choice(["", "9", "*", "-", "%", "\r\n", "_\r\n", "*999999999999\r\n"]).unwrap();
        bytes.splice(at..at + rng.usize(..2), patch.bytes());
        match parse(&bytes.into()) {
            Ok(map) => assert!(map.covered() <= 16384),
            Err(_) => errors += 1,
        }
    }
    assert!((1000..5000).contains(&errors));
}

#[test]
fn a_map_replaces_the_one_in_use_only_if_it_is_newer_or_confirmed() {
    let node = |port| Address::tcp("node.test", port);
    let of = |port, last, epoch| SlotMap {
        epoch,
        ids: [Id(1)].into_iter().collect(),
        ..SlotMap::of_ranges(vec![(0..=last, vec![Some(LayoutMember::new(node(port)))])]).unwrap()
    };
    let current = of(1, 16383, 5);
    let minority = SlotMap { down: true, ..of(2, 16383, 5) };
    let review = |offer: &SlotMap| current.review(offer, &asked());
    assert_eq!(review(&of(2, 16383, 6)), Review::Adopt);
    assert_eq!(review(&SlotMap { epoch: 6, ..minority.clone() }), Review::Adopt);
    assert_eq!(review(&of(2, 16383, 5)), Review::Confirm(node(2)));
    assert_eq!(current.review(&of(2, 16383, 5), &node(2)), Review::Adopt);
    let doubted = [of(1, 100, 5), of(2, 16383, 4), minority, SlotMap::default()];
    assert!(doubted.iter().all(|offer| review(offer) == Review::Doubt));
    let taken = |seconds| {
        doubted.iter().filter(|it| current.yields_to(it, Duration::from_secs(seconds))).count()
    };
    assert_eq!([0, 1, 29, 30, 9999].map(taken), [0, 1, 1, 3, 3]);
}

#[test]
fn snapshots_print_as_a_table_and_differ_by_events() {
    let [a, b] = [1, 2].map(|port| Address::tcp("n.test", port));
    let snapshot = |primary: Option<&Address>, replicas: &[(&Address, Health)]| {
        let replicas =
            replicas.iter().map(|(at, health)| Member::new((*at).clone(), *health)).collect();
        let primary = primary.map(|at| Member::new(at.clone(), Health::Fit));
        Topology {
            shards: vec![Shard { slots: vec![0..=16383], primary, replicas }],
            ..Topology::default()
        }
    };
    let before = snapshot(Some(&a), &[(&b, Health::LinkDown)]);
    let table = "NODE      ROLE     HEALTH     LAG  LATENCY  ZONE  SLOTS\n\
                 n.test:1  primary  fit        -    -        -     -\n\
                 n.test:2  replica  link down  -    -        -     -";
    assert_eq!(before.to_string(), table);
    let events =
        |after| changes(&before, &after).iter().map(ToString::to_string).collect::<Vec<_>>();
    assert!(events(before.clone()).is_empty());
    assert_eq!(
        events(snapshot(Some(&b), &[])),
        [
            "n.test:2 went from link down to fit",
            "n.test:2 replaced n.test:1 as primary",
            "n.test:1 left"
        ]
    );
    assert_eq!(
        events(snapshot(None, &[(&a, Health::Fit), (&b, Health::LinkDown)])),
        ["n.test:1 is no longer the primary"]
    );
}
