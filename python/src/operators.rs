//! Python's operators. Each has the rules of the operation behind it, so nothing is promoted.

#![allow(unsafe_op_in_unsafe_fn, reason = "PyO3's code for operators, where a macro declares them")]

use crate::call::operand;
use crate::error::{Error, Result};
use crate::tensor::Tensor;
use crate::threads::compute;
use crate::values::scalar;
use nn_host::{DType, ErrorKind, Op, Out};
use pyo3::prelude::*;
use pyo3::pyclass::CompareOp;

type Object<'py> = Bound<'py, PyAny>;

/// What an operator computes.
#[derive(Clone, Copy)]
enum Operator {
    Call(Op),
    /// Division, which for integers would truncate where Python's does not.
    Divide,
    Matmul,
    /// A program on bools or integers.
    Bits(&'static str),
    /// A program on numbers.
    Arithmetic(&'static str),
}
use Operator::{Arithmetic, Bits, Call, Divide, Matmul};

const AND: Operator = Bits("y0 = x0 & x1;");
const OR: Operator = Bits("y0 = x0 | x1;");
const XOR: Operator = Bits("y0 = x0 ^ x1;");
/// Python's remainder has the divisor's sign, where C's has the dividend's.
const REMAINDER: Operator = Arithmetic(
    "y0 = fmod(x0, x1);
     if (y0 == 0) y0 = 0 * sign(x1);
     else if ((y0 < 0) != (x1 < 0)) y0 += x1;",
);
/// Without its remainder the dividend is a whole multiple, so rounding only removes a float's error.
const FLOOR_DIVIDE: Operator = Arithmetic(
    "dtype rest = fmod(x0, x1);
     y0 = rint((x0 - rest) / x1);
     if (rest != 0 && (rest < 0) != (x1 < 0)) y0 -= 1;
     if (x1 == 0) y0 = x0 / x1;
     else if (y0 == 0) y0 = 0 * (x0 / x1);",
);

#[derive(Clone, Copy, PartialEq)]
enum Form {
    Plain,
    Reflected,
    InPlace,
}
use Form::{InPlace, Plain, Reflected};

fn wrong_dtype(message: String) -> Error {
    Error::new(ErrorKind::DType, message)
}

/// A product in which a vector is a row on the left and a column on the right.
fn matmul(a: &nn_host::Tensor, b: &nn_host::Tensor) -> nn_host::Result<nn_host::Tensor> {
    match (a.rank(), b.rank()) {
        (_, 1) => matmul(a, &b.unsqueeze(1)?)?.squeeze(-1),
        (1, _) => a.unsqueeze(0)?.matmul(b)?.squeeze(-2),
        _ => a.matmul(b),
    }
}

impl Tensor {
    /// The other operand of a program, as a tensor of this one's dtype.
    fn beside(&self, other: &Object) -> Result<nn_host::Tensor> {
        let dtype = self.0.dtype();
        match other.cast::<Self>().map(|other| &other.get().0) {
            Ok(other) if other.dtype() == dtype => Ok(other.clone()),
            Ok(other) => Err(wrong_dtype(format!(
                "the operands are {dtype} and {}. Cast one.",
                other.dtype()
            ))),
            Err(_) => {
                let value = scalar(other)?;
                compute(other.py(), || self.0.backend().full((), value, dtype.widened()))
            }
        }
    }

    fn apply(&self, operator: Operator, form: Form, other: &Object) -> Result<nn_host::Tensor> {
        let (py, own) = (other.py(), &self.0);
        let (backend, dtype) = (own.backend(), own.dtype());
        let out = if form == InPlace { Out::Into(own) } else { Out::New };
        fn ordered<T>(form: Form, own: T, other: T) -> [T; 2] {
            if form == Reflected { [other, own] } else { [own, other] }
        }
        match operator {
            Call(op) => {
                let wanted =
                    || Error::expected("a Tensor (from Backend.asarray) or a number", other);
                let inputs = ordered(form, own.into(), operand(other).ok_or_else(wanted)?);
                compute(py, || backend.call(op).inputs(inputs).output(out).tensor())
            }
            Divide if dtype.is_float() => self.apply(Call(Op::Div), form, other),
            Divide => {
                Err(wrong_dtype(format!("/ needs floats, not {dtype}. Cast them, or use //.")))
            }
            Matmul => {
                let [a, b] = ordered(form, own, crate::tensor::tensor(other)?);
                compute(py, || matmul(a, b))
            }
            Bits(_) if dtype.is_float() => {
                Err(wrong_dtype(format!("&, |, ^ and ~ need bools or integers, not {dtype}")))
            }
            Arithmetic(_) if dtype == DType::Bool => {
                Err(wrong_dtype("// and % need numbers, not bool".into()))
            }
            Bits(_) | Arithmetic(_) if dtype == DType::U64 => {
                Err(wrong_dtype("//, %, &, |, ^ and ~ do not take u64. Cast it to i64.".into()))
            }
            Bits(code) | Arithmetic(code) => {
                let other = self.beside(other)?;
                let program = backend.pointwise(code).inputs(ordered(form, own, &other));
                let program =
                    if form == InPlace { program.output(own) } else { program.output_as(dtype) };
                compute(py, || program.tensor())
            }
        }
    }

    /// An array is an error here, since NumPy would otherwise compute the result and keep it.
    fn binary<'py>(
        &self,
        operator: Operator,
        form: Form,
        other: &Object<'py>,
    ) -> Result<Object<'py>> {
        let py = other.py();
        if operand(other).is_none() && !other.hasattr("__len__")? {
            return Ok(py.NotImplemented().into_bound(py));
        }
        Ok(Bound::new(py, Self(self.apply(operator, form, other)?))?.into_any())
    }

    fn power<'py>(
        &self,
        form: Form,
        other: &Object<'py>,
        modulus: Option<&Object>,
    ) -> Result<Object<'py>> {
        match modulus {
            None => self.binary(Call(Op::Pow), form, other),
            Some(_) => Ok(other.py().NotImplemented().into_bound(other.py())),
        }
    }
}

macro_rules! operators {
    ($($plain:ident $reflected:ident $in_place:ident: $operator:expr;)*) => {$(
        #[pymethods]
        impl Tensor {
            fn $plain<'py>(&self, other: &Object<'py>) -> Result<Object<'py>> {
                self.binary($operator, Plain, other)
            }

            fn $reflected<'py>(&self, other: &Object<'py>) -> Result<Object<'py>> {
                self.binary($operator, Reflected, other)
            }

            fn $in_place(&self, other: &Object) -> Result {
                self.apply($operator, InPlace, other).map(drop)
            }
        }
    )*};
}

operators! {
    __add__ __radd__ __iadd__: Call(Op::Add);
    __sub__ __rsub__ __isub__: Call(Op::Sub);
    __mul__ __rmul__ __imul__: Call(Op::Mul);
    __truediv__ __rtruediv__ __itruediv__: Divide;
    __floordiv__ __rfloordiv__ __ifloordiv__: FLOOR_DIVIDE;
    __mod__ __rmod__ __imod__: REMAINDER;
    __and__ __rand__ __iand__: AND;
    __or__ __ror__ __ior__: OR;
    __xor__ __rxor__ __ixor__: XOR;
}

#[pymethods]
impl Tensor {
    /// Makes NumPy's numbers and arrays leave an operator to the tensor on their right.
    #[classattr]
    #[pyo3(name = "__array_priority__")]
    const ARRAY_PRIORITY: f64 = 1000.0;

    fn __matmul__<'py>(&self, other: &Object<'py>) -> Result<Object<'py>> {
        self.binary(Matmul, Plain, other)
    }

    fn __rmatmul__<'py>(&self, other: &Object<'py>) -> Result<Object<'py>> {
        self.binary(Matmul, Reflected, other)
    }

    fn __imatmul__(&self, other: &Object) -> Result {
        let product = self.apply(Matmul, Plain, other)?;
        if product.shape() != self.0.shape() {
            let message = format!("@=: the product has another shape, {:?}", product.shape());
            return Err(Error::new(ErrorKind::Shape, message));
        }
        compute(other.py(), || self.0.copy_from(&product))
    }

    fn __pow__<'py>(&self, other: &Object<'py>, modulus: Option<&Object>) -> Result<Object<'py>> {
        self.power(Plain, other, modulus)
    }

    fn __rpow__<'py>(&self, other: &Object<'py>, modulus: Option<&Object>) -> Result<Object<'py>> {
        self.power(Reflected, other, modulus)
    }

    fn __ipow__(&self, other: &Object, _modulus: Option<&Object>) -> Result {
        self.apply(Call(Op::Pow), InPlace, other).map(drop)
    }

    fn __richcmp__<'py>(&self, other: &Object<'py>, relation: CompareOp) -> Result<Object<'py>> {
        let op = match relation {
            CompareOp::Eq => Op::Eq,
            CompareOp::Ne => Op::Ne,
            CompareOp::Lt => Op::Lt,
            CompareOp::Le => Op::Le,
            CompareOp::Gt => Op::Gt,
            CompareOp::Ge => Op::Ge,
        };
        self.binary(Call(op), Plain, other)
    }

    /// By identity, as in PyTorch.
    fn __hash__(this: &Bound<Self>) -> usize {
        this.as_ptr().addr() >> 4
    }

    fn __neg__(&self, py: Python) -> Result<Self> {
        compute(py, || self.0.neg()).map(Self)
    }

    fn __pos__(&self, py: Python) -> Result<Self> {
        compute(py, || self.0.copy()).map(Self)
    }

    fn __abs__(&self, py: Python) -> Result<Self> {
        compute(py, || self.0.abs()).map(Self)
    }

    fn __invert__(this: &Bound<Self>) -> Result<Self> {
        let code = if this.get().0.dtype() == DType::Bool { "y0 = !x0;" } else { "y0 = ~x0;" };
        this.get().apply(Bits(code), Plain, this).map(Self)
    }
}
