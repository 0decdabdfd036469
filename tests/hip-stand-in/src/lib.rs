//! A stand-in for `libamdhip64` and hipRTC, so that the real backend and the real kernel sources can run with
//! no GPU. It is for tests only, and its times mean nothing.
//!
//! Device 0 poses as a gfx950 and device 1 as a gfx942. Its hipRTC builds a source for the CPU, against the
//! models in `builtins.h`, with a fiber for each thread. This tests host code and kernel logic. It does not test
//! AMD's machine code or runtime.
//!
//! It is built to expose mistakes. Arguments are checked as HIP's documentation describes them, memory starts
//! poisoned, and queued work runs as late as it may. A use that the real runtime would not report, such as
//! destroying a graph that is still queued, ends the process.
//!
//! Tests steer it through `standInFail` and `standInObjects`, and through `STAND_IN_FAULT`.

#![allow(non_snake_case)]

mod api;
mod compiler;
mod state;

/// Finds the library that Cargo built beside the running test.
pub fn library() -> std::path::PathBuf {
    let program = std::env::current_exe().expect("the test can find itself");
    program.with_file_name(libloading::library_filename("hip_stand_in"))
}
