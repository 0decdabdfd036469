// Zeroes the mailboxes of strip_team.cuh. A thread has a letter.

#include "arguments/clear_mail.cuh"

extern "C" __global__ void qr_clear_mail(const Arguments args) {
    launch_dependents();
    const i64 at = folded_block() * blockDim.x + threadIdx.x;
    if (at < args.letters) args.mail.get()[at] = make_uint4(0, 0, 0, 0);
}
