//! Host memory shared with other libraries through DLPack 1.

use crate::backends::{Device, opened};
use crate::error::{Status, unsupported};
use crate::pointers::{New, present};
use crate::tensors::{In, Made};
use nn_host::dlpack::{Export, Managed, Versioned};
use nn_host::graph::is_recording;
use std::ptr::NonNull;

#[unsafe(no_mangle)]
unsafe extern "C" fn nn_from_dlpack(
    backend: Device,
    managed: Option<NonNull<Versioned>>,
    tensor: Made,
) -> Status {
    tensor.make("nn_from_dlpack", || {
        let backend = opened(backend)?;
        // SAFETY: the header asks for a DLPack tensor, and forbids its producer to race.
        unsafe { Managed::Versioned(present("managed", managed)?).share(backend) }
    })
}

#[unsafe(no_mangle)]
extern "C" fn nn_to_dlpack(tensor: In, export: New<Export<Versioned>>) -> Status {
    export.make("nn_to_dlpack", || {
        let tensor = present("tensor", tensor)?;
        if !tensor.backend().uses_host_memory() && !is_recording() {
            let name = tensor.backend().name();
            return Err(unsupported(format!(
                "backend {name:?} does not use host memory. Export a copy from nn_tensor_to, and copy \
                 back what is written to it."
            )));
        }
        Export::versioned(tensor, false)
    })
}
