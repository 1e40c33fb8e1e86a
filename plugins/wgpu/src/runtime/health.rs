//! wgpu's failures, as errors.
//!
//! Left alone, wgpu panics on an error, and hands back an object that silently does nothing.

use nn_plugin_api::sdk::{Error, Result};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

#[derive(Default)]
struct State {
    lost: Option<String>,
    error: Option<Error>,
}

/// What wgpu has reported for one device. It reports from within the call that fails.
#[derive(Clone, Default)]
pub struct Health(Arc<Mutex<State>>);

impl Health {
    pub fn watch(device: &wgpu::Device) -> Self {
        let health = Self::default();
        let (on_error, on_loss) = (health.clone(), health.clone());
        device.on_uncaptured_error(Arc::new(move |error| {
            on_error.state().error.get_or_insert(match error {
                wgpu::Error::OutOfMemory { .. } => Error::out_of_memory("the GPU's memory is full"),
                other => Error::internal(other.to_string()),
            });
        }));
        device.set_device_lost_callback(move |_, why| on_loss.lose(why));
        health
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn lose(&self, why: String) {
        self.state().lost.get_or_insert(why);
    }

    /// The loss of the device, which lasts, or else the first error since the last check.
    pub fn check(&self) -> Result<()> {
        let mut state = self.state();
        if let Some(why) = &state.lost {
            let why = if why.is_empty() { "the driver gave no reason" } else { why };
            return Err(Error::device_lost(format!(
                "the GPU was lost ({why}), and its tensors with it. Open the backend again"
            )));
        }
        state.error.take().map_or(Ok(()), Err)
    }
}
