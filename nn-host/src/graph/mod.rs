//! Calls that are recorded once, improved, and replayed on new inputs.
//!
//! ```
//! use nn_host::graph::Recorder;
//!
//! let backend = nn_host::open("cpu")?;
//! let scale = backend.tensor(&[1.0_f32, 10.0])?;
//! let x = backend.tensor(&[-1.0_f32, 2.0])?;
//!
//! // Recording runs the calls as usual, and gives their results too.
//! let (mut graph, [y]) = Recorder::new().record([&x], |[x]| Ok([x.mul(&scale)?.relu()?]))?;
//! assert_eq!(y.to_vec::<f32>()?, [0.0, 20.0]);
//!
//! let outputs = graph.run([&backend.tensor(&[3.0_f32, 4.0])?])?;
//! assert_eq!(outputs[0].to_vec::<f32>()?, [3.0, 40.0]);
//! println!("{}", graph.optimized());
//! # Ok::<(), nn_host::Error>(())
//! ```
//!
//! A recording notes the calls that its thread makes. Each tensor in them is one of four kinds.
//!
//! | Kind | What a replay does with it |
//! |---|---|
//! | An input | Takes the one that it is given, which has the same shape, dtype and backend. |
//! | A tensor from before, such as `scale` | Reads and writes it where it is. The graph does not keep it alive. |
//! | A [constant](Recorder::constants) | Uses what was computed from it once. |
//! | A tensor made while recording | Makes a new one if it is an output. No other may outlive the recording. |
//!
//! A replay repeats the calls, and none of the code around them: branches, shapes and numbers stay
//! as they were. So reading or uploading data while recording is an error. A number that changes is
//! a [`Variable`], and [`varying`] makes a call's parameter one.
//!
//! A replay gives what the calls would give, apart from rounding, or else an error.

mod boundary;
mod constants;
mod ir;
mod listing;
mod passes;
mod plan;
mod recorder;
mod replay;
mod tape;
mod uses;
mod vary;

pub use listing::Listing;
pub use passes::Pass;
pub use recorder::{Recorder, Recording};
pub use replay::Graph;
pub use tape::{is_recording, recording_id};
pub(crate) use tape::{note_address, note_new, note_strided, recorded, refuse_read, refuse_upload};
pub use vary::{Variable, effect, require, varying};
