//! Asks servers for their role and position, and keeps what they said.

mod ask;
mod history;
mod prober;

pub(crate) use self::{
    ask::{ProbeOptions, locate, probe},
    history::{LastReport, Presence, ProbeHistory, Report},
    prober::Prober,
};
