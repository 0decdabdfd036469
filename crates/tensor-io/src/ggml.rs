//! The block formats of ggml, which GGUF files hold.

use kernwright_mxfp4::Encoding;

/// The names of the block formats, by their numbers.
const TYPE_NAMES: &str = "- - Q4_0 Q4_1 - - Q5_0 Q5_1 Q8_0 Q8_1 Q2_K Q3_K Q4_K Q5_K Q6_K Q8_K IQ2_XXS IQ2_XS \
    IQ3_XXS IQ1_S IQ4_NL IQ3_S IQ2_S IQ4_XS - - - - - IQ1_M - - - - TQ1_0 TQ2_0 - - - MXFP4 NVFP4";

pub(crate) fn type_name(number: u32) -> String {
    let name = TYPE_NAMES.split(' ').nth(number as usize).filter(|&name| name != "-");
    name.map_or_else(|| format!("GGUF's type {number}"), |name| format!("GGUF's {name}"))
}

/// The blocks of a 4-bit type: the scales of some spans, and then the codes of each.
#[derive(Clone, Copy)]
pub(crate) struct Blocks {
    pub(crate) encoding: Encoding,
    spans: usize,
}

impl Blocks {
    /// Those of the type with this number.
    pub(crate) fn of(number: u32) -> Option<Self> {
        match number {
            39 => Some(Self { encoding: Encoding::Mxfp4, spans: 1 }),
            40 => Some(Self { encoding: Encoding::Nvfp4, spans: 4 }),
            _ => None,
        }
    }

    pub(crate) fn elements(self) -> usize {
        self.spans * self.encoding.span()
    }

    pub(crate) fn bytes(self) -> usize {
        self.spans + self.elements() / 2
    }

    /// The scale byte of a `span` of `data`.
    pub(crate) fn scale(self, data: &[u8], span: usize) -> u8 {
        /// ggml's E4M3 has no sign, and takes NaN for zero.
        const MAGNITUDE: u8 = 0x7f;
        match (self.encoding, data[span / self.spans * self.bytes() + span % self.spans]) {
            (Encoding::Nvfp4, MAGNITUDE) => 0,
            (Encoding::Nvfp4, scale) => scale & MAGNITUDE,
            (_, scale) => scale,
        }
    }

    /// Its plain codes. GGUF keeps a span's first elements in the low halves of its bytes, and the others in the high ones.
    pub(crate) fn plain_codes(self, data: &[u8], span: usize) -> impl Iterator<Item = u8> {
        let bytes = self.encoding.span() / 2;
        let stored = &data[span / self.spans * self.bytes() + self.spans + span % self.spans * bytes..];
        (0..bytes).map(move |byte| {
            let (pair, shift) = (&stored[2 * byte % bytes..], 2 * byte / bytes * 4);
            (pair[0] >> shift & 15) | (pair[1] >> shift) << 4
        })
    }
}
