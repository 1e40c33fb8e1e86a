//! Dividing products among threads.

use super::tile::{Finish, ROWS};
use super::{Gemm, Product, Right, Target, thin};
use crate::simd::{Real, simd};
use crate::threads::share;
use crate::work::Work;
use nn_plugin_api::sdk::Result;

/// How many multiplications are worth a thread.
const WORTH_A_THREAD: usize = 128 << 10;
/// Parts are halved further, so that a slow thread can be helped, while they stay this large.
const AMPLE: [usize; 3] = [768, 256, 4096];

impl<T: Real> Gemm<T> {
    /// Into how many parts to cut the rows, the columns and the depth of each of `count` products.
    fn divide(&self, product: &Product<T>, count: usize, threads: usize) -> [usize; 3] {
        let size = [product.a.rows.len(), product.columns, product.a.depth.len()];
        // A thin product takes as long to read B as several rows take to multiply.
        let is_thin = thin::suits(product);
        let rows = if is_thin { 8 } else { size[0] };
        // It streams fastest where each thread reads whole rows of B.
        let streams = is_thin && matches!(product.b, Right::Matrix { strides: [_, 1], .. });
        let effort = [rows, size[1].next_multiple_of(self.lanes), size[2].max(8), count];
        let effort = effort.into_iter().fold(1, usize::saturating_mul);
        let threads = threads.min(effort / WORTH_A_THREAD);
        let mut parts = [1; 3];
        if threads <= 1 {
            return parts;
        }
        // Cutting the rows repeats the packing of B, and cutting the columns the reading of A.
        // Cutting the depth repeats neither, but each part needs a C of its own.
        let longest = |parts: [usize; 3]| {
            let [m, n, k] = [0, 1, 2].map(|axis| size[axis] / parts[axis]);
            match () {
                () if count == 1 && ((streams && k >= 128) || (k >= 1024 && k >= 8 * m.max(n))) => {
                    2
                }
                () if m >= n || n < 2 * self.width => 0,
                () => 1,
            }
        };
        let (mut needed, mut factor) = (threads.div_ceil(count), 2);
        while needed > 1 {
            if needed.is_multiple_of(factor) {
                parts[longest(parts)] *= factor;
                needed /= factor;
            } else {
                factor += 1;
            }
        }
        while parts.iter().product::<usize>() * count < 4 * threads {
            let ample = |&axis: &usize| size[axis] / parts[axis] >= 2 * AMPLE[axis];
            let Some(axis) =
                (if parts[2] > 1 { &[2][..] } else { &[1, 0] }).iter().copied().find(ample)
            else {
                break;
            };
            parts[axis] *= 2;
        }
        parts
    }

    /// Computes `count` products of one shape, on all threads.
    ///
    /// # Safety
    /// Each is as [`serial`](Self::serial) needs, and their Cs are apart.
    pub unsafe fn run(
        &self,
        work: &Work,
        count: usize,
        products: &(dyn Fn(usize) -> Product<T> + Sync),
    ) -> Result<()> {
        let first = products(0);
        let [m, n, k] = [first.a.rows.len(), first.columns, first.a.depth.len()];
        let [row_parts, column_parts, layers] = self.divide(&first, count, work.pool.threads());
        // Without room for the partial products, the depth stays whole.
        let partials =
            work.buffer::<T>(if layers > 1 { layers * m * n } else { 0 }).unwrap_or_default();
        let layers = if partials.is_empty() { 1 } else { layers };
        let partial = Product { c: Target::new(partials.as_mut_ptr(), n, T::ZERO), ..first };
        let each = row_parts * column_parts * layers;
        let split = match each {
            1 => work.pool.split(count, m.saturating_mul(n).saturating_mul(k.max(8)) / 8),
            _ => work.pool.split_into(count * each, count * each),
        };
        work.with_matrix_scratch(self.scratch_len(), |scratch| {
            split.ranges_with_scratch(scratch, |tasks, scratch| {
                for task in tasks {
                    let (index, layer, part) = (task / each, task % layers, task % each / layers);
                    let units = |len: usize, unit: usize, parts, part| {
                        let range = share(len.div_ceil(unit), parts, part);
                        len.min(range.start * unit)..len.min(range.end * unit)
                    };
                    let rows = units(m, ROWS, row_parts, part / column_parts);
                    let columns = units(n, self.width, column_parts, part % column_parts);
                    let partial = &partial;
                    let product = if layers > 1 {
                        Product { c: partial.c.at(layer * m, 0), ..*partial }
                    } else {
                        products(index)
                    };
                    // SAFETY: the caller's promise. No two tasks have the same part of the same C.
                    unsafe {
                        self.part(&product, [rows, columns, share(k, layers, layer)], scratch)
                    };
                }
            });
        })?;
        if layers > 1 {
            let (partials, first, isa) = (&*partials, &first, self.isa);
            work.pool.split(m, n * layers).ranges(|rows| {
                let finish = Finish::new(&first.c, true, true);
                for row in rows.clone() {
                    simd!(isa, T, |l| l.each(
                        n,
                        #[inline(always)]
                        |at| {
                            let mut sum = l.constant(0.0);
                            for layer in 0..layers {
                                sum += at.load(&partials[(layer * m + row) * n..]);
                            }
                            // SAFETY: this row of C is this part's alone.
                            unsafe { finish.store(l, row, at.start, at.count, sum) };
                        }
                    ));
                }
                // SAFETY: as above.
                unsafe { first.c.at(rows.start, 0).activate(isa, rows.len(), n) };
            });
        }
        Ok(())
    }

    /// Computes one product on all threads.
    ///
    /// # Safety
    /// As for [`serial`](Self::serial).
    pub unsafe fn run_one(&self, work: &Work, product: &Product<T>) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.run(work, 1, &|_| *product) }
    }
}
