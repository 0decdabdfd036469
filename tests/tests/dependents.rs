//! What a Rust program that depends on Kernwright leans on, beyond the algorithms.

use gpu_core::{Backend, Buffer, ElementType};
use kernwright::mxfp4::experts::{Layer, LayerProblem, Routed};
use kernwright::mxfp4::{DeviceMatrix, Format, Layout, Matrix, bf16, f16};
use kernwright::qr::{Geqrf, Problem};
use kernwright::wgpu::Wgpu;
use kernwright::wgpu::interop::wgpu_31;
use kernwright::{Batch, Result};
use kernwright_tests::present;

#[test]
fn other_libraries_matrices_convert_whatever_their_order() {
    let expected = Batch::new([1, 2, 3], vec![1f32, 2.0, 3.0, 4.0, 5.0, 6.0]).unwrap();
    let columns = ndarray::array![[1f32, 4.0], [2.0, 5.0], [3.0, 6.0]];
    let fixed = nalgebra::Matrix2x3::new(1f32, 2.0, 3.0, 4.0, 5.0, 6.0);
    let in_faer = faer::Mat::from_fn(2, 3, |row, column| (1 + 3 * row + column) as f32);
    for converted in [Batch::from(&columns.t()), Batch::from(&fixed), Batch::from(&in_faer)] {
        assert_eq!(converted, expected);
    }

    let two = Batch::join([&fixed, &-fixed]).unwrap();
    assert_eq!(two.to_ndarray()[[1, 1, 0]], -4.0);
    assert_eq!(two.to_nalgebra()[1], -fixed);
    assert_eq!(Batch::join(&two.to_faer()).unwrap(), two);
    assert_eq!(Batch::from(&two.to_ndarray()), two);
    assert!(
        Batch::join([expected, Batch::from(&columns)]).is_err() && Batch::new([1, 2, 2], vec![0]).is_err()
    );
}

#[test]
fn tokens_and_ids_of_another_type_are_refused_by_name() -> Result<()> {
    let Some(gpu) = present("wgpu interop: typed views", Wgpu::open_minimal(0)) else { return Ok(()) };
    let [up, down] = [64, 32].map(|n| Format::new(n, 32, Layout::Plain).unwrap().with_experts(2).unwrap());
    let mut problem = LayerProblem::new(1, 1, up, down);
    (problem.ids, problem.gates) = (ElementType::I32, ElementType::F32);
    let layer = Layer::prepare(&gpu, problem)?;
    let zeros = |format: Format| {
        DeviceMatrix::upload(
            &gpu,
            &Matrix::new(format, vec![0; format.codes_bytes()], vec![0; format.scales_bytes()])?,
        )
    };
    let (up, down, gates) = (zeros(up)?, zeros(down)?, Buffer::from_slice(&gpu, &[1f32])?);
    let (y, scratch) = (Buffer::new(&gpu, 128)?, Buffer::new(&gpu, layer.scratch_bytes())?);
    let outcome = |x: Buffer<Wgpu>, ids: Buffer<Wgpu>| {
        let routed = Routed { x: x.view(), ids: ids.view(), gates: gates.view() };
        let weights = [(up.view(), None), (down.view(), None)];
        let ran = layer.run(&mut gpu.stream(), 1, routed, weights, y.view(), scratch.view());
        ran.err().map(|error| error.to_string()).unwrap_or_default()
    };
    let (x, ids) = (|| Buffer::from_slice(&gpu, &[bf16::ONE; 32]), || Buffer::from_slice(&gpu, &[1i32]));
    assert_eq!(outcome(x()?, ids()?), "");
    assert_eq!(outcome(Buffer::from_slice(&gpu, &[0u16; 32])?, Buffer::from_slice(&gpu, &[1u32])?), "");
    assert_eq!(
        outcome(Buffer::from_slice(&gpu, &[1f32; 32])?, ids()?),
        "`x` must be bf16, but was given as f32"
    );
    assert_eq!(
        outcome(Buffer::from_slice(&gpu, &[f16::ONE; 32])?, ids()?),
        "`x` must be bf16, but was given as f16"
    );
    assert_eq!(
        outcome(x()?, Buffer::from_slice(&gpu, &[1usize])?),
        "`ids` must be i32, but was given as usize"
    );
    assert!(format!("{layer:?}").starts_with("Layer { problem: LayerProblem { tokens: 1"));
    Ok(())
}

#[test]
fn a_device_that_was_opened_here_takes_the_callers_own_work() -> Result<()> {
    let Some(gpu) = present("wgpu interop: own work", Wgpu::open(0)) else { return Ok(()) };
    let qr = Geqrf::prepare(&gpu, Problem::new([1, 2, 1]).in_place(), &Default::default())?;
    let (a, tau) = (Buffer::from_slice(&gpu, &[0f64])?, Buffer::new(&gpu, qr.tau_bytes())?);
    let (scratch, mut encoder) =
        (Buffer::new(&gpu, qr.scratch_bytes())?, gpu.device().create_command_encoder(&Default::default()));
    let mut record =
        || qr.run_in_place(&mut wgpu_31::stream(&mut encoder), a.view(), tau.view(), scratch.view());
    assert!(record().is_err(), "it holds f64");
    gpu.queue().write_buffer(wgpu_31::raw(&a), 0, bytemuck::cast_slice(&[3f32, 4.0]));
    record()?;
    gpu.queue().submit([encoder.finish()]);
    assert!((a.to_vec::<f32>()?[0] + 5.0).abs() < 1e-6);
    Ok(())
}
