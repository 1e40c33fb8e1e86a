//! Where a mask is true, and what is there.

use super::named;
use crate::error::{ensure, error};
use crate::ops::broadcast;
use crate::{DType, Result, ScatterReduction, Tensor};

/// The row-major positions at which a bool tensor is true. It reads their count back.
fn positions(mask: &Tensor) -> Result<Tensor> {
    let backend = mask.backend();
    let all = backend.empty(mask.len(), DType::I64)?;
    if mask.is_empty() {
        return Ok(all);
    }
    let flat = mask.reshape(-1)?;
    let so_far = flat.cast(DType::I64)?.cumsum(0)?;
    let count = so_far.select(0, -1)?.item::<i64>()?;
    // The false ones go behind the true ones, so that no two elements contend for a place.
    let partition = backend.pointwise("y0 = x1 ? x0 - 1 : w0 + index - x0; y1 = index;");
    let [places, origins] = partition.inputs([&so_far, &flat]).weight(count).tensors()?;
    all.scatter(&places, &origins, 0, ScatterReduction::None)?;
    all.slice(0, ..count)
}

/// Results whose length depends on the data. Each waits for the device, and reads one count back.
impl Tensor {
    /// The coordinates of the elements that are not zero, in row-major order, as `[count, rank]` of
    /// i64.
    pub fn nonzero(&self) -> Result<Tensor> {
        named("nonzero", || {
            let found = positions(&self.cast(DType::Bool)?)?;
            let coordinates = self.backend().empty([found.len(), self.rank()], DType::I64)?;
            for (axis, &len) in self.shape().iter().enumerate() {
                let step: usize = self.shape()[axis + 1..].iter().product();
                let program = self.backend().pointwise("y0 = x0 / w0 % w1;").input(&found);
                program.weights([step, len]).output(&coordinates.select(1, axis)?).run()?;
            }
            Ok(coordinates)
        })
    }

    /// The elements at which a bool mask is true, in row-major order, as `[count]`. This tensor and
    /// the mask broadcast.
    ///
    /// ```
    /// let x = nn_host::open("cpu")?.tensor(&[[1, -2], [-3, 4]])?;
    /// assert_eq!(x.masked_select(&x.gt(0)?)?.to_vec::<i32>()?, [1, 4]);
    /// # Ok::<(), nn_host::Error>(())
    /// ```
    pub fn masked_select(&self, mask: &Tensor) -> Result<Tensor> {
        named("masked_select", || {
            ensure!(
                mask.dtype() == DType::Bool,
                DType,
                "mask must be bool, not {}. Make it with a comparison, such as ne(0).",
                mask.dtype()
            );
            ensure!(
                mask.backend() == self.backend(),
                Invalid,
                "mask is on {:?}, and x on a separately opened {:?}. Move it there with to_backend.",
                mask.backend().name(),
                self.backend().name()
            );
            let shape = broadcast(self.layout().shape(), mask.layout().shape()).map_err(|_| {
                error!(Shape, "x {:?} and mask {:?} do not broadcast", self.shape(), mask.shape())
            })?;
            let (x, mask) = (self.expand(shape)?, mask.expand(shape)?);
            x.reshape(x.len())?.index_select(&positions(&mask)?, 0)
        })
    }
}
