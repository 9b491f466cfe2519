//! The workloads, and the trait through which they drive a client.
//!
//! Every client runs the same loop over the same data, and every reply is checked, so that a client
//! which fails or mixes up replies cannot look fast.

mod adapter;
mod beside;
pub mod child;
mod cores;
pub mod data;
mod job;
mod load;
mod meter;
mod pacer;
mod step;

pub use adapter::{Adapter, Check, Reply, Unsupported, Visit, VisitField, VisitText};
pub use cores::Cores;
pub use job::{Job, Layout, Runtime, Target, Workload};
pub use load::measure;
pub use meter::{Measurement, peak_mib, process_cpu_time};
pub use pacer::Pacer;
