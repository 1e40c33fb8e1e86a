//! Prints a plugin's manifest, as `nn manifest` does. It spares a wheel's build that whole program.

fn main() -> nn_host::Result<()> {
    let library = std::env::args_os().nth(1).unwrap_or_default();
    print!("{}", nn_host::discovery::Manifest::of_library(library)?);
    Ok(())
}
