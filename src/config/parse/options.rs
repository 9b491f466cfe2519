//! keyway's own options, and how a name is looked up.

use super::draft::{Draft, Setting};
use super::value::{Dialect, OptionValue, Parsed, letters, same_word};
use super::{Endpoint, foreign};
use crate::config::tls::Pem;
use crate::config::validate::invalid;
use crate::config::{Consistency, Credentials, Login, Protocol, ReadFrom, Tls};
use crate::{Error, Result};

/// The action of an option that fills one field of the `Config`.
macro_rules! field {
    ($($field:ident).+ = $parser:ident) => {
        |draft, value| value.$parser().map(|value| draft.config.$($field).+ = value.into())
    };
}

const OWN: &[Setting] = &[
    (&["seeds", "node", "addr"], |draft, value| endpoints(&mut draft.seeds, value)),
    (&["replicas", "replica"], |draft, value| endpoints(&mut draft.replicas, value)),
    (&["direct"], field!(direct = flag)),
    (&["username", "user"], |draft, value| username(&mut draft.config.login, value)),
    (&["password", "pass"], |draft, value| password(&mut draft.config.login, value)),
    (
        &[
            "sentinel_service",
            "serviceName",
            "sentinelServiceName",
            "sentinelMasterId",
            "master_name",
        ],
        |draft, value| {
            value.text().map(|name| draft.config.sentinel.get_or_insert_default().service = name)
        },
    ),
    (&["sentinel_username", "sentinel_user"], |draft, value| username(sentinel(draft), value)),
    (&["sentinel_password"], |draft, value| password(sentinel(draft), value)),
    (&["tls", "ssl"], |draft, value| {
        draft.tls_refused = !value.flag()?;
        if !draft.tls_refused {
            tls(draft);
        }
        Ok(())
    }),
    (&["tls_ca_file", "ssl_ca_certs"], |draft, value| {
        file(value).map(|file| tls(draft).roots = vec![file])
    }),
    (&["tls_cert_file", "ssl_certfile"], |draft, value| {
        file(value).map(|file| tls(draft).certificate = Some(file))
    }),
    (&["tls_key_file", "ssl_keyfile"], |draft, value| {
        file(value).map(|file| tls(draft).key = Some(file))
    }),
    (&["tls_server_name", "sslHost"], |draft, value| {
        value.text().map(|name| tls(draft).server_name = Some(name))
    }),
    (&["database", "db", "defaultDatabase"], |draft, value| {
        value.number().map(|database| draft.config.database = database)
    }),
    (&["protocol"], |draft, value| {
        use Protocol::{Resp2, Resp3};
        let words = [("2", Resp2), ("resp2", Resp2), ("3", Resp3), ("resp3", Resp3)];
        value.one_of(&words, "takes 2 or 3").map(|protocol| draft.config.protocol = protocol)
    }),
    (&["client_name", "name"], field!(client_name = text)),
    (&["timeout", "asyncTimeout"], field!(timeout = duration)),
    (&["connect_timeout", "dial_timeout"], field!(connect_timeout = duration)),
    (&["stall_timeout"], field!(stall_timeout = duration)),
    (&["watchdog"], field!(watchdog = duration)),
    (&["ping_interval"], field!(ping_interval = duration)),
    (&["keepalive", "socket_keepalive"], field!(keepalive = flag)),
    (&["pool_size"], |draft, value| value.number().map(|size| draft.config.pool_size = size)),
    (&["max_leases"], |draft, value| value.number().map(|most| draft.config.max_leases = most)),
    (&["max_queued_bytes"], field!(max_queued_bytes = size)),
    (&["max_string_bytes"], field!(limits.string = size)),
    (&["max_reply_bytes"], field!(limits.reply = size)),
    (&["max_depth"], |draft, value| value.number().map(|most| draft.config.limits.depth = most)),
    (&["read_from"], |draft, value| {
        use ReadFrom::{Nearest, Primary, Replica};
        let words = [
            ("primary", Primary),
            ("master", Primary),
            ("replica", Replica),
            ("replicas", Replica),
            ("nearest", Nearest),
        ];
        let choice = value.one_of(&words, "takes primary, replica or nearest");
        choice.map(|choice| draft.config.read_from = Some(choice))
    }),
    (&["consistency"], |draft, value| {
        let words = [("own_writes", Consistency::OwnWrites), ("eventual", Consistency::Eventual)];
        let choice = value.one_of(&words, "takes own_writes or eventual");
        choice.map(|choice| draft.config.consistency = choice)
    }),
    (&["zone"], field!(zone = text)),
    (&["max_lag"], field!(max_lag = duration)),
    (&["read_chained"], field!(read_chained = flag)),
    (&["scan_interval"], field!(scan_interval = duration)),
    (&["lazy"], field!(lazy = flag)),
    (&["fail_fast"], field!(fail_fast = flag)),
    (&["spans"], field!(spans = flag)),
];

fn endpoints(list: &mut Vec<Endpoint>, value: OptionValue<'_>) -> Parsed<()> {
    let more = Endpoint::parse_list(value.raw).map_err(|_| "takes addresses such as a:1,b:2");
    more.map(|more| list.extend(more))
}

fn username(login: &mut Login, value: OptionValue<'_>) -> Parsed<()> {
    login.set_username(value.raw.to_owned());
    Ok(())
}

fn password(login: &mut Login, value: OptionValue<'_>) -> Parsed<()> {
    login.set(Credentials::password(value.raw));
    Ok(())
}

fn sentinel(draft: &mut Draft) -> &mut Login {
    &mut draft.config.sentinel.get_or_insert_default().login
}

fn tls(draft: &mut Draft) -> &mut Tls {
    draft.config.tls.get_or_insert_default()
}

fn file(value: OptionValue<'_>) -> Parsed<Pem> {
    value.text().map(|path| Pem::File(path.into()))
}

pub(crate) fn set(draft: &mut Draft, name: &str, raw: &str, dialect: Dialect) -> Result<()> {
    let name = name.trim();
    let value = OptionValue { raw, dialect };
    let (names, apply) =
        foreign::homonym(name, value).or_else(|| find(name)).ok_or_else(|| unknown(name, raw))?;
    if !matches!(names[0], "seeds" | "replicas" | foreign::IGNORED)
        && let Some(earlier) = draft.seen.insert(names[0], raw.to_owned())
        && earlier != raw
        && (is_case_sensitive(names[0]) || !earlier.eq_ignore_ascii_case(raw))
    {
        return Err(invalid(format!(
            "option `{name}` is given twice with different values; one applies to every node"
        )));
    }
    apply(draft, value).map_err(|expected| invalid(format!("option `{name}` {expected}")))
}

/// The error for an option without its `=`.
pub(super) fn valueless(text: &str) -> Error {
    match find(text).map(|(names, _)| names[0]).or_else(|| nearest(text, all_names())) {
        Some(name) => invalid(format!("an option has no value; did you mean `{name}=…`?")),
        None => invalid("an option is not written `name=value`; write `&` in a value as %26"),
    }
}

/// Whether two values of the option that differ only in letter case mean different things.
fn is_case_sensitive(option: &str) -> bool {
    let endings = ["password", "username", "_service", "_file", "client_name", "zone"];
    endings.iter().any(|ending| option.ends_with(ending))
}

fn settings() -> impl Iterator<Item = &'static Setting> {
    OWN.iter().chain(foreign::SETTINGS)
}

fn all_names() -> impl Iterator<Item = &'static str> {
    settings().flat_map(|(names, _)| names.iter().copied())
}

fn find(name: &str) -> Option<&'static Setting> {
    settings().find(|(names, _)| names.iter().any(|known| same_word(known, name)))
}

pub(super) fn is_known(name: &str) -> bool {
    find(name).is_some()
}

pub(super) fn is_secret(name: &str) -> bool {
    find(name).is_some_and(|(names, _)| names[0].ends_with("password"))
}

fn unknown(name: &str, value: &str) -> Error {
    let near = nearest(name, all_names());
    // What looks more like the tail of a password than like `someOption=value` is not repeated.
    let wordlike = name.len() <= 32
        && name.bytes().all(|c| c.is_ascii_alphabetic() || b"_-.$".contains(&c))
        && name.bytes().filter(u8::is_ascii_uppercase).count() <= 4
        && !value.trim_start_matches('=').is_empty();
    invalid(match near {
        Some(near) => format!("unknown option `{name}`; did you mean `{near}`?"),
        None if wordlike => format!("unknown option `{name}`"),
        None => "an option is unknown, and is not shown because it may be part of a password \
                 that holds a separator"
            .to_owned(),
    })
}

/// The candidate that `word` is most likely a slip for.
pub(super) fn nearest(
    word: &str,
    candidates: impl IntoIterator<Item = &'static str>,
) -> Option<&'static str> {
    let word: String = letters(word).take(40).collect();
    let distance = |known| strsim::osa_distance(&word, &letters(known).collect::<String>());
    let scored = candidates.into_iter().map(|known| (distance(known), known));
    let close = scored.filter(|(distance, known)| *distance <= known.len().div_ceil(4).min(3));
    close.min_by_key(|(distance, _)| *distance).map(|(_, known)| known)
}
