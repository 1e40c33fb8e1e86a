//! Activation checkpointing: a part of a model that saves nothing, and runs again in the backward pass.

use crate::graph::{self, Node};
use crate::mode::with_ad;
use crate::saved::Saved;
use crate::{Var, ad_enabled, ensure, error};
use nn_host::graph::is_recording;
use nn_host::{Result, Tensor};
use std::cell::RefCell;
use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

/// The seed and position of a random draw. Each replay fills it anew.
pub(crate) type Draw = Arc<Mutex<[u64; 2]>>;

/// One of the two runs of a part.
#[derive(Default)]
struct Run {
    is_second: bool,
    /// The first run adds to them, and the second takes them.
    draws: VecDeque<Draw>,
    /// A tensor for each storage that the first run has read.
    read: Vec<Tensor>,
}

thread_local! {
    static RUN: RefCell<Option<Run>> = const { RefCell::new(None) };
}

fn with_run<R>(body: impl FnOnce(&mut Run) -> R) -> Option<R> {
    RUN.try_with(|run| run.borrow_mut().as_mut().map(body)).ok()?
}

/// Whether these operations have run before, so that they must change no state.
pub(crate) fn is_repeating() -> bool {
    with_run(|run| run.is_second) == Some(true)
}

/// Where the next draw is to be kept, or, while [`is_repeating`], where it was.
pub(crate) fn next_draw() -> Option<Draw> {
    with_run(|run| {
        if run.is_second {
            return run.draws.pop_front();
        }
        run.draws.push_back(Draw::default());
        run.draws.back().cloned()
    })?
}

/// Notes what an operation reads, which must still be the same when it is repeated.
pub(crate) fn note_read(inputs: &[Option<&Var>], saved: &impl Saved) {
    with_run(|run| {
        let mut note = |tensor: &Tensor| {
            if !run.is_second && !run.read.iter().any(|known| known.shares_storage(tensor)) {
                run.read.push(tensor.clone());
            }
        };
        inputs.iter().flatten().for_each(|input| note(&input.value));
        saved.each(&mut note);
    });
}

impl Run {
    fn around(self, body: impl FnOnce() -> Result<Var>) -> Result<(Var, Self)> {
        struct Restore(Option<Run>);

        impl Drop for Restore {
            fn drop(&mut self) {
                RUN.set(self.0.take());
            }
        }

        let _restore = Restore(RUN.replace(Some(self)));
        Ok((with_ad(true, body)?, RUN.take().unwrap_or_default()))
    }
}

/// Activation checkpointing.
impl Var {
    /// Gives `part(self)`, but keeps nothing of what that computed on the way. The backward pass
    /// calls `part` again, so a model of many such parts holds the activations of only one.
    ///
    /// The gradients are the same, also of the parameters and other `Var`s that `part` has captured.
    /// Random draws are repeated, and a batch norm's statistics move once. Apart from that, `part`
    /// must do the same both times. Inside another such part, this just calls it.
    ///
    /// ```
    /// use nn_train::{Init, Var, layers::Linear};
    ///
    /// let init = Init::new(&nn_host::open("cpu")?, 0);
    /// let layers = [Linear::new(&init, 4, 4)?, Linear::new(&init, 4, 4)?];
    /// let mut x = Var::from(init.normal([2, 4], 1.0)?);
    /// // A clone of a layer shares its weights.
    /// for layer in layers.clone() {
    ///     x = x.recompute(move |x| layer.forward(x)?.gelu())?;
    /// }
    /// x.sum(..)?.backward()?;
    /// assert!(layers[0].weight.grad().is_some());
    /// # Ok::<(), nn_host::Error>(())
    /// ```
    #[doc(alias = "checkpoint")]
    pub fn recompute(&self, part: impl Fn(&Var) -> Result<Var> + Send + 'static) -> Result<Var> {
        if !ad_enabled() || with_run(|_| ()).is_some() {
            return part(self);
        }
        let start = Node::next_number();
        let (mut y, Run { draws, mut read, .. }) = Run::default().around(|| part(self))?;
        let Some(inner) = y.node.take_if(|node| !node.is_source(start)) else { return Ok(y) };
        y.rectified = None;
        let sources = graph::sources(inner, start)?;
        // What only this list still holds was made inside.
        read.retain(|tensor| !tensor.is_unique() && !tensor.shares_storage(&y.value));
        read.push(self.value.clone());

        let x = self.clone();
        let inputs = sources.iter().cloned().map(Some).collect();
        let node = Node::derived("recompute", &y.value, inputs, read, move |_, flow| {
            let start = Node::next_number();
            let second = Run { is_second: true, draws, read: Vec::new() };
            let (y, second) = second.around(|| part(&distinct(x)?))?;
            let differs =
                || error!(Invalid, "recompute: the part did something else the second time");
            ensure!(second.draws.is_empty() && flow.is_of(&y.value), Invalid, "{}", differs());
            let Some(root) = y.node.clone() else { return Ok(()) };
            drop(y);
            for (source, gradient) in graph::walk(&root, flow.upstream(), start)? {
                let input = sources.iter().position(|known| Arc::ptr_eq(known, &source));
                flow.add(input.ok_or_else(differs)?, || Ok(gradient))?;
            }
            Ok(())
        });
        Ok(Var { node: Some(node), ..y })
    }
}

/// A graph would see that the second run repeats the first, and keep the first one's results for it.
/// It does not see through a program.
fn distinct(x: Var) -> Result<Var> {
    if !is_recording() || !x.dtype().is_float() {
        return Ok(x);
    }
    let value = x.backend().pointwise("y0 = x0;").input(&x.value).tensor()?;
    Ok(Var { writes: Some(value.write_count()), value, ..x })
}
