// The first node of every recorded graph: stores this run's addresses in the graph's argument block.

struct Binding {
    unsigned long long* block;
    unsigned long long addresses[SLOTS];
};

extern "C" __global__ void bind_addresses(const Binding binding) {
#pragma unroll
    for (int slot = 0; slot < SLOTS; ++slot) binding.block[slot] = binding.addresses[slot];
}
