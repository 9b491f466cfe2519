//! keyway against real servers, through its public API.

mod api;
mod blocking;
mod cluster;
mod commands;
mod connection;
mod consumer;
mod deployments;
mod failover;
mod log;
mod operations;
mod patterns;
mod pubsub;
mod scans;
mod scripts;
mod strain;
mod strangers;
mod tracking;
mod transactions;
