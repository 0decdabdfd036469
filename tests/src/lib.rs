//! Support for the tests that run Kernwright on every backend.

pub mod estimates;
pub mod generations;
pub mod inventory;
pub mod model;
pub mod toolchain;
pub mod twins;

use std::io::Write;
use std::path::PathBuf;

use gpu_core::Error;
use kernwright_conformance::{Grade, Outcome, Report, Selection};
use kernwright_wgpu::Wgpu;
use kernwright_wgpu::interop::wgpu_31::{self, wgpu};

#[cfg(doctest)]
#[doc = include_str!("../../README.md")]
struct Readme;

#[cfg(doctest)]
#[doc = include_str!("../../docs/tutorial-rust.md")]
struct Tutorial;

/// The cases to run: all of them on real hardware, narrowed by `KERNWRIGHT_TEST_FILTER`.
pub fn selection(software: bool) -> Selection {
    let filter = std::env::var("KERNWRIGHT_TEST_FILTER").unwrap_or_default();
    Selection::new(if software { Grade::Quick } else { Grade::Longest }, &filter)
}

/// Prints each case that did not pass.
pub fn print_outcome(name: &str, outcome: &Outcome) {
    if *outcome != Outcome::Passed {
        println!("{name}: {outcome:?}");
    }
}

/// Adds a row to the table of `cargo xtask test-all-backends`, and fails the test if a case failed.
pub fn conclude(row: &str, report: &Report) {
    record(row, [report.passed, report.failed.len(), report.unsupported.len(), 0], "");
    assert!(report.failed.is_empty(), "{row}: {report}");
    assert!(report.passed > 0 || !selection(true).filter.is_empty(), "{row}: no case ran");
}

/// What `opened` holds, or `None` after noting that the machine has no such device. Any other error
/// fails the test.
pub fn present<T>(row: &str, opened: Result<T, Error>) -> Option<T> {
    match opened {
        Ok(device) => Some(device),
        Err(Error::NoDevice { reason, .. }) => {
            record(row, [0, 0, 0, 1], &reason);
            None
        }
        Err(error) => panic!("{row}: {error}"),
    }
}

/// The path that `variable` gives for a tool, or `None` after noting that it is not set. `.ci/run` sets each.
pub fn tool(row: &str, variable: &str) -> Option<PathBuf> {
    let path = std::env::var_os(variable).map(PathBuf::from);
    if path.is_none() {
        record(row, [0, 0, 0, 1], &format!("{variable} is not set"));
    }
    path
}

/// A wgpu device with these limits, opened as a caller would, and the backend on it.
pub fn own_device(test: &str, required_limits: wgpu::Limits) -> Option<(wgpu::Device, wgpu::Queue, Wgpu)> {
    present(&format!("wgpu interop: {test}"), Wgpu::devices())?;
    let adapter = pollster::block_on(wgpu::Instance::default().request_adapter(&Default::default())).unwrap();
    let wanted = wgpu::DeviceDescriptor { required_limits, ..Default::default() };
    let (device, queue) = pollster::block_on(adapter.request_device(&wanted)).unwrap();
    Some((device.clone(), queue.clone(), wgpu_31::backend(device, queue)))
}

/// Appends the counts of passed, failed, unsupported and no-device to `KERNWRIGHT_TEST_TABLE`.
pub fn record(row: &str, [passed, failed, unsupported, absent]: [usize; 4], note: &str) {
    let line = format!("{row}\t{passed}\t{failed}\t{unsupported}\t{absent}\t{note}\n");
    print!("{line}");
    if let Some(path) = std::env::var_os("KERNWRIGHT_TEST_TABLE") {
        let file = std::fs::File::options().append(true).create(true).open(path);
        file.and_then(|mut file| file.write_all(line.as_bytes())).expect("the table can be written");
    }
}
