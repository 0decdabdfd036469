//! `cargo xtask try-packages`: installs and uses Kernwright from outside the checkout, as a stranger would.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::{cargo, execute, package, root};

const ONE_ALGORITHM: &str = r#"
use kernwright_qr::{Options, Routine, perform};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let gpu = kernwright_wgpu::Wgpu::open(0)?;
    let factors = perform(&gpu, &Routine::geqrf([1, 2, 1]), &[&[3f32, 4.0]], &Options::default())?;
    assert!((factors.arrays[0][0] + 5.0).abs() < 1e-6);
    Ok(())
}
"#;

/// A program on an older wgpu lends its device. Work in f64 needs a directive that the two versions disagree on.
const ON_WGPU_30: &str = r#"
use kernwright_qr::{Options, Routine, perform};
use kernwright_wgpu::interop::wgpu_30;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let adapter = pollster::block_on(wgpu::Instance::default().request_adapter(&Default::default()))?;
    let wanted = wgpu::DeviceDescriptor {
        required_features: wgpu_30::features(&adapter),
        required_limits: adapter.limits(),
        experimental_features: unsafe { wgpu::ExperimentalFeatures::enabled() },
        ..Default::default()
    };
    let (device, queue) = pollster::block_on(adapter.request_device(&wanted))?;
    let (gpu, routine) = (wgpu_30::backend_from(&adapter, device, queue), Routine::geqrf([1, 2, 1]));
    let factors = perform(&gpu, &routine, &[&[3f32, 4.0]], &Options::default())?;
    assert!((factors.arrays[0][0] + 5.0).abs() < 1e-6);
    if gpu.device().features().contains(wgpu::Features::SHADER_F64) {
        let factors = perform(&gpu, &routine, &[&[3f64, 4.0]], &Options::default())?;
        assert!((factors.arrays[0][0] + 5.0).abs() < 1e-14);
    }
    Ok(())
}
"#;

/// Whichever backends it has, and whether or not they find a device, a program gets its answer.
const ANY_DEVICE: &str = r#"
fn main() -> kernwright::Result<()> {
    let factors = kernwright::Device::best().geqrf(&[3f32, 4.0], [1, 2, 1], &Default::default())?;
    assert!((factors.h[0] + 5.0).abs() < 1e-6);
    Ok(())
}
"#;

/// A release of the CUDA toolkit that cudarc has never heard of.
const UNLISTED_NVCC: &str = "13.99";

pub(crate) fn run() -> Result<()> {
    let outside = tempfile::tempdir()?;
    let (outside, url) = (outside.path(), snapshot(outside.path())?);
    install(outside, &url)?;

    let by_git = format!("kernwright-qr.git = {url:?}\nkernwright-wgpu.git = {url:?}");
    execute(Project::new(outside, "by-git", &by_git, ONE_ALGORITHM)?.cargo("run").arg("--quiet"))?;

    let patches = unpack(outside)?;
    let readme = fs::read_to_string(root().join("README.md"))?;
    let example = readme.split("```rust\n").nth(1).and_then(|rest| rest.split("```").next());
    let packaged = |name, dependencies: &str, main| {
        Project::new(outside, name, &format!("{dependencies}\n{patches}"), main)
    };
    let project = packaged("readme", "kernwright = '*'", example.context("the README has no Rust")?)?;
    execute(project.cargo("run").arg("--quiet"))?;

    let older = "kernwright-qr = '*'
        kernwright-wgpu = { version = '*', features = ['wgpu-30'] }
        pollster = '1'
        wgpu = { version = '30', default-features = false }";
    execute(packaged("on-wgpu-30", older, ON_WGPU_30)?.cargo("run").arg("--quiet"))?;

    // The program's own choice of cudarc's bindings and linking wins. It would need NVIDIA's library to link.
    let own_cudarc = "kernwright = { version = '*', default-features = false, features = ['cuda'] }
        cudarc = { version = '0.19', default-features = false, features = ['driver', 'dynamic-linking', 'cuda-12080'] }";
    execute(packaged("own-cudarc", own_cudarc, ANY_DEVICE)?.cargo("check").arg("--quiet"))?;

    for feature in ["", "'cuda'", "'hip'", "'wgpu'"] {
        let dependencies =
            format!("kernwright = {{ version = '*', default-features = false, features = [{feature}] }}");
        let project = packaged("one-backend", &dependencies, ANY_DEVICE)?;
        execute(project.cargo("run").arg("--quiet"))?;
        let tree = String::from_utf8(project.cargo("tree").output()?.stdout)?;
        ensure!(tree.contains("wgpu v") == (feature == "'wgpu'"), "features [{feature}] pull in:\n{tree}");
    }

    for (release, features, bindings) in
        [("11.4", "", 11_040), ("12.2", "", 12_020), (UNLISTED_NVCC, "'pinned-cudarc'", 13_040)]
    {
        let dependencies =
            format!("kernwright-cuda = {{ version = '*', features = [{features}] }}\n{patches}");
        let main = format!(
            "use kernwright_cuda::interop::cudarc_0_19::cudarc::driver::sys::CUDA_VERSION;
             fn main() {{ const _: () = assert!(CUDA_VERSION == {bindings}); }}"
        );
        let mut check = Project::new(outside, "any-nvcc", &dependencies, &main)?.cargo("check");
        execute(with_nvcc(check.arg("--quiet"), outside, release)?)?;
    }
    Ok(())
}

/// Puts an nvcc that only tells its `release` first on the path of `command`.
fn with_nvcc<'a>(command: &'a mut Command, outside: &Path, release: &str) -> Result<&'a mut Command> {
    let toolkit = outside.join(format!("cuda-{release}"));
    fs::create_dir_all(&toolkit)?;
    // cudarc reads the fourth line.
    let script = format!(
        "#!/bin/sh\nprintf 'nvcc\\n\\n\\nCuda compilation tools, release {release}, V{release}.0\\n'\n"
    );
    fs::write(toolkit.join("nvcc"), script)?;
    execute(Command::new("chmod").arg("+x").arg(toolkit.join("nvcc")))?;
    let others = std::env::var_os("PATH").unwrap_or_default();
    let path = std::env::join_paths([toolkit.clone()].into_iter().chain(std::env::split_paths(&others)))?;
    // Another path alone would not make Cargo run cudarc's build script again.
    Ok(command.env("PATH", path).env("CUDA_HOME", toolkit))
}

/// Cargo, with the settings under which it finds most other crates already built by the tests.
fn shared_cargo(folder: &Path, verb: &str) -> Command {
    let mut command = cargo();
    command.current_dir(folder).arg(verb).env("CARGO_TARGET_DIR", root().join("target"));
    command.envs([
        ("CARGO_PROFILE_DEV_OPT_LEVEL", "0"),
        ("CARGO_PROFILE_DEV_DEBUG", "0"),
        ("CARGO_INCREMENTAL", "0"),
    ]);
    command
}

/// Commits the working tree to a new repository, and returns its URL. The checkout's own may be shallow, or missing.
fn snapshot(outside: &Path) -> Result<String> {
    let repository = outside.join("kernwright.git");
    execute(Command::new("git").args(["init", "--quiet", "--bare"]).arg(&repository))?;
    let settings = ["user.name=xtask", "user.email=", "commit.gpgsign=false"].map(|setting| ["-c", setting]);
    for step in [&["add", "--all"][..], &["commit", "--quiet", "--message=Snapshot"]] {
        let mut git = Command::new("git");
        git.current_dir(root()).arg("--git-dir").arg(&repository).arg("--work-tree=.");
        execute(git.args(settings.as_flattened()).args(step))?;
    }
    Ok(format!("file://{}", repository.display()))
}

/// Installs the command from `url`, and runs its main jobs.
fn install(outside: &Path, url: &str) -> Result<()> {
    // Cargo would take an earlier snapshot's build for this one's. Every other crate is built on this one.
    execute(shared_cargo(root(), "clean").args(["--quiet", "--package=gpu-core"]))?;
    let arguments = ["--quiet", "--debug", "--locked", "--root=.", "--git", url, "kernwright-cli"];
    // The workspace has this crate optimised for its tests, which takes longer than all the rest.
    let unoptimised = "--config=profile.dev.package.kernwright-conformance.opt-level=0";
    execute(with_nvcc(
        shared_cargo(outside, "install").args(arguments).arg(unoptimised),
        outside,
        UNLISTED_NVCC,
    )?)?;
    for job in [
        "qr --random 4x64x64 --check",
        "quantize --random 64x96 -o w.safetensors",
        "matmul --random 3x96 w.safetensors --check",
    ] {
        execute(Command::new(outside.join("bin/kernwright")).current_dir(outside).args(job.split(' ')))?;
    }
    Ok(())
}

/// Unpacks the packaged crates, and returns the table that puts them in the registry's place.
fn unpack(outside: &Path) -> Result<String> {
    let mut table = String::from("[patch.crates-io]\n");
    for file in package::folder().read_dir().context("run `cargo xtask package` first")? {
        let (path, name) = file.map(|file| (file.path(), file.file_name().to_string_lossy().into_owned()))?;
        if let Some(package) = name.strip_suffix(concat!("-", env!("CARGO_PKG_VERSION"), ".crate")) {
            let folder = outside.join(package);
            fs::create_dir(&folder)?;
            execute(
                Command::new("tar")
                    .args(["--touch", "--strip-components=1", "-xzf"])
                    .arg(path)
                    .current_dir(folder),
            )?;
            table += &format!("{package}.path = '../{package}'\n");
        }
    }
    Ok(table)
}

/// A new program.
struct Project(PathBuf);

impl Project {
    fn new(outside: &Path, name: &str, dependencies: &str, main: &str) -> Result<Self> {
        let folder = outside.join(name);
        fs::create_dir_all(folder.join("src"))?;
        let manifest =
            format!("[package]\nname = '{name}'\nedition = '2024'\n[dependencies]\n{dependencies}\n");
        fs::write(folder.join("Cargo.toml"), manifest)?;
        fs::write(folder.join("src/main.rs"), main)?;
        // With the same versions of other crates, the trials share their builds, and a new release cannot break them.
        fs::copy(root().join("Cargo.lock"), folder.join("Cargo.lock"))?;
        Ok(Self(folder))
    }

    fn cargo(&self, verb: &str) -> Command {
        shared_cargo(&self.0, verb)
    }
}
