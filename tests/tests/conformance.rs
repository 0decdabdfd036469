//! The conformance suite on the host and on every backend that this machine has.

use gpu_core::{Backend, Result, profiles};
use kernwright_conformance::{run, run_on_host};
use kernwright_cuda::Cuda;
use kernwright_tests::model::Model;
use kernwright_tests::{conclude, present, print_outcome, selection};
use kernwright_wgpu::Wgpu;

fn suite<B: Backend>(row: &str, opened: Result<B>) {
    let Some(backend) = present(row, opened) else { return };
    let identity = &backend.capabilities().identity;
    let report = run(&backend, &selection(identity.software), &mut print_outcome);
    conclude(&format!("{row}: {}", identity.name), &report);
}

#[test]
fn host() {
    conclude("host", &run_on_host(&selection(true), &mut print_outcome));
}

#[test]
fn cuda() {
    suite("cuda", Cuda::open(0));
}

#[test]
fn cuda_sources_on_the_software_model() {
    suite("cuda (software model)", Model::new(profiles::h100()));
}

/// With WebGPU's default limits, so that what passes here passes on the weakest device.
#[test]
fn wgpu() {
    suite("wgpu", Wgpu::open_minimal(0));
}
