//! A graph's calls as text, and in the language of Graphviz.

use super::ir::{Ir, Node, Operand, Role, View};
use crate::Scalar;
use crate::call::Compiled;
use nn_plugin_api::program::Code;
use std::collections::{BTreeSet, HashMap};
use std::fmt::{self, Write};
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
/// is marked with `~`.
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
    pub fn calls(&self) -> impl Iterator<Item = (&'static str, Option<Duration>)> + use<'a> {
        let times = self.times;
        self.ir.nodes.iter().enumerate().map(|(at, node)| (node.name(), times.get(at).copied()))
    }

    /// The graph for Graphviz: `dot -Tsvg graph.dot`. An arrow leads to each call from the last
    /// writer of each buffer that it reads, and a dashed one from that of a buffer it changes in part.
    pub fn dot(&self) -> String {
        fmt::from_fn(|f| self.write_dot(f)).to_string()
    }

    fn write_dot(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(f, "digraph {{\n  node [shape=box];")?;
        let mut writers = HashMap::<usize, String>::new();
        let arrow =
            |f: &mut fmt::Formatter, from: Option<&String>, view: &View, to: &str, style| {
                let name = self.name(view.buffer);
                if from.is_none() {
                    writeln!(f, "  {name} [shape=ellipse];")?;
                }
                let (from, label) =
                    (from.unwrap_or(&name), format!("{}{:?}", view.dtype, view.shape()));
                writeln!(f, "  {from} -> {to} [label={label:?}, style={style}];")
            };
        for (at, node) in self.ir.nodes.iter().enumerate() {
            let own = format!("call{at}");
            let mut label = self.title(node);
            if let Some(time) = self.times.get(at) {
                write!(label, "\n{time:.1?}")?;
            }
            writeln!(f, "  {own} [label={label:?}];")?;
            for view in node.reads() {
                arrow(f, writers.get(&view.buffer), view, &own, "solid")?;
            }
            for view in node.replaced().filter(|view| !self.ir.is_whole(view)) {
                if let Some(writer) = writers.get(&view.buffer) {
                    arrow(f, Some(writer), view, &own, "dashed")?;
                }
            }
            writers.extend(node.writes().map(|view| (view.buffer, own.clone())));
        }
        for (index, view) in self.ir.outputs.iter().enumerate() {
            writeln!(f, "  out{index} [shape=ellipse];")?;
            arrow(f, writers.get(&view.buffer), view, &format!("out{index}"), "solid")?;
        }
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
        let outputs = node.outputs.iter().flatten().map(|target| match target.factor {
            0.0 => self.view(&target.view),
            factor => format!("{} (adding {factor} * old)", self.view(&target.view)),
        });
        let present = node.inputs.iter().rposition(|input| !matches!(input, Operand::Absent));
        let inputs = node.inputs[..present.map_or(0, |last| last + 1)].iter();
        let inputs = inputs.map(|input| match *input {
            Operand::Absent => "_".into(),
            Operand::View(view) => self.view(&view),
            Operand::Scalar(value) => value.to_string(),
            Operand::Typed(dtype, bits) => Scalar::from_bits(dtype, bits).to_string(),
        });
        let params = node.params.iter().flat_map(|params| {
            let defaults = Vec::from_iter(params.def().defaults().values());
            let is_required =
                |name| params.def().fields.iter().any(|f| f.name == name && f.required);
            params.values().filter_map(move |pair| {
                let name = pair.0;
                let varies = node.varies.iter().any(|own| own.0 == name);
                let is_shown = varies || is_required(name) || !defaults.contains(&pair);
                is_shown.then(|| format!("{name}{}{}", if varies { '~' } else { '=' }, pair.1))
            })
        });
        let mut parts = vec![list(inputs), list(params)];
        parts.retain(|part| !part.is_empty());
        format!("{} = {}({})", list(outputs), self.title(node), parts.join("; "))
    }
}

fn list(items: impl Iterator<Item = String>) -> String {
    Vec::from_iter(items).join(", ")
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
        write!(f, "return {}", list(self.ir.outputs.iter().map(|view| self.view(view))))
    }
}

impl fmt::Debug for Listing<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
