//! `cargo xtask`: the project's own commands.

use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use xtask::build::{self, Built, PLUGINS};
use xtask::{Result, needs, run, tree};

const USAGE: &str = "\
Usage: cargo xtask COMMAND

  demo                    build everything, list the backends, and train through a loaded plugin
  test [ARGS...]          set up what the tests need and run them all; ARGS go to `cargo test`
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
        ["test", ref rest @ ..] => test(rest),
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

fn test(args: &[&str]) -> Result {
    let missing = needs::install();
    let notices = missing.iter().map(|need| need.skip_notice()).collect::<Vec<_>>().join("\n");
    if needs::is_ci() && !missing.is_empty() {
        return Err(format!("with CI=true a skip is a failure, and this would have\n{notices}"));
    }
    // With the tests' own features, so that nothing is compiled twice.
    let mut built = Built::default();
    built.build(&["--workspace", "--lib", "--bins", "--tests", "--examples"])?;
    let built = serde_json::to_string(&built.0).map_err(|error| error.to_string())?;
    let mut cargo = build::cargo();
    cargo.args(["test", "--workspace", "--no-fail-fast"]).args(args).env(build::PREBUILT, built);
    // Without it, Mesa prints an error for each of the thousands of instances that the tests make.
    if env::var_os("XDG_RUNTIME_DIR").is_none() {
        cargo.env("XDG_RUNTIME_DIR", build::target_folder()?);
    }
    let result = run(&mut cargo);
    if !missing.is_empty() {
        eprintln!("{notices}");
    }
    result
}
