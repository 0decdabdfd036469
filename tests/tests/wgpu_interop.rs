//! The wgpu backend on a device, buffers and encoder of the caller's.

use gpu_core::{Backend, Buffer, ElementType, Error};
use kernwright::{BackendChoice, Device};
use kernwright_conformance::qr::measure_explicit;
use kernwright_conformance::{mxfp4 as mxfp4_checks, qr::measure, random};
use kernwright_mxfp4::{self as mxfp4, Activations, DeviceMatrix, Layout, ScaleRule};
use kernwright_qr::{Accuracy, Geqrf, Mode, Options, Problem, Routine, Shape};
use kernwright_tests::present;
use kernwright_wgpu::Wgpu;
use kernwright_wgpu::interop::wgpu_31::{self, wgpu};
use wgpu::util::DeviceExt;

fn own_device(test: &str, required_limits: wgpu::Limits) -> Option<(wgpu::Device, wgpu::Queue, Wgpu)> {
    present(&format!("wgpu interop: {test}"), Wgpu::devices())?;
    let adapter = pollster::block_on(wgpu::Instance::default().request_adapter(&Default::default())).unwrap();
    let wanted = wgpu::DeviceDescriptor { required_limits, ..Default::default() };
    let (device, queue) = pollster::block_on(adapter.request_device(&wanted)).unwrap();
    Some((device.clone(), queue.clone(), wgpu_31::backend(device, queue)))
}

#[test]
fn runs_are_recorded_into_the_callers_encoder() {
    let Some((device, queue, gpu)) = own_device("encoder", wgpu::Limits::default()) else { return };
    let shape = Shape::new(2, 40, 40);
    let a = random::normal(shape.len(), 1);
    let usage = wgpu::BufferUsages::STORAGE | wgpu::BufferUsages::COPY_SRC;
    let own = device.create_buffer_init(&wgpu::util::BufferInitDescriptor {
        label: None,
        contents: bytemuck::cast_slice(&a),
        usage,
    });
    let h = wgpu_31::buffer(&gpu, &own).unwrap();
    let qr = Geqrf::prepare(&gpu, Problem::new(shape).in_place(), &Options::default()).unwrap();
    let [tau, scratch] = [qr.tau_bytes(), qr.scratch_bytes()].map(|bytes| Buffer::new(&gpu, bytes).unwrap());

    let mut encoder = device.create_command_encoder(&Default::default());
    qr.run_in_place(&mut wgpu_31::stream(&mut encoder), h.view(), tau.view(), scratch.view()).unwrap();
    assert_eq!(h.to_vec::<f32>().unwrap(), a, "nothing runs before the caller submits");
    queue.submit([encoder.finish()]);
    assert!(measure(shape, &a, &h.to_vec().unwrap(), &tau.to_vec().unwrap()).meets(Accuracy::Full));
}

#[test]
fn a_buffer_of_another_device_is_refused() {
    let Some((_, _, gpu)) = own_device("wrong device", wgpu::Limits::default()) else { return };
    let qr = Geqrf::prepare(&gpu, Problem::new([1, 2, 2]).in_place(), &Options::default()).unwrap();
    let [tau, scratch] = [qr.tau_bytes(), qr.scratch_bytes()].map(|bytes| Buffer::new(&gpu, bytes).unwrap());
    let foreign = Buffer::new(&Wgpu::open(0).unwrap(), 16).unwrap();
    let outcome = qr.run_in_place(&mut gpu.stream(), foreign.view(), tau.view(), scratch.view());
    assert_eq!(outcome, Err(Error::WrongDevice("buffer `a`".into())));
}

#[test]
fn a_lost_device_is_an_error_that_says_what_to_do() {
    let Some((device, _, gpu)) = own_device("lost", wgpu::Limits::default()) else { return };
    let prepare = |rows| Geqrf::prepare(&gpu, Problem::new([1, rows, 2]).in_place(), &Options::default());
    let qr = prepare(2).unwrap();
    let [a, tau, scratch] =
        [16, qr.tau_bytes(), qr.scratch_bytes()].map(|bytes| Buffer::new(&gpu, bytes).unwrap());
    device.destroy();
    let outcomes = [
        qr.run_in_place(&mut gpu.stream(), a.view(), tau.view(), scratch.view())
            .and_then(|()| gpu.synchronize()),
        a.to_vec::<f32>().map(drop),
        Buffer::from_slice(&gpu, &[0u8; 7]).map(drop),
        prepare(2).map(drop),
        prepare(900).map(drop),
        mxfp4::quantize(&gpu, &[1f32; 32], 1, 32, ScaleRule::Even).map(drop),
    ];
    for outcome in &outcomes {
        assert!(
            outcome.as_ref().is_err_and(|error| error.to_string().contains("open it again")),
            "{outcomes:#?}"
        );
    }
    assert!(mxfp4::quantize(&Wgpu::open(0).unwrap(), &[1f32; 32], 1, 32, ScaleRule::Even).is_ok());
}

#[test]
fn work_beyond_a_buffer_binding_or_grid_is_split() {
    let limits = wgpu::Limits {
        max_buffer_size: 200_000,
        max_storage_buffer_binding_size: 50_000,
        max_compute_workgroups_per_dimension: 7,
        ..Default::default()
    };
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

#[test]
fn the_host_takes_over_just_the_routines_that_a_device_refuses() {
    let limits = wgpu::Limits { max_storage_buffer_binding_size: 1 << 17, ..Default::default() };
    let Some((_, _, gpu)) = own_device("host takes over", limits) else { return };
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
