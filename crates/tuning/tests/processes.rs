//! The cache file under several processes, and under ones that are killed.

use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use kernwright_tuning::{Key, Record, Records, Store};

const EACH: u64 = 25;

fn records(writer: u64, numbers: std::ops::Range<u64>) -> Records {
    let (mut records, mut record) = (Records::default(), Record::default());
    (record.candidates, record.measurement.samples) = (1, 1);
    for number in numbers {
        let mut key = Key::default();
        key.bucket = vec![writer, number];
        records.record(key, record.clone()).unwrap();
    }
    records
}

/// Runs the test `name` again in a new process, as writer `number`.
fn spawn(name: &str, folder: &Path, number: u64) -> Child {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command
        .args(["--exact", name])
        .env("WRITER", number.to_string())
        .env("FOLDER", folder)
        .stdout(Stdio::null());
    command.spawn().unwrap()
}

/// In a process that `spawn` started, saves `count` records one at a time and returns true.
fn acted_as_writer(count: u64) -> bool {
    let (Ok(writer), Ok(folder)) = (std::env::var("WRITER"), std::env::var("FOLDER")) else { return false };
    for number in 0..count {
        Store::in_folder(&folder).merge(records(writer.parse().unwrap(), number..number + 1)).unwrap();
    }
    true
}

#[test]
fn eight_processes_lose_no_record() {
    if acted_as_writer(EACH) {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let writers: Vec<_> =
        (0..8).map(|number| spawn("eight_processes_lose_no_record", folder.path(), number)).collect();
    let mut expected = Records::default();
    for (number, mut writer) in (0..).zip(writers) {
        assert!(writer.wait().unwrap().success());
        expected.merge(records(number, 0..EACH));
    }
    assert_eq!(Store::in_folder(&folder).read().unwrap(), expected);
}

#[test]
fn a_killed_writer_leaves_a_whole_file() {
    if acted_as_writer(10_000) {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let store = Store::in_folder(&folder);
    // A large file makes each save long enough to be caught in any of its steps.
    let mut expected = records(u64::MAX, 0..3000);
    store.merge(expected.clone()).unwrap();
    for number in 0..60 {
        let mut writer = spawn("a_killed_writer_leaves_a_whole_file", folder.path(), number);
        // Reading beside the writer must never meet a partial file either.
        while store.read().unwrap().len() == expected.len() {
            assert!(writer.try_wait().unwrap().is_none());
        }
        std::thread::sleep(Duration::from_micros(250 * number));
        writer.kill().unwrap();
        writer.wait().unwrap();
        let found = store.read().unwrap();
        expected.merge(records(number, 0..(found.len() - expected.len()) as u64));
        assert_eq!(found, expected);
    }
}
