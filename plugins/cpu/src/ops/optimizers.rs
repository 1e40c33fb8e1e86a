//! Parameter updates, in one pass in the order of the parameter's memory.

use crate::simd::{Real, Select, SimdBase, SimdFloat, simd};
use crate::staging::{Input, Output, Rows};
use crate::work::Work;
use nn_plugin_api::operands;
use nn_plugin_api::params::{Adam, Sgd};
use nn_plugin_api::sdk::Result;

/// The gradient and the `N` operands that are updated, where each element counts as a row.
fn elements<'a, T: Real, const N: usize>(work: &'a Work, cost: usize) -> Result<Rows<'a, T, 1, N>> {
    use operands::sgd_update::{G, out};
    let layout = work.call.output(out::P)?.layout();
    let order = layout.stride_order();
    let mut state = std::array::from_fn(|_| Output::absent(work));
    for (index, output) in state.iter_mut().enumerate() {
        *output = Output::new(work, index)?.ordered(&order);
    }
    let shape = order.map(|axis| layout.shape()[axis]);
    Rows::new(work, shape, cost, [Input::new(work, G).ordered(&order)], state)
}

pub fn sgd_update<T: Real>(work: &Work) -> Result<()> {
    let (Sgd { lr, momentum, scale, .. }, isa) = (work.call.params()?, work.isa);
    let (momentum, rate) = (T::of(momentum), T::of(-lr * scale));
    elements::<T, 2>(work, 5)?.run(|_, [g], [p, v]| {
        simd!(isa, T, |l| l.each(
            g.len(),
            #[inline(always)]
            |at| {
                let velocity = at.load(g).mul_add(rate, at.load(v) * momentum);
                at.store(v, velocity);
                at.store(p, at.load(p) + velocity);
            }
        ));
    });
    Ok(())
}

pub fn adam_update<T: Real>(work: &Work) -> Result<()> {
    let (Adam { rate, beta1, beta2, eps, scale, decay, v_scale, l2, .. }, isa) =
        (work.call.params()?, work.isa);
    let [rate, keep1, take1, keep2, take2, eps, scale, decay, v_scale, l2] =
        [-rate, beta1, 1.0 - beta1, beta2, 1.0 - beta2, eps, scale, decay, v_scale, l2].map(T::of);
    elements::<T, 3>(work, 7)?.run(|_, [g], [p, m, v]| {
        simd!(isa, T, |l| l.each(
            g.len(),
            #[inline(always)]
            move |at| {
                let old = at.load(p);
                let h = old.mul_add(l2, at.load(g) * scale);
                let (first, second) = (
                    h.mul_add(take1, at.load(m) * keep1),
                    (h * take2).mul_add(h, at.load(v) * keep2),
                );
                // The moments of a dead unit decay for ever, and subnormal numbers are slow.
                let (tiny, zero) = (l.splat(T::MIN_POSITIVE), l.constant(0.0));
                at.store(m, first.abs().simd_lt(tiny).select(zero, first));
                at.store(v, second.abs().simd_lt(tiny).select(zero, second));
                at.store(p, (first / ((second * v_scale).sqrt() + eps)).mul_add(rate, old * decay));
            }
        ));
    });
    Ok(())
}
