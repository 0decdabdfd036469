// Solves a triangular system of up to 256 rows in place, by substitution, for 8 right-hand sides to a workgroup.
//
// An upper triangle is taken from its last row, which makes it a lower one. The sides stay in workgroup memory, and the
// rows go in steps of 32. In each, 32 invocations solve one side by the diagonal block, and then each invocation
// updates all sides of one later row.

#include "real.wgsl"

const THREADS = 256u;
const STEP = 32u;
const SIDES = 8u;

var<workgroup> held: array<array<real, SIDES + 1u>, THREADS>;
var<workgroup> diagonal: array<array<real, STEP + 1u>, STEP>;

fn line(i: u32) -> u32 { return select(i, args.n - 1u - i, args.upper == 1u); }

fn entry(matrix: u32, i: u32, j: u32) -> real {
    return a[args.a / REAL_BYTES + matrix * args.a_strides_matrix + line(i) * args.a_strides_row + line(j) * args.a_strides_column];
}

// Both are first scaled alike, since WGSL's division has less range than its type.
fn quotient(value: real, divisor: real) -> real {
    let exponent = guard_exponent(bits_of(divisor));
    return over(scaled(value, exponent), scaled(divisor, exponent));
}

@compute @workgroup_size(THREADS)
fn dense_solve(@builtin(workgroup_id) group: vec3u, @builtin(num_workgroups) groups: vec3u,
               @builtin(local_invocation_index) thread: u32) {
    let block = folded_block(group, groups);
    if block >= args.blocks {
        return;
    }
    let per_matrix = (args.sides + SIDES - 1u) / SIDES;
    let matrix = block / per_matrix;
    let first_side = block % per_matrix * SIDES;
    let sides = min(args.sides - first_side, SIDES);
    let lane = thread % STEP;
    let side = thread / STEP;
    let first = args.x / REAL_BYTES + matrix * args.x_strides_matrix + line(thread) * args.x_strides_row + first_side * args.x_strides_column;

    for (var s = 0u; s < SIDES; s++) {
        held[thread][s] = ZERO;
        if thread < args.n && s < sides {
            held[thread][s] = x[first + s * args.x_strides_column];
        }
    }
    for (var top = 0u; top < args.n; top += STEP) {
        let count = min(args.n - top, STEP);
        for (var j = side; j < STEP; j += SIDES) {
            diagonal[j][lane] = ONE;
            if lane < count && (j < lane || (j == lane && args.unit == 0u)) {
                diagonal[j][lane] = entry(matrix, top + lane, top + j);
            }
        }
        workgroupBarrier();
        // A row keeps its right-hand side until the step ends, so one barrier serves each unknown.
        for (var j = 0u; j < count; j++) {
            if lane > j {
                held[top + lane][side] -= quotient(held[top + j][side], diagonal[j][j]) * diagonal[j][lane];
            }
            workgroupBarrier();
        }
        held[top + lane][side] = quotient(held[top + lane][side], diagonal[lane][lane]);
        workgroupBarrier();
        let row = top + STEP + thread;
        for (var s = 0u; s < sides && row < args.n; s++) {
            var sum = ZERO;
            for (var j = 0u; j < STEP; j++) {
                sum += entry(matrix, row, top + j) * held[top + j][s];
            }
            held[row][s] -= sum;
        }
    }
    for (var s = 0u; s < sides && thread < args.n; s++) {
        x[first + s * args.x_strides_column] = held[thread][s];
    }
}
