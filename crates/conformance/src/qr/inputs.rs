//! Families of test matrices: those of GPU MODE's qr_v2 task, and some that it never tries.

use std::fmt;

use kernwright_qr::Shape;
use rayon::prelude::*;

use crate::random::Random;

/// A family of matrices.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Profile {
    /// Standard normal entries.
    Dense,
    /// Half dense, and the rest drawn from the six profiles that follow.
    Mixed,
    /// The last quarter of the columns is zero.
    RankDeficient,
    /// The last quarter of the columns repeats the first, give or take 1e-5.
    NearRank,
    /// The second half of the columns is 4 eps times the first.
    Clustered,
    /// Zero outside a narrow band.
    Band,
    /// Rows shrink over four decades or more.
    RowScale,
    /// Every column is the same, give or take 1e-4.
    NearCollinear,
    /// Upper triangular.
    Upper,
    /// Diagonal.
    Diagonal,
    /// All ones.
    Ones,
    /// Each column is one random constant.
    Constant,
    /// One entry in twenty is not zero.
    Sparse,
    /// Positive columns with a common trend, as in a regression.
    Correlated,
    /// A product of rank 8.
    LowRank,
    /// Rows shrink over 40 decades, into the subnormals.
    Graded,
}

impl Profile {
    /// Every profile.
    pub const ALL: &[Self] = &[
        Self::Dense,
        Self::Mixed,
        Self::RankDeficient,
        Self::NearRank,
        Self::Clustered,
        Self::Band,
        Self::RowScale,
        Self::NearCollinear,
        Self::Upper,
        Self::Diagonal,
        Self::Ones,
        Self::Constant,
        Self::Sparse,
        Self::Correlated,
        Self::LowRank,
        Self::Graded,
    ];
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// Row-major matrices of `profile`. In most profiles the columns shrink by `decades` powers of ten from
/// first to last.
pub fn matrices(shape: Shape, profile: Profile, decades: f32, seed: u64) -> Vec<f32> {
    let mut all = vec![0.0; shape.len()];
    all.par_chunks_mut((shape.rows * shape.columns).max(1)).enumerate().for_each(|(index, a)| {
        let mut random = Random::new(seed, index);
        let hard = &Profile::ALL[2..8];
        let profile = match profile {
            Profile::Mixed => hard.get(random.0.usize(..2 * hard.len())).copied().unwrap_or(Profile::Dense),
            other => other,
        };
        fill(a, shape, profile, decades, &mut random);
    });
    all
}

fn fill(
    a: &mut [f32],
    Shape { rows, columns, .. }: Shape,
    profile: Profile,
    decades: f32,
    random: &mut Random,
) {
    const RANK: usize = 8;
    let fraction = |index: usize, count: usize| index as f32 / (count.max(2) - 1) as f32;
    let falling = |by: f32, index, count| 10f64.powf(f64::from(-by * fraction(index, count))) as f32;
    let column_scale = |j: usize| match profile {
        Profile::RowScale | Profile::Ones => 1.0,
        Profile::Clustered if j + 2 < columns / 2 => 1.0,
        Profile::Clustered if j < columns / 2 + 2 => f32::EPSILON.sqrt(),
        Profile::Clustered => 4.0 * f32::EPSILON,
        _ => falling(decades, j, columns),
    };
    let column_scales: Vec<_> = (0..columns).map(column_scale).collect();
    let per_column: Vec<[f32; RANK]> =
        (0..columns).map(|_| std::array::from_fn(|_| random.normal())).collect();
    let (rank, band) = ((3 * columns / 4).max(1), (columns / 32).clamp(2, 32));
    for (i, row) in a.chunks_mut(columns).enumerate() {
        let per_row: [f32; RANK] = std::array::from_fn(|_| random.normal());
        let row_scale = match profile {
            Profile::RowScale => falling(decades.max(4.0), i, rows),
            Profile::Graded => falling(40.0, i, rows),
            _ => 1.0,
        };
        for j in 0..columns {
            let (x, diagonal) = (random.normal(), f32::from(i == j));
            row[j] = match profile {
                Profile::RankDeficient if j >= rank => 0.0,
                Profile::NearRank if j >= rank => row[j - rank] + 1e-5 * x,
                Profile::Band if i.abs_diff(j) > band => 0.0,
                Profile::Band => x + diagonal * (1.0 - 0.5 * fraction(j, columns)),
                Profile::NearCollinear => per_row[0] + 1e-4 * x,
                Profile::Upper if i > j => 0.0,
                Profile::Upper => x + diagonal * (1.0 - 0.75 * fraction(j, columns)),
                Profile::Diagonal => diagonal * x.signum(),
                Profile::Ones => 1.0,
                Profile::Constant => per_column[j][0],
                Profile::Sparse if random.0.u8(..20) > 0 => 0.0,
                Profile::Correlated => 10.0 + fraction(i, rows) * per_column[j][0] + 0.01 * x,
                Profile::LowRank => per_row.iter().zip(per_column[j]).map(|(u, v)| u * v).sum(),
                _ => x,
            };
        }
        row.iter_mut().zip(&column_scales).for_each(|(x, scale)| *x *= scale * row_scale);
    }
}
