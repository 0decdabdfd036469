// The first half of measuring a tensor scale: a workgroup writes the largest magnitude of a row's finite spans.

#include "spans.wgsl"

@compute @workgroup_size(THREADS)
fn mxfp4_row_peaks(@builtin(workgroup_id) group: vec3u, @builtin(num_workgroups) groups: vec3u,
                   @builtin(local_invocation_index) thread: u32) {
    let row = folded_block(group, groups);
    if row >= args.rows {
        return;
    }
    let largest = peak_of(row * args.k_spans, args.k_spans, thread);
    if thread == 0u {
        peaks[args.peaks / 4u + row] = largest;
    }
}
