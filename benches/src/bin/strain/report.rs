//! Turns a trial into a line of the Markdown table.

use std::time::Duration;

use anyhow::Result;

use crate::{
    counters::Overhead,
    fault::CONFIG_WRITTEN_AT,
    job::{Load, OVERLOAD_TIME, Topology, WATCH_TIME},
    rows::Row,
    trial::{Measured, Verdict},
};

/// The columns between those that name a trial and the two of text.
const NUMBERS: [&str; 13] = [
    "calls",
    "ok",
    "not applied",
    "unknown",
    "other errors",
    "ran",
    "on primary",
    "out of order",
    "seconds",
    "p50 ms",
    "p99 ms",
    "CPU s",
    "peak MiB",
];

pub fn header() -> String {
    let (names, rule) = (NUMBERS.join(" | "), "--:|".repeat(NUMBERS.len()));
    format!(
        "| row | runtime | client | {names} | figure | commonest error |\n|---|---|---|{rule}---|---|"
    )
}

pub fn line(
    row: &Row,
    runtime: &str,
    client: &str,
    verdict: &Result<Verdict>,
    baseline: &Result<Vec<Overhead>>,
) -> String {
    let (numbers, figure, error) = match verdict {
        Ok(Verdict::Measured(measured)) => {
            let error = measured.report.commonest_error.clone();
            (numbers(row, measured), figure(row, measured, baseline), error)
        }
        Ok(Verdict::Unsupported(why)) => (Default::default(), format!("n/a: {why}"), String::new()),
        Err(error) => (Default::default(), "FAILED".into(), format!("{error:#}")),
    };
    let (numbers, error) = (numbers.join(" | "), error.replace('|', "\\|").replace('\n', " "));
    format!("| {} | {runtime} | {client} | {numbers} | {figure} | {error} |", row.name)
}

fn numbers(row: &Row, measured: &Measured) -> [String; NUMBERS.len()] {
    let Measured { report, executions, list, .. } = measured;
    let has_replicas =
        !matches!(row.topology, Topology::Single | Topology::Cluster { replicas: 0 });
    [
        (report.successes + report.errors()).to_string(),
        report.successes.to_string(),
        report.not_applied.to_string(),
        report.unknown.to_string(),
        report.other_errors.to_string(),
        executions.total.to_string(),
        if has_replicas { executions.on_primaries.to_string() } else { String::new() },
        list.as_ref().map(|list| out_of_order(list).to_string()).unwrap_or_default(),
        format!("{:.2}", report.elapsed.as_secs_f64()),
        report.p50.map(millis).unwrap_or_default(),
        report.p99.map(millis).unwrap_or_default(),
        format!("{:.2}", report.cpu.as_secs_f64()),
        format!("{:.0}", report.peak_mib),
    ]
}

fn millis(time: Duration) -> String {
    format!("{:.1}", time.as_secs_f64() * 1e3)
}

fn figure(row: &Row, measured: &Measured, baseline: &Result<Vec<Overhead>>) -> String {
    let Measured { report, executions, calibration, overhead, redirects, .. } = measured;
    match row.load {
        Load::Overload => {
            let rate = report.successes_per_second(OVERLOAD_TIME / 2..OVERLOAD_TIME);
            let (capacity, share) = (calibration.capacity, 100.0 * rate / calibration.capacity);
            format!("{rate:.0} ok/s, {share:.0}% of a capacity of {capacity:.0}/s")
        }
        Load::GetsBesidePatientSet => match report.first_success() {
            Some(time) => format!("calls succeed after {:.2} s", time.as_secs_f64()),
            None => "no call succeeds again".into(),
        },
        Load::Mixed { .. } if report.gets > 0 => {
            let extra = executions.reads as f64 / report.gets as f64 - 1.0;
            format!("{:.1}% extra reads", 100.0 * extra)
        }
        Load::Idle { clients } | Load::Fleet { clients, .. } => match baseline {
            Ok(baseline) => fleet(overhead, baseline, clients),
            Err(error) => format!("no baseline: {error}"),
        },
        Load::Watch => {
            // Each span leaves out the second in which connections open or conflicts are retried.
            let (second, written) = (Duration::from_secs(1), CONFIG_WRITTEN_AT);
            let before = report.successes_per_second(second..written);
            let after = report.successes_per_second(written + second..WATCH_TIME);
            format!("{before:.0} commits/s before, {after:.0} after")
        }
        Load::GetsBeside(_) => {
            format!("{} large calls ok, {} failed", report.large_successes, report.large_errors)
        }
        Load::SteadyGets => slow_replica(measured),
        Load::Limiter | Load::Zipf => {
            let on_replicas = executions.reads - executions.reads_on_primaries;
            let share = 100.0 * on_replicas as f64 / executions.reads.max(1) as f64;
            let cpu = measured.primary_cpu.unwrap_or_default().as_millis();
            format!("{share:.1}% of GETs on replicas, {cpu} ms of the primary's CPU")
        }
        _ if row.fault.moves_slot() => {
            format!("{redirects} redirects")
        }
        _ => String::new(),
    }
}

fn slow_replica(Measured { report, shares, .. }: &Measured) -> String {
    let windows = ["while slow", "at the end"].into_iter().zip(shares).zip(&report.windows);
    let windows = windows.map(|((name, share), latencies)| {
        let [p50, p99] = latencies.map(|time| time.map(millis).unwrap_or_default());
        format!("{name}: {:.1}% of reads, p50 {p50} ms, p99 {p99} ms", 100.0 * share)
    });
    windows.collect::<Vec<_>>().join("; ")
}

fn fleet(overhead: &[Overhead], baseline: &[Overhead], clients: usize) -> String {
    let excess = |of: fn(&Overhead) -> f64| {
        overhead.iter().zip(baseline).map(move |(with, without)| (of(with) - of(without)).max(0.0))
    };
    let commands = excess(|server| server.commands_per_second).fold(0.0, f64::max) / clients as f64;
    let connections: f64 = excess(|server| server.connections).sum();
    format!("{commands:.2} commands/s per client, {connections:.0} new connections")
}

/// The fewest entries that must go for the rest to rise, so that one stray entry counts once.
fn out_of_order(list: &[i64]) -> usize {
    let mut tails = Vec::new();
    for &number in list {
        let place = tails.partition_point(|tail| *tail < number);
        match tails.get_mut(place) {
            Some(tail) => *tail = number,
            None => tails.push(number),
        }
    }
    list.len() - tails.len()
}
