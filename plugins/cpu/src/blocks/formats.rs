//! From the bytes of a block to its codes and scales. [`BlockFormat`] describes the layouts.

use super::words::Words;
use nn_plugin_api::BlockFormat;

/// How many elements are decoded at once.
pub const GROUP: usize = 32;
/// The lowest bit of each byte.
const ONES: u32 = 0x0101_0101;

/// 32 elements in each lane. One's value is `scale * (code - ZERO) + offset`.
#[derive(Clone, Copy)]
pub struct Group<W: Words> {
    /// Four to a word, in order.
    pub codes: [W::Word; GROUP / 4],
    /// Of the first 16 elements and of the others.
    pub scales: [W::Float; 2],
    pub offset: W::Float,
}

pub trait Format {
    const FORMAT: BlockFormat;
    /// The bits of a code. One of 8 is signed.
    const BITS: u32;
    const ZERO: i32 = 0;
    const HAS_OFFSET: bool = false;
    /// Whether a group's scales can differ.
    const HAS_TWO_SCALES: bool = false;
    /// Where the 16 bytes start that hold the scales.
    const HEAD: usize = 0;

    fn group<W: Words>(block: &Block<W>, number: usize) -> Group<W>;
}

/// A block in each lane.
#[derive(Clone, Copy)]
pub struct Block<W: Words> {
    w: W,
    start: *const u8,
    pitch: usize,
    bytes: usize,
    head: [W::Word; 4],
}

impl<W: Words> Block<W> {
    /// # Safety
    /// While it is in use, a block of `F` is readable at `start`, and at each further lane's multiple
    /// of `pitch` from there.
    #[inline(always)]
    pub unsafe fn new<F: Format>(w: W, start: *const u8, pitch: usize) -> Self {
        const { assert!(F::HEAD + 16 <= F::FORMAT.bytes()) };
        // SAFETY: these bytes lie in the blocks.
        let head = unsafe { w.load(start.add(F::HEAD), pitch) };
        Self { w, start, pitch, bytes: F::FORMAT.bytes(), head }
    }

    #[inline(always)]
    fn four(&self, at: usize) -> [W::Word; 4] {
        assert!(at + 16 <= self.bytes);
        // SAFETY: these bytes lie in the blocks.
        unsafe { self.w.load(self.start.add(at), self.pitch) }
    }

    #[inline(always)]
    fn eight(&self, at: usize) -> [W::Word; 8] {
        let ([a, b, c, d], [e, f, g, h]) = (self.four(at), self.four(at + 16));
        [a, b, c, d, e, f, g, h]
    }

    /// `count` bits from `first` on, of each of 32 bytes.
    #[inline(always)]
    fn bits(&self, at: usize, first: usize, count: u32) -> [W::Word; 8] {
        let mut words = self.eight(at);
        for word in &mut words {
            *word = (*word >> first as u32) & (ONES * ((1 << count) - 1));
        }
        words
    }

    /// The low halves of 16 bytes, and then their high halves.
    #[inline(always)]
    fn nibbles(&self, at: usize) -> [W::Word; 8] {
        let [a, b, c, d] = self.four(at);
        let mut words = [a, b, c, d, a >> 4, b >> 4, c >> 4, d >> 4];
        for word in &mut words {
            *word = *word & (ONES * 15);
        }
        words
    }

    /// The same, each with its bit of `fifths` above it.
    #[inline(always)]
    fn five_bits(&self, at: usize, fifths: W::Word) -> [W::Word; 8] {
        let mut words = self.nibbles(at);
        for (i, word) in words.iter_mut().enumerate() {
            // The product has bit k of the four at bit 4 of byte k.
            *word = *word | (((fifths >> (4 * i as u32)) & 15) * 0x0204_0810) & (ONES << 4);
        }
        words
    }

    /// A group whose scale and offset are the f16 that start the block.
    #[inline(always)]
    fn plain(&self, codes: [W::Word; 8]) -> Group<W> {
        let (scale, offset) = (self.w.half(self.head[0]), self.w.half(self.head[0] >> 16));
        Group { codes, scales: [scale; 2], offset }
    }

    /// A group of q4_k or q5_k, which multiply those by numbers of six bits.
    #[inline(always)]
    fn scaled(&self, codes: [W::Word; 8], number: usize) -> Group<W> {
        let shift = 8 * (number % 4) as u32;
        let [_, a, b, low] = self.head;
        let (a, b, low) = (a >> shift, b >> shift, low >> shift);
        let (a, b) = match number {
            0..4 => (a & 63, b & 63),
            _ => (low & 15 | (a >> 2) & 48, (low >> 4) & 15 | (b >> 2) & 48),
        };
        let Group { scales: [scale, _], offset, .. } = self.plain(codes);
        Group { codes, scales: [scale * self.w.whole(a); 2], offset: -offset * self.w.whole(b) }
    }
}

/// Each byte of `low`, with that of `high` above its four bits.
#[inline(always)]
fn joined<W: Words>(mut low: [W::Word; 8], high: [W::Word; 8]) -> [W::Word; 8] {
    for (low, high) in low.iter_mut().zip(high) {
        *low = *low | high << 4;
    }
    low
}

macro_rules! formats {
    ($($name:ident { $($constant:ident: $kind:ty = $value:expr),* } |$block:ident, $number:pat_param| $group:expr;)*) => {$(
        pub struct $name;

        impl Format for $name {
            const FORMAT: BlockFormat = BlockFormat::$name;
            $(const $constant: $kind = $value;)*

            #[inline(always)]
            fn group<W: Words>($block: &Block<W>, $number: usize) -> Group<W> {
                $group
            }
        }
    )*};
}

formats! {
    Q4_0 { BITS: u32 = 4, ZERO: i32 = 8 } |block, _| block.plain(block.nibbles(2));
    Q4_1 { BITS: u32 = 4, HAS_OFFSET: bool = true } |block, _| block.plain(block.nibbles(4));
    Q5_0 { BITS: u32 = 5, ZERO: i32 = 16 } |block, _| {
        block.plain(block.five_bits(6, block.head[0] >> 16 | block.head[1] << 16))
    };
    Q5_1 { BITS: u32 = 5, HAS_OFFSET: bool = true } |block, _| {
        block.plain(block.five_bits(8, block.head[1]))
    };
    Q8_0 { BITS: u32 = 8 } |block, _| block.plain(block.eight(2));
    Q4K { BITS: u32 = 4, HAS_OFFSET: bool = true } |block, g| {
        block.scaled(block.bits(16 + g / 2 * 32, g % 2 * 4, 4), g)
    };
    Q5K { BITS: u32 = 5, HAS_OFFSET: bool = true } |block, g| {
        let low = block.bits(48 + g / 2 * 32, g % 2 * 4, 4);
        block.scaled(joined::<W>(low, block.bits(16, g, 1)), g)
    };
    Q6K { BITS: u32 = 6, ZERO: i32 = 32, HAS_TWO_SCALES: bool = true, HEAD: usize = 192 } |block, g| {
        let low = block.bits(g / 4 * 64 + g % 2 * 32, (g & 2) * 2, 4);
        let codes = joined::<W>(low, block.bits(128 + g / 4 * 32, g % 4 * 2, 2));
        // Each i8 goes to the top of its word, which keeps its sign and multiplies it by 2^24.
        let (w, pair) = (block.w, block.head[g / 2] >> (16 * (g % 2) as u32));
        let unit = w.half(block.four(194)[3] >> 16) * w.splat(1.0 / (1 << 24) as f32);
        let scales = [unit * w.whole(pair << 24), unit * w.whole(pair >> 8 << 24)];
        Group { codes, scales, offset: w.splat(0.0) }
    };
}

/// Evaluates `$body` with `$F` as the [`Format`] of a [`BlockFormat`], or else `$unknown`.
macro_rules! by_format {
    ($format:expr, $F:ident => $body:expr, else $unknown:expr) => {
        by_format!(@ $format, $F, $body, $unknown; Q4_0 Q4_1 Q5_0 Q5_1 Q8_0 Q4K Q5K Q6K)
    };
    (@ $format:expr, $F:ident, $body:expr, $unknown:expr; $($name:ident)*) => {
        match $format {
            $(nn_plugin_api::BlockFormat::$name => {
                type $F = $crate::blocks::formats::$name;
                $body
            })*
            _ => $unknown,
        }
    };
}
pub(super) use by_format;
