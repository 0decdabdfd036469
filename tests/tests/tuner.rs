//! The tuner's decisions, on made-up candidates with known times, and on the real kernels through wgpu.

use std::cell::RefCell;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use gpu_core::{Backend, Capabilities, Error, Result, profiles};
use kernwright_conformance::Collector;
use kernwright_mxfp4::{self as mxfp4, Format, Layout};
use kernwright_qr as qr;
use kernwright_tests::present;
use kernwright_tuning::{
    Control, Key, Measurement, Mode, Origin, Space, Store, Subject, Tunable, Tuner, Verdict,
};
use kernwright_wgpu::Wgpu;

const WRONG: u64 = 1;
const BROKEN: u64 = 2;

/// Candidates `a` to `d`, which take so many microseconds. The two shortest times mark bad ones.
struct Fake {
    space: Space,
    extent: usize,
    times: [u64; 4],
    shortlist: Vec<usize>,
    timed: Mutex<Vec<usize>>,
}

fn fake(times: [u64; 4]) -> Fake {
    let space = Space::new("fake", ["source"], ["a", "b", "c", "d"])
        .with_shipped("# comment\nsm_90a\t132\tfake\t\t64\td\n");
    Fake { space, extent: 1000, times, shortlist: vec![0, 1, 2, 3], timed: Mutex::default() }
}

impl<B: Backend> Tunable<B> for Fake {
    type Prepared = usize;
    type Data = ();

    fn subject(&self, _: &Capabilities) -> Subject<'_> {
        Subject::new(&self.space, &[self.extent]).with_shortlist(self.shortlist.clone())
    }

    fn prepare(&self, _: &B, candidate: usize) -> Result<usize> {
        if self.times[candidate] == BROKEN { Err(Error::Unsupported("broken".into())) } else { Ok(candidate) }
    }

    fn data(&self, _: &B) -> Result<()> {
        Ok(())
    }

    fn check(&self, _: &B, &candidate: &usize, (): &()) -> Result<bool> {
        Ok(self.times[candidate] != WRONG)
    }

    fn time(&self, _: &B, &candidate: &usize, (): &()) -> Result<Duration> {
        self.timed.lock().unwrap().push(candidate);
        Ok(Duration::from_micros(self.times[candidate]))
    }
}

fn h100() -> Collector {
    Collector::new(profiles::h100())
}

fn chosen(tuner: &Tuner, fake: &Fake, pin: Option<&str>) -> (usize, Origin) {
    let choice = tuner.choose(&h100(), fake, pin).unwrap();
    (choice.candidate, choice.origin)
}

fn winner(tuner: &Tuner, fake: &Fake) -> usize {
    tuner.tune(&h100(), fake, Control::default()).unwrap().unwrap().winner.candidate
}

/// The warnings that this thread gives during `work`.
fn warnings(work: impl FnOnce()) -> Vec<String> {
    thread_local!(static SEEN: RefCell<Vec<String>> = RefCell::default());
    struct Listener;
    impl log::Log for Listener {
        fn enabled(&self, _: &log::Metadata<'_>) -> bool {
            true
        }
        fn log(&self, record: &log::Record<'_>) {
            SEEN.with_borrow_mut(|seen| seen.push(record.args().to_string()));
        }
        fn flush(&self) {}
    }
    let _ = log::set_logger(&Listener);
    log::set_max_level(log::LevelFilter::Warn);
    SEEN.take();
    work();
    SEEN.take()
}

#[test]
fn a_wrong_or_broken_candidate_never_wins_however_fast() {
    let tuner = Tuner::new(Mode::Tune, None);
    let tuned = tuner.tune(&h100(), &fake([WRONG, 900, BROKEN, 500]), Control::default()).unwrap().unwrap();
    assert_eq!(tuned.winner.candidate, 3);
    assert!(
        matches!(tuned.trials[..], [ref a, _, ref c, _] if a.verdict == Verdict::Wrong && matches!(c.verdict, Verdict::Failed(_)))
    );
    assert_eq!(winner(&tuner, &fake([900, WRONG, 800, WRONG])), 2, "not even as the cached incumbent");
    assert!(Tuner::new(Mode::Tune, None).choose(&h100(), &fake([WRONG; 4]), None).is_err());
}

#[test]
fn the_order_is_pin_cache_shipped_table_heuristic() {
    let (tuner, mut problem) = (Tuner::new(Mode::Frozen, None), fake([900, 500, 800, 700]));
    assert_eq!(chosen(&tuner, &problem, None), (0, Origin::Heuristic));
    problem.extent = 61;
    assert_eq!(chosen(&tuner, &problem, None), (3, Origin::Shipped));
    assert!(problem.timed.lock().unwrap().is_empty(), "frozen never measures");
    winner(&tuner, &problem);
    assert_eq!(chosen(&tuner, &problem, None), (1, Origin::Cache));
    assert_eq!(chosen(&tuner, &problem, Some("c")), (2, Origin::Pin));
    assert_eq!(chosen(&tuner.with_mode(Mode::Off), &problem, None), (0, Origin::Heuristic));
    assert!(
        tuner.choose(&h100(), &problem, Some("e")).unwrap_err().to_string().contains("it has a, b, c, d")
    );

    // A neighbour in the same bucket that cannot run the cached winner passes on to the shipped table.
    (problem.extent, problem.shortlist) = (64, vec![2, 3]);
    assert_eq!(chosen(&tuner, &problem, None), (3, Origin::Shipped));
    assert_eq!(
        tuner.choose(&Collector::new(profiles::a100()), &problem, None).unwrap().origin,
        Origin::Heuristic
    );
}

#[test]
fn tune_mode_measures_once_and_require_hit_never() {
    let (tuner, problem) = (Tuner::new(Mode::Tune, None), fake([900, 500, 800, 700]));
    let strict = tuner.with_mode(Mode::RequireHit);
    assert!(strict.choose(&h100(), &problem, None).unwrap_err().to_string().contains("has not been tuned"));
    assert_eq!(chosen(&tuner, &problem, None), (1, Origin::Cache));
    problem.timed.lock().unwrap().clear();
    assert_eq!([chosen(&tuner, &problem, None), chosen(&strict, &problem, None)], [(1, Origin::Cache); 2]);
    assert!(problem.timed.lock().unwrap().is_empty());
}

#[test]
fn timing_interleaves_drops_the_hopeless_and_keeps_the_incumbent_within_noise() {
    let problem = fake([1000, 995, 5000, 1300]);
    assert_eq!(winner(&Tuner::new(Mode::Frozen, None), &problem), 0);
    assert_eq!(problem.timed.lock().unwrap()[..14], [0, 1, 2, 3, 0, 1, 3, 0, 1, 3, 0, 1, 0, 1]);
}

#[test]
fn a_spent_budget_measures_only_the_incumbent_and_a_stop_records_nothing() {
    let (tuner, problem) = (Tuner::new(Mode::Frozen, None), fake([900, 500, 800, 700]));
    let (mut control, stop) = (Control::default(), AtomicBool::new(true));
    control.stop = Some(&stop);
    assert!(tuner.tune(&h100(), &problem, control).unwrap().is_none());
    assert_eq!(chosen(&tuner, &problem, None).1, Origin::Heuristic);
    (control.stop, control.budget) = (None, Some(Duration::ZERO));
    let tuned = tuner.tune(&h100(), &problem, control).unwrap().unwrap();
    assert_eq!((&problem.timed.lock().unwrap()[..], &tuned.trials[1].verdict), (&[0][..], &Verdict::Untried));
}

#[test]
fn a_race_that_its_budget_cut_short_is_taken_up_again() {
    let folder = tempfile::tempdir().unwrap();
    let (store, problem) = (Store::in_folder(&folder), fake([900, 950, 800, 100]));
    let open = |mode| Tuner::new(mode, Some(store.clone()));
    let mut control = Control::default();
    control.budget = Some(Duration::ZERO);
    let step = || {
        let tuned = open(Mode::Frozen).tune(&h100(), &problem, control).unwrap().unwrap();
        (tuned.winner.candidate, tuned.is_finished)
    };
    assert_eq!(step(), (0, false));
    assert_eq!(chosen(&open(Mode::RequireHit), &problem, None), (0, Origin::Cache));
    assert_eq!(chosen(&open(Mode::Tune), &problem, None), (3, Origin::Cache));
    problem.timed.lock().unwrap().clear();
    assert_eq!(chosen(&open(Mode::Tune), &problem, None), (3, Origin::Cache));
    assert!(problem.timed.lock().unwrap().is_empty(), "a finished race is not run again");

    // However small the budget, each race gets further than the last.
    store.update(|records| records.retain(|_, _| false)).unwrap();
    assert_eq!([step(), step(), step(), step()], [(0, false), (0, false), (2, false), (3, true)]);
    assert_eq!(store.read().unwrap().len(), 1);
}

#[test]
fn a_cached_winner_that_is_found_wrong_is_dropped() {
    let folder = tempfile::tempdir().unwrap();
    let open = || Tuner::new(Mode::Frozen, Some(Store::in_folder(&folder)));
    let (tuner, problem) = (open(), fake([900, 500, 800, 700]));
    assert_eq!(winner(&tuner, &problem), 1);
    assert!(tuner.tune(&h100(), &fake([WRONG, WRONG, BROKEN, WRONG]), Control::default()).is_err());
    assert_eq!(
        [chosen(&tuner, &problem, None), chosen(&open(), &problem, None)],
        [(0, Origin::Heuristic); 2]
    );
}

#[test]
fn a_shipped_line_on_wgpu_serves_only_its_own_model_of_gpu() {
    let on = |ids: Option<(u32, u32)>, name: &str| {
        let mut caps = Capabilities::default();
        (caps.identity.vendor_id, caps.identity.device_id) = ids.unzip();
        (caps.identity.architecture, caps.identity.name) = ("vulkan".into(), name.into());
        caps
    };
    let devices =
        [on(Some((0x10de, 0x2330)), "a"), on(Some((0x10de, 0x2684)), "a"), on(None, "a"), on(None, "b")];
    for (place, measured) in devices.iter().enumerate() {
        let mut problem = fake([9; 4]);
        let line = Space::shipped_line_on(
            measured,
            &Key::new(&Subject::new(&problem.space, &[1000]), measured),
            "d",
        );
        problem.space = problem.space.with_shipped(line.leak());
        for (other, caps) in devices.iter().enumerate() {
            let choice = Tuner::new(Mode::Frozen, None).choose(&Collector::new(caps.clone()), &problem, None);
            assert_eq!(choice.unwrap().origin == Origin::Shipped, other == place);
        }
    }
}

#[test]
fn records_are_exported_imported_and_reloaded() {
    let folder = tempfile::tempdir().unwrap();
    let (store, problem) = (Store::in_folder(&folder), fake([900, 500, 800, 700]));
    let (elsewhere, open) =
        (Tuner::new(Mode::Frozen, None), || Tuner::new(Mode::Frozen, Some(store.clone())));
    let (importer, running) = (open(), open());
    assert_eq!(chosen(&running, &problem, None).1, Origin::Heuristic);
    winner(&elsewhere, &problem);
    importer.import(elsewhere.export());
    assert_eq!(chosen(&importer, &problem, None), (1, Origin::Cache));
    assert_eq!(chosen(&running, &problem, None).1, Origin::Heuristic);
    running.reload().unwrap();
    assert_eq!(chosen(&running, &problem, None), (1, Origin::Cache));
    store.update(|records| records.retain(|_, _| false)).unwrap();
    assert!(running.reload().is_ok() && running.export().is_empty());
}

#[test]
fn waiting_for_a_lock_is_told_of_and_what_was_not_saved_can_be_later() {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::in_folder(&folder).with_patience(Duration::from_millis(500));
    let (tuner, problem) = (Tuner::new(Mode::Frozen, Some(store.clone())), fake([900, 500, 800, 700]));
    let seen = store.update(|_| warnings(|| assert_eq!(winner(&tuner, &problem), 1))).unwrap();
    assert!(
        matches!(&seen[..], [first, last] if first.contains("waiting") && last.contains("memory only")),
        "{seen:?}"
    );
    tuner.reload().and_then(|()| tuner.save()).unwrap();
    assert_eq!((tuner.export().len(), store.read().unwrap()), (1, tuner.export()));
}

#[test]
fn a_retune_replaces_a_lucky_result_and_pruned_ones_stay_gone() {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::in_folder(&folder);
    let open = || Tuner::new(Mode::Frozen, Some(store.clone()));
    let (early, late) = (open(), open());
    chosen(&late, &fake([9; 4]), None);
    assert_eq!(winner(&early, &fake([900, 10, 800, 700])), 1);
    assert_eq!(winner(&late, &fake([900, 800, 800, 700])), 3);
    assert_eq!(chosen(&open(), &fake([9; 4]), None), (3, Origin::Cache));

    store.update(|records| records.retain(|_, _| false)).unwrap();
    winner(&late, &Fake { extent: 5, ..fake([9; 4]) });
    assert_eq!(store.read().unwrap().iter().map(|(key, _)| key.shape()).collect::<Vec<_>>(), ["5"]);
}

#[test]
fn a_result_must_have_samples_and_name_its_own_kernel_and_a_real_candidate() {
    let (tuner, space) = (Tuner::new(Mode::Frozen, None), fake([9; 4]).space);
    let key = Key::new(&Subject::new(&space, &[1]), &profiles::h100());
    let good = Measurement { kernel: space.id(), candidate: 3, median_ns: 5, samples: 1 };
    for bad in [
        Measurement { samples: 0, ..good },
        Measurement { kernel: 1, ..good },
        Measurement { candidate: 4, ..good },
    ] {
        assert!(tuner.record(&space, key.clone(), "device", 0, bad).is_err());
    }
    assert_eq!(tuner.lookup(&space, &key), None);
    tuner.record(&space, key.clone(), "device", 0, good).unwrap();
    let other = Space::new("other", [""], ["a"]);
    assert_eq!(tuner.lookup(&other, &key), Some(Measurement { kernel: other.id(), ..good }));
}

#[test]
fn a_damaged_or_newer_cache_is_one_warning_and_is_kept_aside() {
    let damages: [fn(&mut Vec<u8>); 4] =
        [|bytes| bytes.truncate(40), |bytes| bytes[30] ^= 4, |bytes| bytes[4] = 2, Vec::clear];
    let folder = tempfile::tempdir().unwrap();
    let (store, problem) = (Store::in_folder(&folder), fake([900, 500, 800, 700]));
    let open = || Tuner::new(Mode::Frozen, Some(store.clone()));
    for (number, damage) in (1..).zip(damages) {
        winner(&open(), &problem);
        let mut bytes = std::fs::read(store.path()).unwrap();
        damage(&mut bytes);
        std::fs::write(store.path(), &bytes).unwrap();
        let seen = warnings(|| {
            let tuner = open();
            assert_eq!(chosen(&tuner, &problem, None), (0, Origin::Heuristic));
            assert_eq!(winner(&tuner, &problem), 1);
        });
        assert_eq!(seen.len(), 1, "{seen:?}");
        assert_eq!(
            std::fs::read(folder.path().join(format!("tuning-v1.kwt.unreadable-{number}"))).unwrap(),
            bytes
        );
        assert_eq!(chosen(&open(), &problem, None), (1, Origin::Cache));
    }
}

#[test]
fn a_cache_that_cannot_be_written_still_serves_and_warns_once() {
    let folder = tempfile::tempdir().unwrap();
    let (store, old, new) =
        (Store::in_folder(&folder), fake([900, 500, 800, 700]), Fake { extent: 5, ..fake([9, 9, 5, 9]) });
    winner(&Tuner::new(Mode::Frozen, Some(store.clone())), &old);
    // Permissions would not stop root, but a folder in the lock's place stops anyone.
    let lock = folder.path().join("tuning-v1.kwt.lock");
    std::fs::remove_file(&lock).and_then(|()| std::fs::create_dir(&lock)).unwrap();
    let tuner = Tuner::new(Mode::Frozen, Some(store.clone()));
    let seen = warnings(|| assert_eq!([winner(&tuner, &new), winner(&tuner, &new)], [2, 2]));
    assert!(matches!(&seen[..], [only] if only.contains("memory only")), "{seen:?}");
    assert_eq!(
        [chosen(&tuner, &old, None), chosen(&tuner, &new, None)],
        [(1, Origin::Cache), (2, Origin::Cache)]
    );
    assert_eq!(store.read().unwrap().len(), 1);
}

#[test]
fn every_qr_routine_obeys_pins_and_require_hit_and_tells_its_origin() {
    let device = Collector::new(profiles::h100());
    let with_mode = |mode| qr::Options::default().with_tuner(Tuner::new(mode, None));
    let routines = |shape @ [batch, rows, _]: [usize; 3]| {
        [
            qr::Routine::geqrf(shape),
            qr::Routine::qr(shape, qr::Mode::Reduced),
            qr::Routine::lstsq(shape, [batch, rows, 1], qr::Fit::default()),
        ]
    };
    let prepare = |routine: &qr::Routine, options| qr::Prepared::new(&device, routine.clone(), &options);
    for routine in &routines([3, 300, 70]) {
        assert_eq!(prepare(routine, with_mode(Mode::Frozen)).unwrap().origin(), Some(Origin::Heuristic));
        let pinned = prepare(routine, with_mode(Mode::RequireHit).with_candidate("portable-256")).unwrap();
        assert_eq!((pinned.candidate(), pinned.origin()), (Some("portable-256"), Some(Origin::Pin)));
        for (options, cause) in [
            (with_mode(Mode::Frozen).with_candidate("nonsense"), "no candidate"),
            (with_mode(Mode::RequireHit), "require-hit"),
        ] {
            let error = prepare(routine, options).err();
            assert!(matches!(&error, Some(Error::InvalidArgument(why)) if why.contains(cause)), "{error:?}");
        }
    }
    for routine in &routines([60, 512, 512]) {
        assert_eq!(prepare(routine, with_mode(Mode::RequireHit)).unwrap().origin(), Some(Origin::Shipped));
    }
}

#[test]
fn the_real_kernels_are_tuned_on_wgpu() {
    let Some(gpu) = present("wgpu tuning", Wgpu::open(0)) else { return };
    let tuner = Tuner::new(Mode::Frozen, None);
    let (problem, options) =
        (qr::Problem::new([9, 300, 35]), qr::Options::default().with_tuner(tuner.clone()));
    assert_eq!(qr::Geqrf::prepare(&gpu, problem, &options).unwrap().origin(), Origin::Heuristic);
    let tuned = tuner
        .tune(&gpu, &qr::Tuning::new(&problem, qr::Accuracy::Full), Control::default())
        .unwrap()
        .unwrap();
    let candidates = qr::candidates(&problem, qr::Accuracy::Full, gpu.capabilities()).len();
    let verdicts: Vec<_> = tuned.trials.iter().map(|trial| &trial.verdict).collect();
    assert!(candidates >= 4);
    assert_eq!(verdicts, vec![&Verdict::Right; candidates]);
    let qr = qr::Geqrf::prepare(&gpu, problem, &options).unwrap();
    assert_eq!(
        (qr.origin(), &qr.candidate().to_string()),
        (Origin::Cache, &qr::Tuning::space().candidates()[tuned.winner.candidate])
    );
    assert_eq!(
        qr::Geqrf::prepare(&gpu, problem, &options.with_reproducible(true)).unwrap().origin(),
        Origin::Heuristic
    );

    let problem = mxfp4::Problem::new(9..=12, Format::new(35, 96, Layout::Prepacked).unwrap());
    let options = mxfp4::Options::default().with_tuner(tuner.with_mode(Mode::Tune));
    assert_eq!(mxfp4::Matmul::prepare(&gpu, problem, &options).unwrap().origin(10), Some(Origin::Cache));
}
