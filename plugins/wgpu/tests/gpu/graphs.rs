//! What a replay costs, and what it keeps. The conformance kit checks its results.

use crate::rig::{Rig, indices, noise, values};
use nn_host::graph::{Graph, Pass, Recorder, varying};
use nn_host::params::{Adam, CrossEntropy, Random};
use nn_host::{Activation, Backend, DType, Out, Result, Scalar, Tensor};

/// How much each of these counters of the plugin grows during `work`.
fn growth<const N: usize>(
    gpu: &Backend,
    names: [&str; N],
    work: impl FnOnce() -> Result<()>,
) -> Result<[u64; N]> {
    let before = gpu.counters().plugin;
    work()?;
    let after = gpu.counters().plugin;
    Ok(names.map(|name| after[name] - before[name]))
}

const COSTS: [&str; 3] = ["plans", "bind_groups", "shaders"];

/// 1, 2, 3 and so on, as the numbers of a parameter that varies.
fn counter() -> impl FnMut() -> Result<[Scalar; 1]> + Send + 'static {
    let mut count = 0_i64;
    move || {
        count += 1;
        Ok([count.into()])
    }
}

/// A linear classifier on noisy inputs, with Adam's moments.
struct Model {
    state: [Tensor; 3],
    labels: Tensor,
}

impl Model {
    fn new(on: &Backend) -> Result<Self> {
        let w = noise(on, &[10, 2048], 1)?.mul(0.01)?;
        Ok(Self { state: [w.zeros_like()?, w.zeros_like()?, w], labels: indices(on, 32, 10)? })
    }

    fn noisy(x: &Tensor, offset: Scalar) -> Result<Tensor> {
        let params = Random::new([32, 2048].into(), 3).offset(offset.to_f64() as u64);
        x.backend().random(params)?.mul(x)
    }

    fn learn(&self, x: &Tensor, rate: Scalar) -> Result<Tensor> {
        let [m, v, w] = &self.state;
        let logits = x.linear(w, None, Activation::Identity)?;
        let (loss, slope) = logits.cross_entropy(&self.labels, None, CrossEntropy::new())?;
        let outputs = [Out::Skip, Out::New, Out::Skip];
        let [_, gradient, _] = slope.linear_backward(Some(x), None, outputs)?;
        let params = Adam::new(rate.to_f64()).eps(1e3);
        w.adam_update(&gradient.unwrap(), m, v, params)?;
        loss.add(&x.sum(())?)
    }

    fn record(&self, x: &Tensor) -> Result<Graph> {
        let step = |[x]: [&Tensor; 1]| {
            let x = varying(["offset"], counter(), |[offset]| Self::noisy(x, offset))?;
            Ok([varying(["rate"], counter(), |[rate]| self.learn(&x, rate))?])
        };
        Ok(Recorder::new().passes([Pass::Reuse]).record([x], step)?.0)
    }
}

#[test]
fn a_warm_replay_plans_nothing_binds_nothing_and_gives_the_eager_bits() -> Result<()> {
    // Without immediates, the parameters that vary go through the uniform buffer.
    for settings in [&[][..], &[("baseline", "on")]] {
        let Some(rig) = Rig::new(settings) else { return Ok(()) };
        let gpu = rig.open();
        let x = noise(&gpu, &[32, 2048], 2)?;
        let (replayed, eager) = (Model::new(&gpu)?, Model::new(&gpu)?);
        let mut graph = replayed.record(&x)?;
        graph.run([&x])?;
        let before = gpu.counters();
        let costs = growth(&gpu, COSTS, || (0..5).try_for_each(|_| graph.run([&x]).map(drop)))?;
        let after = gpu.counters();
        assert_eq!(costs, [0; 3]);
        assert_eq!((after.lists - before.lists, after.allocations), (5, before.allocations));
        assert!(after.dispatches - before.dispatches > after.kernels - before.kernels);

        for step in 1..=7_i64 {
            eager.learn(&Model::noisy(&x, step.into())?, step.into())?;
        }
        assert_eq!(replayed.state.each_ref().map(values), eager.state.each_ref().map(values));
    }
    Ok(())
}

#[test]
fn only_the_launches_whose_buffers_changed_are_bound_again() -> Result<()> {
    let Some(rig) = Rig::new(&[]) else { return Ok(()) };
    let gpu = rig.open();
    let (x, y) = (noise(&gpu, &[100], 1)?, noise(&gpu, &[100], 2)?);
    let body = |[x]: [&Tensor; 1]| Ok([x.neg()?.exp()?.sqrt()?.log()?]);
    let (mut graph, _) = Recorder::new().passes([]).record([&x], body)?;
    let mut costs = |x| growth(&gpu, COSTS, || graph.run([x]).map(drop));
    costs(&x)?;
    assert_eq!([costs(&x)?, costs(&y)?, costs(&x)?], [[0, 0, 0], [0, 1, 0], [0, 0, 0]]);
    Ok(())
}

#[test]
fn trim_drops_a_graphs_bind_groups_and_keeps_its_plans() -> Result<()> {
    let Some(rig) = Rig::new(&[]) else { return Ok(()) };
    let gpu = rig.open();
    let (x, y) = (noise(&gpu, &[100], 1)?, gpu.zeros([100], DType::F32)?);
    // Both tensors outlive the trim, so only the loss of the group explains a new one.
    let (mut graph, []) = Recorder::new().record([&x], |[x]| y.add_(x).map(|()| []))?;
    graph.run([&x])?;
    gpu.trim();
    assert_eq!(growth(&gpu, COSTS, || graph.run([&x]).map(drop))?, [0, 1, 0]);
    assert_eq!(values(&y), values(&x.add(&x)?.add(&x)?));
    Ok(())
}

#[test]
fn a_call_is_planned_again_only_when_a_parameter_moves_its_operands() -> Result<()> {
    let Some(rig) = Rig::new(&[]) else { return Ok(()) };
    let gpu = rig.open();
    let (cache, x) = (gpu.zeros([4], DType::F32)?, gpu.ones([1], DType::F32)?);
    let mut starts = [0_i64, 1, 1, 3].into_iter();
    let next = move || Ok([starts.next().unwrap().into()]);
    let (mut graph, []) = Recorder::new().passes([]).record([&x], |[x]| {
        let x = x.neg()?;
        varying(["start"], next, |[at]| cache.slice_assign(&x, 0, at.to_f64() as i64, 1.0))?;
        Ok([])
    })?;
    let mut plans = || growth(&gpu, ["plans"], || graph.run([&x]).map(drop));
    assert_eq!([plans()?, plans()?, plans()?], [[2], [0], [1]]);
    assert_eq!(values(&cache), [-1.0, -2.0, 0.0, -1.0]);
    Ok(())
}
