//! What the table of operations says about each one.

use crate::DTypes;
use crate::params::ParamsDef;

/// One input or output of an operation.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Slot {
    /// Its name in the docs and in error messages.
    pub name: &'static str,
    /// Whether a kernel can find it absent. A caller may also skip any other output that is not
    /// updated in place; the kernel then writes to a temporary.
    pub optional: bool,
    /// Whether it stands for any number of operands.
    pub variadic: bool,
    /// Whether this input may be an immediate scalar.
    pub scalar: bool,
    /// Whether this output is computed only when the caller asks for it.
    pub on_request: bool,
    /// The input that this output is, updated in place.
    pub updates: Option<usize>,
    /// The ABI minor that added it.
    pub since: u32,
}

pub(crate) const fn lower_case<const LEN: usize>(name: &str) -> [u8; LEN] {
    let mut bytes = [0; LEN];
    bytes.copy_from_slice(name.as_bytes());
    bytes.make_ascii_lowercase();
    bytes
}

impl Slot {
    pub(crate) const fn named(name: &'static [u8]) -> Self {
        let Ok(name) = str::from_utf8(name) else { panic!("a name must be text") };
        Self {
            name,
            optional: false,
            variadic: false,
            scalar: false,
            on_request: false,
            updates: None,
            since: 0,
        }
    }

    pub(crate) const fn optional(self) -> Self {
        Self { optional: true, ..self }
    }

    pub(crate) const fn variadic(self) -> Self {
        Self { variadic: true, ..self }
    }

    pub(crate) const fn or_scalar(self) -> Self {
        Self { scalar: true, ..self }
    }

    pub(crate) const fn on_request(self) -> Self {
        Self { on_request: true, ..self.optional() }
    }

    pub(crate) const fn updating(self, input: usize) -> Self {
        Self { updates: Some(input), ..self }
    }
}

/// The operand whose dtype picks an operation's row in a plugin's table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Key {
    /// This input. Where it is a scalar, the tensor beside it.
    Input(usize),
    /// The first output.
    Output,
    /// None: the operation makes a view, which the host does alone.
    View,
}

/// The definition of an operation.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct OpDef {
    /// Its inputs.
    pub inputs: &'static [Slot],
    /// Its outputs.
    pub outputs: &'static [Slot],
    /// Its parameters, if it has any.
    pub params: Option<&'static ParamsDef>,
    /// The operand that picks the row.
    pub key: Key,
    /// The dtypes that this operand may have.
    pub dtypes: DTypes,
}

/// A definition to which the table adds the operands.
pub(crate) const fn def(dtypes: DTypes) -> OpDef {
    OpDef { inputs: &[], outputs: &[], params: None, key: Key::Input(0), dtypes }
}

impl OpDef {
    pub(crate) const fn with<P: crate::params::Parameters>(self) -> Self {
        Self { params: Some(P::DEF), ..self }
    }

    pub(crate) const fn key(self, key: Key) -> Self {
        Self { key, ..self }
    }

    /// The slot of the input at this position.
    #[inline]
    pub fn input(&self, index: usize) -> Option<&'static Slot> {
        slot_at(self.inputs, index)
    }

    /// The slot of the output at this position.
    #[inline]
    pub fn output(&self, index: usize) -> Option<&'static Slot> {
        slot_at(self.outputs, index)
    }
}

#[inline]
fn slot_at(slots: &'static [Slot], index: usize) -> Option<&'static Slot> {
    slots.get(index).or_else(|| slots.last().filter(|last| last.variadic))
}
