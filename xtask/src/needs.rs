//! The system's tools and data that some tests need, and how to get them.

use crate::{build, run};
use std::path::Path;
use std::process::{Command, Stdio};

/// Where Debian's dataset-fashion-mnist puts its IDX files.
pub const FASHION_MNIST: &str = "/usr/share/datasets/fashion-mnist";

/// Something that a test needs from the system.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Need {
    /// What it is.
    pub what: &'static str,
    /// The Debian packages that give it.
    pub packages: &'static str,
    /// A shell command that succeeds where it is present.
    probe: &'static str,
    /// Whether its tests are meant for Linux alone.
    linux_only: bool,
}

const fn anywhere(what: &'static str, packages: &'static str, probe: &'static str) -> Need {
    Need { what, packages, probe, linux_only: false }
}

const fn on_linux(what: &'static str, packages: &'static str, probe: &'static str) -> Need {
    Need { linux_only: true, ..anywhere(what, packages, probe) }
}

impl Need {
    /// `cc` and `c++`.
    pub const COMPILERS: Self =
        anywhere("C and C++ compilers", "build-essential", "cc --version && c++ --version");
    /// `pkg-config`.
    pub const PKG_CONFIG: Self = anywhere("pkg-config", "pkg-config", "pkg-config --version");
    /// A Vulkan loader and the software driver lavapipe.
    pub const VULKAN: Self = on_linux(
        "a Vulkan driver",
        "mesa-vulkan-drivers libvulkan1",
        "ls /usr/share/vulkan/icd.d/lvp_icd*.json && /sbin/ldconfig -p | grep libvulkan.so.1",
    );
    /// `vulkan_core.h`, for the library that makes lavapipe compute as a card does.
    pub const VULKAN_HEADERS: Self =
        on_linux("Vulkan's headers", "libvulkan-dev", "ls /usr/include/vulkan/vulkan_core.h");
    /// `valgrind`.
    pub const VALGRIND: Self = on_linux("valgrind", "valgrind", "valgrind --version");
    /// `cblas.h` and OpenBLAS.
    pub const CBLAS: Self = on_linux("OpenBLAS", "libopenblas-dev", "pkg-config --exists openblas");
    /// `perl` with FFI::Platypus.
    pub const PERL: Self =
        on_linux("Perl's FFI::Platypus", "libffi-platypus-perl", "perl -MFFI::Platypus -e1");
    /// `qemu-x86_64` and `qemu-aarch64`, which stand in for other processors.
    pub const QEMU: Self = on_linux("qemu-user", "qemu-user", "qemu-x86_64 --version");
    /// The files in [`FASHION_MNIST`].
    pub const FASHION_MNIST: Self = on_linux(
        "Fashion-MNIST",
        "dataset-fashion-mnist",
        "ls /usr/share/datasets/fashion-mnist/train-images*",
    );
    /// A `python3` that can make a virtual environment for the package.
    pub const PYTHON: Self = anywhere(
        "Python 3.10 or later",
        "python3-venv",
        "python3 -c 'import ensurepip, sys, venv; assert sys.version_info >= (3, 10)'",
    );
    /// Open MPI's launcher and library.
    pub const MPI: Self = on_linux("Open MPI", "openmpi-bin", "mpirun --version | grep 'Open MPI'");

    /// Everything.
    pub const ALL: [Self; 11] = [
        Self::COMPILERS,
        Self::PKG_CONFIG,
        Self::VULKAN,
        Self::VULKAN_HEADERS,
        Self::VALGRIND,
        Self::CBLAS,
        Self::PERL,
        Self::QEMU,
        Self::FASHION_MNIST,
        Self::PYTHON,
        Self::MPI,
    ];

    /// Whether its tests are meant for this platform.
    pub fn applies(self) -> bool {
        !self.linux_only || cfg!(target_os = "linux")
    }

    /// Whether this machine has it.
    pub fn is_present(self) -> bool {
        succeeds("sh", &["-c", self.probe])
    }

    /// What a user is told where it is missing.
    pub fn skip_notice(self) -> String {
        let Self { what, packages, .. } = self;
        format!("skipped the tests that need {what}. On Debian: sudo apt-get install {packages}")
    }
}

/// Whether a skipped test is a failure.
pub fn is_ci() -> bool {
    std::env::var("CI").is_ok_and(|value| value == "1" || value.eq_ignore_ascii_case("true"))
}

fn succeeds(program: impl AsRef<Path>, args: &[&str]) -> bool {
    let mut command = Command::new(program.as_ref());
    command.args(args).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    command.status().is_ok_and(|status| status.success())
}

/// Gives a command a runtime folder. Without one, Mesa prints an error for each of the thousands of
/// instances that the tests make.
///
/// # Errors
/// Cargo cannot read the workspace.
pub fn quiet_mesa(command: &mut Command) -> crate::Result {
    if std::env::var_os("XDG_RUNTIME_DIR").is_none() {
        command.env("XDG_RUNTIME_DIR", build::target_folder()?);
    }
    Ok(())
}

/// Installs what is missing, as far as that takes no password, and gives what still is.
pub fn install() -> Vec<Need> {
    let mut missing: Vec<_> = Need::ALL.into_iter().filter(|need| need.applies()).collect();
    missing.retain(|need| !need.is_present());
    apt_install(&missing.iter().map(|need| need.packages).collect::<Vec<_>>());
    missing.retain(|need| !need.is_present());
    missing
}

fn apt_install(groups: &[&str]) {
    if groups.is_empty() || !succeeds("apt-get", &["--version"]) {
        return;
    }
    let runner: &[&str] = if succeeds("sh", &["-c", "[ \"$(id -u)\" = 0 ]"]) {
        &["env"]
    } else if succeeds("sudo", &["-n", "true"]) {
        &["sudo", "-n", "env"]
    } else {
        return;
    };
    let apt = |args: &str| {
        let mut apt = Command::new(runner[0]);
        apt.args(&runner[1..]).args(["DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"]);
        warn(run(apt.args(args.split(' ')).stdin(Stdio::null())));
    };
    eprintln!("Installing for the tests: {}", groups.join(" "));
    apt("update");
    // One at a time, so that a package which this system lacks does not hold up the rest.
    for packages in groups {
        apt(&format!("install -y --no-install-recommends {packages}"));
    }
}

fn warn(result: crate::Result) {
    if let Err(error) = result {
        eprintln!("warning: {error}");
    }
}
