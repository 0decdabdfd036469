// Gives each least-squares problem its status and its residuals; kernels-cuda/src/qr/verdict.cu explains the estimate.
// A workgroup has one problem.

#include "../dense/real.wgsl"

const PROBES = 4u;

var<workgroup> verdicts: array<u32, THREADS>;

// The most that any probe grew, from those whose norms start at `before` to the next.
fn growth(before: u32) -> real {
    var most = ZERO;
    for (var probe = before; probe < before + PROBES; probe++) {
        most = max(most, over(bitcast<real>(a_notes[probe + PROBES]), bitcast<real>(a_notes[probe])));
    }
    return most;
}

// The worst of all invocations' verdicts.
fn worst(own: u32, thread: u32) -> u32 {
    verdicts[thread] = own;
    workgroupBarrier();
    var verdict = own;
    for (var other = 0u; other < THREADS; other++) {
        verdict = max(verdict, verdicts[other]);
    }
    workgroupBarrier();  // they have been read
    return verdict;
}

fn verdict_on_a(matrix: u32, thread: u32) -> u32 {
    var verdict = u32(SOLVED);
    if args.n == 0u {
        return verdict;
    }
    let norms = args.a_notes / REAL_BYTES + matrix * args.a_notes_stride;
    let probes = norms + args.n;
    for (var j = thread; j < args.n; j += THREADS) {
        let diagonal = magnitude_bits(r[args.r / REAL_BYTES + matrix * args.r_strides_matrix + j * (args.r_strides_row + args.r_strides_column)]);
        let norm = magnitude_bits(a_notes[norms + j]);
        // WGSL does not promise Inf where a probe overflows, so a diagonal entry that could cause that is flagged here.
        let is_negligible = args.has_r == 1u && (diagonal == 0u || unit_exponent(diagonal) - unit_exponent(norm) > GUARDED.y);
        verdict = max(verdict, select(select(u32(SOLVED), ILL_CONDITIONED, is_negligible), NOT_FINITE, !is_finite(norm)));
    }
    if args.has_r == 0u {
        return verdict;
    }
    let overflowed = !is_finite(magnitude_bits(a_notes[probes + thread % (2u * PROBES)]));
    let largest = max(ONE, growth(probes + 2u * PROBES));
    let is_ill = growth(probes) * bitcast<real>(from_words(args.rcond_low, args.rcond_high)) * largest > ONE;
    return max(verdict, select(u32(SOLVED), ILL_CONDITIONED, overflowed || is_ill));
}

@compute @workgroup_size(THREADS)
fn qr_verdict(@builtin(workgroup_id) group: vec3u, @builtin(num_workgroups) groups: vec3u,
              @builtin(local_invocation_index) thread: u32) {
    let matrix = folded_block(group, groups);
    if matrix >= args.batch {
        return;
    }
    let of_a = worst(verdict_on_a(matrix, thread), thread);
    let b_peaks = args.b_notes / REAL_BYTES + matrix * 3u * args.sides;
    var factor = ONE;
    if args.has_ridge_root == 1u {
        factor = ridge_root[args.ridge_root / REAL_BYTES + matrix * args.ridge_root_stride];
    }
    var of_b = u32(SOLVED);
    var of_x = u32(SOLVED);
    for (var side = thread; side < args.sides; side += THREADS) {
        let peak = magnitude_bits(b_notes[b_peaks + side]);
        let exponent = -guard_exponent(peak);
        if !is_finite(peak) {
            of_b = NOT_FINITE;
        }
        if !is_finite(magnitude_bits(scale_stored(b_notes[b_peaks + args.sides + side], exponent))) {
            of_x = OVERFLOW;
        }
        var residual = scale_stored(bitcast<Stored>(bitcast<real>(b_notes[b_peaks + 2u * args.sides + side]) * factor), exponent);
        if of_a != SOLVED || !is_finite(peak) {
            residual = not_a_number();
            b_notes[b_peaks + side] = residual;
        }
        residuals[args.residuals / REAL_BYTES + matrix * args.sides + side] = residual;
    }
    of_b = worst(of_b, thread);
    of_x = worst(of_x, thread);
    if thread == 0u {
        status[args.status / 4u + matrix] = select(select(of_x, of_b, of_b != SOLVED), of_a, of_a != SOLVED);
    }
}
