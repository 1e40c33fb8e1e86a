//! Times the tiles on the first product of each class, and remembers the fastest.

use super::queue::MOST_COMMANDS;
use super::timing::Clock;
use super::{Buffer, KeptLaunch, Resolve, Runtime};
use crate::options::Options;
use crate::plan::{Class, Launch, Limits, Place, Tile, Tiles};
use nn_plugin_api::Op;
use nn_plugin_api::sdk::{Level, Result, log};
use rustc_hash::{FxHashMap, FxHasher};
use std::hash::{Hash, Hasher};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

/// The first line of a cache file. Its number changes whenever old choices would mislead.
const HEADER: &str = "nn gpu tiles 2";
/// No further tile is tried for a class once its runs have taken this long. Compiling is apart.
const BUDGET: Duration = Duration::from_millis(250);
/// How long a class's first tile runs untimed, so that an idle device has raised its clock.
const WARM_UP: Duration = Duration::from_millis(30);
/// A tile is timed over enough runs to last about this long.
const SAMPLE: Duration = Duration::from_millis(4);
const MOST_RUNS: u32 = 32;

pub struct Tuner {
    pub tiles: Tiles,
    enabled: bool,
    file: Option<PathBuf>,
    /// How many classes this context has timed.
    pub tunings: u64,
}

impl Tuner {
    pub fn new(info: &wgpu::AdapterInfo, limits: Limits, options: &Options) -> Self {
        let emulated = info.device_type == wgpu::DeviceType::Cpu;
        let enabled = options.tile.is_none() && options.tune.unwrap_or(!emulated);
        let mut hasher = FxHasher::default();
        (&info.name, info.vendor, info.device, &info.driver, &info.driver_info).hash(&mut hasher);
        (env!("CARGO_PKG_VERSION"), options.baseline, options.checks, limits.matrices)
            .hash(&mut hasher);
        let name = format!("gpu-{:016x}.txt", hasher.finish());
        let file = options.cache.as_ref().filter(|_| enabled).map(|folder| folder.join(name));
        let tuned = file.as_deref().map(load).unwrap_or_default();
        Self { tiles: Tiles { forced: options.tile, tuned }, enabled, file, tunings: 0 }
    }

    /// The class of a launch, if that is still to be timed.
    pub fn untuned(&self, launch: &Launch) -> Option<Class> {
        launch.class.filter(|class| self.enabled && !self.tiles.tuned.contains_key(class))
    }

    /// Tunes each new class among a call's launches, and says whether there was one. The trials
    /// read the call's own inputs, and write to buffers of their own.
    pub fn tune(
        &mut self,
        runtime: &mut Runtime,
        op: Op,
        launches: &[Launch],
        replan: &dyn Fn(&Tiles) -> Result<Vec<Launch>>,
        buffer: &Resolve,
    ) -> Result<bool> {
        let before = self.tunings;
        for (index, launch) in launches.iter().enumerate() {
            let Some(class) = self.untuned(launch) else { continue };
            // With no room for a trial, the untuned choice serves.
            let Ok(outputs) = stand_ins(runtime, launch, buffer) else { continue };
            let redirected = |place: Place| outputs.get(&place).map_or_else(|| buffer(place), Ok);
            // The untuned choice goes first, in case the budget allows only one.
            let mut tiles: Vec<Tile> = class.tiles().collect();
            tiles.sort_by_key(|tile| {
                (tile.label != launch.shader.label, !tile.is_cooperative, usize::MAX - tile.rows)
            });
            // All are compiled first, or the device would cool between them. One that its driver
            // refuses is left out.
            let mut trials = Vec::new();
            for tile in tiles {
                let trial =
                    replan(&Tiles { forced: Some(tile), ..Tiles::default() })?.swap_remove(index);
                trials.extend(
                    runtime.keep_for(op, vec![trial], &redirected).map(|kept| (tile, kept)),
                );
            }
            let mut times = Vec::new();
            let mut spent = Duration::ZERO;
            for (tile, (mut kept, table)) in trials {
                let warm_up = if times.is_empty() { WARM_UP } else { Duration::ZERO };
                let (each, all) = runtime.time(&mut kept, &table, warm_up)?;
                times.push((each, tile));
                spent += all;
                if spent > BUDGET {
                    break;
                }
            }
            if let Some(&(time, tile)) = times.iter().min_by_key(|(time, _)| *time) {
                log(Level::Info, &format!("{op}: class {class} takes {} ({time:?})", tile.label));
                self.tiles.tuned.insert(class, tile);
                self.tunings += 1;
            }
        }
        if let Some(file) = self.file.as_ref().filter(|_| self.tunings > before)
            && let Err(why) = save(file, &self.tiles.tuned)
        {
            log(Level::Info, &format!("the tuned tiles are not kept in {}: {why}", file.display()));
        }
        Ok(self.tunings > before)
    }
}

/// A new buffer for each of the call's outputs that a launch binds.
fn stand_ins(
    runtime: &mut Runtime,
    launch: &Launch,
    buffer: &Resolve,
) -> Result<FxHashMap<Place, Buffer>> {
    let outputs = launch.windows.iter().filter(|window| matches!(window.0, Place::Output(_)));
    outputs.map(|&(place, _)| Ok((place, runtime.alloc(buffer(place)?.raw.size())?))).collect()
}

impl Runtime {
    /// The time of one run of a launch, and of all the runs that it took to tell.
    fn time(
        &mut self,
        launch: &mut [KeptLaunch],
        table: &[&Buffer],
        warm_up: Duration,
    ) -> Result<(Duration, Duration)> {
        self.queue.finish()?;
        // Trials are not the caller's work, so they are neither counted nor profiled.
        let dispatches = self.queue.dispatches;
        let has_timestamps = self.device.features().contains(wgpu::Features::TIMESTAMP_QUERY);
        let own = has_timestamps.then(|| Clock::new(&self.device, MOST_COMMANDS));
        let own = own.filter(|_| self.health.check().is_ok());
        let callers = std::mem::replace(&mut self.queue.clock, own);
        let mut sample = || {
            // The first run also pays for what a driver compiles late, and for zeroing the buffers.
            self.time_runs(launch, table, 1)?;
            let start = Instant::now();
            let once = self.time_runs(launch, table, 1)?;
            let count = (SAMPLE.div_duration_f64(once) as u32).clamp(1, MOST_RUNS);
            while start.elapsed() < warm_up {
                self.time_runs(launch, table, count)?;
            }
            let each = if count == 1 && warm_up.is_zero() {
                once
            } else {
                self.time_runs(launch, table, count)?
            };
            Ok((each, start.elapsed()))
        };
        let timed = sample();
        (self.queue.dispatches, self.queue.clock) = (dispatches, callers);
        timed
    }

    /// The median of some runs, by the device's timestamps. The host's clock is the second choice,
    /// since it also counts the time to submit.
    fn time_runs(
        &mut self,
        launch: &mut [KeptLaunch],
        table: &[&Buffer],
        count: u32,
    ) -> Result<Duration> {
        let start = Instant::now();
        (0..count).try_for_each(|_| self.run(launch, table))?;
        self.queue.finish()?;
        let timings = self.queue.clock.iter_mut().flat_map(|clock| clock.timings.drain(..));
        let parts: Vec<u64> = timings.map(|timing| timing.length).collect();
        // A long launch is several dispatches. A device can fail to time one.
        let runs = parts.chunks((parts.len() / count as usize).max(1));
        let mut lengths: Vec<u64> =
            runs.filter(|run| !run.contains(&0)).map(|run| run.iter().sum()).collect();
        lengths.sort_unstable();
        let median = lengths.get(lengths.len() / 2);
        Ok(median.map_or(start.elapsed() / count, |&nanoseconds| Duration::from_nanos(nanoseconds)))
    }
}

/// The choices in a cache file. Whatever cannot be read is left out.
fn load(file: &Path) -> FxHashMap<Class, Tile> {
    let text = std::fs::read_to_string(file).unwrap_or_default();
    let lines =
        text.strip_prefix(HEADER).and_then(|rest| rest.strip_prefix('\n')).unwrap_or_default();
    let pairs = lines.lines().filter_map(|line| line.split_once(' '));
    pairs.filter_map(|(class, tile)| Some((class.parse().ok()?, tile.parse().ok()?))).collect()
}

/// Adds choices to a cache file, which is replaced whole, so that no reader sees half of it.
fn save(file: &Path, tuned: &FxHashMap<Class, Tile>) -> std::io::Result<()> {
    let mut all = load(file);
    all.extend(tuned);
    let mut lines: Vec<String> =
        all.iter().map(|(class, tile)| format!("{class} {}\n", tile.name())).collect();
    lines.sort();
    file.parent().map_or(Ok(()), std::fs::create_dir_all)?;
    let draft =
        file.with_extension(format!("{}-{:?}", std::process::id(), std::thread::current().id()));
    let written = std::fs::write(&draft, format!("{HEADER}\n{}", lines.concat()));
    written
        .and_then(|()| std::fs::rename(&draft, file))
        .inspect_err(|_| drop(std::fs::remove_file(&draft)))
}
