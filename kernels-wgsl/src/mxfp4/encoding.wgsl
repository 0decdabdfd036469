// The numbers of the constant ENCODING, as kernels-cuda/src/mxfp4/encoding.cuh describes them. Values pass as the bits
// of an f32.

#include "mxfp4.wgsl"
#include "nvfp4.wgsl"

const IS_NVFP4 = u32(ENCODING) == u32(NVFP4);
const BLOCK_SPANS = select(1u, 2u, IS_NVFP4);
const SPAN_ELEMENTS = 32u / BLOCK_SPANS;
const HAS_TENSOR_SCALES = IS_NVFP4;
const NOT_A_NUMBER = select(NAN_SCALE, NVFP4_NAN, IS_NVFP4);
const ONE = 0x3f800000u;

fn scale_for(largest: u32, scale_carry: u32, tensor_scale: u32) -> u32 {
    if IS_NVFP4 {
        return nvfp4_scale_for(largest, tensor_scale);
    }
    return scale_byte(largest, scale_carry);
}

// What the next two functions need to know of a span's scale.
fn unit_of(scale: u32, tensor_scale: u32) -> u32 {
    if IS_NVFP4 {
        return nvfp4_unit(scale, tensor_scale);
    }
    return scale;
}

fn code_of(bits: u32, unit: u32) -> u32 {
    if IS_NVFP4 {
        return nvfp4_code_of(bits, unit);
    }
    return encode(bits, unit);
}

fn value_of(code: u32, unit: u32) -> u32 {
    if IS_NVFP4 {
        return nvfp4_value_of(code, unit);
    }
    return decode(code, unit);
}

// Whether every code times each of these scales is finite.
fn are_finite_scales(bytes: vec2u) -> bool {
    if IS_NVFP4 {
        return all((bytes & vec2u(0x7fu)) != vec2u(NVFP4_NAN));
    }
    return all(bytes <= vec2u(LARGEST_SCALE));
}

// Two sums of codes times such scales.
fn scaled(sums: vec2f, bytes: vec2u) -> vec2f {
    if IS_NVFP4 {
        let fields = max((bytes >> vec2u(3u)) & vec2u(15u), vec2u(1u));
        let digits = (bytes & vec2u(0x7fu)) - (fields - 1u) * 8u;
        return sums * (vec2f(digits) * bitcast<vec2f>(((fields + 117u) << vec2u(23u)) | ((bytes >> vec2u(7u)) << vec2u(31u))));
    }
    let halves = select(vec2f(1f), vec2f(0.5f), bytes == vec2u());
    return sums * halves * bitcast<vec2f>(clamp(bytes, vec2u(1u), vec2u(LARGEST_SCALE)) << vec2u(23u));
}

// A sum times its row's tensor scale and the input scale. Unless both are finite, it is NaN.
fn with_tensor_scale(sum: u32, tensor_scale: u32, input_scale: u32) -> u32 {
    let product = bitcast<f32>(sum) * (bitcast<f32>(tensor_scale) * bitcast<f32>(input_scale));
    return select(bitcast<u32>(product), NAN, any((vec2u(sum, tensor_scale) & vec2u(INFINITY)) == vec2u(INFINITY)));
}
