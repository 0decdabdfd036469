//! What `cargo xtask headers` runs: it writes each kernel's generated header, for editors.

use std::fs;
use std::path::Path;

fn main() -> std::io::Result<()> {
    for (path, text) in kernwright_tests::inventory::headers() {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path);
        fs::create_dir_all(path.parent().expect("it is in a folder"))?;
        fs::write(path, text)?;
    }
    Ok(())
}
