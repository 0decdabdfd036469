//! Compiles WGSL kernels to pipelines.

use std::sync::{Arc, OnceLock};

use gpu_core::{ArtifactFormat, Error, Kernel, Result, debug};

use crate::context::Context;

/// A compiled WGSL kernel.
#[derive(Clone)]
pub struct Pipeline(Arc<Compiled>);

struct Compiled {
    pipeline: wgpu::ComputePipeline,
    /// Fetched on first use, since fetching allocates.
    layout: OnceLock<wgpu::BindGroupLayout>,
}

impl Pipeline {
    pub(crate) fn new(context: &Context, kernel: &Kernel) -> Result<Self> {
        if kernel.format() != ArtifactFormat::Wgsl {
            return Err(Error::Unsupported(format!("the wgpu backend does not take {:?}", kernel.format())));
        }
        let (device, label) = (&context.device, Some(kernel.entry()));
        let source = kernel.source()?;
        debug::dump(kernel, "wgsl", "wgsl", source.as_bytes());
        let source = wgpu::ShaderSource::Wgsl(source.into());
        let mut messages = Vec::new();
        let pipeline = context.guarded("compiling", 0, || {
            let mut checks = wgpu::ShaderRuntimeChecks::checked();
            (checks.bounds_checks, checks.force_loop_bounding) = (kernel.is_guarded(), kernel.is_guarded());
            // SAFETY: a kernel goes unguarded only where its author has said that it needs no guards.
            let module = unsafe {
                device.create_shader_module_trusted(wgpu::ShaderModuleDescriptor { label, source }, checks)
            };
            messages.extend(
                pollster::block_on(module.get_compilation_info()).messages.into_iter().map(|one| one.message),
            );
            device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
                label,
                layout: None,
                module: &module,
                entry_point: label,
                compilation_options: Default::default(),
                cache: None,
            })
        });
        let log = |error| format!("{}{error}", messages.concat());
        let pipeline =
            pipeline.map_err(|error| Error::Compile { kernel: kernel.to_string(), log: log(error) })?;
        Ok(Self(Arc::new(Compiled { pipeline, layout: OnceLock::new() })))
    }

    pub(crate) fn raw(&self) -> &wgpu::ComputePipeline {
        &self.0.pipeline
    }

    pub(crate) fn layout(&self) -> &wgpu::BindGroupLayout {
        self.0.layout.get_or_init(|| self.0.pipeline.get_bind_group_layout(0))
    }
}
