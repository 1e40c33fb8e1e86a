//! A convolution's weights: put in order for one call, or packed once for many.

use super::{Geometry, WEIGHT_ORDER, depthwise, mirrored, winograd};
use crate::engine::convert;
use crate::gemm::Gemm;
use crate::ops::packing::Form;
use crate::simd::Real;
use crate::staging::Input;
use crate::view::{View, in_order, row_major};
use crate::work::Work;
use nn_plugin_api::operands::conv2d::W;
use nn_plugin_api::sdk::Result;
use nn_plugin_api::{Op, operands};

/// What a packed form is for.
#[derive(Clone, Copy)]
pub enum Method {
    /// Any: the weights are in [`WEIGHT_ORDER`].
    Any,
    /// The direct one: the matrix kernel's panels of each group in turn.
    Direct,
    /// Winograd's planes, and then 1 if the weights are moderate and 0 if not.
    Winograd,
}

impl Method {
    pub const ALL: [Self; 3] = [Self::Any, Self::Direct, Self::Winograd];

    /// The call's weights as they were packed for this method, if it brings them.
    fn find<'a, T: Real>(
        self,
        work: &Work<'a>,
        is_mirrored: bool,
        groups: usize,
    ) -> Option<&'a [T]> {
        self.form(is_mirrored, groups).find(work).map(bytemuck::cast_slice)
    }

    /// Only the order of mirrored weights and the panels depend on the groups.
    fn form(self, is_mirrored: bool, groups: usize) -> Form {
        let groups = if is_mirrored || matches!(self, Self::Direct) { groups } else { 1 };
        Form::Filter { method: self, is_mirrored, groups }
    }
}

#[derive(Clone, Copy)]
pub(super) enum Weights<'a, T> {
    /// In [`WEIGHT_ORDER`].
    Ordered(&'a [T]),
    /// The call's w, which has this many groups, for the convolution from dy to dx.
    ToMirror(View<'a>, usize),
    /// As the method that gets them reads them.
    Packed(&'a [T]),
}

/// The call's weights in [`WEIGHT_ORDER`].
pub(super) fn ordered_weights<'a, T: Real>(work: &'a Work) -> Result<&'a [T]> {
    match Method::Any.find(work, false, 1) {
        Some(packed) => Ok(packed),
        None => Input::new(work, W).ordered(&WEIGHT_ORDER).whole(work),
    }
}

impl<'a, T: Real> Weights<'a, T> {
    fn unpacked(work: &'a Work, is_mirrored: bool, groups: usize) -> Result<Self> {
        if !is_mirrored {
            return ordered_weights(work).map(Self::Ordered);
        }
        Ok(match Method::Any.find(work, true, groups) {
            Some(mirrored) => Self::Ordered(mirrored),
            None => Self::ToMirror(work.call.input(W)?.into(), groups),
        })
    }

    pub fn for_direct(work: &'a Work, is_mirrored: bool, groups: usize) -> Result<Self> {
        match Method::Direct.find(work, is_mirrored, groups) {
            Some(panels) => Ok(Self::Packed(panels)),
            None => Self::unpacked(work, is_mirrored, groups),
        }
    }

    /// None if they are too large for that method.
    pub fn for_winograd(work: &'a Work, is_mirrored: bool) -> Result<Option<Self>> {
        let packed = Method::Winograd.find::<T>(work, is_mirrored, 1);
        if let Some((&is_moderate, planes)) = packed.and_then(<[T]>::split_last) {
            return Ok((is_moderate == T::ONE).then_some(Self::Packed(planes)));
        }
        let is_moderate = winograd::is_moderate(work, Input::<T>::new(work, W))?;
        is_moderate.then(|| Self::unpacked(work, is_mirrored, 1)).transpose()
    }

    /// How much memory [`elements`](Self::elements) needs.
    pub fn buffer_len(&self) -> usize {
        match self {
            Self::Ordered(_) | Self::Packed(_) => 0,
            Self::ToMirror(w, _) => w.layout.len(),
        }
    }

    /// The weights in [`WEIGHT_ORDER`], unless they are packed. Mirroring reverses the window, and
    /// transposes each group.
    pub fn elements<'b>(&'b self, work: &Work, memory: &'b mut [T]) -> &'b [T] {
        let (w, groups) = match *self {
            Self::Ordered(w) | Self::Packed(w) => return w,
            Self::ToMirror(w, groups) => (w, groups),
        };
        let [outputs, inputs, _, width] = std::array::from_fn(|axis| w.layout.shape()[axis]);
        let mirrored = &mut memory[..w.layout.len()];
        for (tap, to) in mirrored.chunks_mut(outputs * inputs).rev().enumerate() {
            let from = w.narrow(2, tap / width, 1).narrow(3, tap % width, 1);
            let grouped = from.layout.reshape(&[groups, outputs / groups, inputs]);
            let from = from.with(in_order(&grouped.expect("an axis can be split"), &[1, 0, 2]));
            let to = View::of(to, row_major(from.layout.shape()));
            // SAFETY: the memory is borrowed mutably, and nothing writes an input.
            unsafe { convert(work.pool, work.isa, from, to, 0.0) };
        }
        mirrored
    }
}

/// The form and the size in bytes of the packed weights that a call gains from, if there is one.
pub fn describe<T: Real>(work: &Work) -> Option<(Form, usize)> {
    use operands::{conv2d, conv2d_backward};
    let call = work.call;
    let w = call.optional_input(W)?;
    let is_backward = call.op() == Op::Conv2dBackward;
    let (x, y) = match is_backward {
        false => (call.optional_input(conv2d::X)?, call.optional_output(conv2d::out::Y)?),
        true => (
            call.optional_output(conv2d_backward::out::DX)?,
            call.optional_input(conv2d_backward::DY)?,
        ),
    };
    let len = w.layout().len();
    if len == 0 || len > w.layout().span() {
        return None;
    }
    let forward =
        Geometry::new(x.dims().ok()?, w.dims().ok()?, y.dims().ok()?, call.params().ok()?);
    let correlation = match is_backward {
        _ if depthwise::suits(&forward) => None,
        true => mirrored(&forward),
        false => Some(forward),
    };
    let is_mirrored = is_backward && correlation.is_some();
    let is_ready = !is_mirrored && Input::<T>::new(work, W).ordered(&WEIGHT_ORDER).is_ready();
    let for_method = correlation.and_then(|geometry| for_method::<T>(work, &geometry));
    let (method, len) = for_method.or((!is_ready).then_some((Method::Any, len)))?;
    Some((method.form(is_mirrored, forward.conv.groups), len * size_of::<T>()))
}

/// The method of a convolution, if it has a packed form that pays, and that form's elements.
fn for_method<T: Real>(work: &Work, geometry: &Geometry) -> Option<(Method, usize)> {
    let gemm = Gemm::<T>::new(work);
    let (inputs, outputs) = geometry.per_group();
    if winograd::suits(work, geometry) {
        return Some((Method::Winograd, winograd::weights_len(&gemm, [inputs, outputs]) + 1));
    }
    let pixels = geometry.batch * geometry.output[0] * geometry.output[1];
    let depth = geometry.taps() * inputs;
    let gains = gemm.gains_from_packing(pixels, T::DTYPE, [depth, outputs], [geometry.outputs, 1]);
    gains.then(|| (Method::Direct, geometry.conv.groups * gemm.packed_len(depth, outputs)))
}

/// Packs the weights that are the call's one input.
pub fn pack<T: Real>(
    work: &Work,
    method: Method,
    is_mirrored: bool,
    groups: usize,
    to: &mut [u8],
) -> Result<()> {
    let input = Input::<T>::new(work, 0);
    let operand = work.call.input(0)?;
    let [outputs, inputs, height, width] = operand.dims()?;
    let [inputs, outputs] =
        if is_mirrored { [outputs / groups, inputs * groups] } else { [inputs, outputs] };
    let weights = match is_mirrored {
        true => Weights::ToMirror(operand.into(), groups),
        false => Weights::Ordered(input.ordered(&WEIGHT_ORDER).whole(work)?),
    };
    let w = weights.elements(work, work.buffer(weights.buffer_len())?);
    match method {
        Method::Any => to.copy_from_slice(bytemuck::cast_slice(w)),
        Method::Direct => {
            let matrix = View::of_shared(w, row_major(&[height * width * inputs, outputs]));
            let columns = outputs / groups;
            let each = to.len() / groups;
            for (group, to) in to.chunks_mut(each).enumerate() {
                let b = matrix.narrow(1, group * columns, columns);
                Gemm::<T>::new(work).pack_weights(work.pool, b, to);
            }
        }
        Method::Winograd => {
            let is_moderate = winograd::is_moderate(work, input)?;
            let to = bytemuck::cast_slice_mut::<u8, T>(to);
            let (last, planes) = to.split_last_mut().expect("a packed form is not empty");
            winograd::transform_weights(work, [inputs, outputs], w, planes);
            *last = if is_moderate { T::ONE } else { T::ZERO };
        }
    }
    Ok(())
}
