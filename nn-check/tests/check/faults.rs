//! The kit against plugins that are the reference with one fault. Plugins in C with faults of
//! their own go through `nn check` in nn-cli's tests.

use nn_check::{Kit, Reference, Report};
use nn_host::{DType, Op, Registry};
use nn_plugin_api::sdk::{Definition, DeviceMemory, Error, Flags, Open, Plugin, Result};
use std::sync::{Arc, Mutex};

/// The last element of an output is 0.1% too large.
const TAIL: u8 = 0;
/// The element after an output is written.
const TOO_FAR: u8 = 1;
/// Nothing is written, as when a shader does not compile.
const IDLE: u8 = 2;
/// An output's old contents are read although the factor is 0.
const READS_OLD: u8 = 3;
/// The first input is changed.
const SPOILS_INPUT: u8 = 4;
/// The row says that the kernel applies factors, and it does not.
const NO_FACTOR: u8 = 5;

/// The fault strikes the output with this number.
struct Faulty<const FAULT: u8, const OUTPUT: usize = 0>;

impl<const FAULT: u8, const OUTPUT: usize> Plugin for Faulty<FAULT, OUTPUT> {
    const NAME: &'static str = "faulty";
    const ABI_MINOR: u32 = 2;

    fn define(plugin: &mut Definition<Self>) {
        let flags = if FAULT == NO_FACTOR { Flags::ACCUMULATE } else { Flags::NONE };
        plugin.kernel(&Op::kernels().collect::<Vec<_>>(), DType::F32, flags, |_, call| {
            let Some(y) = call.optional_output(OUTPUT).filter(|y| y.dtype() == DType::F32) else {
                return Reference::run(call);
            };
            // SAFETY: the output is a row-major run of f32, and no slice of it is alive here. Only
            // the kit's own views have an offset, and guard elements follow each of them. An
            // input is in writable host memory.
            unsafe {
                let last = y.address().cast::<f32>().add(y.layout().len() - 1);
                let old = *last;
                if FAULT != IDLE {
                    Reference::run(call)?;
                }
                match (FAULT, call.optional_input(0)) {
                    (TAIL, _) if y.layout().len() % 8 != 0 => *last *= 1.001,
                    (TOO_FAR, _) if y.layout().offset() > 0 => *last.add(1) = *last,
                    (READS_OLD, _) => *last += 0.0 * old,
                    (SPOILS_INPUT, Some(x)) if !x.layout().is_empty() => *x.address() ^= 1,
                    _ => {}
                }
            }
            Ok(())
        });
    }

    fn open(_: &Open) -> Result<Self> {
        Ok(Self)
    }
}

fn check<P: Plugin>() -> (Report, Registry) {
    let registry = Registry::empty().with_plugin::<P>();
    (Kit::new().small(true).dtypes([DType::F32]).run(&registry, P::NAME).unwrap(), registry)
}

/// Asserts that the kit fails each operation for which `is_struck` holds, and for this reason.
#[track_caller]
fn assert_caught(report: &Report, says: &str, is_struck: impl Fn(Op) -> bool) {
    let is_caught = |op: &Op| {
        let row = report.rows.iter().find(|row| row.subject == op.name()).unwrap();
        row.failures.iter().any(|failure| failure.reason.contains(says))
    };
    let struck: Vec<_> = Op::kernels().filter(|&op| is_struck(op)).collect();
    let missed: Vec<_> = struck.iter().filter(|op| !is_caught(op)).collect();
    assert!(!struck.is_empty() && missed.is_empty() && !report.is_success(), "missed: {missed:?}");
}

fn gives_floats(op: Op) -> bool {
    !op.is_predicate() && !matches!(op, Op::Argmax | Op::Argmin | Op::Quantize)
}

fn overwrites(op: Op) -> bool {
    gives_floats(op) && op.def().outputs[0].updates.is_none()
}

#[test]
fn a_thousandth_in_one_tail_element_is_caught_in_every_output() {
    let float_outputs = |op: Op| match op {
        Op::Sort | Op::Topk => 1,
        // Whole blocks leave no tail.
        Op::Dequantize | Op::QuantizedGatherRows => 0,
        _ => op.def().outputs.len(),
    };
    let has = |output| move |op: Op| gives_floats(op) && output < float_outputs(op);
    assert_caught(&check::<Faulty<TAIL, 0>>().0, "output 0 is", has(0));
    assert_caught(&check::<Faulty<TAIL, 1>>().0, "output 1 is", has(1));
    assert_caught(&check::<Faulty<TAIL, 2>>().0, "output 2 is", has(2));
    assert_caught(&check::<Faulty<TAIL, 3>>().0, "output 3 is", has(3));
    assert_caught(&check::<Faulty<TAIL, 4>>().0, "output 4 is", has(4));
}

#[test]
fn a_failures_line_shows_the_fault_again() {
    let (report, registry) = check::<Faulty<TAIL>>();
    let (faulty, reference) = (registry.open("faulty").unwrap(), nn_check::reference().unwrap());
    for failure in report.failures() {
        let line = failure.case.as_deref().unwrap();
        assert!(nn_check::check_line(&reference, line).is_ok(), "{}", failure.name);
        let [wrong, right] = [&faulty, &reference].map(|on| nn_check::eval_line(on, line, 1));
        assert!(wrong.contains("outputs") && wrong != right, "{}: {wrong}", failure.name);
    }
}

#[test]
fn a_write_one_element_too_far_is_caught() {
    assert_caught(&check::<Faulty<TOO_FAR>>().0, "wrote outside output 0", gives_floats);
}

#[test]
fn a_kernel_that_writes_nothing_is_caught() {
    assert_caught(&check::<Faulty<IDLE>>().0, "", gives_floats);
}

#[test]
fn reading_old_contents_is_caught() {
    assert_caught(&check::<Faulty<READS_OLD>>().0, "is \"nan\"", overwrites);
}

#[test]
fn a_changed_input_is_caught() {
    let has_input = |op: Op| overwrites(op) && !op.def().inputs.is_empty();
    let is_dropped = |op| {
        matches!(op, Op::AvgPool2dBackward | Op::AdaptiveAvgPool2dBackward | Op::Upsample2dBackward)
    };
    let report = check::<Faulty<SPOILS_INPUT>>().0;
    assert_caught(&report, "changed input 0", |op| has_input(op) && !is_dropped(op));
}

#[test]
fn an_ignored_factor_is_caught() {
    assert_caught(&check::<Faulty<NO_FACTOR>>().0, "output", overwrites);
}

type Buffer = Arc<Mutex<Vec<u8>>>;
type Job = Box<dyn FnOnce() + Send>;

/// A device whose `neg` runs only at the next sync. Unless it is `ORDERLY`, a write does not wait
/// for that, as wgpu's does not.
#[derive(Default)]
struct Lazy<const ORDERLY: bool>(Mutex<Vec<Job>>);

impl<const ORDERLY: bool> Plugin for Lazy<ORDERLY> {
    const NAME: &'static str = "lazy";

    fn define(plugin: &mut Definition<Self>) {
        plugin.device_memory();
        plugin.kernel(&[Op::Neg], DType::F32, Flags::STRIDED, |lazy, call| {
            let (x, y) = (call.input(0)?, call.output(0)?);
            let (from, to) = (x.buffer::<Buffer>()?.clone(), y.buffer::<Buffer>()?.clone());
            let (x, y) = (*x.layout(), *y.layout());
            lazy.0.lock().unwrap().push(Box::new(move || {
                for (i, j) in x.offsets().zip(y.offsets()) {
                    let value =
                        f32::from_le_bytes(from.lock().unwrap().as_chunks().0[x.offset() + i]);
                    to.lock().unwrap().as_chunks_mut().0[y.offset() + j] = (-value).to_le_bytes();
                }
            }));
            Ok(())
        });
    }

    fn open(_: &Open) -> Result<Self> {
        Ok(Self::default())
    }
}

impl<const ORDERLY: bool> DeviceMemory for Lazy<ORDERLY> {
    type Buffer = Buffer;

    fn alloc(&self, bytes: u64) -> Result<Buffer> {
        let bytes = usize::try_from(bytes).map_err(|_| Error::out_of_memory("too large"))?;
        Ok(Arc::new(Mutex::new(vec![0; bytes])))
    }

    fn write(&self, buffer: &Buffer, offset: u64, source: &[u8]) -> Result<()> {
        if ORDERLY {
            self.sync()?;
        }
        buffer.lock().unwrap()[offset as usize..][..source.len()].copy_from_slice(source);
        Ok(())
    }

    fn read(&self, buffer: &Buffer, offset: u64, target: &mut [u8]) -> Result<()> {
        self.sync()?;
        target.copy_from_slice(&buffer.lock().unwrap()[offset as usize..][..target.len()]);
        Ok(())
    }

    fn sync(&self) -> Result<()> {
        self.0.lock().unwrap().drain(..).for_each(|job| job());
        Ok(())
    }
}

#[test]
fn a_write_that_overtakes_queued_work_is_caught() {
    let orderly = check::<Lazy<true>>().0;
    orderly.assert_passed();
    assert_eq!(
        orderly.rows.last().map(|row| (row.subject.as_str(), row.passed)),
        Some(("queue", 8))
    );
    let hasty = check::<Lazy<false>>().0;
    let failed: Vec<_> = hasty.failures().map(|failure| failure.name.as_str()).collect();
    for name in ["a write overtakes neg f32 1", "writes between calls", "a write after a call"] {
        assert!(failed.contains(&format!("queue: {name}").as_str()), "{failed:?}");
    }
}
