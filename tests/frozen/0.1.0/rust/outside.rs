//! The traits that users implement, with only their required items, and the macros.

use nn_host::{Call, Nested, Pointwise, Tensor};
use nn_plugin_api::abi;
use nn_plugin_api::sdk::{self, Definition, DeviceMemory, Open, Plugin, Result};
use nn_train::{Module, State, Var};
use std::cell::Cell;

/// A plugin need not be `Sync`.
struct Least(Cell<u8>);

impl Plugin for Least {
    const NAME: &'static str = "least";

    fn define(_: &mut Definition<Self>) {}

    fn open(_: &Open) -> Result<Self> {
        Ok(Self(Cell::new(0)))
    }
}

impl DeviceMemory for Least {
    type Buffer = Cell<u8>;

    fn alloc(&self, _: u64) -> Result<Cell<u8>> {
        Ok(Cell::new(0))
    }

    fn write(&self, _: &Cell<u8>, _: u64, _: &[u8]) -> Result<()> {
        Ok(())
    }

    fn read(&self, _: &Cell<u8>, _: u64, _: &mut [u8]) -> Result<()> {
        Ok(())
    }

    fn sync(&self) -> Result<()> {
        Ok(())
    }
}

nn_plugin_api::export_plugin!(Least);

const _: () = assert!(Least::ABI_MINOR == 1, "a newer default would promise what no author wrote");

impl Module for Least {
    fn visit(&self, _: &str, _: &mut dyn FnMut(&str, State)) {}
}

struct Net {
    weight: Var,
    inner: Box<dyn Module>,
}
nn_train::module!(Net: weight, inner);

implement!(f32, bool, [u8], [[f64; 2]; 3], Vec<Vec<i64>> => Nested);
implement!(nn_check::Reference => Plugin + Clone + Copy + Default + Sync);
const _: fn(&sdk::Call) -> Result<()> = nn_check::Reference::run;

fn builders_are_covariant<'short, 'long: 'short>(
    both: (Call<'long>, Pointwise<'long>),
) -> (Call<'short>, Pointwise<'short>) {
    both
}

/// One more impl of an operator could leave these literals without a type.
fn literals_have_a_type(x: &Tensor, v: &Var) -> nn_host::Result<[usize; 5]> {
    let (a, b, c) = ((2.0 * x)?.len(), (2 - x)?.len(), (2.0 * v)?.value().len());
    Ok([a, b, c, x.slice(-1, 1..)?.add(1)?.len(), x.sum(..)?.view([1, -1])?.len()])
}

#[test]
fn a_plugin_exports_its_layout_where_it_states_the_minor_of_the_sdk() {
    unsafe extern "C" {
        safe fn nn_plugin_layout() -> *const abi::Void;
    }
    let want = if Least::ABI_MINOR == abi::NN_ABI_MINOR { sdk::layout() } else { std::ptr::null() };
    assert_eq!(nn_plugin_layout(), want);
}
