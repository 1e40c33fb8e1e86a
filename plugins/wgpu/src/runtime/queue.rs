//! Recording and submitting.
//!
//! Dispatches gather in one open compute pass. It is submitted when it holds enough of them or
//! enough work, and the host waits once a few submissions are in flight. So a loop that never
//! reads holds bounded memory, and no submission is long enough for a driver's watchdog.
//! After a wait the device is idle, so the first submissions are short and get it going.

use super::pipelines::Pipeline;
use super::tally::Tally;
use super::timing::Clock;
use super::{Buffer, Health, create_buffer};
use crate::plan::{BINDING_ALIGNMENT, Parameters};
use nn_plugin_api::Op;
use nn_plugin_api::sdk::{Error, Result};
use std::collections::VecDeque;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

/// The most dispatches and uploads in one submission.
pub const MOST_COMMANDS: usize = 64;
/// The same for an idle device. It doubles with each submission in flight.
const FIRST_COMMANDS: usize = 16;
/// How many times as many a replay takes, since it records faster.
const REPLAY_FACTOR: usize = 4;
/// The work after which a submission goes, in multiply-adds or bytes moved.
const MOST_WORK: u64 = 1 << 32;
/// The most work in one dispatch: about a second on the slowest discrete GPUs, and on other ones.
/// A lower limit would leave a fast device with too few workgroups to fill it.
const LONGEST_ON_DISCRETE: u64 = 1 << 38;
const LONGEST_ELSEWHERE: u64 = 1 << 35;
/// The uploaded bytes after which a submission goes. Each has a staging buffer until then.
pub const MOST_STAGED: usize = 32 << 20;
const MOST_IN_FLIGHT: usize = 4;
/// The size of the buffer for parameters that are not immediates.
const UNIFORM_BYTES: usize = 64 << 10;
/// The most workgroups along one axis.
const GRID_SIDE: u32 = 65_535;

/// A launch that is compiled and bound.
pub struct Dispatch<'a> {
    pub op: Op,
    pub pipeline: &'a Pipeline,
    pub group: &'a wgpu::BindGroup,
    pub parameters: &'a Parameters,
    pub groups: u32,
    pub work: u64,
    pub is_replayed: bool,
}

/// What has been recorded since the last submission.
#[derive(Default)]
struct Batch {
    // The pass comes first, so that it ends before its encoder is dropped.
    pass: Option<wgpu::ComputePass<'static>>,
    encoder: Option<wgpu::CommandEncoder>,
    /// The copies that run before `encoder`.
    uploads: Option<wgpu::CommandEncoder>,
    /// The one of the queue's `ring` that a copy reads.
    lent: Option<wgpu::Buffer>,
    /// Whether it has dispatches, and whether they have been ended with the tally's.
    has_work: bool,
    is_tallied: bool,
    commands: usize,
    work: u64,
    staged: usize,
}

pub struct Queue {
    device: wgpu::Device,
    raw: wgpu::Queue,
    health: Health,
    /// The most work in one dispatch.
    pub longest: u64,
    batch: Batch,
    /// The number of the open batch, from 1.
    serial: u64,
    in_flight: VecDeque<wgpu::SubmissionIndex>,
    pub uniforms: wgpu::Buffer,
    /// What `uniforms` gets when the open batch is submitted.
    parameters: Vec<u8>,
    /// Mapped buffers of that size, of which a submission may take the first. They are made at the
    /// start, since a call must not run out of memory once it has written something.
    ring: VecDeque<wgpu::Buffer>,
    /// Why a submission was dropped. The next sync reports it, since results are missing.
    pub failure: Option<Error>,
    pub clock: Option<Clock>,
    pub tally: Option<Tally>,
    pub dispatches: u64,
    pub submissions: u64,
}

impl Queue {
    pub fn new(device: &wgpu::Device, raw: wgpu::Queue, health: &Health, verify: bool) -> Self {
        let usage = wgpu::BufferUsages::UNIFORM | wgpu::BufferUsages::COPY_DST;
        Self {
            device: device.clone(),
            raw,
            health: health.clone(),
            longest: match device.adapter_info().device_type {
                wgpu::DeviceType::DiscreteGpu => LONGEST_ON_DISCRETE,
                _ => LONGEST_ELSEWHERE,
            },
            batch: Batch::default(),
            serial: 1,
            in_flight: VecDeque::new(),
            uniforms: create_buffer(device, UNIFORM_BYTES as u64, usage),
            parameters: Vec::new(),
            // Each has been waited for, and so is mapped again, before its next turn.
            ring: (0..MOST_IN_FLIGHT + 2).map(|_| create_staging(device, UNIFORM_BYTES)).collect(),
            failure: None,
            clock: None,
            tally: verify.then(|| Tally::new(device)),
            dispatches: 0,
            submissions: 0,
        }
    }

    pub fn timestamp_period(&self) -> f32 {
        self.raw.get_timestamp_period()
    }

    /// The open encoder, with no pass in progress.
    pub fn encoder(&mut self) -> &mut wgpu::CommandEncoder {
        self.batch.pass = None;
        self.batch
            .encoder
            .get_or_insert_with(|| self.device.create_command_encoder(&Default::default()))
    }

    /// Records a launch: as one dispatch, or as several if that one would take too long.
    pub fn dispatch<'a>(
        &mut self,
        launch: &Dispatch,
        buffers: impl Iterator<Item = &'a Buffer> + Clone,
    ) -> Result<()> {
        let each = match launch.work.div_ceil(self.longest) {
            0 | 1 => launch.groups,
            // A second row could have spare workgroups, which would repeat those of the next part.
            parts => (u64::from(launch.groups).div_ceil(parts) as u32).min(GRID_SIDE),
        };
        (0..launch.groups).step_by(each.max(1) as usize).try_for_each(|first| {
            let part = first..launch.groups.min(first + each);
            self.dispatch_part(launch, part, buffers.clone())
        })
    }

    fn dispatch_part<'a>(
        &mut self,
        launch: &Dispatch,
        part: Range<u32>,
        buffers: impl Iterator<Item = &'a Buffer>,
    ) -> Result<()> {
        let Dispatch { op, pipeline, group, .. } = *launch;
        if self.parameters.len() + BINDING_ALIGNMENT + pipeline.parameter_bytes > UNIFORM_BYTES {
            self.submit()?;
        }
        let mut pass = match self.batch.pass.take() {
            Some(pass) => pass,
            None => self.begin_pass(op, pipeline.label),
        };
        pass.set_pipeline(&pipeline.raw);
        let start = self.parameters.len().next_multiple_of(BINDING_ALIGNMENT);
        self.parameters.resize(start, 0);
        launch.parameters.write(part.start, &mut self.parameters);
        if pipeline.immediates {
            pass.set_bind_group(0, group, &[]);
            pass.set_immediates(0, &self.parameters[start..]);
            self.parameters.truncate(start);
        } else {
            pass.set_bind_group(0, group, &[start as u32]);
        }
        let groups = part.end - part.start;
        let rows = groups.div_ceil(GRID_SIDE);
        pass.dispatch_workgroups(groups.div_ceil(rows), rows, 1);
        // Timestamps belong to a pass, so a timed dispatch has its own.
        self.batch.pass = Some(pass).filter(|_| self.clock.is_none());
        buffers.for_each(|buffer| buffer.batch.set(self.serial));
        self.dispatches += 1;
        self.batch.has_work = true;
        self.batch.work += launch.work / u64::from(launch.groups) * u64::from(groups);
        // The clock has room for only so many timestamps.
        let is_longer = launch.is_replayed && self.clock.is_none();
        self.count_command(if is_longer { REPLAY_FACTOR } else { 1 })
    }

    fn begin_pass(&mut self, op: Op, label: &'static str) -> wgpu::ComputePass<'static> {
        let mut clock = self.clock.take();
        let timestamp_writes = clock.as_mut().map(|clock| clock.time(op, label));
        let descriptor = wgpu::ComputePassDescriptor { label: None, timestamp_writes };
        let pass = self.encoder().begin_compute_pass(&descriptor).forget_lifetime();
        self.clock = clock;
        pass
    }

    /// Ends the dispatches of the open batch with the tally's.
    pub fn end_work(&mut self) {
        let Some(tally) = self.tally.take() else { return };
        let open = self.batch.pass.take();
        let begin = || self.encoder().begin_compute_pass(&Default::default()).forget_lifetime();
        tally.record(&mut open.unwrap_or_else(begin));
        self.batch.is_tallied = true;
        self.tally = Some(tally);
    }

    /// Stores whole words, after all that was recorded.
    pub fn upload(&mut self, buffer: &Buffer, offset: usize, bytes: &[u8]) -> Result<()> {
        // An upload runs before the batch that it is submitted with.
        if buffer.batch.get() == self.serial {
            self.submit()?;
        }
        // `write_buffer` would make its own staging buffer, and lose the device if memory is full.
        let Ok(staging) = self.with_room(|device| create_staging(device, bytes.len())) else {
            return bytes.chunks(UNIFORM_BYTES).enumerate().try_for_each(|(index, chunk)| {
                self.copy_by_ring(chunk, &buffer.raw, offset + index * UNIFORM_BYTES);
                self.submit()
            });
        };
        self.copy_in(&staging, bytes, &buffer.raw, offset);
        self.batch.staged += bytes.len();
        self.count_command(1)
    }

    /// Makes something that needs memory, after a wait if there is none at first: dropped buffers
    /// give theirs up only once the work on them is done.
    pub fn with_room<T>(&mut self, make: impl Fn(&wgpu::Device) -> T) -> Result<T> {
        let made = make(&self.device);
        if self.health.check().is_ok() {
            return Ok(made);
        }
        self.finish()?;
        let made = make(&self.device);
        self.health.check().map(|()| made)
    }

    /// Copies bytes through a mapped buffer, before the dispatches of the open batch.
    fn copy_in(
        &mut self,
        staging: &wgpu::Buffer,
        bytes: &[u8],
        target: &wgpu::Buffer,
        offset: usize,
    ) {
        let size = bytes.len() as u64;
        match staging.get_mapped_range_mut(..size) {
            Ok(mut view) => view.copy_from_slice(bytes),
            Err(why) => self.health.lose(why.to_string()),
        }
        staging.unmap();
        let begin = || self.device.create_command_encoder(&Default::default());
        let uploads = self.batch.uploads.get_or_insert_with(begin);
        uploads.copy_buffer_to_buffer(staging, 0, target, offset as u64, size);
    }

    /// The same through the ring, which a batch can do once.
    fn copy_by_ring(&mut self, bytes: &[u8], target: &wgpu::Buffer, offset: usize) {
        let staging = self.ring[0].clone();
        self.ring.rotate_left(1);
        self.copy_in(&staging, bytes, target, offset);
        self.batch.lent = Some(staging);
    }

    fn count_command(&mut self, factor: usize) -> Result<()> {
        self.batch.commands += 1;
        let Batch { commands, work, staged, .. } = self.batch;
        let most = factor * MOST_COMMANDS.min(FIRST_COMMANDS << self.in_flight.len());
        let full = commands >= most || work >= MOST_WORK || staged >= MOST_STAGED;
        if full { self.submit() } else { Ok(()) }
    }

    /// Whether there is work that no read of the tally has shown to be done.
    pub fn is_unconfirmed(&self) -> bool {
        self.tally.as_ref().is_some_and(|tally| self.batch.has_work || !tally.is_confirmed())
    }

    /// Starts what was recorded. It fails only for a lost device.
    pub fn submit(&mut self) -> Result<()> {
        if self.batch.has_work && !self.batch.is_tallied {
            self.end_work();
        }
        if !self.parameters.is_empty() {
            let mut parameters = std::mem::take(&mut self.parameters);
            self.copy_by_ring(&parameters, &self.uniforms.clone(), 0);
            parameters.clear();
            self.parameters = parameters;
        }
        let Batch { pass, mut encoder, uploads, lent, is_tallied, .. } =
            std::mem::take(&mut self.batch);
        drop(pass);
        if encoder.is_none() && uploads.is_none() {
            return Ok(());
        }
        if let (Some(clock), Some(encoder)) = (&self.clock, &mut encoder) {
            clock.resolve(encoder);
        }
        let commands = uploads.into_iter().chain(encoder).map(wgpu::CommandEncoder::finish);
        self.in_flight.extend(self.raw.submit(commands));
        if let Some(staging) = lent {
            staging.map_async(wgpu::MapMode::Write, .., |_| {});
        }
        self.serial += 1;
        self.submissions += 1;
        if let Err(error) = self.health.check() {
            self.health.check()?;
            self.failure
                .get_or_insert(Error::internal(format!("queued work was dropped: {error}")));
            // The ring has turned, although nothing more is in flight.
            self.wait(None)?;
        } else if let Some(tally) = &mut self.tally {
            tally.expected = tally.expected.wrapping_add(is_tallied.into());
        }
        if let Some(mut clock) = self.clock.take() {
            let period = self.timestamp_period();
            let collected =
                clock.collect(period, |buffer, bytes| self.fetch(buffer, bytes, <[u8]>::to_vec));
            self.clock = Some(clock);
            return collected;
        }
        match self.in_flight.len() > MOST_IN_FLIGHT {
            true => self.in_flight.pop_front().map_or(Ok(()), |oldest| self.wait(Some(oldest))),
            false => Ok(()),
        }
    }

    /// Runs all that was recorded, and waits for it.
    pub fn finish(&mut self) -> Result<()> {
        self.submit()?;
        self.wait(None)
    }

    /// Waits for one submission, or for all.
    fn wait(&mut self, submission_index: Option<wgpu::SubmissionIndex>) -> Result<()> {
        if submission_index.is_none() {
            self.in_flight.clear();
        }
        wait(&self.device, submission_index, None).unwrap_or_else(|why| self.health.lose(why));
        self.health.check()
    }

    /// Waits for all submissions, and lends the first bytes of a buffer that the host can map.
    pub fn fetch<T>(
        &mut self,
        buffer: &wgpu::Buffer,
        bytes: usize,
        take: impl FnOnce(&[u8]) -> T,
    ) -> Result<T> {
        // A failure shows below, as a range that is not mapped.
        buffer.map_async(wgpu::MapMode::Read, ..bytes as u64, |_| {});
        self.wait(None)?;
        let view = buffer.get_mapped_range(..bytes as u64);
        let view =
            view.map_err(|why| Error::internal(format!("cannot read from the GPU: {why}")))?;
        let taken = take(&view);
        drop(view);
        buffer.unmap();
        Ok(taken)
    }
}

/// A buffer that the host can fill at once.
fn create_staging(device: &wgpu::Device, bytes: usize) -> wgpu::Buffer {
    device.create_buffer(&wgpu::BufferDescriptor {
        label: None,
        size: bytes as u64,
        usage: wgpu::BufferUsages::MAP_WRITE | wgpu::BufferUsages::COPY_SRC,
        mapped_at_creation: true,
    })
}

/// Waits for one submission or for all, or tells why it could not.
pub fn wait(
    device: &wgpu::Device,
    submission_index: Option<wgpu::SubmissionIndex>,
    timeout: Option<Duration>,
) -> Result<(), String> {
    // wgpu panics where it finds the device gone while it waits.
    let poll = || device.poll(wgpu::PollType::Wait { submission_index, timeout });
    match catch_unwind(AssertUnwindSafe(poll)) {
        Ok(polled) => polled.map(drop).map_err(|why| why.to_string()),
        Err(_) => Err("it failed during a wait".into()),
    }
}
