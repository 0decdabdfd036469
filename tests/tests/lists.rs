//! Matrices of different sizes in shared launches give what each gives alone.

use kernwright::lists::{Padding, groups};
use kernwright::qr::{Fit, Mode, Options};
use kernwright::{BackendChoice, Device};
use kernwright_tests::present;

const SIZES: [[usize; 2]; 7] = [[9, 4], [3, 5], [0, 2], [6, 6], [9, 4], [2, 7], [8, 1]];

fn random([rows, columns]: [usize; 2]) -> Vec<f32> {
    let mut random = fastrand::Rng::with_seed((10 * rows + columns) as u64);
    (0..rows * columns).map(|_| random.f32() - 0.5).collect()
}

#[track_caller]
fn assert_close(found: &[f32], expected: &[f32]) {
    let is_close = found.iter().zip(expected).all(|(x, y)| (x - y).abs() <= 1e-4 * y.abs().max(1.0));
    assert!(found.len() == expected.len() && is_close, "{found:?} is not {expected:?}");
}

#[test]
fn sizes_share_a_batch_only_where_padding_pays() {
    let count = |sizes: &[[usize; 2]], padding| groups(sizes.iter().copied(), padding).len();
    assert_eq!(
        [Padding::None, Padding::Zeros, Padding::Identity].map(|padding| count(&SIZES, padding)),
        [6, 2, 3]
    );
    assert_eq!(count(&[[100_000, 4], [4, 100_000]], Padding::Zeros), 2);
    assert_eq!(count(&[[4096, 4096], [64, 64]], Padding::Zeros), 2);
}

#[test]
fn each_matrix_of_a_list_gets_its_own_results() -> kernwright::Result<()> {
    let Some(gpu) = present("wgpu (lists)", Device::open(BackendChoice::Wgpu, 0)) else { return Ok(()) };
    let (options, b_sizes) = (Options::default(), SIZES.map(|[rows, columns]| [rows, 1 + columns % 2]));
    let (a, b) = (SIZES.map(random), b_sizes.map(random));
    let matrices: Vec<_> = a.iter().map(Vec::as_slice).zip(SIZES).collect();
    let sides: Vec<_> = b.iter().map(Vec::as_slice).zip(b_sizes).collect();

    let (compact, explicit) =
        (gpu.geqrf_list(&matrices, &options)?, gpu.qr_list(&matrices, Mode::Complete, &options)?);
    for (index, &(a, [rows, columns])) in matrices.iter().enumerate() {
        let alone = Device::Host.geqrf(a, [1, rows, columns], &options)?;
        assert_close(&compact[index].h, &alone.h);
        assert_close(&compact[index].tau, &alone.tau);
        let alone = Device::Host.qr(a, [1, rows, columns], Mode::Complete, &options)?;
        assert_close(&explicit[index].q, &alone.q);
        assert_close(&explicit[index].r, &alone.r);
    }
    for fit in [Fit::default(), Fit::default().with_least_norm()] {
        let solutions = gpu.lstsq_list(&matrices, &sides, fit)?;
        for (index, (&(a, [rows, columns]), &(b, [_, width]))) in matrices.iter().zip(&sides).enumerate() {
            let (found, alone) =
                (&solutions[index], Device::Host.lstsq(a, [1, rows, columns], b, width, fit)?);
            assert_close(&found.x, &alone.x);
            assert_close(&found.residuals, &alone.residuals);
            assert_eq!((&found.status, &found.ranks), (&alone.status, &alone.ranks));
        }
    }
    Ok(())
}
