//! What patterns do with views. Above all, they follow elements from one layout to another.

use crate::graph::ir::{Operand, View};
use crate::{Dims, MAX_RANK};
use nn_plugin_api::Layout;

impl View {
    /// Where this view's elements are once each element of `from` has moved to its place in `to`,
    /// which has the same shape. It is `None` if any lies outside `from`, or if strides cannot
    /// express the result.
    pub fn carried(&self, from: &Self, to: &Self) -> Option<Self> {
        let fits = (self.buffer, self.dtype) == (from.buffer, from.dtype)
            && from.shape() == to.shape()
            && !(self.layout.is_empty() || from.layout.is_empty());
        if !fits || self == from {
            return fits.then_some(*to);
        }
        let order = from.layout.stride_order();
        let mut layouts = [from.layout.permute(&order)?, to.layout.permute(&order)?];
        Layout::merge_axes(&mut layouts);
        let [old, new] = layouts;

        // A distance is so many steps along each axis. All the distances together must stay within
        // each axis, for past its end the two layouts go on in different ways.
        let mut reached = [0; MAX_RANK];
        let mut translate = |mut distance: usize, times: usize| {
            let mut translated = 0;
            for (axis, (len, stride)) in old.axes().enumerate() {
                let steps = distance.checked_div(stride)?;
                reached[axis] += steps * times;
                if reached[axis] >= len {
                    return None;
                }
                distance %= stride;
                translated += steps * new.strides()[axis];
            }
            (distance == 0).then_some(translated)
        };
        let offset = new.offset() + translate(self.layout.offset().checked_sub(old.offset())?, 1)?;
        let mut strides = Dims::new(self.layout.strides())?;
        for (stride, &len) in strides.iter_mut().zip(self.shape()).filter(|&(_, &len)| len > 1) {
            *stride = translate(*stride, len - 1)?;
        }
        Some(Self { layout: Layout::new(self.shape(), &strides, offset)?, ..*to })
    }

    pub fn rank(&self) -> usize {
        self.layout.rank()
    }

    /// Whether it has any element more than once.
    pub fn repeats(&self) -> bool {
        self.layout.axes().any(|(len, stride)| len > 1 && stride == 0)
    }

    /// The values along one axis, if it only repeats them along the others.
    pub fn along(&self, axis: usize) -> Option<Self> {
        let others = self.layout.keep_axes(|&other| other != axis);
        let layout = self.layout.keep_axes(|&other| other == axis);
        (others.span() == 1 && layout.rank() == 1).then_some(Self { layout, ..*self })
    }

    /// This vector along one axis of a shape, and repeated along the others.
    pub fn spread(&self, axis: usize, shape: &[usize]) -> Option<Self> {
        let mut lengths = Dims::new(shape)?.map(|_| 1);
        *lengths.get_mut(axis)? = self.layout.len();
        self.reshape(&lengths)?.broadcast(shape)
    }

    /// The last two axes swapped.
    pub fn transposed(&self) -> Option<Self> {
        let mut order = Dims::collect(0..self.rank())?;
        order.swap(self.rank().checked_sub(2)?, self.rank() - 1);
        Some(Self { layout: self.layout.permute(&order)?, ..*self })
    }

    /// The matrix of its rows, if strides can express that.
    pub fn rows(&self) -> Option<Self> {
        let (&width, leading) = self.shape().split_last()?;
        self.reshape(&[leading.iter().product(), width])
    }

    /// `len` entries of an axis from `start` on.
    pub fn slice(&self, axis: usize, start: usize, len: usize) -> Option<Self> {
        Some(Self { layout: self.layout.slice(axis, start, len, 1)?, ..*self })
    }

    /// It at index 0 of an axis, and without that axis.
    pub fn without(&self, axis: usize) -> Self {
        Self { layout: self.layout.keep_axes(|&other| other != axis), ..*self }
    }
}

impl From<View> for Operand {
    fn from(view: View) -> Self {
        Self::View(view)
    }
}

impl From<Option<View>> for Operand {
    fn from(view: Option<View>) -> Self {
        view.map_or(Self::Absent, Self::View)
    }
}

#[test]
fn a_carried_view_has_the_elements_that_moved() {
    let view = |buffer, layout| View { buffer, dtype: crate::DType::F32, layout };
    let places =
        |view: &View| Vec::from_iter(view.layout.offsets().map(|at| at + view.layout.offset()));
    let wide = Layout::contiguous(&[2, 3, 6]).unwrap();
    let layouts = [
        Layout::contiguous(&[2, 3, 4]),
        Layout::ordered(&[2, 3, 4], &[0, 2, 1]),
        Layout::ordered(&[2, 3, 4], &[2, 0, 1]),
        wide.slice(2, 1, 4, 1),
    ];
    let layouts = layouts.map(Option::unwrap);
    let mut carried = 0;
    for (from, to) in layouts.iter().flat_map(|&a| layouts.map(|b| (view(0, a), view(1, b)))) {
        let (old, new) = (places(&from), places(&to));
        for case in 0..4 * 4 * 14 * 14 * 6 {
            let shape = [1 + case % 4, 1 + case / 4 % 4];
            let strides = [case / 16 % 14, case / 224 % 14];
            let before = view(0, Layout::new(&shape, &strides, case / 3136).unwrap());
            let Some(after) = before.carried(&from, &to) else { continue };
            let moved = |place| new[old.iter().position(|&own| own == place).unwrap()];
            assert_eq!(places(&after), Vec::from_iter(places(&before).into_iter().map(moved)));
            carried += 1;
        }
        assert!(from.transposed().unwrap().carried(&from, &to) == to.transposed());
    }
    assert!(carried > 10_000);
}
