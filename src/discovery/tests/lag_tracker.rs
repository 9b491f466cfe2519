//! Lag and freshness, on a clock that the test holds.

use std::time::Duration;

use tokio::time::Instant;

use crate::consistency::{LagTracker, Position};
use crate::discovery::probe::{ProbeHistory, Report};
use crate::topology::{Listed, *};
use crate::{Address, WriteToken};

struct Pair {
    lag_tracker: LagTracker,
    probes: ProbeHistory,
    start: Instant,
    epoch: u64,
    history: u64,
    dragonfly: bool,
}

fn address(is_replica: bool) -> Address {
    Address::tcp("pair.test", 1 + u16::from(is_replica))
}

impl Pair {
    fn new() -> Self {
        let lag_tracker = LagTracker::new(Duration::from_secs(1), false);
        Self {
            lag_tracker,
            probes: ProbeHistory::default(),
            start: Instant::now(),
            epoch: 0,
            history: 1,
            dragonfly: false,
        }
    }

    fn answer(&mut self, millis: u64, info: ServerInfo, offset: Option<u64>) {
        let (at, history) = (self.start + Duration::from_millis(millis), Id(self.history));
        let address = address(info.is_replica);
        let info = ServerInfo { replid: Some(history), dragonfly: self.dragonfly, ..info };
        let position = offset.map(|offset| Position { history, offsets: [offset][..].into() });
        let report = Report {
            info,
            position,
            epoch: self.epoch,
            sent: at,
            received: at,
            greeted_as_replica: false,
            skipped_offsets: false,
            socket: Id(1),
        };
        self.probes.record(&address, Ok(report));
    }

    /// The replica's health, its lag in milliseconds and the epoch it holds.
    fn assess(&mut self) -> (Health, Option<u128>, u64) {
        let plan = ShardLayout::whole(
            Some(LayoutMember::new(address(false))),
            vec![LayoutMember::new(address(true))],
        );
        let layout = Layout { shards: vec![plan], ..Layout::default() };
        let found = self.lag_tracker.assess(&layout, &self.probes, self.start);
        let replica = &found.topology.shards[0].replicas[0];
        (
            replica.health,
            replica.lag.map(|lag| lag.as_millis()),
            found.fresh_through[&address(true)],
        )
    }

    fn fence(&mut self, millis: u64, written: u64, applied: u64) -> (Health, Option<u128>, u64) {
        self.epoch += 1;
        self.answer(millis, ServerInfo::default(), Some(written));
        self.answer(
            millis,
            ServerInfo { is_replica: true, ..ServerInfo::default() },
            Some(applied),
        );
        self.assess()
    }
}

#[test]
fn an_idle_group_does_not_lag_and_a_first_write_counts_from_when_it_was_seen() {
    let mut pair = Pair::new();
    assert_eq!(pair.fence(0, 10, 10), (Health::Fit, Some(0), 1));
    assert_eq!(pair.fence(60_000, 10, 10), (Health::Fit, Some(0), 2));
    assert_eq!(pair.fence(61_000, 20, 10), (Health::Fit, Some(0), 2));
    assert_eq!(pair.fence(61_400, 20, 19), (Health::Fit, Some(400), 2));
    assert_eq!(pair.fence(61_500, 30, 20), (Health::Fit, Some(0), 4));
}

#[test]
fn a_replica_that_fell_behind_stays_out_until_it_is_shown_to_be_near() {
    let mut pair = Pair::new();
    pair.fence(0, 10, 10);
    pair.fence(1000, 20, 10);
    assert_eq!(pair.fence(2100, 30, 10).0, Health::Lagging);
    assert_eq!(pair.fence(2600, 40, 20), (Health::Lagging, Some(500), 2));
    assert_eq!(pair.fence(3000, 50, 40).0, Health::Fit);
}

#[test]
fn a_replica_of_unknown_lag_is_not_fit_at_first() {
    assert_eq!(Pair::new().fence(0, 10, 5), (Health::Lagging, Some(0), 0));
}

#[test]
fn offsets_of_another_history_prove_nothing() {
    let mut pair = Pair::new();
    pair.fence(0, 100, 100);
    (pair.history, pair.epoch) = (2, 2);
    pair.answer(10, ServerInfo::default(), Some(5));
    assert_eq!(pair.assess(), (Health::LinkDown, None, 0));
    assert_eq!(pair.fence(20, 5, 5), (Health::Fit, Some(0), 3));
}

#[test]
fn thinning_old_marks_never_overstates_what_a_replica_holds() {
    let mut pair = Pair::new();
    for step in 1..3000 {
        let (.., held) = pair.fence(step, step, step / 2);
        assert!(held <= step / 2, "{held} at {step}");
    }
    assert_eq!(pair.fence(3000, 3000, 2990).2, 2990);
}

#[test]
fn a_token_maps_to_the_first_epoch_that_covers_it() {
    let mut pair = Pair::new();
    [10, 20, 20, 30]
        .into_iter()
        .zip(0..)
        .for_each(|(offset, at)| _ = pair.fence(at, offset, offset));
    let epoch_of = |history, offset: u64| {
        let positions = vec![Position { history: Id(history), offsets: [offset][..].into() }];
        pair.lag_tracker.epoch_of(&WriteToken { positions })
    };
    assert_eq!(
        [5, 11, 20, 21, 31].map(|at| epoch_of(1, at)),
        [Some(1), Some(2), Some(2), Some(4), None]
    );
    assert_eq!(epoch_of(2, 5), None);
    assert_eq!(pair.lag_tracker.epoch_of(&WriteToken { positions: Vec::new() }), None);
}

#[test]
fn a_token_of_the_first_release_still_names_its_history_and_offset() {
    let info = b"role:master\r\nmaster_replid:8f4e6c1d0a9b7e5f3c2d1e0f9a8b7c6d5e4f3a2b\r\n";
    let mut pair =
        Pair { history: ServerInfo::parse(info).unwrap().replid.unwrap().0, ..Pair::new() };
    pair.fence(0, 435, 435);
    pair.fence(1, 436, 436);
    let token: WriteToken = "kw1.263d05f79512053d-1b4".parse().unwrap();
    assert_eq!(pair.lag_tracker.epoch_of(&token), Some(2));
    assert_eq!("kw1".parse::<WriteToken>().unwrap().positions, []);
}

#[test]
fn only_dragonflys_lag_of_zero_stands_in_for_offsets_and_only_after_a_sync() {
    for dragonfly in [true, false] {
        let mut pair = Pair { dragonfly, ..Pair::new() };
        let mut held = |millis, lag| {
            pair.epoch += 1;
            let replicas = vec![Listed { address: address(true), online: true, lag: Some(lag) }];
            pair.answer(millis, ServerInfo { replicas, ..ServerInfo::default() }, None);
            pair.answer(millis, ServerInfo { is_replica: true, ..ServerInfo::default() }, None);
            pair.assess().2
        };
        let expected = if dragonfly { [0, 2, 2, 4] } else { [0; 4] };
        assert_eq!([held(0, 0), held(10, 0), held(20, 3), held(30, 0)], expected);
    }
}
