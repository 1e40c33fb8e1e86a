//! nn-host through its public API.

mod adapters;
mod backends;
mod broadcasts;
mod builders;
mod compositions;
mod custom;
mod derived;
mod detours;
#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod endurance;
mod extensions;
mod failures;
mod graphs;
mod lists;
mod memory;
mod mocks;
mod profiles;
mod programs;
mod remedies;
mod routes;
mod sharing;
mod support;
mod tensors;
mod threads;
