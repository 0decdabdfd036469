//! Cases for the candidates that only `Accuracy::Fast` has.

use kernwright_qr::{Accuracy, Problem, Shape};

use super::cases::{expect, factor};
use super::inputs::{Profile, matrices};
use crate::suite::Suite;
use crate::target::{Target, Way};

const QUICK_SHAPES: &[[usize; 3]] = &[[2, 70, 100], [1, 500, 65], [1, 128, 130]];
const LARGE_SHAPES: &[[usize; 3]] = &[[12, 512, 512], [1, 5000, 300]];
const LONGEST_SHAPES: &[[usize; 3]] = &[[3, 1024, 1024], [1, 1501, 1600]];

fn ways(target: &dyn Target, problem: &Problem) -> Vec<Way> {
    let accurate = target.qr_ways(problem, Accuracy::Full);
    let is_new = |way: &Way| accurate.iter().all(|known| known.name() != way.name());
    target.qr_ways(problem, Accuracy::Fast).into_iter().filter(is_new).collect()
}

pub(super) fn cases(suite: &mut Suite<'_>, target: &dyn Target) {
    let large = suite.beyond_quick(LARGE_SHAPES, LONGEST_SHAPES);
    for &shape in QUICK_SHAPES.iter().chain(&large) {
        let (shape, problem) = (Shape::from(shape), Problem::new(shape));
        let ways = ways(target, &problem);
        let inputs = Profile::ALL.iter().map(|&profile| (profile, 1.0));
        let inputs = inputs.chain([1e35, 1e-25, 1e-41].map(|scale| (Profile::Dense, scale)));
        for (index, ((profile, scale), way)) in inputs.zip(ways.iter().cycle()).enumerate() {
            suite.case(&format!("qr/fast/{profile} times {scale:e}/{shape}/{}", way.name()), || {
                let decades = [0.0, 2.0, 0.5][index % 3];
                let a: Vec<_> = matrices(shape, profile, decades, 7).iter().map(|x| x * scale).collect();
                expect(Accuracy::Fast, shape, &a, &factor(target, &problem, way, &a)?).map(drop)
            });
        }
    }
}
