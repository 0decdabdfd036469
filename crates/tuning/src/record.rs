//! Kernwright's own records and their file format, version 1. docs/tuning.md gives the layout.

use std::cmp::Reverse;

use crate::wire::{SHORT, Wire, wire_structs};
use crate::{Error, Key, Measurement, Ranked, Table, table};

const MAGIC: u32 = u32::from_le_bytes(*b"KWTC");
pub(crate) const VERSION: u32 = 1;

wire_structs! {
    /// The winner for one [`Key`].
    #[non_exhaustive]
    pub struct Record {
        /// Raised by each explicit retune, so that a new result replaces a lucky old one.
        pub generation: u32,
        /// The winner's place and time.
        pub measurement: Measurement,
        /// The length of the list that it has a place in.
        pub candidates: u32,
        /// The winner's name.
        pub candidate: String,
        /// The device's name.
        pub device: String,
    }
}

impl Ranked<Key> for Record {
    /// The higher generation wins, and then the better measurement.
    fn beats(&self, other: &Self) -> bool {
        let rank = |record: &Self| (Reverse(record.generation), record.measurement.rank());
        (rank(self), self) < (rank(other), other)
    }

    fn check(&self, _: &Key) -> Result<(), Error> {
        self.measurement.check(self.candidates)
    }
}

/// The content of a tuning cache.
pub type Records = Table<Key, Record>;

impl Records {
    /// Its file. Equal tables give equal bytes.
    pub fn encode(&self) -> Vec<u8> {
        let mut out = table::encode(MAGIC, VERSION, self);
        crc32fast::hash(&out).put(&mut out);
        out
    }

    /// Reads a file, all of it or none.
    pub fn decode(bytes: &[u8]) -> Result<Self, Error> {
        let body = table::open(MAGIC, VERSION, bytes)?;
        let (entries, checksum) = body.split_last_chunk().ok_or(SHORT)?;
        if crc32fast::hash(&bytes[..bytes.len() - checksum.len()]) != u32::from_le_bytes(*checksum) {
            return Err(Error::Damaged("its checksum does not match"));
        }
        table::decode(entries)
    }
}
