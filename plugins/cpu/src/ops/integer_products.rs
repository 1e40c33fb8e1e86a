//! Products of integer matrices, which wrap. Every operand is used where it lies.

use super::products::{batches, matrix};
use crate::engine::copy_strided;
use crate::view::View;
use crate::work::Work;
use nn_plugin_api::DType;
use nn_plugin_api::operands;
use nn_plugin_api::sdk::Result;

/// How many sums of a row of y are kept at a time.
const PIECE: usize = 256;

pub fn matmul_integers(work: &Work) -> Result<()> {
    macro_rules! wrapping {
        ($T:ty) => {
            multiply(work, |sum: $T, a, b| sum.wrapping_add(a.wrapping_mul(b)))
        };
    }
    // SAFETY: each arm's type has the size of its dtype.
    unsafe {
        match work.call.dtype() {
            DType::Bool => multiply(work, |sum: u8, a, b| sum | u8::from(a.min(b) != 0)),
            DType::U8 => wrapping!(u8),
            DType::I32 => wrapping!(i32),
            _ => wrapping!(i64),
        }
    }
}

/// # Safety
/// `T` is an integer of the size of the call's dtype.
unsafe fn multiply<T: Copy + Default>(
    work: &Work,
    add_product: impl Fn(T, T, T) -> T + Sync,
) -> Result<()> {
    use operands::matmul::{A, B, out};
    let call = work.call;
    let views = [call.input(A)?, call.input(B)?, call.output(out::Y)?].map(View::from);
    let layouts = views.each_ref().map(|view| &view.layout);
    let [([m, k], a_steps), ([_, n], b_steps), (_, y_steps)] = layouts.map(matrix);
    let batches = batches(layouts);
    work.pool.split(batches[0].len() * m, k.saturating_mul(n)).ranges(|rows| {
        let (mut sums, mut gathered) = ([T::default(); PIECE], [T::default(); PIECE]);
        for (row, left) in rows.flat_map(|row| (0..n).step_by(PIECE).map(move |left| (row, left))) {
            let start =
                |i: usize| views[i].start.cast::<T>().wrapping_add(batches[i].position(row / m));
            let a = start(0).wrapping_add(row % m * a_steps[0]);
            let b = start(1).wrapping_add(left * b_steps[1]);
            let y = start(2).wrapping_add(row % m * y_steps[0] + left * y_steps[1]);
            let sums = &mut sums[..PIECE.min(n - left)];
            sums.fill(T::default());
            // SAFETY: these follow the operands' layouts, and this row of y is this part's alone.
            unsafe {
                for p in 0..k {
                    let (a, mut line) = (*a.add(p * a_steps[1]), b.add(p * b_steps[0]));
                    if b_steps[1] != 1 {
                        copy_strided((line, b_steps[1]), (gathered.as_mut_ptr(), 1), sums.len());
                        line = gathered.as_mut_ptr();
                    }
                    let line = std::slice::from_raw_parts(line, sums.len());
                    sums.iter_mut().zip(line).for_each(|(sum, &b)| *sum = add_product(*sum, a, b));
                }
                copy_strided((sums.as_ptr(), 1), (y, y_steps[1]), sums.len());
            }
        }
    });
    Ok(())
}
