//! The `reference` backend as a shared library.

nn_plugin_api::export_plugin!(nn_backend_reference::Reference);
