//! `kernwright warm`.

use anyhow::{Result, bail};
use kernwright::gpu_core::{ElementType, cache_dir};
use kernwright::mxfp4::experts::Layer;
use kernwright::mxfp4::{self, Convert, Dequantize, Encoding, Layout, Matmul, Quantize};
use kernwright::qr::{Geqrf, Options};
use kernwright::{Backend, BackendChoice, Device, Task};

use crate::session::{Session, Summary};
use crate::shapes::Operation;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(subcommand)]
    operation: Operation,
}

impl Arguments {
    pub(crate) fn run(self, session: &Session) -> Result<()> {
        let device = session.open(Device::best)?;
        let Some(folder) = cache_dir() else { bail!("there is no cache folder; set KERNWRIGHT_CACHE_DIR") };
        if matches!(device.backend(), BackendChoice::Cpu | BackendChoice::Wgpu) {
            bail!("{device} keeps no compiled kernels in Kernwright's cache, so there is nothing to warm");
        }
        let mut summary = Summary::new(session, &device);
        summary.timed(|| device.run(self))?;
        summary.wrote(&folder.join("kernels"));
        summary.finish()
    }
}

impl Task for Arguments {
    type Output = Result<()>;

    fn on_device<B: Backend>(self, backend: &B) -> Result<()> {
        match self.operation {
            Operation::Eigh(shapes) => {
                for eigh in shapes.operations()? {
                    for eigh in [eigh, eigh.column_major(), eigh.values_only()] {
                        kernwright::eigh::Prepared::new(backend, eigh, &Default::default())?;
                    }
                }
            }
            Operation::Qr(shapes) => {
                for problem in shapes.problems()? {
                    Geqrf::prepare(
                        backend,
                        problem,
                        &Options::default().with_accuracy(shapes.bound.accuracy),
                    )?;
                }
            }
            Operation::Mxfp4(shapes) => {
                for (m, weights) in shapes.problems()? {
                    let problem = mxfp4::Problem::new(1..=m, weights)
                        .with_activations(shapes.quantization.activations(None)?);
                    Matmul::prepare(backend, problem, &Default::default())?;
                }
                warm_codecs(backend, shapes.format.encoding)?;
            }
            Operation::Experts(shapes) => {
                for problem in shapes.problems()? {
                    Layer::prepare(backend, problem)?;
                }
                warm_codecs(backend, shapes.format.encoding)?;
            }
        }
        Ok(())
    }

    fn on_host(self) -> Result<()> {
        Ok(())
    }
}

/// These kernels serve every shape.
fn warm_codecs<B: Backend>(backend: &B, encoding: Encoding) -> Result<()> {
    for element in [ElementType::Bf16, ElementType::F16, ElementType::F32] {
        let format = Quantize::prepare_to(backend, 1, mxfp4::BLOCK, element, encoding)?.format();
        Dequantize::prepare_from(backend, encoding, 1, mxfp4::BLOCK, element)?;
        Convert::prepare(backend, format, Layout::Prepacked)?;
    }
    Ok(())
}
