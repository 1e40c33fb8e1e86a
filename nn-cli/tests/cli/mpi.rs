//! `nn train --mpi` under Open MPI's launcher.

use crate::folder::mentions;
use nn_test_support::{self as support, FASHION_MNIST, Need, fail, have, succeed};
use serde_json::Value;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

const TRAIN: [&str; 4] = ["train", "--json", "--backend", "cpu"];

fn on_ranks(ranks: usize, args: &[&str]) -> Command {
    let mut mpirun = support::mpirun(ranks);
    mpirun.arg(support::nn().get_program()).args(TRAIN).arg("--mpi").args(args);
    mpirun
}

/// Only one rank may print the result, or it would not parse.
fn result(command: &mut Command) -> Value {
    serde_json::from_str(&succeed(command)).unwrap()
}

fn assert_follows(result: &Value, alone: &Value, skipped_epochs: usize) {
    let losses =
        |run: &Value| serde_json::from_value::<Vec<f64>>(run["epoch_losses"].clone()).unwrap();
    let (got, want) = (losses(result), &losses(alone)[skipped_epochs..]);
    assert_eq!(got.len(), want.len());
    assert!(
        got.iter().zip(want).all(|(got, want)| (got - want).abs() <= 1e-3 * want),
        "{got:?}, not {want:?}"
    );
}

#[test]
fn any_number_of_ranks_follows_one_process_and_resumes_anothers_run() {
    if !have(Need::MPI) {
        return;
    }
    let alone = result(support::nn().args(TRAIN).args(["--epochs", "3"]));
    assert_eq!(alone["ranks"], 1);
    // An epoch's last batch has 29 images, which none of these divides.
    for ranks in 2..=4 {
        let shared = result(&mut on_ranks(ranks, &["--epochs", "3"]));
        assert_eq!(shared["ranks"], ranks);
        assert_follows(&shared, &alone, 0);
    }
    let folder = support::folder();
    let file = folder.path().join("run");
    let file = file.to_str().unwrap();
    succeed(&mut on_ranks(2, &["--epochs", "1", "--save", file]));
    let resume = ["--epochs", "3", "--resume", file];
    assert_follows(&result(&mut on_ranks(3, &resume)), &alone, 1);
    assert_follows(&result(support::nn().args(TRAIN).args(resume)), &alone, 1);
}

#[test]
fn a_missing_library_is_an_error_that_says_so() {
    let mut nn = support::nn();
    nn.args(TRAIN).arg("--mpi").env("NN_MPI_LIBRARY", "/no/such/libmpi.so");
    mentions(&fail(&mut nn, 1), &["there is no MPI library", "/no/such/libmpi.so"]);
}

#[test]
fn ranks_that_differ_all_say_so() {
    if !have(Need::MPI) {
        return;
    }
    for (args, why) in [
        (["--model", "cnn"], "the ranks have different models"),
        (["--data", FASHION_MNIST], "the ranks have different data"),
        (["--epochs", "2"], "the ranks have different flags"),
        (["--data", "/no/such/folder"], "/no/such/folder"),
    ] {
        if args[1] == FASHION_MNIST && !have(Need::FASHION_MNIST) {
            continue;
        }
        let mut mpirun = on_ranks(2, &[]);
        mpirun
            .args([":", "-n", "1"])
            .arg(support::nn().get_program())
            .args(TRAIN)
            .arg("--mpi")
            .args(args);
        let errors = fail(&mut mpirun, 1);
        let reports =
            errors.lines().filter(|line| line.starts_with("error: ") && line.contains(why));
        assert_eq!(reports.count(), 3, "{errors}");
    }
}

#[test]
fn when_a_rank_dies_the_job_ends_and_the_checkpoint_is_whole() {
    if !have(Need::MPI) {
        return;
    }
    let folder = support::folder();
    let mut mpirun = support::mpirun(2);
    let script = "echo $$ > pid$OMPI_COMM_WORLD_RANK; exec \"$0\" \"$@\"";
    mpirun.current_dir(folder.path()).args(["sh", "-c", script]).arg(support::nn().get_program());
    mpirun.args(TRAIN).args(["--mpi", "--epochs", "1000000", "--save", "run"]);
    let mut job = mpirun.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(job.stderr.take().unwrap()).lines().map_while(Result::ok);
    assert!(lines.by_ref().filter(|line| line.starts_with("epoch")).nth(2).is_some());
    succeed(Command::new("sh").current_dir(folder.path()).args(["-c", "kill -9 $(cat pid1)"]));
    lines.for_each(drop);
    assert_eq!(job.wait().unwrap().code(), Some(128 + 9));
    let mut resumed = support::nn();
    resumed.current_dir(folder.path()).args(TRAIN).args(["--epochs", "1", "--resume", "run"]);
    assert!(result(&mut resumed)["resumed_steps"].as_u64().unwrap() >= 24);
}
