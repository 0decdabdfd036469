// The 2-norm, or the largest magnitude, of each chunk of each column. Nothing overflows unless the result does, and a
// chunk with NaN or Inf gives NaN.
//
// A chunk has 2^lane_bits invocations, which lie side by side if the columns are contiguous and apart if the rows are.

#include "real.wgsl"

const THREADS = 256u;

struct Combined { sum: real, peak: u32 }

var<workgroup> parts: array<Combined, THREADS>;

// Over a chunk's invocations, of which this is number `lane`, and which lie `gap` apart.
fn combine(own: Combined, thread: u32, lane: u32, gap: u32) -> Combined {
    parts[thread] = own;
    for (var half = (1u << args.lane_bits) / 2u; half > 0u; half /= 2u) {
        workgroupBarrier();
        if lane < half {
            let other = parts[thread + half * gap];
            parts[thread] = Combined(parts[thread].sum + other.sum, max(parts[thread].peak, other.peak));
        }
    }
    workgroupBarrier();
    let combined = parts[thread - lane * gap];
    workgroupBarrier();  // it has been read
    return combined;
}

@compute @workgroup_size(THREADS)
fn dense_norm(@builtin(workgroup_id) group: vec3u, @builtin(num_workgroups) groups: vec3u,
              @builtin(local_invocation_index) thread: u32) {
    let count = 1u << args.lane_bits;
    let together = THREADS / count;
    let by_rows = args.by_rows == 1u;
    let lane = select(thread % count, thread / together, by_rows);
    let gap = select(1u, together, by_rows);
    let index = folded_block(group, groups) * together + select(thread / count, thread % together, by_rows);
    let column = index % args.columns;
    let chunk = index / args.columns % args.chunks;
    let matrix = index / args.columns / args.chunks;
    let first = chunk * args.chunk_rows;
    let height = select(args.rows, min(column + 1u, args.rows), args.upper == 1u);
    let end = select(0u, min(first + args.chunk_rows, height), matrix < args.batch);
    let start = args.x / REAL_BYTES + matrix * args.x_strides_matrix + column * args.x_strides_column;

    var peak = 0u;
    for (var i = first + lane; i < end; i += count) {
        peak = max(peak, magnitude_bits(x[start + i * args.x_strides_row]));
    }
    peak = combine(Combined(ZERO, peak), thread, lane, gap).peak;
    var result = from_words(0u, peak);
    if args.peak_only == 0u {
        let exponent = unit_exponent(peak);
        var squares = ZERO;
        for (var i = first + lane; i < end; i += count) {
            let value = bitcast<real>(scale_stored(x[start + i * args.x_strides_row], exponent));
            squares += value * value;
        }
        result = scale_stored(bitcast<Stored>(root(combine(Combined(squares, 0u), thread, lane, gap).sum)), -exponent);
    }
    if lane == 0u && matrix < args.batch {
        let place = matrix * args.to_strides_matrix + chunk * args.to_strides_row + column * args.to_strides_column;
        to[args.to / REAL_BYTES + place] = select(not_a_number(), result, is_finite(peak));
    }
}
