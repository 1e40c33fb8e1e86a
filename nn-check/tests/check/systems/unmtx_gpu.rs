//! unmtx-gpu's Backend. Every method writes into a given matrix, here of 2 by 3.

use crate::common::{assert_is, sigmoid};
use nn_host::{Accelerates, Backend, Call, DType, Op, Result, Tensor};

const A: [f64; 6] = [1.0, 4.0, 9.0, 0.25, 2.0, 3.0];
const B: [f64; 6] = [2.0, -1.0, 4.0, 0.5, -2.0, 1.0];

/// The same matrix as `a` and as `at`: stored as it is, and as a view of its stored transpose.
fn both(backend: &Backend, values: [f64; 6]) -> Result<[Tensor; 2]> {
    let stored = [0, 3, 1, 4, 2, 5].map(|i| values[i] as f32);
    Ok([
        backend.from_slice(&values.map(|x| x as f32), [2, 3])?,
        backend.from_slice(&stored, [3, 2])?.transpose()?,
    ])
}

#[track_caller]
fn assert_writes<'a>(c: &'a Tensor, call: Call<'a>, want: impl Fn(usize) -> f64) {
    c.fill_(f32::NAN).unwrap();
    call.output(c).run().unwrap();
    assert_is(c, &[2, 3], (0..6).map(want));
}

fn memory(backend: &Backend) -> Result<()> {
    let c = &backend.zeros([2, 3], DType::F32)?;
    let is_tuned = backend.device().accelerates.contains(Accelerates::MATMUL);
    assert_eq!(is_tuned, backend.name() != "reference");
    let (a, b) = (backend.zeros(3, DType::F32)?, backend.from_slice(&[1.0_f32, 2.0, 3.0], 3)?);
    let mut elements = [9.0_f32; 3];
    a.read(&mut elements)?;
    assert_eq!(elements, [0.0; 3]);
    a.copy_from(&b)?;
    b.write(&[4.0_f32, 5.0, 6.0])?;
    assert_is(&a, &[3], [1, 2, 3]);
    assert_is(&b, &[3], [4, 5, 6]);

    let [_, at] = both(backend, A)?;
    assert_writes(c, backend.call(Op::Copy).input(&at), |i| A[i]);
    assert_writes(c, backend.call(Op::Copy).input(&a.expand([2, 3])?), |i| (1 + i % 3) as f64);
    let column = a.slice(0, ..2)?.unsqueeze(1)?.expand([2, 3])?;
    assert_writes(c, backend.call(Op::Copy).input(&column), |i| (1 + i / 3) as f64);
    Ok(())
}

fn elementwise(backend: &Backend) -> Result<()> {
    let c = &backend.zeros([2, 3], DType::F32)?;
    for a in &both(backend, A)? {
        let binary = |op, f: fn(f64, f64) -> f64| -> Result<()> {
            for b in &both(backend, B)? {
                assert_writes(c, backend.call(op).inputs([a, b]), |i| f(A[i], B[i]));
            }
            assert_writes(c, backend.call(op).input(a).input(3.0), |i| f(A[i], 3.0));
            assert_writes(c, backend.call(op).input(3.0).input(a), |i| f(3.0, A[i]));
            Ok(())
        };
        binary(Op::Add, |a, b| a + b)?;
        binary(Op::Sub, |a, b| a - b)?;
        binary(Op::Mul, |a, b| a * b)?;
        binary(Op::Div, |a, b| a / b)?;
        let unary = |op| backend.call(op).input(a);
        assert_writes(c, unary(Op::Sigmoid), |i| sigmoid(A[i]));
        assert_writes(c, unary(Op::Tanh), |i| A[i].tanh());
        assert_writes(c, unary(Op::Silu), |i| A[i] * sigmoid(A[i]));
        assert_writes(c, unary(Op::Sqrt), |i| A[i].sqrt());
        // Down a column of two, softmax is the sigmoid of the difference.
        assert_writes(c, unary(Op::Softmax).param("axis", 0), |i| sigmoid(A[i] - A[(i + 3) % 6]));
    }
    Ok(())
}

fn products(backend: &Backend) -> Result<()> {
    let c = &backend.zeros([2, 3], DType::F32)?;
    let (a, at) = (
        backend.tensor(&[[1.0_f32, 2.0], [3.0, 4.0]])?,
        backend.tensor(&[[1.0_f32, 3.0], [2.0, 4.0]])?,
    );
    for a in &[a, at.transpose()?] {
        for b in &both(backend, B)? {
            assert_writes(c, backend.call(Op::Matmul).inputs([a, b]), |i| {
                [3.0, -5.0, 6.0, 8.0, -11.0, 16.0][i]
            });
        }
    }
    Ok(())
}

on_every_backend!(memory, elementwise, products);
