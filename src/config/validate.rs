//! Refuses settings that cannot work. Code that holds a checked `Config` may add any of its
//! durations to an `Instant`, and allocate or divide by any of its sizes.

use std::borrow::Cow;
use std::time::Duration;

use super::{Config, Tls};
use crate::{Address, Error, ErrorKind, Result};

const SHORTEST: Duration = Duration::from_millis(1);
const LONGEST: Duration = Duration::from_secs(365 * 24 * 60 * 60);

pub(crate) fn validate(config: &Config) -> Result<()> {
    validate_ranges(config)?;
    validate_places(config)?;
    config.tls.as_ref().map_or(Ok(()), validate_tls)?;
    require(
        config.client_name.iter().flat_map(|name| name.bytes()).all(|c| c.is_ascii_graphic()),
        "`client_name` must be printable ASCII without spaces, or servers refuse it",
    )
}

fn validate_ranges(config: &Config) -> Result<()> {
    for (name, value) in [
        ("timeout", config.timeout),
        ("connect_timeout", config.connect_timeout),
        ("stall_timeout", config.stall_timeout),
        ("watchdog", config.watchdog),
        ("ping_interval", config.ping_interval),
        ("max_lag", config.max_lag),
        ("scan_interval", config.scan_interval),
    ] {
        if !(SHORTEST..=LONGEST).contains(&value) {
            return Err(invalid(format!("`{name}` must be between 1 ms and 365 days")));
        }
    }
    for (name, value, most) in [
        ("pool_size", config.pool_size, 1024),
        ("max_leases", config.max_leases, 1 << 20),
        ("max_queued_bytes", config.max_queued_bytes, usize::MAX),
        ("max_string_bytes", config.limits.string, usize::MAX),
        ("max_reply_bytes", config.limits.reply, usize::MAX),
        ("max_depth", config.limits.depth, 1024),
    ] {
        if value == 0 {
            return Err(invalid(format!("`{name}` must be at least 1")));
        }
        if value > most {
            return Err(invalid(format!("`{name}` must be at most {most}")));
        }
    }
    Ok(())
}

fn validate_places(config: &Config) -> Result<()> {
    require(!config.seeds.is_empty(), "no server address is given")?;
    let addresses = || config.seeds.iter().chain(&config.replicas);
    require(
        addresses().all(|address| address.host() != Some("") && address.port() != Some(0)),
        "an address needs a host and a port from 1 to 65535",
    )?;
    require(
        config.tls.is_none() || addresses().filter_map(Address::path).next().is_none(),
        "TLS cannot be used over a Unix socket",
    )?;
    if let Some(sentinel) = &config.sentinel {
        require(
            !sentinel.service.is_empty(),
            "Sentinel needs the service's name, as in redis+sentinel://host:26379/mymaster",
        )?;
    }
    require(
        !config.direct
            || (config.seeds.len() == 1 && config.replicas.is_empty() && config.sentinel.is_none()),
        "`direct` talks to one server, so it takes one address, no `replicas` and no Sentinel",
    )
}

fn validate_tls(tls: &Tls) -> Result<()> {
    require(
        cfg!(feature = "tls"),
        "TLS was asked for, but keyway was built without its `tls` feature; \
             enable it in Cargo.toml",
    )?;
    #[cfg(feature = "tls")]
    require(
        tls.custom.is_none() || (tls.roots.is_empty() && tls.certificate.is_none()),
        "a rustls configuration brings its own roots and client certificate",
    )?;
    require(
        tls.certificate.is_some() == tls.key.is_some(),
        "a client certificate needs both `tls_cert_file` and `tls_key_file`",
    )
}

pub(super) fn invalid(message: impl Into<Cow<'static, str>>) -> Error {
    Error::new(ErrorKind::Config, message)
}

fn require(holds: bool, message: &'static str) -> Result<()> {
    if holds { Ok(()) } else { Err(invalid(message)) }
}

/// A [`Config`], or a connection string that parses into one.
///
/// ```
/// use keyway::IntoConfig;
///
/// assert!("redis://127.0.0.1?timeout=300ms".into_config().is_ok());
/// assert!("redis://127.0.0.1?timeuot=300ms".into_config().is_err());
/// ```
pub trait IntoConfig {
    /// The checked settings.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Config`] for a malformed string or a setting out of range.
    fn into_config(self) -> Result<Config>;
}

impl IntoConfig for Config {
    fn into_config(self) -> Result<Config> {
        validate(&self)?;
        Ok(self)
    }
}

impl IntoConfig for &Config {
    fn into_config(self) -> Result<Config> {
        self.clone().into_config()
    }
}

impl<Text: AsRef<str>> IntoConfig for Text {
    fn into_config(self) -> Result<Config> {
        self.as_ref().parse()
    }
}
