// The rank of a pivoted R, by the estimate that kernels-cuda/src/qr/rank.cu explains. A workgroup has one matrix, and keeps
// the two vectors.

#include "../dense/real.wgsl"

const THREADS = 64u;

// The next vector is the last times `kept`, followed by `added`.
struct Extension { sigma: real, kept: real, added: real }

var<workgroup> sums: array<Pair, THREADS>;

// By an extreme singular value of [sigma alpha; 0 gamma], which is not all zeros.
fn extend(sigma: real, alpha: real, gamma: real, largest: bool) -> Extension {
    let size = max(sigma, max(abs(alpha), abs(gamma)));
    let s = sigma / size;
    let a = alpha / size;
    let g = gamma / size;
    let half_gap = (s * s + a * a - g * g) / real(2);
    let radius = root(half_gap * half_gap + a * g * a * g);
    let most = root(g * g + half_gap + radius);
    let first = select(select(a * g, half_gap + radius, half_gap >= ZERO), ONE, radius == ZERO);
    let second = select(radius - half_gap, a * g, half_gap >= ZERO);
    let size_of_both = root(first * first + second * second);
    if largest {
        return Extension(most * size, first / size_of_both, second / size_of_both);
    }
    return Extension(sigma * abs(g) / most, -second / size_of_both, first / size_of_both);
}

fn entry(first: u32, i: u32, j: u32) -> real {
    let stored = r[first + i * args.r_strides_row + j * args.r_strides_column];
    let usable = select(Stored(), stored, is_finite(magnitude_bits(stored)));
    return bitcast<real>(scale_stored(usable, unit_exponent(magnitude_bits(r[first]))));
}

@compute @workgroup_size(THREADS)
fn qr_rank(@builtin(workgroup_id) group: vec3u, @builtin(num_workgroups) groups: vec3u,
           @builtin(local_invocation_index) thread: u32) {
    let matrix = folded_block(group, groups);
    if matrix >= args.batch {
        return;
    }
    let first = args.r / REAL_BYTES + matrix * args.r_strides_matrix;
    let vectors = args.marks / REAL_BYTES + 2u * matrix * args.order;  // [least, largest]
    var least = Extension(abs(entry(first, 0u, 0u)), ZERO, ONE);
    var largest = least;
    var found = u32(least.sigma > ZERO);
    // It goes on to the end, since a barrier may not depend on what was read.
    for (var j = 1u; j < args.order; j++) {
        var sum = Pair();
        for (var i = thread; i < j && found == j; i += THREADS) {
            let last = Pair(bitcast<real>(marks[vectors + i]), bitcast<real>(marks[vectors + args.order + i]));
            let own = select(last * Pair(least.kept, largest.kept), Pair(least.added, largest.added), i == j - 1u);
            marks[vectors + i] = bitcast<Stored>(own.x);
            marks[vectors + args.order + i] = bitcast<Stored>(own.y);
            sum += own * entry(first, i, j);
        }
        workgroupBarrier();  // the last sums have been read
        sums[thread] = sum;
        workgroupBarrier();
        if found == j {
            var alpha = Pair();
            for (var other = 0u; other < THREADS; other += 4u) {
                alpha += (sums[other] + sums[other + 1u]) + (sums[other + 2u] + sums[other + 3u]);
            }
            least = extend(least.sigma, alpha.x, entry(first, j, j), false);
            largest = extend(largest.sigma, alpha.y, entry(first, j, j), true);
            found += u32(least.sigma > largest.sigma * bitcast<real>(from_words(args.rcond_low, args.rcond_high)));
        }
    }
    found -= found & args.paired;
    for (var i = thread; i < args.order; i += THREADS) {
        marks[vectors + i] = select(not_a_number(), bitcast<Stored>(ONE), i < found);
        marks[vectors + args.order + i] = select(bitcast<Stored>(ONE), not_a_number(), i < found);
    }
    if thread == 0u {
        rank[args.rank / 4u + matrix] = found >> args.paired;
    }
}
