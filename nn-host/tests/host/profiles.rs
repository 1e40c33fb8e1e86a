//! `Profile`. It sees every thread, so each test runs in a process of its own.

use crate::mocks::*;
use nn_host::graph::Recorder;
use nn_host::{ErrorKind, Profile, ProfileRow};
use nn_plugin_api::sdk::Error;
use nn_test_support::{command, fail};
use std::env;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Metadata, Subscriber};

/// Runs the current test again as a child, where it is `body`. The parent gets its standard error.
fn alone(body: impl FnOnce()) -> Option<String> {
    const CHILD: &str = "PROFILE_TEST_CHILD";
    const DONE: &str = "the child is done\n";
    if env::var_os(CHILD).is_some() {
        body();
        eprint!("{DONE}");
        return None;
    }
    let mut itself = command(env::current_exe().unwrap());
    itself.args(["--exact", "--nocapture", std::thread::current().name().unwrap()]);
    let printed = fail(itself.env(CHILD, "1"), 0);
    Some(printed.strip_suffix(DONE).expect(&printed).into())
}

/// The name, the calls and the fallbacks of each row, by name.
fn counts(rows: &[ProfileRow]) -> Vec<(&'static str, u64, u64)> {
    let mut counts = Vec::from_iter(rows.iter().map(|r| (r.operation, r.calls, r.fallbacks)));
    counts.sort_unstable();
    counts
}

#[test]
fn a_dropped_profile_prints_its_table() {
    let Some(table) = alone(|| {
        let x = counting(&nn_host::open("cpu").unwrap(), [2, 2]);
        let _profile = Profile::start();
        x.matmul(&x).unwrap().relu().unwrap().relu().unwrap();
    }) else {
        return;
    };
    let mut lines =
        Vec::from_iter(table.lines().map(|line| Vec::from_iter(line.split_whitespace())));
    assert_eq!(lines.remove(0), ["operation", "time", "share", "calls", "fallbacks"]);
    lines.sort();
    let counts = Vec::from_iter(lines.iter().map(|line| [line[0], line[3], line[4]]));
    assert_eq!(counts, [["matmul", "1", "0"], ["relu", "2", "0"]]);
    let share = |line: &Vec<&str>| line[2].trim_end_matches('%').parse::<f64>().unwrap();
    assert!((lines.iter().map(share).sum::<f64>() - 100.0).abs() < 0.11, "{table}");
}

#[test]
fn each_profile_counts_the_calls_and_replays_of_all_threads_while_it_runs() {
    let printed = alone(|| {
        let x = counting(&nn_host::open("cpu").unwrap(), [3]);
        let (mut graph, _) = Recorder::new().record([&x], |[x]| Ok([x.exp()?])).unwrap();
        let outer = Profile::start();
        x.neg_().unwrap();
        let inner = Profile::start();
        graph.run([&x]).unwrap();
        std::thread::scope(|scope| drop(scope.spawn(|| x.exp().unwrap())));
        assert_eq!(counts(&inner.stop()), [("exp", 2, 0)]);
        x.neg().unwrap();
        let rows = outer.stop();
        assert_eq!(counts(&rows), [("exp", 2, 0), ("neg", 2, 0)]);
        assert!(rows[0].time >= rows[1].time && rows[1].time > Duration::ZERO);
        assert!(rows.iter().all(|row| row.device_time.is_zero()));
    });
    printed.inspect(|printed| assert_eq!(printed, ""));
}

#[test]
fn a_device_is_timed_by_its_own_clock_except_in_a_fallback() {
    alone(|| {
        let x = counting(&open::<Queued>(), [3]);
        let on_device = Profile::start();
        let on_host = Profile::start_without_waiting();
        x.neg().unwrap().neg().unwrap();
        let table = on_device.to_string();
        assert!(table.contains("10.00ns") && table.ends_with("by its own clock."), "{table}");
        x.exp().unwrap();
        assert!(on_device.to_string().contains("the host's time"));
        assert_eq!(on_host.to_string().lines().count(), 3);

        let rows = on_device.stop();
        assert_eq!(counts(&rows), [("exp", 1, 1), ("neg", 2, 0)]);
        let device_times = Vec::from_iter(rows.iter().map(|row| row.device_time.as_nanos()));
        assert_eq!(device_times, [0, 10]);
        assert!(on_host.stop().iter().all(|row| row.device_time.is_zero()));
        x.neg().unwrap();
        assert_eq!(x.backend().take_timings().unwrap(), []);
    });
}

#[test]
fn a_program_keeps_its_own_timings() {
    alone(|| {
        let backend = open::<Queued>();
        let x = counting(&backend, [3]);
        backend.set_timing(true).unwrap();
        x.add(&x).unwrap();
        let profile = Profile::start();
        x.neg().unwrap();
        assert_eq!(profile.stop()[0].time.as_nanos(), 5);
        x.mul(&x).unwrap();
        let timed = backend.take_timings().unwrap();
        assert!(timed.iter().map(|timing| timing.op.name()).eq(["add", "neg", "mul"]));
    });
}

#[test]
fn a_failure_of_queued_work_is_not_lost_in_the_wait() {
    alone(|| {
        let (backend, controls) = device();
        let x = counting(&backend, [3]);
        let spoilt = counting(&backend, [3]);
        let queueing = Profile::start_without_waiting();
        controls.inject(Fault::Later, Error::invalid("it broke"));
        x.neg().unwrap();
        assert_fails(backend.sync(), ErrorKind::Invalid, "it broke");

        let waiting = Profile::start();
        controls.inject(Fault::Later, Error::invalid("it broke"));
        assert_fails(spoilt.neg_(), ErrorKind::Invalid, "it broke");
        assert_fails(spoilt.to_vec::<f32>(), ErrorKind::Invalid, "it broke");
        assert_eq!(values(&x.neg().unwrap()), [-1.0, -2.0, -3.0]);
        assert_eq!([queueing.stop()[0].calls, waiting.stop()[0].calls], [3, 2]);
    });
}

static SPANS: AtomicU64 = AtomicU64::new(0);

/// Counts the spans of calls in `SPANS`.
struct Counter;

impl Subscriber for Counter {
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.target() == "nn::call"
    }

    fn new_span(&self, _: &Attributes) -> Id {
        Id::from_u64(1 + SPANS.fetch_add(1, Relaxed))
    }

    fn record(&self, _: &Id, _: &Record) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn event(&self, _: &Event) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}

#[test]
fn a_subscriber_sees_the_same_calls() {
    alone(|| {
        let x = counting(&nn_host::open("cpu").unwrap(), [3]);
        tracing::subscriber::set_global_default(Counter).unwrap();
        let profile = Profile::start();
        x.neg().unwrap().neg().unwrap();
        assert_eq!((counts(&profile.stop()), SPANS.load(Relaxed)), (vec![("neg", 2, 0)], 2));
    });
}
