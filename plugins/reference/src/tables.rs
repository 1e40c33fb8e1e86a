//! Rows of a table, by index.

use crate::arrays::{Output, View, numbers, position};
use nn_plugin_api::operands;
use nn_plugin_api::sdk::{Call, Result};
use std::collections::BTreeMap;

pub fn checked_indices(call: &Call) -> Result<Vec<usize>> {
    // scatter_add_rows and quantized_gather_rows start with the same inputs.
    use operands::gather_rows::{INDICES, TABLE};
    let [rows, _] = call.input(TABLE)?.dims()?;
    numbers(call, INDICES)?.into_iter().map(|index| position("index", index, rows)).collect()
}

pub fn gather_rows(call: &Call) -> Result<()> {
    use operands::gather_rows::{TABLE, out};
    let indices = checked_indices(call)?;
    let [_, width] = call.input(TABLE)?.dims()?;
    let table = View::of(call, TABLE)?;
    let mut y = Output::take(call, out::Y)?;
    for (row, index) in indices.into_iter().enumerate() {
        for column in 0..width {
            y.element(&[row, column]).copy_from_slice(table.element(&[index, column]));
        }
    }
    Ok(())
}

pub fn scatter_add_rows(call: &Call) -> Result<()> {
    use operands::scatter_add_rows::{ROWS, TABLE, out};
    let mut uses = BTreeMap::<usize, Vec<usize>>::new();
    for (row, index) in checked_indices(call)?.into_iter().enumerate() {
        uses.entry(index).or_default().push(row);
    }
    let [_, width] = call.input(TABLE)?.dims()?;
    let added = View::of(call, ROWS)?;
    let mut table = Output::take(call, out::TABLE)?;
    for (index, rows) in uses {
        for column in 0..width {
            let old = table.view().get(&[index, column]).float();
            let sum = rows.iter().fold(old, |sum, &row| sum + added.get(&[row, column]).float());
            table.set(&[index, column], sum.into());
        }
    }
    Ok(())
}
