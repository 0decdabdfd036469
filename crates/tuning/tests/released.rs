//! What `kernwright tune` of release 0.1.0 wrote on lavapipe. Every later release must pass this with this very file.

use std::path::Path;

use kernwright_tuning::{Key, Record, Store};

#[test]
fn the_cache_opens_whole() {
    let store = Store::in_folder(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/cache-v1"));
    let records = store.read().unwrap();
    let describe = |(key, record): (&Key, &Record)| {
        let (Key { operation, settings, architecture, compiler, .. }, time) = (key, record.measurement);
        assert_eq!((&**architecture, &**compiler), ("vulkan", "naga 31"));
        assert_eq!((&*record.device, time.samples), ("llvmpipe (LLVM 15.0.6, 256 bits)", 11));
        let Record { candidate, generation, .. } = record;
        format!(
            "{operation} {} ({settings}): {candidate}, {} ns, generation {generation}",
            key.shape(),
            time.median_ns
        )
    };
    assert_eq!(
        records.iter().map(describe).collect::<Vec<_>>(),
        [
            "qr 2x320x8 (full, rows to columns): portable-128, 2638879 ns, generation 1",
            "mxfp4 4x20x64 (w4a4, prepacked): portable, 203362 ns, generation 0",
        ]
    );
    assert_eq!(records.encode(), std::fs::read(store.path()).unwrap());
}
