//! A plugin's own operations: what nn does not define, and one backend has declared.
//!
//! `declaration` reads them from the plugin, and `infer` is their rule. A call of one is a request
//! for [`Op::Custom`] that carries its [`CustomOp`], and takes the path of any other call.

mod declaration;
mod infer;

pub(crate) use declaration::{Declared, declared_by, is_custom_name};
pub(crate) use infer::rule;

use crate::error::error;
use crate::params::Value;
use crate::table::Row;
use crate::{Backend, Op, Result};
use nn_plugin_api::abi::InferEntry;
use nn_plugin_api::{OpDef, ParamKind, Slot};
use std::fmt;

/// One of a plugin's own operations. It displays as its signature:
/// `acme.swiglu(gate, up; beta: real = 1.0) -> y`.
///
/// Its name has a dot, which that of an [`Op`] never has. [`Backend::call_custom`] calls it.
pub struct CustomOp {
    name: &'static str,
    description: String,
    def: OpDef,
    params: Vec<CustomParam>,
    pub(crate) row: Row,
    infer: InferEntry,
}

/// A parameter of a [`CustomOp`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct CustomParam {
    /// Its name.
    pub name: &'static str,
    /// Its type.
    pub kind: ParamKind,
    /// Without one, a caller has to give it.
    pub default: Option<Value>,
}

impl CustomOp {
    /// Its name, such as `acme.swiglu`.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// A line that says what it computes, or nothing.
    pub fn description(&self) -> &str {
        &self.description
    }

    /// Its operands and dtypes, as [`Op::def`] gives those of a built-in operation.
    pub fn def(&self) -> &OpDef {
        &self.def
    }

    /// Its parameters, in order.
    pub fn params(&self) -> &[CustomParam] {
        &self.params
    }
}

impl fmt::Display for CustomOp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let slot = |slot: &Slot| format!("{}{}", slot.name, if slot.optional { "?" } else { "" });
        let list = |slots: &[Slot]| slots.iter().map(slot).collect::<Vec<_>>().join(", ");
        write!(f, "{}({}", self.name, list(self.def.inputs))?;
        for (index, CustomParam { name, kind, default }) in self.params.iter().enumerate() {
            write!(f, "{} {name}: {kind}", if index == 0 { ";" } else { "," })?;
            default.iter().try_for_each(|value| write!(f, " = {value}"))?;
        }
        write!(f, ") -> {}", list(self.def.outputs))
    }
}

impl fmt::Debug for CustomOp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Backend {
    /// The operations that its plugin has and nn does not define.
    pub fn custom_ops(&self) -> &'static [CustomOp] {
        self.context().table.custom.ops
    }

    /// The one of them that has this name.
    ///
    /// # Errors
    /// [`Unsupported`](crate::ErrorKind::Unsupported), with the names that there are, or with the
    /// reason for which the declaration of this one was ignored.
    pub fn custom_op(&self, name: &str) -> Result<&'static CustomOp> {
        let declared = self.context().table.custom;
        declared.ops.iter().find(|op| op.name == name).ok_or_else(|| {
            let names = declared.ops.iter().map(|op| op.name.into()).collect();
            let mut others = match crate::discovery::at_most(names).join(", ") {
                names if names.is_empty() => "It has no operations of its own.".into(),
                names => format!("Its own operations are {names}."),
            };
            let quoted = format!("{name:?}");
            let named = declared.ignored.iter().find(|reason| reason.contains(&quoted));
            if let Some(reason) =
                named.or(declared.ignored.first().filter(|_| declared.ops.is_empty()))
            {
                others += &format!(" Note that {reason}");
            } else if Op::from_name(name).is_some() {
                others += " That name is one of nn's, for Backend::call.";
            }
            let backend = self.name();
            error!(
                Unsupported,
                "backend {backend:?} has no own operation {quoted}, and there is no fallback for \
                 one. {others}"
            )
        })
    }
}
