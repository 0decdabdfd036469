//! Records a plan as a CUDA graph that can run on any buffers.
//!
//! The graph's kernels read their addresses from an argument block, which its first node fills. A
//! replay changes only that node's parameters. The driver orders the launches of one graph, on
//! whatever streams, so the block never serves two runs at once.
//!
//! The graph is built node by node. Capturing it would fail, and make the other call fail, whenever
//! another thread waited for the device meanwhile.

use std::ffi::c_void;
use std::mem::replace;
use std::ptr::null_mut;
use std::sync::{Mutex, PoisonError};

use cudarc::driver::{result, sys};
use gpu_core::{ArtifactFormat, Kernel, Launch, Plan, Result};

use crate::block::SLOTS;
use crate::driver::During;
use crate::late::{self, KernelNode};
use crate::launch::{Arguments, Attributes};
use crate::{Cuda, Function};

/// With fewer launches than this, the node that fills the block costs more than a graph saves.
const FEWEST_LAUNCHES: usize = 4;

/// A plan as a CUDA graph.
pub struct Recording {
    /// Locked from setting the addresses until the launch that uses them.
    graph: Mutex<(Graph, Node)>,
    /// The first node, which fills the block.
    bind_function: Function,
    bind_launch: Launch,
    block: u64,
    /// It owns the block.
    gpu: Cuda,
}

impl Drop for Recording {
    fn drop(&mut self) {
        // Outside the relaxed mode that this sets, destroying a graph would break a capture in progress.
        let _entered = self.gpu.enter();
        self.graph.get_mut().unwrap_or_else(PoisonError::into_inner).0.destroy();
    }
}

#[derive(Clone, Copy)]
#[repr(transparent)]
struct Node(sys::CUgraphNode);

// SAFETY: a node is a handle that any thread may use, one at a time, which the mutex ensures.
unsafe impl Send for Node {}

impl Recording {
    pub(crate) fn new(gpu: &Cuda, plan: &Plan, kernels: &[Function]) -> Result<Option<Self>> {
        // A tensor map holds its address. A plan whose first launch is dependent overlaps the caller's last kernel, which
        // a graph cannot do.
        if plan.launches.len() < FEWEST_LAUNCHES
            || plan.slots.len() > SLOTS
            || plan.launches[0].dependent
            || plan.launches.iter().any(|launch| !launch.tensor_maps.is_empty())
        {
            return Ok(None);
        }
        let _entered = gpu.enter()?;
        let kernel =
            Kernel::from_text(ArtifactFormat::CudaSource, "bind_addresses", &[include_str!("bind.cu")])
                .with("SLOTS", SLOTS as i32);
        let bind_function = gpu.0.loader.load(&kernel)?;
        let bind_launch = Plan::default().launch(kernel, [1; 3], 1).clone();

        let graph = Graph::new()?;
        let block = gpu.0.blocks.lend(gpu, graph.source)?;
        let root = graph.add(gpu, &bind_function, &bind_launch, Arguments::raw([]), &[])?;
        let mut nodes: Vec<Node> = Vec::with_capacity(plan.launches.len());
        for launch in &plan.launches {
            // A kernel's own wait covers one launch before it, which had best be the one that ends last.
            let overlapped =
                launch.after.iter().copied().max_by_key(|&index| (plan.launches[index].urgent, index));
            let overlapped = overlapped.filter(|_| launch.dependent);
            let mut after: Vec<_> = launch
                .after
                .iter()
                .filter(|&&index| Some(index) != overlapped)
                .map(|&index| nodes[index])
                .collect();
            after.sort_unstable_by_key(|node| node.0);
            after.dedup_by_key(|node| node.0);
            if launch.after.is_empty() {
                after.push(root);
            }
            // In a graph it is an edge that lets a launch start early.
            let (kernel, mut plain) = (&kernels[launch.kernel], launch.clone());
            plain.dependent = false;
            let node = graph.add(gpu, kernel, &plain, Arguments::indirect(launch, block)?, &after)?;
            if let Some(index) = overlapped {
                graph.overlap(nodes[index], node)?;
            }
            nodes.push(node);
        }
        let graph = Mutex::new((graph.instantiate()?, root));
        Ok(Some(Self { graph, bind_function, bind_launch, block, gpu: gpu.clone() }))
    }

    pub(crate) fn replay(&self, stream: sys::CUstream, addresses: &[u64]) -> Result<()> {
        let mut arguments = Arguments::raw([self.block].into_iter().chain(addresses.iter().copied()));
        let mut parameters = [arguments.as_pointer()];
        let node = describe(&self.bind_function, &self.bind_launch, &mut parameters);
        let locked = self.graph.lock().unwrap_or_else(PoisonError::into_inner);
        let (graph, root) = &*locked;
        // SAFETY: the node belongs to the graph, and the driver copies the parameters. Launches
        // that are already queued keep the ones they had.
        unsafe { late::cuGraphExecKernelNodeSetParams_v2(graph.executable, root.0, &node) }
            .during("setting a graph's addresses")?;
        graph.launch(stream)
    }
}

fn describe(function: &Function, launch: &Launch, parameters: &mut [*mut c_void; 1]) -> KernelNode {
    KernelNode {
        function: function.0.function,
        grid: launch.grid,
        block: [launch.threads, 1, 1],
        shared_bytes: launch.shared_bytes,
        parameters: parameters.as_mut_ptr(),
        extra: null_mut(),
        kernel: null_mut(),
        context: null_mut(),
    }
}

pub(crate) struct Graph {
    /// Kept because its nodes name those of the executable.
    source: sys::CUgraph,
    executable: sys::CUgraphExec,
}

// SAFETY: any thread may use a graph, one at a time; the type is not `Sync`.
unsafe impl Send for Graph {}

impl Graph {
    fn new() -> Result<Self> {
        let mut source = null_mut();
        // SAFETY: the pointer is to a live handle.
        unsafe { sys::cuGraphCreate(&mut source, 0) }.during("building a graph")?;
        Ok(Self::adopt(source))
    }

    /// Takes over a graph that nothing else will destroy.
    pub(crate) fn adopt(source: sys::CUgraph) -> Self {
        Self { source, executable: null_mut() }
    }

    fn add(
        &self,
        gpu: &Cuda,
        function: &Function,
        launch: &Launch,
        mut arguments: Arguments,
        after: &[Node],
    ) -> Result<Node> {
        let (mut parameters, mut node) = ([arguments.as_pointer()], null_mut());
        let described = describe(function, launch, &mut parameters);
        let first = if after.is_empty() { std::ptr::null() } else { after.as_ptr().cast() };
        // SAFETY: the earlier nodes are this graph's, and the driver copies all that it is given.
        unsafe {
            late::cuGraphAddKernelNode_v2(&mut node, self.source, first, after.len(), &described)
                .during("adding a launch to a graph")?;
            for attribute in Attributes::of(launch, Some(gpu.0.top_priority)).as_slice() {
                late::cuGraphKernelNodeSetAttribute(node, attribute.id, attribute.value.as_ptr())
                    .during("adding a launch to a graph")?;
            }
        }
        Ok(Node(node))
    }

    /// Lets `later` start before `earlier` ends.
    fn overlap(&self, earlier: Node, later: Node) -> Result<()> {
        // SAFETY: both nodes are this graph's, and each pointer is to one item.
        unsafe {
            late::cuGraphAddDependencies_v2(self.source, &earlier.0, &later.0, &late::Edge::PROGRAMMATIC, 1)
        }
        .during("adding a launch to a graph")
    }

    pub(crate) fn instantiate(mut self) -> Result<Self> {
        let (mut executable, flags) = (null_mut(), late::INSTANTIATE_WITH_NODE_PRIORITY);
        // SAFETY: the graph is live, as is the output.
        unsafe { late::cuGraphInstantiateWithFlags(&mut executable, self.source, flags) }
            .during("building a graph")?;
        self.executable = executable;
        Ok(self)
    }

    pub(crate) fn launch(&self, stream: sys::CUstream) -> Result<()> {
        // SAFETY: the executable is live, and the caller borrows the stream.
        unsafe { result::graph::launch(self.executable, stream) }.during("launching a graph")
    }

    fn destroy(&mut self) {
        let (source, executable) =
            (replace(&mut self.source, null_mut()), replace(&mut self.executable, null_mut()));
        // SAFETY: both handles are this value's alone. The driver lets queued launches finish.
        unsafe {
            if !executable.is_null() {
                let _ = result::graph::exec_destroy(executable);
            }
            if !source.is_null() {
                let _ = result::graph::destroy(source);
            }
        }
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        self.destroy();
    }
}
