//! A backend in safe Rust, which depends on nn-plugin-api alone.
//!
//! ```sh
//! cargo build --release -p nn-example-plugin
//! nn manifest target/release/libnn_simple.so > target/release/simple.toml
//! nn check target/release/simple.toml
//! ```

use nn_plugin_api::params::Sgd;
use nn_plugin_api::sdk::{Call, Definition, Error, Flags, Open, Plugin, Result};
use nn_plugin_api::{DType, Op, operands};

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
    // sub and mul have the same operands.
    use operands::add::{A, B, out};
    let apply: fn(f32, f32) -> f32 = match call.op() {
        Op::Add => |a, b| a + b,
        Op::Sub => |a, b| a - b,
        Op::Mul => |a, b| a * b,
        other => return Err(Error::unsupported(format!("{other} is not arithmetic"))),
    };
    let a = call.read::<f32>(A)?;
    let b = call.read::<f32>(B)?;
    let y = call.write::<f32>(out::Y)?;
    for ((y, &a), &b) in y.iter_mut().zip(a).zip(b) {
        *y = apply(a, b);
    }
    Ok(())
}

/// `[batch, m, k]` times `[batch, k, n]`, where k can be 0.
fn matmul(_: &Simple, call: &Call) -> Result<()> {
    use operands::matmul::{A, B, out};
    let [_, m, k] = call.input(A)?.dims()?;
    let [_, _, n] = call.input(B)?.dims()?;
    let a = call.read::<f32>(A)?;
    let b = call.read::<f32>(B)?;
    for (row, y) in call.write::<f32>(out::Y)?.chunks_mut(n).enumerate() {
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
    use operands::sgd_update::{G, out};
    let Sgd { lr, momentum, scale, .. } = call.params()?;
    let p = call.write::<f32>(out::P)?;
    let g = call.read::<f32>(G)?;
    let v = call.write::<f32>(out::V)?;
    for ((p, g), v) in p.iter_mut().zip(g).zip(v) {
        *v = momentum as f32 * *v - (lr * scale) as f32 * g;
        *p += *v;
    }
    Ok(())
}
