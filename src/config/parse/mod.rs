//! Connection strings. Each form is taken apart into addresses and named options, and one table
//! gives the options their meaning.
//!
//! An error may name an option but never quotes a value: a stray separator can put part of a
//! password anywhere.

mod dotnet;
mod endpoint;
mod foreign;
mod options;
#[cfg(test)]
mod tests;
mod url;
mod value;

use std::{collections::HashMap, str::FromStr, time::Duration};

use self::endpoint::Endpoint;
use super::{Config, IntoConfig, invalid};
use crate::{Error, Result};

/// Room for the seeds of the largest cluster.
const LONGEST: usize = 64 << 10;

impl FromStr for Config {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut draft = Draft::new();
        draft.read(text)?;
        draft.finish()
    }
}

/// The conventions that an option was written under.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Dialect {
    Url,
    /// A bare number is milliseconds, and TLS has a default port of its own.
    DotNet,
}

/// A `Config` being read. Ports wait until the end, since their default depends on the options.
pub(super) struct Draft {
    config: Config,
    seeds: Vec<Endpoint>,
    replicas: Vec<Endpoint>,
    /// The value of each option so far, to refuse a second that differs.
    seen: HashMap<&'static str, String>,
    dialect: Dialect,
    tls_refused: bool,
    /// StackExchange.Redis's `syncTimeout`, which `asyncTimeout` overrides.
    sync_timeout: Option<Duration>,
    /// Settings as other clients' options give them, which must agree with keyway's own.
    timeout: Option<Duration>,
    connect_timeout: Option<Duration>,
    lazy: Option<bool>,
}

impl Draft {
    pub(super) fn new() -> Self {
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

    /// Takes in a connection string of any form.
    pub(super) fn read(&mut self, text: &str) -> Result<()> {
        if text.len() > LONGEST {
            return Err(invalid("the connection string is longer than 64 KiB"));
        }
        let text = text.trim();
        // Some readers of .env files leave the quotes on.
        let unquote = |quote| text.strip_prefix(quote)?.strip_suffix(quote);
        let text = unquote('"').or_else(|| unquote('\'')).unwrap_or(text).trim();
        match url::split_scheme(text) {
            Some((scheme, rest)) => url::read(self, scheme, rest),
            None if dotnet::recognises(text) => dotnet::read(self, text),
            None => url::read(self, "redis", text),
        }
    }

    pub(super) fn finish(mut self) -> Result<Config> {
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
