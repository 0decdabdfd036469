// A block's sums over K, for dense layers and experts alike. One of the three *_product.cuh must come first.
//
// A wave makes N_TILES x M_TILES tiles of 16 x 16, with the weights on the cores' row side, and a block has N_WAVES or
// K_WAVES waves.
//
// With few rows, the waves take the steps of K in turn, and share nothing until they add their sums. With many, they
// lie along N and need the same A. Each then loads and prepares a part of it for all, two steps ahead, and passes it on
// through LDS. No two waves need the same weights, so those always go straight to registers, one step ahead.
#pragma once

#include "reader.cuh"

static_assert(N_WAVES == 1 || K_WAVES == 1, "the waves lie along one axis");
static_assert(M_TILES % N_WAVES == 0, "the waves have equal parts of A");

constexpr int TILES = N_TILES * M_TILES, THREADS = WAVE * N_WAVES * K_WAVES;

// The tiles of A that a wave loads.
constexpr int OWN_TILES = M_TILES / N_WAVES;
using WaveReader = Reader<OWN_TILES>;

// A block's place among those that split K.
struct Split {
    i64 split, splits;
};

// The steps of K that a wave takes.
struct Steps {
    i64 first, stride, end;
};

DEVICE void add_directly(Floats (&sums)[TILES], const WaveReader& reader, Steps steps) {
    auto add = [&](const WaveReader::StepOfWeights& weights, const WaveReader::StepOfA& stored, bool live) INLINED {
        Activations a[OWN_TILES];
#pragma unroll
        for (int j = 0; j < OWN_TILES; ++j)
            a[j] = reader.prepare_a(stored.tiles[j], live);
#pragma unroll
        for (int i = 0; i < N_TILES; ++i) {
            const Weights w = weights_of(weights.tiles[i]);
#pragma unroll
            for (int j = 0; j < OWN_TILES; ++j)
                sums[i * M_TILES + j] = product(w, a[j], sums[i * M_TILES + j]);
        }
    };
    i64 step = steps.first;
    auto next_weights = reader.read_weights(reader.any_step(step));
    auto next_a = reader.read_a(reader.any_step(step));
    for (; step + steps.stride < steps.end; step += steps.stride) {
        const auto weights = next_weights;
        const auto a = next_a;
        const Step next = reader.any_step(step + steps.stride);
        next_weights = reader.read_weights(next);
        next_a = reader.read_a(next);
        add(weights, a, true);
    }
    const bool is_live = reader.any_step(step).is_live;
    add(reader.masked_weights(next_weights, is_live), next_a, is_live);
}

// Two stages swap roles. Each has registers of its own, since a copy from one to the other would wait for its loads.
// The steps run backwards, so that the one which K may end in is done with before the loop.
DEVICE void add_through_lds(Floats (&sums)[TILES], const WaveReader& reader, Steps steps) {
    const int lane = threadIdx.x % WAVE, first_own = wave_index() * OWN_TILES;
    auto* const shared = reinterpret_cast<SharedTile(*)[M_TILES]>(shared_memory());
    WaveReader::StepOfWeights weights[2];
    WaveReader::StepOfA a[2];

    auto publish = [&](int stage, bool live) INLINED {
#pragma unroll
        for (int j = 0; j < OWN_TILES; ++j)
            shared[stage][first_own + j].put(lane, reader.prepare_a(a[stage].tiles[j], live));
        __syncthreads();
    };
    auto multiply = [&](int stage) INLINED {
        Weights w[N_TILES];
#pragma unroll
        for (int i = 0; i < N_TILES; ++i)
            w[i] = weights_of(weights[stage].tiles[i]);
#pragma unroll
        for (int j = 0; j < M_TILES; ++j) {
            const Activations tile = shared[stage][j].get(lane);
#pragma unroll
            for (int i = 0; i < N_TILES; ++i)
                sums[i * M_TILES + j] = product(w[i], tile, sums[i * M_TILES + j]);
        }
    };
    auto advance = [&](int stage, i64 step) INLINED {
        weights[1 - stage] = reader.read_weights(whole_step(step - steps.stride));
        a[stage] = reader.read_a(whole_step(step - 2 * steps.stride));
        keep_order();
        multiply(stage);
        publish(1 - stage, true);
    };

    i64 step = steps.end - 1 - u32(steps.end - 1 - steps.first) % u32(steps.stride);
    const Step last = reader.any_step(step);
    a[0] = reader.read_a(last);
    weights[0] = reader.read_weights(last);
    a[1] = reader.read_a(whole_step(step - steps.stride));
    keep_order();
    weights[0] = reader.masked_weights(weights[0], last.is_live);
    publish(0, last.is_live);
    for (; step > steps.first; step -= 2 * steps.stride) {
        advance(0, step);
        advance(1, step - steps.stride);
    }
    if (step == steps.first) multiply(0);
}

// Multiplies the block's rows of A, which `row_at(place)` names, by the weights that blockIdx.x picks. It hands each
// four consecutive sums of a row to `finish(place, first column, sums)`, those beyond the edges too.
template <typename RowAt, typename Finish>
DEVICE void for_each_sum(const Operands& operands, Split own, RowAt row_at, Finish finish) {
    const int lane = threadIdx.x % WAVE, n_wave = wave_index() / K_WAVES, k_wave = wave_index() % K_WAVES;
    const i64 first_n = (i64(blockIdx.x) * N_WAVES + n_wave) * 16 * N_TILES;
    const Steps steps = {
        .first = own.split * K_WAVES + k_wave, .stride = own.splits * K_WAVES, .end = (operands.k_blocks + 3) / 4};
    const WaveReader reader(operands, first_n, [&](int place) { return row_at(16 * OWN_TILES * n_wave + place); });

    Floats sums[TILES] = {};
    if (steps.first < steps.end) {
        if constexpr (N_WAVES > 1)
            add_through_lds(sums, reader, steps);
        else
            add_directly(sums, reader, steps);
    }

    auto finish_tile = [&](int tile, Floats total) INLINED {
        finish(tile % M_TILES * 16 + lane % 16, first_n + tile / M_TILES * 16 + lane / 16 * 4, total);
    };
    if constexpr (K_WAVES == 1) {
#pragma unroll
        for (int tile = 0; tile < TILES; ++tile)
            finish_tile(tile, sums[tile]);
    } else {
        auto* const shared = reinterpret_cast<Floats(*)[TILES][WAVE]>(shared_memory());
#pragma unroll
        for (int tile = 0; tile < TILES; ++tile)
            shared[k_wave][tile][lane] = sums[tile];
        __syncthreads();
        for (int tile = k_wave; tile < TILES; tile += K_WAVES) {
            Floats total = {};
#pragma unroll
            for (int wave = 0; wave < K_WAVES; ++wave)
                total += shared[wave][tile][lane];
            finish_tile(tile, total);
        }
    }
}
