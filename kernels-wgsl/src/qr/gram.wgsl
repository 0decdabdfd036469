// Makes the T of finished reflectors, from V^T V and tau.

#include "slices.wgsl"
#include "t_factor.wgsl"

const COLUMNS = 32;

fn product() -> Tile {
    var sum = Tile();
    let own = &v[group / 2u % 4u];
    let first = group % 2u * 4u;
    for (var k = 0u; k < 8u; k++) {
        sum = add_product(sum, v_transposed(k), Tile(own[first][k], own[first + 1u][k], own[first + 2u][k], own[first + 3u][k]));
    }
    return sum;
}

fn keep(j: u32, products: Four) {
    for (var e = 0u; e < 4u && j < args.reflectors; e++) {
        let i = quad + 8u * e;
        if i < j {
            t_factor[j][i] = products[e];
        } else if i == j {
            t_factor[j][j] = tau[args.tau / REAL_BYTES + at.matrix * args.tau_stride + args.grid_top + j];
        }
    }
}

@compute @workgroup_size(THREADS)
fn qr_gram(@builtin(workgroup_id) id: vec3u, @builtin(num_workgroups) groups: vec3u,
           @builtin(local_invocation_index) thread: u32) {
    let block = folded_block(id, groups);
    let own = place(block);
    take_place(block, thread);
    if block >= args.grid_blocks || (args.stages == FINISH && own.chunk > 0u) {
        return;
    }
    let live = 4u * group < args.reflectors;
    var gram = Tile();
    if args.stages != FINISH {
        fetch_v(at.first_row);
        for (var start = own.first_row; start < own.end_row; start += SLICE) {
            stage_v(start);
            workgroupBarrier();
            fetch_v(start + SLICE);
            if live {
                gram += product();
            }
            workgroupBarrier();  // the slice has been read
        }
    } else if live {
        gram = gather();
    }
    if args.stages != PROJECT {
        keep(4u * group, gram[0]);
        keep(4u * group + 1u, gram[1]);
        keep(4u * group + 2u, gram[2]);
        keep(4u * group + 3u, gram[3]);
        make_t(at.matrix, thread);
    } else if live {
        leave(gram);
    }
}
