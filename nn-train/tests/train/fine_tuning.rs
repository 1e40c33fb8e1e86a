//! Freezing, groups, schedules and LoRA.

use crate::{assert_close, assert_fails, cpu, fast_backends, noise, parameter, values};
use nn_host::{Activation, BlockFormat, Result, Tensor};
use nn_train::layers::Linear;
use nn_train::{Checkpoint, Group, Init, Module, Optimizer, Replay, Schedule, Var};

fn paths(module: &impl Module) -> Vec<String> {
    module.parameters().into_iter().map(|(path, _)| path).collect()
}

fn named(names: &[&str]) -> Vec<(String, Var)> {
    let backend = cpu();
    names.iter().map(|&name| (name.into(), parameter(&backend, &[1.0]))).collect()
}

fn contents(module: &impl Module) -> Vec<f64> {
    module.state().iter().filter_map(|(_, state)| state.tensor()).flat_map(values).collect()
}

#[test]
fn patterns_match_whole_names_from_the_start() -> Result<()> {
    let layers =
        (0..11).map(|_| Linear::new(&Init::new(&cpu(), 0), 1, 1)).collect::<Result<Vec<_>>>()?;
    layers.freeze_matching("*")?;
    layers.unfreeze_matching("1")?;
    assert_eq!(paths(&layers), ["1.weight", "1.bias"]);
    layers.unfreeze_matching("1*")?;
    layers.freeze_matching("*.bias")?;
    assert_eq!(paths(&layers), ["1.weight", "10.weight"]);
    assert_fails(layers.freeze_matching("bias"), &["no parameter matches \"bias\"", "0.weight"]);
    assert_fails(Optimizer::adam(&layers, 0.1)?.group("2", Group::new()), &["group: no parameter"]);
    Ok(())
}

#[test]
fn a_frozen_parameter_stays_wherever_it_is_held_and_a_replay_notices() -> Result<()> {
    let model = named(&["a", "b"]);
    let (a, b) = (model[0].1.clone(), model[1].1.clone());
    let mut optimizer = Optimizer::sgd(&model, 1.0, 0.0)?.weight_decay(0.5);
    let (mut replay, x) = (Replay::new(), a.value().mul(2)?);
    let mut step = |optimizer: &mut Optimizer| {
        replay
            .run([&x], |[x]| optimizer.minimize(&a.add(&b)?.mul(x)?).map(|()| []))
            .map(|[]| contents(&model))
    };
    assert_eq!(step(&mut optimizer)?, [-1.5, -1.5]);
    model.freeze_matching("*.a")?;
    assert_eq!(step(&mut optimizer)?, [-1.5, -2.75]);
    let mut later = Optimizer::sgd(&model, 1.0, 0.0)?;
    model.unfreeze_matching("*.a")?;
    assert_eq!(step(&mut optimizer)?, [-2.75, -3.375]);
    assert_fails(later.minimize(&a.add(&b)?), &["\"0.a\" has a gradient", "was frozen"]);
    assert_eq!(contents(&model), [-2.75, -3.375]);
    Ok(())
}

#[test]
fn groups_have_their_own_settings_and_one_clip() -> Result<()> {
    type Make = fn(&Vec<(String, Var)>, f64, f64) -> Result<Optimizer>;
    for make in [Optimizer::sgd as Make, Optimizer::sgd_momentum] {
        let model = named(&["body", "head.weight", "head.bias"]);
        let mut optimizer = make(&model, 0.1, 0.0)?
            .weight_decay(1.0)
            .group("*.head", Group::new().lr_scale(3.0))?
            .group("*.bias", Group::new().weight_decay(0.0))?
            .clip_norm(3.5);
        let all = Var::cat(model.iter().map(|(_, var)| var), 0)?;
        optimizer.minimize(&all.mul(all.backend().tensor(&[2.0, 3.0, 6.0])?)?.sum(..)?)?;
        assert_close("grouped", &contents(&model), &[0.8, 1.0 - 0.3 * 2.5, 1.0 - 0.3 * 3.0], 1e-6);
    }
    let x = parameter(&cpu(), &[0.0]);
    let tied = Optimizer::sgd(&[&x, &x], 1.0, 0.0)?.group("1", Group::new().lr_scale(2.0));
    tied?.minimize(&x.sum(..)?)?;
    assert_eq!(contents(&x), [-2.0]);
    let refused = Optimizer::adam(&named(&["a"]), 0.1)?.group("*", Group::new().lr_scale(-1.0));
    assert_fails(refused, &["lr_scale"]);
    Ok(())
}

#[test]
fn schedules_have_their_shapes() -> Result<()> {
    let factors = |schedule: Schedule| [0, 1, 2, 4, 6, 9].map(|step| schedule.factor(step));
    assert_eq!(factors(Schedule::constant().warm_up(2)), [0.0, 0.5, 1.0, 1.0, 1.0, 1.0]);
    assert_eq!(factors(Schedule::linear(6).warm_up(2).floor(0.5)), [0.0, 0.5, 1.0, 0.75, 0.5, 0.5]);
    assert_close("cosine", &factors(Schedule::cosine(6))[2..], &[0.75, 0.25, 0.0, 0.0], 1e-12);
    assert_eq!(factors(Schedule::step(3, 0.5)), [1.0, 1.0, 1.0, 0.5, 0.25, 0.125]);
    for schedule in
        [Schedule::cosine(5).warm_up(5), Schedule::step(0, 0.5), Schedule::linear(2).floor(2.0)]
    {
        assert_fails(
            Optimizer::adam(&named(&["a"]), 0.1)?.schedule(schedule).step(),
            &["schedule"],
        );
    }
    Ok(())
}

#[test]
fn a_schedule_and_groups_hold_through_replays_and_a_checkpoint() -> Result<()> {
    type Make = fn(&Linear, f64, f64) -> Result<Optimizer>;
    let folder = nn_test_support::folder();
    let file = folder.path().join("run");
    for backend in fast_backends() {
        for make in [Optimizer::adamw as Make, Optimizer::sgd, Optimizer::sgd_nesterov] {
            let x = noise(&backend, [4, 3], 1);
            let run = |steps: std::ops::Range<u64>, is_replayed: bool| -> Result<Vec<f64>> {
                let model = Linear::new(&Init::new(&backend, 0), 3, 2)?;
                let schedule = Schedule::cosine(8).warm_up(3);
                let mut optimizer = make(&model, 0.1, 0.5)?
                    .group("bias", Group::new().lr_scale(2.0))?
                    .schedule(schedule.clone());
                let checkpoint =
                    Checkpoint::new().with("model", &model).with("optimizer", &optimizer);
                if steps.start > 0 {
                    checkpoint.load(&file)?;
                }
                let mut replay = Replay::new();
                for done in steps {
                    assert_eq!(optimizer.scheduled_lr(), 0.1 * schedule.factor(done));
                    let mut step = |[x]: [&Tensor; 1]| {
                        optimizer.minimize(&model.forward(&x.into())?.sin()?.sum(..)?).map(|()| [])
                    };
                    let [] = if is_replayed { replay.run([&x], step)? } else { step([&x])? };
                }
                checkpoint.save(&file).map(|()| contents(&model))
            };
            let eager = run(0..7, false)?;
            run(0..4, true)?;
            assert_close(backend.name(), &run(4..7, true)?, &eager, 1e-5);
        }
    }
    Ok(())
}

#[test]
fn lora_trains_only_its_adapter_and_merges_into_the_same_function() -> Result<()> {
    for backend in fast_backends() {
        for format in [None, Some(BlockFormat::Q8_0)] {
            let init = Init::new(&backend, 0);
            let mut layer = Linear::new(&init, 32, 6)?.activation(Activation::Tanh);
            if let Some(format) = format {
                layer.weight = layer.weight.quantize(format)?;
            }
            let [x, residual] = [32, 6].map(|width| Var::from(noise(&backend, [5, width], 1)));
            let apply = |layer: &Linear| layer.forward_residual(&x, &residual);
            let (base, before) = (layer.clone(), values(apply(&layer)?.value()));
            layer.add_lora(&init, 2, 4.0)?;
            assert_eq!(paths(&layer), ["lora.a", "lora.b"]);
            assert_close("at first", &values(apply(&layer)?.value()), &before, 1e-6);

            let mut optimizer = Optimizer::adam(&layer, 0.02)?;
            let loss = |layer: &Linear| apply(layer)?.pow(2)?.mean(..);
            (0..20).try_for_each(|_| optimizer.minimize(&loss(&layer)?))?;
            assert!(values(loss(&layer)?.value())[0] < 0.7 * values(loss(&base)?.value())[0]);
            assert_eq!(values(apply(&base)?.value()), before);

            // A quantized product may round its input, which the merged one does not.
            let (learned, tolerance) =
                (values(apply(&layer)?.value()), format.map_or(1e-5, |_| 5e-3));
            assert_fails(layer.add_lora(&init, 2, 4.0), &["has an adapter"]);
            layer.merge_lora()?;
            assert_eq!(layer.state().len(), 2);
            assert_close("merged", &values(apply(&layer)?.value()), &learned, tolerance);
            assert_fails(layer.add_lora(&Init::blank(&backend), 2, 4.0), &["Init::new"]);
        }
    }
    Ok(())
}
