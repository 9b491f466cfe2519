//! The decision to finish, fail or retry. It is one pure function, [`decide`].
//!
//! A command is sent again only if it cannot have run, or running twice does no harm.

use std::time::Duration;

use bytes::Bytes;

use super::absence::says_absent;
use super::outcome::outcome_of_error;
use super::scope::ReplicaPolicy;
use super::unit::RetryState;
use crate::command::Flags;
use crate::connection::{BatchError, stranger};
use crate::error::Refusal;
use crate::{Address, Error, ErrorKind, Outcome, resp};

/// Redirects that are followed at once. Further ones suggest that the nodes disagree for now.
const PROMPT_REDIRECTS: u32 = 3;

/// Replicas that a read tries before it keeps to the primary.
const REPLICA_TRIES: u32 = 2;

/// A command that may have made a server hang up this often is not sent again.
const MOST_HANG_UPS: u32 = 2;

/// What was sent, where to, and what went before.
#[derive(Clone, Copy)]
pub(super) struct Attempt<'a> {
    pub(super) flags: Flags,
    /// It went between MULTI and EXEC, so an error reply proves that none of it ran.
    pub(super) atomic: bool,
    pub(super) on_replica: bool,
    /// It left that replica as soon as it stalled, as a costly read does only for another replica.
    pub(super) has_sibling: bool,
    /// The caller asked for a replica with `on_replica`.
    pub(super) wants_replica: bool,
    /// It went on the caller's own connection, where nothing is sent twice.
    pub(super) exclusive: bool,
    pub(super) clustered: bool,
    pub(super) fail_fast: bool,
    /// It is an EVALSHA whose source is at hand.
    pub(super) has_source: bool,
    /// It holds a read-only script that can also be sent as EVAL.
    pub(super) has_plain_eval: bool,
    /// It is a blocking XREAD from `$`.
    pub(super) reads_new_entries: bool,
    /// Should the socket have been lost, it may be why: it is large, or was the oldest there.
    pub(super) may_be_the_cause: bool,
    /// The call has lasted long enough to have been blocked at a server.
    pub(super) has_waited: bool,
    pub(super) timeout: Duration,
    pub(super) earlier: &'a RetryState,
}

/// What came back.
pub(super) enum Reply<'a> {
    Value(&'a Bytes),
    /// The text of an error, and the refusal in it if that is known to be the server's own.
    Error(&'a [u8], Option<Refusal>),
    Missing(&'a BatchError),
}

#[derive(Debug)]
pub(super) enum RetryDecision {
    Finish,
    Failed(Failure),
}

#[derive(Debug)]
pub(super) struct Failure {
    /// Its outcome says whether this attempt may have run.
    pub(super) error: Error,
    pub(super) next: Next,
    pub(super) remedy: Option<Remedy>,
    /// Where further attempts may go.
    pub(super) policy: ReplicaPolicy,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Next {
    Fail,
    /// Something has changed, so there is no need to wait.
    RetryNow,
    RetryAfterBackoff,
    /// It was not sent, and nothing has failed.
    Reroute,
    /// Fail, and have `watch` run its closure again on another connection.
    RestartWatch,
}

/// What to change, so that the next attempt or the next call does better.
#[derive(Debug, PartialEq)]
pub(super) enum Remedy {
    /// Follow a MOVED for this slot, or else an ASK.
    Redirect(Option<u16>, Address),
    ExcludeReplica,
    Reconnect,
    SendSource,
    SendPlainEval,
    /// Send commands on one key in separate rounds, since their slot is migrating.
    KeepKeysApart,
}

/// Whether `frame` ends its call. This much of [`decide`] is all that a first attempt needs.
#[inline(always)]
pub(super) fn is_final(frame: &Bytes, doubts_absence: bool) -> bool {
    // The usual first byte spares a closer look.
    (frame.starts_with(b"$") || resp::error_text(frame).is_none())
        && !(doubts_absence && says_absent(frame))
}

pub(super) fn decide(attempt: Attempt<'_>, reply: Reply<'_>) -> RetryDecision {
    let mut failure = match reply {
        Reply::Value(frame) if is_final(frame, attempt.doubts_absence()) => {
            return RetryDecision::Finish;
        }
        Reply::Value(_) => {
            let message = "the primary did not confirm that the key is missing";
            attempt.ask_primary(Error::new(ErrorKind::Timeout, message))
        }
        Reply::Error(text, None) => attempt.after_error(text),
        Reply::Error(text, Some(refusal)) => attempt.after_refusal(text, refusal),
        Reply::Missing(cause) => attempt.after_no_reply(cause),
    };
    if attempt.would_skip_entries(&failure.error) {
        failure.next = Next::Fail;
    } else if attempt.exclusive && failure.next != Next::Fail {
        failure.next = Next::RestartWatch;
    }
    let has_tried_enough = attempt.on_replica
        && failure.next != Next::Reroute
        && attempt.earlier.failures + 1 >= REPLICA_TRIES;
    if has_tried_enough && failure.policy == ReplicaPolicy::Any {
        failure.policy = ReplicaPolicy::PrimaryOnly;
    }
    RetryDecision::Failed(failure)
}

pub(super) fn timed_out(timeout: Duration) -> Error {
    Error::new(ErrorKind::Timeout, format!("timed out after {timeout:?}"))
}

/// The error of a call whose `timeout` ran out while `cause` kept it waiting.
pub(super) fn explain_timeout(timeout: Duration, cause: Error) -> Error {
    if !matches!(cause.kind(), ErrorKind::Connection | ErrorKind::Timeout) {
        return cause;
    }
    let message = format!("{}: {}", timed_out(timeout).message(), cause.reason());
    cause.node().into_iter().fold(Error::new(ErrorKind::Timeout, message), Error::with_node)
}

impl Attempt<'_> {
    fn after_error(self, text: &[u8]) -> Failure {
        let outcome =
            if self.atomic { Outcome::NotApplied } else { outcome_of_error(self.flags, text) };
        let error = Error::from_server(text).with_outcome(outcome);
        // Some commands answer a missing key with an error.
        if self.doubts_absence() {
            self.ask_primary(error)
        } else {
            self.then(Next::Fail, error, None)
        }
    }

    fn after_refusal(self, text: &[u8], refusal: Refusal) -> Failure {
        use Next::{Fail, RetryAfterBackoff, RetryNow};
        use Refusal::{Ask, Busy, Demoted, Denied, Moved, NoScript, NotReady, TryAgain};

        let error = Error::from_server(text);
        let (pinned, on_replica) = (self.earlier.pinned.is_some(), self.on_replica);
        let lacks_eval_ro = text.starts_with(b"ERR unknown command `EVAL");
        let (next, remedy) = match refusal {
            Moved { .. } | Ask { .. } if pinned || !self.clustered => (Fail, None),
            Moved { slot, to } => return self.after_redirect(Some(slot), to, error),
            Ask { to } => return self.after_redirect(None, to, error),
            NoScript if self.has_source => {
                let error = Error::new(ErrorKind::Timeout, "the server did not have the script");
                return self.then(RetryNow, error, Some(Remedy::SendSource));
            }
            Demoted if pinned || self.flags.contains(Flags::CONFIRMS) => (Fail, None),
            Demoted if on_replica && self.wants_replica => (Fail, None),
            Demoted | NoScript | TryAgain if on_replica => return self.ask_primary(error),
            NotReady | Busy if on_replica => (RetryNow, Some(Remedy::ExcludeReplica)),
            NotReady | Busy if self.fail_fast => (Fail, None),
            Demoted | NotReady | Busy => (RetryAfterBackoff, None),
            TryAgain => (RetryAfterBackoff, Some(Remedy::KeepKeysApart)),
            // Redis 6 has no EVAL_RO, and runs an EVAL that only reads on a replica as well.
            Denied if lacks_eval_ro && self.has_plain_eval && !self.exclusive => {
                (RetryNow, Some(Remedy::SendPlainEval))
            }
            // The server has dropped the login, as some do when a token expires.
            Denied if error.code() == Some("NOAUTH") => {
                (RetryAfterBackoff, Some(Remedy::Reconnect))
            }
            Denied | NoScript => (Fail, None),
        };
        self.then(next, error, remedy)
    }

    fn after_redirect(self, moved: Option<u16>, to: Address, error: Error) -> Failure {
        let count = self.earlier.redirects + 1;
        let (next, error) = if count <= PROMPT_REDIRECTS {
            (Next::RetryNow, error)
        } else {
            let message = format!(
                "redirected {count} times, last to {to}: the nodes disagree about who serves the key"
            );
            (Next::RetryAfterBackoff, Error::new(ErrorKind::Redirect, message))
        };
        let policy = if self.on_replica { ReplicaPolicy::PrimaryOnly } else { self.earlier.policy };
        Failure { error, next, remedy: Some(Remedy::Redirect(moved, to)), policy }
    }

    fn after_no_reply(self, why: &BatchError) -> Failure {
        let (cause, may_retry) = match why {
            BatchError::Expired => {
                // A redirect loop is the cause even when the deadline falls during an attempt.
                let looping =
                    self.earlier.cause.clone().filter(|it| it.kind() == ErrorKind::Redirect);
                (looping.unwrap_or_else(|| timed_out(self.timeout)), false)
            }
            BatchError::Garbled(cause) => (cause.clone(), false),
            BatchError::Lost(cause) | BatchError::LostFirst(cause) => {
                let is_harmless = self.flags.intersects(Flags::IDEMPOTENT | Flags::READ_ONLY);
                let hang_ups = self.earlier.hang_ups + u32::from(self.may_be_the_cause);
                (cause.clone(), is_harmless && hang_ups < MOST_HANG_UPS)
            }
            // Only reads leave a stalled server.
            BatchError::Stalled => {
                (Error::new(ErrorKind::Connection, "the replica stopped answering"), true)
            }
            BatchError::Unsent(cause) => (cause.clone(), true),
            BatchError::Stranger => {
                let next = if self.on_replica { Next::RetryNow } else { Next::RetryAfterBackoff };
                let next = if self.fail_fast && !self.on_replica { Next::Fail } else { next };
                return self.then(next, stranger(), Some(Remedy::Reconnect));
            }
            BatchError::Shed(cause) => {
                return self.then(Next::Fail, explain_timeout(self.timeout, cause.clone()), None);
            }
            BatchError::Recalled(cause) => return self.then(Next::Reroute, cause.clone(), None),
            BatchError::OutOfTurn(_) => {
                let message = "it was waiting for an earlier write to the same key";
                return self.then(Next::Reroute, Error::new(ErrorKind::Connection, message), None);
            }
        };
        let unsent = matches!(why, BatchError::Unsent(_));
        let error = cause.with_outcome(if unsent { Outcome::NotApplied } else { Outcome::Unknown });
        if may_retry && self.on_replica {
            let mut failure = self.then(Next::RetryNow, error, Some(Remedy::ExcludeReplica));
            let is_costly = self.flags.intersects(Flags::HEAVY | Flags::UNKNOWN)
                || (self.has_sibling && !self.flags.contains(Flags::FAST));
            if matches!(why, BatchError::Stalled) && is_costly {
                failure.policy = ReplicaPolicy::ReplicasOnly;
            }
            return failure;
        }
        let hopeless = error.is_misconfiguration()
            || matches!(error.kind(), ErrorKind::Closed | ErrorKind::Usage)
            || (unsent && self.fail_fast);
        self.then(
            if may_retry && !hopeless { Next::RetryAfterBackoff } else { Next::Fail },
            error,
            None,
        )
    }

    fn doubts_absence(self) -> bool {
        self.on_replica && self.clustered && !self.wants_replica
    }

    /// An XREAD from `$` that has been waiting would, sent again, pass over what was added meanwhile.
    fn would_skip_entries(self, cause: &Error) -> bool {
        let was_unblocked = cause.code().is_some_and(|code| code == "UNBLOCKED" || self.has_waited);
        self.reads_new_entries && (was_unblocked || cause.outcome() == Outcome::Unknown)
    }

    fn then(self, next: Next, error: Error, remedy: Option<Remedy>) -> Failure {
        Failure { error, next, remedy, policy: self.earlier.policy }
    }

    fn ask_primary(self, error: Error) -> Failure {
        Failure { error, next: Next::RetryNow, remedy: None, policy: ReplicaPolicy::PrimaryOnly }
    }
}

#[cfg(test)]
mod tests {
    use super::Next::{Fail, Reroute, RestartWatch, RetryAfterBackoff as Later, RetryNow as Now};
    use super::Outcome::{NotApplied, Unknown};
    use super::Remedy::*;
    use super::ReplicaPolicy::{Any, PrimaryOnly, ReplicasOnly};
    use super::*;
    use crate::request::outcome::refusal_of;

    /// `facts` describes the attempt in words. `reply` is a frame, an error, or how it went missing.
    fn decide_on(facts: &str, reply: &str) -> Option<Failure> {
        let is = |fact| facts.split(' ').any(|word| word == fact);
        let mut flags =
            if is("read") { Flags::READ_ONLY | Flags::IDEMPOTENT } else { Flags::WRITE };
        flags.set(Flags::HEAVY, is("heavy"));
        flags.set(Flags::CONFIRMS, is("wait"));
        let earlier = RetryState {
            pinned: is("pinned").then(node),
            failures: is("failed").into(),
            hang_ups: is("hung_up").into(),
            redirects: if is("looping") { PROMPT_REDIRECTS } else { 0 },
            ..RetryState::default()
        };
        let attempt = Attempt {
            flags,
            atomic: is("multi"),
            on_replica: is("replica"),
            wants_replica: is("on_replica"),
            exclusive: is("exclusive"),
            clustered: is("cluster"),
            fail_fast: is("fail_fast"),
            has_source: is("source"),
            has_plain_eval: is("source"),
            reads_new_entries: is("xread"),
            has_sibling: is("sibling"),
            may_be_the_cause: is("oldest"),
            has_waited: is("waited"),
            timeout: Duration::from_secs(5),
            earlier: &earlier,
        };
        let (lost, frame) =
            (Error::new(ErrorKind::Connection, "lost"), Bytes::from(format!("{reply}\r\n")));
        let missing = match reply {
            "unsent" => BatchError::Unsent(lost),
            "denied" => BatchError::Unsent(lost.with_kind(ErrorKind::Auth)),
            "lost" => BatchError::Lost(lost),
            "garbled" => BatchError::Garbled(lost),
            "stranger" => BatchError::Stranger,
            "shed" => BatchError::Shed(lost),
            "recalled" => BatchError::Recalled(lost),
            "stalled" => BatchError::Stalled,
            _ => BatchError::Expired,
        };
        let reply = match reply.as_bytes() {
            [b'-', text @ ..] => Reply::Error(text, refusal_of(flags, text, &node())),
            [b'+' | b'_', ..] => Reply::Value(&frame),
            _ => Reply::Missing(&missing),
        };
        match decide(attempt, reply) {
            RetryDecision::Finish => None,
            RetryDecision::Failed(failure) => Some(failure),
        }
    }

    fn node() -> Address {
        Address::tcp("a.test", 1)
    }

    #[test]
    fn a_value_finishes_unless_a_cluster_replica_says_that_the_key_is_missing() {
        for (facts, reply) in [
            ("write", "+OK"),
            ("read cluster", "_"),
            ("read replica", "_"),
            ("read replica cluster", "+value"),
            ("read replica cluster on_replica", "_"),
        ] {
            assert!(decide_on(facts, reply).is_none(), "{facts}");
        }
    }

    #[test]
    #[rustfmt::skip]
    fn each_failure_has_its_decision() {
        const MOVED: &str = "-MOVED 7 a.test:1";
        const NO_EVAL_RO: &str = "-ERR unknown command `EVAL_RO`";
        let moved = || Some(Redirect(Some(7), node()));
        for (facts, reply, outcome, next, remedy, policy) in [
            ("write", "unsent", NotApplied, Later, None, Any),
            ("write", "denied", NotApplied, Fail, None, Any),
            ("write fail_fast", "unsent", NotApplied, Fail, None, Any),
            ("write", "lost", Unknown, Fail, None, Any),
            ("write replica on_replica", "lost", Unknown, Fail, None, Any),
            ("write exclusive", "lost", Unknown, Fail, None, Any),
            ("read", "lost", Unknown, Later, None, Any),
            ("read fail_fast", "lost", Unknown, Later, None, Any),
            ("read exclusive", "lost", Unknown, RestartWatch, None, Any),
            ("read xread", "lost", Unknown, Fail, None, Any),
            ("read xread", "unsent", NotApplied, Later, None, Any),
            ("read oldest", "lost", Unknown, Later, None, Any),
            ("read hung_up", "lost", Unknown, Later, None, Any),
            ("read oldest hung_up", "lost", Unknown, Fail, None, Any),
            ("write", "stranger", NotApplied, Later, Some(Reconnect), Any),
            ("write", "shed", NotApplied, Fail, None, Any),
            ("read replica", "shed", NotApplied, Fail, None, Any),
            ("write fail_fast", "recalled", NotApplied, Reroute, None, Any),
            ("read replica sibling", "stalled", Unknown, Now, Some(ExcludeReplica), ReplicasOnly),
            ("read", "garbled", Unknown, Fail, None, Any),
            ("read", "expired", Unknown, Fail, None, Any),
            ("read replica", "stalled", Unknown, Now, Some(ExcludeReplica), Any),
            ("read replica failed", "lost", Unknown, Now, Some(ExcludeReplica), PrimaryOnly),
            ("read replica failed heavy", "stalled", Unknown, Now, Some(ExcludeReplica), ReplicasOnly),
            ("read replica cluster", "_", NotApplied, Now, None, PrimaryOnly),
            ("read replica cluster", "-ERR no such key", NotApplied, Now, None, PrimaryOnly),
            ("write", "-WRONGTYPE x", NotApplied, Fail, None, Any),
            ("write", "-ERR Connection timed out", Unknown, Fail, None, Any),
            ("write multi", "-ERR x", NotApplied, Fail, None, Any),
            ("write cluster", MOVED, NotApplied, Now, moved(), Any),
            ("write cluster", "-ASK 7 a.test:1", NotApplied, Now, Some(Redirect(None, node())), Any),
            ("write cluster looping", MOVED, NotApplied, Later, moved(), Any),
            ("write cluster exclusive", MOVED, NotApplied, RestartWatch, moved(), Any),
            ("read cluster replica", MOVED, NotApplied, Now, moved(), PrimaryOnly),
            ("read cluster xread waited", MOVED, NotApplied, Fail, moved(), Any),
            ("write cluster pinned", MOVED, NotApplied, Fail, None, Any),
            ("write", MOVED, NotApplied, Fail, None, Any),
            ("write cluster", "-TRYAGAIN x", NotApplied, Later, Some(KeepKeysApart), Any),
            ("write", "-READONLY x", NotApplied, Later, None, Any),
            ("write wait", "-READONLY x", NotApplied, Fail, None, Any),
            ("write pinned", "-READONLY x", NotApplied, Fail, None, Any),
            ("write replica on_replica", "-READONLY x", NotApplied, Fail, None, Any),
            ("read replica", "-READONLY x", NotApplied, Now, None, PrimaryOnly),
            ("write", "-LOADING x", NotApplied, Later, None, Any),
            ("write fail_fast", "-BUSY x", NotApplied, Fail, None, Any),
            ("read replica", "-LOADING x", NotApplied, Now, Some(ExcludeReplica), Any),
            ("write source", "-NOSCRIPT x", NotApplied, Now, Some(SendSource), Any),
            ("write", "-NOSCRIPT x", NotApplied, Fail, None, Any),
            ("read source", NO_EVAL_RO, NotApplied, Now, Some(SendPlainEval), Any),
            ("read", NO_EVAL_RO, NotApplied, Fail, None, Any),
            ("write", "-NOAUTH x", NotApplied, Later, Some(Reconnect), Any),
            ("write", "-OOM x", NotApplied, Fail, None, Any),
        ] {
            let found = decide_on(facts, reply).unwrap();
            let found = (found.error.outcome(), found.next, found.remedy, found.policy);
            assert_eq!(found, (outcome, next, remedy, policy), "{facts}: {reply}");
        }
    }
}
