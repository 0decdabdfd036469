// The image: the groups' rows exactly as pipelined.cu wants them in shared memory.
//
// It is [group][plane][row of the group][128 bytes], swizzled as `swizzled_operand` says. A plane has two blocks of
// K, which are eight words of codes. Its 16-byte piece 4h + p holds pair p of words h, 2 + h, 4 + h and 6 + h.

DEVICE u32 planes_of(i64 blocks) { return (blocks + 1) / 2; }

// Where a plane of a group starts, in pieces.
DEVICE u64 plane_start(const Group& group, u32 plane, u32 planes) {
    return 8 * (u64(group.first) * planes + u64(plane) * group.count);
}

DEVICE u32 piece_in_plane(u32 place, u32 piece) { return 8 * place + (piece ^ place) % 8; }
