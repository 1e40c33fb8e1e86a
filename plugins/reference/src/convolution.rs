//! Convolution, as a matrix product for each image and group: the group's weights
//! `[outputs, taps]` times its patches `[taps, positions]`.

use crate::arrays::{array, floats, floats_or, store};
use crate::elementwise::activate;
use ndarray::{Array2, Array3, Array4, ArrayView1, Axis, Ix1, Ix4, indices, s};
use nn_plugin_api::operands;
use nn_plugin_api::params::Conv2d;
use nn_plugin_api::sdk::{Call, Result};

/// For each tap and output position, the row-major number of the element of one group's input
/// that is read there, or nothing in the padding.
struct Patches(Array2<Option<usize>>);

impl Patches {
    fn new(conv: &Conv2d, x: [usize; 4], w: [usize; 4], y: [usize; 4]) -> Result<Self> {
        let source = |axis: usize, tap: usize, position: usize| {
            let padded = position * conv.stride[axis] + tap * conv.dilation[axis];
            padded.checked_sub(conv.padding[axis]).filter(|&at| at < x[2 + axis])
        };
        let sources = indices((w[1], w[2], w[3], y[2], y[3])).into_iter().map(
            |(channel, row, column, i, j)| {
                Some((channel * x[2] + source(0, row, i)?) * x[3] + source(1, column, j)?)
            },
        );
        array(&[w[1] * w[2] * w[3], y[2] * y[3]], sources).map(Self)
    }

    fn of(&self, input: ArrayView1<f64>) -> Array2<f64> {
        self.0.mapv(|source| source.map_or(0.0, |source| input[source]))
    }
}

/// Images as `[batch, groups, elements]`.
fn grouped_images(x: Array4<f64>, groups: usize) -> Result<Array3<f64>> {
    let (batch, channels, height, width) = x.dim();
    array(&[batch, groups, channels / groups * height * width], x)
}

/// Weights as `[groups, outputs, taps]`.
fn grouped_weights(w: Array4<f64>, groups: usize) -> Result<Array3<f64>> {
    let (outputs, inputs, rows, columns) = w.dim();
    array(&[groups, outputs / groups, inputs * rows * columns], w)
}

pub fn conv2d(call: &Call) -> Result<()> {
    use operands::conv2d::{B, RESIDUAL, W, X, out};
    let conv: Conv2d = call.params()?;
    let shape = call.output(out::Y)?.dims()?;
    let patches = Patches::new(&conv, call.input(X)?.dims()?, call.input(W)?.dims()?, shape)?;
    let x = grouped_images(floats(call, X)?, conv.groups)?;
    let w = grouped_weights(floats(call, W)?, conv.groups)?;
    let products = indices((shape[0], conv.groups)).into_iter().flat_map(|(image, group)| {
        w.index_axis(Axis(0), group).dot(&patches.of(x.slice(s![image, group, ..])))
    });
    let y: Array4<f64> = array(&shape, products)?;
    let b = floats_or(call, B, Ix1(shape[1]), 0.0)?.insert_axis(Axis(1)).insert_axis(Axis(2));
    let residual = floats_or(call, RESIDUAL, y.raw_dim(), 0.0)?;
    store(call, out::Y, activate(conv.activation, y + b + residual)?)
}

pub fn conv2d_backward(call: &Call) -> Result<()> {
    use operands::conv2d_backward::{DY, W, X, out};
    let conv: Conv2d = call.params()?;
    let shape @ [batch, outputs, height, width] = call.input(DY)?.dims()?;
    let dy = floats::<Ix4>(call, DY)?;
    store(call, out::DB, dy.axis_iter(Axis(1)).map(|channel| channel.sum()))?;
    let dy: Array4<f64> = array(&[batch, conv.groups, outputs / conv.groups, height * width], dy)?;

    if let Some(output) = call.optional_output(out::DX) {
        let patches = Patches::new(&conv, output.dims()?, call.input(W)?.dims()?, shape)?;
        let w = grouped_weights(floats(call, W)?, conv.groups)?;
        let mut dx = grouped_images(Array4::zeros(output.dims::<4>()?), conv.groups)?;
        for (image, group) in indices((batch, conv.groups)) {
            let slopes = w.index_axis(Axis(0), group).t().dot(&dy.slice(s![image, group, .., ..]));
            for (source, slope) in patches.0.iter().zip(slopes) {
                if let Some(source) = *source {
                    dx[[image, group, source]] += slope;
                }
            }
        }
        store(call, out::DX, dx)?;
    }

    if let Some(output) = call.optional_output(out::DW) {
        let patches = Patches::new(&conv, call.input(X)?.dims()?, output.dims()?, shape)?;
        let x = grouped_images(floats(call, X)?, conv.groups)?;
        let mut dw = grouped_weights(Array4::zeros(output.dims::<4>()?), conv.groups)?;
        for (image, group) in indices((batch, conv.groups)) {
            let patches = patches.of(x.slice(s![image, group, ..]));
            let mut dw = dw.index_axis_mut(Axis(0), group);
            dw += &dy.slice(s![image, group, .., ..]).dot(&patches.t());
        }
        store(call, out::DW, dw)?;
    }
    Ok(())
}
