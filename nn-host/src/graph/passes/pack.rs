//! Kernels get their weights in the form that the plugin reads fastest.
//!
//! A constant is packed now, and the graphs of one recorder find the result in their cache. Any other
//! weight is packed in each run, before the first of several kernels that read it unchanged.

use crate::Result;
use crate::call::{Lowered, Packer, Wish};
use crate::context::Queue;
use crate::graph::constants::{Cache, Fingerprint};
use crate::graph::ir::{Ir, Role};
use crate::memory::class_size;
use std::collections::HashMap;

/// How many kernels must read a weight for it to be worth packing in each run.
const FEWEST_READERS: usize = 4;

/// The kernels that want one form of a weight, with no write to it between them.
struct Group {
    buffer: usize,
    wish: Wish,
    /// Each one's node, and its position among that node's kernels.
    readers: Vec<(usize, usize)>,
}

pub(in crate::graph) fn run(
    queue: &Queue,
    ir: &mut Ir,
    lowered: &mut [Option<Lowered>],
    cache: &Cache,
) -> Result<()> {
    let Some(packer) = queue.packer() else { return Ok(()) };
    let packs_in_runs = packer.packs_in_runs();
    let mut room = Room::of(queue);
    let mut packers = Vec::new();
    for Group { buffer, wish, readers } in groups(&packer, ir, lowered) {
        let (packed, kernel) = if let Role::Constant(weight, name) = &ir.buffers[buffer].role {
            let name = Fingerprint::of((name, "packed", &wish));
            let storage = match cache.get(&ir.backend, name) {
                // SAFETY: the wish is for this buffer, which the storage holds.
                None if room.take(wish.bytes) => unsafe { packer.pack(&wish, weight) }?,
                known => known,
            };
            let Some(storage) = storage else { continue };
            cache.insert(name, &storage);
            (ir.add(Role::Constant(storage, name), wish.bytes), None)
        } else if packs_in_runs && readers.len() >= FEWEST_READERS && room.take(wish.bytes) {
            let packed = ir.add(Role::Temporary, wish.bytes);
            (packed, Some(packer.kernel(&wish, buffer, packed)))
        } else {
            continue;
        };
        for &(node, position) in &readers {
            if let Some(lowered) = &mut lowered[node] {
                lowered.kernels[position].add_packed(&wish, packed, kernel.as_ref());
            }
        }
        packers.extend(kernel.map(|kernel| (readers[0], kernel)));
    }
    // From the last to the first, so that the positions of the others hold.
    for ((node, position), kernel) in packers.into_iter().rev() {
        if let Some(lowered) = &mut lowered[node] {
            lowered.kernels.insert(position, kernel);
        }
    }
    Ok(())
}

/// The groups in the order of their first kernels.
fn groups(packer: &Packer, ir: &Ir, lowered: &mut [Option<Lowered>]) -> Vec<Group> {
    let mut groups = Vec::new();
    let mut known = HashMap::new();
    let mut writes = vec![0_usize; ir.buffers.len()];
    for (at, (node, lowered)) in ir.nodes.iter().zip(lowered).enumerate() {
        let kernels = lowered.iter_mut().flat_map(|lowered| &mut lowered.kernels);
        for (position, kernel) in kernels.enumerate() {
            // With other parameters, a kernel may want another form.
            if node.varies.is_empty()
                && let Some((buffer, wish)) = packer.wish(kernel)
            {
                let name = Fingerprint::of((buffer, writes[buffer], &wish));
                let number = *known.entry(name).or_insert_with(|| {
                    groups.push(Group { buffer, wish, readers: Vec::new() });
                    groups.len() - 1
                });
                groups[number].readers.push((at, position));
            }
            let written = kernel.places.iter().filter(|place| place.is_written);
            written.for_each(|place| writes[place.buffer] += 1);
        }
        node.writes().for_each(|view| writes[view.buffer] += 1);
    }
    groups
}

/// The bytes that packed weights may still take, so that a run that fits without them fits with them.
struct Room(usize);

impl Room {
    /// The peak includes the tensors of the recorded calls, and their scratch if their kernels ran.
    /// Where there is no cap, a quarter of the device is left to others.
    fn of(queue: &Queue) -> Self {
        let context = queue.context;
        let limits = [context.options.memory_cap, context.device.memory.map(|all| all / 4 * 3)];
        let limit = limits.into_iter().flatten().min().unwrap_or(u64::MAX);
        Self(limit.saturating_sub(context.memory.usage().peak) as usize)
    }

    fn take(&mut self, bytes: usize) -> bool {
        let rest = (bytes <= self.0).then(|| self.0.checked_sub(class_size(bytes))).flatten();
        self.0 = rest.unwrap_or(self.0);
        rest.is_some()
    }
}
