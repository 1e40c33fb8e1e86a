//! Says whether an nn backend is right. `nn check` and `nn eval` are this crate.
//!
//! - [`Kit`] runs thousands of seeded cases on a backend and compares them with `reference`.
//! - [`run_cases`] runs the bundled case files, whose answers come from elsewhere.
//! - [`eval_line`] and [`check_line`] run one line of any case file.
//!
//! The kit tries these:
//!
//! | Aspect | Cases |
//! |---|---|
//! | Sizes | Rank 0 to 8, empty axes, lengths around vectors, tiles and cache blocks, up to 300,000 elements and more in products, and a batch of 65,537 matrices |
//! | Layouts | Row-major, channels-last, permuted, windows, steps, broadcasts and odd offsets, in inputs and outputs |
//! | Values | NaN, infinities, ties, the ends of the integer ranges, large means, masked rows, repeated and bad indices |
//! | Forms | Scalars on either side, 16-bit weights, absent inputs, skipped outputs, in-place use, a factor for each output |
//! | Memory | Given outputs hold NaN beforehand. Guards surround each given tensor and fill its gaps. Neither they nor inputs may change |
//! | The queue | Inputs overwritten, freed and reused before a read; 1,001 calls in a chain; writes at any byte; three threads; three contexts |
//! | Extensions | Graphs on changing buffers and parameters, and packed weights, against eager calls |
//! | Declarations | The manifest must match the library. An f32 row whose kernel declines every case fails |
//!
//! Later versions may add cases, and so find faults that this one misses. Cases that ask for more
//! accuracy bind only the plugins that state the ABI minor which came with them.
//!
//! A plugin's own tests need a line for each of the first two:
//!
//! ```
//! # use nn_backend_reference::Reference as MyPlugin;
//! use nn_host::{Op, Options, Registry};
//!
//! let registry = Registry::empty().with_plugin::<MyPlugin>();
//! # let name = "reference";
//! nn_check::Kit::new().only([Op::Neg]).run(&registry, name)?.assert_passed();
//! # if false {
//! nn_check::run_cases(&registry, name, &Options::new())?.assert_passed();
//! # }
//! # Ok::<(), nn_host::Error>(())
//! ```

mod case;
mod data;
mod files;
mod kit;
mod parse;
mod print;
mod programs;
mod report;
mod run;

pub use files::{CASE_FILES, check_line, eval_line, run_cases};
pub use kit::{Kit, Progress};
pub use nn_backend_reference::Reference;
pub use report::{Failure, Report, Row};

use nn_host::{Backend, Error, ErrorKind, Options, Registry, Result};

/// Opens the `reference` backend that is linked into this crate.
///
/// # Errors
/// One of nn's environment variables has a bad value.
pub fn reference() -> Result<Backend> {
    let registry = Registry::empty().with_plugin::<Reference>();
    registry.open_with("reference", &Options::new().strict(true))
}

/// Whether a plugin is held to the cases that ask for more accuracy than ABI 1.1 did. An older one
/// that has passed must keep passing.
fn is_held_to_more(backend: &Backend) -> bool {
    backend.abi_minor() >= 2
}

fn invalid(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Invalid, message)
}
