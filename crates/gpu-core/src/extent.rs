//! The checks that keep safe calls inside a backend's memory.

use crate::{Result, require};

/// What a backend knows of a piece of its memory.
///
/// The methods of [`Backend`](crate::Backend) are safe and [`Buffer::from_parts`](crate::Buffer::from_parts)
/// takes any size on trust, so a backend that works with bare addresses checks each access against this.
#[derive(Clone, Copy, Debug)]
pub struct Extent {
    /// The address of its first byte.
    pub address: u64,
    /// Its size.
    pub bytes: u64,
    /// Whether it may be written.
    pub writable: bool,
}

impl Extent {
    /// The address of the `bytes` bytes at `offset`, if they lie inside and may be `written` where they will be.
    pub fn locate(self, offset: u64, bytes: u64, written: bool) -> Result<u64> {
        require!(
            offset.checked_add(bytes).is_some_and(|end| end <= self.bytes),
            "{bytes} bytes at offset {offset} are outside memory of {} bytes",
            self.bytes
        );
        require!(self.writable || !written, "memory that was lent for reading cannot be written");
        Ok(self.address + offset)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_lies_inside_has_an_address_and_only_what_is_writable_is_written() {
        let extent = Extent { address: 100, bytes: 8, writable: false };
        assert_eq!([extent.locate(2, 6, false), extent.locate(8, 0, false)], [Ok(102), Ok(108)]);
        for (offset, bytes, written) in [(2, 7, false), (u64::MAX, 2, false), (0, 1, true)] {
            assert!(extent.locate(offset, bytes, written).is_err());
        }
    }
}
