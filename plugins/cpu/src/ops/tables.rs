//! Rows of a table, picked by index.

use crate::simd::Real;
use crate::work::Work;
use nn_plugin_api::sdk::Result;

pub fn gather_rows(work: &Work) -> Result<()> {
    let [rows, width] = work.call.input(0)?.dims()?;
    let (table, indices) = (work.call.read_bytes(0)?, work.indices(1, rows, None)?);
    let bytes = width * work.call.dtype().size();
    work.pool.split(indices.len(), width).run([work.call.write_bytes(0)?], |range, [y]| {
        y.chunks_mut(bytes)
            .zip(&indices[range])
            .for_each(|(y, &index)| y.copy_from_slice(&table[index * bytes..][..bytes]));
    });
    Ok(())
}

/// Each thread owns a range of the table and looks through all the indices, so that repeats add
/// up in their own order.
pub fn scatter_add_rows<T: Real>(work: &Work) -> Result<()> {
    let [count, width] = work.call.output(0)?.dims()?;
    let (indices, rows) = (work.indices(1, count, None)?, work.packed::<T>(2)?);
    let parts = work.pool.split(indices.len(), width).parts.min(work.pool.threads());
    work.pool.split_into(count, parts).run([work.packed_output::<T>(0)?], |own, [table]| {
        for (index, row) in
            indices.iter().zip(rows.chunks(width)).filter(|(index, _)| own.contains(index))
        {
            table[(index - own.start) * width..]
                .iter_mut()
                .zip(row)
                .for_each(|(sum, &value)| *sum += value);
        }
    });
    Ok(())
}
