//! Rows of a table, by index.

use crate::operands::{Output, floats, numbers, position};
use ndarray::Ix2;
use nn_plugin_api::sdk::{Call, Result};

fn checked_indices(call: &Call) -> Result<Vec<usize>> {
    let [rows, _] = call.input(0)?.dims()?;
    numbers(call, 1)?.into_iter().map(|index| position("index", index, rows)).collect()
}

pub fn gather_rows(call: &Call) -> Result<()> {
    let indices = checked_indices(call)?;
    let [_, width] = call.input(0)?.dims()?;
    let (table, bytes) = (call.read_bytes(0)?, width * call.dtype().size());
    for (row, index) in call.write_bytes(0)?.chunks_exact_mut(bytes).zip(indices) {
        row.copy_from_slice(&table[index * bytes..][..bytes]);
    }
    Ok(())
}

pub fn scatter_add_rows(call: &Call) -> Result<()> {
    let indices = checked_indices(call)?;
    let output = Output::take(call, 0)?;
    let mut table = output.floats::<Ix2>()?;
    for (row, index) in floats::<Ix2>(call, 2)?.outer_iter().zip(indices) {
        table.row_mut(index).zip_mut_with(&row, |sum, term| *sum += term);
    }
    output.store(table)
}
