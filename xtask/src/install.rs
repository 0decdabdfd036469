//! Fetches what lets a machine with no GPU test the backends.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::{PYTHON, execute};

const NVRTC: &str = "nvidia-cuda-nvrtc==13.0.88";

pub(crate) fn run() -> Result<()> {
    if cfg!(target_os = "linux") {
        system_packages()?;
    }
    // NVIDIA has no NVRTC for macOS.
    if !cfg!(target_os = "macos") {
        nvrtc()?;
    }
    Ok(())
}

fn succeeds(program: &str, arguments: &[&str]) -> bool {
    Command::new(program).args(arguments).output().is_ok_and(|output| output.status.success())
}

fn system_packages() -> Result<()> {
    let drivers = std::fs::read_dir("/usr/share/vulkan/icd.d").into_iter().flatten().flatten();
    let lavapipe =
        drivers.into_iter().any(|entry| entry.file_name().to_string_lossy().starts_with("lvp_icd"));
    let loader = succeeds("sh", &["-c", "PATH=$PATH:/sbin:/usr/sbin ldconfig -p | grep -q libvulkan.so.1"]);
    let needs = [
        ("mesa-vulkan-drivers", lavapipe),
        ("libvulkan1", loader),
        ("g++", succeeds("c++", &["--version"])),
        ("clang-22", succeeds("clang++-22", &["--version"])),
        ("lld-22", succeeds("ld.lld-22", &["--version"])),
        ("llvm-22", succeeds("llvm-objdump-22", &["--version"])),
        ("python3-pip", succeeds("python3", &["-m", "pip", "--version"])),
    ];
    let missing: Vec<_> =
        needs.into_iter().filter(|(_, present)| !present).map(|(package, _)| package).collect();
    if missing.is_empty() {
        return Ok(());
    }
    ensure!(
        succeeds("apt-get", &["--version"]),
        "install this system's equivalents of: {}",
        missing.join(", ")
    );
    let apt = || {
        let is_root = succeeds("sh", &["-c", "test $(id -u) = 0"]);
        let mut command = Command::new(if is_root { "env" } else { "sudo" });
        command.args(["DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"]);
        command
    };
    execute(apt().arg("update"))?;
    execute(apt().args(["install", "--yes", "--no-install-recommends"]).args(missing))
}

/// Puts NVRTC in Kernwright's cache folder, where the CUDA backend looks for it.
fn nvrtc() -> Result<()> {
    let cache =
        std::env::var_os("KERNWRIGHT_CACHE_DIR").filter(|folder| !folder.is_empty()).map(PathBuf::from);
    let cache =
        cache.or_else(|| Some(dirs::cache_dir()?.join("kernwright"))).context("set KERNWRIGHT_CACHE_DIR")?;
    let folder = cache.join("nvrtc");
    if folder.join("nvidia").is_dir() {
        return Ok(());
    }
    execute(
        Command::new(PYTHON)
            .args(["-m", "pip", "install", "--quiet", "--no-deps", NVRTC, "--target"])
            .arg(folder),
    )
}
