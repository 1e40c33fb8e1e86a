//! The tile shapes of the matrix kernel, and which one a product gets.

use rustc_hash::FxHashMap;
use std::fmt;
use std::str::FromStr;

/// How many results a workgroup computes, and how many of them each thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tile {
    /// The kernel's label in profiles, which ends with the tile's name.
    pub label: &'static str,
    pub rows: usize,
    pub columns: usize,
    pub thread_rows: usize,
    pub thread_columns: usize,
}

const fn tile(label: &'static str, group: [usize; 2], thread: [usize; 2]) -> Tile {
    Tile {
        label,
        rows: group[0],
        columns: group[1],
        thread_rows: thread[0],
        thread_columns: thread[1],
    }
}

impl Tile {
    /// From the smallest to the largest. Each fits in wgpu's default limits, and has a thread for
    /// each 4 by 4 block that it loads.
    pub const ALL: [Self; 4] = [
        tile("tiles 32x32", [32, 32], [4, 4]),
        tile("tiles 64x64", [64, 64], [4, 4]),
        tile("tiles 128x64", [128, 64], [8, 4]),
        tile("tiles 128x128", [128, 128], [8, 8]),
    ];

    pub fn threads(self) -> usize {
        self.rows / self.thread_rows * (self.columns / self.thread_columns)
    }

    pub fn name(self) -> &'static str {
        self.label.trim_start_matches("tiles ")
    }
}

impl FromStr for Tile {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let known = Self::ALL.into_iter().find(|tile| tile.name() == name);
        known.ok_or_else(|| format!("the tiles are {}", Self::ALL.map(Self::name).join(", ")))
    }
}

/// Products that share a tuned tile: their lengths round up to the same powers of two, and their
/// operands lie the same way in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Class([u8; 5]);

impl Class {
    /// `lengths` are the batch, the rows, the columns and the depth.
    pub fn new(lengths: [usize; 4], traits: [bool; 4]) -> Self {
        let [batch, rows, columns, depth] = lengths.map(|n| n.next_power_of_two().ilog2() as u8);
        let traits = traits.into_iter().fold(0, |bits, on| bits << 1 | u8::from(on));
        Self([batch, rows, columns, depth, traits])
    }
}

impl fmt::Display for Class {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.map(|field| field.to_string()).join("."))
    }
}

impl FromStr for Class {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let fields: Result<Vec<u8>, _> = text.split('.').map(str::parse).collect();
        fields.ok().and_then(|fields| fields.try_into().ok()).map(Self).ok_or(())
    }
}

/// The choice of a tile. No choice changes a result's bits, since every tile adds in one order.
#[derive(Clone, Default)]
pub struct Tiles {
    pub forced: Option<Tile>,
    pub tuned: FxHashMap<Class, Tile>,
    /// Whether the device is emulated, where large tiles take seconds to compile.
    pub emulated: bool,
}

impl Tiles {
    /// The tile for `count` products of `rows` by `columns`.
    pub fn choose(&self, class: Class, count: usize, rows: usize, columns: usize) -> Tile {
        // Untuned: the largest tile that is mostly filled and leaves enough workgroups.
        let suits = |tile: &Tile| {
            let groups = rows.div_ceil(tile.rows) * columns.div_ceil(tile.columns);
            let filled = 4 * rows * columns >= 3 * groups * tile.rows * tile.columns;
            !self.emulated && filled && count * groups >= 128
        };
        let known = self.forced.or_else(|| self.tuned.get(&class).copied());
        known.or_else(|| Tile::ALL.into_iter().rev().find(suits)).unwrap_or(Tile::ALL[0])
    }
}
