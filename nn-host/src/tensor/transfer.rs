//! Tensors to and from the caller's memory, and between backends.

use crate::call::holds;
use crate::error::{ensure, error};
use crate::graph::{refuse_read, refuse_upload};
use crate::layouts::{dense_like, packed};
use crate::memory::zeroed;
use crate::{Backend, DType, Element, Ints, Result, Tensor, bf16, f16, ints};

mod sealed {
    pub trait Nested {
        type Element: crate::Element;
        /// Adds its lengths to `shape`.
        fn measure(&self, shape: &mut Vec<usize>);
        /// Adds its elements to `data`, and says whether it has this shape.
        fn flatten(&self, shape: &[usize], data: &mut Vec<Self::Element>) -> bool;
    }
}

/// A number, or arrays, slices and `Vec`s of numbers nested to any depth. It is sealed.
pub trait Nested: sealed::Nested {}

impl<T: sealed::Nested + ?Sized> Nested for T {}

macro_rules! leaves {
    ($($rust:ty),*) => {$(
        impl sealed::Nested for $rust {
            type Element = Self;

            fn measure(&self, _: &mut Vec<usize>) {}

            fn flatten(&self, _: &[usize], data: &mut Vec<Self>) -> bool {
                data.push(*self);
                true
            }
        }
    )*};
}
leaves!(f16, bf16, f32, f64, i8, i16, i32, i64, u8, u16, u32, u64, bool);

macro_rules! nested {
    ($([$($generics:tt)*] $rust:ty),*) => {$(
        impl<T: sealed::Nested, $($generics)*> sealed::Nested for $rust {
            type Element = T::Element;

            fn measure(&self, shape: &mut Vec<usize>) {
                shape.push(self.len());
                self.first().inspect(|first| first.measure(shape));
            }

            fn flatten(&self, shape: &[usize], data: &mut Vec<T::Element>) -> bool {
                shape.first() == Some(&self.len()) && self.iter().all(|item| item.flatten(&shape[1..], data))
            }
        }
    )*};
}
nested!([] [T], [] Vec<T>, [const N: usize] [T; N]);

impl Backend {
    /// A tensor with the shape and elements of nested arrays: `backend.tensor(&[[1.0_f32, 2.0]])`.
    ///
    /// # Errors
    /// Its rows differ in length, or memory is out.
    pub fn tensor(&self, data: &(impl Nested + ?Sized)) -> Result<Tensor> {
        let (mut shape, mut flat) = (Vec::new(), Vec::new());
        data.measure(&mut shape);
        ensure!(
            data.flatten(&shape, &mut flat),
            Shape,
            "tensor: not all rows have the shape {shape:?} of the first"
        );
        self.from_slice(&flat, shape)
    }

    /// A tensor of `shape` with these elements, in row-major order.
    ///
    /// # Errors
    /// The shape has another number of elements, or memory is out.
    pub fn from_slice<T: Element>(&self, data: &[T], shape: impl Ints) -> Result<Tensor> {
        self.from_bytes(bytemuck::cast_slice(data), T::DTYPE, shape)
    }

    /// The same from the elements' little-endian bytes, which need not be aligned.
    ///
    /// # Errors
    /// The shape needs another number of bytes, or memory is out.
    pub fn from_bytes(&self, bytes: &[u8], dtype: DType, shape: impl Ints) -> Result<Tensor> {
        let layout = packed(&ints::lengths(&shape.into_dims()?)?)?;
        check_length(bytes.len(), dtype, layout.shape())?;
        refuse_upload()?;
        let queue = self.queue()?;
        let tensor = queue.allocate(dtype, &layout)?;
        queue.upload(&tensor, &clean(bytes, dtype))?;
        Ok(tensor)
    }
}

fn check_length(bytes: usize, dtype: DType, shape: &[usize]) -> Result<()> {
    let (count, size) = (shape.iter().product::<usize>(), dtype.size());
    ensure!(
        bytes == count * size,
        Shape,
        "the shape {shape:?} has {count} elements of {dtype}, but the data has {}",
        bytes as f64 / size as f64
    );
    Ok(())
}

/// The bytes, with each bool made 0 or 1.
fn clean(bytes: &[u8], dtype: DType) -> std::borrow::Cow<'_, [u8]> {
    match dtype == DType::Bool && bytes.iter().any(|&byte| byte > 1) {
        true => bytes.iter().map(|&byte| byte.min(1)).collect(),
        false => bytes.into(),
    }
}

impl Tensor {
    fn check_element<T: Element>(&self) -> Result<()> {
        let (own, asked) = (self.dtype(), T::DTYPE);
        ensure!(
            own == asked,
            DType,
            "the tensor is {own}, not {asked}. {} it as {own}.",
            if holds(asked, own) { "Cast it first, or read" } else { "Read" }
        );
        Ok(())
    }

    /// Its elements in row-major order. It waits for the device.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        self.check_element::<T>()?;
        let mut data = zeroed(self.len())?;
        self.read(&mut data)?;
        Ok(data)
    }

    /// Its one element.
    pub fn item<T: Element>(&self) -> Result<T> {
        ensure!(
            self.len() == 1,
            Shape,
            "item: {:?} does not have exactly one element",
            self.shape()
        );
        let mut data = [T::default()];
        self.read(&mut data)?;
        Ok(data[0])
    }

    /// Fills a slice with its elements in row-major order. It waits for the device.
    pub fn read<T: Element>(&self, target: &mut [T]) -> Result<()> {
        self.check_element::<T>()?;
        let len = size_of_val(target);
        let mut flags = zeroed(if T::DTYPE == DType::Bool { len } else { 0 })?;
        if T::DTYPE == DType::Bool {
            self.read_bytes(&mut flags)?;
        }
        // SAFETY: an element has no padding, and any bytes make a valid one except a bool, which
        // gets only the zeros and ones of a `read_bytes` that succeeded.
        let bytes = unsafe { std::slice::from_raw_parts_mut(target.as_mut_ptr().cast(), len) };
        match T::DTYPE {
            DType::Bool => bytes.copy_from_slice(&flags),
            _ => self.read_bytes(bytes)?,
        }
        Ok(())
    }

    /// Fills a slice with its elements' little-endian bytes, in row-major order.
    pub fn read_bytes(&self, target: &mut [u8]) -> Result<()> {
        check_length(target.len(), self.dtype(), self.shape())?;
        refuse_read()?;
        let queue = self.backend().queue()?;
        self.storage().check()?;
        match self.is_contiguous() {
            true => queue.download(self, target)?,
            false => queue.download(&queue.lowering().row_major_copy(self)?, target)?,
        }
        if self.dtype() == DType::Bool {
            target.iter_mut().for_each(|byte| *byte = (*byte).min(1));
        }
        Ok(())
    }

    /// Overwrites its elements, in row-major order, after all queued work.
    pub fn write<T: Element>(&self, source: &[T]) -> Result<()> {
        let (own, given) = (self.dtype(), T::DTYPE);
        ensure!(own == given, DType, "the tensor is {own}, not {given}. Give the data as {own}.");
        self.write_bytes(bytemuck::cast_slice(source))
    }

    /// The same from the elements' little-endian bytes, which need not be aligned.
    pub fn write_bytes(&self, source: &[u8]) -> Result<()> {
        check_length(source.len(), self.dtype(), self.shape())?;
        refuse_upload()?;
        self.check_writable().map_err(|why| error!(Invalid, "write: the tensor {why}"))?;
        let source = clean(source, self.dtype());
        let queue = self.backend().queue()?;
        if self.is_contiguous() {
            self.storage().count_write();
            queue.upload(self, &source)
        } else {
            let staged = queue.allocate(self.dtype(), &packed(self.shape())?)?;
            queue.upload(&staged, &source)?;
            queue.lowering().copy(&staged, self, 0.0)
        }
    }

    /// A copy on any backend, in the same stride order.
    pub fn to_backend(&self, backend: &Backend) -> Result<Tensor> {
        if backend == self.backend() {
            return self.copy();
        }
        let mut bytes = zeroed(self.bytes())?;
        self.permute(&self.layout().stride_order()[..])?.read_bytes(&mut bytes)?;
        let queue = backend.queue()?;
        let moved = queue.allocate(self.dtype(), &dense_like(self.shape(), self.layout())?)?;
        queue.upload(&moved, &bytes)?;
        Ok(moved)
    }
}
