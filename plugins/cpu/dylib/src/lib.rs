//! The `cpu` backend as a plugin.

nn_plugin_api::export_plugin!(nn_backend_cpu::Cpu);
