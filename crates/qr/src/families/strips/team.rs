//! Teams: blocks that hold a strip between them and meet in device memory, where no cluster is large enough.
//!
//! A team's blocks must all be running before any can end. A GPU starts a launch's blocks in order, so each launch has at
//! most one team that waits for room. While a team is a small part of the device, those of all the launches in flight
//! cannot fill it. A larger team takes cooperative launches, of no more teams than fit at once.

use gpu_core::declare::Specialise;
use gpu_core::{Capabilities, Launch, Plan, Region, pieces};

use super::cluster::{Block, Cluster};
use super::kernels::{ClearMailArguments, ClearMailKernel, Teams};

// These mirror kernels-cuda/src/qr/strip_team.cuh.
const TEAM_WARPS: usize = 8;
const LETTERS: usize = 512;
pub(super) const LETTER_BYTES: usize = 16;

/// The tiles of a warp where two blocks share a multiprocessor, and the most where one has it.
const USUAL_TILES: usize = 4;
const MOST_TILES: usize = 8;
/// If fewer teams than this would fit at once, they are faster with a multiprocessor for each block.
const FEWEST_USUAL_TEAMS: usize = 6;
/// The most updates that a plan with teams may have in flight, after the one that the next strip waits for.
pub(super) const MOST_LEAD: usize = 4;
/// A team is small if so many fit at once, which is more than a plan has launches in flight.
const FEWEST_SMALL_TEAMS: usize = 2 * MOST_LEAD;
const CLEAR_THREADS: usize = 512;

impl Block {
    /// The team for so many `tiles` of rows, if the device can hold one: of these blocks or slightly taller ones,
    /// while it is small.
    pub(super) fn team(self, tiles: usize, caps: &Capabilities) -> Option<Cluster> {
        let team = |each: usize| Cluster {
            block: Self { warps: TEAM_WARPS, tiles: each },
            size: tiles.div_ceil(TEAM_WARPS * each).max(2),
            is_team: true,
            has_tail: false,
        };
        let mut nearest = (self.tiles..=self.tiles.max(USUAL_TILES)).map(team);
        if let Some(small) = nearest.find(|team| self.warps == TEAM_WARPS && team.is_small(caps)) {
            return Some(small);
        }
        let best = match team(USUAL_TILES) {
            usual if usual.at_once(caps) >= FEWEST_USUAL_TEAMS => usual,
            // Of the blocks that let the most teams run at once, the smallest use the most multiprocessors.
            _ => {
                (USUAL_TILES - 1..=MOST_TILES).rev().map(team).max_by_key(|team| team.alone_at_once(caps))?
            }
        };
        let can_run = best.is_small(caps) || caps.features.cooperative_launch && best.at_once(caps) > 0;
        can_run.then_some(best)
    }
}

impl Cluster {
    /// The teams like this one that the device runs at once.
    pub(super) fn at_once(self, caps: &Capabilities) -> usize {
        let in_shared = caps.blocks_in_shared(self.shared_bytes());
        caps.multiprocessors as usize * in_shared.min(self.resident_blocks()) / self.size
    }

    /// The same, if no two blocks share a multiprocessor.
    fn alone_at_once(self, caps: &Capabilities) -> usize {
        self.at_once(caps).min(caps.multiprocessors as usize / self.size)
    }

    fn is_small(self, caps: &Capabilities) -> bool {
        self.at_once(caps) >= FEWEST_SMALL_TEAMS
    }

    pub(super) fn is_cooperative(self, caps: &Capabilities) -> bool {
        self.is_team && !self.is_small(caps)
    }

    /// The size of its mailbox, which only a team has.
    pub(super) fn mailbox_bytes(self) -> usize {
        if self.is_team { (2 + self.size) * LETTERS * LETTER_BYTES } else { 0 }
    }

    /// Adds the launches that give each of `jobs` strips such a cluster, one after the other. Each leaves room for so many
    /// `spare` teams, where it can. `call` adds one, with a grid.
    pub(super) fn launch(
        self,
        plan: &mut Plan,
        caps: &Capabilities,
        jobs: usize,
        spare: usize,
        mailbox_bytes: usize,
        call: impl Fn(&mut Plan, Teams, [usize; 3]) -> &mut Launch,
    ) {
        let cooperative = self.is_cooperative(caps);
        let most = match self.is_team {
            true if cooperative => self.at_once(caps).saturating_sub(spare).max(1),
            true => caps.limits.grid[1] as usize,
            false => jobs,
        };
        for own in pieces(0..jobs, most) {
            let grid = if self.is_team { [self.size, own.len(), 1] } else { [own.len() * self.size, 1, 1] };
            let launch =
                call(plan, Teams { first_job: own.start, mailbox_bytes }, grid).shared(self.shared_bytes());
            launch.cooperative = cooperative;
            *if self.is_team { &mut launch.team } else { &mut launch.cluster } = self.size as u32;
        }
    }
}

/// Adds the launch that must come before any other uses these mailboxes.
pub(super) fn clear_mail<'a>(plan: &'a mut Plan, caps: &Capabilities, mail: Region) -> &'a mut Launch {
    let letters = mail.bytes as usize / LETTER_BYTES;
    let grid = caps.folded_grid(letters.div_ceil(CLEAR_THREADS));
    plan.call(ClearMailKernel {}.on(caps), ClearMailArguments { mail, letters }, grid, CLEAR_THREADS)
}
