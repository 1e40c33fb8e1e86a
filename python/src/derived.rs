//! The methods that combine operations, or fix some of an operation's parameters.

use crate::backend::Backend;
use crate::error::{Error, Result};
use crate::tensor::Tensor;
use crate::threads::compute;
use crate::values::{Ints, dtype_named, reduced_axes, scalar};
use nn_host::params::{Conv1d, Conv3d, Pool1d, Random};
use nn_host::{Distribution, ErrorKind, Ints as _};
use pyo3::prelude::*;

fn pieces(views: nn_host::Result<Vec<nn_host::Tensor>>) -> Result<Vec<Tensor>> {
    Ok(views?.into_iter().map(Tensor).collect())
}

/// Depth, height and width, or one number for all three.
fn triple(name: &str, given: Option<Ints>, default: usize) -> Result<[usize; 3]> {
    let Some(Ints(given)) = given else { return Ok([default; 3]) };
    let sizes: Option<Vec<usize>> = given.iter().map(|&n| n.try_into().ok()).collect();
    match sizes.as_deref() {
        Some(&[all]) => Ok([all; 3]),
        Some(&[depth, height, width]) => Ok([depth, height, width]),
        _ => {
            let message = format!("conv3d: {name} must be one or three sizes, not {given:?}");
            Err(Error::new(ErrorKind::Invalid, message))
        }
    }
}

impl Backend {
    fn draw(
        &self,
        py: Python,
        shape: Ints,
        seed: u64,
        dtype: &str,
        law: (Distribution, f64, f64),
    ) -> Result<Tensor> {
        let (distribution, p1, p2) = law;
        let params = Random::new(shape.0[..].into_dims()?, seed).dtype(dtype_named(dtype)?);
        compute(py, || self.0.random(params.distribution(distribution).p1(p1).p2(p2))).map(Tensor)
    }

    fn own<'a>(&self, tensors: &'a [Bound<Tensor>]) -> Result<Vec<&'a nn_host::Tensor>> {
        let tensors: Vec<_> = tensors.iter().map(|tensor| &tensor.get().0).collect();
        match tensors.iter().all(|tensor| *tensor.backend() == self.0) {
            true => Ok(tensors),
            false => Err(Error::new(
                ErrorKind::Invalid,
                "a tensor is another backend's. Move it with to_backend.",
            )),
        }
    }
}

#[pymethods]
impl Backend {
    /// A tensor whose elements are arbitrary.
    #[pyo3(signature = (shape, dtype = "f32"))]
    fn empty(&self, py: Python, shape: Ints, dtype: &str) -> Result<Tensor> {
        compute(py, || self.0.empty(&shape.0[..], dtype_named(dtype)?)).map(Tensor)
    }

    /// A tensor of zeros.
    #[pyo3(signature = (shape, dtype = "f32"))]
    fn zeros(&self, py: Python, shape: Ints, dtype: &str) -> Result<Tensor> {
        compute(py, || self.0.zeros(&shape.0[..], dtype_named(dtype)?)).map(Tensor)
    }

    /// A tensor of ones.
    #[pyo3(signature = (shape, dtype = "f32"))]
    fn ones(&self, py: Python, shape: Ints, dtype: &str) -> Result<Tensor> {
        compute(py, || self.0.ones(&shape.0[..], dtype_named(dtype)?)).map(Tensor)
    }

    /// Random numbers from `low` up to but not including `high`. A seed gives the same ones on every
    /// backend.
    #[pyo3(signature = (shape, low = 0.0, high = 1.0, *, seed, dtype = "f32"))]
    fn uniform(
        &self,
        py: Python,
        shape: Ints,
        low: f64,
        high: f64,
        seed: u64,
        dtype: &str,
    ) -> Result<Tensor> {
        self.draw(py, shape, seed, dtype, (Distribution::Uniform, low, high))
    }

    /// Random numbers from a normal distribution.
    #[pyo3(signature = (shape, mean = 0.0, deviation = 1.0, *, seed, dtype = "f32"))]
    fn normal(
        &self,
        py: Python,
        shape: Ints,
        mean: f64,
        deviation: f64,
        seed: u64,
        dtype: &str,
    ) -> Result<Tensor> {
        self.draw(py, shape, seed, dtype, (Distribution::Normal, mean, deviation))
    }

    /// Ones with this probability, and otherwise zeros.
    #[pyo3(signature = (shape, probability, *, seed))]
    fn bernoulli(&self, py: Python, shape: Ints, probability: f64, seed: u64) -> Result<Tensor> {
        compute(py, || self.0.bernoulli(&shape.0[..], probability, seed)).map(Tensor)
    }

    /// Random "i64" from `low` up to but not including `high`.
    #[pyo3(signature = (shape, low, high, *, seed))]
    fn randint(&self, py: Python, shape: Ints, low: i64, high: i64, seed: u64) -> Result<Tensor> {
        compute(py, || self.0.randint(&shape.0[..], low, high, seed)).map(Tensor)
    }

    /// The tensors one after another along an axis.
    #[pyo3(signature = (tensors, axis = 0))]
    fn cat(&self, py: Python, tensors: Vec<Bound<Tensor>>, axis: i64) -> Result<Tensor> {
        let tensors = self.own(&tensors)?;
        compute(py, || nn_host::Tensor::cat(tensors, axis)).map(Tensor)
    }

    /// Tensors of one shape, side by side along a new axis.
    #[pyo3(signature = (tensors, axis = 0))]
    fn stack(&self, py: Python, tensors: Vec<Bound<Tensor>>, axis: i64) -> Result<Tensor> {
        let tensors = self.own(&tensors)?;
        compute(py, || nn_host::Tensor::stack(tensors, axis)).map(Tensor)
    }
}

macro_rules! reductions {
    ($(#[doc = $doc:literal] $name:ident $keepdim:ident)*) => {$(
        #[pymethods]
        impl Tensor {
            #[doc = $doc]
            #[pyo3(signature = (axes = None, keepdim = false))]
            fn $name(&self, py: Python, axes: Option<Ints>, keepdim: bool) -> Result<Self> {
                let axes = &reduced_axes(axes)?[..];
                compute(py, || if keepdim { self.0.$keepdim(axes) } else { self.0.$name(axes) }).map(Self)
            }
        }
    )*};
}

reductions! {
    /// The product along these axes, by default all.
    prod prod_keepdim
    /// Whether any element along these axes, by default all, is not zero.
    any any_keepdim
    /// Whether no element along these axes, by default all, is zero.
    all all_keepdim
    /// `log(sum(exp(x)))` along these axes, by default all, computed without overflow.
    logsumexp logsumexp_keepdim
}

#[pymethods]
impl Tensor {
    /// The vector norm `sum(|x|^p)^(1/p)` along these axes, by default all.
    #[pyo3(signature = (p = 2.0, axes = None, keepdim = false))]
    fn norm(&self, py: Python, p: f64, axes: Option<Ints>, keepdim: bool) -> Result<Self> {
        let axes = &reduced_axes(axes)?[..];
        compute(py, || if keepdim { self.0.norm_keepdim(p, axes) } else { self.0.norm(p, axes) })
            .map(Self)
    }

    /// The indices that `sort` gives.
    #[pyo3(signature = (axis, descending = false))]
    fn argsort(&self, py: Python, axis: i64, descending: bool) -> Result<Self> {
        compute(py, || self.0.argsort(axis, descending)).map(Self)
    }

    /// Zeros of its shape and dtype.
    fn zeros_like(&self, py: Python) -> Result<Self> {
        compute(py, || self.0.zeros_like()).map(Self)
    }

    /// Ones of its shape and dtype.
    fn ones_like(&self, py: Python) -> Result<Self> {
        compute(py, || self.0.ones_like()).map(Self)
    }

    /// One value in its shape and dtype.
    fn full_like(&self, py: Python, value: &Bound<PyAny>) -> Result<Self> {
        let value = scalar(value)?;
        compute(py, || self.0.full_like(value)).map(Self)
    }

    /// Views of `size` positions each along an axis. The last may be shorter.
    #[pyo3(signature = (size, axis = 0))]
    fn split(&self, size: usize, axis: i64) -> Result<Vec<Self>> {
        pieces(self.0.split(size, axis))
    }

    /// Views of these sizes, which add up to the axis's length.
    #[pyo3(signature = (sizes, axis = 0))]
    fn split_with_sizes(&self, sizes: Vec<usize>, axis: i64) -> Result<Vec<Self>> {
        pieces(self.0.split_with_sizes(&sizes, axis))
    }

    /// `split` with the least size that gives at most `count` views.
    #[pyo3(signature = (count, axis = 0))]
    fn chunk(&self, count: usize, axis: i64) -> Result<Vec<Self>> {
        pieces(self.0.chunk(count, axis))
    }

    /// A view of each position along an axis, without that axis.
    #[pyo3(signature = (axis = 0))]
    fn unbind(&self, axis: i64) -> Result<Vec<Self>> {
        pieces(self.0.unbind(axis))
    }

    /// It so many times in a row along each axis. Counts beyond its rank make new leading axes.
    fn repeat(&self, py: Python, counts: Ints) -> Result<Self> {
        compute(py, || self.0.repeat(&counts.0[..])).map(Self)
    }

    /// Moves the elements round along each axis by its shift, or with no axes in row-major order.
    #[pyo3(signature = (shifts, axes = None))]
    fn roll(&self, py: Python, shifts: Ints, axes: Option<Ints>) -> Result<Self> {
        compute(py, || self.0.roll(&shifts.0[..], &axes.unwrap_or_default().0[..])).map(Self)
    }

    /// The matrices of the last two axes, with zeros above a diagonal.
    #[pyo3(signature = (diagonal = 0))]
    fn tril(&self, py: Python, diagonal: i64) -> Result<Self> {
        compute(py, || self.0.tril(diagonal)).map(Self)
    }

    /// The matrices of the last two axes, with zeros below a diagonal.
    #[pyo3(signature = (diagonal = 0))]
    fn triu(&self, py: Python, diagonal: i64) -> Result<Self> {
        compute(py, || self.0.triu(diagonal)).map(Self)
    }

    /// Each label as a row of `classes` elements, with a 1 at that position.
    #[pyo3(signature = (classes, dtype = "f32"))]
    fn one_hot(&self, py: Python, classes: usize, dtype: &str) -> Result<Self> {
        compute(py, || self.0.one_hot(classes, dtype_named(dtype)?)).map(Self)
    }

    /// The coordinates of the elements that are not zero, as `[count, rank]`.
    fn nonzero(&self, py: Python) -> Result<Self> {
        compute(py, || self.0.nonzero()).map(Self)
    }

    /// The elements at which a bool mask is true, in row-major order. Both broadcast.
    fn masked_select(&self, py: Python, mask: &Self) -> Result<Self> {
        compute(py, || self.0.masked_select(&mask.0)).map(Self)
    }

    /// Draws `count` positions along the last axis, whose elements are their weights.
    #[pyo3(signature = (count, replacement = false, *, seed))]
    fn multinomial(&self, py: Python, count: usize, replacement: bool, seed: u64) -> Result<Self> {
        compute(py, || self.0.multinomial(count, replacement, seed)).map(Self)
    }

    /// x where it is positive, and otherwise `slope * x`.
    #[pyo3(signature = (slope = 0.01))]
    fn leaky_relu(&self, py: Python, slope: f64) -> Result<Self> {
        compute(py, || self.0.leaky_relu(slope)).map(Self)
    }

    /// `log(1 + exp(x))`.
    fn softplus(&self, py: Python) -> Result<Self> {
        compute(py, || self.0.softplus()).map(Self)
    }

    /// `conv2d` for `[batch, channels, length]`.
    #[pyo3(signature = (w, b = None, *, stride = 1, padding = 0, dilation = 1, groups = 1))]
    fn conv1d(
        &self,
        w: &Bound<Self>,
        b: Option<&Self>,
        stride: usize,
        padding: usize,
        dilation: usize,
        groups: usize,
    ) -> Result<Self> {
        let params =
            Conv1d::new().stride(stride).padding(padding).dilation(dilation).groups(groups);
        let (py, w) = (w.py(), &w.get().0);
        compute(py, || self.0.conv1d(w, b.map(|b| &b.0), params)).map(Self)
    }

    /// `conv2d` for `[batch, channels, depth, height, width]`.
    #[pyo3(signature = (w, b = None, *, stride = None, padding = None, dilation = None, groups = 1))]
    fn conv3d(
        &self,
        w: &Bound<Self>,
        b: Option<&Self>,
        stride: Option<Ints>,
        padding: Option<Ints>,
        dilation: Option<Ints>,
        groups: usize,
    ) -> Result<Self> {
        let params = Conv3d::new()
            .stride(triple("stride", stride, 1)?)
            .padding(triple("padding", padding, 0)?)
            .dilation(triple("dilation", dilation, 1)?)
            .groups(groups);
        let (py, w) = (w.py(), &w.get().0);
        compute(py, || self.0.conv3d(w, b.map(|b| &b.0), params)).map(Self)
    }

    /// `max_pool2d` for `[batch, channels, length]`.
    #[pyo3(signature = (kernel, stride, padding = 0, ceil_mode = false))]
    fn max_pool1d(
        &self,
        py: Python,
        kernel: usize,
        stride: usize,
        padding: usize,
        ceil_mode: bool,
    ) -> Result<Self> {
        let params = Pool1d::new(kernel, stride).padding(padding).ceil_mode(ceil_mode);
        compute(py, || self.0.max_pool1d(params)).map(Self)
    }

    /// `avg_pool2d` for `[batch, channels, length]`.
    #[pyo3(signature = (kernel, stride, padding = 0, ceil_mode = false, count_include_pad = true))]
    fn avg_pool1d(
        &self,
        py: Python,
        kernel: usize,
        stride: usize,
        padding: usize,
        ceil_mode: bool,
        count_include_pad: bool,
    ) -> Result<Self> {
        let params = Pool1d::new(kernel, stride).padding(padding).ceil_mode(ceil_mode);
        compute(py, || self.0.avg_pool1d(params.count_include_pad(count_include_pad))).map(Self)
    }

    /// `adaptive_avg_pool2d` for `[batch, channels, length]`.
    fn adaptive_avg_pool1d(&self, py: Python, size: usize) -> Result<Self> {
        compute(py, || self.0.adaptive_avg_pool1d(size)).map(Self)
    }
}
