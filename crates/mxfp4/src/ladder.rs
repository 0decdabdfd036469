//! An operation that is prepared for a range of sizes, with a candidate for each *rung*: a run of neighbouring sizes.

use std::collections::VecDeque;
use std::ops::RangeInclusive;
use std::sync::{Arc, Mutex, PoisonError};

use gpu_core::{Backend, Plan, Program, Result, View};
use kernwright_tuning::Origin;

/// The plans for sizes below the largest that are kept. A server meets the same few sizes again and again.
const KEPT_PLANS: usize = 32;

/// The candidate for the sizes up to `most`, and why it is that one.
#[derive(Clone, Copy)]
pub(crate) struct Rung<C> {
    pub(crate) most: usize,
    pub(crate) candidate: C,
    pub(crate) origin: Origin,
}

/// The compiled kernels of every rung. A plan is made for a key `K`: a size, and whatever else a run may vary.
pub(crate) struct Ladder<B: Backend, C, K> {
    fewest: usize,
    rungs: Vec<Rung<C>>,
    scratch_bytes: u64,
    /// It has the plan of the `largest` key.
    program: Program<B>,
    largest: K,
    /// The newest first.
    kept: Mutex<VecDeque<(K, Arc<Plan>)>>,
}

impl<B: Backend, C: Copy, K: Copy + PartialEq> Ladder<B, C, K> {
    /// `rung_from` gives the rung that starts at a size, and `key_of` a size's usual key. Within a rung, a candidate's
    /// kernels must stay the same, and its scratch must not shrink as the size grows.
    pub(crate) fn compile(
        backend: &B,
        sizes: RangeInclusive<usize>,
        rung_from: impl Fn(usize) -> Result<Rung<C>>,
        key_of: impl Fn(usize) -> K,
        plan: impl Fn(K, C) -> Result<Plan>,
    ) -> Result<Self> {
        let (fewest, most) = sizes.into_inner();
        let (mut rungs, mut kernels, mut scratch_bytes) = (Vec::<Rung<C>>::new(), Vec::new(), 0);
        loop {
            let mut rung = rung_from(rungs.last().map_or(fewest, |last| last.most + 1))?;
            rung.most = rung.most.min(most);
            rungs.push(rung);
            let plan = plan(key_of(rung.most), rung.candidate)?;
            plan.check(backend.capabilities())?;
            let scratch = plan.slots.iter().find(|slot| slot.name == "scratch");
            scratch_bytes = scratch.map_or(0, |slot| slot.bytes).max(scratch_bytes);
            if rung.most == most {
                let program = Program::prepare_with(backend, plan, kernels)?;
                return Ok(Self {
                    fewest,
                    rungs,
                    scratch_bytes,
                    program,
                    largest: key_of(most),
                    kept: Mutex::default(),
                });
            }
            kernels.extend(plan.kernels);
        }
    }

    pub(crate) fn backend(&self) -> &B {
        self.program.backend()
    }

    pub(crate) fn scratch_bytes(&self) -> u64 {
        self.scratch_bytes
    }

    /// The rung of `size`, if that is in the range.
    pub(crate) fn rung(&self, size: usize) -> Option<Rung<C>> {
        self.rungs.iter().copied().find(|rung| (self.fewest..=rung.most).contains(&size))
    }

    /// Queues the plan for `key`. It calls `plan` only if that is not at hand.
    pub(crate) fn run(
        &self,
        stream: &mut B::Stream<'_>,
        key: K,
        plan: impl FnOnce() -> Result<Plan>,
        views: &[View<'_, B>],
    ) -> Result<()> {
        if key == self.largest {
            return self.program.run(stream, views);
        }
        let kept = || self.kept.lock().unwrap_or_else(PoisonError::into_inner);
        let known = kept().iter().find(|(known, _)| *known == key).map(|(_, plan)| Arc::clone(plan));
        let plan = match known {
            Some(plan) => plan,
            None => {
                let (plan, mut kept) = (Arc::new(plan()?), kept());
                kept.truncate(KEPT_PLANS - 1);
                kept.push_front((key, Arc::clone(&plan)));
                plan
            }
        };
        self.program.run_variant(stream, &plan, views)
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use kernwright_wgpu::Wgpu;

    use super::*;

    #[test]
    fn a_size_is_planned_once_however_often_it_runs() {
        let gpu = Wgpu::open(0).expect("the tests need a wgpu device, such as lavapipe");
        let planned = Cell::new(0);
        let plan = || {
            planned.set(planned.get() + 1);
            Ok(Plan::default())
        };
        let rung = |size: usize| Ok(Rung { most: size + 9, candidate: size, origin: Origin::Heuristic });
        let ladder = Ladder::compile(&gpu, 3..=25, rung, |size| size, |_, _| plan()).unwrap();
        let candidates = [2, 3, 12, 13, 25, 26].map(|size| ladder.rung(size).map(|rung| rung.candidate));
        assert_eq!(candidates, [None, Some(3), Some(3), Some(13), Some(23), None]);
        planned.set(0);
        for size in [25, 7, 8, 7, 25, 8] {
            ladder.run(&mut gpu.stream(), size, plan, &[]).unwrap();
        }
        assert_eq!(planned.get(), 2);
    }
}
