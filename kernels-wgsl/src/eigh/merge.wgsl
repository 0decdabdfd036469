// What the kernels of a merge share.

#include "common.wgsl"

const THREADS = 64u;
const CHUNK = 64u;

// The rows of one matrix that two solved halves have between them. The second may be short, or empty.
struct Node { matrix: u32, start: u32, size: u32, half: u32 }

fn node_of(matrix: u32, row: u32) -> Node {
    let start = row - row % args.level_width;
    let size = min(args.level_width, args.level_n - start);
    return Node(matrix, start, size, min(args.level_width / 2u, size));
}

// Where the node's part of a column starts, in each of the two tables.
fn reals_of(node: Node, column: u32) -> u32 {
    return args.reals / REAL_BYTES + node.matrix * args.level_reals_stride + column * args.level_n + node.start;
}

fn integers_of(node: Node, column: u32) -> u32 {
    return args.integers / 4u + node.matrix * args.level_integers_stride + column * args.level_n + node.start;
}
