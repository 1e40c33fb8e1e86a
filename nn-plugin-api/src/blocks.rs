//! The formats of quantized weights.

use crate::choices::choices;

choices! {
    /// How a quantized weight stores each block of a row. The layouts and the numbers are GGUF's.
    BlockFormat {
        /// 32 elements: d, then 16 bytes. Byte i has the code of element i in its low half, and that
        /// of i + 16 in its high half. The value is `d * (q - 8)`. In every format, d and m are f16,
        /// q is an element's code, and values are computed in f32.
        Q4_0 = 2 "q4_0" since 2,
        /// 32 elements: d, m, then 16 bytes as in q4_0. The value is `d * q + m`.
        Q4_1 = 3 "q4_1" since 2,
        /// 32 elements: d, a u32 whose bit i is the fifth bit of code i, then 16 bytes as in q4_0.
        /// The value is `d * (q - 16)`.
        Q5_0 = 6 "q5_0" since 2,
        /// 32 elements: d, m, then 20 bytes as in q5_0. The value is `d * q + m`.
        Q5_1 = 7 "q5_1" since 2,
        /// 32 elements: d, then an i8 for each. The value is `d * q`.
        Q8_0 = 8 "q8_0" since 2,
        /// 8 groups of 32 elements: d, m, 12 bytes s, then 128 bytes. Code i of group g is in byte
        /// `g / 2 * 32 + i`, in the high half if g is odd. The value is `d * a * q - m * b`. In the
        /// first four groups `a = s[g] & 63` and `b = s[g + 4] & 63`. In the others
        /// `a = s[g + 4] & 15 | s[g - 4] >> 6 << 4` and `b = s[g + 4] >> 4 | s[g] >> 6 << 4`.
        Q4K = 12 "q4_k" since 2,
        /// As q4_k, with 32 more bytes before the 128. Bit g of the one at i is the fifth bit of
        /// code i of group g.
        Q5K = 13 "q5_k" since 2,
        /// 8 groups of 32 elements: 128 bytes, 64 bytes, an i8 a for each 16 elements, then d. Code i
        /// of group g has four bits in byte `g / 4 * 64 + g % 2 * 32 + i` of the 128, in the high
        /// half if `g & 2`. Two more are in byte `g / 4 * 32 + i` of the 64, from bit `g % 4 * 2`
        /// on. The value is `d * a * (q - 32)`.
        Q6K = 14 "q6_k" since 2,
    }
}

impl BlockFormat {
    /// How many elements a block holds.
    #[inline]
    pub const fn elements(self) -> usize {
        match self {
            Self::Q4_0 | Self::Q4_1 | Self::Q5_0 | Self::Q5_1 | Self::Q8_0 => 32,
            Self::Q4K | Self::Q5K | Self::Q6K => 256,
        }
    }

    /// How many bytes a block takes.
    #[inline]
    pub const fn bytes(self) -> usize {
        match self {
            Self::Q4_0 => 18,
            Self::Q4_1 => 20,
            Self::Q5_0 => 22,
            Self::Q5_1 => 24,
            Self::Q8_0 => 34,
            Self::Q4K => 144,
            Self::Q5K => 176,
            Self::Q6K => 210,
        }
    }
}
