//! Matrix products, described to the matrix kernel.
//!
//! The kernel reads b where it lies, halves too, or from a packed copy that the call brings. Where a or y does not suit it, the product is cut
//! into slabs.

use super::packing::Form;
use super::reduce::bias_gradient;
use crate::gemm::{Axes, Gemm, Left, Product, Right, Target};
use crate::grid::{Grid, Region, slab_len};
use crate::simd::Real;
use crate::staging::{Input, Needs, Output, Slab};
use crate::threads::Scratch;
use crate::view::{ROW_MAJOR, View, in_order};
use crate::work::Work;
use nn_plugin_api::params::Linear;
use nn_plugin_api::sdk::{Call, Packing, Result};
use nn_plugin_api::{Activation, Dims, Layout, Op, operands};

/// The lengths and the strides of a layout's last two axes.
#[inline]
pub fn matrix(layout: &Layout) -> ([usize; 2], [usize; 2]) {
    let last = |values: &[usize]| [values[values.len() - 2], values[values.len() - 1]];
    (last(layout.shape()), last(layout.strides()))
}

/// The axes before the last two, of layouts that agree in them, merged where all allow it.
#[inline]
pub fn batches(layouts: [&Layout; 3]) -> [Layout; 3] {
    let mut batches = layouts.map(|layout| layout.keep_axes(|axis| axis + 2 < layout.rank()));
    Layout::merge_axes(&mut batches);
    batches
}

fn transposed(layout: &Layout) -> Layout {
    let (mut order, rank) = (ROW_MAJOR, layout.rank());
    order.swap(rank - 2, rank - 1);
    in_order(layout, &order[..rank])
}

/// Multiplies a batch of matrices into `c`, whose layout is `y`. A packed b serves them all.
///
/// # Safety
/// The operands are valid and agree in shape, and y is apart from the others and the caller's alone.
unsafe fn multiply<T: Real>(
    work: &Work,
    scratch: &mut Scratch<T>,
    (a_start, a): (*const T, &Layout),
    (b, packed): (&View, Option<Right<T>>),
    (c, y): (Target<T>, &Layout),
) {
    let ([m, k], [row_step, depth_step]) = matrix(a);
    let ([_, columns], strides) = matrix(&b.layout);
    let with_rows = |rows: &[(usize, usize)], c| {
        let a =
            Left { start: a_start, rows: Axes::new(rows), depth: Axes::new(&[(k, depth_step)]) };
        let b = Right::Matrix { start: b.start, dtype: b.dtype, strides };
        Product { a, b, c, columns }.preferring(packed)
    };
    let mut run = |count, product: &(dyn Fn(usize) -> Product<T> + Sync)| {
        // SAFETY: the caller's promise, and the products follow the operands' layouts.
        unsafe { Gemm::new(work).run(work, scratch, count, product) }
    };
    let first = with_rows(&[(m, row_step)], c);
    if y.rank() == 2 {
        return run(1, &|_| first);
    }
    let batches = batches([a, &b.layout, y]);
    // Batches that share b are more rows of one product.
    if let [&[a_step], &[0], &[y_step]] = batches.each_ref().map(Layout::strides)
        && (m == 1 || y_step == m * c.step)
    {
        let c = Target { step: if m == 1 { y_step } else { c.step }, ..c };
        let all = with_rows(&[(batches[0].len(), a_step), (m, row_step)], c);
        return run(1, &|_| all);
    }
    run(batches[0].len(), &|index| {
        first.offset_by(batches.each_ref().map(|batch| batch.position(index)))
    });
}

/// `y = factor * y + a * b`, or a linear layer's `y = activation(a * b + bias + residual)`.
struct Multiplication<'a, T> {
    a: Input<'a, T>,
    b: View<'a>,
    packed: Option<Right<T>>,
    y: Output<'a, T>,
    factor: T,
    bias: &'a [T],
    residual: Input<'a, T>,
    activation: Activation,
    /// Where the value before the activation goes.
    pre: Output<'a, T>,
}

/// How a product is cut, and the memory that its slabs are staged in.
struct Slabs<'a, T> {
    batches: Grid,
    /// Of the rows, the columns and the depth.
    tiles: Grid,
    a: Slab<'a, T>,
    residual: Slab<'a, T>,
    y: &'a mut [T],
    pre: &'a mut [T],
}

impl<'a, T: Real> Multiplication<'a, T> {
    #[inline(always)]
    fn new(work: &Work<'a>, a: Input<'a, T>, b: View<'a>, y: Output<'a, T>, factor: T) -> Self {
        Self {
            a: a.needs(Needs::AnyStrides),
            b,
            packed: None,
            y: y.needs(Needs::Rows),
            factor,
            bias: &[],
            residual: Input::absent(work),
            activation: Activation::Identity,
            pre: Output::absent(work),
        }
    }

    /// Uses the packed copy of b that the call brings, if it has one in this form.
    #[inline(always)]
    fn with_packed(mut self, work: &Work, form: Form) -> Self {
        let shape = matrix(&self.b.layout).0;
        let packed = |bytes| Gemm::new(work).packed_weights(bytes, self.b.dtype, shape);
        self.packed = form.find(work).map(packed);
        self
    }

    #[inline]
    fn layout_of_y(&self) -> &Layout {
        &self.y.view().expect("a product has a result").layout
    }

    /// The number of products, and the rows, the columns and the depth of each.
    #[inline]
    fn size(&self) -> (usize, [usize; 3]) {
        let y = self.layout_of_y();
        let ([m, n], [k, _]) = (matrix(y).0, matrix(&self.b.layout).0);
        (y.shape()[..y.rank() - 2].iter().product(), [m, n, k])
    }

    /// Whether a is staged, and whether anything of y's shape is.
    #[inline]
    fn stages(&self) -> [bool; 2] {
        let is_ready = self.y.is_ready() && self.pre.is_ready() && self.residual.is_ready();
        [!self.a.is_ready(), !is_ready]
    }

    /// The slabs, unless every operand is used where it lies.
    #[inline]
    fn slabs(&self, work: &'a Work) -> Result<Option<Box<Slabs<'a, T>>>> {
        match self.stages() {
            [false, false] => Ok(None),
            [a, y] => self.cut(work, a, y).map(|slabs| Some(Box::new(slabs))),
        }
    }

    /// Halves the longest side of whatever is too large, since square slabs repeat the least work.
    #[inline(never)]
    fn cut(&self, work: &'a Work, stages_a: bool, stages_y: bool) -> Result<Slabs<'a, T>> {
        let most = slab_len(work.pool.threads());
        let staged = |[m, n, k]: [usize; 3]| {
            [if stages_a { m * k } else { 0 }, if stages_y { m * n } else { 0 }]
        };
        let size = self.size().1;
        let mut step = size;
        loop {
            let [a, y] = staged(step).map(|len| len > most);
            let sides = [a || y, y, a].into_iter().enumerate().filter(|&(_, is_long)| is_long);
            let Some((axis, _)) = sides.max_by_key(|&(axis, _)| step[axis]) else { break };
            // Columns are cut between the panels of a packed b.
            let unit = if axis == 1 { Gemm::<T>::new(work).width } else { 1 };
            step[axis] = step[axis].div_ceil(2).next_multiple_of(unit);
        }
        let y = self.layout_of_y();
        let batch = *y.keep_axes(|axis| axis + 2 < y.rank()).shape();
        let each = staged(step).into_iter().fold(1, usize::max);
        let batches = Grid::at_most(batch, if step == size { most / each } else { 1 });
        let shape = |rows, columns| {
            Dims::collect(batches.step.iter().copied().chain([rows, columns])).expect("y's rank")
        };
        let (a, y) = (shape(step[0], step[2]), shape(step[0], step[1]));
        Ok(Slabs {
            batches,
            tiles: Grid { shape: size.into(), step: step.into() },
            a: Slab::new(work, self.a, self.a.buffer_len(&a))?,
            residual: Slab::new(work, self.residual, self.residual.buffer_len(&y))?,
            y: work.buffer(self.y.buffer_len(&y))?,
            pre: work.buffer(self.pre.buffer_len(&y))?,
        })
    }

    /// Where the sums of a part of y go, given that part of the bias, the residual and `pre`.
    #[inline]
    fn target(&self, y: (*mut T, &Layout), bias: &[T], residual: &[T], pre: *mut T) -> Target<T> {
        let ([_, columns], [step, _]) = matrix(y.1);
        let c = Target::new(y.0, if self.is_dense() { columns } else { step }, self.factor);
        c.biased(bias).plus(residual).activating(self.activation, pre)
    }

    fn run(&self, work: &'a Work) -> Result<()> {
        let slabs = self.slabs(work)?;
        let (count, size) = self.size();
        self.run_in(work, slabs, &mut Gemm::new(work).scratch(work, count, size)?);
        Ok(())
    }

    fn run_in(&self, work: &Work, slabs: Option<Box<Slabs<T>>>, scratch: &mut Scratch<T>) {
        if let Some(slabs) = slabs {
            return self.run_slabs(work, *slabs, scratch);
        }
        let start =
            |view: Option<&View>| view.map_or(std::ptr::null_mut(), |view| view.start.cast());
        let (a, y) = (self.a.view().expect("a product has two sides"), self.layout_of_y());
        let (residual, pre) = (self.residual.in_place(), start(self.pre.view()));
        let c = self.target((start(self.y.view()), y), self.bias, residual, pre);
        let b = (&self.b, self.packed);
        // SAFETY: all are ready, so they are of `T`, and the outputs were taken for this product.
        unsafe { multiply(work, scratch, (a.start.cast(), &a.layout), b, (c, y)) };
    }

    /// Whether y has no gaps, since the matrix kernel gives it the same steps as others.
    #[inline]
    fn is_dense(&self) -> bool {
        self.residual.view().is_some() || self.pre.view().is_some()
    }

    #[inline(never)]
    fn run_slabs(&self, work: &Work, mut slabs: Slabs<T>, scratch: &mut Scratch<T>) {
        let Grid { shape, step } = slabs.tiles;
        let results = Grid { shape: [shape[0], shape[1]].into(), step: [step[0], step[1]].into() };
        let layers = Grid { shape: [shape[2]].into(), step: [step[2]].into() };
        for (batch, tile) in slabs.batches.iter().flat_map(|b| results.iter().map(move |t| (b, t)))
        {
            let region = |rows, columns| {
                Region::new(
                    (0..batch.shape.len()).map(|axis| batch.range(axis)).chain([rows, columns]),
                )
            };
            let result = region(tile.range(0), tile.range(1));
            // SAFETY: the outputs were taken for this product, and one region is open at a time.
            let (y, pre) = unsafe {
                (
                    self.y.open(work.pool, &result, slabs.y),
                    self.pre.open(work.pool, &result, slabs.pre),
                )
            };
            let residual = slabs.residual.read(&result).0;
            let bias = self.bias.get(tile.range(1)).unwrap_or_default();
            let whole = self.target((y.start(), y.layout()), bias, residual, pre.start());
            for (index, layer) in layers.iter().enumerate() {
                let (a, layout) = slabs.a.read(&region(tile.range(0), layer.range(0)));
                let b = self.b.region(&region(layer.range(0), tile.range(1)));
                let corner = [layer.range(0).start, tile.range(1).start];
                let b = (&b, self.packed.map(|b| Gemm::new(work).packed_from(b, corner)));
                let c = whole.pass(index == 0, index + 1 == layers.len());
                // SAFETY: these are matching regions, and those of the outputs are open.
                unsafe { multiply(work, scratch, (a.as_ptr(), &layout), b, (c, y.layout())) };
            }
            y.close();
            pre.close();
        }
    }
}

/// Whether matmul computes the transposed product. That has contiguous rows where y has contiguous
/// columns, and is thin where y is a single column.
#[inline]
fn is_better_transposed<T: Real>(call: &Call) -> Result<bool> {
    use operands::matmul::{B, out};
    let y = call.output(out::Y)?;
    let ([m, n], strides) = matrix(y.layout());
    let b = call.input(B)?;
    let gains = match b.dtype() == T::DTYPE && y.dtype() == T::DTYPE {
        true => m > 1 && (n == 1 || strides[1] != 1),
        // Small products of halves have no kernel of their own.
        false => n == 1 && m.min(matrix(b.layout()).0[0]) >= 32,
    };
    Ok(gains && strides[0] == 1)
}

/// The form and the size in bytes of the packed weight that a product gains from, if there is one.
pub fn describe<T: Real>(work: &Work) -> Option<(Form, usize)> {
    let call = work.call;
    let weight = call.optional_input(Packing::WEIGHT)?;
    // It is y, or dx.
    let result = call.optional_output(0)?.layout();
    let (form, b) = match call.op() {
        Op::Linear => (Form::TransposedMatrix, transposed(weight.layout())),
        Op::Matmul if is_better_transposed::<T>(call).ok()? => return None,
        _ => (Form::Matrix, *weight.layout()),
    };
    let ([depth, columns], strides) = matrix(&b);
    let is_one_matrix = b.axes().rev().skip(2).all(|(len, stride)| len == 1 || stride == 0);
    let a = if call.op() == Op::LinearBackward { operands::linear_backward::DY } else { 0 };
    let are_runs = matrix(call.optional_input(a)?.layout()).1[1] == 1;
    let rows = (result.len().checked_div(columns)?, are_runs);
    let gemm = Gemm::<T>::new(work);
    let gains = is_one_matrix
        && depth.checked_mul(columns)? <= b.span()
        && gemm.gains_from_packing(rows, weight.dtype(), [depth, columns], strides);
    gains.then(|| (form, gemm.packed_len(depth, columns) * weight.dtype().size()))
}

/// Packs a weight that is a product's b, or the transpose of it.
pub fn pack<T: Real>(work: &Work, weight: View, is_transposed: bool, to: &mut [u8]) {
    let b = if is_transposed { weight.with(transposed(&weight.layout)) } else { weight };
    Gemm::<T>::new(work).pack_weights(work.pool, b, to);
}

pub fn matmul<T: Real>(work: &Work) -> Result<()> {
    use operands::matmul::{A, B, out};
    let (call, factor) = (work.call, work.factor(out::Y));
    let (b, y) = (View::from(call.input(B)?), Output::<T>::new(work, out::Y)?);
    if is_better_transposed::<T>(call)? {
        let (a, b) = (View::from(call.input(A)?), Input::new(work, B).through(transposed));
        let a = a.with(transposed(&a.layout));
        return Multiplication::new(work, b, a, y.through(transposed), factor).run(work);
    }
    Multiplication::new(work, Input::new(work, A), b, y, factor)
        .with_packed(work, Form::Matrix)
        .run(work)
}

pub fn linear<T: Real>(work: &Work) -> Result<()> {
    use operands::linear::{B, RESIDUAL, W, X, out};
    let w = View::from(work.call.input(W)?);
    let (x, y) = (Input::new(work, X), Output::new(work, out::Y)?);
    let mut product = Multiplication {
        bias: work.vector(B)?,
        residual: Input::new(work, RESIDUAL),
        activation: work.call.params::<Linear>()?.activation,
        pre: Output::new(work, out::PRE)?,
        ..Multiplication::new(work, x, w.with(transposed(&w.layout)), y, T::ZERO)
    };
    if product.is_dense() {
        product.y = product.y.needs(Needs::Dense);
    }
    product.with_packed(work, Form::TransposedMatrix).run(work)
}

pub fn linear_backward<T: Real>(work: &Work) -> Result<()> {
    use operands::linear_backward::{DY, W, X, out};
    let (call, dy) = (work.call, Input::<T>::new(work, DY));
    // dx is dy times w, and dw is transposed dy times x.
    let mut products = [None, None];
    let sides = [(out::DX, dy, W), (out::DW, dy.through(transposed), X)];
    for (product, (gradient, a, b)) in products.iter_mut().zip(sides) {
        if call.optional_output(gradient).is_some_and(|output| !output.layout().is_empty()) {
            let (b, y) = (call.input(b)?.into(), Output::new(work, gradient)?);
            let mut planned = Multiplication::new(work, a, b, y, work.factor(gradient));
            if gradient == out::DX {
                planned = planned.with_packed(work, Form::Matrix);
            }
            *product = Some((planned.slabs(work)?, planned));
        }
    }
    let gemm = Gemm::<T>::new(work);
    let sizes = products.iter().flatten().map(|(_, product)| product.size().1);
    let mut scratch = match sizes.map(|size| gemm.workers(work, 1, size)).max() {
        Some(workers) => work.scratch(workers, gemm.scratch_len())?,
        None => Scratch::new(&mut [], 0),
    };
    bias_gradient::<T>(work)?;
    for (slabs, product) in products.into_iter().flatten() {
        product.run_in(work, slabs, &mut scratch);
    }
    Ok(())
}
