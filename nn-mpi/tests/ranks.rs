//! The library on three ranks. MPI starts once in a process, so one test runs all the checks, in
//! copies of itself under `mpirun`.

use nn_host::params::CrossEntropy;
use nn_host::{Backend, DType, Error, ErrorKind, Options, Registry, Result, Tensor};
use nn_mpi::{DataParallel, World};
use nn_test_support::{self as support, Need, have, succeed};
use nn_train::layers::{BatchNorm, Dropout, Linear};
use nn_train::models::{Cnn, Mlp};
use nn_train::{Init, Module, Optimizer, Replay, Schedule, Var};
use std::env;

const RANKS: usize = 3;
const PASSED: &str = "this rank has passed";

#[test]
fn on_three_ranks() -> Result<()> {
    if env::var_os("OMPI_COMM_WORLD_SIZE").is_some() {
        return as_a_rank();
    }
    if have(Need::MPI) {
        let plugins =
            support::plugins(if have(Need::VULKAN) { &["cpu", "vulkan"] } else { &["cpu"] });
        let mut mpirun = support::mpirun(RANKS);
        mpirun
            .env("NN_PLUGIN_PATH", plugins.path())
            .arg(env::current_exe().unwrap())
            .arg("--nocapture");
        assert_eq!(succeed(&mut mpirun).matches(PASSED).count(), RANKS);
    }
    Ok(())
}

fn as_a_rank() -> Result<()> {
    let world = World::join()?;
    assert_eq!((world.size(), world.local_rank()), (RANKS, world.rank()));
    assert_fails(World::join(), "only once");
    // Sums on these differ in their rounding, and the ranks must agree all the same.
    let cpu = Registry::discover().open_with("cpu", &Options::new().threads(1 + world.rank()))?;
    let has_vulkan = nn_host::names().iter().any(|name| name == "vulkan");
    let vulkan = has_vulkan.then(|| nn_host::open("vulkan")).transpose()?;
    for is_replayed in [false, true] {
        for backend in vulkan.iter().chain([&cpu]) {
            steps_are_those_of_the_whole_batch(&world, backend, DType::F32, is_replayed)?;
        }
        steps_are_those_of_the_whole_batch(&world, &cpu, DType::F64, is_replayed)?;
        batch_norm_and_mixed_precision_stay_the_same_on_all(&world, &cpu, is_replayed)?;
    }
    several_buckets_and_unused_parameters(&world, &cpu)?;
    counts_weigh_the_losses_and_the_running_statistics(&world, &cpu)?;
    each_rank_has_its_own_dropout(&world, &cpu)?;
    failures_reach_all_ranks(&world, &cpu)?;
    if world.rank() != 1 {
        assert_fails(world.expect_same("things", 0), "rank 1 has ended");
        assert_fails(world.on_first(|| Ok(())), "rank 1 has ended");
    }
    println!("{PASSED}");
    Ok(())
}

#[track_caller]
fn assert_fails<T>(result: Result<T>, part: &str) {
    let error = result.err().expect("it succeeded").to_string();
    assert!(error.contains(part), "{error} lacks {part:?}");
}

fn numbers(module: &impl Module) -> Result<Vec<f64>> {
    let mut all = Vec::new();
    for tensor in module.state().iter().filter_map(|(_, state)| state.tensor()) {
        all.extend(tensor.to_backend(&nn_host::open("cpu")?)?.cast(DType::F64)?.to_vec::<f64>()?);
    }
    Ok(all)
}

fn expect_same_bits(world: &World, module: &impl Module) -> Result<()> {
    world.expect_same("bits", format!("{:#?}", numbers(module)?))
}

fn step(
    world: &World,
    parallel: &mut DataParallel,
    replay: Option<&mut Replay>,
    [x, labels]: [&Tensor; 2],
    loss: impl FnOnce([&Tensor; 2]) -> Result<Var>,
) -> Result<f64> {
    let own = world.shard(labels.len());
    let shard = [&x.slice(0, own.clone())?, &labels.slice(0, own)?];
    match replay {
        Some(replay) => parallel.replay(replay, shard, loss),
        None => parallel.step(shard, loss),
    }
}

fn steps_are_those_of_the_whole_batch(
    world: &World,
    backend: &Backend,
    dtype: DType,
    is_replayed: bool,
) -> Result<()> {
    let model = |seed| Mlp::new(&Init::new(backend, seed).dtype(dtype), 40, 2000, 3);
    let optimizer = |model: &Mlp| {
        Optimizer::sgd_nesterov(model, 0.1, 0.9)
            .map(|it| it.clip_norm(0.5).schedule(Schedule::cosine(9)))
    };
    let loss = |model: &Mlp, [x, labels]: [&Tensor; 2]| {
        model.forward(&x.into())?.cross_entropy(labels, None, CrossEntropy::new())
    };
    let (shared, alone) = (model(world.rank() as u64)?, model(0)?);
    let mut parallel = DataParallel::new(world, &shared, optimizer(&shared)?)?;
    let (mut own, mut replay) = (optimizer(&alone)?, is_replayed.then(Replay::new));
    let tolerance = if dtype == DType::F64 { 1e-12 } else { 1e-5 };
    // The short batches leave some ranks without a row.
    for (seed, rows) in (0..).zip([7, 7, 2, 1, 7]) {
        let x = backend.uniform([rows, 40], -1.0, 1.0, seed)?.cast(dtype)?;
        let labels = backend.tensor(&[0, 2, 1, 1, 0, 2, 2][..rows])?;
        let got = step(world, &mut parallel, replay.as_mut(), [&x, &labels], |inputs| {
            loss(&shared, inputs)
        })?;
        let want = loss(&alone, [&x, &labels])?;
        own.minimize(&want)?;
        assert!((got - numbers(&want)?[0]).abs() < tolerance, "{got} against {want}");
    }
    assert!(
        numbers(&shared)?
            .iter()
            .zip(numbers(&alone)?)
            .all(|(got, want)| (got - want).abs() < tolerance)
    );
    expect_same_bits(world, &shared)
}

fn batch_norm_and_mixed_precision_stay_the_same_on_all(
    world: &World,
    cpu: &Backend,
    is_replayed: bool,
) -> Result<()> {
    let model = Cnn::new(&Init::new(cpu, 0).dtype(DType::F16), [1, 4, 4], [4, 4], 3)?;
    let optimizer = Optimizer::adam(&model, 0.01)?.mixed_precision()?;
    optimizer.loss_scale().unwrap().fill_(1 << 20)?;
    let mut parallel = DataParallel::new(world, &model, optimizer)?;
    let x = cpu.uniform([8, 1, 4, 4], -1.0, 1.0, 0)?.cast(DType::F16)?;
    let labels = cpu.tensor(&[0, 2, 1, 1, 0, 2, 2, 1])?;
    let (mut replay, mut losses) = (is_replayed.then(Replay::new), Vec::new());
    for _ in 0..20 {
        losses.push(step(world, &mut parallel, replay.as_mut(), [&x, &labels], |[x, labels]| {
            model.forward(&x.into(), true)?.cross_entropy(labels, None, CrossEntropy::new())
        })?);
    }
    assert!(losses[1] == losses[0] && losses[19] < 0.8 * losses[0], "{losses:?}");
    expect_same_bits(world, &model)?;
    expect_same_bits(world, parallel.optimizer())
}

fn several_buckets_and_unused_parameters(world: &World, cpu: &Backend) -> Result<()> {
    let ones = |len: usize| Var::parameter(cpu.ones(len, DType::F32)?);
    let model = [ones(2)?, ones(7_000_000)?, ones(2)?, ones(2)?];
    let mut parallel =
        DataParallel::new(world, &model, Optimizer::sgd(&model, 3.0, 0.0)?.weight_decay(1.0))?;
    let x = cpu.ones(1, DType::F32)?;
    parallel.step([&x], |_| model[world.rank()].sum(..)?.mul(1 + world.rank()))?;
    let ends = model.map(|var| var.value().select(0, -1).unwrap().item::<f32>().unwrap());
    assert_eq!(ends.map(f32::round), [-3.0, -4.0, -5.0, 1.0]);
    Ok(())
}

fn counts_weigh_the_losses_and_the_running_statistics(world: &World, cpu: &Backend) -> Result<()> {
    let norm = BatchNorm::new(&Init::new(cpu, 0), 1)?.momentum(1.0);
    let mut parallel = DataParallel::new(world, &norm, Optimizer::sgd(&norm, 1.0, 0.0)?)?;
    let (count, value) = [(1.0, 8.0), (0.0, 100.0), (3.0, 4.0)][world.rank()];
    let x = cpu.full([2, 1], value, DType::F32)?;
    let loss = |[x]: [&Tensor; 1]| norm.forward(&x.into(), true)?.add(1)?.mul(x)?.mean(..);
    assert_eq!(parallel.counting(count).step([&x], loss)?, 5.0);
    assert_eq!(numbers(&norm)?, [1.0, -5.0, 5.0, 0.0]);
    Ok(())
}

fn each_rank_has_its_own_dropout(world: &World, cpu: &Backend) -> Result<()> {
    let init = Init::new(cpu, 0);
    let (layer, dropout) = (Linear::new(&init, 1, 1)?, Dropout::new(&init, 0.5)?);
    let model: [&dyn Module; 2] = [&layer, &dropout];
    DataParallel::new(world, &model, Optimizer::adam(&layer, 0.1)?)?;
    let kept = dropout.forward(&cpu.ones(64, DType::F32)?.into(), true)?;
    assert_fails(expect_same_bits(world, &kept), "different bits");
    Ok(())
}

fn failures_reach_all_ranks(world: &World, cpu: &Backend) -> Result<()> {
    let is_last = world.rank() == RANKS - 1;
    let join = |outputs, lr| {
        let model = Linear::new(&Init::new(cpu, 0), 2, outputs)?;
        DataParallel::new(world, &model, Optimizer::adam(&model, lr)?).map(|it| (model, it))
    };
    assert_fails(
        join(1 + usize::from(is_last), 0.1),
        "rank 2 has the parameter \"weight\" of f32[2, 2]",
    );
    assert_fails(join(1, if is_last { 0.2 } else { 0.1 }), "different optimizers");

    let (model, mut parallel) = join(1, 0.1)?;
    let before = numbers(&model)?;
    let step = |parallel: &mut DataParallel, shape: [usize; 2]| {
        parallel.step([&cpu.ones(shape, DType::F32)?], |[x]| model.forward(&x.into())?.mean(..))
    };
    assert_fails(step(&mut parallel, [1, 2 + usize::from(is_last)]), "Linear: x must be [..., 2]");
    assert_fails(step(&mut parallel, [0, 2]), "no rank has a row");
    parallel.set_lr(world.rank() as f64);
    assert_fails(step(&mut parallel, [1, 2]), "different learning rates");
    parallel.set_lr(0.1);
    let mismatch = if is_last { world.agree(Ok(0.0)) } else { step(&mut parallel, [1, 2]) };
    assert_fails(mismatch, "different calls");
    let (_, mut other) = join(1, 0.1)?;
    assert_fails(step(if is_last { &mut other } else { &mut parallel }, [1, 2]), "different calls");
    assert_fails(
        world.on_first(|| Err(Error::new(ErrorKind::File, "the disk is full"))),
        "the disk is full",
    );
    assert_eq!(numbers(&model)?, before);
    step(&mut parallel, [1, 2])?;
    assert_ne!(numbers(&model)?, before);
    model.weight.value().add_(world.rank())?;
    assert_fails(step(&mut parallel, [1, 2]), "weights have come to differ");
    Ok(())
}
