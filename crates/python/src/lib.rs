//! `kernwright._native`: the facade, as the Python modules beside it call it.
//!
//! Those modules check types and shapes and allocate results. Everything here that can compile,
//! wait or compute does so without the GIL.

mod checkpoint;
mod dense;
mod dlpack;
mod eigh;
mod error;
mod experts;
mod host;
mod lend;
mod mxfp4;
mod pad;
mod qr;
mod settings;
mod threads;
mod triangular;

use pyo3::prelude::*;

/// It is the system's, except while the command runs.
#[global_allocator]
static ALLOCATOR: kernwright_cli::Allocator = kernwright_cli::Allocator;

#[pymodule(name = "_native")]
mod native {
    use std::ffi::OsString;
    use std::path::PathBuf;

    use log::LevelFilter;
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::checkpoint::Checkpoint;
    #[pymodule_export]
    use crate::dense::Dense;
    #[pymodule_export]
    use crate::eigh::eigh;
    #[pymodule_export]
    use crate::experts::{expert_layer, grouped, plan_grouped, plan_layer};
    #[pymodule_export]
    use crate::host::{device, runtime};
    #[pymodule_export]
    use crate::lend::Plan;
    #[pymodule_export]
    use crate::mxfp4::{
        convert, dequantize, matmul, plan_convert, plan_dequantize, plan_matmul, plan_quantize, quantize,
    };
    #[pymodule_export]
    use crate::pad::pad;
    #[pymodule_export]
    use crate::qr::{geqrf, least_norm, lstsq, orgqr, ormqr, pivoted_qr, qr};
    #[pymodule_export]
    use crate::settings::sizes;
    #[pymodule_export]
    use crate::threads::{be_interruptible, interrupt};
    #[pymodule_export]
    use crate::triangular::solve_triangular;

    #[pymodule_init]
    fn start(module: &Bound<'_, PyModule>) -> PyResult<()> {
        // Levels are asked for each time, so that logging may be configured after the import.
        let logger = pyo3_log::Logger::new(module.py(), pyo3_log::Caching::Loggers)?;
        let targets = [
            "gpu_core",
            "kernwright",
            "kernwright_cli",
            "kernwright_cuda",
            "kernwright_hip",
            "kernwright_tensor_io",
            "kernwright_tuning",
        ];
        let logger = targets.into_iter().fold(logger.filter(LevelFilter::Off), |logger, target| {
            logger.filter_target(target.into(), LevelFilter::Info)
        });
        // This fails only if the module was imported before, and its logger then serves.
        let _ = logger.install();
        module.add("__version__", env!("CARGO_PKG_VERSION"))
    }

    /// Adds folders of Python packages to those in which NVRTC and ROCm are looked for.
    #[pyfunction]
    fn also_search(folders: Vec<PathBuf>) {
        for folder in folders {
            #[cfg(feature = "hip")]
            kernwright::hip::Runtime::prefer_in_packages(&folder);
            kernwright::cuda::Nvrtc::also_search(folder);
        }
    }

    /// Makes the HIP runtime in `folder`, which a framework brought, the first choice.
    #[pyfunction]
    #[cfg_attr(not(feature = "hip"), allow(unused_variables))]
    fn prefer_rocm(folder: PathBuf) {
        #[cfg(feature = "hip")]
        kernwright::hip::Runtime::prefer(folder);
    }

    /// Runs the `kernwright` command, and returns its exit status. `program` starts it again.
    #[pyfunction]
    fn command(py: Python<'_>, program: Vec<OsString>, arguments: Vec<OsString>) -> u8 {
        py.detach(|| kernwright_cli::run_as(program, arguments))
    }
}
