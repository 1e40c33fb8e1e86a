//! The functions through which a kernel loads and stores elements of any dtype.

use super::values::{cast, decode, encode, wgsl_type};
use super::{Access, Binding, Origin, Unit};
use nn_plugin_api::BlockFormat;

/// The four lanes' expressions, as a list of arguments.
fn each(element: impl Fn(usize) -> String) -> String {
    [0, 1, 2, 3].map(element).join(", ")
}

impl Access {
    /// `NAME_get(at)` and `NAME_get4(at)`, or `NAME_put(at, value)` and `NAME_put4(at, values)`.
    /// The fourfold ones are there only where the access is vectorized. A table of floats also has
    /// [`loaders`](Self::loaders).
    pub(super) fn functions(&self, bindings: &[Binding]) -> String {
        let memory = match self.origin {
            Origin::Binding(number) => {
                Some(Memory { access: self, number, unit: bindings[usize::from(number)].unit })
            }
            _ => None,
        };
        if let Some((memory, format)) = memory.zip(self.format) {
            return memory.block_functions(format);
        }
        let Self { name, dtype, value, .. } = *self;
        let value_type = wgsl_type(value);
        let offset = name.part("offset");
        let list = format!("array<{value_type}, 4>");
        let seen = |raw: &str| cast(dtype, value, raw, false);

        if self.written {
            let (function, taken) =
                if self.vectorized { ("put4", list.as_str()) } else { ("put", value_type) };
            let Some(memory) = memory else {
                return format!("fn {name}_{function}(at: u32, value: {taken}) {{}}\n");
            };
            let body = if self.vectorized { memory.store_vector() } else { memory.store() };
            return format!(
                "fn {name}_{function}(at: u32, value: {taken}) {{\n  let i = at + p.{offset};\n{body}}}\n"
            );
        }
        let (low, high) = (name.part("low"), name.part("high"));
        let one = match (memory, self.origin) {
            (Some(memory), _) => {
                format!("let i = at + p.{offset}; let v = {};", decode(dtype, &memory.element()))
            }
            (_, Origin::Position) => format!("let v = at + p.{offset};"),
            _ if dtype.size() == 8 => format!("let v = vec2(p.{low}, p.{high});"),
            _ => format!("let v = {};", decode(dtype, &format!("p.{low}"))),
        };
        let mut text =
            format!("fn {name}_get(at: u32) -> {value_type} {{ {one} return {}; }}\n", seen("v"));
        let vectors = memory.filter(|_| self.vectorized);
        if self.walked.is_none() && value_type == "f32" {
            text += &self.loaders(vectors);
        } else if let Some(memory) = vectors {
            text += &format!(
                "fn {name}_get4(at: u32) -> {list} {{ let i = at + p.{offset}; {} return {list}({}); }}\n",
                memory.load_vector(),
                each(|lane| seen(&decode(dtype, &format!("bits[{lane}]"))))
            );
        }
        text
    }

    /// `NAME_load4(at)` and `NAME_decode4(words)`, which read four elements in two steps, so that
    /// other work can lie between the load and the first use. A vector is found by `at.x` alone.
    fn loaders(&self, vectors: Option<Memory>) -> String {
        let Self { name, dtype, .. } = *self;
        let (load, decoded) = match vectors {
            Some(memory) => {
                let unit =
                    format!("buffer{}[(at.x + p.{}) >> 2u]", memory.number, name.part("offset"));
                let bits = |lane: usize| match dtype.size() {
                    4 => format!("words[{lane}]"),
                    _ => format!("words[{}] >> {}u", lane / 2, lane % 2 * 16),
                };
                let load = if dtype.size() == 4 { unit } else { format!("{unit}.xyxy") };
                (load, format!("vec4({})", each(|lane| decode(dtype, &bits(lane)))))
            }
            None => (
                format!(
                    "bitcast<vec4<u32>>(vec4({}))",
                    each(|lane| format!("{name}_get(at[{lane}])"))
                ),
                "bitcast<vec4<f32>>(words)".into(),
            ),
        };
        format!(
            "fn {name}_load4(at: vec4<u32>) -> vec4<u32> {{ return {load}; }}\n\
             fn {name}_decode4(words: vec4<u32>) -> vec4<f32> {{ return {decoded}; }}\n"
        )
    }
}

/// An access that has a binding. Its code finds the element's number in `i`.
#[derive(Clone, Copy)]
struct Memory<'a> {
    access: &'a Access,
    number: u8,
    unit: Unit,
}

impl Memory<'_> {
    fn word(self, index: &str) -> String {
        let buffer = format!("buffer{}", self.number);
        match self.unit {
            Unit::Word => format!("{buffer}[{index}]"),
            Unit::Atomic => format!("atomicLoad(&{buffer}[{index}])"),
            Unit::Pair => format!("{buffer}[({index}) >> 1u][({index}) & 1u]"),
            Unit::Vector => format!("{buffer}[({index}) >> 2u][({index}) & 3u]"),
        }
    }

    /// The functions that read the values of blocks, by way of `blocks.wgsl`.
    fn block_functions(self, format: BlockFormat) -> String {
        let Access { name, vectorized, .. } = *self.access;
        let (offset, elements, bytes) = (name.part("offset"), format.elements(), format.bytes());
        let four = match vectorized {
            true => format!("{name}_four(at.x)"),
            false => format!("vec4({})", each(|lane| format!("{name}_get(at[{lane}])"))),
        };
        format!(
            "fn stored_word(index: u32) -> u32 {{ return {}; }}\n\
             fn {name}_four(at: u32) -> vec4<f32> {{ let i = at + p.{offset}; \
             return {format}_four(p.first_block + i / {elements}u * {bytes}u, i & {}u); }}\n\
             fn {name}_get(at: u32) -> f32 {{ return {name}_four(at)[(at + p.{offset}) & 3u]; }}\n\
             fn {name}_get4(at: u32) -> array<f32, 4> {{ let v = {name}_four(at); return array(v.x, v.y, v.z, v.w); }}\n\
             fn {name}_load4(at: vec4<u32>) -> vec4<u32> {{ return bitcast<vec4<u32>>({four}); }}\n\
             fn {name}_decode4(words: vec4<u32>) -> vec4<f32> {{ return bitcast<vec4<f32>>(words); }}\n",
            self.word("index"),
            elements - 4
        )
    }

    /// The index of a small element's word, and how far up in it the element lies.
    fn within_word(self) -> (&'static str, &'static str) {
        match self.access.dtype.size() {
            1 => ("i >> 2u", "((i & 3u) * 8u)"),
            _ => ("i >> 1u", "((i & 1u) * 16u)"),
        }
    }

    fn element(self) -> String {
        let (index, shift) = self.within_word();
        match self.access.dtype.size() {
            8 => format!("vec2({}, {})", self.word("2u * i"), self.word("2u * i + 1u")),
            4 => self.word("i"),
            _ => format!("({} >> {shift})", self.word(index)),
        }
    }

    /// Sets `bits` to a word for each of four elements.
    fn load_vector(self) -> String {
        let unit = format!("buffer{}[i >> 2u]", self.number);
        match self.access.dtype.size() {
            4 => format!("let bits = {unit};"),
            2 => format!("let bits = {unit}.xxyy >> vec4(0u, 16u, 0u, 16u);"),
            _ => format!("let bits = vec4({unit}) >> vec4(0u, 8u, 16u, 24u);"),
        }
    }

    /// The statement that adds what is kept of the old contents, which factor 0 never reads.
    fn accumulate(self, body: &str) -> String {
        if !self.access.accumulates {
            return String::new();
        }
        format!(
            "  let factor = p.{};\n  if factor != 0.0 {{ {body} }}\n",
            self.access.name.part("factor")
        )
    }

    fn store(self) -> String {
        let Access { dtype, value, .. } = *self.access;
        let buffer = format!("buffer{}", self.number);
        let old = self.accumulate(&format!("v += factor * {};", decode(dtype, &self.element())));
        let bits = encode(dtype, "v");
        let (index, shift) = self.within_word();
        let store = match dtype.size() {
            8 => format!("{buffer}[2u * i] = v.x; {buffer}[2u * i + 1u] = v.y;"),
            4 => format!("{buffer}[i] = {bits};"),
            // Other threads write the rest of the word, and this changes only our bits.
            size => format!(
                "atomicAnd(&{buffer}[{index}], ~({}u << {shift})); \
                 atomicOr(&{buffer}[{index}], {bits} << {shift});",
                (1 << (8 * size)) - 1
            ),
        };
        format!("  var v = {};\n{old}  {store}\n", cast(value, dtype, "value", false))
    }

    fn store_vector(self) -> String {
        let Access { dtype, value, .. } = *self.access;
        let new = each(|lane| cast(value, dtype, &format!("value[{lane}]"), false));
        let old = each(|lane| decode(dtype, &format!("bits[{lane}]")));
        let old = self.accumulate(&format!("{} v += factor * vec4({old});", self.load_vector()));
        let [a, b, c, d] = [0, 1, 2, 3].map(|lane| encode(dtype, &format!("v[{lane}]")));
        let packed = match dtype.size() {
            4 => format!("vec4({a}, {b}, {c}, {d})"),
            2 => format!("vec2({a} | ({b} << 16u), {c} | ({d} << 16u))"),
            _ => format!("{a} | ({b} << 8u) | ({c} << 16u) | ({d} << 24u)"),
        };
        format!("  var v = vec4({new});\n{old}  buffer{}[i >> 2u] = {packed};\n", self.number)
    }
}
