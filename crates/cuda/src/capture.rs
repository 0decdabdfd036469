//! Captures work into a graph, so that it can be timed without the host.

use std::marker::PhantomData;

use cudarc::driver::{CudaContext, result, sys};
use gpu_core::Result;

use crate::Stream;
use crate::driver::During;
use crate::graph::Graph;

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

    pub(crate) fn finish(mut self) -> Result<Graph> {
        self.open = false;
        // SAFETY: the stream is being captured.
        let source = unsafe { result::stream::end_capture(self.stream) }.during("ending a graph")?;
        Graph::adopt(source).instantiate()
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
