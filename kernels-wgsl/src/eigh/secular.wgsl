// The second stage of a merge: an invocation finds one root of 1 + sum of weight^2 / (pole - lambda).

#include "merge.wgsl"

const FITTED_STEPS = 10u;
const MOST_STEPS = FITTED_STEPS + 16u * REAL_BYTES;

// Over the poles behind x, and those ahead of it: the magnitudes of their terms, and their derivatives.
struct Sides { behind: Pair, ahead: Pair }

fn evaluate(node: Node, count: u32, origin: real, direction: real, x: real) -> Sides {
    let poles = reals_of(node, POLE);
    let weights = reals_of(node, WEIGHT);
    var sides = Sides();
    for (var first = 0u; first < count; first += CHUNK) {
        var chunk = Sides();
        for (var j = first; j < min(first + CHUNK, count); j++) {
            let away = direction * rounded(reals[poles + j] - origin) - x;
            let weight = reals[weights + j];
            let ratio = over(weight, away);
            let term = Pair(abs(weight * ratio), ratio * ratio);
            chunk.behind += select(Pair(), term, away < ZERO);
            chunk.ahead += select(term, Pair(), away < ZERO);
        }
        sides = Sides(sides.behind + chunk.behind, sides.ahead + chunk.ahead);
    }
    return sides;
}

fn fitted_root(sides: Sides, value: real, x: real, gap: real) -> real {
    let behind = sides.behind.y * x;
    let ahead = sides.ahead.y * (gap - x);
    let near = behind * x;
    let far = ahead * (gap - x);
    let c_gap = rounded((value + behind - ahead) * gap);
    let middle = c_gap + near + far;
    let skew = c_gap - near + far;
    let spread = root(skew * skew + real(4) * near * far);
    if middle > ZERO {
        return gap * over(near + near, middle + spread);
    }
    return gap * over(middle - spread, c_gap + c_gap);
}

@compute @workgroup_size(THREADS)
fn eigh_secular(@builtin(workgroup_id) group: vec3u, @builtin(num_workgroups) groups: vec3u,
                @builtin(local_invocation_index) thread: u32) {
    let index = folded_block(group, groups) * THREADS + thread;
    let node = node_of(index / args.level_n, index % args.level_n);
    if node.matrix >= args.level_batch {
        return;
    }
    let slot = index % args.level_n - node.start;
    let count = integers[integers_of(node, POLE_COUNT)];
    let poles = reals_of(node, POLE);
    var origin = reals[poles + slot];
    var direction = ONE;
    var x = ZERO;
    if slot < count {
        let joint = tridiagonal[args.tridiagonal / REAL_BYTES + (2u * node.matrix + 1u) * args.level_n + node.start + node.half];
        let total = real(3) * abs(joint);
        let next = min(slot + 1u, count - 1u);
        let gap = select(total + total, rounded(reals[poles + next] - origin), next > slot);
        x = gap * real(0.5);
        var sides = evaluate(node, count, origin, direction, x);
        var weight = reals[reals_of(node, WEIGHT) + slot];
        if next > slot && ONE + sides.ahead.x < sides.behind.x {
            origin = reals[poles + next];
            weight = reals[reals_of(node, WEIGHT) + next];
            direction = -ONE;
            sides = Sides(sides.ahead, sides.behind);
        }
        var low = over(weight * weight, real(2) + real(4) * over(total, gap));
        var high = x;
        for (var steps = 0u; steps < MOST_STEPS; steps++) {
            let value = direction + (sides.ahead.x - sides.behind.x);
            low = select(low, x, value < ZERO);
            high = select(x, high, value < ZERO);
            let fitted = fitted_root(sides, value, x, gap);
            let is_inside = fitted > low && fitted < high;
            if abs(value) <= real(4) * EPSILON * (ONE + sides.ahead.x + sides.behind.x) || high - low <= real(4) * EPSILON * high {
                x = select(x, fitted, is_inside);
                break;
            }
            x = select(rounded(root(low)) * rounded(root(high)), fitted, is_inside && (steps < FITTED_STEPS || steps % 2u == 1u));
            sides = evaluate(node, count, origin, direction, x);
        }
    }
    reals[reals_of(node, ORIGIN) + slot] = origin;
    reals[reals_of(node, OFFSET) + slot] = direction * x;
    reals[reals_of(node, EIGENVALUE) + slot] = origin + direction * x;
}
