//! Mixed operations on changing shapes. All values are small whole numbers, so the result is exact.

use crate::threads::draws;
use nn_host::{Backend, DType, Result, Tensor};

/// The operations in a round, without its uploads and views.
pub const PER_ROUND: usize = 10;
/// Enough elements for `cpu` to share the work among its threads.
pub const WIDE: usize = 40_000;
/// The longest axis.
const SIDE: usize = 12;

fn entry(row: usize, column: usize) -> f32 {
    ((row * 5 + column * 3) % 7) as f32 - 3.0
}

/// A total on the backend, and the same one worked out on the host.
pub struct Mixed {
    table: Tensor,
    wide: Tensor,
    total: Tensor,
    expected: [i32; 4 * SIDE],
    draw: Box<dyn FnMut(usize) -> usize>,
}

impl Mixed {
    pub fn new(backend: &Backend, seed: u64) -> Result<Self> {
        let table: [[f32; SIDE]; SIDE] =
            std::array::from_fn(|row| std::array::from_fn(|column| entry(row, column)));
        Ok(Self {
            table: backend.tensor(&table)?,
            wide: backend.from_slice(&[1_i32; WIDE], [WIDE])?,
            total: backend.tensor(&[0_i32; 4 * SIDE])?,
            expected: [0; 4 * SIDE],
            draw: Box::new(draws(seed)),
        })
    }

    /// Runs these rounds, and then one larger sum. It reads nothing.
    pub fn run(&mut self, rounds: usize) -> Result<()> {
        (0..rounds).try_for_each(|_| self.round())?;
        let length = WIDE - 4 * (self.draw)(100);
        self.expected[0] += length as i32;
        self.total.select(0, 0)?.add_(&self.wide.slice(0, ..length)?.sum(0)?)
    }

    fn round(&mut self) -> Result<()> {
        let (backend, draw) = (self.total.backend(), &mut self.draw);
        let [m, k, n] = [(); 3].map(|()| 1 + draw(SIDE));
        let a: Vec<f32> = (0..m * k).map(|_| draw(7) as f32 - 3.0).collect();
        let rows: Vec<i32> = (0..k).map(|_| draw(SIDE) as i32).collect();
        let (start, weight) = (draw(3 * SIDE), draw(5) as f32);

        let b = self.table.slice(1, ..n)?.gather_rows(&backend.from_slice(&rows, [k])?)?;
        let product = backend.from_slice(&a, [m, k])?.matmul(&b)?;
        let sum = Tensor::cat([&product.sub(1)?.relu()?, &product], 0)?.sum(0)?;
        let largest = product.max(0)?;
        let step = backend.pointwise("y0 = x0 - w0 * x1;").inputs([&sum, &largest]).weight(weight);
        self.total.slice(0, start..start + n)?.add_(&step.tensor()?.cast(DType::I32)?)?;

        for (column, expected) in self.expected[start..start + n].iter_mut().enumerate() {
            let products = a.chunks(k).map(|a| -> f32 {
                a.iter().zip(&rows).map(|(a, &row)| a * entry(row as usize, column)).sum()
            });
            let sum: f32 = products.clone().map(|p| (p - 1.0).max(0.0) + p).sum();
            *expected += (sum - weight * products.fold(f32::MIN, f32::max)) as i32;
        }
        Ok(())
    }

    pub fn assert_right(&self) -> Result<()> {
        assert_eq!(self.total.to_vec::<i32>()?, self.expected);
        Ok(())
    }
}
