//! Threads, forks and long runs.

use crate::mocks::*;
use nn_host::{Backend, DType, Result, Tensor};
use std::sync::atomic::Ordering::Relaxed;

/// Seeded numbers below a bound.
pub fn draws(mut state: u64) -> impl FnMut(usize) -> usize {
    move |bound| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (state >> 33) as usize % bound
    }
}

/// Five operations a round, on changing shapes and with no read. Gives the total and its values.
fn mixed_work(backend: &Backend, rounds: usize, seed: u64) -> Result<(Tensor, Vec<f32>)> {
    const LEN: usize = 96;
    let mut draw = draws(seed);
    let (total, ones) = (backend.tensor(&[0.0_f32; LEN])?, backend.tensor(&[1.0_f32; LEN])?);
    let mut expected = vec![0.0; LEN];
    for _ in 0..rounds {
        let (rows, columns) = (1 + draw(3), 1 + draw(3).pow(4));
        let start = draw(LEN - rows * columns + 1);
        let range = start..start + rows * columns;
        let x = ones.slice(0, range.clone())?.view([rows, columns])?;
        let two = Tensor::cat([&x.add(&x)?, &x], 0)?.slice(0, ..rows)?;
        let step = two.mul(&two)?.neg()?;
        total.slice(0, range.clone())?.view([rows, columns])?.add_(&step)?;
        expected[range].iter_mut().for_each(|value| *value -= 4.0);
    }
    Ok((total, expected))
}

#[test]
fn eight_threads_share_a_backend_or_have_one_each() {
    for open in [open::<Plain>, open::<Queued>] {
        let shared = open();
        let (sum, one) = (counting(&shared, [1]), counting(&shared, [1]));
        std::thread::scope(|scope| {
            for thread in 0..16 {
                let (backend, sum, one) =
                    (if thread < 8 { shared.clone() } else { open() }, &sum, &one);
                scope.spawn(move || {
                    for round in 0..20 {
                        let (total, expected) =
                            mixed_work(&backend, 10, thread * 20 + round).unwrap();
                        assert_eq!(values(&total), expected);
                        sum.add_(one).unwrap();
                    }
                });
            }
        });
        assert_eq!(values(&sum), [321.0]);
        drop((sum, one));
        assert_eq!(shared.memory().in_use, 0);
    }
}

#[test]
fn tensors_and_imports_are_made_used_and_dropped_on_different_threads() {
    let (near, far) = (open::<Plain>(), open::<Queued>());
    let (sender, receiver) = std::sync::mpsc::sync_channel::<(Tensor, Tensor)>(2);
    std::thread::scope(|scope| {
        for _ in 0..3 {
            let (near, far, sender) = (&near, &far, sender.clone());
            scope.spawn(move || {
                for len in (0..60).map(|round| 1 + round % 3 * 100) {
                    let mut owner = vec![1.0_f32; len];
                    let first = owner.as_mut_ptr().cast();
                    // SAFETY: the tensor takes the vector, whose elements stay where they are.
                    let import =
                        unsafe { near.import(first, DType::F32, &[len], &[1], false, owner) };
                    let import = import.unwrap();
                    let moved = import.neg().unwrap().to_backend(far).unwrap();
                    sender.send((import.clone(), moved)).unwrap();
                    // The receiver adds as much meanwhile, and either of the two drops the owner.
                    import.add_(-1.0).unwrap();
                }
            });
        }
        drop(sender);
        for (import, moved) in receiver {
            import.add_(&moved.to_backend(&near).unwrap()).unwrap();
            let seen = values(&import);
            assert!([0.0, -1.0].iter().any(|&each| seen == vec![each; seen.len()]), "{seen:?}");
        }
    });
    assert_eq!([near, far].map(|backend| backend.memory().in_use), [0, 0]);
}

#[test]
fn dropping_a_tensor_does_not_wait_for_a_running_call() {
    use nn_plugin_api::sdk::{self, Definition, Flags, Open, Plugin};
    static GATE: std::sync::Barrier = std::sync::Barrier::new(2);
    struct Stuck;
    impl Plugin for Stuck {
        const NAME: &'static str = "stuck";
        fn define(plugin: &mut Definition<Self>) {
            plugin.kernel(&[nn_host::Op::Neg], DType::F32, Flags::NONE, |_, _| {
                GATE.wait();
                GATE.wait();
                Ok(())
            });
        }
        fn open(_: &Open) -> sdk::Result<Self> {
            Ok(Self)
        }
    }
    let backend = open::<Stuck>();
    let (x, spare) = (counting(&backend, [1]), counting(&backend, [1024]));
    std::thread::scope(|scope| {
        scope.spawn(|| x.neg().unwrap());
        GATE.wait();
        drop(spare);
        let pooled = backend.memory().pooled;
        GATE.wait();
        assert_eq!(pooled, 4096);
    });
}

#[test]
fn a_thousand_rounds_of_open_compute_and_drop_leave_nothing() {
    let mut warm = None;
    for round in 0..1000 {
        let (backend, controls) = device();
        let (total, _) = mixed_work(&backend, 2, round).unwrap();
        // This opens the backend of the fallbacks, and the next call is still queued at the close.
        total.abs().unwrap().neg().unwrap();
        drop((backend, total));
        assert!(controls.closed.load(Relaxed));
        assert_eq!((controls.held.load(Relaxed), std::sync::Arc::strong_count(&controls)), (0, 1));
        assert_eq!(heap_balance(), *warm.get_or_insert(heap_balance()), "round {round}");
    }
}

#[test]
fn a_long_run_with_no_read_keeps_its_memory_level() {
    for (backend, rounds) in [(strict::<Plain>(), 200_000), (strict::<Queued>(), 20_000)] {
        mixed_work(&backend, 1000, 1).unwrap();
        let state = || {
            backend.sync().unwrap();
            let allocations = backend.counters().allocations;
            (backend.memory(), allocations, heap_balance())
        };
        let warm = state();
        let (total, expected) = mixed_work(&backend, rounds, 2).unwrap();
        assert_eq!(backend.counters().readbacks, 0);
        assert_eq!(values(&total), expected);
        drop((total, expected));
        assert_eq!(state(), warm);
    }
}

#[cfg(unix)]
#[test]
fn a_forked_child_can_use_host_memory_but_not_its_parents_device() {
    let (device, controls) = device();
    let (near, far) = (counting(&open::<Plain>(), [2]), counting(&device, [2]));
    // Whatever is set up on first use, under a lock that another test may hold, is set up now.
    values(&near.neg().unwrap());
    // SAFETY: the child uses only these backends and the allocator, and leaves with `_exit`.
    let child = unsafe { libc::fork() };
    if child == 0 {
        let works = near.neg().and_then(|y| y.to_vec::<f32>()).is_ok_and(|y| y == [-1.0, -2.0]);
        let refused = far.neg().is_err_and(|error| error.to_string().contains("forked"));
        drop((far, device));
        let untouched = !controls.closed.load(Relaxed);
        // SAFETY: this ends the child without running the parent's destructors.
        unsafe {
            libc::_exit([works, refused, untouched].iter().filter(|&&ok| !ok).count() as i32)
        };
    }
    let mut status = -1;
    // SAFETY: this waits for the child that was just made.
    assert_eq!((unsafe { libc::waitpid(child, &mut status, 0) }, status), (child, 0));
    assert_eq!(values(&far.neg().unwrap()), [-1.0, -2.0]);
}
