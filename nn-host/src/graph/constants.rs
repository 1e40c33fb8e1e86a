//! Names for what a buffer holds, and the cache of what was computed from constants.

use super::ir::{Node, Operand, View};
use crate::memory::Storage;
use crate::{Backend, Scalar};
use smallvec::SmallVec;
use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

/// A hash that is wide enough to stand for what was hashed.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Fingerprint([u64; 2]);

impl Fingerprint {
    pub fn of(value: impl Hash) -> Self {
        let hasher = BuildHasherDefault::<DefaultHasher>::new();
        Self([0_u8, 1].map(|half| hasher.hash_one((half, &value))))
    }

    /// That of all that decides a node's results. `contents` names what an input's buffer holds.
    pub fn of_node(node: &Node, contents: impl Fn(usize) -> Option<[u64; 2]>) -> Option<Self> {
        let mut words = SmallVec::<[u64; 96]>::new();
        let describe = |words: &mut SmallVec<_>, view: &View| {
            let layout = &view.layout;
            words.extend([view.dtype.code().into(), layout.offset() as u64, layout.rank() as u64]);
            words.extend(layout.axes().flat_map(|(len, stride)| [len as u64, stride as u64]));
        };
        // A parameter struct begins with its size, and an own operation's with its number too.
        words.extend_from_slice(node.params.as_ref().map_or(&[0], |params| params.words()));
        words.push(node.op.code().into());
        words.push(node.program.as_ref().map_or(0, |program| program.id()));
        for input in &node.inputs {
            match *input {
                Operand::Absent => words.push(0),
                Operand::View(view) => {
                    words.push(1);
                    words.extend(contents(view.buffer)?);
                    describe(&mut words, &view);
                }
                Operand::Scalar(Scalar::Float(value)) => words.extend([2, value.to_bits()]),
                Operand::Scalar(value) => {
                    let whole = value.to_integer()?;
                    words.extend([3, whole as u64, (whole >> 64) as u64]);
                }
                Operand::Typed(dtype, bits) => words.extend([4, dtype.code().into(), bits]),
            }
        }
        for output in &node.outputs {
            words.push(5 + u64::from(output.is_some()));
            output.inspect(|target| describe(&mut words, &target.view));
        }
        node.varies.is_empty().then(|| Self::of(&words[..]))
    }

    pub fn words(self) -> [u64; 2] {
        self.0
    }
}

/// What the graphs of one recorder have computed from constants. An entry lasts while a graph
/// uses it.
#[derive(Default)]
pub(super) struct Cache(Mutex<HashMap<(usize, Fingerprint), Weak<Storage>>>);

impl Cache {
    fn entries(&self) -> MutexGuard<'_, HashMap<(usize, Fingerprint), Weak<Storage>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn get(&self, backend: &Backend, name: Fingerprint) -> Option<Arc<Storage>> {
        let storage = self.entries().get(&key(backend, name))?.upgrade();
        storage.filter(|storage| storage.check().is_ok())
    }

    pub fn insert(&self, name: Fingerprint, storage: &Arc<Storage>) {
        let mut entries = self.entries();
        if entries.len() == entries.capacity() {
            entries.retain(|_, storage| storage.strong_count() > 0);
        }
        entries.insert(key(&storage.backend, name), Arc::downgrade(storage));
    }
}

/// A live entry keeps its backend open, so no other has that address.
fn key(backend: &Backend, name: Fingerprint) -> (usize, Fingerprint) {
    (std::ptr::from_ref(backend.context()).addr(), name)
}
