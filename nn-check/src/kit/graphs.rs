//! The graph extension. A replay must give what the plugin's own kernels give, which have passed.
//!
//! No pass changes a call, so that the plugin gets the very calls that were recorded.

use super::draw::Size;
use super::queue::{Step, expect, values};
use super::trial::Trial;
use super::{Kit, MOST_FAILURES, Progress, recipes};
use crate::invalid;
use crate::report::Row;
use crate::run::Pace;
use nn_host::graph::{Graph, Pass, Recorder, varying};
use nn_host::params::{Adam, Random, Sgd};
use nn_host::{Backend, DType, ErrorKind, Op, Result, Scalar, Tensor};

/// How many of a row's declined cases are replayed.
const MOST_DECLINED: usize = 16;

/// The cases of a row that its own kernel did not serve.
pub(super) struct Declined {
    pub op: Op,
    pub dtype: DType,
    pub numbers: Vec<usize>,
}

impl Kit {
    /// A list can hold a call that its kernel declines. What comes before that must still run once.
    pub(super) fn check_declined(
        &self,
        row: &mut Row,
        backend: &Backend,
        oracle: &Backend,
        step: Step,
        declined: &[Declined],
        progress: &mut dyn FnMut(Progress),
    ) -> Result<()> {
        for Declined { op, dtype, numbers } in declined {
            for &number in numbers.iter().step_by(numbers.len().div_ceil(MOST_DECLINED).max(1)) {
                if row.failures.len() >= MOST_FAILURES {
                    return Ok(());
                }
                let trial = Trial::new(&mut self.draw(*op, *dtype, number), oracle)?;
                let name = format!("a call in place, then the declined {}", trial.case.name);
                progress(Progress::Case(&format!("graph: {name}")));
                count(row, backend, &name, || in_place_before(backend, step, &trial));
            }
        }
        Ok(())
    }

    /// The extension's row. `right` lists the kernels that passed their own cases.
    pub(super) fn check_graphs(
        &self,
        backend: &Backend,
        oracle: &Backend,
        right: &[(Op, DType)],
        progress: &mut dyn FnMut(Progress),
    ) -> Result<Row> {
        let mut row = Row::new("graphs", None);
        for &(op, dtype) in right {
            // A plain case, one in place, one with a factor, and the largest, which may take scratch.
            for number in [1, 3, 6, recipes::count(op, dtype) - 1] {
                let mut draw = self.draw(op, dtype, number);
                if row.failures.len() < MOST_FAILURES && (!self.small || draw.size <= Size::Small) {
                    let trial = Trial::new(&mut draw, oracle)?;
                    progress(Progress::Case(&trial.case.name));
                    replay(&mut row, backend, &trial);
                }
            }
        }
        check_whole_graphs(&mut row, backend, right, progress);
        Ok(row)
    }
}

/// Runs a check, and says whether it went well although the plugin ran no list. That is no pass.
fn count(row: &mut Row, backend: &Backend, name: &str, check: impl FnOnce() -> Result<()>) -> bool {
    let before = backend.counters().lists;
    match check() {
        Ok(()) if backend.counters().lists == before => return true,
        Ok(()) => row.passed += 1,
        Err(error) if error.kind() == ErrorKind::Unsupported => {}
        Err(error) => {
            row.fail(format!("graph: {name}"), error, None);
            // An error that the device has yet to report must not land on the next check.
            let _ = backend.sync();
        }
    }
    false
}

/// One of a kernel's own cases, as a list. Where it needs the host's help, the host offers none.
fn replay(row: &mut Row, backend: &Backend, trial: &Trial) {
    if trial.is_refused() {
        return;
    }
    count(row, backend, &format!("a replay of {}", trial.case.name), || {
        match trial.case.run_at(backend, Pace::Replayed) {
            Err(error) if error.kind() == ErrorKind::Unsupported => Err(error),
            result => trial.judge(&result).map_err(invalid),
        }
    });
}

/// The step runs once in the recording, and once in the replay.
fn in_place_before(backend: &Backend, step: Step, trial: &Trial) -> Result<()> {
    let x = backend.tensor(&values(0))?;
    let ones = backend.tensor(&vec![1.0_f32; x.len()])?;
    trial.case.replay_after(backend, || step.run_in_place(&x, &ones))?;
    let want: Vec<_> = values(0).into_iter().map(step.1).map(step.1).collect();
    expect(&x, &want).map_err(|error| {
        invalid(format!(
            "the call in place did not run exactly once: {error}. A run may give NN_UNSUPPORTED \
             only before it has written anything"
        ))
    })
}

fn record<const N: usize>(
    inputs: [&Tensor; N],
    body: impl FnOnce([&Tensor; N]) -> Result<Tensor>,
) -> Result<Graph> {
    Ok(Recorder::new().passes([]).record(inputs, |inputs| Ok([body(inputs)?]))?.0)
}

fn run<'a>(graph: &mut Graph, inputs: impl IntoIterator<Item = &'a Tensor>) -> Result<Tensor> {
    graph.run(inputs)?.pop().ok_or_else(|| invalid("the graph gave no output"))
}

/// A graph in which each call takes the last one's result.
struct Chain {
    graph: Graph,
    step: Step,
    calls: usize,
    ones: Tensor,
}

/// A result that was not read yet, and its right values.
type Pending = (Tensor, Vec<f32>);

impl Chain {
    fn new(backend: &Backend, step: Step, calls: usize) -> Result<Self> {
        let x = backend.tensor(&values(0))?;
        let ones = backend.tensor(&vec![1.0_f32; x.len()])?;
        let recorder = Recorder::new().passes([Pass::Reuse]);
        let body =
            |[x]: [&Tensor; 1]| Ok([(0..calls).try_fold(x.clone(), |x, _| step.run(&x, &ones))?]);
        let graph = recorder.record([&x], body)?.0;
        Ok(Self { graph, step, calls, ones })
    }

    /// Replays it on `x`, which holds this round's values.
    fn run_on(&mut self, x: &Tensor, round: usize) -> Result<Pending> {
        let apply = |x| (0..self.calls).fold(x, |x, _| self.step.1(x));
        let want = values(round).into_iter().map(apply).collect();
        Ok((run(&mut self.graph, [x])?, want))
    }

    fn run(&mut self, round: usize) -> Result<Pending> {
        self.run_on(&self.ones.backend().tensor(&values(round))?, round)
    }
}

fn settle(results: impl IntoIterator<Item = Result<Pending>>) -> Result<()> {
    let results = results.into_iter().collect::<Result<Vec<_>>>()?;
    results.iter().try_for_each(|(got, want)| expect(got, want))
}

/// Each run has an input and an output of its own, and none is read before the last is queued.
fn changing_buffers(backend: &Backend, step: Step) -> Result<()> {
    let mut chain = Chain::new(backend, step, 301)?;
    let inputs = (0..4).map(|round| backend.tensor(&values(round))).collect::<Result<Vec<_>>>()?;
    settle([0, 1, 2, 3, 1, 0].map(|round| chain.run_on(&inputs[round], round)))
}

/// One input gets new values between the runs.
fn writes_between_runs(backend: &Backend, step: Step) -> Result<()> {
    let mut chain = Chain::new(backend, step, 3)?;
    let x = backend.tensor(&values(0))?;
    settle((1..6).map(|round| x.write(&values(round)).and_then(|()| chain.run_on(&x, round))))
}

/// All the buffers of one run are freed before the next, whose own may get their handles.
fn freed_buffers(backend: &Backend, step: Step) -> Result<()> {
    let mut chain = Chain::new(backend, step, 3)?;
    (0..4).try_for_each(|round| settle([chain.run(round)]).map(|()| backend.trim()))
}

/// Two graphs take turns, and one is released while its runs are queued.
fn two_graphs(backend: &Backend, step: Step) -> Result<()> {
    let mut short = Chain::new(backend, step, 2)?;
    let mut long = Chain::new(backend, step, 5)?;
    let mut results = vec![long.run(0), short.run(1), long.run(2), short.run(3), long.run(4)];
    drop(long);
    results.push(short.run(5));
    settle(results)
}

/// One tensor is both inputs, between runs that have two.
fn shared_inputs(backend: &Backend) -> Result<()> {
    let tensors = [backend.tensor(&values(0))?, backend.tensor(&values(1))?];
    let mut graph = record(tensors.each_ref(), |[a, b]| a.add(b))?;
    settle([[0, 1], [1, 1], [1, 0]].map(|[a, b]| {
        let want = values(a).into_iter().zip(values(b)).map(|(a, b)| a + b).collect();
        Ok((run(&mut graph, [&tensors[a], &tensors[b]])?, want))
    }))
}

/// Only the run with the bad index fails.
fn bad_index(backend: &Backend) -> Result<()> {
    let table = backend.tensor(&[[1.0_f32], [2.0], [3.0]])?;
    let indices = |last: i32| backend.tensor(&[0, last]);
    let mut graph = record([&indices(0)?], |[indices]| table.gather_rows(indices))?;
    expect(&run(&mut graph, [&indices(1)?])?, &[1.0_f32, 2.0])?;
    match run(&mut graph, [&indices(3)?]).and_then(|rows| rows.to_vec::<f32>()) {
        Ok(_) => return Err(invalid("the index 3 of 3 rows was not reported")),
        Err(error) if error.kind() != ErrorKind::Invalid => return Err(error),
        Err(_) => {}
    }
    expect(&run(&mut graph, [&indices(2)?])?, &[1.0_f32, 3.0])
}

/// A call on four vectors, with a parameter that varies. It gives the tensor that it wrote.
struct Varied {
    op: Op,
    name: &'static str,
    /// The parameter in the recording, and then in each run.
    numbers: [Scalar; 5],
    call: fn([&Tensor; 4], Scalar) -> Result<Tensor>,
}

const RATES: [Scalar; 5] = {
    use Scalar::Float;
    [Float(0.5), Float(0.25), Float(2.0), Float(2.0), Float(0.5)]
};

/// Some are multiples of a vector's width, and some are not.
const PLACES: [Scalar; 5] = {
    use Scalar::Int;
    [Int(0), Int(4), Int(301), Int(301), Int(0)]
};

const VARIED: [Varied; 5] = [
    Varied {
        op: Op::Full,
        name: "value",
        numbers: RATES,
        call: |[x, ..], value| x.backend().full(x.len(), value, DType::F32),
    },
    Varied {
        op: Op::Random,
        name: "offset",
        numbers: PLACES,
        call: |[x, ..], offset| {
            let params = Random::new([x.len() as i64].into(), 7);
            x.backend().random(params.offset(offset.to_f64() as u64))
        },
    },
    Varied {
        op: Op::SliceAssign,
        name: "start",
        numbers: PLACES,
        call: |[x, source, ..], start| {
            x.slice_assign(&source.slice(0, ..64)?, 0, start.to_f64() as i64, 0.0)?;
            Ok(x.clone())
        },
    },
    Varied {
        op: Op::SgdUpdate,
        name: "lr",
        numbers: RATES,
        call: |[w, g, v, _], lr| w.sgd_update(g, v, Sgd::new(lr.to_f64())).map(|()| w.clone()),
    },
    Varied {
        op: Op::AdamUpdate,
        name: "rate",
        numbers: RATES,
        call: |[w, g, m, v], rate| {
            w.adam_update(g, m, v, Adam::new(rate.to_f64())).map(|()| w.clone())
        },
    },
];

impl Varied {
    /// Each run must take its own number, although the next is set before anything waits.
    fn check(&self, backend: &Backend) -> Result<()> {
        let vectors = || {
            let vector = |base: f32| {
                backend.tensor(&(0..512).map(|i| base + i as f32 / 512.0).collect::<Vec<_>>())
            };
            Result::Ok([vector(1.0)?, vector(2.0)?, vector(3.0)?, vector(4.0)?])
        };
        let mut numbers = self.numbers.into_iter();
        let next = move || Ok([numbers.next().ok_or_else(|| invalid("one run too many"))?]);
        let mut graph = record(vectors()?.each_ref(), |inputs| {
            varying([self.name], next, |[number]| (self.call)(inputs, number))
        })?;
        let later = &self.numbers[1..];
        let inputs = later.iter().map(|_| vectors()).collect::<Result<Vec<_>>>()?;
        let results = inputs.iter().map(|inputs| run(&mut graph, inputs));
        for (result, &number) in results.collect::<Result<Vec<_>>>()?.iter().zip(later) {
            let got = result.to_vec::<f32>()?;
            let want = (self.call)(vectors()?.each_ref(), number)?.to_vec::<f32>()?;
            let is_close = |i: &usize| (got[*i] - want[*i]).abs() <= 1e-5 * (1.0 + want[*i].abs());
            if let Some(i) = (0..want.len()).find(|i| !is_close(i)) {
                let name = self.name;
                return Err(invalid(format!(
                    "with {name} = {number}, element {i} is {}, not {}",
                    got[i], want[i]
                )));
            }
        }
        Ok(())
    }
}

fn check_whole_graphs(
    row: &mut Row,
    backend: &Backend,
    right: &[(Op, DType)],
    progress: &mut dyn FnMut(Progress),
) {
    let has = |op| right.contains(&(op, DType::F32));
    let mut run = |name: &str, check: &dyn Fn() -> Result<()>| {
        progress(Progress::Case(&format!("graph: {name}")));
        let was_declined = count(row, backend, name, check);
        row.unsupported += usize::from(was_declined);
    };
    if let Some(step) = Step::among(right) {
        run("other buffers in each run", &|| changing_buffers(backend, step));
        run("writes between runs", &|| writes_between_runs(backend, step));
        run("buffers that are freed between runs", &|| freed_buffers(backend, step));
        run("two graphs at once", &|| two_graphs(backend, step));
    }
    if has(Op::Add) {
        run("one buffer under two numbers", &|| shared_inputs(backend));
    }
    if has(Op::GatherRows) {
        run("a bad index", &|| bad_index(backend));
    }
    for varied in VARIED.iter().filter(|varied| has(varied.op)) {
        run(&format!("{} of {} varies", varied.name, varied.op), &|| varied.check(backend));
    }
}
