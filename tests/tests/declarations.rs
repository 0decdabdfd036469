//! Holds the kernels' files to their declarations. It needs no GPU.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;
use std::process::Command;

use gpu_core::declare::{Source, Specialise};
use gpu_core::{ArtifactFormat, Region, profiles};
use kernwright_tests::inventory::{declarations, headers, kernels};
use kernwright_tests::toolchain::Toolchain;
use kernwright_tests::{present, record};
use rayon::prelude::*;

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

/// The files of the kernel crates with one of these extensions, from the root of the workspace.
fn files(extensions: &[&str]) -> BTreeSet<String> {
    let pattern = |extension| format!("{}/kernels-*/src/**/*.{extension}", glob::Pattern::escape(ROOT));
    let found = extensions.iter().flat_map(|extension| glob::glob(&pattern(extension)).unwrap());
    found.map(|path| path.unwrap().strip_prefix(ROOT).unwrap().to_str().unwrap().replace('\\', "/")).collect()
}

fn read(path: &str) -> String {
    fs::read_to_string(Path::new(ROOT).join(path)).unwrap()
}

#[test]
fn the_headers_for_editors_are_current() {
    let kept = files(&["cuh"]).into_iter().filter(|path| path.contains("/arguments/"));
    let (kept, wanted): (BTreeMap<_, _>, _) =
        (kept.map(|path| (path.clone(), read(&path))).collect(), headers());
    let stale: BTreeSet<_> =
        kept.keys().chain(wanted.keys()).filter(|path| kept.get(*path) != wanted.get(*path)).collect();
    assert!(stale.is_empty(), "delete these and run `cargo xtask headers`: {stale:#?}");
}

#[test]
fn every_file_is_part_of_a_declared_kernel() {
    let texts: String = declarations().iter().flat_map(|declaration| declaration.texts()).collect();
    let is_apart = |path: &str| path.ends_with("/editor.cuh") || path.ends_with("/shim.cuh");
    let mut unused = files(&["cu", "cuh", "hip", "wgsl"]);
    unused.retain(|path| !is_apart(path) && !texts.contains(&format!("#line 1 \"{path}\"")));
    assert!(unused.is_empty(), "{unused:#?}");
}

/// The tests that compile the inventory then reach all.
#[test]
fn every_declared_kernel_is_in_some_inventory() {
    let devices = [profiles::h100(), profiles::b200(), profiles::mi300x(), profiles::mi355x()];
    let entries = devices.iter().flat_map(|caps| kernels(caps).unwrap());
    let listed: BTreeSet<_> =
        entries.map(|entry| entry.kernel.declaration().unwrap().sources[0].path()).collect();
    let declared = declarations().into_iter().map(|declaration| declaration.sources[0]);
    assert_eq!(
        listed,
        declared.filter(|source| source.format != ArtifactFormat::Wgsl).map(|source| source.path()).collect()
    );
}

#[test]
fn each_kernel_parses_alone_with_the_flags_that_an_editor_reads() {
    const ROW: &str = "clang (parsed only)";
    let Some(_) = present(ROW, Toolchain::find(&profiles::mi355x())) else { return };
    let complaint = |path: &String| {
        let flags = read(&format!("{}/compile_flags.txt", path.split('/').next().unwrap()));
        let mut clang = Command::new("clang++-22");
        let ran =
            clang.current_dir(ROOT).args(flags.lines()).args(["-fsyntax-only", "-w", path]).output().unwrap();
        (!ran.status.success()).then(|| String::from_utf8_lossy(&ran.stderr).into_owned())
    };
    let sources = files(&["cu", "hip"]);
    let complaints: Vec<_> = sources.par_iter().filter_map(complaint).collect();
    record(ROW, [sources.len() - complaints.len(), complaints.len(), 0, 0], "");
    assert!(!sources.is_empty() && complaints.is_empty(), "{}", complaints.join("\n"));
}

fn with_mistakes(path: &str) -> Option<&'static str> {
    match path {
        "kernels-cuda/src/wrong/main.cu" => Some(
            "#include \"arguments/main.cuh\"\n#include \"part.cuh\"\n\n\
             extern \"C\" __global__ void wrong(const Arguments args) { *args.too.get() = 1; }",
        ),
        "kernels-cuda/src/wrong/part.cuh" => Some("#pragma once\n\nconstexpr int PART = UNKNOWN;"),
        _ => kernwright_kernels_cuda::read(path),
    }
}

gpu_core::arguments! {
    struct WrongArguments {
        to: Region as { cuda: "int" },
    }
}

gpu_core::kernel! {
    struct Wrong {}
    entry: "wrong",
    sources: [Source { read: with_mistakes, ..kernwright_kernels_cuda::source("wrong/main.cu") }],
    arguments: WrongArguments,
}

#[test]
fn a_compile_error_names_the_real_file_and_line() {
    for (caps, places) in [
        (profiles::h100(), ["wrong/part.cuh(3)", "wrong/main.cu(4)"]),
        (profiles::mi355x(), ["wrong/part.cuh:3:", "wrong/main.cu:4:"]),
    ] {
        let row = format!("{} (compile errors)", caps.identity.backend);
        let Some(toolchain) = present(&row, Toolchain::find(&caps)) else { continue };
        let error = toolchain.build(&Wrong {}.on(&caps).into()).err().unwrap().to_string();
        assert!(places.iter().all(|place| error.contains(&format!("kernels-cuda/src/{place}"))), "{error}");
    }
}
