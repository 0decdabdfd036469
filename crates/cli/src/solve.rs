//! `kernwright solve`.

use anyhow::{Result, ensure};
use kernwright::Device;
use kernwright::dense::{Operation, Triangle, TriangularSolve};
use kernwright_tensor_io::Destination;

use crate::batches::perform;
use crate::numbers::Number;
use crate::session::{Session, Summary};
use crate::systems::{Operands, Solver, Systems};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    operands: Operands,
    /// The half of A that holds the matrix. The other is not read
    #[arg(long, value_enum)]
    triangle: Half,
    /// Take A's diagonal to be 1, whatever it holds
    #[arg(long)]
    unit_diagonal: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Half {
    Upper,
    Lower,
}

impl Arguments {
    pub(crate) fn run(self, session: &Session) -> Result<()> {
        self.operands.solve_by(&self, session)
    }
}

impl Solver for Arguments {
    fn solve<T: Number>(
        &self,
        session: &Session,
        systems: &Systems<T>,
        destination: &Destination,
    ) -> Result<()> {
        let triangle = if self.triangle == Half::Upper { Triangle::Upper } else { Triangle::Lower };
        let solve =
            TriangularSolve::new(systems.a_layout, systems.b_shape, triangle).with_element(T::ELEMENT);
        let solve = if self.unit_diagonal { solve.with_unit_diagonal() } else { solve };
        let device = session.open(|| Device::for_operation(&solve))?;
        let mut summary = Summary::new(session, &device);
        systems.describe(&mut summary);
        let x = summary.timed(|| perform(&device, &solve, &systems.inputs(), &()))?.arrays.remove(0);
        destination.write(&[systems.x(&x)?])?;
        summary.wrote(destination.path());
        summary.finish()?;
        let spoiled = x.iter().filter(|entry| !entry.widened().is_finite()).count();
        ensure!(
            spoiled == 0,
            "{spoiled} entries of x are not finite: a matrix is singular, or an input is not finite"
        );
        Ok(())
    }
}
