//! Which servers are of our deployment, and when to move to another one at the seeds.
//!
//! Trust belongs to ids: those of processes, of replication histories and of cluster nodes. The next
//! process at an address inherits none. Only the user's seeds can lead to a deployment with no known
//! id, and there a stranger and a rebuilt deployment look alike, so the move waits for evidence.

use std::collections::BTreeMap;
use std::time::Duration;

use foldhash::HashMap;
use tokio::time::Instant;

use crate::Address;
use crate::topology::Id;

/// How long ours must be absent although every seed leads to its successor. That is time to ask
/// the rest of a large cluster.
const BRIEF_ABSENCE: Duration = Duration::from_secs(1);

/// The same when the other deployment may be a stranger. It outlasts a failover on default settings,
/// so it is also how long a member that is absent is still shown and its seed left alone.
pub(super) const LONG_ABSENCE: Duration = Duration::from_secs(30);

/// How long an id or an address outlasts its last sign of life. It is long enough for a machine to
/// reboot and come back as a claimant or as the last one standing.
pub(super) const FORGET_AFTER: Duration = Duration::from_secs(600);

/// What a refresh found of our deployment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Availability {
    Serving,
    /// Some of its servers answer, but none can take writes.
    Answering,
    Absent,
}

pub(super) struct Trust {
    /// Each id with the time when it was last seen.
    ours: HashMap<Id, Instant>,
    /// A deployment has been chosen. Until then, whatever the seeds lead to may be ours.
    established: bool,
    seeds: BTreeMap<Address, Seed>,
    /// Since when ours has not been serving, and since when it has been absent.
    lost: Option<Instant>,
    absent: Option<Instant>,
    former: Option<Former>,
}

#[derive(Default)]
struct Seed {
    /// When it last led to ours. That is forgotten once ours has long served without it.
    led_to_ours: Option<Instant>,
    /// The ids in its last answer. There are none while it is silent.
    shows: Vec<Id>,
    /// It is a replica of ours that has copied whoever took its primary's address.
    is_captured: bool,
}

/// A deployment that was left without proof that it had been replaced.
struct Former {
    ids: HashMap<Id, Instant>,
    seeds: Vec<Address>,
    /// When one of those seeds last did not lead to its successor.
    missed: Instant,
}

impl Seed {
    fn leads_to(&self, ids: &[Id]) -> bool {
        self.shows.iter().any(|id| ids.contains(id))
    }
}

impl Trust {
    pub(super) fn new(seeds: &[Address]) -> Self {
        Self {
            ours: HashMap::default(),
            established: false,
            seeds: seeds.iter().map(|seed| (seed.clone(), Seed::default())).collect(),
            lost: None,
            absent: None,
            former: None,
        }
    }

    pub(super) fn is_established(&self) -> bool {
        self.established
    }

    /// Whether a server that shows `ids` is ours.
    pub(super) fn knows(&self, ids: &[Id]) -> bool {
        ids.iter().any(|id| self.ours.contains_key(id))
    }

    /// Adds the ids of a server that is ours.
    pub(super) fn extend(&mut self, ids: impl IntoIterator<Item = Id>, now: Instant) {
        self.ours.extend(ids.into_iter().map(|id| (id, now)));
    }

    /// Makes the servers that show one of `ids` ours, and no others.
    pub(super) fn establish(&mut self, ids: impl IntoIterator<Item = Id>, now: Instant) {
        self.ours.clear();
        self.extend(ids, now);
        self.established = !self.ours.is_empty();
        self.note_seeds_of_ours(now);
    }

    /// Records what `address` leads to, if it is a seed. Silence shows no ids.
    pub(super) fn note(&mut self, address: &Address, ids: &[Id]) {
        if let Some(seed) = self.seeds.get_mut(address) {
            (seed.shows, seed.is_captured) = (ids.to_vec(), false);
        }
    }

    /// Records that `address`, if it is a seed, shows those ids only because it syncs by itself. It
    /// has not been re-pointed, so it is no proof that the user means that deployment.
    pub(super) fn note_capture(&mut self, address: &Address) {
        self.seeds.get_mut(address).into_iter().for_each(|seed| seed.is_captured = true);
    }

    /// Records that `address`, if it is a seed, is known to have led to ours without being asked.
    pub(super) fn note_member(&mut self, address: &Address, now: Instant) {
        self.seeds.get_mut(address).into_iter().for_each(|seed| seed.led_to_ours = Some(now));
    }

    pub(super) fn is_seed(&self, address: &Address) -> bool {
        self.seeds.contains_key(address)
    }

    fn note_seeds_of_ours(&mut self, now: Instant) {
        for seed in self.seeds.values_mut().filter(|_| self.established) {
            if seed.shows.iter().any(|id| self.ours.contains_key(id)) {
                seed.led_to_ours = Some(now);
            }
        }
    }

    fn seeds_of_ours(&self) -> impl Iterator<Item = &Seed> {
        self.seeds.values().filter(|seed| seed.led_to_ours.is_some())
    }

    /// Whether every seed that has led to ours now leads to the deployment with `ids`.
    pub(super) fn has_every_seed(&self, ids: &[Id]) -> bool {
        self.seeds_of_ours().all(|seed| seed.leads_to(ids))
            && self.seeds_of_ours().any(|seed| !seed.is_captured)
    }

    /// Ends a refresh. If it is time to move to another deployment, does so and gives a seed that
    /// leads there.
    pub(super) fn review(&mut self, ours: Availability, now: Instant) -> Option<Address> {
        self.note_seeds_of_ours(now);
        let since = |time: &mut Option<Instant>, holds: bool| {
            *time = holds.then(|| time.unwrap_or(now));
            time.map_or(Duration::ZERO, |time| now.saturating_duration_since(time))
        };
        let lost_for = since(&mut self.lost, ours != Availability::Serving);
        let absent_for = since(&mut self.absent, ours == Availability::Absent);
        if ours == Availability::Serving {
            self.forget(now);
        }
        let strangers = self.seeds.iter().filter(|_| self.established);
        let strangers = strangers.filter(|(_, it)| !it.shows.is_empty() && !self.knows(&it.shows));
        let share = |ids: &[Id]| self.seeds_of_ours().filter(|seed| seed.leads_to(ids)).count();
        let (address, Seed { shows, .. }) = strangers.max_by_key(|(_, it)| share(&it.shows))?;
        let has_every_seed = self.has_every_seed(shows);
        let is_successor = has_every_seed && absent_for >= BRIEF_ABSENCE;
        if !is_successor && (if has_every_seed { lost_for } else { absent_for }) < LONG_ABSENCE {
            return None;
        }
        let (address, ids) = (address.clone(), shows.clone());
        if !is_successor && self.former.is_none() {
            let seeds = self.seeds.iter().filter(|(_, seed)| seed.led_to_ours.is_some());
            let seeds = seeds.map(|(address, _)| address.clone()).collect();
            self.former = Some(Former { ids: std::mem::take(&mut self.ours), seeds, missed: now });
        }
        self.move_to(ids, &[], now);
        Some(address)
    }

    /// Whether the client has left a deployment that may yet return.
    pub(super) fn awaits_return(&self) -> bool {
        self.former.is_some()
    }

    /// Goes back to the deployment that was left, if a server that serves and shows `ids` is of it.
    pub(super) fn go_back(&mut self, ids: &[Id], now: Instant) -> bool {
        let has_returned = |former: &mut Former| ids.iter().any(|id| former.ids.contains_key(id));
        let Some(Former { ids, seeds, .. }) = self.former.take_if(has_returned) else {
            return false;
        };
        self.move_to(ids.into_keys(), &seeds, now);
        true
    }

    fn move_to(&mut self, ids: impl IntoIterator<Item = Id>, seeds: &[Address], now: Instant) {
        self.seeds
            .iter_mut()
            .for_each(|(address, seed)| seed.led_to_ours = seeds.contains(address).then_some(now));
        (self.lost, self.absent) = (None, None);
        self.establish(ids, now);
    }

    fn forget(&mut self, now: Instant) {
        let is_recent = |time: Instant| now.saturating_duration_since(time) < FORGET_AFTER;
        self.ours.retain(|_, seen| is_recent(*seen));
        self.seeds
            .values_mut()
            .for_each(|seed| _ = seed.led_to_ours.take_if(|led| !is_recent(*led)));
        let Some(mut former) = self.former.take() else { return };
        if !former.seeds.iter().all(|address| self.knows(&self.seeds[address].shows)) {
            former.missed = now;
        }
        self.former = is_recent(former.missed).then_some(former);
    }
}

#[cfg(test)]
mod tests {
    use super::Availability::*;
    use super::*;

    const OURS: u64 = 1;
    const SILENT: u64 = 0;

    fn seed(index: usize) -> Address {
        Address::tcp("seed.test", index as u16 + 1)
    }

    fn show(trust: &mut Trust, seeds: [u64; 2]) {
        for (index, id) in seeds.into_iter().enumerate() {
            trust.note(&seed(index), &Vec::from_iter((id != SILENT).then_some(Id(id))));
        }
    }

    /// The deployment that the client moves to within a minute, and after how many seconds.
    fn moves(before: [u64; 2], after: [u64; 2], ours: Availability) -> (Trust, Option<(u64, u64)>) {
        let (mut trust, start) = (Trust::new(&[seed(0), seed(1)]), Instant::now());
        show(&mut trust, before);
        trust.establish([Id(OURS)], start);
        show(&mut trust, after);
        let moved =
            (0..60).find(|&at| trust.review(ours, start + Duration::from_secs(at)).is_some());
        let moved = moved.zip(after.into_iter().find(|id| trust.knows(&[Id(*id)])));
        (trust, moved.map(|(seconds, id)| (id, seconds)))
    }

    #[test]
    fn the_client_moves_promptly_only_if_every_seed_that_led_to_ours_does() {
        for (before, after, ours, expected) in [
            ([OURS, OURS], [2, 2], Absent, Some((2, 1))),
            ([OURS, SILENT], [2, SILENT], Absent, Some((2, 1))),
            ([3, OURS], [3, 2], Absent, Some((2, 1))),
            ([OURS, OURS], [SILENT, 2], Absent, Some((2, 30))),
            ([OURS, 2], [SILENT, 2], Absent, Some((2, 30))),
            ([OURS, OURS], [2, 2], Answering, Some((2, 30))),
            ([OURS, OURS], [OURS, 2], Answering, None),
            ([OURS, OURS], [2, 2], Serving, None),
            ([OURS, OURS], [SILENT, SILENT], Absent, None),
        ] {
            assert_eq!(moves(before, after, ours).1, expected, "{before:?} {after:?} {ours:?}");
        }
    }

    #[test]
    fn a_seed_that_was_retired_long_ago_does_not_delay_a_move() {
        let (mut trust, _) = moves([OURS; 2], [OURS, SILENT], Serving);
        let later = Instant::now() + FORGET_AFTER * 2;
        trust.extend([Id(OURS)], later);
        trust.review(Serving, later);
        show(&mut trust, [2, SILENT]);
        assert!(trust.has_every_seed(&[Id(2)]));
    }

    #[test]
    fn the_client_goes_back_only_from_a_move_that_lacked_proof() {
        let now = Instant::now();
        assert!(!moves([OURS; 2], [2, 2], Absent).0.go_back(&[Id(OURS)], now));
        let (mut trust, _) = moves([OURS; 2], [SILENT, 2], Absent);
        assert!(!trust.go_back(&[Id(3)], now) && trust.go_back(&[Id(OURS)], now));
        assert!(
            trust.knows(&[Id(OURS)]) && !trust.knows(&[Id(2)]) && !trust.has_every_seed(&[Id(2)])
        );
    }

    #[test]
    fn a_deployment_is_awaited_until_all_its_seeds_have_long_led_to_the_next() {
        for (seeds, is_awaited) in [([SILENT, 2], true), ([2, 2], false)] {
            let (mut trust, _) = moves([OURS; 2], [SILENT, 2], Absent);
            let later = Instant::now() + FORGET_AFTER * 2;
            show(&mut trust, seeds);
            trust.extend([Id(2)], later);
            trust.review(Serving, later);
            assert_eq!(trust.awaits_return(), is_awaited);
        }
    }
}
