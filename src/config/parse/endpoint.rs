//! One server's address as people write it.

use std::collections::HashSet;
use std::net::Ipv6Addr;
use std::str::FromStr;

use crate::config::validate::invalid;
use crate::{Address, Error, Result};

pub(super) enum Endpoint {
    Whole(Address),
    /// A host whose port is left to the default.
    Host(String),
}

impl Endpoint {
    pub(super) fn parse(text: &str) -> Result<Self> {
        let text = text.trim();
        // StackExchange.Redis marks a socket's path with `!`.
        if let Some(path) = text.strip_prefix('!').or(text.starts_with('/').then_some(text)) {
            return Ok(Self::Whole(Address::unix(path)));
        }
        if text.parse::<Ipv6Addr>().is_ok() {
            return Ok(Self::Host(text.to_owned()));
        }
        let (host, port) = match text.rsplit_once(':') {
            Some((host, port)) if !text.ends_with(']') => (host.trim(), Some(port.trim())),
            _ => (text, None),
        };
        let port = port.map(|port| {
            let port = port.parse().ok().filter(|port| *port != 0);
            port.ok_or_else(|| invalid("a port must be a number from 1 to 65535"))
        });
        let port = port.transpose()?;
        let host = if host.is_empty() && port.is_some() { "localhost" } else { host };
        let is_usable = match host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
            Some(ip) => ip.parse::<Ipv6Addr>().is_ok(),
            None => {
                !host.is_empty()
                    && host.bytes().all(|c| c.is_ascii_alphanumeric() || b"-_.".contains(&c))
            }
        };
        if !is_usable {
            return Err(invalid(
                "an address must be written `host`, `host:port` or `[IPv6]:port`, in ASCII",
            ));
        }
        Ok(match port {
            Some(port) => Self::Whole(Address::tcp(host, port)),
            None => Self::Host(host.to_owned()),
        })
    }

    pub(super) fn parse_list(text: &str) -> Result<Vec<Self>> {
        text.split([',', ';']).filter(|item| !item.trim().is_empty()).map(Self::parse).collect()
    }

    fn or_port(self, port: u16) -> Address {
        match self {
            Self::Whole(address) => address,
            Self::Host(host) => Address::tcp(&host, port),
        }
    }
}

/// The distinct addresses, in order.
pub(super) fn resolve(endpoints: Vec<Endpoint>, port: u16) -> Vec<Address> {
    let mut seen = HashSet::new();
    let addresses = endpoints.into_iter().map(|endpoint| endpoint.or_port(port));
    addresses.filter(|address| seen.insert(address.clone())).collect()
}

/// Reads `host`, `host:port`, `[IPv6]:port` or a socket's absolute path. The default port is 6379.
impl FromStr for Address {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Ok(Endpoint::parse(text)?.or_port(6379))
    }
}
