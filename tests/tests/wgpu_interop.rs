//! The wgpu backend on a device, buffers and encoder of the caller's.

use gpu_core::{ArtifactFormat, Backend, Buffer, ElementType, Error, Kernel};
use kernwright_conformance::{qr::measure, random};
use kernwright_mxfp4::{self as mxfp4, DeviceMatrix, ScaleRule};
use kernwright_qr::{Accuracy, Geqrf, Options, Problem, Shape};
use kernwright_tests::{own_device, record};
use kernwright_wgpu::Wgpu;
use kernwright_wgpu::interop::wgpu_31::{self, wgpu};
use wgpu::util::DeviceExt;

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

/// Every run waits in one encoder, which keeps alive whatever it allocated.
#[test]
fn runs_of_fewer_rows_allocate_nothing_and_keep_their_own_arguments() {
    const ROWS: usize = 40;
    let Some((device, queue, gpu)) = own_device("allocations", wgpu::Limits::default()) else { return };
    let Some(_) = device.generate_allocator_report() else {
        return record("wgpu interop: allocations", [0, 0, 0, 1], "this driver does not list them");
    };
    let allocations = || device.generate_allocator_report().unwrap().allocations.len();
    let quantize = mxfp4::Quantize::prepare(&gpu, ROWS, 32, ElementType::F32, ScaleRule::Even).unwrap();
    let ones = Buffer::from_slice(&gpu, &[1f32; ROWS * 32]).unwrap();
    let zeros = mxfp4::host::quantize(&[0f32; ROWS * 32], ROWS, 32, ScaleRule::Even).unwrap();
    for is_first in [true, false] {
        let outputs: Vec<_> = (0..ROWS).map(|_| DeviceMatrix::upload(&gpu, &zeros).unwrap()).collect();
        gpu.synchronize().unwrap();
        let (before, mut encoder) = (allocations(), device.create_command_encoder(&Default::default()));
        for (rows, output) in outputs.iter().enumerate() {
            quantize.run(&mut wgpu_31::stream(&mut encoder), rows, ones.view(), output.view()).unwrap();
        }
        if is_first {
            // wgpu stages the arguments that are new, until the next submission has ended.
            queue.submit([]);
            gpu.synchronize().unwrap();
        }
        assert!(allocations() <= before, "{} allocations became {}", before, allocations());
        queue.submit([encoder.finish()]);
        for (rows, output) in outputs.iter().enumerate() {
            let written = output.download().unwrap().scales().iter().filter(|&&scale| scale != 0).count();
            assert_eq!(written, rows);
        }
    }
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
fn a_compile_error_names_the_file_and_line_that_the_text_came_from() {
    let Some((_, _, gpu)) = own_device("compile error", wgpu::Limits::default()) else { return };
    const HEAD: &str = "// #line 1 \"first.wgsl\"\nconst A = 1;\n// #line 40 \"qr/second.wgsl\"\n\n";
    // The parser finds the first, and the validator the second.
    let texts: [&[&str]; 2] = [
        &[HEAD, "@compute @workgroup_size(1) fn k() { let x = missing; }"],
        &[HEAD, "@compute @workgroup_size(1) fn k() { var x = 1u; x = 1f; }"],
    ];
    for text in texts {
        let error = gpu.compile(&Kernel::from_text(ArtifactFormat::Wgsl, "k", text)).err().unwrap();
        assert!(
            matches!(&error, Error::Compile { log, .. } if log.starts_with("qr/second.wgsl:41: ")),
            "{error}"
        );
    }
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
