//! The sizes of a convolution, or of a part of one.

use crate::gemm::Axes;
use crate::grid::Region;
use crate::ops::window::Window;
use nn_plugin_api::params::Conv2d;

#[derive(Clone, Copy)]
pub struct Geometry {
    pub batch: usize,
    /// The height and width of x, of y, and of the window.
    pub input: [usize; 2],
    pub output: [usize; 2],
    pub window: [usize; 2],
    /// The channels of x and of y.
    pub inputs: usize,
    pub outputs: usize,
    /// Its padding is that of the top and the left. The other sides have what the windows need.
    pub conv: Conv2d,
}

impl Geometry {
    pub fn new(x: [usize; 4], w: [usize; 4], y: [usize; 4], conv: Conv2d) -> Self {
        Self {
            batch: y[0],
            input: [x[2], x[3]],
            output: [y[2], y[3]],
            window: [w[2], w[3]],
            inputs: x[1],
            outputs: y[1],
            conv,
        }
    }

    /// The input and the output channels of one group.
    pub fn per_group(&self) -> (usize, usize) {
        (self.inputs / self.conv.groups, self.outputs / self.conv.groups)
    }

    pub fn taps(&self) -> usize {
        self.window[0] * self.window[1]
    }

    /// Of y.
    pub fn pixels(&self) -> usize {
        self.batch * self.output[0] * self.output[1]
    }

    pub fn along(&self, axis: usize) -> Window {
        Window {
            input: self.input[axis],
            output: self.output[axis],
            extent: (self.window[axis] - 1) * self.conv.dilation[axis] + 1,
            stride: self.conv.stride[axis],
            padding: self.conv.padding[axis],
        }
    }

    /// The convolution between two regions of `[batch, rows, columns]`, of x and of y. The first
    /// window starts no later than the region of x, unless that is empty.
    pub fn between(&self, x: &Region, y: &Region) -> Self {
        let mut conv = self.conv;
        conv.padding = [0, 1].map(|axis| {
            (x.start[1 + axis] + conv.padding[axis])
                .saturating_sub(y.start[1 + axis] * conv.stride[axis])
        });
        let (input, output) = ([x.shape[1], x.shape[2]], [y.shape[1], y.shape[2]]);
        Self { batch: y.shape[0], input, output, conv, ..*self }
    }

    /// The height and width that the windows cover, if that goes beyond x.
    pub fn padded(&self) -> Option<[usize; 2]> {
        let covered = [0, 1].map(|axis| self.along(axis).covered(self.output[axis]));
        let is_inside =
            |axis: usize| self.conv.padding[axis] == 0 && covered[axis] <= self.input[axis];
        (!(is_inside(0) && is_inside(1))).then_some(covered)
    }

    /// The offsets in the padded image of each window, and of each tap of a group within one.
    pub fn axes(&self) -> (Axes, Axes) {
        let [height, width] = self.padded().unwrap_or(self.input);
        let Conv2d { stride, dilation, .. } = self.conv;
        let (line, pixel) = (width * self.inputs, self.inputs);
        let windows = [
            (self.batch, height * line),
            (self.output[0], stride[0] * line),
            (self.output[1], stride[1] * pixel),
        ];
        let taps = [
            (self.window[0], dilation[0] * line),
            (self.window[1], dilation[1] * pixel),
            (self.per_group().0, 1),
        ];
        (Axes::new(&windows), Axes::new(&taps))
    }

    /// The convolution that takes dy to dx, where the stride is 1 and the padding allows one.
    pub fn mirrored(&self) -> Option<Self> {
        let padding =
            |axis: usize| (self.along(axis).extent - 1).checked_sub(self.conv.padding[axis]);
        let mut conv = self.conv;
        conv.padding = [padding(0)?, padding(1)?];
        let mirrored = Self {
            input: self.output,
            output: self.input,
            inputs: self.outputs,
            outputs: self.inputs,
            conv,
            ..*self
        };
        (self.conv.stride == [1, 1]).then_some(mirrored)
    }
}
