//! What signals do to the command: no partial output stays, and the exit status says that it was stopped.

use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use kernwright_tensor_io::Partial;
use signal_hook::consts::SIGINT;
use signal_hook::low_level::{emulate_default_handler, exit};

pub(crate) static INTERRUPTED: AtomicBool = AtomicBool::new(false);
/// Whether the command looks at [`INTERRUPTED`].
static STOPS_BY_ITSELF: AtomicBool = AtomicBool::new(false);

/// From now on the first Ctrl-C only sets [`INTERRUPTED`].
pub(crate) fn catch_interrupt() {
    STOPS_BY_ITSELF.store(true, Relaxed);
    catch(SIGINT);
}

pub(crate) fn is_interrupted() -> bool {
    INTERRUPTED.load(Relaxed)
}

/// From now on a signal that ends the process first removes its partial outputs.
#[cfg(unix)]
pub(crate) fn guard_outputs() {
    use signal_hook::consts::{SIGHUP, SIGQUIT, SIGTERM, SIGXCPU, SIGXFSZ};
    // One that is ignored, as under nohup, or that the program round us handles, stays so.
    let is_default = |&signal: &c_int| {
        // SAFETY: zeros are a valid `sigaction`, and with no new action the call only fills in the old one.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(signal, std::ptr::null(), &mut action) == 0
                && action.sa_sigaction == libc::SIG_DFL
        }
    };
    [SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGXCPU, SIGXFSZ].into_iter().filter(is_default).for_each(catch);
}

#[cfg(not(unix))]
pub(crate) fn guard_outputs() {
    catch(SIGINT);
}

/// Has a thread of its own [`respond`] to `signal`. Where that cannot be, the signal keeps its usual effect.
#[cfg(unix)]
fn catch(signal: c_int) {
    use signal_hook::iterator::{Handle, Signals};
    static WATCHER: std::sync::OnceLock<Option<Handle>> = std::sync::OnceLock::new();
    let start = || {
        let mut signals = Signals::new::<_, c_int>([]).ok()?;
        let handle = signals.handle();
        // Once it is caught, a file that passes its limit is an error of the write, like a full disk.
        let watch = move || signals.forever().filter(|&signal| signal != libc::SIGXFSZ).for_each(respond);
        std::thread::Builder::new().spawn(watch).ok().map(|_| handle)
    };
    if let Some(handle) = WATCHER.get_or_init(start) {
        let _ = handle.add_signal(signal);
    }
}

#[cfg(not(unix))]
fn catch(signal: c_int) {
    // Setting a handler fails only if there is one already.
    let _ = ctrlc::set_handler(move || respond(signal));
}

fn respond(signal: c_int) {
    let is_awaited = signal == SIGINT && STOPS_BY_ITSELF.load(Relaxed);
    if is_awaited && !INTERRUPTED.swap(true, Relaxed) {
        return;
    }
    Partial::discard_all();
    if !is_awaited {
        // Dying of the signal tells a shell to stop its script too.
        let _ = emulate_default_handler(signal);
    }
    exit(1)
}
