// `Encoding` is the struct of the constant ENCODING. A kernel's arguments must come first.
//
// A *span* is the elements that share a scale byte: a block, or half of one. An encoding has:
//
//   BlockScales, LaneScales   integers that hold the scale bytes of one block, and of that block in two rows
//   SpanCodes                 a vector that holds a span's codes
//   HAS_TENSOR_SCALES         whether each row also has an f32 factor. If not, the last argument below is ignored
//   UNIT, NOT_A_NUMBER        scale bytes
//   scale_for(largest, scale_carry, tensor_scale)   for a span whose largest magnitude has those f32 bits
//   code_of(x, scale, tensor_scale)                 where the scale is a number
//   value_of(code, scale, tensor_scale)
//
// The rest is for widening, which weights.cuh explains. `Pairs` is a 16-bit TYPE, and a way to `multiply` pairs of it.
//
//   WIDENED_SHARE                       what a weight is widened to, as a share of its code times its scale
//   LARGEST_USUAL                       in bf16, the scale bytes up to this are usual
//   unusual_scales<TYPE>(four)          sets a top bit if one of four scale bytes is not usual
//   usual_factor<Pairs>(scales, span)   what widens the placed codes of a span, from its block's usual scales
//   usual_part(scale)                   the byte that stands for any scale there, in bf16
//   second_factor(scale)                and a pair of bf16 that applies the rest
#pragma once

#include "mxfp4.cuh"
#include "nvfp4.cuh"

template <int>
struct EncodingOf;
template <>
struct EncodingOf<MXFP4> : Mxfp4 {};
template <>
struct EncodingOf<NVFP4> : Nvfp4 {};

using Encoding = EncodingOf<ENCODING>;
using BlockScales = Encoding::BlockScales;
using LaneScales = Encoding::LaneScales;

constexpr int BLOCK_SPANS = sizeof(BlockScales);
constexpr int SPAN_ELEMENTS = BLOCK / BLOCK_SPANS;

// The span of word v of a block's codes.
DEVICE int span_of_word(int v) { return v * BLOCK_SPANS / 4; }

// That word's scale, among the block's `scales`.
DEVICE u32 scale_of_word(u32 scales, int v) { return BLOCK_SPANS == 1 ? scales : scales >> 8 * span_of_word(v) & 0xff; }

// What a sum of widened weights is multiplied by, if the encoding has tensor scales.
DEVICE float sum_factor(float tensor_scale, float input_scale) {
    return tensor_scale * (input_scale / Encoding::WIDENED_SHARE);
}
