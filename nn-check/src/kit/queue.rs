//! The rules of a context's queue. Each check works with whichever kernels the plugin has.

use super::Progress;
use super::trial::Trial;
use crate::invalid;
use crate::report::Row;
use crate::run::Pace;
use nn_host::{Backend, DType, ErrorKind, Op, Out, Result, Tensor};

fn record(row: &mut Row, name: &str, outcome: Result<()>) {
    match outcome {
        Ok(()) => row.passed += 1,
        Err(error) if error.kind() == ErrorKind::Unsupported => row.unsupported += 1,
        Err(error) => row.fail(format!("queue: {name}"), error, None),
    }
}

/// A kernel must see its inputs as they were when it was called, even if they are overwritten,
/// freed and reused before anything waits for it.
pub fn overtake(row: &mut Row, backend: &Backend, trial: &Trial) {
    let result = trial.case.run_at(backend, Pace::Hurried);
    let outcome = match result {
        Err(error) if error.kind() == ErrorKind::Unsupported => return,
        _ => trial.judge(&result).map_err(invalid),
    };
    record(row, &format!("a write overtakes {}", trial.case.name), outcome);
}

/// An f32 operation that can be applied to its own result, and what it does to one element.
#[derive(Clone, Copy)]
pub struct Step(Op, pub fn(f32) -> f32);

const STEPS: [Step; 5] = [
    Step(Op::Add, |x| x + 1.0),
    Step(Op::Sub, |x| x - 1.0),
    Step(Op::Neg, |x| -x),
    Step(Op::Relu, |x| x.max(0.0)),
    Step(Op::Copy, |x| x),
];

impl Step {
    /// One whose kernel is among those that are right.
    pub fn among(right: &[(Op, DType)]) -> Option<Self> {
        STEPS.into_iter().find(|step| right.contains(&(step.0, DType::F32)))
    }

    pub fn run(self, x: &Tensor, ones: &Tensor) -> Result<Tensor> {
        let other = Op::BINARY.contains(&self.0).then_some(ones);
        x.backend().call(self.0).input(x).input(other).tensor()
    }

    pub fn run_in_place(self, x: &Tensor, ones: &Tensor) -> Result<()> {
        let other = Op::BINARY.contains(&self.0).then_some(ones);
        x.backend().call(self.0).outputs([Out::Into(x)]).input(x).input(other).run().map(drop)
    }
}

const LENGTH: usize = 1031;

/// Values that differ from those of any other round.
pub fn values(round: usize) -> Vec<f32> {
    (0..LENGTH).map(|i| (i + 2000 * round) as f32 - 500.0).collect()
}

pub fn expect<T: nn_host::Element>(tensor: &Tensor, want: &[T]) -> Result<()> {
    let got = tensor.to_vec::<T>()?;
    match got.iter().zip(want).position(|(got, want)| got != want) {
        Some(i) => Err(invalid(format!("element {i} is {}, not {}", got[i], want[i]))),
        None => Ok(()),
    }
}

/// Each call takes the last one's result, whose buffer is free again before the device gets there.
fn chain(backend: &Backend, step: Step, round: usize, calls: usize) -> Result<()> {
    let (mut want, ones) = (values(round), backend.tensor(&[1.0_f32; LENGTH])?);
    let mut x = backend.tensor(&want)?;
    for call in 0..calls {
        x = step.run(&x, &ones)?;
        want.iter_mut().for_each(|x| *x = step.1(*x));
        if call % 100 == 99 {
            backend.flush()?;
        }
    }
    expect(&x, &want)
}

/// Writes and calls take turns on one tensor, from one buffer of the host, with no read between.
fn interleave(backend: &Backend, step: Step) -> Result<()> {
    let (mut source, ones) = (values(0), backend.tensor(&[1.0_f32; LENGTH])?);
    let (x, mut results) = (backend.tensor(&source)?, Vec::new());
    for round in 0..20 {
        source.copy_from_slice(&values(round));
        x.write(&source)?;
        source.fill(f32::NAN);
        results.push(step.run(&x, &ones)?);
    }
    results.iter().enumerate().rev().try_for_each(|(round, result)| {
        expect(result, &values(round).into_iter().map(step.1).collect::<Vec<_>>())
    })
}

/// A write after a call wins over what the call wrote.
fn overwrite(backend: &Backend, step: Step) -> Result<()> {
    let y = step.run(&backend.tensor(&values(0))?, &backend.tensor(&[1.0_f32; LENGTH])?)?;
    y.write(&values(1))?;
    expect(&y, &values(1))
}

/// A write or a read may start and end at any byte.
fn unaligned(backend: &Backend) -> Result<()> {
    let mut want: Vec<u8> = (0..67).collect();
    let bytes = backend.tensor(&want)?;
    for (start, end) in [(1, 2), (3, 6), (8, 9), (9, 30), (32, 35), (62, 67)] {
        want[start..end].iter_mut().for_each(|byte| *byte += 100);
        bytes.slice(0, start..end)?.write(&want[start..end])?;
        expect(&bytes.slice(0, start - 1..end)?, &want[start - 1..end])?;
    }
    expect(&bytes, &want)
}

/// A chain on each backend, each from a thread of its own.
fn side_by_side(backends: [&Backend; 3], step: Step) -> Result<()> {
    std::thread::scope(|scope| {
        let threads = [0, 1, 2].map(|i| scope.spawn(move || chain(backends[i], step, i, 41)));
        let join = |thread: std::thread::ScopedJoinHandle<_>| {
            thread.join().unwrap_or_else(|_| Err(invalid("a thread panicked")))
        };
        threads.into_iter().try_for_each(join)
    })
}

/// `right` lists the kernels that passed their own cases, and `open` makes another context.
pub fn check(
    row: &mut Row,
    backend: &Backend,
    open: &dyn Fn() -> Result<Backend>,
    right: &[(Op, DType)],
    progress: &mut dyn FnMut(Progress),
) {
    let mut run = |name: &str, check: &dyn Fn() -> Result<()>| {
        progress(Progress::Case(&format!("queue: {name}")));
        record(row, name, check());
    };
    run("writes and reads at any byte", &|| unaligned(backend));
    let Some(step) = Step::among(right) else { return };
    run("a long chain of calls", &|| chain(backend, step, 0, 1001));
    run("writes between calls", &|| interleave(backend, step));
    run("a write after a call", &|| overwrite(backend, step));
    run("one context from three threads", &|| side_by_side([backend; 3], step));
    run("three contexts side by side", &|| side_by_side([backend, &open()?, &open()?], step));
    run("a context that closes with work pending", &|| {
        let x = open()?.tensor(&values(0))?;
        drop((step.run(&x, &x)?, x));
        chain(backend, step, 0, 3)
    });
}
