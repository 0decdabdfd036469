//! Multiplies by MXFP4 weights in a wgpu program's own buffers, recording into its own encoder.
//!
//! It links `kernwright-mxfp4` and `kernwright-wgpu`, and no other backend.

use kernwright_mxfp4::gpu_core::Buffer;
use kernwright_mxfp4::{Matmul, MatrixView, Options, Problem, ScaleRule, bf16, host};
use kernwright_wgpu::interop::wgpu_31::{self as interop, wgpu};
use wgpu::util::{BufferInitDescriptor, DeviceExt};

const M: usize = 4;
const N: usize = 16;
const K: usize = 64;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let adapter = pollster::block_on(wgpu::Instance::default().request_adapter(&Default::default()))?;
    let (device, queue) = pollster::block_on(adapter.request_device(&Default::default()))?;
    let usage = wgpu::BufferUsages::STORAGE | wgpu::BufferUsages::COPY_SRC;
    let upload = |contents| device.create_buffer_init(&BufferInitDescriptor { label: None, contents, usage });
    let weights = host::quantize(&[0.5f32; N * K], N, K, ScaleRule::Even)?;
    let own = [bytemuck::cast_slice(&[bf16::ONE; M * K]), weights.codes(), weights.scales(), &[0; 2 * M * N]]
        .map(upload);

    let gpu = interop::backend(device.clone(), queue.clone());
    let matmul = Matmul::prepare(&gpu, Problem::new(1..=M, weights.format()), &Options::default())?;
    let scratch = Buffer::new(&gpu, matmul.scratch_bytes())?;
    let share = |index: usize| interop::buffer(&gpu, &own[index]);
    let (a, codes, scales, c) = (share(0)?, share(1)?, share(2)?, share(3)?);

    let mut encoder = device.create_command_encoder(&Default::default());
    let weights = MatrixView::new(codes.view(), scales.view());
    matmul.run(&mut interop::stream(&mut encoder), M, a.view(), weights, c.view(), scratch.view())?;
    queue.submit([encoder.finish()]);

    let c = c.to_vec::<bf16>()?;
    println!("{}: the first row of C is {:?}", adapter.get_info().name, &c[..N]);
    assert_eq!(c, [bf16::from_f32(32.0); M * N]);
    Ok(())
}
