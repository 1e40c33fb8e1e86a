//! Temporaries that are never needed together share a buffer, for a plugin that takes all the
//! calls at once. For any other, the pool does that as the run goes on.
//!
//! They share whole buffers, not parts of an arena, because a GPU puts a barrier between writes to
//! one buffer. The largest are placed first, and smaller ones fill the times that those leave free.
//! An output's buffer serves others until the output is written. All outputs last to the end, so
//! time runs backwards here, which lets them choose first.

use crate::graph::ir::Ir;
use crate::graph::plan::Life;
use crate::memory::class_size;
use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};

/// A time in which a host's buffer is free: from `start` up to but not including `end`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Gap {
    start: usize,
    end: usize,
    host: usize,
}

/// For each buffer, the one whose memory it uses, which may be itself.
pub(in crate::graph) fn hosts(ir: &Ir, lives: &[Option<Life>]) -> Vec<usize> {
    let mut hosts = Vec::from_iter(0..lives.len());
    let end = lives.iter().flatten().map(|life| life.last).max().unwrap_or(0);
    let backwards = |life: &Life| Life { first: end - life.last, last: end - life.first, ..*life };
    let used =
        (0..lives.len()).filter_map(|buffer| Some((buffer, backwards(lives[buffer].as_ref()?))));
    let mut temporaries = Vec::from_iter(used.filter(|&(buffer, _)| ir.is_temporary(buffer)));
    let class = |buffer: usize| class_size(ir.bytes(buffer));
    temporaries.sort_by_cached_key(|&(buffer, life)| (Reverse(class(buffer)), life.first));

    let mut gaps = Vec::new();
    for peers in temporaries.chunk_by(|a, b| class(a.0) == class(b.0)) {
        let private = || peers.iter().filter(|(_, life)| !life.is_visible);
        let largest = private().map(|&(buffer, _)| ir.bytes(buffer)).max().unwrap_or(0);
        // An output keeps its very size, so a larger buffer of its class does not fit.
        let outputs = peers.iter().filter(|(_, life)| life.is_visible);
        let (roomy, tight): (Vec<_>, Vec<_>) = outputs
            .map(|&(host, life)| Gap { start: life.last + 1, end: usize::MAX, host })
            .partition(|gap| ir.bytes(gap.host) >= largest);
        gaps.extend(roomy);
        gaps = place(private(), gaps, &mut hosts);
        gaps.extend(tight);
    }
    hosts
}

/// Puts each buffer, in the order of their first uses, in the gap that ends soonest after it, or
/// else makes it a host. It gives the gaps that are left.
fn place<'a>(
    buffers: impl Iterator<Item = &'a (usize, Life)>,
    gaps: Vec<Gap>,
    hosts: &mut [usize],
) -> Vec<Gap> {
    let mut later = BinaryHeap::from_iter(gaps.into_iter().map(Reverse));
    // The gaps that have begun, by their end. Of those, the latest to begin is warmest.
    let mut begun = BTreeSet::new();
    let mut left = Vec::new();
    for &(buffer, life) in buffers {
        while let Some(&Reverse(gap)) = later.peek().filter(|gap| gap.0.start <= life.first) {
            begun.insert((gap.end, Reverse(gap)));
            later.pop();
        }
        let latest = Reverse(Gap { start: usize::MAX, end: usize::MAX, host: usize::MAX });
        let found = begun.range((life.last + 1, latest)..).next().copied();
        let gap = match found {
            Some(entry @ (_, Reverse(gap))) => {
                begun.remove(&entry);
                gap
            }
            None => Gap { start: 0, end: usize::MAX, host: buffer },
        };
        hosts[buffer] = gap.host;
        left.push(Gap { end: life.first, ..gap });
        later.push(Reverse(Gap { start: life.last + 1, ..gap }));
    }
    left.extend(begun.into_iter().map(|(_, gap)| gap.0).chain(later.into_iter().map(|gap| gap.0)));
    left.retain(|gap| gap.start < gap.end);
    left
}
