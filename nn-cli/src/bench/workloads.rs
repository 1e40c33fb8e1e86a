//! What is timed. The data is random f32, and every iteration allocates its outputs.

use super::data::Data;
use super::{operations, steps};
use nn_host::params::Conv2d;
use nn_host::{Backend, Error, ErrorKind, Out, Result};
use nn_train::{Replay, Var};
use serde::Serialize;
use std::cell::RefCell;
use std::rc::Rc;

/// A CPU runs this one only when it is asked for in full.
const GPU_ONLY: &str = "matmul/4096x4096x4096";

pub const NAMES: &[&str] = &[
    "matmul/64x64x64",
    "matmul/256x256x256",
    "matmul/1024x1024x1024",
    "matmul/2048x2048x2048",
    "matmul/128x784x256",
    "matmul/128x768x3072",
    "matmul/1x768x3072",
    GPU_ONLY,
    "conv/3x3",
    "conv/1x1",
    "conv/7x7",
    "conv/depthwise",
    "conv_backward/3x3",
    "conv_backward/1x1",
    "conv_backward/7x7",
    "conv_backward/depthwise",
    "memory/add",
    "memory/gelu_tanh",
    "memory/softmax",
    "memory/layer_norm",
    "memory/sum_axis0",
    "memory/transpose",
    "memory/pointwise",
    "ops/topk",
    "ops/sort",
    "ops/cumsum",
    "ops/cumprod",
    "ops/gather",
    "ops/scatter",
    "ops/index_select",
    "ops/index_add",
    "ops/flip",
    "ops/pad",
    "ops/rope",
    "ops/hardswish",
    "ops/hardsigmoid",
    "ops/rms_norm",
    "ops/group_norm/nchw",
    "ops/group_norm/nhwc",
    "ops/adaptive_pool",
    "ops/attention",
    "ops/decoding",
    "ops/f16/matmul",
    "ops/f16/add",
    "ops/backward/attention",
    "ops/backward/rms_norm",
    "ops/backward/group_norm/nchw",
    "ops/backward/group_norm/nhwc",
    "ops/backward/adaptive_pool",
    "derived/hardswish",
    "derived/leaky_relu",
    "step/mlp",
    "step/cnn",
    "step/gpt",
    "step/lstm",
    "replay/mlp",
    "replay/cnn",
    "replay/gpt",
    "replay/lstm",
    "record/1000",
    "record/10000",
    "call/add",
];

/// The sizes that replace a workload's own.
#[derive(Clone, Copy)]
pub struct Sizes {
    pub batch: Option<usize>,
    pub channels: Option<usize>,
}

/// The work of one iteration: the multiplications and additions of its products, or the bytes that
/// it must read and write.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Amount {
    Flops(f64),
    Bytes(f64),
}

pub struct Workload {
    pub iteration: Box<dyn FnMut() -> Result<()>>,
    pub amount: Option<Amount>,
    /// What the iteration runs its step through, if it is replayed.
    pub replay: Option<Rc<RefCell<Replay>>>,
}

impl Workload {
    pub fn new<T>(
        amount: Option<Amount>,
        mut work: impl FnMut() -> Result<T> + 'static,
    ) -> Result<Self> {
        Ok(Self { iteration: Box::new(move || work().map(drop)), amount, replay: None })
    }
}

fn matmul_sizes(name: &str) -> Option<[usize; 3]> {
    let sizes = name
        .strip_prefix("matmul/")?
        .split('x')
        .map(|size| size.parse().ok().filter(|&size| size > 0));
    sizes.collect::<Option<Vec<_>>>()?.try_into().ok()
}

/// Checks an argument.
pub fn prefix(text: &str) -> Result<String, &'static str> {
    match matmul_sizes(text).is_some() || NAMES.iter().any(|name| name.starts_with(text)) {
        true => Ok(text.into()),
        false => Err("no workload's name begins so. `nn bench --help` lists them."),
    }
}

/// The workloads that these prefixes ask for, each once, in the order asked.
pub fn select(prefixes: &[String], is_gpu: bool) -> Vec<String> {
    let mut chosen: Vec<String> = Vec::new();
    let everything = [String::new()];
    for prefix in if prefixes.is_empty() { &everything } else { prefixes } {
        let fits = |name: &&str| name.starts_with(prefix) && (is_gpu || *name != GPU_ONLY);
        let names = match matmul_sizes(prefix) {
            Some(_) => vec![prefix.as_str()],
            None => NAMES.iter().copied().filter(fits).collect(),
        };
        for name in names {
            if !chosen.iter().any(|old| old == name) {
                chosen.push(name.into());
            }
        }
    }
    chosen
}

pub fn product(factors: &[usize]) -> f64 {
    factors.iter().map(|&factor| factor as f64).product()
}

pub fn unknown() -> Error {
    Error::new(ErrorKind::NotFound, "there is no such workload")
}

pub fn build(name: &str, backend: &Backend, sizes: Sizes) -> Result<Workload> {
    let data = &Data::new(backend);
    match name.split_once('/').ok_or_else(unknown)? {
        ("matmul", _) => {
            let [m, k, n] = matmul_sizes(name).ok_or_else(unknown)?;
            let (a, b) = (data.normal([m, k])?, data.normal([k, n])?);
            Workload::new(Some(Amount::Flops(product(&[2, m, k, n]))), move || a.matmul(&b))
        }
        ("conv", kind) => convolution(data, kind, sizes, false),
        ("conv_backward", kind) => convolution(data, kind, sizes, true),
        ("memory", kind) => memory(data, kind, sizes),
        ("ops", kind) => operations::build(data, kind),
        ("derived", kind) => derived(data, kind, sizes),
        ("step", kind) => steps::build(data, kind, sizes, false),
        ("replay", kind) => steps::build(data, kind, sizes, true),
        ("record", calls) => steps::record(data, calls),
        ("call", "add") => {
            let a = data.normal(4)?;
            Workload::new(None, move || a.add(&a))
        }
        _ => Err(unknown()),
    }
}

fn convolution(data: &Data, kind: &str, sizes: Sizes, backward: bool) -> Result<Workload> {
    let batch = sizes.batch.unwrap_or(16);
    let outputs = sizes.channels.unwrap_or(if kind == "depthwise" { 128 } else { 64 });
    let (inputs, side, window, stride, groups) = match kind {
        "3x3" => (outputs, 56, 3, 1, 1),
        "1x1" => (4 * outputs, 56, 1, 1, 1),
        "7x7" => (3, 224, 7, 2, 1),
        "depthwise" => (outputs, 56, 3, 1, outputs),
        _ => return Err(unknown()),
    };
    let params = Conv2d::new().stride([stride; 2]).padding([window / 2; 2]).groups(groups);
    let x = data.image([batch, inputs, side, side])?;
    let w = data.normal([outputs, inputs / groups, window, window])?;
    let w = w.copy_in_order(data.backend.device().weight_order)?;
    let flops = product(&[2, batch, side / stride, side / stride, w.len()]);
    if !backward {
        return Workload::new(Some(Amount::Flops(flops)), move || x.conv2d(&w, None, params));
    }
    let dy = data.image([batch, outputs, side / stride, side / stride])?;
    Workload::new(Some(Amount::Flops(2.0 * flops)), move || {
        dy.conv2d_backward(Some(&x), Some(&w), params, [Out::New, Out::New, Out::Skip])
    })
}

fn memory(data: &Data, kind: &str, sizes: Sizes) -> Result<Workload> {
    let shape @ [rows, columns] = [sizes.batch.unwrap_or(4096), sizes.channels.unwrap_or(1024)];
    let passes = |count| Some(Amount::Bytes(product(&[count, rows, columns, size_of::<f32>()])));
    let x = data.normal(shape)?;
    match kind {
        "add" => {
            let y = data.normal(shape)?;
            Workload::new(passes(3), move || x.add(&y))
        }
        "gelu_tanh" => Workload::new(passes(2), move || x.gelu_tanh()),
        "softmax" => Workload::new(passes(2), move || x.softmax(-1)),
        "layer_norm" => {
            let (gamma, beta) = (data.normal(columns)?, data.normal(columns)?);
            Workload::new(passes(2), move || x.layer_norm(Some(&gamma), Some(&beta), 1e-5))
        }
        "sum_axis0" => Workload::new(passes(1), move || x.sum(0)),
        "transpose" => Workload::new(passes(2), move || x.transpose()?.contiguous()),
        "pointwise" => {
            let (y, z) = (data.normal(shape)?, data.normal(shape)?);
            Workload::new(passes(4), move || {
                let program = x.backend().pointwise("y0 = w0*x0*sigmoid(x1) + tanh(x2);");
                program.inputs([&x, &y, &z]).weight(0.5).tensor()
            })
        }
        _ => Err(unknown()),
    }
}

/// An activation that is written out as a program, with the backward pass that is derived from it.
fn derived(data: &Data, kind: &str, sizes: Sizes) -> Result<Workload> {
    let code = match kind {
        "hardswish" => "y0 = x0 * clamp(x0 + 3, 0, 6) / 6;",
        "leaky_relu" => "y0 = x0 > 0 ? x0 : 0.01 * x0;",
        _ => return Err(unknown()),
    };
    let shape = [sizes.batch.unwrap_or(4096), sizes.channels.unwrap_or(1024)];
    let (x, dy) = (Var::parameter(data.normal(shape)?)?, data.normal(shape)?);
    Workload::new(Some(Amount::Bytes(product(&[5, dy.len(), size_of::<f32>()]))), move || {
        Var::pointwise(code, [&x], &[])?.backward_with(&dy).map(|()| x.take_grad())
    })
}
