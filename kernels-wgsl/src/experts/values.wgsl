// Arrays whose type is known only at run time.

#include "../common.wgsl"
#include "../mxfp4/halves.wgsl"

// Value `index` of an array that starts at byte `start` is in this word, and has these bits as an f32.
fn word_of(start: u32, kind: u32, index: u32) -> u32 {
    return select((start / 2u + index) / 2u, start / 4u + index, kind == u32(F32));
}

fn value_in(word: u32, start: u32, kind: u32, index: u32) -> u32 {
    return select(widen_16(i32(kind), word >> ((start / 2u + index) % 2u * 16u)), word, kind == u32(F32));
}

fn store_value(kind: u32, index: u32, bits: u32) {
    if kind == u32(F32) {
        atomicStore(&c[args.c / 4u + index], bits);
    } else {
        store_16(args.c / 2u + index, narrow_16(i32(kind), bits));
    }
}

fn is_finite(bits: u32) -> bool { return (bits & INFINITY) != INFINITY; }

