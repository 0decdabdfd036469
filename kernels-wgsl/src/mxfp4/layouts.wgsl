// Where a block lies in each layout. A kernel's declaration defines the layouts' names.

// Which 16 bytes of the codes hold block g of row r, where a row has `k_blocks`.
fn codes_index(kind: u32, r: u32, g: u32, k_blocks: u32) -> u32 {
    switch kind {
        case AITER: { return (r / 16u * k_blocks + g) * 16u + r % 16u; }
        case PREPACKED: { return (r / 64u * ((k_blocks + 3u) / 4u) + g / 4u) * 256u + (r & 48u) * 4u + r % 2u * 32u + (r & 14u) * 2u + g % 4u; }
        default: { return r * k_blocks + g; }
    }
}

// Where that block's scale bytes are, counted in blocks.
fn scale_index(kind: u32, r: u32, g: u32, k_blocks: u32) -> u32 {
    switch kind {
        case AITER: {
            return (r / 32u * ((k_blocks + 7u) / 8u) + g / 8u) * 256u + g % 4u * 64u + r % 16u * 4u + g / 4u % 2u * 2u + r / 16u % 2u;
        }
        case NVIDIA: { return (r / 128u * ((k_blocks + 3u) / 4u) + g / 4u) * 512u + r % 32u * 16u + r / 32u % 4u * 4u + g % 4u; }
        case PREPACKED: { return (r / 64u * ((k_blocks + 3u) / 4u) + g / 4u) * 256u + (r & 48u) * 4u + (r & 14u) * 4u + g % 4u * 2u + r % 2u; }
        default: { return r * k_blocks + g; }
    }
}
