//! Runs one row for one client, on servers of its own.

use std::{panic::AssertUnwindSafe, time::Duration};

use anyhow::{Context, Result, anyhow, bail};
use futures::FutureExt;
use harness::{Cores, Runtime, child::Child};
use keyway_testkit::{Certificates, Options};

use crate::{
    counters::{Executions, Info, Overhead},
    job::{ClientName, Job, LIST_KEY, Load, Message},
    rows::Row,
    servers::Servers,
    stock::{Calibration, stock},
    tally::Report,
};

/// Twice the longest deadline of any load.
const HUNG_AFTER: Duration = Duration::from_secs(60);

pub enum Verdict {
    Measured(Box<Measured>),
    Unsupported(String),
}

pub struct Measured {
    pub report: Report,
    pub executions: Executions,
    pub calibration: Calibration,
    pub overhead: Vec<Overhead>,
    /// The slow replica's share of the GETs in each of the load's windows.
    pub shares: Vec<f64>,
    /// What the primary used during the load, where the row reports it.
    pub primary_cpu: Option<Duration>,
    /// MOVED and ASK replies, which show that a slot move met the load.
    pub redirects: u64,
    /// What the list holds in the end, where the load pushes to it.
    pub list: Option<Vec<i64>>,
}

pub struct Trial<'a> {
    pub row: &'a Row,
    pub runtime: Runtime,
    pub options: &'a Options,
    pub is_dragonfly: bool,
    pub cores: &'a Cores,
}

impl Trial<'_> {
    pub async fn run(&self, client: ClientName) -> Result<Verdict> {
        catching(self.measure(client)).await?
    }

    /// The overhead that the same fault causes with no client: replication, sentinels and INFO.
    pub async fn baseline(&self) -> Result<Vec<Overhead>> {
        if !self.row.fault.counts_overhead() {
            return Ok(Vec::new());
        }
        catching(async { self.row.fault.during_load(&self.start_servers().await).await.overhead })
            .await
    }

    async fn start_servers(&self) -> Servers {
        Servers::start(self.options, self.row.topology, self.row.network, self.row.security).await
    }

    async fn measure(&self, client: ClientName) -> Result<Verdict> {
        let &Row { load, fault, .. } = self.row;
        if self.is_dragonfly && fault.moves_slot() {
            return Ok(Verdict::Unsupported("Dragonfly has no CLUSTER SETSLOT".into()));
        }
        let servers = self.start_servers().await;
        let calibration = stock(&servers, load).await;
        let (runtime, target) = (self.runtime, servers.target.clone());
        let job = Job {
            row: self.row.name.into(),
            client,
            runtime,
            target,
            load,
            spins: calibration.spins,
        };
        let authority = servers.certificates.as_ref().map(Certificates::ca_path);
        self.cores.pin_for_client(runtime)?;
        let child = Child::spawn(&job, &[], authority.as_deref());
        self.cores.pin_for_servers()?;
        let mut child = child?;

        if let Message::Unsupported(why) = unless_failed(child.receive()).await? {
            return Ok(Verdict::Unsupported(why));
        }
        for node in servers.nodes() {
            node.reset_counters().await;
        }
        fault.before_load(&servers).await;
        let primary_cpu = async || match load {
            Load::Limiter | Load::Zipf => Some(Info::of(servers.primary()).await.cpu_time()),
            _ => None,
        };
        let cpu_before = primary_cpu().await;
        child.release();
        let (message, observed) =
            tokio::join!(unless_failed(child.finish()), fault.during_load(&servers));
        let Message::Done(report) = message? else { bail!("the child gave no report") };
        let primary_cpu =
            primary_cpu().await.zip(cpu_before).map(|(after, before)| after.saturating_sub(before));

        servers.drain().await;
        let executions = Executions::count(&servers, load, observed.killed.as_ref()).await;
        let redirects = match &servers.cluster {
            Some(cluster) => cluster.errors("MOVED").await + cluster.errors("ASK").await,
            None => 0,
        };
        let list = match load {
            Load::OrderedPushes { .. } => Some(read_list(&servers).await),
            _ => None,
        };
        let (overhead, shares) = (observed.overhead, observed.shares);
        let measured = Measured {
            report,
            executions,
            calibration,
            overhead,
            shares,
            primary_cpu,
            redirects,
            list,
        };
        Ok(Verdict::Measured(measured.into()))
    }
}

async fn unless_failed(message: impl Future<Output = Result<Message>>) -> Result<Message> {
    match tokio::time::timeout(HUNG_AFTER, message).await.context("hung")?? {
        Message::Failed(why) => bail!(why),
        message => Ok(message),
    }
}

/// The testkit panics when a server misbehaves, which must not end the run.
async fn catching<T>(work: impl Future<Output = T>) -> Result<T> {
    AssertUnwindSafe(work)
        .catch_unwind()
        .await
        .map_err(|_| anyhow!("the servers failed; see stderr"))
}

async fn read_list(servers: &Servers) -> Vec<i64> {
    let owner = match &servers.cluster {
        Some(cluster) => &cluster.owner(LIST_KEY).await,
        None => servers.primary(),
    };
    owner
        .call(["LRANGE", LIST_KEY, "0", "-1"])
        .await
        .items()
        .iter()
        .map(|item| item.int())
        .collect()
}
