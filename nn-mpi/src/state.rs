//! Giving all ranks the state that rank 0 has.

use crate::world::{Topic, hash};
use crate::{World, invalid};
use nn_host::Result;
use nn_train::{Module, State};

/// A line for each piece of state, with all that must be the same on every rank.
fn describe(module: &impl Module) -> String {
    let line = |(path, state): (String, State)| {
        let form =
            state.tensor().map(|tensor| format!(" of {}{:?}", tensor.dtype(), tensor.shape()));
        let role = match &state {
            State::Parameter(var) if var.requires_grad() => "parameter",
            State::Parameter(_) => "frozen parameter",
            State::Buffer(_) => "buffer",
            _ => "counter",
        };
        format!("the {role} {path:?}{}", form.unwrap_or_default())
    };
    Vec::from_iter(module.state().into_iter().map(line)).join("\n")
}

fn read(state: &State) -> Result<Vec<u8>> {
    if let State::Counter(counter) = state {
        return Ok(counter.get().to_le_bytes().into());
    }
    let Some(tensor) = state.tensor() else { return Ok(Vec::new()) };
    let mut bytes = vec![0; tensor.len() * tensor.dtype().size()];
    tensor.read_bytes(&mut bytes)?;
    Ok(bytes)
}

/// A number for the contents of a module.
pub(crate) fn checksum(module: &impl Module) -> Result<u64> {
    module.state().iter().try_fold(0, |so_far, (_, state)| Ok(hash((so_far, read(state)?))))
}

fn write(path: &str, state: &State, bytes: &[u8]) -> Result<()> {
    match (state, state.tensor()) {
        (State::Counter(counter), _) => {
            counter.set(u64::from_le(bytemuck::pod_read_unaligned(bytes)))
        }
        (_, Some(tensor)) if tensor.is_writable() => tensor.write_bytes(bytes)?,
        _ if read(state)? == bytes => {}
        _ => return Err(invalid(format!("{path:?} differs from rank 0's, and cannot be written"))),
    }
    Ok(())
}

impl World {
    /// Overwrites a module's state on all ranks with that of rank 0, as after rank 0 has loaded it.
    ///
    /// # Errors
    /// On every rank: the modules differ in their paths, shapes or dtypes, and nothing has changed; or
    /// a tensor cannot be read or written.
    pub fn broadcast(&self, module: &impl Module) -> Result<()> {
        self.expect_same("models", describe(module))?;
        let is_first = self.rank() == 0;
        let mut outcome = Ok(());
        for (path, state) in module.state() {
            let bytes = outcome.and_then(|()| if is_first { read(&state) } else { Ok(Vec::new()) });
            let lengths =
                self.meet(Topic::BROADCAST, bytes.as_ref().map(|bytes| bytes.len() as u64));
            let mut bytes = bytes?;
            bytes.resize(lengths?[0] as usize, 0);
            self.mpi().broadcast(0, &mut bytes)?;
            outcome = if is_first { Ok(()) } else { write(&path, &state, &bytes) };
        }
        self.agree(outcome)
    }
}
