// Scales each column by a power of two, so that no sum of squares overflows, and undoes that in R.
// The scaling is exact and changes neither v nor tau. A may be H itself.
//
// A column that holds NaN or Inf is factored as zeros, and its part of R is then set to NaN.

const MEASURE = 0u;
const LOAD = 1u;

struct Arguments {
    a: u32, h: u32, peaks: u32,
    m: u32, n: u32, matrix_stride: u32, row_stride: u32, column_stride: u32,
    chunk_rows: u32, first_chunk: u32, chunks: u32, strips: u32, blocks: u32,
    a_matrix_stride: u32, a_row_stride: u32, a_column_stride: u32, stage: u32,
}

@group(0) @binding(0) var<uniform> args: Arguments;
@group(0) @binding(1) var<storage, read_write> a: array<Stored>;
@group(0) @binding(2) var<storage, read_write> h: array<Stored>;
// [matrix][chunk][column]: the magnitude bits of the largest entry.
@group(0) @binding(3) var<storage, read_write> peaks: array<u32>;

var<workgroup> lanes: array<u32, THREADS>;

@compute @workgroup_size(THREADS)
fn qr_scale(@builtin(workgroup_id) group: vec3u, @builtin(num_workgroups) groups: vec3u,
            @builtin(local_invocation_index) thread: u32) {
    let block = folded_block(group, groups);
    if block >= args.blocks {
        return;
    }
    let at = place(block);
    let lane = thread % LANES;
    let column = at.strip * WIDTH + thread / LANES;
    let live = column < args.n;
    let source = args.a / REAL_BYTES + at.matrix * args.a_matrix_stride + column * args.a_column_stride;
    let first_peak = args.peaks / 4u + at.matrix * args.chunks * args.n + column;

    var peak = 0u;
    if live && args.stage == MEASURE {
        for (var row = at.first_row + lane; row < at.end_row; row += LANES) {
            peak = max(peak, magnitude_bits(a[source + row * args.a_row_stride]));
        }
    } else if live {
        for (var chunk = lane; chunk < args.chunks; chunk += LANES) {
            peak = max(peak, peaks[first_peak + chunk * args.n]);
        }
    }
    lanes[thread] = peak;
    workgroupBarrier();
    if !live {
        return;
    }
    for (var other = 0u; other < LANES; other++) {
        peak = max(peak, lanes[thread - lane + other]);
    }

    let finite = is_finite(peak);
    let exponent = unit_exponent(peak);
    if args.stage == MEASURE {
        if lane == 0u {
            peaks[first_peak + at.chunk * args.n] = peak;
        }
    } else if args.stage == LOAD {
        for (var row = at.first_row + lane; row < at.end_row; row += LANES) {
            h[entry(at.matrix, row, column)] = select(Stored(), scale_stored(a[source + row * args.a_row_stride], exponent), finite);
        }
    } else {
        for (var row = at.first_row + lane; row < min(at.end_row, column + 1u); row += LANES) {
            let index = entry(at.matrix, row, column);
            h[index] = select(not_a_number(), scale_stored(h[index], -exponent), finite);
        }
    }
}
