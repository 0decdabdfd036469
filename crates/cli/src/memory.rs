//! What the command does when host memory runs out, in whichever allocation: it says so, and fails cleanly.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::io::Write;
use std::sync::Once;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use kernwright_tensor_io::Partial;

static IS_GUARDED: AtomicBool = AtomicBool::new(false);

/// While it lives, an [`Allocator`] that finds no memory ends the process with status 1, where Rust would abort.
pub(crate) struct Guard(());

impl Guard {
    pub(crate) fn new() -> Self {
        IS_GUARDED.store(true, Relaxed);
        Self(())
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        IS_GUARDED.store(false, Relaxed);
    }
}

/// The global allocator for a program that runs the command. At any other time it is just the system's.
pub struct Allocator;

// SAFETY: every call goes to the system's allocator as it is, and `checked` never unwinds.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller keeps the same contract.
        checked(unsafe { System.alloc(layout) }, layout.size())
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        checked(unsafe { System.alloc_zeroed(layout) }, layout.size())
    }

    unsafe fn realloc(&self, memory: *mut u8, layout: Layout, bytes: usize) -> *mut u8 {
        // SAFETY: as above.
        checked(unsafe { System.realloc(memory, layout, bytes) }, bytes)
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(memory, layout) }
    }
}

#[inline]
fn checked(memory: *mut u8, bytes: usize) -> *mut u8 {
    if memory.is_null() && IS_GUARDED.load(Relaxed) {
        give_up(bytes);
    }
    memory
}

#[cold]
fn give_up(bytes: usize) -> ! {
    thread_local!(static IS_GIVING_UP: Cell<bool> = const { Cell::new(false) });
    static ONCE: Once = Once::new();
    // Other threads wait here for the first. It comes back itself if there is not even memory for tidying up.
    if !IS_GIVING_UP.replace(true) {
        ONCE.call_once(|| {
            let advice = "free some memory or work on a smaller part";
            let _ =
                writeln!(std::io::stderr(), "error: out of memory while allocating {bytes} bytes; {advice}");
            Partial::discard_all();
        });
    }
    signal_hook::low_level::exit(1)
}
