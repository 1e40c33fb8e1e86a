//! The loaded `cpu` and `vulkan` plugins through long runs, threads, forks and exits.
//!
//! Each test runs in a process of its own, since it measures or ends that process.

mod process;
mod work;

use nn_host::{Backend, DType, ErrorKind, Result, Tensor};
use process::{Usage, isolated};
use std::cell::RefCell;
use std::sync::{OnceLock, mpsc};
use work::{Mixed, PER_ROUND, WIDE};

macro_rules! on_both_plugins {
    ($($test:ident),* $(,)?) => {
        on_both_plugins!(@module cpu $($test)*);
        on_both_plugins!(@module vulkan $($test)*);
    };
    (@module $plugin:ident $($test:ident)*) => {
        mod $plugin {$(
            #[test]
            fn $test() {
                super::$test(stringify!($plugin));
            }
        )*}
    };
}

on_both_plugins!(
    a_long_run_with_no_read_is_right_and_keeps_its_memory_level,
    uploads_with_no_read_do_not_pile_up,
    eight_threads_share_a_backend_or_have_one_each,
    rounds_of_open_compute_and_drop_leak_nothing,
    exits_with_live_tensors_and_queued_work_have_status_0,
    a_forked_child_computes_on_cpu_and_is_refused_the_gpu,
);

const MIB: usize = 1 << 20;

fn a_long_run_with_no_read_is_right_and_keeps_its_memory_level(name: &str) {
    isolated(name, 1, |plugin, _| {
        let operations = if name == "cpu" { 1_000_000 } else { 100_000 };
        let backend = plugin.open();
        let mut work = Mixed::new(&backend, 1)?;
        let mut tenth = || work.run(operations / PER_ROUND / 10).map(|()| Usage::now());
        let warm = [tenth()?, tenth()?, tenth()?][2];
        for _ in 0..10 {
            // The GPU's bounded cache of bind groups is still filling, by about 1 MiB.
            tenth()?.assert_level(&warm, 4 * MIB, if name == "cpu" { 16 << 10 } else { 2 * MIB });
        }
        let counters = backend.counters();
        assert!(counters.kernels >= operations as u64 && counters.readbacks == 0, "{counters:?}");
        work.assert_right()
    });
}

fn uploads_with_no_read_do_not_pile_up(name: &str) {
    isolated(name, 1, |plugin, _| {
        let backend = plugin.open();
        let (total, mut data) = (backend.zeros([1], DType::I32)?, vec![0_i32; MIB / 4]);
        let mut upload = |value| {
            data[0] = value;
            total.add_(&backend.from_slice(&data, [data.len()])?.slice(0, ..1)?)
        };
        upload(0)?;
        backend.sync()?;
        let warm = Usage::now();
        for value in 1..=1000 {
            upload(value)?;
            // The open submission and those in flight may each hold their 32 MiB.
            Usage::now().assert_level(&warm, 6 * 32 * MIB, 6 * 32 * MIB);
        }
        assert_eq!(total.item::<i32>()?, 500_500);
        Ok(())
    });
}

fn eight_threads_share_a_backend_or_have_one_each(name: &str) {
    isolated(name, 1, |plugin, _| {
        let shared = plugin.open();
        let count = shared.zeros([1], DType::I32)?;
        std::thread::scope(|scope| {
            for thread in 0..16 {
                let (shared, count) = (&shared, &count);
                let run = move || {
                    let backend = if thread < 8 { shared.clone() } else { plugin.open() };
                    let mut work = Mixed::new(&backend, thread)?;
                    (0..10).try_for_each(|_| {
                        work.run(5)?;
                        count.add_(1)?;
                        work.assert_right()
                    })
                };
                scope.spawn(move || run().unwrap());
            }
        });
        assert_eq!(count.item::<i32>()?, 160);
        drop(count);
        assert_eq!(shared.memory().in_use, 0);
        Ok(())
    });
}

fn rounds_of_open_compute_and_drop_leak_nothing(name: &str) {
    isolated(name, 1, |plugin, _| {
        let round = |value: i32| -> Result<Usage> {
            let x = plugin.open().from_slice(&[value; WIDE], [WIDE])?;
            assert_eq!(x.neg()?.to_vec::<i32>()?, [-value; WIDE]);
            // This is still queued when the backend closes.
            x.neg()?;
            Ok(Usage::now())
        };
        let open = (0..10).map(round).collect::<Result<Vec<_>>>()?[9];
        let warm = Usage::settled();
        assert!(open.threads > warm.threads, "the work started no thread");
        for value in 0..1000 {
            round(value)?;
        }
        let after = Usage::settled();
        // The arenas of Mesa's threads take some rounds more to reach their size.
        let (resident, heap) = if name == "cpu" { (MIB, 16 << 10) } else { (8 * MIB, 640 << 10) };
        after.assert_level(&warm, resident, heap);
        assert_eq!((after.threads, after.descriptors), (warm.threads, warm.descriptors));
        Ok(())
    });
}

/// Queues work and does not wait for it.
fn unfinished(backend: &Backend, calls: usize) -> Result<Tensor> {
    let x = backend.from_slice(&[1.0_f32; WIDE], [WIDE])?;
    (0..calls).try_for_each(|_| x.tanh_())?;
    backend.flush()?;
    x.tanh()
}

fn exits_with_live_tensors_and_queued_work_have_status_0(name: &str) {
    static GLOBAL: OnceLock<Tensor> = OnceLock::new();
    thread_local!(static LOCAL: RefCell<Option<Tensor>> = const { RefCell::new(None) });
    isolated(name, 100, |plugin, run| {
        let backend = plugin.open();
        let live = unfinished(&backend, 1 + run / 5)?;
        match run % 5 {
            // The test's thread ends, and then `main` returns.
            0 => drop(GLOBAL.set(live)),
            1 => LOCAL.set(Some(live)),
            2 => std::process::exit(0),
            3 => {
                LOCAL.set(Some(live));
                drop(backend);
                std::process::exit(0)
            }
            // Another thread is still calling when the process ends.
            _ => {
                let (sender, begun) = mpsc::channel();
                std::thread::spawn(move || {
                    while unfinished(&backend, 3).is_ok() {
                        let _ = sender.send(());
                    }
                });
                begun.recv().unwrap();
            }
        }
        Ok(())
    });
}

fn a_forked_child_computes_on_cpu_and_is_refused_the_gpu(name: &str) {
    isolated(name, 1, |plugin, _| {
        let mut work = Mixed::new(&plugin.open(), 1)?;
        work.run(3)?;
        let status = process::in_fork(|| {
            match work.run(3).and_then(|()| work.assert_right()) {
                Ok(()) => assert_eq!(name, "cpu"),
                Err(error) => {
                    assert_eq!((name, error.kind()), ("vulkan", ErrorKind::DeviceLost));
                    assert!(error.to_string().contains("forked"), "{error}");
                }
            }
            let mut fresh = Mixed::new(&plugin.open_named("cpu"), 2).unwrap();
            fresh.run(3).and_then(|()| fresh.assert_right()).unwrap();
        });
        assert_eq!(status, 0);
        work.run(3)?;
        work.assert_right()
    });
}
