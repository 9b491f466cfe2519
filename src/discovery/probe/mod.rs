//! Asks servers for their role and position, and keeps what they said.

mod ask;
mod history;
mod prober;

pub(crate) use self::ask::{ProbeOptions, locate, probe};
pub(crate) use self::history::{LastReport, Presence, ProbeHistory, Report, TimedPosition};
pub(crate) use self::prober::Prober;
