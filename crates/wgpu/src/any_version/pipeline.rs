//! Compiles WGSL kernels to pipelines.

use std::sync::{Arc, OnceLock};

use gpu_core::declare::locate;
use gpu_core::{ArtifactFormat, Error, Kernel, Result, debug};

use super::context::Context;
use super::{UNKNOWN_DIRECTIVES, wgpu};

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
        let source =
            UNKNOWN_DIRECTIVES.iter().fold(kernel.source()?, |text, directive| text.replace(directive, ""));
        debug::dump(kernel, "wgsl", "wgsl", source.as_bytes());
        let mut messages = Vec::new();
        let pipeline = context.guarded("compiling", 0, || {
            let mut checks = wgpu::ShaderRuntimeChecks::checked();
            (checks.bounds_checks, checks.force_loop_bounding) = (kernel.is_guarded(), kernel.is_guarded());
            // SAFETY: only the unsafe `Kernel::unchecked` lifts the checks, and its caller answers for that.
            let module = unsafe {
                device.create_shader_module_trusted(
                    wgpu::ShaderModuleDescriptor {
                        label,
                        source: wgpu::ShaderSource::Wgsl(source.as_str().into()),
                    },
                    checks,
                )
            };
            messages = pollster::block_on(module.get_compilation_info()).messages;
            device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
                label,
                layout: None,
                module: &module,
                entry_point: label,
                compilation_options: wgpu::PipelineCompilationOptions {
                    zero_initialize_workgroup_memory: kernel.needs_zeroed_memory(),
                    ..Default::default()
                },
                cache: None,
            })
        });
        let pipeline = pipeline.map_err(|error| match error {
            Error::Driver { message, .. } => Error::Compile {
                kernel: kernel.to_string(),
                log: report(&source, &messages).unwrap_or(message),
            },
            other => other,
        })?;
        Ok(Self(Arc::new(Compiled { pipeline, layout: OnceLock::new() })))
    }

    pub(crate) fn raw(&self) -> &wgpu::ComputePipeline {
        &self.0.pipeline
    }

    pub(crate) fn layout(&self) -> &wgpu::BindGroupLayout {
        self.0.layout.get_or_init(|| self.0.pipeline.get_bind_group_layout(0))
    }
}

/// The compiler's `messages`, if it has any. Each is headed by its file and line, where `source` tells of those.
fn report(source: &str, messages: &[wgpu::CompilationMessage]) -> Option<String> {
    let headed = |message: &wgpu::CompilationMessage| {
        let origin = message.location.and_then(|at| locate(source, at.line_number as usize));
        origin.map(|(file, line)| format!("{file}:{line}: ")).unwrap_or_default()
            + message.message.trim_start()
    };
    messages.iter().map(headed).reduce(|all, next| all + &next)
}
