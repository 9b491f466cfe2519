//! The addresses here are parsed, never dialled.

use std::time::Duration;

use crate::config::Login;
use crate::config::validate::validate;
use crate::{
    Address, Config, Consistency, Credentials, ErrorKind, IntoConfig, Limits, Protocol, ReadFrom,
};

const MARKER: &str = "s3cr3tMarker";

#[track_caller]
fn parse(text: &str) -> Config {
    text.parse().unwrap_or_else(|error| panic!("{text}: {error}"))
}

#[track_caller]
fn refusal(config: impl IntoConfig) -> String {
    let error = config.into_config().expect_err("the settings are wrong");
    assert_eq!(error.kind(), ErrorKind::Config);
    assert!(!format!("{error} {error:?}").to_lowercase().contains("s3cr3t"), "{error}");
    error.to_string()
}

fn seeds(config: &Config) -> String {
    config.seeds.iter().map(Address::to_string).collect::<Vec<_>>().join(" ")
}

fn login(config: &Config) -> (Option<&str>, Option<&str>) {
    match &config.login {
        Login::Fixed(fixed) => (fixed.username.as_deref(), fixed.password.as_deref()),
        _ => (None, None),
    }
}

#[test]
fn every_form_of_address_is_read() {
    for (text, expected, database) in [
        ("redis://a", "a:6379", 0),
        ("  REDIS://A:7000/3\n", "a:7000", 3),
        ("\"redis://a:1/\"", "a:1", 0),
        ("valkey://a:1,b:2, c ,a:1?db=4", "a:1 b:2 c:6379", 4),
        ("redis-cluster://a:1?node=b:2&node=c:3", "b:2 c:3 a:1", 0),
        ("redis://[::1]:7000,[2001:db8::1]/1", "[::1]:7000 [2001:db8::1]:6379", 1),
        ("redis://:7000", "localhost:7000", 0),
        ("my_host", "my_host:6379", 0),
        ("a:1,b:2", "a:1 b:2", 0),
        ("a:1;b:2", "a:1 b:2", 0),
        ("a:1|b:2", "a:1 b:2", 0),
        ("a:1/5?timeout=1s", "a:1", 5),
        ("::1", "[::1]:6379", 0),
        ("[::1]:1", "[::1]:1", 0),
        ("unix:///run/my%20redis.sock?db=2", "/run/my redis.sock", 2),
        ("unix:/run/r.sock", "/run/r.sock", 0),
        ("redis+unix://:pw@/run/r@1.sock", "/run/r@1.sock", 0),
        ("/run/r.sock", "/run/r.sock", 0),
        ("!/run/r.sock,defaultDatabase=1", "/run/r.sock", 1),
    ] {
        let config = parse(text);
        assert_eq!((seeds(&config).as_str(), config.database), (expected, database), "{text}");
        assert!(config.tls.is_none() && config.sentinel.is_none());
    }
}

#[test]
fn credentials_are_decoded_once_and_keep_their_symbols() {
    for (text, user, password) in [
        ("redis://:pw@a", None, Some("pw")),
        ("redis://app:pw@a", Some("app"), Some("pw")),
        ("redis://app:@a", Some("app"), Some("")),
        ("redis://word@a", Some("word"), None),
        ("redis://:@a", None, None),
        ("redis://:%23%2F%40%25%2B%3D%2541@a", None, Some("#/@%+=%41")),
        ("redis://:p@s:s+=,|%z@a", None, Some("p@s:s+=,|%z")),
        ("redis://app@a?password=a+b/c==", Some("app"), Some("a+b/c==")),
        ("app:p=w@a:1", Some("app"), Some("p=w")),
        ("a:1,user=app,password=#/@%41+=?", Some("app"), Some("#/@%41+=?")),
        ("a:1,password=x://y|z,name=n", None, Some("x://y|z")),
        ("password=p@w,a:1", None, Some("p@w")),
    ] {
        assert_eq!(login(&parse(text)), (user, password), "{text}");
    }
}

#[test]
fn every_sentinel_form_names_the_service_and_the_database() {
    for text in [
        "redis+sentinel://:pw@a,b:2/mymaster/3",
        "Valkey+Sentinel://:pw@a,b:2/mymaster?db=3",
        "redis-sentinel://:pw@a,b:2/3#mymaster",
        "redis-sentinel://:pw@a,b:2/3?sentinelServiceName=mymaster",
        "a,b:2,serviceName=mymaster,password=pw,defaultDatabase=3",
    ] {
        let config = parse(text);
        assert_eq!(seeds(&config), "a:26379 b:2", "{text}");
        assert_eq!((login(&config), config.database), ((None, Some("pw")), 3));
        assert_eq!(config.sentinel.unwrap().service, "mymaster");
    }
}

#[test]
fn sentinels_get_their_own_credentials_or_the_data_nodes_on_demand() {
    let own = parse("redis+sentinel://:data@a/m/2?sentinel_password=own").for_sentinels();
    assert_eq!((login(&own), own.login_on_demand, own.database), ((None, Some("own")), false, 0));
    let shared = parse("redis+sentinel://:data@a/m").for_sentinels();
    assert_eq!((login(&shared), shared.login_on_demand), ((None, Some("data")), true));
    validate(&own).and(validate(&parse("redis+sentinel://a,b/m").for_sentinels())).unwrap();
}

#[test]
fn the_dotnet_forms_are_read() {
    let config = parse(
        "a:1, b:2,Password=pw,ssl=False,abortConnect=false,connectTimeout=4000,syncTimeout=700,\
         keepAlive=60,allowAdmin=true,connectRetry=3,poolsize=50,",
    );
    assert_eq!((seeds(&config).as_str(), login(&config)), ("a:1 b:2", (None, Some("pw"))));
    let times = [config.connect_timeout, config.timeout, config.ping_interval];
    assert_eq!(times, [4000, 700, 60_000].map(Duration::from_millis));
    assert_eq!((config.lazy, config.pool_size), (true, 1));
    assert_eq!(parse("a,asyncTimeout=9,syncTimeout=1").timeout, Duration::from_millis(9));

    let piped = parse("a:1,password=p|w|b:2,password=p|w");
    assert_eq!((seeds(&piped).as_str(), login(&piped)), ("a:1 b:2", (None, Some("p|w"))));
}

#[test]
fn each_option_sets_what_its_builder_method_sets() {
    let ms = Duration::from_millis;
    let parsed = parse(
        "redis://a?replicas=r:1,s&db=1&protocol=2&client_name=n&timeout=1ms&Connect-Timeout=2MS\
         &stallTimeout=3ms&watchdog=4ms&ping_interval=1m30s&keepalive=no&pool_size=2&max_leases=3\
         &max_queued_bytes=1MiB&max_string_bytes=5&max_reply_bytes=6kb&max_depth=7&zone=z\
         &read_from=Nearest&consistency=eventual&max_lag=0.5s&read_chained=1&scan_interval=8ms\
         &lazy=TRUE&fail_fast=on&spans=yes",
    );
    let built = Config::new([Address::tcp("a", 6379)])
        .replicas([Address::tcp("r", 1), Address::tcp("s", 6379)])
        .database(1)
        .protocol(Protocol::Resp2)
        .client_name("n")
        .timeout(ms(1))
        .connect_timeout(ms(2))
        .stall_timeout(ms(3))
        .watchdog(ms(4))
        .ping_interval(ms(90_000))
        .keepalive(false)
        .pool_size(2)
        .max_leases(3)
        .max_queued_bytes(1 << 20)
        .limits(Limits { string: 5, reply: 6000, depth: 7 })
        .zone("z")
        .read_from(ReadFrom::Nearest)
        .consistency(Consistency::Eventual)
        .max_lag(ms(500))
        .read_chained(true)
        .scan_interval(ms(8))
        .lazy(true)
        .fail_fast(true)
        .spans(true);
    assert_eq!(format!("{parsed:#?}"), format!("{built:#?}"));
}

#[test]
fn a_mistake_is_named_and_no_secret_is_repeated() {
    for (text, expected) in [
        ("", "no server address"),
        ("redis://:*@", "no server address"),
        ("rediz://:*@a", "did you mean `redis`?"),
        ("redis://:*@a?timeuot=1s", "unknown option `timeuot`; did you mean `timeout`?"),
        ("a:1,pasword=*", "unknown option `pasword`; did you mean `password`?"),
        ("a:1,password=*,frobnicate=1", "unknown option `frobnicate`"),
        ("redis://a?timeout=*", "option `timeout` takes a time"),
        ("redis://a?timeout=5", "with a unit"),
        ("redis://a?read_from=*", "primary, replica or nearest"),
        ("redis://a?lazy", "did you mean `lazy=…`?"),
        ("redis://a/*", "`database` takes a whole number"),
        ("rediss://:*@a/#insecure", "cannot turn verification off"),
        ("redis://a/1?db=2", "given twice"),
        ("redis://a:*", "port must be a number"),
        ("redis://a:65536", "port must be a number"),
        ("redis://a b", "must be written"),
        ("redis://:*#*@a", "%23"),
        ("redis://:*/*@a", "%2F"),
        ("redis://u:1?*=*@a", "%3F"),
        ("redis://a?password=*#*", "%23"),
        ("redis://a?password=x&*", "%26"),
        ("redis://a?password=x&*=1", "part of a password"),
        ("redis://:%ff*@a", "%25"),
        ("a:1,password=x,*", "with a comma"),
        ("a:1,password=*|b:2,password=*2", "given twice"),
        ("a:1,prefix=app", "not supported"),
        ("redis://a?ssl_cert_reqs=none", "cannot turn verification off"),
        ("rediss://a?tls=false", "contradicts"),
        ("redis+sentinel://:*@a", "service's name"),
        ("redis://a?sentinel_password=*", "service's name"),
        ("unix://", "needs its path"),
        ("unix:///r.sock?tls=true", "Unix socket"),
        ("redis://a,b?direct=true", "one address"),
        ("redis://a?timeout=0s", "`timeout` must be between"),
        ("redis://a?watchdog=9999years", "`watchdog` must be between"),
        ("redis://a?pool_size=0", "`pool_size` must be at least 1"),
        ("redis://a?pool_size=99999999", "`pool_size` must be at most"),
        ("redis://a?name=two%20words", "without spaces"),
    ] {
        let message = refusal(text.replace('*', MARKER));
        assert!(message.contains(expected), "{text}: {message}");
    }
    assert!(refusal("a".repeat(1 << 20)).contains("longer than"));
    assert!(refusal(parse("a").timeout(Duration::MAX)).contains("365 days"));
}

#[test]
fn asking_for_tls_in_any_way_gives_tls_or_an_error() {
    for (text, seed) in [
        ("rediss://a", "a:6379"),
        ("VALKEYS://a", "a:6379"),
        ("rediss+sentinel://a/m", "a:26379"),
        ("redis://a?tls_ca_file=ca.pem", "a:6379"),
        ("a,ssl=True", "a:6380"),
        ("a:1|b:2,ssl=true", "a:1"),
    ] {
        if cfg!(feature = "tls") {
            let config = parse(text);
            assert!(config.tls.is_some() && config.for_sentinels().tls.is_some(), "{text}");
            assert_eq!(config.seeds[0].to_string(), seed);
        } else {
            assert!(refusal(text).contains("`tls` feature"));
        }
    }
}

#[test]
fn debug_output_holds_no_secret() {
    let config = parse(&format!("redis://{MARKER}@a"))
        .password(MARKER)
        .sentinel_credentials(Credentials::new(MARKER, MARKER))
        .tls(crate::Tls::new().identity_pem(MARKER, MARKER).ca_file(format!("-----{MARKER}")));
    assert!(!format!("{config:?}{config:#?}").contains(MARKER));
}

#[test]
fn no_string_panics_the_parser() {
    let pieces = [
        "redis",
        "unix",
        "+sentinel",
        "://",
        "/",
        ":",
        "@",
        ",",
        "|",
        "=",
        "?",
        "&",
        "#",
        "%",
        "[",
        "]",
        "a",
        "1",
        "é",
        " ",
        "password",
        "timeout",
        "9999999999999999999",
        "s",
        "\"",
        "!",
        ".",
    ];
    let mut random = fastrand::Rng::with_seed(7);
    let accepted = (0..20_000).filter(|_| {
        let text: String = (0..random.usize(1..10)).filter_map(|_| random.choice(pieces)).collect();
        text.parse::<Config>().is_ok()
    });
    assert!(accepted.count() > 100);
}

#[cfg(feature = "serde")]
#[test]
fn serde_takes_a_string_or_a_map_of_options() {
    use serde_json::{from_value, json};

    let expected = format!("{:?}", parse("redis://:123@a:1,b:2/4?timeout=1s&lazy=true"));
    for value in [
        json!("redis://:123@a:1,b:2/4?timeout=1s&lazy=true"),
        json!({"url": "a:1,b:2", "password": 123, "database": 4, "timeout": "1s", "lazy": true}),
        json!({"seeds": ["a:1", "b:2"], "password": "123", "db": 4, "timeout": "1s", "lazy": 1, "zone": null}),
    ] {
        assert_eq!(format!("{:?}", from_value::<Config>(value).unwrap()), expected);
    }
    let error = from_value::<Config>(json!({"url": "a", "pasword": MARKER})).unwrap_err();
    assert_eq!(error.to_string(), "unknown option `pasword`; did you mean `password`?");
}

#[test]
fn a_sentinel_user_combines_with_a_password_from_the_builder() {
    let config = parse("redis+sentinel://a/mymaster?sentinel_username=watcher")
        .sentinel_credentials(Credentials::password("pw"));
    assert_eq!(login(&config.for_sentinels()), (Some("watcher"), Some("pw")));
}

#[cfg(feature = "tls")]
#[test]
fn tls_settings_from_the_url_and_the_builder_combine() {
    let config = parse("rediss://a?tls_server_name=cache&tls_cert_file=c.pem&tls_key_file=k.pem");
    let config = config.tls(crate::Tls::new().ca_file("ca.pem")).tls(crate::Tls::new());
    let tls = config.tls.unwrap();
    assert_eq!((tls.server_name.as_deref(), tls.roots.len()), (Some("cache"), 1));
    assert!(tls.certificate.is_some() && tls.key.is_some());
}

#[test]
fn two_options_that_disagree_on_one_setting_are_refused() {
    for text in [
        "redis://a?timeout=1s&socket_timeout=2",
        "redis://a?socket_connect_timeout=2&connect_timeout=1s",
        "a:1,lazy=true,abortConnect=true",
        "redis://App:pw@a?username=app",
        "redis+sentinel://a/Main?sentinel_service=main",
    ] {
        refusal(text);
    }
    assert!(parse("redis://a?timeout=2s&socket_timeout=2&lazy=true&abortConnect=false").lazy);
}

#[test]
fn a_line_break_that_came_with_a_secret_from_a_file_is_no_part_of_it() {
    let config = parse("redis://:secret\r\n@a/\t2");
    let crate::config::Login::Fixed(credentials) = config.login else { panic!("no credentials") };
    assert_eq!((credentials.password.as_deref(), config.database), (Some("secret"), 2));
}
