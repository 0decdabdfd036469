//! `kernwright bench eigh`.

use kernwright::dense::{Operation, Triangle, host};
use kernwright::eigh::{Eigen, Eigh, Prepared};
use kernwright::{Backend, Buffer, Device, Result, Task};
use kernwright_conformance::random::normal;

use super::{Row, Table, timing};
use crate::eigh::{described, worst_errors};
use crate::input::expect_room;
use crate::shapes::EighShapes;

/// The check takes the last matrices of a batch, up to about this many times the cube of their order, but at least one.
const CHECKED_WORK: usize = 1 << 29;

pub(super) fn run(shapes: &EighShapes, device: &Device, table: &mut Table<'_>) -> anyhow::Result<()> {
    let mut times = Vec::new();
    for eigh in shapes.operations()? {
        eigh.check()?;
        let shape = eigh.inputs()[0].shape;
        expect_room::<f32>(shape.len())?;
        let (a, n) = (normal(shape.len(), 0), shape.rows);
        let Timed { candidate, microseconds, values, vectors } = device.run(Case { eigh, a: &a })?;
        let first = shape.batch.saturating_sub((CHECKED_WORK / n.pow(3)).max(1));
        let errors = worst_errors(
            n,
            Triangle::Lower,
            &a[first * n * n..],
            &values[first * n..],
            &vectors[first * n * n..],
        );
        let (passed, check) = (errors.are_within_bound(n), described(errors, n));
        let row = Row { candidate, microseconds, passed, check };
        times.push(table.add(&shape.to_string(), eigh.operations(), vec![row]));
    }
    table.geomean("shapes", &times);
    Ok(())
}

struct Case<'a> {
    eigh: Eigh,
    a: &'a [f32],
}

struct Timed {
    candidate: String,
    microseconds: f64,
    values: Vec<f32>,
    vectors: Vec<f32>,
}

impl Task for Case<'_> {
    type Output = Result<Timed>;

    fn on_device<B: Backend>(self, backend: &B) -> Self::Output {
        let (prepared, outputs) =
            (Prepared::new(backend, self.eigh, &Default::default())?, self.eigh.outputs());
        let (a, scratch) =
            (Buffer::from_slice(backend, self.a)?, Buffer::new(backend, prepared.scratch_bytes())?);
        let (values, vectors) =
            (Buffer::new(backend, outputs[0].bytes())?, Buffer::new(backend, outputs[1].bytes())?);
        let microseconds = timing::eager(backend, timing::BEYOND_L2, 1, &mut |stream| {
            prepared.run(stream, &[a.view()], &[values.view(), vectors.view()], scratch.view())
        })?;
        let choice = prepared.candidate().zip(prepared.origin());
        let candidate = choice.map_or_else(String::new, |(name, origin)| format!("{name} ({origin})"));
        Ok(Timed { candidate, microseconds, values: values.to_vec()?, vectors: vectors.to_vec()? })
    }

    fn on_host(self) -> Self::Output {
        let (microseconds, outputs) = timing::on_host(|| host::perform(&self.eigh, &[self.a]))?;
        let Eigen { values, vectors, .. } = outputs.into();
        Ok(Timed { candidate: "host".into(), microseconds, values, vectors })
    }
}
