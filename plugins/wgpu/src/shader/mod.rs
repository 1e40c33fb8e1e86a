//! What a shader is made from. A [`Shader`] is the key of the pipeline cache, and its text is
//! generated only on a miss.

mod access;
mod library;
mod programs;
mod sections;
mod source;
mod values;

pub use programs::{Programs, Translation, result_dtypes};
pub use values::{apply, constant, field, suffix};

use nn_plugin_api::{BlockFormat, DType};
use std::borrow::Cow;
use std::fmt;

/// WGSL statements.
pub type Code = Cow<'static, str>;

/// What the parameters of the outer and of the inner space are called, four axes to each.
pub const SPACE_PARTS: [[&str; 2]; 2] = [["outer", "outer_high"], ["inner", "inner_high"]];

/// Everything that decides a shader's text.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Shader {
    pub label: &'static str,
    /// The library function that each thread runs.
    pub entry: &'static str,
    pub threads: u32,
    pub subgroups: bool,
    /// Whether the parameters are immediates, and not in a uniform buffer.
    pub immediates: bool,
    /// Whether the driver must not see that the parameters are the same for all threads. lavapipe
    /// would otherwise fold them into the shader, and compile it again for every dispatch.
    pub opaque_parameters: bool,
    /// Whether halves are decoded by their bits, and not by the device, which may flush small ones.
    pub exact_halves: bool,
    pub bindings: Vec<Binding>,
    pub items: Vec<Item>,
}

/// A storage binding.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Binding {
    pub unit: Unit,
    pub written: bool,
}

/// What a binding is an array of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Unit {
    Word,
    /// Words that several threads each write a part of.
    Atomic,
    Pair,
    Vector,
}

/// One declaration.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Item {
    Constant(&'static str, u32),
    Flag(&'static str, bool),
    /// What a word in capitals stands for in the library, where it picks one of several functions.
    Choice(&'static str, &'static str),
    /// An extension of WGSL.
    Enable(&'static str),
    /// A parameter of type `u32`.
    Word(Name),
    /// A parameter of type `f32`.
    Float(Name),
    /// A parameter of type `vec4<u32>`.
    Vector(Name),
    Access(Access),
    /// The binding of the record of bad indices.
    Faults(u8),
    /// How many vectors hold the coordinates of the outer and of the inner space, and whether the
    /// inner one is known to have one axis.
    Spaces([usize; 2], bool),
    /// The fields of `Acc`, and the code that combines two of them.
    Accumulator(Vec<DType>, Code),
    Section(Section),
}

/// The functions `NAME_get` and `NAME_put`, which reach a tensor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Access {
    pub name: Name,
    pub origin: Origin,
    /// The dtype in memory.
    pub dtype: DType,
    /// The format of the blocks that are in memory instead. A shader has one such access at most.
    pub format: Option<BlockFormat>,
    /// The dtype that the functions give and take.
    pub value: DType,
    pub written: bool,
    /// Whether a store has the code that adds to the old contents.
    pub accumulates: bool,
    /// Whether four neighbours are one aligned vector.
    pub vectorized: bool,
    /// For an operand of a walk, whether it has strides.
    pub walked: Option<bool>,
}

impl Access {
    /// Reads single elements as they are.
    pub fn new(name: Name, dtype: DType) -> Self {
        let origin = Origin::Nowhere;
        Self {
            name,
            origin,
            dtype,
            format: None,
            value: dtype,
            written: false,
            accumulates: false,
            vectorized: false,
            walked: None,
        }
    }
}

/// Where an [`Access`] leads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Origin {
    Binding(u8),
    Scalar,
    Position,
    Nowhere,
}

/// A function that loads the operands which its code mentions, runs it, and stores the outputs.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Section {
    pub name: &'static str,
    pub code: Code,
    /// How many neighbours it does this for: 1 or 4.
    pub width: usize,
    pub neighbours: Neighbours,
}

/// What a [`Section`] does with the accumulators of the neighbours that it takes at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Neighbours {
    /// Each starts as the given one.
    Apart,
    /// The same, and the result combines them all.
    Combined,
    /// Each starts as the one before it ended.
    Chained,
    /// They lie along the last outer axis, so each is another output. Four are given and returned.
    Outputs,
}

impl Section {
    pub fn new(name: &'static str, code: impl Into<Code>, width: usize) -> Self {
        Self { name, code: code.into(), width, neighbours: Neighbours::Apart }
    }
}

/// An identifier such as `x`, `x3` or `x3_offset`, which costs no allocation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Name {
    stem: &'static str,
    number: Option<u32>,
    part: &'static str,
}

impl Name {
    pub fn new(stem: &'static str, number: usize) -> Self {
        Self { stem, number: Some(number as u32), part: "" }
    }

    pub fn part(self, part: &'static str) -> Self {
        Self { part, ..self }
    }

    /// Whether some code uses it as a variable.
    pub fn is_in(self, code: &str) -> bool {
        identifiers(code).any(|word| match (word.strip_prefix(self.stem), self.number) {
            (Some(rest), Some(number)) => rest.parse() == Ok(number),
            (rest, _) => rest == Some(""),
        })
    }
}

impl From<&'static str> for Name {
    fn from(stem: &'static str) -> Self {
        Self { stem, number: None, part: "" }
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.stem)?;
        self.number.map_or(Ok(()), |number| write!(f, "{number}"))?;
        if self.part.is_empty() { Ok(()) } else { write!(f, "_{}", self.part) }
    }
}

/// The words of some WGSL, less the names of fields.
fn identifiers(code: &str) -> impl Iterator<Item = &str> {
    let paths = code.split(|c: char| !(c.is_ascii_alphanumeric() || c == '_' || c == '.'));
    paths.filter_map(|path| path.split('.').next()).filter(|word| !word.is_empty())
}
