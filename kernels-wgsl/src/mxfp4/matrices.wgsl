// Cooperative matrices and subgroup operations, each behind one small function. The tests have a twin of each.
// Subgroups have 32 invocations. A matrix is 16 x 16, and its place counts the elements of the array that it is in.

enable f16;
enable wgpu_cooperative_matrix;

alias Operand = coop_mat16x16<f16, B>;
alias Sums = coop_mat16x16<f32, C>;

// A number for this invocation, such that each subgroup has consecutive ones.
fn in_subgroup_order(index: u32, subgroup: u32, lane: u32) -> u32 { return subgroup % 4u * 32u + lane % 32u; }

fn meet_subgroup() { subgroupBarrier(); }

// The largest among four neighbouring invocations.
fn largest_of_four(x: vec2u) -> vec2u {
    let two = max(x, subgroupShuffleXor(x, 1u));
    return max(two, subgroupShuffleXor(two, 2u));
}

// A matrix in `widened`, whose columns are PITCH apart.
fn load_operand(at: u32) -> Operand { return coopLoad<coop_mat16x16<f16, B>>(&widened[at], PITCH); }

// Adds the product of a matrix in `widened`, whose rows are PITCH apart, and `operand`.
fn add_product(sums: Sums, at: u32, operand: Operand) -> Sums {
    return coopMultiplyAdd(coopLoadT<coop_mat16x16<f16, A>>(&widened[at], PITCH), operand, sums);
}

// Fills one row of `shares`, a column at a time.
fn store_sums(sums: Sums, row: u32) { coopStore(sums, &shares[row][0], 8u); }
