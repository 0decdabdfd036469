//! 64-bit FNV-1a, which is the same on every machine and in every release.

#[derive(Clone, Copy)]
pub(crate) struct Fnv(pub(crate) u64);

impl Fnv {
    pub(crate) const START: Self = Self(0xcbf2_9ce4_8422_2325);

    fn raw(self, bytes: &[u8]) -> Self {
        Self(bytes.iter().fold(self.0, |hash, &byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)))
    }

    pub(crate) fn number(self, value: u64) -> Self {
        self.raw(&value.to_le_bytes())
    }

    /// Feeds the length first, so that neighbouring strings cannot trade bytes.
    pub(crate) fn bytes(self, bytes: impl AsRef<[u8]>) -> Self {
        self.number(bytes.as_ref().len() as u64).raw(bytes.as_ref())
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn it_matches_the_published_vectors() {
        assert_eq!(super::Fnv::START.raw(b"a").0, 0xaf63_dc4c_8601_ec8c);
        assert_eq!(super::Fnv::START.raw(b"foobar").0, 0x8594_4171_f739_67e8);
    }
}
