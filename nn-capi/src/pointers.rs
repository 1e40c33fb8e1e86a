//! The pointers that C passes in. Safe Rust cannot make one of these types, so holding one
//! means that it is null, or valid for the call as the header describes.

use crate::error::{OK, Status, guard, invalid};
use nn_host::{DType, MAX_RANK, Result};
use std::ffi::{CStr, c_char};
use std::marker::PhantomData;

/// A handle that must not be null.
pub(crate) fn present<T>(name: &str, pointer: Option<T>) -> Result<T> {
    pointer.ok_or_else(|| invalid(format!("{name} is NULL")))
}

pub(crate) fn dtype(code: i32) -> Result<DType> {
    let known = DType::from_code(code.cast_unsigned());
    known.ok_or_else(|| invalid(format!("{code} is no NN_DTYPE_ value")))
}

/// A `const char *`.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub(crate) struct Text<'a>(*const c_char, PhantomData<&'a CStr>);

impl<'a> Text<'a> {
    pub(crate) fn is_null(self) -> bool {
        self.0.is_null()
    }

    pub(crate) fn bytes(self, name: &str) -> Result<&'a [u8]> {
        present(name, (!self.is_null()).then_some(()))?;
        // SAFETY: text that is not null ends in NUL.
        Ok(unsafe { CStr::from_ptr(self.0) }.to_bytes())
    }

    pub(crate) fn get(self, name: &str) -> Result<&'a str> {
        let fault = |at| invalid(format!("{name} is not UTF-8 at byte {at}"));
        str::from_utf8(self.bytes(name)?).map_err(|error| fault(error.valid_up_to()))
    }

    /// The two sides of `key=value`.
    pub(crate) fn pair(self, name: &str) -> Result<(&'a str, &'a str)> {
        let text = self.get(name)?;
        let (key, value) = text
            .split_once('=')
            .ok_or_else(|| invalid(format!("{name} must read \"name=value\", not {text:?}")))?;
        Ok((key.trim(), value))
    }
}

/// The first of some items, whose count is another argument. Any bits that C may put there must be
/// a `T`.
#[repr(transparent)]
pub(crate) struct Items<'a, T>(*const T, PhantomData<&'a [T]>);

impl<T> Clone for Items<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Items<'_, T> {}

/// The count that goes with [`Items`]: the header ties each count to its arrays.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub(crate) struct Count(usize);

impl Count {
    /// The count of an `int64_t[2]`.
    pub(crate) const PAIR: Self = Self(2);

    /// # Safety
    /// The arrays that it is used with have this many items.
    pub(crate) unsafe fn new(count: usize) -> Self {
        Self(count)
    }

    pub(crate) fn get(self) -> usize {
        self.0
    }

    /// Refuses a number of bytes that is not the size of such a tensor's elements.
    pub(crate) fn of(self, dtype: DType, shape: &[usize]) -> Result<Self> {
        let size = shape.iter().fold(dtype.size(), |size, &length| size.saturating_mul(length));
        if self.0 != size {
            return Err(invalid(format!("{shape:?} of {dtype} has {size} bytes, not {}", self.0)));
        }
        Ok(self)
    }

    /// Refuses a count that cannot be right, before anything is read by it.
    fn at_most(self, name: &str, limit: usize) -> Result<Self> {
        if self.0 > limit {
            return Err(invalid(format!(
                "{name} has {} entries, and the limit is {limit}",
                self.0
            )));
        }
        Ok(self)
    }
}

/// More than any list of operands, settings or folders needs. A negative count is far above it.
const LONGEST_LIST: usize = 1 << 24;

fn check<T>(name: &str, first: *const T, count: Count, limit: usize) -> Result<()> {
    count.at_most(name, limit)?;
    present(name, (!first.is_null()).then_some(()))?;
    if first.is_aligned() { Ok(()) } else { Err(invalid(format!("{name} is not aligned"))) }
}

impl<'a, T> Items<'a, T> {
    pub(crate) fn is_null(&self) -> bool {
        self.0.is_null()
    }

    fn up_to(&self, name: &str, count: Count, limit: usize) -> Result<&'a [T]> {
        if count.0 == 0 {
            return Ok(&[]);
        }
        check(name, self.0, count, limit)?;
        // SAFETY: the array is aligned, and the caller passed its count.
        Ok(unsafe { std::slice::from_raw_parts(self.0, count.0) })
    }

    pub(crate) fn get(&self, name: &str, count: Count) -> Result<&'a [T]> {
        self.up_to(name, count, LONGEST_LIST)
    }

    /// The items of an array that may be null, which gives none.
    pub(crate) fn optional(&self, name: &str, count: Count) -> Result<&'a [T]> {
        if self.is_null() { Ok(&[]) } else { self.get(name, count) }
    }
}

impl<'a> Items<'a, i64> {
    /// One entry for each of some axes.
    pub(crate) fn axes(&self, name: &str, count: Count) -> Result<&'a [i64]> {
        self.up_to(name, count, MAX_RANK)
    }

    /// The same, where none can be negative.
    pub(crate) fn sizes(&self, name: &str, count: Count) -> Result<Vec<usize>> {
        self.axes(name, count)?.iter().map(|&entry| size(name, entry)).collect()
    }
}

pub(crate) fn size(name: &str, value: i64) -> Result<usize> {
    value.try_into().map_err(|_| invalid(format!("{name} must not be negative, but has {value}")))
}

impl<'a> Items<'a, u8> {
    pub(crate) fn bytes(&self, count: Count) -> Result<&'a [u8]> {
        self.up_to("data", count, isize::MAX as usize)
    }
}

/// Where a result goes, or the first of several such places. They may hold anything before.
#[repr(transparent)]
pub(crate) struct Out<'a, T>(*mut T, PhantomData<&'a mut T>);

impl<T> Out<'_, T> {
    pub(crate) fn is_null(&self) -> bool {
        self.0.is_null()
    }

    /// Stores a value, unless the place is null.
    pub(crate) fn offer(&self, value: T) {
        if !self.is_null() {
            // SAFETY: the place is not null, so it has room for a `T`.
            unsafe { self.0.write_unaligned(value) }
        }
    }

    /// The whole of a function that gives one value.
    pub(crate) fn answer(self, function: &str, body: impl FnOnce() -> Result<T>) -> Status {
        guard(function, || {
            present("the place for the result", (!self.is_null()).then_some(()))?;
            body().map(|value| self.offer(value))
        })
    }

    /// The whole of a function that fills a struct that can grow, of which the caller has `size`
    /// bytes. `T` has no padding.
    pub(crate) fn describe(
        self,
        function: &str,
        size: Count,
        body: impl FnOnce() -> Result<T>,
    ) -> Status {
        guard(function, || {
            present("info", (!self.is_null()).then_some(()))?;
            if !(1..=4096).contains(&size.0) || !size.0.is_multiple_of(8) {
                return Err(invalid(format!("info_size must be sizeof *info, not {}", size.0)));
            }
            let (info, target) = (body()?, self.0.cast::<u8>());
            // SAFETY: the caller's struct has `size` bytes, and is apart from `info`.
            unsafe {
                target.write_bytes(0, size.0);
                target.copy_from((&raw const info).cast(), size.0.min(size_of::<T>()));
            }
            Ok(())
        })
    }

    /// Each of several places.
    pub(crate) fn each(&self, name: &str, count: Count) -> Result<impl Iterator<Item = Self>> {
        if count.0 > 0 {
            check(name, self.0, count, LONGEST_LIST)?;
        }
        Ok((0..count.0).map(|i| Self(self.0.wrapping_add(i), PhantomData)))
    }
}

/// Where a new handle goes.
pub(crate) type New<'a, T> = Out<'a, Option<Box<T>>>;

impl<'a, T> New<'a, T> {
    /// The whole of a function that makes one handle.
    pub(crate) fn make(self, function: &str, body: impl FnOnce() -> Result<T>) -> Status {
        let status = Self(self.0, PhantomData).answer(function, || Ok(Some(Box::new(body()?))));
        if status != OK {
            self.offer(None);
        }
        status
    }

    /// The whole of a function that makes a handle for each of the places with this name.
    pub(crate) fn make_each<Made: Into<Option<T>>>(
        self,
        function: &str,
        name: &str,
        count: Count,
        body: impl FnOnce() -> Result<Vec<Made>>,
    ) -> Status {
        let status = guard(function, || {
            let places = self.each(name, count)?;
            places.zip(body()?).for_each(|(place, made)| place.offer(made.into().map(Box::new)));
            Ok(())
        });
        if status != OK {
            self.each(name, count).into_iter().flatten().for_each(|place| place.offer(None));
        }
        status
    }

    /// The same places, read as the handles that they hold.
    ///
    /// # Safety
    /// The header has the caller set them.
    pub(crate) unsafe fn given(&self) -> Items<'a, Option<&'a T>> {
        Items(self.0.cast_const().cast(), PhantomData)
    }
}

impl<'a> Out<'a, u8> {
    /// The caller's buffer, for code that only writes to it.
    pub(crate) fn bytes(self, count: Count) -> Result<&'a mut [u8]> {
        if count.0 == 0 {
            return Ok(&mut []);
        }
        check("data", self.0, count, isize::MAX as usize)?;
        // SAFETY: the caller passed the buffer's size, and lends it for the call.
        Ok(unsafe { std::slice::from_raw_parts_mut(self.0, count.0) })
    }
}
