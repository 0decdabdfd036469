//! The `kernwright` command from end to end.

mod complex;
mod eigh;
#[cfg(unix)]
mod endings;
mod inputs;
mod qr;
mod quantize;
mod tuning;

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

fn assert_close((shape, values): (Vec<usize>, Vec<f32>), expected: (&[usize], &[f32])) {
    let is_close = values.iter().zip(expected.1).all(|(x, y)| (x - y).abs() < 1e-6);
    assert!(shape == expected.0 && is_close, "{shape:?} {values:?}");
}

/// Whether there is a wgpu device to tune on. In CI there must be.
fn has_wgpu(folder: &Folder) -> bool {
    let available = folder.json("devices --backend wgpu")[0]["available"] == true;
    assert!(available || std::env::var_os("CI").is_none());
    available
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
