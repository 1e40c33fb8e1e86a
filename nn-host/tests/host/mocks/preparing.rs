//! The queued mock with the graph extension. It runs a list by its own kernels, and notes what it saw.

use super::queued::{Bytes, Queued};
use nn_plugin_api::sdk::{
    Call, CallList, Declaration, Definition, DeviceMemory, Error, Flags, Graphs, ListedBuffer,
    Open, Plugin, Replay, Result, Timing,
};
use nn_plugin_api::{DType, Op};
use std::cell::RefCell;
use std::sync::{Arc, Mutex, Weak};

/// A list as the plugin got it.
#[derive(Debug)]
pub struct Seen {
    pub ops: Vec<Op>,
    pub varying: Vec<usize>,
    pub buffers: Vec<ListedBuffer>,
}

/// What a test can see and change of the extension.
#[derive(Default)]
pub struct Lists {
    /// Each list that was prepared. It is gone once it is released.
    seen: Mutex<Vec<Weak<Seen>>>,
    /// The failure of the next `prepare`.
    pub refusal: Mutex<Option<Error>>,
}

thread_local!(static LAST_OPENED: RefCell<Arc<Lists>> = RefCell::default());

impl Lists {
    pub fn of_last_opened() -> Arc<Self> {
        LAST_OPENED.take()
    }

    /// The lists that are not released, in the order in which they came.
    pub fn live(&self) -> Vec<Arc<Seen>> {
        self.seen.lock().unwrap().iter().filter_map(Weak::upgrade).collect()
    }
}

pub struct Preparing {
    device: Queued,
    lists: Arc<Lists>,
}

impl Preparing {
    fn enqueue(&self, call: &Call) -> Result<()> {
        assert_eq!(call.custom_name(), (call.op() == Op::Custom).then_some("mock.echo"));
        self.device.enqueue(call)
    }
}

impl Plugin for Preparing {
    const NAME: &'static str = "preparing";
    const ABI_MINOR: u32 = 2;

    fn define(plugin: &mut Definition<Self>) {
        plugin.device_memory();
        plugin.graphs();
        let rows = [Op::Add, Op::Mul, Op::Neg, Op::Copy, Op::GatherRows, Op::SgdUpdate];
        plugin.kernel(&rows, DType::F32, Flags::NONE, Self::enqueue);
        let like_x = |call: &Call| Ok(vec![(call.dtype(), *call.input(0)?.shape())]);
        let echo = Declaration::new("mock.echo", "x", "y", like_x);
        plugin.custom(echo, DType::F32, Flags::NONE, Self::enqueue);
    }

    fn devices() -> Result<Vec<nn_plugin_api::sdk::Device>> {
        Queued::devices()
    }

    fn open(request: &Open) -> Result<Self> {
        let lists = Arc::default();
        LAST_OPENED.set(Arc::clone(&lists));
        Ok(Self { device: Queued::open(request)?, lists })
    }

    fn set_timing(&self, on: bool) -> Result<()> {
        self.device.set_timing(on)
    }

    fn take_timings(&self) -> Result<Vec<Timing>> {
        self.device.take_timings()
    }
}

impl Graphs for Preparing {
    type Prepared = Arc<Seen>;

    fn prepare(&self, list: &CallList) -> Result<Arc<Seen>> {
        self.lists.refusal.lock().unwrap().take().map_or(Ok(()), Err)?;
        let calls = 0..list.call_count();
        let seen = Arc::new(Seen {
            ops: calls.clone().map(|index| Ok(list.call(index)?.op())).collect::<Result<_>>()?,
            varying: calls.filter(|&index| list.varies(index)).collect(),
            buffers: list.buffers().collect(),
        });
        self.lists.seen.lock().unwrap().push(Arc::downgrade(&seen));
        Ok(seen)
    }

    fn run(&self, seen: &mut Arc<Seen>, replay: &mut Replay) -> Result<()> {
        (0..seen.ops.len()).try_for_each(|index| replay.with_call(index, |call| self.enqueue(call)))
    }
}

impl DeviceMemory for Preparing {
    type Buffer = Arc<Bytes>;

    fn alloc(&self, bytes: u64) -> Result<Arc<Bytes>> {
        self.device.alloc(bytes)
    }

    fn write(&self, buffer: &Arc<Bytes>, offset: u64, source: &[u8]) -> Result<()> {
        self.device.write(buffer, offset, source)
    }

    fn read(&self, buffer: &Arc<Bytes>, offset: u64, target: &mut [u8]) -> Result<()> {
        self.device.read(buffer, offset, target)
    }

    fn sync(&self) -> Result<()> {
        self.device.sync()
    }
}
