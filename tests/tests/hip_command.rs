//! The command on HIP: with the stand-in runtime, with a real one, and with none.

use std::path::{Path, PathBuf};
use std::process::Command;

use kernwright_hip::Compiler;
use kernwright_tests::{present, record, tool};
use serde_json::Value;

/// A machine with a runtime, and caches of its own.
struct Machine {
    runtime: Option<PathBuf>,
    cache: tempfile::TempDir,
    fault: &'static str,
}

struct Ran {
    status: i32,
    out: String,
    errors: String,
}

impl Machine {
    fn new(runtime: Option<PathBuf>) -> Self {
        Self { runtime, cache: tempfile::tempdir().unwrap(), fault: "" }
    }

    /// The stand-in builds kernels with clang. What it has built is shared by all tests.
    fn stand_in(row: &str) -> Option<Self> {
        present(row, Compiler::find("gfx950", None))?;
        let (machine, kernels) = (
            Self::new(Some(hip_stand_in::library())),
            Path::new(env!("CARGO_TARGET_TMPDIR")).join("kernels"),
        );
        std::fs::create_dir_all(&kernels).unwrap();
        #[cfg(unix)]
        std::os::unix::fs::symlink(kernels, machine.cache.path().join("kernels")).unwrap();
        Some(machine)
    }

    /// An underscore in `line` stands for a space within a word.
    fn run(&self, line: &str) -> Ran {
        let mut command = Command::new(env!("CARGO_BIN_EXE_command"));
        command.env("KERNWRIGHT_CACHE_DIR", self.cache.path()).env("STAND_IN_FAULT", self.fault);
        command
            .envs(self.runtime.iter().map(|path| ("KERNWRIGHT_ROCM", path)))
            .env_remove("KERNWRIGHT_CLANG");
        let output = command
            .args(line.split_whitespace().map(|word| word.replace('_', " ")))
            .arg("--backend=hip")
            .output()
            .unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Ran { status: output.status.code().unwrap(), out: text(output.stdout), errors: text(output.stderr) }
    }

    /// Runs the cases that have `filter`, or else those that the environment names. Returns whether that was all.
    fn verify(&self, row: &str, filter: &str, options: &str) -> bool {
        let filter = std::env::var("KERNWRIGHT_TEST_FILTER").unwrap_or(filter.into());
        let ran = self.run(&format!("verify --json --filter={} {options}", filter.replace(' ', "_")));
        let report = &serde_json::from_str::<Value>(&ran.out).unwrap_or_else(|_| panic!("{}", ran.errors))[0];
        let count = |name: &str| report[name].as_array().unwrap().len();
        let counts = [report["passed"].as_u64().unwrap() as usize, count("failed"), count("unsupported"), 0];
        record(&format!("{row}: {}", report["device"].as_str().unwrap()), counts, "");
        assert_eq!(ran.status, 0, "{:#} {}", report["failed"], ran.errors);
        filter.is_empty()
    }

    /// The kernel that serves a small multiplication, whose result must be right, and the warnings.
    fn served(&self) -> (String, String) {
        let ran = self.run("bench mxfp4 --shape 3x20x256 --json");
        assert_eq!(ran.status, 0, "{}", ran.errors);
        let report: Value = serde_json::from_str(&ran.out).unwrap();
        let name = report["rows"][0]["candidate"].as_str().unwrap();
        (name.split(['-', ' ']).next().unwrap().into(), ran.errors)
    }

    fn expect_no_device(&self, cause: &str) {
        let (listed, refused) = (self.run("devices"), self.run("qr --random 4x4"));
        assert!(
            listed.status == 0 && listed.out.contains("unavailable") && listed.out.contains(cause),
            "{}",
            listed.out
        );
        assert!(refused.status == 1 && refused.errors.contains(cause), "{}", refused.errors);
        assert_eq!(refused.out, "");
    }
}

#[test]
fn hardware() {
    if present("hip", kernwright_hip::Hip::open(0)).is_some() {
        Machine::new(None).verify("hip (hardware)", "", "");
    }
}

#[test]
fn gfx950_passes_the_suite_which_unlocks_its_kernels_until_one_fails() {
    let Some(mut machine) = Machine::stand_in("hip (software model)") else { return };
    if !machine.verify("hip (software model)", "", "--patience 600") {
        return;
    }
    let (kernel, warnings) = machine.served();
    assert!(
        kernel == "fp4"
            && !warnings.contains("slower kernels")
            && warnings.contains("say nothing about a GPU")
    );
    assert!(machine.run("bench qr --shape 1x40x40").out.contains("mfma-256"));

    assert!(!machine.run("warm experts --shape 4x32x32 --experts 2").errors.contains("slower kernels"));

    let contest = machine.run("bench aiter --shape 4x32x256 --budget 20");
    assert!(
        contest.status == 0 && contest.out.contains("winner") && contest.out.contains("(cache)"),
        "{}",
        contest.errors
    );

    machine.fault = "wrong";
    assert_eq!(machine.run("verify --filter mxfp4/matmul/shape/5x37x96").status, 1);
    assert_eq!(machine.served().0, "mfma");
    let ran = machine.run("verify --filter experts/grouped/some_rows");
    assert!(ran.status == 1 && ran.out.contains("trial of experts:scaled-mfma"), "{}", ran.out);
    let ran = machine.run("verify --filter routine/f64/factors/2x72x72");
    assert!(ran.status == 1 && ran.out.contains("trial of qr:mfma"), "{}", ran.out);
}

#[test]
fn tuning_first_holds_the_trial_and_its_heats() {
    let Some(machine) = Machine::stand_in("hip trials") else { return };
    let ran = machine.run("tune qr --shape 1x40x40 --patience 600");
    let has_heat =
        ["won", "lost"].iter().any(|outcome| ran.out.contains(&format!("qr:mfma {outcome} on [1, 40, 40]")));
    assert!(ran.status == 0 && has_heat, "{}{}", ran.out, ran.errors);
}

#[test]
fn gfx942_passes_the_suite() {
    let Some(machine) = Machine::stand_in("hip (software model)") else { return };
    // QR and the portable kernels are the same source on both devices.
    machine.verify("hip (software model)", "mxfp4/matmul", "--device 1 --patience 600");
    machine.verify("hip (software model)", "experts/grouped/many", "--device 1 --patience 600");
}

#[test]
fn a_kernel_that_is_untried_wrong_crashes_or_hangs_leaves_the_portable_one_to_serve() {
    let Some(mut machine) = Machine::stand_in("hip trials") else { return };
    let (kernel, warnings) = machine.served();
    assert_eq!(
        (&*kernel, warnings.matches("scaled-mfma kernels of mxfp4 have not been tried").count()),
        ("portable", 1)
    );
    assert_eq!(machine.run("bench mxfp4 --shape 3x20x256 --candidate fp4-m16-n16x1-k2x1").status, 1);

    // A trial of only some cases proves nothing.
    let verify = "verify --filter mxfp4/matmul/shape/3x48x320";
    assert_eq!((machine.run(verify).status, &*machine.served().0), (0, "portable"));

    for (fault, reason) in [("wrong", "out of bounds"), ("crash", "ended early"), ("hang", "it hung")] {
        machine.fault = fault;
        let ran = machine.run(&format!("{verify} --patience {}", if fault == "hang" { 5 } else { 600 }));
        assert!(ran.status == 1 && ran.out.contains(reason), "{fault}: {}{}", ran.out, ran.errors);
        let (kernel, warnings) = machine.served();
        assert!(
            kernel == "portable" && warnings.contains("failed their trial") && warnings.contains(reason),
            "{warnings}"
        );
    }
}

#[test]
fn without_rocm_the_command_says_so() {
    let folder = tempfile::tempdir().unwrap();
    Machine::new(Some(folder.path().into())).expect_no_device("Install ROCm 6 or 7");
    let damaged = folder.path().join(libloading::library_filename("amdhip64"));
    std::fs::write(&damaged, "not a library").unwrap();
    Machine::new(Some(folder.path().into())).expect_no_device("does not load");
}

/// `KERNWRIGHT_TEST_ROCM` is the folder of a real ROCm 6, on a machine with no AMD GPU.
#[test]
fn a_real_runtime_finds_no_gpu_and_compiles_with_hiprtc() {
    const ROW: &str = "hip (real runtime, no GPU)";
    let Some(folder) = tool(ROW, "KERNWRIGHT_TEST_ROCM") else { return };
    Machine::new(Some(folder.clone())).expect_no_device("is installed, but sees no AMD GPU");

    let runtime = kernwright_hip::Runtime::at(&folder).unwrap();
    let (compiler, mut entries) =
        (Compiler::find("gfx942", Some(runtime)).unwrap(), std::collections::HashSet::new());
    assert!(compiler.name().starts_with("hipRTC 6."));
    let kernels = kernwright_tests::inventory::kernels(&gpu_core::profiles::mi300x()).unwrap();
    for one in kernels.iter().rev().filter(|one| entries.insert(one.kernel.entry())) {
        assert!(compiler.compile(&one.kernel).unwrap().starts_with(b"\x7fELF"));
    }
    // That hipRTC would crash on gfx950.
    assert!(Compiler::find("gfx950", Some(runtime)).unwrap().name().contains("clang"));
    record(ROW, [entries.len(), 0, 0, 0], "");
}
