//! Lets the owner of some threads stop the host work on them, as Python does on Ctrl-C.

use std::cell::OnceCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::error::{Error, Result};

thread_local! {
    static WATCHED: OnceCell<Interrupt> = const { OnceCell::new() };
}

/// A request to stop, which cannot be taken back. Clones share it.
#[derive(Clone, Debug, Default)]
pub struct Interrupt(Arc<AtomicBool>);

impl Interrupt {
    /// Makes it the one that [`check`] looks at on this thread, unless there is one already.
    pub fn watch_on_this_thread(&self) {
        WATCHED.with(|watched| _ = watched.set(self.clone()));
    }

    /// Makes the request.
    pub fn raise(&self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

/// Fails if the work on this thread is to stop. A loop that cannot return the error may end early instead, if its
/// caller checks again before it uses the result.
pub fn check() -> Result<()> {
    let is_raised = WATCHED.with(|watched| watched.get().is_some_and(|one| one.0.load(Ordering::Relaxed)));
    if is_raised { Err(Error::Interrupted) } else { Ok(()) }
}
