//! What `cargo xtask measure` and `cargo xtask refit` run.

use std::fs;
use std::path::Path;
use std::time::Duration;

use kernwright_cuda::Cuda;
use kernwright_mxfp4::Rates;
use kernwright_tests::estimates::{Measurements, fit, measure, quality, rewritten};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["measure", file, seed, seconds] => {
            let measured = measure(&Cuda::open(0)?, seed.parse()?, Duration::from_secs(seconds.parse()?))?;
            println!("the shipped rates: {:.3?}", quality(&measured, Rates::of(&measured.caps)));
            Ok(fs::write(file, measured.to_string())?)
        }
        ["refit", root] => refit(Path::new(root)),
        _ => Err("usage: estimates measure FILE SEED SECONDS, or estimates refit WORKSPACE".into()),
    }
}

fn refit(root: &Path) -> Result<()> {
    let table = root.join("crates/mxfp4/src/matmul/rates.tsv");
    for file in fs::read_dir(root.join("tests/measurements"))? {
        let measured: Measurements = fs::read_to_string(file?.path())?.parse()?;
        let (architecture, old) = (&measured.caps.identity.architecture, Rates::of(&measured.caps));
        let new = fit(&measured, old)?;
        println!(
            "{architecture}\n  before: {:.3?}\n  after: {:.3?}",
            quality(&measured, old),
            quality(&measured, new)
        );
        fs::write(&table, rewritten(&fs::read_to_string(&table)?, architecture, new))?;
    }
    Ok(())
}
