//! Chooses the primary among the servers that claim the role.
//!
//! The claim alone proves nothing: a server that restarts makes it, and so does a replica that was
//! detached. The primary changes only on evidence that somebody moved the role.

use std::time::Duration;

use crate::topology::Id;

/// A promoted replica that has run beside a working primary for this long was not part of a
/// failover in progress.
pub(super) const DETACHED_AFTER: Duration = Duration::from_secs(1);

/// How long a primary may be absent before a replica that was re-pointed outweighs it.
const GRACE: Duration = Duration::from_secs(1);

/// How long a restarted primary waits for replicas that are reattaching or out of reach. One of
/// them may be about to be promoted. Within the default deadline, so that writes only wait.
const RESTART_GRACE: Duration = Duration::from_secs(3);

/// The same while a reachable server keeps the old data and shows no sign of reattaching.
const LONG_RESTART_GRACE: Duration = Duration::from_secs(10);

/// After this long, what is remembered of a lost primary or a detached replica no longer counts.
pub(super) const MEMORY: Duration = Duration::from_secs(60);

/// A server of the group that says it is a primary.
#[derive(Clone, Debug)]
pub(super) struct Claimant {
    pub(super) standing: Standing,
    /// Replicas in sync with it, at any depth.
    pub(super) followers: usize,
    /// The current primary, or one of its replicas, has since been pointed at it.
    pub(super) endorsed: bool,
    /// It has been endorsed at some time, so its followers did not merely leave with it.
    pub(super) drew_replica: bool,
    /// A seed that led to the current primary now leads to it.
    pub(super) took_seed: bool,
    /// Sentinel names it.
    pub(super) named: bool,
    pub(super) claimed_for: Duration,
    pub(super) uptime: Option<u64>,
    pub(super) replid: Option<Id>,
    pub(super) replid2: Option<Id>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Standing {
    /// The process that was chosen last.
    Current,
    /// A process that was a replica in sync with the group. `overlap` is how long it has been seen
    /// to claim the role while the current primary still served.
    Promoted {
        overlap: Duration,
    },
    /// A new process at the current primary's address.
    Reborn,
    Other,
}

/// What became of the current primary.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum PrimaryState {
    /// There has been none.
    Unknown,
    Serving,
    Busy,
    Silent,
    /// Its address refuses connections.
    Gone,
    /// It is a replica now, or another process has its address.
    Deposed,
}

/// Members that still hold the current primary's data and follow no claimant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Holdouts {
    None,
    /// Out of reach, out of sync already, or attaching to a claimant.
    Unsure,
    Waiting,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Authority {
    None,
    /// Sentinel decides, and names the current primary's address or not.
    Sentinel {
        names_incumbent: bool,
    },
    /// Sentinel is about to name another primary than the one that serves.
    SentinelPromoting,
}

pub(super) struct ElectionInput {
    pub(super) claimants: Vec<Claimant>,
    pub(super) primary_state: PrimaryState,
    /// How long the current primary has not been serving.
    pub(super) lost_for: Duration,
    pub(super) holdouts: Holdouts,
    /// A replica is in sync with a primary that is not among the claimants.
    pub(super) hidden_primary: bool,
    pub(super) authority: Authority,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ElectionResult {
    /// The claimant with this index.
    Elect(usize),
    /// The current primary, although it does not answer.
    Keep,
    /// Nobody: writes wait.
    Hold,
}

pub(super) fn elect(input: &ElectionInput) -> ElectionResult {
    let absent = matches!(
        input.primary_state,
        PrimaryState::Busy | PrimaryState::Silent | PrimaryState::Gone
    );
    let (winner, keep) = match (input.authority, input.primary_state) {
        (Authority::Sentinel { names_incumbent }, _) => (input.named(), absent && names_incumbent),
        (Authority::SentinelPromoting, _) => (None, false),
        (Authority::None, PrimaryState::Unknown) => (input.without_history(), false),
        (Authority::None, PrimaryState::Serving) => (input.beside_incumbent(), false),
        (Authority::None, _) => (input.successor(), absent),
    };
    winner.map_or(
        if keep { ElectionResult::Keep } else { ElectionResult::Hold },
        ElectionResult::Elect,
    )
}

impl Claimant {
    fn overlap(&self) -> Option<Duration> {
        match self.standing {
            Standing::Promoted { overlap } if overlap < MEMORY => Some(overlap),
            _ => None,
        }
    }

    pub(super) fn is_heir(&self) -> bool {
        self.overlap().is_some_and(|overlap| overlap < DETACHED_AFTER)
    }
}

impl ElectionInput {
    fn those(&self, test: impl Fn(&Claimant) -> bool) -> Vec<usize> {
        (0..self.claimants.len()).filter(|&index| test(&self.claimants[index])).collect()
    }

    fn only(&self, test: impl Fn(&Claimant) -> bool) -> Option<usize> {
        <[usize; 1]>::try_from(self.those(test)).ok().map(|[index]| index)
    }

    /// The one of `field` that `beats` all the others.
    fn best(&self, field: &[usize], beats: impl Fn(&Claimant, &Claimant) -> bool) -> Option<usize> {
        let wins = |one: usize, other: usize| beats(&self.claimants[one], &self.claimants[other]);
        field
            .iter()
            .copied()
            .find(|&one| field.iter().all(|&other| one == other || wins(one, other)))
    }

    fn most_followed(&self, field: &[usize]) -> Option<usize> {
        self.best(field, |one, other| one.followers > other.followers)
    }

    fn named(&self) -> Option<usize> {
        // Sentinel goes on naming a primary that restarted until its failover has got far enough.
        self.only(|claimant| claimant.named).filter(|&index| {
            self.claimants[index].standing != Standing::Reborn || self.has_waited(index)
        })
    }

    fn without_history(&self) -> Option<usize> {
        let index = self.most_followed(&self.those(|_| true))?;
        let leader = &self.claimants[index];
        // Replicas that nobody re-pointed flock back to an old primary when it restarts.
        let outlasts = |rival: &Claimant| rival.replid2.is_some() && rival.uptime > leader.uptime;
        let outlasted = self.those(outlasts).iter().any(|&rival| rival != index);
        (!outlasted && (leader.followers > 0 || !self.hidden_primary)).then_some(index)
    }

    fn beside_incumbent(&self) -> Option<usize> {
        let promoted = |claimant: &Claimant| matches!(claimant.standing, Standing::Promoted { .. });
        let leader = self.most_followed(&self.those(|_| true));
        leader
            .filter(|&index| promoted(&self.claimants[index]) && self.claimants[index].drew_replica)
            .or_else(|| self.only(|claimant| promoted(claimant) && claimant.took_seed))
            .or_else(|| self.only(|claimant| claimant.standing == Standing::Current))
    }

    fn successor(&self) -> Option<usize> {
        let endorsed =
            self.only(|claimant| claimant.endorsed && claimant.standing != Standing::Reborn);
        let heirs = self.those(Claimant::is_heir);
        if self.primary_state == PrimaryState::Deposed && endorsed.is_some() {
            return endorsed;
        }
        if !heirs.is_empty() {
            let descends = |one: &Claimant, other: &Claimant| {
                one.followers >= other.followers
                    && one.replid2.is_some()
                    && one.replid2 == other.replid
            };
            return self.most_followed(&heirs).or_else(|| self.best(&heirs, descends));
        }
        if endorsed.is_some() {
            return endorsed.filter(|_| self.lost_for >= GRACE);
        }
        let detached = self.those(|claimant| claimant.overlap().is_some());
        if let Some(reborn) = self.only(|claimant| claimant.standing == Standing::Reborn) {
            let field = [detached, vec![reborn]].concat();
            return self
                .most_followed(&field)
                .filter(|&index| index == reborn && self.has_waited(index));
        }
        // The longer a replica ran beside the primary, the less its promotion looks like a failover.
        if let [index] = detached[..]
            && matches!(self.primary_state, PrimaryState::Gone | PrimaryState::Deposed)
            && self.claimants[index].overlap().is_some_and(|overlap| self.lost_for >= overlap * 2)
        {
            return Some(index);
        }
        let abandoned = self.lost_for >= MEMORY && self.primary_state != PrimaryState::Busy;
        self.without_history().filter(|_| abandoned && self.holdouts != Holdouts::Waiting)
    }

    /// Whether a restarted primary has left enough time for a replica to be promoted instead.
    fn has_waited(&self, reborn: usize) -> bool {
        let contested = self.claimants.iter().any(|claimant| claimant.overlap().is_some());
        let grace = match self.holdouts {
            _ if contested => LONG_RESTART_GRACE,
            Holdouts::Waiting => LONG_RESTART_GRACE,
            Holdouts::Unsure => RESTART_GRACE,
            Holdouts::None => Duration::ZERO,
        };
        self.claimants[reborn].claimed_for >= grace
    }
}

#[cfg(test)]
mod tests {
    use super::ElectionResult::*;
    use super::PrimaryState::*;
    use super::Standing::*;
    use super::*;

    fn secs(seconds: u64) -> Duration {
        Duration::from_secs(seconds)
    }

    fn claims(standing: Standing, followers: usize) -> Claimant {
        Claimant {
            standing,
            followers,
            endorsed: false,
            drew_replica: false,
            took_seed: false,
            named: false,
            claimed_for: secs(0),
            uptime: Some(100),
            replid: None,
            replid2: None,
        }
    }

    fn promoted(overlap: u64, followers: usize) -> Claimant {
        claims(Promoted { overlap: secs(overlap) }, followers)
    }

    fn reborn(age: u64, followers: usize) -> Claimant {
        Claimant { claimed_for: secs(age), uptime: Some(age), ..claims(Reborn, followers) }
    }

    fn endorsed(claimant: Claimant) -> Claimant {
        Claimant { endorsed: true, drew_replica: true, ..claimant }
    }

    fn named(claimant: Claimant) -> Claimant {
        Claimant { named: true, ..claimant }
    }

    fn branch(from: u64, to: u64, claimant: Claimant) -> Claimant {
        Claimant { replid: Some(Id(to)), replid2: Some(Id(from)), ..claimant }
    }

    fn input<const N: usize>(
        primary_state: PrimaryState,
        lost_for: u64,
        claimants: [Claimant; N],
    ) -> ElectionInput {
        ElectionInput {
            claimants: claimants.into(),
            primary_state,
            lost_for: secs(lost_for),
            holdouts: Holdouts::None,
            hidden_primary: false,
            authority: Authority::None,
        }
    }

    fn with(holdouts: Holdouts, input: ElectionInput) -> ElectionInput {
        ElectionInput { holdouts, ..input }
    }

    fn sentinel(names_incumbent: bool, input: ElectionInput) -> ElectionInput {
        ElectionInput { authority: Authority::Sentinel { names_incumbent }, ..input }
    }

    #[test]
    #[rustfmt::skip]
    fn the_role_moves_only_on_evidence() {
        use Holdouts::{Unsure, Waiting};
        let current = |followers| claims(Current, followers);
        let other = |followers| claims(Other, followers);
        let table = [
            ("steady", input(Serving, 0, [current(2)]), Elect(0)),
            ("a replica is detached", input(Serving, 0, [current(1), promoted(0, 0)]), Elect(0)),
            ("the only replica is detached", input(Serving, 0, [current(0), promoted(9, 0)]), Elect(0)),
            ("the replicas move to a promoted one", input(Serving, 0, [current(0), endorsed(promoted(5, 1))]), Elect(1)),
            ("the middle of a chain is detached", input(Serving, 0, [current(0), promoted(0, 1)]), Elect(0)),
            ("an old primary draws more replicas", input(Serving, 0, [current(0), other(2)]), Elect(0)),
            ("the seed is re-pointed at a promoted replica", input(Serving, 0, [current(0), Claimant { took_seed: true, ..promoted(2, 0) }]), Elect(1)),
            ("the seed strays to a stale primary", input(Serving, 0, [current(0), Claimant { took_seed: true, ..other(0) }]), Elect(0)),
            ("FAILOVER", input(Deposed, 0, [endorsed(promoted(0, 2))]), Elect(0)),
            ("demotion outranks a promotion", input(Deposed, 0, [promoted(0, 0), endorsed(other(1))]), Elect(1)),
            ("demoted towards nobody", input(Deposed, 0, []), Hold),
            ("a crash", input(Gone, 100, []), Keep),
            ("a crash and a promotion", input(Gone, 0, [promoted(0, 0)]), Elect(0)),
            ("a freeze and a promotion", input(Silent, 0, [promoted(0, 0)]), Elect(0)),
            ("back empty after a promotion", input(Deposed, 0, [reborn(20, 2), promoted(0, 0)]), Elect(1)),
            ("two promotions", input(Gone, 0, [promoted(0, 0), promoted(0, 0)]), Keep),
            ("two promotions, one followed", input(Gone, 0, [promoted(0, 0), promoted(0, 1)]), Elect(1)),
            ("two promotions in turn", input(Gone, 0, [branch(1, 2, promoted(0, 0)), branch(2, 3, promoted(0, 0))]), Elect(1)),
            ("a lone server restarts", input(Deposed, 0, [reborn(0, 0)]), Elect(0)),
            ("a restart, replicas reattaching", with(Unsure, input(Deposed, 2, [reborn(2, 0)])), Hold),
            ("a restart, and no promotion came", with(Unsure, input(Deposed, 3, [reborn(3, 0)])), Elect(0)),
            ("a restart, replicas keep their data", with(Waiting, input(Deposed, 9, [reborn(9, 0)])), Hold),
            ("a restart beside a detached replica", input(Deposed, 20, [reborn(20, 0), promoted(5, 0)]), Hold),
            ("the same, and replicas return", input(Deposed, 20, [reborn(20, 1), promoted(5, 0)]), Elect(0)),
            ("a restart beside one detached long ago", input(Deposed, 0, [reborn(0, 0), promoted(60, 0)]), Elect(0)),
            ("a slow primary and a detached replica", input(Silent, 30, [promoted(2, 0)]), Keep),
            ("a crash just after a detachment", input(Gone, 3, [promoted(2, 0)]), Keep),
            ("the same, and it stays down", input(Gone, 4, [promoted(2, 0)]), Elect(0)),
            ("a slow primary and a stale one", input(Silent, 30, [other(2)]), Keep),
            ("a replica is re-pointed during a pause", input(Silent, 0, [endorsed(other(1))]), Keep),
            ("the same, and the pause goes on", input(Silent, 1, [endorsed(other(1))]), Elect(0)),
            ("lost for good", input(Gone, 60, [other(0)]), Elect(0)),
            ("lost for long, but awaited", with(Waiting, input(Gone, 600, [other(0)])), Keep),
            ("busy for long", input(Busy, 600, [other(0)]), Keep),
            ("at the start", input(Unknown, 0, [other(0)]), Elect(0)),
            ("at the start, no claimant", input(Unknown, 0, []), Hold),
            ("at the start, two alike", input(Unknown, 0, [other(0), other(0)]), Hold),
            ("at the start, one followed", input(Unknown, 0, [other(0), other(1)]), Elect(1)),
            ("at the start, the followed one is younger", input(Unknown, 0, [branch(1, 2, other(0)), Claimant { uptime: Some(3), ..other(1) }]), Hold),
            ("at the start, the real one is out of reach", ElectionInput { hidden_primary: true, ..input(Unknown, 0, [other(0)]) }, Hold),
            ("Sentinel overrules", sentinel(false, input(Serving, 0, [current(2), named(promoted(0, 0))])), Elect(1)),
            ("Sentinel names a replica", sentinel(false, input(Serving, 0, [current(2)])), Hold),
            ("Sentinel promotes beside a working primary", ElectionInput { authority: Authority::SentinelPromoting, ..input(Serving, 0, [named(current(1))]) }, Hold),
            ("Sentinel has not moved yet", sentinel(true, input(Gone, 5, [promoted(0, 1)])), Keep),
            ("Sentinel still names a restarted one", sentinel(true, input(Deposed, 5, [named(reborn(5, 1)), promoted(0, 0)])), Hold),
        ];
        for (case, input, verdict) in table {
            assert_eq!(elect(&input), verdict, "{case}");
        }
    }
}
