//! Data-parallel training over MPI, on any of nn's backends.
//!
//! `mpirun` starts copies of one program, the ranks. Each learns from its shard of every batch, and
//! all make the same update from the mean of their gradients. The MPI library is loaded at run time,
//! so building needs none.
//!
//! ```no_run
//! use nn_host::{Registry, params::CrossEntropy};
//! use nn_mpi::{DataParallel, World};
//! use nn_train::{Checkpoint, Init, Optimizer, models::Mlp};
//!
//! let world = World::join()?;
//! let backend = Registry::discover().open_with("cpu", &world.options())?;
//! let model = Mlp::new(&Init::new(&backend, 0), 2, 16, 2)?;
//! let mut parallel = DataParallel::new(&world, &model, Optimizer::adam(&model, 0.05)?)?;
//!
//! let x = backend.tensor(&[[0.0_f32, 0.0], [0.0, 1.0], [1.0, 0.0], [1.0, 1.0]])?;
//! let labels = backend.tensor(&[0, 1, 1, 0])?;
//! let (x, labels) = (x.slice(0, world.shard(4))?, labels.slice(0, world.shard(4))?);
//! for _ in 0..100 {
//!     parallel.step([&x, &labels], |[x, labels]| {
//!         model.forward(&x.into())?.cross_entropy(labels, None, CrossEntropy::new())
//!     })?;
//! }
//! let checkpoint = Checkpoint::new().with("model", &model).with("optimizer", parallel.optimizer());
//! world.on_first(|| checkpoint.save("run.safetensors"))?;
//! # Ok::<(), nn_host::Error>(())
//! ```
//!
//! # Design rule
//!
//! **No rank waits for one that will not come.** Each call that involves the others begins with the
//! same small exchange, in which every rank says which call it is in, or that it has failed or is
//! leaving. So a failure, an early end or another order of calls is an error on all ranks.

// Only calling the library needs any.
#![deny(unsafe_code)]

mod buckets;
#[allow(unsafe_code)]
mod library;
mod parallel;
mod state;
mod world;

pub use parallel::DataParallel;
pub use world::World;

use nn_host::{Error, ErrorKind};

fn invalid(text: impl Into<String>) -> Error {
    Error::new(ErrorKind::Invalid, text)
}
