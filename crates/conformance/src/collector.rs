//! A backend that runs nothing, and notes what it is asked to prepare.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use gpu_core::{Backend, Capabilities, Error, Job, Kernel, Placement, Plan, Result};

/// Stands in for a device with given capabilities while operations are prepared.
#[derive(Clone)]
pub struct Collector(Arc<Notes>);

struct Notes {
    caps: Capabilities,
    kernels: Mutex<HashSet<Kernel>>,
    plans: Mutex<Vec<Plan>>,
}

impl Collector {
    /// A collector with no kernels yet.
    pub fn new(caps: Capabilities) -> Self {
        Self(Arc::new(Notes { caps, kernels: Mutex::default(), plans: Mutex::default() }))
    }

    /// Every kernel that it has been asked to compile, [guarded](Kernel::guarded).
    pub fn kernels(&self) -> Vec<Kernel> {
        self.kernels_as_asked().into_iter().map(Kernel::guarded).collect()
    }

    /// The same, where some may be unchecked. They are to be compiled, and never launched.
    pub(crate) fn kernels_as_asked(&self) -> Vec<Kernel> {
        self.0.kernels.lock().unwrap().iter().cloned().collect()
    }

    /// Every plan that has been prepared on it, [guarded](Plan::guarded).
    pub fn plans(&self) -> Vec<Plan> {
        self.0.plans.lock().unwrap().clone()
    }
}

fn refuse<T>() -> Result<T> {
    Err(Error::Unsupported("the collector runs nothing".into()))
}

impl Backend for Collector {
    type Memory = ();
    type Compiled = ();
    type Recording = ();
    type Stream<'a> = ();

    fn capabilities(&self) -> &Capabilities {
        &self.0.caps
    }

    fn id(&self) -> u64 {
        0
    }

    fn stream(&self) {}

    fn allocate(&self, _: u64) -> Result<((), Placement)> {
        refuse()
    }

    fn write(&self, (): &(), _: u64, _: &[u8]) -> Result<()> {
        refuse()
    }

    fn read(&self, (): &(), _: u64, _: &mut [u8]) -> Result<()> {
        refuse()
    }

    fn clear(&self, (): &()) -> Result<()> {
        refuse()
    }

    fn compile(&self, kernel: &Kernel) -> Result<()> {
        self.0.kernels.lock().unwrap().insert(kernel.clone());
        Ok(())
    }

    fn record(&self, plan: &Plan, _: &[()]) -> Result<Option<()>> {
        self.0.plans.lock().unwrap().push(plan.clone().guarded());
        Ok(None)
    }

    fn launch(&self, (): &mut (), _: Job<'_, Self>) -> Result<()> {
        refuse()
    }

    fn synchronize(&self) -> Result<()> {
        refuse()
    }
}
