//! The reference against the case files, the kit against faulty plugins, and the public API of
//! nn-host on `reference` and `cpu`.

mod cases;
