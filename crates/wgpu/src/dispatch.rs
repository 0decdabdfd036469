//! Turns a plan's launches into pipelines, bind groups and dispatches.

use std::num::NonZero;
use std::sync::{Arc, OnceLock, PoisonError};

use gpu_core::{ArtifactFormat, Error, Job, Kernel, Plan, Result, debug, require, window_binding};

use crate::Wgpu;
use crate::backend::WORD;

/// The size of a launch's uniform struct.
const UNIFORM_BYTES: usize = 128;

/// A compiled WGSL kernel.
#[derive(Clone)]
pub struct Pipeline(Arc<Compiled>);

struct Compiled {
    pipeline: wgpu::ComputePipeline,
    /// Fetched on first use, since fetching allocates.
    layout: OnceLock<wgpu::BindGroupLayout>,
}

impl Pipeline {
    pub(crate) fn cached(gpu: &Wgpu, kernel: &Kernel) -> Result<Self> {
        let pipelines = || gpu.0.pipelines.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(pipeline) = pipelines().get(kernel) {
            return Ok(pipeline.clone());
        }
        if kernel.format() != ArtifactFormat::Wgsl {
            return Err(Error::Unsupported(format!("the wgpu backend does not take {:?}", kernel.format())));
        }
        let (device, label) = (&gpu.0.device, Some(kernel.entry()));
        let source = kernel.source()?;
        debug::dump(kernel, "wgsl", "wgsl", source.as_bytes());
        let source = wgpu::ShaderSource::Wgsl(source.into());
        let mut messages = Vec::new();
        let pipeline = gpu.guarded("compiling", 0, || {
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
        let pipeline = Self(Arc::new(Compiled { pipeline, layout: OnceLock::new() }));
        Ok(pipelines().entry(kernel.clone()).or_insert(pipeline).clone())
    }
}

/// The uniform structs of all of a plan's launches, in one buffer that is never written again.
#[derive(Clone)]
pub struct Recording {
    uniforms: wgpu::Buffer,
    stride: usize,
}

impl Recording {
    /// The uniforms for slots that start at `offsets` in their buffers.
    pub(crate) fn new(gpu: &Wgpu, plan: &Plan, offsets: &[u64]) -> Result<Self> {
        let alignment = binding_alignment(&gpu.0.limits);
        let stride =
            UNIFORM_BYTES.next_multiple_of(gpu.0.limits.min_uniform_buffer_offset_alignment as usize);
        let mut words = vec![0u32; stride / 4 * plan.launches.len()];
        for (launch, words) in plan.launches.iter().zip(words.chunks_mut(stride / 4)) {
            let count = launch.regions.len() + launch.scalars.len();
            require!(count <= UNIFORM_BYTES / 4, "a launch has {count} arguments, and WGSL kernels take 32");
            let starts =
                launch.regions.iter().map(|region| (offsets[region.slot.0] + region.offset) % alignment);
            for (word, value) in words.iter_mut().zip(starts.chain(launch.scalars.iter().copied())) {
                *word = u32::try_from(value).map_err(|_| {
                    Error::Unsupported(format!(
                        "a size or stride of {value} is beyond WGSL's 32-bit integers"
                    ))
                })?;
            }
        }
        let uniforms = gpu.filled_buffer(bytemuck::cast_slice(&words), wgpu::BufferUsages::UNIFORM)?;
        Ok(Self { uniforms, stride })
    }
}

/// What a binding's offset is a multiple of: the device's rule, and a whole `vec4`.
pub(crate) fn binding_alignment(limits: &wgpu::Limits) -> u64 {
    u64::from(limits.min_storage_buffer_offset_alignment).max(16)
}

/// The size of the largest binding, after which another can start. Kernels index one with signed 32-bit integers at most.
pub(crate) fn binding_bytes(limits: &wgpu::Limits) -> u64 {
    let most = limits.max_storage_buffer_binding_size.min(1 << 31);
    most - most % binding_alignment(limits)
}

/// A job whose buffers are bound.
pub(crate) struct Dispatches<'a>(Vec<(&'a wgpu::ComputePipeline, wgpu::BindGroup, [u32; 3])>);

impl Dispatches<'_> {
    pub(crate) fn encode(&self, encoder: &mut wgpu::CommandEncoder) {
        let mut pass = encoder.begin_compute_pass(&Default::default());
        for (pipeline, group, [x, y, z]) in &self.0 {
            pass.set_pipeline(pipeline);
            pass.set_bind_group(0, group, &[]);
            pass.dispatch_workgroups(*x, *y, *z);
        }
    }
}

impl Wgpu {
    /// Makes every bind group first, so that a refused buffer leaves the caller's encoder valid.
    pub(crate) fn bind<'a>(&self, job: &Job<'a, Self>) -> Result<Dispatches<'a>> {
        let (alignment, most) = (binding_alignment(&self.0.limits), binding_bytes(&self.0.limits));
        let offsets: Vec<_> = job.views.iter().map(|view| view.memory().1).collect();
        let recording = match job.recording {
            Some(recording) if offsets.iter().all(|offset| offset.is_multiple_of(alignment)) => {
                recording.clone()
            }
            _ => Recording::new(self, job.plan, &offsets)?,
        };
        let dispatches = job.plan.launches.iter().enumerate().map(|(index, launch)| {
            let uniform = (0, &recording.uniforms, (index * recording.stride) as u64, UNIFORM_BYTES as u64);
            let storage = launch.regions.iter().enumerate().flat_map(|(place, region)| {
                let (memory, offset) = job.views[region.slot.0].memory();
                let start = offset + region.offset;
                let (aligned, end) =
                    (start - start % alignment, (start + region.bytes).next_multiple_of(WORD));
                (0..job.plan.kernels[launch.kernel].windows(place)).map(move |window| {
                    // Windows beyond the end are never reached, and repeat the last.
                    let from = aligned + most * u64::from(window).min((end - aligned - 1) / most);
                    (window_binding(place, window), &memory.0, from, most.min(end - from))
                })
            });
            let entries: Vec<_> = ([uniform].into_iter().chain(storage))
                .map(|(binding, buffer, offset, size)| wgpu::BindGroupEntry {
                    binding,
                    resource: wgpu::BindingResource::Buffer(wgpu::BufferBinding {
                        buffer,
                        offset,
                        size: NonZero::new(size),
                    }),
                })
                .collect();
            let kernel = &*job.kernels[launch.kernel].0;
            let layout = kernel.layout.get_or_init(|| kernel.pipeline.get_bind_group_layout(0));
            let wanted = wgpu::BindGroupDescriptor { label: None, layout, entries: &entries };
            (&kernel.pipeline, self.0.device.create_bind_group(&wanted), launch.grid)
        });
        self.guarded("binding buffers", 0, || Dispatches(dispatches.collect()))
    }
}
