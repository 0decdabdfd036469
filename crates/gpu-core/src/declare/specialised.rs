//! A declared kernel with its constants fixed, and its launches.

use std::marker::PhantomData;

use super::arguments::{Arguments, stand_in_for_absent};
use super::declaration::Declaration;
use crate::{Capabilities, Kernel, Launch, Plan};

/// A struct of constants that `kernel!` has made.
pub trait Specialise {
    /// What its launches pass.
    type Arguments: Arguments;
    /// Its declaration.
    const DECLARATION: &'static Declaration;

    /// The kernel with these constants, in the first of its languages that a device with `caps` accepts.
    fn on(self, caps: &Capabilities) -> Specialised<Self::Arguments>;
}

/// A [`Kernel`] that is known to take the arguments `A`.
#[derive(Debug)]
pub struct Specialised<A> {
    kernel: Kernel,
    arguments: PhantomData<fn(A)>,
}

impl<A> Specialised<A> {
    /// For `kernel!`, which passes a value for each of the declaration's constants.
    pub fn new(declaration: &'static Declaration, values: &[i32], caps: &Capabilities) -> Self {
        // With no language in common, `Plan::check` names the first as what the device lacks.
        let accepted = declaration.sources.iter().find(|source| caps.accepts(source.format));
        let kernel = Kernel::declared(declaration, accepted.unwrap_or(&declaration.sources[0]), values);
        Self { kernel, arguments: PhantomData }
    }

    /// Changes how it is compiled, as [`Kernel::neighbourly`] does.
    #[must_use]
    pub fn map(self, change: impl FnOnce(Kernel) -> Kernel) -> Self {
        Self { kernel: change(self.kernel), ..self }
    }
}

impl<A> Clone for Specialised<A> {
    fn clone(&self) -> Self {
        Self { kernel: self.kernel.clone(), arguments: PhantomData }
    }
}

impl<A> From<Specialised<A>> for Kernel {
    fn from(specialised: Specialised<A>) -> Self {
        specialised.kernel
    }
}

impl Plan {
    /// As [`launch`](Self::launch), for a declared kernel and its arguments.
    #[doc(hidden)]
    pub fn call<A: Arguments>(
        &mut self,
        kernel: Specialised<A>,
        arguments: A,
        grid: [usize; 3],
        threads: usize,
    ) -> &mut Launch {
        let launch = self.launch(kernel.into(), grid, threads);
        arguments.pass(launch);
        stand_in_for_absent(&mut launch.regions);
        launch
    }
}
