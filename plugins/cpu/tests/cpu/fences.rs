//! Operands that lie beside pages which no access survives.

use crate::{bytes, instruction_sets, open, whole};
use nn_host::params::{self as p, Adam, Attention, Conv2d, Linear, Packed};
use nn_host::{Activation, DType, Op, Options, PadMode, Result, ScatterReduction, Tensor};

/// A copy that starts just after, or ends just before, a page that no access survives.
fn fenced(tensor: &Tensor, at_end: bool) -> Result<Tensor> {
    /// A multiple of any system's page.
    const FENCE: usize = 64 << 10;
    let (dtype, bytes) = (tensor.dtype(), tensor.len() * tensor.dtype().size());
    let room = bytes.next_multiple_of(FENCE);
    let (kind, access) = (libc::MAP_PRIVATE | libc::MAP_ANON, libc::PROT_READ | libc::PROT_WRITE);
    // SAFETY: the tensor has no gaps, and lies in the open part of a new mapping that is never freed.
    let copy = unsafe {
        let whole =
            libc::mmap(std::ptr::null_mut(), room + 2 * FENCE, libc::PROT_NONE, kind, -1, 0);
        assert!(whole != libc::MAP_FAILED && libc::mprotect(whole.add(FENCE), room, access) == 0);
        let first = whole.add(FENCE + if at_end { room - bytes } else { 0 }).cast();
        tensor.backend().import(first, dtype, tensor.shape(), tensor.strides(), false, ())
    }?;
    copy.copy_from(tensor).map(|()| copy)
}

/// The pool rounds its blocks up, so nothing else notices a vector that is read past an operand.
#[test]
fn no_kernel_touches_memory_beside_its_operands() -> Result<()> {
    let conv = Conv2d::new().padding([1, 1]);
    let mut calls: Vec<(Op, Option<Packed>, Vec<Vec<usize>>)> = Vec::new();
    for [m, k, n] in [[1, 67, 35], [3, 9, 16], [35, 67, 1], [7, 5, 24], [13, 260, 67], [6, 1, 64]] {
        let linear = Some(Linear::new().activation(Activation::Gelu).into());
        calls.extend([
            (Op::Matmul, None, vec![vec![m, k], vec![k, n]]),
            (Op::Linear, linear, vec![vec![m, k], vec![n, k], vec![n], vec![m, n]]),
            (Op::LinearBackward, None, vec![vec![m, k], vec![n, k], vec![m, n]]),
            (Op::Mul, None, vec![vec![m, n], vec![n]]),
            (Op::Add, None, vec![vec![m, n]; 2]),
            (Op::Copy, None, vec![vec![k, n]]),
            (Op::AdamUpdate, Some(Adam::new(0.5).into()), vec![vec![m, n]; 4]),
        ]);
        let (q, keys) = (vec![1, 2, m, n], vec![1, 1, k, n]);
        let (causal, mask) = (Some(Attention::new().causal(true).into()), vec![m, k]);
        let inputs = vec![q.clone(), keys.clone(), keys];
        calls.push((Op::Attention, causal, [inputs.clone(), vec![mask]].concat()));
        calls.push((Op::AttentionBackward, causal, [inputs, vec![q]].concat()));
    }
    for (conv, [inputs, outputs], side) in [
        (conv, [17, 19], 15),
        (Conv2d::new(), [3, 5], 13),
        (conv.stride([2, 2]), [9, 16], 8),
        (conv.groups(35), [35, 35], 15),
    ] {
        let (x, w) = (vec![1, inputs, 15, 15], vec![outputs, inputs / conv.groups, 3, 3]);
        let y = vec![1, outputs, side, side];
        let forward = vec![x.clone(), w.clone(), vec![outputs], y.clone()];
        calls.push((Op::Conv2d, Some(conv.into()), forward));
        calls.push((Op::Conv2dBackward, Some(conv.into()), vec![x, w, y]));
    }
    for [m, n] in [[2, 301], [70, 35], [7, 6]] {
        let (x, image) = (vec![m, n], vec![2, n, m]);
        for axis in [0, 1] {
            let (along, list) = (Some(p::Axis::new(axis).into()), vec![x[axis as usize]]);
            let sum = p::Scatter::new(axis).reduce(ScatterReduction::Add);
            let mirror = p::Pad::new(axis, 1, 1).mode(PadMode::Reflect);
            calls.extend([
                (Op::Gather, along, vec![x.clone(); 2]),
                (Op::Scatter, Some(sum.into()), vec![x.clone(); 3]),
                (Op::IndexSelect, along, vec![x.clone(), list.clone()]),
                (Op::IndexAdd, along, vec![x.clone(), list, x.clone()]),
                (Op::Sort, Some(p::Sort::new(axis).into()), vec![x.clone()]),
                (Op::Topk, Some(p::Topk::new(2, axis).into()), vec![x.clone()]),
                (Op::Cumsum, along, vec![x.clone()]),
                (Op::Cumprod, along, vec![x.clone()]),
                (Op::Flip, Some(p::Flip::new([axis].into()).into()), vec![x.clone()]),
                (Op::Pad, Some(mirror.into()), vec![x.clone()]),
                (
                    Op::Rope,
                    Some(p::Rope::new().interleaved(axis == 1).into()),
                    vec![vec![m, 2 * n], vec![n], x.clone()],
                ),
            ]);
        }
        let pool = Some(p::AdaptivePool2d::new([3, 2]).into());
        let gradients = vec![image.clone(), image.clone(), vec![2, 1], vec![2, 1], vec![n]];
        calls.extend([
            (Op::RmsNorm, Some(p::RmsNorm::new(1e-5).into()), vec![x.clone(), vec![n]]),
            (Op::RmsNormBackward, None, vec![x.clone(), x, vec![m, 1], vec![n]]),
            (Op::GroupNorm, Some(p::GroupNorm::new(1).into()), vec![image, vec![n], vec![n]]),
            (Op::GroupNormBackward, Some(p::GroupNormBackward::new(1).into()), gradients),
            (Op::AdaptiveAvgPool2d, pool, vec![vec![1, n, m, 3]]),
            (Op::AdaptiveAvgPool2dBackward, pool, vec![vec![1, n, m, 3], vec![1, n, 3, 2]]),
        ]);
    }
    for isa in instruction_sets()? {
        let backend = open(Options::new().set("isa", &isa).threads(3))?;
        for ((op, params, shapes), variant) in
            calls.iter().flat_map(|call| (0..8).map(move |variant| (call, variant)))
        {
            let [at_end, turned, halves] = [1, 2, 4].map(|bit| variant & bit != 0);
            let input = |(index, shape): (usize, &Vec<usize>)| {
                let mut order: Vec<usize> = (0..shape.len()).collect();
                match (op, shape.len()) {
                    (Op::Conv2d | Op::Conv2dBackward, 4) if turned => {
                        order = if index == 1 { [2, 3, 1, 0] } else { [0, 2, 3, 1] }.into()
                    }
                    (Op::AdaptiveAvgPool2d | Op::AdaptiveAvgPool2dBackward, _) if turned => {
                        order = [0, 2, 3, 1].into()
                    }
                    (_, rank @ 2..) if turned => order.swap(rank - 2, rank - 1),
                    _ => {}
                }
                let dtype = if halves { DType::F16 } else { DType::F32 };
                let x = whole(&backend, shape, index as u64)?.abs()?;
                let x = match (op, index) {
                    // They name the first and the last entry of the shortest axis.
                    (Op::Gather | Op::Scatter | Op::IndexSelect | Op::IndexAdd, 1) => {
                        x.sign()?.cast(if halves { DType::I32 } else { DType::I64 })?
                    }
                    _ => x.cast(dtype)?,
                };
                x.copy_in_order(order)
            };
            let fence = |tensor: &Tensor| fenced(tensor, at_end);
            let inputs = shapes.iter().enumerate().map(input).collect::<Result<Vec<_>>>()?;
            let copies = inputs.iter().map(fence).collect::<Result<Vec<_>>>()?;
            let call =
                || params.iter().fold(backend.call(*op), |call, &params| call.params(params));
            let want: Vec<Tensor> = call().inputs(&inputs).run()?.into_iter().flatten().collect();
            let given =
                want.iter().filter(|_| !matches!(op, Op::AdamUpdate | Op::Scatter | Op::IndexAdd));
            let given = given.map(|y| fence(&y.zeros_like()?)).collect::<Result<Vec<_>>>()?;
            let got = call().inputs(&copies).outputs(&given).run()?;
            for (got, want) in got.iter().flatten().zip(&want) {
                assert!(
                    bytes(got) == bytes(want),
                    "{op} of {shapes:?} on {isa}, variant {variant}"
                );
            }
        }
    }
    Ok(())
}
