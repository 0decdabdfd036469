//! The block formats of ggml, which GGUF files hold.

/// The number of the MXFP4 type, and the size of its block: a scale, then 16 bytes of codes.
pub(crate) const MXFP4: u32 = 39;
pub(crate) const MXFP4_BYTES: usize = 17;

/// The names of the block formats, by their numbers.
const TYPE_NAMES: &str = "- - Q4_0 Q4_1 - - Q5_0 Q5_1 Q8_0 Q8_1 Q2_K Q3_K Q4_K Q5_K Q6_K Q8_K IQ2_XXS IQ2_XS \
    IQ3_XXS IQ1_S IQ4_NL IQ3_S IQ2_S IQ4_XS - - - - - IQ1_M - - - - TQ1_0 TQ2_0 - - - MXFP4 NVFP4";

pub(crate) fn type_name(number: u32) -> String {
    let name = TYPE_NAMES.split(' ').nth(number as usize).filter(|&name| name != "-");
    name.map_or_else(|| format!("GGUF's type {number}"), |name| format!("GGUF's {name}"))
}

/// The plain codes of a block. GGUF keeps element j in byte j % 16, in the low half if j < 16.
pub(crate) fn plain_codes(block: &[u8]) -> [u8; 16] {
    std::array::from_fn(|byte| {
        let (pair, shift) = (&block[1 + 2 * byte % 16..], byte / 8 * 4);
        (pair[0] >> shift & 15) | (pair[1] >> shift) << 4
    })
}
