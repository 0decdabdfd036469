//! The `kernwright` command from end to end.

mod complex;
mod eigh;
#[cfg(unix)]
mod endings;
mod inputs;
mod quantize;

use std::path::PathBuf;
use std::process::Command;

use kernwright_tensor_io::{DataType, Destination, Tensor, TensorFile};
use serde_json::Value;

struct Folder(tempfile::TempDir);

struct Ran {
    status: i32,
    out: String,
    errors: String,
}

impl Folder {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn save(&self, file: &str, tensors: &[(&str, &[usize], &[f32])]) {
        let tensor = |&(name, shape, values)| {
            Tensor::new(name, DataType::F32, shape, bytemuck::cast_slice::<f32, u8>(values))
        };
        let tensors: Result<Vec<_>, _> = tensors.iter().map(tensor).collect();
        self.save_tensors(file, &tensors.unwrap());
    }

    fn save_tensors(&self, file: &str, tensors: &[Tensor<'_>]) {
        Destination::new(self.0.path().join(file)).unwrap().write(tensors).unwrap();
    }

    fn write(&self, file: &str, bytes: impl AsRef<[u8]>) -> PathBuf {
        let path = self.0.path().join(file);
        std::fs::create_dir_all(path.parent().unwrap()).and_then(|()| std::fs::write(&path, bytes)).unwrap();
        path
    }

    fn load(&self, file: &str, name: &str) -> (Vec<usize>, Vec<f32>) {
        let file = TensorFile::open(self.0.path().join(file)).unwrap();
        let tensor = file.tensor(name).unwrap();
        (tensor.shape().into(), tensor.to_f32().unwrap().0)
    }

    fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_kernwright"));
        // No CUDA device is visible, even on a machine that has one.
        command.env("CUDA_VISIBLE_DEVICES", "").env("KERNWRIGHT_CACHE_DIR", self.0.path().join("cache"));
        command.current_dir(self.0.path()).args(line.split(' '));
        command
    }

    fn run(&self, line: &str) -> Ran {
        let output = self.command(line).output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Ran { status: output.status.code().unwrap(), out: text(output.stdout), errors: text(output.stderr) }
    }

    #[track_caller]
    fn assert_fails(&self, line: &str, status: i32, cause: &str) {
        let ran = self.run(line);
        assert!(
            ran.status == status && ran.errors.contains(cause),
            "{line} gave {}: {}",
            ran.status,
            ran.errors
        );
    }

    fn json(&self, line: &str) -> Value {
        let ran = self.run(&format!("{line} --json"));
        assert_eq!(ran.status, 0, "{line}: {}", ran.errors);
        serde_json::from_str(&ran.out).unwrap()
    }
}

#[test]
fn the_readmes_first_command_prints_the_device_time_and_errors() {
    let readme = include_str!("../../../../README.md");
    let first = readme.lines().find(|line| line.starts_with("cargo run")).unwrap();
    let ran = Folder::new().run(first.split_once(" -- ").unwrap().1);
    assert_eq!(ran.status, 0, "{}", ran.errors);
    for start in ["device ", "time ", "check   passed: column "] {
        assert!(ran.out.lines().any(|line| line.starts_with(start)), "{}", ran.out);
    }
}

#[test]
fn qr_keeps_leading_axes_and_writes_lapacks_factors() {
    let folder = Folder::new();
    folder.save("a.npy", &[("a", &[1, 2, 2, 2], &[3.0, 1.0, 4.0, 2.0, 2.0, 1.0, 0.0, -3.0])]);
    assert_eq!(folder.json("qr a.npy -o f.safetensors --check")["check"]["passed"], true);
    assert_eq!(
        folder.load("f.safetensors", "h"),
        (vec![1, 2, 2, 2], vec![-5.0, -2.2, 0.5, 0.4, 2.0, 1.0, 0.0, -3.0])
    );
    assert_eq!(folder.load("f.safetensors", "tau"), (vec![1, 2, 2], vec![1.6, 0.0, 0.0, 0.0]));
}

fn assert_close((shape, values): (Vec<usize>, Vec<f32>), expected: (&[usize], &[f32])) {
    let is_close = values.iter().zip(expected.1).all(|(x, y)| (x - y).abs() < 1e-6);
    assert!(shape == expected.0 && is_close, "{shape:?} {values:?}");
}

#[test]
fn q_comes_from_each_mode_and_from_the_compact_factors() {
    let folder = Folder::new();
    folder.save("a.safetensors", &[("a", &[1, 2, 1], &[3.0, 4.0]), ("bias", &[1], &[0.0])]);
    folder.json("qr a.safetensors --mode reduced --nonnegative --dtype f64 --check -o f.safetensors");
    assert_close(folder.load("f.safetensors", "q"), (&[1, 2, 1], &[0.6, 0.8]));
    folder.json("qr a.safetensors --mode complete --all --check -o f.safetensors");
    assert_close(folder.load("f.safetensors", "a.r"), (&[1, 2, 1], &[-5.0, 0.0]));
    folder.json("qr a.safetensors --mode r --check -o r.npy");
    assert_close(folder.load("r.npy", "r"), (&[1, 1, 1], &[-5.0]));

    folder.json("qr a.safetensors -o f.safetensors");
    folder.json("orgqr f.safetensors --columns 2 -o q.npy");
    assert_close(folder.load("q.npy", "q"), (&[1, 2, 2], &[-0.6, -0.8, -0.8, 0.6]));
    folder.json("ormqr f.safetensors a.safetensors --transpose -o c.npy");
    assert_close(folder.load("c.npy", "c"), (&[1, 2, 1], &[-5.0, 0.0]));
    assert!(
        folder
            .run("ormqr f.safetensors a.safetensors --right -o c.npy")
            .errors
            .contains("must have 2 columns")
    );
}

#[test]
fn pivoting_gives_the_permutation_and_the_rank() {
    let folder = Folder::new();
    folder.save("a.npy", &[("a", &[2, 2], &[3.0, 6.0, 4.0, 8.0])]);
    assert_eq!(folder.json("qr a.npy --pivot --mode r --check -o f.safetensors")["check"]["passed"], true);
    assert_close(folder.load("f.safetensors", "r"), (&[2, 2], &[-10.0, -5.0, 0.0, 0.0]));
    assert_close(folder.load("f.safetensors", "permutation"), (&[2], &[1.0, 0.0]));
    assert_close(folder.load("f.safetensors", "rank"), (&[], &[1.0]));
    folder.assert_fails("qr a.npy --pivot", 2, "--pivot needs --mode");

    folder.save("b.npy", &[("b", &[2], &[3.0, 4.0])]);
    folder.assert_fails("lstsq a.npy b.npy -o x.safetensors", 1, "--least-norm");
    folder.json("lstsq a.npy b.npy --least-norm -o x.safetensors");
    assert_close(folder.load("x.safetensors", "x"), (&[2], &[0.2, 0.4]));
    assert_close(folder.load("x.safetensors", "rank"), (&[], &[1.0]));
}

#[test]
fn one_a_serves_a_batch_of_b_with_a_ridge_for_each() {
    let folder = Folder::new();
    folder.save("a.npy", &[("a", &[2, 1], &[1.0, 1.0])]);
    folder.save("b.npy", &[("b", &[2, 2, 1], &[1.0, 3.0, 2.0, 4.0])]);
    folder.json("lstsq a.npy b.npy -o x.npy");
    assert_close(folder.load("x.npy", "x"), (&[2, 1, 1], &[2.0, 3.0]));
    folder.save("ridges.npy", &[("ridges", &[2], &[2.0, 1.0])]);
    folder.json("lstsq a.npy b.npy --ridges ridges.npy -o x.npy");
    assert_close(folder.load("x.npy", "x"), (&[2, 1, 1], &[1.0, 2.0]));
    folder.assert_fails("lstsq a.npy b.npy --ridges b.npy -o x.npy", 1, "as many ridges, not 4");
}

#[test]
fn solve_reads_one_triangle() {
    let folder = Folder::new();
    folder.save("a.npy", &[("a", &[2, 2], &[2.0, 1.0, 7.0, 0.0])]);
    folder.save("b.npy", &[("b", &[2], &[1.0, 9.0])]);
    folder.json("solve a.npy b.npy --triangle lower --unit-diagonal -o x.npy");
    assert_close(folder.load("x.npy", "x"), (&[2], &[1.0, 2.0]));
    folder.assert_fails("solve a.npy b.npy --triangle upper -o x.npy", 1, "singular");
}

#[test]
fn lstsq_keeps_what_it_solved_and_names_what_it_did_not() {
    let folder = Folder::new();
    folder.save("a.npy", &[("a", &[2, 3, 2], &[1.0, 0.0, 1.0, 1.0, 1.0, 2.0, 1.0, 1.0, 2.0, 2.0, 3.0, 3.0])]);
    folder.save("b.npy", &[("b", &[2, 3], &[0.0, 3.0, 0.0, 1.0, 2.0, 3.0])]);
    let ran = folder.run("lstsq a.npy b.npy -o x.safetensors");
    assert!(ran.status == 1 && ran.errors.contains("the first being matrix 1"), "{}", ran.errors);
    assert_close(folder.load("x.safetensors", "x"), (&[2, 2], &[1.0, 0.0]));
    assert_close(folder.load("x.safetensors", "residuals"), (&[2], &[6f32.sqrt()]));
    assert_close(folder.load("x.safetensors", "status"), (&[2], &[0.0, 1.0]));
    assert_eq!(folder.json("lstsq a.npy b.npy --ridge 0.1 -o x.npy")["solved"]["count"], 2);
    assert!(folder.run("lstsq b.npy a.npy -o x.npy").errors.contains("B must have shape [2, 2]"));
}

#[test]
fn weights_go_through_quantize_dequantize_and_matmul() {
    let folder = Folder::new();
    let weights = [[1.5; 64], [-0.3; 64], [0.0; 64]].concat();
    folder.save(
        "model.safetensors",
        &[("w", &[3, 64], &weights), ("x", &[2, 1, 64], &[2.0; 128]), ("bias", &[3], &[0.0; 3])],
    );
    folder.json("quantize model.safetensors --tensor w -o q.safetensors");
    assert_eq!(folder.load("q.safetensors", "w_blocks").0, [3, 2, 16]);
    assert_eq!(
        folder.load("q.safetensors", "w_scales"),
        (vec![3, 2], vec![125.0, 125.0, 123.0, 123.0, 0.0, 0.0])
    );
    folder.json("dequantize q.safetensors -o w.npy");
    assert_eq!(folder.load("w.npy", "w"), (vec![3, 64], [[1.5; 64], [-0.25; 64], [0.0; 64]].concat()));

    let expected = (vec![2, 1, 3], [192.0, -32.0, 0.0].repeat(2));
    for (operands, output) in [
        ("model.safetensors q.safetensors --tensor x", "c.npy"),
        ("model.safetensors model.safetensors --tensor x --tensor w", "c.safetensors"),
        ("model.safetensors w.npy --tensor x --activations bf16", "c.npy"),
    ] {
        assert_eq!(folder.json(&format!("matmul {operands} -o {output} --check"))["check"]["wrong"], 0);
        assert_eq!(folder.load(output, "c"), expected);
    }
}

#[test]
fn a_mistake_is_named_and_leaves_no_output() {
    let folder = Folder::new();
    folder.save("vector.npy", &[("v", &[4], &[0.0; 4])]);
    folder.save("nan.npy", &[("a", &[1, 2], &[1.0, f32::NAN])]);
    folder.save(
        "two.safetensors",
        &[("first", &[2, 40], &[1.0; 80]), ("second\u{1b}[31m", &[1, 32], &[1.0; 32])],
    );
    folder.write("text.npy", "Not found");
    let complex = b"\x93NUMPY\x01\x00\x3a\x00{'descr': '<c8', 'fortran_order': False, 'shape': (0, 1)}\n";
    std::fs::write(folder.0.path().join("complex.npy"), complex).unwrap();
    let files = folder.0.path().read_dir().unwrap().count();
    for (line, status, cause) in [
        ("qr missing.npy", 1, "cannot read missing.npy"),
        ("qr text.npy", 1, "text with no table of numbers"),
        ("eigh complex.npy", 1, "holds complex64, where real numbers"),
        ("quantize complex.npy", 1, "complex"),
        ("qr vector.npy", 1, "has shape [4]"),
        ("qr nan.npy --check", 1, "outside the error bound"),
        ("qr two.safetensors", 2, "choose one with --tensor:\n  first\n  second\\u{1b}[31m"),
        ("qr two.safetensors --tensor third", 1, "called \"third\""),
        ("qr --random 4x4 --backend cuda", 1, "device: "),
        ("qr --random 4x4 --backend cpu --device 1", 1, "device 0, not 1"),
        ("qr --random 4by4", 2, "joined by x"),
        ("qr --random 1000000x1000000x100000", 1, "out of memory"),
        ("quantize two.safetensors --tensor first", 1, "multiple of 32, but it is 40"),
        ("dequantize two.safetensors", 1, "holds no 4-bit tensor"),
        ("matmul --random 2x3x40", 1, "multiple of 32, but it is 40"),
        ("matmul vector.npy", 2, "give A and WEIGHTS"),
        (
            "matmul --random 2x64 two.safetensors --tensor second\u{1b}[31m",
            1,
            "does not fit weights whose K is 32",
        ),
    ] {
        folder.assert_fails(&format!("{line} -o out.safetensors"), status, cause);
    }
    for (output, status, cause) in [
        ("out.npy", 2, "npy holds one array"),
        ("out.csv", 2, "error: for the factors the output's name must end in .safetensors or .npz"),
        ("no/out.safetensors", 1, "not found"),
    ] {
        folder.assert_fails(&format!("qr --random 4x4 -o {output}"), status, cause);
    }
    assert_eq!(folder.0.path().read_dir().unwrap().count(), files);
}

#[test]
fn an_output_never_replaces_an_input() {
    let folder = Folder::new();
    folder.save("a.safetensors", &[("a", &[32, 32], &[1.0; 1024])]);
    folder.json("qr a.safetensors -o f.safetensors");
    folder.json("quantize a.safetensors -o w.safetensors");
    for line in [
        "qr @",
        "quantize @",
        "dequantize @",
        "orgqr @",
        "ormqr f.safetensors @",
        "lstsq @ f.safetensors",
        "matmul @ w.safetensors",
        "grouped @ w.safetensors",
        "experts @ w.safetensors --up a --down a",
    ] {
        let ran = folder.run(&format!("{} -o ./a.safetensors", line.replace('@', "a.safetensors")));
        assert!(ran.status == 2 && ran.errors.contains("would replace the input"), "{line}: {}", ran.errors);
    }
    assert_eq!(folder.load("a.safetensors", "a").1, [1.0; 1024]);
}

#[test]
fn devices_says_why_a_backend_has_none() {
    let rows = Folder::new().json("devices");
    let row = |backend: &str| {
        rows.as_array().unwrap().iter().find(|row| row["backend"] == backend).unwrap().clone()
    };
    assert_eq!(row("cpu")["available"], true);
    assert_eq!(row("cuda")["available"], false);
    assert!(
        ["driver", "feature"].iter().any(|cause| row("cuda")["reason"].as_str().unwrap().contains(cause))
    );
}

#[test]
fn bench_checks_what_it_times() {
    let folder = Folder::new();
    for line in ["bench qr --shape 2x40x30", "bench mxfp4 --shape 3x20x64"] {
        let report = folder.json(&format!("{line} --backend cpu"));
        assert_eq!(report["rows"][0]["check"]["passed"], true);
        assert!(report["geomean_us"]["shapes"].is_f64());
    }
}

#[test]
fn verify_fails_when_nothing_ran() {
    let folder = Folder::new();
    assert_eq!(folder.json("verify --backend cpu --filter qr/known/exchange")[0]["passed"], 1);
    assert_eq!(folder.run("verify --backend cpu --filter nonesuch").status, 1);
}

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

/// Whether there is a wgpu device to tune on. In CI there must be.
fn has_wgpu(folder: &Folder) -> bool {
    let available = folder.json("devices --backend wgpu")[0]["available"] == true;
    assert!(available || std::env::var_os("CI").is_none());
    available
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
    let folder = Folder::new();
    if has_wgpu(&folder) {
        let shapes = " --shape 8x200x200".repeat(5000);
        let mut command = folder.command(&format!("tune qr --backend wgpu --shape 1x8x8{shapes}"));
        let mut child = command.stdout(std::process::Stdio::piped()).spawn().unwrap();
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
