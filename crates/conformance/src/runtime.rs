//! What every backend promises about transfers, runs and refusals, whatever the algorithm.

use std::panic::resume_unwind;

use gpu_core::{ArtifactFormat, Backend, Buffer, ElementType, Error, Kernel, Plan, Program, TensorMap};
use kernwright_qr::{Geqrf, Options, Problem, Shape};

use crate::qr::measure;
use crate::random::normal;
use crate::suite::{Checked, Suite, ensure, expect_same};

pub(crate) fn cases<B: Backend>(suite: &mut Suite<'_>, backend: &B) {
    suite.case("runtime/transfers at any offset", || transfers(backend));
    suite.case("runtime/ranges beyond a buffer are refused", || out_of_range(backend));
    suite.case("runtime/copies at any offset", || copies(backend));
    suite.case("runtime/data of another type is refused", || types(backend));
    suite.case("runtime/100 runs in flight", || runs_in_flight(backend));
    suite.case("runtime/smaller batches", || smaller_batches(backend));
    suite.case("runtime/replayed runs", || replayed(backend));
    suite.case("runtime/bad buffers are refused", || refusals(backend));
    suite.case("runtime/eight threads", || threads(backend));
    suite.case("runtime/too large a buffer", || too_large(backend));
    if backend.capabilities().accepts(ArtifactFormat::CudaSource) {
        suite.case("runtime/cooperative launch", || cooperative(backend));
        suite.case("runtime/tensor map", || tensor_map(backend));
    }
}

fn transfers<B: Backend>(backend: &B) -> Checked {
    let mut expected: Vec<u8> = (0..23).collect();
    let buffer = Buffer::from_slice(backend, &expected)?;
    for (start, end) in [(0, 23), (1, 2), (3, 5), (5, 19), (8, 12), (21, 23), (7, 7)] {
        let view = buffer.view().slice(start as u64..end as u64)?;
        expected[start..end].iter_mut().for_each(|byte| *byte = byte.wrapping_mul(7) ^ 0x55);
        view.write(&expected[start..end])?;
        let mut part = vec![0u8; end - start];
        view.read(&mut part)?;
        expect_same("the part", &part, &expected[start..end])?;
        expect_same("the buffer", &buffer.to_vec::<u8>()?, &expected)?;
    }
    buffer.clear()?;
    expect_same("the cleared buffer", &buffer.to_vec::<u8>()?, &[0; 23])
}

fn copies<B: Backend>(backend: &B) -> Checked {
    let (mut expected, data): (Vec<u8>, Vec<u8>) = ((0..23).collect(), (100..123).collect());
    let (target, source) = (Buffer::from_slice(backend, &expected)?, Buffer::from_slice(backend, &data)?);
    for (from, to, bytes) in [(4, 8, 12), (1, 2, 5), (0, 16, 7), (5, 5, 0)] {
        target.view().slice(to..23)?.copy_from(source.view().slice(from..from + bytes)?)?;
        expected[to as usize..][..bytes as usize].copy_from_slice(&data[from as usize..][..bytes as usize]);
        expect_same("the target", &target.to_vec::<u8>()?, &expected)?;
    }
    let part = |range| target.view().slice(range);
    part(0..8)?.copy_from(part(12..20)?)?;
    expected.copy_within(12..20, 0);
    let refusals = [part(0..8)?.copy_from(part(4..12)?), part(0..8)?.copy_from(source.view())];
    let are_refused = refusals.iter().all(|outcome| matches!(outcome, Err(Error::InvalidArgument(_))));
    ensure!(are_refused, "an overlap and an overrun gave {refusals:?}");
    expect_same("a buffer copied within", &target.to_vec::<u8>()?, &expected)
}

fn types<B: Backend>(backend: &B) -> Checked {
    let qr = prepare(backend, 1, &Options::default())?;
    let run = Run::new(backend, &qr, 0)?;
    let (a, doubles) = (run.buffers[0].view(), vec![1f64; run.input.len() / 2]);
    a.write(&doubles)?;
    let refusal = run.queue(&qr, &mut backend.stream(), 1).err().map(|error| error.to_string());
    ensure!(refusal.as_deref() == Some("`a` must be f32, but was given as f64"), "it gave {refusal:?}");
    // Bits are taken on trust, and what an output held does not matter.
    a.write(bytemuck::cast_slice::<_, u32>(&run.input))?;
    run.buffers[1].view().write(&doubles)?;
    run.queue(&qr, &mut backend.stream(), 1)?;
    run.checked(1)?;
    // That output is f32 now.
    a.copy_from(run.buffers[1].view())?;
    Ok(run.queue(&qr, &mut backend.stream(), 1)?)
}

/// The backend's own methods are safe to call, with no `View` to check for them.
fn out_of_range<B: Backend>(backend: &B) -> Checked {
    const BYTES: u64 = 1024;
    let (memory, placement) = backend.allocate(BYTES)?;
    let mut outcomes = Vec::new();
    for offset in [BYTES - 4, 1 << 40, u64::MAX - 3] {
        outcomes
            .extend([backend.write(&memory, offset, &[0; 8]), backend.read(&memory, offset, &mut [0; 8])]);
    }
    let overstated = Buffer::from_parts(backend, memory, placement, 2 * BYTES);
    outcomes.push(overstated.to_vec::<u8>().map(drop));
    let are_refused = outcomes.iter().all(|outcome| matches!(outcome, Err(Error::InvalidArgument(_))));
    ensure!(are_refused, "they gave {outcomes:?}");
    Ok(())
}

/// One factorisation's own buffers. Its shape takes enough launches to be recorded as a graph.
struct Run<B: Backend> {
    input: Vec<f32>,
    buffers: [Buffer<B>; 4],
}

const SHAPE: Shape = Shape::new(3, 33, 100);

fn prepare<B: Backend>(backend: &B, batch: usize, options: &Options) -> Checked<Geqrf<B>> {
    let problem = Problem::new(Shape { batch, ..SHAPE });
    Ok(Geqrf::prepare(backend, problem.with_output(problem.input), options)?)
}

impl<B: Backend> Run<B> {
    fn new(backend: &B, qr: &Geqrf<B>, seed: u64) -> Checked<Self> {
        let input = normal(qr.problem().shape.len(), seed);
        let zeros = |bytes: u64| Buffer::from_slice(backend, &vec![0u8; bytes as usize]);
        let buffers = [
            Buffer::from_slice(backend, &input)?,
            zeros(qr.h_bytes())?,
            zeros(qr.tau_bytes())?,
            zeros(qr.scratch_bytes())?,
        ];
        Ok(Self { input, buffers })
    }

    fn queue(&self, qr: &Geqrf<B>, stream: &mut B::Stream<'_>, batch: usize) -> gpu_core::Result<()> {
        let [a, h, tau, scratch] = self.buffers.each_ref().map(Buffer::view);
        qr.run_batch(stream, batch, Some(a), h, tau, scratch)
    }

    /// Checks the first `batch` matrices, and returns all of H.
    fn checked(&self, batch: usize) -> Checked<Vec<u32>> {
        let errors = measure(
            Shape { batch, ..SHAPE },
            &self.input,
            &self.buffers[1].to_vec()?,
            &self.buffers[2].to_vec()?,
        );
        ensure!(errors.meets(kernwright_qr::Accuracy::Full), "{errors}");
        Ok(self.buffers[1].to_vec()?)
    }
}

fn runs_in_flight<B: Backend>(backend: &B) -> Checked {
    let qr = prepare(backend, 1, &Options::default())?;
    let runs = (0..100).map(|seed| Run::new(backend, &qr, seed % 50)).collect::<Checked<Vec<_>>>()?;
    runs.iter().try_for_each(|run| run.queue(&qr, &mut backend.stream(), 1))?;
    let results = runs.iter().map(|run| run.checked(1)).collect::<Checked<Vec<_>>>()?;
    ensure!(results[..50] == results[50..], "the same input gave different bits");
    Ok(())
}

/// They share the device and one plan, and prepare their own too.
fn threads<B: Backend>(backend: &B) -> Checked {
    let shared = prepare(backend, 1, &Options::default())?;
    let work = |seed| {
        for qr in [&shared, &prepare(backend, 1, &Options::default())?, &shared] {
            let run = Run::new(backend, qr, seed)?;
            run.queue(qr, &mut backend.stream(), 1)?;
            run.checked(1)?;
        }
        Ok(())
    };
    std::thread::scope(|scope| {
        let workers: Vec<_> = (0..8).map(|seed| scope.spawn(move || work(seed))).collect();
        workers.into_iter().try_for_each(|worker| worker.join().unwrap_or_else(|panic| resume_unwind(panic)))
    })
}

fn too_large<B: Backend>(backend: &B) -> Checked {
    let outcome = Buffer::new(backend, 1 << 50);
    ensure!(
        matches!(outcome, Err(Error::OutOfMemory { .. } | Error::Unsupported(_))),
        "a petabyte gave {outcome:?}"
    );
    let qr = prepare(backend, 1, &Options::default())?;
    let run = Run::new(backend, &qr, 0)?;
    run.queue(&qr, &mut backend.stream(), 1)?;
    run.checked(1).map(drop)
}

fn smaller_batches<B: Backend>(backend: &B) -> Checked {
    let options = Options::default().with_reproducible(true);
    let (many, one) = (prepare(backend, 200, &options)?, prepare(backend, 1, &options)?);
    let (part, alone) = (Run::new(backend, &many, 1)?, Run::new(backend, &one, 1)?);
    part.queue(&many, &mut backend.stream(), 0)?;
    part.queue(&many, &mut backend.stream(), 2)?;
    alone.queue(&one, &mut backend.stream(), 1)?;
    let (h, first) = (part.checked(2)?, alone.checked(1)?);
    ensure!(h[2 * first.len()..].iter().all(|&bits| bits == 0), "matrices beyond the batch were written");
    expect_same("the first matrix", &h[..first.len()], &first)
}

/// On CUDA this runs a plan under a capture that is not its own.
fn replayed<B: Backend>(backend: &B) -> Checked {
    let qr = prepare(backend, SHAPE.batch, &Options::default())?;
    let run = Run::new(backend, &qr, 2)?;
    let times = backend.time_replays(2, &mut |stream| run.queue(&qr, stream, SHAPE.batch))?;
    ensure!(times.len() == 2, "2 replays gave {} times", times.len());
    run.checked(SHAPE.batch).map(drop)
}

fn refusals<B: Backend>(backend: &B) -> Checked {
    let qr = prepare(backend, SHAPE.batch, &Options::default())?;
    let (run, big) = (Run::new(backend, &qr, 3)?, Buffer::new(backend, 2 * qr.h_bytes())?);
    let [a, h, tau, scratch] = run.buffers.each_ref().map(Buffer::view);
    let from = |start: u64| big.view().slice(start..big.bytes());
    let stream = &mut backend.stream();
    let attempts = [
        ("needs", qr.run(stream, a, h.slice(0..h.bytes() - 4)?, tau, scratch)),
        ("overlap", qr.run(stream, a, a, tau, scratch)),
        ("overlap", qr.run(stream, from(0)?, from(h.bytes() - 4)?, tau, scratch)),
        ("multiple of 4", qr.run(stream, a, from(2)?, tau, scratch)),
        ("separate H", qr.run_in_place(stream, a, tau, scratch)),
        ("up to 3 matrices", qr.run_batch(stream, 4, Some(a), h, tau, scratch)),
    ];
    for (cause, outcome) in attempts {
        let named = matches!(&outcome, Err(Error::InvalidArgument(message)) if message.contains(cause));
        ensure!(named, "an error about `{cause}` was expected, not {outcome:?}");
    }
    ensure!(run.buffers[1].to_vec::<u32>()?.iter().all(|&bits| bits == 0), "a refused run wrote to H");
    Ok(())
}

fn launch_kernel(entry: &'static str) -> Kernel {
    Kernel::from_text(ArtifactFormat::CudaSource, entry, &[include_str!("launches.cu")])
}

fn cooperative<B: Backend>(backend: &B) -> Checked {
    let blocks = backend.capabilities().multiprocessors.max(1);
    let words = Buffer::from_slice(backend, &vec![0u32; 1 + blocks as usize])?;
    let mut plan = Plan::default();
    let region = plan.output("words", words.bytes(), 4).region(0, words.bytes());
    plan.launch(launch_kernel("meet"), [blocks as usize, 1, 1], 1).regions([region]).cooperative = true;
    Program::prepare(backend, plan)?.run(&mut backend.stream(), &[words.view()])?;
    expect_same("the counts", &words.to_vec::<u32>()?, &vec![blocks; 1 + blocks as usize])
}

fn tensor_map<B: Backend>(backend: &B) -> Checked {
    let (matrix, tile) =
        (Buffer::from_slice(backend, &(1..=36).collect::<Vec<u32>>())?, Buffer::new(backend, 32)?);
    let mut plan = Plan::default();
    // Three rows of six, eight apart, from the fifth word on.
    let source = plan.input("matrix", matrix.bytes(), 16).region(16, 96);
    let target = plan.output("tile", 32, 4).region(0, 32);
    plan.launch(launch_kernel("fetch_tile"), [1; 3], 1).regions([target]).scalars([4, 1]).tensor_maps =
        vec![TensorMap::new(source, ElementType::F32, vec![(6, 4, 4), (3, 32, 2)])];
    Program::prepare(backend, plan)?.run(&mut backend.stream(), &[matrix.view(), tile.view()])?;
    expect_same("the tile", &tile.to_vec::<u32>()?, &[17, 18, 0, 0, 25, 26, 0, 0])
}
