//! Single calls. Each kind of call is planned and compiled once, and then found by its signature.

use crate::plan::{Place, Plan, Tiles};
use crate::runtime::KeptLaunch;
use crate::shader::Item;
use crate::{Buffer, Gpu, kernels};
use nn_plugin_api::sdk::{Call, Error, Operand, Result, Scratch, ScratchBuffer};
use rustc_hash::FxHashMap;

/// With this many signatures, all are forgotten. A number that changes makes a new one each time.
const MOST_SIGNATURES: usize = 4096;

/// A call's compiled launches, and the parameters that they were made from.
#[derive(Default)]
pub struct KeptCall {
    pub launches: Vec<KeptLaunch>,
    words: Vec<u64>,
    /// What its [`kernels::constants`] declared.
    declared: Option<Vec<Item>>,
}

impl KeptCall {
    pub fn new(call: &Call, launches: Vec<KeptLaunch>) -> Result<Self> {
        let start = kernels::constants(call.op()).map(|constants| constants(call)).transpose()?;
        let declared = start.map(|start| start.shader.items);
        Ok(Self { launches, words: call.param_words().into(), declared })
    }

    /// Gives the launches a call's parameters, and says whether that was possible without a plan.
    pub fn follows(&mut self, call: &Call) -> Result<bool> {
        if call.param_words() == self.words {
            return Ok(true);
        }
        let Some(constants) = kernels::constants(call.op()) else { return Ok(false) };
        let start = constants(call)?;
        if self.declared.as_ref() != Some(&start.shader.items) {
            return Ok(false);
        }
        self.launches.iter_mut().for_each(|it| it.parameters.replace_first(&start.parameters));
        call.param_words().clone_into(&mut self.words);
        Ok(true)
    }
}

/// Scratch that goes back in reverse order. The host's pool is a stack, so the next run then gets
/// the same buffers in the same positions.
pub struct Taken<'a>(Vec<ScratchBuffer<'a>>);

impl<'a> Taken<'a> {
    /// This can call `alloc`, so the runtime must not be entered.
    pub fn new(scratch: Scratch<'a>, sizes: &[usize]) -> Result<Self> {
        sizes.iter().map(|&bytes| scratch.take(bytes)).collect::<Result<_>>().map(Self)
    }

    /// A table of buffers: these, after some others.
    pub fn after<'b>(&'b self, mut others: Vec<&'b Buffer>) -> Result<Vec<&'b Buffer>> {
        for taken in &self.0 {
            others.push(taken.buffer()?);
        }
        Ok(others)
    }
}

impl Drop for Taken<'_> {
    fn drop(&mut self) {
        self.0.reverse();
    }
}

/// The recent calls, by their signatures, each with the bytes of its scratch buffers.
#[derive(Default)]
pub struct Calls(FxHashMap<Vec<u64>, (KeptCall, Vec<usize>)>);

/// All that a call's plan depends on, and the table of its operands' buffers.
fn signature<'a>(call: &Call<'a>) -> Result<(Vec<u64>, Vec<&'a Buffer>)> {
    let mut words = Vec::with_capacity(64);
    let mut table = Vec::with_capacity(8);
    words.extend([call.op().code().into(), call.dtype().code().into(), call.input_count() as u64]);
    words.extend(call.program_id());
    if kernels::constants(call.op()).is_none() {
        words.extend(call.param_words());
    }
    let inputs = (0..call.input_count()).map(|index| call.optional_input(index));
    let outputs = (0..call.output_count()).map(|index| call.optional_output(index));
    for operand in inputs.chain(outputs) {
        let Some(operand) = operand else {
            words.push(0);
            continue;
        };
        let layout = operand.layout();
        let (kind, place) = match operand.scalar() {
            Some(value) => (1, value.to_bits(operand.dtype()).unwrap_or(0)),
            None if layout.is_empty() => (2, 0),
            None => (3, operand.buffer::<Buffer>()?.enter_in(&mut table) as u64),
        };
        words.extend([kind, place, operand.dtype().code().into(), operand.factor().to_bits()]);
        words.extend([layout.offset() as u64, layout.rank() as u64]);
        words.extend(layout.axes().flat_map(|(length, stride)| [length as u64, stride as u64]));
    }
    Ok((words, table))
}

/// The operand in a place, unless that is scratch.
pub fn operand<'a>(call: &Call<'a>, place: Place) -> Result<Operand<'a>> {
    match place {
        Place::Input(index) => call.input(index),
        Place::Output(index) => call.output(index),
        _ => Err(Error::internal(format!("{place:?} has no buffer"))),
    }
}

impl<const METAL: bool> Gpu<METAL> {
    pub(crate) fn run_call(&self, call: &Call) -> Result<()> {
        let (signature, mut operands) = signature(call)?;
        let Calls(known) = &mut *self.calls.borrow_mut();
        if let Some((kept, scratch)) = known.get_mut(&signature)
            && kept.follows(call)?
        {
            let taken = Taken::new(call.scratch(), scratch)?;
            let table = taken.after(operands)?;
            return self.runtime.enter()?.run(&mut kept.launches, &table);
        }

        let mut tuner = self.tuner.borrow_mut();
        let Plan { mut launches, scratch, .. } = self.plan(call, &tuner.tiles)?;
        let taken = Taken::new(call.scratch(), &scratch)?;
        operands = taken.after(operands)?;
        let first_scratch = operands.len() - scratch.len();
        let buffer = |place: Place| match place {
            Place::Scratch(index) => Ok(operands[first_scratch + index]),
            _ => operand(call, place)?.buffer(),
        };
        let mut runtime = self.runtime.enter()?;
        // The tile changes no scratch buffer, so those serve every plan of this call.
        let replan = |tiles: &Tiles| Ok(self.plan(call, tiles)?.launches);
        if tuner.tune(&mut runtime, call.op(), &launches, &replan, &buffer)? {
            launches = replan(&tuner.tiles)?;
        }
        let position = |place| {
            let unlisted = || Error::internal(format!("{place:?} is empty, and yet bound"));
            buffer(place)?.position_in(&operands).ok_or_else(unlisted)
        };
        let mut kept = KeptCall::new(call, runtime.keep(call.op(), launches, position)?)?;
        runtime.run(&mut kept.launches, &operands)?;
        if known.len() >= MOST_SIGNATURES {
            known.clear();
        }
        known.insert(signature, (kept, scratch));
        Ok(())
    }
}
