//! Proxies that hang up on a command that they do not know, or ignore it.

use std::{net::TcpStream, process::Command, time::Duration};

use keyway::{Client, ErrorKind, ReplicationClient, Value, cmd};
use keyway_testkit::{Answer, Mock, Port, Proxy, Sandbox, Server, eventually};

use super::{Log, patient, refusal, round_trip};

struct Nutcracker {
    port: Port,
    _stats: Port,
    _sandbox: Sandbox,
}

impl Nutcracker {
    async fn start(server: &Server, settings: &str) -> Self {
        let (port, stats, sandbox) = (Port::reserve(), Port::reserve(), Sandbox::new());
        let pool = format!(
            "pool:\n  listen: {}\n  redis: true\n  {settings}\n  servers:\n   - {}:1\n",
            port.addr(),
            server.addr()
        );
        let mut command = Command::new("nutcracker");
        command.arg("-c").arg(sandbox.write("pool.yml", pool));
        command.args([
            "-o",
            "log",
            "-p",
            "pid",
            "-a",
            "127.0.0.1",
            "-s",
            &stats.number().to_string(),
        ]);
        sandbox.run(&mut command);
        eventually("nutcracker listens", async || {
            assert!(sandbox.is_running(), "{}", sandbox.log());
            TcpStream::connect(port.addr()).is_ok()
        })
        .await;
        Self { port, _stats: stats, _sandbox: sandbox }
    }
}

#[tokio::test]
async fn commands_pass_with_one_warning_and_no_more_probing_needs_nutcracker() {
    let log = Log::capture();
    let server = Server::start().await;
    let nutcracker = Nutcracker::start(&server, "").await;
    let counter = Proxy::start(nutcracker.port.addr()).await;
    let config = patient(counter.url()).client_name("app").scan_interval(Duration::from_millis(5));
    let redis = Client::connect(config).await.unwrap();
    round_trip(&redis).await;

    let settled = counter.connections();
    let (n, k) = redis.pipeline((cmd::incr("n"), cmd::get::<String>("k"))).await.unwrap();
    assert_eq!((n, k.is_some()), (1, true));
    for _ in 0..200 {
        round_trip(&redis).await;
    }
    assert_eq!(counter.connections(), settled);
    log.assert_one_warning("without INFO");
}

#[tokio::test]
async fn a_password_is_checked_and_other_databases_are_refused_needs_nutcracker() {
    let server = keyway_testkit::Options::new().password("pw").server().await;
    let nutcracker = Nutcracker::start(&server, "redis_auth: pw").await;
    let config = || patient(nutcracker.port.addr().to_string());
    round_trip(&ReplicationClient::connect(config().password("pw")).await.unwrap()).await;
    assert_eq!(refusal(config().password("wrong")).await.kind(), ErrorKind::Auth);
    assert_eq!(refusal(config()).await.kind(), ErrorKind::Auth);
    let select = refusal(config().password("pw").database(1)).await;
    assert_eq!((select.kind(), select.command()), (ErrorKind::Config, Some("SELECT")), "{select}");
}

/// A proxy that knows only `known`, and answers the rest with `otherwise`.
async fn narrow_proxy(known: &'static [&str], otherwise: fn() -> Answer) -> Mock {
    Mock::start(move |_, words| match known.contains(&words[0]) {
        true => Answer::bulk(words[0]),
        false => otherwise(),
    })
    .await
}

#[tokio::test]
async fn a_proxy_may_refuse_in_any_way() {
    let refusals: [(&[&str], _); 4] = [
        (&["PING", "GET", "MOD.DO"], Answer::silence as fn() -> Answer),
        (&["PING", "GET", "MOD.DO"], Answer::close),
        (&["EXISTS", "GET", "MOD.DO"], Answer::close),
        (&["GET", "MOD.DO"], || Answer::error("unsupported command")),
    ];
    for (known, otherwise) in refusals {
        let log = Log::capture();
        let mock = narrow_proxy(known, otherwise).await;
        let config = patient(mock.url()).connect_timeout(Duration::from_secs(4));
        let redis = Client::connect(config).await.unwrap();
        assert_eq!(redis.get::<String>("k").await.unwrap().unwrap(), "GET");
        assert_eq!(redis.run::<String>(cmd("MOD.DO").arg(1)).await.unwrap(), "MOD.DO");
        log.assert_one_warning("RESP2 is used");
    }
}

/// Whether the connection that serves commands speaks RESP3.
async fn speaks_resp3(redis: &Client) -> bool {
    redis.hset("h", [("f", "v")]).await.unwrap();
    matches!(redis.run(cmd("HGETALL").key("h")).await.unwrap(), Value::Map(_))
}

#[tokio::test]
async fn cut_handshakes_do_not_downgrade_a_real_server() {
    let log = Log::capture();
    let mut cuts = 2;
    let mock = Mock::start(move |_, words| match words[0] {
        "HELLO" if cuts > 0 => {
            cuts -= 1;
            Answer::close()
        }
        _ => Answer::usual(),
    })
    .await;
    let redis = Client::connect(patient(mock.url())).await.unwrap();
    redis.run::<()>(cmd("PING").arg("last")).await.ok();
    let commands = mock.commands();
    let (socket, _) = commands.iter().find(|(_, words)| *words == ["PING", "last"]).unwrap();
    assert!(commands.iter().any(|(other, words)| other == socket && words[0] == "HELLO"));
    assert_eq!(log.warnings(), [""; 0]);
}

#[tokio::test]
async fn a_frozen_moment_does_not_downgrade_a_real_server() {
    let server = Server::start().await;
    let proxy = Proxy::start(server.addr()).await;
    server.freeze();
    let config = patient(proxy.url()).direct(true).connect_timeout(Duration::from_secs(4));
    let (redis, ()) = tokio::join!(Client::connect(config), async {
        eventually("the silence is looked into", async || proxy.connections() > 1).await;
        server.thaw();
    });
    assert!(speaks_resp3(&redis.unwrap()).await);
}

#[tokio::test]
async fn a_write_that_the_proxy_timed_out_has_an_unknown_outcome_needs_nutcracker() {
    // Dragonfly does not run the write once the proxy has closed its connection.
    let server = keyway_testkit::Options::new().redis_or_valkey().server().await;
    let nutcracker = Nutcracker::start(&server, "timeout: 400").await;
    let redis = Client::connect(patient(nutcracker.port.addr().to_string())).await.unwrap();
    round_trip(&redis).await;
    server.freeze();
    let error = redis.incr("n").await.unwrap_err();
    server.thaw();
    eventually("the write has run", async || server.call(["GET", "n"]).await == "1").await;
    assert_eq!((error.code(), error.outcome()), (Some("ERR"), keyway::Outcome::Unknown), "{error}");
}
