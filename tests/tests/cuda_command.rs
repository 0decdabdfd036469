//! The command on NVIDIA cards that are not here: a mock driver describes each, and a real NVRTC compiles for it.
//! No kernel runs.

#![cfg(target_os = "linux")]

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use kernwright_cuda::Nvrtc;
use kernwright_tests::{present, record, tool};
use serde_json::{Value, json};

const ROW: &str = "cuda (mock driver)";
const MATMUL: &str = "matmul --random 32x4096x512";

/// The folder of the mock, under both of the names that the driver goes by.
static MOCK: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("mock-driver");
    std::fs::create_dir_all(&folder).unwrap();
    let (source, library) =
        (concat!(env!("CARGO_MANIFEST_DIR"), "/src/mock_driver.c"), folder.join("libcuda.so.1"));
    assert!(
        Command::new("cc").args(["-shared", "-fPIC", source, "-o"]).arg(&library).status().unwrap().success()
    );
    std::fs::copy(library, folder.join("libcuda.so")).unwrap();
    folder
});

struct Machine {
    variables: Vec<(&'static str, OsString)>,
    cache: tempfile::TempDir,
}

#[derive(Debug)]
struct Ran {
    /// It is `None` after a crash.
    status: Option<i32>,
    out: String,
    errors: String,
}

impl Machine {
    /// A card of this compute `capability`, with the newest driver and NVRTC.
    fn new(capability: &str) -> Option<Self> {
        let machine = Self { variables: Vec::new(), cache: tempfile::tempdir().unwrap() };
        let machine = machine.with("KERNWRIGHT_NVRTC", present(ROW, Nvrtc::find())?.path);
        Some(
            machine
                .with("MOCK_CAPABILITY", capability)
                .with("MOCK_DRIVER", "13.0")
                .with("MOCK_GPC_SIZE", "16"),
        )
    }

    fn with_oldest_nvrtc(capability: &str) -> Option<Self> {
        Some(Self::new(capability)?.with("KERNWRIGHT_NVRTC", tool(ROW, "KERNWRIGHT_TEST_OLDEST_NVRTC")?))
    }

    fn with(mut self, name: &'static str, value: impl Into<OsString>) -> Self {
        self.variables.push((name, value.into()));
        self
    }

    fn run(&self, line: &str) -> Ran {
        let output = Command::new(env!("CARGO_BIN_EXE_command"))
            .env("KERNWRIGHT_CACHE_DIR", self.cache.path())
            .env("LD_LIBRARY_PATH", &*MOCK)
            .envs(self.variables.iter().cloned())
            .args(line.split(' '))
            .args((!line.contains("--backend")).then_some("--backend=cuda"))
            .output()
            .unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Ran { status: output.status.code(), out: text(output.stdout), errors: text(output.stderr) }
    }

    /// What a `line` that must succeed prints to standard error.
    fn errors_of(&self, line: &str) -> String {
        let ran = self.run(line);
        assert_eq!(ran.status, Some(0), "{ran:?}");
        ran.errors
    }

    fn device(&self) -> Value {
        serde_json::from_str::<Value>(&self.run("devices --json").out).unwrap()[0].take()
    }
}

#[test]
fn the_driver_says_which_clusters_fit_and_a_small_slice_gets_no_larger_one() {
    let Some(machine) = Machine::new("9.0") else { return };
    let counts = json!([[32, 64], [16, 32], [10, 20], [8, 16], [6, 12], [4, 10], [4, 8], [4, 8]]);
    assert_eq!(machine.device()["clusters_at_once"], counts);
    let slice = machine.with("MOCK_GPC_SIZE", "3");
    assert_eq!(slice.device()["clusters_at_once"], json!([[6, 12], [2, 6], [2, 4]]));
    // With clusters of 8 this would take 8 blocks, and the mock would refuse it.
    assert!(slice.errors_of("qr --random 8192x32").contains("mock: launched"));
    record(ROW, [1, 0, 0, 0], "");
}

#[test]
fn compute_capability_11_has_tcgen05_once_it_is_proven() {
    let Some(machine) = Machine::new("11.0") else { return };
    let device = machine.device();
    assert_eq!(
        (&device["architecture"], &device["matrix_units"]),
        (&json!("sm_110a"), &json!(["MmaSync", "Tcgen05", "Tcgen05Nvfp4", "Tcgen05Bf16"]))
    );
    assert!(machine.errors_of("matmul --random 256x4096x512").contains("run `kernwright verify`"));
}

#[test]
fn nvrtc_12_8_never_assembles_for_an_rtx_50() {
    let Some(machine) = Machine::with_oldest_nvrtc("12.0") else { return };
    let errors = machine.errors_of(MATMUL);
    assert!(errors.contains("loaded PTX with .target sm_120a") && !errors.contains("cubin"), "{errors}");

    // That driver has the same assembler.
    let machine = machine.with("MOCK_DRIVER", "12.8");
    let refused = machine.run(MATMUL);
    assert!(
        refused.status == Some(1) && refused.errors.contains("pip install nvidia-cuda-nvrtc-cu12"),
        "{refused:?}"
    );
    let passed_over = machine.run("qr --random 512x512 --backend=auto");
    assert!(passed_over.status == Some(0) && !passed_over.out.contains("Mock card"), "{passed_over:?}");
}

#[test]
fn a_card_that_nvrtc_does_not_know_gets_an_earlier_ones_ptx_and_advice() {
    for (capability, target) in [("10.3", "sm_100"), ("11.0", "sm_100"), ("12.1", "sm_120")] {
        let Some(machine) = Machine::with_oldest_nvrtc(capability) else { return };
        assert_eq!(machine.device()["matrix_units"], json!(["MmaSync"]));
        let errors = machine.errors_of(MATMUL);
        assert!(
            errors.contains(&format!("PTX with .target {target}\n")) && errors.contains("pip install"),
            "{errors}"
        );
    }
}

/// The library path stands for a copy that PyTorch has loaded: a bare name finds either first.
#[test]
fn the_search_goes_on_to_an_nvrtc_that_serves_the_card() {
    let Some(oldest) = tool(ROW, "KERNWRIGHT_TEST_OLDEST_NVRTC") else { return };
    for capability in ["10.3", "12.0"] {
        let Some(machine) = Machine::new(capability) else { return };
        let toolkit = machine.cache.path().to_owned();
        std::os::unix::fs::symlink(Nvrtc::find().unwrap().path.parent().unwrap(), toolkit.join("lib64"))
            .unwrap();
        let machine = (machine.with("KERNWRIGHT_NVRTC", "").with("CUDA_HOME", toolkit))
            .with("LD_LIBRARY_PATH", std::env::join_paths([&*MOCK, &oldest]).unwrap());
        let device = machine.device();
        assert!(
            device["compiler"] != "NVRTC 12.8" && device["architecture"].as_str().unwrap().starts_with("sm_"),
            "{device}"
        );
    }
}

#[test]
fn a_full_card_does_without_a_graph_or_says_that_it_is_full() {
    const QR: &str = "qr --random 256x256";
    let Some(mut machine) = Machine::new("9.0") else { return };
    assert!(machine.errors_of(QR).contains("launched a graph"));
    for call in ["cuGraphCreate", "cuGraphAddKernelNode_v2", "cuGraphInstantiateWithFlags"] {
        machine = machine.with("MOCK_FULL_AT", call);
        let errors = machine.errors_of(QR);
        assert!(
            errors.contains("launched a kernel") && !errors.contains("launched a graph"),
            "{call}: {errors}"
        );
    }
    for call in ["cuDevicePrimaryCtxRetain", "cuStreamCreate", "cuModuleLoadData", "cuMemAlloc_v2"] {
        machine = machine.with("MOCK_FULL_AT", call);
        let ran = machine.run(QR);
        assert!(ran.status == Some(1) && ran.errors.contains("error: out of memory"), "{call}: {ran:?}");
    }
}

#[test]
fn verify_counts_its_cases_with_no_terminal_and_no_range_is_left_to_the_driver() {
    let Some(machine) = Machine::new("9.0") else { return };
    // The mock would take any range.
    let ran = machine.run("verify --filter=runtime/ranges");
    assert!(ran.errors.contains("0 of 1 cases") && ran.out.contains("1 passed, 0 failed"), "{ran:?}");
}

#[test]
fn debugging_dumps_each_kernel_with_its_lines_if_asked() {
    let Some(mut machine) = Machine::new("8.9") else { return };
    for (words, has_lines) in [("dump", false), ("lines,dump", true)] {
        machine = machine.with("KERNWRIGHT_DEBUG", words);
        let errors = machine.errors_of(MATMUL);
        let dumped = |extension| {
            let line =
                errors.lines().find(|line| line.ends_with(extension)).unwrap_or_else(|| panic!("{errors}"));
            String::from_utf8_lossy(&std::fs::read(line.split_once(" is in ").unwrap().1).unwrap())
                .into_owned()
        };
        assert!(dumped(".cu").contains("__global__"));
        assert_eq!(dumped(".cubin").contains(".debug_line"), has_lines);
    }
}
