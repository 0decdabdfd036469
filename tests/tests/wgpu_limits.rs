//! Work that is too large for a wgpu device's buffers, bindings or grid.

use gpu_core::{Backend, ElementType};
use kernwright::{BackendChoice, Device};
use kernwright_conformance::qr::{measure, measure_explicit};
use kernwright_conformance::{Grade, Selection, mxfp4 as mxfp4_checks, random};
use kernwright_mxfp4::experts::{self, Projection, Routed, SwiGlu};
use kernwright_mxfp4::{self as mxfp4, Activations, DeviceMatrix, Format, Layout, Matrix, ScaleRule};
use kernwright_qr::{Accuracy, Fit, Mode, Options, Routine, Shape};
use kernwright_tests::{own_device, print_outcome};
use kernwright_wgpu::Wgpu;
use kernwright_wgpu::interop::wgpu_31::wgpu;

/// The default limits, with bindings of so many `bytes`.
fn bound(bytes: u64) -> wgpu::Limits {
    wgpu::Limits { max_storage_buffer_binding_size: bytes, ..Default::default() }
}

#[test]
fn work_beyond_a_buffer_binding_or_grid_is_split() {
    let limits =
        wgpu::Limits { max_buffer_size: 200_000, max_compute_workgroups_per_dimension: 7, ..bound(50_000) };
    let Some((_, _, gpu)) = own_device("splitting", limits) else { return };
    let shape = Shape::new(101, 35, 33);
    let a = random::normal(shape.len(), 2);
    let perform =
        |routine| kernwright_qr::perform(&gpu, &routine, &[&a], &Options::default()).unwrap().arrays;
    let (factors, explicit) = (perform(Routine::geqrf(shape)), perform(Routine::qr(shape, Mode::Reduced)));
    assert!(measure(shape, &a, &factors[0], &factors[1]).meets(Accuracy::Full));
    assert!(measure_explicit(shape, &a, &explicit[0], &explicit[1]).meets(Accuracy::Full));

    let (m, n, k) = (1001, 33, 192);
    let a = random::normal_bf16(m * k, 3);
    let quantized = mxfp4::quantize(&gpu, &a, m, k, ScaleRule::Even).unwrap();
    assert_eq!(quantized, mxfp4::host::quantize(&a, m, k, ScaleRule::Even).unwrap());
    assert_eq!(
        mxfp4::dequantize::<_, f32>(&gpu, &quantized).unwrap(),
        mxfp4::host::dequantize::<f32>(&quantized)
    );
    // Many rows by a few weights, and then a few rows by many.
    for (m, n) in [(m, n), (50, 1104)] {
        let a = &a[..m * k];
        let plain = mxfp4::host::quantize(&random::normal(n * k, 4), n, k, ScaleRule::Even).unwrap();
        for &layout in Layout::ALL.iter().filter(|&&layout| plain.format().with_layout(layout).is_ok()) {
            let weights = mxfp4::host::convert(&plain, layout).unwrap();
            let c = mxfp4::matmul(&gpu, a, m, &weights, Activations::default(), &Default::default()).unwrap();
            assert_eq!(
                mxfp4_checks::measure(m, a, Activations::default(), plain.codes(), plain.scales(), &c).wrong,
                0
            );
            let uploaded = DeviceMatrix::upload(&gpu, &weights).unwrap();
            let packed = DeviceMatrix::prepack(&gpu, weights.format(), uploaded.view()).unwrap();
            assert_eq!(packed.download(), mxfp4::host::convert(&plain, Layout::Prepacked));
        }
    }
}

/// Windows change where a value is found, and nothing else.
#[test]
fn a_matrix_beyond_a_binding_gives_the_same_bits() {
    // Two bindings to a buffer, as in WebGPU's defaults, and then more. The second size is not aligned.
    let all = 1 << 20;
    let halves = wgpu::Limits { max_buffer_size: all, ..bound(all / 2) };
    let quarters = wgpu::Limits { max_storage_buffers_per_shader_stage: 16, ..bound(40_004) };
    let Some((_, _, whole)) = own_device("windows", wgpu::Limits::default()) else { return };
    let (tall, wide, sides) = (Shape::new(2, 900, 40), Shape::new(1, 40, 700), Shape::new(2, 900, 15));
    let others = [
        Routine::qr(tall, Mode::Reduced),
        Routine::qr(wide, Mode::Reduced),
        Routine::qr([1, 150, 1], Mode::Complete),
        Routine::lstsq(tall, sides, Fit::default()),
        Routine::lstsq([1, 110, 105], [1, 110, 100], Fit::default()),
    ];
    for (limits, routines) in [(halves, &[Routine::geqrf([1, 4096, 64])][..]), (quarters, &others)] {
        let Some((_, _, spread)) = own_device("windows", limits) else { return };
        for routine in routines {
            let arrays = [routine.inputs(), routine.outputs()].concat();
            let largest = arrays.iter().map(|array| array.bytes() / array.shape.batch as u64).max();
            assert!(largest > Some(spread.capabilities().limits.region_bytes), "{routine:?}");
            let inputs: Vec<_> = (routine.inputs().iter().zip(1..))
                .map(|(array, seed)| random::normal(array.shape.len(), seed))
                .collect();
            let inputs: Vec<_> = inputs.iter().map(Vec::as_slice).collect();
            let run =
                |gpu| kernwright_qr::perform(gpu, routine, &inputs, &Options::default()).unwrap().arrays;
            assert!(run(&spread) == run(&whole), "{routine:?}");
        }
    }
}

/// A row's result does not depend on its piece, and the suite checks the whole.
#[test]
fn experts_beyond_a_binding_give_the_same_bits() {
    let Some((_, _, split)) = own_device("experts", bound(20_000)) else { return };
    let Some((_, _, whole)) = own_device("experts", wgpu::Limits::default()) else { return };
    let (counts, hidden, inner) = ([1, 0, 70, 32], 128, 448);
    let rows: usize = counts.iter().sum();
    let (x, gates) = (random::normal_bf16(rows * hidden, 1), random::normal(2 * rows, 2));
    let ids: Vec<_> = (0..2 * rows as i32).map(|row| row * row % 5).collect();
    for &layout in Layout::ALL {
        let stack = |n: usize, k: usize| {
            let plain =
                mxfp4::host::quantize(&random::normal(4 * n * k, 3), 4 * n, k, ScaleRule::Even).unwrap();
            let format = Format::new(n, k, Layout::Plain).and_then(|one| one.with_experts(4)).unwrap();
            let plain = Matrix::new(format, plain.codes(), plain.scales()).unwrap();
            (mxfp4::host::convert(&plain, layout).unwrap(), random::normal(4 * n, 4))
        };
        let stacks = [stack(2 * inner, hidden), stack(64, inner)];
        let weights = stacks.each_ref().map(|(weights, bias)| Projection { weights, bias: Some(bias) });
        assert!(stacks[0].0.codes().len() > 4 * 20_000);
        let run = |gpu: &Wgpu| -> [Vec<f32>; 3] {
            let (routed, swiglu) =
                (Routed { x: &x[..], ids: &ids[..], gates: &gates[..] }, SwiGlu::default());
            [
                experts::grouped(gpu, &x, &counts, weights[0], Activations::Bf16, None),
                experts::grouped(gpu, &x, &counts, weights[0], Activations::Bf16, Some(swiglu)),
                experts::layer(gpu, routed, 2, weights, Activations::Bf16, swiglu),
            ]
            .map(Result::unwrap)
        };
        assert!(run(&split) == run(&whole), "{layout:?}");
    }

    // Counts that do not add up, in pieces of two rows.
    let Some((_, _, tiny)) = own_device("experts", bound(700)) else { return };
    let cases = Selection::new(Grade::Quick, "experts/grouped/counts");
    let report = kernwright_conformance::run(&tiny, &cases, &mut print_outcome);
    assert_eq!(report.passed, 2, "{report}");
}

#[test]
fn the_host_takes_over_just_the_routines_that_a_device_refuses() {
    let Some((_, _, gpu)) = own_device("host takes over", bound(1 << 16)) else { return };
    let (device, tall) = (Device::Wgpu(gpu), Shape::new(1, 200, 8));
    let routines = [
        (Routine::geqrf([40, 200, 8]), BackendChoice::Wgpu),
        (Routine::geqrf([0, 5000, 8]), BackendChoice::Wgpu),
        (Routine::geqrf([1, 5000, 8]), BackendChoice::Cpu),
        (Routine::qr(tall, Mode::Reduced), BackendChoice::Wgpu),
        (Routine::qr(tall, Mode::Complete), BackendChoice::Cpu),
    ];
    for (routine, expected) in routines {
        let a = random::normal(routine.inputs()[0].shape.len(), 5);
        let run = |device: &Device| device.perform(&routine, &[&a], &Options::default());
        let chosen = device.clone().or_host(&routine);
        assert_eq!(chosen.backend(), expected, "{routine:?}");
        assert!(run(&chosen).is_ok(), "{routine:?}");
        assert_eq!(run(&device).is_ok(), expected == BackendChoice::Wgpu, "{routine:?}");
    }
    let double = Routine::geqrf(tall).with_element(ElementType::F64);
    assert_eq!(device.or_host(&double).backend(), BackendChoice::Cpu);
}
