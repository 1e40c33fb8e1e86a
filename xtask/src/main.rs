//! `cargo xtask`: the project's own commands.

use std::panic::resume_unwind;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::{env, thread};
use xtask::build::{self, Built, PLUGINS};
use xtask::needs::{self, Need};
use xtask::{Result, python, run, tree};

const USAGE: &str = "\
Usage: cargo xtask COMMAND

  demo                    build everything, list the backends, and train through a loaded plugin
  test [--torch] [ARGS]   set up what the tests need and run them all, with --torch also PyTorch's;
                          ARGS go to `cargo test`, and leave out Python's
  pytest [--torch] [ARGS] run only Python's tests, or only PyTorch's; ARGS go to pytest
  wheel                   build the Python package's wheel in target/wheels
  dist                    lay out a relocatable release tree in target/dist
  install [--prefix DIR]  put that tree in DIR, by default ~/.local";

fn main() -> ExitCode {
    let Ok(args) = env::args_os().skip(1).map(|arg| arg.into_string()).collect() else {
        eprintln!("error: an argument is not UTF-8");
        return ExitCode::from(2);
    };
    let args: Vec<String> = args;
    let result = match args.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["demo"] => demo(),
        ["test", "--torch", ref rest @ ..] => test(rest, true),
        ["test", ref rest @ ..] => test(rest, false),
        ["pytest", "--torch", ref rest @ ..] => {
            package().and_then(|site| python::test_torch(&site, rest))
        }
        ["pytest", ref rest @ ..] => package().and_then(|site| python::test(&site, rest)),
        ["wheel"] => python::wheel().map(|folder| println!("The wheel is in {}", folder.display())),
        // pip's builds call this, and then maturin.
        ["wheel", "--only-plugins"] => python::build_plugins(&[]),
        ["dist"] => dist().map(|tree| println!("The release tree is in {}", tree.display())),
        ["install"] => install("~/.local"),
        ["install", "--prefix", prefix] => install(prefix),
        ["install", flag] if flag.starts_with("--prefix=") => install(&flag["--prefix=".len()..]),
        ["help" | "--help" | "-h"] | [_, "--help" | "-h"] => {
            println!("{USAGE}");
            Ok(())
        }
        _ => {
            eprintln!("{USAGE}");
            return ExitCode::from(2);
        }
    };
    result.map_or_else(
        |error| {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn release() -> Result<Built> {
    let plugins = PLUGINS.map(|name| format!("--package=nn-plugin-{name}"));
    let mut args = vec!["--release", "--package=nn-cli", "--package=nn-capi"];
    args.extend(plugins.iter().map(String::as_str));
    let mut built = Built::default();
    built.build(&args)?;
    Ok(built)
}

fn dist() -> Result<PathBuf> {
    let prefix = build::target_folder()?.join("dist");
    tree::lay_out(&release()?, &PLUGINS, &prefix)?;
    Ok(prefix)
}

fn demo() -> Result {
    let nn = dist()?.join("bin/nn");
    for args in [&["list"][..], &["train", "--backend", "cpu"]] {
        println!("\n$ {} {}", nn.display(), args.join(" "));
        run(Command::new(&nn).args(args))?;
    }
    Ok(())
}

fn install(prefix: &str) -> Result {
    let prefix = match Path::new(prefix).strip_prefix("~") {
        Ok(rest) => env::home_dir().ok_or("there is no home folder: give --prefix DIR")?.join(rest),
        Err(_) => std::path::absolute(prefix).map_err(|error| format!("bad prefix: {error}"))?,
    };
    tree::lay_out(&release()?, &PLUGINS, &prefix)?;
    println!("Installed nn in {}", prefix.display());
    for (variable, folder) in [("PATH", "bin"), ("PKG_CONFIG_PATH", "lib/pkgconfig")] {
        let folder = prefix.join(folder);
        if !env::split_paths(&env::var_os(variable).unwrap_or_default()).any(|at| at == folder) {
            println!("Add {} to {variable}.", folder.display());
        }
    }
    Ok(())
}

/// Builds with the tests' own features, so that nothing is compiled twice.
fn build_for_tests() -> Result<Built> {
    let mut built = Built::default();
    built.build(&["--workspace", "--lib", "--bins", "--tests", "--examples"])?;
    Ok(built)
}

fn package() -> Result<PathBuf> {
    python::lay_out(&build_for_tests()?)
}

fn test(args: &[&str], with_torch: bool) -> Result {
    // Installing mostly waits for the network and the disk, and the build needs none of it.
    let (missing, built) = thread::scope(|scope| {
        let building = scope.spawn(build_for_tests);
        (needs::install(), building.join().unwrap_or_else(|panic| resume_unwind(panic)))
    });
    let notices = missing.iter().map(|need| need.skip_notice()).collect::<Vec<_>>().join("\n");
    if needs::is_ci() && !missing.is_empty() {
        return Err(format!("with CI=true a skip is a failure, and this would have\n{notices}"));
    }
    let built = built?;
    let prebuilt = serde_json::to_string(&built.0).map_err(|error| error.to_string())?;
    let mut cargo = build::cargo();
    cargo.args(["test", "--workspace", "--no-fail-fast"]).args(args).env(build::PREBUILT, prebuilt);
    needs::quiet_mesa(&mut cargo)?;
    let mut results = vec![run(&mut cargo)];
    if args.is_empty() && !missing.contains(&Need::PYTHON) {
        results.push(python::lay_out(&built).and_then(|site| python::test(&site, &[])));
    }
    if with_torch {
        results.push(python::lay_out(&built).and_then(|site| python::test_torch(&site, &[])));
    }
    if !missing.is_empty() {
        eprintln!("{notices}");
    }
    let failures: Vec<String> = results.into_iter().filter_map(Result::err).collect();
    if failures.is_empty() { Ok(()) } else { Err(failures.join("\n")) }
}
