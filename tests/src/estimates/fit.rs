//! Fits the rates by Levenberg and Marquardt's method, in the logarithms of the rates and of the times.

use kernwright::{BackendChoice, Device};
use kernwright_mxfp4::{self as mxfp4, Rates};
use kernwright_qr::Fit;

use super::measurements::{Measurements, Shape};

/// An error that all of a shape's candidates share changes no choice, so it counts only by this much.
const SHARED_WEIGHT: f64 = 0.3;
const MOST_STEPS: usize = 200;
/// A step that gains less than this share of the squared error is the last.
const LEAST_GAIN: f64 = 1e-5;

/// How well some rates choose.
#[derive(Clone, Copy, Debug)]
pub struct Quality {
    /// The root mean square of the weighted errors, in the logarithm of the time.
    pub error: f64,
    /// The time of the measured candidate with the least estimate over that of the fastest, by geometric mean over the
    /// shapes.
    pub mean_loss: f64,
    /// The largest such ratio.
    pub worst_loss: f64,
}

/// The estimate and the time of each of a shape's candidates.
fn pairs(measured: &Measurements, shape: &Shape, rates: Rates) -> Vec<(f64, f64)> {
    let estimate = |place| mxfp4::estimate(&shape.problem, shape.m(), &measured.caps, place, rates);
    shape.times.iter().filter_map(|&(place, time)| Some((estimate(place)?, time))).collect()
}

fn fastest(pairs: &[(f64, f64)]) -> f64 {
    pairs.iter().map(|pair| pair.1).fold(f64::INFINITY, f64::min)
}

/// Candidates weigh less the further they are from their shape's fastest, unless they are taken for faster than they are.
fn errors(measured: &Measurements, rates: Rates) -> Vec<f64> {
    let of_shape = |shape| {
        let pairs = pairs(measured, shape, rates);
        let best = fastest(&pairs);
        let weights: Vec<_> = pairs.iter().map(|(_, time)| best / time).collect();
        let errors: Vec<_> = pairs.iter().map(|(estimate, time)| (estimate / time).ln()).collect();
        let squared = |weight: &f64| weight.powi(4);
        let shared = errors.iter().zip(&weights).map(|(error, weight)| error * squared(weight)).sum::<f64>()
            / weights.iter().map(squared).sum::<f64>();
        errors.into_iter().zip(weights).map(move |(error, weight)| {
            let own = error - (1.0 - SHARED_WEIGHT) * shared;
            own * if own < 0.0 { weight } else { weight.powi(3) }
        })
    };
    measured.shapes.iter().flat_map(of_shape).collect()
}

fn squares(errors: &[f64]) -> f64 {
    errors.iter().map(|error| error * error).sum()
}

/// That of `rates` on what was `measured`.
pub fn quality(measured: &Measurements, rates: Rates) -> Quality {
    let loss = |shape| {
        let pairs = pairs(measured, shape, rates);
        pairs.iter().min_by(|a, b| a.0.total_cmp(&b.0)).map(|chosen| chosen.1 / fastest(&pairs))
    };
    let (losses, errors): (Vec<_>, _) =
        (measured.shapes.iter().filter_map(loss).collect(), errors(measured, rates));
    Quality {
        error: (squares(&errors) / errors.len() as f64).sqrt(),
        mean_loss: (losses.iter().map(|loss| loss.ln()).sum::<f64>() / losses.len() as f64).exp(),
        worst_loss: losses.into_iter().fold(1.0, f64::max),
    }
}

/// `rates` with each logarithm moved by its entry of `step`.
fn moved(mut rates: Rates, step: impl Fn(usize) -> f64) -> Rates {
    for (index, (_, rate)) in rates.named().into_iter().enumerate() {
        *rate *= step(index).exp();
    }
    rates
}

/// The rates that fit what was `measured` best, starting from `rates`.
pub fn fit(measured: &Measurements, mut rates: Rates) -> kernwright::Result<Rates> {
    const NUDGE: f64 = 1e-4;
    /// A rate that nothing measured depends on stays where it is.
    const LEAST_DAMPING: f64 = 0.02;
    let (count, mut now, mut damping) = (rates.named().len(), errors(measured, rates), 1.0);
    for _ in 0..MOST_STEPS {
        let nudged: Vec<_> = (0..count)
            .map(|rate| errors(measured, moved(rates, |at| NUDGE * f64::from(at == rate))))
            .collect();
        let slopes = (0..now.len()).flat_map(|row| nudged.iter().map(move |errors| (row, errors[row])));
        let mut jacobian: Vec<_> = slopes.map(|(row, error)| (error - now[row]) / NUDGE).collect();
        jacobian.extend((0..count * count).map(|at| if at % (count + 1) == 0 { damping } else { 0.0 }));
        let sides = [&now[..], &vec![0.0; count]].concat();
        let step = Device::open(BackendChoice::Cpu, 0)?
            .lstsq(&jacobian, [1, sides.len(), count], &sides, 1, Fit::default())?
            .x;
        let next_rates = moved(rates, |at| -step[at]);
        let next = errors(measured, next_rates);
        let gain = 1.0 - squares(&next) / squares(&now);
        if gain > 0.0 {
            (rates, now, damping) = (next_rates, next, (damping / 2.0).max(LEAST_DAMPING));
        } else {
            damping *= 4.0;
        }
        if gain.abs() < LEAST_GAIN {
            break;
        }
    }
    Ok(rates)
}

/// The text of `rates.tsv`, with the lines of `architecture` replaced by its `rates`.
pub fn rewritten(table: &str, architecture: &str, mut rates: Rates) -> String {
    let is_own = |line: &&str| line.split('\t').next() == Some(architecture);
    let place = table.lines().position(|line| is_own(&line)).unwrap_or(usize::MAX);
    let mut lines: Vec<_> = table.lines().filter(|line| !is_own(line)).map(String::from).collect();
    let place = place.min(lines.len());
    lines.splice(
        place..place,
        rates.named().into_iter().map(|(name, rate)| format!("{architecture}\t{name}\t{rate:.3e}")),
    );
    lines.join("\n") + "\n"
}
