//! `cargo xtask test-all-backends --backend NAME`, which builds no other backend.

use std::process::Command;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::{Ran, cargo, execute, root};

pub(crate) const NAMES: [&str; 4] = ["cuda", "hip", "wgpu", "cpu"];

/// The command, with `backend` alone, about to run `subcommand` on it.
fn kernwright(backend: &str, subcommand: &str) -> Command {
    let features = match backend {
        "cpu" => "",
        "cuda" => "cuda,pinned-cudarc",
        other => other,
    };
    let mut command = cargo();
    command.current_dir(root()).args(["run", "--package=kernwright-cli", "--no-default-features"]);
    command.args(["--features", features, "--", subcommand, "--backend", backend]);
    command
}

pub(crate) fn run(backend: &str) -> Result<Ran> {
    // The host's code lies in the algorithms' own crates.
    let own = if backend == "cpu" { &["dense", "qr", "eigh", "mxfp4"][..] } else { &[backend] };
    let packages = own.iter().map(|name| format!("--package=kernwright-{name}"));
    execute(cargo().current_dir(root()).args(["test", "--lib"]).args(packages))?;

    let listed =
        kernwright(backend, "devices").arg("--json").stderr(std::process::Stdio::inherit()).output()?;
    let devices: Value =
        serde_json::from_slice(&listed.stdout).context("the command did not list its devices")?;
    let device = &devices[0];
    if device["available"] != true {
        println!("{backend}: no device, so no case ran: {}", device["reason"]);
        return Ok(Ran { on_gpu: false });
    }
    execute(&mut kernwright(backend, "verify"))?;
    Ok(Ran { on_gpu: device["software"] == false })
}
