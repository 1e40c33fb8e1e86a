//! The kit against plugins that pack their weights, each with at most one fault.

use nn_check::{Kit, Reference, Row};
use nn_host::{DType, Op, Registry};
use nn_plugin_api::operands::matmul::{A, B, out};
use nn_plugin_api::params::Conv2d;
use nn_plugin_api::sdk::{Call, Definition, Error, Flags, Open, Packing, Plugin, Result};
use std::cell::Cell;

const NONE: u8 = 0;
/// The last element is left out of the packed form.
const SHORT: u8 = 1;
/// The kernel clears the packed form once it has used it.
const SPOILS_PACKED: u8 = 2;
/// Packing changes the weight.
const SPOILS_WEIGHT: u8 = 3;
/// Packing fails.
const FAILS: u8 = 4;
/// Packing is declined, which is no fault.
const DECLINES: u8 = 5;

const KEY: u64 = 7;

/// Its packed form of matmul's b has the elements in reverse order.
struct Packs<const FAULT: u8>;

fn matmul<const FAULT: u8>(_: &Packs<FAULT>, call: &Call) -> Result<()> {
    let Some(packed) = call.packed(KEY) else { return Reference::run(call) };
    let [_, m, k] = call.input(A)?.dims()?;
    let [_, _, n] = call.input(B)?.dims()?;
    let a = call.read::<f32>(A)?;
    let elements = call.read_bytes(packed)?.as_chunks().0.iter().rev();
    let b = Vec::from_iter(elements.map(|&bytes| f32::from_ne_bytes(bytes)));
    for (at, y) in call.write::<f32>(out::Y)?.iter_mut().enumerate() {
        let term =
            |p| f64::from(a[at / n * k + p]) * f64::from(b[(at / n / m * k + p) * n + at % n]);
        *y = (0..k).map(term).sum::<f64>() as f32;
    }
    if FAULT == SPOILS_PACKED {
        // SAFETY: the operand has these bytes of writable host memory, and no slice of it is alive.
        unsafe { call.input(packed)?.address().write_bytes(0, 4 * b.len()) };
    }
    Ok(())
}

fn pack<const FAULT: u8>(_: &Packs<FAULT>, call: &Call, key: u64) -> Result<()> {
    assert_eq!(key, KEY);
    let to = call.write_bytes(0)?.as_chunks_mut().0;
    to.iter_mut().rev().zip(call.read::<f32>(0)?).for_each(|(to, b)| *to = b.to_ne_bytes());
    match FAULT {
        SHORT => to[0] = [0; 4],
        // SAFETY: the weight is in writable host memory, is not empty, and no slice of it is alive.
        SPOILS_WEIGHT => unsafe { *call.input(0)?.address() ^= 1 },
        FAILS => return Err(Error::internal("broken")),
        DECLINES => return Err(Error::unsupported("no")),
        _ => {}
    }
    Ok(())
}

impl<const FAULT: u8> Plugin for Packs<FAULT> {
    const NAME: &'static str = "packs";
    const ABI_MINOR: u32 = 2;

    fn define(plugin: &mut Definition<Self>) {
        plugin.kernel(&[Op::Matmul], DType::F32, Flags::NONE, matmul);
        let describe = |_: &Self, call: &Call| {
            Some(Packing::new(KEY, 4 * call.optional_input(B)?.layout().len() as u64))
        };
        plugin.packing(describe, pack);
    }

    fn open(_: &Open) -> Result<Self> {
        Ok(Self)
    }
}

/// The row of packing, if there is one. No other row may fail.
fn check<P: Plugin>() -> Option<Row> {
    let kit = Kit::new().small(true).only([Op::Matmul]).dtypes([DType::F32]);
    let report = kit.run(&Registry::empty().with_plugin::<P>(), P::NAME).unwrap();
    assert!(report.failures().all(|failure| failure.name.starts_with("packing: ")), "{report}");
    report.rows.into_iter().find(|row| row.subject == "packing")
}

#[test]
fn only_a_plugin_that_packs_has_the_row_and_a_right_one_passes_it() {
    assert!(check::<Reference>().is_none() && check::<Packs<DECLINES>>().is_none());
    let row = check::<Packs<NONE>>().unwrap();
    assert!(row.passed >= 10 && row.failures.is_empty(), "{row:?}");
}

#[test]
fn each_fault_in_packing_is_caught() {
    for (row, says) in [
        (check::<Packs<SHORT>>(), "output 0 is"),
        (check::<Packs<SPOILS_PACKED>>(), "output 0 is"),
        (check::<Packs<SPOILS_WEIGHT>>(), "changed input 1"),
        (check::<Packs<FAILS>>(), "broken"),
    ] {
        let row = row.unwrap();
        assert!(row.failures.iter().any(|failure| failure.reason.contains(says)), "{row:?}");
    }
}

/// It has a form for each operation and number of groups, of which the key keeps the bits in `MASK`.
/// `pack` makes the form that was asked for last, and a kernel that gets another gives zeros.
#[derive(Default)]
struct Forms<const MASK: u64> {
    latest: Cell<u64>,
}

const OPERATION: u64 = 0xffff;
const GROUPS: u64 = 0xffff << 16;

fn form(call: &Call) -> u64 {
    let is_convolution = matches!(call.op(), Op::Conv2d | Op::Conv2dBackward);
    let groups = if is_convolution { call.params::<Conv2d>().unwrap().groups } else { 0 };
    u64::from(call.op().code()) | (groups as u64) << 16
}

impl<const MASK: u64> Plugin for Forms<MASK> {
    const NAME: &'static str = "forms";
    const ABI_MINOR: u32 = 2;

    fn define(plugin: &mut Definition<Self>) {
        plugin.kernel(Packing::OPS, DType::F32, Flags::NONE, |_, call| {
            let packed = call.packed(form(call) & MASK).map(|input| call.read_bytes(input));
            if packed.transpose()?.is_some_and(|packed| packed != form(call).to_ne_bytes()) {
                return call.write::<f32>(0).map(|y| y.fill(0.0));
            }
            Reference::run(call)
        });
        let describe = |plugin: &Self, call: &Call| {
            plugin.latest.set(form(call));
            Some(Packing::new(form(call) & MASK, 8))
        };
        plugin.packing(describe, |plugin, call, key| {
            let form = key | (plugin.latest.get() & !MASK);
            call.write_bytes(0).map(|to| to.copy_from_slice(&form.to_ne_bytes()))
        });
    }

    fn open(_: &Open) -> Result<Self> {
        Ok(Self::default())
    }
}

#[test]
fn a_key_must_name_its_form() {
    fn failed<const MASK: u64>() -> Vec<String> {
        let kit = Kit::new().small(true).only(Packing::OPS.iter().copied()).dtypes([DType::F32]);
        let report = kit.run(&Registry::empty().with_plugin::<Forms<MASK>>(), "forms").unwrap();
        report.failures().map(|failure| failure.name.clone()).collect()
    }
    let [matrix, filter] =
        ["matrix", "filter"].map(|name| format!("packing: one {name} in several calls"));
    assert_eq!(failed::<{ OPERATION | GROUPS }>(), [""; 0]);
    assert_eq!(failed::<OPERATION>(), [filter.as_str()]);
    assert_eq!(failed::<GROUPS>(), [matrix, filter]);
}
