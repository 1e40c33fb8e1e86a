//! Shapes and strides, apart from any memory.

use crate::DType;
use crate::abi::{NN_MAX_RANK, NnView, Void};
use std::fmt;
use std::ops::{Deref, DerefMut};

/// The most axes that a tensor can have.
pub const MAX_RANK: usize = NN_MAX_RANK;

/// No length, stride, offset or element count may pass this, so that byte counts cannot overflow.
const LIMIT: usize = 1 << 56;

/// A list with at most one entry for each axis, held inline. It dereferences to a slice.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Dims<T = usize> {
    len: usize,
    items: [T; MAX_RANK],
}

impl<T: Copy + Default> Dims<T> {
    /// A copy of `items`, unless there are more than [`MAX_RANK`].
    #[inline]
    pub fn new(items: &[T]) -> Option<Self> {
        // A copy of unknown length would be a call to `memcpy`.
        let all = std::array::from_fn(|axis| items.get(axis).copied().unwrap_or_default());
        (items.len() <= MAX_RANK).then_some(Self { len: items.len(), items: all })
    }

    /// The items of an iterator, unless there are more than [`MAX_RANK`].
    #[inline]
    pub fn collect(items: impl IntoIterator<Item = T>) -> Option<Self> {
        let mut dims = Self::default();
        for item in items {
            *dims.items.get_mut(dims.len)? = item;
            dims.len += 1;
        }
        Some(dims)
    }

    /// The list of `f` of each item.
    #[inline]
    pub fn map<U: Copy + Default>(&self, mut f: impl FnMut(T) -> U) -> Dims<U> {
        let mut items = [U::default(); MAX_RANK];
        for (to, &from) in items.iter_mut().zip(self.iter()) {
            *to = f(from);
        }
        Dims { len: self.len, items }
    }
}

impl<T: Copy + Default, const N: usize> From<[T; N]> for Dims<T> {
    #[inline]
    fn from(items: [T; N]) -> Self {
        const { assert!(N <= MAX_RANK, "a tensor has at most 8 axes") };
        Self::new(&items).unwrap_or_default()
    }
}

impl<T> Deref for Dims<T> {
    type Target = [T];
    #[inline]
    fn deref(&self) -> &[T] {
        &self.items[..self.len.min(MAX_RANK)]
    }
}

impl<T> DerefMut for Dims<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.items[..self.len.min(MAX_RANK)]
    }
}

impl<T: PartialEq> PartialEq for Dims<T> {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.len == other.len && self.iter().zip(other.iter()).all(|(a, b)| a == b)
    }
}

impl<T: Eq> Eq for Dims<T> {}

impl<T: fmt::Debug> fmt::Debug for Dims<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (**self).fmt(f)
    }
}

/// Where a tensor's elements lie in its storage, counted in elements.
///
/// Every layout is small enough that its element count and its span in bytes cannot overflow.
/// The functions that make one give `None` otherwise.
#[derive(Clone, Copy, Default)]
#[repr(C)] // The tail of `NnView`, so that the SDK can lend one without a copy.
pub struct Layout {
    offset: usize,
    shape: Dims,
    strides: [usize; MAX_RANK],
}

impl Layout {
    /// The layout with these lengths, strides and offset.
    pub fn new(shape: &[usize], strides: &[usize], offset: usize) -> Option<Self> {
        let mut layout = Self::contiguous(shape).filter(|_| strides.len() == shape.len())?;
        let mut last = offset;
        for (&len, &stride) in shape.iter().zip(strides) {
            last = last.checked_add(len.saturating_sub(1).checked_mul(stride)?)?;
        }
        layout.strides[..strides.len()].copy_from_slice(strides);
        layout.offset = offset;
        (last <= LIMIT && strides.iter().all(|&s| s <= LIMIT)).then_some(layout)
    }

    /// The row-major layout of a shape.
    #[inline]
    pub fn contiguous(shape: &[usize]) -> Option<Self> {
        Self::packed(Dims::new(shape)?, 0..shape.len())
    }

    /// The gapless layout whose strides fall in the order of the axes in `order`.
    pub fn ordered(shape: &[usize], order: &[usize]) -> Option<Self> {
        let shape = Dims::new(shape).filter(|_| is_permutation(order, shape.len()))?;
        Self::packed(shape, order.iter().copied())
    }

    #[inline]
    fn packed(shape: Dims, order: impl DoubleEndedIterator<Item = usize>) -> Option<Self> {
        let mut strides = [0; MAX_RANK];
        let mut step = 1_usize;
        for axis in order.rev() {
            strides[axis] = step;
            step = step.checked_mul(shape[axis].max(1))?;
        }
        (step <= LIMIT).then_some(Self { offset: 0, shape, strides })
    }

    /// The length of each axis.
    #[inline]
    pub fn shape(&self) -> &Dims {
        &self.shape
    }

    /// The distance between neighbours along each axis.
    #[inline]
    pub fn strides(&self) -> &[usize] {
        &self.strides[..self.rank()]
    }

    /// Where the first element is.
    #[inline]
    pub fn offset(&self) -> usize {
        self.offset
    }

    /// The number of axes.
    #[inline]
    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    /// The number of elements.
    #[inline]
    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    /// Whether it has no elements.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.shape.iter().copied().any(|len| len == 0)
    }

    /// The number of places from the first element to the last, both included.
    #[inline]
    pub fn span(&self) -> usize {
        let mut span = 1;
        for (len, stride) in self.axes() {
            if len == 0 {
                return 0;
            }
            span += (len - 1) * stride;
        }
        span
    }

    /// Each axis as its length and stride.
    #[inline]
    pub fn axes(&self) -> impl DoubleEndedIterator<Item = (usize, usize)> + ExactSizeIterator {
        self.shape.iter().copied().zip(self.strides().iter().copied())
    }

    /// Whether it is row-major with no gaps.
    #[inline]
    pub fn is_contiguous(&self) -> bool {
        let mut step = 1;
        for (len, stride) in self.axes().rev() {
            if len != 1 && stride != step {
                return self.is_empty();
            }
            step *= len;
        }
        true
    }

    /// Whether it has no gaps or repeats, in any order of the axes.
    #[inline]
    pub fn is_dense(&self) -> bool {
        self.is_contiguous() || self.picked(&self.stride_order()).is_contiguous()
    }

    /// Whether both reach the same elements in the same order.
    #[inline]
    pub fn same_elements(&self, other: &Self) -> bool {
        self.offset == other.offset
            && self.shape == other.shape
            && self.axes().zip(other.strides()).all(|((len, a), &b)| len == 1 || a == b)
    }

    /// The axes from the largest stride to the smallest. Broadcast axes and those of length 1
    /// stay where they are.
    pub fn stride_order(&self) -> Dims {
        let moves = |&axis: &usize| self.shape[axis] > 1 && self.strides[axis] > 0;
        let mut sorted = Dims::collect((0..self.rank()).filter(moves)).unwrap_or_default();
        sorted.sort_by_key(|&axis| std::cmp::Reverse(self.strides[axis]));
        let mut sorted = sorted.iter().copied();
        let order =
            (0..self.rank()).map(|a| if moves(&a) { sorted.next().unwrap_or(a) } else { a });
        Dims::collect(order).unwrap_or_default()
    }

    /// The ABI's view of a buffer through this layout.
    #[inline]
    pub fn to_abi(&self, buffer: *mut Void, dtype: DType) -> NnView {
        NnView {
            buffer,
            dtype: dtype.code(),
            reserved: 0,
            offset: self.offset as i64,
            rank: self.rank() as i64,
            shape: bytemuck::cast(self.shape.items),
            strides: bytemuck::cast(self.strides),
        }
    }

    /// The same layout at offset 0.
    #[inline]
    pub fn at_origin(&self) -> Self {
        Self { offset: 0, ..*self }
    }

    /// The layout whose axis `i` is this one's `axes[i]`, if they name every axis once.
    pub fn permute(&self, axes: &[usize]) -> Option<Self> {
        is_permutation(axes, self.rank()).then(|| self.picked(axes))
    }

    /// The layout of only the axes for which `keep` holds, at index 0 of the others.
    pub fn keep_axes(&self, keep: impl FnMut(&usize) -> bool) -> Self {
        self.picked(&Dims::collect((0..self.rank()).filter(keep)).unwrap_or_default())
    }

    fn picked(&self, axes: &[usize]) -> Self {
        let mut layout = Self { offset: self.offset, ..Self::default() };
        layout.shape.len = axes.len();
        for (to, &from) in axes.iter().enumerate() {
            layout.shape.items[to] = self.shape[from];
            layout.strides[to] = self.strides[from];
        }
        layout
    }

    /// `len` entries of an axis from `start` on, `step` apart, if they all exist.
    pub fn slice(&self, axis: usize, start: usize, len: usize, step: usize) -> Option<Self> {
        let full = *self.shape.get(axis)?;
        let mut layout = *self;
        layout.shape[axis] = len;
        if len == 0 {
            return (start <= full).then_some(layout);
        }
        if step == 0 || start.checked_add((len - 1).checked_mul(step)?)? >= full {
            return None;
        }
        if !self.is_empty() {
            layout.offset += start * self.strides[axis];
        }
        if len > 1 {
            layout.strides[axis] *= step;
        }
        Some(layout)
    }

    /// This layout repeated to fill `shape`, if NumPy's rules allow it.
    pub fn broadcast(&self, shape: &[usize]) -> Option<Self> {
        let mut layout = Self::contiguous(shape)?;
        let added = shape.len().checked_sub(self.rank())?;
        layout.offset = self.offset;
        layout.strides = [0; MAX_RANK];
        for (axis, (len, stride)) in self.axes().enumerate() {
            if len == shape[added + axis] {
                layout.strides[added + axis] = stride;
            } else if len != 1 {
                return None;
            }
        }
        Some(layout)
    }

    /// The same elements in row-major order under another shape, if strides can express that.
    pub fn reshape(&self, shape: &[usize]) -> Option<Self> {
        let mut layout = Self::contiguous(shape).filter(|new| new.len() == self.len())?;
        layout.offset = self.offset;
        if self.is_contiguous() {
            return Some(layout);
        }
        // Each new axis takes its length out of one evenly strided run of the old ones.
        let mut runs = [*self];
        Self::merge_axes(&mut runs);
        let mut runs = runs[0].axes().rev();
        let (mut left, mut step) = (1, 1);
        for (axis, &len) in shape.iter().enumerate().rev() {
            if left == 1 && len > 1 {
                (left, step) = runs.next()?;
            }
            if left % len != 0 {
                return None;
            }
            layout.strides[axis] = step;
            left /= len;
            step *= len;
        }
        Some(layout)
    }

    /// Drops axes of length 1, and joins neighbouring axes that all the layouts step through
    /// evenly. Row-major order is kept. Layouts that differ in shape are left as they are.
    pub fn merge_axes(layouts: &mut [Self]) {
        let Some(shape) = layouts.first().map(|first| first.shape) else { return };
        if layouts.iter().any(|layout| layout.shape != shape) {
            return;
        }
        let mut rank = 0;
        for (axis, &len) in shape.iter().enumerate().filter(|&(_, &len)| len != 1) {
            let joins = |l: &Self| Some(l.strides[rank - 1]) == l.strides[axis].checked_mul(len);
            let join = rank > 0 && layouts.iter().all(joins);
            rank += usize::from(!join);
            for layout in layouts.iter_mut() {
                let outer = if join { layout.shape.items[rank - 1] } else { 1 };
                layout.shape.items[rank - 1] = outer * len;
                layout.strides[rank - 1] = layout.strides[axis];
            }
        }
        for layout in layouts {
            layout.shape.len = rank;
        }
    }

    /// How far the element with this row-major number is from the first element.
    #[inline]
    pub fn position(&self, mut index: usize) -> usize {
        let mut position = 0;
        for (len, stride) in self.axes().rev() {
            if index < len {
                return position + index * stride;
            }
            position += index % len.max(1) * stride;
            index /= len.max(1);
        }
        position
    }

    /// How far each element is from the first one, in row-major order.
    pub fn offsets(&self) -> Offsets {
        Offsets { layout: *self, index: [0; MAX_RANK], next: 0, left: self.len() }
    }
}

fn is_permutation(axes: &[usize], rank: usize) -> bool {
    axes.len() == rank && (0..rank).all(|axis| axes.contains(&axis))
}

impl fmt::Debug for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} with strides {:?} at {}", self.shape, self.strides(), self.offset)
    }
}

/// The iterator of [`Layout::offsets`].
#[derive(Clone, Debug)]
pub struct Offsets {
    layout: Layout,
    index: [usize; MAX_RANK],
    next: usize,
    left: usize,
}

impl Iterator for Offsets {
    type Item = usize;

    #[inline]
    fn next(&mut self) -> Option<usize> {
        self.left = self.left.checked_sub(1)?;
        let current = self.next;
        for (axis, (len, stride)) in self.layout.axes().enumerate().rev() {
            self.index[axis] += 1;
            self.next += stride;
            if self.index[axis] < len {
                break;
            }
            self.index[axis] = 0;
            self.next -= len * stride;
        }
        Some(current)
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.left, Some(self.left))
    }
}

impl ExactSizeIterator for Offsets {}
