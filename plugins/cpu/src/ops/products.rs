//! Matrix products, described to the matrix kernel.

use super::reduce::sum_rows;
use crate::gemm::{Gemm, Left, Product, Right, Target};
use crate::simd::Real;
use crate::view::{Shared, View};
use crate::work::Work;
use nn_plugin_api::Layout;
use nn_plugin_api::params::Linear;
use nn_plugin_api::sdk::Result;

/// The lengths and the strides of a layout's last two axes.
fn matrix(layout: &Layout) -> ([usize; 2], [usize; 2]) {
    let last = |values: &[usize]| [values[values.len() - 2], values[values.len() - 1]];
    (last(layout.shape()), last(layout.strides()))
}

fn flip<T>([a, b]: [T; 2]) -> [T; 2] {
    [b, a]
}

pub fn matmul<T: Real>(work: &Work) -> Result<()> {
    let ((a, a_layout), b) = (work.strided::<T>(0)?, View::from(work.call.input(1)?));
    let output = work.call.output(0)?;
    let ([m, n], y_strides) = matrix(output.layout());
    // The transposed product has contiguous rows where y has contiguous columns, and is thin
    // where y is a single column.
    let transposed = b.dtype == T::DTYPE
        && output.dtype() == T::DTYPE
        && m > 1
        && y_strides[0] == 1
        && (n == 1 || y_strides[1] != 1);
    let (y, y_layout) = if transposed {
        (work.call.write::<T>(0)?, *output.layout())
    } else {
        work.output_rows::<T>(0)?
    };
    let mut batches = [a_layout, b.layout, y_layout]
        .map(|layout| layout.keep_axes(|axis| axis + 2 < layout.rank()));
    Layout::merge_axes(&mut batches);
    let (([mut m, k], a_strides), (_, b_strides), (_, y_strides)) =
        (matrix(&a_layout), matrix(&b.layout), matrix(&y_layout));
    let mut count = batches[0].len();
    // Batches that share b are more rows of one product.
    let follow = |batch: &Layout, step: usize| batch.strides() == [m * step];
    if !transposed
        && batches[1].strides() == [0]
        && follow(&batches[0], a_strides[0])
        && follow(&batches[2], y_strides[0])
    {
        (m, count) = (m * count, 1);
    }
    let (y, factor) = (Shared::new(y), work.factor(0));
    let product = |index: usize| {
        let [a_at, b_at, y_at] = batches.each_ref().map(|batch| batch.position(index));
        let (b, y) = (&b, y.at(y_at));
        let (a, b_start) =
            (a.as_ptr().wrapping_add(a_at), b.start.wrapping_add(b_at * b.dtype.size()));
        if transposed {
            let (left, c) = (
                Left::matrix(b_start.cast(), [n, k], flip(b_strides)),
                Target::new(y, y_strides[1], factor),
            );
            return Product { a: left, b: Right::matrix(a, flip(a_strides)), c, columns: m };
        }
        let b = Right::Matrix { start: b_start, dtype: b.dtype, strides: b_strides };
        Product {
            a: Left::matrix(a, [m, k], a_strides),
            b,
            c: Target::new(y, y_strides[0], factor),
            columns: n,
        }
    };
    // SAFETY: the products follow the operands' layouts, and no two elements of y share a place.
    unsafe { Gemm::new(work).run(work, count, &product) }
}

/// Integers multiply as i64, from which each narrower result wraps.
pub fn matmul_integers(work: &Work) -> Result<()> {
    let (([m, k], _), ([_, n], _)) =
        (matrix(work.call.input(0)?.layout()), matrix(work.call.output(0)?.layout()));
    let (a, b, y) = (work.packed::<i64>(0)?, work.packed::<i64>(1)?, work.packed_output::<i64>(0)?);
    work.pool.split(y.len() / n, k * n).run([y], |rows, [y]| {
        for (row, y) in rows.zip(y.chunks_mut(n)) {
            y.fill(0);
            for (&a, b) in a[row * k..][..k].iter().zip(b[row / m * k * n..].chunks(n)) {
                y.iter_mut().zip(b).for_each(|(y, &b)| *y = y.wrapping_add(a.wrapping_mul(b)));
            }
        }
    });
    Ok(())
}

pub fn linear<T: Real>(work: &Work) -> Result<()> {
    let ((x, x_layout), w) = (work.strided::<T>(0)?, View::from(work.call.input(1)?));
    let ((shape, strides), ([columns, _], w_strides)) = (matrix(&x_layout), matrix(&w.layout));
    let (y, pre) = (work.packed_output::<T>(0)?, work.packed_output::<T>(1)?);
    let c = match pre.is_empty() {
        true => Target::new(y.as_mut_ptr(), columns, T::ZERO),
        false => {
            Target { activated: y.as_mut_ptr(), ..Target::new(pre.as_mut_ptr(), columns, T::ZERO) }
        }
    };
    let c = c.fused(work.packed(2)?, work.packed(3)?, work.call.params::<Linear>()?.activation);
    let b = Right::Matrix { start: w.start, dtype: w.dtype, strides: flip(w_strides) };
    // SAFETY: the product follows the operands' layouts, and the outputs are apart from them.
    unsafe {
        Gemm::new(work)
            .run_one(work, &Product { a: Left::matrix(x.as_ptr(), shape, strides), b, c, columns })
    }
}

pub fn linear_backward<T: Real>(work: &Work) -> Result<()> {
    let (call, gemm) = (work.call, Gemm::<T>::new(work));
    let ([rows, outputs], dy) = (call.input(2)?.dims()?, work.packed::<T>(2)?);
    // dx is dy times w, and dw is transposed dy times x.
    let lefts = [
        Left::matrix(dy.as_ptr(), [rows, outputs], [outputs, 1]),
        Left::matrix(dy.as_ptr(), [outputs, rows], [1, outputs]),
    ];
    let mut products = [None; 2];
    for (index, a) in
        lefts.into_iter().enumerate().filter(|&(index, _)| call.optional_output(index).is_some())
    {
        let (other, (gradient, layout)) =
            (View::from(call.input(1 - index)?), work.output_rows::<T>(index)?);
        let b = Right::Matrix {
            start: other.start,
            dtype: other.dtype,
            strides: matrix(&other.layout).1,
        };
        let c = Target::new(gradient.as_mut_ptr(), layout.strides()[0], work.factor(index));
        products[index] = Some(Product { a, b, c, columns: layout.shape()[1] });
    }
    // All that can run out of memory comes before the first write.
    work.with_matrix_scratch::<T>(gemm.scratch_len(), |_| ())?;
    sum_rows(work, dy, work.packed_output::<T>(2)?, work.factor(2))?;
    // SAFETY: the products follow the operands' layouts, and the outputs are apart from them.
    products.iter().flatten().try_for_each(|product| unsafe { gemm.run_one(work, product) })
}
