//! What a modelled server does with one connection's commands.
//!
//! RPUSH, HGET, LRANGE and scripts carry the id of an operation. Their reply repeats it, with the
//! number of the run, so that the history can tell which run a caller was told of.

use std::time::Duration;

use bytes::BytesMut;
use redis_protocol::resp2::decode::decode_bytes_mut;
use redis_protocol::resp2::types::{BytesFrame, Resp2Frame};
use tokio::sync::OwnedMutexGuard;
use tokio::time::{Instant, sleep_until};

use crate::history::Run;
use crate::network::address;
use crate::status::{self, array, bulk};
use crate::workload::{SCANNED, WRITE_SCRIPT};
use crate::world::{Change, KEYS, Kind, SECRET, State, World, key_name, slot_of, until, world};

const OK: &str = "+OK\r\n";

#[derive(Default)]
pub struct Session {
    socket: usize,
    process: usize,
    resp3: bool,
    is_logged_in: bool,
    readonly: bool,
    asking: bool,
    /// The operations since MULTI, and whether one was refused.
    multi: Option<(Vec<usize>, bool)>,
    /// The time that the last command took.
    cost: Duration,
}

impl Session {
    pub fn new(socket: usize) -> Self {
        Self { socket, process: world(|world| world.sockets[socket].process), ..Self::default() }
    }

    /// Waits until the process turns to this connection.
    pub async fn turn(&self) -> OwnedMutexGuard<Instant> {
        let cpu = world(|world| world.processes[self.process].cpu.clone()).lock_owned().await;
        until(|world| world.processes[self.process].state == State::Up).await;
        cpu
    }

    /// Runs the whole commands in `input`, and then sends their replies.
    pub async fn serve(&mut self, mut busy_until: OwnedMutexGuard<Instant>, input: &mut BytesMut) {
        let (process, socket, mut replies) = (self.process, self.socket, String::new());
        while let Some((BytesFrame::Array(words), ..)) = decode_bytes_mut(input).unwrap() {
            until(|world| {
                world.processes[process].state == State::Up && !world.sockets[socket].is_closed
            })
            .await;
            let words: Vec<_> = words.iter().map(|word| word.as_str().unwrap()).collect();
            replies += &world(|world| self.answer(world, &words));
            let start = (*busy_until).max(Instant::now() - Duration::from_millis(1));
            *busy_until = start + std::mem::take(&mut self.cost);
            if *busy_until > Instant::now() {
                sleep_until(*busy_until).await;
            }
        }
        if !replies.is_empty() {
            world(|world| match world.sockets[socket].garbage.take() {
                Some(garbage) => world.sockets[socket].send(garbage),
                None => world.sockets[socket].send(replies),
            });
        }
    }

    fn answer(&mut self, world: &mut World, words: &[&str]) -> String {
        world.replicate(self.process);
        let reply = match words {
            ["AUTH", .., password] => {
                self.is_logged_in = *password == SECRET;
                Ok(OK.into())
            }
            _ if !self.is_logged_in && world.sentinels.iter().all(|&it| it != self.process) => {
                Err("NOAUTH Authentication required.".into())
            }
            ["ASKING"] => {
                self.asking = true;
                return OK.into();
            }
            _ => self.run_for_user(world, words).unwrap_or_else(|| {
                world.processes[self.process].overhead += 1;
                Ok(self.run_for_client(world, words))
            }),
        };
        self.asking &= self.multi.is_some();
        reply.unwrap_or_else(|error| {
            world.history.note(format_args!("socket {}: {:.30?} gets {error}", self.socket, words));
            format!("-{error}\r\n")
        })
    }

    /// The commands that a user has asked for.
    fn run_for_user(
        &mut self,
        world: &mut World,
        words: &[&str],
    ) -> Option<Result<String, String>> {
        let own = &mut world.processes[self.process];
        let is_stranger = own.is_stranger;
        let reply = match words {
            ["RPUSH" | "HGET" | "LRANGE", _, id, ..] => self.operate(world, id.parse().unwrap()),
            ["EVALSHA", _, _, _, id, ..] if own.scripts.is_empty() => (self)
                .admit(world, world.history.operations[id.parse::<usize>().unwrap()].key, false)
                .and(Err("NOSCRIPT No matching script.".into())),
            ["EVAL" | "EVALSHA", _, _, _, id, ..] => {
                own.scripts.insert(WRITE_SCRIPT.into());
                self.operate(world, id.parse().unwrap())
            }
            ["SCRIPT", "LOAD", source] => {
                own.scripts.insert(source.to_string());
                Ok(bulk("digest"))
            }
            ["MULTI"] => {
                self.multi = Some(Default::default());
                Ok(OK.into())
            }
            ["EXEC"] => self.exec(world),
            [verb @ ("SUBSCRIBE" | "UNSUBSCRIBE"), channel] => {
                let start = if self.resp3 { '>' } else { '*' };
                let (joins, verb) = (*verb == "SUBSCRIBE", bulk(verb.to_lowercase()));
                world.sockets[self.socket].subscribed = joins.then_some(start);
                Ok(format!("{start}3\r\n{verb}{}:{}\r\n", bulk(channel), u8::from(joins)))
            }
            // Every process has its keys in an order of its own.
            ["SCAN", cursor, ..] => {
                let from: usize = cursor.parse().unwrap();
                let page = (from..from + 4).map(|at| bulk((at + self.process * 7) % SCANNED));
                Ok(array([bulk((from + 4) % SCANNED), array(page)]))
            }
            _ => return None,
        };
        if is_stranger {
            world.history.broke(10, format_args!("a stranger got {words:.30?}"));
        }
        Some(reply)
    }

    /// The commands that a client sends of its own accord.
    fn run_for_client(&mut self, world: &mut World, words: &[&str]) -> String {
        match words {
            ["HELLO", version @ ..] => {
                self.resp3 = version.first().map_or(self.resp3, |version| *version == "3");
                status::hello(world, self.process, self.socket, self.resp3)
            }
            ["CLIENT", "KILL", "ID", id] => {
                let socket = &mut world.sockets[id.parse::<usize>().unwrap()];
                assert_eq!(socket.process, self.process, "it would have killed somebody else");
                socket.is_closed = true;
                world.history.note(format_args!("socket {id} is killed"));
                world.notify();
                ":1\r\n".into()
            }
            ["READONLY" | "READWRITE"] => {
                self.readonly = words[0] == "READONLY";
                OK.into()
            }
            ["EXISTS", name] => {
                let key = (0..KEYS).find(|&key| key_name(key) == *name);
                let refusal = key.and_then(|key| self.admit(world, key, false).err());
                refusal.map_or(":1\r\n".into(), |refusal| format!("-{refusal}\r\n"))
            }
            ["PING"] if !self.resp3 && world.sockets[self.socket].subscribed.is_some() => {
                array([bulk("pong"), bulk("")])
            }
            ["PING"] => "+PONG\r\n".into(),
            ["CLIENT", ..] => OK.into(),
            ["INFO", "server"] => bulk(status::server(world, self.process)),
            ["INFO", "replication"] => bulk(status::replication(world, self.process)),
            ["CLUSTER", "SLOTS"] => status::slots(world, self.process),
            ["CLUSTER", "INFO"] => bulk(format!(
                "cluster_state:ok\r\ncluster_current_epoch:{}\r\n",
                world.processes[self.process].view.epoch
            )),
            ["SENTINEL", question, _] => status::sentinel(world, self.process, question),
            _ => panic!("the model lacks {words:?}"),
        }
    }

    /// Whether this process may read or write `key`.
    fn admit(&self, world: &World, key: usize, writes: bool) -> Result<(), String> {
        let (own, slot) = (&world.processes[self.process], slot_of(key));
        if world.kind != Kind::Cluster {
            let is_refused = writes && own.upstream.is_some();
            return if is_refused { Err("READONLY It is a replica.".into()) } else { Ok(()) };
        }
        let owner = own.view.primary_of(key);
        let redirect =
            |how, to: usize| Err(format!("{how} {slot} {}", address(world.processes[to].host)));
        match world.migration.filter(|it| it.0 == slot) {
            Some((_, _, to)) if to == self.process && self.asking => Ok(()),
            Some((_, from, to)) if from == self.process && !own.lists.contains_key(&key) => {
                redirect("ASK", to)
            }
            _ if owner == self.process => Ok(()),
            _ if own.upstream == Some(owner) && self.readonly && !writes => Ok(()),
            _ => redirect("MOVED", owner),
        }
    }

    fn operate(&mut self, world: &mut World, id: usize) -> Result<String, String> {
        let operation = &world.history.operations[id];
        let admitted = self.admit(world, operation.key, operation.writes);
        let Some((queued, is_spoilt)) = &mut self.multi else {
            return admitted.map(|()| self.execute(world, id));
        };
        queued.push(id);
        *is_spoilt |= admitted.is_err();
        admitted.map(|()| "+QUEUED\r\n".into())
    }

    fn exec(&mut self, world: &mut World) -> Result<String, String> {
        let (queued, is_spoilt) = self.multi.take().unwrap();
        if is_spoilt {
            return Err("EXECABORT Transaction discarded because of previous errors.".into());
        }
        for &id in &queued {
            self.admit(world, world.history.operations[id].key, true).map_err(|why| match world
                .kind
            {
                Kind::Cluster => why,
                _ => format!("EXECABORT Transaction discarded because of: {why}"),
            })?;
        }
        Ok(array(queued.iter().map(|&id| self.execute(world, id))))
    }

    fn execute(&mut self, world: &mut World, id: usize) -> String {
        let (operation, own) = (&world.history.operations[id], &world.processes[self.process]);
        let (key, writes, size) = (operation.key, operation.writes, operation.size);
        let has = |process: usize, write: &usize| {
            world.processes[process]
                .lists
                .get(&key)
                .is_some_and(|list| list.iter().rev().any(|it| it == write))
        };
        // A failover may have lost the write.
        let is_kept = |write: &usize| world.layout.shards.iter().any(|shard| has(shard[0], write));
        let run = Run {
            at: Instant::now(),
            order: world.history.runs,
            process: self.process,
            socket: self.socket,
            is_nil: !writes && !own.lists.contains_key(&key),
            is_stale: operation
                .follows
                .is_some_and(|write| !has(self.process, &write) && is_kept(&write)),
            unfit_since: own.unfit_since,
            on_impostor: own.is_impostor,
        };
        self.cost += operation.cost;
        let reply = match run.is_nil {
            true if self.resp3 => "_\r\n".into(),
            true => "$-1\r\n".into(),
            false => {
                let padding = " ".repeat(if writes { 0 } else { size });
                bulk(format_args!("{id} {} {SECRET}{padding}", operation.runs.len()))
            }
        };
        world.history.ran(id, run);
        if writes {
            world.apply(self.process, Change::Push(key, id));
        }
        reply
    }
}
