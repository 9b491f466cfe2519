//! The whole client against modelled servers and networks, on `Config::transport` and virtual time.
//!
//! A run depends on its seed alone. `KEYWAY_SEED=7` repeats one and prints its story, and
//! `KEYWAY_SCHEDULES=5000` sets how many seeds are tried.

mod faults;
mod history;
#[path = "../suite/log.rs"]
#[expect(dead_code, reason = "the other suite uses the rest")]
mod log;
mod network;
mod plain;
mod promises;
mod run;
mod schedules;
mod server;
mod status;
mod strain;
mod workload;
mod world;
