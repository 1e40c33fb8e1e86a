//! From a [`Shader`] to its WGSL.

use super::{Access, Item, Shader, Unit, library, sections};
use nn_plugin_api::DType;

impl Shader {
    /// The whole module. Its entry point is `main`.
    pub fn source(&self) -> String {
        let mut text = String::new();
        let mut operands: Vec<&Access> = Vec::new();
        let mut groups = None;
        let mut accumulates = false;
        let mut enabled = String::new();
        let mut choices = vec![("HALVES", if self.exact_halves { "exact" } else { "unpacked" })];
        for item in &self.items {
            text += &match item {
                Item::Constant(name, value) => format!("const {name} = {value}u;\n"),
                Item::Flag(name, value) => format!("const {name} = {value};\n"),
                Item::Word(_) | Item::Float(_) | Item::Vector(_) => continue,
                Item::Choice(word, meaning) => {
                    choices.push((word, meaning));
                    continue;
                }
                Item::Enable(extension) => {
                    enabled += &format!("enable {extension};\n");
                    continue;
                }
                Item::Access(access) => {
                    operands.extend(access.walked.map(|_| access));
                    access.functions(&self.bindings)
                }
                Item::Faults(number) => format!(
                    "fn swap_fault(at: u32, word: u32) -> u32 {{ \
                     return atomicExchange(&buffer{number}[at], word); }}\n"
                ),
                Item::Spaces(counts, is_flat) => {
                    sections::spaces(*groups.insert(*counts), *is_flat)
                }
                Item::Accumulator(fields, combine) => {
                    accumulates = true;
                    sections::accumulator(fields, combine, self.subgroups)
                }
                Item::Section(section) => section.function(&operands, groups.unwrap_or_default()),
            };
        }
        if groups.is_some() && !accumulates {
            text += &sections::accumulator(&[DType::I32], "", false);
        }
        text += &self.main();
        library::link(&mut text, &choices);
        format!("// {}\n{enabled}{}{}{text}", self.label, self.parameters(), self.buffers())
    }

    /// The struct that [`Parameters::write`](crate::plan::Parameters::write) fills.
    fn parameters(&self) -> String {
        let (mut vectors, mut words, mut copies) = (String::new(), String::new(), String::new());
        for item in &self.items {
            let (fields, name, kind, bits) = match item {
                Item::Vector(name) => (&mut vectors, name, "vec4<u32>", "vec4<u32>"),
                Item::Word(name) => (&mut words, name, "u32", "u32"),
                Item::Float(name) => (&mut words, name, "f32", "u32"),
                _ => continue,
            };
            *fields += &format!("  {name}: {kind},\n");
            copies +=
                &format!("  p.{name} = bitcast<{kind}>(bitcast<{bits}>(passed.{name}) + zero);\n");
        }
        let space = match self.immediates {
            true => "var<immediate>".into(),
            false => format!("@group(0) @binding({}) var<uniform>", self.bindings.len()),
        };
        let variables = match self.opaque_parameters {
            true => format!(
                "passed: Parameters;\nvar<private> p: Parameters;\nfn copy_parameters(zero: u32) {{\n{copies}}}"
            ),
            false => "p: Parameters;".into(),
        };
        format!("struct Parameters {{\n{vectors}{words}}}\n{space} {variables}\n")
    }

    fn buffers(&self) -> String {
        let lines = self.bindings.iter().enumerate().map(|(number, binding)| {
            let mode = if binding.written { "read_write" } else { "read" };
            let unit = match binding.unit {
                Unit::Word => "u32",
                Unit::Atomic => "atomic<u32>",
                Unit::Pair => "vec2<u32>",
                Unit::Vector => "vec4<u32>",
            };
            format!(
                "@group(0) @binding({number}) var<storage, {mode}> buffer{number}: array<{unit}>;\n"
            )
        });
        lines.collect()
    }

    /// Workgroups lie on two axes, since one holds only 65,535. The last row can have spare ones.
    fn main(&self) -> String {
        let Self { entry, threads, .. } = self;
        let copy = if self.opaque_parameters { "copy_parameters(id.z); " } else { "" };
        let (builtins, thread) = match self.subgroups {
            true => (
                "@builtin(subgroup_id) subgroup: u32, @builtin(subgroup_size) size: u32, \
                 @builtin(subgroup_invocation_id) index: u32",
                "subgroup_width = size; let thread = subgroup * size + index;",
            ),
            false => ("@builtin(local_invocation_index) thread: u32", ""),
        };
        format!(
            "@compute @workgroup_size({threads})\n\
             fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(num_workgroups) grid: vec3<u32>, \
             {builtins}) {{\n  {copy}{thread}\n  {entry}(p.first_group + id.y * grid.x + id.x, thread);\n}}\n"
        )
    }
}
