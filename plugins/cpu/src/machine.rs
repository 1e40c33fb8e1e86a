//! What the system says about the processor.

fn read(path: &str) -> Option<String> {
    std::fs::read_to_string(path).ok()
}

/// The value after `key` and a colon, in one of Linux's tables. Only its start is read, since
/// `/proc/cpuinfo` is slow to produce for many cores.
fn entry(path: &str, key: &str) -> Option<String> {
    use std::io::{BufRead, BufReader};
    let lines = BufReader::with_capacity(512, std::fs::File::open(path).ok()?).lines();
    let line = lines.map_while(Result::ok).take(16).find(|line| line.starts_with(key))?;
    Some(line.split_once(':')?.1.trim().to_owned())
}

pub fn name() -> String {
    entry("/proc/cpuinfo", "model name")
        .unwrap_or_else(|| format!("{} processor", std::env::consts::ARCH))
}

pub fn memory() -> Option<u64> {
    Some(entry("/proc/meminfo", "MemTotal")?.strip_suffix(" kB")?.parse::<u64>().ok()? << 10)
}

/// The bytes of second-level cache that one thread can count on.
pub fn cache() -> usize {
    const USUAL: usize = 512 << 10;
    let size = || {
        read("/sys/devices/system/cpu/cpu0/cache/index2/size")?
            .trim()
            .strip_suffix('K')?
            .parse::<usize>()
            .ok()
    };
    size().map_or(USUAL, |kib| (kib << 10).clamp(USUAL / 2, 2 * USUAL))
}
