//! Runs kernels on a device that lacks their instructions, with twins in place of those: Blackwell's on an H100 or on
//! the software model, and WGSL's cooperative matrices on any device with f16. WGSL's workgroup memory starts
//! poisoned.

mod poison;

use std::sync::Arc;

use gpu_core::{Backend, Buffer, Capabilities, Job, Kernel, Placement, Plan, Program, Result};

/// A backend that poses as another device.
#[derive(Clone)]
pub struct Twinned<B> {
    inner: B,
    caps: Arc<Capabilities>,
    mistake: Option<(&'static str, &'static str)>,
}

impl<B: Backend> Twinned<B> {
    /// `inner`, posing as the device that `caps` describe.
    pub fn new(inner: B, mut caps: Capabilities) -> Self {
        let (own, posed) = (inner.capabilities(), &caps.identity.architecture);
        caps.identity.name = format!("twins of {posed} on {}", own.identity.name);
        (caps.identity.software, caps.features) = (true, own.features);
        Self { inner, caps: Arc::new(caps), mistake: None }
    }

    /// Also replaces the text `right` by `wrong` in the kernels that have twins.
    pub fn with_mistake(self, right: &'static str, wrong: &'static str) -> Self {
        Self { mistake: Some((right, wrong)), ..self }
    }

    /// What runs in place of `kernel`.
    pub fn swapped(&self, kernel: &Kernel) -> Result<Kernel> {
        let source = kernel.source()?;
        let blackwell =
            kernwright_kernels_cuda::read("kernels-cuda/src/blackwell.cuh").expect("it is a header");
        let (_, instructions) =
            blackwell.split_once("#include \"hopper.cuh\"\n").expect("that is its last include");
        let twins = [
            (instructions, include_str!("blackwell.cuh")),
            (
                kernwright_kernels_wgsl::read("kernels-wgsl/src/mxfp4/matrices.wgsl")
                    .expect("it is a header"),
                include_str!("matrices.wgsl"),
            ),
        ];
        let found = twins.into_iter().find_map(|(header, twin)| Some((source.split_once(header)?, twin)));
        let swapped = found.map(|((before, after), twin)| {
            let mistaken =
                |text: &str| self.mistake.map_or(text.into(), |(right, wrong)| text.replace(right, wrong));
            [mistaken(before), twin.into(), mistaken(after)].concat()
        });
        let source = match swapped {
            // Text cannot stand in for a kernel whose regions are spread.
            _ if source.contains("var<workgroup>") && !source.contains("_window_") => {
                poison::poisoned(swapped.as_ref().unwrap_or(&source), kernel.entry())
            }
            Some(swapped) => swapped,
            None => return Ok(kernel.clone()),
        };
        Ok(Kernel::from_string(kernel.format(), kernel.entry(), source))
    }
}

impl<B: Backend> Backend for Twinned<B> {
    type Memory = Buffer<B>;
    type Compiled = Kernel;
    type Recording = ();
    type Stream<'a> = ();

    fn capabilities(&self) -> &Capabilities {
        &self.caps
    }

    fn id(&self) -> u64 {
        self.inner.id()
    }

    fn stream(&self) {}

    fn allocate(&self, bytes: u64) -> Result<(Buffer<B>, Placement)> {
        let buffer = Buffer::new(&self.inner, bytes)?;
        let placement = buffer.view().placement();
        Ok((buffer, placement))
    }

    fn write(&self, memory: &Buffer<B>, offset: u64, data: &[u8]) -> Result<()> {
        memory.view().slice(offset..memory.bytes())?.write(data)
    }

    fn read(&self, memory: &Buffer<B>, offset: u64, data: &mut [u8]) -> Result<()> {
        memory.view().slice(offset..memory.bytes())?.read(data)
    }

    fn clear(&self, memory: &Buffer<B>) -> Result<()> {
        memory.clear()
    }

    fn compile(&self, kernel: &Kernel) -> Result<Kernel> {
        let swapped = self.swapped(kernel)?;
        self.inner.compile(&swapped).map(|_| swapped)
    }

    fn record(&self, _: &Plan, _: &[Kernel]) -> Result<Option<()>> {
        Ok(None)
    }

    fn launch(&self, (): &mut (), job: Job<'_, Self>) -> Result<()> {
        let mut plan = job.plan.clone();
        plan.kernels = job.kernels.into();
        let views = job.views.iter().map(|view| {
            let (buffer, offset) = view.memory();
            buffer.view().slice(offset..offset + view.bytes())
        });
        Program::prepare(&self.inner, plan)?
            .run(&mut self.inner.stream(), &views.collect::<Result<Vec<_>>>()?)
    }

    fn synchronize(&self) -> Result<()> {
        self.inner.synchronize()
    }
}
