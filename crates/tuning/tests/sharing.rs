//! A cache folder that another user, or a process that holds its lock, has been at.
#![cfg(unix)]

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::time::Duration;

use kernwright_tuning::{Key, Record, Records, Store};

fn one_record(number: u64) -> Records {
    let (mut records, mut key, mut record) = (Records::default(), Key::default(), Record::default());
    (key.bucket, record.candidates, record.measurement.samples) = (vec![number], 1, 1);
    records.record(key, record).unwrap();
    records
}

#[test]
fn a_second_user_of_a_groups_folder_saves() {
    const NOBODY: u32 = 65534;
    if let Some(folder) = std::env::var_os("FOLDER") {
        // SAFETY: the call touches no memory. It fails unless this is root, whom no permission would stop.
        unsafe { libc::setuid(NOBODY) };
        return Store::in_folder(folder).merge(one_record(2)).unwrap();
    }
    let folder = tempfile::tempdir().unwrap();
    let (store, beside) =
        (Store::in_folder(&folder), |end| folder.path().join(format!("tuning-v1.kwt.{end}")));
    fs::set_permissions(&folder, Permissions::from_mode(0o775)).unwrap();
    store.merge(one_record(1)).unwrap();
    for made in [store.path(), &beside("lock")] {
        assert_eq!(made.metadata().unwrap().mode() & 0o060, 0o060, "the group may write to {made:?}");
    }

    // An earlier release, or a writer that was killed, leaves files that only their owner may write to.
    fs::write(beside("new"), "").unwrap();
    for left in [store.path(), &beside("lock"), &beside("new")] {
        fs::set_permissions(left, Permissions::from_mode(0o444)).unwrap();
    }
    fs::set_permissions(&folder, Permissions::from_mode(0o777)).unwrap();
    let mut second = std::process::Command::new(std::env::current_exe().unwrap());
    let output = second.arg("a_second_user").env("FOLDER", folder.path()).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    assert_eq!(store.read().unwrap().len(), 2);
}

#[test]
fn a_lock_that_is_held_is_given_up_on() {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::in_folder(&folder).with_patience(Duration::from_millis(50));
    let message = store.update(|_| store.merge(one_record(1))).unwrap().unwrap_err().to_string();
    assert!(message.contains("tuning-v1.kwt.lock: another process has held it"), "{message}");
    store.merge(one_record(1)).unwrap();
}
