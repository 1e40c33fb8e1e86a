//! The choice of a backend. The steps here sleep, so that their speeds are known.

use crate::{assert_fails, registry};
use nn_host::{Error, ErrorKind, Options, Result};
use nn_train::{Choice, choose_among, choose_backend};
use std::time::Duration;

/// A step on `slow` takes 100 ms, and one on `broken` fails.
fn choose(requests: &[&str], steps: u64, slow: &str, broken: &str) -> Result<Choice> {
    choose_among(&registry(), &Options::new(), requests.iter().copied(), steps, |backend| {
        let (is_slow, is_broken) = (backend.name() == slow, backend.name() == broken);
        let backend = backend.clone();
        Ok(move || {
            std::thread::sleep(Duration::from_millis(if is_slow { 100 } else { 1 }));
            if is_broken {
                Err(Error::new(ErrorKind::OutOfMemory, "too large"))
            } else {
                backend.tensor(&[1.0_f32])?.exp().map(drop)
            }
        })
    })
}

#[test]
fn the_fastest_is_taken_unused_and_all_are_reported() -> Result<()> {
    for (slow, fast) in [("cpu", "reference"), ("reference", "cpu")] {
        let choice = choose(&["cpu", "reference"], 1_000_000, slow, "")?;
        assert_eq!((choice.backend.name(), choice.backend.counters().kernels), (fast, 0));
        assert_eq!(
            Vec::from_iter(choice.trials.iter().map(|it| &it.request)),
            ["cpu", "reference"]
        );
        assert!(choice.trials.iter().all(|trial| trial.to_string().ends_with("ms a step")));
    }
    Ok(())
}

#[test]
fn a_short_run_takes_the_first() -> Result<()> {
    let choice = choose(&["cpu", "reference"], 1, "cpu", "")?;
    assert_eq!((choice.backend.name(), choice.trials.len()), ("cpu", 1));
    Ok(())
}

#[test]
fn a_backend_that_fails_is_reported_and_passed_over() -> Result<()> {
    let choice = choose(&["absent", "cpu", "reference"], 1, "", "cpu")?;
    assert_eq!(choice.backend.name(), "reference");
    assert_eq!(choice.trials[1].to_string(), "cpu: too large");
    assert_fails(choose(&["cpu"], 1, "", "cpu"), &["no backend", "cpu: too large"]);
    Ok(())
}

#[test]
fn the_oracle_and_software_gpus_are_never_tried() -> Result<()> {
    let choice = choose_backend(&registry(), &Options::new(), u64::MAX, |backend| {
        assert!(
            backend.name() != "reference"
                && backend.device().kind != nn_host::DeviceKind::SoftwareGpu
        );
        Ok(|| Ok(()))
    })?;
    assert_ne!(choice.backend.name(), "reference");
    Ok(())
}
