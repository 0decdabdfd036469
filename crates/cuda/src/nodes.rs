//! Adds a plan to a stream that is being captured, with the plan's own dependencies between its nodes.

use std::ptr::{null, null_mut};

use cudarc::driver::sys;
use gpu_core::{Launch, Plan, Result};

use crate::driver::During;
use crate::late::{self, Status};
use crate::launch::{Arguments, enqueue};
use crate::module::Function;

/// A stream that is being captured.
pub(crate) struct Nodes(pub(crate) sys::CUstream);

impl Nodes {
    /// Adds the launches after all that the stream holds, and before all that it is given next.
    pub(crate) fn add(
        &self,
        plan: &Plan,
        kernels: &[Function],
        arguments: impl Fn(&Launch) -> Result<Arguments>,
        top_priority: Option<i32>,
    ) -> Result<()> {
        let before = self.dependencies()?;
        let mut nodes: Vec<sys::CUgraphNode> = Vec::with_capacity(plan.launches.len());
        let mut is_leaf = vec![true; plan.launches.len()];
        for launch in &plan.launches {
            let mut launch = launch.clone();
            launch.after.sort_unstable();
            launch.after.dedup();
            launch.after.iter().for_each(|&index| is_leaf[index] = false);
            let own: Vec<_> = launch.after.iter().map(|&index| nodes[index]).collect();
            self.follow(if own.is_empty() { before.clone() } else { own })?;
            // A kernel's own wait covers only one launch before it.
            launch.dependent &= launch.after.len() == 1;
            enqueue(self.0, &kernels[launch.kernel], &launch, arguments(&launch)?, top_priority)?;
            nodes.push(self.last()?);
        }
        self.follow(
            nodes.into_iter().zip(is_leaf).filter_map(|(node, is_leaf)| is_leaf.then_some(node)).collect(),
        )
    }

    /// The node of the launch just made.
    fn last(&self) -> Result<sys::CUgraphNode> {
        match self.dependencies()?[..] {
            [node] => Ok(node),
            _ => Status::CAPTURE_INVALIDATED.during("reading a graph").map(|()| null_mut()),
        }
    }

    /// Makes the next launch wait for the end of exactly `nodes`.
    fn follow(&self, mut nodes: Vec<sys::CUgraphNode>) -> Result<()> {
        let replace = late::REPLACE_CAPTURE_DEPENDENCIES;
        let first = if nodes.is_empty() { null_mut() } else { nodes.as_mut_ptr() };
        // SAFETY: the nodes belong to the graph being captured.
        unsafe { late::cuStreamUpdateCaptureDependencies_v2(self.0, first, null(), nodes.len(), replace) }
            .during("ordering a graph")
    }

    /// The nodes that the next launch would depend on.
    fn dependencies(&self) -> Result<Vec<sys::CUgraphNode>> {
        let (mut status, mut nodes, mut edges, mut count) = (0, null(), null(), 0);
        // SAFETY: the outputs are live or null, and the array of `count` nodes is valid until the next
        // call on the stream.
        unsafe {
            late::cuStreamGetCaptureInfo_v3(
                self.0,
                &mut status,
                null_mut(),
                null_mut(),
                &mut nodes,
                &mut edges,
                &mut count,
            )
            .during("reading a graph")?;
            Ok((0..count).map(|index| *nodes.add(index)).collect())
        }
    }
}
