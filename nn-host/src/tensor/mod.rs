//! The tensor: a view of a storage. Its operations are in `ops`, a file for each family.

mod display;
mod interop;
mod operators;
mod shared;
mod transfer;

pub use shared::SharedTensor;
pub use transfer::Nested;

use crate::error::error;
use crate::memory::Storage;
use crate::{Backend, DType, Result};
use nn_plugin_api::Layout;
use std::num::NonZeroU16;
use std::ops::Range;
use std::sync::Arc;

/// An array of up to eight axes in a backend's memory.
///
/// Clones and views share their storage, and [`copy`](Self::copy) makes one that does not. Any
/// thread can use a tensor, and it keeps its backend open.
///
/// A method whose name ends in `_` works in place. To write a result into another tensor, to
/// accumulate into one or to skip an output, use a [`Call`](crate::Call).
///
/// # Errors
/// Every operation checks its shapes, dtypes and parameters first, and an error from that leaves
/// all tensors as they were. Nothing is promoted: operands have one dtype and one backend. On a
/// GPU, an index out of range is reported by the next read.
#[derive(Clone)]
pub struct Tensor {
    storage: Arc<Storage>,
    layout: Layout,
    dtype: DType,
    /// Why it cannot be written, if it cannot.
    sealed: Option<Seal>,
    /// What a recording knows one of its inputs by, and the views of that.
    mark: Option<NonZeroU16>,
}

#[derive(Clone, Copy)]
pub(crate) enum Seal {
    /// It is a view or a copy, depending on strides that differ between backends.
    MaybeCopied,
    /// Its owner lent it for reading.
    ReadOnly,
    /// Other backends may be reading it.
    Shared,
}

impl Tensor {
    /// `layout` lies within the storage.
    #[inline]
    pub(crate) fn new(storage: Arc<Storage>, dtype: DType, layout: &Layout) -> Self {
        Self { storage, layout: *layout, dtype, sealed: None, mark: None }
    }

    /// Another view, which lies within the storage.
    pub(crate) fn with_layout(&self, layout: Layout) -> Self {
        Self { storage: self.storage.clone(), layout, ..*self }
    }

    /// An empty view of its storage, in which other views of this dtype can be taken. Whoever asks
    /// for the storage itself need not know whether `reshape` made it.
    pub(crate) fn with_dtype(&self, dtype: DType) -> Self {
        let layout = Layout::contiguous(&[0]).unwrap_or(self.layout);
        let sealed = self.sealed.filter(|seal| !matches!(seal, Seal::MaybeCopied));
        Self { dtype, sealed, ..self.with_layout(layout) }
    }

    /// Makes a new tensor of only the distinct elements of a broadcast view, and repeats that.
    pub(crate) fn map_distinct(&self, map: impl FnOnce(&Self) -> Result<Self>) -> Result<Self> {
        map(&self.with_layout(unbroadcast(&self.layout)))?.expand(self.shape())
    }

    pub(crate) fn seal(mut self, seal: Seal) -> Self {
        self.sealed.get_or_insert(seal);
        self
    }

    pub(crate) fn sealed(&self) -> Option<Seal> {
        self.sealed
    }

    /// The same tensor as a recording's input, so that the recording can tell it from its clones.
    pub(crate) fn marked(&self, mark: NonZeroU16) -> Self {
        Self { mark: Some(mark), ..self.clone() }
    }

    pub(crate) fn mark(&self) -> Option<NonZeroU16> {
        self.mark
    }

    #[inline]
    pub(crate) fn storage(&self) -> &Arc<Storage> {
        &self.storage
    }

    #[inline]
    pub(crate) fn layout(&self) -> &Layout {
        &self.layout
    }

    /// The backend that holds it.
    #[inline]
    pub fn backend(&self) -> &Backend {
        &self.storage.backend
    }

    /// The type of its elements.
    #[inline]
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The length of each axis.
    #[inline]
    pub fn shape(&self) -> &[usize] {
        self.layout.shape()
    }

    /// The lengths as an array: `let [rows, columns] = x.dims()?`.
    pub fn dims<const N: usize>(&self) -> Result<[usize; N]> {
        self.shape()
            .try_into()
            .map_err(|_| error!(Shape, "{:?} does not have rank {N}", self.shape()))
    }

    /// The distance in its storage between neighbours along each axis, in elements.
    pub fn strides(&self) -> &[usize] {
        self.layout.strides()
    }

    /// Where its first element is in its storage, in elements.
    pub fn offset(&self) -> usize {
        self.layout.offset()
    }

    /// The number of axes.
    #[inline]
    pub fn rank(&self) -> usize {
        self.layout.rank()
    }

    /// The number of elements.
    #[inline]
    pub fn len(&self) -> usize {
        self.layout.len()
    }

    /// Whether it has no elements.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.layout.is_empty()
    }

    /// Whether it is row-major with no gaps.
    pub fn is_contiguous(&self) -> bool {
        self.layout.is_contiguous()
    }

    /// Whether it can be an output. A result of [`reshape`](Self::reshape) or
    /// [`contiguous`](Self::contiguous) cannot, nor can a shared tensor or a read-only import, nor a view in which
    /// elements share a place.
    pub fn is_writable(&self) -> bool {
        self.check_writable().is_ok()
    }

    /// Whether both are views of one storage.
    pub fn shares_storage(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.storage, &other.storage)
    }

    /// Whether nothing else can see its memory: no clone or view of it exists, and it is not an
    /// [import](Backend::import), which its owner still sees.
    pub fn is_unique(&self) -> bool {
        Arc::strong_count(&self.storage) == 1 && !self.storage.is_imported()
    }

    /// A number that grows whenever its storage is written in place, through any view, also by a
    /// call that then fails. Compare two readings: neither its start nor its step means anything.
    pub fn write_count(&self) -> u64 {
        self.storage.writes()
    }

    /// The size of its elements together.
    pub(crate) fn bytes(&self) -> usize {
        self.len() * self.dtype.size()
    }

    /// The bytes of its storage from its first element to its last.
    #[inline]
    pub(crate) fn extent(&self) -> Range<usize> {
        let start = self.layout.offset() * self.dtype.size();
        start..start + self.layout.span() * self.dtype.size()
    }

    /// A name for its memory, and the byte there at which it starts.
    #[inline]
    fn start(&self) -> (usize, usize) {
        self.storage.locate(self.offset() * self.dtype.size())
    }

    /// Whether the extents of two tensors of one backend have a byte in common.
    #[inline]
    pub(crate) fn may_overlap(&self, other: &Self) -> bool {
        let ((memory, a), (other_memory, b)) = (self.start(), other.start());
        memory == other_memory && a.max(b) < (a + self.extent().len()).min(b + other.extent().len())
    }

    /// Whether its extent may hold bytes that an import's owner did not lend. A kernel borrows an
    /// operand's whole extent, so none may write such a tensor.
    #[inline]
    pub(crate) fn spans_foreign_bytes(&self) -> bool {
        self.storage.has_gaps && !unbroadcast(&self.layout).is_dense()
    }

    /// Whether both have one dtype, and their first elements in one place.
    #[inline]
    pub(crate) fn starts_like(&self, other: &Self) -> bool {
        self.dtype == other.dtype && self.start() == other.start()
    }

    pub(crate) fn is_same_view(&self, other: &Self) -> bool {
        self.starts_like(other) && self.layout.at_origin().same_elements(&other.layout.at_origin())
    }

    /// The error's text continues a sentence about this tensor.
    #[inline]
    pub(crate) fn check_writable(&self) -> Result<()> {
        match self.sealed {
            Some(Seal::MaybeCopied) => Err(error!(
                Invalid,
                "comes from reshape or contiguous, which may copy, so it cannot be written. \
                 Use view or copy: only a write to a view reaches the original."
            )),
            Some(Seal::ReadOnly) => Err(error!(Invalid, "was imported as read-only")),
            Some(Seal::Shared) => Err(error!(
                Invalid,
                "is shared between backends, so it cannot be written. Write to a copy."
            )),
            None if self.layout.is_contiguous() || !has_shared_places(&self.layout) => Ok(()),
            None => Err(error!(Invalid, "has elements that overlap: it is {:?}", self.layout)),
        }
    }
}

/// A layout with length 1 on each axis along which it only repeats.
pub(crate) fn unbroadcast(layout: &Layout) -> Layout {
    let repeats = layout.axes().enumerate().filter(|&(_, (len, stride))| len > 1 && stride == 0);
    repeats.fold(*layout, |rest, (axis, _)| rest.slice(axis, 0, 1, 1).unwrap_or(rest))
}

/// Whether two elements of a layout that is not empty lie in one place.
fn has_shared_places(layout: &Layout) -> bool {
    if layout.len() > layout.span() || layout.axes().any(|(len, stride)| len > 1 && stride == 0) {
        return true;
    }
    // Nearly always, each axis steps over all that the smaller strides reach.
    let mut reach = 0;
    let nested = layout.stride_order().iter().rev().all(|&axis| {
        let (len, stride) = (layout.shape()[axis], layout.strides()[axis]);
        let clear = len == 1 || stride > reach;
        reach += (len - 1) * stride;
        clear
    });
    if nested {
        return false;
    }
    let Ok(mut seen) = crate::memory::zeroed::<u64>(layout.span().div_ceil(64)) else {
        return true;
    };
    layout.offsets().any(|at| {
        let (word, bit) = (&mut seen[at / 64], 1 << (at % 64));
        std::mem::replace(word, *word | bit) & bit != 0
    })
}
