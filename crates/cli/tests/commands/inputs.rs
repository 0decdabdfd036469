//! Which tensor of a file a command takes.

use kernwright_tensor_io::{DataType, Tensor};

use crate::{Folder, assert_close};

const A: [f32; 6] = [0.0, 1.0, 1.0, 1.0, 2.0, 1.0];
const B: [f32; 3] = [3.0, 5.0, 7.0];

#[test]
fn lstsq_takes_b_from_beside_a_and_never_a_twice() {
    let folder = Folder::new();
    folder.save("both.safetensors", &[("A", &[3, 2], &A), ("b", &[3], &B)]);
    folder.json("lstsq both.safetensors ./both.safetensors --dtype f64 -o x.npy");
    assert_close(folder.load("x.npy", "x"), (&[2], &[2.0, 3.0]));
    folder.save("a.npy", &[("a", &[3, 2], &A)]);
    assert!(folder.run("lstsq a.npy both.safetensors -o x.npy").errors.contains("\"A\" is taken from both"));
    folder.save("more.safetensors", &[("A", &[3, 2], &A), ("b", &[3], &B), ("c", &[3], &B)]);
    folder.assert_fails("lstsq more.safetensors more.safetensors -o x.npy", 2, "--tensor:\n  b\n  c");
    folder.assert_fails("matmul both.safetensors both.safetensors", 2, "name each with --tensor");
}

#[test]
fn lstsq_reads_a_spreadsheets_csv() {
    let folder = Folder::new();
    folder.write("a.csv", "\u{feff}Fit of May;\r\nslope;offset\r\n0;1\r\n0,5;1\r\n1;1\r\n;\r\n");
    folder.write("b.tsv", "y\n3\n4\n5\n");
    folder.json("lstsq a.csv b.tsv -o x.npy");
    assert_close(folder.load("x.npy", "x"), (&[2, 1], &[2.0, 3.0]));
}

#[test]
fn a_matrix_of_integers_is_taken_where_there_is_none_of_floats() {
    let folder = Folder::new();
    let a = Tensor::new("A", DataType::U8, &[2, 1], vec![3, 4]).unwrap();
    folder.save_tensors("p.safetensors", &[a, Tensor::new("b", DataType::F32, &[2], vec![0; 8]).unwrap()]);
    folder.json("qr p.safetensors --mode r -o r.npy");
    assert_close(folder.load("r.npy", "r"), (&[1, 1], &[-5.0]));
}

#[test]
fn packed_codes_are_never_taken_for_values() {
    let folder = Folder::new();
    folder.save("w.npy", &[("w", &[32, 32], &[1.0; 1024])]);
    folder.json("quantize w.npy -o q.safetensors");
    for line in [
        "qr q.safetensors",
        "qr q.safetensors --tensor w",
        "qr q.safetensors --tensor w_blocks",
        "qr q.safetensors --tensor w_scales",
        "lstsq w.npy q.safetensors",
        "quantize q.safetensors --tensor w_blocks",
        "matmul q.safetensors q.safetensors --tensor w_blocks --tensor w",
    ] {
        folder.assert_fails(&format!("{line} -o out.safetensors"), 1, "is quantised to MXFP4");
    }
}

#[test]
fn a_huge_batch_of_empty_matrices_is_refused_at_once() {
    let folder = Folder::new();
    folder.save("a.npy", &[("a", &[1 << 40, 0, 4], &[])]);
    for line in
        ["qr a.npy", "qr a.npy --all", "qr --random 1000000000000x4x0", "matmul --random 1000000000000x1x0"]
    {
        folder.assert_fails(line, 1, "the limit is");
    }
    folder.json("qr --random 0x100000x100000 --backend cpu");
}
