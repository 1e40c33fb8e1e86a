//! Named operands that share one shape, and the sections of WGSL that visit their elements.

use super::tensor::valid;
use super::{Launch, Limits, Place, Tensor};
use crate::shader::{Access, Item, Name, Neighbours, SPACE_PARTS, Section};
use nn_plugin_api::sdk::Result;
use nn_plugin_api::{DType, Dims, Layout};

/// Below this many elements a walk goes one by one. It gains nothing from going by fours, and
/// small tensors of any layout then share a shader.
pub const LEAST_TO_VECTORIZE: usize = 4096;

/// The most elements in one launch, which keeps counts in 32 bits and the launch short.
const MOST_ELEMENTS: usize = 1 << 30;

#[derive(Clone, Copy)]
pub(super) struct Operand {
    pub name: Name,
    pub tensor: Tensor,
    /// The dtype of the variable that holds an element.
    pub value: DType,
    pub written: bool,
}

/// An index space. Code that mentions an operand's name finds this element there, or leaves it
/// there to be stored. It ends as [`Walk::map`] or in a [`Fold`](super::Fold).
#[derive(Clone)]
pub struct Walk {
    pub launch: Launch,
    /// Whether four neighbours may be loaded and stored at once.
    pub may_vectorize: bool,
    pub(super) shape: Dims,
    pub(super) operands: Vec<Operand>,
}

impl Walk {
    pub fn new(label: &'static str, shape: &[usize]) -> Result<Self> {
        Self::with(Launch::new(label), shape)
    }

    pub fn with(launch: Launch, shape: &[usize]) -> Result<Self> {
        let shape = valid(Dims::new(shape))?;
        Ok(Self { launch, may_vectorize: true, shape, operands: Vec::with_capacity(8) })
    }

    pub fn read(&mut self, name: impl Into<Name>, tensor: Tensor) -> Result<&mut Self> {
        self.read_as(name, tensor, tensor.dtype)
    }

    /// Adds an input whose elements are cast as they are loaded.
    pub fn read_as(&mut self, name: impl Into<Name>, t: Tensor, value: DType) -> Result<&mut Self> {
        self.add(Operand { name: name.into(), tensor: t, value, written: false })
    }

    pub fn write(&mut self, name: impl Into<Name>, tensor: Tensor) -> Result<&mut Self> {
        self.write_from(name, tensor, tensor.dtype)
    }

    /// Adds an output whose elements are cast as they are stored.
    pub fn write_from(&mut self, name: impl Into<Name>, t: Tensor, v: DType) -> Result<&mut Self> {
        self.add(Operand { name: name.into(), tensor: t, value: v, written: true })
    }

    /// Adds the `u32` that starts at `start` and moves by a step along each axis.
    pub fn position(
        &mut self,
        name: &'static str,
        by: &[isize],
        start: isize,
    ) -> Result<&mut Self> {
        self.read(name, Tensor::position(&self.shape, by, start)?)
    }

    /// Adds the coordinate along an axis, as a `u32`.
    pub fn coordinate(&mut self, name: &'static str, axis: usize) -> Result<&mut Self> {
        self.read(name, Tensor::coordinate(&self.shape, axis)?)
    }

    /// Adds the parameter `p.name`.
    pub fn float(&mut self, name: &'static str, value: f64) -> &mut Self {
        self.launch.float(name, value);
        self
    }

    /// Adds the parameter `p.name`.
    pub fn word(&mut self, name: &'static str, value: usize) -> &mut Self {
        self.launch.word(name, value);
        self
    }

    pub fn has(&self, name: Name) -> bool {
        self.operands.iter().any(|operand| operand.name == name)
    }

    fn add(&mut self, mut operand: Operand) -> Result<&mut Self> {
        if operand.tensor.layout.is_empty() && !operand.written {
            operand.tensor = Tensor::bits(operand.tensor.dtype, 0);
        }
        // Lengths of 0 become 1, so that what lies along the other axes can still be reached.
        let lengths = self.shape.map(|length| length.max(1));
        if operand.tensor.layout.is_empty() {
            operand.tensor = Tensor { dtype: operand.tensor.dtype, ..Tensor::nowhere() };
        }
        operand.tensor = operand.tensor.broadcast(&lengths)?;
        self.operands.push(operand);
        Ok(self)
    }

    pub(super) fn len(&self) -> usize {
        self.shape.iter().product()
    }

    /// The walk over part of an axis.
    pub(super) fn slice(&self, axis: usize, start: usize, length: usize) -> Result<Self> {
        let mut part = self.clone();
        part.shape[axis] = length;
        for operand in &mut part.operands {
            operand.tensor = operand.tensor.slice(axis, start, length)?;
        }
        Ok(part)
    }

    /// Keeps the operands that some of this code mentions.
    pub(super) fn keep_mentioned(&mut self, code: &[&str]) {
        self.operands.retain(|operand| code.iter().any(|code| operand.name.is_in(code)));
    }

    /// The axis to cut, if one launch cannot do the whole walk.
    pub(super) fn oversize_axis(&self, limits: Limits) -> Option<usize> {
        let unbound = self.operands.iter().find_map(|o| o.tensor.oversize_axis(limits));
        let longest = || (0..self.shape.len()).max_by_key(|&axis| self.shape[axis]);
        unbound.or_else(|| (self.len() > MOST_ELEMENTS).then(longest).flatten())
    }

    /// Puts the axes of `outer` before those of `inner`, and merges axes within each list.
    /// It gives the number of outer axes that are left.
    pub(super) fn arrange(&mut self, outer: &[usize], inner: &[usize]) -> Result<usize> {
        let mut lengths = Vec::with_capacity(self.shape.len());
        // The innermost old axis of each new one, whose stride the new one has.
        let mut kept = Vec::with_capacity(self.shape.len());
        let mut outer_rank = 0;
        for axes in [outer, inner] {
            outer_rank = kept.len();
            for &axis in axes.iter().filter(|&&axis| self.shape[axis] != 1) {
                let length = self.shape[axis];
                let follows = |before: usize| {
                    let mut strides = self.operands.iter().map(|o| o.tensor.layout.strides());
                    strides.all(|strides| strides[before] == strides[axis] * length)
                };
                match (kept[outer_rank..].last_mut(), lengths.last_mut()) {
                    (Some(before), Some(joined)) if follows(*before) => {
                        (*before, *joined) = (axis, *joined * length);
                    }
                    _ => {
                        kept.push(axis);
                        lengths.push(length);
                    }
                }
            }
        }
        self.shape = valid(Dims::new(&lengths))?;
        let lengths = self.shape.map(|length| length.max(1));
        let kept = valid(Dims::new(&kept))?;
        for Operand { tensor: Tensor { layout, .. }, .. } in &mut self.operands {
            let strides = kept.map(|axis| layout.strides()[axis]);
            *layout = valid(Layout::new(&lengths, &strides, layout.offset()))?;
        }
        Ok(outer_rank)
    }

    /// How many neighbours along the last axis a thread should take at once.
    pub(super) fn width(&self) -> usize {
        self.shape.len().checked_sub(1).map_or(1, |last| self.width_along(last))
    }

    pub(super) fn width_along(&self, axis: usize) -> usize {
        let divides = self.shape[axis].is_multiple_of(4);
        let gains = || self.operands.iter().any(|operand| lies_in_fours(&operand.tensor, axis));
        let large = self.len() >= LEAST_TO_VECTORIZE;
        if self.may_vectorize && divides && large && gains() { 4 } else { 1 }
    }

    /// Declares the operands and the sections. The first `outer_rank` axes form the outer space,
    /// if there is one.
    pub(super) fn declare(
        self,
        outer_rank: Option<usize>,
        sections: Vec<Section>,
        limits: Limits,
    ) -> Result<Launch> {
        let Self { mut launch, shape, mut operands, .. } = self;
        let groups = |rank: usize| rank.div_ceil(4).max(1);
        let cut = outer_rank.unwrap_or(0);
        let groups = [outer_rank.map_or(0, groups), groups(shape.len() - cut)];
        // Only a large walk has wide sections, and is worth a shader for its rank.
        let is_wide = sections.iter().any(|section| section.width == 4);
        launch.item(Item::Spaces(groups, is_wide && shape.len() - cut == 1));
        let are_outputs = sections.iter().any(|it| it.neighbours == Neighbours::Outputs);
        let wide_axis = if are_outputs { cut } else { shape.len() }.saturating_sub(1);
        let declare_axes = |launch: &mut Launch, name: Name, values: &[usize], padding: isize| {
            for (space, values) in <[_; 2]>::from(values.split_at(cut)).into_iter().enumerate() {
                // Innermost first, four to a vector.
                let mut values = values.iter().rev().map(|&value| value as isize);
                for part in &SPACE_PARTS[space][..groups[space]] {
                    let vector = std::array::from_fn(|_| values.next().unwrap_or(padding));
                    launch.vector(name.part(part), vector);
                }
            }
        };
        declare_axes(&mut launch, "lengths".into(), &shape, 1);

        let wide = |name: Name| sections.iter().any(|s| s.width == 4 && name.is_in(&s.code));
        let accesses = operands.drain(..).map(|Operand { name, tensor, value, written }| {
            let vectorized = wide(name) && lies_in_fours(&tensor, wide_axis);
            let walked = !matches!(tensor.place, Place::Scalar(_) | Place::Nowhere);
            let access = Access { value, written, vectorized, ..Access::new(name, tensor.dtype) };
            (Access { walked: Some(walked), ..access }, tensor)
        });
        let mut accesses: Vec<_> = accesses.collect();
        accesses.sort_by_key(|(access, _)| (!access.written, !access.vectorized));
        for (access, tensor) in accesses {
            if access.walked == Some(true) {
                declare_axes(&mut launch, access.name, tensor.layout.strides(), 0);
            }
            launch.access(access, &tensor, limits)?;
        }
        launch.shader.items.extend(sections.into_iter().map(Item::Section));
        Ok(launch)
    }
}

/// Whether every four neighbours along the last axis are one aligned vector.
pub fn is_vectorizable(tensor: &Tensor) -> bool {
    tensor.layout.rank().checked_sub(1).is_some_and(|last| lies_in_fours(tensor, last))
}

/// The same along any axis.
pub fn lies_in_fours(tensor: &Tensor, axis: usize) -> bool {
    let suits = |(index, (length, stride)): (usize, (usize, usize))| match index == axis {
        true => length % 4 == 0 && stride == 1,
        false => length == 1 || stride % 4 == 0,
    };
    tensor.in_memory()
        && tensor.dtype.size() <= 4
        && tensor.layout.offset().is_multiple_of(4)
        && tensor.layout.axes().enumerate().all(suits)
}
