// The expert that entry `index` of `routing` names, in ids of one or two words. It may be one that does not exist.
fn expert_of(index: u32) -> u32 {
    let at = args.routing / 4u + args.index_words * index;
    return select(routing[at], ~0u, args.index_words == 2u && routing[at + args.index_words - 1u] != 0u);
}
