//! The record of a computation, and the walk back through it.
//!
//! Nodes are numbered as they are made, so falling numbers are an order in which every node comes
//! after all that use it. Running a node consumes it, which frees what it saved.

use crate::flow::{Flow, is_owned, sum};
use crate::precision::in_dtype;
use crate::saved::{Saved, dims};
use crate::{ensure, error, no_grad};
use nn_host::graph::{effect, recording_id, require};
use nn_host::{Backend, DType, Dims, Result, Tensor};
use std::collections::{BTreeMap, HashSet};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// A value whose gradient is wanted. It does not hold the value.
pub(crate) struct Node {
    number: u64,
    name: &'static str,
    pub backend: Backend,
    pub shape: Dims,
    pub dtype: DType,
    role: Mutex<Role>,
    /// The latest recording that has met this parameter's gradient.
    recording: AtomicU64,
    /// How many failed steps have got as far as this parameter's update.
    spent: AtomicU64,
    /// The number of the loss scaler whose scale a parameter's gradient has, or 0.
    scaler: AtomicU64,
    /// Present in a parameter.
    freezing: Option<Freezing>,
}

#[derive(Default)]
struct Freezing {
    is_frozen: AtomicBool,
    /// The latest recording that has asked.
    recording: AtomicU64,
}

static NEXT: AtomicU64 = AtomicU64::new(0);

enum Role {
    /// A parameter, with its gradient so far.
    Leaf(Option<Tensor>),
    /// A result: its inputs, where their gradients are wanted, and how to find those.
    Derived(Vec<Option<Arc<Node>>>, Box<dyn Gradient>),
    /// A result that a backward pass has been through.
    Spent,
}

trait Gradient: Send {
    fn is_intact(&self) -> bool;
    fn run(self: Box<Self>, flow: &mut Flow) -> Result<()>;
}

struct Formula<S, F> {
    saved: S,
    writes: u64,
    body: F,
}

impl<S: Saved, F: FnOnce(S, &mut Flow) -> Result<()> + Send> Gradient for Formula<S, F> {
    fn is_intact(&self) -> bool {
        self.saved.writes() == self.writes
    }

    fn run(self: Box<Self>, flow: &mut Flow) -> Result<()> {
        (self.body)(self.saved, flow)
    }
}

impl Node {
    fn new(name: &'static str, value: &Tensor, role: Role) -> Arc<Self> {
        Arc::new(Self {
            number: NEXT.fetch_add(1, Ordering::Relaxed),
            name,
            backend: value.backend().clone(),
            shape: dims(value),
            dtype: value.dtype(),
            freezing: matches!(role, Role::Leaf(_)).then(Freezing::default),
            role: Mutex::new(role),
            recording: AtomicU64::new(u64::MAX),
            spent: AtomicU64::new(0),
            scaler: AtomicU64::new(0),
        })
    }

    pub fn leaf(value: &Tensor) -> Arc<Self> {
        Self::new("parameter", value, Role::Leaf(None))
    }

    pub fn derived<S: Saved>(
        name: &'static str,
        value: &Tensor,
        inputs: Vec<Option<Arc<Self>>>,
        saved: S,
        body: impl FnOnce(S, &mut Flow) -> Result<()> + Send + 'static,
    ) -> Arc<Self> {
        let formula = Formula { writes: saved.writes(), saved, body };
        Self::new(name, value, Role::Derived(inputs, Box::new(formula)))
    }

    pub fn name(&self) -> &'static str {
        self.name
    }

    /// No node that exists has a number as high.
    pub fn next_number() -> u64 {
        NEXT.load(Ordering::Relaxed)
    }

    /// Whether a walk through the nodes from the number `start` on ends here.
    pub fn is_source(&self, start: u64) -> bool {
        self.number < start || self.freezing.is_some()
    }

    /// Whether it is a frozen parameter. A graph that has asked is stale once the answer changes.
    pub fn is_frozen(self: &Arc<Self>) -> bool {
        let Some(freezing) = &self.freezing else { return false };
        let is_frozen = freezing.is_frozen.load(Ordering::Relaxed);
        if recording_id().is_some_and(|id| freezing.recording.swap(id, Ordering::Relaxed) != id) {
            let node = Arc::downgrade(self);
            require(move || {
                ensure!(
                    node.upgrade().is_none_or(|node| node.is_frozen() == is_frozen),
                    Stale,
                    "replay: a parameter was frozen or unfrozen. Record again."
                );
                Ok(())
            });
        }
        is_frozen
    }

    /// Freezes or unfreezes a parameter. A frozen one has no gradient.
    pub fn set_frozen(self: &Arc<Self>, is_frozen: bool) {
        self.freezing.iter().for_each(|own| own.is_frozen.store(is_frozen, Ordering::Relaxed));
        self.with_gradient(|gradient| gradient.take_if(|_| is_frozen));
    }

    fn role(&self) -> MutexGuard<'_, Role> {
        self.role.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Which tensor is a gradient is known only to the host, so a replay must begin with none.
    fn require_no_gradient(self: &Arc<Self>) {
        let node = Arc::downgrade(self);
        require(move || {
            ensure!(
                node.upgrade().is_none_or(|node| !matches!(*node.role(), Role::Leaf(Some(_)))),
                Stale,
                "a parameter has a gradient from before the step, which a replay would miss. Put all \
                 the backward passes and the optimizer's step into one step, or call zero_grad first."
            );
            Ok(())
        });
    }

    /// A recorded backward pass replaces the gradient before its kernels run, and those can still fail.
    fn restore_on_failure(self: &Arc<Self>) {
        let node = Arc::downgrade(self);
        effect(move || {
            let spent = |node: &Self| node.spent.load(Ordering::Relaxed);
            let before = node.upgrade().and_then(|node| {
                node.with_gradient(|own| own.clone().map(|gradient| (gradient, spent(&node))))?
            });
            let node = node.clone();
            move || {
                let Some(node) = node.upgrade() else { return };
                let unspent = before.filter(|&(_, count)| count == spent(&node));
                node.with_gradient(|own| *own = unspent.map(|(gradient, _)| gradient));
            }
        });
    }

    /// Keeps a failed step from restoring a gradient that its update has used.
    pub fn note_spent(&self) {
        self.spent.fetch_add(1, Ordering::Relaxed);
    }

    /// Lends a parameter's gradient to `body`. Other nodes have none.
    pub fn with_gradient<R>(
        self: &Arc<Self>,
        body: impl FnOnce(&mut Option<Tensor>) -> R,
    ) -> Option<R> {
        if recording_id().is_some_and(|id| self.recording.swap(id, Ordering::Relaxed) != id) {
            self.require_no_gradient();
            self.restore_on_failure();
        }
        match &mut *self.role() {
            Role::Leaf(gradient) => Some(body(gradient)),
            _ => None,
        }
    }

    /// Whether a parameter's gradient, if it has one, has this scaler's scale.
    pub fn is_scaled_by(&self, scaler: u64) -> bool {
        self.scaler.load(Ordering::Relaxed) == scaler
    }

    fn check(&self, role: &Role) -> Result<()> {
        let name = self.name;
        match role {
            Role::Leaf(_) => {}
            Role::Derived(_, gradient) => ensure!(
                gradient.is_intact(),
                Invalid,
                "backward: a tensor that {name} saved for its gradient has since been changed in \
                 place. Change a copy, or call backward first."
            ),
            Role::Spent => {
                return Err(error!(
                    Invalid,
                    "backward: an earlier pass has been through {name} and freed what it saved. \
                     Add the losses and call backward once, or compute the shared value again. \
                     Detach it only if no gradient should pass through it."
                ));
            }
        }
        Ok(())
    }
}

/// A long chain would overflow the stack if each node dropped the next.
impl Drop for Node {
    fn drop(&mut self) {
        let inputs = |node: &mut Self| {
            let role = node.role.get_mut().unwrap_or_else(PoisonError::into_inner);
            // The formula goes first, as it may hold the inputs too.
            match std::mem::replace(role, Role::Spent) {
                Role::Derived(inputs, _) => inputs,
                _ => Vec::new(),
            }
        };
        let mut stack = inputs(self);
        while let Some(input) = stack.pop() {
            if let Some(mut node) = input.and_then(Arc::into_inner) {
                stack.append(&mut inputs(&mut node));
            }
        }
    }
}

/// Visits each node that leads to the root, but not what leads to a [source](Node::is_source).
fn visit(
    root: &Arc<Node>,
    start: u64,
    mut each: impl FnMut(&Arc<Node>, &Role) -> Result<()>,
) -> Result<()> {
    let (mut stack, mut seen) = (vec![root.clone()], HashSet::new());
    while let Some(node) = stack.pop() {
        let role = node.role();
        each(&node, &role)?;
        if let (Role::Derived(inputs, _), false) = (&*role, node.is_source(start)) {
            stack.extend(inputs.iter().flatten().filter(|node| seen.insert(node.number)).cloned());
        }
    }
    Ok(())
}

/// Lets go of a record, and gives the nodes at which a [`walk`] through it would end.
pub(crate) fn sources(root: Arc<Node>, start: u64) -> Result<Vec<Arc<Node>>> {
    let mut found = Vec::new();
    visit(&root, start, |node, _| {
        found.extend(node.is_source(start).then(|| node.clone()));
        Ok(())
    })?;
    Ok(found)
}

/// Adds the root's gradient to each parameter's. A `seed` of `None` stands for ones.
/// `scaler` is the number of the loss scaler whose scale the seed is, or 0.
pub(crate) fn backward(root: &Arc<Node>, seed: Option<Tensor>, scaler: u64) -> Result<()> {
    // What would stop the pass is found before it has changed anything.
    visit(root, 0, |node, role| {
        ensure!(
            !matches!(role, Role::Leaf(Some(_))) || node.is_scaled_by(scaler),
            Invalid,
            "backward: a parameter has a gradient with another loss scale. In mixed precision, make \
             all of a step's passes with one optimizer's backward, or call zero_grad between them."
        );
        node.check(role)
    })?;
    for (leaf, gradient) in walk(root, seed, 0)?.into_iter().filter(|(leaf, _)| !leaf.is_frozen()) {
        let store = |kept: &mut Option<Tensor>| -> Result<()> {
            let total = in_dtype(sum(kept.clone(), gradient)?, leaf.dtype)?;
            *kept = Some(if is_owned(&total) { total } else { total.copy()? });
            leaf.scaler.store(scaler, Ordering::Relaxed);
            Ok(())
        };
        leaf.with_gradient(store).unwrap_or(Ok(()))?;
    }
    Ok(())
}

/// Runs the nodes from the number `start` on, and gives the gradients of their sources.
pub(crate) fn walk(
    root: &Arc<Node>,
    seed: Option<Tensor>,
    start: u64,
) -> Result<Vec<(Arc<Node>, Tensor)>> {
    let mut pending = BTreeMap::from([(root.number, (root.clone(), seed))]);
    let mut sources = Vec::new();
    while let Some((_, (node, upstream))) = pending.pop_last() {
        let mut role = node.role();
        node.check(&role)?;
        if node.is_source(start) {
            sources.push((node.clone(), Flow::new(&node, upstream, Vec::new()).dy()?));
        } else if let Role::Derived(inputs, gradient) = std::mem::replace(&mut *role, Role::Spent) {
            drop(role);
            let mut so_far =
                |input: Arc<Node>| pending.remove(&input.number).unwrap_or((input, None));
            let slots = inputs.into_iter().map(|input| input.map(&mut so_far)).collect();
            let mut flow = Flow::new(&node, upstream, slots);
            no_grad(|| gradient.run(&mut flow))?;
            for (input, gradient) in flow.finish() {
                // An input that was given twice comes back twice.
                let twin = pending.remove(&input.number).and_then(|(_, gradient)| gradient);
                pending.insert(input.number, (input, Some(sum(twin, gradient)?)));
            }
        }
    }
    Ok(sources)
}
