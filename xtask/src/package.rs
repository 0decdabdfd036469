//! `cargo xtask package`.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use crate::{PYTHON, cargo, execute, root};

/// The members that are not published as crates.
const UNPUBLISHED: [&str; 5] =
    ["hip-stand-in", "kernwright-python", "kernwright-released", "kernwright-tests", "xtask"];

/// Where the packages go.
pub(crate) fn folder() -> PathBuf {
    root().join("target/package")
}

/// With `debug`, the wheel has the profile and the features of the tests, and so shares their build.
pub(crate) fn run(debug: bool) -> Result<()> {
    if folder().exists() {
        fs::remove_dir_all(folder())?;
    }
    // `try-packages` builds them, once for all.
    let mut crates = cargo();
    crates.current_dir(root()).args(["package", "--quiet", "--workspace", "--no-verify", "--allow-dirty"]);
    execute(crates.args(UNPUBLISHED.map(|name| format!("--exclude={name}"))).arg("--target-dir=target"))?;

    let mut wheel = Command::new(PYTHON);
    wheel.args(["-m", "pip", "wheel", "--quiet", "--no-deps", "--wheel-dir"]).arg(folder());
    execute(
        wheel
            .arg(root().join("crates/python"))
            .envs(debug.then_some(("MATURIN_PEP517_ARGS", "--profile dev --features as-tested"))),
    )?;
    println!("the packages are in {}", folder().display());
    Ok(())
}
