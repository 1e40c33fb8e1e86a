//! Compiled programs, by their text, operand dtypes and rank. The least recently used go first.

use super::compiler::{self, Backward, Signature, Source};
use crate::call::Compiled;
use crate::error::{error, printable};
use crate::{DType, Result};
use std::collections::HashMap;
use std::hash::BuildHasher;
use std::sync::{LazyLock, Mutex, PoisonError};

const MOST_ENTRIES: usize = 1024;
const MOST_BYTES: usize = 16 << 20;
/// An instruction is kept in Rust's form and in the ABI's.
const INSTRUCTION_BYTES: usize = 56;

type Key<'a> = (Source<'a>, Signature<'a>);

/// An owned key, and its program.
struct Entry {
    body: String,
    fold: Option<(String, String)>,
    dtypes: [Vec<DType>; 3],
    default: DType,
    rank: usize,
    backward: Option<Backward>,
    compiled: Compiled,
    bytes: usize,
    last_use: u64,
}

impl Entry {
    fn compile((source, signature): Key) -> Result<Self> {
        let program = compiler::compile(source, &signature)
            .map_err(|fault| error!(Program, "{}", printable(&fault.to_string())))?;
        let blocks = [&program.body, &program.init, &program.combine];
        let steps: usize = blocks.iter().map(|block| block.instructions.len()).sum();
        let text = source.body.len() + source.fold.map_or(0, |(a, b)| a.len() + b.len());
        let outputs = signature.written(program.body.results.len());
        Ok(Self {
            body: source.body.into(),
            fold: source.fold.map(|(init, combine)| (init.into(), combine.into())),
            dtypes: [signature.inputs, signature.weights, signature.outputs].map(Vec::from),
            default: signature.default,
            rank: signature.rank,
            backward: signature.backward,
            compiled: Compiled::new(program, outputs),
            bytes: text + steps * INSTRUCTION_BYTES,
            last_use: 0,
        })
    }

    fn key(&self) -> Key<'_> {
        let Self { body, fold, dtypes: [inputs, weights, outputs], .. } = self;
        let fold = fold.as_ref().map(|(init, combine)| (&init[..], &combine[..]));
        let Self { default, rank, backward, .. } = *self;
        (Source { body, fold }, Signature { inputs, weights, outputs, default, rank, backward })
    }
}

/// Entries go by the hash of their key, so that a hit allocates nothing.
#[derive(Default)]
struct Cache {
    entries: HashMap<u64, Entry>,
    bytes: usize,
    clock: u64,
}

impl Cache {
    fn find(&mut self, key: Key) -> Option<Compiled> {
        let hash = self.entries.hasher().hash_one(key);
        let entry = self.entries.get_mut(&hash).filter(|entry| entry.key() == key)?;
        self.clock += 1;
        entry.last_use = self.clock;
        Some(entry.compiled.clone())
    }

    fn insert(&mut self, mut entry: Entry) {
        self.clock += 1;
        entry.last_use = self.clock;
        self.bytes += entry.bytes;
        let replaced = self.entries.insert(self.entries.hasher().hash_one(entry.key()), entry);
        self.bytes -= replaced.map_or(0, |entry| entry.bytes);
        while self.entries.len() > MOST_ENTRIES || self.bytes > MOST_BYTES {
            let oldest = self.entries.iter().min_by_key(|(_, entry)| entry.last_use);
            let Some((&hash, _)) = oldest else { break };
            self.bytes -= self.entries.remove(&hash).map_or(0, |entry| entry.bytes);
        }
    }
}

/// The program for this text and these operands, which is compiled unless the process has it.
pub(super) fn compiled(source: Source, signature: Signature) -> Result<Compiled> {
    static CACHE: LazyLock<Mutex<Cache>> = LazyLock::new(Mutex::default);
    let cache = || CACHE.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(found) = cache().find((source, signature)) {
        return Ok(found);
    }
    let entry = Entry::compile((source, signature))?;
    let compiled = entry.compiled.clone();
    cache().insert(entry);
    Ok(compiled)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(body: &str) -> Key<'_> {
        let inputs = &[DType::F32];
        let signature = Signature {
            inputs,
            weights: &[],
            outputs: &[],
            default: inputs[0],
            rank: 1,
            backward: None,
        };
        (Source { body, fold: None }, signature)
    }

    #[test]
    fn it_is_bounded_and_keeps_what_is_in_use() {
        for (padding, count) in [(0, MOST_ENTRIES + 9), (60_000, MOST_BYTES / 60_000 + 9)] {
            let text = |n: usize| format!("y0 = {n};{}", " ".repeat(padding));
            let mut cache = Cache::default();
            for n in 0..count {
                cache.insert(Entry::compile(key(&text(n))).unwrap());
                assert!(cache.find(key(&text(0))).is_some());
            }
            assert!(cache.entries.len() <= MOST_ENTRIES && cache.bytes <= MOST_BYTES);
            assert_eq!(cache.bytes, cache.entries.values().map(|entry| entry.bytes).sum::<usize>());
            assert!(cache.find(key(&text(1))).is_none());
            assert!(cache.find(key(&text(count - 1))).is_some());
        }
    }
}
