//! Hashes this crate's source, so that a proof of its unproven kernels lapses when a planner changes.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let texts = glob::glob("src/**/*.rs")?.flatten().map(std::fs::read).collect::<Result<Vec<_>, _>>()?;
    println!("cargo::rustc-env=SOURCE_HASH={:08x}", crc32fast::hash(&texts.concat()));
    println!("cargo::rerun-if-changed=src");
    Ok(())
}
