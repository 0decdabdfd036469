// Scales each column by a power of two, so that no sum of squares overflows, and undoes that in R.
// The scaling is exact and changes neither v nor tau. A may be H itself.
//
// A column that holds NaN or Inf is factored as zeros, and its part of R is then set to NaN.
// A workgroup has 32 columns. Invocation i has column i / 8, and every eighth row from i % 8, four at a time.

#include "portable.wgsl"

const LANES = 8u;
const SPREAD = vec4u(0u, 8u, 16u, 24u);

var<workgroup> lanes: array<u32, THREADS>;

// Rows beyond the `end` repeat the last one.
fn from_a(first: u32, row: u32, end: u32) -> vec4<Stored> {
    let index = first + min(row + SPREAD, vec4u(end - 1u)) * args.a_strides_row;
    return vec4(a[index.x], a[index.y], a[index.z], a[index.w]);
}

fn from_h(first: u32, row: u32, end: u32) -> vec4<Stored> {
    let index = first + min(row + SPREAD, vec4u(end - 1u)) * args.grid_strides_row;
    return vec4(h[index.x], h[index.y], h[index.z], h[index.w]);
}

@compute @workgroup_size(THREADS)
fn qr_scale(@builtin(workgroup_id) group: vec3u, @builtin(num_workgroups) groups: vec3u,
            @builtin(local_invocation_index) thread: u32) {
    let block = folded_block(group, groups);
    if block >= args.grid_blocks {
        return;
    }
    let at = place(block);
    let lane = thread % LANES;
    let column = at.strip * WIDTH + thread / LANES;
    let live = column < args.grid_n;
    let source = args.a / REAL_BYTES + at.matrix * args.a_strides_matrix + column * args.a_strides_column;
    let first_peak = args.peaks / 4u + at.matrix * args.grid_chunks * args.grid_n + column;

    var peak = 0u;
    if live && args.stage == MEASURE {
        for (var row = at.first_row + lane; row < at.end_row; row += 4u * LANES) {
            let x = from_a(source, row, at.end_row);
            peak = max(peak, max(max(magnitude_bits(x.x), magnitude_bits(x.y)), max(magnitude_bits(x.z), magnitude_bits(x.w))));
        }
    } else if live {
        for (var chunk = lane; chunk < args.grid_chunks; chunk += LANES) {
            peak = max(peak, peaks[first_peak + chunk * args.grid_n]);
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

    if args.stage == MEASURE {
        if lane == 0u {
            peaks[first_peak + at.chunk * args.grid_n] = peak;
        }
        return;
    }
    let loads = args.stage == LOAD;
    let exponent = select(-1, 1, loads) * unit_exponent(peak);
    let instead = select(not_a_number(), Stored(), loads);
    let first = entry(at.matrix, 0u, column);
    let end = select(min(at.end_row, column + 1u), at.end_row, loads);
    for (var row = at.first_row + lane; row < end; row += 4u * LANES) {
        var x: vec4<Stored>;
        if loads {
            x = from_a(source, row, end);
        } else {
            x = from_h(first, row, end);
        }
        for (var e = 0u; e < 4u; e++) {
            if row + e * LANES < end {
                h[first + (row + e * LANES) * args.grid_strides_row] = select(instead, scale_stored(x[e], exponent), is_finite(peak));
            }
        }
    }
}
