// T, by which up to COLUMNS reflectors act together as I - V T V^T.

#include "portable.wgsl"

// V^T V below the diagonal, tau on it, and above it T without the factor tau of each column.
var<workgroup> t_factor: array<array<real, COLUMNS + 1>, COLUMNS>;

// Writes a matrix's T to `t`, as [column][row] and padded with zeros to WIDTH. The whole workgroup must call this.
fn make_t(matrix: u32, thread: u32) {
    let j = thread % COLUMNS;
    for (var i = thread / COLUMNS; i < j; i += THREADS / COLUMNS) {
        t_factor[i][j] = ZERO;
    }
    for (var k = 0u; k < args.reflectors; k++) {
        workgroupBarrier();  // column k is finished
        if j > k && j < args.reflectors {
            let factor = -t_factor[k][k] * t_factor[j][k];
            for (var i = thread / COLUMNS; i <= k; i += THREADS / COLUMNS) {
                t_factor[i][j] += select(t_factor[i][k], ONE, i == k) * factor;
            }
        }
    }
    for (var at = thread; at < WIDTH * WIDTH; at += THREADS) {
        let row = at % WIDTH;
        let column = at / WIDTH;
        var value = ZERO;
        if row <= column && column < args.reflectors {
            value = select(t_factor[row][column], ONE, row == column) * t_factor[column][column];
        }
        t[args.t / REAL_BYTES + matrix * WIDTH * WIDTH + at] = value;
    }
}
