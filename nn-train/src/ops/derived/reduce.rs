//! Products, log-sum-exp and norms along axes.

use crate::Var;
use crate::precision::widen;
use nn_host::{DType, Dims, Ints, Result, Tensor};

/// More reductions. `axes` is one axis, a list, or `..` for all.
impl Var {
    /// The product. An element's gradient is the product of the others, also where it is 0.
    pub fn prod(&self, axes: impl Ints) -> Result<Var> {
        let axes = axes.into_dims()?;
        self.record_prod(self.value.prod(axes)?, axes)
    }

    /// [`prod`](Self::prod), keeping the axes with length 1.
    pub fn prod_keepdim(&self, axes: impl Ints) -> Result<Var> {
        let axes = axes.into_dims()?;
        self.record_prod(self.value.prod_keepdim(axes)?, axes)
    }

    /// `log(sum(exp(x)))`, computed without overflow.
    pub fn logsumexp(&self, axes: impl Ints) -> Result<Var> {
        let axes = axes.into_dims()?;
        self.record_logsumexp(self.value.logsumexp(axes)?, axes)
    }

    /// [`logsumexp`](Self::logsumexp), keeping the axes with length 1.
    pub fn logsumexp_keepdim(&self, axes: impl Ints) -> Result<Var> {
        let axes = axes.into_dims()?;
        self.record_logsumexp(self.value.logsumexp_keepdim(axes)?, axes)
    }

    /// The vector norm of order `p`, as [`Tensor::norm`] gives it. An element of 0 gets no gradient,
    /// and where `p` is infinite, equal magnitudes share it evenly.
    pub fn norm(&self, p: f64, axes: impl Ints) -> Result<Var> {
        let axes = axes.into_dims()?;
        self.record_norm(self.value.norm(p, axes)?, p, axes)
    }

    /// [`norm`](Self::norm), keeping the axes with length 1.
    pub fn norm_keepdim(&self, p: f64, axes: impl Ints) -> Result<Var> {
        let axes = axes.into_dims()?;
        self.record_norm(self.value.norm_keepdim(p, axes)?, p, axes)
    }

    fn record_prod(&self, y: Tensor, axes: Dims<i64>) -> Result<Var> {
        self.reduction("prod", y, axes, self.value.clone(), move |x, dy, reduced| {
            let (backend, wide) = (x.backend(), x.dtype().widened());
            // The product of all that are not zero, and the number of zeros, counted up to 2.
            let fold = backend.pointwise_reduce(
                "y0 = x0 == 0 ? 1 : x0; y1 = x0 == 0;",
                "reduce_y0 = 1; reduce_y1 = 0;",
                "reduce_y0 *= y0; reduce_y1 = min(reduce_y1 + y1, 2);",
            );
            let fold = fold.input(&x).axes(axes).output_as(wide).output_as(DType::I32);
            let [product, zeros] = fold.tensors()?;
            let others = "y0 = x3 * (x2 == 0 ? x1 / x0 : x2 == 1 && x0 == 0 ? x1 : 0);";
            let dy = reduced.keep(&dy)?;
            backend.pointwise(others).inputs([&x, &product, &zeros, &dy]).output_as(wide).tensor()
        })
    }

    fn record_logsumexp(&self, y: Tensor, axes: Dims<i64>) -> Result<Var> {
        let saved = [self.value.clone(), self.unrounded(&y, |x| x.logsumexp(axes))?];
        self.reduction("logsumexp", y, axes, saved, |[x, y], dy, reduced| {
            let inputs = [x, reduced.keep(&y)?, reduced.keep(&dy)?];
            let program = y.backend().pointwise("y0 = x2 * exp(x0 - x1);");
            program.inputs(&inputs).output_as(y.dtype()).tensor()
        })
    }

    fn record_norm(&self, y: Tensor, p: f64, axes: Dims<i64>) -> Result<Var> {
        let saved = [self.value.clone(), self.unrounded(&y, |x| x.norm(p, axes))?];
        self.reduction("norm", y, axes, saved, move |[x, y], dy, reduced| {
            let (y, mut dy) = (reduced.keep(&y)?, reduced.keep(&widen(dy)?)?);
            let code = if p == 0.0 {
                return y.backend().zeros(x.shape(), y.dtype());
            } else if p == 2.0 {
                "y0 = x1 == 0 ? 0 : x2 * (x0 / x1);"
            } else if p.is_infinite() {
                let ties = widen(x.abs()?)?.eq(&y)?.sum_keepdim(axes)?;
                dy = dy.div(&ties.cast(y.dtype())?)?;
                "y0 = x2 * sign(x0) * (fabs(x0) == x1);"
            } else if 0.0 < p && p < 1.0 {
                // The quotient of the next branch could become 0, and its power infinite.
                "y0 = x0 == 0 ? 0 : x2 * sign(x0) * pow(fabs(x0), w0) * pow(x1, -w0);"
            } else {
                "y0 = x0 == 0 || x1 == 0 ? 0 : x2 * sign(x0) * pow(fabs(x0) / x1, w0);"
            };
            let program = y.backend().pointwise(code).inputs([&x, &y, &dy]);
            program.weight(p - 1.0).output_as(y.dtype()).tensor()
        })
    }
}
