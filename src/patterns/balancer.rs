//! Spreads work over deployments that share nothing. One piece of work is one command or one
//! transaction, so its error says exactly whether another site may have it.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use futures::future::join_all;
use smallvec::SmallVec;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use crate::error::is_out_of_memory;
use crate::time::Backoff;
use crate::{Client, Command, Commands, Error, ErrorKind, IntoConfig, Outcome, Result};

const PROBE_INTERVAL: Duration = Duration::from_millis(200);
const PROBE_TIMEOUT: Duration = Duration::from_secs(1);
const BACKOFF: Backoff = Backoff::millis(20, PROBE_INTERVAL.as_millis() as u64);

/// One deployment of a [`Balancer`], which has an example.
///
/// ```no_run
/// use keyway::patterns::Site;
///
/// # async fn run() -> keyway::Result<()> {
/// let east = Site::connect("east", "redis://127.0.0.1:6379").await?.prefix("east:");
/// assert_eq!(east.key("jobs"), b"east:jobs");
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct Site {
    name: String,
    client: Client,
    prefix: String,
    healthy: Arc<AtomicBool>,
}

impl Site {
    /// A site at `config`, which need not be up. Its client is `lazy` and has `fail_fast`, so that
    /// work leaves a dead site at once.
    ///
    /// # Errors
    ///
    /// When the settings are malformed.
    pub async fn connect(name: impl Into<String>, config: impl IntoConfig) -> Result<Self> {
        let config = config.into_config()?.lazy(true).fail_fast(true);
        Ok(Self::new(name, &Client::connect(config).await?))
    }

    /// A site on a client that you have. Unless that has `fail_fast`, work that meets the start of
    /// an outage waits for the client's timeout before it moves.
    pub fn new(name: impl Into<String>, client: &Client) -> Self {
        Self {
            name: name.into(),
            client: client.clone(),
            prefix: String::new(),
            healthy: Arc::default(),
        }
    }

    /// Sets what [`key`](Self::key) puts in front.
    #[must_use]
    pub fn prefix(self, prefix: impl Into<String>) -> Self {
        Self { prefix: prefix.into(), ..self }
    }

    /// `key` with this site's prefix.
    pub fn key(&self, key: impl AsRef<[u8]>) -> Vec<u8> {
        [self.prefix.as_bytes(), key.as_ref()].concat()
    }

    /// The name that it was given.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its client, for work that belongs to this site alone.
    pub fn client(&self) -> &Client {
        &self.client
    }

    /// Whether it is being given work.
    pub fn is_healthy(&self) -> bool {
        self.healthy.load(Relaxed)
    }
}

/// Sends each piece of work to one healthy site among several independent deployments.
///
/// Work moves to another site only when it is certain not to have run, unless you ask for
/// [`at_least_once`](Self::at_least_once). Clones share their sites and their turn.
///
/// ```no_run
/// # async fn run() -> keyway::Result<()> {
/// use keyway::{cmd, patterns::{Balancer, Site}};
///
/// let east = Site::connect("east", "redis://127.0.0.1:6379").await?.prefix("east:");
/// let west = Site::connect("west", "redis://127.0.0.1:6380").await?.prefix("west:");
/// let sites = Balancer::round_robin([east, west]).await?;
///
/// let (site, queued) = sites.send(|site| cmd::lpush(site.key("jobs"), ["resize 7"])).await?;
/// println!("{} has {queued} jobs", site.name());
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Balancer {
    shared: Arc<Sites>,
    at_least_once: bool,
    wait: Duration,
}

struct Sites {
    sites: Vec<Site>,
    /// Absent in priority order.
    turn: Option<AtomicUsize>,
    _probes: JoinSet<()>,
}

impl Balancer {
    /// A balancer whose healthy sites take turns. It returns once each site has been probed, which
    /// takes up to a second, and does not need any to be up.
    ///
    /// # Errors
    ///
    /// When `sites` is empty.
    pub async fn round_robin(sites: impl IntoIterator<Item = Site>) -> Result<Self> {
        Self::start(sites.into_iter().collect(), Some(AtomicUsize::new(0))).await
    }

    /// Like [`round_robin`](Self::round_robin), but the first healthy site gets all the work.
    ///
    /// # Errors
    ///
    /// When `sites` is empty.
    pub async fn priority(sites: impl IntoIterator<Item = Site>) -> Result<Self> {
        Self::start(sites.into_iter().collect(), None).await
    }

    async fn start(sites: Vec<Site>, turn: Option<AtomicUsize>) -> Result<Self> {
        if sites.is_empty() {
            return Err(Error::new(ErrorKind::Config, "a balancer needs at least one site"));
        }
        let problems = join_all(sites.iter().map(|site| check(&site.client))).await;
        let mut probes = JoinSet::new();
        for (site, problem) in sites.iter().zip(problems) {
            let Site { name, client, healthy, .. } = site;
            let (name, client, healthy) = (name.clone(), client.clone(), healthy.clone());
            // So that a site that starts down is logged.
            healthy.store(true, Relaxed);
            record(&name, &healthy, problem.as_ref());
            probes.spawn(async move {
                loop {
                    sleep(PROBE_INTERVAL).await;
                    record(&name, &healthy, check(&client).await.as_ref());
                }
            });
        }
        let shared = Arc::new(Sites { sites, turn, _probes: probes });
        Ok(Self { shared, at_least_once: false, wait: Duration::from_secs(5) })
    }

    /// A handle that also moves work whose outcome is unknown, which may then run more than once.
    #[must_use]
    pub fn at_least_once(&self) -> Self {
        Self { at_least_once: true, ..self.clone() }
    }

    /// A handle that looks this long for a site that takes the work. The default is 5 s. Every
    /// healthy site is tried at least once, each within its own client's timeout.
    #[must_use]
    pub fn wait(&self, wait: Duration) -> Self {
        Self { wait, ..self.clone() }
    }

    /// The sites, in the order in which they were given.
    pub fn sites(&self) -> &[Site] {
        &self.shared.sites
    }

    /// Runs the command that `command` builds for a site, and gives that site and the reply.
    ///
    /// # Errors
    ///
    /// The command's own, or the last site's when none took it. The outcome is
    /// [`NotApplied`](Outcome::NotApplied) only if it ran nowhere.
    pub async fn send<R, Kind>(
        &self,
        mut command: impl FnMut(&Site) -> Command<R, Kind>,
    ) -> Result<(&Site, R)> {
        self.place(|site| site.client.send(command(site)).into_future()).await
    }

    /// Like [`send`](Self::send), for commands that run together in a
    /// [transaction](Client::transaction) on one site.
    ///
    /// # Errors
    ///
    /// As [`send`](Self::send).
    pub async fn transaction<C: Commands>(
        &self,
        mut commands: impl FnMut(&Site) -> C,
    ) -> Result<(&Site, C::Replies)> {
        self.place(|site| site.client.transaction(commands(site))).await
    }

    async fn place<'a, R, F: Future<Output = Result<R>>>(
        &'a self,
        mut attempt: impl FnMut(&'a Site) -> F,
    ) -> Result<(&'a Site, R)> {
        let started = Instant::now();
        let (mut unknown, mut last, mut failures) = (None, None, 0_u32);
        loop {
            for site in self.candidates().into_iter().filter(|site| site.is_healthy()) {
                let error = match attempt(site).await {
                    Ok(reply) => return Ok((site, reply)),
                    Err(error) => error,
                };
                let site_failed = error.is_transient() || error.kind() == ErrorKind::Closed;
                // A full site stays in use for the work that frees memory, as long as the work
                // that it refuses can move on.
                let is_full =
                    is_out_of_memory(error.message()) && error.outcome() == Outcome::NotApplied;
                if site_failed && !is_full {
                    record(&site.name, &site.healthy, Some(&error));
                }
                match error.outcome() {
                    Outcome::NotApplied if site_failed => last = Some(error),
                    Outcome::NotApplied => return Err(unknown.unwrap_or(error)),
                    Outcome::Unknown if site_failed && self.at_least_once => unknown = Some(error),
                    _ => return Err(error),
                }
            }
            if started.elapsed() >= self.wait {
                let none =
                    || Error::new(ErrorKind::Unavailable, "no site of the balancer is healthy");
                return Err(unknown.or(last).unwrap_or_else(none));
            }
            failures = failures.saturating_add(last.is_some().into());
            sleep(BACKOFF.pause(failures).min(self.wait.saturating_sub(started.elapsed()))).await;
        }
    }

    /// Turns are counted among the healthy, or the site after a dead one would get a double share.
    fn candidates(&self) -> SmallVec<[&Site; 4]> {
        let mut sites: SmallVec<_> = self.sites().iter().filter(|site| site.is_healthy()).collect();
        if let Some(turn) = &self.shared.turn
            && let Some(first) = turn.fetch_add(1, Relaxed).checked_rem(sites.len())
        {
            sites.rotate_left(first);
        }
        sites
    }
}

/// Why a site is not ready, if it is not.
async fn check(client: &Client) -> Option<Error> {
    let silent = |_| Err(Error::new(ErrorKind::Timeout, "no answer to a probe"));
    timeout(PROBE_TIMEOUT, client.ready()).await.unwrap_or_else(silent).err()
}

fn record(site: &str, healthy: &AtomicBool, problem: Option<&Error>) {
    match (healthy.swap(problem.is_none(), Relaxed), problem) {
        (true, Some(error)) => tracing::warn!(site, %error, "a balancer skips a site"),
        (false, None) => tracing::info!(site, "a balancer uses a site again"),
        _ => {}
    }
}

impl fmt::Debug for Balancer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Balancer");
        fields.field("sites", &self.sites()).field("at_least_once", &self.at_least_once).finish()
    }
}
