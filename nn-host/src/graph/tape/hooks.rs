//! Where the rest of the host meets the recording of the current thread.

use super::Tape;
use crate::call::{Outputs, Request};
use crate::error::{ensure, error};
use crate::watch::{Watcher, any_thread_records};
use crate::{Backend, Result, Tensor};
use std::cell::RefCell;

thread_local! {
    static TAPE: RefCell<Option<(Box<Tape>, Watcher)>> = const { RefCell::new(None) };
}

/// Lends this thread's tape to `body`, if it has one.
#[inline]
pub(in crate::graph) fn with_tape<R>(body: impl FnOnce(&mut Tape) -> R) -> Option<R> {
    if !any_thread_records() {
        return None;
    }
    TAPE.try_with(|tape| tape.try_borrow_mut().ok()?.as_mut().map(|(tape, _)| body(tape))).ok()?
}

/// Whether this thread's calls are being recorded.
pub fn is_recording() -> bool {
    with_tape(|_| ()).is_some()
}

/// While this thread records, a number that no other recording has. Code can tell by it whether a
/// recording meets some state for the first time.
#[doc(hidden)]
pub fn recording_id() -> Option<u64> {
    with_tape(|tape| tape.id)
}

/// Runs `body` as if this thread did not record.
#[inline]
pub(in crate::graph) fn unrecorded<R>(body: impl FnOnce() -> R) -> R {
    struct Paused(Option<(Box<Tape>, Watcher)>);

    impl Drop for Paused {
        fn drop(&mut self) {
            if let Some(tape) = self.0.take() {
                TAPE.set(Some(tape));
            }
        }
    }

    let _paused = Paused(is_recording().then(|| TAPE.take()).flatten());
    body()
}

pub(in crate::graph) fn start(tape: Tape) -> Result<()> {
    ensure!(
        !is_recording(),
        Invalid,
        "record: this thread is recording already. Finish that first."
    );
    let stored = TAPE.try_with(|own| own.replace(Some((Box::new(tape), Watcher::recording()))));
    stored.map_err(|_| error!(Invalid, "record: the thread is ending"))?;
    Ok(())
}

pub(in crate::graph) fn stop() -> Option<Box<Tape>> {
    TAPE.try_with(RefCell::take).ok()?.map(|(tape, _)| tape)
}

/// Runs a request with `run`, and notes it if this thread records.
pub(crate) fn recorded(
    backend: &Backend,
    request: &Request,
    outputs: &mut Outputs,
    run: impl FnOnce(&mut Outputs) -> Result<()>,
) -> Result<()> {
    let Some(node) = with_tape(|tape| tape.prepare(backend, request)).transpose()? else {
        // Another thread's recording may have made an input without computing it.
        let mut inputs = request.inputs.iter().filter_map(|input| input.tensor());
        if backend.uses_host_memory() {
            inputs.try_for_each(|input| input.storage().check())?;
        }
        return run(outputs);
    };
    let outcome = match with_tape(|tape| tape.is_deferred()) {
        Some(true) => backend.queue().and_then(|queue| queue.reserve(request, outputs)),
        _ => run(outputs),
    };
    with_tape(|tape| match &outcome {
        Ok(()) => tape.commit(node, request, outputs),
        // A replay could not know whether to take the path that follows a failure.
        Err(why) => tape.spoil(error!(Invalid, "record: {} failed: {why}", request.name())),
    });
    outcome
}

/// Notes a tensor that no call has made.
pub(crate) fn note_new(tensor: &Tensor) {
    with_tape(|tape| tape.add_made(tensor));
}

/// Notes that a view is taken by its place in a tensor's storage.
pub(crate) fn note_strided(tensor: &Tensor) {
    with_tape(|tape| tape.pin(tensor));
}

/// Notes that the caller has the address of a tensor.
pub(crate) fn note_address() {
    with_tape(|tape| {
        tape.catch_up();
        tape.spoil(error!(
            Invalid,
            "record: a tensor's address was taken, and a replay would miss what is done there. \
             Make that tensor an output, and take its address after each run."
        ));
    });
}

pub(crate) fn refuse_read() -> Result<()> {
    ensure!(
        !is_recording(),
        Invalid,
        "a tensor cannot be read while recording: every replay would go on with the values of this \
         run. Make it an output, and read that after each run."
    );
    Ok(())
}

pub(crate) fn refuse_upload() -> Result<()> {
    ensure!(
        !is_recording(),
        Invalid,
        "the host's data cannot enter a tensor while recording: every replay would use the data of \
         this run. Make the tensor before the recording, and as an input if it changes."
    );
    Ok(())
}
