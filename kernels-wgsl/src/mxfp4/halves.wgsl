// Stores 16-bit values in `c`, which is atomic because two of them share a word. `at` counts from the binding's start.

fn store_16(at: u32, bits: u32) {
    atomicAnd(&c[at / 2u], ~(0xffffu << (at % 2u * 16u)));
    atomicOr(&c[at / 2u], bits << (at % 2u * 16u));
}

// The same for one value and, if it `has_second`, the next.
fn store_two(at: u32, bits: vec2u, has_second: bool) {
    if at % 2u == 0u && has_second {
        atomicStore(&c[at / 2u], bits.x | (bits.y << 16u));
        return;
    }
    store_16(at, bits.x);
    if has_second {
        store_16(at + 1u, bits.y);
    }
}
