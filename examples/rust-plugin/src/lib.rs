//! A backend in safe Rust, which depends on nn-plugin-api alone.
//!
//! ```sh
//! cargo build --release -p nn-example-plugin
//! nn manifest target/release/libnn_simple.so > target/release/simple.toml
//! nn check target/release/simple.toml
//! ```

use nn_plugin_api::params::Sgd;
use nn_plugin_api::sdk::{Call, Definition, Error, Flags, Open, Plugin, Result};
use nn_plugin_api::{DType, Op};

struct Simple;

impl Plugin for Simple {
    const NAME: &'static str = "simple";

    fn define(plugin: &mut Definition<Self>) {
        plugin.version(env!("CARGO_PKG_VERSION"));
        // With no flags, every operand is a row-major slice that overlaps no other.
        plugin.kernel(&[Op::Add, Op::Sub, Op::Mul], DType::F32, Flags::NONE, arithmetic);
        plugin.kernel(&[Op::Matmul], DType::F32, Flags::NONE, matmul);
        plugin.kernel(&[Op::SgdUpdate], DType::F32, Flags::NONE, sgd_update);
    }

    fn open(_: &Open) -> Result<Self> {
        Ok(Self)
    }
}

nn_plugin_api::export_plugin!(Simple);

/// One kernel can serve several operations.
fn arithmetic(_: &Simple, call: &Call) -> Result<()> {
    let apply: fn(f32, f32) -> f32 = match call.op() {
        Op::Add => |a, b| a + b,
        Op::Sub => |a, b| a - b,
        Op::Mul => |a, b| a * b,
        other => return Err(Error::unsupported(format!("{other} is not arithmetic"))),
    };
    let (a, b, y) = (call.read::<f32>(0)?, call.read::<f32>(1)?, call.write::<f32>(0)?);
    for ((y, &a), &b) in y.iter_mut().zip(a).zip(b) {
        *y = apply(a, b);
    }
    Ok(())
}

/// `[batch, m, k]` times `[batch, k, n]`, where k can be 0.
fn matmul(_: &Simple, call: &Call) -> Result<()> {
    let ([_, m, k], [_, _, n]) = (call.input(0)?.dims()?, call.input(1)?.dims()?);
    let (a, b) = (call.read::<f32>(0)?, call.read::<f32>(1)?);
    for (row, y) in call.write::<f32>(0)?.chunks_mut(n).enumerate() {
        let mut sums = vec![0.0; n];
        for (&a, b) in a[row * k..][..k].iter().zip(b[row / m * k * n..].chunks(n)) {
            sums.iter_mut().zip(b).for_each(|(sum, &b)| *sum += f64::from(a) * f64::from(b));
        }
        y.iter_mut().zip(sums).for_each(|(y, sum)| *y = sum as f32);
    }
    Ok(())
}

/// An operand that is updated in place is taken once, as an output.
fn sgd_update(_: &Simple, call: &Call) -> Result<()> {
    let Sgd { lr, momentum, scale, .. } = call.params()?;
    let (p, g, v) = (call.write::<f32>(0)?, call.read::<f32>(1)?, call.write::<f32>(1)?);
    for ((p, g), v) in p.iter_mut().zip(g).zip(v) {
        *v = momentum as f32 * *v - (lr * scale) as f32 * g;
        *p += *v;
    }
    Ok(())
}
