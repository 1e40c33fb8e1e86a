//! From a request to a checked call. It reads only shapes, strides and dtypes, and needs no backend.

use super::{Arg, Detour, Out, Request, Rule};
use crate::error::{ensure, error};
use crate::params::Packed;
use crate::{DType, Dims, Result, Tensor};
use nn_plugin_api::{Key, Layout, OpDef};
use smallvec::SmallVec;

/// A step from a caller's input to the one that a kernel sees.
#[derive(Clone, Copy)]
pub(crate) enum Step {
    Broadcast(Dims),
    Reshape(Dims),
    /// The kernel finds it absent.
    Omit,
}

/// The axes along which a call's results do not depend on each other.
#[derive(Clone, Copy)]
pub(crate) struct Batch {
    /// They are the first so many of each operand below, once it is broadcast, apart from `reduced`.
    pub rank: usize,
    pub reduced: Option<usize>,
    pub inputs: &'static [usize],
    /// Any other output is updated in place, or is a sum over the batch.
    pub outputs: &'static [usize],
}

impl Batch {
    pub fn leading(rank: usize, inputs: &'static [usize], outputs: &'static [usize]) -> Self {
        Self { rank, reduced: None, inputs, outputs }
    }
}

/// An output that can be computed.
pub(super) struct OutputSpec {
    pub dtype: DType,
    /// The caller's shape, with the strides that a new tensor gets.
    pub layout: Layout,
    /// The kernel's shape, where it differs.
    pub kernel_shape: Option<Dims>,
}

/// What is known of a valid request. Its operation's rule fills it in, through a [`Rule`].
pub(crate) struct Checked {
    /// The dtype that picks the row.
    pub dtype: DType,
    /// The steps of the inputs that have any, in order.
    pub(super) steps: SmallVec<[(usize, Step); 4]>,
    pub(super) outputs: SmallVec<[Option<OutputSpec>; 3]>,
    /// The kernel's parameters, where they differ from the caller's.
    pub(super) params: Option<Packed>,
    /// Whether an operand is f16 or bf16 where a row of that dtype expects f32.
    pub(super) must_widen: bool,
    /// The dtype of an f16 or bf16 weight that stands beside f32 activations.
    pub(super) half_weights: Option<DType>,
    /// Whether this call only reads the operands that its operation can update in place.
    pub(super) updates_nothing: bool,
    /// Whether a row that is not strided sees all but the last two axes as one.
    pub(super) merges_batch: bool,
    pub(super) batch: Option<Batch>,
    pub(super) detour: Option<Detour>,
}

/// Checks a request, and lends the result to `body`: it is too large to return cheaply.
/// `image_order` is the stride order of a new image where the inputs suggest none.
#[inline(always)]
pub(super) fn check<R>(
    request: &Request,
    image_order: &[usize; 4],
    body: impl FnOnce(&Checked) -> Result<R>,
) -> Result<R> {
    let mut checked = Checked {
        dtype: DType::F32,
        steps: SmallVec::new(),
        outputs: SmallVec::new(),
        params: None,
        must_widen: false,
        half_weights: None,
        updates_nothing: false,
        merges_batch: false,
        batch: None,
        detour: None,
    };
    checked.fill(request, image_order)?;
    body(&checked)
}

impl Checked {
    fn fill(&mut self, request: &Request, image_order: &[usize; 4]) -> Result<()> {
        let key = check_slots(request)?;
        let mut rule = Rule::new(request, image_order, self);
        if let Some(dtype) = key {
            rule.set_dtype(dtype)?;
        }
        let apply = crate::ops::rule(request.op);
        apply.ok_or_else(|| error!(Unsupported, "this host has no rule for it"))?(&mut rule)?;

        let (given, most) = (request.outputs.len(), self.outputs.len());
        ensure!(given <= most, Invalid, "it has {most} outputs, not {given}");
        let mut existing = 0;
        for (index, spec) in self.outputs.iter().enumerate() {
            if let Some((spec, tensor)) = spec.as_ref().zip(request.existing(index)) {
                self.check_output(request, index, spec, tensor)?;
                existing += 1;
            }
        }
        if existing > 1 { self.check_distinct(request) } else { Ok(()) }
    }

    /// Checks a tensor of the caller's that is to take an output.
    fn check_output(
        &self,
        request: &Request,
        index: usize,
        spec: &OutputSpec,
        tensor: &Tensor,
    ) -> Result<()> {
        let name = || request.output_name(index);
        let factor = request.factor(index);
        if request.updates(index).is_some() {
            let same = match request.outputs.get(index) {
                None | Some(Out::New) => true,
                Some(out) => {
                    out.tensor().is_some_and(|given| given.is_same_view(tensor)) && factor == 0.0
                }
            };
            ensure!(
                same,
                Invalid,
                "{} is updated in place: it cannot be skipped, moved or accumulated",
                name()
            );
        }
        let (dtype, shape) = (tensor.dtype(), tensor.layout().shape());
        ensure!(dtype == spec.dtype, DType, "{} must be {}, not {dtype}", name(), spec.dtype);
        ensure!(
            shape == spec.layout.shape(),
            Shape,
            "{} must be {:?}, not {shape:?}",
            name(),
            spec.layout.shape()
        );
        ensure!(
            factor == 0.0 || dtype.is_float(),
            DType,
            "{} is {dtype}, and only floats take a factor",
            name()
        );
        if !self.only_reads(request, index) {
            tensor.check_writable().map_err(|error| error!(Invalid, "{} {error}", name()))?;
        }
        Ok(())
    }

    fn check_distinct(&self, request: &Request) -> Result<()> {
        let changed = |index: usize| {
            let tensor = request.existing(index).filter(|tensor| !tensor.is_empty());
            tensor.filter(|_| !self.only_reads(request, index))
        };
        for second in 1..self.outputs.len() {
            let Some(tensor) = changed(second) else { continue };
            let is_twin = |&index: &usize| changed(index).is_some_and(|y| y.is_same_view(tensor));
            if let Some(first) = (0..second).find(is_twin) {
                let [first, second] = [first, second].map(|index| request.output_name(index));
                return Err(error!(Invalid, "{first} and {second} are the same tensor"));
            }
        }
        Ok(())
    }

    /// Whether an output is an input that this call leaves as it is.
    #[inline]
    pub(super) fn only_reads(&self, request: &Request, output: usize) -> bool {
        self.updates_nothing && request.updates(output).is_some()
    }

    #[inline]
    pub(super) fn steps(&self, input: usize) -> impl Iterator<Item = &Step> {
        self.steps.iter().filter(move |(index, _)| *index == input).map(|(_, step)| step)
    }

    /// An input's layout after its steps, unless strides cannot express that. Where there are
    /// steps, the result is kept in `room`.
    #[inline]
    pub(super) fn kernel_layout<'a>(
        &self,
        input: usize,
        layout: &'a Layout,
        room: &'a mut Option<Layout>,
    ) -> Option<&'a Layout> {
        for step in self.steps(input) {
            let before = room.as_ref().unwrap_or(layout);
            *room = Some(match step {
                Step::Broadcast(shape) => before.broadcast(shape)?,
                Step::Reshape(shape) => before.reshape(shape)?,
                Step::Omit => return None,
            });
        }
        Some(room.as_ref().unwrap_or(layout))
    }

    /// The oldest ABI minor that has everything in the call.
    #[cold]
    pub(super) fn since(&self, request: &Request) -> u32 {
        let def = request.op.def();
        let input =
            |index| Some(def.input(index)?.since.max(request.tensor(index)?.dtype().since()));
        let output = |(index, spec): (usize, &Option<OutputSpec>)| {
            // A skipped output that the kernel cannot do without is sent all the same.
            let slot = def.output(index).filter(|slot| !(slot.optional && request.skips(index)))?;
            Some(slot.since.max(spec.as_ref()?.dtype.since()))
        };
        let inputs = (0..request.inputs.len()).filter_map(input);
        let outputs = self.outputs.iter().enumerate().filter_map(output);
        let params = self.params.as_ref().or(request.params).map(|params| params.since());
        let program = request.program.map(|program| program.since());
        inputs.chain(outputs).chain(params).chain(program).max().unwrap_or(0)
    }
}

impl OutputSpec {
    /// The layout of a tensor that takes this output, as [`Checked::kernel_layout`] gives an input's.
    #[inline]
    pub fn kernel_layout<'a>(
        &self,
        layout: &'a Layout,
        room: &'a mut Option<Layout>,
    ) -> Option<&'a Layout> {
        match &self.kernel_shape {
            Some(shape) if shape != layout.shape() => Some(room.insert(layout.reshape(shape)?)),
            _ => Some(layout),
        }
    }
}

/// Checks the inputs against the operation's slots, and gives the dtype of the one that picks the
/// row, if an input does.
#[inline]
pub(crate) fn check_slots(request: &Request) -> Result<Option<DType>> {
    let (def, inputs) = (request.op.def(), request.inputs);
    // A tensor fits any slot.
    if inputs.len() != def.inputs.len() || inputs.iter().any(|x| x.tensor().is_none()) {
        check_each_slot(request, def)?;
    }
    let index = match def.key {
        Key::Input(index) => index,
        Key::View => 0,
        _ => return Ok(None),
    };
    let tensor = request.tensor(index).or_else(|| request.tensor(index + 1));
    tensor.map(|t| Some(t.dtype())).ok_or_else(|| error!(Invalid, "a and b cannot both be scalars"))
}

pub(crate) fn check_each_slot(request: &Request, def: &OpDef) -> Result<()> {
    let (count, most) = (request.inputs.len(), def.inputs.len());
    for index in 0..count.max(most) {
        let arg = request.inputs.get(index).map_or(Arg::Absent, |input| input.0);
        let Some(slot) = def.input(index) else {
            ensure!(matches!(arg, Arg::Absent), Invalid, "it takes {most} inputs, not {count}");
            continue;
        };
        let name = || request.input_name(index);
        match arg {
            Arg::Absent if request.program.is_some() && count == 0 => {}
            Arg::Absent => ensure!(slot.optional, Invalid, "{} is missing", name()),
            Arg::Scalar(value) => {
                ensure!(slot.scalar, Invalid, "{} must be a tensor, not {value}", name());
            }
            Arg::Tensor(_) | Arg::Typed(..) => {}
        }
    }
    Ok(())
}
