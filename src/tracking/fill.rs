//! One attempt to fetch a reply on a connection, and to learn for how long it holds.
//!
//! Servers announce an expiry late or, like Dragonfly, never. So TTLs are asked before the command
//! and counted from before they were sent: the cache's idea of an expiry is never the later one.

use std::time::Duration;

use bytes::Bytes;
use futures::future::join_all;
use tokio::time::Instant;

use super::connection::{TRACKING_ON, TrackingConnection, TrackingSession};
use super::store::{Fetched, FillPermit, Store};
use crate::command::{Flags, Request};
use crate::connection::{BatchError, Fallback, OnStall};
use crate::resp::{Args, Reader};
use crate::time::after;
use crate::{convert, resp};

/// HLEN takes constant time, so the fields of a larger hash are not listed for its sake.
const MOST_COUNTED: usize = 1024;

pub(super) struct Fill {
    pub(super) session: TrackingSession,
    pub(super) request: Request,
    pub(super) deadline: Instant,
    pub(super) max_age: Duration,
}

/// The hash fields whose expiry would change a reply.
#[derive(Clone, Copy)]
enum HashFields {
    None,
    /// The arguments from this position on.
    Named(usize),
    /// All, and every `step`th element of the reply is one.
    Listed {
        step: usize,
    },
    /// All, and the reply tells only how many there are.
    Counted,
    /// The last of each key that is a hash, with which the key itself goes.
    Last,
}

impl HashFields {
    fn of(request: &Request) -> Self {
        match request.spec.name {
            "HGET" | "HMGET" | "HEXISTS" | "HSTRLEN" => Self::Named(2),
            "HEXPIRETIME" | "HPEXPIRETIME" => Self::Named(4),
            "HGETALL" => Self::Listed { step: 2 },
            "HKEYS" => Self::Listed { step: 1 },
            "HVALS" | "HLEN" => Self::Counted,
            "EXISTS" | "TYPE" | "EXPIRETIME" | "PEXPIRETIME" => Self::Last,
            _ => Self::None,
        }
    }
}

impl Fill {
    pub(super) async fn run(self, store: &Store, permit: FillPermit) -> Fetched {
        let Self { session, request, .. } = &self;
        let conn = &*session.conn;
        let fields = if conn.has_field_ttls() { HashFields::of(request) } else { HashFields::None };
        let questions = match fields {
            HashFields::Named(from) => {
                vec![self.field_ttls(self.key(), request.args.iter().skip(from).collect())]
            }
            HashFields::Last => request.keys().map(|key| Args::of([b"TYPE", key])).collect(),
            _ => Vec::new(),
        };
        let arms = !session.is_tracked();
        let sent = Instant::now();
        let asked = conn.ask(self.deadline, self.on_stall(), |batch| {
            if arms {
                batch.push(&TRACKING_ON);
            }
            request.keys().for_each(|key| batch.push(&Args::of([b"PTTL", key])));
            questions.iter().for_each(|question| batch.push(question));
            batch.push(&request.args);
        });
        let mut frames = match asked.await {
            Ok(frames) => frames,
            Err(error) => return Fetched::Broke(error),
        };
        permit.answered();
        let Some(frame) = frames.pop() else { return Fetched::Broke(BatchError::Expired) };
        if resp::error_text(&frame).is_some() {
            return Fetched::Refused(frame);
        }
        let life = async {
            let (tracking, ttls) = frames.split_at(arms.into());
            let (keys, answers) = ttls.split_at(request.keys.len());
            for answer in tracking {
                accepted(conn, "CLIENT TRACKING", answer)?;
                session.note_tracked();
            }
            let mut life = self.max_age;
            for ttl in keys {
                let ttl = convert::decode(accepted(conn, "PTTL", ttl)?).ok()?;
                life = life.min(left(ttl, 1));
            }
            let of_fields = match (fields, answers) {
                (HashFields::None, _) => Duration::MAX,
                (HashFields::Last, types) => self.hashes_last(types).await?,
                (_, [ttls]) => self.shortest(ttls, false)?,
                _ if store.has_room_for(&frame) => self.whole_hash(fields, &frame).await?,
                _ => return None,
            };
            Some(life.min(of_fields))
        };
        let expires = after(sent, life.await.unwrap_or_default());
        if Instant::now() < expires && store.has_room_for(&frame) {
            permit.keep(&frame, expires);
        }
        // A read that joins this one late must not get a staler reply than a hit would.
        Fetched::Reply { frame, expires: expires.min(sent + conn.max_staleness()) }
    }

    /// A quick read leaves a stalled connection at once, since the shared connection may be fine.
    fn on_stall(&self) -> OnStall {
        let flags = self.request.flags;
        if flags.contains(Flags::FAST) {
            OnStall::Leave
        } else {
            OnStall::of(flags, Fallback::None)
        }
    }

    /// The command that gives the TTLs of fields, and its unit in milliseconds.
    fn field_clock(&self) -> (&'static str, u64) {
        if self.session.conn.is_dragonfly() { ("HTTL", 1000) } else { ("HPTTL", 1) }
    }

    fn key(&self) -> &[u8] {
        self.request.keys().next().unwrap_or_default()
    }

    fn field_ttls(&self, key: &[u8], fields: Vec<&[u8]>) -> Args {
        let mut count = itoa::Buffer::new();
        let count = count.format(fields.len()).as_bytes();
        let start = [self.field_clock().0.as_bytes(), key, b"FIELDS", count];
        Args::of(start.into_iter().chain(fields))
    }

    /// The shortest of the `ttls` of fields. If they are known to have `existed`, one that is
    /// missing has expired since.
    fn shortest(&self, ttls: &Bytes, existed: bool) -> Option<Duration> {
        let conn = &*self.session.conn;
        if resp::error_text(ttls).is_some_and(|text| text.starts_with(b"ERR unknown command")) {
            conn.lacks_field_ttls();
            return Some(Duration::MAX);
        }
        let (command, unit) = self.field_clock();
        let ttls: Vec<i64> = convert::decode(accepted(conn, command, ttls)?).ok()?;
        if existed && (ttls.is_empty() || ttls.contains(&-2)) {
            return None;
        }
        Some(ttls.into_iter().map(|ttl| left(ttl, unit)).min().unwrap_or(Duration::MAX))
    }

    /// The shortest TTL in the hash that `reply` describes. No command gives it without the
    /// fields' names, so this takes further round trips.
    async fn whole_hash(&self, fields: HashFields, reply: &Bytes) -> Option<Duration> {
        let listing;
        let names = if let HashFields::Listed { step } = fields {
            strings(reply, step)?
        } else {
            let count = match convert::decode::<usize>(reply) {
                Ok(count) if count > MOST_COUNTED => return self.if_no_field_ttls().await,
                Ok(count) => count,
                Err(_) => Reader::new(reply).array().ok()?,
            };
            listing = self.ask(Args::of([b"HKEYS", self.key()])).await?;
            let names = strings(accepted(&self.session.conn, "HKEYS", &listing)?, 1)?;
            (names.len() == count).then_some(names)?
        };
        if names.is_empty() {
            return Some(Duration::MAX);
        }
        self.shortest(&self.ask(self.field_ttls(self.key(), names)).await?, true)
    }

    /// For how long the keys of these `types` surely keep a field. A hash lasts at least as long as
    /// any one of its fields, so one is asked about, however many it has.
    async fn hashes_last(&self, types: &[Bytes]) -> Option<Duration> {
        let mut hashes = Vec::new();
        for (key, kind) in self.request.keys().zip(types) {
            match convert::decode::<Bytes>(kind) {
                Ok(kind) => hashes.extend((kind == "hash").then_some(key)),
                Err(_) => return self.despite_refusal("TYPE", kind).await,
            }
        }
        let lives = join_all(hashes.into_iter().map(|key| self.any_field_lasts(key))).await;
        lives.into_iter().try_fold(Duration::MAX, |least, life| Some(least.min(life?)))
    }

    async fn any_field_lasts(&self, key: &[u8]) -> Option<Duration> {
        let reply = self.ask(Args::of([b"HRANDFIELD", key])).await?;
        match convert::decode::<Bytes>(&reply) {
            Ok(field) => self.shortest(&self.ask(self.field_ttls(key, vec![&field])).await?, true),
            Err(_) => self.despite_refusal("HRANDFIELD", &reply).await,
        }
    }

    /// The life of a reply when `command`, which asks about its fields, gave no usable `answer`.
    async fn despite_refusal(&self, command: &str, answer: &Bytes) -> Option<Duration> {
        let life = self.if_no_field_ttls().await;
        if life.is_none() {
            accepted(&self.session.conn, command, answer);
        }
        life
    }

    /// An endless life if the server has no field TTLs at all, which one name is enough to find out.
    async fn if_no_field_ttls(&self) -> Option<Duration> {
        self.shortest(&self.ask(self.field_ttls(self.key(), vec![b""])).await?, false)?;
        (!self.session.conn.has_field_ttls()).then_some(Duration::MAX)
    }

    async fn ask(&self, command: Args) -> Option<Bytes> {
        let conn = &self.session.conn;
        conn.ask(self.deadline, OnStall::Leave, |batch| batch.push(&command)).await.ok()?.pop()
    }
}

/// `reply`, unless it is an error.
fn accepted<'r>(conn: &TrackingConnection, command: &str, reply: &'r Bytes) -> Option<&'r Bytes> {
    let Some(text) = resp::error_text(reply) else { return Some(reply) };
    // Redirects and the like pass by themselves.
    if text.starts_with(b"ERR") || text.starts_with(b"NOPERM") {
        conn.warn(command, text);
    }
    None
}

/// The time that a TTL surely stands for, however the server rounded it. A negative one is none.
fn left(ttl: i64, unit_millis: u64) -> Duration {
    u64::try_from(ttl).map_or(Duration::MAX, |ttl| {
        Duration::from_millis(ttl.saturating_sub(1).saturating_mul(unit_millis))
    })
}

/// Each element of an array for a `step` of 1, and each key of a map for 2.
fn strings(reply: &Bytes, step: usize) -> Option<Vec<&[u8]>> {
    let mut reader = Reader::new(reply);
    let count = if step == 1 { reader.array() } else { reader.map() }.ok()?;
    let next = |_| {
        let string = reader.bytes().ok()?;
        (1..step).try_for_each(|_| reader.skip()).ok()?;
        Some(string)
    };
    (0..count).map(next).collect()
}
