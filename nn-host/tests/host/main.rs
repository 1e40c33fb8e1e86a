//! nn-host through its public API.

mod adapters;
mod builders;
mod detours;
mod failures;
mod memory;
mod mocks;
mod programs;
mod routes;
mod tensors;
mod threads;
