// Sorts rows by their experts, and cuts each expert's into groups. It is one workgroup.
//
// Within an expert the order may differ from run to run, which changes no result. kernels-cuda/src/experts/groups.cuh
// describes the groups and the order.

#include "ids.wgsl"
#include "values.wgsl"

// For each expert, and then for their end.
var<workgroup> next_row: array<atomic<u32>, MOST_EXPERTS + 1>;
var<workgroup> first_group: array<u32, MOST_EXPERTS + 1>;

fn set_group(group: u32, expert: u32, first: u32, count: u32) {
    let at = args.groups / 4u + 4u * group;
    groups[at] = expert;
    groups[at + 1u] = first;
    groups[at + 2u] = count;
}

@compute @workgroup_size(256)
fn experts_route(@builtin(local_invocation_index) thread: u32) {
    for (var e = thread; e < args.experts; e += 256u) {
        let is_counted = args.kind == COUNTS && routing[args.routing / 4u + args.index_words * (e + 1u) - 1u] < SIGN;
        atomicStore(&next_row[e], select(select(0u, expert_of(e), is_counted), args.rows, args.kind == SINGLE));
    }
    workgroupBarrier();
    for (var row = thread; args.kind == IDS && row < args.rows; row += 256u) {
        if expert_of(row) < args.experts {
            atomicAdd(&next_row[expert_of(row)], 1u);
        }
    }
    workgroupBarrier();
    var rows = 0u;
    var group_count = 0u;
    var taken = args.earlier_rows;
    for (var e = 0u; thread == 0u && e <= args.experts; e++) {
        let counted = atomicExchange(&next_row[e], rows);
        let earlier = min(counted, taken);
        let count = min(counted - earlier, args.rows - rows);
        taken -= earlier;
        first_group[e] = group_count;
        rows += count;
        group_count += (count + args.group_rows - 1u) / args.group_rows;
    }
    workgroupBarrier();
    for (var e = thread; e < args.experts; e += 256u) {
        for (var group = first_group[e]; group < first_group[e + 1u]; group++) {
            let first = atomicLoad(&next_row[e]) + (group - first_group[e]) * args.group_rows;
            set_group(group, e, first, min(args.group_rows, atomicLoad(&next_row[e + 1u]) - first));
        }
    }
    for (var group = first_group[args.experts] + thread; group < args.group_count; group += 256u) {
        set_group(group, ~0u, 0u, 0u);
    }
    for (var at = atomicLoad(&next_row[args.experts]) * args.c_halves + thread; at < args.rows * args.c_halves; at += 256u) {
        store_value(u32(BF16), at, 0u);
    }
    workgroupBarrier();  // the starts have been read
    let order = args.groups / 4u + 4u * args.group_count;
    for (var row = thread; row < args.rows; row += 256u) {
        if args.kind != IDS {
            groups[order + row] = row;
        } else if expert_of(row) < args.experts {
            groups[order + atomicAdd(&next_row[expert_of(row)], 1u)] = row;
        }
    }
}
