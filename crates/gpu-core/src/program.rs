//! A plan compiled for a device.

use std::fmt;
use std::num::NonZero;

use crate::{Backend, Error, Job, Kernel, Plan, Result, View, require};

/// A [`Plan`] that is ready to run.
pub struct Program<B: Backend> {
    plan: Plan,
    /// The plan's kernels, and then those of its variants.
    kernels: Vec<Kernel>,
    compiled: Vec<B::Compiled>,
    recording: Option<B::Recording>,
    backend: B,
}

impl<B: Backend> Program<B> {
    /// Compiles `plan`.
    pub fn prepare(backend: &B, plan: Plan) -> Result<Self> {
        Self::prepare_with(backend, plan, [])
    }

    /// Compiles `plan`, and `more` kernels for [`run_variant`](Self::run_variant).
    pub fn prepare_with(backend: &B, plan: Plan, more: impl IntoIterator<Item = Kernel>) -> Result<Self> {
        plan.check(backend.capabilities())?;
        let mut kernels = plan.kernels.clone();
        for kernel in more {
            if !kernels.contains(&kernel) {
                kernels.push(kernel);
            }
        }
        let compiled = compile_all(backend, &kernels)?;
        let recording = backend.record(&plan, &compiled[..plan.kernels.len()])?;
        Ok(Self { plan, kernels, compiled, recording, backend: backend.clone() })
    }

    /// The plan.
    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    /// The backend that it was compiled for.
    pub fn backend(&self) -> &B {
        &self.backend
    }

    /// Queues the plan on `stream`, with one view for each of its slots.
    pub fn run(&self, stream: &mut B::Stream<'_>, views: &[View<'_, B>]) -> Result<()> {
        let kernels = &self.compiled[..self.plan.kernels.len()];
        self.launch(stream, Job { plan: &self.plan, kernels, recording: self.recording.as_ref(), views })
    }

    /// Queues another plan whose kernels were all prepared with this one: the same work at another
    /// batch size, say.
    pub fn run_variant(&self, stream: &mut B::Stream<'_>, plan: &Plan, views: &[View<'_, B>]) -> Result<()> {
        plan.check(self.backend.capabilities())?;
        let find = |kernel| match self.kernels.iter().position(|known| known == kernel) {
            Some(index) => Ok(self.compiled[index].clone()),
            None => {
                Err(Error::InvalidArgument(format!("kernel {kernel} was not prepared with this program")))
            }
        };
        let kernels = plan.kernels.iter().map(find).collect::<Result<Vec<_>>>()?;
        self.launch(stream, Job { plan, kernels: &kernels, recording: None, views })
    }

    fn launch(&self, stream: &mut B::Stream<'_>, job: Job<'_, B>) -> Result<()> {
        self.check_views(job.plan, job.views)?;
        for (slot, view) in
            job.plan.slots.iter().zip(job.views).filter(|(slot, _)| slot.written && slot.bytes > 0)
        {
            view.slice(0..slot.bytes)?.forget_type();
        }
        if job.plan.launches.is_empty() { Ok(()) } else { self.backend.launch(stream, job) }
    }

    fn check_views(&self, plan: &Plan, views: &[View<'_, B>]) -> Result<()> {
        let expected = plan.slots.len();
        require!(views.len() == expected, "the plan takes {expected} buffers, not {}", views.len());
        let used = || plan.slots.iter().zip(views).filter(|(slot, _)| slot.bytes > 0);
        for (index, (slot, view)) in used().enumerate() {
            let (name, at) = (slot.name, view.placement());
            if view.device() != self.backend.id() {
                return Err(Error::WrongDevice(format!("buffer `{name}`")));
            }
            require!(
                view.bytes() >= slot.bytes,
                "`{name}` needs {} bytes but has {}",
                slot.bytes,
                view.bytes()
            );
            require!(
                at.address.is_multiple_of(slot.alignment),
                "`{name}` must start at a multiple of {} bytes",
                slot.alignment
            );
            require!(at.writable || !slot.written, "`{name}` is written, but was lent for reading only");
            if let Some(element) = slot.element
                && let Some(given) = view.slice(0..slot.bytes.min(element.bytes() as u64))?.host_type()
            {
                require!(!given.contradicts(element), "`{name}` must be {element}, but was given as {given}");
            }
            for (earlier, earlier_view) in
                used().take(index).filter(|(other, _)| other.written || slot.written)
            {
                let other = earlier_view.placement();
                let apart = at.space != other.space
                    || at.address + slot.bytes <= other.address
                    || other.address + earlier.bytes <= at.address;
                require!(apart, "`{}` and `{name}` overlap, and one of them is written", earlier.name);
            }
        }
        Ok(())
    }
}

impl<B: Backend> fmt::Debug for Program<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (device, launches) = (&self.backend.capabilities().identity.name, self.plan.launches.len());
        f.debug_struct("Program")
            .field("device", device)
            .field("kernels", &self.kernels)
            .field("launches", &launches)
            .finish_non_exhaustive()
    }
}

/// Compiles on every core, since a cold compile takes about a second.
fn compile_all<B: Backend>(backend: &B, kernels: &[Kernel]) -> Result<Vec<B::Compiled>> {
    let compile =
        |some: &[Kernel]| some.iter().map(|kernel| backend.compile(kernel)).collect::<Result<Vec<_>>>();
    if kernels.len() < 2 {
        return compile(kernels);
    }
    let share = kernels.len().div_ceil(std::thread::available_parallelism().map_or(1, NonZero::get));
    std::thread::scope(|scope| {
        let workers: Vec<_> = kernels.chunks(share).map(|some| scope.spawn(move || compile(some))).collect();
        let mut compiled = Vec::new();
        for worker in workers {
            compiled.extend(worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?);
        }
        Ok(compiled)
    })
}
