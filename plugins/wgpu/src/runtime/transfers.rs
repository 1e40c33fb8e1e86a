//! Moving bytes between the host and the device, and reporting bad indices.

use super::queue::MOST_STAGED;
use super::tally::Tally;
use super::{Buffer, Runtime, create_buffer};
use crate::plan::{Place, Plan, Tensor, Tiles, Walk};
use crate::shader::Programs;
use nn_plugin_api::sdk::{Error, Result};
use nn_plugin_api::{DType, Layout, Op};

/// The size of the record that `check_index` fills.
pub const FAULT_BYTES: usize = 32;
/// What a download starts with: that record, and the tally.
const HEADER_BYTES: usize = FAULT_BYTES + 16;
pub const LEAST_STAGING: usize = 64 << 10;
/// What a staging buffer needs besides the wanted bytes, which can start and end within a word.
const MARGIN: usize = HEADER_BYTES + 8;

pub fn create_readable(device: &wgpu::Device, bytes: usize) -> wgpu::Buffer {
    create_buffer(device, bytes as u64, wgpu::BufferUsages::MAP_READ | wgpu::BufferUsages::COPY_DST)
}

impl Runtime {
    pub fn write(&mut self, buffer: &Buffer, offset: usize, source: &[u8]) -> Result<()> {
        self.health.check()?;
        // wgpu copies only whole words, so a kernel stores the bytes at either end.
        let (head, rest) = source.split_at((offset.next_multiple_of(4) - offset).min(source.len()));
        let (words, tail) = rest.split_at(rest.len() / 4 * 4);
        let start = offset + head.len();
        for (index, chunk) in words.chunks(MOST_STAGED).enumerate() {
            self.queue.upload(buffer, start + index * MOST_STAGED, chunk)?;
        }
        self.write_within_word(buffer, offset, head)?;
        self.write_within_word(buffer, start + words.len(), tail)
    }

    fn write_within_word(&mut self, buffer: &Buffer, offset: usize, bytes: &[u8]) -> Result<()> {
        let layout = Layout::new(&[bytes.len()], &[1], offset).filter(|_| !bytes.is_empty());
        let Some(layout) = layout else { return Ok(()) };
        let packed = bytes.iter().rev().fold(0, |word, &byte| word << 8 | usize::from(byte));
        let mut walk = Walk::new("write bytes", layout.shape())?;
        walk.coordinate("i", 0)?.word("packed", packed);
        self.store(buffer, (DType::U8, layout), walk, "y = i32(p.packed >> (8u * i));".into())
    }

    /// Runs code that sets `y`, for each element of a view of a buffer.
    pub(super) fn store(
        &mut self,
        buffer: &Buffer,
        (dtype, layout): (DType, Layout),
        mut walk: Walk,
        code: String,
    ) -> Result<()> {
        walk.write("y", Tensor::new(Place::Output(0), dtype, layout))?;
        let (tiles, programs) = (Tiles::default(), Programs::default());
        let mut plan = Plan::new(self.limits, &tiles, &programs);
        walk.map(&mut plan, code)?;
        self.run_once(Op::Copy, plan.launches, &|_| Ok(buffer))
    }

    pub fn read(&mut self, buffer: &Buffer, offset: usize, target: &mut [u8]) -> Result<()> {
        if target.is_empty() {
            return self.sync();
        }
        let most = self.make_room_to_read(target.len())?;
        for (index, chunk) in target.chunks_mut(most).enumerate() {
            self.download(Some((buffer, offset + index * most, chunk)))?;
        }
        Ok(())
    }

    pub fn sync(&mut self) -> Result<()> {
        if self.unchecked || self.queue.is_unconfirmed() {
            return self.download(None);
        }
        self.groups.drop_stale();
        self.wait()
    }

    /// Waits for all work, and reports any that was dropped. A lost device shows in the wait.
    fn wait(&mut self) -> Result<()> {
        self.queue.finish()?;
        self.queue.failure.take().map_or(Ok(()), Err)
    }

    /// Waits for all work, and fetches the header with the wanted bytes.
    fn download(&mut self, wanted: Option<(&Buffer, usize, &mut [u8])>) -> Result<()> {
        self.health.check()?;
        self.groups.drop_stale();
        let (skipped, length) = wanted.as_ref().map_or((0, 0), |(_, at, to)| (at % 4, to.len()));
        let copied = (skipped + length).next_multiple_of(4);
        let staging = self.staging.clone();
        let unchecked = std::mem::take(&mut self.unchecked);
        // The count grows with each download, so that of an earlier one cannot pass for it.
        self.queue.end_work();
        let tally = self.queue.tally.as_ref().map(|tally| tally.buffer.clone());
        let encoder = self.queue.encoder();
        if unchecked {
            encoder.copy_buffer_to_buffer(&self.faults.raw, 0, &staging, 0, FAULT_BYTES as u64);
            encoder.clear_buffer(&self.faults.raw, 0, None);
        }
        if let Some((buffer, offset, _)) = &wanted {
            let (from, to) = ((offset - skipped) as u64, HEADER_BYTES as u64);
            encoder.copy_buffer_to_buffer(&buffer.raw, from, &staging, to, copied as u64);
        }
        if let Some(tally) = &tally {
            encoder.copy_buffer_to_buffer(tally, 0, &staging, FAULT_BYTES as u64, 4);
        }
        self.queue.submit()?;
        if self.queue.failure.is_some() {
            return self.wait();
        }
        let expected = self.queue.tally.as_mut().map(Tally::confirm);
        self.queue.fetch(&staging, HEADER_BYTES + copied, |bytes| {
            let (header, bytes) = bytes.split_at(HEADER_BYTES);
            let (record, count) = header.split_at(FAULT_BYTES);
            if expected.is_some_and(|expected| count[..4] != expected.to_le_bytes()) {
                self.health
                    .lose("its driver ended some work early, for a fault or its length".into());
                return self.health.check();
            }
            if unchecked {
                report(bytemuck::pod_read_unaligned(record))?;
            }
            if let Some((.., target)) = wanted {
                target.copy_from_slice(&bytes[skipped..][..length]);
            }
            Ok(())
        })?
    }

    /// Grows the staging buffer for a read, if there is memory, and says how much it takes at once.
    fn make_room_to_read(&mut self, bytes: usize) -> Result<usize> {
        self.health.check()?;
        let wanted = bytes.min(MOST_STAGED) + MARGIN;
        let size = wanted.next_power_of_two().min(MOST_STAGED + MARGIN);
        if self.staging.size() < wanted as u64
            && let Ok(larger) = self.queue.with_room(|device| create_readable(device, size))
        {
            self.staging = larger;
        }
        Ok(self.staging.size() as usize - MARGIN)
    }
}

fn report([found, operation, bound, _, low, high, ..]: [u32; FAULT_BYTES / 4]) -> Result<()> {
    let Some(op) = Op::from_code(operation).filter(|_| found != 0) else { return Ok(()) };
    let index = (u64::from(high) << 32 | u64::from(low)).cast_signed();
    let (what, of) = match op {
        Op::GatherRows | Op::ScatterAddRows => ("index", "rows"),
        Op::Gather | Op::Scatter | Op::IndexSelect | Op::IndexAdd => ("index", "entries"),
        _ => ("label", "classes"),
    };
    Err(Error::invalid(format!("{op}: {what} {index} is out of range for {bound} {of}")))
}
