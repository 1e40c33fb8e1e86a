//! A call becomes a plan: a list of launches and the scratch buffers that they share.
//!
//! Planning sees shapes and the device's limits, and touches no memory. So `supports` is exact,
//! and a call that is unsupported or out of memory has written nothing.

mod contraction;
mod epilogue;
mod fold;
mod launch;
mod map;
mod scan;
mod sort;
mod tensor;
mod tiles;
mod walk;

pub use contraction::{Contraction, Window};
pub use epilogue::Epilogue;
pub use fold::Fold;
pub use launch::{Launch, Parameters};
pub use scan::Scan;
pub use sort::{Order, Sort};
pub use tensor::{Operands, Place, Tensor};
pub use tiles::{Class, Matrices, Tile, Tiles};
pub use walk::{LEAST_TO_VECTORIZE, Walk, is_vectorizable, lies_in_fours};

use crate::shader::Programs;
use nn_plugin_api::sdk::{Error, Result};
use nn_plugin_api::{DType, Layout};

/// The threads of a workgroup, in all but the tiled kernels. Every device allows this many.
pub const THREADS: usize = 256;

/// The most turns of its loops that a thread may make. lavapipe silently stops at 65,535.
pub const MOST_TURNS: usize = 50_000;

/// What a binding's start is a multiple of. No device asks for more.
pub const BINDING_ALIGNMENT: usize = 256;

/// What a plan may ask of the device.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limits {
    /// The most bytes in one binding.
    pub binding_bytes: usize,
    /// The most storage bindings in one kernel.
    pub bindings: usize,
    /// The most bytes that a workgroup shares.
    pub shared_bytes: usize,
    /// Whether threads can exchange values within a subgroup.
    pub subgroups: bool,
    /// Whether the device's own conversion of halves is exact.
    pub unpacks_halves: bool,
    pub matrices: Matrices,
    /// Whether shaders should be quick to compile rather than to run, for a software device.
    pub emulated: bool,
}

/// The work of one call.
pub struct Plan<'a> {
    pub limits: Limits,
    pub tiles: &'a Tiles,
    pub programs: &'a Programs,
    pub launches: Vec<Launch>,
    /// The bytes of each [`Place::Scratch`].
    pub scratch: Vec<usize>,
    /// How many of those hold a temporary that is still needed.
    live: usize,
}

impl<'a> Plan<'a> {
    pub fn new(limits: Limits, tiles: &'a Tiles, programs: &'a Programs) -> Self {
        Self { limits, tiles, programs, launches: Vec::new(), scratch: Vec::new(), live: 0 }
    }

    /// A row-major temporary.
    pub fn temporary(&mut self, dtype: DType, shape: &[usize]) -> Result<Tensor> {
        Ok(self.temporaries([(dtype, tensor::valid(Layout::contiguous(shape))?)])?[0])
    }

    /// Row-major temporaries of f32, in one buffer.
    pub fn floats<const N: usize>(&mut self, shapes: [&[usize]; N]) -> Result<[Tensor; N]> {
        let layouts =
            shapes.iter().map(|shape| Ok((DType::F32, tensor::valid(Layout::contiguous(shape))?)));
        let made = self.temporaries(layouts.collect::<Result<Vec<_>>>()?)?;
        tensor::valid(made.try_into().ok())
    }

    /// Temporaries in one buffer, so that one binding serves them all.
    pub fn temporaries(
        &mut self,
        wanted: impl IntoIterator<Item = (DType, Layout)>,
    ) -> Result<Vec<Tensor>> {
        let place = Place::Scratch(self.live);
        let mut bytes = 0;
        let mut made = Vec::new();
        for (dtype, layout) in wanted {
            let moved = Layout::new(layout.shape(), layout.strides(), bytes / dtype.size());
            made.push(Tensor::new(place, dtype, tensor::valid(moved)?));
            bytes += (layout.span() * dtype.size()).next_multiple_of(16);
        }
        self.scratch.resize(self.scratch.len().max(self.live + 1), 16);
        self.scratch[self.live] = self.scratch[self.live].max(bytes);
        self.live += 1;
        Ok(made)
    }

    /// Plans some work whose temporaries the later work may overwrite.
    pub fn scope(&mut self, work: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let live = self.live;
        work(self)?;
        self.live = live;
        Ok(())
    }

    /// Adds a launch of `groups` workgroups. `work` is roughly its multiply-adds or bytes moved.
    pub fn launch(&mut self, mut launch: Launch, groups: usize, work: usize) -> Result<()> {
        let (needed, most) = (launch.windows.len(), self.limits.bindings);
        if needed > most {
            return Err(Error::unsupported(format!(
                "the kernel needs {needed} bindings, and this device allows {most}"
            )));
        }
        launch.shader.opaque_parameters = self.limits.emulated;
        launch.shader.exact_halves |= !self.limits.unpacks_halves;
        launch.groups = narrow(groups)?;
        launch.work = work as u64;
        self.launches.push(launch);
        Ok(())
    }
}

/// A count as a shader takes it. The top bit stays free, so that adding two cannot wrap.
pub fn narrow(count: usize) -> Result<u32> {
    i32::try_from(count).map(i32::cast_unsigned).map_err(|_| {
        Error::unsupported(format!("{count} is past 2^31 - 1, the largest count in a GPU kernel"))
    })
}

/// The two halves of a length, as start and length. The cut keeps rows of four whole if it can.
pub fn halves(length: usize) -> [(usize, usize); 2] {
    let cut = if length >= 8 { (length / 2).next_multiple_of(4) } else { length / 2 };
    [(0, cut), (cut, length - cut)]
}
