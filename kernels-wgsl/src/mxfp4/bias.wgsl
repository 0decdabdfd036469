// A dense multiplication's bias, which has C_TYPE.

#include "../common.wgsl"

// The bits of a `sum` in `column`, with the bias if there is one. Columns beyond the edge repeat the last.
fn with_bias(sum: u32, column: u32) -> u32 {
    if args.has_bias == 0u {
        return sum;
    }
    let at = args.bias / 2u + min(column, args.n - 1u);
    let more = widen_16(C_TYPE, bias[at / 2u] >> (at % 2u * 16u));
    let is_special = (vec2u(sum, more) & vec2u(INFINITY)) == vec2u(INFINITY);
    if any(is_special) {
        return select(select(more, sum, is_special.x), NAN, all(is_special) && sum != more);
    }
    return bitcast<u32>(bitcast<f32>(sum) + bitcast<f32>(more));
}
