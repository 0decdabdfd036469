//! Every kernel that a device may be asked to run, and what each comes to when it is compiled.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::process::Command;

use gpu_core::declare::Declaration;
use gpu_core::{ArtifactFormat, Capabilities, ElementType, Kernel, MatrixUnit, Plan, Result};
use kernwright::eigh;
use kernwright_conformance::Collector;
use kernwright_cuda::Nvrtc;
use kernwright_dense::{self as dense, Operation};
use kernwright_hip::Compiler;
use kernwright_mxfp4::{self as mxfp4, Activations, Encoding, Format, Layout};
use kernwright_qr as qr;
use kernwright_tuning::{Mode, Trust, Tunable, Tuner};

/// M, N and K of GPU MODE's MXFP4 ranking.
pub const RANKING: [[usize; 3]; 6] =
    [[4, 2880, 512], [16, 2112, 7168], [32, 4096, 512], [32, 2880, 512], [64, 7168, 2048], [256, 3072, 1536]];

/// Every declared kernel, once.
pub fn declarations() -> Vec<&'static Declaration> {
    let mut all = [dense::algorithm::KERNELS, &qr::kernels(), eigh::KERNELS, &mxfp4::kernels()].concat();
    all.sort_by_key(|declaration| declaration.sources[0].path());
    all.dedup_by_key(|declaration| declaration.sources[0].path());
    all
}

/// The generated headers that editors read, by their paths from the root of the workspace.
pub fn headers() -> BTreeMap<String, String> {
    let of = |declaration: &'static Declaration| {
        let sources = declaration.sources.iter().filter(|source| source.format != ArtifactFormat::Wgsl);
        sources.map(|source| (source.header_path(), declaration.header(source)))
    };
    declarations().into_iter().flat_map(of).collect()
}

/// A kernel, and how it is used.
pub struct Entry {
    /// The kernel.
    pub kernel: Kernel,
    /// The most dynamic shared memory that it was launched with, or 0 if no plan was kept.
    pub shared_bytes: u32,
    /// Whether it is part of some problem's best guess.
    pub is_default: bool,
}

#[derive(Default)]
struct Uses(HashMap<Kernel, (u32, bool)>);

impl Uses {
    fn add(&mut self, plan: Plan, is_default: bool) {
        for launch in plan.launches {
            let seen = self.0.entry(plan.kernels[launch.kernel].clone()).or_default();
            *seen = (seen.0.max(launch.shared_bytes), seen.1 || is_default);
        }
    }

    /// Adds the first `most` candidates.
    fn matmul(&mut self, problem: &mxfp4::Problem, caps: &Capabilities, most: usize) -> Result<()> {
        let m = *problem.rows.end();
        for (rank, candidate) in mxfp4::candidates(problem, m, caps).into_iter().take(most).enumerate() {
            self.add(mxfp4::plan(problem, m, caps, candidate)?, rank == 0);
        }
        Ok(())
    }
}

/// The kernels of the listed candidates, over shapes that reach each size of block. The unproven candidates are few
/// enough for all to be there, listed or not.
pub fn kernels(caps: &Capabilities) -> Result<Vec<Entry>> {
    let (mut uses, device) = (Uses::default(), Collector::new(caps.clone()));
    for rows in [32, 64, 128, 256, 384, 512, 1024, 4096, 8192] {
        let problem = qr::Problem::new([4, rows, 300]);
        for accuracy in [qr::Accuracy::Full, qr::Accuracy::Fast] {
            for (rank, candidate) in qr::candidates(&problem, accuracy, caps).into_iter().enumerate() {
                uses.add(qr::plan(&problem, caps, candidate)?, rank == 0);
            }
        }
    }
    for tall in [[1, 200_000, 64], [1, 200_001, 64], [1, 200_000, 7]].map(qr::Problem::new) {
        uses.add(qr::plan(&tall, caps, qr::candidates(&tall, qr::Accuracy::Full, caps)[0])?, true);
    }
    if caps.has(MatrixUnit::Mfma) {
        let problem = qr::Problem::new([4, 256, 300]).with_element(ElementType::F64);
        uses.add(qr::plan(&problem, caps, qr::candidates(&problem, qr::Accuracy::Full, caps)[0])?, true);
    }
    for (shape, element) in [
        ([4, 16, 16], ElementType::Bf16),
        ([4, 6, 400], ElementType::F32),
        ([4, 500, 64], ElementType::F32),
        ([4, 2000, 300], ElementType::F32),
        ([1, 14_336, 64], ElementType::F32),
        ([4, 16, 16], ElementType::F64),
        ([1, 100_000, 40], ElementType::F32),
        ([1, 200_000, 40], ElementType::F32),
        ([4, 500, 200], ElementType::F64),
    ] {
        let fits = [qr::Fit::default(), qr::Fit::default().with_least_norm()];
        let solves = fits.map(|fit| qr::Routine::lstsq(shape, [shape[0], shape[1], 40], fit));
        for routine in solves.into_iter().chain([qr::Routine::qr(shape, qr::Mode::Reduced)]) {
            qr::Prepared::new(&device, routine.with_element(element), &qr::Options::default())?;
        }
    }
    for element in [ElementType::ComplexF32, ElementType::ComplexF64] {
        for shape in [[4, 16, 16], [1, 2048, 16]] {
            let routine = qr::Routine::qr(shape, qr::Mode::Reduced).with_element(element);
            qr::Prepared::new(&device, routine, &qr::Options::default())?;
        }
    }
    // Its products split K on any device.
    let solve = dense::TriangularSolve::new([1, 2048, 2048], [1, 2048, 1], dense::Triangle::Upper);
    dense::Prepared::new(&device, solve, &())?;
    for element in [ElementType::F32, ElementType::F64] {
        let both = eigh::Eigh::new([4, 500, 500]).with_element(element);
        for operation in [both, both.values_only()] {
            eigh::Prepared::new(&device, operation, &eigh::Options::default())?;
        }
    }
    let is_amd = caps.accepts(ArtifactFormat::HipSource);
    let layout = if is_amd { Layout::AiterShuffled } else { Layout::Prepacked };
    for (index, [m, n, k]) in [[1, 28672, 8192], [4096; 3]].into_iter().chain(RANKING).enumerate() {
        let most = if [2, 5, 7].contains(&index) { 1 } else { usize::MAX };
        uses.matmul(&mxfp4::Problem::new(m..=m, Format::new(n, k, layout)?), caps, most)?;
    }
    let prefill = mxfp4::Problem::new(2048..=2048, Format::new(4096, 4096, layout)?);
    uses.matmul(&prefill.clone().with_activations(Activations::Bf16), caps, usize::MAX)?;
    uses.matmul(&prefill.with_activations(Activations::Fp8), caps, 1)?;
    let kinds = [Activations::default(), Activations::Bf16, Activations::F16, Activations::Fp8];
    for (&layout, activations) in Layout::ALL.iter().flat_map(|layout| kinds.map(|kind| (layout, kind))) {
        let format = Format::new(4096, 4096, layout)?;
        for m in [4, 512] {
            uses.matmul(&mxfp4::Problem::new(m..=m, format).with_activations(activations), caps, 1)?;
        }
        mxfp4::Convert::prepare(&device, format, Layout::Plain)?;
    }
    let [up, down] = [5760, 2880].map(|n| Format::new(n, 2880, Layout::Prepacked)?.with_experts(32));
    let mut layer = mxfp4::experts::LayerProblem::new(4096, 4, up?, down?);
    let trusts = mxfp4::experts::Tuning::space().unproven(caps).map(Trust::Only).chain([Trust::Nothing]);
    let tuners: Vec<_> = trusts.map(|trust| Tuner::new(Mode::Off, None).with_trust(trust)).collect();
    for activations in [Activations::Bf16, Activations::F16, Activations::default()] {
        layer.activations = activations;
        for tuner in &tuners {
            let options = mxfp4::Options::default().with_tuner(tuner.clone());
            mxfp4::experts::Layer::prepare_with(&device, layer, &options)?;
        }
    }
    if caps.has(MatrixUnit::ScaledMfmaFp8) || caps.has(MatrixUnit::Wgmma) {
        let tuner = Tuner::new(Mode::Off, None).with_trust(Trust::Only(MatrixUnit::ScaledMfmaFp8));
        layer.activations = Activations::Fp8;
        mxfp4::experts::Layer::prepare_with(&device, layer, &mxfp4::Options::default().with_tuner(tuner))?;
    }
    let [up, down] =
        [5760, 2880].map(|n| Format::of(Encoding::Nvfp4, n, 2880, Layout::Prepacked)?.with_experts(32));
    mxfp4::experts::Layer::prepare(&device, mxfp4::experts::LayerProblem::new(4096, 4, up?, down?))?;
    let measured = Activations::Nvfp4(mxfp4::TensorScale::MEASURED);
    for (m, k, activations) in [
        (4, 4112, measured),
        (2048, 4096, measured),
        (64, 4096, Activations::F16),
        (2048, 4096, Activations::Bf16),
    ] {
        let format = Format::of(Encoding::Nvfp4, 4096, k, Layout::Prepacked)?;
        uses.matmul(&mxfp4::Problem::new(m..=m, format).with_activations(activations), caps, 1)?;
    }
    mxfp4::Quantize::prepare_to(&device, 1, 16, ElementType::Bf16, Encoding::Nvfp4)?;
    mxfp4::Dequantize::prepare_from(&device, Encoding::Nvfp4, 1, 16, ElementType::Bf16)?;
    let unproven: Vec<_> = mxfp4::Tuning::space().unproven(caps).collect();
    for (activations, proven) in kinds.map(|kind| (kind, caps.without(&unproven))) {
        let tuning = mxfp4::Tuning::new(16, Format::new(4096, 4096, layout)?, activations);
        let fits = |candidate, caps| Tunable::<Collector>::fits(&tuning, candidate, caps);
        for candidate in (0..mxfp4::Tuning::space().candidates().len())
            .filter(|&one| fits(one, caps) && !fits(one, &proven))
        {
            tuning.prepare(&device, candidate)?;
        }
    }
    for element in [ElementType::Bf16, ElementType::F16, ElementType::F32] {
        mxfp4::Quantize::prepare(&device, 1, 32, element, mxfp4::ScaleRule::Even)?;
        mxfp4::Dequantize::prepare(&device, 1, 32, element)?;
    }
    device.plans().into_iter().for_each(|plan| uses.add(plan, false));
    // Some operations plan each run anew, and prepare only the kernels.
    device.kernels().into_iter().for_each(|kernel| _ = uses.0.entry(kernel).or_default());
    let entry = |(kernel, (shared_bytes, is_default))| Entry { kernel, shared_bytes, is_default };
    let mut entries: Vec<_> = uses.0.into_iter().map(entry).collect();
    entries.sort_by_cached_key(|entry| entry.kernel.to_string());
    Ok(entries)
}

/// Of [`kernels`]: those that are `also_wanted`, and each entry point and best guess that is none on a device that is
/// `covered` already. Compiling them all for every architecture would take too long.
pub fn sample(
    caps: &Capabilities,
    covered: &[Capabilities],
    mut also_wanted: impl FnMut(&Entry) -> bool,
) -> Result<Vec<Entry>> {
    let others = covered.iter().map(kernels).collect::<Result<Vec<_>>>()?;
    let known: HashSet<_> =
        others.iter().flatten().filter(|entry| entry.is_default).map(|entry| &entry.kernel).collect();
    let mut seen: HashSet<_> = others.iter().flatten().map(|entry| entry.kernel.entry()).collect();
    let mut entries = kernels(caps)?;
    entries.sort_by_key(|entry| !entry.is_default);
    entries.retain(|entry| {
        also_wanted(entry)
            | seen.insert(entry.kernel.entry())
            | (entry.is_default && !known.contains(&entry.kernel))
    });
    Ok(entries)
}

/// For [`sample`]: wants the first kernel of each entry point.
pub fn one_of_each() -> impl FnMut(&Entry) -> bool {
    let mut seen = HashSet::new();
    move |entry| seen.insert(entry.kernel.entry())
}

/// A compiled kernel.
pub struct Built {
    /// Its cubin or code object.
    pub binary: Vec<u8>,
    /// Its PTX or disassembly.
    pub text: String,
    /// The size of its one parameter.
    pub parameter_bytes: usize,
    /// The registers of a thread.
    pub registers: u32,
    /// The bytes of a thread's stack, where registers spill.
    pub spilled_bytes: u32,
}

impl Built {
    /// Checks that the main loop of an AMD `kernel` never waits for all its loads. That loop is the code between the first
    /// and the last barrier, and holds the matrix instructions.
    pub fn expect_loads_in_flight(&self, kernel: &Kernel) {
        let ends = self.text.find("s_barrier").zip(self.text.rfind("s_barrier"));
        let main_loop = ends.map_or("", |(first, last)| &self.text[first..last]);
        assert!(
            main_loop.contains("v_mfma") && main_loop.contains("global_load"),
            "{kernel} has no such loop"
        );
        assert!(!main_loop.contains("vmcnt(0)"), "{kernel} waits for all its loads");
    }
}

/// A compiler for one architecture.
pub enum Toolchain {
    /// NVRTC, and the architecture.
    Cuda(Nvrtc, String),
    /// A HIP compiler.
    Hip(Compiler),
}

impl Toolchain {
    /// The one for a device with `caps`.
    pub fn find(caps: &Capabilities) -> Result<Self> {
        let architecture = &caps.identity.architecture;
        match caps.accepts(ArtifactFormat::HipSource) {
            true => Compiler::find(architecture, None).map(Self::Hip),
            false => Ok(Self::Cuda(Nvrtc::find()?, architecture.clone())),
        }
    }

    /// The extensions of [`Built::binary`] and [`Built::text`].
    pub fn extensions(&self) -> [&'static str; 2] {
        if matches!(self, Self::Hip(_)) { ["hsaco", "s"] } else { ["cubin", "ptx"] }
    }

    /// Compiles `kernel`.
    pub fn build(&self, kernel: &Kernel) -> Result<Built, Box<dyn std::error::Error + Send + Sync>> {
        let missing = || format!("the compiler's report on {kernel} cannot be read");
        match self {
            Self::Cuda(nvrtc, architecture) => {
                let listing = nvrtc.list(kernel, architecture)?;
                let before = |label| listing.log.split_once(label)?.0.split_whitespace().last()?.parse().ok();
                let (registers, spilled_bytes) =
                    before(" registers").zip(before(" bytes spill stores")).ok_or_else(missing)?;
                let size = listing.ptx.split_once(&format!("{}_param_0[", kernel.entry()));
                let parameter_bytes =
                    size.and_then(|(_, rest)| rest.split_once(']')?.0.parse().ok()).ok_or_else(missing)?;
                Ok(Built {
                    binary: listing.cubin,
                    text: listing.ptx,
                    parameter_bytes,
                    registers,
                    spilled_bytes,
                })
            }
            Self::Hip(compiler) => {
                let (binary, file) = (compiler.compile(kernel)?, tempfile::NamedTempFile::new()?);
                std::fs::write(&file, &binary)?;
                let tool = |name, option| Command::new(name).arg(option).arg(file.path()).output();
                let notes = String::from_utf8(tool("llvm-readelf-22", "--notes")?.stdout)?;
                let text = String::from_utf8(tool("llvm-objdump-22", "--disassemble")?.stdout)?;
                let after = |label| notes.split_once(label)?.1.split_whitespace().next()?.parse().ok();
                let (registers, spilled_bytes) =
                    after(".vgpr_count:").zip(after(".private_segment_fixed_size:")).ok_or_else(missing)?;
                // Hidden parameters follow the kernel's own.
                let parameter_bytes = after(".size:").ok_or_else(missing)? as usize;
                Ok(Built { binary, text, parameter_bytes, registers, spilled_bytes })
            }
        }
    }
}
