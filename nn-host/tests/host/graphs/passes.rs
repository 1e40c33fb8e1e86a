//! What each of the general passes does to a graph.

use super::*;
use nn_backend_reference::Reference;
use nn_host::graph::Pass;
use nn_host::{Activation, Op, Out};
use nn_plugin_api::sdk::{self, Definition, Flags, Open, Plugin};

/// A plugin with programs, and no reduction of its own.
struct Programs;

impl Plugin for Programs {
    const NAME: &'static str = "programs";

    fn define(plugin: &mut Definition<Self>) {
        let rows = [Op::Pointwise, Op::PointwiseReduce];
        plugin.kernel(&rows, DType::F32, Flags::STRIDED, |_, call| Reference::run(call));
    }

    fn open(_: &Open) -> sdk::Result<Self> {
        Ok(Self)
    }
}

fn only(pass: Pass) -> Recorder {
    Recorder::new().passes([pass])
}

#[test]
fn unused_calls_and_outputs_are_dropped() {
    let graph = replayed(&only(Pass::Dead), &cpu(), [&[3, 4], &[4, 4]], |[x, w]| {
        x.exp()?.sum(0)?;
        let [dx, ..] = x.linear_backward(Some(x), Some(w), [Out::New; 3])?;
        Ok([dx.unwrap()])
    });
    assert_eq!(calls(graph.recorded()), ["exp", "sum", "linear_backward"]);
    assert!(graph.optimized().to_string().starts_with("t4:f32[3, 4] = linear_backward("));
    assert_eq!(graph.optimized().len(), 1);
}

#[test]
fn a_call_is_not_repeated_until_its_input_changes() {
    let graph = replayed(&only(Pass::Repeats), &cpu(), [&[5]], |[x]| {
        let twice = x.exp()?.add(&x.copy()?.exp()?)?;
        x.neg_()?;
        Ok([twice.add(&x.exp()?)?])
    });
    assert_eq!(calls(graph.optimized()), ["exp", "add", "neg", "exp", "add"]);
}

#[test]
fn equal_outputs_stay_apart() {
    let x = normal(&cpu(), &[3], 0);
    let body = |[x]: [&Tensor; 1]| Ok([x.exp()?, x.exp()?, x.copy()?]);
    let outputs = Recorder::new().record([&x], body).unwrap().0.run([&x]).unwrap();
    assert!(outputs.iter().all(Tensor::is_unique));
}

#[test]
fn zeros_that_slices_cover_are_not_filled() {
    for (parts, expected) in [(2, vec!["add"; 2]), (1, vec!["full", "add"])] {
        let graph = replayed(&only(Pass::Fills), &cpu(), [&[3, 2]], |[x]| {
            let y = x.backend().zeros([3, 4], DType::F32)?;
            (0..parts).try_for_each(|part| y.slice(1, 2 * part..2 * part + 2)?.add_(x))?;
            Ok([y])
        });
        assert_eq!(calls(graph.optimized()), expected);
    }
}

#[test]
fn constants_are_folded_once_for_all_graphs_of_a_recorder() {
    let backend = cpu();
    let w = normal(&backend, &[4, 4], 9);
    let recorder = only(Pass::Fold).constants([&w]);
    let record = |rows| {
        let before = backend.counters().operations.get(&Op::Tanh).map_or(0, |tanh| tanh.kernels);
        let graph =
            replayed(&recorder, &backend, [&[rows, 4]], |[x]| Ok([x.matmul(&w.tanh()?.neg()?)?]));
        assert_eq!(calls(graph.optimized()), ["matmul"]);
        (graph, backend.counters().operations[&Op::Tanh].kernels - before)
    };
    // The recording and the two eager runs have one each.
    let (first, second) = (record(2), record(3));
    assert_eq!([first.1, second.1], [4, 3]);
}

#[test]
fn a_chain_and_its_reduction_are_one_program() {
    let recorder = Recorder::new().passes([Pass::Rename, Pass::Fuse]);
    let graph = replayed(&recorder, &open::<Programs>(), [&[6, 4], &[4]], |[x, b]| {
        let y = x.add(b)?.sigmoid()?;
        y.mul_(2)?;
        let z = y.view([2, 3, 4])?.gt(1)?.where_cond(&x.view([2, 3, 4])?, -1)?;
        Ok([z.activation_backward(&z, Activation::Tanh)?.mean(1)?])
    });
    assert_eq!(calls(graph.optimized()), ["pointwise_reduce"]);
}

#[test]
fn a_cast_to_16_bits_still_rounds() {
    let backend = cpu();
    let x = backend.tensor(&[1.001_f32]).unwrap();
    let body = |[x]: [&Tensor; 1]| Ok([x.mul(1)?.cast(DType::Bf16)?.cast(DType::F32)?.sub(1)?]);
    let (mut graph, _) = Recorder::new().record([&x], body).unwrap();
    assert_eq!(values(&graph.run([&x]).unwrap()[0]), [0.0]);
}

#[test]
fn a_result_goes_where_it_would_be_copied() {
    let graph = replayed(&only(Pass::InPlace), &cpu(), [&[2, 2], &[2, 2]], |[x, y]| {
        y.copy_from(&x.matmul(x)?)?;
        Ok([])
    });
    assert_eq!(calls(graph.optimized()), ["matmul"]);
}

#[test]
fn temporaries_share_memory() {
    const BYTES: u64 = 4096;
    for (passes, buffers) in [(&[][..], 6), (&[Pass::Reuse], 2), (&[Pass::InPlace], 1)] {
        let backend = cpu();
        let chain = |[x]: [&Tensor; 1]| Ok([x.sin()?.cos()?.sin()?.cos()?.sin()?.cos()?]);
        let recorder = Recorder::new().passes(passes.iter().copied());
        let mut graph = replayed(&recorder, &backend, [&[1024]], chain);
        let x = normal(&backend, &[1024], 0);
        let allocations = backend.counters().allocations;
        backend.reset_peak_memory();
        graph.run([&x]).unwrap();
        assert_eq!(backend.memory().peak, (1 + buffers) * BYTES);
        assert_eq!(backend.memory().in_use, BYTES);
        assert_eq!(backend.counters().allocations, allocations);
    }
}

#[test]
fn every_kind_of_plugin_replays() {
    for backend in all() {
        replayed(&Recorder::new(), &backend, [&[2, 3], &[4, 3]], |[x, w]| {
            let y = x.linear(w, None, Activation::Relu)?.transpose()?.exp()?.mul(0.5)?;
            x.add_(1)?;
            Ok([y.softmax(0)?, y.cast(DType::F16)?.neg()?])
        });
    }
}

#[test]
fn the_parts_of_a_cat_are_written_in_their_places() {
    let graph = replayed(&only(Pass::Joins), &cpu(), [&[4, 3]], |[x]| {
        let rejoined = Tensor::cat([&x.slice(0, 1..2)?, &x.slice(0, 2..)?], 0)?;
        let inner = Tensor::cat([&rejoined.exp()?, &x.sin()?], 0)?;
        let columns = Tensor::cat([&x.neg()?, &x.cos()?], 1)?;
        Ok([Tensor::cat([&inner, x], 0)?, columns])
    });
    assert_eq!(calls(graph.optimized()), ["exp", "sin", "neg", "cos", "cat", "copy"]);
}

#[test]
fn products_that_share_a_weight_are_batched() {
    let recorder = Recorder::new().passes([Pass::Batch, Pass::Joins]);
    let graph = replayed(&recorder, &cpu(), [&[3, 2, 4], &[4, 4], &[4]], |[x, w, b]| {
        let [dw, db] = [w.zeros_like()?, b.zeros_like()?];
        let mut h = x.select(0, 0)?.neg()?;
        for step in (0..3).rev() {
            let x = x.select(0, step)?;
            let dy = x.linear(w, Some(b), Activation::Tanh)?.mul(&h)?;
            let outputs = [Out::New, Out::Accumulate(&dw, 1.0), Out::Accumulate(&db, 1.0)];
            h = dy.linear_backward(Some(&x), Some(w), outputs)?[0].clone().unwrap();
        }
        Ok([h, dw, db])
    });
    let count = |op| calls(graph.optimized()).into_iter().filter(|&name| name == op).count();
    // Three dx, and one dw with db. Only the forward rows, which come last to first, are copied.
    assert_eq!(["linear", "linear_backward", "cat"].map(count), [1, 4, 1]);
}

#[test]
fn a_stored_half_has_one_value() {
    let backend = cpu();
    let [sum, term] = [1.0, 0.001].map(|value| backend.full(1, value, DType::Bf16).unwrap());
    let kahan = |[sum, term]: [&Tensor; 2]| {
        let next = sum.add(term)?;
        let lost = term.sub(&next.sub(sum)?)?;
        Ok([next, lost, sum.add(term)?.cast(DType::F32)?.sub(1)?])
    };
    let (mut graph, eager) = only(Pass::Fuse).record([&sum, &term], kahan).unwrap();
    let replayed = graph.run([&sum, &term]).unwrap();
    for (replayed, eager) in replayed.iter().zip(&eager) {
        assert_eq!(replayed.to_string(), eager.to_string());
    }
}

#[test]
fn a_half_that_is_read_much_later_has_one_value() {
    let x = normal(&cpu(), &[64, 8], 1).cast(DType::Bf16).unwrap();
    let gaps = |[x]: [&Tensor; 1]| {
        let y = x.exp()?;
        Ok([y.max_keepdim(1)?.neg()?.neg()?.sub(&y)?.sqrt()?.mul(x)?])
    };
    let (mut graph, _) = Recorder::new().record([&x], gaps).unwrap();
    let least = graph.run([&x]).unwrap()[0].abs().unwrap().min(1).unwrap();
    assert_eq!(least.cast(DType::F32).unwrap().to_vec::<f32>().unwrap(), [0.0; 64]);
}

#[test]
fn a_fused_mean_does_not_overflow() {
    let x = open::<Programs>().full(4096, -1e36, DType::F32).unwrap();
    let (mut graph, [eager]) =
        only(Pass::Fuse).record([&x], |[x]| Ok([x.abs()?.mean(..)?])).unwrap();
    assert_eq!(calls(graph.optimized()), ["pointwise_reduce"]);
    assert_close(&graph.run([&x]).unwrap()[0], &eager);
}

#[test]
fn what_cpu_does_quicker_apart_is_not_fused() {
    let graph = replayed(&only(Pass::Fuse), &cpu(), [&[4, 4], &[4, 4]], |[a, b]| {
        let across = b.add(&a.transpose()?.exp()?)?;
        Ok([across, a.mul(b)?.sum(1)?])
    });
    assert_eq!(calls(graph.optimized()), ["exp", "add", "mul", "sum"]);
}

#[test]
fn constants_are_not_copied_where_there_is_no_room() {
    let options = nn_host::Options::new().memory_cap(5 << 19);
    let backend = nn_host::Registry::discover().open_with("cpu", &options).unwrap();
    let w = normal(&backend, &[512, 512], 9);
    let graph = replayed(&Recorder::new().constants([&w]), &backend, [&[1, 512]], |[x]| {
        let first = x.add(&w.sin()?.select(0, 0)?)?.softmax(1)?;
        Ok([first.add(&w.cos()?.select(0, 0)?)?])
    });
    assert!(calls(graph.optimized()).contains(&"sin"));
}

#[test]
fn a_value_is_computed_again_only_where_its_input_stays() {
    for (is_changed, count) in [(false, 2), (true, 1)] {
        let graph = replayed(&only(Pass::Recompute), &cpu(), [&[3]], |[x]| {
            let y = x.tanh()?;
            let z = y.neg()?.sin()?.cos()?;
            if is_changed { x } else { &z }.neg_()?;
            Ok([z.mul(x)?.mul(&y)?.add(x)?])
        });
        let names = calls(graph.optimized());
        assert_eq!(names.iter().filter(|&&name| name == "tanh").count(), count);
    }
}
