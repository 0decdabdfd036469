// The second stage of a merge: a thread finds one root of 1 + sum of weight^2 / (pole - lambda).
//
// A root is kept as its nearer pole, the origin, and an offset, so that its distance from every pole is accurate. Seen
// from the origin towards the root, that is an x between 0 and half the gap to the next pole, where the function rises
// through zero. Each step fits one pole on either side (the "middle way" of Li, 1994). If that leaves the bracket, and
// on every other step once it has had its chance, the bracket's logarithm is halved instead, so the search must end.

#include "arguments/secular.cuh"
#include "merge.cuh"
#include "reciprocals.cuh"

constexpr int FITTED_STEPS = 10, MOST_STEPS = FITTED_STEPS + 2 * KEY_BITS;

// Over the poles behind x, or those ahead of it: the magnitudes of their terms, and their derivatives.
struct Side {
    real sum = 0, slope = 0;
};

struct Sides {
    Side behind, ahead;
};

DEVICE Sides evaluate(const real* poles, const real* weights, int count, real origin, real direction, real x) {
    Sides all;
    for (int first = 0; first < count; first += CHUNK) {
        Sides chunk;
        const int end = min(first + CHUNK, count);
#pragma unroll 8
        for (int j = first; j < end; ++j) {
            const real distance = fused(direction, poles[j] - origin, -x), ratio = weights[j] * reciprocal(distance);
            if (distance < 0) {
                chunk.behind = {fused(-weights[j], ratio, chunk.behind.sum), fused(ratio, ratio, chunk.behind.slope)};
            } else {
                chunk.ahead = {fused(weights[j], ratio, chunk.ahead.sum), fused(ratio, ratio, chunk.ahead.slope)};
            }
        }
        all.behind = {all.behind.sum + chunk.behind.sum, all.behind.slope + chunk.behind.slope};
        all.ahead = {all.ahead.sum + chunk.ahead.sum, all.ahead.slope + chunk.ahead.slope};
    }
    return all;
}

// The root of c - near / y + far / (gap - y), which has the function's `value` and its slopes at y = x.
DEVICE real fitted_root(const Sides& sides, real value, real x, real gap) {
    const real behind = sides.behind.slope * x, ahead = sides.ahead.slope * (gap - x);
    const real near = behind * x, far = ahead * (gap - x), c_gap = (value + behind - ahead) * gap;
    const real middle = c_gap + near + far, skew = c_gap - near + far, spread = root(fused(skew, skew, 4 * near * far));
    return gap * (middle > 0 ? 2 * near / (middle + spread) : (middle - spread) / (2 * c_gap));
}

extern "C" __global__ void __launch_bounds__(THREADS) eigh_secular(const Arguments args) {
    const Place place(args.level);
    if (place.matrix >= args.level.batch) return;
    const Node node(args, place.matrix, place.row);
    const int slot = place.row - node.start, count = node.poles();
    const real *const poles = node[POLE], *const weights = node[WEIGHT];
    real origin = poles[slot], direction = 1, x = 0;
    if (slot < count) {
        // The squared weights sum to 2 rho. The last root lies within that of its pole, and has none ahead.
        const real total =
            3 * absolute(args.tridiagonal.get()[(2 * node.matrix + 1) * node.n + node.start + node.half]);
        const real gap = slot + 1 < count ? poles[slot + 1] - origin : 2 * total;
        x = gap / 2;
        Sides sides = evaluate(poles, weights, count, origin, direction, x);
        real weight = weights[slot];
        if (slot + 1 < count && 1 + sides.ahead.sum < sides.behind.sum) {
            origin = poles[slot + 1];
            weight = weights[slot + 1];
            direction = -1;
            sides = {sides.ahead, sides.behind};
        }
        real low = weight * weight / (2 + 4 * total / gap), high = x;
        for (int step = 0; step < MOST_STEPS; ++step) {
            const real value = direction + (sides.ahead.sum - sides.behind.sum);
            low = value < 0 ? x : low;
            high = value < 0 ? high : x;
            const real fitted = fitted_root(sides, value, x, gap);
            const bool is_inside = fitted > low && fitted < high;
            if (absolute(value) <= 4 * EPSILON * (1 + sides.ahead.sum + sides.behind.sum) ||
                high - low <= 4 * EPSILON * high) {
                x = is_inside ? fitted : x;
                break;
            }
            x = is_inside && (step < FITTED_STEPS || step % 2 == 1) ? fitted : root(low) * root(high);
            sides = evaluate(poles, weights, count, origin, direction, x);
        }
    }
    node[ORIGIN][slot] = origin;
    node[OFFSET][slot] = direction * x;
    node[EIGENVALUE][slot] = origin + direction * x;
}
