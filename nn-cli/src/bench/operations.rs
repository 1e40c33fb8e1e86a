//! The `ops/` workloads: single operations at the sizes that models give them.

use super::data::Data;
use super::workloads::{Amount, Workload, product, unknown};
use nn_host::params::{Attention, Pad};
use nn_host::{DType, Out, Result, ScatterReduction, Tensor};

const VOCABULARY: usize = 50_000;
const GROUPS: usize = 32;
const POOLED: [usize; 2] = [6, 6];

/// The bytes of these tensors, each read or written once.
fn bytes(tensors: &[&Tensor]) -> Option<Amount> {
    let each = tensors.iter().map(|tensor| tensor.len() * tensor.dtype().size());
    Some(Amount::Bytes(each.sum::<usize>() as f64))
}

/// A workload whose result is about as large as its input.
fn mapping(x: Tensor, f: impl Fn(&Tensor) -> Result<Tensor> + 'static) -> Result<Workload> {
    Workload::new(bytes(&[&x, &x]), move || f(&x))
}

pub fn build(data: &Data, kind: &str) -> Result<Workload> {
    let (is_backward, kind) = kind.strip_prefix("backward/").map_or((false, kind), |of| (true, of));
    let indices = |shape: &[usize], bound| data.labels(shape, bound)?.cast(DType::I64);
    match kind {
        "topk" => {
            let logits = data.normal([1, VOCABULARY])?;
            Workload::new(None, move || logits.topk(50, -1, true))
        }
        "sort" => {
            let logits = data.normal([1, VOCABULARY])?;
            Workload::new(None, move || logits.sort(-1, true))
        }
        "cumsum" => mapping(data.normal([1, VOCABULARY])?.softmax(-1)?, |x| x.cumsum(-1)),
        "cumprod" => mapping(data.normal([4096, 192])?.add(4)?.sigmoid()?, |x| x.cumprod(-1)),
        "gather" => {
            let (x, at) = (data.normal([8, VOCABULARY])?, indices(&[8, VOCABULARY], VOCABULARY)?);
            Workload::new(bytes(&[&x, &at, &x]), move || x.gather(&at, 1))
        }
        "scatter" => {
            let (x, at) = (data.normal([8, VOCABULARY])?, indices(&[8, VOCABULARY], VOCABULARY)?);
            let target = x.zeros_like()?;
            Workload::new(bytes(&[&x, &at, &x]), move || {
                target.scatter(&at, &x, 1, ScatterReduction::None)
            })
        }
        "index_select" => {
            let beams = data.backend.tensor(&[2_i64, 0, 3, 1])?;
            mapping(data.normal([4, 12, 512, 64])?, move |cache| cache.index_select(&beams, 0))
        }
        "index_add" => {
            let (x, at) = (data.normal([4096, 768])?, indices(&[4096], 2048)?);
            let target = data.normal([2048, 768])?;
            Workload::new(bytes(&[&x, &target, &target]), move || target.index_add(&at, &x, 0))
        }
        "flip" => mapping(data.normal([16, 3, 224, 224])?, |x| x.flip(3)),
        "pad" => mapping(data.normal([8, 512, 512])?, |x| x.pad(Pad::new(2, 3, 0))),
        "rope" => {
            let (cos, sin) = (data.normal([512, 64])?, data.normal([512, 64])?);
            mapping(data.normal([1, 32, 512, 128])?, move |x| x.rope(&cos, &sin, false))
        }
        "hardswish" => mapping(data.normal([8, 16, 112, 112])?, Tensor::hardswish),
        "hardsigmoid" => mapping(data.normal([8, 16, 112, 112])?, Tensor::hardsigmoid),
        "rms_norm" => rms_norm(data, is_backward),
        "group_norm/nchw" => group_norm(data, [0, 1, 2, 3], is_backward),
        "group_norm/nhwc" => group_norm(data, [0, 2, 3, 1], is_backward),
        "adaptive_pool" => adaptive_pool(data, is_backward),
        "attention" => attention(data, is_backward),
        "decoding" => {
            let halves = |shape: [usize; 4]| data.normal(shape)?.cast(DType::F16);
            let q = halves([4, 32, 1, 128])?;
            let (k, v) = (halves([4, 8, 2048, 128])?, halves([4, 8, 2048, 128])?);
            Workload::new(bytes(&[&k, &v]), move || q.attention(&k, &v, None, Attention::new()))
        }
        "f16/matmul" => {
            let x = data.normal([2048, 2048])?.cast(DType::F16)?;
            Workload::new(Some(Amount::Flops(product(&[2, 2048, x.len()]))), move || x.matmul(&x))
        }
        "f16/add" => {
            let x = data.normal([4096, 4096])?.cast(DType::F16)?;
            let y = x.copy()?;
            Workload::new(bytes(&[&x; 3]), move || x.add(&y))
        }
        _ => Err(unknown()),
    }
}

fn attention(data: &Data, is_backward: bool) -> Result<Workload> {
    let shape @ [_, _, positions, _] = [4, 12, 512, 64];
    let (q, k, v) = (data.normal(shape)?, data.normal(shape)?, data.normal(shape)?);
    let causal = Attention::new().causal(true);
    // A query sees half of the keys.
    let flops = |products| Some(Amount::Flops(product(&[products, positions, q.len()])));
    if !is_backward {
        return Workload::new(flops(2), move || q.attention(&k, &v, None, causal));
    }
    let (dy, (y, lse)) = (data.normal(shape)?, q.attention(&k, &v, None, causal)?);
    Workload::new(flops(5), move || {
        q.attention_backward([&k, &v], &dy, None, Some([&y, &lse]), causal, [Out::New; 3])
    })
}

fn rms_norm(data: &Data, is_backward: bool) -> Result<Workload> {
    let (x, gamma) = (data.normal([512, 4096])?, data.normal(4096)?);
    if !is_backward {
        return mapping(x, move |x| Ok(x.rms_norm(Some(&gamma), 1e-5)?.0));
    }
    let (dy, (_, rstd)) = (data.normal(x.shape())?, x.rms_norm(Some(&gamma), 1e-5)?);
    Workload::new(bytes(&[&x; 3]), move || {
        x.rms_norm_backward(&dy, &rstd, Some(&gamma), [Out::New; 2])
    })
}

fn group_norm(data: &Data, order: [usize; 4], is_backward: bool) -> Result<Workload> {
    let image = || data.normal([8, 64, 64, 64])?.copy_in_order(order);
    let (x, gamma, beta) = (image()?, data.normal(64)?, data.normal(64)?);
    if !is_backward {
        return mapping(x, move |x| Ok(x.group_norm(Some(&gamma), Some(&beta), GROUPS, 1e-5)?.0));
    }
    let (dy, (_, mean, rstd)) = (image()?, x.group_norm(Some(&gamma), Some(&beta), GROUPS, 1e-5)?);
    Workload::new(bytes(&[&x; 3]), move || {
        x.group_norm_backward(&dy, [&mean, &rstd], Some(&gamma), GROUPS, [Out::New; 3])
    })
}

fn adaptive_pool(data: &Data, is_backward: bool) -> Result<Workload> {
    let (x, dy) = (data.image([4, 512, 32, 32])?, data.image([4, 512, POOLED[0], POOLED[1]])?);
    Workload::new(bytes(&[&x, &dy]), move || match is_backward {
        true => x.adaptive_avg_pool2d_backward(&dy, POOLED),
        false => x.adaptive_avg_pool2d(POOLED),
    })
}
