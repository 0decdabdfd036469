// Adds up the partial products of a split-K dispatch, in order. An entry has 2^lane_bits invocations, which lie apart.

#include "real.wgsl"

const THREADS = 256u;

var<workgroup> sums: array<real, THREADS>;

@compute @workgroup_size(THREADS)
fn dense_reduce(@builtin(workgroup_id) group: vec3u, @builtin(num_workgroups) groups: vec3u,
                @builtin(local_invocation_index) thread: u32) {
    let lanes = 1u << args.lane_bits;
    let together = THREADS / lanes;
    let entries = args.m * args.n;
    let index = folded_block(group, groups) * together + thread % together;
    let matrix = index / entries;
    let entry = index % entries;
    var sum = ZERO;
    for (var split = thread / together; matrix < args.batch && split < args.splits; split += lanes) {
        sum += partials[args.partials / REAL_BYTES + (matrix * args.splits + split) * entries + entry];
    }
    sums[thread] = sum;
    workgroupBarrier();
    if thread >= together || matrix >= args.batch {
        return;
    }
    for (var other = 1u; other < lanes; other++) {
        sum += sums[thread + other * together];
    }
    let at = args.c / REAL_BYTES + matrix * args.c_strides_matrix + entry % args.m * args.c_strides_row + entry / args.m * args.c_strides_column;
    c[at] = select(ZERO, c[at], args.adds == 1u) + select(sum, -sum, args.negates == 1u);
}
