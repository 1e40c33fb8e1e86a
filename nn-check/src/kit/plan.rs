//! What a recipe gives: a call, and how close an honest kernel comes to its exact result.

use crate::case::{Case, Input, Target};
use crate::data::{Data, row_major};
use nn_host::{DType, Op, Result};
use serde_json::Value as Json;

/// An error is measured against a magnitude, which is that of the result plus what is said here.
#[derive(Clone, Debug)]
pub enum Accuracy {
    /// There is no error.
    Exact,
    /// For each output, the size of the terms that can cancel in it. The last serves the rest.
    Floors(Vec<f64>),
    /// The operation is a sum of products. The same call on the inputs' magnitudes, without its
    /// activation, gives the sum of the magnitudes of each element's terms. The floor is added.
    Terms(f64),
}

/// A call with all its inputs, before it is decided where the outputs go.
pub struct Plan {
    pub args: Json,
    pub inputs: Vec<Input>,
    /// The outputs, where the call must be given them.
    pub outputs: Vec<Data>,
    pub accuracy: Accuracy,
    /// The length of its longest sum of terms of one sign, whose error grows with the length.
    pub longest_sum: usize,
    /// How much of the row's rounding error comes in with the results of an earlier call.
    pub inherited_rounding: f64,
    /// The error that the operation's definition allows, besides that of arithmetic.
    pub slack: f64,
}

impl Plan {
    /// A plan for an exact operation.
    pub fn new<T: Into<Input>>(args: Json, inputs: impl IntoIterator<Item = T>) -> Self {
        Self {
            args,
            inputs: inputs.into_iter().map(Into::into).collect(),
            outputs: Vec::new(),
            accuracy: Accuracy::Exact,
            longest_sum: 1,
            inherited_rounding: 0.0,
            slack: 0.0,
        }
    }

    pub fn floors(self, floors: &[f64]) -> Self {
        Self { accuracy: Accuracy::Floors(floors.into()), ..self }
    }

    pub fn terms(self, floor: f64) -> Self {
        Self { accuracy: Accuracy::Terms(floor), ..self }
    }

    pub fn summing(self, longest_sum: usize) -> Self {
        Self { longest_sum, ..self }
    }

    /// Makes the call take outputs of these dtypes and this shape.
    pub fn giving(mut self, dtypes: &[DType], shape: &[usize]) -> Result<Self> {
        for &dtype in dtypes {
            self.outputs.push(Data::filled(dtype, row_major(shape)?, 0, 0)?);
        }
        Ok(self)
    }

    pub fn case(&self, op: Op) -> Case {
        Case {
            name: String::new(),
            op,
            custom: None,
            args: self.args.as_object().cloned().unwrap_or_default(),
            inputs: self.inputs.clone(),
            into: self.outputs.iter().cloned().map(Target::Tensor).collect(),
        }
    }
}
