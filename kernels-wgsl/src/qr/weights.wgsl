// T, by which up to COLUMNS reflectors act together as I - V T V^T.

// V^T V below the diagonal, tau on it, and above it T without the factor tau of each column.
var<workgroup> weights: array<array<real, COLUMNS + 1>, COLUMNS>;

// Writes a matrix's T to `t`, as [column][row] and padded with zeros to WIDTH. The whole workgroup must call this.
fn make_t(matrix: u32, thread: u32) {
    let j = thread % COLUMNS;
    for (var i = thread / COLUMNS; i < j; i += THREADS / COLUMNS) {
        weights[i][j] = ZERO;
    }
    for (var k = 0u; k < args.reflectors; k++) {
        workgroupBarrier();  // column k is finished
        if j > k && j < args.reflectors {
            let factor = -weights[k][k] * weights[j][k];
            for (var i = thread / COLUMNS; i <= k; i += THREADS / COLUMNS) {
                weights[i][j] += select(weights[i][k], ONE, i == k) * factor;
            }
        }
    }
    for (var at = thread; at < WIDTH * WIDTH; at += THREADS) {
        let row = at % WIDTH;
        let column = at / WIDTH;
        var value = ZERO;
        if row <= column && column < args.reflectors {
            value = select(weights[row][column], ONE, row == column) * weights[column][column];
        }
        t[args.t / REAL_BYTES + matrix * WIDTH * WIDTH + at] = value;
    }
}

