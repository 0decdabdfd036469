//! Cases for multiplication in W4A8.
//!
//! Its bound is loose, so most of these have sums that FP8 tensor cores hold exactly, and must meet that of W4A16.

use std::cell::LazyCell;

use half::bf16;
use kernwright_mxfp4::{Activations, Format, Layout, Problem};

use super::operands::{Operands, Size};
use super::reference;
use crate::random::Random;
use crate::suite::{Suite, expect_same};
use crate::target::{Target, Way};

const FP8: Activations = Activations::Fp8;

/// `large` has the sizes for a real GPU, if those are wanted.
pub(super) fn cases(suite: &mut Suite<'_>, target: &dyn Target, large: &[Size]) {
    let mut case = |name: &str, size: Size, bound: Activations, operands: &dyn Fn() -> Operands| {
        let Ok(format) = Format::new(size.1, size.2, size.3) else { return };
        let (m, operands) = (size.0, LazyCell::new(operands));
        let problem = Problem::new(m..=m, format).with_activations(FP8);
        // The best of each kernel, and on a real GPU every tiling of its own that is listed.
        let is_wanted = |_, way: &Way| way.kernel().starts_with("fp8") && !large.is_empty();
        for way in target.best_matmul_ways(&problem, &is_wanted) {
            suite.case(&format!("mxfp4/matmul/fp8 {name}/{m}x{}x{}/{}", size.1, size.2, way.name()), || {
                operands.expect_right(m, bound, &operands.multiply(target, &problem, &way, m)?)
            });
        }
    };
    // Small integers times a power of two for each row, by scales that are close within a step, or else far apart.
    let exact = |size @ (_, _, k, _): Size, exponent: i32, far: u8| {
        let (mut operands, mut random) =
            (Operands::<bf16>::random(size, exponent, 1, 19), Random::new(20, 0));
        for row in operands.a.chunks_mut(k.max(1)) {
            let unit = ((exponent + random.0.i32(-5..=5)) as f32).exp2();
            row.iter_mut().for_each(|x| *x = bf16::from_f32(unit * f32::from(random.0.i8(-4..=4))));
        }
        operands.scales.iter_mut().step_by(173).for_each(|scale| *scale -= far);
        operands
    };
    let sizes = [
        (0, 5, 32, Layout::Plain),
        (3, 5, 0, Layout::Plain),
        (5, 37, 96, Layout::Plain),
        (400, 270, 416, Layout::Prepacked),
    ];
    for &size in sizes.iter().chain(large.iter().skip(3)) {
        case("shape", size, Activations::Bf16, &|| exact(size, 0, 0));
    }
    let size = (40, 70, 1056, Layout::Prepacked);
    case("far blocks", size, Activations::Bf16, &|| exact(size, 0, 20));
    // Each step's scales lie far from the last one's, and now and then a block is zero with the least scale.
    case("moving scales", size, Activations::Bf16, &|| {
        let mut operands = exact(size, 0, 0);
        for (at, scale) in operands.scales.iter_mut().enumerate() {
            *scale = if at % 29 == 0 { 0 } else { *scale + [0, 7, 30, 14][(at % 33 / 4 + at / 33) % 4] };
        }
        operands
    });
    case("small A", size, Activations::Bf16, &|| exact(size, -115, 0));
    case("large A", size, Activations::Bf16, &|| exact(size, 115, 0));
    case("wide spread", size, FP8, &|| Operands::random(size, 0, 40, 21));
    case("not finite", size, FP8, &|| {
        let mut operands = Operands::random(size, 0, 2, 22);
        (operands.a[1056 + 40], operands.a[40 * 1056 - 1]) = (bf16::NAN, bf16::NEG_INFINITY);
        (operands.scales[3 * 33], operands.scales[70 * 33 - 1]) = (255, 255);
        operands
    });
    // Times the identity, A comes back as its quantised values. Each row has one of 128 fractions in 32 binades.
    let size = (128, 32, 32, Layout::Prepacked);
    let value =
        |at: u16| bf16::from_bits(((at % 2) << 15) | ((100 + at / 32 % 7 * 9 + at % 32) << 7) | (at / 32));
    let operands = Operands::<bf16>::by_identity((0..128 * 32).map(value).collect());
    let exactly = |row: &[bf16]| reference::round_to_fp8(&row.iter().map(|x| x.to_f64()).collect::<Vec<_>>());
    let expected: Vec<_> = operands.a.chunks(32).flat_map(exactly).map(bf16::from_f64).collect();
    let Ok(format) = Format::new(size.1, size.2, size.3) else { return };
    let problem = Problem::new(size.0..=size.0, format).with_activations(FP8);
    for way in &target.matmul_kernels(&problem) {
        suite.case(&format!("mxfp4/matmul/fp8 quantises exactly/{}", way.name()), || {
            expect_same("C", &operands.multiply(target, &problem, way, size.0)?, &expected)
        });
    }
}
