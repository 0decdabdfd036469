//! The blocked family on a B200, with its wide updates on tcgen05.

use std::fmt;

use gpu_core::declare::Declaration;
use gpu_core::{Capabilities, Plan, Result};
use kernwright_dense::algorithm::has_tcgen05;
use kernwright_tuning::Family;

use super::Blocked;
use super::t_factor::SIDE;
use crate::Shape;
use crate::families::planner::{Request, WIDTH};
use crate::families::strips::Strips;

/// Whether its faster updates should repay panels that are slower than those of the strips.
fn beats_strips(shape @ Shape { batch, rows, columns }: Shape, caps: &Capabilities) -> bool {
    // A multiprocessor's useful flops in a microsecond. The strips' are an H200's, since a B200 has no faster `mma.sync`.
    // tcgen05's are on paper: twice those of the product on wgmma.
    const STRIPS_RATE: f64 = 0.48e6;
    const TCGEN05_RATE: f64 = 1.9e6;
    // The microseconds of a panel and the updates within its block, as on an H200.
    const PANEL_LATENCY: f64 = 60.0;
    const PANEL_ROW: f64 = 2e-3;

    let (batch, long, short) = (batch as f64, rows.max(columns) as f64, shape.reflectors() as f64);
    let flops = batch * 2.0 * short * short * (long - short / 3.0);
    let saved = flops * (1.0 / STRIPS_RATE - 1.0 / TCGEN05_RATE) / f64::from(caps.multiprocessors.max(1));
    let panel = PANEL_LATENCY + batch * (rows as f64 - short / 2.0) * PANEL_ROW;
    saved > short / WIDTH as f64 * panel
}

pub(crate) struct OnTcgen05(Blocked);

impl fmt::Display for OnTcgen05 {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "tcgen05-{}", self.0)
    }
}

impl Family<Request> for OnTcgen05 {
    fn candidates() -> Vec<Self> {
        Blocked::candidates().into_iter().map(Self).collect()
    }

    fn kernels() -> Vec<&'static Declaration> {
        Blocked::kernels()
    }

    /// With only a panel's worth of columns after the first, no update is wide.
    fn fits(&self, request: &Request, caps: &Capabilities) -> bool {
        has_tcgen05(request.problem.element, caps)
            && request.problem.shape.columns > SIDE + WIDTH
            && self.0.fits(request, caps)
    }

    fn is_first_guess(&self, request: &Request, caps: &Capabilities) -> bool {
        let is_picked = |strips: &Strips| strips.fits(request, caps) && strips.is_first_guess(request, caps);
        let has_strips = || Strips::candidates().iter().any(is_picked);
        self.is_worth_trying(request, caps) && (beats_strips(request.problem.shape, caps) || !has_strips())
    }

    fn is_worth_trying(&self, request: &Request, caps: &Capabilities) -> bool {
        self.0.is_worth_trying(request, caps)
    }

    fn plan(&self, request: &Request, caps: &Capabilities) -> Result<Plan> {
        self.0.plan_with(request, caps, true)
    }
}
