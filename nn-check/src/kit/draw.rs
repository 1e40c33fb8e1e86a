//! The random choices of one case: its sizes, its layouts and its values.

use crate::data::{Data, row_major};
use crate::invalid;
use nn_host::{DType, Op, Result, Scalar};
use nn_plugin_api::Layout;

/// Lengths on both sides of the usual vector widths, tiles, workgroups and cache blocks.
const LENGTHS: &[usize] = &[
    1, 2, 3, 4, 5, 6, 7, 8, 9, 12, 13, 15, 16, 17, 24, 25, 31, 32, 33, 47, 48, 63, 64, 65, 96, 97,
    127, 128, 129, 193, 255, 256, 257, 385, 511, 513, 768, 1023, 1024, 1025, 2049, 4097, 8200,
];

pub const NAN: f64 = f64::NAN;
pub const INF: f64 = f64::INFINITY;

/// How large a case is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Size {
    /// Shorter than two vectors, and short enough to read.
    Tiny,
    /// A few vectors and tiles.
    Small,
    /// Many tiles and workgroups.
    Medium,
    /// Past cache blocks, and split among threads.
    Large,
}

/// What a case is after, besides sizes and layouts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flavor {
    /// Row-major operands and given outputs, so that the host hands the kernel the guarded
    /// tensors themselves. These come first: a stray write must not hit an unguarded buffer.
    Direct,
    /// Ordinary values.
    Ordinary,
    /// NaN, infinities, ties and the ends of ranges.
    Extreme,
    /// An axis of length 0.
    Empty,
    /// The case with this number among those that bind plugins of ABI 1.2 and later.
    Demanding(usize),
}

/// How an operand's elements lie in its storage.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Arrangement {
    RowMajor,
    /// Axis 1 is innermost, as in channels-last images. A matrix is transposed.
    ChannelsLast,
    Transposed,
    Shuffled,
    /// There is a gap after each innermost run, as in a window on a wider tensor.
    Window,
    /// There is a gap after each element.
    Stepped,
    /// One axis has stride 0.
    Repeated,
}

/// The source of one case's choices. The same seed, row and number always give the same case.
pub struct Draw {
    pub op: Op,
    pub dtype: DType,
    /// The case's number in its row.
    pub number: usize,
    pub size: Size,
    pub flavor: Flavor,
    /// The arrangement of all operands, unless each draws its own.
    arrangement: Option<Arrangement>,
    state: u64,
}

impl Draw {
    pub fn new(seed: u64, op: Op, dtype: DType, number: usize, size: Size) -> Self {
        let flavor = match number {
            0..3 => Flavor::Direct,
            _ if size == Size::Large => Flavor::Ordinary,
            _ if number % 4 == 3 => Flavor::Extreme,
            _ if number % 12 == 5 => Flavor::Empty,
            _ => Flavor::Ordinary,
        };
        let mut draw = Self { op, dtype, number, size, flavor, arrangement: None, state: seed };
        for part in [op.code().into(), dtype.code().into(), number as u64] {
            draw.state = draw.word() ^ part;
        }
        draw.arrangement = match draw.below(10) {
            _ if flavor == Flavor::Direct => Some(Arrangement::RowMajor),
            _ if number == 4 => Some(Arrangement::Stepped),
            0..4 => Some(Arrangement::RowMajor),
            4..6 => Some(Arrangement::ChannelsLast),
            _ => None,
        };
        draw
    }

    /// Makes it the draw of a row's demanding case with this number.
    pub fn demanding(self, turn: usize) -> Self {
        Self { flavor: Flavor::Demanding(turn), ..self }
    }

    /// The next word of SplitMix64.
    pub fn word(&mut self) -> u64 {
        self.state = self.state.wrapping_add(0x9E37_79B9_7F4A_7C15);
        let word = (self.state ^ self.state >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
        let word = (word ^ word >> 27).wrapping_mul(0x94D0_49BB_1331_11EB);
        word ^ word >> 31
    }

    /// A number in `0..count`, or 0 if there is none.
    pub fn below(&mut self, count: usize) -> usize {
        ((u128::from(self.word()) * count as u128) >> 64) as usize
    }

    pub fn one_in(&mut self, count: usize) -> bool {
        self.below(count) == 0
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    /// The choice whose turn it is, so that a row's cases go through them all.
    pub fn in_turn<T: Copy>(&self, choices: &[T]) -> T {
        choices[self.number % choices.len()]
    }

    pub fn shuffled(&mut self, count: usize) -> Vec<usize> {
        let mut order: Vec<_> = (0..count).collect();
        for i in 1..count {
            order.swap(i, self.below(i + 1));
        }
        order
    }

    pub fn is_extreme(&self) -> bool {
        self.flavor == Flavor::Extreme
    }

    /// The one of four values that goes with the case's size.
    pub fn by_size<T: Copy>(&self, values: [T; 4]) -> T {
        values[self.size as usize]
    }

    /// About the most elements that an operand should have.
    pub fn elements(&self) -> usize {
        let largest = self.dtype == DType::F32 && self.number % 4 == 3;
        self.by_size([24, 600, 12_000, if largest { 300_000 } else { 70_000 }])
    }

    /// A length of at most `most`.
    pub fn length(&mut self, most: usize) -> usize {
        self.pick(&LENGTHS[..LENGTHS.partition_point(|&length| length <= most).max(1)])
    }

    /// Lengths whose product is at most about `volume`, and near it in all but small cases.
    pub fn lengths(&mut self, rank: usize, volume: usize) -> Vec<usize> {
        let (mut shape, mut left) = (vec![1; rank], volume);
        for (done, axis) in self.shuffled(rank).into_iter().enumerate() {
            let remaining = rank - done;
            shape[axis] = if remaining == 1 && self.size >= Size::Medium {
                left - self.below(left / 4)
            } else if self.flavor == Flavor::Direct {
                2 + self.below((left as f64).powf(1.0 / remaining as f64) as usize - 1)
            } else {
                self.length(((left as f64).powf(1.5 / remaining as f64) as usize).min(left))
            };
            left = (left / shape[axis]).max(1);
        }
        if self.flavor == Flavor::Empty && rank > 0 {
            shape[self.below(rank)] = 0;
        }
        shape
    }

    /// A shape of this rank.
    pub fn dims<const N: usize>(&mut self) -> [usize; N] {
        let lengths = self.lengths(N, self.elements());
        std::array::from_fn(|axis| lengths[axis])
    }

    /// A shape of any rank from `least` on.
    pub fn shape(&mut self, least: usize) -> Vec<usize> {
        let rank = match self.size {
            _ if self.flavor == Flavor::Direct => 1 + self.number % 2,
            Size::Tiny => self.pick(&[0, 1, 2, 2, 3]),
            Size::Small => self.pick(&[1, 2, 2, 2, 3, 3, 4, 4, 5, 8]),
            _ => self.pick(&[1, 2, 2, 3, 4]),
        };
        self.lengths(rank.max(least), self.elements())
    }

    /// A shape that broadcasts to this one, and is often the same.
    pub fn broadcastable(&mut self, shape: &[usize]) -> Vec<usize> {
        if self.flavor == Flavor::Direct || !self.one_in(3) {
            return shape.into();
        }
        let dropped = self.below(shape.len() + 1);
        shape[dropped..].iter().map(|&length| if self.one_in(3) { 1 } else { length }).collect()
    }

    /// An axis, and the same one as a caller may write it.
    pub fn axis(&mut self, rank: usize) -> (usize, i64) {
        let axis = if self.one_in(3) { rank - 1 } else { self.below(rank) };
        (axis, axis as i64 - if self.one_in(3) { rank as i64 } else { 0 })
    }

    fn layout(&mut self, shape: &[usize], may_repeat: bool) -> Result<Layout> {
        use Arrangement::{
            ChannelsLast, Repeated, RowMajor, Shuffled, Stepped, Transposed, Window,
        };
        let all = [RowMajor, ChannelsLast, Transposed, Shuffled, Window, Stepped, Repeated];
        let arrangement = self.arrangement.unwrap_or_else(|| self.pick(&all));
        let rank = shape.len();
        let mut order: Vec<_> = (0..rank).collect();
        match arrangement {
            ChannelsLast if rank > 2 => order[1..].rotate_left(1),
            ChannelsLast | Transposed if rank >= 2 => order.swap(rank - 2, rank - 1),
            Shuffled => order = self.shuffled(rank),
            _ => {}
        }
        let (mut strides, mut step) = (vec![0; rank], if arrangement == Stepped { 2 } else { 1 });
        let mut gap = if arrangement == Window { self.pick(&[1, 3, 4]) } else { 0 };
        for &axis in order.iter().rev() {
            strides[axis] = step;
            step = step * shape[axis].max(1) + std::mem::take(&mut gap);
        }
        if arrangement == Repeated && may_repeat && rank > 0 {
            strides[self.below(rank)] = 0;
        }
        let offset = if self.one_in(4) { self.pick(&[1, 3, 6]) } else { self.guard() };
        Layout::new(shape, &strides, offset).ok_or_else(|| invalid("the kit drew too large a view"))
    }

    /// How many guard elements follow a view, and usually precede it.
    fn guard(&self) -> usize {
        self.by_size([8, 64, 256, 256])
    }

    /// A view among guard values. An input's guard is NaN, which spoils whatever reads it. An
    /// output's is finite, so that adding to it shows too.
    fn guarded(&mut self, dtype: DType, shape: &[usize], role: Role) -> Result<Data> {
        let guard = match dtype {
            DType::Bool => Scalar::Int(self.below(2) as i64),
            _ if dtype.is_float() && role != Role::Output => Scalar::Float(NAN),
            _ => Scalar::Int(77),
        };
        let layout = self.layout(shape, role == Role::Input)?;
        Data::filled(dtype, layout, self.guard(), guard.to_bits(dtype).unwrap_or(0))
    }

    /// A guarded view whose elements come from `value`.
    pub fn tensor_of(
        &mut self,
        dtype: DType,
        shape: &[usize],
        role: Role,
        mut value: impl FnMut(&mut Self) -> Scalar,
    ) -> Result<Data> {
        let mut data = self.guarded(dtype, shape, role)?;
        let elements = (0..row_major(shape)?.len()).map(|_| value(self).to_bits(dtype));
        data.assign(elements.map(Option::unwrap_or_default));
        Ok(data)
    }

    /// The elements of `source` in a new guarded view.
    pub fn placed(&mut self, source: &Data) -> Result<Data> {
        let mut data = self.guarded(source.dtype, source.shape(), Role::Derived)?;
        data.assign(source.bits());
        Ok(data)
    }

    /// A multiple of 0.001 from `low` to `high`. Such numbers fill a mantissa, yet print short.
    pub fn real(&mut self, low: f64, high: f64) -> f64 {
        ((low * 1000.0).round() + self.below(((high - low) * 1000.0) as usize + 1) as f64) / 1000.0
    }

    /// An ordinary value: a float within 2 of zero, a small integer, or a bool.
    pub fn value(&mut self, dtype: DType) -> Scalar {
        match dtype.integer_range() {
            None => self.real(-2.0, 2.0).into(),
            Some((_, 1)) => self.one_in(2).into(),
            Some((least, _)) => (self.below(19) as i64 - if least < 0 { 9 } else { 0 }).into(),
        }
    }

    /// One of `floats`, or for another dtype an integer that is near an end of its range or is
    /// too long for a float.
    pub fn extreme(&mut self, dtype: DType, floats: &[f64]) -> Scalar {
        let Some((least, most)) = dtype.integer_range() else { return self.pick(floats).into() };
        let all = [least, least + 1, most, most - 1, most / 3, 0, 1, -1, 16_777_217, 1 << 32 | 5];
        let value = self.pick(&all).clamp(least, most);
        i64::try_from(value).map_or(Scalar::UInt(value as u64), Scalar::Int)
    }

    /// An input of ordinary values, in the row's dtype.
    pub fn tensor(&mut self, shape: &[usize]) -> Result<Data> {
        self.tensor_of(self.dtype, shape, Role::Input, |draw| draw.value(draw.dtype))
    }

    /// The same, or nothing.
    pub fn optional(&mut self, shape: &[usize]) -> Result<Option<Data>> {
        (!self.one_in(3)).then(|| self.tensor(shape)).transpose()
    }

    /// An input of floats from `low` to `high`.
    pub fn between(&mut self, shape: &[usize], low: f64, high: f64) -> Result<Data> {
        self.tensor_of(self.dtype, shape, Role::Input, |draw| draw.real(low, high).into())
    }

    /// An input of ordinary values. In an extreme case, one in `rarity` is extreme.
    pub fn sprinkled(&mut self, shape: &[usize], rarity: usize, floats: &[f64]) -> Result<Data> {
        self.tensor_of(self.dtype, shape, Role::Input, |draw| {
            match draw.is_extreme() && draw.one_in(rarity) {
                true => draw.extreme(draw.dtype, floats),
                false => draw.value(draw.dtype),
            }
        })
    }

    pub fn mask(&mut self, shape: &[usize]) -> Result<Data> {
        self.tensor_of(DType::Bool, shape, Role::Input, |draw| draw.value(DType::Bool))
    }

    /// Indices below `count`, as i32 or i64, of which about a third are `ignored` if that is given.
    /// Some extreme cases have one that is out of range.
    pub fn indices(&mut self, shape: &[usize], count: usize, ignored: Option<i64>) -> Result<Data> {
        let dtype = self.pick(&[DType::I32, DType::I64]);
        let total: usize = shape.iter().product();
        let (mut at, spoiled) = (0, self.has_bad_index().then(|| self.below(total)));
        let wide = if dtype == DType::I64 { 1 << 32 } else { i32::MAX.into() };
        let bad = self.pick(&[-1, count as i64, wide]);
        // With repeats the bad index could be overwritten.
        let role = if spoiled.is_some() { Role::Derived } else { Role::Input };
        self.tensor_of(dtype, shape, role, |draw| {
            at += 1;
            Scalar::Int(match ignored {
                _ if spoiled == Some(at - 1) => bad,
                Some(ignored) if draw.one_in(3) => ignored,
                _ => draw.below(count) as i64,
            })
        })
    }

    pub fn has_bad_index(&self) -> bool {
        self.is_extreme() && self.number % 8 == 7
    }
}

/// What a tensor is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// An input, whose elements may share places.
    Input,
    /// An input whose every element matters.
    Derived,
    /// A tensor that is written.
    Output,
}
