//! What `cargo xtask kernels` runs: it writes every kernel for every target to the folder that it is given.

use std::fs;
use std::path::{Path, PathBuf};

use gpu_core::{ArtifactFormat, Capabilities, profiles};
use kernwright_tests::inventory::{Entry, kernels};
use kernwright_tests::toolchain::Toolchain;
use rayon::prelude::*;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

fn main() -> std::process::ExitCode {
    run().inspect_err(|error| eprintln!("error: {error}")).map_or(1, |()| 0).into()
}

fn run() -> Result<()> {
    let out = PathBuf::from(std::env::args_os().nth(1).ok_or("no folder was given")?);
    let mut table = String::from("target\tfile\tregisters\tspilled bytes\tshared bytes\tdefault\tkernel\n");
    for caps in profiles::all().iter().filter(|caps| caps.accepts(ArtifactFormat::CudaSource)) {
        let rows = write_target(caps, &out.join(&caps.identity.architecture))?;
        println!("{}: {} kernels", caps.identity.architecture, rows.len());
        table.extend(rows);
    }
    fs::write(out.join("kernels.tsv"), table)?;
    println!("the table is {}", out.join("kernels.tsv").display());
    Ok(())
}

/// Returns the rows of the table.
fn write_target(caps: &Capabilities, folder: &Path) -> Result<Vec<String>> {
    let (toolchain, target) = (Toolchain::find(caps)?, &caps.identity.architecture);
    fs::create_dir_all(folder)?;
    let write = |(index, Entry { kernel, shared_bytes, is_default }): (usize, Entry)| {
        let (built, name) = (toolchain.build(&kernel)?, format!("{index:03}-{}", kernel.entry()));
        let [binary, text] =
            toolchain.extensions().map(|extension| folder.join(&name).with_extension(extension));
        fs::write(binary, built.binary)?;
        fs::write(text, built.text)?;
        let (registers, spilled) = (built.registers, built.spilled_bytes);
        Ok(format!("{target}\t{name}\t{registers}\t{spilled}\t{shared_bytes}\t{is_default}\t{kernel}\n"))
    };
    kernels(caps)?.into_par_iter().enumerate().map(write).collect()
}
