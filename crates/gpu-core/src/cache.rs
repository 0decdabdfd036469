//! Compiled kernels on disk, for every backend that has a compiler of its own.
//!
//! A file is named for the SHA-256 of everything that decides its content, and holds the machine
//! code followed by the SHA-256 of that name and code. The cache is only ever a short cut: a
//! damaged file is compiled again, and a folder that cannot be written is left alone.

use std::collections::HashMap;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use sha2::{Digest, Sha256};

use crate::sharing::create_subfolder;
use crate::{Kernel, Result};

const CHECKSUM_BYTES: usize = 32;

/// The folder for Kernwright's caches: `KERNWRIGHT_CACHE_DIR`, or `kernwright` in the platform's
/// cache folder. It may not exist yet.
pub fn cache_dir() -> Option<PathBuf> {
    match std::env::var_os("KERNWRIGHT_CACHE_DIR") {
        Some(dir) if !dir.is_empty() => Some(dir.into()),
        _ => Some(dirs::cache_dir()?.join("kernwright")),
    }
}

/// A device's kernels: in memory as the `T` that it has loaded, and on disk as machine code.
pub struct KernelCache<T> {
    folder: Option<PathBuf>,
    loaded: Mutex<HashMap<Kernel, Arc<Mutex<Option<T>>>>>,
}

/// One that keeps its files under `kernels` in [`cache_dir`].
impl<T: Clone> Default for KernelCache<T> {
    fn default() -> Self {
        Self::new(cache_dir().map(|folder| folder.join("kernels")))
    }
}

impl<T: Clone> KernelCache<T> {
    fn new(folder: Option<PathBuf>) -> Self {
        Self { folder, loaded: Mutex::default() }
    }

    /// What `load` gave for `kernel`. Kernels load side by side, but none twice.
    pub fn loaded(&self, kernel: &Kernel, load: impl FnOnce() -> Result<T>) -> Result<T> {
        let place = self
            .loaded
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .entry(kernel.clone())
            .or_default()
            .clone();
        let mut place = place.lock().unwrap_or_else(PoisonError::into_inner);
        match &*place {
            Some(loaded) => Ok(loaded.clone()),
            None => Ok(place.insert(load()?).clone()),
        }
    }

    /// The code stored for `inputs`, or else what `compile` gives.
    pub fn compiled(&self, inputs: &[&[u8]], compile: impl FnOnce() -> Result<Vec<u8>>) -> Result<Vec<u8>> {
        let Some(folder) = &self.folder else { return compile() };
        let key = digest(inputs);
        let name: String = key.iter().map(|byte| format!("{byte:02x}")).collect();
        let path = folder.join(name).with_extension("code");
        if let Ok(mut code) = std::fs::read(&path) {
            let checksum = code.split_off(code.len().saturating_sub(CHECKSUM_BYTES));
            if checksum == digest(&[&key, &code]) {
                return Ok(code);
            }
            log::warn!("{} is damaged; compiling the kernel again", path.display());
        }
        let code = compile()?;
        if let Err(error) = store(folder, &path, &code, &digest(&[&key, &code])) {
            log::warn!("cannot keep a compiled kernel in {}: {error}", folder.display());
        }
        Ok(code)
    }
}

fn digest(parts: &[&[u8]]) -> [u8; CHECKSUM_BYTES] {
    let mut hash = Sha256::new();
    for part in parts {
        hash.update((part.len() as u64).to_le_bytes());
        hash.update(part);
    }
    hash.finalize().into()
}

/// Writes aside and renames, so that another process sees the whole file or none.
fn store(folder: &Path, path: &Path, code: &[u8], checksum: &[u8]) -> std::io::Result<()> {
    create_subfolder(folder)?;
    // `File::create_new` follows the umask, so a cache filled by one user can serve another.
    let mut file = tempfile::Builder::new().make_in(folder, |path| std::fs::File::create_new(path))?;
    file.write_all(code)?;
    file.write_all(checksum)?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn get(cache: &KernelCache<()>, inputs: &[&[u8]], compiled: &str) -> String {
        String::from_utf8(cache.compiled(inputs, || Ok(compiled.into())).unwrap()).unwrap()
    }

    #[test]
    fn a_hit_needs_every_input_to_match() {
        let folder = tempfile::tempdir().unwrap();
        let cache = KernelCache::new(Some(folder.path().join("kernels")));
        assert_eq!(get(&cache, &[b"ab", b"c"], "first"), "first");
        assert_eq!(get(&cache, &[b"ab", b"c"], "second"), "first");
        assert_eq!(get(&cache, &[b"a", b"bc"], "third"), "third");
    }

    #[test]
    fn a_damaged_file_is_compiled_again_and_replaced() {
        let damages: [fn(&mut Vec<u8>); 3] = [|bytes| bytes[0] ^= 1, |bytes| bytes.truncate(20), Vec::clear];
        for damage in damages {
            let folder = tempfile::tempdir().unwrap();
            let cache = KernelCache::new(Some(folder.path().into()));
            get(&cache, &[b"k"], "first");
            let path = folder.path().read_dir().unwrap().next().unwrap().unwrap().path();
            let mut bytes = std::fs::read(&path).unwrap();
            damage(&mut bytes);
            std::fs::write(&path, bytes).unwrap();
            assert_eq!(get(&cache, &[b"k"], "second"), "second");
            assert_eq!(get(&cache, &[b"k"], "third"), "second");
        }
    }

    #[cfg(unix)]
    #[test]
    fn a_group_that_may_write_the_cache_folder_may_add_kernels() {
        use std::os::unix::fs::PermissionsExt;
        let folder = tempfile::tempdir().unwrap();
        std::fs::set_permissions(folder.path(), std::fs::Permissions::from_mode(0o775)).unwrap();
        let kernels = folder.path().join("kernels");
        get(&KernelCache::new(Some(kernels.clone())), &[b"k"], "code");
        assert_eq!(kernels.metadata().unwrap().permissions().mode() & 0o070, 0o070);
    }

    #[test]
    fn a_folder_that_cannot_be_made_only_costs_time() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let cache = KernelCache::new(Some(file.path().join("kernels")));
        assert_eq!(get(&cache, &[b"k"], "first"), "first");
        assert_eq!(get(&cache, &[b"k"], "second"), "second");
    }
}
