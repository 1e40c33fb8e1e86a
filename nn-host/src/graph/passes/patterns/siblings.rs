//! Products of one input with several constant weights, such as q, k and v, become one product.
//! `fold` joins the weights once, and each result is some columns of the joint one.

use super::matching::splice;
use super::moves::{Move, Moves};
use super::products::Product;
use crate::graph::ir::{Ir, Node, View};
use crate::graph::passes::fold;
use crate::graph::uses::Uses;
use crate::params::{Axis, Full};
use crate::{Activation, Op};
use nn_plugin_api::Layout;
use std::collections::HashMap;

/// Joining saves the cost of a call, which beside larger weights is not worth a copy of them. The
/// number of rows has no part in this, so that the graphs for all sizes share their weights.
const MOST_BYTES: usize = 16 << 20;

/// A product whose y is a matrix, and its position.
type Sibling = (usize, Product);

pub(in crate::graph::passes) fn run(ir: &mut Ir) {
    let Some(known) = fold::known(ir) else { return };
    let uses = Uses::of(ir);
    let mut moves = Moves::new(ir);
    let mut is_gone = vec![false; ir.nodes.len()];
    let mut added = Vec::new();
    for family in families(ir, &uses, &known).iter().filter(|family| family.len() > 1) {
        let buffers = ir.buffers.len();
        let joint = Joint::of(ir, family);
        let Some(joint) =
            joint.filter(|joint| joint.nodes.iter().all(|(_, node)| ir.is_native(node)))
        else {
            ir.buffers.truncate(buffers);
            continue;
        };
        family.iter().for_each(|&(at, _)| is_gone[at] = true);
        added.extend(joint.nodes);
        joint.moves.into_iter().for_each(|columns| moves.add(columns));
    }
    if added.is_empty() {
        return;
    }
    splice(ir, &is_gone, added);
    moves.apply(ir);
    // The weights of a later sibling may be computed, and are now needed earlier.
    ir.nodes.sort_by_cached_key(|node| node.writes().any(|y| known.get(y.buffer) != Some(&true)));
}

/// The products that could be joined, grouped by the values that they multiply.
fn families(ir: &Ir, uses: &Uses, known: &[bool]) -> Vec<Vec<Sibling>> {
    let mut families = Vec::<Vec<Sibling>>::new();
    let mut by_input = HashMap::<_, Vec<usize>>::new();
    for at in 0..ir.nodes.len() {
        let Some(product) = candidate(ir, uses, known, at) else { continue };
        let Product { x, w, .. } = product;
        let version = uses.writes(x.buffer).partition_point(|&write| write < at);
        let similar = by_input.entry((x.buffer, version, x.layout.offset(), w.dtype)).or_default();
        match similar.iter().find(|&&family| families[family][0].1.x.rows() == x.rows()) {
            Some(&family) => families[family].push((at, product)),
            None => {
                similar.push(families.len());
                families.push(vec![(at, product)]);
            }
        }
    }
    families
}

fn candidate(ir: &Ir, uses: &Uses, known: &[bool], at: usize) -> Option<Product> {
    let product = Product::of(&ir.nodes[at])?;
    let Product { x, w, bias, y, window: None, residual: None, pre: None, .. } = product else {
        return None;
    };
    let has_constant_weights = bias.iter().chain([&w]).all(|view| known[view.buffer]);
    if !has_constant_weights || known[x.buffer] || uses.definition(y.buffer) != Some(at) {
        return None;
    }
    let y = x.rows().and(y.rows())?;
    // Its readers must be able to step over the columns of the others.
    let &[rows, columns] = y.shape() else { return None };
    let apart = View { layout: Layout::new(y.shape(), &[columns + 1, 1], 0)?, ..y };
    let gains = rows > 0 && w.bytes() <= MOST_BYTES;
    (gains && Move { from: y, to: apart }.is_possible(ir, uses)).then_some(Product { y, ..product })
}

/// What takes the place of a family.
#[derive(Default)]
struct Joint {
    /// Each with the position that it goes to.
    nodes: Vec<(usize, Node)>,
    moves: Vec<Move>,
}

impl Joint {
    fn of(ir: &mut Ir, family: &[Sibling]) -> Option<Self> {
        let &(at, first) = family.first()?;
        let products = || family.iter().map(|(_, product)| product);
        let columns = products().map(|product| product.w.shape()[0]).sum();
        let dtype = first.y.dtype;
        let mut joint = Self::default();

        let order = first.w.layout.stride_order();
        let w =
            ir.temporary(first.w.dtype, Layout::ordered(&[columns, first.w.shape()[1]], &order)?);
        joint.nodes.push((at, cat(products().map(|product| product.w), w)));
        let mut bias = None;
        if products().any(|product| product.bias.is_some()) {
            let zero = ir.temporary(dtype, Layout::contiguous(&[1])?);
            let full = Node::new(Op::Full, vec![], vec![Some(zero.into())]);
            joint.nodes.push((at, full.with(Full::new([1].into(), 0.into()).dtype(dtype))));
            let part = |product: &Product| product.bias.or(zero.broadcast(&product.w.shape()[..1]));
            let parts = products().map(part).collect::<Option<Vec<_>>>()?;
            let all = ir.temporary(dtype, Layout::contiguous(&[columns])?);
            joint.nodes.push((at, cat(parts, all)));
            bias = Some(all);
        }
        let is_shared = products().all(|product| product.activation == first.activation);
        let activation = if is_shared { first.activation } else { Activation::Identity };
        let y = ir.temporary(dtype, Layout::contiguous(&[first.y.shape()[0], columns])?);
        // x keeps its shape, which is known to follow if x is another family's result.
        let shape = [first.x.shape().split_last()?.1, &[columns]].concat();
        let product = Product { w, bias, activation, y: y.reshape(&shape)?, ..first };
        joint.nodes.push((at, product.node()?));

        let mut start = 0;
        for &(at, own) in family {
            let part = y.slice(1, start, own.w.shape()[0])?;
            start += own.w.shape()[0];
            if own.activation == activation {
                joint.moves.push(Move { from: own.y, to: part });
            } else {
                let apart =
                    Node::new(own.activation.op(), vec![part.into()], vec![Some(own.y.into())]);
                joint.nodes.push((at, apart));
            }
        }
        Some(joint)
    }
}

fn cat(parts: impl IntoIterator<Item = View>, y: View) -> Node {
    let inputs = parts.into_iter().map(Into::into).collect();
    Node::new(Op::Cat, inputs, vec![Some(y.into())]).with(Axis::new(0))
}
