//! The argument blocks of recorded graphs.
//!
//! Freeing device memory waits for the whole device, and breaks any capture in progress on any
//! thread. So a block returns to a pool instead, once the driver is done with its graph.

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use cudarc::driver::sys;
use gpu_core::{Backend, Result};

use crate::driver::During;
use crate::{Cuda, Memory};

/// The addresses that a block holds.
pub(crate) const SLOTS: usize = 16;
const BLOCK_BYTES: u64 = 8 * SLOTS as u64;
const SLAB_BLOCKS: u64 = 512;

/// The addresses of unused blocks. The driver's own thread adds to it, and may not free memory.
type Spare = Arc<Mutex<Vec<u64>>>;

#[derive(Default)]
pub(crate) struct Blocks {
    slabs: Mutex<Vec<Memory>>,
    spare: Spare,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Blocks {
    /// The address of a block that is `graph`'s until it, its executables and their launches are gone.
    pub(crate) fn lend(&self, gpu: &Cuda, graph: sys::CUgraph) -> Result<u64> {
        let address = self.take(gpu)?;
        let (loan, mut object) = (Box::into_raw(Box::new((self.spare.clone(), address))), null_mut());
        let no_wait = sys::CUuserObject_flags::CU_USER_OBJECT_NO_DESTRUCTOR_SYNC as u32;
        let hand_over = sys::CUuserObjectRetain_flags::CU_GRAPH_USER_OBJECT_MOVE as u32;
        // SAFETY: the graph is live, and takes the object's one reference.
        unsafe {
            sys::cuUserObjectCreate(&mut object, loan.cast(), Some(give_back), 1, no_wait)
                .during("building a graph")?;
            sys::cuGraphRetainUserObject(graph, object, 1, hand_over).during("building a graph")?;
        }
        Ok(address)
    }

    fn take(&self, gpu: &Cuda) -> Result<u64> {
        if let Some(address) = lock(&self.spare).pop() {
            return Ok(address);
        }
        let (slab, _) = gpu.allocate(SLAB_BLOCKS * BLOCK_BYTES)?;
        let first = slab.extent.address;
        lock(&self.slabs).push(slab);
        lock(&self.spare).extend((1..SLAB_BLOCKS).map(|index| first + index * BLOCK_BYTES));
        Ok(first)
    }
}

unsafe extern "C" fn give_back(loan: *mut c_void) {
    // SAFETY: `lend` made the box, and the driver calls this once.
    let (spare, address) = *unsafe { Box::from_raw(loan.cast::<(Spare, u64)>()) };
    lock(&spare).push(address);
}
