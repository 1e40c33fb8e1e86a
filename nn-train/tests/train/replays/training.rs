//! Whole training runs: their losses, their checkpoints and their memory.

use super::{Runner, length, small_gpt};
use crate::{assert_close, assert_fails, cpu, fast_backends, noise, values};
use nn_host::params::CrossEntropy;
use nn_host::{Backend, Counters, DType, MemoryUse, Result, Tensor};
use nn_test_support::folder;
use nn_train::models::{Cnn, Gpt, GptConfig, Mlp};
use nn_train::{Checkpoint, Counter, Init, Module, Optimizer, Var};

type Loss = Box<dyn Fn(&Tensor, &Tensor) -> Result<Var>>;
type Model = (Box<dyn Module>, Loss);

struct Run {
    model: Box<dyn Module>,
    optimizer: Optimizer,
    steps: Counter,
    loss: Loss,
    batches: Vec<[Tensor; 2]>,
    runner: Runner,
}
nn_train::module!(Run: model, optimizer, steps);

fn classify(logits: Var, labels: &Tensor) -> Result<Var> {
    logits.cross_entropy(labels, None, CrossEntropy::new())
}

fn mlp(init: &Init, inputs: usize, hidden: usize) -> Result<Model> {
    let mlp = Mlp::new(init, inputs, hidden, 10)?;
    let own = Box::new(mlp.clone());
    Ok((own, Box::new(move |x, y| classify(mlp.forward(&x.view([y.len(), inputs])?.into())?, y))))
}

fn cnn(init: &Init, side: usize, channels: usize) -> Result<Model> {
    let cnn = Cnn::new(init, [1, side, side], [channels, 2 * channels], 10)?;
    let own = Box::new(cnn.clone());
    Ok((own, Box::new(move |x, y| classify(cnn.forward(&x.into(), true)?, y))))
}

fn gpt(init: &Init, config: GptConfig) -> Result<Model> {
    let gpt = Gpt::new(init, config)?;
    Ok((Box::new(gpt.clone()), Box::new(move |x, y| gpt.training_loss(x, y))))
}

impl Run {
    fn full_size(kind: &str, backend: &Backend, is_replayed: bool) -> Result<Self> {
        let init = Init::new(backend, 0);
        let images = [noise(backend, [128, 1, 28, 28], 1), backend.zeros(128, DType::I32)?];
        let text = || backend.zeros([16, 128], DType::I32);
        let ((model, loss), batch) = match kind {
            "mlp" => (mlp(&init, 784, 256)?, images),
            "cnn" => (cnn(&init, 28, 32)?, images),
            _ => (gpt(&init, GptConfig::default())?, [text()?, text()?]),
        };
        let optimizer = Optimizer::adamw(&model, 0.0, 0.01)?;
        let runner = Runner::new(is_replayed);
        Ok(Self { model, optimizer, steps: Counter::default(), loss, batches: vec![batch], runner })
    }

    fn new(kind: &str, backend: &Backend, seed: u64, is_replayed: bool) -> Result<Self> {
        let init = Init::new(backend, seed);
        let (model, loss) = match kind {
            "mlp" => mlp(&init, 64, 32)?,
            "cnn" => cnn(&init, 8, 8)?,
            _ => gpt(&init, small_gpt(8, 0.1))?,
        };
        // The last batch is short.
        let batch = |(rows, seed): (usize, u64)| {
            if kind == "gpt" {
                let text = backend.randint([rows, 9], 0, 11, seed)?.cast(DType::I32)?;
                return Ok([text.slice(1, ..-1)?, text.slice(1, 1..)?]);
            }
            let labels = backend.randint(rows, 0, 5, seed)?.cast(DType::I32)?;
            Ok([noise(backend, [rows, 1, 8, 8], seed), labels])
        };
        let batches = [8, 8, 8, 5].into_iter().zip(1..).map(batch).collect::<Result<_>>()?;
        let optimizer = match kind {
            "cnn" => Optimizer::adamw(&model, 0.0, 0.01)?,
            _ => Optimizer::adamw(&model, 0.0, 0.1)?.clip_norm(1.0),
        };
        let runner = Runner::new(is_replayed);
        Ok(Self { model, optimizer, steps: Counter::default(), loss, batches, runner })
    }

    fn step(&mut self) -> Result<Tensor> {
        let done = self.steps.advance(1) as usize;
        self.optimizer.set_lr(3e-3 * (0.1 * (done + 1) as f64).min(0.99_f64.powi(done as i32)));
        self.runner.run(self.batches[done % self.batches.len()].each_ref(), |[x, y]| {
            let loss = (self.loss)(x, y)?;
            self.optimizer.minimize(&loss).map(|()| loss.into_value())
        })
    }

    fn losses(&mut self, steps: usize) -> Result<Vec<f64>> {
        (0..steps).map(|_| Ok(values(&self.step()?)[0])).collect()
    }

    fn numbers(&self, is_wanted: impl Fn(&str) -> bool) -> Vec<f64> {
        let state = self.state().into_iter().filter(|(name, _)| is_wanted(name));
        let numbers = state.flat_map(|(_, state)| match &state {
            nn_train::State::Counter(counter) => vec![counter.get() as f64],
            _ => values(state.tensor().unwrap()),
        });
        numbers.collect()
    }
}

#[test]
fn replayed_runs_follow_the_eager_losses() -> Result<()> {
    for backend in fast_backends() {
        for kind in ["cnn", "gpt"] {
            let what = format!("{kind} on {}", backend.name());
            let steps = length(&backend, 200, 12);
            let mut eager = Run::new(kind, &backend, 0, false)?;
            let mut replayed = Run::new(kind, &backend, 0, true)?;
            let want = eager.losses(steps)?;
            assert_close(&what, &replayed.losses(steps)?, &want, 1e-3);
            assert!(steps < 200 || want[196] < 0.8 * want[0], "{what}: {want:?}");
            assert_eq!(replayed.runner.calls, 2, "{what}: one recording for each size");

            let is_count = |name: &str| name.ends_with("steps") || name.ends_with("offset");
            assert_eq!(replayed.numbers(is_count), eager.numbers(is_count), "{what}");
            // Adam walks a bias before a batch norm by rounding errors alone, and the mean with it.
            for (statistic, tolerance) in [("running_var", 1e-3), ("running_mean", 2e-2)] {
                let [got, want] =
                    [&replayed, &eager].map(|run| run.numbers(|it| it.ends_with(statistic)));
                assert_eq!(got.len(), if kind == "cnn" { 24 } else { 0 });
                assert_close(&format!("{statistic} of {what}"), &got, &want, tolerance);
            }
        }
    }
    Ok(())
}

#[test]
fn a_resumed_run_ends_with_the_same_bits() -> Result<()> {
    for backend in fast_backends() {
        for kind in ["cnn", "gpt"] {
            let steps = length(&backend, 20, 5);
            let folder = folder();
            let path = folder.path().join("run.safetensors");
            let mut whole = Run::new(kind, &backend, 0, true)?;
            whole.losses(steps)?;
            Checkpoint::new().with("", &whole).save(&path)?;
            let want = (whole.losses(steps)?, whole.numbers(|_| true));

            // One records after it is loaded, and the other has its graphs already.
            for mut resumed in [Run::new(kind, &backend, 1, true)?, whole] {
                Checkpoint::new().with("", &resumed).load(&path)?;
                let got = (resumed.losses(steps)?, resumed.numbers(|_| true));
                assert!(got == want, "{kind} on {backend:?}: {:?}, not {:?}", got.0, want.0);
                assert_eq!(resumed.runner.calls, 2);
            }
        }
    }
    Ok(())
}

#[test]
fn a_warm_replay_allocates_and_transfers_nothing() -> Result<()> {
    for backend in fast_backends() {
        for kind in ["mlp", "cnn", "gpt"] {
            let mut run = Run::new(kind, &backend, 0, true)?;
            run.losses(8)?;
            let before = backend.counters();
            (0..4).try_for_each(|_| run.step().map(drop))?;
            let moved = |it: Counters| (it.allocations, it.uploads, it.readbacks);
            assert_eq!(moved(backend.counters()), moved(before), "{kind} on {backend:?}");
        }
    }
    Ok(())
}

/// Compares a measure of the memory of warm steps at the sizes of `nn bench`.
fn assert_no_more_than_eager(backend: &Backend, measure: fn(MemoryUse) -> u64) -> Result<()> {
    for kind in ["mlp", "cnn", "gpt"] {
        let bytes = |is_replayed| {
            let mut run = Run::full_size(kind, backend, is_replayed)?;
            run.losses(1)?;
            backend.trim();
            run.losses(1)?;
            backend.reset_peak_memory();
            run.losses(1).map(|_| measure(backend.memory()))
        };
        let (eager, replayed) = (bytes(false)?, bytes(true)?);
        assert!(replayed <= eager, "{kind} on {backend:?}: {replayed} bytes, against {eager}");
    }
    Ok(())
}

fn held(memory: MemoryUse) -> u64 {
    memory.in_use + memory.pooled
}

#[test]
fn replays_make_the_cpu_hold_no_more_memory() -> Result<()> {
    assert_no_more_than_eager(&cpu(), held)
}

#[test]
#[ignore = "slow on a software driver, so .ci/slow runs it"]
fn replays_make_the_gpu_hold_no_more_memory() -> Result<()> {
    assert_no_more_than_eager(&crate::registry().open("vulkan")?, held)
}

/// A GPU takes the calls as one list, whose buffers all count as in use through the run.
#[test]
fn a_replay_on_the_cpu_has_no_higher_peak_in_use() -> Result<()> {
    assert_no_more_than_eager(&cpu(), |memory| memory.peak)
}

#[test]
fn each_method_follows_its_rate_and_its_other_settings() -> Result<()> {
    type Make = fn(&Var) -> Result<Optimizer>;
    let methods: [Make; 3] = [
        |w| Optimizer::sgd(w, 0.1, 0.9),
        |w| Optimizer::adam(w, 0.1),
        |w| Optimizer::adamw(w, 0.1, 0.5),
    ];
    for backend in fast_backends() {
        for (make, dtype) in
            methods.into_iter().flat_map(|it| [(it, DType::F32), (it, DType::Bf16)])
        {
            let train = |is_replayed| {
                let x = noise(&backend, 6, 1).cast(dtype)?;
                let w = Var::parameter(noise(&backend, 6, 2).cast(dtype)?)?;
                let mut optimizer = make(&w)?;
                let mut runner = Runner::new(is_replayed);
                for done in 0..9 {
                    optimizer.set_lr([0.0, 0.1, 0.03][done % 3]);
                    if done == 5 {
                        optimizer = optimizer.weight_decay(0.3).betas(0.5, 0.9).clip_norm(0.5);
                    }
                    runner.run([&x], |[x]| {
                        let loss = w.mul(&w)?.mul(x)?.sum(..)?;
                        optimizer.minimize(&loss).map(|()| loss.into_value())
                    })?;
                }
                assert_eq!(runner.calls, if is_replayed { 2 } else { 9 });
                Result::<_>::Ok(values(w.value()))
            };
            let tolerance = if dtype == DType::F32 { 1e-5 } else { 2e-2 };
            assert_close(backend.name(), &train(true)?, &train(false)?, tolerance);
        }
    }
    Ok(())
}

#[test]
fn a_gpts_dropout_acts_only_in_training() -> Result<()> {
    let backend = cpu();
    let model = |dropout| Gpt::new(&Init::new(&backend, 0), small_gpt(8, dropout));
    let (plain, thinned) = (model(0.0)?, model(0.5)?);
    let tokens = backend.tensor(&[[1, 5, 10, 0]])?;
    let logits = |logits: Result<Var>| values(logits.unwrap().value());
    let want = logits(plain.forward(&tokens));
    assert_eq!(logits(plain.training_forward(&tokens)), want);
    assert_eq!(logits(thinned.forward(&tokens)), want);
    let first = logits(thinned.training_forward(&tokens));
    assert!(first != want && first != logits(thinned.training_forward(&tokens)));
    // With nothing dropped, it is the same function.
    assert_close("tiny", &logits(model(1e-9)?.training_forward(&tokens)), &want, 1e-5);

    let names = |gpt: &Gpt| Vec::from_iter(gpt.state().into_iter().map(|(name, _)| name));
    let added = ["dropout.rng.seed", "dropout.rng.offset"].map(String::from);
    assert_eq!(names(&thinned), [names(&plain), added.into()].concat());
    assert_fails(model(1.5), &["probability", "1.5"]);
    Ok(())
}
