//! A module for each release, which uses all that the release made public. An error in one is a break of the
//! interface: mend the crate that changed, and never the module.

#![allow(warnings, clippy::all)]

#[rustfmt::skip]
mod v0_1_0;
#[rustfmt::skip]
mod v0_2_0;
