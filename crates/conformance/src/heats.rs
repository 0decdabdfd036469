//! The problems on which an unproven kernel races the tier below, once it has passed its trial.

use gpu_core::{Backend, MatrixUnit, Result};
use kernwright_mxfp4::experts::{self, LayerProblem};
use kernwright_mxfp4::{self as mxfp4, Activations, Encoding, Format, Layout, TensorScale};
use kernwright_qr as qr;
use kernwright_tuning::{Heat, Tunable};

/// Those of the operation of this name.
pub(crate) fn run<B: Backend>(backend: &B, operation: &str, unit: MatrixUnit) -> Result<Vec<Heat>> {
    fn each<B: Backend>(backend: &B, unit: MatrixUnit, problems: Vec<impl Tunable<B>>) -> Result<Vec<Heat>> {
        problems.iter().filter_map(|problem| Heat::run(backend, unit, problem).transpose()).collect()
    }
    match operation {
        "qr" => each(backend, unit, factorisations()),
        "mxfp4" => each(backend, unit, dense_layers()?),
        _ => each(backend, unit, layers_of_experts()?),
    }
}

fn factorisations() -> Vec<qr::Tuning> {
    let tuning = |(batch, n)| qr::Tuning::new(&qr::Problem::new([batch, n, n]), qr::Accuracy::Full);
    [(1024, 64), (64, 256), (16, 1024), (1, 2048)].map(tuning).into()
}

/// From decode to prefill, on a small layer and a large one.
fn dense_layers() -> Result<Vec<mxfp4::Tuning>> {
    let mut tunings = Vec::new();
    for [n, k] in [[2880, 1024], [14336, 4096]] {
        for (encoding, activations) in [
            (Encoding::Mxfp4, Activations::default()),
            (Encoding::Mxfp4, Activations::Bf16),
            (Encoding::Mxfp4, Activations::Fp8),
            (Encoding::Nvfp4, Activations::Nvfp4(TensorScale::MEASURED)),
        ] {
            let weights = Format::of(encoding, n, k, Layout::Prepacked)?;
            tunings.extend([4, 32, 128, 1024].map(|m| mxfp4::Tuning::new(m, weights, activations)));
        }
    }
    Ok(tunings)
}

/// Those of gpt-oss-20b.
fn layers_of_experts() -> Result<Vec<experts::Tuning>> {
    let [up, down] = [5760, 2880].map(|n| Format::new(n, 2880, Layout::Prepacked)?.with_experts(32));
    let (mut layer, mut tunings) = (LayerProblem::new(2048, 4, up?, down?), Vec::new());
    for activations in [Activations::default(), Activations::Bf16, Activations::Fp8] {
        layer.activations = activations;
        tunings.extend(experts::Tuning::layer(&layer));
    }
    tunings.retain(|tuning| [1, 16, 256, 2048].contains(&tuning.size()));
    Ok(tunings)
}
