//! Products of integer matrices, which wrap. Every operand is used where it lies.

use super::products::{batches, matrix};
use crate::simd::simd;
use crate::view::{View, copy_strided};
use crate::work::Work;
use nn_plugin_api::DType;
use nn_plugin_api::operands;
use nn_plugin_api::sdk::Result;

/// The rows and the columns of y whose sums are kept at a time. They share each line of b.
const BAND: usize = 16;
const PIECE: usize = 128;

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
    let (bands, isa) = (m.div_ceil(BAND), work.isa);
    let (pieces, cost) = (n.div_ceil(PIECE), k.saturating_mul(n.min(PIECE) * m.min(BAND)));
    work.pool.split(batches[0].len() * bands * pieces, cost).ranges(|tiles| {
        let (mut sums, mut gathered) = ([[T::default(); PIECE]; BAND], [T::default(); PIECE]);
        for (task, left) in tiles.map(|tile| (tile / pieces, tile % pieces * PIECE)) {
            let start = |i: usize| {
                views[i].start.cast::<T>().wrapping_add(batches[i].position(task / bands))
            };
            let (top, width) = (task % bands * BAND, PIECE.min(n - left));
            let a = start(0).wrapping_add(top * a_steps[0]);
            let b = start(1).wrapping_add(left * b_steps[1]);
            let y = start(2).wrapping_add(top * y_steps[0] + left * y_steps[1]);
            let sums = &mut sums[..BAND.min(m - top)];
            sums.iter_mut().for_each(|sums| sums[..width].fill(T::default()));
            // SAFETY: these follow the operands' layouts, and this tile of y is this part's alone.
            simd!(isa, f32, |l| unsafe {
                for p in 0..k {
                    let mut line = b.add(p * b_steps[0]);
                    if b_steps[1] != 1 {
                        copy_strided((line, b_steps[1]), (gathered.as_mut_ptr(), 1), width);
                        line = gathered.as_mut_ptr();
                    }
                    let line = std::slice::from_raw_parts(line, width);
                    for (row, sums) in sums.iter_mut().enumerate() {
                        let a = *a.add(row * a_steps[0] + p * a_steps[1]);
                        for (sum, &b) in sums.iter_mut().zip(line) {
                            *sum = add_product(*sum, a, b);
                        }
                    }
                }
                for (row, sums) in sums.iter().enumerate() {
                    copy_strided((sums.as_ptr(), 1), (y.add(row * y_steps[0]), y_steps[1]), width);
                }
            });
        }
    });
    Ok(())
}
