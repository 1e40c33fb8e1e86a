//! Packed weights: how a plugin offers them, and the C functions behind that.

use super::call::Memory;
use super::{Call, Definition, Error, Plugin, Result, slots};
use crate::Op;
use crate::abi::{NnCall, NnError, NnPack, NnStatus, Void};
use std::ptr::{from_ref, null};

/// The packed form of a weight that a kernel wants.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Packing {
    /// Names the form. Calls with the same key and the same view of a weight share their bytes.
    pub key: u64,
    /// Its size.
    pub bytes: u64,
}

impl Packing {
    /// The operations whose weight can be packed.
    pub const OPS: &[Op] =
        &[Op::Matmul, Op::Linear, Op::LinearBackward, Op::Conv2d, Op::Conv2dBackward];
    /// Which of their inputs is the weight.
    pub const WEIGHT: usize = 1;

    /// A form with this key and size.
    pub fn new(key: u64, bytes: u64) -> Self {
        Self { key, bytes }
    }
}

/// Says how a call's weight should be packed, if that gains anything. The operands have no data.
pub type Describe<P> = fn(&P, &Call) -> Option<Packing>;

/// Fills output 0, which is bytes, with the form of input 0 that the key names. [`NnPack::pack`]
/// has the details.
pub type Pack<P> = fn(&P, &Call, u64) -> Result<()>;

pub(super) struct Packer<P> {
    describe: Describe<P>,
    pack: Pack<P>,
}

impl<P: Plugin> Definition<P> {
    /// Lets a graph pack a weight once for many calls. Kernels then find the result through
    /// [`Call::packed`]. It needs a [`Plugin::ABI_MINOR`] of 2 or more.
    ///
    /// ```
    /// use nn_plugin_api::sdk::{Call, Definition, Open, Packing, Plugin, Result};
    /// use nn_plugin_api::{DType, Op};
    ///
    /// struct Acme;
    ///
    /// const TRANSPOSED: u64 = 1;
    ///
    /// fn describe(_: &Acme, call: &Call) -> Option<Packing> {
    ///     let w = call.optional_input(Packing::WEIGHT)?;
    ///     let gains = call.op() == Op::Linear && w.dtype() == DType::F32;
    ///     gains.then(|| Packing::new(TRANSPOSED, 4 * w.layout().len() as u64))
    /// }
    ///
    /// fn pack(_: &Acme, call: &Call, _key: u64) -> Result<()> {
    ///     let [outputs, inputs] = call.input(0)?.dims()?;
    ///     let w = call.read::<f32>(0)?;
    ///     for (at, to) in call.write_bytes(0)?.chunks_mut(4).enumerate() {
    ///         to.copy_from_slice(&w[at % outputs * inputs + at / outputs].to_ne_bytes());
    ///     }
    ///     Ok(())
    /// }
    ///
    /// impl Plugin for Acme {
    ///     const NAME: &'static str = "acme";
    ///     const ABI_MINOR: u32 = 2;
    ///
    ///     fn define(plugin: &mut Definition<Self>) {
    ///         plugin.packing(describe, pack);
    ///     }
    ///
    ///     fn open(_: &Open) -> Result<Self> {
    ///         Ok(Acme)
    ///     }
    /// }
    /// ```
    pub fn packing(&mut self, describe: Describe<P>, pack: Pack<P>) {
        const { assert!(P::ABI_MINOR >= 2, "packing needs an ABI_MINOR of 2 or more") };
        self.packer = Some(Packer { describe, pack });
    }
}

impl Call<'_> {
    /// The number of the input that holds the weight in the packed form with this key, if the call
    /// has that. A kernel must serve the call either way.
    #[inline]
    pub fn packed(&self, key: u64) -> Option<usize> {
        let index = self.op().def().inputs.len();
        let found = self.optional_input(index)?.raw.scalar;
        (found == key && Packing::OPS.contains(&self.op())).then_some(index)
    }
}

pub(super) fn extension<P: Plugin>() -> *const Void {
    match Definition::<P>::get().packer {
        Some(_) => {
            from_ref(const { &NnPack { describe: Some(describe::<P>), pack: Some(pack::<P>) } })
                .cast()
        }
        None => null(),
    }
}

unsafe extern "C" fn describe<P: Plugin>(
    context: *mut Void,
    call: *const NnCall,
    key: *mut u64,
) -> u64 {
    let mut bytes = 0;
    // SAFETY: the host passes an open context, a valid call whose buffers stay untouched, and a
    // place for the key.
    unsafe {
        slots::with::<P>(context, null(), |context| {
            let call = Call::new(&*call, Memory::None, &context.scratch)?;
            let packer = context.definition.packer.as_ref();
            if let Some(packing) = packer.and_then(|it| (it.describe)(&context.plugin, &call)) {
                *key = packing.key;
                bytes = packing.bytes;
            }
            Ok(())
        });
    }
    bytes
}

unsafe extern "C" fn pack<P: Plugin>(
    context: *mut Void,
    call: *const NnCall,
    error: *const NnError,
) -> NnStatus {
    // SAFETY: the host passes an open context and a valid call on that context's buffers.
    unsafe {
        slots::with::<P>(context, error, |context| {
            let call = Call::new(&*call, context.definition.memory, &context.scratch)?;
            let packer = context.definition.packer.as_ref();
            let packer = packer.ok_or_else(|| Error::unsupported("it packs no weights"))?;
            (packer.pack)(&context.plugin, &call, call.output(0)?.raw.scalar)
        })
    }
}
