//! Numbers that each run of a graph reads anew.

use crate::backends::{Device, opened};
use crate::error::{Status, guard, release};
use crate::pointers::{self, New, present};
use crate::tensors::Made;
use nn_host::graph::Variable;

#[unsafe(no_mangle)]
extern "C" fn nn_variable_new(value: f64, variable: New<Variable>) -> Status {
    variable.make("nn_variable_new", || Ok(Variable::new(value)))
}

#[unsafe(no_mangle)]
extern "C" fn nn_variable_free(variable: Option<Box<Variable>>) {
    release("nn_variable_free", variable);
}

#[unsafe(no_mangle)]
extern "C" fn nn_variable_set(variable: Option<&Variable>, value: f64) -> Status {
    guard("nn_variable_set", || present("variable", variable).map(|own| own.set(value)))
}

#[unsafe(no_mangle)]
extern "C" fn nn_variable_set_u64(variable: Option<&Variable>, value: u64) -> Status {
    guard("nn_variable_set_u64", || present("variable", variable).map(|own| own.set(value)))
}

#[unsafe(no_mangle)]
extern "C" fn nn_variable_tensor(
    variable: Option<&Variable>,
    backend: Device,
    dtype: i32,
    y: Made,
) -> Status {
    y.make("nn_variable_tensor", || {
        present("variable", variable)?.tensor(opened(backend)?, pointers::dtype(dtype)?)
    })
}
