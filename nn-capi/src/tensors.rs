//! Tensors, and the functions on them that are not in the table of operations.

use crate::backends::{Device, opened};
use crate::error::{Status, guard, invalid, release};
use crate::pointers::{self, Count, Items, New, Out, present, size};
use nn_host::{MAX_RANK, Result, Tensor};

/// A `const NnTensor *`.
pub(crate) type In<'a> = Option<&'a Tensor>;
/// An `NnTensor **`.
pub(crate) type Made<'a> = New<'a, Tensor>;

/// The tensors of a list in which none may be null.
pub(crate) fn tensors<'a>(
    name: &str,
    list: Items<'a, In<'a>>,
    count: Count,
) -> Result<Vec<&'a Tensor>> {
    let present = |(index, tensor): (usize, &In<'a>)| {
        tensor.ok_or_else(|| invalid(format!("{name}[{index}] is NULL")))
    };
    list.get(name, count)?.iter().enumerate().map(present).collect()
}

#[unsafe(no_mangle)]
extern "C" fn nn_tensor_new(
    backend: Device,
    dtype: i32,
    shape: Items<i64>,
    rank: Count,
    data: Items<u8>,
    bytes: Count,
    tensor: Made,
) -> Status {
    tensor.make("nn_tensor_new", || {
        let (dtype, shape) = (pointers::dtype(dtype)?, shape.sizes("shape", rank)?);
        opened(backend)?.from_bytes(data.bytes(bytes.of(dtype, &shape)?)?, dtype, shape)
    })
}

#[unsafe(no_mangle)]
extern "C" fn nn_tensor_free(tensor: Option<Box<Tensor>>) {
    release("nn_tensor_free", tensor);
}

#[unsafe(no_mangle)]
extern "C" fn nn_tensor_share(tensor: In, shared: Made) -> Status {
    shared.make("nn_tensor_share", || present("tensor", tensor).cloned())
}

#[unsafe(no_mangle)]
extern "C" fn nn_tensor_to(tensor: In, backend: Device, copy: Made) -> Status {
    copy.make("nn_tensor_to", || present("tensor", tensor)?.to_backend(opened(backend)?))
}

#[repr(C)]
struct NnTensorInfo {
    dtype: i64,
    rank: i64,
    count: i64,
    bytes: i64,
    shape: [i64; MAX_RANK],
    strides: [i64; MAX_RANK],
    offset: i64,
    read_only: i64,
}

/// The lengths or strides of a tensor, and then zeros.
fn padded(values: &[usize]) -> [i64; MAX_RANK] {
    std::array::from_fn(|axis| values.get(axis).map_or(0, |&value| value as i64))
}

#[unsafe(no_mangle)]
extern "C" fn nn_tensor_info(tensor: In, info: Out<NnTensorInfo>, size: Count) -> Status {
    info.describe("nn_tensor_info", size, || {
        let tensor = present("tensor", tensor)?;
        Ok(NnTensorInfo {
            dtype: tensor.dtype().code().into(),
            rank: tensor.rank() as i64,
            count: tensor.len() as i64,
            bytes: (tensor.len() as i64).saturating_mul(tensor.dtype().size() as i64),
            shape: padded(tensor.shape()),
            strides: padded(tensor.strides()),
            offset: tensor.offset() as i64,
            read_only: (!tensor.is_writable()).into(),
        })
    })
}

#[unsafe(no_mangle)]
extern "C" fn nn_tensor_read(tensor: In, data: Out<u8>, bytes: Count) -> Status {
    guard("nn_tensor_read", || {
        let tensor = present("tensor", tensor)?;
        tensor.read_bytes(data.bytes(bytes.of(tensor.dtype(), tensor.shape())?)?)
    })
}

#[unsafe(no_mangle)]
extern "C" fn nn_tensor_write(tensor: In, data: Items<u8>, bytes: Count) -> Status {
    guard("nn_tensor_write", || {
        let tensor = present("tensor", tensor)?;
        tensor.write_bytes(data.bytes(bytes.of(tensor.dtype(), tensor.shape())?)?)
    })
}

#[unsafe(no_mangle)]
extern "C" fn nn_zeros(
    backend: Device,
    shape: Items<i64>,
    rank: Count,
    dtype: i32,
    y: Made,
) -> Status {
    y.make("nn_zeros", || {
        opened(backend)?.zeros(shape.axes("shape", rank)?, pointers::dtype(dtype)?)
    })
}

#[unsafe(no_mangle)]
extern "C" fn nn_ones(
    backend: Device,
    shape: Items<i64>,
    rank: Count,
    dtype: i32,
    y: Made,
) -> Status {
    y.make("nn_ones", || opened(backend)?.ones(shape.axes("shape", rank)?, pointers::dtype(dtype)?))
}

#[unsafe(no_mangle)]
extern "C" fn nn_zeros_like(x: In, y: Made) -> Status {
    y.make("nn_zeros_like", || present("x", x)?.zeros_like())
}

#[unsafe(no_mangle)]
extern "C" fn nn_ones_like(x: In, y: Made) -> Status {
    y.make("nn_ones_like", || present("x", x)?.ones_like())
}

#[unsafe(no_mangle)]
extern "C" fn nn_view(x: In, shape: Items<i64>, rank: Count, y: Made) -> Status {
    y.make("nn_view", || present("x", x)?.view(shape.axes("shape", rank)?))
}

#[unsafe(no_mangle)]
extern "C" fn nn_transpose(x: In, y: Made) -> Status {
    y.make("nn_transpose", || present("x", x)?.transpose())
}

#[unsafe(no_mangle)]
extern "C" fn nn_as_strided(
    x: In,
    shape: Items<i64>,
    strides: Items<i64>,
    rank: Count,
    offset: i64,
    y: Made,
) -> Status {
    y.make("nn_as_strided", || {
        let (shape, strides) = (shape.sizes("shape", rank)?, strides.sizes("strides", rank)?);
        present("x", x)?.as_strided(&shape, &strides, size("offset", offset)?)
    })
}

#[unsafe(no_mangle)]
extern "C" fn nn_pool_output_size(
    length: i64,
    kernel: i64,
    stride: i64,
    padding: i64,
    ceil_mode: i32,
    result: Out<i64>,
) -> Status {
    result.answer("nn_pool_output_size", || {
        let (length, kernel) = (size("length", length)?, size("kernel", kernel)?);
        let (stride, padding) = (size("stride", stride)?, size("padding", padding)?);
        Ok(nn_host::pool_output_size(length, kernel, stride, padding, ceil_mode != 0)? as i64)
    })
}
