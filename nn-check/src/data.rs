//! A tensor as a case states it, in host memory and apart from any backend.

use crate::invalid;
use nn_host::{DType, Error, ErrorKind, Result, Scalar};
use nn_plugin_api::Layout;

/// A storage, and a view of it.
#[derive(Clone, Debug)]
pub(crate) struct Data {
    pub dtype: DType,
    pub layout: Layout,
    /// The whole storage, which holds every element of the view.
    pub bytes: Vec<u8>,
}

/// `count` copies of the element with these bits. A case may ask for any count.
pub(crate) fn repeated(dtype: DType, bits: u64, count: usize) -> Result<Vec<u8>> {
    let (mut bytes, total) = (Vec::new(), count.saturating_mul(dtype.size()));
    bytes.try_reserve_exact(total).map_err(|_| {
        Error::new(ErrorKind::OutOfMemory, format!("no memory for {count} elements of {dtype}"))
    })?;
    bytes.extend(bits.to_le_bytes().iter().take(dtype.size().min(total)));
    while bytes.len() < total {
        bytes.extend_from_within(..bytes.len().min(total - bytes.len()));
    }
    Ok(bytes)
}

pub(crate) fn row_major(shape: &[usize]) -> Result<Layout> {
    Layout::contiguous(shape)
        .ok_or_else(|| invalid(format!("the shape {shape:?} has too many axes or elements")))
}

impl Data {
    /// A view of a storage that is just long enough for it and for `tail` more elements, and
    /// that holds the element with these bits everywhere.
    pub fn filled(dtype: DType, layout: Layout, tail: usize, bits: u64) -> Result<Self> {
        let bytes = repeated(dtype, bits, layout.offset() + layout.span() + tail)?;
        Ok(Self { dtype, layout, bytes })
    }

    /// A row-major tensor of floats, rounded to `dtype`.
    pub fn of_floats(
        dtype: DType,
        shape: &[usize],
        values: impl IntoIterator<Item = f64>,
    ) -> Result<Self> {
        let mut data = Self::filled(dtype, row_major(shape)?, 0, 0)?;
        data.assign(values.into_iter().map(|x| Scalar::Float(x).to_bits(dtype).unwrap_or(0)));
        Ok(data)
    }

    pub fn shape(&self) -> &[usize] {
        self.layout.shape()
    }

    pub fn storage_len(&self) -> usize {
        self.bytes.len() / self.dtype.size()
    }

    /// Where each element of the view is in the storage, in row-major order.
    pub fn places(&self) -> impl Iterator<Item = usize> + use<> {
        let mut merged = [self.layout];
        Layout::merge_axes(&mut merged);
        let [layout] = merged;
        let (length, stride) = layout.axes().next_back().unwrap_or((1, 0));
        let rows = layout.keep_axes(|axis| axis + 1 < layout.rank()).offsets();
        let rows = rows.take(layout.len()).map(move |row| layout.offset() + row);
        rows.flat_map(move |row| (0..length).map(move |i| row + i * stride))
    }

    #[inline]
    pub fn bits_at(&self, place: usize) -> u64 {
        match self.dtype.size() {
            1 => self.bytes[place].into(),
            2 => u16::from_le_bytes(self.bytes.as_chunks().0[place]).into(),
            4 => u32::from_le_bytes(self.bytes.as_chunks().0[place]).into(),
            _ => u64::from_le_bytes(self.bytes.as_chunks().0[place]),
        }
    }

    #[inline]
    pub fn value_at(&self, place: usize) -> Scalar {
        match self.dtype {
            DType::F32 => f32::from_bits(self.bits_at(place) as u32).into(),
            dtype => Scalar::from_bits(dtype, self.bits_at(place)),
        }
    }

    pub fn bits(&self) -> impl Iterator<Item = u64> {
        self.places().map(|place| self.bits_at(place))
    }

    pub fn values(&self) -> impl Iterator<Item = Scalar> {
        self.places().map(|place| self.value_at(place))
    }

    pub fn floats(&self) -> impl Iterator<Item = f64> {
        self.values().map(Scalar::to_f64)
    }

    /// The largest finite magnitude.
    pub fn largest(&self) -> f64 {
        self.floats().filter(|x| x.is_finite()).fold(0.0, |most, x| most.max(x.abs()))
    }

    /// Sets the view's elements in row-major order.
    pub fn assign(&mut self, elements: impl IntoIterator<Item = u64>) {
        for (place, bits) in self.places().zip(elements) {
            match self.dtype.size() {
                1 => self.bytes[place] = bits as u8,
                2 => self.bytes.as_chunks_mut().0[place] = (bits as u16).to_le_bytes(),
                4 => self.bytes.as_chunks_mut().0[place] = (bits as u32).to_le_bytes(),
                _ => self.bytes.as_chunks_mut().0[place] = bits.to_le_bytes(),
            }
        }
    }

    /// The first place at which `after` differs from this storage, outside the view if
    /// `view_may_change`.
    pub fn first_change(&self, after: &Self, view_may_change: bool) -> Option<usize> {
        let mut allowed = self.clone();
        if view_may_change {
            allowed.assign(after.bits());
        }
        if allowed.bytes == after.bytes {
            return None;
        }
        let byte = allowed.bytes.iter().zip(&after.bytes).position(|(a, b)| a != b)?;
        Some(byte / self.dtype.size())
    }
}
