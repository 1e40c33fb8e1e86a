//! A short trial of what a driver claims to do, at a device's first open in a process.
//!
//! Before Vulkan 1.3 a driver need not fill its subgroups, and one that does not gives wrong sums
//! in silence. So each optional feature is used only once it has given the right answer.

use crate::options::Options;
use crate::plan::{
    Contraction, Epilogue, Fold, Launch, Limits, Place, Plan, Tensor, Tile, Tiles, Walk,
};
use crate::runtime::Runtime;
use crate::shader::Programs;
use nn_plugin_api::sdk::{Error, Level, Result, log};
use nn_plugin_api::{DType, Layout, Op, Scalar, abi};
use std::sync::{Mutex, PoisonError};

/// Each device that has passed, with the limits that it claimed and those that held.
static PASSED: Mutex<Vec<(wgpu::AdapterInfo, Limits, Limits)>> = Mutex::new(Vec::new());

/// Opens a device, with only the features that work.
pub fn open(adapter: &wgpu::Adapter, options: &Options) -> Result<Runtime> {
    let mut runtime = Runtime::open(adapter, options)?;
    let (info, claimed) = (adapter.get_info(), runtime.limits);
    let mut passed = PASSED.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(known) = passed.iter().find(|known| (&known.0, known.1) == (&info, claimed)) {
        runtime.limits = known.2;
        return Ok(runtime);
    }
    let held = working_limits(&info.name, claimed, |trial| {
        let Err(why) = trial.run(&mut runtime) else { return Ok(None) };
        if why.status() == abi::NN_OUT_OF_MEMORY {
            return Err(why);
        }
        // It may have lost the device.
        runtime = Runtime::open(adapter, options).map_err(|_| refusal(&info.name, &why))?;
        Ok(Some(why))
    })?;
    runtime.limits = held;
    passed.push((info, claimed, held));
    Ok(runtime)
}

fn refusal(name: &str, why: &Error) -> Error {
    Error::unsupported(format!("{name} failed its self-test: {why}. Update its driver, or use cpu"))
}

/// Gives up features one by one, until the trials pass. `failure` runs one, and tells how it failed.
fn working_limits(
    name: &str,
    claimed: Limits,
    mut failure: impl FnMut(Trial) -> Result<Option<Error>>,
) -> Result<Limits> {
    let warn = |what: &str, why: &Error| {
        log(Level::Warn, &format!("{name} goes without {what}, since its self-test failed: {why}"));
    };
    let no_subgroups = Limits { subgroups: false, matrices: Default::default(), ..claimed };
    let by_hand = |limits| Limits { unpacks_halves: false, ..limits };
    let mut fewer = [no_subgroups, by_hand(claimed), by_hand(no_subgroups)].into_iter();
    let (mut held, mut first) = (claimed, None);
    while let Some(why) = failure(Trial::sum(held)?)? {
        held = fewer.next().ok_or_else(|| refusal(name, &why))?;
        first.get_or_insert(why);
    }
    if let Some(why) = first {
        warn(
            if held.subgroups == claimed.subgroups {
                "its conversion of halves"
            } else {
                "subgroups"
            },
            &why,
        );
    }
    let mut sides = [(DType::F16, held.matrices.f16), (DType::F32, held.matrices.f32)];
    for (dtype, side) in sides.iter_mut().filter(|(_, side)| side.is_some()) {
        // The option `binding_bytes` can leave too little room to try them.
        let failed = Trial::product(held, *dtype).map_or_else(|why| Ok(Some(why)), &mut failure)?;
        if let Some(why) = failed {
            warn(&format!("cooperative matrices of {dtype}"), &why);
            *side = None;
        }
    }
    [held.matrices.f16, held.matrices.f32] = sides.map(|(_, side)| side);
    Ok(held)
}

/// A plan that has one input and one output, and what that output must be.
struct Trial {
    launches: Vec<Launch>,
    scratch: Vec<usize>,
    input: Vec<u8>,
    wanted: Vec<f32>,
}

fn tensor(place: Place, dtype: DType, shape: &[usize]) -> Result<Tensor> {
    let layout = Layout::contiguous(shape).ok_or_else(|| Error::internal("a bad shape"))?;
    Ok(Tensor::new(place, dtype, layout))
}

impl Trial {
    /// A sum across a whole workgroup, of the halves whose bits are 0 to 2047: the subnormal ones and
    /// those of the first exponent. Each is its bits times 2^-24, so the sum is exact.
    fn sum(limits: Limits) -> Result<Self> {
        let halves: Vec<u16> = (0..2048).collect();
        let (tiles, programs) = (Tiles::default(), Programs::default());
        let mut plan = Plan::new(limits, &tiles, &programs);
        let mut walk = Walk::new("self-test", &[halves.len()])?;
        walk.read("x", tensor(Place::Input(0), DType::F16, &[halves.len()])?)?;
        walk.write("y", tensor(Place::Output(0), DType::F32, &[1])?)?;
        Fold::sums(1, "a.v0 = x;").finish("y = a.v0 * 0x1p24f;").plan(&mut plan, walk, &[0])?;
        let wanted = vec![halves.iter().map(|&bits| f32::from(bits)).sum()];
        let input = bytemuck::cast_slice(&halves).into();
        Ok(Self { launches: plan.launches, scratch: plan.scratch, input, wanted })
    }

    /// A product on the cooperative matrices of a dtype. It moves the columns of a matrix whose
    /// elements need all their bits, so it fails where factors are rounded.
    fn product(limits: Limits, dtype: DType) -> Result<Self> {
        const SIDE: usize = 64;
        let unit = if dtype == DType::F16 { 2_f64.powi(-10) } else { 2_f64.powi(-23) };
        let left = |(row, step): (usize, usize)| 1.0 + ((SIDE * row + step) % 1021) as f64 * unit;
        let right = |(step, column): (usize, usize)| f64::from(step == (column + 1) % SIDE);
        let places = (0..SIDE * SIDE).map(|n| (n / SIDE, n % SIDE));
        let values = places.clone().map(left).chain(places.clone().map(right));
        let bits = values.filter_map(|value| Scalar::Float(value).to_bits(dtype));
        let input =
            bits.flat_map(|bits| bits.to_le_bytes().into_iter().take(dtype.size())).collect();
        let wanted = places.map(|(row, column)| left((row, (column + 1) % SIDE)) as f32).collect();

        let forced = Tile::ALL.into_iter().find(|tile| tile.is_cooperative);
        let (tiles, programs) = (Tiles { forced, ..Tiles::default() }, Programs::default());
        let mut plan = Plan::new(limits, &tiles, &programs);
        let factors = tensor(Place::Input(0), dtype, &[2, 1, SIDE, SIDE])?;
        let y = tensor(Place::Output(0), DType::F32, &[1, 1, SIDE, SIDE])?;
        let [a, b] = [factors.slice(0, 0, 1)?, factors.slice(0, 1, 1)?];
        Contraction::of_matrices(a, b, Epilogue::plain(y))?.tiled(&mut plan)?;
        Ok(Self { launches: plan.launches, scratch: plan.scratch, input, wanted })
    }

    fn run(self, runtime: &mut Runtime) -> Result<()> {
        let Self { launches, scratch, input, wanted } = self;
        let sizes = [input.len(), size_of_val(&*wanted)].into_iter().chain(scratch);
        let buffers = sizes.map(|bytes| runtime.alloc(bytes as u64)).collect::<Result<Vec<_>>>()?;
        runtime.write(&buffers[0], 0, &input)?;
        runtime.run_once(Op::Sum, launches, &|place| match place {
            Place::Scratch(index) => Ok(&buffers[2 + index]),
            _ => Ok(&buffers[usize::from(place == Place::Output(0))]),
        })?;
        let mut got = vec![0.0; wanted.len()];
        runtime.read(&buffers[1], 0, bytemuck::cast_slice_mut(&mut got))?;
        match got.into_iter().zip(wanted).find(|(got, wanted)| got != wanted) {
            Some((got, wanted)) => {
                Err(Error::internal(format!("it gave {got} for a sum of {wanted}")))
            }
            None => Ok(()),
        }
    }
}

#[cfg(test)]
#[path = "../tests/gpu/metal.rs"]
mod metal;

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::Matrices;

    const APPLE: Limits = Limits {
        binding_bytes: 1 << 30,
        bindings: 30,
        shared_bytes: 32 << 10,
        subgroups: true,
        unpacks_halves: true,
        matrices: Matrices { f16: Some(8), f32: Some(8), subgroup: 32 },
        emulated: false,
    };

    /// The limits that hold on a device which fails every shader that has this word.
    fn held_without(word: &str) -> Result<Limits> {
        working_limits("it", APPLE, |trial| {
            let fails = trial.launches.iter().any(|launch| launch.shader.source().contains(word));
            Ok(fails.then(|| Error::internal("a wrong sum")))
        })
    }

    #[test]
    fn only_what_fails_is_given_up() {
        let sides = |f16, f32| Limits { matrices: Matrices { f16, f32, subgroup: 32 }, ..APPLE };
        let no_matrices = Limits { matrices: Matrices::default(), ..APPLE };
        assert_eq!(held_without("nothing"), Ok(APPLE));
        assert_eq!(held_without("coopLoad"), Ok(sides(None, None)));
        assert_eq!(held_without("8x8<f32, A>"), Ok(sides(Some(8), None)));
        assert_eq!(held_without("subgroupShuffle"), Ok(Limits { subgroups: false, ..no_matrices }));
        assert_eq!(held_without("unpack2x16"), Ok(Limits { unpacks_halves: false, ..APPLE }));
        let cramped = Limits { binding_bytes: 4096, ..APPLE };
        assert_eq!(working_limits("it", cramped, |_| Ok(None)).map(|it| it.matrices.f16), Ok(None));
        let refusal = held_without("main").unwrap_err().to_string();
        assert!(refusal.contains("failed its self-test: a wrong sum"), "{refusal}");
    }

    /// No lavapipe has matrices of f32.
    #[test]
    fn cooperative_products_translate_to_metal() {
        for dtype in [DType::F16, DType::F32] {
            let source = Trial::product(APPLE, dtype).unwrap().launches[0].shader.source();
            assert!(metal::translate(&source).unwrap().contains("simdgroup_multiply_accumulate"));
        }
    }
}
