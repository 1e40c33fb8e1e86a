//! Random graphs, whose replays must agree with their eager calls.
//!
//! A seed stands for a `program` of `forms`, and for the `rounds` in which it runs. A `trial` compares
//! the outputs and all the caller's storages after each round, to within `rounding`.
//!
//! `NN_TEST_GRAPHS` is the number of seeds, or a range of them such as `70..71`.

mod draft;
mod forms;
mod networks;
mod program;
mod rounding;
mod rounds;
mod trial;

use nn_check::Reference;
use nn_host::graph::Pass;
use nn_host::{Backend, DType, Op, Options, Registry};
use nn_plugin_api::sdk::{self, Definition, Flags, Open, Plugin};
use program::Program;
use std::ops::Range;
use std::sync::LazyLock;
use trial::{Fault, Reached, Trial};

/// Where programs are drawn, so that a seed stands for the same one on every backend.
static CPU: LazyLock<Backend> = LazyLock::new(|| crate::common::cpu().unwrap());

/// Endless bytes from a seed.
fn noise(seed: u64) -> impl Iterator<Item = u8> {
    (0_u64..).map(move |at| {
        let word = (at + (seed << 32) + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let word = (word ^ word >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        ((word ^ word >> 27).wrapping_mul(0x94d0_49bb_1331_11eb) >> 56) as u8
    })
}

fn seeds(usual: u64) -> Range<u64> {
    let Ok(text) = std::env::var("NN_TEST_GRAPHS") else { return 0..usual };
    let (start, end) = text.split_once("..").unwrap_or(("0", &text));
    start.parse().unwrap()..end.parse().unwrap()
}

/// The fault of a program from which as much is removed as leaves one with the same passes.
fn shrink(backend: &Backend, mut program: Program, bytes: &[u8], mut fault: Fault) -> Fault {
    for at in (0..program.lines.len() + program.outputs.len()).rev() {
        let mut smaller = program.clone();
        match at.checked_sub(program.lines.len()) {
            Some(output) => _ = smaller.outputs.remove(output),
            None => _ = smaller.lines.remove(at),
        }
        let rounds = rounds::draw(backend, &smaller, bytes);
        let outcome =
            Trial::new(backend, &smaller, &rounds).with(&fault.passes, &mut Reached::default());
        if let Err(found) = outcome {
            (program, fault) = (smaller, found);
        }
    }
    fault
}

/// Panics unless the replays of a seed's program agree with its eager calls.
fn check(backend: &Backend, seed: u64, reached: &mut Reached) {
    let bytes = Vec::from_iter(noise(seed).take(12_000));
    let (for_rounds, for_program) = bytes.split_at(4000);
    let program = forms::draw(&CPU, for_program);
    let rounds = rounds::draw(backend, &program, for_rounds);
    let left_out = Pass::ALL[seed as usize % Pass::ALL.len()];
    if let Err(fault) = Trial::new(backend, &program, &rounds).with_each(left_out, reached) {
        let Fault { passes, text } = shrink(backend, program, for_rounds, fault);
        panic!("NN_TEST_GRAPHS={seed}..{}, with {passes:?}: {text}", seed + 1);
    }
}

/// Tries the seeds, and asserts that each pass but the idle ones has changed some graph.
fn agree(backend: &Backend, usual: u64, idle: &[Pass]) -> Reached {
    let mut reached = Reached::default();
    seeds(usual).for_each(|seed| check(backend, seed, &mut reached));
    if seeds(usual).count() < usual as usize {
        return reached;
    }
    assert!(reached.replays >= 8 * seeds(usual).count(), "too few programs were valid");
    // Where the seeds are few, a rare pass gets more: those whose graphs it changes on `cpu`.
    for pass in Pass::ALL.iter().filter(|pass| !idle.contains(pass)) {
        let mut candidates = (0..300).filter(|&seed| {
            let mut on_cpu = Reached::default();
            check(&crate::common::cpu().unwrap(), seed, &mut on_cpu);
            on_cpu.changes.contains(pass)
        });
        while !reached.changes.contains(pass) {
            let seed = candidates.next().unwrap_or_else(|| panic!("{pass} changed no graph"));
            check(backend, seed, &mut reached);
        }
    }
    let count = |pass| reached.changes.iter().filter(|&&own| own == pass).count();
    let counts = Vec::from_iter(Pass::ALL.iter().map(|&pass| (pass, count(pass))));
    println!("{} replays, and the graphs that each pass changed: {counts:?}", reached.replays);
    reached
}

#[test]
fn cpu_replays_agree_with_eager_calls() {
    const USUAL: u64 = 1500;
    let reached = agree(&crate::common::cpu().unwrap(), USUAL, &[]);
    let missed = Vec::from_iter(Op::kernels().filter(|op| !reached.operations.contains(op.name())));
    assert!(missed.is_empty() || seeds(USUAL).count() < USUAL as usize, "no graph had {missed:?}");
}

#[test]
#[ignore = "a software driver takes long to compile its shaders, so .ci/run runs it"]
fn vulkan_replays_agree_with_eager_calls() {
    if let Some(backend) = crate::common::vulkan() {
        agree(&backend, 30, &[Pass::Pack, Pass::Recompute]);
    }
}

/// A plugin with few rows and no flags, for which the host copies, composes and falls back.
struct Sparse;

impl Plugin for Sparse {
    const NAME: &'static str = "sparse";
    const ABI_MINOR: u32 = 2;

    fn define(plugin: &mut Definition<Self>) {
        use Op::*;
        let rows = [Full, Add, Mul, Neg, Relu, Sum, Matmul, Conv2d, AdamUpdate, Pointwise];
        plugin.kernel(&rows, DType::F32, Flags::NONE, |_, call| Reference::run(call));
        plugin.kernel(&[Cast], nn_plugin_api::DTypes::FLOATS, Flags::NONE, |_, call| {
            Reference::run(call)
        });
        // Only when it runs does it turn out to decline some calls.
        plugin.kernel(&[Tanh, Sub], DType::F32, Flags::NONE, |_, call| {
            match call.input(0)?.layout().len() % 2 {
                0 => Reference::run(call),
                _ => Err(sdk::Error::unsupported("an odd length")),
            }
        });
    }

    fn open(_: &Open) -> sdk::Result<Self> {
        Ok(Self)
    }
}

#[test]
fn replays_on_a_sparse_plugin_agree_with_eager_calls() {
    let registry = Registry::empty().with_plugin::<Sparse>().with_plugin::<Reference>();
    let backend = registry.open_with(Sparse::NAME, &Options::new().strict(false)).unwrap();
    agree(&backend, 300, Pass::ALL);
}
