//! Files as NumPy and safetensors write them, and as they arrive damaged.

use std::io::{Cursor, Write};

use kernwright_tensor_io::{DataType, Destination, Tensor, TensorFile};

fn npy(version: u8, descr: &str, fortran: &str, shape: &str, data: &[u8]) -> Vec<u8> {
    with_header(
        version,
        &format!("{{'descr': '{descr}', 'fortran_order': {fortran}, 'shape': {shape}, }}\n"),
        data,
    )
}

fn npz(members: &[(&str, &[u8])]) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, bytes) in members {
        archive.start_file(name, zip::write::SimpleFileOptions::default()).unwrap();
        archive.write_all(bytes).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

fn with_header(version: u8, header: &str, data: &[u8]) -> Vec<u8> {
    let length = (header.len() as u32).to_le_bytes();
    [b"\x93NUMPY", &[version, 0][..], &length[..if version == 1 { 2 } else { 4 }], header.as_bytes(), data]
        .concat()
}

fn read(bytes: &[u8]) -> Result<(Vec<usize>, Vec<f32>, bool), String> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("donn\u{e9}es 1.NPY");
    std::fs::write(&path, bytes).unwrap();
    let file = TensorFile::open(&path).map_err(|error| error.to_string())?;
    let tensor = file.tensor(&file.entries()[0].name).map_err(|error| error.to_string())?;
    let (values, rounded) = tensor.to_f32().map_err(|error| error.to_string())?;
    Ok((tensor.shape().into(), values, rounded))
}

#[test]
fn every_way_of_saving_an_array_reads_the_same() {
    let counting: Vec<u8> = (0..12).collect();
    let fortran: [u8; 12] = [0, 6, 2, 8, 4, 10, 1, 7, 3, 9, 5, 11];
    let encode = |order: &[u8], bytes: fn(u8) -> Vec<u8>| -> Vec<u8> {
        order.iter().flat_map(|&x| bytes(x)).collect()
    };
    let files = [
        npy(1, "<f4", "False", "(2, 3, 2)", &encode(&counting, |x| f32::from(x).to_le_bytes().into())),
        npy(2, ">f8", "False", "(2, 3, 2)", &encode(&counting, |x| f64::from(x).to_be_bytes().into())),
        npy(3, "<f2", "True", "(2, 3, 2)", &encode(&fortran, |x| half::f16::from(x).to_le_bytes().into())),
        npy(1, ">i8", "True", "(2, 3, 2)", &encode(&fortran, |x| i64::from(x).to_be_bytes().into())),
        npy(1, "|u1", "False", "(2, 3, 2)", &counting),
    ];
    for file in files {
        assert_eq!(read(&file), Ok((vec![2, 3, 2], counting.iter().map(|&x| x.into()).collect(), false)));
    }
    assert_eq!(read(&npy(1, "<f4", "True", "(0, 5)", &[])), Ok((vec![0, 5], vec![], false)));
}

#[test]
fn every_spelling_of_a_header_that_numpy_reads_loads() {
    let data = [1.5f64, -2.0].map(f64::to_le_bytes).concat();
    let types = ["f8", "=f8", "|f8", "d", "<d", "float64", "double", "float"];
    let shapes = ["(2L, 1L)", "( 2 ,1, )", "(0x2, +1)", "(2,\n 1)"];
    let headers = [
        r#"{"shape":(2,1),"fortran_order":False,"descr":"<f8"}"#.into(),
        " {u'descr': u'<f8', u'fortran_order': False, u'shape': (2L, 1L)} # by hand (twice)\r\n".into(),
        format!("{{'descr': ('<f8', ()), 'fortran_order': False, 'shape': (2, 1)}}{:9000}\n", ""),
    ];
    let files = (types.iter().map(|descr| npy(1, descr, "False", "(2, 1)", &data)))
        .chain(shapes.iter().map(|shape| npy(1, "<f8", "False", shape, &data)))
        .chain(headers.iter().map(|header: &String| with_header(1, header, &data)));
    for file in files {
        assert_eq!(read(&file), Ok((vec![2, 1], vec![1.5, -2.0], false)), "{}", file.escape_ascii());
    }
}

#[test]
fn an_npzs_other_members_are_no_obstacle() {
    let records = with_header(1, "{'descr': [('x', '<f4')], 'fortran_order': False, 'shape': (1,)}", &[0; 4]);
    let others = ["<U2", "|O", "<c8", "<M8[D]", "|b1"].map(|descr| npy(1, descr, "False", "(1,)", &[0; 8]));
    for other in others.iter().chain([&records]) {
        let a = npy(1, "|u1", "False", "(1, 2)", &[3, 4]);
        let both = npz(&[("z.npy", other), ("a.npy", &a), ("__MACOSX/._a.npy", b"\0"), ("notes.txt", b"")]);
        assert_eq!(read(&both), Ok((vec![1, 2], vec![3.0, 4.0], false)));
        assert!(read(&npz(&[("z.npy", other)])).unwrap_err().contains("\"z\" holds "));
    }
}

#[test]
fn narrowing_is_reported() {
    assert_eq!(read(&npy(1, "<f8", "False", "(1,)", &0.1f64.to_le_bytes())), Ok((vec![1], vec![0.1], true)));
    // The last of these loses its low bit on the way, in f64, and is then exact in f32.
    for (value, rounded) in [(1i64 << 24, false), ((1 << 24) + 1, true), ((1 << 60) + 1, true)] {
        let file = npy(1, "<i8", "False", "(1,)", &value.to_le_bytes());
        assert_eq!(read(&file), Ok((vec![1], vec![value as f32], rounded)));
    }
}

#[test]
fn a_bad_file_is_named_for_what_it_is() {
    let header = br#"{"a":{"dtype":"F32","shape":[4],"data_offsets":[0,16]}}"#;
    let cut_safetensors = [&(header.len() as u64).to_le_bytes()[..], header, &[0; 9]].concat();
    let (number, text) = (npy(1, "|u1", "False", "(1,)", &[0]), npy(1, "|S3", "False", "()", b"csr"));
    let sparse =
        [("indptr.npy", &number[..]), ("format.npy", &text), ("shape.npy", &number), ("data.npy", &number)];
    let files: [(&[u8], &str); 21] = [
        (b"", "empty"),
        (b"\x01\x02", "not an npy, npz"),
        (b"MATLAB 5.0 MAT-file, Platform: posix\0", "MATLAB .mat file; save the matrix as CSV"),
        (b"\x1f\x8b\x08", "gzip; unpack it"),
        (b"<!DOCTYPE html>", "a web page"),
        (&[0; 5000], "unfinished download"),
        (&npz(&[("[Content_Types].xml", b"")]), "spreadsheet; save the sheet as CSV"),
        (&npz(&sparse), "sparse matrix of SciPy's; save it with"),
        (&npy(1, "<V2", "False", "(1,)", &[0; 2]), "as NumPy saves bf16"),
        (b"PK\x03\x04....", "unfinished download"),
        (b"\x80\x04\x95....", "pickle"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        (&cut_safetensors, "unfinished download"),
        (b"\x93NUMPY\x02\x00\xff\xff\xff\x7f", "limit"),
        (b"\x93NUMPY\x01", "cut short"),
        (&npy(1, "<f4", "False", "(100000, 100000)", &[0; 8]), "cut short"),
        (&npy(1, "<f4", "False", "(4294967296, 4294967296, 4)", &[]), "more elements"),
        (&npy(1, "<c8", "False", "(1,)", &[0; 8]), "complex"),
        (&npy(1, "<f4", &"[".repeat(100), "(1,)", &[0; 4]), "records"),
        (&npy(1, "<f4", "Maybe", "(1,)", &[0; 4]), "damaged"),
        (&npy(1, "<f8", "False", "(1,)", &1e300f64.to_le_bytes()), "too large for f32"),
    ];
    for (bytes, cause) in files {
        let message = read(bytes).unwrap_err();
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn what_is_written_reads_back() {
    let folder = tempfile::tempdir().unwrap();
    let tensor = Tensor::new("x", DataType::F16, &[2, 1], vec![0, 0x3c, 0, 0xc0]).unwrap();
    for name in ["x.npy", "x.SAFETENSORS"] {
        let path = folder.path().join(name);
        Destination::new(&path).unwrap().write(std::slice::from_ref(&tensor)).unwrap();
        assert_eq!(TensorFile::open(&path).unwrap().tensor("x").unwrap(), tensor);
    }
}

#[test]
fn a_failed_write_leaves_the_earlier_file_and_nothing_else() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("x.npy");
    std::fs::write(&path, "earlier").unwrap();
    let bf16 = Tensor::new("x", DataType::BF16, &[1], vec![0, 0]).unwrap();
    let message = Destination::new(&path).unwrap().write(&[bf16]).unwrap_err().to_string();
    assert!(message.contains("npy has no bf16"), "{message}");
    assert_eq!(std::fs::read(&path).unwrap(), b"earlier");
    assert_eq!(folder.path().read_dir().unwrap().count(), 1);
}
