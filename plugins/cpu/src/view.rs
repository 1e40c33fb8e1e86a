//! Untyped strided memory, for the code that serves every dtype and any aliasing.

use crate::grid::Region;
use bytemuck::Pod;
use nn_plugin_api::sdk::Operand;
use nn_plugin_api::{DType, Element, Layout};
use std::marker::PhantomData;

/// Elements that stay valid for `'a`. The layout counts from `start`, whatever its offset says.
#[derive(Clone, Copy)]
pub struct View<'a> {
    pub start: *mut u8,
    pub dtype: DType,
    pub layout: Layout,
    memory: PhantomData<&'a ()>,
}

// SAFETY: a view is only an address. The `unsafe` functions that use one rule out races.
unsafe impl Send for View<'_> {}
// SAFETY: as above.
unsafe impl Sync for View<'_> {}

impl<'a> From<Operand<'a>> for View<'a> {
    #[inline]
    fn from(operand: Operand<'a>) -> Self {
        Self {
            start: operand.address(),
            dtype: operand.dtype(),
            layout: operand.layout().at_origin(),
            memory: PhantomData,
        }
    }
}

impl<'a> View<'a> {
    /// A view of memory that holds at least the layout's span.
    pub fn of<T: Element + Pod>(memory: &'a mut [T], layout: Layout) -> Self {
        // SAFETY: it is borrowed for `'a`.
        unsafe { Self::of_bytes(bytemuck::cast_slice_mut::<T, u8>(memory), T::DTYPE, layout) }
    }

    /// The same for memory that is only to be read.
    pub fn of_shared<T: Element + Pod>(memory: &'a [T], layout: Layout) -> Self {
        let bytes: *const [u8] = bytemuck::cast_slice(memory);
        // SAFETY: it is borrowed for `'a`.
        unsafe { Self::of_bytes(bytes.cast_mut(), T::DTYPE, layout) }
    }

    /// # Safety
    /// The memory stays valid for `'a`, and is aligned for the dtype.
    pub unsafe fn of_bytes(memory: *mut [u8], dtype: DType, layout: Layout) -> Self {
        assert!(layout.span() * dtype.size() <= memory.len(), "{layout:?} does not fit its memory");
        Self { start: memory.cast(), dtype, layout: layout.at_origin(), memory: PhantomData }
    }

    /// The same elements, through another layout.
    pub fn with(&self, layout: Layout) -> Self {
        assert!(layout.span() <= self.layout.span(), "{layout:?} does not fit {:?}", self.layout);
        Self { layout, ..*self }
    }

    /// The memory from the first element to the last.
    #[inline]
    pub fn elements<T: Element>(&self) -> *mut [T] {
        assert!(self.dtype == T::DTYPE, "a view of {} was taken for {}", self.dtype, T::DTYPE);
        let len = self.layout.span();
        let start = if len == 0 { std::ptr::dangling_mut() } else { self.start.cast() };
        std::ptr::slice_from_raw_parts_mut(start, len)
    }

    #[inline]
    pub fn region(&self, region: &Region) -> Self {
        self.part(region.of(&self.layout))
    }

    fn part(&self, part: Layout) -> Self {
        let start = self.start.wrapping_add(part.offset() * self.dtype.size());
        Self { start, layout: part.at_origin(), ..*self }
    }

    /// `len` entries of an axis from `first` on.
    pub fn narrow(&self, axis: usize, first: usize, len: usize) -> Self {
        self.part(self.layout.slice(axis, first, len, 1).expect("the host checked the range"))
    }
}

/// # Safety
/// Both sides have `count` valid elements at their strides, and do not overlap.
#[inline]
pub unsafe fn copy_strided<T: Copy>(
    (from, from_step): (*const T, usize),
    (to, to_step): (*mut T, usize),
    count: usize,
) {
    // SAFETY: the caller's promise.
    unsafe {
        match (from_step, to_step) {
            (1, 1) if count > 8 => to.copy_from_nonoverlapping(from, count),
            (0, 1) => std::slice::from_raw_parts_mut(to, count).fill(*from),
            // With this stride as a constant, the compiler uses vectors.
            (2, 1) => (0..count).for_each(|i| *to.add(i) = *from.add(2 * i)),
            _ => (0..count).for_each(|i| *to.add(i * to_step) = *from.add(i * from_step)),
        }
    }
}

/// A layout with its axes in another order.
pub fn in_order(layout: &Layout, order: &[usize]) -> Layout {
    layout.permute(order).expect("an order names each axis once")
}

/// The gapless layout of a shape whose strides fall in this order.
pub fn dense(shape: &[usize], order: &[usize]) -> Layout {
    Layout::ordered(shape, order).expect("the host checked the size")
}

pub fn row_major(shape: &[usize]) -> Layout {
    dense(shape, &ROW_MAJOR[..shape.len()])
}

pub const ROW_MAJOR: [usize; 8] = [0, 1, 2, 3, 4, 5, 6, 7];
pub const CHANNELS_LAST: [usize; 4] = [0, 2, 3, 1];
