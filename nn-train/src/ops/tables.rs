//! Rows of a table, picked by index.

use crate::Var;
use crate::precision::widen;
use nn_host::{DType, Result, Tensor};

/// Tables. This value is `[rows, width]`, and indices are i32 or i64 of any shape.
impl Var {
    /// The rows at these indices, in the shape of the indices and then the width. Those of a
    /// [quantized](Self::quantized) table are f32.
    pub fn gather_rows(&self, indices: &Tensor) -> Result<Var> {
        if let Some(format) = self.format {
            return self.value.quantized_gather_rows(indices, format, DType::F32).map(Var::from);
        }
        let y = self.value.gather_rows(indices)?;
        Var::record("gather_rows", y, &[Some(self)], indices.clone(), |indices, flow| {
            // Repeated indices make this a sum of gradients.
            let dy = widen(flow.dy()?)?;
            flow.add_to_parts(dy, |table, dy| table.scatter_add_rows(&indices, dy))
        })
    }

    /// A copy with each of `rows` added to the row at its index. Repeated indices add up.
    pub fn scatter_add_rows(&self, indices: &Tensor, rows: &Var) -> Result<Var> {
        let y = self.value.copy()?;
        y.scatter_add_rows(indices, &rows.value)?;
        Var::record(
            "scatter_add_rows",
            y,
            &[Some(self), Some(rows)],
            indices.clone(),
            |indices, flow| {
                let dy = flow.dy()?;
                flow.add(1, || dy.gather_rows(&indices))?;
                flow.add(0, || Ok(dy))
            },
        )
    }
}
