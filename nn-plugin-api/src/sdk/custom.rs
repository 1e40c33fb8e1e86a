//! A plugin's own operations: how it declares them, and the C functions behind each.

use super::call::Memory;
use super::error::{c_string, report};
use super::{Call, Definition, Error, Flags, Kernel, Plugin, Result, slots};
use crate::abi::{
    NnCall, NnCustomHeader, NnCustomOp, NnCustomOps, NnCustomParam, NnError, NnScratch, NnStatus,
    NnView, Void,
};
use crate::params::{CustomValue, read_declared};
use crate::{DType, DTypes, Dims, ParamKind};
use std::ffi::CStr;
use std::ptr::{from_ref, null, null_mut};

/// Gives the dtype and the shape of each output of an own operation, or refuses the call with
/// [`Error::invalid`]. The inputs have no data, and there are no outputs yet.
///
/// It must check all that the kernel relies on: the shapes, the dtypes of all inputs but the first,
/// and the parameters' ranges.
pub type Infer = fn(&Call) -> Result<Vec<(DType, Dims)>>;

/// The declaration of an operation that nn does not define, for [`Definition::custom`].
///
/// ```
/// use nn_plugin_api::DType;
/// use nn_plugin_api::sdk::{Call, Declaration, Definition, Flags, Open, Plugin, Result};
///
/// struct Acme;
///
/// fn softcap(_: &Acme, call: &Call) -> Result<()> {
///     let cap = call.param::<f64>("cap")? as f32;
///     for (y, x) in call.write::<f32>(0)?.iter_mut().zip(call.read::<f32>(0)?) {
///         *y = cap * (x / cap).tanh();
///     }
///     Ok(())
/// }
///
/// impl Plugin for Acme {
///     const NAME: &'static str = "acme";
///     const ABI_MINOR: u32 = 2;
///
///     fn define(plugin: &mut Definition<Self>) {
///         let like_x = |call: &Call| Ok(vec![(call.dtype(), *call.input(0)?.shape())]);
///         let op = Declaration::new("acme.softcap", "x", "y", like_x)
///             .description("cap * tanh(x / cap)")
///             .param("cap", 30.0);
///         plugin.custom(op, DType::F32, Flags::NONE, softcap);
///     }
///
///     fn open(_: &Open) -> Result<Self> {
///         Ok(Acme)
///     }
/// }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Declaration {
    name: String,
    description: String,
    inputs: String,
    outputs: String,
    params: Vec<Param>,
    infer: Infer,
}

#[derive(Clone, Debug)]
struct Param {
    name: String,
    kind: ParamKind,
    default: Option<String>,
}

impl Declaration {
    /// `name` has a prefix of yours and a dot. `inputs` and `outputs` are lists of names, such as
    /// `"x, w, bias?"`, where `?` marks one that can be absent. [`NnCustomOp`] has the limits.
    pub fn new(name: &str, inputs: &str, outputs: &str, infer: Infer) -> Self {
        Self {
            name: name.into(),
            description: String::new(),
            inputs: inputs.into(),
            outputs: outputs.into(),
            params: Vec::new(),
            infer,
        }
    }

    /// Says in one line what it computes.
    pub fn description(self, line: &str) -> Self {
        Self { description: line.into(), ..self }
    }

    /// Adds a parameter that has a default.
    pub fn param<T: CustomValue>(mut self, name: &str, default: T) -> Self {
        self.params.push(Param {
            name: name.into(),
            kind: T::PARAM_KIND,
            default: Some(default.text()),
        });
        self
    }

    /// Adds a parameter that a caller has to give.
    pub fn required<T: CustomValue>(mut self, name: &str) -> Self {
        self.params.push(Param { name: name.into(), kind: T::PARAM_KIND, default: None });
        self
    }
}

impl<P: Plugin> Definition<P> {
    /// Adds an operation of the plugin's own, for these dtypes of its first input. It needs a
    /// [`Plugin::ABI_MINOR`] of 2 or more. The host ignores a declaration that it cannot use, and
    /// `nn check` says why.
    pub fn custom(
        &mut self,
        op: Declaration,
        dtypes: impl Into<DTypes>,
        flags: Flags,
        kernel: Kernel<P>,
    ) {
        let leak = |text: &str| -> &'static CStr { Box::leak(c_string(text).into_boxed_c_str()) };
        let params = op.params.iter().map(|Param { name, kind, default }| {
            NnCustomParam::new(leak(name), *kind, default.as_deref().map(leak))
        });
        let Customs { extension, records, ops } = &mut self.customs;
        records.push(NnCustomOp {
            description: leak(&op.description).as_ptr(),
            inputs: leak(&op.inputs).as_ptr(),
            outputs: leak(&op.outputs).as_ptr(),
            dtypes: dtypes.into().iter().map(|dtype| 1 << dtype.code()).sum(),
            flags: flags.0,
            infer: Some(infer_entry::<P>),
            kernel: Some(kernel_entry::<P>),
            ..NnCustomOp::new(leak(&op.name), params.collect::<Vec<_>>().leak())
        });
        ops.push((op, kernel));
        extension.ops = records.as_ptr();
        extension.count = records.len();
    }
}

impl Call<'_> {
    /// The name of the own operation that is called, if it is one.
    pub fn custom_name(&self) -> Option<&str> {
        self.custom.map(|op| op.name.as_str())
    }

    /// A parameter of an own operation.
    ///
    /// # Errors
    /// The operation has declared no `T` of that name.
    pub fn param<T: CustomValue>(&self, name: &str) -> Result<T> {
        let read = |op: &Declaration| {
            let at = op.params.iter().position(|it| it.name == name && it.kind == T::PARAM_KIND)?;
            let words = self.raw.params.cast::<u64>();
            // SAFETY: a call of an own operation has a parameter struct, which is 64-bit words
            // that begin with its size in bytes.
            let words = unsafe { std::slice::from_raw_parts(words, *words as usize / 8) };
            read_declared(words, op.params[..at].iter().map(|param| param.kind))
        };
        let missing = || Error::internal(format!("it has no {} parameter {name:?}", T::PARAM_KIND));
        self.custom.and_then(read).ok_or_else(missing)
    }
}

/// All of one plugin's own operations.
pub(super) struct Customs<P> {
    /// It points to `records`.
    extension: NnCustomOps,
    records: Vec<NnCustomOp>,
    /// In the same order.
    ops: Vec<(Declaration, Kernel<P>)>,
}

impl<P> Customs<P> {
    pub fn new() -> Self {
        let extension = NnCustomOps { ops: null(), count: 0, op_size: size_of::<NnCustomOp>() };
        Self { extension, records: Vec::new(), ops: Vec::new() }
    }

    pub fn extension(&'static self) -> *const Void {
        if self.ops.is_empty() { null() } else { from_ref(&self.extension).cast() }
    }

    /// Finds the operation that a call of `Op::Custom` is for, and tells the call.
    pub fn identify<'a>(&'a self, call: &mut Call<'a>) -> Result<&'a (Declaration, Kernel<P>)> {
        // SAFETY: the parameters of such a call begin with this header.
        let header = unsafe { call.raw.params.cast::<NnCustomHeader>().as_ref() };
        let found = header.and_then(|header| self.ops.get(header.index));
        let found = found.ok_or_else(|| Error::unsupported("no such operation"))?;
        call.custom = Some(&found.0);
        Ok(found)
    }
}

unsafe extern "C" fn kernel_entry<P: Plugin>(
    context: *mut Void,
    call: *const NnCall,
    error: *const NnError,
) -> NnStatus {
    // SAFETY: the host passes an open context and a valid call on that context's buffers.
    unsafe {
        slots::with::<P>(context, error, |context| {
            let mut call = Call::new(&*call, context.definition.memory, &context.scratch)?;
            let (_, kernel) = context.definition.customs.identify(&mut call)?;
            kernel(&context.plugin, &call)
        })
    }
}

unsafe extern "C" fn infer_entry<P: Plugin>(
    call: *const NnCall,
    outputs: *mut NnView,
    error: *const NnError,
) -> NnStatus {
    extern "C" fn take(_: *mut Void, _: u64) -> *mut Void {
        null_mut()
    }
    extern "C" fn give(_: *mut Void, _: *mut Void) {}
    let no_scratch = NnScratch { pool: null_mut(), take, give };

    let infer = || {
        // SAFETY: the host passes a valid call, whose buffers stay untouched.
        let mut call = unsafe { Call::new(&*call, Memory::None, &no_scratch) }?;
        let (op, _) = Definition::<P>::get().customs.identify(&mut call)?;
        let inferred = (op.infer)(&call)?;
        let (found, declared) = (inferred.len(), op.outputs.split(',').count());
        if found != declared {
            return Err(Error::internal(format!("it inferred {found} outputs of {declared}")));
        }
        // SAFETY: the host passes a view for each name between commas, and refuses an empty name.
        let outputs = unsafe { std::slice::from_raw_parts_mut(outputs, declared) };
        for (view, (dtype, shape)) in outputs.iter_mut().zip(inferred) {
            view.dtype = dtype.code();
            view.rank = shape.len() as i64;
            view.shape[..shape.len()].copy_from_slice(&shape.map(|len| len as i64));
        }
        Ok(())
    };
    // SAFETY: `error` is this call's sink.
    unsafe { report(error, infer) }
}
