//! Times keyway beside other Rust clients.
//!
//! The clients take turns within each round, so that a slow spell on the machine falls on all alike.

mod child;
mod limit;
mod options;
mod ours;
mod report;
mod rows;
mod servers;
mod telemetry;

use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use harness::{Cores, Job};
use peers::{Contender, Fixture, PEERS};

use crate::{child::Verdict, options::Options, report::Line, rows::Row, servers::Servers};

fn contenders() -> impl Iterator<Item = Contender> {
    let keyway: Contender = ("keyway", ours::measure);
    [keyway].into_iter().chain(PEERS)
}

fn main() -> ExitCode {
    let Err(error) = start() else { return ExitCode::SUCCESS };
    eprintln!("error: {error:#}");
    ExitCode::FAILURE
}

fn start() -> Result<()> {
    if child::serve()? {
        return Ok(());
    }
    peers::use_ring();
    let options = Options::parse();
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(run(&options))
}

async fn run(options: &Options) -> Result<()> {
    let (rows, cores) = (options.rows()?, Cores::allowed()?);
    let csv = options.csv.as_ref().map(csv::Writer::from_path);
    let mut csv = csv.transpose().context("cannot write the CSV file")?;
    let mut failures = 0;
    println!("{}", report::HEADER);
    for rows in rows.chunk_by(|one, other| one.layout == other.layout) {
        cores.pin_for_servers()?;
        let servers = Servers::provide(options, rows[0].layout).await;
        let fixture = Fixture::connect(&servers.target, servers.authority.as_deref())
            .await
            .context("cannot reach the server")?;
        let mut bench = Bench { options, servers, fixture };
        for row in rows {
            cores.pin_for_client(row.runtime)?;
            for line in bench.run_row(row).await? {
                println!("{}", line.markdown());
                failures += usize::from(line.failed);
                if let Some(csv) = &mut csv {
                    csv.serialize(line)?;
                    csv.flush()?;
                }
            }
        }
        bench.fixture.clear().await?;
    }
    ensure!(failures == 0, "{failures} of the lines failed");
    Ok(())
}

/// Running servers, and the way to stock them.
struct Bench<'a> {
    options: &'a Options,
    servers: Servers,
    fixture: Fixture,
}

impl Bench<'_> {
    async fn run_row(&mut self, row: &Row) -> Result<Vec<Line>> {
        let &Row { workload, tasks, runtime, .. } = row;
        let (target, duration) = (self.servers.target.clone(), self.options.duration);
        let job = Job { target, workload, tasks, runtime, duration };
        let wanted = contenders().filter(|(name, _)| self.options.wants(name));
        let mut clients: Vec<_> = wanted.map(|(name, _)| (name, Vec::new())).collect();
        let mut limits = Vec::new();
        for _ in 0..self.options.rounds {
            for (client, verdicts) in &mut clients {
                if let None | Some(Verdict::Measured(_)) = verdicts.last() {
                    verdicts.push(self.measure(client, row, &job).await?);
                }
            }
            if self.options.wants(limit::NAME) {
                self.fixture.stock(workload).await?;
                limits.extend(limit::per_second(&job).await.transpose());
            }
        }
        let lines =
            clients.iter().map(|(client, verdicts)| Line::of_client(row.name, client, verdicts));
        let mut lines: Vec<_> = lines.chain(Line::of_limit(row.name, limits)).collect();
        report::compare(&mut lines);
        Ok(lines)
    }

    async fn measure(&mut self, client: &str, row: &Row, job: &Job) -> Result<Verdict> {
        self.fixture.stock(job.workload).await.context("cannot stock the server")?;
        let hits_before = self.fixture.primary_hits().await?;
        let verdict =
            child::spawn(client, job, &self.options.wrapper, self.servers.authority.as_deref())
                .await?;
        let hits = self.fixture.primary_hits().await?.saturating_sub(hits_before);
        Ok(match verdict {
            Verdict::Measured(figures)
                if row.spares_primaries() && hits > figures.operations / 2 =>
            {
                Verdict::Failed("the primary served the reads".into())
            }
            verdict => verdict,
        })
    }
}
