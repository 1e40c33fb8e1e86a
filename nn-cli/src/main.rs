//! The `nn` program. Each subcommand is a module with its `Args` and a `run`.
//!
//! Results go to standard output, and progress and logs to standard error. The exit status is 0
//! for success, 1 for failure and 2 for wrong usage.

mod bench;
mod check;
mod child;
mod eval;
mod files;
mod graph;
mod list;
mod log;
mod manifest;
mod mesa;
mod output;
mod profile;
mod settings;
mod signals;
mod train;

use clap::{Parser, Subcommand};
use nn_mpi::World;
use profile::Profile;
use std::process::ExitCode;

/// An error is printed after "error: ", and makes the exit status 1.
type Error = Box<dyn std::error::Error + Send + Sync>;
type Result<T = (), E = Error> = std::result::Result<T, E>;

const VARIABLES: &str = "\
Variables:
  NN_PLUGIN_PATH        Folders to search for plugins first
  NN_PLUGIN_DEFAULTS=0  Skip the default folders
  NN_BACKEND            The backend that `auto` stands for
  NN_THREADS            How many threads a CPU backend uses
  NN_STRICT=1           Make a fallback to another backend an error
  NN_PROFILE=1          At exit, print each operation's time, on a GPU by the device's clock
  NN_CPU_ISA            The instruction set of `cpu`
  NN_GPU_OPTIONS        Options of the GPU backends, as key=value,key=value
  NN_MPI_LIBRARY        The MPI library of `nn train --mpi`
  NN_LOG                off, error, warn (the default), info, debug or trace";

/// Lists, checks, times and trains on nn's backends.
#[derive(Parser)]
#[command(name = "nn", version, after_help = VARIABLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

/// The arguments of a command that computes in this process, and so can be profiled.
#[derive(clap::Args)]
struct Profiled<A: clap::Args> {
    #[command(flatten)]
    args: A,
    #[command(flatten)]
    profile: profile::Flags,
}

impl<A: clap::Args> Profiled<A> {
    /// Readies this process for a plugin's code. From then on, /dev/stdout leads to standard error.
    fn start(&self, files: fn(&A) -> files::InUse) -> Result<Option<Profile>> {
        let profile = Profile::start(&self.profile, || files(&self.args))?;
        output::reserve()?;
        Ok(Some(profile))
    }
}

#[derive(Subcommand)]
enum Command {
    /// List the backends, their devices, and why any cannot be used
    List(list::Args),
    /// Train a small classifier on a backend
    Train(Profiled<train::Args>),
    /// Check a backend against the reference, on thousands of seeded cases
    Check(check::Args),
    /// Time products, convolutions and whole training steps on a backend
    Bench(Profiled<bench::Args>),
    /// Run a file of cases, and print their results as JSON Lines
    Eval(Profiled<eval::Args>),
    /// Print the manifest of a plugin's library
    Manifest(manifest::Args),
    #[command(hide = true)]
    Probe(list::probe::Args),
}

fn main() -> ExitCode {
    // SAFETY: no other thread has been started yet.
    unsafe { mesa::skip_device_selection() };
    let mut cli = Cli::parse();
    // It outlives the printing of an error: `mpirun` ends all ranks once one has exited with a failure.
    let mut world = None;
    let outcome = join(&mut cli).and_then(|joined| {
        world = joined;
        match &world {
            Some(world) => world.agree(run(cli, Some(world))),
            None => run(cli, None),
        }
    });
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if error.is::<output::Closed>() => ExitCode::FAILURE,
        Err(error) => {
            output::error(error);
            ExitCode::FAILURE
        }
    }
}

/// Joins the MPI job of `nn train --mpi`, in which rank 0 alone prints and writes files.
fn join(cli: &mut Cli) -> Result<Option<World>> {
    let Command::Train(Profiled { args, profile }) = &mut cli.command else { return Ok(None) };
    let world = args.mpi.then(World::join).transpose()?;
    if world.as_ref().is_some_and(|world| world.rank() > 0) {
        args.leave_files_to_first();
        *profile = profile::Flags::default();
        output::mute();
    }
    Ok(world)
}

fn run(cli: Cli, world: Option<&World>) -> Result {
    child::join_parent()?;
    let graph = match &cli.command {
        Command::Train(command) => command.args.open_graph()?,
        Command::Bench(command) => command.args.open_graph()?,
        _ => None,
    };
    let profile = match &cli.command {
        Command::Train(command) => {
            command.args.check_destination()?;
            command.start(train::Args::files)?
        }
        Command::Bench(command) => command.start(bench::Args::files)?,
        Command::Eval(command) => command.start(eval::Args::files)?,
        _ => None,
    };
    log::start(profile.as_ref().and_then(Profile::tracer));
    let result = match cli.command {
        Command::List(args) => list::run(&args),
        Command::Train(Profiled { args, .. }) => train::run(&args, graph, world),
        Command::Check(args) => check::run(&args),
        Command::Bench(Profiled { args, .. }) => bench::run(&args, graph),
        Command::Eval(Profiled { args, .. }) => eval::run(&args),
        Command::Manifest(args) => manifest::run(&args),
        Command::Probe(args) => list::probe::run(&args),
    };
    let finished = profile.map_or(Ok(()), |profile| profile.finish(result.is_err()));
    result.and(finished)
}
