// The AMD builtins that the kernels use, as AMD describes their instructions. It shares nothing with cdna.cuh.
//
// STAND_IN_FAULT makes the scaled MFMA and that in f64 `wrong`, or makes the first `crash` or `hang`.

#include <unistd.h>

namespace model {

template <typename T, int COUNT>
using Vector = T __attribute__((ext_vector_type(COUNT)));
using Sums = Vector<float, 4>;

inline bool has_fault(const char* name) {
    static const char* fault = getenv("STAND_IN_FAULT");
    return fault && !strcmp(fault, name);
}

// D = A B^T + C for 16 x 16 tiles. Lane l holds the COUNT elements from k = COUNT (l / 16) of row l % 16 of each
// operand, which `element` reads from what it posted, and rows 4 (l / 16) to 4 (l / 16) + 3 of column l % 16 of D.
template <int COUNT, typename Operand, typename Element>
__attribute__((noinline)) Sums mfma(const Operand& a, const Operand& b, Sums c, Element element) {
    struct Both { Operand of[2]; };
    if (self->warp->barrier.expected != 64) abort();
    const Exchange<Both> lanes({{a, b}});
    if (leads_product()) {
        double rows[2][16][4 * COUNT];
        for (int side = 0; side < 2; ++side)
            for (int l = 0; l < 64; ++l)
                for (int e = 0; e < COUNT; ++e) rows[side][l % 16][l / 16 * COUNT + e] = element(lanes[l].of[side], e);
        for (int at = 0; at < 256; ++at) {
#pragma clang fp reassociate(on)
            double sum = 0;
            for (int k = 0; k < 4 * COUNT; ++k) sum += rows[0][at / 16][k] * rows[1][at % 16][k];
            self->warp->product[at / 16][at % 16] = sum;
        }
    }
    for (int i = 0; i < 4; ++i) {
        float total = c[i];
        add_truncating(total, self->warp->product[lane() / 16 * 4 + i][lane() % 16]);
        c[i] = total;
    }
    return c;
}

template <int COUNT, typename Operand>
Sums mfma_bf16(Operand a, Operand b, Sums c) {
    struct Halves { uint16_t bits[COUNT]; };
    return mfma<COUNT>(bit_cast<Halves>(a), bit_cast<Halves>(b), c, [](const Halves& x, int e) { return from_bf16(x.bits[e]); });
}

constexpr double E2M1[16] = {0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6};

inline double from_e8m0(unsigned byte) { return byte == 255 ? NAN : bit_cast<double>(uint64_t(byte + 1023 - 127) << 52); }

inline double from_e4m3(unsigned byte) {
    const unsigned magnitude = byte & 127;
    const double value = magnitude == 127 ? NAN : magnitude < 8 ? magnitude / 512.0 : (8 + magnitude % 8) * double(1 << magnitude / 8) / 1024;
    return byte & 128 ? -value : value;
}

// The scaled MFMA with A in E2M1 and B in E4M3. Lane l has K from 16 (l / 16) in the first half of B's registers, and from 64 more in
// the second. Its scale is still that of block l / 16.
inline Sums mfma_by_e4m3(Vector<int, 8> a, uint8_t a_scale, Vector<int, 8> b, uint8_t b_scale, Sums c) {
    struct Halves { uint8_t of[2][16]; };
    struct Block { uint8_t codes[32], scale; bool is_e4m3; } left = {{}, a_scale, false}, right = {{}, b_scale, true};
    memcpy(left.codes, &a, 16);
    const Exchange<Halves> lanes(bit_cast<Halves>(b));
    const unsigned block = lane() / 16;
    for (int half = 0; half < 2; ++half) memcpy(right.codes + 16 * half, lanes[16 * (block % 2 * 2 + half) + lane() % 16].of[block / 2], 16);
    return mfma<32>(left, right, c, [](const Block& x, int e) {
        return (x.is_e4m3 ? from_e4m3(x.codes[e]) : E2M1[x.codes[e / 2] >> e % 2 * 4 & 15]) * from_e8m0(x.scale);
    });
}

// A conversion reads only its scale's exponent. What it makes of 0 and 255 is not established.
inline double unit_of(float scale) {
    const unsigned exponent = bit_cast<unsigned>(scale) >> 23 & 255;
    if (exponent == 0 || exponent == 255) abort();
    return from_e8m0(exponent);
}

// Nor is what it makes of NaN and of subnormals, so these are as unkind as they can be.
inline unsigned to_e2m1(float x, double unit) {
    if (x != x) return 5;
    const double y = fpclassify(x) == FP_SUBNORMAL ? 0 : fabs(x) / unit;
    unsigned code = 0;
    while (code < 7 && (2 * y > E2M1[code] + E2M1[code + 1] || (2 * y == E2M1[code] + E2M1[code + 1] && code % 2))) ++code;
    return code | (signbit(x) ? 8 : 0);
}

}  // namespace model

inline unsigned __builtin_amdgcn_workitem_id_x() { return model::self->thread.x; }
inline unsigned short __builtin_amdgcn_workgroup_size_x() { return model::self->block->size.x; }
inline unsigned __builtin_amdgcn_workgroup_id_x() { return model::self->block->index.x; }
inline unsigned __builtin_amdgcn_workgroup_id_y() { return model::self->block->index.y; }
inline unsigned __builtin_amdgcn_workgroup_id_z() { return model::self->block->index.z; }
inline unsigned __builtin_amdgcn_grid_size_x() { return model::self->block->grid.x * model::self->block->size.x; }
inline unsigned __builtin_amdgcn_grid_size_y() { return model::self->block->grid.y; }
inline unsigned __builtin_amdgcn_grid_size_z() { return model::self->block->grid.z; }
inline void __builtin_amdgcn_fence(int, const char*) {}
inline void __builtin_amdgcn_sched_barrier(int) {}
inline void __builtin_amdgcn_s_barrier() { model::pass(model::self->block->barrier); }
inline int __builtin_amdgcn_readfirstlane(int x) { return model::Exchange<int>(x)[0]; }

inline unsigned __builtin_amdgcn_perm(unsigned first, unsigned second, unsigned selectors) {
    if (selectors & 0xf8f8f8f8u) abort();
    unsigned result = 0;
    for (int i = 0; i < 32; i += 8) result |= ((uint64_t(first) << 32 | second) >> 8 * (selectors >> i & 7) & 0xff) << i;
    return result;
}

inline model::Sums __builtin_amdgcn_mfma_f32_16x16x4f32(float a, float b, model::Sums c, int, int, int) {
    return model::mfma<1>(a, b, c, [](float x, int) { return x; });
}

// Lane l holds element l / 16 of row l % 16 of each operand, and rows l / 16 + 4 i of column l % 16 of D.
inline model::Vector<double, 4> __builtin_amdgcn_mfma_f64_16x16x4f64(double a, double b, model::Vector<double, 4> c, int, int, int) {
    struct Both { double a, b; };
    const model::Exchange<Both> lanes({a, b});
    for (int i = 0; i < 4; ++i) {
        const int row = model::has_fault("wrong") ? model::lane() / 16 * 4 + i : model::lane() / 16 + 4 * i;
        for (int k = 0; k < 4; ++k) c[i] += lanes[16 * k + row].a * lanes[16 * k + model::lane() % 16].b;
    }
    return c;
}

// Only row_ror, on all rows and banks.
inline int __builtin_amdgcn_update_dpp(int, int x, int control, int rows, int banks, bool) {
    if (control <= 0x120 || control > 0x12f || (rows & banks) != 15) abort();
    return model::Exchange<int>(x)[model::lane() / 16 * 16 + (model::lane() - control) % 16];
}

inline model::Sums __builtin_amdgcn_mfma_f32_16x16x16bf16_1k(model::Vector<short, 4> a, model::Vector<short, 4> b, model::Sums c, int, int, int) {
    return model::mfma_bf16<4>(a, b, c);
}

#ifdef __gfx950__

inline model::Sums __builtin_amdgcn_mfma_f32_16x16x32_bf16(model::Vector<__bf16, 8> a, model::Vector<__bf16, 8> b, model::Sums c, int, int, int) {
    return model::mfma_bf16<8>(a, b, c);
}

inline model::Sums __builtin_amdgcn_mfma_scale_f32_16x16x128_f8f6f4(
    model::Vector<int, 8> a, model::Vector<int, 8> b, model::Sums c, int a_format, int b_format, int a_byte, unsigned a_scales, int b_byte, unsigned b_scales) {
    if (a_format != 4 || (b_format != 4 && b_format != 0) || model::has_fault("crash")) abort();
    while (model::has_fault("hang")) pause();
    if (model::has_fault("wrong")) a_scales = model::Exchange<unsigned>(a_scales)[model::lane() ^ 16];
    if (b_format == 0) return model::mfma_by_e4m3(a, a_scales >> 8 * a_byte, b, b_scales >> 8 * b_byte, c);
    struct Block { uint8_t codes[16], scale; };
    auto block = [](const model::Vector<int, 8>& words, unsigned scale) {
        Block made = {{}, uint8_t(scale)};
        memcpy(made.codes, &words, 16);
        return made;
    };
    return model::mfma<32>(block(a, a_scales >> 8 * a_byte), block(b, b_scales >> 8 * b_byte), c, [](const Block& x, int e) {
        return model::E2M1[x.codes[e / 2] >> e % 2 * 4 & 15] * model::from_e8m0(x.scale);
    });
}

inline unsigned __builtin_amdgcn_cvt_scalef32_pk_fp4_f32(unsigned old, float first, float second, float scale, int byte) {
    const double unit = model::unit_of(scale);
    return (old & ~(0xffu << 8 * byte)) | (model::to_e2m1(first, unit) | model::to_e2m1(second, unit) << 4) << 8 * byte;
}

inline unsigned __builtin_amdgcn_cvt_scalef32_pk_fp4_bf16(unsigned old, model::Vector<__bf16, 2> pair, float scale, int byte) {
    const unsigned bits = model::bit_cast<unsigned>(pair);
    return __builtin_amdgcn_cvt_scalef32_pk_fp4_f32(old, model::from_bf16(bits), model::from_bf16(bits >> 16), scale, byte);
}

inline model::Vector<__bf16, 2> __builtin_amdgcn_cvt_scalef32_pk_bf16_fp4(unsigned codes, float scale, int byte) {
    auto half = [&](int shift) { return model::bit_cast<unsigned>(float(model::E2M1[codes >> shift & 15] * model::unit_of(scale))) >> 16; };
    return model::bit_cast<model::Vector<__bf16, 2>>(half(8 * byte) | half(8 * byte + 4) << 16);
}

#endif

#define amdgpu_flat_work_group_size(...)
