//! Weights that are packed once for many calls: their forms, and the extension's two functions.
//!
//! A form depends on the weight and on the context's instruction set, and never on a batch size.

use super::convolution::{self, Method};
use super::products;
use crate::Cpu;
use crate::simd::Real;
use crate::view::View;
use crate::work::Work;
use nn_plugin_api::sdk::{Call, Error, Packing, Result};
use nn_plugin_api::{DType, Op};

#[derive(Clone, Copy)]
pub enum Form {
    /// The matrix kernel's panels of the weight.
    Matrix,
    /// Those of its transpose.
    TransposedMatrix,
    /// A convolution's weights as one method reads them. Mirrored ones take dy to dx.
    Filter { method: Method, is_mirrored: bool, groups: usize },
}

impl Form {
    /// From the lowest bit: two for the kind of form, two for the method, one for mirroring, and
    /// the number of groups.
    #[inline]
    fn key(self) -> u64 {
        match self {
            Self::Matrix => 0,
            Self::TransposedMatrix => 1,
            Self::Filter { method, is_mirrored, groups } => {
                2 | (method as u64) << 2 | u64::from(is_mirrored) << 4 | (groups as u64) << 5
            }
        }
    }

    fn from_key(key: u64) -> Option<Self> {
        Some(match key & 3 {
            0 => Self::Matrix,
            1 => Self::TransposedMatrix,
            _ => Self::Filter {
                method: *Method::ALL.get((key >> 2 & 3) as usize)?,
                is_mirrored: key >> 4 & 1 == 1,
                groups: (key >> 5) as usize,
            },
        })
    }

    /// The call's weight in this form, if it brings that.
    #[inline]
    pub fn find<'a>(self, work: &Work<'a>) -> Option<&'a [u8]> {
        work.call.read_bytes(work.call.packed(self.key())?).ok()
    }
}

pub fn describe(cpu: &Cpu, call: &Call) -> Option<Packing> {
    fn describe<T: Real>(work: &Work) -> Option<(Form, usize)> {
        match work.call.op() {
            Op::Matmul | Op::Linear | Op::LinearBackward => products::describe::<T>(work),
            Op::Conv2d | Op::Conv2dBackward => convolution::describe::<T>(work),
            _ => None,
        }
    }
    let work = Work::new(cpu, call);
    let (form, bytes) = match call.dtype().widened() {
        DType::F32 => describe::<f32>(&work),
        DType::F64 => describe::<f64>(&work),
        _ => None,
    }?;
    Some(Packing::new(form.key(), bytes as u64))
}

pub fn pack(cpu: &Cpu, call: &Call, key: u64) -> Result<()> {
    fn pack<T: Real>(work: &Work, form: Form) -> Result<()> {
        let weight = View::from(work.call.input(0)?);
        let to = work.call.write_bytes(0)?;
        match form {
            Form::Matrix => products::pack::<T>(work, weight, false, to),
            Form::TransposedMatrix => products::pack::<T>(work, weight, true, to),
            Form::Filter { method, is_mirrored, groups } => {
                convolution::pack::<T>(work, method, is_mirrored, groups, to)?;
            }
        }
        Ok(())
    }
    let unknown = || Error::internal(format!("no packed form has the key {key}"));
    let form = Form::from_key(key).ok_or_else(unknown)?;
    Work::run(cpu, call, |work| match call.dtype() {
        DType::F64 => pack::<f64>(work, form),
        _ => pack::<f32>(work, form),
    })
}
