//! Matrices as text, the way that NumPy, pandas, R, Octave, SciPy and spreadsheets save them.

use kernwright_tensor_io::TensorFile;

const CLEAN: [f64; 6] = [1.5, -2.0, 0.25, 4.0, 5000.0, 6.0];

fn read(bytes: impl AsRef<[u8]>) -> Result<(Vec<usize>, Vec<f64>), String> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a.txt");
    std::fs::write(&path, bytes).unwrap();
    let file = TensorFile::open(&path).map_err(|error| error.to_string())?;
    let tensor = file.tensor("a").unwrap();
    Ok((tensor.shape().into(), tensor.to_f64().unwrap().0))
}

fn assert_each_is_refused(files: &[(&str, &str)]) {
    for (text, cause) in files {
        let message = read(text).expect_err(text);
        assert!(message.contains(cause), "{text:?}: {message}");
    }
}

#[test]
fn every_way_of_saving_a_table_reads_the_same() {
    let utf16 = "\u{feff}x\ty\r\n1.5\t-2\r\n0.25\t4\r\n5000\t6\r\n".encode_utf16().flat_map(u16::to_le_bytes);
    let files: [&[u8]; 17] = [
        b"1.5,-2\n0.25,4\n5000,6\n",
        b"1.5\t-2\r0.25\t4\r5e3\t6",
        b"\xef\xbb\xbf1.5, -2\r\n.25, +4\r\n5000, 6\r\n\x1a",
        b"# x y\n  1.500e+00 -2.000e+00\n  2.500e-01  4.000e+00\n  5.000e+03  6.000e+00\n# rows: 3\n",
        b"\"1.5\",\"-2\"\n\"0.25\",\"4\"\n\"5000\",\"6\"\n",
        b"1.5|-2\n0.25|4\n5000|6\n",
        b"sep=;\nL\xe4nge;H\xf6he\n1,5;-2\n0,25;4\n5000;6\n",
        b"\"1,5\",-2\n\"0,25\",4\n5000,6\n",
        b"Results of run 3,\n,\nx,y\nm,kg\n1.5,-2\n\n0.25,4\n,\n5000,6\n,\n,\n",
        b"Exported,2024,by hand\n2024-01-05\n1.5,-2\n0.25,4\n5000,6\n",
        b",,,\n,\"x\n(m)\",y,\n,1.5,-2,\n,0.25,4,\n,5000,6,\n",
        b",0,1\n0,1.5,-2.0\n1,0.25,4.0\n2,5000.0,6.0\n",
        b"\"\",\"V1\",\"V2\"\n\"a\",1.5,-2\n\"b\",0.25,4\n\"c\",5000,6\n",
        b"x1,x2\n1.5,-2,\n0.25,4,\n5000,6,\n",
        "1.5,\u{2212}2\n0.25,4\u{a0}\n5000,6\n".as_bytes(),
        b"% name: A\n% rows: 3\n 1.5 -2\n 0.25 4\n 5000 6\n\n\n",
        &utf16.collect::<Vec<_>>(),
    ];
    for file in files {
        assert_eq!(read(file), Ok((vec![3, 2], CLEAN.into())), "{}", file.escape_ascii());
    }
    assert_eq!(read("b\n0\n2.5\n"), Ok((vec![2, 1], vec![0.0, 2.5])));
    assert_eq!(read("0,1\n1,1\n2,1\n"), Ok((vec![3, 2], vec![0.0, 1.0, 1.0, 1.0, 2.0, 1.0])));
}

#[test]
fn a_table_that_is_spoiled_or_ambiguous_is_refused_with_the_place() {
    assert_each_is_refused(&[
        ("1.5,2\r\n\r\n3,\r\n5,6\r\n", "line 3, column 2 is empty"),
        ("1.5,2\n3\n5,6\n", "line 2, column 2 is empty"),
        (",2.5,3\n4,5,6\n7,8,9\n", "line 1, column 1 is empty"),
        ("1.5,2\n3,4,5\n5,6\n", "line 2, column 3 is filled"),
        ("x,y,z\n1.5,2,\n3,4,\n", "line 2, column 3 is empty"),
        ("1.5,abc\n3,4\n5,6\n", "line 1, column 2 holds \"abc\""),
        ("NA,NA\n3,4\n5,6\n", "line 1, column 1 holds \"NA\""),
        ("#N/A\n3\n5\n", "line 1, column 1 holds \"#N/A\""),
        ("1.0D+00\n3\n5\n", "line 1, column 1 holds \"1.0D+00\""),
        ("name,x\nAda,1\nBob,2\n", "line 2, column 1 holds \"Ada\""),
        ("1.5,2\n3,4\nTotal,6\n", "line 3, column 1 holds \"Total\""),
        ("\"1,234.5\",2\n3,4\n", "marks between thousands"),
        ("1,234;2\n3;4\n", "\"1,234\" on line 1 may mark decimals or thousands"),
        ("1.234;2\n3,5;4\n", "both \"1.234\" on line 1 and \"3,5\" on line 2"),
        ("1,5\n2,05\n", "2,05 looks like a number with a decimal comma"),
        ("0,1\n1.5,2.0\n3.0,4.0\n", "header=False"),
        ("\"V1\" \"V2\"\n\"1\" 1.5 2\n\"2\" 3 4\n", "without row names"),
        ("y\nabout 1.5\n2\n3\n", "line 2, column 1 holds \"about\""),
        (" 0 1\n0 1.5 2.0\n1 3.0 4.0\n", "index=False"),
        ("Entry not found", "no table of numbers, and starts with \"Entry not found\""),
    ]);
}
