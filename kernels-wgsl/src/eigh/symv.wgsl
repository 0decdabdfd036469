// A x and x^T A x, from one reading of the lower triangle of A. A workgroup takes one tile.

#include "exchange.wgsl"

const THREADS = 2u * TILE;
const DOWN = TILE / 4u;
const ACROSS = THREADS / DOWN;
const COLUMNS = TILE / ACROSS;

var<workgroup> row_parts: array<array<real, TILE>, ACROSS>;
var<workgroup> column_parts: array<array<real, DOWN + 1u>, TILE>;
var<workgroup> form_parts: array<array<real, ACROSS>, DOWN>;
var<workgroup> column_sums: array<real, TILE>;
var<workgroup> forms: array<real, ACROSS>;

fn entry_of_x(matrix: u32, row: u32) -> real {
    return select(ZERO, exchange[column_of(matrix, args.pivot) + row], row > args.pivot);
}

@compute @workgroup_size(THREADS)
fn eigh_symv(@builtin(workgroup_id) group: vec3u, @builtin(num_workgroups) groups: vec3u,
             @builtin(local_invocation_index) thread: u32) {
    let first_block = args.pivot / TILE;
    let side = args.layout_blocks - first_block;
    let tiles = side * (side + 1u) / 2u;
    let forwards = folded_block(group, groups);
    if forwards >= args.batch * tiles {
        return;
    }
    let block = select(forwards, args.batch * tiles - 1u - forwards, args.pivot % 2u == 1u);
    let matrix = block / tiles;
    let tile = block % tiles;
    let one = first_block + tile % side;
    let other = first_block + (tile % side + tile / side) % side;
    let block_row = max(one, other);
    let block_column = min(one, other);
    let down = thread % DOWN;
    let across = thread / DOWN;
    // An invocation's rows lie DOWN apart, so that neighbours load neighbouring entries.
    let own_rows = down + DOWN * vec4u(0u, 1u, 2u, 3u);
    let rows = block_row * TILE + own_rows;
    let x_down = Four(entry_of_x(matrix, rows.x), entry_of_x(matrix, rows.y), entry_of_x(matrix, rows.z), entry_of_x(matrix, rows.w));
    let first = args.work / REAL_BYTES + matrix * args.work_strides_matrix;

    var row_part = Four();
    var form = ZERO;
    for (var j = 0u; j < COLUMNS; j++) {
        let column = block_column * TILE + COLUMNS * across + j;
        // What does not count is read from the nearest place that does, so that no load waits for a branch.
        let nearest = clamp(column, args.pivot, args.n - 1u);
        let at = first + nearest * args.work_strides_column + clamp(rows, vec4u(nearest), vec4u(args.n - 1u));
        let counts = (rows < vec4u(args.n)) & (rows >= vec4u(column)) & vec4(column >= args.pivot);
        let entries = select(Four(), Four(work[at.x], work[at.y], work[at.z], work[at.w]), counts);
        let x_j = entry_of_x(matrix, column);
        let column_part = sum_of(select(Four(), entries * x_down, rows > vec4u(column)));
        row_part += entries * x_j;
        form += column_part * x_j;
        column_parts[COLUMNS * across + j][down] = column_part;
    }
    row_parts[across][own_rows.x] = row_part.x;
    row_parts[across][own_rows.y] = row_part.y;
    row_parts[across][own_rows.z] = row_part.z;
    row_parts[across][own_rows.w] = row_part.w;
    form_parts[down][across] = form + sum_of(row_part * x_down);
    workgroupBarrier();

    let own = thread % TILE;
    var sum = ZERO;
    if thread < TILE {
        for (var part = 0u; part < ACROSS; part++) {
            sum += row_parts[part][own];
        }
    } else {
        for (var part = 0u; part < DOWN; part++) {
            sum += column_parts[own][part];
        }
        column_sums[own] = sum;
    }
    if thread < ACROSS {
        form = ZERO;
        for (var part = 0u; part < DOWN; part++) {
            form += form_parts[part][thread];
        }
        forms[thread] = form;
    }
    workgroupBarrier();

    let is_on_diagonal = block_row == block_column;
    if thread < TILE {
        exchange[products_of(matrix, block_column) + block_row * TILE + own] = sum + select(ZERO, column_sums[own], is_on_diagonal);
    } else if !is_on_diagonal {
        exchange[products_of(matrix, block_row) + block_column * TILE + own] = sum;
    }
    if thread == 0u {
        form = ZERO;
        for (var part = 0u; part < ACROSS; part++) {
            form += forms[part];
        }
        exchange[forms_of(matrix) + tile] = form;
    }
}
