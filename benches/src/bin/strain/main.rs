//! Puts keyway, redis-rs and a deadpool pool under strain, and prints what became of their calls.
//!
//! Servers, proxies and faults stay in this process. Each client runs in a child, so that the CPU
//! time and the peak memory are its own.

mod beside;
mod child;
mod client;
mod counters;
mod fault;
mod job;
mod load;
mod report;
mod rows;
mod servers;
mod stock;
mod tally;
mod trial;
mod zipf;

use std::path::PathBuf;

use anyhow::Result;
use clap::{
    Parser, ValueEnum,
    builder::{PossibleValue, PossibleValuesParser},
};
use futures::future::join_all;
use harness::{Cores, Runtime};
use keyway_testkit::Binary;

use crate::{job::ClientName, rows::ROWS, trial::Trial};

/// Puts keyway, redis-rs and a deadpool pool under strain, and prints a Markdown table.
#[derive(Parser)]
#[command(name = "strain")]
struct Options {
    /// The rows to run [default: all]
    #[arg(value_delimiter = ',', value_parser = row_names())]
    rows: Vec<String>,

    /// The clients to run
    #[arg(short, long, value_delimiter = ',', default_value = "keyway,redis-rs,deadpool")]
    clients: Vec<ClientName>,

    /// The tokio runtimes to run them on
    #[arg(short, long, value_delimiter = ',', default_value = "current-thread,two-workers")]
    runtime: Vec<RuntimeName>,

    /// The Redis, Valkey or Dragonfly binary to start [default: $KEYWAY_SERVER, or one on PATH]
    #[arg(short, long, value_name = "BINARY")]
    server: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
enum RuntimeName {
    CurrentThread,
    TwoWorkers,
}

fn row_names() -> PossibleValuesParser {
    ROWS.iter().map(|row| PossibleValue::new(row.name).help(row.about)).into()
}

fn name(value: impl ValueEnum) -> String {
    value.to_possible_value().expect("no value is hidden").get_name().into()
}

fn main() -> Result<()> {
    match harness::child::job()? {
        Some(job) => child::serve(&job),
        None => Runtime::CurrentThread.build()?.block_on(run(Options::parse())),
    }
}

async fn run(Options { rows, clients, runtime: runtimes, server }: Options) -> Result<()> {
    let binary = server.map_or_else(|| Binary::current().clone(), Binary::new);
    eprintln!("starting {binary}");
    let (is_dragonfly, mut options) = (binary.is_dragonfly(), keyway_testkit::Options::new());
    if is_dragonfly {
        // It has one core, like the other servers.
        options = options.config("proactor_threads", 1);
    }
    let (options, cores) = (&options.binary(binary), &Cores::allowed()?);
    cores.pin_for_servers()?;
    println!("{}", report::header());
    for row in ROWS.iter().filter(|row| rows.is_empty() || rows.iter().any(|n| n == row.name)) {
        for &runtime_name in &runtimes {
            let runtime = match runtime_name {
                RuntimeName::CurrentThread => Runtime::CurrentThread,
                RuntimeName::TwoWorkers => Runtime::Workers(2),
            };
            let trial = Trial { row, runtime, options, is_dragonfly, cores };
            for clients in clients.chunks(if row.alone { 1 } else { clients.len() }) {
                let trials = join_all(clients.iter().map(|client| trial.run(*client)));
                let (verdicts, baseline) = tokio::join!(trials, trial.baseline());
                for (client, verdict) in clients.iter().zip(&verdicts) {
                    let (runtime, client) = (name(runtime_name), name(*client));
                    println!("{}", report::line(row, &runtime, &client, verdict, &baseline));
                }
            }
        }
    }
    Ok(())
}
