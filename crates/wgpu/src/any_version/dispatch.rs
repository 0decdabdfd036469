//! Turns a plan's launches into bind groups and dispatches.

use std::num::NonZero;

use gpu_core::{Backend, Job, Result, window_binding};

use super::capabilities::{binding_alignment, binding_bytes};
use super::context::{Context, Memory, WORD};
use super::pipeline::Pipeline;
use super::uniforms::{Arena, Recording, UNIFORM_BYTES};
use super::wgpu;

/// A job whose buffers are bound.
pub(crate) struct Dispatches<'a>(Vec<(&'a wgpu::ComputePipeline, wgpu::BindGroup, [u32; 3])>);

impl<'a> Dispatches<'a> {
    pub(crate) fn encode(&self, encoder: &mut wgpu::CommandEncoder) {
        let mut pass = encoder.begin_compute_pass(&Default::default());
        for (pipeline, group, [x, y, z]) in &self.0 {
            pass.set_pipeline(pipeline);
            pass.set_bind_group(0, group, &[]);
            pass.dispatch_workgroups(*x, *y, *z);
        }
    }

    /// Makes every bind group first, so that a refused buffer leaves the caller's encoder valid.
    pub(crate) fn bind<B>(context: &Context, arena: &Arena, job: &Job<'a, B>) -> Result<Self>
    where
        B: Backend<Memory = Memory, Compiled = Pipeline, Recording = Recording>,
    {
        let (alignment, most) = (binding_alignment(&context.limits), binding_bytes(&context.limits));
        // A buffer's addresses start at 0.
        let offsets = job.addresses(Memory::extent)?;
        let uniforms = match job.recording {
            Some(recording) if offsets.iter().all(|offset| offset.is_multiple_of(alignment)) => {
                recording.placed(context)
            }
            _ => arena.place(context, job.plan, &offsets)?,
        };
        let dispatches = job.plan.launches.iter().zip(uniforms.offsets).map(|(launch, offset)| {
            let uniform = (0, &uniforms.buffer, offset, UNIFORM_BYTES);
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
            let kernel = &job.kernels[launch.kernel];
            let wanted =
                wgpu::BindGroupDescriptor { label: None, layout: kernel.layout(), entries: &entries };
            (kernel.raw(), context.device.create_bind_group(&wanted), launch.grid)
        });
        context.guarded("binding buffers", 0, || Self(dispatches.collect()))
    }
}
