// Reads spans of `values`, whose type is VALUE_TYPE.

#include "encoding.wgsl"

fn value(index: u32) -> u32 {
    if VALUE_TYPE == F32 {
        return values[args.values / 4u + index];
    }
    return widen_16(VALUE_TYPE, values[args.values / 4u + index / 2u] >> (index % 2u * 16u));
}

fn largest_of(span: u32) -> u32 {
    var largest = 0u;
    for (var k = 0u; k < SPAN_ELEMENTS; k++) {
        largest = max(largest, value(SPAN_ELEMENTS * span + k) & ~SIGN);
    }
    return largest;
}

var<workgroup> peak: atomic<u32>;

// The largest magnitude in those of so many spans that are finite. The whole workgroup must call this, once.
fn peak_of(first: u32, count: u32, thread: u32) -> u32 {
    if thread == 0u {
        atomicStore(&peak, 0u);
    }
    workgroupBarrier();
    var own = 0u;
    for (var at = thread; at < count; at += THREADS) {
        let largest = largest_of(first + at);
        own = max(own, select(0u, largest, largest < INFINITY));
    }
    atomicMax(&peak, own);
    workgroupBarrier();
    return atomicLoad(&peak);
}
