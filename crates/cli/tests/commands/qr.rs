//! `kernwright qr`, the commands that take its factors, and the solvers.

use crate::{Folder, assert_close};

#[test]
fn qr_keeps_leading_axes_and_writes_lapacks_factors() {
    let folder = Folder::new();
    folder.save("a.npy", &[("a", &[1, 2, 2, 2], &[3.0, 1.0, 4.0, 2.0, 2.0, 1.0, 0.0, -3.0])]);
    assert_eq!(folder.json("qr a.npy -o f.safetensors --check")["check"]["passed"], true);
    assert_eq!(
        folder.load("f.safetensors", "h"),
        (vec![1, 2, 2, 2], vec![-5.0, -2.2, 0.5, 0.4, 2.0, 1.0, 0.0, -3.0])
    );
    assert_eq!(folder.load("f.safetensors", "tau"), (vec![1, 2, 2], vec![1.6, 0.0, 0.0, 0.0]));
}

#[test]
fn q_comes_from_each_mode_and_from_the_compact_factors() {
    let folder = Folder::new();
    folder.save("a.safetensors", &[("a", &[1, 2, 1], &[3.0, 4.0]), ("bias", &[1], &[0.0])]);
    folder.json("qr a.safetensors --mode reduced --nonnegative --dtype f64 --check -o f.safetensors");
    assert_close(folder.load("f.safetensors", "q"), (&[1, 2, 1], &[0.6, 0.8]));
    folder.json("qr a.safetensors --mode complete --all --check -o f.safetensors");
    assert_close(folder.load("f.safetensors", "a.r"), (&[1, 2, 1], &[-5.0, 0.0]));
    folder.json("qr a.safetensors --mode r --check -o r.npy");
    assert_close(folder.load("r.npy", "r"), (&[1, 1, 1], &[-5.0]));

    folder.json("qr a.safetensors -o f.safetensors");
    folder.json("orgqr f.safetensors --columns 2 -o q.npy");
    assert_close(folder.load("q.npy", "q"), (&[1, 2, 2], &[-0.6, -0.8, -0.8, 0.6]));
    folder.json("ormqr f.safetensors a.safetensors --transpose -o c.npy");
    assert_close(folder.load("c.npy", "c"), (&[1, 2, 1], &[-5.0, 0.0]));
    assert!(
        folder
            .run("ormqr f.safetensors a.safetensors --right -o c.npy")
            .errors
            .contains("must have 2 columns")
    );
}

#[test]
fn pivoting_gives_the_permutation_and_the_rank() {
    let folder = Folder::new();
    folder.save("a.npy", &[("a", &[2, 2], &[3.0, 6.0, 4.0, 8.0])]);
    assert_eq!(folder.json("qr a.npy --pivot --mode r --check -o f.safetensors")["check"]["passed"], true);
    assert_close(folder.load("f.safetensors", "r"), (&[2, 2], &[-10.0, -5.0, 0.0, 0.0]));
    assert_close(folder.load("f.safetensors", "permutation"), (&[2], &[1.0, 0.0]));
    assert_close(folder.load("f.safetensors", "rank"), (&[], &[1.0]));
    folder.assert_fails("qr a.npy --pivot", 2, "--pivot needs --mode");

    folder.save("b.npy", &[("b", &[2], &[3.0, 4.0])]);
    folder.assert_fails("lstsq a.npy b.npy -o x.safetensors", 1, "--least-norm");
    folder.json("lstsq a.npy b.npy --least-norm -o x.safetensors");
    assert_close(folder.load("x.safetensors", "x"), (&[2], &[0.2, 0.4]));
    assert_close(folder.load("x.safetensors", "rank"), (&[], &[1.0]));
}

#[test]
fn one_a_serves_a_batch_of_b_with_a_ridge_for_each() {
    let folder = Folder::new();
    folder.save("a.npy", &[("a", &[2, 1], &[1.0, 1.0])]);
    folder.save("b.npy", &[("b", &[2, 2, 1], &[1.0, 3.0, 2.0, 4.0])]);
    folder.json("lstsq a.npy b.npy -o x.npy");
    assert_close(folder.load("x.npy", "x"), (&[2, 1, 1], &[2.0, 3.0]));
    folder.save("ridges.npy", &[("ridges", &[2], &[2.0, 1.0])]);
    folder.json("lstsq a.npy b.npy --ridges ridges.npy -o x.npy");
    assert_close(folder.load("x.npy", "x"), (&[2, 1, 1], &[1.0, 2.0]));
    folder.assert_fails("lstsq a.npy b.npy --ridges b.npy -o x.npy", 1, "as many ridges, not 4");
}

#[test]
fn solve_reads_one_triangle() {
    let folder = Folder::new();
    folder.save("a.npy", &[("a", &[2, 2], &[2.0, 1.0, 7.0, 0.0])]);
    folder.save("b.npy", &[("b", &[2], &[1.0, 9.0])]);
    folder.json("solve a.npy b.npy --triangle lower --unit-diagonal -o x.npy");
    assert_close(folder.load("x.npy", "x"), (&[2], &[1.0, 2.0]));
    folder.assert_fails("solve a.npy b.npy --triangle upper -o x.npy", 1, "singular");
}

#[test]
fn lstsq_keeps_what_it_solved_and_names_what_it_did_not() {
    let folder = Folder::new();
    folder.save("a.npy", &[("a", &[2, 3, 2], &[1.0, 0.0, 1.0, 1.0, 1.0, 2.0, 1.0, 1.0, 2.0, 2.0, 3.0, 3.0])]);
    folder.save("b.npy", &[("b", &[2, 3], &[0.0, 3.0, 0.0, 1.0, 2.0, 3.0])]);
    let ran = folder.run("lstsq a.npy b.npy -o x.safetensors");
    assert!(ran.status == 1 && ran.errors.contains("the first being matrix 1"), "{}", ran.errors);
    assert_close(folder.load("x.safetensors", "x"), (&[2, 2], &[1.0, 0.0]));
    assert_close(folder.load("x.safetensors", "residuals"), (&[2], &[6f32.sqrt()]));
    assert_close(folder.load("x.safetensors", "status"), (&[2], &[0.0, 1.0]));
    assert_eq!(folder.json("lstsq a.npy b.npy --ridge 0.1 -o x.npy")["solved"]["count"], 2);
    assert!(folder.run("lstsq b.npy a.npy -o x.npy").errors.contains("B must have shape [2, 2]"));
}
