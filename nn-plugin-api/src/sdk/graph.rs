//! The graph extension: a list of calls that a plugin prepares once and runs often.

use super::call::Memory;
use super::custom::Customs;
use super::slots::{self, Context};
use super::{Call, Definition, Error, Plugin, Result, Scratch};
use crate::Op;
use crate::abi::{self, NnCall, NnCallList, NnError, NnListedCall, NnOperand, NnStatus, Void};

/// A backend that takes a recorded graph's calls all at once, and so plans or compiles them once.
/// It calls [`Definition::graphs`] in [`Plugin::define`].
///
/// ```
/// use nn_plugin_api::sdk::{
///     Call, CallList, Definition, Flags, Graphs, Open, Plugin, Replay, Result,
/// };
/// use nn_plugin_api::{DType, Op};
///
/// struct Tiny;
///
/// fn neg(_: &Tiny, call: &Call) -> Result<()> {
///     let y = call.write::<f32>(0)?;
///     y.iter_mut().zip(call.read::<f32>(0)?).for_each(|(y, x)| *y = -x);
///     Ok(())
/// }
///
/// impl Plugin for Tiny {
///     const NAME: &'static str = "tiny";
///     const ABI_MINOR: u32 = 2;
///
///     fn define(plugin: &mut Definition<Self>) {
///         plugin.kernel(&[Op::Neg], DType::F32, Flags::NONE, neg);
///         plugin.graphs();
///     }
///
///     fn open(_: &Open) -> Result<Self> {
///         Ok(Tiny)
///     }
/// }
///
/// impl Graphs for Tiny {
///     type Prepared = usize;
///
///     fn prepare(&self, list: &CallList) -> Result<usize> {
///         Ok(list.call_count())
///     }
///
///     // This loop is right only for kernels that never decline a call and take no scratch.
///     fn run(&self, count: &mut usize, replay: &mut Replay) -> Result<()> {
///         (0..*count).try_for_each(|index| replay.with_call(index, |call| neg(self, call)))
///     }
/// }
/// ```
pub trait Graphs: Plugin {
    /// What is kept for one list. The host drops it when it likes, even while its runs are queued.
    type Prepared: Send + 'static;

    /// Gets ready to run a list. It can hold any call that [`Plugin::supports`] did not refuse, even
    /// one that its kernel would decline. Decline such a list here.
    ///
    /// # Errors
    /// After [`Error::unsupported`], the host replays the list call by call.
    fn prepare(&self, list: &CallList) -> Result<Self::Prepared>;

    /// Computes or queues what the list's kernels would, on this replay's buffers.
    ///
    /// # Errors
    /// As for a kernel. [`Error::out_of_memory`] and [`Error::unsupported`] mean that no call has
    /// written anything, and the host starts again from the first. So take all scratch first. Once
    /// [`Replay::with_call`] has run a call, either of them becomes an [`Error::internal`].
    fn run(&self, prepared: &mut Self::Prepared, replay: &mut Replay) -> Result<()>;
}

impl<P: Graphs> Definition<P> {
    /// Offers the graph extension. It needs a [`Plugin::ABI_MINOR`] of 2 or more.
    pub fn graphs(&mut self) {
        const { assert!(P::ABI_MINOR >= 2, "graphs need an ABI_MINOR of 2 or more") };
        self.graphs = Some(abi::NnGraphs {
            prepare: Some(prepare::<P>),
            run: Some(run::<P>),
            release: Some(release::<P>),
        });
    }
}

/// Calls that run again and again, in order. Only the parameters of those that
/// [vary](Self::varies) ever change.
#[derive(Clone, Copy)]
pub struct CallList<'a> {
    raw: &'a NnCallList,
    scratch: &'a abi::NnScratch,
    customs: &'a dyn Declarations,
}

/// One buffer of a [`CallList`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ListedBuffer {
    /// Its views lie within so many bytes.
    pub bytes: u64,
    /// Whether nothing outside the list writes what the list reads there, or reads what it writes.
    pub is_temporary: bool,
}

/// A plugin's own operations, whatever its type.
trait Declarations {
    /// Tells a call of [`Op::Custom`] which of them it is.
    fn name<'a>(&'a self, call: &mut Call<'a>) -> Result<()>;
}

impl<P> Declarations for Customs<P> {
    fn name<'a>(&'a self, call: &mut Call<'a>) -> Result<()> {
        self.identify(call).map(drop)
    }
}

impl<'a> CallList<'a> {
    /// # Safety
    /// `raw` obeys the ABI for `'a`, and is a list of this context.
    unsafe fn new<P: Plugin>(raw: *const NnCallList, context: &'a Context<P>) -> Self {
        // SAFETY: the caller's promise.
        let raw = unsafe { &*raw };
        Self { raw, scratch: &context.scratch, customs: &context.definition.customs }
    }

    /// How many calls there are.
    pub fn call_count(&self) -> usize {
        self.raw.call_count
    }

    fn entry(&self, index: usize) -> Result<&'a NnListedCall> {
        if index >= self.raw.call_count {
            return Err(Error::internal(format!("the list has no call {index}")));
        }
        // SAFETY: there are `call_count` entries, `call_size` bytes apart.
        Ok(unsafe { &*self.raw.calls.byte_add(index * self.raw.call_size) })
    }

    /// A call with its present parameters. Its views have no data, but a
    /// [`buffer_number`](super::Operand::buffer_number).
    ///
    /// # Errors
    /// There is no such call.
    pub fn call(&self, index: usize) -> Result<Call<'a>> {
        // SAFETY: an entry points to a valid call, whose views hold numbers.
        unsafe { self.describe(&*self.entry(index)?.call, Memory::Listed) }
    }

    /// # Safety
    /// As for [`Call::new`].
    unsafe fn describe(&self, raw: &'a NnCall, memory: Memory) -> Result<Call<'a>> {
        // SAFETY: the caller's promise.
        let mut call = unsafe { Call::new(raw, memory, self.scratch) }?;
        if call.op() == Op::Custom {
            self.customs.name(&mut call)?;
        }
        Ok(call)
    }

    /// Whether the host may rewrite this call's parameters between runs.
    pub fn varies(&self, index: usize) -> bool {
        self.entry(index).is_ok_and(|entry| entry.flags & abi::NN_CALL_VARIES != 0)
    }

    /// The buffers, in the order of their numbers.
    pub fn buffers(&self) -> impl ExactSizeIterator<Item = ListedBuffer> + use<'a> {
        let list = self.raw;
        (0..list.buffer_count).map(move |number| {
            // SAFETY: there are `buffer_count` entries, `buffer_size` bytes apart.
            let raw = unsafe { &*list.buffers.byte_add(number * list.buffer_size) };
            let is_temporary = raw.flags & abi::NN_BUFFER_TEMPORARY != 0;
            ListedBuffer { bytes: raw.bytes, is_temporary }
        })
    }
}

/// One run of a [`CallList`]. Two of its buffers share memory only if the list writes neither.
pub struct Replay<'a> {
    list: CallList<'a>,
    handles: &'a [*mut Void],
    memory: Memory,
    may_have_written: bool,
}

impl<'a> Replay<'a> {
    /// The list that was prepared, with this run's parameters.
    pub fn list(&self) -> CallList<'a> {
        self.list
    }

    /// The buffer with this number, in a plugin with [`DeviceMemory`](super::DeviceMemory).
    ///
    /// # Errors
    /// There is no such buffer, or `B` is not the plugin's buffer type.
    pub fn buffer<B: 'static>(&self, number: usize) -> Result<&'a B> {
        // SAFETY: the host keeps the buffers of a run alive until it returns.
        unsafe { self.memory.buffer(self.handle(number)?) }
    }

    fn handle(&self, number: usize) -> Result<*mut Void> {
        let missing = || Error::internal(format!("the list has no buffer {number}"));
        self.handles.get(number).copied().ok_or_else(missing)
    }

    /// The source of temporary memory for this run.
    pub fn scratch(&self) -> Scratch<'a> {
        Scratch { raw: self.list.scratch, memory: self.memory }
    }

    /// Lends `body` a call on this run's buffers, as its kernel would get it. The call then counts
    /// as written, unless `body` declines it or runs out of memory. To look at a call beforehand,
    /// use [`CallList::call`].
    ///
    /// # Errors
    /// There is no such call, or `body` fails. The message then begins with the operation's name.
    pub fn with_call<T>(
        &mut self,
        index: usize,
        body: impl FnOnce(&Call) -> Result<T>,
    ) -> Result<T> {
        // SAFETY: an entry points to a valid call.
        let listed = unsafe { &*self.list.entry(index)?.call };
        let bind = |first: *const NnOperand, count: usize| {
            let operands = (0..count).map(|position| {
                // SAFETY: there are `count` operands, `operand_size` bytes apart.
                let mut operand = unsafe { *first.byte_add(position * listed.operand_size) };
                if operand.kind == abi::NN_VIEW {
                    operand.view.buffer = self.handle(operand.view.buffer.addr())?;
                }
                Ok(operand)
            });
            operands.collect::<Result<Vec<_>>>()
        };
        let inputs = bind(listed.inputs, listed.input_count)?;
        let outputs = bind(listed.outputs, listed.output_count)?;
        let bound = NnCall {
            size: size_of::<NnCall>(),
            inputs: inputs.as_ptr(),
            outputs: outputs.as_ptr(),
            operand_size: size_of::<NnOperand>(),
            ..*listed
        };
        let list: CallList = self.list;
        // SAFETY: with the run's handles for its numbers, a listed call is a valid one. No other
        // call lends its memory meanwhile, since `self` is borrowed and `body` can keep nothing.
        let call = unsafe { list.describe(&bound, self.memory) }?;
        let outcome = body(&call);
        self.may_have_written |= !outcome.as_ref().is_err_and(invites_retry);
        outcome.map_err(|error| error.during(call.custom_name().unwrap_or(call.op().name())))
    }

    /// What the host is told of a failed run. It must not repeat a call that has written.
    fn failure(&self, error: Error) -> Error {
        if !(self.may_have_written && invites_retry(&error)) {
            return error;
        }
        Error::internal(format!(
            "{error}, after earlier calls of its list had run. A plugin must decline a list, and \
             take its scratch, before the first call."
        ))
    }
}

/// Whether an error tells the host that nothing was written.
fn invites_retry(error: &Error) -> bool {
    matches!(error.status(), abi::NN_UNSUPPORTED | abi::NN_OUT_OF_MEMORY)
}

/// What a list's handle points to.
struct Handle<T> {
    prepared: T,
    list: *const NnCallList,
}

unsafe extern "C" fn prepare<P: Graphs>(
    context: *mut Void,
    list: *const NnCallList,
    handle: *mut *mut Void,
    error: *const NnError,
) -> NnStatus {
    // SAFETY: the host passes an open context, a valid list and a place for the handle.
    unsafe {
        slots::with::<P>(context, error, |context| {
            let prepared = context.plugin.prepare(&CallList::new(list, context))?;
            *handle = Box::into_raw(Box::new(Handle { prepared, list })).cast();
            Ok(())
        })
    }
}

unsafe extern "C" fn run<P: Graphs>(
    context: *mut Void,
    handle: *mut Void,
    buffers: *const *mut Void,
    error: *const NnError,
) -> NnStatus {
    // SAFETY: the host passes an open context, a handle that `prepare` made and whose list is still
    // there, and one of the context's buffers for each of the list's.
    unsafe {
        slots::with::<P>(context, error, |context| {
            let Handle { prepared, list } = &mut *handle.cast::<Handle<P::Prepared>>();
            let list = CallList::new(*list, context);
            let handles = match list.raw.buffer_count {
                0 => &[],
                count => std::slice::from_raw_parts(buffers, count),
            };
            let memory = context.definition.memory;
            let mut replay = Replay { list, handles, memory, may_have_written: false };
            context.plugin.run(prepared, &mut replay).map_err(|error| replay.failure(error))
        })
    }
}

unsafe extern "C" fn release<P: Graphs>(_: *mut Void, handle: *mut Void) {
    // SAFETY: `prepare` made this box, and the host releases it once.
    unsafe { slots::drop_box::<Handle<P::Prepared>>(handle) }
}
