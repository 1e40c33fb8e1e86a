//! Kernel calls that were kept, run again on other memory.

use crate::Result;
use crate::call::command::{Command, Sink};
use crate::call::{Kept, Lowered};
use crate::context::Queue;
use crate::memory::Storage;
use nn_plugin_api::abi::Void;

impl Queue<'_> {
    /// Runs a kept kernel. The caller notes what it writes, with [`note_write`](Self::note_write).
    ///
    /// # Safety
    /// As for [`Kept::kernel`], with this queue's context.
    #[inline]
    pub(crate) unsafe fn launch_kept(&self, kept: &mut Kept, handles: &[*mut Void]) -> Result<()> {
        // SAFETY: the caller's promise.
        self.launch(unsafe { kept.kernel(handles) }).map_err(|error| kept.failed(error))
    }

    /// Counts the compositions and the own operation that a call's kept kernels stand for.
    pub(crate) fn count_lowered(&self, lowered: &Lowered) -> Result<()> {
        let composed = lowered.composed.iter().map(|&op| Command::Composed(op));
        composed.chain(lowered.custom.map(Command::RanCustom)).try_for_each(|note| self.take(note))
    }

    /// Notes that queued work writes a storage, and overwrites so many of its bytes.
    #[inline]
    pub(crate) fn note_write(&self, storage: &Storage, replaced: usize) {
        storage.count_write();
        self.mark_queued(storage, replaced);
    }
}
