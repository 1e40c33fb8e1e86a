//! The typed functions. The type of each argument says what it adds to the call.

mod entries;
mod options;

use crate::backends::{Device, opened};
use crate::error::{OK, Status, guard};
use crate::pointers::{Count, Items};
use crate::request::{Request, given};
use crate::tensors::{In, Made};
use nn_host::{Op, Out, Result, Tensor};
use options::Options;

/// Defines C functions that run an operation.
macro_rules! functions {
    ($($function:ident = $op:ident($($name:ident: $kind:ty),*);)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $function($($name: $kind),*) -> Status {
            run(stringify!($function), Op::$op, &[$((stringify!($name), $name.argument())),*])
        }
    )*};
}
use functions;

/// An argument of any type. A list is followed by its count, and a given output by its factor.
enum Argument<'a> {
    Backend(Device<'a>),
    Input(In<'a>),
    Immediate(f64),
    Inputs(Items<'a, In<'a>>),
    List(Items<'a, i64>),
    Count(Count),
    Pair(Items<'a, i64>),
    Param(Option<nn_host::params::Value>),
    Options(Options<'a>),
    Given(In<'a>),
    Factor(f64),
    Made(Made<'a>),
}

trait IntoArgument<'a> {
    fn argument(self) -> Argument<'a>;
}

type Many<'a> = Items<'a, In<'a>>;
type List<'a> = Items<'a, i64>;
/// An `int64_t[2]`.
#[repr(transparent)]
struct Pair<'a>(Items<'a, i64>);
/// A number in place of an input.
#[repr(transparent)]
struct Immediate(f64);
/// A number, or NaN for none.
#[repr(transparent)]
struct Bound(f64);
#[repr(transparent)]
struct Truth(i32);
#[repr(transparent)]
struct Given<'a>(In<'a>);
#[repr(transparent)]
struct Factor(f64);

macro_rules! arguments {
    ($($kind:ty => $convert:expr;)*) => {$(
        impl<'a> IntoArgument<'a> for $kind {
            fn argument(self) -> Argument<'a> {
                let convert: fn(Self) -> Argument<'a> = $convert;
                convert(self)
            }
        }
    )*};
}

arguments! {
    Device<'a> => Argument::Backend;
    In<'a> => Argument::Input;
    Immediate => |value| Argument::Immediate(value.0);
    Many<'a> => Argument::Inputs;
    List<'a> => Argument::List;
    Count => Argument::Count;
    Pair<'a> => |pair| Argument::Pair(pair.0);
    i32 => |value| Argument::Param(Some(value.into()));
    i64 => |value| Argument::Param(Some(value.into()));
    u64 => |value| Argument::Param(Some(value.into()));
    f64 => |value| Argument::Param(Some(value.into()));
    Bound => |value| Argument::Param((!value.0.is_nan()).then(|| value.0.into()));
    Truth => |value| Argument::Param(Some((value.0 != 0).into()));
    Options<'a> => Argument::Options;
    Given<'a> => |given| Argument::Given(given.0);
    Factor => |factor| Argument::Factor(factor.0);
    Made<'a> => Argument::Made;
}

type Named<'a> = (&'static str, Argument<'a>);

fn call(op: Op, arguments: &[Named]) -> Result<Vec<Option<Tensor>>> {
    let mut request = Request::new(op);
    for (index, &(name, ref argument)) in arguments.iter().enumerate() {
        match (argument, arguments.get(index + 1).map(|(_, next)| next)) {
            (&Argument::Backend(handle), _) => request.backend = Some(opened(handle)?),
            (&Argument::Input(tensor), _) => request.input(tensor),
            (&Argument::Immediate(value), _) => request.scalar(index, value.into()),
            (Argument::Inputs(list), Some(&Argument::Count(count))) => {
                list.get(name, count)?.iter().for_each(|&tensor| request.input(tensor));
            }
            (Argument::List(list), Some(&Argument::Count(count))) => {
                request.params.push((name, list.axes(name, count)?.into()));
            }
            (Argument::Pair(pair), _) => {
                request.params.push((name, pair.axes(name, Count::PAIR)?.into()))
            }
            (Argument::Param(Some(value)), _) => request.params.push((name, value.clone())),
            (Argument::Options(options), _) => options.add_to(&mut request)?,
            (&Argument::Given(tensor), Some(&Argument::Factor(factor))) => {
                request.outputs.push(given(tensor, factor).unwrap_or(Out::Skip));
            }
            (Argument::Made(place), _) => {
                request.outputs.push(if place.is_null() { Out::Skip } else { Out::New })
            }
            _ => {}
        }
    }
    request.run()
}

fn run(function: &str, op: Op, arguments: &[Named]) -> Status {
    let places = arguments.iter().filter_map(|(_, argument)| match argument {
        Argument::Made(place) => Some(place),
        _ => None,
    });
    let status = guard(function, || {
        let results = call(op, arguments)?;
        let mut wanted = places.clone().zip(&results).zip(op.def().outputs);
        if let Some((_, slot)) =
            wanted.find(|((place, result), _)| !place.is_null() && result.is_none())
        {
            let name = slot.name;
            return Err(crate::error::invalid(format!(
                "{name} cannot be computed from these inputs. Pass NULL for it."
            )));
        }
        places.clone().zip(results).for_each(|(place, result)| place.offer(result.map(Box::new)));
        Ok(())
    });
    if status != OK {
        places.for_each(|place| place.offer(None));
    }
    status
}
