//! Running a test in a process of its own, and what that process holds.

use nn_host::{Backend, Options, Registry, Result};
use nn_test_support::{Need, command, have, plugins, succeed};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;
use std::{env, fs};

/// Tells a child which of its parent's runs it is.
const RUN: &str = "NN_TEST_RUN";
const BEGUN: &str = "the isolated test has begun";

/// The plugin under test.
pub struct Plugin<'a> {
    name: &'a str,
    registry: Registry,
}

impl Plugin<'_> {
    pub fn open(&self) -> Backend {
        let backend = self.open_named(self.name);
        assert!(backend.source().to_string().ends_with(".toml"), "{}", backend.source());
        backend
    }

    pub fn open_named(&self, name: &str) -> Backend {
        let options = Options::new().strict(true).threads(3);
        self.registry.open_with(name, &options).unwrap()
    }
}

/// Runs `body` in each of `runs` new processes, which must all end with status 0. Each is this
/// program, asked for the calling test alone.
pub fn isolated(name: &str, runs: usize, body: impl FnOnce(&Plugin, usize) -> Result<()>) {
    if let Ok(run) = env::var(RUN) {
        println!("{BEGUN}");
        // SAFETY: this only sets a timer, whose signal ends a process that hangs.
        unsafe { libc::alarm(900) };
        let plugin = Plugin { name, registry: Registry::discover() };
        return body(&plugin, run.parse().unwrap()).unwrap();
    }
    if name == "vulkan" && !have(Need::VULKAN) {
        return;
    }
    let (folder, thread) = (plugins(&[name]), std::thread::current());
    for run in 0..runs {
        let mut itself = command(env::current_exe().unwrap());
        itself.args(["--exact", "--nocapture", thread.name().unwrap()]);
        itself.env("NN_PLUGIN_PATH", folder.path()).env("NN_PLUGIN_DEFAULTS", "0");
        itself.env(RUN, run.to_string());
        // The bounds on memory are lavapipe's, and other drivers have leaks of their own.
        itself.env("VK_LOADER_DRIVERS_SELECT", "*lvp*");
        // malloc counts a thread's cache of freed chunks as lent, and that fills by chance.
        itself.env("GLIBC_TUNABLES", "glibc.malloc.tcache_count=0");
        // Mesa's cache would hide the compiler from all but the first run on a machine.
        itself.env("MESA_SHADER_CACHE_DIR", folder.path().join(format!("cache{}", run / 2)));
        let output = succeed(&mut itself);
        assert!(output.contains(BEGUN), "{output}");
    }
}

/// Runs `body` in a fork of this process, and gives its wait status.
pub fn in_fork(body: impl FnOnce()) -> i32 {
    let mut status = -1;
    // SAFETY: no other test runs in this process. The child leaves with `_exit`, or by its alarm
    // if it hangs, and the parent waits for it.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::alarm(300);
            libc::_exit(catch_unwind(AssertUnwindSafe(body)).is_err().into());
        }
        assert_eq!(libc::waitpid(child, &mut status, 0), child);
    }
    status
}

/// What this process holds, with its plugins and their drivers.
#[derive(Clone, Copy, Debug)]
pub struct Usage {
    resident: usize,
    /// The bytes that malloc has lent. They show a leak that is too small for `resident`.
    heap: usize,
    pub threads: usize,
    pub descriptors: usize,
}

impl Usage {
    pub fn now() -> Self {
        let count = |folder| fs::read_dir(folder).unwrap().count();
        let status = fs::read_to_string("/proc/self/status").unwrap();
        let resident = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).unwrap();
        // SAFETY: this only reads malloc's books.
        let books = unsafe { libc::mallinfo2() };
        Self {
            resident: resident.trim_end_matches("kB").trim().parse::<usize>().unwrap() << 10,
            heap: books.uordblks + books.hblkhd,
            threads: count("/proc/self/task"),
            descriptors: count("/proc/self/fd"),
        }
    }

    /// The usage with no backend open. The kernel lists a thread for a moment after it is joined.
    pub fn settled() -> Self {
        // The harness has its main thread, and one for the test.
        for _ in (0..200).take_while(|_| Self::now().threads > 2) {
            std::thread::sleep(Duration::from_millis(10));
        }
        Self::now()
    }

    /// Asserts that memory has grown since `warm` by no more than these bytes.
    #[track_caller]
    pub fn assert_level(&self, warm: &Self, resident: usize, heap: usize) {
        let is_level = self.resident <= warm.resident + resident && self.heap <= warm.heap + heap;
        assert!(is_level, "{warm:?} has grown to {self:?}");
    }
}
