//! QR on host data. Every matrix is row-major.

use gpu_core::Result;
use kernwright_qr::{
    Element, Factors, Field, Fit, Form, Options, Outputs, PivotedQr, Product, Qr, Routine, Shape, Solution,
};

use crate::Device;

/// Factors matrices of shape `[batch, rows, columns]` into H and tau, as LAPACK's `geqrf` does.
pub fn geqrf<T: Element>(a: &[T], shape: impl Into<Shape>) -> Result<Factors<T::Worked>> {
    let shape = shape.into();
    Device::for_routine(&Routine::geqrf(shape).with_element(T::ELEMENT)).geqrf(a, shape, &Options::default())
}

/// Factors matrices of shape `[batch, rows, columns]` into Q and R.
pub fn qr<T: Element>(a: &[T], shape: impl Into<Shape>, form: impl Into<Form>) -> Result<Qr<T::Worked>> {
    let (shape, form) = (shape.into(), form.into());
    Device::for_routine(&Routine::qr(shape, form).with_element(T::ELEMENT)).qr(
        a,
        shape,
        form,
        &Options::default(),
    )
}

/// Solves least-squares problems, or wide systems, whose `b` has so many right-hand `sides` as its columns.
pub fn lstsq<T: Element>(
    a: &[T],
    shape: impl Into<Shape>,
    b: &[T],
    sides: usize,
) -> Result<Solution<T::Worked>> {
    let (shape, fit) = (shape.into(), Fit::default());
    let routine = Routine::lstsq(shape, Shape { columns: sides, ..shape }, fit).with_element(T::ELEMENT);
    Device::for_routine(&routine).lstsq(a, shape, b, sides, fit)
}

/// The first two of `outputs`.
fn pair<T>(outputs: Outputs<T>) -> (Vec<T>, Vec<T>) {
    let mut arrays = outputs.arrays.into_iter();
    (arrays.next().unwrap_or_default(), arrays.next().unwrap_or_default())
}

impl Device {
    /// [`for_operation`](Self::for_operation), for a routine.
    pub fn for_routine(routine: &Routine) -> Self {
        Self::for_operation(routine)
    }

    /// [`or_host_for`](Self::or_host_for), for a routine.
    #[must_use]
    pub fn or_host(self, routine: &Routine) -> Self {
        self.or_host_for(routine)
    }

    /// [`execute`](Self::execute), for a routine.
    pub fn perform<T: Element>(
        &self,
        routine: &Routine,
        inputs: &[&[T]],
        options: &Options,
    ) -> Result<Outputs<T::Worked>> {
        self.execute(routine, inputs, options)
    }

    /// [`geqrf`] on this device.
    pub fn geqrf<T: Element>(
        &self,
        a: &[T],
        shape: impl Into<Shape>,
        options: &Options,
    ) -> Result<Factors<T::Worked>> {
        let shape = shape.into();
        let (h, tau) = pair(self.perform(&Routine::geqrf(shape), &[a], options)?);
        Factors::new(shape, h, tau)
    }

    /// [`qr()`] on this device.
    pub fn qr<T: Element>(
        &self,
        a: &[T],
        shape: impl Into<Shape>,
        form: impl Into<Form>,
        options: &Options,
    ) -> Result<Qr<T::Worked>> {
        let routine = Routine::qr(shape.into(), form);
        let ((q, r), shapes) = (pair(self.perform(&routine, &[a], options)?), routine.outputs());
        Ok(Qr { q, r, q_shape: shapes[0].shape, r_shape: shapes[1].shape })
    }

    /// QR with column pivoting on this device, as [`Routine::pivoted_qr`] describes it.
    pub fn pivoted_qr<T: Element>(
        &self,
        a: &[T],
        shape: impl Into<Shape>,
        form: impl Into<Form>,
        rcond: Option<f64>,
    ) -> Result<PivotedQr<T::Worked>> {
        let routine = Routine::pivoted_qr(shape.into(), form, rcond);
        Ok(PivotedQr::new(&routine, self.perform(&routine, &[a], &Options::default())?))
    }

    /// The first `columns` columns of the Q of `factors`.
    pub fn orgqr<T: Field>(&self, factors: &Factors<T>, columns: usize) -> Result<Vec<T>> {
        let routine = Routine::orgqr(factors.shape, factors.shape.reflectors(), columns);
        Ok(pair(self.perform(&routine, &[&factors.h, &factors.tau], &Options::default())?).0)
    }

    /// A `product` of the Q of `factors` and the matrices `c`, which have `shape`.
    pub fn ormqr<T: Field>(
        &self,
        factors: &Factors<T>,
        c: &[T],
        shape: impl Into<Shape>,
        product: Product,
    ) -> Result<Vec<T>> {
        let routine = Routine::ormqr(factors.shape, factors.shape.reflectors(), shape.into(), product);
        Ok(pair(self.perform(&routine, &[&factors.h, &factors.tau, c], &Options::default())?).0)
    }

    /// [`lstsq`] on this device.
    pub fn lstsq<T: Element>(
        &self,
        a: &[T],
        shape: impl Into<Shape>,
        b: &[T],
        sides: usize,
        fit: Fit,
    ) -> Result<Solution<T::Worked>> {
        let shape = shape.into();
        let routine = Routine::lstsq(shape, Shape { columns: sides, ..shape }, fit);
        self.perform(&routine, &[a, b], &Options::default()).map(Solution::from)
    }
}
