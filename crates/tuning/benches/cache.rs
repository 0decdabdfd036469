//! Times a warm lookup and a load, with 10,000 records: `cargo bench -p kernwright-tuning`.

use std::hint::black_box;
use std::time::{Duration, Instant};

use kernwright_tuning::{Key, Mode, Record, Records, Space, Store, Subject, Tuner};

fn median(mut work: impl FnMut()) -> Duration {
    let mut time = |_| {
        let start = Instant::now();
        work();
        start.elapsed()
    };
    let mut times: Vec<_> = (0..21).map(&mut time).collect();
    times.sort_unstable();
    times[times.len() / 2]
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (space, caps) =
        (Space::new("matmul", ["source"], ["streamed-m64-n32x4-k1x4"]), gpu_core::profiles::h100());
    let extents = |index: usize| [index % 10, index / 10 % 10, index / 100 % 10, index / 1000];
    // A stride that shares no factor with the count visits every key, far from sorted order.
    let keys: Vec<_> = (0..10_000)
        .map(|index| Key::new(&Subject::new(&space, &extents(index * 7919 % 10_000)), &caps))
        .collect();
    let mut record = Record::default();
    (record.candidates, record.measurement.samples) = (1, 1);
    (record.candidate, record.device) = (space.candidates()[0].clone(), caps.identity.name.clone());
    let mut records = Records::default();
    keys.iter().try_for_each(|key| records.record(key.clone(), record.clone()))?;
    let folder = tempfile::tempdir()?;
    let store = Store::in_folder(&folder);
    store.merge(records)?;

    let load = median(|| assert_eq!(black_box(store.load()).len(), keys.len()));
    let tuner = Tuner::new(Mode::Frozen, Some(store));
    let lookups = median(|| assert!(keys.iter().all(|key| black_box(tuner.lookup(&space, key)).is_some())));
    println!("load of {} records: {load:.2?}\nwarm lookup: {:.0?}", keys.len(), lookups / keys.len() as u32);
    Ok(())
}
