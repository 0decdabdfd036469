// Stores 16-bit values in `c`, which is atomic because two of them share a word. `at` counts from the binding's start.

fn store_16(at: u32, bits: u32) {
    atomicAnd(&c[at / 2u], ~(0xffffu << (at % 2u * 16u)));
    atomicOr(&c[at / 2u], bits << (at % 2u * 16u));
}

