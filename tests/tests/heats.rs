//! What a trial's races against the tier below do to the first guess. It has a process and a cache folder of its own.

use std::time::Duration;

use gpu_core::{Backend, Capabilities, MatrixUnit, Result, profiles};
use kernwright_conformance::Collector;
use kernwright_tuning::{Control, Heat, Mode, Proof, Space, Subject, Tunable, Tuner};

const UNIT: MatrixUnit = MatrixUnit::Tcgen05;
const NATIVE: usize = 0;
const LESSER: usize = 1;

/// The native kernel is the first guess from 2 rows on, but has a fixed cost that only 100 repay.
struct Fake<'a> {
    space: &'a Space,
    rows: usize,
    settings: &'static str,
}

impl<B: Backend> Tunable<B> for Fake<'_> {
    type Prepared = usize;
    type Data = ();

    fn subject(&self, caps: &Capabilities) -> Subject<'_> {
        let shortlist = if caps.has(UNIT) && self.rows > 1 { vec![NATIVE, LESSER] } else { vec![LESSER] };
        Subject::new(self.space, &[self.rows]).with_settings(self.settings.into()).with_shortlist(shortlist)
    }

    fn prepare(&self, _: &B, candidate: usize) -> Result<usize> {
        Ok(candidate)
    }

    fn data(&self, _: &B) -> Result<()> {
        Ok(())
    }

    fn check(&self, _: &B, &candidate: &usize, (): &()) -> Result<bool> {
        Ok(candidate == LESSER || self.settings != "wrong")
    }

    fn time(&self, _: &B, &candidate: &usize, (): &()) -> Result<Duration> {
        Ok(Duration::from_micros(if candidate == NATIVE { 100 } else { self.rows as u64 }))
    }
}

#[test]
fn a_kernel_is_no_first_guess_near_a_race_that_it_lost() {
    let cache = tempfile::tempdir().unwrap();
    // SAFETY: this is the only test of its process.
    unsafe { std::env::set_var("KERNWRIGHT_CACHE_DIR", cache.path()) };
    let space = Space::new("fake", ["source"], ["native", "lesser"]).with_unproven(&[UNIT]);
    let (device, proof) = (Collector::new(profiles::b200()), Proof::new(&space, UNIT, &profiles::b200()));
    let (fake, tuner) =
        (|rows, settings| Fake { space: &space, rows, settings }, Tuner::new(Mode::Frozen, None));
    let guess = |rows, settings| tuner.choose(&device, &fake(rows, settings), None).unwrap().candidate;
    let problems = [fake(1, "a"), fake(16, "a"), fake(1024, "a"), fake(64, "b")];
    let heats: Vec<_> = problems.iter().filter_map(|one| Heat::run(&device, UNIT, one).unwrap()).collect();
    assert_eq!(heats.iter().map(|heat| heat.is_won).collect::<Vec<_>>(), [false, true, false]);
    let wrong = Heat::run(&device, UNIT, &fake(1024, "wrong")).unwrap_err();
    assert!(wrong.to_string().contains("native is wrong on [1024]"), "{wrong}");

    proof.record(Ok(())).unwrap();
    assert_eq!(guess(8, "a"), NATIVE);
    proof.record_heats(&heats).unwrap();
    assert_eq!(proof.verdict(), Some(Ok(())));
    assert_eq!([8, 100, 200, 9000].map(|rows| guess(rows, "a")), [LESSER, LESSER, NATIVE, NATIVE]);
    assert_eq!((guess(9000, "b"), guess(8, "never raced")), (LESSER, LESSER));

    // It can still be pinned, and can win a tuning.
    assert_eq!(tuner.choose(&device, &fake(8, "a"), Some("native")).unwrap().candidate, NATIVE);
    assert_eq!(guess(120, "a"), LESSER);
    tuner.tune(&device, &fake(120, "a"), Control::default()).unwrap();
    assert_eq!(guess(120, "a"), NATIVE);
}
