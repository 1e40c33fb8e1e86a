//! Many small tensors as a few flat ones, so that each transfer and each message is large.

use crate::World;
use crate::library::Floats;
use nn_host::{DType, Element, Result, Tensor};
use std::cmp::Reverse;

/// A bucket takes tensors up to this many elements, 25 MiB of f32. A larger one has its own.
const MOST_ELEMENTS: usize = 25 << 18;

/// A tensor's axes, from the one with the longest stride on.
pub(crate) fn stride_order(tensor: &Tensor) -> Vec<usize> {
    let mut axes = Vec::from_iter(0..tensor.rank());
    axes.sort_by_key(|&axis| Reverse(tensor.strides()[axis]));
    axes
}

/// A place for each of some tensors, with its shape and stride order: in f32, or f64 if any is.
#[derive(Default)]
pub(crate) struct Buckets {
    flat: Vec<Tensor>,
    pub places: Vec<Tensor>,
    /// Where a bucket lies on the host while it is summed.
    staging: Vec<u64>,
}

impl Buckets {
    /// The tensors are on one backend.
    pub fn new(mut tensors: &[&Tensor]) -> Result<Self> {
        let is_wide = tensors.iter().any(|tensor| tensor.dtype() == DType::F64);
        let dtype = if is_wide { DType::F64 } else { DType::F32 };
        let mut buckets = Self::default();
        while let Some(first) = tensors.first() {
            let ends = tensors.iter().scan(0, |end, tensor| {
                *end += tensor.len();
                Some(*end)
            });
            let count = ends.take_while(|&end| end <= MOST_ELEMENTS).count().max(1);
            let members;
            (members, tensors) = tensors.split_at(count);
            let lengths = Vec::from_iter(members.iter().map(|tensor| tensor.len()));
            let flat = first.backend().zeros(lengths.iter().sum::<usize>(), dtype)?;
            for (tensor, part) in members.iter().zip(flat.split_with_sizes(&lengths, 0)?) {
                let order = stride_order(tensor);
                let mut back = Vec::from_iter(0..order.len());
                back.sort_by_key(|&axis| order[axis]);
                buckets.places.push(part.view(tensor.permute(order)?.shape())?.permute(back)?);
            }
            buckets.flat.push(flat);
        }
        let bytes = buckets.flat.iter().map(|flat| flat.len() * dtype.size()).max().unwrap_or(0);
        buckets.staging = vec![0; bytes.div_ceil(8)];
        Ok(buckets)
    }

    /// Replaces the contents by the sum over the ranks of `share` times them, and gives the sum of
    /// the result's squares, which has the same bits on all ranks. With a share of 0, the old contents
    /// do not matter.
    ///
    /// It makes all its calls of MPI even after a failure, which the caller must then make known.
    pub fn average(&mut self, world: &World, share: f64) -> Result<f64> {
        let mut squares = Ok(0.0);
        for flat in &self.flat {
            let own = match flat.dtype() {
                DType::F64 => average::<f64>(world, flat, &mut self.staging, share),
                _ => average::<f32>(world, flat, &mut self.staging, share),
            };
            squares = squares.and_then(|so_far| Ok(so_far + own?));
        }
        squares
    }
}

trait Float: Element + bytemuck::Pod + Into<f64> {
    fn times(self, factor: f64) -> Self;
    fn all(numbers: &mut [Self]) -> Floats<'_>;
}

impl Float for f32 {
    fn times(self, factor: f64) -> Self {
        self * factor as f32
    }

    fn all(numbers: &mut [Self]) -> Floats<'_> {
        Floats::F32(numbers)
    }
}

impl Float for f64 {
    fn times(self, factor: f64) -> Self {
        self * factor
    }

    fn all(numbers: &mut [Self]) -> Floats<'_> {
        Floats::F64(numbers)
    }
}

fn average<T: Float>(world: &World, flat: &Tensor, staging: &mut [u64], share: f64) -> Result<f64> {
    let numbers = &mut bytemuck::cast_slice_mut::<_, T>(staging)[..flat.len()];
    let mut outcome = Ok(());
    if share == 0.0 {
        numbers.fill(T::zeroed());
    } else {
        outcome = flat.read(numbers);
        numbers.iter_mut().for_each(|number| *number = number.times(share));
    }
    world.mpi().sum(T::all(numbers))?;
    outcome.and_then(|()| flat.write(numbers))?;
    Ok(sum_of_squares(numbers))
}

/// It adds in one fixed order. A backend's order depends on its threads, which may differ between ranks.
fn sum_of_squares<T: Float>(numbers: &[T]) -> f64 {
    let square = |&number: &T| {
        let wide: f64 = number.into();
        wide * wide
    };
    let (rows, rest) = numbers.as_chunks::<8>();
    let mut lanes = [0.0; 8];
    for row in rows {
        lanes.iter_mut().zip(row).for_each(|(lane, number)| *lane += square(number));
    }
    lanes.into_iter().chain(rest.iter().map(square)).sum()
}
