//! The generated parts of a walk: its coordinates, its accumulator and its sections.

use super::values::{suffix, wgsl_type};
use super::{Access, Neighbours, SPACE_PARTS, Section};
use nn_plugin_api::DType;

/// `outer_spot(n)` and `inner_spot(n)`, which turn an element's number into its coordinates.
pub fn spaces(groups: [usize; 2], is_flat: bool) -> String {
    let spaces = SPACE_PARTS.into_iter().zip(groups);
    let functions = spaces.map(|([low, high], groups)| {
        let spot = match groups {
            0 => "Spot()".into(),
            _ if is_flat && low == SPACE_PARTS[1][0] => "inner_at(n)".into(),
            1 => format!("Spot(unravel(n, p.lengths_{low}), vec4(0u))"),
            _ => format!("unravel8(n, p.lengths_{low}, p.lengths_{high})"),
        };
        format!("fn {low}_spot(n: u32) -> Spot {{ return {spot}; }}\n")
    });
    functions.collect()
}

/// The struct `Acc`. With code to combine two, also `combine(a, b)` and `exchange`, which fetches
/// another thread's accumulator four words at a time.
pub fn accumulator(fields: &[DType], combine: &str, subgroups: bool) -> String {
    let means = if subgroups { "shuffle" } else { "memory" };
    let members = fields.iter().enumerate().map(|(i, &d)| format!("v{i}: {}, ", wgsl_type(d)));
    let text = format!("struct Acc {{ {}}}\n", members.collect::<String>());
    if combine.is_empty() {
        return text;
    }
    let mut words = Vec::new();
    for (i, &dtype) in fields.iter().enumerate() {
        match suffix(dtype) {
            'l' => words.extend(["x", "y"].map(|half| (format!("v{i}.{half}"), "u32"))),
            _ => words.push((format!("v{i}"), wgsl_type(dtype))),
        }
    }
    let mut exchange = String::new();
    for words in words.chunks(4) {
        let word = |lane| {
            words.get(lane).map_or("0u".into(), |w: &(_, _)| format!("bitcast<u32>(a.{})", w.0))
        };
        let sent = [0, 1, 2, 3].map(word).join(", ");
        exchange += &format!("  words = swap_by_{means}(vec4({sent}), thread, distance);\n");
        for (lane, (field, kind)) in words.iter().enumerate() {
            exchange += &format!("  b.{field} = bitcast<{kind}>(words[{lane}]);\n");
        }
    }
    format!(
        "{text}fn combine(earlier: Acc, b: Acc) -> Acc {{\n  var a = earlier;\n  {combine}\n  return a;\n}}\n\
         fn exchange(a: Acc, thread: u32, distance: u32) -> Acc {{\n  var b: Acc;\n  \
         var words: vec4<u32>;\n{exchange}  return b;\n}}\n"
    )
}

impl Section {
    /// `NAME(outer, inner, given, stores) -> Acc`. The code sees `given` as `a`, and its outputs
    /// are stored only with `stores`. All of an element's loads come before its stores.
    pub(super) fn function(&self, operands: &[&Access], groups: [usize; 2]) -> String {
        let used = operands.iter().filter(|operand| operand.name.is_in(&self.code));
        let are_outputs = self.neighbours == Neighbours::Outputs;
        let lane_space = SPACE_PARTS[usize::from(!are_outputs)][0];
        let (mut before, mut after) = (String::new(), String::new());
        let (mut loads, mut stores) = (String::new(), String::new());
        for &&Access { name, value, written, vectorized, walked, .. } in used {
            let value = wgsl_type(value);
            let mut at = String::from("0u");
            if walked == Some(true) {
                before += &format!("  let {name}_at = {};\n", address(name, groups));
                at = format!("{name}_at + lane * p.{}.x", name.part(lane_space));
            }
            if written {
                loads += &format!("    var {name}: {value};\n");
            }
            match (written, vectorized) {
                (false, false) => loads += &format!("    let {name} = {name}_get({at});\n"),
                (false, true) => {
                    before += &format!("  let {name}_four = {name}_get4({name}_at);\n");
                    loads += &format!("    let {name} = {name}_four[lane];\n");
                }
                (true, false) => {
                    stores += &format!("    if stores {{ {name}_put({at}, {name}); }}\n")
                }
                (true, true) => {
                    before += &format!("  var {name}_four: array<{value}, 4>;\n");
                    stores += &format!("    {name}_four[lane] = {name};\n");
                    after += &format!("  if stores {{ {name}_put4({name}_at, {name}_four); }}\n");
                }
            }
        }
        let Self { name, code, .. } = self;
        let lanes = (0..self.width).map(|lane| {
            let (first, result) = match self.neighbours {
                Neighbours::Combined if lane > 0 => ("given", "combine(result, a)"),
                Neighbours::Chained if lane > 0 => ("result", "a"),
                Neighbours::Outputs => ("given[lane]", "a"),
                _ => ("given", "a"),
            };
            let kept = if are_outputs { "result[lane]" } else { "result" };
            format!(
                "  {{\n    const lane = {lane}u;\n    var a = {first};\n{loads}    {{ {code} }}\n\
                 {stores}    {kept} = {result};\n  }}\n"
            )
        });
        let acc = if are_outputs { "array<Acc, 4>" } else { "Acc" };
        format!(
            "fn {name}(outer: Spot, inner: Spot, given: {acc}, stores: bool) -> {acc} {{\n  \
             var result: {acc};\n{before}{}{after}  return result;\n}}\n",
            lanes.collect::<String>()
        )
    }
}

fn address(name: super::Name, groups: [usize; 2]) -> String {
    let mut terms = Vec::new();
    for (parts, groups) in SPACE_PARTS.into_iter().zip(groups) {
        for (part, half) in parts.into_iter().zip(["low", "high"]).take(groups) {
            terms.push(format!("dot({}.{half}, p.{})", parts[0], name.part(part)));
        }
    }
    terms.join(" + ")
}
