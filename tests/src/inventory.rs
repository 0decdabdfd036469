//! Every kernel that a device may be asked to run.

use std::collections::{BTreeMap, HashMap, HashSet};

use gpu_core::declare::Declaration;
use gpu_core::{ArtifactFormat, Capabilities, ElementType, Kernel, MatrixUnit, Plan, Result, profiles};
use kernwright::eigh;
use kernwright_conformance::Collector;
use kernwright_dense::{self as dense, Operation};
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

/// The kernels of the listed candidates, over shapes that reach each size of block. The unproven candidates are few
/// enough for all to be there, listed or not.
pub fn kernels(caps: &Capabilities) -> Result<Vec<Entry>> {
    let mut survey = Survey { caps, device: Collector::new(caps.clone()), entries: HashMap::new() };
    survey.qr()?;
    survey.solves_and_eigh()?;
    survey.products()?;
    survey.experts()?;
    survey.quantisers()?;
    Ok(survey.finish())
}

/// WebGPU's weakest device, with the f64, shared memory and bindings that the shapes of [`kernels`] need.
pub fn roomy_webgpu() -> Capabilities {
    let mut caps = profiles::webgpu_minimum();
    caps.element_types.push(ElementType::F64);
    (caps.limits.shared_bytes, caps.limits.region_bytes) = (32 << 10, 1 << 30);
    caps
}

/// The [`kernels`] of [`roomy_webgpu`], and those that the weakest device takes for a matrix beyond one binding.
pub fn wgsl_kernels() -> Result<Vec<Kernel>> {
    let weakest = Collector::new(profiles::webgpu_minimum());
    qr::Prepared::new(
        &weakest,
        qr::Routine::qr([1, 600_000, 64], qr::Mode::Reduced),
        &qr::Options::default(),
    )?;
    Ok(kernels(&roomy_webgpu())?.into_iter().map(|entry| entry.kernel).chain(weakest.kernels()).collect())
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

/// The kernels that have been met so far: in plans that were added, or on a device that operations were prepared on.
struct Survey<'a> {
    caps: &'a Capabilities,
    device: Collector,
    entries: HashMap<Kernel, Entry>,
}

impl Survey<'_> {
    fn qr(&mut self) -> Result<()> {
        let caps = self.caps;
        for rows in [32, 64, 128, 256, 384, 512, 1024, 4096, 8192] {
            let problem = qr::Problem::new([4, rows, 300]);
            for accuracy in [qr::Accuracy::Full, qr::Accuracy::Fast] {
                for (rank, candidate) in qr::candidates(&problem, accuracy, caps).into_iter().enumerate() {
                    self.add(qr::plan(&problem, caps, candidate)?, rank == 0);
                }
            }
        }
        for tall in [[1, 200_000, 64], [1, 200_001, 64], [1, 200_000, 7]].map(qr::Problem::new) {
            self.add(qr::plan(&tall, caps, qr::candidates(&tall, qr::Accuracy::Full, caps)[0])?, true);
        }
        if caps.has(MatrixUnit::Mfma) {
            let problem = qr::Problem::new([4, 256, 300]).with_element(ElementType::F64);
            self.add(qr::plan(&problem, caps, qr::candidates(&problem, qr::Accuracy::Full, caps)[0])?, true);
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
                qr::Prepared::new(&self.device, routine.with_element(element), &qr::Options::default())?;
            }
        }
        for element in [ElementType::ComplexF32, ElementType::ComplexF64] {
            for shape in [[4, 16, 16], [1, 2048, 16]] {
                let routine = qr::Routine::qr(shape, qr::Mode::Reduced).with_element(element);
                qr::Prepared::new(&self.device, routine, &qr::Options::default())?;
            }
        }
        Ok(())
    }

    fn solves_and_eigh(&mut self) -> Result<()> {
        // Its products split K on any device.
        let solve = dense::TriangularSolve::new([1, 2048, 2048], [1, 2048, 1], dense::Triangle::Upper);
        dense::Prepared::new(&self.device, solve, &())?;
        for element in [ElementType::F32, ElementType::F64] {
            let both = eigh::Eigh::new([4, 500, 500]).with_element(element);
            for operation in [both, both.values_only()] {
                eigh::Prepared::new(&self.device, operation, &eigh::Options::default())?;
            }
        }
        Ok(())
    }

    fn products(&mut self) -> Result<()> {
        let caps = self.caps;
        let is_amd = caps.accepts(ArtifactFormat::HipSource);
        let layout = if is_amd { Layout::AiterShuffled } else { Layout::Prepacked };
        let first_guess_only = [RANKING[0], RANKING[3], RANKING[5]];
        for shape @ [m, n, k] in [[1, 28672, 8192], [4096; 3]].into_iter().chain(RANKING) {
            let most = if first_guess_only.contains(&shape) { 1 } else { usize::MAX };
            self.matmul(&mxfp4::Problem::new(m..=m, Format::new(n, k, layout)?), most)?;
        }
        let prefill = mxfp4::Problem::new(2048..=2048, Format::new(4096, 4096, layout)?);
        self.matmul(&prefill.clone().with_activations(Activations::Bf16), usize::MAX)?;
        self.matmul(&prefill.with_activations(Activations::Fp8), 1)?;
        let kinds = [Activations::default(), Activations::Bf16, Activations::F16, Activations::Fp8];
        for (&layout, activations) in Layout::ALL.iter().flat_map(|layout| kinds.map(|kind| (layout, kind))) {
            let format = Format::new(4096, 4096, layout)?;
            for m in [4, 512] {
                self.matmul(&mxfp4::Problem::new(m..=m, format).with_activations(activations), 1)?;
            }
            mxfp4::Convert::prepare(&self.device, format, Layout::Plain)?;
        }
        let measured = Activations::Nvfp4(mxfp4::TensorScale::MEASURED);
        for (m, k, activations) in [
            (4, 4112, measured),
            (2048, 4096, measured),
            (64, 4096, Activations::F16),
            (2048, 4096, Activations::Bf16),
        ] {
            let format = Format::of(Encoding::Nvfp4, 4096, k, Layout::Prepacked)?;
            self.matmul(&mxfp4::Problem::new(m..=m, format).with_activations(activations), 1)?;
        }
        let unproven: Vec<_> = mxfp4::Tuning::space().unproven(caps).collect();
        for (activations, proven) in kinds.map(|kind| (kind, caps.without(&unproven))) {
            let tuning = mxfp4::Tuning::new(16, Format::new(4096, 4096, layout)?, activations);
            let fits = |candidate, caps| Tunable::<Collector>::fits(&tuning, candidate, caps);
            for candidate in (0..mxfp4::Tuning::space().candidates().len())
                .filter(|&one| fits(one, caps) && !fits(one, &proven))
            {
                tuning.prepare(&self.device, candidate)?;
            }
        }
        Ok(())
    }

    fn experts(&mut self) -> Result<()> {
        let caps = self.caps;
        let [up, down] = [5760, 2880].map(|n| Format::new(n, 2880, Layout::Prepacked)?.with_experts(32));
        let mut layer = mxfp4::experts::LayerProblem::new(4096, 4, up?, down?);
        let trusts = mxfp4::experts::Tuning::space().unproven(caps).map(Trust::Only).chain([Trust::Nothing]);
        let tuners: Vec<_> = trusts.map(|trust| Tuner::new(Mode::Off, None).with_trust(trust)).collect();
        for activations in [Activations::Bf16, Activations::F16, Activations::default()] {
            layer.activations = activations;
            for tuner in &tuners {
                let options = mxfp4::Options::default().with_tuner(tuner.clone());
                mxfp4::experts::Layer::prepare_with(&self.device, layer, &options)?;
            }
        }
        if caps.has(MatrixUnit::ScaledMfmaFp8) || caps.has(MatrixUnit::Wgmma) {
            let tuner = Tuner::new(Mode::Off, None).with_trust(Trust::Only(MatrixUnit::ScaledMfmaFp8));
            layer.activations = Activations::Fp8;
            mxfp4::experts::Layer::prepare_with(
                &self.device,
                layer,
                &mxfp4::Options::default().with_tuner(tuner),
            )?;
        }
        let [up, down] =
            [5760, 2880].map(|n| Format::of(Encoding::Nvfp4, n, 2880, Layout::Prepacked)?.with_experts(32));
        mxfp4::experts::Layer::prepare(&self.device, mxfp4::experts::LayerProblem::new(4096, 4, up?, down?))?;
        Ok(())
    }

    fn quantisers(&mut self) -> Result<()> {
        mxfp4::Quantize::prepare_to(&self.device, 1, 16, ElementType::Bf16, Encoding::Nvfp4)?;
        mxfp4::Dequantize::prepare_from(&self.device, Encoding::Nvfp4, 1, 16, ElementType::Bf16)?;
        for element in [ElementType::Bf16, ElementType::F16, ElementType::F32] {
            mxfp4::Quantize::prepare(&self.device, 1, 32, element, mxfp4::ScaleRule::Even)?;
            mxfp4::Dequantize::prepare(&self.device, 1, 32, element)?;
        }
        Ok(())
    }

    /// Adds the first `most` candidates.
    fn matmul(&mut self, problem: &mxfp4::Problem, most: usize) -> Result<()> {
        let (m, caps) = (*problem.rows.end(), self.caps);
        for (rank, candidate) in mxfp4::candidates(problem, m, caps).into_iter().take(most).enumerate() {
            self.add(mxfp4::plan(problem, m, caps, candidate)?, rank == 0);
        }
        Ok(())
    }

    fn add(&mut self, plan: Plan, is_default: bool) {
        for launch in plan.launches {
            let entry = self.entry(plan.kernels[launch.kernel].clone());
            entry.shared_bytes = entry.shared_bytes.max(launch.shared_bytes);
            entry.is_default |= is_default;
        }
    }

    fn entry(&mut self, kernel: Kernel) -> &mut Entry {
        self.entries.entry(kernel.clone()).or_insert(Entry { kernel, shared_bytes: 0, is_default: false })
    }

    fn finish(mut self) -> Vec<Entry> {
        self.device.plans().into_iter().for_each(|plan| self.add(plan, false));
        // Some operations plan each run anew, and prepare only the kernels.
        self.device.kernels().into_iter().for_each(|kernel| _ = self.entry(kernel));
        let mut entries: Vec<_> = self.entries.into_values().collect();
        entries.sort_by_cached_key(|entry| entry.kernel.to_string());
        entries
    }
}
