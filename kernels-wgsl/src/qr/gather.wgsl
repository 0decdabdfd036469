// Adds up the chunks' shares of each strip, in order, into the first. A workgroup takes 32 of a share's values.

#include "../dense/real.wgsl"

const LANES = THREADS / 32;

var<workgroup> lanes: array<real, THREADS>;

fn share(first: u32, chunk: u32) -> real {
    return select(ZERO, shares[first + min(chunk, args.chunks - 1u) * args.values], chunk < args.chunks);
}

@compute @workgroup_size(THREADS)
fn qr_gather(@builtin(workgroup_id) group: vec3u, @builtin(num_workgroups) groups: vec3u,
             @builtin(local_invocation_index) thread: u32) {
    let strip = folded_block(group, groups) / (args.values / 32u);
    if strip >= args.strips {
        return;
    }
    let first = args.shares / REAL_BYTES + strip * args.chunks * args.values + folded_block(group, groups) % (args.values / 32u) * 32u + thread % 32u;
    var sum = ZERO;
    for (var chunk = thread / 32u; chunk < args.chunks; chunk += 4u * LANES) {
        sum += (share(first, chunk) + share(first, chunk + LANES)) + (share(first, chunk + 2u * LANES) + share(first, chunk + 3u * LANES));
    }
    lanes[thread] = sum;
    barrier();  // the first share has been read
    if thread < 32u {
        for (var lane = 1u; lane < LANES; lane++) {
            sum += lanes[32u * lane + thread];
        }
        shares[first] = sum;
    }
}
