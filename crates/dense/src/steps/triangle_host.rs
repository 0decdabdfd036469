//! What least squares does with R, by the method of kernels-cuda/src/dense/triangle.cu.

use crate::Status;
use crate::host::vector::{add_scaled, dot, scale, unit_exponent};

const VAST: f64 = 1e120;

/// The upper triangle of a column-major matrix.
pub(super) struct Triangle<'a> {
    pub(super) entries: &'a mut [f64],
    pub(super) stride: usize,
    /// The norms of the scaled columns, and then their exponents.
    pub(super) notes: &'a mut [f64],
}

pub(super) fn norm(x: &[f64]) -> f64 {
    let (mut x, exponent) = (x.to_vec(), unit_exponent(x));
    scale(&mut x, exponent);
    let mut norm = [dot(&x, &x).sqrt()];
    scale(&mut norm, -exponent);
    norm[0]
}

fn start(j: usize) -> f64 {
    let bits = ((j as u32 + 1).wrapping_mul(0x9e37_79b1) >> 7).wrapping_mul(0x85eb_ca6b);
    (1.0 + f64::from(bits >> 15 & 0xffff) / 65536.0) * if bits >> 31 == 1 { -1.0 } else { 1.0 }
}

impl Triangle<'_> {
    fn column(&self, j: usize) -> &[f64] {
        &self.entries[j * self.stride..][..=j]
    }

    fn substitute(&self, x: &mut [f64], transposed: bool, limit: f64) {
        for step in 0..x.len() {
            let j = if transposed { step } else { x.len() - 1 - step };
            let (column, (earlier, own)) = (self.column(j), x.split_at_mut(j));
            let rest = if transposed { own[0] - dot(&column[..j], earlier) } else { own[0] };
            own[0] = (rest / column[j]).clamp(-limit, limit);
            if !transposed {
                add_scaled(earlier, -own[0], column);
            }
        }
    }

    /// Scales the columns, and takes `x` for room to work in.
    pub(super) fn estimate_condition(&mut self, x: &mut [f64], rcond: f64) -> Status {
        let (n, mut status) = (x.len(), Status::Solved);
        for j in 0..n {
            let column = &mut self.entries[j * self.stride..][..=j];
            let exponent = unit_exponent(column);
            scale(column, exponent);
            let norm = dot(column, column).sqrt();
            (self.notes[j], self.notes[n + j]) = (norm, exponent.into());
            if !norm.is_finite() {
                status = Status::NotFinite;
            } else if column[j].abs() * VAST <= norm {
                status = status.max(Status::IllConditioned);
            }
        }
        if status != Status::Solved {
            return status;
        }
        let (norms, length) = (&self.notes[..n], |x: &[f64]| dot(x, x).sqrt());
        x.fill(0.0);
        (0..n).for_each(|j| add_scaled(x, start(j) / norms[j], self.column(j)));
        let squares: f64 = (0..n).map(|j| (dot(self.column(j), &x[..=j]) / norms[j]).powi(2)).sum();
        let largest = (squares.sqrt() / length(x).max(VAST.recip())).max(1.0);

        x.iter_mut().enumerate().for_each(|(j, x)| *x = start(j));
        for transposed in [true, false, true, false] {
            let before = length(x);
            x.iter_mut().zip(norms).for_each(|(x, &norm)| *x *= if transposed { norm } else { 1.0 } / before);
            self.substitute(x, transposed, VAST);
            x.iter_mut().zip(norms).for_each(|(x, &norm)| *x *= if transposed { 1.0 } else { norm });
        }
        if largest * length(x) * rcond > 1.0 { Status::IllConditioned } else { Status::Solved }
    }

    pub(super) fn solve(&self, x: &mut [f64], transposed: bool) {
        let (exponents, own) = (&self.notes[x.len()..], if transposed { 0 } else { unit_exponent(x) });
        let rescale = |x: &mut [f64]| {
            for (x, &exponent) in x.chunks_mut(1).zip(exponents) {
                scale(x, (exponent as i32 - own).clamp(-2044, 2044));
            }
        };
        if transposed {
            rescale(x)
        } else {
            scale(x, own)
        }
        self.substitute(x, transposed, f64::INFINITY);
        if !transposed {
            rescale(x);
        }
    }
}
