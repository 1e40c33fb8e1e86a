//! A tensor that `full` has filled is read as a number, in the parts that nothing has written since.
//!
//! The gradient of a slice starts as zeros, and each slice adds to its own part. Those sums then
//! read nothing, and once the parts cover the tensor, it need not be filled at all.

use crate::graph::ir::{Ir, Node, Operand, View};
use crate::graph::uses::Uses;
use crate::params::Full;
use crate::{Op, Scalar};
use nn_plugin_api::operands::add::{A, B, out};
use nn_plugin_api::{Layout, abi};

/// A tensor that is written in more parts is no longer followed.
const MOST_PARTS: usize = 256;

/// A temporary that holds one value, apart from some parts.
struct Fill {
    /// The node that filled it.
    at: usize,
    value: Scalar,
    /// What has been written since. No two have an element in common.
    parts: Vec<Layout>,
    /// The number of elements outside those.
    left: usize,
    /// Whether anything has read the filling itself.
    is_read: bool,
}

impl Fill {
    fn holds(&self, view: &View) -> bool {
        self.parts.iter().all(|part| are_disjoint(part, &view.layout))
    }
}

pub(super) fn run(ir: &mut Ir) {
    let uses = Uses::of(ir);
    let mut fills: Vec<Option<Fill>> = ir.buffers.iter().map(|_| None).collect();
    let mut is_gone = vec![false; ir.nodes.len()];
    let mut nodes = std::mem::take(&mut ir.nodes);
    for (at, node) in nodes.iter_mut().enumerate() {
        let value =
            |view: &View| Some(fills[view.buffer].as_ref().filter(|f| f.holds(view))?.value);
        use_number(ir, node, value);
        for target in node.outputs.iter_mut().flatten().filter(|target| target.factor.is_finite()) {
            if value(&target.view).is_some_and(|value| value.to_f64() == 0.0) {
                target.factor = 0.0;
            }
        }
        for view in node.reads() {
            if let Some(fill) = &mut fills[view.buffer] {
                fill.is_read |= !fill.parts.iter().any(|part| part.same_elements(&view.layout));
            }
        }
        for view in node.writes() {
            let Some(mut fill) = fills[view.buffer].take() else { continue };
            if fill.holds(view) && fill.parts.len() < MOST_PARTS {
                fill.parts.push(view.layout);
                fill.left -= view.layout.len();
            } else if !fill.parts.iter().any(|part| part.same_elements(&view.layout)) {
                continue;
            }
            is_gone[fill.at] = fill.left == 0 && !fill.is_read;
            fills[view.buffer] = (fill.left > 0).then_some(fill);
        }
        if let Some((view, value)) =
            filled(node).filter(|(view, _)| uses.birth(view.buffer) == Some(at))
        {
            let left = view.layout.len();
            fills[view.buffer] = Some(Fill { at, value, parts: vec![], left, is_read: false });
        }
    }
    ir.nodes = nodes;
    ir.remove(&is_gone);
}

/// The output of a `full`, and the value that it holds.
fn filled(node: &Node) -> Option<(View, Scalar)> {
    let Full { value, dtype, .. } = node.params()?;
    Some((*node.replaces(out::Y)?, super::stored(value, dtype)?))
}

/// Puts a number in the place of one input of a binary function.
fn use_number(ir: &Ir, node: &mut Node, value: impl Fn(&View) -> Option<Scalar>) {
    if !Op::BINARY.contains(&node.op) {
        return;
    }
    for (own, other) in [(A, B), (B, A)] {
        let found = || {
            let number = value(node.input(own)?)?;
            // The other input alone now gives the shape.
            Some((number, node.input(other)?.broadcast(node.output(out::Y)?.view.shape())?))
        };
        if let Some((number, tensor)) = found()
            && ir.has_flag(node.op, tensor.dtype, abi::NN_ROW_SCALARS)
        {
            node.inputs[own] = Operand::Scalar(number);
            node.inputs[other] = Operand::View(tensor);
        }
    }
}

/// Whether two layouts surely have no element in common.
fn are_disjoint(a: &Layout, b: &Layout) -> bool {
    // Each view as the stretch that it covers within a period.
    let stretch = |layout: &Layout, period: usize| {
        let inner = layout.axes().filter(|&(len, stride)| len > 1 && stride % period != 0);
        let start = layout.offset() % period;
        start..start + 1 + inner.map(|(len, stride)| (len - 1) * stride).sum::<usize>()
    };
    let strides = a.axes().chain(b.axes()).filter(|&(len, stride)| len > 1 && stride > 0);
    let mut periods = std::iter::once(usize::MAX).chain(strides.map(|(_, stride)| stride));
    a.is_empty()
        || b.is_empty()
        || periods.any(|period| {
            let (a, b) = (stretch(a, period), stretch(b, period));
            a.end.max(b.end) <= period && (a.end <= b.start || b.end <= a.start)
        })
}

#[test]
fn disjoint_layouts_have_no_element_in_common() {
    let whole = Layout::contiguous(&[3, 4, 4]).unwrap();
    let ranges = [(0, 1, 1), (1, 2, 1), (0, 2, 2), (1, 1, 1), (2, 1, 1), (0, 3, 1)];
    let cut = |layouts: Vec<Layout>, axis| {
        let cuts = |layout: Layout| ranges.map(|(at, len, step)| layout.slice(axis, at, len, step));
        Vec::from_iter(layouts.into_iter().flat_map(cuts).flatten())
    };
    let layouts = (0..3).fold(vec![whole], cut);
    let elements =
        |layout: &Layout| layout.offsets().fold(0_u64, |set, at| set | 1 << (at + layout.offset()));
    for (a, b) in layouts.iter().flat_map(|a| layouts.iter().map(move |b| (a, b))) {
        assert!(!are_disjoint(a, b) || elements(a) & elements(b) == 0, "{a:?} and {b:?}");
    }
    for axis in 0..3 {
        let [a, b] = [0, 1].map(|at| whole.slice(axis, at, 1, 1).unwrap());
        assert!(are_disjoint(&a, &b));
    }
}
