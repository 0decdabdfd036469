// The eigenvalues of a tridiagonal matrix, by bisection on Sturm counts. An invocation finds one.

#include "common.wgsl"

const THREADS = 64u;
const BEYOND_SPECTRUM = real(0x1p20);
#if DOUBLE
const LEAST_PIVOT = real(0x1p-800);
#else
const LEAST_PIVOT = real(0x1p-80);
#endif

fn count_up_to(diagonal: u32, x: real) -> u32 {
    var count = 0u;
    var pivot = ONE;
    for (var i = diagonal; i < diagonal + args.n; i++) {
        let beside = tridiagonal[i + args.n];
        pivot = rounded(tridiagonal[i] - x) - over(beside * beside, pivot);
        count += u32(pivot < LEAST_PIVOT);
        pivot = select(pivot, -LEAST_PIVOT, abs(pivot) < LEAST_PIVOT);
    }
    return count;
}

@compute @workgroup_size(THREADS)
fn eigh_bisect(@builtin(workgroup_id) group: vec3u, @builtin(num_workgroups) groups: vec3u,
               @builtin(local_invocation_index) thread: u32) {
    let index = folded_block(group, groups) * THREADS + thread;
    let matrix = index / args.n;
    if matrix >= args.batch {
        return;
    }
    let diagonal = args.tridiagonal / REAL_BYTES + matrix * 2u * args.n;
    var low = key_of(-BEYOND_SPECTRUM);
    var high = key_of(BEYOND_SPECTRUM);
    while high - low > Stored(1) {
        let middle = low + ((high - low) >> 1u);
        let is_above = count_up_to(diagonal, value_of(middle)) > index % args.n;
        low = select(middle, low, is_above);
        high = select(high, middle, is_above);
    }
    values[args.values / REAL_BYTES + index] = select(value_of(high), ZERO, abs(value_of(high)) <= LEAST_PIVOT + LEAST_PIVOT);
}
