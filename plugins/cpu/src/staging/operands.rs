//! Reading and writing one region of an operand.

use crate::engine::convert;
use crate::grid::Region;
use crate::simd::Isa;
use crate::threads::Pool;
use crate::view::{View, dense, in_order, row_major};
use crate::work::Work;
use bytemuck::Pod;
use nn_plugin_api::sdk::Result;
use nn_plugin_api::{Dims, Element, Layout};
use std::marker::PhantomData;
use std::ops::Range;

/// The layouts that a kernel can use where they lie.
#[derive(Clone, Copy, PartialEq)]
pub enum Needs {
    /// Row-major with no gaps.
    Dense,
    /// A contiguous last axis.
    Rows,
    /// No gaps in the last two axes.
    Lines,
    AnyStrides,
}

/// An operand that a kernel reads as `T`. An absent one has no elements in any region.
#[derive(Clone, Copy)]
pub struct Input<'a, T> {
    view: Option<View<'a>>,
    needs: Needs,
    isa: Isa,
    element: PhantomData<T>,
}

impl<'a, T: Element + Pod> Input<'a, T> {
    /// An input of the call, which is no output too. It [`Needs::Dense`].
    #[inline]
    pub fn new(work: &Work<'a>, index: usize) -> Self {
        let view = work.call.optional_input(index).map(View::from);
        Self { view, needs: Needs::Dense, isa: work.isa, element: PhantomData }
    }

    #[inline]
    pub fn absent(work: &Work) -> Self {
        Self { view: None, needs: Needs::Dense, isa: work.isa, element: PhantomData }
    }

    #[inline]
    pub fn needs(self, needs: Needs) -> Self {
        Self { needs, ..self }
    }

    /// The same operand with its axes in another order.
    #[inline]
    pub fn ordered(self, order: &[usize]) -> Self {
        self.through(|layout| in_order(layout, order))
    }

    /// Some or all of the same elements, through a layout that is made from their own.
    #[inline]
    pub fn through(self, layout: impl FnOnce(&Layout) -> Layout) -> Self {
        Self { view: self.view.map(|view| view.with(layout(&view.layout))), ..self }
    }

    #[inline]
    pub fn view(&self) -> Option<&View<'a>> {
        self.view.as_ref()
    }

    #[inline]
    fn suits(&self, view: &View) -> bool {
        view.dtype == T::DTYPE
            && match self.needs {
                Needs::Dense => view.layout.is_contiguous(),
                Needs::Rows => matches!(view.layout.axes().next_back(), Some((1, _) | (_, 1))),
                Needs::Lines => {
                    view.layout.keep_axes(|axis| axis + 2 >= view.layout.rank()).is_contiguous()
                }
                Needs::AnyStrides => true,
            }
    }

    /// Whether all of it suits the kernel where it lies.
    #[inline]
    pub fn is_ready(&self) -> bool {
        self.view.as_ref().is_none_or(|view| self.suits(view))
    }

    /// The elements of a buffer in which a region of this shape can be staged, or one that is
    /// shorter at the edge of a grid: 0 if they need none.
    #[inline]
    pub fn buffer_len(&self, shape: &Dims) -> usize {
        let Some(view) = &self.view else { return 0 };
        let part = view.region(&Region::first(*shape));
        // Overlapping strides can leave the first of several short rows gapless, and not the last.
        let axes = shape.iter().zip(view.layout.shape().iter());
        let is_run = || axes.skip_while(|&(&len, _)| len == 1).skip(1).all(|(len, all)| len == all);
        let is_ready = self.suits(&part)
            && match self.needs {
                Needs::Dense => is_run(),
                Needs::Lines => shape.last() == view.layout.shape().last(),
                Needs::Rows | Needs::AnyStrides => true,
            };
        if is_ready { 0 } else { part.layout.len() }
    }

    /// The layout in which a part is staged. Where any will do, it is the quickest to copy into.
    fn staged_layout(&self, part: &View) -> Layout {
        match self.needs {
            Needs::AnyStrides => dense(part.layout.shape(), &part.layout.stride_order()),
            _ => row_major(part.layout.shape()),
        }
    }

    /// All the elements, if it [is ready](Self::is_ready).
    #[inline]
    pub fn in_place(&self) -> &'a [T] {
        // SAFETY: an input stays valid and unchanged for the call.
        self.view.as_ref().map_or(&[], |view| unsafe { &*view.elements() })
    }

    /// A region's elements from its first to its last, and their layout. It is staged, on this
    /// thread, if it has to be.
    #[inline]
    pub fn read<'b>(&'b self, region: &Region, buffer: &'b mut [T]) -> (&'b [T], Layout) {
        self.read_on(&Pool::new(1), region, buffer)
    }

    /// The same, on the threads of a pool.
    #[inline]
    pub fn read_on<'b>(
        &'b self,
        pool: &Pool,
        region: &Region,
        buffer: &'b mut [T],
    ) -> (&'b [T], Layout) {
        self.stage(Some(pool), region, buffer)
    }

    /// With no pool, the buffer holds the region already.
    fn stage<'b>(
        &'b self,
        pool: Option<&Pool>,
        region: &Region,
        buffer: &'b mut [T],
    ) -> (&'b [T], Layout) {
        let Some(part) = self.view.as_ref().map(|view| view.region(region)) else {
            return (&[], row_major(&[0]));
        };
        if self.suits(&part) {
            // SAFETY: as in `in_place`.
            return (unsafe { &*part.elements() }, part.layout);
        }
        let layout = self.staged_layout(&part);
        let buffer = &mut buffer[..layout.len()];
        if let Some(pool) = pool {
            // SAFETY: the buffer is borrowed mutably, and nothing writes an input.
            unsafe { convert(pool, self.isa, part, View::of(buffer, layout), 0.0) };
        }
        (buffer, layout)
    }

    /// All of it at once, in row-major order. This is for weights and other operands that the
    /// algorithm goes over many times.
    #[inline]
    pub fn whole(self, work: &'a Work) -> Result<&'a [T]> {
        let dense = self.needs(Needs::Dense);
        if dense.is_ready() {
            return Ok(dense.in_place());
        }
        let buffer = work.buffer(dense.buffer_len(&Dims::default()))?;
        dense.stage(Some(work.pool), &Region::first(Dims::default()), buffer);
        Ok(buffer)
    }
}

/// An input that all threads stage together, a region at a time.
pub struct Slab<'a, T> {
    pub input: Input<'a, T>,
    pool: &'a Pool,
    buffer: &'a mut [T],
    holds: Option<Region>,
}

impl<'a, T: Element + Pod> Slab<'a, T> {
    /// With a buffer of `len` elements.
    #[inline]
    pub fn new(work: &'a Work, input: Input<'a, T>, len: usize) -> Result<Self> {
        Ok(Self { input, pool: work.pool, buffer: work.buffer(len)?, holds: None })
    }

    /// Like [`Input::read`]. A region that is read twice in a row is staged once.
    #[inline]
    pub fn read(&mut self, region: &Region) -> (&[T], Layout) {
        let is_new = self.holds.replace(*region) != Some(*region);
        self.input.stage(is_new.then_some(self.pool), region, self.buffer)
    }
}

/// An operand that a kernel writes as `T`. An absent one has no elements in any region.
pub struct Output<'a, T> {
    own: Input<'a, T>,
    /// Whether the kernel reads the old contents: it has a factor, or is updated in place.
    is_read: bool,
}

impl<'a, T: Element + Pod> Output<'a, T> {
    /// An output of the call, which can be taken once. It [`Needs::Dense`].
    #[inline]
    pub fn new(work: &Work<'a>, index: usize) -> Result<Self> {
        let Some(output) = work.call.optional_output(index) else { return Ok(Self::absent(work)) };
        work.call.write_bytes(index)?;
        let slot = work.call.op().def().output(index);
        Ok(Self {
            own: Input { view: Some(output.into()), ..Input::absent(work) },
            is_read: output.factor() != 0.0 || slot.is_some_and(|slot| slot.updates.is_some()),
        })
    }

    #[inline]
    pub fn absent(work: &Work) -> Self {
        Self { own: Input::absent(work), is_read: false }
    }

    #[inline]
    pub fn needs(self, needs: Needs) -> Self {
        Self { own: self.own.needs(needs), ..self }
    }

    #[inline]
    pub fn ordered(self, order: &[usize]) -> Self {
        Self { own: self.own.ordered(order), ..self }
    }

    #[inline]
    pub fn through(self, layout: impl FnOnce(&Layout) -> Layout) -> Self {
        Self { own: self.own.through(layout), ..self }
    }

    #[inline]
    pub fn view(&self) -> Option<&View<'a>> {
        self.own.view()
    }

    #[inline]
    pub fn is_ready(&self) -> bool {
        self.own.is_ready()
    }

    #[inline]
    pub fn buffer_len(&self, shape: &Dims) -> usize {
        self.own.buffer_len(shape)
    }

    /// Lends a region to the kernel, with its old contents if the kernel reads them. Staging runs
    /// on `pool`.
    ///
    /// # Safety
    /// Nothing else uses the region until it is closed.
    #[inline]
    pub unsafe fn open<'b>(
        &'b self,
        pool: &'b Pool,
        region: &Region,
        buffer: &'b mut [T],
    ) -> Opened<'b, T> {
        let isa = self.own.isa;
        let part = self.view().map(|view| view.region(region));
        let Some(staged) = part.filter(|part| !self.own.suits(part)) else {
            let view = part.unwrap_or_else(|| View::of::<T>(&mut [], row_major(&[0])));
            return Opened { view, staged: None, pool, isa, element: PhantomData };
        };
        let view = View::of(buffer, self.own.staged_layout(&staged));
        if self.is_read {
            // SAFETY: the buffer is borrowed mutably, and the region is the caller's.
            unsafe { convert(pool, isa, staged, view, 0.0) };
        }
        Opened { view, staged: Some(staged), pool, isa, element: PhantomData }
    }

    /// All of it at once, in row-major order. A staged copy is delivered when the kernel has
    /// succeeded. This is for statistics and the gradients of weights.
    #[allow(clippy::mut_from_ref, reason = "it is the output's own memory, or new")]
    #[inline]
    pub fn whole<'w>(self, work: &'w Work<'a>) -> Result<&'w mut [T]> {
        let Some(&view) = self.view() else { return Ok(&mut []) };
        if self.own.needs(Needs::Dense).is_ready() {
            // SAFETY: the output was taken once, and this is its last use.
            return Ok(unsafe { &mut *view.elements() });
        }
        let buffer: *mut [T] = work.buffer(view.layout.len())?;
        // SAFETY: the buffer is new and lasts as long as the call, and the output is as above.
        unsafe {
            let bytes =
                std::ptr::slice_from_raw_parts_mut(buffer.cast(), buffer.len() * size_of::<T>());
            let copy = View::of_bytes(bytes, T::DTYPE, row_major(view.layout.shape()));
            if self.is_read {
                convert(work.pool, work.isa, view, copy, 0.0);
            }
            work.copy_at_end(copy, view);
            Ok(&mut *buffer)
        }
    }
}

/// A region of an output that a kernel is writing.
#[must_use = "a staged region reaches the output when it is closed"]
pub struct Opened<'a, T> {
    /// Where the kernel writes.
    view: View<'a>,
    /// The output's own region, if that is somewhere else.
    staged: Option<View<'a>>,
    pool: &'a Pool,
    isa: Isa,
    element: PhantomData<&'a mut [T]>,
}

impl<T: Element> Opened<'_, T> {
    /// The first element, or null where the output is absent or empty.
    #[inline]
    pub fn start(&self) -> *mut T {
        if self.view.layout.is_empty() { std::ptr::null_mut() } else { self.view.start.cast() }
    }

    #[inline]
    pub fn layout(&self) -> &Layout {
        &self.view.layout
    }

    /// The elements of an output that [`Needs::Dense`].
    #[inline]
    pub fn elements(&mut self) -> &mut [T] {
        assert!(self.view.layout.is_contiguous(), "the gaps are not this region's");
        // SAFETY: the promise of `open`.
        unsafe { &mut *self.view.elements() }
    }

    /// Some rows at one index of the first of three axes, in an output that [`Needs::Rows`].
    #[inline(always)]
    pub fn rows(&mut self, outer: usize, rows: Range<usize>) -> impl Iterator<Item = &mut [T]> {
        let (shape, strides) = (self.view.layout.shape(), self.view.layout.strides());
        assert!(outer < shape[0] && rows.end <= shape[1] && (shape[2] == 1 || strides[2] == 1));
        let start = self.view.start.cast::<T>().wrapping_add(outer * strides[0]);
        let (step, len) = (strides[1], shape[2]);
        // SAFETY: the promise of `open`. These elements are the region's, and an output repeats none.
        rows.map(move |row| unsafe { std::slice::from_raw_parts_mut(start.add(row * step), len) })
    }

    #[inline]
    pub fn close(self) {
        if let Some(staged) = self.staged {
            // SAFETY: the promise of `open`, and the buffer is still borrowed.
            unsafe { convert(self.pool, self.isa, self.view, staged, 0.0) };
        }
    }
}

impl Work<'_> {
    /// An input that has a value for each channel or column. An absent one is empty.
    #[inline]
    pub fn vector<T: Element + Pod>(&self, index: usize) -> Result<&[T]> {
        Input::new(self, index).whole(self)
    }

    /// Such an output, with its old contents if it has a factor or is updated in place.
    #[allow(clippy::mut_from_ref, reason = "an output can be taken once")]
    #[inline]
    pub fn vector_output<T: Element + Pod>(&self, index: usize) -> Result<&mut [T]> {
        Output::new(self, index)?.whole(self)
    }
}
