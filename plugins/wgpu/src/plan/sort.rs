//! A stable sort of rows, or the first few of one.
//!
//! Each element becomes an entry: an unsigned key, and its place in the row, which breaks ties. A
//! pass cuts the row into windows, sorts each, and keeps only as much of it as is wanted. The
//! first pass sorts tiles in shared memory, and later ones merge two sorted runs. Where a tile
//! keeps little, what is left is sorted in tiles again, so a small top-k takes two or three passes.

use super::walk::Operand;
use super::{Plan, THREADS, Tensor, Walk, narrow};
use crate::shader::{Code, Item, Section, field, suffix};
use nn_plugin_api::DType;
use nn_plugin_api::sdk::Result;

/// The entries that a workgroup sorts in `sort.wgsl`.
const TILE: usize = 1024;
/// The entries that a thread merges there.
const MERGED: usize = 8;

/// What elements are sorted by.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Order {
    Ascending,
    Descending,
    /// Ascending for indices. Those that no axis can have come last, as equals.
    Indices,
}

/// A sort along the last axis. Each tensor must fit in a binding, as must x's keys.
pub struct Sort {
    pub order: Order,
    pub x: Tensor,
    /// The first elements in that order, bit for bit. It may be shorter than x.
    pub values: Tensor,
    /// Where each of them was.
    pub places: Tensor,
}

/// The keys and the places of some entries.
type Entries = [Tensor; 2];

/// One launch.
#[derive(Clone, Copy)]
struct Pass {
    merges: bool,
    /// The entries in a row before it.
    length: usize,
    /// How many of them it sorts together.
    window: usize,
    /// How many of those it keeps.
    kept: usize,
}

impl Pass {
    fn windows(&self) -> usize {
        self.length.div_ceil(self.window)
    }

    /// The entries in a row after it. The last window may be short.
    fn remaining(&self) -> usize {
        let whole = self.windows() - 1;
        whole * self.kept + self.kept.min(self.length - whole * self.window)
    }

    /// The passes that leave the first `wanted` of `length` entries.
    fn all(length: usize, wanted: usize) -> Vec<Self> {
        let tiles = |length: usize| {
            let window = length.next_power_of_two().min(TILE);
            Self { merges: false, length, window, kept: wanted.min(window) }
        };
        let next = |last: &Self| {
            let length = last.remaining();
            let window = 2 * last.kept;
            let merge = Self { merges: true, length, window, kept: wanted.min(window) };
            (last.windows() > 1).then(|| if 4 * wanted <= TILE { tiles(length) } else { merge })
        };
        std::iter::successors(Some(tiles(length)), next).collect()
    }
}

impl Sort {
    pub fn plan(&self, plan: &mut Plan) -> Result<()> {
        if self.values.layout.is_empty() {
            return Ok(());
        }
        let axis = self.x.layout.rank() - 1;
        narrow(self.x.layout.len() + TILE)?;
        let passes = Pass::all(self.x.shape()[axis], self.values.shape()[axis]);
        // The passes take turns to write to two pairs of temporaries.
        let mut spares: Vec<Entries> = Vec::new();
        let mut source = None;
        for (number, pass) in passes.iter().enumerate() {
            let is_last = number + 1 == passes.len();
            if !is_last && number < 2 {
                let mut shape = *self.x.shape();
                shape[axis] = pass.remaining();
                let key = if self.key_words() == 2 { DType::I64 } else { DType::U32 };
                spares.push([plan.temporary(key, &shape)?, plan.temporary(DType::I32, &shape)?]);
            }
            let target = (!is_last).then(|| spares[number % 2]);
            self.launch(plan, pass, source, target)?;
            source = target;
        }
        Ok(())
    }

    fn key_words(&self) -> usize {
        if self.x.dtype.size() == 8 && self.order != Order::Indices { 2 } else { 1 }
    }

    /// Adds what a pass reads, which is x for the first one, and gives the code that sets an entry.
    fn fetch(&self, walk: &mut Walk, source: Option<Entries>) -> Code {
        if let Some([keys, places]) = source {
            add(walk, "key", keys, DType::I64, false);
            add(walk, "place", places, DType::I32, false);
            return "a = Acc(key, place);".into();
        }
        if self.order == Order::Indices {
            add(walk, "x", self.x, DType::I64, false);
            return "a = Acc(vec2(word_of_long(x), 0u), i32(inner.low.x));".into();
        }
        let dtype = field(self.x.dtype);
        add(walk, "x", self.x, dtype, false);
        // Flipping every bit of the keys reverses their order, and leaves ties in theirs.
        walk.word("flipped", if self.order == Order::Descending { usize::MAX } else { 0 });
        format!("a = Acc(sort_key_{}(x) ^ vec2(p.flipped), i32(inner.low.x));", suffix(dtype))
            .into()
    }

    /// Adds what a pass writes, which is the results for the last one, and gives the code for it.
    fn deliver(&self, plan: &Plan, walk: &mut Walk, target: Option<Entries>) -> Result<Code> {
        if let Some([keys, places]) = target {
            add(walk, "new_key", keys, DType::I64, true);
            add(walk, "new_place", places, DType::I32, true);
            return Ok("new_key = a.v0; new_place = a.v1;".into());
        }
        let (x, values) = (self.x.as_bits(), self.values.as_bits());
        let axis = x.layout.rank() - 1;
        add(walk, "y", values, values.dtype, true);
        add(walk, "new_place", self.places, DType::I32, true);
        add(walk, "row", x.addresses(|other| other != axis)?, DType::U32, false);
        walk.word("step", x.layout.strides()[axis]).word("last", x.shape()[axis] - 1);
        walk.launch.table("table", &x, plan.limits)?;
        // A place can be garbage only where the work that made it was dropped.
        Ok("new_place = a.v1; y = table_get(row + min(u32(a.v1), p.last) * p.step);".into())
    }

    fn launch(
        &self,
        plan: &mut Plan,
        pass: &Pass,
        source: Option<Entries>,
        target: Option<Entries>,
    ) -> Result<()> {
        let axis = self.x.layout.rank() - 1;
        let rows: usize = self.x.shape()[..axis].iter().product();
        let (label, entry, groups) = if pass.merges {
            let threads = rows * pass.windows() * pass.kept.div_ceil(MERGED);
            ("merge runs", "merge_main", threads.div_ceil(THREADS))
        } else {
            ("sort tiles", "sort_main", rows.div_ceil(TILE / pass.window) * pass.windows())
        };
        let mut walk = Walk::new(label, self.x.shape())?;
        let sections = vec![
            Section::new("fetch", self.fetch(&mut walk, source), 1),
            Section::new("deliver", self.deliver(plan, &mut walk, target)?, 1),
        ];
        let mut launch = walk.declare(Some(axis), sections, plan.limits)?;
        launch.entry(entry, THREADS).constant("KEY_WORDS", self.key_words());
        launch.item(Item::Accumulator(vec![DType::I64, DType::I32], Code::default()));
        launch.word("rows", rows).word("length", pass.length).word("windows", pass.windows());
        launch.word("window", pass.window).word("kept", pass.kept);
        plan.launch(launch, groups, 64 * rows * pass.length)
    }
}

/// Adds an operand whose rows have a length of their own.
fn add(walk: &mut Walk, name: &'static str, tensor: Tensor, value: DType, written: bool) {
    walk.operands.push(Operand { name: name.into(), tensor, value, written });
}
