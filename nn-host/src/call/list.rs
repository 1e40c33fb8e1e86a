//! The list in which a builder keeps its operands.

use std::ops::Deref;

/// Holds up to `N` items with no allocation. Unlike a `SmallVec` it is covariant in `T`, so a
/// builder that was begun elsewhere can take a tensor with a shorter life.
pub(crate) enum List<T, const N: usize> {
    Empty,
    Inline([T; N], usize),
    Spilled(Vec<T>),
}

impl<T: Copy, const N: usize> List<T, N> {
    #[inline]
    pub fn push(&mut self, item: T) {
        match self {
            Self::Empty => *self = Self::Inline([item; N], 1),
            Self::Inline(items, len) if *len < N => {
                items[*len] = item;
                *len += 1;
            }
            Self::Inline(items, _) => *self = Self::Spilled([&items[..], &[item]].concat()),
            Self::Spilled(items) => items.push(item),
        }
    }

    #[inline]
    pub fn extend(&mut self, items: impl IntoIterator<Item = T>) {
        items.into_iter().for_each(|item| self.push(item));
    }
}

impl<T, const N: usize> Deref for List<T, N> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        match self {
            Self::Empty => &[],
            Self::Inline(items, len) => &items[..*len],
            Self::Spilled(items) => items,
        }
    }
}
