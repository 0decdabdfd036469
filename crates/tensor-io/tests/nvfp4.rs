//! NVFP4 checkpoints.

use std::path::Path;

use kernwright_mxfp4::{Encoding, Matrix, host};
use kernwright_tensor_io::{DataType, Destination, Slice, Tensor, TensorFile};

/// ModelOpt 0.49, MLX 0.32 and torchao 0.18 each wrote their tensors of it, and the `values` that they decode them to.
fn fixture() -> TensorFile {
    TensorFile::open(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/nvfp4.safetensors")).unwrap()
}

#[test]
fn each_tools_file_decodes_to_its_own_values() {
    let file = fixture();
    for tool in ["modelopt", "mlx", "torchao", "swizzled"] {
        let weights = file.weights(&format!("{tool}.weight"), &Slice::default()).unwrap();
        let values = file.tensor(&format!("{tool}.values")).unwrap();
        assert_eq!(
            (weights.matrix.format().encoding(), &weights.shape[..]),
            (Encoding::Nvfp4, values.shape())
        );
        assert_eq!(host::dequantize::<f32>(&weights.matrix), values.to_f32().unwrap().0, "{tool}");
        assert_eq!(weights.input_scale, (tool == "modelopt").then_some(0.125));
    }
}

#[test]
fn a_slice_may_end_at_any_span() {
    let file = fixture();
    let values = file.tensor("swizzled.values").unwrap().to_f32().unwrap().0;
    let slice = Slice::default().with_rows(4..6).with_columns(16..64);
    let found = host::dequantize::<f32>(&file.weights("swizzled.weight", &slice).unwrap().matrix);
    assert_eq!(found, [&values[4 * 80 + 16..][..48], &values[5 * 80 + 16..][..48]].concat());
    let error = file.weights("swizzled.weight", &slice.with_columns(8..16)).unwrap_err();
    assert!(error.to_string().contains("multiples of 16"), "{error}");
}

#[test]
fn what_asks_for_mxfp4_still_gets_nothing_else() {
    let file = fixture();
    assert_eq!(file.quantized_entry("mlx.weight").unwrap().shape, Err("NVFP4".into()));
    let error = file.mxfp4("mlx.weight", &Slice::default()).unwrap_err();
    assert!(error.to_string().ends_with("is NVFP4, not MXFP4"), "{error}");
}

#[test]
fn loaded_mxfp4_converts_to_a_matrix() {
    let file =
        TensorFile::open(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/torchao.safetensors"))
            .unwrap();
    let matrix = Matrix::try_from(file.mxfp4("plain.weight", &Slice::default()).unwrap()).unwrap();
    assert_eq!(matrix, file.weights("plain.weight", &Slice::default()).unwrap().matrix);
    assert_eq!([matrix.format().rows(), matrix.format().columns()], [130, 160]);
}

/// The tensor scales of rows 1 to 3 of the second of two experts [4, 16], beside which the file has those `stored`.
fn tensor_scales(stored: Option<(&[usize], &[f32])>) -> Result<Vec<f32>, String> {
    let (folder, zeros) = (tempfile::tempdir().unwrap(), [0; 64]);
    let mut tensors = vec![
        Tensor::new("up", DataType::U8, &[2, 4, 8], &zeros[..]).unwrap(),
        Tensor::new("up_weight_scale", DataType::F8_E4M3, &[2, 4, 1], &zeros[..8]).unwrap(),
    ];
    let tensor = |(shape, scales)| {
        Tensor::new("up_weight_scale_2", DataType::F32, shape, bytemuck::cast_slice(scales))
    };
    tensors.extend(stored.map(tensor).transpose().unwrap());
    let path = folder.path().join("model.safetensors");
    Destination::new(&path).unwrap().write(&tensors).unwrap();
    let (file, slice) =
        (TensorFile::open(path).unwrap(), Slice::default().with_experts(1..2).with_rows(1..4));
    file.weights("up", &slice)
        .map(|weights| weights.matrix.tensor_scales().into())
        .map_err(|error| error.to_string())
}

#[test]
fn each_expert_and_each_half_of_one_may_have_its_tensor_scale() {
    let scales = [1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0];
    assert_eq!(tensor_scales(Some((&[], &scales[2..3]))), Ok(vec![3.0; 3]));
    assert_eq!(tensor_scales(Some((&[2], &scales[..2]))), Ok(vec![2.0; 3]));
    assert_eq!(tensor_scales(Some((&[2, 2], &scales[..4]))), Ok(vec![3.0, 4.0, 4.0]));
    assert_eq!(tensor_scales(Some((&[2, 4], &scales))), Ok(vec![6.0, 7.0, 8.0]));
    assert_eq!(tensor_scales(Some((&[3], &[5.0; 3]))), Ok(vec![5.0; 3]));
}

#[test]
fn tensor_scales_that_are_missing_or_cannot_be_placed_are_errors() {
    assert!(tensor_scales(None).unwrap_err().contains("NVFP4 that lacks its tensor scale"));
    for (shape, scales) in [([3], &[1.0, 2.0, 3.0][..]), ([0], &[])] {
        assert!(tensor_scales(Some((&shape, scales))).unwrap_err().contains("which of the rows"));
    }
}
