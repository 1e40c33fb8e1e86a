//! A short trial of what a driver claims to do, at a device's first open in a process.
//!
//! Before Vulkan 1.3 a driver need not fill its subgroups, and one that does not gives wrong sums
//! in silence. So each optional feature is used only once it has given the right answer.

use crate::plan::{Contraction, Epilogue, Fold, Limits, Place, Plan, Tensor, Tile, Tiles, Walk};
use crate::runtime::Runtime;
use crate::shader::Programs;
use nn_plugin_api::sdk::{Error, Level, Result, log};
use nn_plugin_api::{DType, Layout, Op, abi};
use std::sync::{Mutex, PoisonError};

/// Each device that has passed, with the limits that it claimed and those that held.
static PASSED: Mutex<Vec<(wgpu::AdapterInfo, Limits, Limits)>> = Mutex::new(Vec::new());

/// Takes from a runtime's limits the features that do not work.
pub fn settle_limits(runtime: &mut Runtime, info: &wgpu::AdapterInfo) -> Result<()> {
    let claimed = runtime.limits;
    let mut passed = PASSED.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(known) = passed.iter().find(|known| (&known.0, known.1) == (info, claimed)) {
        runtime.limits = known.2;
        return Ok(());
    }
    let mut held = working_limits(claimed, |limits| adds_up(runtime, limits)).map_err(|why| {
        let remedy = "Update its driver, or use cpu";
        Error::unsupported(format!("{} failed its self-test: {why}. {remedy}", info.name))
    })?;
    let warn =
        |what: &str| log(Level::Warn, &format!("{} failed its self-test of {what}", info.name));
    if held.subgroups != claimed.subgroups {
        warn("subgroups, and goes without them");
    }
    let mut works = |dtype| {
        let failure = multiplies(runtime, held, dtype).err();
        failure
            .map(|why| warn(&format!("cooperative matrices, and goes without them: {why}")))
            .is_none()
    };
    let [halves, floats] = [DType::F16, DType::F32].map(&mut works);
    held.matrices.f16.take_if(|_| !halves);
    held.matrices.f32.take_if(|_| !floats);
    runtime.limits = held;
    passed.push((info.clone(), claimed, held));
    Ok(())
}

/// The first limits under which a trial passes, as features are given up one by one.
fn working_limits(claimed: Limits, mut trial: impl FnMut(Limits) -> Result<()>) -> Result<Limits> {
    let no_subgroups = Limits { subgroups: false, matrices: Default::default(), ..claimed };
    let by_hand = |limits| Limits { unpacks_halves: false, ..limits };
    for limits in [claimed, no_subgroups, by_hand(claimed)] {
        match trial(limits) {
            Err(error) if error.status() == abi::NN_INTERNAL => {}
            result => return result.map(|()| limits),
        }
    }
    trial(by_hand(no_subgroups)).map(|()| by_hand(no_subgroups))
}

/// Runs a plan that has one input and one output, and compares the output.
fn compare(runtime: &mut Runtime, plan: Plan, input: &[u8], wanted: &[f32]) -> Result<()> {
    let sizes = [input.len(), size_of_val(wanted)].into_iter().chain(plan.scratch);
    let buffers = sizes.map(|bytes| runtime.alloc(bytes as u64)).collect::<Result<Vec<_>>>()?;
    runtime.write(&buffers[0], 0, input)?;
    runtime.run_once(Op::Sum, plan.launches, &|place| match place {
        Place::Scratch(index) => Ok(&buffers[2 + index]),
        _ => Ok(&buffers[usize::from(place == Place::Output(0))]),
    })?;
    let mut got = vec![0.0; wanted.len()];
    runtime.read(&buffers[1], 0, bytemuck::cast_slice_mut(&mut got))?;
    match got.iter().zip(wanted).find(|(got, wanted)| got != wanted) {
        Some((got, wanted)) => Err(Error::internal(format!("it gave {got} for a sum of {wanted}"))),
        None => Ok(()),
    }
}

fn tensor(place: Place, dtype: DType, shape: &[usize]) -> Result<Tensor> {
    let layout = Layout::contiguous(shape).ok_or_else(|| Error::internal("a bad shape"))?;
    Ok(Tensor::new(place, dtype, layout))
}

/// A sum across a whole workgroup, of the halves whose bits are 0 to 2047: the subnormal ones and
/// those of the first exponent. Each is its bits times 2^-24, so the sum is exact.
fn adds_up(runtime: &mut Runtime, limits: Limits) -> Result<()> {
    let halves: Vec<u16> = (0..2048).collect();
    let (tiles, programs) = (Tiles::default(), Programs::default());
    let mut plan = Plan::new(limits, &tiles, &programs);
    let mut walk = Walk::new("self-test", &[halves.len()])?;
    walk.read("x", tensor(Place::Input(0), DType::F16, &[halves.len()])?)?;
    walk.write("y", tensor(Place::Output(0), DType::F32, &[1])?)?;
    Fold::sums(1, "a.v0 = x;").finish("y = a.v0 * 0x1p24f;").plan(&mut plan, walk, &[0])?;
    let sum = halves.iter().map(|&bits| f32::from(bits)).sum();
    compare(runtime, plan, bytemuck::cast_slice(&halves), &[sum])
}

/// A product on the cooperative matrices of a dtype, if there are any. It moves the columns of a
/// matrix whose elements need all their bits, so it fails where factors are rounded.
fn multiplies(runtime: &mut Runtime, limits: Limits, dtype: DType) -> Result<()> {
    const SIDE: usize = 64;
    let Some(tile) = Tile::ALL.into_iter().find(|tile| tile.is_cooperative) else { return Ok(()) };
    if limits.matrices.side(dtype).is_none() {
        return Ok(());
    }
    let unit = if dtype == DType::F16 { 2_f64.powi(-10) } else { 2_f64.powi(-23) };
    let left = |row: usize, step: usize| 1.0 + ((SIDE * row + step) % 1021) as f64 * unit;
    let right = |step: usize, column: usize| f64::from(step == (column + 1) % SIDE);
    let places = (0..SIDE * SIDE).map(|n| (n / SIDE, n % SIDE));
    let values =
        places.clone().map(|(i, j)| left(i, j)).chain(places.clone().map(|(i, j)| right(i, j)));
    let bits = values.filter_map(|value| nn_plugin_api::Scalar::Float(value).to_bits(dtype));
    let input: Vec<u8> =
        bits.flat_map(|bits| bits.to_le_bytes().into_iter().take(dtype.size())).collect();
    let wanted: Vec<f32> = places.map(|(i, j)| left(i, (j + 1) % SIDE) as f32).collect();

    let (tiles, programs) = (Tiles { forced: Some(tile), ..Tiles::default() }, Programs::default());
    let mut plan = Plan::new(limits, &tiles, &programs);
    let factors = tensor(Place::Input(0), dtype, &[2, 1, SIDE, SIDE])?;
    let y = tensor(Place::Output(0), DType::F32, &[1, 1, SIDE, SIDE])?;
    let [a, b] = [factors.slice(0, 0, 1)?, factors.slice(0, 1, 1)?];
    Contraction::of_matrices(a, b, Epilogue::plain(y))?.tiled(&mut plan)?;
    compare(runtime, plan, &input, &wanted)
}
