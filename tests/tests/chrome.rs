//! Every WGSL kernel that needs no optional feature is valid for Chrome's compiler, Tint. Unlike naga, that holds
//! barriers to the rules of uniformity in WGSL's specification.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::process::Command;

use gpu_core::declare::locate;
use kernwright_tests::inventory::wgsl_kernels;
use kernwright_tests::{record, tool};
use naga::valid::{Capabilities, ValidationFlags, Validator};
use serde_json::Value;

const ROW: &str = "wgpu (Chrome's compiler)";

/// What Tint says of each of `sources` that it refuses, by its place in the list.
fn complaints(packages: &Path, sources: &[&str]) -> Vec<(usize, String)> {
    let folder = tempfile::tempdir().unwrap();
    let mut node = Command::new("node");
    node.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/src/chrome.mjs")).arg(packages);
    for (index, source) in sources.iter().enumerate() {
        let file = folder.path().join(format!("{index}.wgsl"));
        std::fs::write(&file, source).unwrap();
        node.arg(file);
    }
    let ran = node.output().unwrap();
    assert!(ran.status.success(), "{}", String::from_utf8_lossy(&ran.stderr));
    let describe = |error: Value| {
        let shader = error["shader"].as_u64().unwrap() as usize;
        let lines = error["messages"].as_array().unwrap().iter().map(|message| {
            let line = message["line"].as_u64().unwrap() as usize;
            let (file, line) = locate(sources[shader], line).unwrap_or(("its text", line));
            format!("{file}:{line}: {}\n", message["message"].as_str().unwrap())
        });
        (shader, lines.collect())
    };
    serde_json::from_slice::<Vec<Value>>(&ran.stdout).unwrap().into_iter().map(describe).collect()
}

fn needs_no_feature(source: &str) -> bool {
    let module = naga::front::wgsl::parse_str(source).unwrap();
    Validator::new(ValidationFlags::all(), Capabilities::empty()).validate(&module).is_ok()
}

#[test]
fn every_feature_free_shader_is_valid() {
    let Some(packages) = tool(ROW, "KERNWRIGHT_TEST_DAWN") else { return };
    let mut shaders: BTreeMap<_, _> = wgsl_kernels()
        .unwrap()
        .into_iter()
        .map(|kernel| (kernel.source().unwrap(), kernel.entry()))
        .collect();
    let every_entry: BTreeSet<_> = shaders.values().copied().collect();
    shaders.retain(|source, _| needs_no_feature(source));
    assert_eq!(shaders.values().copied().collect::<BTreeSet<_>>(), every_entry);

    let (sources, entries): (Vec<&str>, Vec<&str>) =
        shaders.iter().map(|(source, entry)| (&**source, *entry)).unzip();
    let found = complaints(&packages, &sources);
    record(ROW, [sources.len() - found.len(), found.len(), 0, 0], "");
    let distinct: BTreeSet<_> =
        found.iter().map(|(shader, text)| format!("{}:\n{text}", entries[*shader])).collect();
    assert!(distinct.is_empty(), "{}", distinct.into_iter().collect::<String>());
}

#[test]
fn a_barrier_that_depends_on_a_private_variable_is_refused() {
    let Some(packages) = tool(ROW, "KERNWRIGHT_TEST_DAWN") else { return };
    let source =
        "var<private> at: u32; @compute @workgroup_size(1) fn k() { if at > 0u { workgroupBarrier(); } }";
    let found = complaints(&packages, &[source]);
    assert!(matches!(&found[..], [(0, text)] if text.contains("uniform control flow")), "{found:?}");
}
