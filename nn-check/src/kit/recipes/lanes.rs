//! The shapes of operations that work along one axis.

use crate::kit::draw::{Draw, Size};

/// A shape and one of its axes. A lane is the elements that differ only along that axis.
#[derive(Clone)]
pub struct Lanes {
    pub shape: Vec<usize>,
    pub axis: usize,
    /// The axis as a caller may write it.
    pub written: i64,
    /// The axis's length when it was drawn, which is 1 at rank 0.
    pub length: usize,
}

impl Lanes {
    /// Draws them, with a rank from `least` on. In most of the larger cases the lanes are longer
    /// than a workgroup, and often within one of a power of two.
    pub fn draw(draw: &mut Draw, least: usize) -> Self {
        let mut shape = draw.shape(least);
        let (axis, written) = draw.axis(shape.len().max(1));
        if draw.size >= Size::Medium && !draw.one_in(3) {
            let power =
                1 << if draw.size == Size::Large { 14 + draw.below(3) } else { 8 + draw.below(6) };
            let length = power - 1 + if draw.one_in(3) { draw.below(power) } else { draw.below(3) };
            shape = draw.lengths(shape.len() - 1, draw.elements().div_ceil(length));
            shape.insert(axis, length);
        }
        let length = shape.get(axis).copied().unwrap_or(1);
        Self { shape, axis, written, length }
    }

    /// The shape with another length along the axis.
    pub fn with_length(&self, length: usize) -> Vec<usize> {
        let lengths = self.shape.iter().enumerate();
        lengths.map(|(axis, &own)| if axis == self.axis { length } else { own }).collect()
    }

    /// How many lanes there are.
    pub fn count(&self) -> usize {
        self.with_length(1).iter().product()
    }

    /// The lane of the element with this row-major number.
    pub fn lane_of(&self, number: usize) -> usize {
        let inner: usize = self.shape.iter().skip(self.axis + 1).product();
        number / (inner * self.length) * inner + number % inner
    }
}
