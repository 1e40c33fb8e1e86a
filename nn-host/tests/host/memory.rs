//! The pool, the cap, and running out of memory.

use crate::mocks::*;
use nn_host::{Backend, DType, ErrorKind, Result, Tensor};
use nn_plugin_api::sdk::Error;
use std::sync::atomic::Ordering::Relaxed;

const MIB: usize = 1 << 20;

fn block(backend: &Backend, bytes: usize) -> Result<Tensor> {
    backend.from_bytes(&vec![0; bytes], DType::U8, bytes)
}

#[test]
fn a_repeated_request_is_served_from_the_pool_at_any_size_and_alignment() {
    for backend in [open::<Plain>(), open::<Queued>()] {
        for bytes in (0..3000).step_by(37).chain([MIB - 1, MIB + 1]) {
            block(&backend, bytes).unwrap();
            let before = backend.counters().allocations;
            block(&backend, bytes).unwrap();
            assert_eq!(backend.counters().allocations, before, "{bytes} bytes on {backend:?}");
        }
    }
}

#[test]
fn the_books_follow_tensors_scratch_and_trimming() {
    let backend = open::<Plain>();
    let usage = || {
        let usage = backend.memory();
        [usage.in_use, usage.pooled, usage.peak].map(|bytes| bytes as usize)
    };
    let x = counting(&backend, [1024]);
    let view = x.slice(0, ..256).unwrap();
    drop(x);
    assert_eq!(usage(), [4096, 0, 4096]);
    view.abs().unwrap();
    assert_eq!(usage(), [4096, 1024 + MIB, 4096 + 1024 + MIB]);
    backend.trim();
    backend.reset_peak_memory();
    assert_eq!(usage(), [4096, 0, 4096]);
}

#[test]
fn the_pool_is_bounded_by_the_peak_in_use() {
    let (backend, controls) = device();
    let sizes = std::iter::successors(Some(MIB), |bytes| Some(bytes * 9 / 8 + 1));
    let sizes: Vec<_> = sizes.take_while(|&bytes| bytes as u64 <= LARGEST_BUFFER).collect();
    for &bytes in &sizes {
        block(&backend, bytes).unwrap();
    }
    let usage = backend.memory();
    let bound = 2 * usage.peak + 64 * MIB as u64;
    assert!(sizes.iter().sum::<usize>() as u64 > bound);
    assert!(usage.pooled <= bound && usage.pooled == controls.held.load(Relaxed), "{usage:?}");
}

#[test]
fn the_cap_covers_tensors_the_pool_and_scratch() {
    let backend = open_with::<Plain>(&options(false).memory_cap(MIB as u64));
    for bytes in [MIB / 2, MIB / 4, MIB - 1, MIB / 8, MIB] {
        let _held = block(&backend, bytes).unwrap();
        let usage = backend.memory();
        assert!(usage.in_use + usage.pooled <= MIB as u64, "{usage:?}");
    }
    assert_fails(block(&backend, MIB + 1), ErrorKind::OutOfMemory, "memory cap of 1048576");
    let x = counting(&backend, [2]);
    assert_fails(x.abs(), ErrorKind::OutOfMemory, "scratch");
    assert_eq!(values(&x.neg().unwrap()), [-1.0, -2.0]);
}

#[test]
fn a_full_device_gets_the_pool_back_before_it_is_an_error() {
    let (backend, controls) = device();
    let capacity = MIB + 256;
    controls.capacity.store(capacity as u64, Relaxed);
    // Queued work holds these buffers even after the pool has freed them.
    counting(&backend, [MIB / 16]).neg().unwrap();
    let all = block(&backend, capacity).unwrap();
    assert_fails(block(&backend, 1), ErrorKind::OutOfMemory, "the mock is full");
    drop(all);
    assert_eq!(values(&counting(&backend, [1]).neg().unwrap()), [-1.0]);
}

#[test]
fn a_kernel_or_a_read_that_lacks_room_is_tried_once_more() {
    for fault in [Fault::Kernel, Fault::Read] {
        let (backend, controls) = device();
        let x = counting(&backend, [1]);
        let negated = || x.neg()?.to_vec::<f32>();
        block(&backend, MIB).unwrap();
        controls.inject(fault, Error::out_of_memory("no staging"));
        assert_eq!(negated().unwrap(), [-1.0]);
        assert!(backend.memory().pooled < MIB as u64);
        (0..2).for_each(|_| controls.inject(fault, Error::out_of_memory("no staging")));
        assert_fails(negated(), ErrorKind::OutOfMemory, "no staging");
        assert_eq!(negated().unwrap(), [-1.0]);
    }
}

#[test]
fn impossible_sizes_are_errors() {
    let huge = open::<Queued>().zeros(LARGEST_BUFFER as usize + 1, DType::U8);
    assert_fails(huge, ErrorKind::OutOfMemory, "whose limit is 16777216");
    let backend = open::<Plain>();
    assert_fails(backend.zeros(1_usize << 56, DType::F64), ErrorKind::OutOfMemory, "no room");
    assert_fails(backend.zeros([1_usize << 32; 2], DType::F32), ErrorKind::Shape, "overflows");
    let wide = counting(&backend, [1]).expand([1_usize << 56]).unwrap();
    assert_fails(wide.to_vec::<f32>(), ErrorKind::OutOfMemory, "no room");
}

#[test]
fn a_tensor_keeps_its_backend_open() {
    let (backend, controls) = device();
    let y = counting(&backend, [2]).neg().unwrap();
    drop(backend);
    assert_eq!(values(&y.add(&y).unwrap()), [-2.0, -4.0]);
    assert!(!controls.closed.load(Relaxed));
    drop(y);
    assert!(controls.closed.load(Relaxed));
    assert_eq!(controls.held.load(Relaxed), 0);
}

#[test]
fn the_books_are_exact_for_tiny_tensors_too() -> Result<()> {
    let backend = open::<Plain>();
    let usage = || [backend.memory().in_use, backend.memory().pooled, backend.memory().peak];
    let held = block(&backend, 1)?;
    for _ in 0..3 {
        block(&backend, 200)?;
    }
    assert_eq!((usage(), backend.counters().allocations), ([256, 256, 512], 2));
    block(&backend, 200)?;
    let large = block(&backend, 1024)?;
    assert_eq!(usage(), [256 + 1024, 256, 256 + 1024]);
    drop((large, held));
    backend.trim();
    assert_eq!(usage()[..2], [0, 0]);
    Ok(())
}
