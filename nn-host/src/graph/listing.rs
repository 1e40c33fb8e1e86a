//! A graph's calls as text, and in the language of Graphviz.

use super::ir::{Ir, Node, Operand, Role, Target, View};
use crate::Scalar;
use crate::call::Compiled;
use nn_plugin_api::program::Code;
use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::Duration;

/// The calls of a graph. It prints as one line for each:
///
/// ```text
/// t2:f32[32, 10] = linear(in0:f32[32, 64], state1:f32[10, 64]; activation="relu")  # 12.4µs
/// ```
///
/// A name says whether a buffer is an input (`in`), a tensor from before the recording (`state`), a
/// constant (`const`) or the graph's own (`t`). A view that is not all of its buffer in row-major
/// order shows its strides and its offset, as in `t2:f32[32, 5]{10, 1}+5`. A parameter that varies
/// is marked with `~`, an absent operand is `_`, and a program lists its functions, as in
/// `pointwise<add relu>`.
#[derive(Clone, Copy)]
pub struct Listing<'a> {
    ir: &'a Ir,
    times: &'a [Duration],
}

impl<'a> Listing<'a> {
    pub(super) fn new(ir: &'a Ir, times: &'a [Duration]) -> Self {
        Self { ir, times }
    }

    /// The number of calls.
    pub fn len(&self) -> usize {
        self.ir.nodes.len()
    }

    /// Whether there is no call.
    pub fn is_empty(&self) -> bool {
        self.ir.nodes.is_empty()
    }

    /// The name of each call's operation, with its time if the graph was timed.
    #[doc(hidden)]
    pub fn calls(&self) -> impl Iterator<Item = (&'static str, Option<Duration>)> + use<'a> {
        let times = self.times;
        self.ir.nodes.iter().enumerate().map(|(at, node)| (node.name(), times.get(at).copied()))
    }

    /// The graph for Graphviz: `dot -Tsvg graph.dot`.
    ///
    /// A box is a call, and an ellipse is a tensor of the caller's or a constant. An arrow leads to
    /// each call from the last writer of each buffer that it reads, and a dashed one from that of a
    /// buffer that it changes in part. The tensors that a run leaves changed are bold.
    pub fn dot(&self) -> String {
        fmt::from_fn(|f| self.write_dot(f)).to_string()
    }

    fn write_dot(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(f, "digraph {{")?;
        writeln!(f, "  node [shape=box, fontname=Helvetica];")?;
        writeln!(f, "  edge [fontname=Helvetica, fontsize=10];")?;
        let mut drawing = Drawing { listing: self, sources: BTreeMap::new(), f };
        for (at, node) in self.ir.nodes.iter().enumerate() {
            drawing.call(at, node)?;
        }
        drawing.results()?;
        writeln!(f, "}}")
    }

    fn name(&self, buffer: usize) -> String {
        let kind = match self.ir.buffers[buffer].role {
            Role::Input(_) => "in",
            Role::Captured(_) => "state",
            Role::Constant(..) => "const",
            Role::Temporary => "t",
        };
        format!("{kind}{buffer}")
    }

    fn view(&self, view: &View) -> String {
        let text = format!("{}:{}{:?}", self.name(view.buffer), view.dtype, view.shape());
        if view.layout.is_contiguous() && self.ir.is_whole(view) {
            return text;
        }
        let strides = Vec::from_iter(view.layout.strides().iter().map(usize::to_string));
        format!("{text}{{{}}}+{}", strides.join(", "), view.layout.offset())
    }

    /// A node's operation, and for a program the functions in it.
    fn title(&self, node: &Node) -> String {
        match node.program.as_ref().map(functions) {
            Some(functions) => format!("{}<{functions}>", node.name()),
            None => node.name().into(),
        }
    }

    fn line(&self, node: &Node) -> String {
        let output = |target: &Target| match target.factor {
            0.0 => self.view(&target.view),
            factor => format!("{} (adding {factor} * old)", self.view(&target.view)),
        };
        let outputs = operands(node.outputs.iter().map(|target| target.as_ref().map(output)));
        let input = |input: &Operand| input.view().map(|view| self.view(view)).or(number(input));
        let mut parts = vec![operands(node.inputs.iter().map(input)), list(params(node))];
        parts.retain(|part| !part.is_empty());
        format!("{outputs} = {}({})", self.title(node), parts.join("; "))
    }
}

/// The statements of a graph for Graphviz, as they are written.
struct Drawing<'a, 'f> {
    listing: &'a Listing<'a>,
    /// The call that last wrote each buffer so far, or `None` for one that was only read.
    sources: BTreeMap<usize, Option<usize>>,
    f: &'a mut fmt::Formatter<'f>,
}

impl Drawing<'_, '_> {
    fn call(&mut self, at: usize, node: &Node) -> fmt::Result {
        let Listing { ir, times } = *self.listing;
        let own = format!("call{at}");
        let numbers = node.inputs.iter().filter_map(number);
        let time = times.get(at).map(|time| format!("{time:.1?}"));
        let lines = [self.listing.title(node)].into_iter().chain(numbers).chain(params(node));
        writeln!(self.f, "  {own} [label={:?}];", Vec::from_iter(lines.chain(time)).join("\n"))?;

        let mut drawn = Vec::new();
        for view in node.reads() {
            if !drawn.contains(&view) {
                self.arrow(view, &own, "solid")?;
                drawn.push(view);
            }
        }
        for view in node.replaced().filter(|view| !ir.is_whole(view)) {
            if self.sources.contains_key(&view.buffer) || !ir.is_temporary(view.buffer) {
                self.arrow(view, &own, "dashed")?;
            }
        }
        self.sources.extend(node.writes().map(|view| (view.buffer, Some(at))));
        Ok(())
    }

    /// An arrow from where a view has its values.
    fn arrow(&mut self, view: &View, to: &str, style: &str) -> fmt::Result {
        let name = self.listing.name(view.buffer);
        if let Entry::Vacant(first_use) = self.sources.entry(view.buffer) {
            first_use.insert(None);
            writeln!(self.f, "  {name} [shape=ellipse];")?;
        }
        let from = self.sources[&view.buffer].map_or(name, |at| format!("call{at}"));
        let label = format!(" {}{:?}", view.dtype, view.shape());
        writeln!(self.f, "  {from} -> {to} [label={label:?}, style={style}];")
    }

    /// The outputs, and the caller's tensors that were written.
    fn results(&mut self) -> fmt::Result {
        let ir = self.listing.ir;
        for (index, view) in ir.outputs.iter().enumerate() {
            writeln!(self.f, "  out{index} [shape=ellipse, style=bold];")?;
            self.arrow(view, &format!("out{index}"), "solid")?;
        }
        for (&buffer, source) in &self.sources {
            let Some(at) = source.filter(|_| !ir.is_temporary(buffer)) else { continue };
            let name = self.listing.name(buffer);
            writeln!(self.f, "  new_{name} [label={name}, shape=ellipse, style=bold];")?;
            writeln!(self.f, "  call{at} -> new_{name};")?;
        }
        Ok(())
    }
}

fn list(items: impl Iterator<Item = String>) -> String {
    Vec::from_iter(items).join(", ")
}

/// A list with `_` for each absent operand, up to the last one that is present.
fn operands(items: impl Iterator<Item = Option<String>>) -> String {
    let mut items = Vec::from_iter(items);
    while items.pop_if(|item| item.is_none()).is_some() {}
    list(items.into_iter().map(|item| item.unwrap_or("_".into())))
}

/// An input that is a number.
fn number(input: &Operand) -> Option<String> {
    match *input {
        Operand::Absent | Operand::View(_) => None,
        Operand::Scalar(value) => Some(value.to_string()),
        Operand::Typed(dtype, bits) => Some(Scalar::from_bits(dtype, bits).to_string()),
    }
}

/// The parameters that vary, are required or differ from their defaults.
fn params(node: &Node) -> impl Iterator<Item = String> {
    node.params.iter().flat_map(move |params| {
        let defaults = Vec::from_iter(params.def().defaults().values());
        let is_required = |name| params.def().fields.iter().any(|f| f.name == name && f.required);
        params.values().filter_map(move |pair| {
            let name = pair.0;
            let varies = node.varies.iter().any(|own| own.0 == name);
            let is_shown = varies || is_required(name) || !defaults.contains(&pair);
            is_shown.then(|| format!("{name}{}{}", if varies { '~' } else { '=' }, pair.1))
        })
    })
}

/// The different functions that a program applies to each element.
fn functions(program: &Compiled) -> String {
    let steps = program.program().body.instructions.iter();
    let steps = steps.filter(|step| step.code.arity() > 0 && step.code != Code::Cast);
    let names = steps.map(|step| step.op().map_or(step.code.name(), |op| op.name()));
    Vec::from_iter(BTreeSet::from_iter(names)).join(" ")
}

impl fmt::Display for Listing<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (at, node) in self.ir.nodes.iter().enumerate() {
            match self.times.get(at) {
                Some(time) => writeln!(f, "{}  # {time:.1?}", self.line(node))?,
                None => writeln!(f, "{}", self.line(node))?,
            }
        }
        match &self.ir.outputs[..] {
            [] => f.write_str("return"),
            outputs => write!(f, "return {}", list(outputs.iter().map(|view| self.view(view)))),
        }
    }
}

impl fmt::Debug for Listing<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
