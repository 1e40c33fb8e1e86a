//! Things that hold named state.

use crate::recording::{Watched, refuse};
use crate::{Var, error, paths};
use nn_host::graph::require;
use nn_host::{Result, Tensor};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

/// Something with state to train or to save: a layer, a model, an optimizer.
///
/// [`module!`](crate::module) implements it for a struct. A [`Var`] is a parameter, a [`Tensor`] a
/// buffer and a [`Counter`] a number. Options, vectors and arrays of modules are modules too.
pub trait Module {
    /// Calls `each` for every piece of state, with a path that begins with `path`.
    fn visit(&self, path: &str, each: &mut dyn FnMut(&str, State));

    /// Visits this as the part called `name` of what is at `path`.
    fn visit_as(&self, path: &str, name: &str, each: &mut dyn FnMut(&str, State)) {
        let dot = if path.is_empty() || name.is_empty() { "" } else { "." };
        self.visit(&format!("{path}{dot}{name}"), each);
    }

    /// Every piece of state, with its path, such as `blocks.0.norm.weight`.
    fn state(&self) -> Vec<(String, State)> {
        let mut all = Vec::new();
        self.visit("", &mut |path, state| all.push((path.to_owned(), state)));
        all
    }

    /// The parameters that get gradients. One that is shared is listed once, under its first path.
    fn parameters(&self) -> Vec<(String, Var)> {
        let mut seen = std::collections::HashSet::new();
        let mut all = vars(self);
        all.retain(|(_, var)| {
            var.requires_grad() && seen.insert(var.node.as_ref().map(Arc::as_ptr))
        });
        all
    }

    /// Stops the gradients of the parameters that match a pattern, wherever they are held.
    ///
    /// A pattern is a path, or its first names. `*` stands for any text, dots too, and `?` for one
    /// character. So `blocks.1` is all of that block and not `blocks.10`, and `*` is everything.
    /// An optimizer that is made afterwards keeps no state for them, and so can never update them.
    ///
    /// ```
    /// use nn_train::{Init, Module, models::Mlp};
    ///
    /// let model = Mlp::new(&Init::new(&nn_host::open("cpu")?, 0), 4, 8, 2)?;
    /// model.freeze_matching("hidden")?;
    /// model.unfreeze_matching("*.bias")?;
    /// assert_eq!(model.parameters()[0].0, "hidden.bias");
    /// # Ok::<(), nn_host::Error>(())
    /// ```
    ///
    /// # Errors
    /// No parameter matches.
    fn freeze_matching(&self, pattern: &str) -> Result<()> {
        set_frozen("freeze_matching", vars(self), pattern, true)
    }

    /// Undoes [`freeze_matching`](Self::freeze_matching). A constant, such as a quantized weight, stays one.
    fn unfreeze_matching(&self, pattern: &str) -> Result<()> {
        set_frozen("unfreeze_matching", vars(self), pattern, false)
    }
}

/// Each `Var` of a module, under each of its paths.
pub(crate) fn vars(module: &(impl Module + ?Sized)) -> Vec<(String, Var)> {
    let mut all = Vec::new();
    module.visit("", &mut |path, state| {
        if let State::Parameter(var) = state {
            all.push((path.to_owned(), var));
        }
    });
    all
}

fn set_frozen(caller: &str, all: Vec<(String, Var)>, pattern: &str, is_frozen: bool) -> Result<()> {
    refuse("a parameter was frozen or unfrozen", "Do that outside the step.");
    let chosen = paths::matching(caller, pattern, all)?;
    chosen
        .iter()
        .filter_map(|(_, var)| var.node.as_ref())
        .for_each(|node| node.set_frozen(is_frozen));
    Ok(())
}

/// One piece of a [`Module`]'s state. It shares its contents with the module.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum State {
    /// What an optimizer changes, unless it is frozen or detached.
    Parameter(Var),
    /// Any other tensor, such as a running mean.
    Buffer(Tensor),
    /// A number, such as a step count or a generator's position.
    Counter(Counter),
}

impl State {
    /// The tensor of a parameter or a buffer.
    pub fn tensor(&self) -> Option<&Tensor> {
        match self {
            Self::Parameter(var) => Some(var.value()),
            Self::Buffer(tensor) => Some(tensor),
            Self::Counter(_) => None,
        }
    }
}

/// A number that lives on the host and goes into checkpoints. Clones share it.
///
/// A step that is [replayed](crate::Replay) can use it only in the `next` of
/// [`varying`](nn_host::graph::varying).
#[derive(Clone, Debug)]
pub struct Counter(Arc<AtomicU64>);

impl Default for Counter {
    fn default() -> Self {
        Self::new(0)
    }
}

impl Counter {
    /// A counter that starts at `value`.
    pub fn new(value: u64) -> Self {
        require(|| {
            Err(error!(
                Stale,
                "record: a Counter, an Rng or an Optimizer was made, which no replay would make anew. \
                 Make it before the step."
            ))
        });
        Self(Arc::new(value.into()))
    }

    /// Its value.
    pub fn get(&self) -> u64 {
        self.number().load(Ordering::Relaxed)
    }

    /// Replaces its value.
    pub fn set(&self, value: u64) {
        self.number().store(value, Ordering::Relaxed);
    }

    /// Adds to it, wrapping, and gives the value before.
    pub fn advance(&self, by: u64) -> u64 {
        self.number().fetch_add(by, Ordering::Relaxed)
    }

    fn number(&self) -> &AtomicU64 {
        refuse("a Counter was read or changed", "Do that outside the step, or in graph::varying.");
        &self.0
    }

    /// Its number, for a graph to use in each replay. `owner` names it in errors.
    pub(crate) fn watch(&self, owner: &'static str) -> Watched<AtomicU64> {
        let watched = Watched::new(&self.0, owner);
        watched.clone().require(|_| Ok(()));
        watched
    }

    /// Whether one is a clone of the other.
    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

/// Implements [`Module`] for a struct from the fields that hold its state:
/// `module!(Block: norm, attention)`.
#[macro_export]
macro_rules! module {
    ($name:ty: $($field:ident),+ $(,)?) => {
        impl $crate::Module for $name {
            fn visit(&self, path: &str, each: &mut dyn FnMut(&str, $crate::State)) {
                $($crate::Module::visit_as(&self.$field, path, stringify!($field), each);)+
            }
        }
    };
}

macro_rules! leaves {
    ($($rust:ty => $variant:ident),*) => {$(
        impl Module for $rust {
            fn visit(&self, path: &str, each: &mut dyn FnMut(&str, State)) {
                each(path, State::$variant(self.clone()));
            }
        }
    )*};
}
leaves!(Var => Parameter, Tensor => Buffer, Counter => Counter);

macro_rules! lists {
    ($([$($generics:tt)*] $rust:ty),*) => {$(
        impl<M: Module, $($generics)*> Module for $rust {
            fn visit(&self, path: &str, each: &mut dyn FnMut(&str, State)) {
                for (index, item) in self.iter().enumerate() {
                    item.visit_as(path, &index.to_string(), each);
                }
            }
        }
    )*};
}
lists!([] [M], [] Vec<M>, [const N: usize] [M; N]);

macro_rules! pointers {
    ($($rust:ty),*) => {$(
        impl<M: Module + ?Sized> Module for $rust {
            fn visit(&self, path: &str, each: &mut dyn FnMut(&str, State)) {
                M::visit(self, path, each);
            }
        }
    )*};
}
pointers!(&M, Box<M>);

impl<M: Module> Module for Option<M> {
    fn visit(&self, path: &str, each: &mut dyn FnMut(&str, State)) {
        if let Some(module) = self {
            module.visit(path, each);
        }
    }
}

/// A module under a name, so that a list from [`Module::parameters`] can be filtered and optimized.
impl<M: Module> Module for (String, M) {
    fn visit(&self, path: &str, each: &mut dyn FnMut(&str, State)) {
        self.1.visit_as(path, &self.0, each);
    }
}
