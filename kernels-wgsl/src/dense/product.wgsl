// C = A B, or C -= A B, for any strides. An operand is seen as rows by K, so B is given transposed.
//
// A workgroup of 256 makes a tile of 64 x 64 over one split of K, 16 of that at a time. An invocation has 4 x 4 of it.

#include "real.wgsl"

const SIDE = 64u;
const DEPTH = 16u;

alias Four = vec4<real>;
alias Square = mat4x4<real>;

// [A, B][k][rows / 4]
var<workgroup> tiles: array<array<array<Four, SIDE / 4u>, DEPTH>, 2>;

// Which of four rows exist and are as stored, and what the others are.
struct Mask { is_stored: vec4<bool>, implied: Four }

fn mask(rows: vec4u, k: u32, all_rows: u32, end_k: u32, form: u32, unit: u32) -> Mask {
    let exists = (rows < vec4u(all_rows)) & vec4(k < end_k);
    let is_zero = (vec4(form == LOWER) & (vec4u(k) > rows)) | (vec4(form == UPPER) & (vec4u(k) < rows));
    let is_one = vec4(unit == 1u) & (vec4u(k) == rows);
    return Mask(exists & !is_zero & !is_one, select(Four(), Four(ONE), exists & is_one));
}

fn load_a(matrix: u32, rows: vec4u, k: u32, end_k: u32) -> Four {
    let first = args.a / REAL_BYTES + matrix * args.left_strides_matrix + min(k, args.k - 1u) * args.left_strides_column;
    let at = first + min(rows, vec4u(args.m - 1u)) * args.left_strides_row;
    let own = mask(rows, k, args.m, end_k, args.left_form, args.left_unit);
    return select(own.implied, Four(a[at.x], a[at.y], a[at.z], a[at.w]), own.is_stored);
}

fn load_b(matrix: u32, rows: vec4u, k: u32, end_k: u32) -> Four {
    let first = args.b / REAL_BYTES + matrix * args.right_strides_matrix + min(k, args.k - 1u) * args.right_strides_column;
    let at = first + min(rows, vec4u(args.n - 1u)) * args.right_strides_row;
    let own = mask(rows, k, args.n, end_k, args.right_form, args.right_unit);
    return select(own.implied, Four(b[at.x], b[at.y], b[at.z], b[at.w]), own.is_stored);
}

fn four_of_k(operand: u32, k: u32, quad: u32) -> Square {
    return Square(tiles[operand][k][quad], tiles[operand][k + 1u][quad], tiles[operand][k + 2u][quad], tiles[operand][k + 3u][quad]);
}

@compute @workgroup_size(256)
fn dense_product(@builtin(workgroup_id) group: vec3u, @builtin(num_workgroups) groups: vec3u,
                 @builtin(local_invocation_index) thread: u32) {
    let block = folded_block(group, groups);
    if block >= args.jobs {
        return;
    }
    let down = (args.m + SIDE - 1u) / SIDE;
    let count = down * ((args.n + SIDE - 1u) / SIDE);
    let first_row = block % count % down * SIDE;
    let first_column = block % count / down * SIDE;
    let split = block / count % args.splits;
    let matrix = block / count / args.splits;
    let end_k = min((split + 1u) * args.split_depth, args.k);
    let quad = thread % 16u;
    let other = thread / 16u;
    let spread = 4u * quad + vec4u(0u, 1u, 2u, 3u);

    var sums = Square();
    for (var k = split * args.split_depth; k < end_k; k += DEPTH) {
        tiles[0][other][quad] = load_a(matrix, first_row + spread, k + other, end_k);
        tiles[1][other][quad] = load_b(matrix, first_column + spread, k + other, end_k);
        workgroupBarrier();
        var step = Square();
        for (var inner = 0u; inner < DEPTH; inner += 4u) {
            step += four_of_k(0u, inner, quad) * transpose(four_of_k(1u, inner, other));
        }
        sums += step;
        workgroupBarrier();  // the tiles have been read
    }
    for (var entry = 0u; entry < 16u; entry++) {
        let row = first_row + 4u * quad + entry % 4u;
        let column = first_column + 4u * other + entry / 4u;
        if row < args.m && column < args.n {
            let first = args.c / REAL_BYTES + matrix * args.c_strides_matrix + split * args.split_stride;
            let at = first + row * args.c_strides_row + column * args.c_strides_column;
            let sum = sums[entry / 4u][entry % 4u];
            c[at] = select(ZERO, c[at], args.adds == 1u) + select(sum, -sum, args.negates == 1u);
        }
    }
}
