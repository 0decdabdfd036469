//! A software model of an NVIDIA GPU, which runs the real CUDA sources on the CPU.
//!
//! Each kernel is built by the system's C++ compiler between `device.h` and `hopper.h`, which have a
//! twin of every instruction that the kernels use, and `scheduler.h`, which runs a cluster's threads as fibers. This tests
//! the planners and the kernels' logic. It does not test the driver calls, the PTX, or speed.
//!
//! It is built to expose mistakes: shared memory starts poisoned, asynchronous copies land only when
//! waited for, each warp runs as far ahead as it can, the tensor cores truncate, and launches run in
//! the order furthest from the plan's that their dependencies allow.

use std::alloc::{self, Layout};
use std::collections::HashMap;
use std::process::Command;
use std::sync::{Arc, Mutex};

use gpu_core::{Backend, Capabilities, Error, Job, Kernel, Launch, Placement, Plan, Result};
use rayon::prelude::*;

/// The signature of `run_cluster` in `scheduler.h`.
type RunCluster =
    unsafe extern "C" fn(arguments: *const u64, sizes: *const u32, x: u32, y: u32, z: u32) -> bool;

/// The model, posing as a device with given capabilities.
#[derive(Clone)]
pub struct Model(Arc<Capabilities>);

impl Model {
    /// A model of the device that `caps` describe, or why this machine cannot build its kernels.
    pub fn new(mut caps: Capabilities) -> Result<Self> {
        if !cfg!(target_os = "linux") || Command::new("c++").arg("--version").output().is_err() {
            return Err(Error::NoDevice {
                backend: "model",
                reason: "it needs Linux and a C++ compiler".into(),
            });
        }
        caps.identity.software = true;
        caps.identity.name = format!("model of {}", caps.identity.architecture);
        Ok(Self(Arc::new(caps)))
    }
}

/// Host memory that stands in for a device's.
pub struct Memory {
    address: usize,
    layout: Layout,
}

impl Memory {
    fn extent(&self) -> gpu_core::Extent {
        gpu_core::Extent { address: self.address as u64, bytes: self.layout.size() as u64, writable: true }
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        // SAFETY: it was allocated with this layout.
        unsafe { alloc::dealloc(self.address as *mut u8, self.layout) }
    }
}

impl Backend for Model {
    type Memory = Memory;
    type Compiled = RunCluster;
    type Recording = ();
    type Stream<'a> = ();

    fn capabilities(&self) -> &Capabilities {
        &self.0
    }

    fn id(&self) -> u64 {
        Arc::as_ptr(&self.0) as u64
    }

    fn stream(&self) {}

    fn allocate(&self, bytes: u64) -> Result<(Memory, Placement)> {
        let layout =
            Layout::from_size_align(bytes.max(1) as usize, 256).map_err(|_| Error::OutOfMemory { bytes })?;
        // SAFETY: the size is not zero.
        match unsafe { alloc::alloc_zeroed(layout) } as usize {
            0 => Err(Error::OutOfMemory { bytes }),
            address => Ok((Memory { address, layout }, Placement::new(0, address as u64))),
        }
    }

    fn write(&self, memory: &Memory, offset: u64, data: &[u8]) -> Result<()> {
        let to = memory.extent().locate(offset, data.len() as u64, true)?;
        // SAFETY: the range lies in the memory.
        unsafe { (to as *mut u8).copy_from(data.as_ptr(), data.len()) };
        Ok(())
    }

    fn read(&self, memory: &Memory, offset: u64, data: &mut [u8]) -> Result<()> {
        let from = memory.extent().locate(offset, data.len() as u64, false)?;
        // SAFETY: the range lies in the memory.
        unsafe { (from as *const u8).copy_to(data.as_mut_ptr(), data.len()) };
        Ok(())
    }

    fn clear(&self, memory: &Memory) -> Result<()> {
        self.write(memory, 0, &vec![0; memory.layout.size()])
    }

    fn compile(&self, kernel: &Kernel) -> Result<RunCluster> {
        static BUILT: Mutex<Option<HashMap<Kernel, RunCluster>>> = Mutex::new(None);
        if let Some(&known) = BUILT.lock().unwrap().get_or_insert_default().get(kernel) {
            return Ok(known);
        }
        let built = build(kernel)
            .map_err(|log| Error::Compile { kernel: kernel.to_string(), log: log.to_string() })?;
        BUILT.lock().unwrap().get_or_insert_default().insert(kernel.clone(), built);
        Ok(built)
    }

    fn record(&self, _: &Plan, _: &[RunCluster]) -> Result<Option<()>> {
        Ok(None)
    }

    fn launch(&self, (): &mut (), job: Job<'_, Self>) -> Result<()> {
        let launches = &job.plan.launches;
        let mut done = vec![false; launches.len()];
        let last_ready = |done: &[bool]| {
            (0..done.len()).rfind(|&i| !done[i] && launches[i].after.iter().all(|&j| done[j]))
        };
        while let Some(index) = last_ready(&done) {
            run(&job, &launches[index])?;
            done[index] = true;
        }
        Ok(())
    }

    fn synchronize(&self) -> Result<()> {
        Ok(())
    }
}

fn run(job: &Job<'_, Model>, launch: &Launch) -> Result<()> {
    let addresses: Vec<_> = job.views.iter().map(|view| view.placement().address).collect();
    let mut arguments = Vec::new();
    for map in &launch.tensor_maps {
        arguments.extend([addresses[map.region.slot.0] + map.region.offset, map.swizzle_bytes.into()]);
        arguments.extend(map.axes.iter().flat_map(|&(extent, stride, tile)| [extent, stride, tile.into()]));
        arguments.resize(arguments.len().next_multiple_of(16), 0);
    }
    arguments.extend(launch.direct_words(&addresses));
    arguments.resize(arguments.len().next_multiple_of(if launch.tensor_maps.is_empty() { 1 } else { 8 }), 0);
    let [width, height, depth] = launch.grid;
    let together = launch.cluster.max(launch.team);
    let sizes = [width, height, depth, launch.threads, together, launch.shared_bytes, arguments.len() as u32];
    let (run_cluster, across) = (job.kernels[launch.kernel], width / together);
    let finished = (0..across * height * depth).into_par_iter().all(|index| {
        let (x, rest) = (index % across * together, index / across);
        // SAFETY: the arguments are laid out as `Launch` describes, and `sizes` as the scheduler reads them.
        unsafe { run_cluster(arguments.as_ptr(), sizes.as_ptr(), x, rest % height, rest / height) }
    });
    let message = format!(
        "{} deadlocked, overran its shared memory or took other arguments",
        job.plan.kernels[launch.kernel]
    );
    finished.then_some(()).ok_or(Error::Driver { operation: "running the model", code: None, message })
}

fn build(kernel: &Kernel) -> Result<RunCluster, Box<dyn std::error::Error>> {
    let folder = tempfile::tempdir()?;
    let (source, library) = (folder.path().join("kernel.cpp"), folder.path().join("kernel.so"));
    std::fs::write(
        &source,
        [
            "#define MODEL_LANES 32\n",
            include_str!("threads.h"),
            include_str!("device.h"),
            include_str!("hopper.h"),
            &kernel.source()?,
            include_str!("scheduler.h"),
        ]
        .concat(),
    )?;
    let output = Command::new("c++")
        .args([
            "-std=c++17",
            "-O1",
            "-march=native",
            "-shared",
            "-fPIC",
            "-fvisibility=hidden",
            "-fno-strict-aliasing",
        ])
        .args(["-ffp-contract=off", "-U_FORTIFY_SOURCE", "-w", &format!("-DENTRY={}", kernel.entry()), "-o"])
        .args([&library, &source])
        .output()?;
    if !output.status.success() {
        return Err(String::from_utf8_lossy(&output.stderr).into());
    }
    // SAFETY: the library was just built from our sources, and is never unloaded.
    unsafe { Ok(*Box::leak(Box::new(libloading::Library::new(&library)?)).get("run_cluster")?) }
}
