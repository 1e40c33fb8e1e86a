//! What the hardware can do at best, measured now: multiply-adds, and a plain copy.
//!
//! A CPU is measured directly, on as many threads as a backend would use. A device is measured
//! through its backend.

use super::timing;
use nn_host::{Backend, DType, DeviceKind, Result};
use std::hint::black_box;
use std::thread;
use std::time::{Duration, Instant};

const BUDGET: Duration = Duration::from_millis(150);

/// Rates for each second. `None` where there is no way to measure one.
#[derive(Clone, Copy)]
pub struct Limits {
    pub flops: Option<f64>,
    /// Those read and those written together.
    pub bytes: Option<f64>,
}

impl Limits {
    /// `threads` is the backend's option of that name.
    pub fn measure(backend: &Backend, threads: Option<&str>) -> Self {
        if !matches!(backend.device().kind, DeviceKind::Cpu | DeviceKind::SoftwareGpu) {
            return Self { flops: device_fma(backend).ok(), bytes: device_copy(backend).ok() };
        }
        let variable = std::env::var("NN_THREADS").ok();
        let asked = threads.or(variable.as_deref()).and_then(|text| text.trim().parse().ok());
        let cores = thread::available_parallelism().map_or(1, usize::from);
        let threads = asked.filter(|count| (1..cores).contains(count)).unwrap_or(cores);
        Self {
            flops: on_threads(threads, || fma::burst),
            bytes: on_threads(threads, || copier(threads)),
        }
    }
}

/// The sum of the threads' median rates. Each burst gives the amount that it did.
fn on_threads<F: FnMut() -> Option<f64>>(
    threads: usize,
    prepare: impl Fn() -> F + Sync,
) -> Option<f64> {
    let rate = || {
        let (mut burst, mut rates, start) = (prepare(), Vec::new(), Instant::now());
        while rates.len() < 3 || start.elapsed() < BUDGET {
            let clock = Instant::now();
            rates.push(burst()? / clock.elapsed().as_secs_f64());
        }
        rates.sort_by(f64::total_cmp);
        Some(rates[rates.len() / 2])
    };
    thread::scope(|scope| {
        let running: Vec<_> =
            (0..threads).map(|_| thread::Builder::new().spawn_scoped(scope, rate)).collect();
        running.into_iter().map(|thread| thread.ok()?.join().ok()?).sum()
    })
}

/// Copies one thread's share of a tensor as large as the memory workloads'.
fn copier(threads: usize) -> impl FnMut() -> Option<f64> {
    let len = (16 << 20) / threads;
    let (source, mut target) = (vec![1_u8; len], vec![2_u8; len]);
    move || {
        black_box(&mut target).copy_from_slice(black_box(&source));
        Some(2.0 * len as f64)
    }
}

fn device_copy(backend: &Backend) -> Result<f64> {
    // It is larger than a card's cache.
    let x = backend.ones(32 << 20, DType::F32)?;
    let time = timing::measure(backend, BUDGET, &mut || x.copy().map(drop))?;
    Ok((2 * x.len() * size_of::<f32>()) as f64 / time.seconds)
}

fn device_fma(backend: &Backend) -> Result<f64> {
    const ROUNDS: usize = 128;
    let rounds = "a = fma(a, w0, w1); b = fma(b, w0, w1);".repeat(ROUNDS);
    let code = format!("float a = x0, b = -x0; {rounds} y0 = a * b;");
    // The elements are so many that a call outlasts the host's part of it, and none is read from memory.
    let x = backend.ones(1, DType::F32)?.expand(32 << 20)?;
    let mut run = || backend.pointwise(&code).input(&x).weights([0.5, 0.25]).tensor().map(drop);
    Ok((4 * ROUNDS * x.len()) as f64 / timing::measure(backend, BUDGET, &mut run)?.seconds)
}

/// Independent chains of fused multiply-adds in registers, enough to hide their latency.
mod fma {
    /// Runs a chain in each named variable, and gives the number of operations.
    #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
    macro_rules! chains {
        ($splat:ident, $step:ident, $($sum:ident)*) => {{
            use std::hint::black_box;
            const ROUNDS: u32 = 200_000;
            let (a, b) = (black_box($splat(1e-3)), black_box($splat(1e-3)));
            $(let mut $sum = black_box($splat(1.0));)*
            let mut left = ROUNDS;
            while left > 0 {
                $($sum = $step(a, b, $sum);)*
                left -= 1;
            }
            let lanes = size_of_val(&black_box([$($sum),*])) / size_of::<f32>();
            2.0 * lanes as f64 * f64::from(ROUNDS)
        }};
    }

    #[cfg(target_arch = "x86_64")]
    pub fn burst() -> Option<f64> {
        use std::arch::x86_64::{_mm256_fmadd_ps, _mm256_set1_ps, _mm512_fmadd_ps, _mm512_set1_ps};

        #[target_feature(enable = "avx512f")]
        fn wide() -> f64 {
            chains!(_mm512_set1_ps, _mm512_fmadd_ps, c d e f g h i j k l m n)
        }

        #[target_feature(enable = "avx,fma")]
        fn narrow() -> f64 {
            chains!(_mm256_set1_ps, _mm256_fmadd_ps, c d e f g h i j k l m n)
        }

        if is_x86_feature_detected!("avx512f") {
            // SAFETY: the CPU has the function's feature.
            Some(unsafe { wide() })
        } else if is_x86_feature_detected!("avx") && is_x86_feature_detected!("fma") {
            // SAFETY: the CPU has the function's features.
            Some(unsafe { narrow() })
        } else {
            None
        }
    }

    #[cfg(target_arch = "aarch64")]
    pub fn burst() -> Option<f64> {
        use std::arch::aarch64::{vdupq_n_f32, vfmaq_f32};

        #[target_feature(enable = "neon")]
        fn neon() -> f64 {
            let step = |a, b, sum| vfmaq_f32(sum, a, b);
            chains!(vdupq_n_f32, step, c d e f g h i j k l m n o p q r s t u v)
        }

        // SAFETY: the CPU has the function's feature.
        std::arch::is_aarch64_feature_detected!("neon").then(|| unsafe { neon() })
    }

    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    pub fn burst() -> Option<f64> {
        None
    }
}
