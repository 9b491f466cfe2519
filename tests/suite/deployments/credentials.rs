//! Passwords, tokens and their rotation.

use std::{
    slice::from_ref,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use keyway::{Config, Credentials, ErrorKind, prelude::*, pubsub::Event};
use keyway_testkit::{Answer, Group, Mock, Node, Options, Proxy, Server, eventually};

use super::{Log, MARKER, add_user, as_app, patient, refusal, round_trip};

/// A token service that hands out whatever it was last told to.
#[derive(Clone)]
struct Vault {
    token: Arc<Mutex<String>>,
    calls: Arc<AtomicUsize>,
}

impl Vault {
    fn new() -> Self {
        Self { token: Arc::new(Mutex::new(MARKER.into())), calls: Arc::default() }
    }

    fn hand_out(&self, token: &str) {
        *self.token.lock().unwrap() = token.into();
    }

    /// Each token's lifetime, if it is given one, starts when it is fetched.
    fn config(&self, url: String, lifetime: Option<Duration>) -> Config {
        let vault = self.clone();
        patient(url).credentials_provider(move || {
            vault.calls.fetch_add(1, SeqCst);
            let credentials = Credentials::new("app", vault.token.lock().unwrap().clone());
            async move { Ok(lifetime.into_iter().fold(credentials, Credentials::expires_in)) }
        })
    }

    async fn asked_again(&self, times: usize) {
        let wanted = self.calls.load(SeqCst) + times;
        eventually("the provider is asked again", async || self.calls.load(SeqCst) >= wanted).await;
    }
}

const SHORT_LIFE: Option<Duration> = Some(Duration::from_millis(150));

async fn change_user(server: &Node, rule: String) {
    server.call(["ACL", "SETUSER", "app", &rule]).await;
}

#[tokio::test]
async fn a_wrong_or_missing_password_fails_connect_with_the_reason_and_no_retries() {
    let server = Options::new().password("right").server().await;
    let proxy = Proxy::start(server.addr()).await;
    let wrong = refusal(patient(proxy.url()).password(MARKER)).await;
    assert_eq!((wrong.kind(), wrong.code()), (ErrorKind::Auth, Some("WRONGPASS")), "{wrong}");
    let missing = refusal(patient(proxy.url())).await;
    assert_eq!((missing.kind(), missing.code()), (ErrorKind::Auth, Some("NOAUTH")), "{missing}");
    assert!(proxy.connections() <= 4, "{} connections", proxy.connections());
}

#[tokio::test]
async fn a_password_with_symbols_works_encoded_in_a_url_and_raw_in_the_builder() {
    let password = "#/@%+= ?&é";
    let server = Options::new().password(password).server().await;
    let encoded = format!("redis://:%23%2F%40%25%2B%3D%20%3F%26%C3%A9@{}", server.addr());
    for config in [patient(encoded), patient(server.addr().to_string()).password(password)] {
        round_trip(&Client::connect(config).await.unwrap()).await;
    }
    let raw = refusal(format!("redis://:{password}@{}", server.addr())).await;
    assert!(raw.to_string().contains("%23"), "{raw}");
}

#[tokio::test]
async fn a_reconnect_asks_the_provider_for_a_fresh_token() {
    let server = Server::start().await;
    add_user(from_ref(&server), "+@all").await;
    let (proxy, vault) = (Proxy::start(server.addr()).await, Vault::new());
    let redis = Client::connect(vault.config(proxy.url(), None).direct(true)).await.unwrap();
    round_trip(&redis).await;

    change_user(&server, "resetpass".into()).await;
    change_user(&server, ">second".into()).await;
    vault.hand_out("second");
    proxy.cut_all();
    assert!(redis.get::<u32>("k").await.unwrap().is_some());
}

#[tokio::test]
async fn the_provider_is_asked_again_after_wrongpass() {
    let server = Server::start().await;
    add_user(from_ref(&server), "+@all").await;
    let stale = AtomicBool::new(true);
    let config = patient(server.url()).credentials_provider(move || {
        let token = if stale.swap(false, SeqCst) { "stale" } else { MARKER };
        async move { Ok(Credentials::new("app", token)) }
    });
    let redis = Client::connect(config).await.unwrap();
    let user: String = redis.run(cmd("ACL").arg("WHOAMI")).await.unwrap();
    assert!(user.contains("app"), "{user}");
}

#[tokio::test]
async fn a_failing_provider_is_named_with_its_cause() {
    let server = Server::start().await;
    let config =
        patient(server.url()).credentials_provider(|| async { Err("vault sealed".into()) });
    let error = refusal(config).await.to_string();
    assert!(error.contains("the credentials provider failed: vault sealed"), "{error}");
}

/// Increments counters from several tasks until `work` is done. Every reply must be the right one.
async fn under_load(redis: &Client, work: impl Future<Output = ()>) {
    let done = AtomicBool::new(false);
    let count = async |task: usize| {
        let (key, mut expected) = (format!("n{task}"), 0);
        while expected == 0 || !done.load(SeqCst) {
            expected += 1;
            assert_eq!(redis.incr(&key).await.unwrap(), expected);
            assert_eq!(redis.get::<i64>(&key).await.unwrap(), Some(expected));
        }
    };
    tokio::join!(futures::future::join_all((0..8).map(count)), async {
        work.await;
        done.store(true, SeqCst);
    });
}

#[tokio::test]
async fn rotating_the_password_under_load_fails_no_call() {
    let group = Group::start(1).await;
    add_user(&group.nodes(), "+@all").await;
    let vault = Vault::new();
    let redis = ReplicationClient::connect(vault.config(group.url(), SHORT_LIFE)).await.unwrap();
    under_load(&redis, async {
        let mut old = MARKER.to_owned();
        for new in (0..3).map(|round| format!("token{round}")) {
            for node in group.nodes() {
                change_user(&node, format!(">{new}")).await;
            }
            vault.hand_out(&new);
            vault.asked_again(8).await;
            for node in group.nodes() {
                change_user(&node, format!("<{old}")).await;
            }
            old = new;
        }
    })
    .await;
}

#[tokio::test]
async fn a_live_connection_logs_in_again_without_a_new_socket() {
    let mock = Mock::start(|_, _| Answer::usual()).await;
    let vault = Vault::new();
    let redis = Client::connect(vault.config(mock.url(), SHORT_LIFE).direct(true)).await.unwrap();
    redis.ping().await.unwrap();
    let (socket, _) = mock.commands().into_iter().rfind(|(_, words)| words[0] == "PING").unwrap();

    vault.hand_out("second");
    let renewal = (socket, ["AUTH", "app", "second"].map(String::from).to_vec());
    eventually("the socket logs in again", async || mock.commands().contains(&renewal)).await;
}

#[tokio::test]
async fn a_subscriber_logs_in_again_in_place_or_says_that_it_reconnected() {
    let server = Server::start().await;
    add_user(from_ref(&server), "+@all &*").await;
    let vault = Vault::new();
    let connect = async |protocol| {
        let url = format!("{}?protocol={protocol}&direct=true", server.url());
        Client::connect(vault.config(url, SHORT_LIFE)).await.unwrap()
    };
    let mut news = connect(3).await.subscribe(["news"]).await.unwrap();
    // Dragonfly does not list a connection's last command.
    eventually("the subscriber logs in again", async || {
        let clients = server.call(["CLIENT", "LIST"]).await.text();
        let renewed = |line: &str| line.contains(" sub=1 ") && line.contains(" cmd=auth ");
        server.binary().is_dragonfly() || clients.lines().any(renewed)
    })
    .await;
    for token in [MARKER, "not yet known to the server", MARKER] {
        vault.hand_out(token);
        vault.asked_again(9).await;
        news.subscribe([token]).await.unwrap();
        server.call(["PUBLISH", token, "hello"]).await;
        assert!(matches!(news.next().await, Some(Event::Message(_))));
    }

    // Dragonfly takes AUTH from a RESP2 subscriber too.
    if !server.binary().is_dragonfly() {
        let mut news = connect(2).await.subscribe(["news"]).await.unwrap();
        assert!(matches!(news.next().await, Some(Event::Gap(_))));
    }
}

#[tokio::test]
async fn a_lease_is_not_disturbed_by_its_tokens_age_and_not_reused_after_it() {
    let server = Server::start().await;
    add_user(from_ref(&server), "+@all").await;
    let vault = Vault::new();
    let redis = Client::connect(vault.config(server.url(), SHORT_LIFE).direct(true)).await.unwrap();
    round_trip(&redis).await;
    let mut leases = Vec::new();
    for _ in 0..2 {
        let lease = redis.watch(["k"], async |tx| {
            let id: u64 = tx.run(cmd("CLIENT ID")).await?;
            tokio::time::sleep(SHORT_LIFE.unwrap()).await;
            tx.commit(cmd::incr("n")).await.map(|n| (id, n))
        });
        leases.push(lease.await.unwrap());
    }
    assert_ne!(leases[0].0, leases[1].0);
    assert_eq!((leases[0].1, leases[1].1), (1, 2));
}

/// Redis 8 does not answer a refused AUTH that arrives behind other commands.
#[tokio::test]
async fn a_refused_renewal_shifts_no_reply_and_fails_no_call() {
    let server = Server::start().await;
    add_user(from_ref(&server), "+@all").await;
    let vault = Vault::new();
    let redis = Client::connect(vault.config(server.url(), SHORT_LIFE).direct(true)).await.unwrap();
    round_trip(&redis).await;
    under_load(&redis, async {
        vault.hand_out("not yet known to the server");
        vault.asked_again(6).await;
        vault.hand_out(MARKER);
        vault.asked_again(2).await;
    })
    .await;
}

#[tokio::test]
async fn a_connection_that_the_server_logged_out_is_replaced() {
    let mut expired = None;
    let mock = Mock::start(move |socket, words| match words[0] {
        "INCR" if *expired.get_or_insert(socket) == socket => {
            Answer::error("NOAUTH Authentication required.")
        }
        "INCR" => Answer::int(1),
        _ => Answer::usual(),
    })
    .await;
    let redis = Client::connect(Vault::new().config(mock.url(), None)).await.unwrap();
    assert_eq!(redis.incr("n").await.unwrap(), 1);
}

#[tokio::test]
async fn the_password_shows_in_no_log_error_or_debug_output() {
    let log = Log::capture();
    let server = Server::start().await;
    add_user(from_ref(&server), "+get +set").await;
    let proxy = Proxy::start(server.addr()).await;
    let config = as_app(proxy.url()).spans(true);
    let redis = Client::connect(&config).await.unwrap();
    round_trip(&redis).await;
    proxy.cut_all();
    redis.get::<u32>("k").await.unwrap();

    let echo = Mock::start(|_, words| {
        let args: String = words[1..].iter().map(|word| format!("'{word}' ")).collect();
        Answer::error(format!("ERR unknown command 'AUTH', with args beginning with: {args}"))
    })
    .await;
    let errors = [
        redis.incr("n").await.unwrap_err(),
        refusal(as_app(server.url()).username("nobody")).await,
        refusal(as_app(server.url()).database(1)).await,
        refusal(as_app(echo.url())).await,
        refusal(format!("redis://:{MARKER}#@{}", server.addr())).await,
    ];
    let mut shown = format!("{config:#?} {redis:?} {:?} {errors:?}", redis.topology());
    shown.extend(errors.iter().map(ToString::to_string));
    assert!(log.text().contains("connected"));
    assert!(!(shown + &log.text()).contains(MARKER));
}

#[tokio::test]
async fn sentinels_may_be_open_or_have_the_same_or_their_own_password() {
    let group = Options::new().password("data").group(0).await;
    for (options, query) in [
        (Options::new(), ""),
        (Options::new().password("data"), ""),
        (Options::new().password("own"), "?sentinel_password=own"),
    ] {
        let sentinels = options.sentinels(&group, 1).await;
        let url = format!("{}/1{query}", sentinels.url());
        round_trip(&Client::connect(patient(url)).await.unwrap()).await;
    }
}

fn token_only(config: Config) -> Config {
    config.credentials_provider(|| async { Ok(Credentials::password(MARKER)) })
}

#[tokio::test]
async fn a_user_and_a_password_from_different_settings_combine_in_any_order() {
    let server = Server::start().await;
    add_user(from_ref(&server), "+@all").await;
    let in_url = || patient(format!("redis://app@{}", server.addr()));
    let bare = || patient(server.url());
    for config in [
        token_only(in_url()),
        token_only(bare()).username("app"),
        token_only(bare().username("other")).username("app"),
        token_only(bare().credentials(Credentials::new("app", "old"))),
        token_only(in_url()).password(MARKER),
        in_url().credentials(Credentials::password(MARKER)),
        Vault::new().config(server.url(), None).username("other"),
    ] {
        assert_eq!(Client::connect(config).await.unwrap().acl_whoami().await.unwrap(), "app");
    }
}
