//! Products of a few rows that share a weight become one product, as in the steps of a recurrent
//! network. Alone, each reads all of the weight, or all of its gradient, for little arithmetic.
//!
//! The rows are brought together by `cat`, which the pass `joins` then removes where it can.

use super::Moves;
use crate::graph::ir::{Ir, Node, Operand, Role, Target, View};
use crate::graph::uses::Uses;
use crate::params::Axis;
use crate::{DType, Op};
use nn_plugin_api::Layout;
use nn_plugin_api::operands::{linear, linear_backward};
use std::collections::HashMap;

/// Enough rows for a product to run at full speed. More would only hold more memory.
const ROWS: usize = 256;
const MOST_MEMBERS: usize = 32;

/// A view as a matrix whose rows lie along its last axis.
fn matrix(view: &View) -> Option<View> {
    let (&width, leading) = view.shape().split_last()?;
    view.reshape(&[leading.iter().product(), width]).filter(|_| !view.layout.is_empty())
}

/// Nodes that can run as one, by position.
struct Batch {
    members: Vec<usize>,
    rows: usize,
}

/// One of the two kinds of product that are batched.
struct Kind {
    /// The buffer that a node shares with its batch, and its rows.
    shared: fn(&Uses, usize, &Node) -> Option<(usize, usize)>,
    /// Whether the node at a position can run together with a batch.
    can_join: fn(&Ir, &Uses, &[usize], usize) -> bool,
    merge: fn(&mut Ir, &[usize], &mut Edits) -> Option<()>,
}

/// What becomes of the graph once all batches are known.
struct Edits {
    /// The nodes that take the place of one.
    replaced: HashMap<usize, Vec<Node>>,
    moves: Moves,
}

pub(super) fn run(ir: &mut Ir) {
    for kind in [FORWARD, GRADIENTS] {
        let mut edits = Edits { replaced: HashMap::new(), moves: Moves::default() };
        for batch in batches(ir, &kind).iter().filter(|batch| batch.members.len() > 1) {
            (kind.merge)(ir, &batch.members, &mut edits);
        }
        ir.replace(edits.replaced);
        edits.moves.apply(ir);
    }
}

fn batches(ir: &Ir, kind: &Kind) -> Vec<Batch> {
    let uses = Uses::of(ir);
    let mut all = Vec::<Batch>::new();
    // By shared buffer, its latest batch.
    let mut open = HashMap::<usize, usize>::new();
    for (at, node) in ir.nodes.iter().enumerate().filter(|(_, node)| node.varies.is_empty()) {
        let Some((buffer, rows)) = (kind.shared)(&uses, at, node) else { continue };
        let suits = |batch: &&mut Batch| {
            batch.rows + rows <= ROWS
                && batch.members.len() < MOST_MEMBERS
                && (kind.can_join)(ir, &uses, &batch.members, at)
        };
        match open.get(&buffer).map(|&batch| &mut all[batch]).filter(suits) {
            Some(batch) => {
                batch.members.push(at);
                batch.rows += rows;
            }
            None => {
                open.insert(buffer, all.len());
                all.push(Batch { members: vec![at], rows });
            }
        }
    }
    all
}

fn new_matrix(ir: &mut Ir, dtype: DType, shape: [usize; 2]) -> Option<View> {
    let layout = Layout::contiguous(&shape)?;
    Some(View { buffer: ir.add(Role::Temporary, layout.len() * dtype.size()), dtype, layout })
}

/// The `cat` of the rows of one input of these nodes, and its result.
fn stack(ir: &mut Ir, members: &[usize], input: usize) -> Option<(Node, View)> {
    let parts = members.iter().map(|&at| matrix(ir.nodes[at].input(input)?));
    let parts: Vec<View> = parts.collect::<Option<_>>()?;
    let rows = parts.iter().map(|part| part.shape()[0]).sum();
    let all = new_matrix(ir, parts[0].dtype, [rows, parts[0].shape()[1]])?;
    let inputs = parts.into_iter().map(Operand::View).collect();
    Some((Node::new(Op::Cat, inputs, vec![Some(all.into())]).with(Axis::new(0)), all))
}

/// `linear` and `matmul`, whose inputs are all there when the first runs.
const FORWARD: Kind = Kind {
    shared: |uses, at, node| {
        use linear::{RESIDUAL, W, X, out};
        let is_plain = matches!(node.op, Op::Linear | Op::Matmul)
            && node.input(RESIDUAL).is_none()
            && node.output(out::PRE).is_none();
        let y = node.replaces(out::Y).filter(|_| is_plain)?;
        let is_value = uses.definition(y.buffer) == Some(at) && !uses.is_output(y.buffer);
        let w = node.input(W).filter(|w| w.layout.rank() == 2)?;
        let rows = matrix(node.input(X)?)?.shape()[0];
        (is_value && y.layout.is_contiguous()).then_some((w.buffer, rows))
    },
    can_join: |ir, uses, members, at| {
        use linear::{B, W, X};
        let (first, node) = (&ir.nodes[members[0]], &ir.nodes[at]);
        let [own, other] = [node, first].map(|node| {
            let words = node.params.as_ref().map(|params| params.words());
            (node.op, words, node.input(X).map(|x| x.dtype), node.input(W), node.input(B))
        });
        own == other && node.reads().all(|view| uses.is_unchanged(view.buffer, members[0]..at))
    },
    merge: |ir, members, edits| {
        use linear::{X, out};
        let (cat, x) = stack(ir, members, X)?;
        let mut product = ir.nodes[members[0]].clone();
        let first = product.output(out::Y)?.view;
        let y = new_matrix(ir, first.dtype, [x.shape()[0], *first.shape().last()?])?;
        product.inputs[X] = Operand::View(x);
        product.outputs[out::Y] = Some(y.into());
        if !ir.is_native(&cat) || !ir.is_native(&product) {
            return None;
        }
        let mut offset = 0;
        for &at in members {
            let own = ir.nodes[at].output(out::Y)?.view;
            edits.moves.add(own.buffer, y.buffer, offset);
            edits.replaced.insert(at, vec![]);
            offset += own.layout.len();
        }
        edits.replaced.insert(members[0], vec![cat, product]);
        Some(())
    },
};

/// The dw and db of `linear_backward`, which add up in one place and can wait for the last.
const GRADIENTS: Kind = Kind {
    shared: |_, _, node| {
        use linear_backward::{DY, X, out};
        let dw = node.output(out::DW).filter(|_| node.op == Op::LinearBackward)?.view;
        let is_apart = |y: &View| {
            let inputs = node.inputs.iter().filter_map(Operand::view);
            inputs.chain(node.writes()).filter(|view| view.buffer == y.buffer).count() == 1
        };
        let rows = matrix(node.input(X)?).and(matrix(node.input(DY)?))?.shape()[0];
        node.writes().all(is_apart).then_some((dw.buffer, rows))
    },
    can_join: |ir, uses, members, at| {
        use linear_backward::{DY, X, out};
        let previous = members[members.len() - 1];
        let adds_up =
            |output| match (ir.nodes[previous].output(output), ir.nodes[at].output(output)) {
                (Some(old), Some(new)) => {
                    new.view == old.view
                        && new.factor == 1.0
                        && uses.is_untouched(new.view.buffer, previous + 1..at)
                }
                (old, new) => old.is_none() && new.is_none(),
            };
        let stays = |&member: &usize| {
            let mut rows = [X, DY].into_iter().filter_map(|input| ir.nodes[member].input(input));
            rows.all(|view| uses.is_unchanged(view.buffer, member..at + 1))
        };
        adds_up(out::DW) && adds_up(out::DB) && members.iter().all(stays)
    },
    merge: |ir, members, edits| {
        use linear_backward::{DY, X, out};
        // A backward pass meets the steps last to first, and their rows lie first to last.
        let steps = Vec::from_iter(members.iter().rev().copied());
        let (cat_x, x) = stack(ir, &steps, X)?;
        let (cat_dy, dy) = stack(ir, &steps, DY)?;
        let first = |output| ir.nodes[members[0]].output(output).copied();
        let sums: Vec<Option<Target>> = vec![None, first(out::DW), first(out::DB)];
        let inputs = vec![Operand::View(x), Operand::Absent, Operand::View(dy)];
        let merged = [cat_x, cat_dy, Node::new(Op::LinearBackward, inputs, sums)];
        if !merged.iter().all(|node| ir.is_native(node)) {
            return None;
        }
        for &at in members {
            let mut rest = ir.nodes[at].clone();
            rest.inputs[X] = Operand::Absent;
            rest.outputs[out::DW..].fill(None);
            edits
                .replaced
                .insert(at, Vec::from_iter(rest.outputs[out::DX].is_some().then_some(rest)));
        }
        edits.replaced.get_mut(&steps[0])?.extend(merged);
        Some(())
    },
};
