//! A graph as text, and for Graphviz.

use super::*;
use nn_host::graph::{Pass, varying};
use nn_host::params::Random;
use nn_host::{Op, Out};

/// A graph with each kind of buffer, view, operand and parameter. `state` is `[2, 4]`.
fn varied(state: &Tensor) -> Graph {
    let backend = state.backend();
    let x = counting(backend, [2, 2]);
    let w = counting(backend, [2, 2]);
    let body = |[x]: [&Tensor; 1]| {
        let draw = |[_]: [_; 1]| backend.random(Random::new([2].into(), 7).offset(3));
        let noise = varying(["offset"], || Ok([3.into()]), draw)?;
        let y = x.matmul(&w.transpose()?)?.mul(0.5)?.add(&noise)?;
        let [_, dw, _] = y.linear_backward(Some(x), None, [Out::Skip, Out::New, Out::Skip])?;
        state.slice(1, 2..4)?.copy_from(&dw.unwrap())?;
        backend.call(Op::Mul).inputs([&y, &y]).output(Out::Accumulate(&y, 2.0)).run()?;
        Ok([y])
    };
    Recorder::new().constants([&w]).record([&x], body).unwrap().0
}

#[test]
fn the_text_has_a_line_for_each_call() {
    let graph = varied(&counting(&cpu(), [2, 4]));
    let expected = "\
t1:f32[2] = random(shape=[2], seed=7, offset~3)
t3:f32[2, 2] = matmul(in0:f32[2, 2], const2:f32[2, 2]{1, 2}+0)
t4:f32[2, 2] = mul(t3:f32[2, 2], 0.5)
t5:f32[2, 2] = add(t4:f32[2, 2], t1:f32[2])
_, t6:f32[2, 2] = linear_backward(in0:f32[2, 2], _, t5:f32[2, 2])
state7:f32[2, 2]{4, 1}+2 = copy(t6:f32[2, 2])
t5:f32[2, 2] (adding 2 * old) = mul(t5:f32[2, 2], t5:f32[2, 2])
return t5:f32[2, 2]";
    assert_eq!(graph.recorded().to_string(), expected);
}

#[test]
fn the_drawing_follows_each_value_from_its_last_writer() {
    let graph = varied(&counting(&cpu(), [2, 4]));
    let expected = r#"digraph {
  node [shape=box, fontname=Helvetica];
  edge [fontname=Helvetica, fontsize=10];
  call0 [label="random\nshape=[2]\nseed=7\noffset~3"];
  call1 [label="matmul"];
  in0 [shape=ellipse];
  in0 -> call1 [label=" f32[2, 2]", style=solid];
  const2 [shape=ellipse];
  const2 -> call1 [label=" f32[2, 2]", style=solid];
  call2 [label="mul\n0.5"];
  call1 -> call2 [label=" f32[2, 2]", style=solid];
  call3 [label="add"];
  call2 -> call3 [label=" f32[2, 2]", style=solid];
  call0 -> call3 [label=" f32[2]", style=solid];
  call4 [label="linear_backward"];
  in0 -> call4 [label=" f32[2, 2]", style=solid];
  call3 -> call4 [label=" f32[2, 2]", style=solid];
  call5 [label="copy"];
  call4 -> call5 [label=" f32[2, 2]", style=solid];
  state7 [shape=ellipse];
  state7 -> call5 [label=" f32[2, 2]", style=dashed];
  call6 [label="mul"];
  call3 -> call6 [label=" f32[2, 2]", style=solid];
  out0 [shape=ellipse, style=bold];
  call6 -> out0 [label=" f32[2, 2]", style=solid];
  new_state7 [label=state7, shape=ellipse, style=bold];
  call5 -> new_state7;
}
"#;
    assert_eq!(graph.recorded().dot(), expected);
}

#[test]
fn a_program_names_its_functions() {
    let fuses = Recorder::new().passes([Pass::Fuse]);
    let graph = replayed(&fuses, &cpu(), [&[64]], |[x]| Ok([x.exp()?.add(x)?.relu()?]));
    let (text, dot) = (graph.optimized().to_string(), graph.optimized().dot());
    assert!(text.contains(":f32[64] = pointwise<add exp relu>(in0:f32[64])\n"), "{text}");
    assert!(dot.contains(r#"call0 [label="pointwise<add exp relu>"];"#), "{dot}");
}

#[test]
fn both_forms_show_the_times_of_a_timed_run() {
    let x = counting(&open::<Queued>(), [3]);
    let (mut graph, _) = Recorder::new().record([&x], |[x]| Ok([x.neg()?])).unwrap();
    assert!(!graph.optimized().to_string().contains('#'));
    graph.time([&x]).unwrap();
    // The mock's clock gives each kernel 5 ns.
    let text = "t1:f32[3] = neg(in0:f32[3])  # 5.0ns\nreturn t1:f32[3]";
    assert_eq!(graph.optimized().to_string(), text);
    assert!(graph.optimized().dot().contains(r#"call0 [label="neg\n5.0ns"];"#));
    assert!(!graph.recorded().to_string().contains('#'));
}

#[test]
fn a_graph_with_no_calls_is_listed_too() {
    let x = counting(&cpu(), [3]);
    let (graph, _) = Recorder::new().record([&x], |[x]| Ok([x.slice(0, 1..)?])).unwrap();
    assert_eq!(graph.optimized().to_string(), "return in0:f32[2]{1}+1");
    assert!(graph.optimized().dot().contains("  in0 -> out0 ["));
    let (graph, []) = Recorder::new().record([&x], |_| Ok([])).unwrap();
    assert_eq!(graph.optimized().to_string(), "return");
}
