//! Filling a module from published weights.

use super::Weights;
use super::header::Encoding;
use crate::precision::in_dtype;
use crate::{Module, State, Var, ensure};
use nn_host::{DType, Result, Tensor};
use std::collections::HashSet;

/// What [`Weights::load`] found no match for.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
#[must_use = "what is missing keeps its old contents: look at it, or call `complete`"]
pub struct LoadReport {
    /// The published names that the module asked for in vain.
    pub missing: Vec<String>,
    /// The published tensors that it did not ask for.
    pub unused: Vec<String>,
}

impl LoadReport {
    /// The unused names, unless something was missing.
    ///
    /// # Errors
    /// One that names the first of those tensors, and of the unused ones.
    pub fn complete(self) -> Result<Vec<String>> {
        let few = |names: &[String]| format!("{:?}", &names[..names.len().min(3)]);
        ensure!(
            self.missing.is_empty(),
            File,
            "load: {} tensors are missing, such as {}, and {} are unused, such as {}. Do they need \
             renaming?",
            self.missing.len(),
            few(&self.missing),
            self.unused.len(),
            few(&self.unused)
        );
        Ok(self.unused)
    }
}

fn is_same_view(a: &Tensor, b: &Tensor) -> bool {
    a.shares_storage(b)
        && (a.shape(), a.strides(), a.offset()) == (b.shape(), b.strides(), b.offset())
}

impl Weights {
    /// Overwrites a module's parameters and buffers. `rename` gives the published name for each of
    /// their paths. Floats are cast, and quantized or dequantized, to what the module has. A tensor
    /// that the module has under several paths needs only one of them.
    ///
    /// ```
    /// use nn_train::{Checkpoint, Init, Weights, layers::Linear};
    ///
    /// # let folder = tempfile::tempdir().unwrap();
    /// # let path = folder.path().join("model.safetensors");
    /// # let backend = nn_host::open("cpu")?;
    /// # Checkpoint::new().with("dense", &Linear::new(&Init::new(&backend, 0), 4, 2)?).save(&path)?;
    /// let layer = Linear::new(&Init::blank(&backend), 4, 2)?.without_bias();
    /// let unused = Weights::open(&path)?.load(&layer, |path| format!("dense.{path}"))?.complete()?;
    /// assert_eq!(unused, ["dense.bias"]);
    /// # Ok::<(), nn_host::Error>(())
    /// ```
    ///
    /// # Errors
    /// A tensor has another shape, cannot be converted, is FP8 with a scale beside it, or differs
    /// from one for the very same view. Nothing has changed then. It holds no second copy of the
    /// module, so a failure to read or to allocate leaves that partly filled.
    pub fn load(
        &self,
        module: &impl Module,
        rename: impl Fn(&str) -> String,
    ) -> Result<LoadReport> {
        let wanted = module.state().into_iter().filter_map(|(path, state)| match state {
            State::Parameter(var) => Some((rename(&path), var)),
            State::Buffer(tensor) => Some((rename(&path), tensor.into())),
            State::Counter(_) => None,
        });
        let (found, absent): (Vec<_>, Vec<_>) =
            wanted.partition(|(name, _)| self.shape(name).is_some());
        let twin = |target: &Var| {
            found.iter().find(|(_, other)| is_same_view(&other.value, &target.value))
        };
        for (name, target) in &found {
            self.check_fit(name, target)?;
            if let Some((first, _)) = twin(target).filter(|(first, _)| first != name)
                && self.bytes(first)? != self.bytes(name)?
            {
                return Err(
                    self.fault(name, format!("differs from {first:?}, but the model ties the two"))
                );
            }
        }
        for (name, target) in &found {
            let source = self.var(name, target.backend())?;
            let source = match target.format() {
                format if format.is_some() && format == source.format() => source.value,
                Some(format) => source.quantize(format)?.value,
                None => in_dtype(source.dequantized(DType::F32)?.value, target.dtype())?,
            };
            target.value.copy_from(&source)?;
        }
        let used = HashSet::<&String>::from_iter(found.iter().map(|(name, _)| name));
        let missing = absent.into_iter().filter(|(_, target)| twin(target).is_none());
        Ok(LoadReport {
            missing: missing.map(|(name, _)| name).collect(),
            unused: self.names().into_iter().filter(|name| !used.contains(name)).collect(),
        })
    }

    fn check_fit(&self, name: &str, target: &Var) -> Result<()> {
        let (shape, needed) = (self.shape(name).unwrap_or_default(), target.values_shape());
        if shape != needed {
            return Err(self.fault(name, format!("is {shape:?}, but the model needs {needed:?}")));
        }
        let (dtype, _) = self.stored(name)?;
        let is_float = dtype.is_float() || self.format(name).is_some();
        let fits = match target.dtype().is_float() || target.format().is_some() {
            true => is_float,
            false => !is_float && dtype == target.dtype(),
        };
        if !fits {
            let rest = format!("is {dtype}, which is not cast to the model's {}", target.dtype());
            return Err(self.fault(name, rest));
        }
        if let Some(format) = target.format().filter(|&own| Some(own) != self.format(name)) {
            // This asks whether that format can be made.
            target.backend().zeros([0, format.elements()], DType::F32)?.quantize(format)?;
        }
        let mut scales = ["_scale", "_scale_inv"].into_iter().map(|end| format!("{name}{end}"));
        if matches!(self.entry(name)?.1.encoding, Encoding::Fp8(_))
            && let Some(scale) = scales.find(|scale| self.shape(scale).is_some())
        {
            let rest = format!("is FP8, and needs its {scale:?}. Read both, and multiply them.");
            return Err(self.fault(name, rest));
        }
        let is_writable = target.value.is_writable();
        ensure!(is_writable, Invalid, "load: the model's tensor for {name:?} cannot be written");
        Ok(())
    }
}
