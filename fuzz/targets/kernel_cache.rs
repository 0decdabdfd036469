//! However its file is changed, the cache gives a kernel's own code.
#![no_main]

use std::sync::LazyLock;

use gpu_core::KernelCache;

static FOLDER: LazyLock<tempfile::TempDir> = LazyLock::new(|| {
    let folder = tempfile::tempdir().unwrap();
    // SAFETY: the fuzzer has one thread.
    unsafe { std::env::set_var("KERNWRIGHT_CACHE_DIR", folder.path()) };
    folder
});

libfuzzer_sys::fuzz_target!(|changes: &[u8]| {
    let folder = FOLDER.path().join("kernels");
    let code = || KernelCache::<()>::default().compiled(&[b"source"], || Ok(b"code".into())).unwrap();
    code();
    let path = folder.read_dir().unwrap().next().unwrap().unwrap().path();
    let stored = std::fs::read(&path).unwrap().into_iter().chain(std::iter::repeat(0));
    std::fs::write(path, changes.iter().zip(stored).map(|(change, byte)| change ^ byte).collect::<Vec<_>>())
        .unwrap();
    assert_eq!(code(), b"code");
});
