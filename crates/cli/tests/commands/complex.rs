//! Complex matrices.

use kernwright_tensor_io::{DataType, Tensor, TensorFile};

use super::Folder;

fn save(folder: &Folder, file: &str, shape: &[usize], parts: &[f64]) {
    folder.save_tensors(
        file,
        &[Tensor::new("a", DataType::COMPLEX128, shape, bytemuck::cast_slice(parts)).unwrap()],
    );
}

fn expect(folder: &Folder, [file, name]: [&str; 2], data_type: DataType, parts: &[f64]) {
    let file = TensorFile::open(folder.0.path().join(file)).unwrap();
    let tensor = file.tensor(name).unwrap();
    let found = tensor.parts().to_f64().unwrap().0;
    assert_eq!((tensor.data_type(), found.len()), (data_type, parts.len()));
    assert!(found.iter().zip(parts).all(|(x, y)| (x - y).abs() < 1e-6), "{name} is {found:?}");
}

#[test]
fn the_factors_are_lapacks_and_give_q() {
    let folder = Folder::new();
    save(&folder, "a.npy", &[2, 1], &[0.0, 3.0, 4.0, 0.0]);
    assert_eq!(folder.json("qr a.npy -o f.npz --check")["check"]["passed"], true);
    expect(&folder, ["f.npz", "h"], DataType::COMPLEX128, &[-5.0, 0.0, 10.0 / 17.0, -6.0 / 17.0]);
    expect(&folder, ["f.npz", "tau"], DataType::COMPLEX128, &[1.0, 0.6]);
    folder.json("orgqr f.npz -o q.safetensors --dtype f32");
    expect(&folder, ["q.safetensors", "q"], DataType::COMPLEX64, &[0.0, -0.6, -0.8, 0.0]);
    assert_eq!(folder.json("qr a.npy --mode complete --pivot --check")["check"]["passed"], true);
    folder.assert_fails("qr a.npy -o f.safetensors", 2, "must end in .npz");
}

#[test]
fn a_real_matrix_takes_a_complex_right_hand_side() {
    let folder = Folder::new();
    folder.save("a.npy", &[("a", &[2, 1], &[2.0, 0.0])]);
    save(&folder, "b.npy", &[2], &[2.0, 6.0, 3.0, 4.0]);
    folder.json("lstsq a.npy b.npy -o x.npz");
    expect(&folder, ["x.npz", "x"], DataType::COMPLEX128, &[1.0, 3.0]);
    expect(&folder, ["x.npz", "residuals"], DataType::F64, &[5.0]);
}
