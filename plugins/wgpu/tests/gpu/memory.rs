//! An operand that repeats its elements, or that a call only samples, is not copied.

use crate::rig::{Rig, indices, noise};
use nn_host::params::Attention;
use nn_host::{Backend, DType, Op, Out, Result};

/// Each operand below has at least 2 MiB as a whole copy in f32, and the results are far smaller.
const ALLOWED: u64 = 512 << 10;

fn assert_frugal<T>(on: &Backend, what: &str, work: impl FnOnce() -> Result<T>) -> Result<()> {
    on.sync()?;
    let before = on.memory().in_use;
    on.reset_peak_memory();
    work()?;
    on.sync()?;
    let taken = on.memory().peak - before;
    assert!(taken < ALLOWED, "{what} on {} took {taken} bytes", on.name());
    Ok(())
}

fn takes_little(on: &Backend) -> Result<()> {
    let filled = |shape: &[usize], dtype| noise(on, shape, 1)?.cast(dtype);
    for dtype in [DType::F32, DType::F16, DType::U8] {
        let view = filled(&[512], dtype)?.expand([1024, 512])?;
        assert_frugal(on, "sum", || view.sum(0))?;
    }
    for dtype in [DType::Bf16, DType::I32] {
        let (a, shared) = (filled(&[32, 1, 128], dtype)?, filled(&[128, 128], dtype)?);
        assert_frugal(on, "matmul", || a.matmul(&shared))?;
    }

    let table = filled(&[4096, 257], DType::F16)?.slice(1, 1..)?;
    let (few, rows) = (indices(on, 8, 4096)?, filled(&[8, 256], DType::F16)?);
    assert_frugal(on, "gather_rows", || table.gather_rows(&few))?;
    assert_frugal(on, "scatter_add_rows", || table.scatter_add_rows(&few, &rows))?;
    let labels = indices(on, 4096, 256)?;
    assert_frugal(on, "nll_loss", || on.call(Op::NllLoss).inputs([&table, &labels]).tensor())?;

    let (x, mask) = (filled(&[1, 8, 256, 1], DType::F16)?, filled(&[256], DType::F16)?);
    let params = Attention::new();
    assert_frugal(on, "attention", || x.attention(&x, &x, Some(&mask), params))?;
    assert_frugal(on, "attention_backward", || {
        x.attention_backward([&x, &x], &x, Some(&mask), None, params, [Out::New; 3])
    })
}

#[test]
fn views_are_read_in_place() {
    takes_little(&nn_check::reference().unwrap()).unwrap();
    if let Some(rig) = Rig::new(&[]) {
        takes_little(&rig.open()).unwrap();
    }
}
