//! State that a model holds under several names, such as tied weights. A file must agree on it.

use crate::weights::buffer;
use crate::{State, Weights};
use nn_host::{Result, Tensor};
use std::ops::Range;

/// Fails where loading one name would overwrite what another was given.
pub(super) fn check(file: &Weights, entries: &[(String, State)]) -> Result<()> {
    for (at, (name, state)) in entries.iter().enumerate() {
        for (earlier_name, earlier) in &entries[..at] {
            let agree = match (earlier, state, earlier.tensor().zip(state.tensor())) {
                (State::Counter(a), State::Counter(b), _) if a.is(b) => {
                    file.bytes(earlier_name)? == file.bytes(name)?
                }
                (_, _, Some((a, b))) if may_overlap(a, b) => {
                    both_fit(a, &file.bytes(earlier_name)?, b, &file.bytes(name)?)?
                }
                _ => true,
            };
            if !agree {
                let rest = format!(
                    "differs from {earlier_name:?}, but the model ties the two. Load the file into \
                     a model that keeps them apart."
                );
                return Err(file.fault(name, rest));
            }
        }
    }
    Ok(())
}

/// The bytes of its storage from a tensor's first element to its last.
fn extent(tensor: &Tensor) -> Range<usize> {
    let steps = tensor.shape().iter().zip(tensor.strides());
    let last: usize = steps.map(|(len, stride)| len.saturating_sub(1) * stride).sum();
    let size = tensor.dtype().size();
    tensor.offset() * size..(tensor.offset() + last + 1) * size
}

fn may_overlap(a: &Tensor, b: &Tensor) -> bool {
    a.shares_storage(b) && extent(a).start < extent(b).end && extent(b).start < extent(a).end
}

/// Each element's bytes within the storage, in row-major order and counted from `origin`.
fn places(tensor: &Tensor, origin: usize) -> impl Iterator<Item = Range<usize>> {
    let size = tensor.dtype().size();
    (0..tensor.len()).map(move |mut index| {
        let mut element = tensor.offset();
        for (len, stride) in tensor.shape().iter().zip(tensor.strides()).rev() {
            element += index % len * stride;
            index /= len;
        }
        element * size - origin..(element + 1) * size - origin
    })
}

/// Whether two views of one storage can have these contents at once.
fn both_fit(a: &Tensor, a_bytes: &[u8], b: &Tensor, b_bytes: &[u8]) -> Result<bool> {
    if (a.shape(), a.strides(), extent(a)) == (b.shape(), b.strides(), extent(b)) {
        return Ok(a_bytes == b_bytes);
    }
    // Write both into a stand-in for the storage, and see whether the first is still there.
    let origin = extent(a).start.min(extent(b).start);
    let mut storage = buffer(extent(a).end.max(extent(b).end) - origin)?;
    for (tensor, bytes) in [(a, a_bytes), (b, b_bytes)] {
        for (place, element) in places(tensor, origin).zip(bytes.chunks(tensor.dtype().size())) {
            storage[place].copy_from_slice(element);
        }
    }
    let mut elements = places(a, origin).zip(a_bytes.chunks(a.dtype().size()));
    Ok(elements.all(|(place, element)| storage[place] == *element))
}
