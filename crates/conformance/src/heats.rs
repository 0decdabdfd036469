//! The problems on which an unproven kernel races the tier below, once its trial's cases have passed.
//! They are also the only ones of a quick trial in which a persistent block takes several tiles.

use gpu_core::{Backend, MatrixUnit, Result};
use kernwright_mxfp4::experts::{self, LayerProblem};
use kernwright_mxfp4::{self as mxfp4, Activations, Encoding, Format, Layout, TensorScale};
use kernwright_qr as qr;
use kernwright_tuning::Heat;

/// Runs those of the operation of this name, and tells `observer` of each. A software device would take hours over them, and
/// has only one small factorisation.
pub(crate) fn run<B: Backend>(
    backend: &B,
    operation: &str,
    unit: MatrixUnit,
    observer: &mut dyn FnMut(Heat),
) -> Result<()> {
    let mut report = |heat: Result<Option<Heat>>| heat.map(|heat| heat.into_iter().for_each(&mut *observer));
    match (operation, backend.capabilities().identity.software) {
        ("qr", true) => report(Heat::run(backend, unit, &factorisation([1, 40, 40]))),
        (_, true) => Ok(()),
        ("qr", _) => {
            let shapes: &[_] =
                if unit == MatrixUnit::Tcgen05 { &HUGE_FACTORISATIONS } else { &FACTORISATIONS };
            shapes.iter().try_for_each(|&shape| report(Heat::run(backend, unit, &factorisation(shape))))
        }
        ("mxfp4", _) => dense_layers()?.iter().try_for_each(|layer| report(Heat::run(backend, unit, layer))),
        _ => layers_of_experts()?.iter().try_for_each(|layer| report(Heat::run(backend, unit, layer))),
    }
}

const FACTORISATIONS: [[usize; 3]; 4] = [[1024, 64, 64], [64, 256, 256], [16, 1024, 1024], [1, 2048, 2048]];
/// About the smallest for which tcgen05 is the first guess.
const HUGE_FACTORISATIONS: [[usize; 3]; 2] = [[1, 262_144, 256], [1, 12_800, 12_800]];

fn factorisation(shape: [usize; 3]) -> qr::Tuning {
    qr::Tuning::new(&qr::Problem::new(shape), qr::Accuracy::Full)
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
