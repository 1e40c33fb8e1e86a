//! Which pixels of a row the taps of a window's row join.

use crate::ops::convolution::Geometry;
use smallvec::SmallVec;
use std::ops::Range;

/// The pixels of a span.
pub const SPAN: usize = 8;

/// Tap `t` of a run joins pixel `p` of the result with source `p + t`. Offsets count elements, and wrap.
#[derive(Clone)]
pub struct Run {
    /// Which of the interleaved sets of the result's pixels it serves.
    pub phase: usize,
    /// 1, 2, 3 or 5.
    pub len: usize,
    /// Of source 0 in its row, and of tap 0 in the window's row.
    pub source: usize,
    pub tap: usize,
    /// The sources that lie in the image.
    inside: Range<usize>,
}

impl Run {
    /// A bit for each source that some pixels use and that lies in the image, from theirs on.
    #[inline(always)]
    pub fn mask(&self, first: usize, count: usize) -> u32 {
        let below =
            |source: usize| (1 << source.saturating_sub(first).min(count + self.len - 1)) - 1;
        below(self.inside.end) & !below(self.inside.start)
    }
}

pub struct Runs {
    /// In the order of their phases.
    pub all: SmallVec<[Run; 8]>,
    pub phases: usize,
    /// The elements from one source of a run to the next, and from one tap to the next.
    pub source_step: usize,
    pub tap_step: usize,
}

impl Runs {
    /// Backward, the result is dx and the source dy, and a pixel's taps depend on its place within a stride.
    pub fn new(geometry: &Geometry, is_backward: bool) -> Self {
        let Geometry { input, output, window, conv, inputs: channels, .. } = *geometry;
        let [stride, dilation, padding] =
            [conv.stride, conv.dilation, conv.padding].map(|pair| pair[1] as isize);
        let (width, step, phases) =
            if is_backward { (output[1], 1, stride) } else { (input[1], stride, 1) };
        // Each tap's phase, and the column of its source 0.
        let place = |tap: usize| match tap as isize * dilation - padding {
            reach if is_backward => (reach.rem_euclid(stride), -reach.div_euclid(stride)),
            reach => (0, reach),
        };
        let mut taps: SmallVec<[_; 8]> = (0..window[1]).map(|tap| (place(tap), tap)).collect();
        taps.sort_unstable_by_key(|&((phase, column), _)| (phase, column.rem_euclid(step), column));
        // Undilated, the taps of a run are a stride apart.
        let mut all = SmallVec::new();
        for mut taps in taps.chunk_by(|(a, _), (b, _)| dilation == 1 && (a.0, a.1 + step) == *b) {
            while let [((phase, column), tap), ..] = *taps {
                let len = [5, 3, 2, 1].into_iter().find(|&len| len <= taps.len()).unwrap_or(1);
                let reaching =
                    |end: isize| ((end - column).max(0) as usize).div_ceil(step as usize);
                all.push(Run {
                    phase: phase as usize,
                    len,
                    source: (column as usize).wrapping_mul(channels),
                    tap: tap * channels,
                    inside: reaching(0)..reaching(width as isize),
                });
                taps = &taps[len..];
            }
        }
        let tap_step =
            ((if is_backward { -stride } else { stride }) as usize).wrapping_mul(channels);
        Self {
            all,
            phases: phases as usize,
            source_step: (step as usize).wrapping_mul(channels),
            tap_step,
        }
    }
}

/// Evaluates `$body` with `$K` as the length of a run.
macro_rules! by_len {
    ($run:expr, $K:ident => $body:expr) => {
        by_len!($run, $K, $body, 1 2 3; 5)
    };
    ($run:expr, $K:ident, $body:expr, $($len:literal)*; $last:literal) => {
        match $run.len {
            $($len => {
                const $K: usize = $len;
                $body
            })*
            _ => {
                const $K: usize = $last;
                $body
            }
        }
    };
}
pub(super) use by_len;

/// Calls `body` with each number below `count`, which is at most 12, as a constant. A loop might
/// not be unrolled, and would then index vectors that have to stay in registers.
#[inline(always)]
pub fn unrolled(count: usize, mut body: impl FnMut(usize)) {
    macro_rules! each {
        ($($index:literal)*) => {$(if $index < count { body($index) })*};
    }
    each!(0 1 2 3 4 5 6 7 8 9 10 11);
}
