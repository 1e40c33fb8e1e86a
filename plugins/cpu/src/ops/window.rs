//! A window that slides along one axis of an image.

use nn_plugin_api::params::Pool2d;
use std::ops::Range;

/// Tap `t` of output `o` reads input `o * stride + t * dilation - padding`.
#[derive(Clone, Copy)]
pub struct Window {
    /// The lengths of the input and of the output.
    pub input: usize,
    pub output: usize,
    /// From the first tap to the last, both included.
    pub extent: usize,
    pub stride: usize,
    pub padding: usize,
}

impl Window {
    /// The windows of a pooling from `input` to `output`, down and across.
    pub fn of_pool(pool: &Pool2d, input: [usize; 4], output: [usize; 4]) -> [Self; 2] {
        [0, 1].map(|axis| Self {
            input: input[2 + axis],
            output: output[2 + axis],
            extent: pool.kernel[axis],
            stride: pool.stride[axis],
            padding: pool.padding[axis],
        })
    }

    /// How many positions this many neighbouring windows cover, with the padding.
    #[inline]
    pub fn covered(&self, outputs: usize) -> usize {
        outputs.checked_sub(1).map_or(0, |gaps| gaps * self.stride + self.extent)
    }

    /// The inputs that some outputs' windows cover.
    #[inline(always)]
    pub fn sources(&self, outputs: Range<usize>) -> Range<usize> {
        let start = outputs.start * self.stride;
        let inside = |at: usize| at.saturating_sub(self.padding).min(self.input);
        inside(start)..inside(start + self.covered(outputs.len()))
    }

    /// The outputs whose windows cover any of some inputs.
    #[inline]
    pub fn touching(&self, inputs: Range<usize>) -> Range<usize> {
        let first = (inputs.start + self.padding + 1).saturating_sub(self.extent);
        let end = self.output.min((inputs.end + self.padding).div_ceil(self.stride));
        end.min(first.div_ceil(self.stride))..end
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_output_touches_just_the_inputs_that_are_its_sources() {
        for code in 0..4 * 4 * 4 {
            let [extent, stride, padding] = [1 + code % 4, 1 + code / 4 % 4, code / 16];
            let output = (7 + 2 * padding - extent) / stride + 1;
            let window = Window { input: 7, output, extent, stride, padding };
            for (input, output) in (0..7).flat_map(|i| (0..output).map(move |o| (i, o))) {
                let covers =
                    (output * stride..output * stride + extent).contains(&(input + padding));
                assert_eq!(window.sources(output..output + 1).contains(&input), covers);
                assert_eq!(window.touching(input..input + 1).contains(&output), covers);
            }
        }
    }
}
