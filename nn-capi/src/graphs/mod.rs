//! Graphs: their runs and their listings.

mod recording;
mod variables;

pub(crate) use recording::with_variables;

use crate::discovery::Lent;
use crate::error::{Status, invalid, release};
use crate::pointers::{Count, Items, Out, present};
use crate::tensors::{In, Made, tensors};
use nn_host::graph::Graph;
use nn_host::{Result, Tensor};
use std::ffi::c_char;
use std::sync::{Mutex, MutexGuard, PoisonError};

const LISTING_RECORDED: u32 = 1;
const LISTING_DOT: u32 = 2;

struct NnGraph {
    /// The lock makes the runs of several threads take turns.
    graph: Mutex<Graph>,
    output_count: usize,
    text: Lent,
}

/// C may share a handle between threads, and the compiler sees none of that.
const fn is_shareable<T: Send + Sync>() {}
const _: () = is_shareable::<NnGraph>();

impl NnGraph {
    fn new(graph: Graph, output_count: usize) -> Self {
        Self { graph: Mutex::new(graph), output_count, text: Lent::default() }
    }

    /// Waits for its turn.
    fn lock(&self) -> MutexGuard<'_, Graph> {
        self.graph.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Checks the count of outputs first, since a run can change tensors.
fn run(
    handle: Option<&NnGraph>,
    output_count: Count,
    how: impl FnOnce(&mut Graph) -> Result<Vec<Tensor>>,
) -> Result<Vec<Tensor>> {
    let handle = present("graph", handle)?;
    let wanted = handle.output_count;
    match output_count.get() {
        count if count == wanted => how(&mut handle.lock()),
        count => Err(invalid(format!("the graph gives {wanted} outputs, not {count}"))),
    }
}

#[unsafe(no_mangle)]
extern "C" fn nn_graph_run(
    graph: Option<&NnGraph>,
    inputs: Items<In>,
    input_count: Count,
    outputs: Made,
    output_count: Count,
) -> Status {
    outputs.make_each("nn_graph_run", "outputs", output_count, || {
        run(graph, output_count, |graph| graph.run(tensors("inputs", inputs, input_count)?))
    })
}

#[unsafe(no_mangle)]
extern "C" fn nn_graph_time(
    graph: Option<&NnGraph>,
    inputs: Items<In>,
    input_count: Count,
    outputs: Made,
    output_count: Count,
) -> Status {
    outputs.make_each("nn_graph_time", "outputs", output_count, || {
        run(graph, output_count, |graph| graph.time(tensors("inputs", inputs, input_count)?))
    })
}

#[unsafe(no_mangle)]
extern "C" fn nn_graph_listing(
    graph: Option<&NnGraph>,
    flags: u32,
    text: Out<*const c_char>,
) -> Status {
    text.answer("nn_graph_listing", || {
        let handle = present("graph", graph)?;
        if flags & !(LISTING_RECORDED | LISTING_DOT) != 0 {
            return Err(invalid(format!("flags must be 0 or NN_LISTING_ flags, not {flags}")));
        }
        let graph = handle.lock();
        let listing = match flags & LISTING_RECORDED {
            0 => graph.optimized(),
            _ => graph.recorded(),
        };
        Ok(match flags & LISTING_DOT {
            0 => handle.text.lend(format_args!("{listing}\n")),
            _ => handle.text.lend(listing.dot()),
        })
    })
}

#[unsafe(no_mangle)]
extern "C" fn nn_graph_free(graph: Option<Box<NnGraph>>) {
    release("nn_graph_free", graph);
}
