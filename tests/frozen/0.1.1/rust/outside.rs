//! The new trait, as a user implements it.

use nn_plugin_api::sdk::{CallList, Definition, Graphs, Open, Plugin, Replay, Result};

struct Listing;

impl Plugin for Listing {
    const NAME: &'static str = "listing";
    const ABI_MINOR: u32 = 2;

    fn define(definition: &mut Definition<Self>) {
        definition.graphs();
    }

    fn open(_: &Open) -> Result<Self> {
        Ok(Self)
    }
}

impl Graphs for Listing {
    type Prepared = ();

    fn prepare(&self, _: &CallList) -> Result<()> {
        Ok(())
    }

    fn run(&self, _: &mut (), _: &mut Replay) -> Result<()> {
        Ok(())
    }
}
