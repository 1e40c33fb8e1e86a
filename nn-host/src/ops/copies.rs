//! Copies, casts, and joining, filling, reversing and padding along an axis.

use super::reduce::reduced;
use super::{axis_and_length, with_length};
use crate::call::{Command, Job, Lowering, Request, Rule, Step, inconsistent};
use crate::error::{ensure, error};
use crate::layouts::{dense_like, packed};
use crate::params::{Axis, Cast, Flip, Pad, SliceAssign};
use crate::tensor::Seal;
use crate::{DType, Input, Int, Ints, Op, Out, PadMode, Result, Tensor, ints};
use nn_plugin_api::operands;
use nn_plugin_api::{DTypes, Layout};

/// The rule of copy and cast. The source broadcasts to a given output.
pub(super) fn copy(rule: &mut Rule) -> Result<()> {
    use operands::copy::{X, out};
    let x = rule.tensor(X)?;
    let dtype = if rule.request.op == Op::Cast { rule.params::<Cast>()?.dtype } else { x.dtype() };
    let given = rule.request.given(out::Y).map(|y| *y.layout().shape());
    match given.filter(|shape| shape != x.layout().shape() && x.layout().broadcast(shape).is_some())
    {
        Some(shape) => {
            rule.step(X, Step::Broadcast(shape));
            rule.output(dtype, packed(&shape)?, None);
        }
        None => rule.output_as(dtype, x, None)?,
    }
    Ok(())
}

/// Whether two shapes are equal apart from one axis.
fn fits_along(a: &[usize], b: &[usize], axis: usize) -> bool {
    a.len() == b.len() && (0..a.len()).all(|i| i == axis || a[i] == b[i])
}

pub(super) fn cat(rule: &mut Rule) -> Result<()> {
    let first = rule.tensor(0)?;
    let (axis, _) = axis_and_length(first, rule.params::<Axis>()?.axis)?;
    let mut shape = *first.layout().shape();
    for index in 1..rule.request.inputs.len() {
        rule.expect_dtype(index, rule.dtype())?;
        let part = rule.tensor(index)?.shape();
        ensure!(
            fits_along(&shape, part, axis),
            Shape,
            "{:?} and {part:?} do not join along axis {axis}",
            first.shape()
        );
        shape[axis] = shape[axis].saturating_add(part[axis]);
    }
    rule.set_params(Axis::new(axis as i64));
    rule.output(rule.dtype(), dense_like(&shape, first.layout())?, None);
    Ok(())
}

pub(super) fn slice_assign(rule: &mut Rule) -> Result<()> {
    use operands::slice_assign::{SOURCE, TARGET};
    let SliceAssign { axis, start, scale, .. } = rule.params()?;
    let target = rule.tensor(TARGET)?;
    let source = rule.tensor(SOURCE)?.shape();
    let dtype = rule.dtype();
    rule.expect_dtype(SOURCE, dtype)?;
    let (axis, _) = axis_and_length(target, axis)?;
    let shape = target.shape();
    let first = if start < 0 { start + shape[axis] as i64 } else { start };
    ensure!(
        fits_along(shape, source, axis)
            && first >= 0
            && first as usize + source[axis] <= shape[axis],
        Shape,
        "{source:?} does not fit into {shape:?} from {start} along axis {axis}"
    );
    ensure!(
        scale == 0.0 || DTypes::NUMBERS.contains(dtype),
        DType,
        "{dtype} has no arithmetic, so scale must be 0"
    );
    rule.number(scale.into())?;
    rule.set_params(SliceAssign::new(axis as i64, first).scale(scale));
    rule.output_updated(TARGET, None);
    Ok(())
}

pub(super) fn flip(rule: &mut Rule) -> Result<()> {
    let x = rule.tensor(operands::flip::X)?;
    let axes = rule.params::<Flip>()?.axes;
    if !axes.is_empty() {
        rule.set_params(Flip::new(reduced(x.layout().shape(), &axes)?.axes));
    }
    rule.output_like(x, None)
}

pub(super) fn pad(rule: &mut Rule) -> Result<()> {
    let Pad { axis, before, after, mode, value, .. } = rule.params()?;
    let x = rule.tensor(operands::pad::X)?;
    let (axis, len) = axis_and_length(x, axis)?;
    let len = len as i64;
    let total = len.saturating_add(before).saturating_add(after);
    let problem = match mode {
        _ if before.min(after) < -len || total < 0 => Some("that cuts off more than there is"),
        PadMode::Reflect if before.max(after) >= len.max(1) => {
            Some("a reflection must be shorter than its axis")
        }
        PadMode::Replicate if len == 0 && total > 0 => Some("there is no element to repeat"),
        _ => None,
    };
    if let Some(problem) = problem {
        let shape = x.shape();
        return Err(error!(
            Shape,
            "axis {axis} of {shape:?} cannot take {before} before and {after} after: {problem}"
        ));
    }
    ensure!(
        mode == PadMode::Constant || value.to_f64() == 0.0,
        Invalid,
        "the value {value} is for the mode constant, not {mode}"
    );
    rule.set_params(Pad::new(axis as i64, before, after).mode(mode).value(rule.number(value)?));
    let shape = with_length(x.layout().shape(), axis, total as usize);
    rule.output(rule.dtype(), dense_like(&shape, x.layout())?, None);
    Ok(())
}

/// Composes copy and cat: each input is copied to its place in the output.
pub(super) fn by_copies(lowering: &Lowering, job: Job) -> Result<()> {
    use operands::copy::out;
    let target = job.target(out::Y).ok_or_else(inconsistent)?;
    let factor = job.request.factor(out::Y);
    // No place is written before every part that lies in the output is safe.
    let parts = job.request.inputs.iter().filter_map(Input::tensor).map(|part| {
        match part.may_overlap(target) {
            true => part.map_distinct(|distinct| lowering.row_major_copy(distinct)),
            false => Ok(part.clone()),
        }
    });
    let mut start = 0;
    for part in parts.collect::<Result<Vec<_>>>()? {
        if job.request.op == Op::Cat {
            let axis = job.params::<Axis>()?.axis as usize;
            let end = start + part.shape()[axis];
            lowering.copy(&part, &target.slice(axis, start..end)?, factor)?;
            start = end;
        } else {
            lowering.copy(&part.expand(target.shape())?, target, factor)?;
        }
    }
    if factor == 0.0 { lowering.emit(Command::Replaced(target)) } else { Ok(()) }
}

pub(super) fn slice_assign_by_copy(lowering: &Lowering, job: Job) -> Result<()> {
    use operands::slice_assign::{SOURCE, TARGET};
    let SliceAssign { axis, start, scale, .. } = job.params()?;
    let source = job.input(SOURCE)?;
    let end = start + source.shape()[axis as usize] as i64;
    let place = &job.input(TARGET)?.slice(axis, start..end)?;
    if place.dtype().is_float() || scale == 0.0 {
        return lowering.apply(Op::Copy, &[source.into()], Out::Accumulate(place, scale)).map(drop);
    }
    let scaled = lowering.apply(Op::Mul, &[place.into(), scale.into()], Out::New)?;
    lowering.apply(Op::Add, &[(&scaled).into(), source.into()], Out::Into(place)).map(drop)
}

pub(super) fn flip_by_index(lowering: &Lowering, job: Job) -> Result<()> {
    use operands::flip::{X, out};
    let mut x = job.input(X)?.clone();
    for &axis in job.params::<Flip>()?.axes.iter() {
        let len = x.shape()[axis as usize];
        let backwards = lowering.steps(len as i64 - 1, len, -1)?;
        x = lowering.with(Op::IndexSelect, &[&x, &backwards], Axis::new(axis))?;
    }
    lowering.apply(Op::Copy, &[(&x).into()], job.out(out::Y)).map(drop)
}

/// Joins x and its two borders, and then cuts off what negative counts ask.
pub(super) fn pad_by_cat(lowering: &Lowering, job: Job) -> Result<()> {
    use operands::pad::{X, out};
    let Pad { axis, before, after, mode, value, .. } = job.params()?;
    let x = job.input(X)?;
    let len = x.shape()[axis as usize] as i64;
    // The element at that end, and the first of those that are mirrored.
    let border = |count: i64, end: i64, mirrored: i64| {
        let shape = with_length(x.layout().shape(), axis as usize, count.max(0) as usize);
        match mode {
            PadMode::Replicate if count > 0 => x.slice(axis, end..=end)?.expand(shape),
            PadMode::Reflect if count > 0 => {
                let part = x.slice(axis, mirrored..mirrored + count)?;
                lowering.with(Op::Flip, &[&part], Flip::new([axis].into()))
            }
            _ => lowering.full(shape, value, x.dtype()),
        }
    };
    let first = border(before, 0, 1)?;
    let last = border(after, len - 1, len - 1 - after)?;
    let whole = lowering.cat(&[&first, x, &last], axis as usize)?;
    let y = whole.slice(axis, (-before).max(0)..before.max(0) + len + after)?;
    lowering.apply(Op::Copy, &[(&y).into()], job.out(out::Y)).map(drop)
}

/// Copies.
impl Tensor {
    /// A copy with a storage of its own, in the same stride order.
    pub fn copy(&self) -> Result<Tensor> {
        self.apply(Op::Copy, &[self.into()])
    }

    /// Overwrites this tensor with another, which broadcasts to its shape.
    pub fn copy_from(&self, source: &Tensor) -> Result<()> {
        self.assign(Op::Copy, &[source.into()], None)
    }

    /// A copy whose strides fall in the order of these axes, such as a device's
    /// [`image_order`](crate::Device::image_order). The shape stays as it is.
    pub fn copy_in_order(&self, axes: impl Ints) -> Result<Tensor> {
        let axes = axes.into_dims()?;
        let order = axes.map(|axis| ints::axis(axis, self.rank()).unwrap_or(usize::MAX));
        let wrong = || {
            error!(Shape, "{axes:?} does not name each axis of {:?} once", self.shape())
                .during(Op::Copy)
        };
        let layout = Layout::ordered(self.shape(), &order).ok_or_else(wrong)?;
        let copy =
            self.backend().allocate(self.dtype(), &layout).map_err(|e| e.during(Op::Copy))?;
        self.backend().run_one(Request::new(Op::Copy, &[self.into()]).to(&[Out::Into(&copy)]))
    }

    /// This tensor if it is row-major with no gaps, and otherwise such a copy. Which it is can
    /// differ between backends, so the result is never writable.
    pub fn contiguous(&self) -> Result<Tensor> {
        let tensor = match self.is_contiguous() {
            true => self.clone(),
            false => self.copy_in_order(&[0, 1, 2, 3, 4, 5, 6, 7][..self.rank()])?,
        };
        Ok(tensor.seal(Seal::MaybeCopied))
    }

    /// A copy in a dtype. Floats round to nearest even. A float becomes an integer by truncating
    /// and saturating, with 0 for NaN. Integers wrap, and anything but zero is true.
    pub fn cast(&self, dtype: DType) -> Result<Tensor> {
        self.apply_with(Op::Cast, &[self.into()], Cast::new(dtype))
    }

    /// The tensors one after another along an axis.
    pub fn cat<'a>(
        tensors: impl IntoIterator<Item = &'a Tensor>,
        axis: impl Int,
    ) -> Result<Tensor> {
        let inputs: Vec<Input> = tensors.into_iter().map(Input::from).collect();
        let first = inputs.first().and_then(Input::tensor);
        let first =
            first.ok_or_else(|| error!(Invalid, "it needs at least one tensor").during(Op::Cat))?;
        first.apply_with(Op::Cat, &inputs, Axis::new(axis.as_i64()))
    }

    /// A copy in reverse along each of these axes: one, a list, or `..` for all.
    pub fn flip(&self, axes: impl Ints) -> Result<Tensor> {
        self.apply_with(Op::Flip, &[self.into()], Flip::new(ints::named_axes(axes, self.rank())?))
    }

    /// A copy with elements added at the ends of an axis.
    ///
    /// ```
    /// use nn_host::{PadMode, params::Pad};
    ///
    /// let x = nn_host::open("cpu")?.tensor(&[1, 2, 3])?;
    /// let y = x.pad(Pad::new(0, 2, 1).mode(PadMode::Reflect))?;
    /// assert_eq!(y.to_vec::<i32>()?, [3, 2, 1, 2, 3, 2]);
    /// # Ok::<(), nn_host::Error>(())
    /// ```
    pub fn pad(&self, params: Pad) -> Result<Tensor> {
        self.apply_with(Op::Pad, &[self.into()], params)
    }

    /// In place, the part from `start` along an axis becomes `scale * part + source`.
    pub fn slice_assign(
        &self,
        source: &Tensor,
        axis: impl Int,
        start: impl Int,
        scale: f64,
    ) -> Result<()> {
        let params = SliceAssign::new(axis.as_i64(), start.as_i64()).scale(scale);
        self.assign(Op::SliceAssign, &[self.into(), source.into()], Some(&params.into()))
    }
}
