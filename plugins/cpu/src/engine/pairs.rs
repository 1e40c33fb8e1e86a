//! Two additions, subtractions or multiplications of f32 as one step.
//!
//! Such steps are all loads and stores, so a pair takes little longer than one. Each is still rounded.

use super::Step;
use super::steps::vectors;
use crate::simd::{Isa, prefetch, simd};
use nn_plugin_api::program::{Block, Code, Instruction};
use nn_plugin_api::{DType, Op};
use smallvec::{SmallVec, smallvec};
use std::slice::{from_raw_parts, from_raw_parts_mut};

/// How an instruction runs.
#[derive(Clone, Copy)]
pub(super) enum Pairing {
    Alone,
    /// As a part of the only one that uses it.
    Inner,
    /// Together with an inner one, as a step on the values with these numbers.
    Outer(Step, [u32; 3]),
}

fn arithmetic(instruction: &Instruction) -> Option<Op> {
    let is_binary = instruction.code == Code::Binary && instruction.dtype == DType::F32;
    instruction.op().filter(|op| is_binary && matches!(op, Op::Add | Op::Sub | Op::Mul))
}

/// The pairing of each instruction.
pub(super) fn find(block: &Block) -> SmallVec<[Pairing; 16]> {
    let instructions = &block.instructions;
    let mut uses: SmallVec<[u32; 32]> = smallvec![0; instructions.len()];
    let used = instructions.iter().flat_map(Instruction::args).chain(&block.results);
    used.for_each(|&value| uses[value as usize] += 1);
    let mut pairings: SmallVec<_> = smallvec![Pairing::Alone; instructions.len()];
    for (at, instruction) in instructions.iter().enumerate() {
        let (Some(outer), &[left, right]) = (arithmetic(instruction), instruction.args()) else {
            continue;
        };
        for (own, other, is_left) in [(left as usize, right, true), (right as usize, left, false)] {
            if uses[own] == 1
                && matches!(pairings[own], Pairing::Alone)
                && let (Some(inner), &[a, b]) =
                    (arithmetic(&instructions[own]), instructions[own].args())
            {
                pairings[own] = Pairing::Inner;
                pairings[at] = Pairing::Outer(step(inner, outer, is_left), [a, b, other]);
                break;
            }
        }
    }
    pairings
}

/// The step of `(a inner b) outer c`, or of `c outer (a inner b)` unless `is_left`.
fn step(inner: Op, outer: Op, is_left: bool) -> Step {
    macro_rules! with_inner {
        ($inner:tt) => {
            match (outer, is_left) {
                (Op::Add, _) => vectors!(f32, |l, a, b, c| (a $inner b) + c),
                (Op::Sub, true) => vectors!(f32, |l, a, b, c| (a $inner b) - c),
                (Op::Sub, false) => vectors!(f32, |l, a, b, c| c - (a $inner b)),
                _ => vectors!(f32, |l, a, b, c| (a $inner b) * c),
            }
        };
    }
    match inner {
        Op::Add => with_inner!(+),
        Op::Sub => with_inner!(-),
        _ => with_inner!(*),
    }
}
