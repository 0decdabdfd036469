//! `kernwright eigh`.

use super::Folder;

#[test]
fn each_triangle_gives_its_own_eigenvalues() {
    let folder = Folder::new();
    folder.save("a.npy", &[("a", &[1, 2, 2], &[2.0, 3.0, 1.0, 2.0])]);
    assert_eq!(folder.json("eigh a.npy -o e.safetensors --check")["check"]["passed"], true);
    assert_eq!(folder.load("e.safetensors", "eigenvalues"), (vec![1, 2], vec![1.0, 3.0]));
    let (shape, q) = folder.load("e.safetensors", "eigenvectors");
    assert!(shape == [1, 2, 2] && q[0] == -q[2] && q[1] == q[3] && q[1].abs() == 0.5f32.sqrt(), "{q:?}");
    for check in ["", " --check"] {
        folder.json(&format!("eigh a.npy -o l.safetensors --upper --values-only{check}"));
        assert_eq!(folder.load("l.safetensors", "eigenvalues").1, [-1.0, 5.0]);
    }
}

#[test]
fn what_cannot_be_solved_is_refused() {
    let folder = Folder::new();
    folder.assert_fails("eigh --random 3x4", 1, "must be square, not 3 x 4");
    folder.assert_fails("bench eigh --shape 1x3x4 --backend cpu", 2, "BATCHxNxN");
    folder.save("a.npy", &[("a", &[2, 2], &[2.0, 0.0, f32::NAN, 2.0])]);
    folder.assert_fails("eigh a.npy -o e.safetensors --check", 1, "outside the error bound");
    assert!(!folder.0.path().join("e.safetensors").exists());
}

#[test]
fn the_benchmark_checks_what_it_times() {
    let row = &Folder::new().json("bench eigh --shape 3x20x20 --backend cpu")["rows"][0];
    assert!(row["check"]["passed"] == true && row["check"]["residual_eps"].as_f64() > Some(0.0), "{row}");
}

#[test]
fn what_was_tuned_is_then_served() {
    let folder = Folder::new();
    let tuned = folder.json("tune eigh --shape 2x20x20 --backend wgpu");
    assert_eq!(tuned["rows"][0]["trials"].as_array().unwrap().len(), 3, "{tuned}");
    let row = &folder.json("bench eigh --shape 2x20x20 --backend wgpu")["rows"][0];
    assert!(
        row["candidate"].as_str().unwrap().ends_with("(cache)") && row["check"]["passed"] == true,
        "{row}"
    );
}
