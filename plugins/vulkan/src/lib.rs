//! The `vulkan` backend, as a shared library.

nn_plugin_api::export_plugin!(nn_plugin_wgpu::Vulkan);
