//! Operands as a plan sees them.

use super::{BINDING_ALIGNMENT, Limits, halves, narrow};
use nn_plugin_api::sdk::{Call, Error, Operand, Result};
use nn_plugin_api::{BlockFormat, DType, Dims, Layout, MAX_RANK, Scalar};

/// Where a tensor's values are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Place {
    /// In the buffer of the call's input with this number.
    Input(usize),
    /// In the buffer of the call's output with this number.
    Output(usize),
    /// In the plan's scratch buffer with this number.
    Scratch(usize),
    /// In the context's record of bad indices.
    Faults,
    /// Every element has these bits.
    Scalar(u64),
    /// Each element is its own address, as a `u32` that wraps. This is how a kernel gets
    /// coordinates that survive the sorting, merging and splitting of axes.
    Position,
    /// Nobody wants this output.
    Nowhere,
}

/// A view of a [`Place`].
#[derive(Clone, Copy, Debug)]
pub struct Tensor {
    pub place: Place,
    pub dtype: DType,
    pub layout: Layout,
    /// For an output: a store gives `factor * old + result`.
    pub factor: f32,
    /// Where the elements are the values of quantized blocks, which any kernel can then read: their
    /// format, and the byte at which the block of element 0 starts.
    pub blocks: Option<(BlockFormat, usize)>,
}

pub(super) fn valid<T>(value: Option<T>) -> Result<T> {
    value.ok_or_else(|| Error::unsupported("a view has too many axes or elements for the GPU"))
}

impl Tensor {
    pub fn new(place: Place, dtype: DType, layout: Layout) -> Self {
        Self { place, dtype, layout, factor: 0.0, blocks: None }
    }

    /// One element, which stands for any shape.
    pub fn bits(dtype: DType, bits: u64) -> Self {
        Self::new(Place::Scalar(bits), dtype, Layout::default())
    }

    pub fn float(value: f32) -> Self {
        Self::bits(DType::F32, value.to_bits().into())
    }

    pub fn scalar(dtype: DType, value: Scalar) -> Result<Self> {
        let refused = || Error::invalid(format!("{value} is not a value of {dtype}"));
        Ok(Self::bits(dtype, value.to_bits(dtype).ok_or_else(refused)?))
    }

    /// An output that is thrown away.
    pub fn nowhere() -> Self {
        Self::new(Place::Nowhere, DType::F32, Layout::default())
    }

    /// The tensor whose elements are `start` plus each coordinate times its step.
    pub fn position(shape: &[usize], steps: &[isize], start: isize) -> Result<Self> {
        let wrap = |value: isize| value as u32 as usize;
        let steps = valid(Dims::new(steps))?.map(wrap);
        Ok(Self::new(Place::Position, DType::U32, valid(Layout::new(shape, &steps, wrap(start)))?))
    }

    /// Each element's coordinate along one axis.
    pub fn coordinate(shape: &[usize], axis: usize) -> Result<Self> {
        let steps: [isize; MAX_RANK] = std::array::from_fn(|a| (a == axis).into());
        Self::position(shape, &steps[..shape.len()], 0)
    }

    /// Each element's row-major number along the axes that `counts`.
    pub fn numbering(shape: &[usize], counts: impl Fn(usize) -> bool) -> Result<Self> {
        let mut steps = [0; MAX_RANK];
        let mut step = 1;
        for axis in (0..shape.len()).rev().filter(|&axis| counts(axis)) {
            steps[axis] = step as isize;
            step *= shape[axis];
        }
        if step > 1 << 32 {
            return Err(Error::unsupported("a GPU kernel numbers at most 2^32 elements"));
        }
        Self::position(shape, &steps[..shape.len()], 0)
    }

    pub fn shape(&self) -> &Dims {
        self.layout.shape()
    }

    pub fn dims<const N: usize>(&self) -> Result<[usize; N]> {
        valid(self.shape()[..].try_into().ok())
    }

    /// The strides, with 0 along axes of length 1, where they mean nothing.
    pub fn steps<const N: usize>(&self) -> [isize; N] {
        let mut axes = self.layout.axes();
        std::array::from_fn(|_| axes.next().filter(|a| a.0 > 1).map_or(0, |a| a.1 as isize))
    }

    pub fn in_memory(&self) -> bool {
        !matches!(self.place, Place::Scalar(_) | Place::Position | Place::Nowhere)
    }

    /// The values of a row-major matrix of blocks.
    pub fn dequantized(&self, format: BlockFormat) -> Result<Self> {
        let [rows, bytes] = self.dims()?;
        let layout = Layout::contiguous(&[rows, bytes / format.bytes() * format.elements()]);
        let blocks = Some((format, self.layout.offset()));
        Ok(Self { blocks, ..Self::new(self.place, DType::F32, valid(layout)?) })
    }

    /// The same elements as unsigned integers, which keep every bit and share shaders.
    pub fn as_bits(&self) -> Self {
        let dtype = match self.dtype.size() {
            1 => DType::U8,
            2 => DType::U16,
            4 => DType::U32,
            _ => DType::U64,
        };
        Self { dtype, ..*self }
    }

    /// Each element's distance from the first one, counted along the axes that `counts`. The others
    /// get length 1.
    pub fn addresses(&self, counts: impl Fn(usize) -> bool) -> Result<Self> {
        let step = |(axis, &stride)| if counts(axis) { stride as isize } else { 0 };
        let steps: Vec<isize> = self.layout.strides().iter().enumerate().map(step).collect();
        Self::position(self.shape(), &steps, 0)?.first(|axis| !counts(axis))
    }

    pub fn with_factor(self, factor: f32) -> Self {
        Self { factor, ..self }
    }

    /// The same place under a layout made from this one. What is the same everywhere stays as it is.
    fn view(&self, make: impl FnOnce(&Layout) -> Option<Layout>) -> Result<Self> {
        if matches!(self.place, Place::Scalar(_) | Place::Nowhere) && self.layout.rank() == 0 {
            return Ok(*self);
        }
        Ok(Self { layout: valid(make(&self.layout))?, ..*self })
    }

    pub fn slice(&self, axis: usize, start: usize, length: usize) -> Result<Self> {
        self.every(axis, start, length, 1)
    }

    /// `length` entries of an axis from `start` on, `step` apart.
    pub fn every(&self, axis: usize, start: usize, length: usize, step: usize) -> Result<Self> {
        self.view(|layout| layout.slice(axis, start, length, step))
    }

    pub fn permute(&self, axes: &[usize]) -> Result<Self> {
        self.view(|layout| layout.permute(axes))
    }

    pub fn reshape(&self, shape: &[usize]) -> Result<Self> {
        self.view(|layout| layout.reshape(shape))
    }

    /// The first entry along each axis that `drops`, kept with length 1.
    pub fn first(&self, drops: impl Fn(usize) -> bool) -> Result<Self> {
        let mut dropped = (0..self.layout.rank()).filter(|&axis| drops(axis));
        dropped.try_fold(*self, |tensor, axis| tensor.slice(axis, 0, tensor.shape()[axis].min(1)))
    }

    /// A view of rank `rank` in which axis `i` of this one is `axes[i]`. The rest have length 1.
    pub fn placed(&self, rank: usize, axes: &[usize]) -> Result<Self> {
        self.view(|layout| {
            let (mut shape, mut strides) = ([1; MAX_RANK], [0; MAX_RANK]);
            for (&axis, (length, stride)) in axes.iter().zip(layout.axes()) {
                (*shape.get_mut(axis)?, strides[axis]) = (length, stride);
            }
            Layout::new(shape.get(..rank)?, &strides[..rank], layout.offset())
        })
    }

    /// This tensor repeated to fill a shape.
    pub fn broadcast(&self, shape: &[usize]) -> Result<Self> {
        Ok(Self { layout: valid(self.layout.broadcast(shape))?, ..*self })
    }

    /// Its bytes in its buffer, from the first element to the last.
    pub fn extent(&self) -> std::ops::Range<usize> {
        let offset = self.layout.offset();
        let end = offset + self.layout.span();
        let Some((format, first)) = self.blocks else {
            return offset * self.dtype.size()..end * self.dtype.size();
        };
        let (elements, bytes) = (format.elements(), format.bytes());
        first + offset / elements * bytes..first + end.div_ceil(elements) * bytes
    }

    /// Where a binding that reaches all of it starts, if there is one.
    pub fn window(&self, limits: Limits) -> Option<usize> {
        // Blocks can have more elements than bytes.
        narrow(self.blocks.map_or(0, |_| self.layout.span())).ok()?;
        let extent = self.extent();
        let aligned = extent.start - extent.start % BINDING_ALIGNMENT;
        [0, aligned].into_iter().find(|start| extent.end <= start + limits.binding_bytes)
    }

    /// The axis to cut, if the tensor is larger than one binding.
    pub fn oversize_axis(&self, limits: Limits) -> Option<usize> {
        if !self.in_memory() || self.layout.is_empty() || self.window(limits).is_some() {
            return None;
        }
        let reach = |&(_, (length, stride)): &(usize, (usize, usize))| (length - 1) * stride;
        self.layout.axes().enumerate().max_by_key(reach).map(|(axis, _)| axis)
    }

    /// The tensor in pieces that each fit in a binding, with the coordinates at which they start.
    pub fn pieces(&self, limits: Limits) -> Result<Vec<([usize; MAX_RANK], Self)>> {
        let Some(axis) = self.oversize_axis(limits) else {
            return Ok(vec![([0; MAX_RANK], *self)]);
        };
        let mut pieces = Vec::new();
        for (start, length) in halves(self.shape()[axis]) {
            for (mut origin, piece) in self.slice(axis, start, length)?.pieces(limits)? {
                origin[axis] += start;
                pieces.push((origin, piece));
            }
        }
        Ok(pieces)
    }
}

/// A call's operands as tensors.
pub trait Operands {
    /// An input, unless it is absent. One that is also an output has that output's place.
    fn maybe_source(&self, index: usize) -> Option<Tensor>;

    /// An output, unless nobody wants it.
    fn maybe_target(&self, index: usize) -> Option<Tensor>;

    fn source(&self, index: usize) -> Result<Tensor> {
        self.maybe_source(index).ok_or_else(|| Error::internal(format!("input {index} is absent")))
    }

    fn target(&self, index: usize) -> Result<Tensor> {
        self.maybe_target(index).ok_or_else(|| Error::internal(format!("output {index} is absent")))
    }

    /// An input, or the value that stands in for it.
    fn source_or(&self, index: usize, value: f32) -> Tensor {
        self.maybe_source(index).unwrap_or_else(|| Tensor::float(value))
    }

    /// An output, or a stand-in that takes any store.
    fn target_or_nowhere(&self, index: usize) -> Tensor {
        self.maybe_target(index).unwrap_or_else(Tensor::nowhere)
    }
}

fn tensor(operand: &Operand, place: Place) -> Tensor {
    Tensor::new(place, operand.dtype(), *operand.layout())
}

impl Operands for Call<'_> {
    fn maybe_source(&self, index: usize) -> Option<Tensor> {
        let input = self.optional_input(index)?;
        let place = match input.scalar() {
            Some(value) => Place::Scalar(value.to_bits(input.dtype()).unwrap_or(0)),
            None => self.in_place_output(index).map_or(Place::Input(index), Place::Output),
        };
        Some(tensor(&input, place))
    }

    fn maybe_target(&self, index: usize) -> Option<Tensor> {
        let output = self.optional_output(index)?;
        Some(tensor(&output, Place::Output(index)).with_factor(output.factor() as f32))
    }
}
