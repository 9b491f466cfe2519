//! Bounds what is in flight on a socket by the time that its server needs for it. No I/O.
//!
//! Nothing is held back while replies come in the usual time. Once they are late, the server gets
//! about a quarter of a call's timeout in work, and the rest waits in the outbox. If that goes on
//! for longer than a call lasts, calls that could no longer be answered in time are shed there.

use std::time::Duration;

use tokio::time::Instant;

/// No link on earth is slower. Any latency beyond this is taken to be a queue.
const LONGEST_LINK: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(super) struct Pacing {
    /// Since when commands have to pass [`allows`](Self::allows).
    on_since: Option<Instant>,
    /// One flight at a time is timed. The newest takes over when that has been answered.
    timed: Option<Flight>,
    newest: Option<Flight>,
    last: Option<(Sample, Flight)>,
    /// The latency when nothing is queued.
    base: Duration,
}

/// The commands that were unanswered at one write.
#[derive(Clone, Copy)]
struct Flight {
    sent: Instant,
    commands: u64,
    /// How many replies the socket has given once they are all answered.
    end: u64,
    timeout: Duration,
    /// The last sample when it was sent. A pause delays the one or the other, and load delays both.
    before: Option<Sample>,
}

#[derive(Clone, Copy)]
struct Sample {
    latency: Duration,
    commands: u64,
}

impl Flight {
    fn sample(self, now: Instant) -> Sample {
        Sample { latency: now - self.sent, commands: self.commands }
    }
}

impl Pacing {
    /// For a socket whose handshake measured this `round_trip`.
    pub(super) fn new(round_trip: Duration) -> Self {
        Self { base: round_trip.min(LONGEST_LINK), ..Self::default() }
    }

    #[inline]
    pub(super) fn is_on(&self) -> bool {
        self.on_since.is_some()
    }

    /// Notes a write, after which the socket has been `asked` for so many replies and has given
    /// `answered`. `timeout` is that of the newest call.
    #[inline]
    pub(super) fn sent(&mut self, now: Instant, asked: u64, answered: u64, timeout: Duration) {
        let (commands, before) = (asked - answered, self.last.map(|(sample, _)| sample));
        let flight = Flight { sent: now, commands, end: asked, timeout, before };
        self.timed.get_or_insert(flight);
        self.newest = Some(flight);
    }

    /// Notes that the socket has now given `answered` replies. Returns a latency if that ends a flight.
    #[inline]
    pub(super) fn answered(&mut self, now: Instant, answered: u64) -> Option<Duration> {
        let flight = self.timed.filter(|flight| flight.end <= answered)?;
        self.timed = self.newest.filter(|newest| newest.end > answered);
        let sample @ Sample { latency, commands } = flight.sample(now);
        // A latency that stays when the flight is halved, or cannot be, is not of our making.
        let least = u64::from(self.is_on());
        let stayed = self.last.replace((sample, flight)).is_some_and(|(before, _)| {
            commands <= least.max(before.commands / 2) && latency * 10 >= before.latency * 9
        });
        self.base = latency.min(if stayed { LONGEST_LINK } else { self.base });
        Some(latency)
    }

    /// Turns on when a reply is late. Turns off when replies are in time and no call `is_waiting`.
    #[inline]
    pub(super) fn review(&mut self, now: Instant, stall_limit: Duration, is_waiting: bool) {
        let is_late = |latency: Duration, flight: Flight| {
            latency > stall_limit.min(self.target(flight.timeout))
        };
        let was_late = self.last.is_some_and(|(sample, flight)| is_late(sample.latency, flight));
        let is_on = match self.timed {
            Some(timed) => {
                is_late(now - timed.sent, timed) || was_late || (self.is_on() && is_waiting)
            }
            None => is_waiting && (self.is_on() || was_late),
        };
        self.on_since = is_on.then(|| self.on_since.unwrap_or(now));
    }

    /// Whether the server can be expected to answer so many `commands` in a fair share of `timeout`.
    pub(super) fn allows(&self, now: Instant, commands: u64, timeout: Duration) -> bool {
        let each = |Sample { latency, commands }| {
            latency.saturating_sub(self.base).max(latency / 8).as_secs_f64() / commands as f64
        };
        // One slow flight may have met a pause. Two, on a server that has long been behind, have not.
        let is_slow = |sample: Sample| sample.latency > self.target(timeout) / 2;
        let is_load = self.has_lasted(now, timeout) && self.samples().all(is_slow);
        let pick = if is_load { f64::max } else { f64::min };
        let measured = self.samples().map(each).reduce(pick).unwrap_or_default();
        let so_far = self.timed.map_or(0.0, |timed| each(timed.sample(now)));
        let room = self.target(timeout) - self.base;
        !self.is_on() || measured.max(so_far) * commands as f64 <= room.as_secs_f64()
    }

    /// Whether a call with this `deadline` would be answered too late, by a server that has long
    /// been behind.
    pub(super) fn sheds(&self, now: Instant, deadline: Instant, timeout: Duration) -> bool {
        let latency = self.samples().map(|sample| sample.latency).min().unwrap_or_default();
        let latency = latency.min(self.target(timeout));
        let needed = latency + latency.saturating_sub(self.base) / 2;
        self.has_lasted(now, timeout) && deadline < now + needed.min(timeout / 4 * 3)
    }

    fn has_lasted(&self, now: Instant, time: Duration) -> bool {
        self.on_since.is_some_and(|since| now - since >= time)
    }

    /// The last two that did not overlap.
    fn samples(&self) -> impl Iterator<Item = Sample> {
        self.last.into_iter().flat_map(|(sample, flight)| flight.before.into_iter().chain([sample]))
    }

    /// The latency to aim for. Up to [`LONGEST_LINK`] it may be distance that has yet to be measured.
    #[inline]
    fn target(&self, timeout: Duration) -> Duration {
        LONGEST_LINK.clamp(timeout / 4, timeout / 2).max(self.base * 2)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const fn ms(count: u64) -> Duration {
        Duration::from_millis(count)
    }

    /// Sends flights as large as pacing allows, up to a million commands, to a server that takes
    /// `latency` for each. The first has `first` commands.
    fn flights(
        first: u64,
        timeout: Duration,
        latency: impl Fn(u64) -> Duration,
    ) -> (Pacing, Instant, Vec<u64>) {
        let (mut pacing, mut now, mut asked) = (Pacing::default(), Instant::now(), 1);
        pacing.sent(now, 1, 0, timeout);
        pacing.answered(now, 1);
        let mut sizes = vec![first];
        for at in 0..6 {
            pacing.sent(now, asked + sizes[at], asked, timeout);
            (now, asked) = (now + latency(sizes[at]), asked + sizes[at]);
            pacing.answered(now, asked);
            pacing.review(now, ms(250), true);
            let allowed = (1..1_000_000).take_while(|&size| pacing.allows(now, size, timeout));
            sizes.push(allowed.last().unwrap_or(1));
        }
        (pacing, now, sizes)
    }

    #[test]
    fn a_slow_server_gets_a_quarter_of_the_timeout_in_work() {
        let (pacing, now, sizes) = flights(4000, ms(5000), ms);
        assert!(sizes[2..].iter().all(|size| (1249..=1250).contains(size)), "{sizes:?}");
        let sheds = |left| pacing.sheds(now, now + ms(left), ms(5000));
        assert!(sheds(1800) && !sheds(1900));
    }

    #[test]
    fn distance_is_not_taken_for_a_queue() {
        for timeout in [5000, 500] {
            let (.., sizes) = flights(1000, ms(timeout), |_| ms(300));
            assert!(sizes[6] > 4000, "{sizes:?}");
        }
    }

    #[test]
    fn a_pause_sheds_nothing() {
        let (mut pacing, now) = (Pacing::default(), Instant::now());
        pacing.sent(now, 10, 0, ms(5000));
        pacing.review(now + ms(300), ms(250), true);
        assert!(pacing.is_on());
        pacing.answered(now + ms(4900), 10);
        assert!(!pacing.sheds(now + ms(4900), now + ms(4901), ms(5000)));
        pacing.review(now + ms(4900), ms(250), false);
        assert!(!pacing.is_on());
    }
}
