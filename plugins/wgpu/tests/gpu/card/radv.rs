//! AMD's shader compiler, through a device of RADV's that has no GPU behind it.

use super::assembly::Kernel;
use ash::vk;
use naga::back::spv;
use std::ffi::CStr;

/// Its Vulkan objects are never destroyed: the process ends with the test.
pub struct Radv {
    device: ash::Device,
    executables: ash::khr::pipeline_executable_properties::Device,
    _entry: ash::Entry,
}

impl Radv {
    pub fn open() -> Self {
        // SAFETY: every structure is valid and outlives its call. The shim is bypassed, by the name
        // that only the real loader has.
        unsafe {
            let entry = ash::Entry::load_from("libvulkan.so").unwrap();
            let application = vk::ApplicationInfo::default().api_version(vk::API_VERSION_1_3);
            let wanted = vk::InstanceCreateInfo::default().application_info(&application);
            let instance = entry.create_instance(&wanted, None).unwrap();
            let mut all = instance.enumerate_physical_devices().unwrap().into_iter();
            let is_amd = |&it: &_| instance.get_physical_device_properties(it).vendor_id == 0x1002;
            let physical = all.find(is_amd).expect("RADV has no device");

            // wgpu turns on robust access, which limits how loads merge.
            let features = vk::PhysicalDeviceFeatures::default().robust_buffer_access(true);
            let mut robust =
                vk::PhysicalDeviceRobustness2FeaturesEXT::default().robust_buffer_access2(true);
            let mut reports = vk::PhysicalDevicePipelineExecutablePropertiesFeaturesKHR::default()
                .pipeline_executable_info(true);
            let queues = [vk::DeviceQueueCreateInfo::default().queue_priorities(&[1.0])];
            let extensions =
                [ash::khr::pipeline_executable_properties::NAME, ash::ext::robustness2::NAME];
            let extensions = extensions.map(CStr::as_ptr);
            let wanted = vk::DeviceCreateInfo::default()
                .queue_create_infos(&queues)
                .enabled_extension_names(&extensions)
                .enabled_features(&features)
                .push_next(&mut robust)
                .push_next(&mut reports);
            let device = instance.create_device(physical, &wanted, None).unwrap();
            let executables =
                ash::khr::pipeline_executable_properties::Device::new(&instance, &device);
            Self { device, executables, _entry: entry }
        }
    }

    pub fn compile(&self, wgsl: &str) -> Kernel {
        let pipeline = self.pipeline(wgsl);
        let executable = vk::PipelineExecutableInfoKHR::default().pipeline(pipeline);
        let mut texts = vec![vec![0_u8; 1 << 23]; 4];
        let mut forms: Vec<_> = texts
            .iter_mut()
            .map(|text| vk::PipelineExecutableInternalRepresentationKHR::default().data(text))
            .collect();
        let mut count = forms.len() as u32;
        // SAFETY: the pipeline was made to report these, each form has room of its stated size, and
        // RADV's statistics are all of type u64.
        let (statistics, position) = unsafe {
            let fill = self.executables.fp().get_pipeline_executable_internal_representations_khr;
            fill(self.device.handle(), &executable, &mut count, forms.as_mut_ptr())
                .result()
                .unwrap();
            let all = self.executables.get_pipeline_executable_statistics(&executable).unwrap();
            let named = all
                .iter()
                .map(|it| (it.name_as_c_str().unwrap().to_str().unwrap().into(), it.value.u64));
            (named.collect(), forms.iter().position(|form| form.name_as_c_str() == Ok(c"Assembly")))
        };
        let assembly = CStr::from_bytes_until_nul(&texts[position.unwrap()]).unwrap();
        let label = wgsl.lines().next().unwrap().trim_start_matches("// ");
        Kernel::new(label, statistics, assembly.to_str().unwrap())
    }

    fn pipeline(&self, wgsl: &str) -> vk::Pipeline {
        let (module, info) = crate::metal::parse(wgsl).unwrap();
        // These are wgpu's, for a trusted shader.
        let options = spv::Options {
            lang_version: (1, 6),
            flags: spv::WriterFlags::empty(),
            zero_initialize_workgroup_memory: spv::ZeroInitializeWorkgroupMemoryMode::None,
            force_loop_bounding: false,
            emit_int_div_checks: false,
            ..Default::default()
        };
        let code = spv::write_vec(&module, &info, &options, None).unwrap();
        let bound = module.global_variables.iter().filter_map(|(_, variable)| {
            let kind = match variable.space {
                naga::AddressSpace::Uniform => vk::DescriptorType::UNIFORM_BUFFER_DYNAMIC,
                _ => vk::DescriptorType::STORAGE_BUFFER,
            };
            let binding =
                vk::DescriptorSetLayoutBinding::default().binding(variable.binding?.binding);
            Some(
                binding
                    .descriptor_type(kind)
                    .descriptor_count(1)
                    .stage_flags(vk::ShaderStageFlags::COMPUTE),
            )
        });
        let bindings: Vec<_> = bound.collect();
        let immediates =
            [vk::PushConstantRange::default().stage_flags(vk::ShaderStageFlags::COMPUTE).size(128)];
        // SAFETY: every structure is valid and outlives its call, and naga has validated the shader.
        unsafe {
            let set = vk::DescriptorSetLayoutCreateInfo::default().bindings(&bindings);
            let sets = [self.device.create_descriptor_set_layout(&set, None).unwrap()];
            let layout = vk::PipelineLayoutCreateInfo::default()
                .set_layouts(&sets)
                .push_constant_ranges(&immediates);
            let shader = vk::ShaderModuleCreateInfo::default().code(&code);
            let stage = vk::PipelineShaderStageCreateInfo::default()
                .flags(vk::PipelineShaderStageCreateFlags::ALLOW_VARYING_SUBGROUP_SIZE)
                .stage(vk::ShaderStageFlags::COMPUTE)
                .module(self.device.create_shader_module(&shader, None).unwrap())
                .name(c"main");
            let wanted = vk::ComputePipelineCreateInfo::default()
                .flags(
                    vk::PipelineCreateFlags::CAPTURE_STATISTICS_KHR
                        | vk::PipelineCreateFlags::CAPTURE_INTERNAL_REPRESENTATIONS_KHR,
                )
                .layout(self.device.create_pipeline_layout(&layout, None).unwrap())
                .stage(stage);
            self.device
                .create_compute_pipelines(vk::PipelineCache::null(), &[wanted], None)
                .unwrap()[0]
        }
    }
}
