//! The tile shapes of the matrix kernel, and which one a product gets.

use super::Limits;
use nn_plugin_api::DType;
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
    /// Whether it is computed on cooperative matrices. The threads' shares then do not apply.
    pub is_cooperative: bool,
}

const fn tile(label: &'static str, group: [usize; 2], thread: [usize; 2]) -> Tile {
    Tile {
        label,
        rows: group[0],
        columns: group[1],
        thread_rows: thread[0],
        thread_columns: thread[1],
        is_cooperative: false,
    }
}

impl Tile {
    /// Each kind from the smallest to the largest. The plain ones fit in wgpu's default limits.
    pub const ALL: [Self; 6] = [
        tile("tiles 32x32", [32, 32], [4, 4]),
        tile("tiles 64x64", [64, 64], [8, 4]),
        tile("tiles 128x64", [128, 64], [8, 4]),
        tile("tiles 128x128", [128, 128], [8, 8]),
        Tile { is_cooperative: true, ..tile("tiles coop64x64", [64, 64], [0, 0]) },
        Tile { is_cooperative: true, ..tile("tiles coop128x128", [128, 128], [0, 0]) },
    ];

    pub fn threads(self, limits: Limits) -> usize {
        match self.is_cooperative {
            true => 4 * limits.matrices.subgroup.max(32),
            false => self.rows / self.thread_rows * (self.columns / self.thread_columns),
        }
    }

    pub fn name(self) -> &'static str {
        self.label.trim_start_matches("tiles ")
    }
}

/// A device's cooperative matrices that add in f32.
#[derive(Clone, Copy, Debug, Default, PartialEq, Hash)]
pub struct Matrices {
    /// Their side, for factors of each dtype.
    pub f16: Option<usize>,
    pub f32: Option<usize>,
    /// The most threads in a subgroup.
    pub subgroup: usize,
}

impl Matrices {
    /// A workgroup has four subgroups.
    pub const LARGEST_SUBGROUP: usize = super::THREADS / 4;
    /// What the largest tile takes in f32.
    pub const SHARED_BYTES: usize = 20 << 10;

    pub fn side(self, dtype: DType) -> Option<usize> {
        match dtype {
            DType::F16 => self.f16,
            DType::F32 => self.f32,
            _ => None,
        }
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
    /// `lengths` are the batch, the rows, the columns and the depth. The last of `traits` says that
    /// cooperative matrices can serve.
    pub fn new(lengths: [usize; 4], traits: [bool; 6]) -> Self {
        let [batch, rows, columns, depth] = lengths.map(|n| n.next_power_of_two().ilog2() as u8);
        let traits = traits.into_iter().fold(0, |bits, on| bits << 1 | u8::from(on));
        Self([batch, rows, columns, depth, traits])
    }

    /// The tiles that can compute it.
    pub fn tiles(self) -> impl DoubleEndedIterator<Item = Tile> {
        Tile::ALL.into_iter().filter(move |tile| !tile.is_cooperative || self.0[4] & 1 == 1)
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

/// The choice of a tile. All plain tiles add in one order, and so give the same bits.
#[derive(Clone, Default)]
pub struct Tiles {
    pub forced: Option<Tile>,
    pub tuned: FxHashMap<Class, Tile>,
}

impl Tiles {
    /// The tile for `count` products of `rows` by `columns`.
    pub fn choose(&self, class: Class, [count, rows, columns]: [usize; 3], limits: Limits) -> Tile {
        // Untuned: the largest plain tile that is mostly filled and leaves enough workgroups.
        let suits = |tile: &Tile| {
            let groups = rows.div_ceil(tile.rows) * columns.div_ceil(tile.columns);
            let filled = 4 * rows * columns >= 3 * groups * tile.rows * tile.columns;
            !limits.emulated && !tile.is_cooperative && filled && count * groups >= 128
        };
        let known = self.forced.or_else(|| self.tuned.get(&class).copied());
        let known = known.filter(|&known| class.tiles().any(|tile| tile == known));
        known.or_else(|| class.tiles().rev().find(suits)).unwrap_or(Tile::ALL[0])
    }
}
