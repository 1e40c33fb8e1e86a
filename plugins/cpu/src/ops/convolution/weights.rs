//! A convolution's weights: where they lie, or packed once for many calls.

use super::taps::{Taps, each_block};
use super::winograd::{self, Tiling};
use super::{Geometry, WEIGHT_ORDER, depthwise, mirrored};
use crate::gemm::{Gemm, Right};
use crate::grid::Region;
use crate::ops::packing::Form;
use crate::simd::Real;
use crate::staging::Input;
use crate::work::Work;
use nn_plugin_api::operands::conv2d::W;
use nn_plugin_api::sdk::Result;
use nn_plugin_api::{Dims, Op, operands};

/// What a packed form is for.
#[derive(Clone, Copy)]
pub enum Method {
    /// Any: the weights are in [`WEIGHT_ORDER`].
    Any,
    /// The direct one: the matrix kernel's panels of each group in turn.
    Direct,
    /// Winograd's, with small or large tiles.
    SmallTiles,
    LargeTiles,
}

impl Method {
    pub const ALL: [Self; 4] = [Self::Any, Self::Direct, Self::SmallTiles, Self::LargeTiles];

    pub(super) fn winograd(tiling: Tiling) -> Self {
        match tiling {
            Tiling::Small => Self::SmallTiles,
            Tiling::Large => Self::LargeTiles,
        }
    }
}

/// The weights of one pass.
#[derive(Clone, Copy)]
pub(super) struct Weights<'a, T> {
    operand: Input<'a, T>,
    /// Its taps, and the inputs of a group, and all outputs.
    shape: [usize; 3],
    /// Unless they have to be staged.
    in_place: Option<Taps<T>>,
    pub groups: usize,
    /// Whether the pass takes dy to dx.
    pub is_mirrored: bool,
}

impl<'a, T: Real> Weights<'a, T> {
    fn of(operand: Input<'a, T>, groups: usize, is_mirrored: bool) -> Self {
        let view = operand.view().expect("the pass has weights");
        let [outputs, inputs, height, width] =
            std::array::from_fn(|axis| view.layout.shape()[axis]);
        let shape = [height * width, inputs, outputs];
        Self { operand, shape, in_place: Taps::of(view), groups, is_mirrored }
    }

    /// The call's w, or the ordered copy that it brings.
    pub fn new(work: &Work<'a>, groups: usize, is_mirrored: bool) -> Self {
        let own = Self::of(Input::new(work, W), groups, is_mirrored);
        let ordered = own.packed(work, Method::Any).map(|w| Taps::ordered(w.as_ptr(), own.shape));
        Self { in_place: ordered.or(own.in_place), ..own }
    }

    fn form(&self, method: Method) -> Form {
        match method {
            Method::Any => Form::Filter { method, is_mirrored: false, groups: 1 },
            _ => Form::Filter { method, is_mirrored: self.is_mirrored, groups: self.groups },
        }
    }

    /// As they were packed for this method, if the call brings that.
    pub fn packed<'w>(&self, work: &Work<'w>, method: Method) -> Option<&'w [T]> {
        self.form(method).find(work).map(bytemuck::cast_slice)
    }

    /// The taps, inputs and outputs of each group in this pass.
    fn group_shape(&self) -> [usize; 3] {
        Taps::ordered(std::ptr::null::<T>(), self.shape)
            .group(0, self.groups, self.is_mirrored)
            .shape
    }

    /// How much memory [`taps`](Self::taps) needs.
    pub fn buffer_len(&self) -> usize {
        if self.in_place.is_some() { 0 } else { self.shape.iter().product() }
    }

    /// All groups, not mirrored. They are valid for as long as the call and `memory` are.
    pub fn taps(&self, work: &Work, memory: &mut [T]) -> Taps<T> {
        self.in_place.unwrap_or_else(|| {
            let ordered = self.operand.ordered(&WEIGHT_ORDER);
            let staged = ordered.read_on(work.pool, &Region::first(Dims::default()), memory).0;
            Taps::ordered(staged.as_ptr(), self.shape)
        })
    }

    /// How much memory [`ordered`](Self::ordered) needs.
    pub fn ordered_len(&self) -> usize {
        if self.in_place.is_some_and(|taps| taps.is_ordered()) {
            0
        } else {
            self.shape.iter().product()
        }
    }

    /// The elements in [`WEIGHT_ORDER`].
    pub fn ordered<'b>(&'b self, work: &Work, memory: &'b mut [T]) -> &'b [T] {
        let mut taps = self.taps(work, memory);
        // SAFETY: the taps are valid. Those that are not ordered are the call's, and apart from `memory`.
        unsafe {
            if !taps.is_ordered() {
                let ordered = Taps::ordered(memory[..taps.len()].as_mut_ptr(), taps.shape);
                taps.share_copy(work, ordered, T::ZERO);
                taps = ordered;
            }
            if taps.len() == 0 { &[] } else { std::slice::from_raw_parts(taps.start, taps.len()) }
        }
    }

    /// The only group as the matrix kernel's B, if that can read it where it lies.
    pub fn as_matrix(&self) -> Option<Right<T>> {
        let taps = self.in_place.filter(|_| self.groups == 1)?.group(0, 1, self.is_mirrored);
        Some(Right::matrix(taps.start, taps.as_matrix()?))
    }

    /// The columns of a panel, which are fewer than usual in a narrow group.
    fn panel_width(&self, gemm: &Gemm<T>) -> usize {
        self.group_shape()[2].max(1).next_multiple_of(gemm.lanes).min(gemm.width)
    }

    /// How many elements the panels of one group have.
    pub fn panels_len(&self, gemm: &Gemm<T>) -> usize {
        let [taps, inputs, outputs] = self.group_shape();
        taps * inputs * outputs.next_multiple_of(self.panel_width(gemm))
    }

    /// Fills `to` with the panels of each group in turn.
    pub fn pack_panels(&self, work: &Work, memory: &mut [T], to: &mut [T]) {
        let (gemm, isa) = (Gemm::<T>::new(work), work.isa);
        let (width, each) = (self.panel_width(&gemm), self.panels_len(&gemm));
        let (all, shape @ [taps, inputs, _]) = (self.taps(work, memory), self.group_shape());
        let (groups, is_mirrored) = (self.groups, self.is_mirrored);
        let to = &Taps::ordered(to[..groups * each].as_mut_ptr(), shape);
        each_block(work, groups, shape, width, &|group, [near, columns]| {
            let from = all.group(group, groups, is_mirrored).block([near.clone(), columns.clone()]);
            let first = group * each + columns.start * taps * inputs + near.start * width;
            // SAFETY: the taps are valid, and these rows of this panel are this block's alone.
            unsafe {
                let start = to.start.add(first);
                for tap in (0..taps).filter(|_| columns.len() < width) {
                    start.add(tap * inputs * width).write_bytes(0, near.len() * width);
                }
                from.copy_to(
                    isa,
                    Taps::new(start, from.shape, [inputs * width, width, 1]),
                    T::ZERO,
                );
            }
        });
    }

    /// The first group of those panels as the matrix kernel's B.
    pub fn panels(&self, gemm: &Gemm<T>, panels: &[T]) -> Right<T> {
        let (start, [taps, inputs, _]) = (panels.as_ptr(), self.group_shape());
        match self.panel_width(gemm) {
            step if step < gemm.width => Right::Narrow { start, step },
            _ => Right::Packed { start, depth: taps * inputs },
        }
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
    let weights = Weights::<T>::of(Input::new(work, W), forward.conv.groups, is_backward);
    let (method, len) = match correlation {
        Some(geometry) => for_method(work, &geometry, &weights)?,
        None => (weights.ordered_len() > 0).then_some((Method::Any, len))?,
    };
    Some((weights.form(method), len * size_of::<T>()))
}

/// The method of a convolution, if it has a packed form that pays, and that form's elements.
fn for_method<T: Real>(
    work: &Work,
    geometry: &Geometry,
    w: &Weights<T>,
) -> Option<(Method, usize)> {
    let gemm = Gemm::<T>::new(work);
    let (inputs, outputs) = geometry.per_group();
    if let Some(tiling) = winograd::tiling::<T>(work, geometry) {
        return Some((
            Method::winograd(tiling),
            winograd::weights_len(&gemm, tiling, [inputs, outputs]),
        ));
    }
    let gains = match w.as_matrix() {
        // The images of a convolution are so large that even a tall product is worth a copy.
        Some(Right::Matrix { dtype, strides, .. }) => {
            let shape = [geometry.taps() * inputs, outputs];
            let rows = (geometry.pixels().min(1024), geometry.taps() == 1);
            gemm.gains_from_packing(rows, dtype, shape, strides)
        }
        _ => true,
    };
    gains.then(|| (Method::Direct, w.groups * w.panels_len(&gemm)))
}

/// Packs the weights that are the call's one input.
pub fn pack<T: Real>(
    work: &Work,
    method: Method,
    is_mirrored: bool,
    groups: usize,
    to: &mut [u8],
) -> Result<()> {
    let weights = Weights::<T>::of(Input::new(work, 0), groups, is_mirrored);
    let to = bytemuck::cast_slice_mut::<u8, T>(to);
    let memory = work.buffer(weights.buffer_len())?;
    let mut transform = |tiling| {
        let taps = weights.taps(work, memory).group(0, 1, is_mirrored);
        // SAFETY: the taps are valid.
        unsafe { winograd::transform_weights(work, tiling, taps, to) };
    };
    match method {
        Method::SmallTiles => transform(Tiling::Small),
        Method::LargeTiles => transform(Tiling::Large),
        Method::Direct => weights.pack_panels(work, memory, to),
        Method::Any => {
            let taps = weights.taps(work, memory);
            let ordered = Taps::ordered(to[..taps.len()].as_mut_ptr(), taps.shape);
            // SAFETY: the taps are valid, and `to` is borrowed mutably.
            unsafe { taps.share_copy(work, ordered, T::ZERO) };
        }
    }
    Ok(())
}
