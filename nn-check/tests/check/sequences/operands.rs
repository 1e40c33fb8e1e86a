//! Tensors that are drawn from the bytes: new ones, and views of those that exist.

use nn_host::{Backend, DType, Scalar, Tensor};

/// No larger operand is made.
const MOST_ELEMENTS: usize = 3000;
/// How many earlier tensors a step can use.
const KEPT: usize = 8;

/// The input as a source of choices. Past its end, each is the first.
pub struct Bytes<'a>(pub &'a [u8]);

impl Bytes<'_> {
    pub fn below(&mut self, bound: usize) -> usize {
        self.0.split_off_first().map_or(0, |&byte| usize::from(byte) % bound.max(1))
    }

    pub fn one_in(&mut self, count: usize) -> bool {
        self.below(count) == count - 1
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }

    /// Mostly short, and sometimes on either side of a vector's or a tile's length.
    pub fn length(&mut self) -> usize {
        self.pick(&[1, 2, 3, 4, 2, 3, 1, 2, 3, 5, 4, 6, 7, 8, 9, 16, 17, 33, 65, 0])
    }

    pub fn order(&mut self, rank: usize) -> Vec<usize> {
        let mut order: Vec<usize> = (0..rank).collect();
        for axis in 1..rank {
            order.swap(axis, axis - self.below(axis + 1));
        }
        order
    }
}

/// Where each of a tensor's elements is in its storage, in row-major order.
pub fn places(tensor: &Tensor) -> Vec<usize> {
    let start = if tensor.is_empty() { vec![] } else { vec![tensor.offset()] };
    tensor.shape().iter().zip(tensor.strides()).fold(start, |places, (&length, &stride)| {
        places.iter().flat_map(|place| (0..length).map(move |i| place + i * stride)).collect()
    })
}

/// The bits of a row-major tensor's elements.
pub fn read(tensor: &Tensor) -> Vec<u64> {
    let size = tensor.dtype().size();
    let mut bytes = vec![0; tensor.len() * size];
    tensor.read_bytes(&mut bytes).unwrap();
    let word = |bytes: &[u8]| bytes.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte));
    bytes.chunks(size).map(word).collect()
}

pub fn to_bytes(bits: &[u64], dtype: DType) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(bits.len() * 8);
    bits.iter().for_each(|bits| bytes.extend_from_slice(&bits.to_le_bytes()[..dtype.size()]));
    bytes
}

pub fn upload(backend: &Backend, bits: &[u64], dtype: DType, shape: &[usize]) -> Tensor {
    backend.from_bytes(&to_bytes(bits, dtype), dtype, shape).unwrap()
}

/// A tensor, and all of its storage as one row.
#[derive(Clone)]
pub struct Operand {
    pub view: Tensor,
    pub whole: Tensor,
}

impl Operand {
    /// A tensor that fills a storage of its own.
    pub fn new(view: Tensor) -> Self {
        Self { whole: view.as_strided(&[view.len()], &[1], 0).unwrap(), view }
    }

    /// Its elements, found without any kernel.
    pub fn bits(&self) -> Vec<u64> {
        let all = read(&self.whole);
        places(&self.view).into_iter().map(|place| all[place]).collect()
    }
}

pub struct Operands<'a> {
    pub bytes: Bytes<'a>,
    pub backend: Backend,
    pub kept: Vec<Operand>,
}

impl Operands<'_> {
    pub fn keep(&mut self, operand: Operand) {
        if operand.view.shape().iter().map(|&length| length.max(1)).product::<usize>()
            <= MOST_ELEMENTS
        {
            self.kept.insert(0, operand);
            self.kept.truncate(KEPT);
        }
    }

    pub fn earlier(&mut self, fits: impl Fn(&Operand) -> bool) -> Option<Operand> {
        let fitting: Vec<_> = self.kept.iter().filter(|operand| fits(operand)).collect();
        fitting.get(self.bytes.below(fitting.len())).map(|&operand| operand.clone())
    }

    /// A new shape, or that of an earlier tensor.
    pub fn shape(&mut self) -> Vec<usize> {
        match self.earlier(|_| true).filter(|_| self.bytes.one_in(2)) {
            Some(earlier) => earlier.view.shape().into(),
            None => (0..self.bytes.below(5)).map(|_| self.bytes.length()).collect(),
        }
    }

    /// An earlier tensor, another view of an earlier storage, or a view of a new one. Nothing if
    /// it would be too large.
    pub fn draw(&mut self, dtype: DType, shape: &[usize]) -> Option<Operand> {
        let source = self.bytes.below(4);
        let is_same = |it: &Operand| (it.view.dtype(), it.view.shape()) == (dtype, shape);
        if let Some(earlier) = (source == 1).then(|| self.earlier(is_same)).flatten() {
            return Some(earlier);
        }
        let (strides, span) = self.strides(shape)?;
        let holds = |it: &Operand| it.whole.dtype() == dtype && it.whole.len() >= span;
        let whole = match (source > 0).then(|| self.earlier(holds)).flatten() {
            Some(earlier) => earlier.whole,
            None => {
                let count = span + self.bytes.pick(&[0, 1, 3, 20]);
                self.storage(dtype, count)
            }
        };
        let offset = self.bytes.below(whole.len() - span + 1);
        let operand = Operand { view: whole.as_strided(shape, &strides, offset).unwrap(), whole };
        self.keep(operand.clone());
        Some(operand)
    }

    /// Strides in any order, with gaps, broadcasts and overlaps, and the elements that they span.
    fn strides(&mut self, shape: &[usize]) -> Option<(Vec<usize>, usize)> {
        shape
            .iter()
            .try_fold(MOST_ELEMENTS, |room, &length| Some(room / length.max(1)))
            .filter(|&room| room > 0)?;
        let (mut strides, mut span) = (vec![0; shape.len()], 1);
        let is_plain = self.bytes.below(3) == 0;
        let order =
            if is_plain { (0..shape.len()).collect() } else { self.bytes.order(shape.len()) };
        for axis in order.into_iter().rev() {
            strides[axis] = match if is_plain { 0 } else { self.bytes.below(16) } {
                11 | 12 => span + 1,
                13 => 2 * span,
                14 => 1,
                15 => 0,
                _ => span,
            };
            span += strides[axis] * shape[axis].saturating_sub(1);
        }
        Some((strides, if shape.contains(&0) { 0 } else { span }))
    }

    /// Small values, and now and then the hard ones among them.
    pub fn storage(&mut self, dtype: DType, count: usize) -> Tensor {
        const HARD: [f64; 8] =
            [f64::NAN, f64::INFINITY, f64::NEG_INFINITY, -0.0, 100.0, -100.0, 6e4, 1e-4];
        let (seed, has_hard) = (self.bytes.below(256) as u64, self.bytes.one_in(8));
        let element = |i: u64| {
            let word = (i + (seed << 16)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
            let word = ((word ^ word >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 40) as i64;
            let hard = (has_hard && word % 5 == 0).then_some(word as usize / 5 % HARD.len());
            let value: Scalar = match (dtype.integer_range(), hard) {
                _ if dtype == DType::Bool => (word % 2).into(),
                (None, Some(hard)) => HARD[hard].into(),
                (None, None) => ((word % 33 - 16) as f64 / 8.0).into(),
                (Some((least, most)), Some(hard)) => {
                    return [least, most][hard % 2] as u64;
                }
                (Some((0, _)), None) => (word % 9).into(),
                (Some(_), None) => (word % 9 - 4).into(),
            };
            value.to_bits(dtype).unwrap()
        };
        upload(&self.backend, &(0..count as u64).map(element).collect::<Vec<_>>(), dtype, &[count])
    }

    /// Indices below `bound`, or now and then any.
    pub fn indices(&mut self, count: usize, bound: usize) -> Option<Operand> {
        let dtype = self.bytes.pick(&[DType::I32, DType::I64]);
        if self.bytes.one_in(8) {
            return self.draw(dtype, &[count]);
        }
        let (step, start) = (self.bytes.below(7), self.bytes.below(bound));
        let bits: Vec<_> = (0..count).map(|i| ((start + i * step) % bound.max(1)) as u64).collect();
        Some(Operand::new(upload(&self.backend, &bits, dtype, &[count])))
    }
}
