//! A backend with memory of its own, whose kernels run only when something waits for them.

use nn_plugin_api::params::Sgd;
use nn_plugin_api::sdk::{
    Call, Declaration, Definition, Device, DeviceMemory, Error, Flags, Open, Operand, Plugin,
    Result, Timing,
};
use nn_plugin_api::{DType, DTypes, DeviceKind, Layout, Op, Scalar};
use std::cell::{Cell, RefCell};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

pub const LARGEST_BUFFER: u64 = 1 << 24;
const ALIGNMENT: u64 = 256;
const LONGEST_QUEUE: usize = 64;

/// It has a strided copy that accumulates.
pub type Queued = Mock<true>;
/// It has no copy at all.
pub type Bare = Mock<false>;

/// A function of the plugin that a test can make fail.
#[derive(Clone, Copy, PartialEq)]
pub enum Fault {
    Kernel,
    Read,
    Flush,
    /// The next kernel, once it runs.
    Later,
}

/// What a test can see and change in a context.
#[derive(Default)]
pub struct Controls {
    /// The bytes of the buffers that exist, those that only queued work holds included.
    pub held: AtomicU64,
    /// How many bytes the device has, unless it is 0.
    pub capacity: AtomicU64,
    /// The calls other than free and close.
    pub calls: AtomicU64,
    pub closed: AtomicBool,
    /// Each entry is the outcome of one coming call.
    faults: Mutex<Vec<(Fault, Result<()>)>>,
}

thread_local!(static LAST_OPENED: RefCell<Arc<Controls>> = RefCell::default());

impl Controls {
    pub fn of_last_opened() -> Arc<Self> {
        LAST_OPENED.take()
    }

    /// Makes a function fail once.
    pub fn inject(&self, fault: Fault, error: Error) {
        self.inject_after(0, fault, error);
    }

    pub fn inject_after(&self, successes: usize, fault: Fault, error: Error) {
        let outcomes = std::iter::repeat_n(Ok(()), successes).chain([Err(error)]);
        self.faults.lock().unwrap().extend(outcomes.map(|outcome| (fault, outcome)));
    }

    fn meet(&self, fault: Fault) -> Result<()> {
        self.calls.fetch_add(1, Relaxed);
        let mut faults = self.faults.lock().unwrap();
        faults.iter().position(|(at, _)| *at == fault).map_or(Ok(()), |i| faults.remove(i).1)
    }
}

pub struct Bytes(Mutex<Vec<u8>>, Arc<Controls>);

impl Drop for Bytes {
    fn drop(&mut self) {
        self.1.held.fetch_sub(self.0.get_mut().unwrap().len() as u64, Relaxed);
    }
}

/// An operand that outlives its call.
struct View {
    bytes: Arc<Bytes>,
    layout: Layout,
    dtype: DType,
    factor: f64,
}

impl View {
    fn new(operand: Operand) -> Result<Self> {
        let bytes = operand.buffer::<Arc<Bytes>>()?.clone();
        let (layout, dtype, factor) = (*operand.layout(), operand.dtype(), operand.factor());
        Ok(Self { bytes, layout, dtype, factor })
    }

    fn places(&self) -> impl Iterator<Item = std::ops::Range<usize>> {
        let (size, first) = (self.dtype.size(), self.layout.offset());
        self.layout.offsets().map(move |at| (first + at) * size..(first + at + 1) * size)
    }

    fn load(&self) -> Vec<f64> {
        let bytes = self.bytes.0.lock().unwrap();
        let bits = |own: &[u8]| own.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
        self.places().map(|at| Scalar::from_bits(self.dtype, bits(&bytes[at])).to_f64()).collect()
    }

    fn store(&self, mut values: Vec<f64>) {
        if self.factor != 0.0 {
            values.iter_mut().zip(self.load()).for_each(|(new, old)| *new += self.factor * old);
        }
        let mut bytes = self.bytes.0.lock().unwrap();
        for (at, value) in self.places().zip(values) {
            let bits = Scalar::from(value).to_bits(self.dtype).unwrap();
            bytes[at].copy_from_slice(&bits.to_le_bytes()[..self.dtype.size()]);
        }
    }
}

struct Work {
    op: Op,
    inputs: Vec<View>,
    outputs: Vec<View>,
    lr: f64,
    fate: Result<()>,
}

impl Work {
    fn run(self) -> Result<()> {
        self.fate?;
        let x: Vec<_> = self.inputs.iter().map(View::load).collect();
        let pairs = |f: &dyn Fn(f64, f64) -> f64| -> Vec<f64> {
            x[0].iter().zip(&x[1]).map(|(&a, &b)| f(a, b)).collect()
        };
        let results = match self.op {
            Op::Add => vec![pairs(&|a, b| a + b)],
            Op::Mul => vec![pairs(&|a, b| a * b)],
            Op::Neg => vec![x[0].iter().map(|x| -x).collect()],
            // With no momentum.
            Op::SgdUpdate => vec![pairs(&|p, g| p - self.lr * g), pairs(&|_, g| -self.lr * g)],
            Op::GatherRows => {
                let rows: Vec<_> = x[0].chunks(self.inputs[0].layout.shape()[1]).collect();
                let row = |&index: &f64| {
                    let row = rows.get(index as usize).filter(|_| index >= 0.0).copied();
                    row.ok_or_else(|| Error::invalid(format!("gather_rows: bad index {index}")))
                };
                vec![x[1].iter().map(row).collect::<Result<Vec<_>>>()?.concat()]
            }
            _ => x,
        };
        self.outputs.iter().zip(results).for_each(|(output, result)| output.store(result));
        Ok(())
    }
}

pub struct Mock<const COPIES: bool> {
    controls: Arc<Controls>,
    queue: RefCell<Vec<Work>>,
    /// The first failure since the last sync.
    failure: RefCell<Option<Error>>,
    dispatches: Cell<u64>,
    timings: RefCell<Option<Vec<Timing>>>,
}

impl<const COPIES: bool> Mock<COPIES> {
    pub fn enqueue(&self, call: &Call) -> Result<()> {
        self.controls.meet(Fault::Kernel)?;
        let inputs = (0..call.input_count()).map(|i| View::new(call.input(i)?));
        let outputs = (0..call.output_count()).map(|i| View::new(call.output(i)?));
        self.queue.borrow_mut().push(Work {
            op: call.op(),
            inputs: inputs.collect::<Result<_>>()?,
            outputs: outputs.collect::<Result<_>>()?,
            lr: if call.op() == Op::SgdUpdate { call.params::<Sgd>()?.lr } else { 0.0 },
            fate: self.controls.meet(Fault::Later),
        });
        self.dispatches.set(self.dispatches.get() + 2);
        if let Some(timings) = &mut *self.timings.borrow_mut() {
            timings.push(Timing::new(call.op(), "mock", 10, 5));
        }
        if self.queue.borrow().len() >= LONGEST_QUEUE {
            self.drain();
        }
        Ok(())
    }

    fn drain(&self) {
        for error in self.queue.take().into_iter().filter_map(|work| work.run().err()) {
            self.failure.borrow_mut().get_or_insert(error);
        }
    }
}

impl<const COPIES: bool> Drop for Mock<COPIES> {
    fn drop(&mut self) {
        self.controls.closed.store(true, Relaxed);
    }
}

impl<const COPIES: bool> Plugin for Mock<COPIES> {
    const NAME: &'static str = if COPIES { "queued" } else { "bare" };
    const ABI_MINOR: u32 = 2;

    fn define(plugin: &mut Definition<Self>) {
        use Op::*;
        plugin.device_memory();
        let rows = [Add, Mul, Neg, GatherRows, SgdUpdate];
        plugin.kernel(&rows, DType::F32, Flags::NONE, Self::enqueue);
        plugin.kernel(&[Cast], DTypes::FLOATS, Flags::NONE, Self::enqueue);
        let like_x = |call: &Call| Ok(vec![(call.dtype(), *call.input(0)?.shape())]);
        let echo = Declaration::new("mock.echo", "x", "y", like_x);
        plugin.custom(echo, DType::F32, Flags::NONE, Self::enqueue);
        if COPIES {
            plugin.kernel(&[Copy], DTypes::ANY, Flags::STRIDED | Flags::ACCUMULATE, Self::enqueue);
        }
    }

    fn devices() -> Result<Vec<Device>> {
        let mut device = Device::new("mock", DeviceKind::Discrete);
        (device.alignment, device.largest_buffer) = (ALIGNMENT, Some(LARGEST_BUFFER));
        Ok(vec![device])
    }

    fn open(_: &Open) -> Result<Self> {
        let (controls, queue, failure, dispatches, timings) = Default::default();
        LAST_OPENED.set(Arc::clone(&controls));
        Ok(Self { controls, queue, failure, dispatches, timings })
    }

    fn counters(&self) -> Vec<(&'static str, u64)> {
        self.controls.calls.fetch_add(1, Relaxed);
        vec![("dispatches", self.dispatches.get())]
    }

    fn trim(&self) {
        self.controls.calls.fetch_add(1, Relaxed);
    }

    fn set_timing(&self, on: bool) -> Result<()> {
        self.timings.replace(on.then(Vec::new));
        Ok(())
    }

    fn take_timings(&self) -> Result<Vec<Timing>> {
        Ok(self.timings.borrow_mut().as_mut().map(std::mem::take).unwrap_or_default())
    }
}

impl<const COPIES: bool> DeviceMemory for Mock<COPIES> {
    type Buffer = Arc<Bytes>;

    fn alloc(&self, bytes: u64) -> Result<Arc<Bytes>> {
        assert!(bytes > 0 && bytes <= LARGEST_BUFFER && bytes.is_multiple_of(ALIGNMENT));
        let Controls { held, capacity, .. } = &*self.controls;
        if (1..held.load(Relaxed) + bytes).contains(&capacity.load(Relaxed)) {
            return Err(Error::out_of_memory("the mock is full"));
        }
        held.fetch_add(bytes, Relaxed);
        // These bytes are NaN in every float dtype.
        Ok(Arc::new(Bytes(Mutex::new(vec![0xff; bytes as usize]), self.controls.clone())))
    }

    fn write(&self, buffer: &Arc<Bytes>, offset: u64, source: &[u8]) -> Result<()> {
        self.drain();
        buffer.0.lock().unwrap()[offset as usize..][..source.len()].copy_from_slice(source);
        Ok(())
    }

    fn read(&self, buffer: &Arc<Bytes>, offset: u64, target: &mut [u8]) -> Result<()> {
        self.controls.meet(Fault::Read)?;
        self.sync()?;
        target.copy_from_slice(&buffer.0.lock().unwrap()[offset as usize..][..target.len()]);
        Ok(())
    }

    fn sync(&self) -> Result<()> {
        self.controls.calls.fetch_add(1, Relaxed);
        self.drain();
        self.failure.take().map_or(Ok(()), Err)
    }

    fn flush(&self) -> Result<()> {
        self.controls.meet(Fault::Flush).inspect_err(|_| drop(self.queue.take()))
    }
}
