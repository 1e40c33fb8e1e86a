//! A bad argument is reported under the method that was called, with its values.

use crate::backends::{own_backends, reference};
use nn_host::params::{Conv1d, Conv3d, Pool1d};
use nn_host::{DType, ErrorKind, Result, Tensor};

macro_rules! refused {
    ($($call:expr => $kind:ident $start:literal;)*) => {$(
        let error = $call.map(drop).expect_err(stringify!($call));
        assert!(error.kind() == ErrorKind::$kind && error.to_string().starts_with($start), "{error:?}");
    )*};
}

#[test]
fn shapes_dtypes_and_parameters() -> Result<()> {
    let backend = reference();
    let of = |shape: &[usize]| backend.ones(shape, DType::F32);
    let (x, one, line, volume) = (of(&[2, 3])?, of(&[])?, of(&[1, 2, 3])?, of(&[1, 2, 3, 3, 3])?);
    let (ints, shorts, half) = (x.cast(DType::I32)?, x.cast(DType::I16)?, volume.cast(DType::F16)?);
    let (conv, pool) = (Conv1d::new(), Pool1d::new(2, 2));
    refused! {
        Tensor::stack([], 0) => Invalid "stack: it needs at least one tensor";
        Tensor::stack([&x, &line], 0) => Shape "stack: tensor 1 is [1, 2, 3], and the first is [2, 3]";
        Tensor::stack([&x], 3) => Shape "stack: axis 3 is out of range";
        Tensor::stack([&x, &ints], 0) => DType "stack: ";
        x.split(0, 1) => Invalid "split: pieces of size 0 cannot cover a length of 3";
        x.split_with_sizes(&[usize::MAX, 4], 1) => Shape "split_with_sizes: the sizes [18446744073709551615, 4] do not add up to 3";
        x.chunk(0, 0) => Invalid "chunk: count must be at least 1";
        of(&[0])?.chunk(usize::MAX, 0) => Shape "chunk: 18446744073709551615 pieces are too many";
        one.unbind(0) => Shape "unbind: a tensor of rank 0 has no axis";
        x.slices([(1, 0..1), (-1, 0..1)]) => Shape "slices: axis 1 of [2, 3] has two ranges";
        x.slices([(2, 0..1)]) => Shape "slices: axis 2 is out of range for rank 2";
        x.repeat(2) => Shape "repeat: [2, 3] needs a count of 0 or more for each axis, not [2]";
        x.repeat([1, -1]) => Shape "repeat: [2, 3] needs";
        x.repeat([i64::MAX; 2]) => Shape "repeat: the shape";
        x.roll([1, 2], 0) => Shape "roll: the shifts [1, 2] must be one for each of the axes [0]";
        one.tril(0) => Shape "tril: x must be [..., rows, columns], not []";
        shorts.triu(0) => DType "triu: x must have an ordered dtype, not i16";
        x.one_hot(3, DType::F32) => DType "one_hot: indices must be i32 or i64, not f32";
        ints.one_hot(0, DType::F32) => Invalid "one_hot: all indices are out of range";
        ints.one_hot(1, DType::F32) => Invalid "one_hot: index 1";
        ints.neg()?.one_hot(3, DType::F32) => Invalid "one_hot: index -1";
        backend.empty([2, -1], DType::F32) => Shape "empty: the shape [2, -1] has a negative length";
        backend.empty([1_i64 << 62], DType::F64) => Shape "empty: the shape";
        x.prod([0, -2]) => Shape "prod: [0, -2] names an axis twice";
        x.any_keepdim(2) => Shape "any: axis 2 is out of range for rank 2";
        ints.logsumexp(0) => DType "logsumexp: x must hold floats, not i32";
        x.norm(f64::NAN, 0) => Invalid "norm: p must be a number";
        of(&[0])?.norm(f64::INFINITY, 0) => Shape "norm: [0] has no element";
        x.argsort(2, false) => Shape "argsort: axis 2 is out of range";
        x.masked_select(&ints) => DType "masked_select: mask must be bool, not i32";
        x.masked_select(&of(&[2])?.ne(0)?) => Shape "masked_select: x [2, 3] and mask [2] do not";
        x.masked_select(&reference().tensor(&[true])?) => Invalid "masked_select: mask is on";
        backend.randint(2, 3, 3, 0) => Invalid "randint: low must be less than high, not 3 and 3";
        backend.randint([-2], 0, 3, 0) => Shape "randint: the shape [-2] has a negative length";
        ints.multinomial(1, true, 0) => DType "multinomial: x must hold floats";
        one.multinomial(1, true, 0) => Shape "multinomial: the weights [] have no class";
        x.multinomial(0, true, 0) => Invalid "multinomial: count must be at least 1";
        x.multinomial(usize::MAX, true, 0) => Shape "multinomial: the shape";
        x.multinomial(4, false, 0) => Shape "multinomial: 4 draws without replacement are more than the 3";
        ints.leaky_relu(0.5) => DType "leaky_relu: x must hold floats";
        ints.softplus() => DType "softplus: x must hold floats";
        x.conv1d(&line, None, conv) => Shape "conv1d: x must be [batch, channels, length], not [2, 3]";
        line.conv1d(&line, None, conv.groups(2)) => Shape "conv1d: the channels of x [1, 2, 3] and w [1, 2, 3]";
        line.conv1d(&line, None, conv.dilation(2)) => Shape "conv1d: a window of 5 is larger than 3";
        line.conv1d(&line, Some(&x), conv) => Shape "conv1d: b must be [1], not [2, 3]";
        half.conv3d(&volume, None, Conv3d::new()) => DType "conv3d: w must be f16 like x, not f32";
        volume.conv3d(&volume.slice(2, ..0)?, None, Conv3d::new()) => Invalid "conv3d: the window must be from 1";
        volume.conv3d(&volume, None, Conv3d::new().padding([usize::MAX; 3])) => Invalid "conv3d: padding must be";
        x.max_pool1d(pool) => Shape "max_pool1d: x must be [batch, channels, length]";
        line.avg_pool1d(pool.padding(2)) => Invalid "avg_pool1d: padding 2 is more than half the kernel 2";
    }
    Ok(())
}

#[test]
fn bad_data_is_an_error_no_later_than_the_next_read() -> Result<()> {
    for backend in own_backends() {
        let refused = |result: Result<Tensor>, words: &str| {
            let error = result.and_then(|y| y.to_vec::<i64>()).unwrap_err();
            let words = if backend.uses_host_memory() { words } else { "out of range" };
            let is_right = error.kind() == ErrorKind::Invalid && error.to_string().contains(words);
            assert!(is_right, "{backend:?}: {error:?}");
        };
        refused(backend.tensor(&[0, 3])?.one_hot(3, DType::I64), "one_hot: index 3");
        let rows = |second| backend.tensor(&[[1.0_f32; 3], second]);
        for bad in [[1.0, 1.0, -1.0], [1.0, 1.0, f32::NAN], [1.0, 1.0, f32::INFINITY], [0.0; 3]] {
            for (count, replacement) in [(1, true), (20, true), (2, false)] {
                refused(rows(bad)?.multinomial(count, replacement, 0), "multinomial: the weights");
            }
        }
        refused(rows([0.0, 1.0, 0.0])?.multinomial(2, false, 0), "at least 2 above 0 in each row");
    }
    Ok(())
}
