//! The HIP backend's use of the runtime, against the stand-in: order, lifetimes and failures.

use std::ffi::c_void;
use std::sync::{Mutex, MutexGuard, PoisonError};

use gpu_core::{Backend, Buffer, Error, Result};
use kernwright_conformance::qr::measure;
use kernwright_conformance::random::normal;
use kernwright_hip::{Compiler, Hip, Runtime, interop};
use kernwright_qr::{Accuracy, Geqrf, Options, Problem, Shape};
use kernwright_tests::{present, record};
use libloading::Library;

/// It takes enough launches to be recorded as a graph.
const SHAPE: Shape = Shape::new(1, 70, 100);

/// The stand-in, for one test at a time.
struct StandIn {
    library: Library,
    _turn: MutexGuard<'static, ()>,
}

impl StandIn {
    fn new() -> Option<Self> {
        static TURN: Mutex<()> = Mutex::new(());
        present("hip runtime", Compiler::find("gfx950", None))?;
        // SAFETY: it is our own library.
        let library = unsafe { Library::new(hip_stand_in::library()).unwrap() };
        Some(Self { library, _turn: TURN.lock().unwrap_or_else(PoisonError::into_inner) })
    }

    fn open(&self, ordinal: usize) -> Result<Hip> {
        Hip::open_in(Runtime::at(&hip_stand_in::library())?, ordinal)
    }

    /// Calls an entry point of up to two integers or pointers.
    fn call(&self, name: &str, first: usize, second: usize) -> u32 {
        // SAFETY: the C convention lets a function ignore further integer arguments.
        unsafe { self.library.get::<unsafe extern "C" fn(usize, usize) -> u32>(name).unwrap()(first, second) }
    }

    /// The handle or number that an entry point writes through its first argument.
    fn output(&self, name: &str, second: usize) -> usize {
        let mut value = 0usize;
        assert_eq!(self.call(name, &raw mut value as usize, second), 0, "{name}");
        value
    }

    fn objects(&self) -> u32 {
        self.call("standInObjects", 0, 0)
    }

    /// Returns whether the failure that was asked for before has come.
    fn fail_after(&self, calls: usize, status: usize) -> bool {
        self.call("standInFail", calls, status) & 1 == 1
    }
}

struct Run {
    a: Vec<f32>,
    buffers: [Buffer<Hip>; 4],
}

fn prepare(gpu: &Hip) -> Result<Geqrf<Hip>> {
    let problem = Problem::new(SHAPE);
    Geqrf::prepare(
        gpu,
        problem.with_output(problem.input),
        &Options::default().with_candidate("portable-1024"),
    )
}

impl Run {
    fn new(gpu: &Hip, qr: &Geqrf<Hip>, seed: u64) -> Result<Self> {
        let (a, new) = (normal(SHAPE.len(), seed), |bytes| Buffer::new(gpu, bytes));
        let buffers = [
            Buffer::from_slice(gpu, &a)?,
            new(qr.h_bytes())?,
            new(qr.tau_bytes())?,
            new(qr.scratch_bytes())?,
        ];
        Ok(Self { a, buffers })
    }

    fn queue(&self, qr: &Geqrf<Hip>, stream: &mut kernwright_hip::Stream<'_>) -> Result<()> {
        let [a, h, tau, scratch] = self.buffers.each_ref().map(Buffer::view);
        qr.run(stream, a, h, tau, scratch)
    }

    fn is_right(&self) -> Result<bool> {
        Ok(measure(SHAPE, &self.a, &self.buffers[1].to_vec()?, &self.buffers[2].to_vec()?)
            .meets(Accuracy::Full))
    }
}

fn borrowed(gpu: &Hip, handle: usize) -> kernwright_hip::Stream<'_> {
    // SAFETY: each test's streams outlive its runs.
    unsafe { interop::raw_stream(gpu, handle as *mut c_void) }
}

#[test]
fn whichever_call_fails_the_error_has_its_code_nothing_leaks_and_the_device_still_works() {
    const UNKNOWN_TO_HIP_SYS: u32 = 1054;
    let Some(stand_in) = StandIn::new() else { return };
    let work = |gpu: &Hip| -> Result<bool> {
        let qr = prepare(gpu)?;
        let run = Run::new(gpu, &qr, 0)?;
        run.buffers[1].clear()?;
        gpu.time_replays(1, &mut |stream| run.queue(&qr, stream))?;
        run.queue(&qr, &mut gpu.stream())?;
        run.is_right()
    };
    let (before, mut errors) = (stand_in.objects(), 0);
    for calls in 0.. {
        stand_in.fail_after(calls, UNKNOWN_TO_HIP_SYS as usize);
        let gpu = stand_in.open(1);
        let outcome = gpu.clone().and_then(|gpu| work(&gpu));
        let has_failed = stand_in.fail_after(usize::MAX - 1, 0);
        match outcome {
            // Where a graph cannot be built, its launches are made one by one.
            Ok(is_right) => assert!(is_right, "after {calls} calls"),
            Err(error) => {
                assert!(error.to_string().contains("HIP error 1054"), "{error}");
                assert!(gpu.iter().all(|gpu| work(gpu) == Ok(true)), "after {calls} calls");
                errors += 1;
            }
        }
        drop(gpu);
        assert_eq!(
            (stand_in.objects(), stand_in.call("hipGetLastError", 0, 0)),
            (before, 0),
            "after {calls} calls"
        );
        assert_eq!(stand_in.output("hipGetDevice", 0), 0, "the thread's device was changed");
        if !has_failed {
            break;
        }
    }
    assert!(errors > 30, "only {errors} calls could fail");
}

#[test]
fn exhausted_memory_and_foreign_objects_are_typed_errors() {
    let Some(stand_in) = StandIn::new() else { return };
    let [gpu, other] = [0, 1].map(|ordinal| stand_in.open(ordinal).unwrap());
    assert_eq!(Buffer::new(&gpu, 1 << 40).err(), Some(Error::OutOfMemory { bytes: 1 << 40 }));
    assert!(matches!(stand_in.open(2), Err(Error::NoDevice { .. })));
    let qr = prepare(&gpu).unwrap();
    let (own, foreign) = (Run::new(&gpu, &qr, 0).unwrap(), Run::new(&other, &qr, 0).unwrap());
    assert!(matches!(foreign.queue(&qr, &mut gpu.stream()), Err(Error::WrongDevice(_))));
    assert!(matches!(own.queue(&qr, &mut other.stream()), Err(Error::WrongDevice(_))));
    assert_eq!(own.queue(&qr, &mut gpu.stream()).and_then(|()| own.is_right()), Ok(true));
}

#[test]
fn a_faulted_device_says_what_to_do() {
    const ILLEGAL_ADDRESS: usize = 700;
    let Some(stand_in) = StandIn::new() else { return };
    let gpu = stand_in.open(0).unwrap();
    let failed = (0..9).filter_map(|calls| {
        stand_in.fail_after(calls, ILLEGAL_ADDRESS);
        Buffer::from_slice(&gpu, &[0u8]).and_then(|buffer| buffer.to_vec::<u8>()).err()
    });
    let messages: Vec<_> = failed.map(|error| error.to_string()).collect();
    stand_in.fail_after(usize::MAX - 1, 0);
    assert!(!messages.is_empty());
    assert!(
        messages.iter().all(|text| text.contains("HIP error 700)); restart the program")),
        "{messages:?}"
    );
}

#[test]
fn runs_on_the_callers_streams_take_turns_and_outlive_their_plan() {
    let Some(stand_in) = StandIn::new() else { return };
    let (gpu, streams) =
        (stand_in.open(0).unwrap(), [1, 1].map(|flags| stand_in.output("hipStreamCreateWithFlags", flags)));
    let qr = prepare(&gpu).unwrap();
    let runs = [1, 2, 3].map(|seed| Run::new(&gpu, &qr, seed).unwrap());
    for (run, handle) in runs.iter().zip([streams[0], 0, streams[1]]) {
        run.queue(&qr, &mut borrowed(&gpu, handle)).unwrap();
    }
    drop(qr);
    // Preparing again looks for graphs to destroy, and must leave the queued one.
    let _again = prepare(&gpu).unwrap();
    assert_eq!(runs[0].is_right(), Ok(false), "a run waited, or ran on another stream");
    assert_eq!(stand_in.call("hipStreamSynchronize", streams[1], 0), 0);
    assert!(runs.iter().all(|run| run.is_right().unwrap()));
    assert_eq!(streams.map(|stream| stand_in.call("hipStreamDestroy", stream, 0)), [0, 0]);
}

#[test]
fn preparing_running_and_dropping_a_plan_leave_the_callers_capture_valid() {
    let Some(stand_in) = StandIn::new() else { return };
    let (gpu, stream) = (stand_in.open(0).unwrap(), stand_in.output("hipStreamCreateWithFlags", 1));
    let run = Run::new(&gpu, &prepare(&stand_in.open(0).unwrap()).unwrap(), 4).unwrap();
    assert_eq!(stand_in.call("hipStreamBeginCapture", stream, 0), 0);
    run.queue(&prepare(&gpu).unwrap(), &mut borrowed(&gpu, stream)).unwrap();
    let mut graph = 0usize;
    assert_eq!(stand_in.call("hipStreamEndCapture", stream, &raw mut graph as usize), 0);
    assert_eq!(run.is_right(), Ok(false));
    let executable = stand_in.output("hipGraphInstantiate", graph);
    let calls = [
        ("hipGraphLaunch", executable, stream),
        ("hipStreamDestroy", stream, 0),
        ("hipGraphExecDestroy", executable, 0),
        ("hipGraphDestroy", graph, 0),
    ];
    assert_eq!(calls.map(|(name, first, second)| stand_in.call(name, first, second)), [0; 4]);
    assert_eq!(run.is_right(), Ok(true));
}

/// Only this process is told where PyTorch's ROCm is, so a trial's child can have it from nowhere but its parent.
#[cfg(unix)]
#[test]
fn the_rocm_inside_pytorch_is_found_and_a_trial_proves_no_other() {
    let Some(_stand_in) = StandIn::new() else { return };
    let packages = tempfile::tempdir().unwrap();
    let folder = packages.path().join("_rocm_sdk_core/lib");
    std::fs::create_dir_all(&folder).unwrap();
    std::os::unix::fs::symlink(hip_stand_in::library(), folder.join("libamdhip64.so.7")).unwrap();
    Runtime::prefer_in_packages(packages.path());
    if !Hip::open(0).unwrap().capabilities().identity.software {
        return record("hip (software model), inside PyTorch", [0, 0, 0, 1], "a real ROCm is loaded");
    }
    let verify = |child: &[&str]| {
        let line = "kernwright verify --backend=hip --filter=qr/shape/2x33x33".split(' ');
        kernwright_cli::run_as(child.iter().map(Into::into).collect(), line.map(Into::into))
    };
    let command = env!("CARGO_BIN_EXE_command");
    assert_eq!(verify(&[command]), 0);
    assert_eq!(verify(&["env", "KERNWRIGHT_CLANG=clang++-22", command]), 1);
}
