//! Cases of convolution.

use super::activation;
use crate::kit::draw::{Draw, Flavor, Size};
use crate::kit::plan::Plan;
use nn_host::{Op, Result};
use serde_json::json;

/// A convolution. The channels are those of one group.
#[derive(Clone, Copy)]
struct Conv {
    batch: usize,
    groups: usize,
    channels: [usize; 2],
    image: [usize; 2],
    kernel: [usize; 2],
    stride: [usize; 2],
    padding: [usize; 2],
    dilation: [usize; 2],
}

/// A layer with a square kernel, padded by half of it.
const fn layer(
    batch: usize,
    groups: usize,
    channels: [usize; 2],
    image: [usize; 2],
    kernel: usize,
    stride: usize,
) -> Conv {
    let (padding, dilation) = ([kernel / 2; 2], [1; 2]);
    Conv {
        batch,
        groups,
        channels,
        image,
        kernel: [kernel; 2],
        stride: [stride; 2],
        padding,
        dilation,
    }
}

/// The kinds of layer that backends have special kernels for, at awkward sizes.
const LARGE: &[Conv] = &[
    layer(2, 1, [64, 64], [28, 30], 3, 1),
    layer(2, 1, [3, 40], [75, 67], 7, 2),
    layer(3, 1, [300, 70], [14, 15], 1, 1),
    layer(2, 70, [1, 1], [33, 29], 3, 1),
    layer(2, 1, [67, 130], [15, 17], 3, 2),
    layer(1, 1, [270, 136], [7, 7], 3, 1),
    layer(37, 1, [1, 16], [28, 28], 5, 1),
    layer(2, 1, [64, 128], [21, 20], 1, 2),
    layer(2, 4, [17, 24], [19, 23], 3, 1),
    layer(2, 48, [1, 2], [30, 31], 3, 2),
];

fn sizes(draw: &mut Draw) -> Conv {
    if draw.size == Size::Large {
        return draw.in_turn(LARGE);
    }
    let (most_channels, most_side) = draw.by_size([(2, 3), (9, 9), (48, 17), (0, 0)]);
    let channels = [draw.length(most_channels), draw.length(most_channels)];
    let image = [1 + draw.below(most_side), 1 + draw.below(most_side)];
    let (kernel, stride) = draw.pick(&[(1, 1), (3, 1), (3, 1), (3, 2), (5, 1), (1, 2)]);
    let mut conv = layer(1 + draw.below(3), 1, channels, image, kernel, stride);
    match draw.below(5) {
        0 => (conv.groups, conv.channels) = (channels[0] + 1, [1, draw.pick(&[1, 1, 2])]),
        1 => conv.groups = 2 + draw.below(2),
        _ => {}
    }
    if draw.one_in(2) {
        for axis in 0..2 {
            conv.kernel[axis] = 1 + draw.below(draw.by_size([2, 4, 4, 0]));
            conv.stride[axis] = draw.pick(&[1, 1, 2, 3]);
            conv.padding[axis] = draw.pick(&[0, 0, 1, 2, 3]);
            conv.dilation[axis] = draw.pick(&[1, 1, 2, 3]);
            let reach = (conv.kernel[axis] - 1) * conv.dilation[axis];
            conv.image[axis] += reach.saturating_sub(2 * conv.padding[axis]);
        }
    }
    if draw.flavor == Flavor::Empty {
        conv.batch = 0;
    }
    conv
}

pub fn conv2d(draw: &mut Draw) -> Result<Plan> {
    let Conv { batch, groups, channels, image, kernel, stride, padding, dilation } = sizes(draw);
    let side = |axis: usize| {
        (image[axis] + 2 * padding[axis] - dilation[axis] * (kernel[axis] - 1) - 1) / stride[axis]
            + 1
    };
    let y = [batch, groups * channels[1], side(0), side(1)];
    let x = draw.tensor(&[batch, groups * channels[0], image[0], image[1]])?;
    let w = draw.tensor(&[y[1], channels[0], kernel[0], kernel[1]])?;
    let mut args =
        json!({"stride": stride, "padding": padding, "dilation": dilation, "groups": groups});
    // Winograd's method mixes a window's terms with those of its neighbours, so a floor is needed.
    if draw.op == Op::Conv2dBackward {
        return Ok(Plan::new(args, [x, w, draw.tensor(&y)?]).terms(1.0));
    }
    args["activation"] = activation(draw).0.into();
    let residual = draw.one_in(3).then(|| draw.tensor(&y)).transpose()?;
    Ok(Plan::new(args, [Some(x), Some(w), draw.optional(&y[1..2])?, residual]).terms(1.0))
}
