//! The demanding cases bind a plugin that states ABI 1.2, and not the same one at 1.1.

use nn_check::{Kit, Reference, Report};
use nn_host::{DType, Op, Options, Registry};
use nn_plugin_api::params;
use nn_plugin_api::sdk::{Call, Definition, Flags, Open, Plugin, Result};

const NAIVE: [Op; 5] = [Op::Pow, Op::Mean, Op::Var, Op::AvgPool2d, Op::AttentionBackward];

/// The reference, with the faults that the textbook formulas have in f32.
struct Naive<const MINOR: u32>;

impl<const MINOR: u32> Plugin for Naive<MINOR> {
    const NAME: &'static str = "naive";
    const ABI_MINOR: u32 = MINOR;

    fn define(plugin: &mut Definition<Self>) {
        plugin.kernel(&Op::kernels().collect::<Vec<_>>(), DType::F32, Flags::NONE, |_, call| {
            Reference::run(call)?;
            if NAIVE.contains(&call.op()) { spoil(call) } else { Ok(()) }
        });
    }

    fn open(_: &Open) -> Result<Self> {
        Ok(Self)
    }
}

fn spoil(call: &Call) -> Result<()> {
    let Some(output) = call.optional_output(0) else { return Ok(()) };
    // SAFETY: the output is a row-major run of f32, and the reference is done with its slice.
    let y = unsafe {
        std::slice::from_raw_parts_mut(output.address().cast::<f32>(), output.layout().len())
    };
    let x = call.read::<f32>(0)?;
    let count = (x.len() / y.len()) as f32;
    match call.op() {
        // As by exp and log.
        Op::Pow => y.iter_mut().filter(|y| y.is_normal()).for_each(|y| *y = y.next_down()),
        // The sum comes before the division.
        Op::Mean | Op::Var if count > 0.0 => y.iter_mut().for_each(|y| *y = *y * count / count),
        Op::AvgPool2d => {
            let pool = call.params::<params::Pool2d>()?;
            if pool.kernel[0] * pool.kernel[1] == x.len() && pool.padding == [0; 2] && y.len() == 1
            {
                y[0] = x.iter().sum::<f32>() / count;
            }
        }
        // A query's weights add up to the number of its keys.
        Op::AttentionBackward => {
            let keys = call.input(1)?.shape()[2] as f32;
            let lse = call.read::<f32>(6)?;
            for (dq, lse) in y.chunks_mut(output.shape()[3]).zip(lse) {
                if lse.is_finite() && lse.abs() > 1e8 {
                    dq.iter_mut().for_each(|dq| *dq *= keys);
                }
            }
        }
        _ => {}
    }
    Ok(())
}

fn kit<P: Plugin>() -> Report {
    let registry = Registry::empty().with_plugin::<P>();
    Kit::new().only(NAIVE).dtypes([DType::F32]).run(&registry, P::NAME).unwrap()
}

#[test]
fn the_kit_holds_only_later_plugins_to_more() {
    kit::<Naive<1>>().assert_passed();
    let report = kit::<Naive<2>>();
    let reference = nn_check::reference().unwrap();
    for op in NAIVE {
        let row = report.rows.iter().find(|row| row.subject == op.name()).unwrap();
        let failure = row.failures.first().unwrap_or_else(|| panic!("{op} passed"));
        assert_eq!(Kit::new().case_line(&failure.name), failure.case);
        nn_check::check_line(&reference, failure.case.as_ref().unwrap()).unwrap();
    }
}

#[test]
fn the_case_files_hold_only_later_plugins_to_more() {
    fn failures<P: Plugin>() -> Option<usize> {
        let registry = Registry::empty().with_plugin::<P>();
        let report = nn_check::run_cases(&registry, P::NAME, &Options::new()).unwrap();
        report.rows.iter().find(|row| row.subject == "faults.jsonl").map(|row| row.failures.len())
    }
    assert_eq!(failures::<Naive<1>>(), None);
    assert_eq!(failures::<Naive<2>>(), Some(7));
}
