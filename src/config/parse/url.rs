//! The URL forms: `scheme://[user:password@]host:port,host:port/path?options`.
//!
//! A list of hosts and an unescaped password are not valid in a URL, so no URL parser takes them.

use percent_encoding::percent_decode_str;

use super::Endpoint;
use super::draft::Draft;
use super::options::{nearest, set, valueless};
use super::value::Dialect;
use crate::config::validate::invalid;
use crate::{Address, Error, Result};

const ESCAPE: &str = "if the user name or password holds `/`, `?` or `#`, write them as %2F, %3F \
                      and %23 (and `%` as %25), or pass the raw text to `Config::password`";

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Servers,
    Sentinels,
    Socket,
}

/// The scheme and what follows its slashes, if `text` has one.
pub(super) fn split_scheme(text: &str) -> Option<(&str, &str)> {
    let (scheme, rest) = text.split_once(':')?;
    let word = scheme.bytes().all(|c| c.is_ascii_alphanumeric() || b"+-".contains(&c));
    let rest = rest.strip_prefix("//").or(rest.starts_with('/').then_some(rest))?;
    word.then_some((scheme, rest))
}

pub(super) fn read(draft: &mut Draft, scheme: &str, rest: &str) -> Result<()> {
    let (kind, tls) = meaning(scheme)?;
    if tls {
        draft.config.tls.get_or_insert_default();
    }
    // As in any URL, these are no part of it. A secret that is read from a file often ends in one.
    let rest = rest.replace(['\t', '\r', '\n'], "");
    let (authority, tail) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
    read_parts(draft, kind, authority, tail).map_err(|error| {
        // An `@` past the hosts suggests a password cut short, whose rest the error might name.
        if tail.contains('@') { malformed() } else { error }
    })
}

fn meaning(scheme: &str) -> Result<(Kind, bool)> {
    let scheme = scheme.to_ascii_lowercase();
    let (product, suffix) = scheme.split_once(['+', '-']).unwrap_or((&scheme, ""));
    let tls = matches!(product, "rediss" | "valkeys");
    let known = tls || matches!(product, "redis" | "valkey");
    match suffix {
        "" if product == "unix" => Ok((Kind::Socket, false)),
        "" | "cluster" if known => Ok((Kind::Servers, tls)),
        "sentinel" if known => Ok((Kind::Sentinels, tls)),
        "unix" | "socket" if known => Ok((Kind::Socket, tls)),
        _ => {
            let usual = ["redis", "rediss", "valkey", "valkeys", "redis+sentinel", "unix"];
            let hint = nearest(&scheme, usual).map(|near| format!(" (did you mean `{near}`?)"));
            let (hint, usual) = (hint.unwrap_or_default(), usual.join(", "));
            Err(invalid(format!("unknown URL scheme{hint}; the schemes are {usual}")))
        }
    }
}

fn read_parts(draft: &mut Draft, kind: Kind, authority: &str, tail: &str) -> Result<()> {
    let (userinfo, hosts) = authority.rsplit_once('@').unwrap_or(("", authority));
    let (tail, fragment) = split_off(tail, '#');
    let (path, query) = split_off(tail, '?');
    if path.contains('@') && kind != Kind::Socket {
        return Err(malformed());
    }
    let (username, password) = split_off(userinfo, ':');
    if !username.is_empty() {
        set(draft, "username", &decode(username)?, Dialect::Url)?;
    }
    if let Some(password) = password.filter(|_| userinfo != ":") {
        set(draft, "password", &decode(password)?, Dialect::Url)?;
    }

    let query = query.unwrap_or_default();
    // Not form decoding, which would turn the `+` of a base64 password into a space.
    for option in query.split('&').filter(|option| !option.is_empty()) {
        let (name, value) = option.split_once('=').ok_or_else(|| valueless(option))?;
        set(draft, &decode(name)?, &decode(value)?, Dialect::Url)?;
    }
    match fragment {
        // Lettuce puts the service's name here.
        Some(name) if kind == Kind::Sentinels && !name.contains('@') && !query.contains("pass") => {
            set(draft, "sentinel_service", &decode(name)?, Dialect::Url)?;
        }
        // redis-rs turns verification off this way.
        Some("insecure") => set(draft, "insecure", "true", Dialect::Url)?,
        Some(_) => return Err(malformed()),
        None => {}
    }

    if kind == Kind::Socket {
        let hosts = if hosts == "localhost" { "" } else { hosts };
        let path = decode(&format!("{hosts}{path}"))?;
        if path.is_empty() || hosts.contains(':') {
            return Err(invalid("a socket's URL needs its path, as in unix:///run/redis.sock"));
        }
        draft.seeds.push(Endpoint::Whole(Address::unix(path)));
        return Ok(());
    }
    draft.seeds.extend(Endpoint::parse_list(hosts)?);
    read_path(draft, kind, path)
}

fn read_path(draft: &mut Draft, kind: Kind, path: &str) -> Result<()> {
    let mut segments = path.split('/').filter(|segment| !segment.is_empty());
    if kind == Kind::Sentinels {
        draft.config.sentinel.get_or_insert_default();
        // With the service named elsewhere, a number is the database.
        let is_number = segments.clone().next().is_some_and(|first| first.parse::<u32>().is_ok());
        if !(is_number && draft.seen.contains_key("sentinel_service"))
            && let Some(service) = segments.next()
        {
            set(draft, "sentinel_service", &decode(service)?, Dialect::Url)?;
        }
    }
    match (segments.next(), segments.next()) {
        (None, _) => Ok(()),
        (Some(database), None) => set(draft, "database", &decode(database)?, Dialect::Url),
        _ => Err(invalid("the URL's path is too long; several servers go in one URL, as a:1,b:2")),
    }
}

fn split_off(text: &str, separator: char) -> (&str, Option<&str>) {
    text.split_once(separator).map_or((text, None), |(before, after)| (before, Some(after)))
}

fn decode(text: &str) -> Result<String> {
    let decoded = percent_decode_str(text).decode_utf8();
    decoded.map(String::from).map_err(|_| invalid("an escape is not UTF-8; write `%` as %25"))
}

fn malformed() -> Error {
    invalid(format!("the URL is malformed; {ESCAPE}"))
}
