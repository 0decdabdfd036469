//! Matrix Market files, as SciPy and the collections write them.

use kernwright_tensor_io::TensorFile;

fn read(text: &str) -> Result<(Vec<usize>, Vec<f64>), String> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a.mtx");
    std::fs::write(&path, format!("%%MatrixMarket matrix {text}")).unwrap();
    let file = TensorFile::open(&path).map_err(|error| error.to_string())?;
    let tensor = file.tensor("a").unwrap();
    Ok((tensor.shape().into(), tensor.to_f64().unwrap().0))
}

#[test]
fn each_form_field_and_symmetry_gives_its_dense_matrix() {
    let files: [(&str, [usize; 2], &[f64]); 8] = [
        ("array real general\n%\n3 2\n1.5\n3\n5E-1\n2\n4\n6\n", [3, 2], &[1.5, 2.0, 3.0, 4.0, 0.5, 6.0]),
        ("array integer symmetric\n2 2\n1\n-2\n3", [2, 2], &[1.0, -2.0, -2.0, 3.0]),
        ("array unsigned-integer general\n1 1\n7\n", [1, 1], &[7.0]),
        ("array real general\r1 1\r-Infinity\r", [1, 1], &[f64::NEG_INFINITY]),
        ("array real skew-symmetric\n0 0\n", [0, 0], &[]),
        (
            "Coordinate Real General\r\n% a\r\n\r\n 2  1 2\r\n2 1 1.5\r\n% b\r\n2\t1 1\r\n\r\n",
            [2, 1],
            &[0.0, 2.5],
        ),
        ("coordinate pattern symmetric\n2 2 1\n2 1\n", [2, 2], &[0.0, 1.0, 1.0, 0.0]),
        ("coordinate real skew-symmetric\n2 2 1\n2 1 3\n", [2, 2], &[0.0, -3.0, 3.0, 0.0]),
    ];
    for (text, shape, values) in files {
        assert_eq!(read(text), Ok((shape.into(), values.into())), "{text}");
    }
}

#[test]
fn a_file_that_is_cut_spoiled_or_too_large_is_refused_with_the_cause() {
    for (text, cause) in [
        ("array real general\n2 2\n1\n2\n3\n", "4 entries required"),
        ("array real general\n% a\n2 1\n1\nx\n", "at line 5"),
        ("array real general\n%\n", "ends before its sizes"),
        ("array complex general\n1 1\n1 2\n", "complex numbers"),
        ("array real\n1 1\n1\n", "first line"),
        ("coordinate real general\n2 2 1\n3 1 1\n", "bounds"),
        ("coordinate real general\n2 2 1\n0 1 1\n", "cannot be parsed"),
        ("coordinate real general\n2 2 1\n1 99999999999999999999 1\n", "outside the matrix"),
        ("coordinate real general\n1000000 1000000 0\n", "too large to be made dense"),
    ] {
        let message = read(text).expect_err(text);
        assert!(message.contains(cause), "{text:?}: {message}");
    }
}
