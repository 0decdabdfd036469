//! Any file gives tensors of the sizes that it declares, or an error with no terminal escape in it.
#![no_main]

use kernwright_tensor_io::{Result, Slice, TensorFile};

fn read(file: &TensorFile) -> Result<()> {
    for entry in file.quantized() {
        let slice = Slice::default().with_columns(0..32);
        for loaded in [file.weights(entry.name, &Slice::default())?, file.weights(entry.name, &slice)?] {
            let (count, matrix) = (loaded.shape.iter().product::<usize>(), loaded.matrix);
            let span = matrix.format().encoding().span();
            assert_eq!([2 * matrix.codes().len(), span * matrix.scales().len()], [count; 2]);
        }
        file.bias(entry.name, &slice)?;
    }
    for entry in file.entries() {
        assert_eq!(file.tensor(&entry.name)?.to_f32()?.0.len(), entry.shape.iter().product::<usize>());
    }
    Ok(())
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    // A few bytes of Matrix Market may rightly stand for gigabytes of zeros.
    let is_large = |digits: &[u8]| (4..=10).contains(&digits.len());
    let is_sparse = bytes.windows(10).any(|word| word.eq_ignore_ascii_case(b"coordinate"));
    if is_sparse && bytes.split(|byte| !byte.is_ascii_digit()).any(is_large) {
        return;
    }
    let stored = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&stored, bytes).unwrap();
    if let Err(error) = TensorFile::open(&stored).and_then(|file| read(&file)) {
        assert!(!error.to_string().contains('\u{1b}'), "{error:?}");
    }
});
