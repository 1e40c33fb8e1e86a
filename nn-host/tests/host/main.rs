//! nn-host through its public API.

mod programs;
