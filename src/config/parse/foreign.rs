//! Options of StackExchange.Redis, CSRedis and redis-py that are more than another name for one of
//! keyway's. One that only tunes those clients is ignored. One that would change which data is
//! touched, or how safely, is refused.

use super::draft::Setting;
use super::value::{Dialect, OptionValue, Parsed, same_word};

const NO_BYPASS: &str = "cannot turn verification off; trust the server's certificate with \
                         `tls_ca_file`, and name it with `tls_server_name`";

/// Ignored options are not compared when repeated, so they share this first name.
pub(super) const IGNORED: &str = "allowAdmin";

pub(super) const SETTINGS: &[Setting] = &[
    (&["abortConnect"], |draft, value| value.flag().map(|abort| draft.lazy = Some(!abort))),
    (&["syncTimeout"], |draft, value| {
        value.duration_in(Some("ms")).map(|time| draft.sync_timeout = Some(time))
    }),
    (&["socket_timeout"], |draft, value| {
        value.duration_in(Some("s")).map(|time| draft.timeout = Some(time))
    }),
    (&["socket_connect_timeout"], |draft, value| {
        value.duration_in(Some("s")).map(|time| draft.connect_timeout = Some(time))
    }),
    (&["proxy"], |_, value| {
        let words = [("none", ()), ("twemproxy", ()), ("envoyproxy", ())];
        value.one_of(&words, "takes None, Twemproxy or Envoyproxy")
    }),
    (&["ssl_cert_reqs"], |_, value| {
        value.one_of(&[("required", ()), ("cert_required", ())], NO_BYPASS)
    }),
    (&["skip_verify", "insecure"], |_, value| only_off(value, NO_BYPASS)),
    (&["checkCertificateRevocation"], |_, value| {
        only_off(
            value,
            "needs a rustls configuration with revocation lists; see `Tls::from_rustls`",
        )
    }),
    (&["prefix", "channelPrefix"], |_, value| match value.raw {
        "" => Ok(()),
        _ => Err("is not supported: keyway sends keys and channels as they are given"),
    }),
    (
        &[
            IGNORED,
            "asyncPipeline",
            "autoDispose",
            "configChannel",
            "configCheckSeconds",
            "connectRetry",
            "decode_responses",
            "health_check_interval",
            "highIntegrity",
            "idleTimeout",
            "preheat",
            "resolveDns",
            "responseTimeout",
            "retry_on_timeout",
            "setlib",
            "sslProtocols",
            "testcluster",
            "tieBreaker",
            "tryit",
            "version",
            "writeBuffer",
        ],
        |_, _| Ok(()),
    ),
];

/// The .NET meaning of a name that keyway uses for something else.
pub(super) fn homonym(name: &str, value: OptionValue<'_>) -> Option<&'static Setting> {
    const PING: Setting = (&["ping_interval"], |draft, value| {
        value.duration_in(Some("s")).map(|time| draft.config.ping_interval = time)
    });
    const NOTHING: Setting = (&[IGNORED], |_, _| Ok(()));
    let number = value.number::<i32>().ok().filter(|_| value.dialect == Dialect::DotNet)?;
    if same_word(name, "keepAlive") {
        return Some(if number > 0 { &PING } else { &NOTHING });
    }
    // CSRedis counts connections that serve one command at a time.
    name.eq_ignore_ascii_case("poolsize").then_some(&NOTHING)
}

fn only_off(value: OptionValue<'_>, refusal: &'static str) -> Parsed<()> {
    if value.flag()? { Err(refusal) } else { Ok(()) }
}
