//! Sorting, and the first few of a sort.
//!
//! Each element becomes an unsigned *key* that rises in the wanted order, and an *entry* is a key
//! with the element's position below it. Entries all differ, so any way of ordering them is stable.
//! Long rows are sorted by radix. For a few of many, a filter drops each key that is no better than
//! the k-th so far, in vectors. Values are fetched by position at the end, so they keep their bits.

use crate::engine::steps::by_size;
use crate::simd::{Isa, simd};
use crate::view::{View, copy_strided};
use crate::work::Work;
use bytemuck::{Pod, cast_slice, cast_slice_mut};
use nn_plugin_api::params::{Sort, Topk};
use nn_plugin_api::sdk::Result;
use nn_plugin_api::{DType, Op, bf16, f16, operands};
use std::ops::{BitXor, Not};
use std::slice::from_raw_parts;

/// How many keys are made at a time.
const BLOCK: usize = 256;
/// How many keys the filter tests at once.
const GROUP: usize = 16;
/// Up to this length, several rows make their keys together.
const SHORT_ROW: usize = 32;
/// Radix sorting pays from this length on.
const LONG_ROW: usize = 192;

/// An unsigned integer that holds a key, and the one of twice its size that holds an entry.
trait Key: Pod + Ord + Send + Sync + From<u8> + Not<Output = Self> + BitXor<Output = Self> {
    type Entry: Pod + Ord + Send;

    fn entry(self, position: usize) -> Self::Entry;
    fn of(entry: Self::Entry) -> Self;
    fn position(entry: Self::Entry) -> usize;
    /// The low bits of a number.
    fn wrapping(bits: u64) -> Self;
    fn get(self) -> u64;
}

macro_rules! keys {
    ($($Key:ty: $Entry:ty),*) => {$(
        impl Key for $Key {
            type Entry = $Entry;

            #[inline(always)]
            fn entry(self, position: usize) -> $Entry {
                <$Entry>::from(self) << Self::BITS | position as $Entry
            }

            #[inline(always)]
            fn of(entry: $Entry) -> Self {
                (entry >> Self::BITS) as Self
            }

            #[inline(always)]
            fn position(entry: $Entry) -> usize {
                entry as Self as usize
            }

            #[inline(always)]
            fn wrapping(bits: u64) -> Self {
                bits as Self
            }

            #[inline(always)]
            fn get(self) -> u64 {
                self as u64
            }
        }
    )*};
}
keys!(u32: u64, u64: u128);

/// Sets the keys of some elements, given as bytes. They are flipped by `mask`.
#[inline(always)]
fn make_keys<K: Key>(dtype: DType, mask: K, elements: &[u8], keys: &mut [K]) {
    macro_rules! each {
        (|$x:ident: $T:ty| $key:expr) => {
            for (key, &$x) in keys.iter_mut().zip(cast_slice::<u8, $T>(elements)) {
                *key = K::wrapping($key as u64) ^ mask;
            }
        };
    }
    // Both zeros have the middle key, and every NaN the one after infinity's.
    macro_rules! floats {
        ($Bits:ty, $infinity:expr) => {{
            const SIGN: $Bits = !(<$Bits>::MAX >> 1);
            each!(|x: $Bits| match x & !SIGN {
                magnitude if magnitude > $infinity.to_bits() => SIGN + $infinity.to_bits() + 1,
                magnitude if x & SIGN != 0 => SIGN - magnitude,
                magnitude => SIGN + magnitude,
            })
        }};
    }
    match dtype {
        DType::F16 => floats!(u16, f16::INFINITY),
        DType::Bf16 => floats!(u16, bf16::INFINITY),
        DType::F32 => floats!(u32, f32::INFINITY),
        DType::F64 => floats!(u64, f64::INFINITY),
        DType::I32 => each!(|x: u32| x ^ (1 << 31)),
        DType::I64 => each!(|x: u64| x ^ (1 << 63)),
        DType::Bool => each!(|x: u8| x.min(1)),
        _ => each!(|x: u8| x),
    }
}

/// How the rows of one call are ordered.
struct Order<K> {
    isa: Isa,
    dtype: DType,
    /// All ones where the largest come first.
    mask: K,
    len: usize,
    stride: usize,
    k: usize,
    /// Whether all of a row is sorted by radix. Otherwise it is filtered, and compared.
    by_radix: bool,
    /// How many entries are collected before all but the best k are dropped.
    most: usize,
}

/// A thread's memory.
struct Buffers<'a, K: Key> {
    entries: &'a mut [K::Entry],
    counts: &'a mut [usize],
    gathered: [u64; BLOCK],
    keys: [K; BLOCK],
}

impl<K: Key> Order<K> {
    /// How many bits a pass of the radix sort takes.
    fn digit_bits(&self) -> usize {
        if self.len >= 4096 && self.dtype.size() >= 4 { 11 } else { 8 }
    }

    /// The lengths of the entries and the counts.
    fn buffer_lens(&self) -> [usize; 2] {
        match self.by_radix {
            true => [2 * self.len, 2 << self.digit_bits()],
            false => [self.most + BLOCK.min(self.len), 0],
        }
    }

    /// The first k entries of a row, in order.
    ///
    /// # Safety
    /// The row's elements are valid, and nothing writes them.
    unsafe fn of_row<'a>(&self, row: *const u8, buffers: &'a mut Buffers<K>) -> &'a [K::Entry] {
        let Buffers { entries, counts, gathered, keys } = buffers;
        let (size, k) = (self.dtype.size(), self.k);
        let (mut count, mut limit) = (0, None);
        for first in (0..self.len).step_by(BLOCK) {
            let keys = &mut keys[..BLOCK.min(self.len - first)];
            let mut start = row.wrapping_add(first * self.stride * size);
            // SAFETY: the caller's promise, and `gathered` holds a block of any dtype.
            let elements = unsafe {
                if self.stride != 1 {
                    let to = gathered.as_mut_ptr().cast::<u8>();
                    by_size!(self.dtype, T => {
                        copy_strided::<T>((start.cast(), self.stride), (to.cast(), 1), keys.len());
                    });
                    start = to;
                }
                from_raw_parts(start, keys.len() * size)
            };
            count += simd!(self.isa, f32, |l| {
                make_keys(self.dtype, self.mask, elements, keys);
                collect(keys, first, limit, &mut entries[count..])
            });
            if count > self.most {
                limit = Some(K::of(*entries[..count].select_nth_unstable(k - 1).1));
                count = k;
            }
        }
        if self.by_radix {
            let (entries, spare) = entries.split_at_mut(count);
            return &radix_sort::<K>(entries, &mut spare[..count], counts)[..k];
        }
        first_few(&mut entries[..count], k)
    }

    /// Calls `each` with the first k entries of some short rows, which follow each other in memory.
    /// Their keys are made together.
    ///
    /// # Safety
    /// As for [`of_row`](Self::of_row), and they have at most a block of elements.
    unsafe fn of_rows(
        &self,
        (start, rows): (*const u8, usize),
        Buffers { entries, keys, .. }: &mut Buffers<K>,
        mut each: impl FnMut(usize, &[K::Entry]),
    ) {
        let keys = &mut keys[..rows * self.len];
        // SAFETY: the caller's promise.
        let elements = unsafe { from_raw_parts(start, keys.len() * self.dtype.size()) };
        simd!(self.isa, f32, |l| make_keys(self.dtype, self.mask, elements, keys));
        for (row, keys) in keys.chunks_exact(self.len).enumerate() {
            let all = keys.iter().enumerate().map(|(position, key)| key.entry(position));
            if self.k == 1 {
                each(row, all.min().as_slice());
            } else {
                entries.iter_mut().zip(all).for_each(|(to, entry)| *to = entry);
                each(row, first_few(&mut entries[..self.len], self.k));
            }
        }
    }
}

/// Lists the entries of the keys that are below a limit, and says how many there are.
#[inline(always)]
fn collect<K: Key>(keys: &[K], first: usize, limit: Option<K>, entries: &mut [K::Entry]) -> usize {
    let Some(limit) = limit else {
        for (i, (entry, key)) in entries.iter_mut().zip(keys).enumerate() {
            *entry = key.entry(first + i);
        }
        return keys.len();
    };
    let mut count = 0;
    let mut take = |keys: &[K], first: usize| {
        for (i, key) in keys.iter().enumerate() {
            entries[count] = key.entry(first + i);
            count += usize::from(*key < limit);
        }
    };
    let (groups, rest) = keys.as_chunks::<GROUP>();
    for (index, group) in groups.iter().enumerate() {
        if group.iter().fold(false, |any, &key| any | (key < limit)) {
            take(group, first + index * GROUP);
        }
    }
    take(rest, first + groups.len() * GROUP);
    count
}

/// The k least entries, in order.
fn first_few<E: Ord + Copy>(entries: &mut [E], k: usize) -> &[E] {
    /// Up to this many steps, it is quicker to pass every entry down a list than to branch.
    const FEW_STEPS: usize = 12;
    if k <= FEW_STEPS && entries.len() <= 4 * FEW_STEPS {
        for next in 1..entries.len() {
            let mut entry = entries[next];
            for kept in &mut entries[..next.min(k)] {
                (*kept, entry) = (entry.min(*kept), entry.max(*kept));
            }
            entries[next] = entry;
        }
        return &entries[..k];
    }
    if k < entries.len() {
        entries.select_nth_unstable(k - 1);
    }
    entries[..k].sort_unstable();
    &entries[..k]
}

/// Sorts entries that are in the order of their positions, from the least digit of their keys up.
/// `counts` has two for each value of a digit. Bits in which no keys differ take no pass.
fn radix_sort<'a, K: Key>(
    mut entries: &'a mut [K::Entry],
    mut spare: &'a mut [K::Entry],
    counts: &mut [usize],
) -> &'a [K::Entry] {
    let values = counts.len() / 2;
    let (mut places, mut next_counts) = counts.split_at_mut(values);
    let key = |entry: K::Entry| K::of(entry).get();
    let digit = |entry, shift: u32| key(entry).wrapping_shr(shift) as usize & (values - 1);
    let first = key(entries[0]);
    let mut differing = entries.iter().fold(0, |bits, &entry| bits | (key(entry) ^ first));
    let mut shift = differing.trailing_zeros();
    places.fill(0);
    entries.iter().for_each(|&entry| places[digit(entry, shift)] += 1);
    while differing != 0 {
        places.iter_mut().fold(0, |before, place| before + std::mem::replace(place, before));
        differing &= !((values as u64 - 1) << shift);
        let next_shift = differing.trailing_zeros();
        next_counts.fill(0);
        for &entry in &*entries {
            let place = &mut places[digit(entry, shift)];
            spare[*place] = entry;
            *place += 1;
            if differing != 0 {
                next_counts[digit(entry, next_shift)] += 1;
            }
        }
        std::mem::swap(&mut entries, &mut spare);
        std::mem::swap(&mut places, &mut next_counts);
        shift = next_shift;
    }
    entries
}

/// The kernel of sort and topk.
pub fn sort(work: &Work) -> Result<()> {
    let x = work.call.input(operands::sort::X)?;
    let is_narrow = x.dtype().size() <= 4 && u32::try_from(x.shape()[1]).is_ok();
    if is_narrow { sort_by::<u32>(work) } else { sort_by::<u64>(work) }
}

fn sort_by<K: Key>(work: &Work) -> Result<()> {
    use operands::sort::{X, out};
    let call = work.call;
    let descends = match call.op() {
        Op::Topk => call.params::<Topk>()?.largest,
        _ => call.params::<Sort>()?.descending,
    };
    let (x, values) = (View::from(call.input(X)?), View::from(call.output(out::VALUES)?));
    let positions = View::from(call.output(out::INDICES)?);
    let [outer, len, inner] = call.input(X)?.dims()?;
    let k = values.layout.shape()[1];
    let by_radix = len >= LONG_ROW && k > len / 8;
    let order = Order {
        isa: work.isa,
        dtype: x.dtype,
        mask: if descends { !K::from(0) } else { K::from(0) },
        len,
        stride: x.layout.strides()[1],
        k,
        by_radix,
        most: if by_radix { len } else { len.min(2 * k + GROUP) },
    };
    let split = work.pool.split(outer * inner, len + 16 * k);
    let [entries_len, counts_len] = order.buffer_lens();
    let counts_room = (counts_len * size_of::<usize>()).div_ceil(size_of::<K::Entry>());
    let mut scratch = work.scratch::<K::Entry>(split.workers(), entries_len + counts_room)?;
    let steps = [x, values, positions].map(|view| view.layout.strides()[1]);
    split.ranges_with_scratch(&mut scratch, |rows, memory| {
        let (entries, counts) = memory.split_at_mut(entries_len);
        let counts = &mut cast_slice_mut(counts)[..counts_len];
        let mut buffers = Buffers { entries, counts, gathered: [0; _], keys: [K::from(0); _] };
        let [from, to, to_positions] = [&x, &values, &positions].map(|view| {
            let (start, strides, size) = (view.start, view.layout.strides(), view.dtype.size());
            let (outer_step, inner_step) = (strides[0] * size, strides[2] * size);
            move |[outer, inner]: [usize; 2]| {
                start.wrapping_add(outer * outer_step + inner * inner_step)
            }
        });
        // SAFETY: the row lies in x, and so does each entry's position. The k places of each
        // output are this part's alone, and the host keeps the operands apart.
        let store = move |row: [usize; 2], first: &[K::Entry]| unsafe {
            let (from, to, to_positions) = (from(row), to(row), to_positions(row).cast::<i64>());
            by_size!(x.dtype, T => for (i, &entry) in first.iter().enumerate() {
                let position = K::position(entry);
                *to.cast::<T>().add(i * steps[1]) = *from.cast::<T>().add(position * steps[0]);
                *to_positions.add(i * steps[2]) = position as i64;
            });
        };
        if inner == 1 && len <= SHORT_ROW && x.layout.is_contiguous() {
            for first in rows.clone().step_by(BLOCK / len) {
                let block = (from([first, 0]).cast_const(), (BLOCK / len).min(rows.end - first));
                // SAFETY: the rows lie in x.
                unsafe {
                    order.of_rows(block, &mut buffers, |row, best| store([first + row, 0], best))
                };
            }
            return;
        }
        for row in rows.map(|row| [row / inner, row % inner]) {
            // SAFETY: the row lies in x.
            store(row, unsafe { order.of_row(from(row), &mut buffers) });
        }
    });
    Ok(())
}
