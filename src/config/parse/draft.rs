//! A `Config` while it is being read.

use std::collections::HashMap;
use std::time::Duration;

use super::endpoint;
use super::endpoint::Endpoint;
use super::value::{Dialect, OptionValue, Parsed};
use crate::config::settings::Config;
use crate::config::validate::invalid;
use crate::{IntoConfig, Result};

/// An option's names, its own first, and what it does.
pub(super) type Setting = (&'static [&'static str], fn(&mut Draft, OptionValue<'_>) -> Parsed<()>);

/// A `Config` being read. Ports wait until the end, since their default depends on the options.
pub(crate) struct Draft {
    pub(super) config: Config,
    pub(super) seeds: Vec<Endpoint>,
    pub(super) replicas: Vec<Endpoint>,
    /// The value of each option so far, to refuse a second that differs.
    pub(super) seen: HashMap<&'static str, String>,
    pub(super) dialect: Dialect,
    pub(super) tls_refused: bool,
    /// StackExchange.Redis's `syncTimeout`, which `asyncTimeout` overrides.
    pub(super) sync_timeout: Option<Duration>,
    /// Settings as other clients' options give them, which must agree with keyway's own.
    pub(super) timeout: Option<Duration>,
    pub(super) connect_timeout: Option<Duration>,
    pub(super) lazy: Option<bool>,
}

impl Draft {
    pub(crate) fn new() -> Self {
        Self {
            config: Config::new([]),
            seeds: Vec::new(),
            replicas: Vec::new(),
            seen: HashMap::new(),
            dialect: Dialect::Url,
            tls_refused: false,
            sync_timeout: None,
            timeout: None,
            connect_timeout: None,
            lazy: None,
        }
    }

    pub(crate) fn finish(mut self) -> Result<Config> {
        if self.tls_refused && self.config.tls.is_some() {
            return Err(invalid("`tls=false` contradicts the scheme or another TLS option"));
        }
        if let Some(timeout) = self.sync_timeout.filter(|_| !self.seen.contains_key("timeout")) {
            self.config.timeout = timeout;
        }
        let (config, seen) = (&mut self.config, &self.seen);
        agree(seen, ["timeout", "socket_timeout"], &mut config.timeout, self.timeout)?;
        let names = ["connect_timeout", "socket_connect_timeout"];
        agree(seen, names, &mut config.connect_timeout, self.connect_timeout)?;
        agree(seen, ["lazy", "abortConnect"], &mut config.lazy, self.lazy)?;
        let tls_port = self.dialect == Dialect::DotNet && self.config.tls.is_some();
        let data_port = if tls_port { 6380 } else { 6379 };
        let seed_port = if self.config.sentinel.is_some() { 26379 } else { data_port };
        self.config.seeds = endpoint::resolve(self.seeds, seed_port);
        self.config.replicas = endpoint::resolve(self.replicas, data_port);
        self.config.into_config()
    }
}

/// Gives `setting` the `value` of another client's option, unless keyway's own says otherwise.
fn agree<T: PartialEq>(
    seen: &HashMap<&'static str, String>,
    [own, other]: [&str; 2],
    setting: &mut T,
    value: Option<T>,
) -> Result<()> {
    let Some(value) = value else { return Ok(()) };
    if seen.contains_key(own) && *setting != value {
        return Err(invalid(format!("options `{own}` and `{other}` contradict each other")));
    }
    *setting = value;
    Ok(())
}
