//! The host's memory pool, storages and epochs, through its public API.

use crate::queued::{Controls, Fault, Queued};
use crate::{Plain, model, spawn};
use nn_host::{Backend, Registry, Tensor};
use nn_plugin_api::sdk::{self, Definition, Open, Plugin};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// A length whose buffer goes past the pool's lock, and one whose buffer goes through it.
const LENGTHS: [usize; 2] = [1, 1024];

struct HostMemory;

impl Plugin for HostMemory {
    const NAME: &'static str = "host-memory";

    fn define(_: &mut Definition<Self>) {}

    fn open(_: &Open) -> sdk::Result<Self> {
        Ok(Self)
    }
}

fn open<P: Plugin>() -> Backend {
    Registry::empty().with_plugin::<P>().open(P::NAME).unwrap()
}

fn filled(backend: &Backend, len: usize, value: f32) -> Tensor {
    backend.from_slice(&vec![value; len], [len]).unwrap()
}

#[test]
fn a_buffer_is_reused_only_after_its_last_owners_writes() {
    for len in LENGTHS {
        let was_reused = Arc::new(AtomicBool::new(false));
        let note = was_reused.clone();
        model(3, move || {
            let backend = open::<HostMemory>();
            let (old, memory) = (filled(&backend, len, 1.0), Arc::new(Plain::default()));
            let (address, same_memory) = (old.host_address(), memory.clone());
            // Its owner writes through the address, so the context's lock orders nothing.
            let owner = spawn(move || {
                same_memory.add(1);
                drop(old);
            });
            if filled(&backend, len, 2.0).host_address() == address {
                memory.add(1);
                note.store(true, Relaxed);
            }
            owner.join().unwrap();
        });
        assert!(was_reused.load(Relaxed));
    }
}

#[test]
fn no_buffer_is_lost_or_given_out_twice_among_drops_and_a_trim() {
    for len in LENGTHS {
        model(2, move || {
            let backend = open::<Queued>();
            let controls = Controls::of_last_opened();
            let [first, second] = [(); 2].map(|()| filled(&backend, len, 0.0));
            let each = backend.memory().in_use / 2;
            let dropper = spawn(move || drop(first));
            let other = backend.clone();
            let trimmer = spawn(move || {
                drop(second);
                let made = filled(&other, len, 1.0);
                other.trim();
                made
            });
            let own = filled(&backend, len, 2.0);
            dropper.join().unwrap();
            let made = trimmer.join().unwrap();
            assert_eq!([made, own.clone()].map(|x| x.to_vec::<f32>().unwrap()[0]), [1.0, 2.0]);
            let memory = backend.memory();
            assert_eq!((memory.in_use, each + memory.pooled), (each, controls.held.load(Relaxed)));
        });
    }
}

#[test]
fn two_updates_of_one_storage_are_both_applied_and_counted() {
    model(3, || {
        let backend = open::<Queued>();
        let (total, one) = (filled(&backend, 1, 0.0), filled(&backend, 1, 1.0));
        let start = total.write_count();
        total.add_(&one).unwrap();
        let step = total.write_count() - start;
        let (same_total, same_one) = (total.clone(), one.clone());
        let other = spawn(move || same_total.add_(&same_one).unwrap());
        total.add_(&one).unwrap();
        other.join().unwrap();
        assert_eq!(total.to_vec::<f32>().unwrap(), [3.0]);
        assert!(step > 0 && total.write_count() == start + 3 * step);
    });
}

#[test]
fn no_thread_reads_a_result_of_failed_work_whichever_meets_the_failure() {
    model(3, || {
        let backend = open::<Queued>();
        let controls = Controls::of_last_opened();
        let x = filled(&backend, 1, 1.0);
        controls.inject(Fault::Later, sdk::Error::invalid("it failed"));
        let read = move || x.neg().unwrap().to_vec::<f32>().map_err(|error| error.to_string());
        let readers = [spawn(read.clone()), spawn(read)];
        let synced = backend.sync();
        let outcomes = readers.map(|reader| reader.join().unwrap());
        // The first call fails, and the second shares its epoch or has a clean one.
        assert!(outcomes.iter().any(Result::is_err), "{outcomes:?} after {synced:?}");
        for outcome in outcomes {
            match outcome {
                Ok(values) => assert_eq!(values, [-1.0]),
                Err(text) => assert!(text.contains("it failed"), "{text}"),
            }
        }
    });
}
