//! How many threads are worth running.

/// The physical cores that this process may use, within its affinity and its quota. Two threads on
/// one core only share its arithmetic units.
pub fn cores() -> usize {
    let allowed = std::thread::available_parallelism().map_or(1, usize::from);
    physical().map_or(allowed, |cores| cores.clamp(1, allowed))
}

#[cfg(target_os = "linux")]
fn physical() -> Option<usize> {
    let status = std::fs::read_to_string("/proc/thread-self/status").ok()?;
    let allowed = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:"))?;
    count_cores(allowed, |cpu| {
        let path = format!("/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list");
        std::fs::read_to_string(path).ok()
    })
}

/// How many cores a list of processors such as `0-3,8` lies on. `siblings` names a processor's
/// core, unless it is offline.
#[cfg(any(target_os = "linux", test))]
fn count_cores(list: &str, siblings: impl Fn(usize) -> Option<String>) -> Option<usize> {
    let mut cores = std::collections::BTreeSet::new();
    for run in list.trim().split(',') {
        let (first, last) = run.split_once('-').unwrap_or((run, run));
        cores.extend((first.parse().ok()?..=last.parse().ok()?).filter_map(&siblings));
    }
    (!cores.is_empty()).then_some(cores.len())
}

/// Only the performance cores, since every job would end by waiting for a slower one.
#[cfg(target_os = "macos")]
fn physical() -> Option<usize> {
    [c"hw.perflevel0.physicalcpu", c"hw.physicalcpu"].into_iter().find_map(|name| {
        let mut count: libc::c_int = 0;
        let mut size = size_of_val(&count);
        let place = (&raw mut count).cast();
        // SAFETY: `place` has room for `size` bytes, and no new value is given.
        let status =
            unsafe { libc::sysctlbyname(name.as_ptr(), place, &mut size, std::ptr::null_mut(), 0) };
        usize::try_from(count).ok().filter(|_| status == 0)
    })
}

#[cfg(not(any(target_os = "linux", target_os = "macos")))]
fn physical() -> Option<usize> {
    None
}

#[cfg(test)]
mod tests {
    use super::count_cores;

    #[test]
    fn a_core_counts_once_if_any_of_its_threads_is_allowed() {
        // Four cores of two threads, and then two of one.
        let siblings = |cpu| match cpu {
            0..8 => Some(format!("{},{}\n", cpu % 4, cpu % 4 + 4)),
            8..10 => Some(format!("{cpu}\n")),
            _ => None,
        };
        let lists = ["\t0-63", "0-3", "0,4", "1-2,5,9", "12", "0-x"];
        let expected = [Some(6), Some(4), Some(1), Some(3), None, None];
        assert_eq!(lists.map(|list| count_cores(list, siblings)), expected);
    }
}
