//! Times `a + a` on 4 elements in candle. It answers compare.py as `turns.serve` does.

use candle_core::{Device, Tensor};
use std::hint::black_box;
use std::time::{Duration, Instant};

const RUN: u32 = 2000;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let a = Tensor::randn(0_f32, 1.0, 4, &Device::Cpu)?;
    for line in std::io::stdin().lines() {
        let seconds = line?.split_whitespace().nth(1).ok_or("no length of a turn")?.parse()?;
        let (begun, mut times) = (Instant::now(), Vec::new());
        while times.len() < 3 || begun.elapsed() < Duration::try_from_secs_f64(seconds)? {
            let start = Instant::now();
            for _ in 0..RUN {
                black_box(black_box(&a).add(&a)?);
            }
            times.push(start.elapsed());
        }
        times.sort();
        println!("{{\"candle\": {}}}", times[times.len() / 2].as_secs_f64() / f64::from(RUN));
    }
    Ok(())
}
