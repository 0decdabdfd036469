// Widens codes to int8, as multiples of their row's unit.
struct IntegerWidener {
    const Weights& w;
    u32 tables[N_TILES][2][2];

    DEVICE IntegerWidener(const Weights& w, const u32 (&bases)[N_TILES][2]) : w(w) {
#pragma unroll
        for (int at = 0; at < 2 * N_TILES; ++at) {
            // Padding has any shift, and only zero codes.
            const u32 shift = (w.scale(at / 2, at % 2) - bases[at / 2][at % 2]) & INTEGER_SPREAD;
            tables[at / 2][at % 2][0] = 0x03020100u << shift;
            tables[at / 2][at % 2][1] = 0x0c080604u << shift;
        }
    }

    // The first or second four elements of word v. A lookup gives 0 where a code's sign is set.
    DEVICE u32 operator()(int i, int row, int v, int p) const {
        const u32 codes = w.word(i, row, v), *table = tables[i][row];
        const u32 positive = prmt(table[0], table[1], codes >> 16 * p),
                  negative = prmt(table[0], table[1], (codes ^ 0x88888888u) >> 16 * p);
        return ((0x80808080u - negative) ^ 0x80808080u) | positive;
    }
};
