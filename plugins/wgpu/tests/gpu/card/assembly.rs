//! What AMD's assembly says of a kernel's speed.

use std::collections::HashMap;
use std::ops::Range;

pub struct Kernel {
    pub label: String,
    pub statistics: HashMap<String, u64>,
    pub instructions: Vec<String>,
    /// Each is a branch back to a label. An inner loop counts once in the loop around it.
    loops: Vec<Range<usize>>,
}

impl Kernel {
    pub fn new(label: &str, statistics: HashMap<String, u64>, assembly: &str) -> Self {
        let mut instructions = Vec::new();
        let mut labels = HashMap::new();
        let mut ends = HashMap::new();
        for line in assembly.lines() {
            if let Some(label) = line.strip_suffix(':') {
                labels.insert(label, instructions.len());
            } else if line.starts_with('\t') {
                let instruction = line.split(';').next().unwrap().trim();
                instructions.push(instruction.to_owned());
                let target = instruction.rsplit(' ').next().and_then(|last| labels.get(last));
                ends.extend(target.map(|&start| (start, instructions.len())));
            }
        }
        let loops = ends.into_iter().map(|(start, end)| start..end).collect();
        Self { label: label.into(), statistics, instructions, loops }
    }

    pub fn spills(&self) -> bool {
        ["Spilled VGPRs", "Spilled SGPRs", "Scratch size"]
            .iter()
            .any(|&name| self.statistics[name] > 0)
    }

    /// The longest of the loops that have the most of some instructions.
    pub fn loop_with_most(&self, counts: fn(&str) -> bool) -> &[String] {
        let loops = self.loops.iter().map(|range| &self.instructions[range.clone()]);
        loops.max_by_key(|body| (count(body, counts), body.len())).unwrap_or_default()
    }
}

pub fn count(instructions: &[String], counts: fn(&str) -> bool) -> usize {
    instructions.iter().filter(|instruction| counts(instruction)).count()
}

pub fn is_fma(instruction: &str) -> bool {
    ["v_fma_f32", "v_fmac_f32", "v_fma_mix_f32"].iter().any(|name| instruction.starts_with(name))
}

pub fn is_load(instruction: &str) -> bool {
    instruction.starts_with("buffer_load")
}

/// The compiler shortens the load of a vector whose last element is spare.
pub fn is_wide_load(instruction: &str) -> bool {
    ["buffer_load_dwordx4", "buffer_load_dwordx3"].iter().any(|name| instruction.starts_with(name))
}

/// How many of a loop's multiply-adds run while a load from memory is in flight, in its second turn.
pub fn overlapped(body: &[String]) -> usize {
    let mut in_flight = 0;
    let mut overlapped = 0;
    for (index, instruction) in body.iter().chain(body).enumerate() {
        in_flight += usize::from(is_load(instruction));
        if let Some((_, most)) = instruction.split_once("vmcnt(") {
            in_flight = in_flight.min(most.split(')').next().unwrap().parse().unwrap());
        }
        overlapped += usize::from(index >= body.len() && in_flight > 0 && is_fma(instruction));
    }
    overlapped
}
