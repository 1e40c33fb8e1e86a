//! Dividing products among threads.

use super::tile::{Finish, ROWS};
use super::{Gemm, Product, Right, Target, thin};
use crate::simd::{Real, simd};
use crate::threads::{Scratch, share};
use crate::work::Work;
use nn_plugin_api::sdk::Result;

/// How many multiplications take as long as reading or writing an element.
const PER_ELEMENT: usize = 8;
/// Parts are halved further, so that a slow thread can be helped, while they stay this large.
const LEAST_PART: [usize; 3] = [768, 256, 4096];
/// A thin product takes as long to read B as this many rows take to multiply.
const THIN_ROWS: usize = 8;
/// The most elements of a C of which each thread may hold a copy.
const SMALL_RESULT: usize = 256 << 10;

impl<T: Real> Gemm<T> {
    /// The threads that `count` products of this shape, `[m, n, k]`, can keep busy.
    #[inline]
    pub fn workers(&self, work: &Work, count: usize, [m, n, k]: [usize; 3]) -> usize {
        let effort = self.effort(count, [m.max(THIN_ROWS), n, k]);
        work.pool.tasks_for(effort / PER_ELEMENT).clamp(1, work.pool.threads())
    }

    /// Scratch for those threads.
    #[inline]
    pub fn scratch<'a>(
        &self,
        work: &'a Work,
        count: usize,
        size: [usize; 3],
    ) -> Result<Scratch<'a, T>> {
        work.scratch(self.workers(work, count, size), self.scratch_len())
    }

    /// About how many multiplications' worth of time `count` products take.
    fn effort(&self, count: usize, [m, n, k]: [usize; 3]) -> usize {
        [m, n.next_multiple_of(self.lanes), k.max(8)].into_iter().fold(count, usize::saturating_mul)
    }

    /// Into how many parts to cut the rows, the columns and the depth of each of `count` products.
    fn divide(
        &self,
        work: &Work,
        product: &Product<T>,
        count: usize,
        threads: usize,
    ) -> [usize; 3] {
        let size = [product.a.rows.len(), product.columns, product.a.depth.len()];
        let is_thin = thin::suits(product);
        let rows = if is_thin { THIN_ROWS } else { size[0] };
        // It streams fastest where each thread reads whole rows of B.
        let streams = is_thin && matches!(product.b, Right::Matrix { strides: [_, 1], .. });
        let effort = self.effort(count, [rows, size[1], size[2]]);
        let threads = threads.min(work.pool.tasks_for(effort / PER_ELEMENT));
        let mut parts = [1; 3];
        if threads <= 1 {
            return parts;
        }
        // Cutting the rows repeats the packing of B, and cutting the columns the reading of A.
        // Cutting the depth repeats neither, but each part needs a C of its own.
        let can_cut_depth = count == 1 && size[0] * size[1] <= SMALL_RESULT;
        let longest = |parts: [usize; 3]| {
            let [m, n, k] = [0, 1, 2].map(|axis| size[axis] / parts[axis]);
            let is_deep = (streams && k >= 128) || (k >= 1024 && k >= 8 * m.max(n));
            match () {
                () if can_cut_depth && is_deep => 2,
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
            let is_long = |&axis: &usize| size[axis] / parts[axis] >= 2 * LEAST_PART[axis];
            let Some(axis) =
                (if parts[2] > 1 { &[2][..] } else { &[1, 0] }).iter().copied().find(is_long)
            else {
                break;
            };
            parts[axis] *= 2;
        }
        parts
    }

    /// Computes `count` products of one shape, on the threads that the scratch is for.
    ///
    /// # Safety
    /// Each is as [`serial`](Self::serial) needs, and their Cs are apart.
    pub unsafe fn run(
        &self,
        work: &Work,
        scratch: &mut Scratch<T>,
        count: usize,
        products: &(dyn Fn(usize) -> Product<T> + Sync),
    ) {
        let first = products(0);
        let [m, n, k] = [first.a.rows.len(), first.columns, first.a.depth.len()];
        let [row_parts, column_parts, layers] = self.divide(work, &first, count, scratch.workers);
        // Without room for the partial products, the depth stays whole.
        let take = || work.call.scratch().take(layers * m * n * size_of::<T>()).ok();
        let mut memory = (layers > 1).then(take).flatten();
        let bytes = memory.as_mut().and_then(|memory| memory.bytes().ok());
        let partials: &mut [T] = bytes.map_or(&mut [], bytemuck::cast_slice_mut);
        let layers = if partials.is_empty() { 1 } else { layers };
        let partial = Target::new(partials.as_mut_ptr(), n, T::ZERO);
        let (gemm, only) =
            (*self, if layers > 1 { Product { c: partial, ..first } } else { first });
        let each = row_parts * column_parts * layers;
        let split = match each {
            1 => work.pool.split(count, m.saturating_mul(n).saturating_mul(k.max(8)) / PER_ELEMENT),
            _ => work.pool.split_into(count * each, count * each),
        };
        split.ranges_with_scratch(scratch, move |tasks, scratch| {
            for task in tasks {
                let (index, layer, part) = (task / each, task % layers, task % each / layers);
                let units = |len: usize, unit: usize, parts, part| {
                    let range = share(len.div_ceil(unit), parts, part);
                    len.min(range.start * unit)..len.min(range.end * unit)
                };
                let rows = units(m, ROWS, row_parts, part / column_parts);
                let columns = units(n, gemm.width, column_parts, part % column_parts);
                let only = &only;
                let product = match count {
                    1 => Product { c: only.c.at(layer * m, 0), ..*only },
                    _ => products(index),
                };
                // SAFETY: the caller's promise. No two tasks have the same part of the same C.
                unsafe { gemm.part(&product, [rows, columns, share(k, layers, layer)], scratch) };
            }
        });
        if layers > 1 {
            let (partials, first, isa) = (&*partials, &first, self.isa);
            work.pool.split(m, n * layers).ranges(|rows| {
                let finish = Finish::new(&first.c);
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
    }
}
