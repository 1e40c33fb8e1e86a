//! Runs each step on both backends, and compares them.
//!
//! `reference` gets row-major copies of the inputs as they are before the step, and makes new
//! outputs. So errors do not add up from step to step, and the answer does not rest on the host's
//! handling of overlap, which both backends share.

use super::operands::{Bytes, Operand, Operands, places, read, upload};
use super::recipes::{Argument, POINTWISE, REDUCTION, Step};
use nn_host::params::Value;
use nn_host::{Backend, DType, ErrorKind, Op, Options, Out, Registry, Result, Scalar, Tensor};
use std::sync::LazyLock;

/// `cpu` with its best and its portable kernels: on one thread, and on three that divide even the
/// smallest operands.
static BACKENDS: LazyLock<[Backend; 4]> = LazyLock::new(|| {
    let registry = Registry::in_folders([""; 0]);
    let serial = Options::new().strict(true).threads(1);
    let parallel = Options::new().strict(true).threads(3).set("grain", "1");
    let portable = |options: Options| options.set("isa", "portable");
    [serial.clone(), parallel.clone(), portable(serial), portable(parallel)]
        .map(|options| registry.open_with("cpu", &options).unwrap())
});

static ORACLE: LazyLock<Backend> = LazyLock::new(|| nn_check::reference().unwrap());

/// Runs what the bytes stand for, and panics at a fault. It gives the operations whose values were
/// compared.
///
/// The first two bytes choose a backend and how many threads call it at once. Each of those takes a
/// share of the rest as its sequence. They have no tensor in common, but pass buffers to each other
/// through the pool.
pub fn run(bytes: &[u8]) -> Vec<Op> {
    let mut bytes = Bytes(bytes);
    let backend = &BACKENDS[bytes.pick(&[0, 1, 0, 1, 0, 1, 2, 3])];
    let callers = bytes.pick(&[1, 1, 2, 3]);
    let mut shares = bytes.0.chunks(bytes.0.len().div_ceil(callers).max(1));
    let own = shares.next().unwrap_or_default();
    std::thread::scope(|scope| {
        let others: Vec<_> = shares.map(|share| scope.spawn(|| sequence(backend, share))).collect();
        let mut compared = sequence(backend, own);
        compared.extend(others.into_iter().flat_map(|other| other.join().unwrap()));
        compared
    })
}

fn sequence(backend: &Backend, bytes: &[u8]) -> Vec<Op> {
    let mut source = Operands { bytes: Bytes(bytes), backend: backend.clone(), kept: Vec::new() };
    let mut compared = Vec::new();
    while !source.bytes.0.is_empty() {
        let Some(step) = Step::draw(&mut source) else { continue };
        compared.extend(step.check(&mut source).map(|()| step.op));
    }
    // A sanitizer sees the ends of a block only if it is not a larger one from the pool.
    source.kept.clear();
    source.backend.trim();
    compared
}

/// A given output, with its factor and its old elements.
struct Target {
    operand: Operand,
    factor: f64,
    old: Vec<u64>,
}

fn float(dtype: DType, bits: u64) -> f64 {
    Scalar::from_bits(dtype, bits).to_f64()
}

fn largest(dtype: DType, bits: &[u64]) -> f64 {
    let magnitudes = bits.iter().map(|&bits| float(dtype, bits).abs());
    magnitudes.map(|x| if x.is_nan() { f64::INFINITY } else { x }).fold(0.0, f64::max)
}

impl Step {
    fn tensors(&self) -> impl Iterator<Item = &Operand> {
        (0..self.inputs.len()).filter_map(|input| self.tensor(input))
    }

    fn tensor(&self, input: usize) -> Option<&Operand> {
        match self.inputs.get(input)? {
            Argument::Tensor(operand) => Some(operand),
            _ => None,
        }
    }

    /// `tensors` stand for its own, in order.
    fn call(&self, on: &Backend, tensors: &[Tensor], outs: &[Out]) -> Result<Vec<Option<Tensor>>> {
        if self.op == Op::Pointwise {
            let program = on.pointwise(POINTWISE[self.program]);
            return program.inputs(tensors).outputs(outs.iter().copied()).run();
        }
        if self.op == Op::PointwiseReduce {
            let [code, init, combine] = REDUCTION;
            let axes = match self.params.first() {
                Some((_, Value::List(axes))) => axes.clone(),
                _ => Vec::new(),
            };
            let program = on.pointwise_reduce(code, init, combine).axes(axes);
            return program.inputs(tensors).outputs(outs.iter().copied()).run();
        }
        let (mut call, mut tensors) = (on.call(self.op), tensors.iter());
        for input in &self.inputs {
            call = match input {
                Argument::Absent => call.input(None::<&Tensor>),
                Argument::Number(number) => call.input(*number),
                Argument::Tensor(_) => call.input(tensors.next()),
            };
        }
        let call = self.params.iter().fold(call, |call, (name, to)| call.param(name, to.clone()));
        call.outputs(outs.iter().copied()).run()
    }

    fn updated(&self, output: usize) -> Option<&Operand> {
        self.tensor(self.op.def().output(output)?.updates?)
    }

    /// Where an output goes, unless it is new or skipped.
    fn target(&self, source: &mut Operands, output: usize, want: &Tensor) -> Option<Target> {
        let (operand, factor) = match self.updated(output) {
            Some(operand) => (operand.clone(), 0.0),
            None if source.bytes.one_in(3) => return None,
            None => {
                let factors = &[0.0, 0.0, 1.0, -0.5][..if want.dtype().is_float() { 4 } else { 1 }];
                (source.draw(want.dtype(), want.shape())?, source.bytes.pick(factors))
            }
        };
        Some(Target { old: operand.bits(), operand, factor })
    }

    /// Nothing if no value could be compared.
    fn check(&self, source: &mut Operands) -> Option<()> {
        let oracle = &*ORACLE;
        let copy = |it: &Operand| upload(oracle, &it.bits(), it.view.dtype(), it.view.shape());
        let copies: Vec<_> = self.tensors().map(copy).collect();
        let floats = copies.iter().filter(|copy| copy.dtype().is_float());
        let scale = floats.map(|copy| largest(copy.dtype(), &read(copy))).fold(0.0, f64::max);
        let wanted = self.call(oracle, &copies, &[]);

        let outputs = wanted.iter().flatten().enumerate();
        let targets: Vec<_> =
            outputs.map(|(output, want)| self.target(source, output, want.as_ref()?)).collect();
        let mut outs = Vec::new();
        for (output, target) in targets.iter().enumerate() {
            outs.push(match target {
                Some(target) => Out::Accumulate(&target.operand.view, target.factor),
                None if output > 0 && source.bytes.one_in(2) => Out::Skip,
                None if wanted.as_ref().is_ok_and(|all| all[output].is_none()) => Out::Skip,
                None => Out::New,
            });
        }
        let written = || targets.iter().flatten().map(|target| &target.operand);
        let watched = source.kept.iter().chain(self.tensors()).chain(written());
        let mut before: Vec<(Tensor, Vec<u64>)> = Vec::new();
        for Operand { whole, .. } in watched {
            if before.iter().all(|(known, _)| !known.shares_storage(whole)) {
                before.push((whole.clone(), read(whole)));
            }
        }

        let views: Vec<_> = self.tensors().map(|operand| operand.view.clone()).collect();
        let got = self.call(&source.backend, &views, &outs);
        let describe = |it: &Operand| {
            let storage = before.iter().position(|(whole, _)| whole.shares_storage(&it.whole));
            let Operand { view, .. } = it;
            let (dtype, shape, strides) = (view.dtype(), view.shape(), view.strides());
            format!("\n  {dtype} {shape:?} by {strides:?} at {} of {storage:?}", view.offset())
        };
        let call = || {
            let inputs: String = self.tensors().map(describe).collect();
            let targets = targets.iter().flatten();
            let into: String =
                targets.map(|it| format!("{} * {}", describe(&it.operand), it.factor)).collect();
            let backend = BACKENDS.iter().position(|backend| *backend == source.backend).unwrap();
            format!("{} {:?} on BACKENDS[{backend}] of{inputs}\ninto{into}", self.op, self.params)
        };

        // Outputs that overlap each other are written in no stated order.
        let mut clashes = false;
        for (whole, old) in &before {
            let (mut new, mut is_taken) = (read(whole), vec![false; old.len()]);
            let here = written().filter(|it| it.whole.shares_storage(whole));
            for place in here.flat_map(|it| places(&it.view)) {
                clashes |= std::mem::replace(&mut is_taken[place], true);
                new[place] = if got.is_ok() { old[place] } else { new[place] };
            }
            // Only a kernel finds a bad index, and it may have begun by then.
            let may_have_begun = matches!(self.op, Op::ScatterAddRows | Op::Scatter | Op::IndexAdd)
                && wanted.is_err();
            assert!(new == *old || may_have_begun, "it wrote where it must not: {}", call());
        }
        let (got, wanted) = match (got, wanted) {
            (Ok(got), Ok(wanted)) => (got, wanted),
            (Err(got), Err(wanted)) => {
                let is_refusal = matches!(
                    got.kind(),
                    ErrorKind::Shape | ErrorKind::DType | ErrorKind::Invalid | ErrorKind::Program
                );
                assert!(is_refusal, "{got:?} against {wanted:?}: {}", call());
                return None;
            }
            (Err(error), Ok(_)) => {
                let is_wrong = clashes || written().any(|it| !it.view.is_writable());
                assert!(is_wrong && error.kind() == ErrorKind::Invalid, "{error:?}: {}", call());
                return None;
            }
            (Ok(_), Err(error)) => panic!("only the reference says {error:?}: {}", call()),
        };

        let (mut results, mut compared) = (Vec::new(), None);
        for (output, want) in wanted.iter().enumerate() {
            let Some(want) = want.as_ref().filter(|_| !matches!(outs.get(output), Some(Out::Skip)))
            else {
                continue;
            };
            let view = got[output].clone().unwrap();
            assert_eq!((view.dtype(), view.shape()), (want.dtype(), want.shape()), "{}", call());
            let result = match before.iter().find(|(whole, _)| whole.shares_storage(&view)) {
                Some((whole, _)) => Operand { view, whole: whole.clone() },
                None => Operand::new(view),
            };
            if !clashes && !want.is_empty() {
                let outcome = self.compare(&result.bits(), want, targets[output].as_ref(), scale);
                let outcome = outcome.map(|it| {
                    it.unwrap_or_else(|why| panic!("output {output}, {why}: {}", call()))
                });
                compared = compared.or(outcome);
            }
            results.push(result);
        }
        results.into_iter().for_each(|result| source.keep(result));
        compared
    }

    /// Nothing where the inputs, whose largest magnitude is `scale`, leave the result too loosely
    /// defined. The bounds show a wrong element; the kit has the tight ones.
    fn compare(
        &self,
        got: &[u64],
        want: &Tensor,
        target: Option<&Target>,
        scale: f64,
    ) -> Option<Result<(), String>> {
        use Op::*;
        let (dtype, wanted) = (want.dtype(), read(want));
        let target = target.filter(|target| target.factor != 0.0);
        let only_moves = self.op.def().key == nn_plugin_api::Key::View
            || matches!(self.op, Full | Copy | Cast | Cat | Where | MaskedFill | GatherRows)
            || matches!(self.op, Gather | IndexSelect | Sort | Topk | Flip | Pad)
            || matches!(
                self.op,
                Neg | Abs | Relu | Clamp | Minimum | Maximum | Max | Min | MaxPool2d
            );
        let is_exact = !dtype.is_float() || (only_moves && target.is_none());
        let is_elementwise = Op::UNARY.contains(&self.op) || Op::BINARY.contains(&self.op);
        let scale = scale.max(target.map_or(0.0, |target| largest(dtype, &target.old)));
        let mut finite = wanted.clone();
        finite.retain(|&bits| float(dtype, bits).is_finite());
        // A product that leaves f32's range on the way may or may not come back.
        if self.op == Cumprod && dtype.is_float() && largest(dtype, &wanted) > 1e30 {
            return None;
        }
        // A block with NaN or an infinity may get any codes, and scales can be infinite too.
        let is_wild = largest(dtype, &wanted) > 1e4;
        if (self.op == Quantize && scale.is_infinite()) || (self.op == QuantizedLinear && is_wild) {
            return None;
        }
        let floor = match scale <= 16.0 {
            true => 1.0 + scale + if is_elementwise { 0.0 } else { largest(dtype, &finite) },
            false if is_exact || (is_elementwise && target.is_none()) => 1.0,
            false => return None,
        };
        // Attention's gradients take the difference of two sums over the width, for each query.
        let width = want.shape().last().filter(|_| self.op == AttentionBackward);
        let floor = floor + width.map_or(0.0, |&width| scale * scale * width as f64);
        let has_halves = dtype.is_half() || self.tensors().any(|it| it.view.dtype().is_half());
        let share = if is_exact {
            0.0
        } else if has_halves || self.op == QuantizedLinear {
            2e-2
        } else {
            1e-4
        };
        let wrong = got.iter().zip(&wanted).enumerate().find_map(|(i, (&got, &want))| {
            let kept = target.map_or(0.0, |target| target.factor * float(dtype, target.old[i]));
            let sum = float(dtype, want) + kept;
            let want = if target.is_some() { Scalar::from(sum).to_bits(dtype)? } else { want };
            let (x, y) = (float(dtype, got), float(dtype, want));
            let is_near = x == y || (x - y).abs() <= share * (floor + y.abs().min(f64::MAX));
            let is_right =
                got == want || (dtype.is_float() && (is_near || (x.is_nan() && y.is_nan())));
            (!is_right).then(|| format!("element {i} is {x:?}, not {y:?}"))
        });
        Some(wrong.map_or(Ok(()), Err))
    }
}
