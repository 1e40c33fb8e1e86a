//! The passes, a file for each. Any of them is right alone, and leaves a valid graph.
//!
//! They assume that no buffer that is written overlaps another. A replay in which one does runs the
//! recorded calls instead. A pass brings in a new call only where the plugin has its kernel.

mod batch;
mod dead;
mod fills;
mod fold;
mod fuse;
mod in_place;
mod joins;
mod moves;
pub(super) mod pack;
mod patterns;
mod recompute;
mod rename;
mod repeats;
pub(super) mod reuse;

use super::constants::Cache;
use super::ir::{Ir, View};

use crate::error::error;
use crate::{DType, Result, Scalar};
use moves::Moves;
use std::fmt;

macro_rules! passes {
    ($($(#[doc = $doc:literal])* $variant:ident $name:literal,)*) => {
        /// One way in which a graph is improved.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum Pass {
            $($(#[doc = $doc])* $variant,)*
        }

        impl Pass {
            /// All of them.
            pub const ALL: &'static [Self] = &[$(Self::$variant),*];

            /// Its name in `NN_SKIP_PASSES`.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }
        }
    };
}

passes! {
    /// Gives a call that overwrites a temporary a new one, so that later passes see plain values.
    Rename "rename",
    /// Uses a number in place of a tensor that is filled with it.
    Fills "fills",
    /// Computes equal calls once, and drops copies that nothing needs.
    Repeats "repeats",
    /// Drops the calls and the outputs that nothing uses.
    Dead "dead",
    /// Makes attention of a softmax between two products.
    Attention "attention",
    /// Makes rms_norm of the calls that spell it out.
    RmsNorm "rms_norm",
    /// Makes rope of the calls that spell it out.
    Rope "rope",
    /// Folds a batch norm on constant statistics into the constant weights before it.
    FrozenNorm "frozen_norm",
    /// Lets a product add its bias and residual, and a product or a batch norm apply its activation.
    Epilogue "epilogue",
    /// Makes one product of those that multiply one input by constant weights.
    Siblings "siblings",
    /// Keeps images, and constant weights of convolutions, in the orders that the device prefers.
    ImageOrder "image_order",
    /// Computes once what depends only on constants.
    Fold "fold",
    /// Makes one product of those of a few rows that share a weight.
    Batch "batch",
    /// Computes a function of one element again for a much later use, in place of keeping it.
    Recompute "recompute",
    /// Makes one program of a chain of elementwise calls, and of a reduction after them.
    Fuse "fuse",
    /// Lets the parts of a `cat` be written in their places.
    Joins "joins",
    /// Writes a result over an input that is no longer needed, or straight to where it is copied.
    InPlace "in_place",
    /// Puts a weight into the form that the plugin reads fastest: a constant once, and another weight
    /// once in each run if several calls use it.
    Pack "pack",
    /// Lets temporaries that are not needed together share a buffer.
    Reuse "reuse",
}

impl fmt::Display for Pass {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// Runs the passes that rewrite the graph. The others are a part of its plan.
pub(super) fn optimize(mut ir: Ir, passes: Passes, cache: &Cache) -> Result<Ir> {
    let run = |ir: &mut Ir, pass: Pass, rewrite: fn(&mut Ir)| {
        if passes.has(pass) {
            rewrite(ir);
        }
    };
    run(&mut ir, Pass::Rename, rename::run);
    run(&mut ir, Pass::Fills, fills::run);
    run(&mut ir, Pass::Repeats, repeats::run);
    run(&mut ir, Pass::Dead, dead::run);
    let buffers = ir.buffers.len();
    run(&mut ir, Pass::Attention, patterns::attention::run);
    run(&mut ir, Pass::RmsNorm, patterns::rms_norm::run);
    run(&mut ir, Pass::Rope, patterns::rope::run);
    run(&mut ir, Pass::FrozenNorm, patterns::frozen_norm::run);
    run(&mut ir, Pass::Epilogue, patterns::epilogue::run);
    run(&mut ir, Pass::Siblings, patterns::siblings::run);
    run(&mut ir, Pass::ImageOrder, patterns::image_order::run);
    // Where the patterns have added calls, layers that share weights or a mask have each their own.
    if ir.buffers.len() > buffers {
        run(&mut ir, Pass::Repeats, repeats::run);
        run(&mut ir, Pass::Dead, dead::run);
    }
    if passes.has(Pass::Fold) {
        fold::run(&mut ir, cache)?;
    }
    let buffers = ir.buffers.len();
    run(&mut ir, Pass::Batch, batch::run);
    if ir.buffers.len() > buffers {
        // Two weights' gradients may need the same rows.
        run(&mut ir, Pass::Repeats, repeats::run);
    }
    run(&mut ir, Pass::Recompute, recompute::run);
    run(&mut ir, Pass::Fuse, fuse::run);
    run(&mut ir, Pass::Joins, joins::run);
    run(&mut ir, Pass::InPlace, in_place::run);
    Ok(ir)
}

/// A set of passes. The default has all of them.
#[derive(Clone, Copy, Default)]
pub(super) struct Passes {
    /// A bit for each that is left out.
    skipped: u64,
}

impl Passes {
    pub fn only(passes: impl IntoIterator<Item = Pass>) -> Self {
        Self { skipped: passes.into_iter().fold(u64::MAX, |rest, pass| rest & !(1 << pass as u32)) }
    }

    pub fn has(self, pass: Pass) -> bool {
        self.skipped & 1 << pass as u32 == 0
    }

    /// These without the ones that keep copies of constants.
    pub fn without_copies(self) -> Self {
        let copying = [Pass::FrozenNorm, Pass::Siblings, Pass::ImageOrder, Pass::Fold, Pass::Pack];
        Self { skipped: self.skipped | !Self::only(copying).skipped }
    }

    /// These without the ones that `NN_SKIP_PASSES` names.
    pub fn less_skipped(mut self) -> Result<Self> {
        let names = std::env::var("NN_SKIP_PASSES").unwrap_or_default();
        for name in names.split(',').map(str::trim).filter(|name| !name.is_empty()) {
            self.skipped |= match Pass::ALL.iter().find(|pass| pass.name() == name) {
                Some(&pass) => 1 << pass as u32,
                None if name == "all" => u64::MAX,
                None => {
                    let known = Vec::from_iter(Pass::ALL.iter().map(|pass| pass.name())).join(", ");
                    return Err(error!(
                        Invalid,
                        "NN_SKIP_PASSES has {name:?}, not all or any of {known}"
                    ));
                }
            };
        }
        Ok(self)
    }
}

impl fmt::Debug for Passes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(Pass::ALL.iter().filter(|&&pass| self.has(pass))).finish()
    }
}

/// Which buffer stands for each from some node on, as a pass walks the nodes in order.
struct Names(Vec<usize>);

impl Names {
    fn new(ir: &Ir) -> Self {
        Self((0..ir.buffers.len()).collect())
    }

    fn set(&mut self, buffer: usize, other: usize) {
        self.0[buffer] = other;
    }

    fn apply<'a>(&self, views: impl IntoIterator<Item = &'a mut View>) {
        views.into_iter().for_each(|view| view.buffer = self.0[view.buffer]);
    }
}

/// A number as an element of a dtype holds it.
fn stored(value: Scalar, dtype: DType) -> Option<Scalar> {
    let rounded = |value: Scalar, dtype| Some(Scalar::from_bits(dtype, value.to_bits(dtype)?));
    rounded(rounded(value, dtype.widened())?, dtype)
}
