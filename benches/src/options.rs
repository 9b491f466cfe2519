//! The command line.

use std::{path::PathBuf, time::Duration};

use anyhow::{Result, ensure};
use clap::{
    Parser,
    builder::{PossibleValue, PossibleValuesParser, TypedValueParser},
};
use harness::Layout;

use crate::{
    contenders, limit,
    rows::{ROWS, Row},
};

const LAYOUTS: [(&str, Layout); 5] = [
    ("single", Layout::Single),
    ("tls", Layout::Tls),
    ("replicated", Layout::Replicated),
    ("cluster", Layout::Cluster),
    ("replicated-cluster", Layout::ReplicatedCluster),
];

/// Times keyway beside redis-rs, fred, rustis and redis-tower, and prints a Markdown table.
#[derive(Parser)]
pub struct Options {
    /// The rows to run [default: all]
    #[arg(value_delimiter = ',', ignore_case = true, value_parser = row_names())]
    rows: Vec<String>,

    /// The clients to run [default: all]
    #[arg(short, long, value_delimiter = ',', ignore_case = true, value_parser = client_names())]
    clients: Vec<String>,

    /// The length of one measurement, after a warm-up of a fifth of that
    #[arg(short, long, default_value = "500ms", value_parser = duration)]
    pub duration: Duration,

    /// Measurements of each client on each row; the median is reported
    #[arg(short, long, default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..))]
    pub rounds: u16,

    /// Run the rows with this many tasks in place of their own number
    #[arg(short, long, value_parser = clap::value_parser!(u16).range(1..=1000))]
    tasks: Option<u16>,

    /// The Redis, Valkey or Dragonfly binary to start [default: $KEYWAY_SERVER, or one on PATH]
    #[arg(short, long, value_name = "BINARY", conflicts_with = "url")]
    pub server: Option<PathBuf>,

    /// Use this running primary or cluster node; keys under `kwbench:` are overwritten and deleted
    #[arg(short, long)]
    pub url: Option<String>,

    /// Keep to the rows for this arrangement of servers [default with --url: single]
    #[arg(short, long, ignore_case = true, value_parser = layout())]
    layout: Option<Layout>,

    /// Also write the table to this file as CSV
    #[arg(long, value_name = "FILE")]
    pub csv: Option<PathBuf>,

    /// Run each measuring process under this command, as in `-- perf record -g`
    #[arg(last = true, value_name = "WRAPPER")]
    pub wrapper: Vec<String>,
}

impl Options {
    pub fn rows(&self) -> Result<Vec<Row>> {
        let layout = self.layout.or(self.url.as_ref().map(|_| Layout::Single));
        let named = ROWS.iter().filter(|row| selects(&self.rows, row.name));
        let (rows, misfits): (Vec<&Row>, Vec<&Row>) =
            named.partition(|row| layout.is_none_or(|layout| layout == row.layout));
        ensure!(
            self.rows.is_empty() || misfits.is_empty(),
            "the row {} needs another --layout",
            misfits[0].name
        );
        let resized = |row: &Row| Row { tasks: self.tasks.map_or(row.tasks, usize::from), ..*row };
        Ok(rows.into_iter().map(resized).collect())
    }

    pub fn wants(&self, client: &str) -> bool {
        selects(&self.clients, client)
    }
}

fn selects(names: &[String], name: &str) -> bool {
    names.is_empty() || names.iter().any(|wanted| wanted.eq_ignore_ascii_case(name))
}

fn row_names() -> PossibleValuesParser {
    ROWS.iter().map(|row| PossibleValue::new(row.name).help(row.about)).into()
}

fn client_names() -> PossibleValuesParser {
    contenders().map(|(name, _)| name).chain([limit::NAME]).into()
}

fn layout() -> impl TypedValueParser<Value = Layout> {
    PossibleValuesParser::new(LAYOUTS.map(|(name, _)| name)).map(|wanted| {
        let found = LAYOUTS.iter().find(|(name, _)| name.eq_ignore_ascii_case(&wanted));
        found.expect("clap has checked the name").1
    })
}

fn duration(text: &str) -> Result<Duration> {
    let duration = humantime::parse_duration(text)?;
    ensure!((50..=3_600_000).contains(&duration.as_millis()), "must be from 50ms to 1h");
    Ok(duration)
}
