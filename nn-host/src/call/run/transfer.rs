//! Bytes between tensors and the host, and the host's own loops.

use crate::call::inconsistent;
use crate::context::Queue;
use crate::error::ensure;
use crate::memory::zeroed;
use crate::{DType, ErrorKind, Result, Tensor, bf16, f16};
use nn_plugin_api::Layout;

impl Queue<'_> {
    /// Fills a tensor's memory from its first element to its last.
    pub(crate) fn upload(&self, tensor: &Tensor, bytes: &[u8]) -> Result<()> {
        let extent = tensor.extent();
        let bytes = &bytes[..extent.len()];
        if bytes.is_empty() {
            return Ok(());
        }
        self.bind(tensor.storage())?;
        self.state.tally.uploads.add();
        let handle = tensor.storage().handle();
        let Some(write) = self.context.table.slots.write else {
            // SAFETY: the extent lies in host memory that the lock guards. Imported memory can be
            // the source too, so the two may overlap.
            unsafe { handle.cast::<u8>().add(extent.start).copy_from(bytes.as_ptr(), bytes.len()) };
            return Ok(());
        };
        let (offset, count) = (extent.start as u64, bytes.len() as u64);
        // SAFETY: the context is open and locked, and the extent lies in this buffer of its own.
        self.enter(|context, error| unsafe {
            write(context, handle, offset, bytes.as_ptr().cast(), count, error)
        })?;
        tensor.storage().mark(None, tensor.bytes());
        Ok(())
    }

    /// Fetches a tensor's memory from its first element to its last, after all queued work.
    pub(crate) fn download(&self, tensor: &Tensor, bytes: &mut [u8]) -> Result<()> {
        let extent = tensor.extent();
        let bytes = &mut bytes[..extent.len()];
        if bytes.is_empty() {
            return self.sync();
        }
        self.bind(tensor.storage())?;
        self.state.tally.readbacks.add();
        let handle = tensor.storage().handle();
        let Some(read) = self.context.table.slots.read else {
            // SAFETY: as in `upload`.
            unsafe {
                handle.cast::<u8>().add(extent.start).copy_to(bytes.as_mut_ptr(), bytes.len())
            };
            return Ok(());
        };
        let (offset, count, target) = (extent.start as u64, bytes.len() as u64, bytes.as_mut_ptr());
        // SAFETY: as in `upload`; `target` has `count` bytes.
        let outcome = self.enter(|context, error| unsafe {
            read(context, handle, offset, target.cast(), count, error)
        });
        match outcome {
            // Only the read itself lacked room: the queued work has been judged by a sync.
            Err(error) if error.kind() == ErrorKind::OutOfMemory => Err(error),
            outcome => self.settle(outcome),
        }
    }

    /// `target = factor * target + source` with no kernel. Each is this context's, or in host
    /// memory, and they have one shape and dtype and do not overlap.
    pub(super) fn copy_on_host(&self, source: &Tensor, target: &Tensor, factor: f64) -> Result<()> {
        if target.is_empty() {
            return Ok(());
        }
        self.bind_all([source, target])?;
        let stage = |tensor: &Tensor, fetch: bool| -> Result<Vec<u64>> {
            let on_device = tensor.address().is_none();
            let mut words = zeroed(if on_device { tensor.extent().len().div_ceil(8) } else { 0 })?;
            if on_device && fetch {
                self.download(tensor, bytemuck::cast_slice_mut(&mut words))?;
            }
            Ok(words)
        };
        let from = stage(source, true)?;
        let mut to = stage(target, factor != 0.0 || !target.layout().is_dense())?;
        let pair = Pair {
            from: source.address().map_or(from.as_ptr().cast(), <*mut u8>::cast_const),
            to: target.address().unwrap_or(to.as_mut_ptr().cast()),
            layouts: [*target.layout(), *source.layout()],
        };
        let single = factor as f32;
        target.storage().count_write();
        // SAFETY: both addresses start the extents of their layouts, which the lock guards, and
        // each arm's type has the size of the dtype.
        unsafe {
            match (target.dtype(), factor != 0.0) {
                (DType::F32, true) => pair.each(|old: f32, new| single * old + new),
                (DType::F64, true) => pair.each(|old: f64, new| factor * old + new),
                (DType::F16, true) => pair
                    .each(|old: f16, new: f16| f16::from_f32(single * old.to_f32() + new.to_f32())),
                (DType::Bf16, true) => pair.each(|old: bf16, new: bf16| {
                    bf16::from_f32(single * old.to_f32() + new.to_f32())
                }),
                (dtype, _) => match dtype.size() {
                    1 => pair.each(|_, new: u8| new),
                    2 => pair.each(|_, new: u16| new),
                    4 => pair.each(|_, new: u32| new),
                    _ => pair.each(|_, new: u64| new),
                },
            }
        }
        match target.address() {
            Some(_) => Ok(()),
            None => self.upload(target, bytemuck::cast_slice(&to)),
        }
    }

    /// `rows[i] = table[indices[i]]` with no kernel. All are in host memory, and `rows` is apart.
    pub(super) fn gather_on_host(
        &self,
        table: &Tensor,
        indices: &Tensor,
        rows: &Tensor,
    ) -> Result<()> {
        self.bind_all([table, indices, rows])?;
        let first = indices.address().ok_or_else(inconsistent)?;
        let count = table.shape()[0];
        for (position, at) in indices.layout().offsets().enumerate() {
            // SAFETY: this is an element of `indices`, in host memory that the lock guards.
            let index = unsafe {
                match indices.dtype() {
                    DType::I64 => first.cast::<i64>().add(at).read(),
                    DType::I32 => first.cast::<i32>().add(at).read().into(),
                    _ => return Err(inconsistent()),
                }
            };
            ensure!(
                (0..count as i64).contains(&index),
                Invalid,
                "index {index}, at position {position}, is out of range for {count} entries"
            );
            self.copy_on_host(&table.select(0, index)?, &rows.select(0, position)?, 0.0)?;
        }
        Ok(())
    }
}

struct Pair {
    from: *const u8,
    to: *mut u8,
    /// The target's and the source's.
    layouts: [Layout; 2],
}

impl Pair {
    /// # Safety
    /// Both layouts' elements are valid `T`s from these addresses on, and nothing else uses them.
    unsafe fn each<T: Copy>(mut self, merge: impl Fn(T, T) -> T) {
        Layout::merge_axes(&mut self.layouts);
        let [(len, to_step), (_, from_step)] =
            self.layouts.map(|l| l.axes().next_back().unwrap_or((1, 0)));
        let [to_rows, from_rows] =
            self.layouts.map(|l| l.keep_axes(|axis| axis + 1 < l.rank()).offsets());
        for (to_row, from_row) in to_rows.zip(from_rows) {
            for i in 0..len {
                // SAFETY: these are elements of the layouts.
                unsafe {
                    let to = self.to.cast::<T>().add(to_row + i * to_step);
                    *to = merge(*to, *self.from.cast::<T>().add(from_row + i * from_step));
                }
            }
        }
    }
}
