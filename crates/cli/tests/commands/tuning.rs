//! `kernwright tune`, `cache` and `report`.

use serde_json::Value;

use crate::{Folder, has_wgpu};

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tuning/tests/fixtures");

#[test]
fn caches_of_both_formats_are_shown_merged_and_pruned() {
    let folder = Folder::new();
    for name in ["tuning-v1.kwt", "elementwise.accy"] {
        std::fs::copy(format!("{FIXTURES}/{name}"), folder.0.path().join(name)).unwrap();
    }
    let records = |line: &str| folder.json(line)[0]["records"].clone();
    assert_eq!(records("cache show"), Value::Array(Vec::new()));
    assert_eq!(records("cache merge tuning-v1.kwt tuning-v1.kwt"), 2);
    assert!(folder.run("cache show").out.contains("640x512x512  NVIDIA H100  left-8x4"));
    // The fixture's QR kernels are not today's; nothing is known of its other operation.
    assert_eq!(folder.json("cache prune")[0]["dropped"], 1);
    assert_eq!(records("cache show")[0]["operation"], "square");
    assert_eq!(folder.json("cache prune --device-name llvm")[0]["kept"], 0);

    assert_eq!(records("cache merge elementwise.accy elementwise.accy -o both.accy"), 1);
    assert_eq!(records("cache show both.accy")[0]["median_ns"], 42);
    std::fs::write(folder.0.path().join("notes.txt"), "not a cache").unwrap();
    for (line, status) in [
        ("cache merge elementwise.accy", 2),
        ("cache merge tuning-v1.kwt -o both.accy", 2),
        ("cache merge tuning-v1.kwt notes.txt", 1),
        ("cache merge tuning-v1.kwt -o notes.txt", 1),
        ("cache prune notes.txt", 1),
        ("cache prune both.accy", 1),
    ] {
        assert_eq!(folder.run(line).status, status, "{line}");
    }
    let read = |name: &str| std::fs::read(folder.0.path().join(name)).unwrap();
    assert_eq!((read("notes.txt"), read("both.accy")), (b"not a cache".into(), read("elementwise.accy")));
    assert_eq!(records("cache show"), Value::Array(Vec::new()));
}

#[test]
fn a_tuned_winner_is_what_later_runs_use() {
    let folder = Folder::new();
    assert_eq!(folder.run("tune qr --backend cpu").status, 1);
    assert_eq!(folder.run("tune qr --budget 0").status, 2);
    if has_wgpu(&folder) {
        let tuned = folder.json("tune qr --shape 2x300x8 --backend wgpu --budget 600 --table table.tsv");
        let winner = tuned["rows"][0]["winner"]["candidate"].as_str().unwrap();
        assert_eq!(
            folder.json("bench qr --shape 2x300x8 --backend wgpu")["rows"][0]["candidate"],
            format!("{winner} (cache)")
        );
        let table = std::fs::read_to_string(folder.0.path().join("table.tsv")).unwrap();
        assert!(table.ends_with(&format!("\tqr\tfull\t2x320x8\t{winner}\n")), "{table}");
    }
}

#[test]
fn a_report_has_every_step_and_outlives_one_that_fails() {
    let folder = Folder::new();
    folder.assert_fails("report --backend cpu", 1, "is about a GPU");
    if has_wgpu(&folder) {
        let ran = folder.run("report --backend wgpu --filter nothing --budget 5 -o card.json");
        assert!(
            ran.status == 1 && ran.errors.contains("steps failed: verify --filter=nothing"),
            "{}",
            ran.errors
        );
        let report: Value =
            serde_json::from_slice(&std::fs::read(folder.0.path().join("card.json")).unwrap()).unwrap();
        assert_eq!(
            (report["failed"].as_array().unwrap().len(), &report["verify"][0]["passed"]),
            (1, &0.into())
        );
        for work in ["QR", "W4A4", "W4A16", "experts"] {
            let tuned = &report[work]["tuned"]["rows"][0];
            let winner = tuned["winner"]["candidate"].as_str().unwrap();
            assert!(
                tuned["table_line"].as_str().unwrap().ends_with(winner) && ran.out.contains(work),
                "{tuned}"
            );
        }
        assert_eq!(report["QR"]["timed"]["rows"][0]["check"]["passed"], true);
    }
}

#[test]
fn a_layer_of_experts_is_tuned_for_every_smaller_number_of_tokens() {
    let folder = Folder::new();
    if has_wgpu(&folder) {
        let tuned = folder.json("tune experts --shape 2x64x32 --experts 4 --top-k 2 --backend wgpu");
        for (row, shape) in ["1x64x32", "2x64x32"].into_iter().enumerate() {
            assert_eq!(tuned["rows"][row]["shape"], shape);
            assert_eq!(tuned["rows"][row]["winner"]["verdict"], "right");
        }
    }
}

#[test]
fn the_debug_switch_shows_each_choice_and_its_reason() {
    let folder = Folder::new();
    if has_wgpu(&folder) {
        let mut command = folder.command("qr --random 1x17x8 --backend wgpu");
        let errors =
            String::from_utf8(command.env("KERNWRIGHT_DEBUG", "choices").output().unwrap().stderr).unwrap();
        let line = errors.lines().find(|line| line.starts_with("kernwright: qr 1x17x8 (")).expect(&errors);
        assert!(line.contains(") takes ") && line.ends_with("1x18x8 has not been tuned"), "{line}");
    }
}

#[cfg(unix)]
#[test]
fn an_interrupted_tuning_keeps_what_was_finished() {
    use std::io::{BufRead, BufReader};
    use std::process::{Command, Stdio};
    let folder = Folder::new();
    if has_wgpu(&folder) {
        let shapes = " --shape 8x200x200".repeat(5000);
        let mut command = folder.command(&format!("tune qr --backend wgpu --shape 1x8x8{shapes}"));
        let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
        assert!(lines.nth(1).unwrap().unwrap().starts_with("1x8x8"));
        assert!(
            Command::new("sh").args(["-c", &format!("kill -INT {}", child.id())]).status().unwrap().success()
        );
        assert_eq!(child.wait().unwrap().code(), Some(1));
        let shown = folder.json("cache show");
        assert!(shown[0]["records"].as_array().unwrap().iter().any(|record| record["bucket"] == "1x8x8"));
    }
}
