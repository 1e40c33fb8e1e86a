//! Trains a small network whose activation, loss and optimizer are strings. No backend has a
//! kernel for any of them, and each runs as one fused pass on whichever backend is opened.
//!
//! ```sh
//! cargo run -p nn-host --example programs
//! ```

use nn_host::{Backend, DType, Result, Tensor};

/// Snake, an activation for periodic data, with the frequency w0.
const SNAKE: &str = "dtype s = sin(w0 * x0); y0 = x0 + s * s / w0;";
/// Its gradient, from its input x0 and the gradient x1 of its output.
const SNAKE_BACKWARD: &str = "y0 = x1 * (1 + sin(2 * w0 * x0));";

/// The Huber loss of a guess x0 and a target x1.
const HUBER: &str = "
    dtype error = x0 - x1;
    if (fabs(error) < 1) y0 = error * error / 2;
    else y0 = fabs(error) - 0.5;";
/// Its gradient, times w0.
const HUBER_BACKWARD: &str = "y0 = w0 * clamp(x0 - x1, -1, 1);";

/// The Lion optimizer: a parameter x0, its gradient x1 and its momentum x2, at the rate w0.
const LION: &str = "
    y0 = x0 - w0 * sign(0.9 * x2 + 0.1 * x1);
    y1 = 0.99 * x2 + 0.01 * x1;";

const POINTS: usize = 128;
const HIDDEN: usize = 32;
const STEPS: usize = 600;
const FREQUENCY: f64 = 2.0;

/// Fits a sine wave, and gives the last loss.
fn train(backend: &Backend) -> Result<f32> {
    let [x, target] = [(); 2].map(|()| backend.zeros([POINTS, 1], DType::F32));
    let (x, target) = (x?, target?);
    let wave = backend.pointwise("y0 = index * w0 - 2; y1 = sin(3 * y0);");
    wave.weight(4.0 / POINTS as f64).outputs([&x, &target]).run()?;

    let w1 = backend.normal([1, HIDDEN], 0.0, 1.0, 1)?;
    let b1 = backend.normal([HIDDEN], 0.0, 1.0, 2)?;
    let w2 = backend.zeros([HIDDEN, 1], DType::F32)?;
    let parameters = [&w1, &b1, &w2];
    let momenta = parameters.map(Tensor::zeros_like).into_iter().collect::<Result<Vec<_>>>()?;

    let mut last = f32::NAN;
    for step in 0..=STEPS {
        let pre = x.matmul(&w1)?.add(&b1)?;
        let hidden = backend.pointwise(SNAKE).input(&pre).weight(FREQUENCY).tensor()?;
        let guess = hidden.matmul(&w2)?;
        let share = 1.0 / POINTS as f64;
        if step % 100 == 0 {
            let loss = backend.pointwise_reduce(HUBER, "reduce_y0 = 0;", "reduce_y0 += y0;");
            last = loss.inputs([&guess, &target]).alpha(share).tensor()?.item()?;
            println!("step {step}: loss {last:.5}");
        }

        let dguess =
            backend.pointwise(HUBER_BACKWARD).inputs([&guess, &target]).weight(share).tensor()?;
        let dhidden = dguess.matmul(&w2.transpose()?)?;
        let dpre = backend
            .pointwise(SNAKE_BACKWARD)
            .inputs([&pre, &dhidden])
            .weight(FREQUENCY)
            .tensor()?;
        let gradients =
            [x.transpose()?.matmul(&dpre)?, dpre.sum(0)?, hidden.transpose()?.matmul(&dguess)?];

        // The rate changes at every step, and that compiles nothing.
        let rate = 0.005 * (1.0 - step as f64 / STEPS as f64);
        for ((p, gradient), momentum) in parameters.into_iter().zip(&gradients).zip(&momenta) {
            backend
                .pointwise(LION)
                .inputs([p, gradient, momentum])
                .weight(rate)
                .outputs([p, momentum])
                .run()?;
        }
    }
    Ok(last)
}

fn main() -> Result<()> {
    let backend = nn_host::open("auto")?;
    println!("On {}, the loss ends at {:.5}.", backend.name(), train(&backend)?);
    Ok(())
}

#[test]
fn it_learns() {
    let registry = nn_host::Registry::empty().with_plugin::<nn_backend_reference::Reference>();
    assert!(train(&registry.open("reference").unwrap()).unwrap() < 0.002);
}
