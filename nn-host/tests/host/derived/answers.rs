//! Values against those that PyTorch 2.16.0 gives.

use crate::backends::{backends, values};
use nn_host::params::{Conv1d, Conv3d, Pool1d};
use nn_host::{Activation, Backend, DType, Result, Tensor};

const INF: f32 = f32::INFINITY;
const NAN: f32 = f32::NAN;

/// Makes the inputs.
struct Inputs(Backend);

impl Inputs {
    /// The integers from -5 to 5, in a mixed order.
    fn wave(&self, shape: &[usize]) -> Result<Tensor> {
        let data = (0..shape.iter().product()).map(|at: usize| ((at * 7 + 3) % 11) as f32 - 5.0);
        self.0.from_slice(&Vec::from_iter(data), shape)
    }

    fn of<const N: usize>(&self, rows: &[[f32; N]]) -> Result<Tensor> {
        self.0.tensor(rows)
    }

    fn extremes(&self) -> Result<Tensor> {
        self.of(&[[-INF, -INF], [INF, 1.0], [INF, -INF], [NAN, 1.0], [1e3, 1e3], [-INF, 2.0]])
    }

    fn lengths(&self, pieces: Vec<Tensor>) -> Result<Tensor> {
        self.0.tensor(&Vec::from_iter(pieces.iter().map(|piece| piece.len() as i64)))
    }
}

fn check(name: &str, f: fn(&Inputs) -> Result<Tensor>, form: (DType, &[usize]), want: &[f32]) {
    for backend in backends() {
        let what = format!("{name} on {}", backend.name());
        let y = f(&Inputs(backend)).unwrap_or_else(|error| panic!("{what}: {error}"));
        assert_eq!((y.dtype(), y.shape()), form, "{what}");
        let got = values::<f32>(&y);
        let agree = |(&got, &want): (&f32, &f32)| match want.is_finite() {
            true => (got - want).abs() <= 1e-5 * want.abs(),
            false => got == want || (got.is_nan() && want.is_nan()),
        };
        assert!(got.iter().zip(want).all(agree), "{what} is {got:?}, not {want:?}");
    }
}

/// Each entry is a call, and its result's dtype, shape and elements.
macro_rules! answers {
    (|$make:ident| $($call:expr => $dtype:ident $shape:tt [$($want:expr),*];)*) => {$(
        check(stringify!($call), |$make| $call, (DType::$dtype, &$shape), &[$($want as f32),*]);
    )*};
}

#[test]
fn pieces_and_copies() {
    answers! { |t|
        Tensor::stack([&t.wave(&[2, 2])?, &t.wave(&[2, 2])?.neg()?], -1)
            => F32 [2, 2, 2] [-2, 2, 5, -5, 1, -1, -3, 3];
        Tensor::stack([&t.wave(&[])?; 2], 0) => F32 [2] [-2, -2];
        Tensor::stack(&t.wave(&[2, 3])?.unbind(1)?, 0) => F32 [3, 2] [-2, -3, 5, 4, 1, 0];
        Ok(t.wave(&[2, 5])?.split(2, -1)?.remove(2)) => F32 [2, 1] [4, -5];
        Ok(t.wave(&[5])?.split_with_sizes(&[1, 0, 3, 1], 0)?.remove(2)) => F32 [3] [5, 1, -3];
        t.lengths(t.wave(&[3])?.split(usize::MAX, 0)?) => I64 [1] [3];
        t.lengths(t.wave(&[0])?.split(0, 0)?) => I64 [1] [0];
        t.lengths(t.wave(&[0])?.split(2, 0)?) => I64 [1] [0];
        t.lengths(t.wave(&[6])?.chunk(4, 0)?) => I64 [3] [2, 2, 2];
        t.lengths(t.wave(&[7])?.chunk(3, 0)?) => I64 [3] [3, 3, 1];
        t.lengths(t.wave(&[0])?.chunk(3, 0)?) => I64 [3] [0, 0, 0];
        t.wave(&[3, 4])?.slices([(1, -3..9), (0, 0..2)]) => F32 [2, 3] [5, 1, -3, 0, -4, 3];
        t.wave(&[2, 2])?.transpose()?.repeat([2, 2])
            => F32 [4, 4] [-2, 1, -2, 1, 5, -3, 5, -3, -2, 1, -2, 1, 5, -3, 5, -3];
        t.wave(&[2, 1])?.repeat([2, 1, 3])
            => F32 [2, 2, 3] [-2, -2, -2, 5, 5, 5, -2, -2, -2, 5, 5, 5];
        t.wave(&[2; 8])?.repeat([2; 8])?.sum([0, 1, 2, 3, 5, 6, 7]) => F32 [4] [512, 0, 512, 0];
        t.wave(&[])?.repeat(2) => F32 [2] [-2, -2];
        t.wave(&[2, 3])?.repeat([0, 2]) => F32 [0, 6] [];
        t.wave(&[2, 3])?.roll(-4, 1) => F32 [2, 3] [5, 1, -2, 4, 0, -3];
        t.wave(&[2, 3])?.roll([1, 1], [0, -1]) => F32 [2, 3] [0, -3, 4, 1, -2, 5];
        t.wave(&[2, 3])?.transpose()?.roll(1, ()) => F32 [3, 2] [0, -2, -3, 5, 4, 1];
        t.wave(&[2, 0])?.roll(1, 1) => F32 [2, 0] [];
        t.wave(&[])?.roll(1, ()) => F32 [] [-2];
        t.wave(&[2, 2, 3])?.tril(0) => F32 [2, 2, 3] [-2, 0, 0, -3, 4, 0, -4, 0, 0, -5, 2, 0];
        t.wave(&[2, 3])?.transpose()?.triu(-1) => F32 [3, 2] [-2, -3, 5, 4, 0, 0];
        t.wave(&[2, 2])?.tril(i64::MAX) => F32 [2, 2] [-2, 5, 1, -3];
        t.wave(&[2, 2])?.tril(i64::MIN) => F32 [2, 2] [0, 0, 0, 0];
        t.wave(&[2, 2])?.ne(0)?.triu(1) => Bool [2, 2] [0, 1, 0, 0];
        t.of(&[[INF, NAN], [NAN, -INF]])?.tril(0) => F32 [2, 2] [INF, 0, NAN, -INF];
        t.wave(&[0, 2])?.tril(0) => F32 [0, 2] [];
        t.of(&[[2.0, 0.0]])?.cast(DType::I32)?.one_hot(3, DType::I64)
            => I64 [1, 2, 3] [0, 0, 1, 1, 0, 0];
        t.wave(&[])?.abs()?.cast(DType::I64)?.one_hot(4, DType::F32) => F32 [4] [0, 0, 1, 0];
        t.wave(&[0])?.cast(DType::I64)?.one_hot(4, DType::Bool) => Bool [0, 4] [];
    }
}

#[test]
fn reductions() {
    answers! { |t|
        t.wave(&[2, 3])?.prod(1) => F32 [2] [-10, 0];
        t.wave(&[2, 2, 2])?.prod_keepdim([0, -1]) => F32 [1, 2, 1] [0, 36];
        t.wave(&[2, 0])?.prod(1) => F32 [2] [1, 1];
        t.wave(&[])?.prod(0) => F32 [] [-2];
        t.wave(&[4])?.cast(DType::I64)?.prod(..) => I64 [] [30];
        t.wave(&[2, 3])?.ne(0)?.prod(0) => I64 [3] [1, 1, 0];
        t.of(&[[0.0, NAN], [0.0, -0.0], [0.5, 1.0]])?.any(1) => Bool [3] [1, 0, 1];
        t.of(&[[0.0, NAN], [NAN, INF], [0.5, 1.0]])?.all_keepdim(1) => Bool [3, 1] [0, 1, 1];
        t.wave(&[2, 3])?.cast(DType::I32)?.all(..) => Bool [] [0];
        t.wave(&[2, 0])?.any(1) => Bool [2] [0, 0];
        t.wave(&[2, 0])?.all(1) => Bool [2] [1, 1];
        t.wave(&[2, 2, 2])?.logsumexp([0, 2]) => F32 [2] [5.318839, 3.12991];
        t.extremes()?.logsumexp(1) => F32 [6] [-INF, INF, INF, NAN, 1000.693, 2];
        t.wave(&[2, 0])?.logsumexp_keepdim(1) => F32 [2, 1] [-INF, -INF];
        t.wave(&[])?.logsumexp(..) => F32 [] [-2];
        t.wave(&[2, 3])?.norm(0.0, 1) => F32 [2] [3, 2];
        t.wave(&[2, 3])?.norm(0.5, 1) => F32 [2] [21.62512, 13.9282];
        t.wave(&[2, 3])?.norm(1.0, 1) => F32 [2] [8, 7];
        t.wave(&[2, 3])?.norm(2.0, 1) => F32 [2] [5.477226, 5];
        t.wave(&[2, 3])?.norm(3.0, 1) => F32 [2] [5.11723, 4.497941];
        t.wave(&[2, 3])?.norm(-1.0, 1) => F32 [2] [0.5882353, 0];
        t.wave(&[2, 3])?.norm(f64::INFINITY, 1) => F32 [2] [5, 4];
        t.wave(&[2, 3])?.norm(-f64::INFINITY, 1) => F32 [2] [1, 0];
        t.extremes()?.norm(2.0, 1) => F32 [6] [INF, INF, INF, NAN, 1414.214, INF];
        t.extremes()?.norm(3.0, 1) => F32 [6] [INF, INF, INF, NAN, 1259.921, INF];
        t.extremes()?.norm(-1.0, 1) => F32 [6] [INF, 1, INF, NAN, 500, 2];
        t.of(&[[0.0, 0.0]])?.norm_keepdim(3.0, ..) => F32 [1, 1] [0];
        t.wave(&[2, 0])?.norm(2.0, 1) => F32 [2] [0, 0];
        t.wave(&[])?.norm(2.0, ..) => F32 [] [2];
        t.of(&[[1.0, NAN, 1.0, 2.0]])?.argsort(-1, true) => I64 [1, 4] [1, 3, 0, 2];
    }
}

#[test]
fn masks_and_activations() {
    answers! { |t|
        t.of(&[[0.0, NAN, -0.0], [0.5, 0.0, -1.0]])?.nonzero() => I64 [3, 2] [0, 1, 1, 0, 1, 2];
        t.wave(&[])?.nonzero() => I64 [1, 0] [];
        t.wave(&[])?.mul(0)?.nonzero() => I64 [0, 0] [];
        t.wave(&[2, 0])?.nonzero() => I64 [0, 2] [];
        t.wave(&[2, 2])?.gt(9)?.nonzero() => I64 [0, 2] [];
        t.wave(&[3])?.masked_select(&t.wave(&[2, 3])?.gt(0)?) => F32 [3] [5, 1, 5];
        t.wave(&[3, 1])?.masked_select(&t.wave(&[3])?.gt(0)?) => F32 [6] [-2, -2, 5, 5, 1, 1];
        t.wave(&[])?.masked_select(&t.wave(&[])?.lt(0)?) => F32 [1] [-2];
        t.wave(&[3])?.masked_select(&t.wave(&[])?.gt(0)?) => F32 [0] [];
        t.wave(&[0, 3])?.masked_select(&t.wave(&[3])?.gt(0)?) => F32 [0] [];
        t.of(&[[-2.0, 0.0, 3.0, NAN, -INF]])?.leaky_relu(0.1) => F32 [1, 5] [-0.2, 0, 3, NAN, -INF];
        t.of(&[[-INF, -30.0, 0.5, 19.0, 1e30, INF, NAN]])?.softplus()
            => F32 [1, 7] [0, 9.357623e-14, 0.974077, 19, 1e30, INF, NAN];
    }
}

#[test]
fn convolution_and_pooling() {
    answers! { |t|
        t.wave(&[1, 2, 5])?.conv1d(&t.wave(&[2, 2, 3])?, None, Conv1d::new())
            => F32 [1, 2, 3] [14, 16, -26, 8, 14, -24];
        t.wave(&[2, 2, 5])?.conv1d(&t.wave(&[2, 1, 2])?,
            Some(&t.wave(&[2])?),
            Conv1d::new().stride(2).padding(1).dilation(3)
                .groups(2).activation(Activation::Relu))
            => F32 [2, 2, 2] [3, 8, 0, 16, 23, 0, 17, 8];
        t.wave(&[1, 2, 6])?.max_pool1d(Pool1d::new(3, 2).ceil_mode(true))
            => F32 [1, 2, 3] [5, 4, 4, 3, 2, 2];
        t.wave(&[1, 1, 5])?.avg_pool1d(Pool1d::new(2, 2).padding(1)) => F32 [1, 1, 3] [-1, 3, 0.5];
        t.wave(&[1, 1, 5])?.avg_pool1d(Pool1d::new(2, 2).padding(1).count_include_pad(false))
            => F32 [1, 1, 3] [-2, 3, 0.5];
        t.wave(&[1, 1, 5])?.adaptive_avg_pool1d(3) => F32 [1, 1, 3] [1.5, 1, 0.5];
        t.wave(&[2, 2, 3, 2, 3])?.conv3d(&t.wave(&[2, 2, 2, 2, 2])?, None, Conv3d::new())
            => F32 [2, 2, 2, 1, 2] [20, 22, 54, -76, 34, -4, -84, -34, -29, -38, 71, -26, 19, -30, -11, -71];
        t.wave(&[1, 2, 4, 3, 3])?.conv3d(&t.wave(&[2, 1, 3, 2, 2])?,
            Some(&t.wave(&[2])?),
            Conv3d::new().stride([2, 1, 3]).padding([2, 0, 1]).dilation([2, 2, 1])
                .groups(2).activation(Activation::Relu))
            => F32 [1, 2, 2, 1, 2] [0, 19, 3, 0, 26, 0, 0, 20];
        t.wave(&[0, 1, 2, 2, 2])?.conv3d(&t.wave(&[3, 1, 1, 1, 2])?, None, Conv3d::new())
            => F32 [0, 3, 2, 2, 1] [];
    }
}
