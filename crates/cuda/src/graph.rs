//! Records a plan as a CUDA graph that can run on any buffers.
//!
//! The graph's kernels read their addresses from an argument block, which its first node fills. A
//! replay changes only that node's parameters. The driver orders the launches of one graph, on
//! whatever streams, so the block never serves two runs at once.

use std::marker::PhantomData;
use std::ptr::{null, null_mut};
use std::sync::{Mutex, PoisonError};

use cudarc::driver::{CudaContext, result, sys};
use gpu_core::{ArtifactFormat, Backend, Kernel, Plan, Result};

use crate::driver::During;
use crate::launch::{Arguments, enqueue};
use crate::{Cuda, Function, Memory, Stream};

/// With fewer launches than this, the node that fills the block costs more than a graph saves.
const FEWEST_LAUNCHES: usize = 4;
const BLOCK_SLOTS: usize = 16;

/// A plan as a CUDA graph.
pub struct Recording {
    /// Locked from setting the addresses until the launch that uses them.
    graph: Mutex<(Graph, Node)>,
    bind: Function,
    block: Memory,
}

struct Node(sys::CUgraphNode);

// SAFETY: a node is a handle that any thread may use, one at a time, which the mutex ensures.
unsafe impl Send for Node {}

impl Recording {
    pub(crate) fn new(gpu: &Cuda, plan: &Plan, kernels: &[Function]) -> Result<Option<Self>> {
        // A tensor map holds its address, and so cannot follow the block.
        let has_tensor_maps = plan.launches.iter().any(|launch| !launch.tensor_maps.is_empty());
        if plan.launches.len() < FEWEST_LAUNCHES || plan.slots.len() > BLOCK_SLOTS || has_tensor_maps {
            return Ok(None);
        }
        let _entered = gpu.enter()?;
        let (block, _) = gpu.allocate(8 * BLOCK_SLOTS as u64)?;
        let kernel =
            Kernel::from_text(ArtifactFormat::CudaSource, "bind_addresses", &[include_str!("bind.cu")])
                .with("SLOTS", BLOCK_SLOTS as i32);
        let bind = gpu.load(&kernel)?;

        let capture = Capture::begin(gpu.context())?;
        let mut opening = Plan::default();
        enqueue(capture.stream, &bind, opening.launch(kernel, [1; 3], 1), Arguments::raw([]), None)?;
        let root = capture.last_node()?;
        let mut nodes = Vec::with_capacity(plan.launches.len());
        for launch in &plan.launches {
            let mut launch = launch.clone();
            launch.after.sort_unstable();
            launch.after.dedup();
            let mut before: Vec<_> = launch.after.iter().map(|&index| nodes[index]).collect();
            if before.is_empty() {
                before.push(root);
            }
            // A launch reads the block as it starts, so it must not overtake the root.
            launch.dependent &= launch.after.len() == 1;
            capture.follow(&mut before)?;
            let arguments = Arguments::indirect(&launch, block.address)?;
            enqueue(capture.stream, &kernels[launch.kernel], &launch, arguments, Some(gpu.0.top_priority))?;
            nodes.push(capture.last_node()?);
        }
        // A capture ends only if the stream follows every branch.
        let mut followed = vec![false; nodes.len()];
        plan.launches.iter().flat_map(|launch| &launch.after).for_each(|&index| followed[index] = true);
        let mut leaves: Vec<_> =
            nodes.into_iter().zip(followed).filter(|pair| !pair.1).map(|pair| pair.0).collect();
        capture.follow(&mut leaves)?;
        Ok(Some(Self { graph: Mutex::new((capture.finish()?, Node(root))), bind, block }))
    }

    pub(crate) fn replay(&self, stream: sys::CUstream, addresses: &[u64]) -> Result<()> {
        let mut arguments = Arguments::raw([self.block.address].into_iter().chain(addresses.iter().copied()));
        let mut parameters = [arguments.as_pointer()];
        let node = sys::CUDA_KERNEL_NODE_PARAMS {
            func: self.bind.0.function,
            gridDimX: 1,
            gridDimY: 1,
            gridDimZ: 1,
            blockDimX: 1,
            blockDimY: 1,
            blockDimZ: 1,
            sharedMemBytes: 0,
            kernelParams: parameters.as_mut_ptr(),
            extra: null_mut(),
            kern: null_mut(),
            ctx: null_mut(),
        };
        let locked = self.graph.lock().unwrap_or_else(PoisonError::into_inner);
        let (graph, root) = &*locked;
        // SAFETY: the node belongs to the graph, and the driver copies the parameters. Launches
        // that are already queued keep the ones they had.
        unsafe { sys::cuGraphExecKernelNodeSetParams_v2(graph.executable, root.0, &node) }
            .during("setting a graph's addresses")?;
        graph.launch(stream)
    }
}

/// A private stream whose work becomes a graph. The caller keeps its context current.
pub(crate) struct Capture<'a> {
    stream: sys::CUstream,
    context: &'a CudaContext,
    open: bool,
}

impl<'a> Capture<'a> {
    pub(crate) fn begin(context: &'a CudaContext) -> Result<Self> {
        let stream =
            result::stream::create(result::stream::StreamKind::NonBlocking).during("creating a stream")?;
        let mut capture = Self { stream, context, open: false };
        // SAFETY: the stream was just made. The relaxed mode restricts no other thread's calls.
        unsafe {
            result::stream::begin_capture(stream, sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED)
        }
        .during("starting a graph")?;
        capture.open = true;
        Ok(capture)
    }

    pub(crate) fn stream(&self) -> Stream<'_> {
        Stream { handle: self.stream, context: self.context.cu_ctx(), borrow: PhantomData }
    }

    /// Makes the next launch depend on exactly `nodes`.
    fn follow(&self, nodes: &mut [sys::CUgraphNode]) -> Result<()> {
        let replace = sys::CUstreamUpdateCaptureDependencies_flags::CU_STREAM_SET_CAPTURE_DEPENDENCIES as u32;
        // SAFETY: the nodes belong to the graph being captured.
        unsafe {
            sys::cuStreamUpdateCaptureDependencies_v2(
                self.stream,
                nodes.as_mut_ptr(),
                null(),
                nodes.len(),
                replace,
            )
        }
        .during("ordering a graph")
    }

    /// The node of the launch just made.
    fn last_node(&self) -> Result<sys::CUgraphNode> {
        let mut status = sys::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
        let (mut nodes, mut edges, mut count) = (null(), null(), 0);
        // SAFETY: the outputs are live or null. After a launch the stream depends on that one
        // node, whose array is valid until the next call on the stream.
        unsafe {
            sys::cuStreamGetCaptureInfo_v3(
                self.stream,
                &mut status,
                null_mut(),
                null_mut(),
                &mut nodes,
                &mut edges,
                &mut count,
            )
            .during("reading a graph")?;
            if count != 1 {
                sys::CUresult::CUDA_ERROR_STREAM_CAPTURE_INVALIDATED.during("reading a graph")?;
            }
            Ok(*nodes)
        }
    }

    pub(crate) fn finish(mut self) -> Result<Graph> {
        self.open = false;
        // SAFETY: the stream is being captured, and the graph is used only once it exists.
        unsafe {
            let source = result::stream::end_capture(self.stream).during("ending a graph")?;
            let mut graph = Graph { source, executable: null_mut() };
            let flags = sys::CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY;
            graph.executable = result::graph::instantiate(source, flags).during("building a graph")?;
            Ok(graph)
        }
    }
}

impl Drop for Capture<'_> {
    fn drop(&mut self) {
        // SAFETY: the stream and any half-made graph are this value's alone.
        unsafe {
            if self.open
                && let Ok(graph) = result::stream::end_capture(self.stream)
            {
                let _ = result::graph::destroy(graph);
            }
            let _ = result::stream::destroy(self.stream);
        }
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
    pub(crate) fn launch(&self, stream: sys::CUstream) -> Result<()> {
        // SAFETY: the executable is live, and the caller borrows the stream.
        unsafe { result::graph::launch(self.executable, stream) }.during("launching a graph")
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        // SAFETY: both handles are this value's alone. The driver lets queued launches finish.
        unsafe {
            if !self.executable.is_null() {
                let _ = result::graph::exec_destroy(self.executable);
            }
            let _ = result::graph::destroy(self.source);
        }
    }
}
