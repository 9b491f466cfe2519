//! Tests that drive several of the parts together.

mod lag_tracker;
mod replay;
mod simulation;
mod simulation_of_foreign_clusters;
mod simulation_of_foreign_groups;
mod world;
