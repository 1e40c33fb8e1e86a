//! The named elementwise operations, as recipes of the engine.

use crate::Cpu;
use crate::engine::{BLOCK, BLOCK_BYTES, Recipe, Source, Step, Value, map, steps};
use crate::simd::Isa;
use crate::work::Work;
use nn_plugin_api::params::{ActivationBackward, Clamp, MaskedFill};
use nn_plugin_api::sdk::{Call, Error, Result};
use nn_plugin_api::{DType, Layout, Op, operands};
use smallvec::SmallVec;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::ptr::null;

/// The kernel of the unary and binary operations.
pub fn function(cpu: &Cpu, call: &Call) -> Result<()> {
    // A recipe makes bools 0 or 1 first, and knows the powers that have steps of their own.
    let is_one_step = call.dtype() != DType::Bool && call.op() != Op::Pow;
    let step = steps::function(call.op(), call.dtype()).filter(|_| is_one_step);
    match step {
        Some(step) if run_flat(cpu, call, step)? => Ok(()),
        _ => Work::run(cpu, call, general),
    }
}

/// The most rows that are cheaper to run one by one than to plan a walk over.
const FEW_ROWS: usize = 16;

/// Runs one step straight over the operands, if they are all contiguous or the second is a number,
/// or if they are a few short rows that are. It says whether it did.
#[inline]
fn run_flat(cpu: &Cpu, call: &Call, step: Step) -> Result<bool> {
    use operands::add::{A, B, out};
    let (a, y) = (call.input(A)?, call.output(out::Y)?);
    let b = call.optional_input(B).unwrap_or(a);
    let is_number = b.scalar().is_some();
    let (mut len, mut is_one_row) = (1, true);
    for ((size, y), (&a, &b)) in
        y.layout().axes().zip(a.layout().strides().iter().zip(b.layout().strides())).rev()
    {
        if size != 1 && (y != len || a != len || (b != len && !is_number)) {
            is_one_row = false;
            break;
        }
        len *= size;
    }
    if y.factor() != 0.0 {
        return Ok(false);
    }
    let flat = Flat {
        isa: cpu.isa,
        step,
        y: y.address(),
        a: a.address(),
        b: b.address(),
        y_size: y.dtype().size(),
        dtype: a.dtype(),
        is_number,
    };
    if !is_one_row {
        // SAFETY: these are the operands' layouts, whose last `len` elements lie side by side. The
        // rest is as below.
        return Ok(unsafe { flat.run_if_few(len, [y.layout(), a.layout(), b.layout()]) });
    }
    // SAFETY: each operand has `len` elements, the ranges are disjoint, and the host keeps the output
    // apart from the inputs or makes them the same view. A number has the other input's dtype,
    // since halves have no binary step.
    let run = |range| unsafe { flat.run(range) };
    match cpu.pool.split(len, 2) {
        split if split.parts == 1 => run(0..len),
        split => split.ranges(run),
    }
    Ok(true)
}

/// One step over contiguous operands. They are addresses and not slices, since y may be an input.
struct Flat {
    isa: Isa,
    step: Step,
    y: *mut u8,
    a: *const u8,
    b: *const u8,
    /// The bytes of an element of y.
    y_size: usize,
    /// The inputs' dtype.
    dtype: DType,
    /// Whether b is a single element.
    is_number: bool,
}

// SAFETY: only `run` uses the addresses, and its callers rule out races.
unsafe impl Sync for Flat {}

impl Flat {
    /// # Safety
    /// As for a [`Step`] on these elements, and no other task has any of them.
    #[inline(always)]
    unsafe fn run(&self, range: Range<usize>) {
        let Self { isa, step, y, a, b, y_size, dtype, is_number } = *self;
        let offset = range.start * dtype.size();
        let (y, a) = (y.wrapping_add(range.start * y_size), a.wrapping_add(offset));
        // SAFETY: the caller's promise.
        unsafe {
            match is_number {
                true => with_number(isa, step, range.len(), (y, y_size), [a, b], dtype),
                false => step(isa, range.len(), y, [a, b.wrapping_add(offset), null()]),
            }
        }
    }

    /// Runs each row of `len` elements, if they are few and short, and says whether it did.
    ///
    /// # Safety
    /// As for [`run`](Self::run), of each row that the layouts of y, a and b give.
    #[inline(never)]
    unsafe fn run_if_few(&self, len: usize, [y, a, b]: [&Layout; 3]) -> bool {
        let count = y.len();
        if len > BLOCK || count > FEW_ROWS * len {
            return false;
        }
        for first in (0..count).step_by(len) {
            let row = Self {
                y: self.y.wrapping_add(y.position(first) * self.y_size),
                a: self.a.wrapping_add(a.position(first) * self.dtype.size()),
                b: self.b.wrapping_add(b.position(first) * self.dtype.size()),
                ..*self
            };
            // SAFETY: the caller's promise.
            unsafe { row.run(0..len) };
        }
        true
    }
}

/// Runs a step whose second argument is one number. Out of line, its block costs other calls nothing.
///
/// # Safety
/// As for a [`Step`], where y's elements have `size` bytes and `number` is a single element.
#[inline(never)]
unsafe fn with_number(
    isa: Isa,
    step: Step,
    len: usize,
    (y, size): (*mut u8, usize),
    [a, number]: [*const u8; 2],
    dtype: DType,
) {
    #[repr(align(64))]
    struct Block([MaybeUninit<u8>; BLOCK_BYTES]);
    let Block(block) = &mut Block([MaybeUninit::uninit(); _]);
    let most = BLOCK_BYTES / dtype.size();
    // SAFETY: the caller's promise, and the block holds as many copies as are used.
    unsafe {
        steps::by_size!(dtype, T => {
            let (number, to) = (*number.cast::<T>(), block.as_mut_ptr().cast::<T>());
            (0..len.min(most)).for_each(|at| to.add(at).write(number));
        });
        for done in (0..len).step_by(most) {
            let from = [a.add(done * dtype.size()), block.as_ptr().cast(), null()];
            step(isa, most.min(len - done), y.add(done * size), from);
        }
    }
}

/// The kernel of every named elementwise operation, for any strides, scalars and factor.
pub fn general(work: &Work) -> Result<()> {
    use operands::add::out;
    let (call, mut recipe) = (work.call, Recipe::default());
    let mut sources: SmallVec<[Source; 3]> = SmallVec::new();
    let mut args: SmallVec<[Value; 3]> = SmallVec::new();
    for input in (0..call.input_count()).filter_map(|index| call.optional_input(index)) {
        args.push(match input.scalar() {
            Some(value) => recipe.constant(value, input.dtype()),
            None => {
                sources.push(Source::Memory(input.into()));
                recipe.input(sources.len() - 1, input.dtype())
            }
        });
    }
    let dtype = call.dtype().widened();
    let value = match call.op() {
        Op::Where => recipe.step(steps::select(dtype), dtype, &args),
        Op::MaskedFill => {
            let fill = recipe.constant(call.params::<MaskedFill>()?.value, dtype);
            recipe.step(steps::select(dtype), dtype, &[args[1], fill, args[0]])
        }
        Op::Clamp => {
            let (Clamp { min, max, .. }, mut value) = (call.params()?, args[0]);
            for (op, bound) in [(Op::Maximum, min), (Op::Minimum, max)] {
                if let Some(bound) = bound.map(|bound| recipe.constant(bound, dtype)) {
                    value = recipe.function(op, &[value, bound])?;
                }
            }
            value
        }
        Op::ActivationBackward => {
            let kind = call.params::<ActivationBackward>()?.kind;
            let step = if dtype == DType::F64 {
                steps::slope::<f64>(kind)
            } else {
                steps::slope::<f32>(kind)
            };
            recipe.step(
                step.ok_or_else(|| Error::unsupported(format!("it has no gradient of {kind}")))?,
                dtype,
                &args,
            )
        }
        op => recipe.function(op, &args)?,
    };
    let y = call.output(out::Y)?;
    // SAFETY: the host keeps the output apart from the inputs, or makes them the same view.
    unsafe { map(work, recipe, &sources, &[(value, y.into(), y.factor())]) }
}
