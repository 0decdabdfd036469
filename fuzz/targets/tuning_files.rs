//! Whatever decodes, in either format, survives being written and read again.
#![no_main]

use kernwright_tuning::{Records, accy};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(artifact) = accy::decode(bytes) {
        assert!(accy::decode(&accy::encode(&artifact)).is_ok_and(|again| again == artifact));
    }
    // A right checksum lets the input reach the parser.
    let body = &bytes[..bytes.len().saturating_sub(4)];
    for file in [bytes, &[body, &crc32fast::hash(body).to_le_bytes()].concat()] {
        if let Ok(records) = Records::decode(file) {
            assert!(Records::decode(&records.encode()).is_ok_and(|again| again == records));
        }
    }
});
