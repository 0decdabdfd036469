// What the kernels for experts share; kernels-cuda/src/experts/routes.cuh describes the groups and the order.
// Each has its output in `c`, which is atomic because two 16-bit values share a word.

const NO_TYPE = 3u;

// Value `index` of an array that starts at byte `start` is in this word, and has these bits as an f32.
fn word_of(start: u32, kind: u32, index: u32) -> u32 {
    return select((start / 2u + index) / 2u, start / 4u + index, kind == u32(F32));
}

fn value_in(word: u32, start: u32, kind: u32, index: u32) -> u32 {
    return select(widen_16(i32(kind), word >> ((start / 2u + index) % 2u * 16u)), word, kind == u32(F32));
}

fn store_value(kind: u32, index: u32, bits: u32) {
    let at = word_of(args.c, kind, index);
    if kind == u32(F32) {
        atomicStore(&c[at], bits);
        return;
    }
    let shift = (args.c / 2u + index) % 2u * 16u;
    atomicAnd(&c[at], ~(0xffffu << shift));
    atomicOr(&c[at], narrow_16(i32(kind), bits) << shift);
}

fn is_finite(bits: u32) -> bool { return (bits & INFINITY) != INFINITY; }

