//! Tunes the workgroup size of a WGSL kernel that squares numbers.

use std::time::Duration;

use gpu_core::{ArtifactFormat, Backend, Buffer, Capabilities, Kernel, Plan, Program, Result};
use kernwright_tuning::{Mode, Space, Subject, Tunable, Tuner};

const COUNT: usize = 1 << 18;
const SIZES: [usize; 4] = [32, 64, 128, 256];
const SOURCE: &str = "
    @group(0) @binding(0) var<uniform> start: u32;
    @group(0) @binding(1) var<storage, read_write> data: array<u32>;
    @compute @workgroup_size(SIZE)
    fn square(@builtin(global_invocation_id) id: vec3u) { data[start / 4 + id.x] = id.x * id.x; }";

struct Square(Space);

impl<B: Backend> Tunable<B> for Square {
    type Prepared = Program<B>;
    type Data = Buffer<B>;

    fn subject(&self, _: &Capabilities) -> Subject<'_> {
        Subject::new(&self.0, &[COUNT])
    }

    fn prepare(&self, gpu: &B, candidate: usize) -> Result<Program<B>> {
        let (size, mut plan) = (SIZES[candidate], Plan::default());
        let data = plan.output("data", 4 * COUNT as u64, 4).region(0, 4 * COUNT as u64);
        let kernel = Kernel::from_text(ArtifactFormat::Wgsl, "square", &[SOURCE]).with("SIZE", size as i32);
        plan.launch(kernel, [COUNT / size, 1, 1], size).regions([data]);
        Program::prepare(gpu, plan)
    }

    fn data(&self, gpu: &B) -> Result<Buffer<B>> {
        Buffer::new(gpu, 4 * COUNT as u64)
    }

    fn check(&self, gpu: &B, program: &Program<B>, data: &Buffer<B>) -> Result<bool> {
        data.clear()?;
        program.run(&mut gpu.stream(), &[data.view()])?;
        Ok(data.to_vec::<u32>()?.into_iter().zip(0u32..).all(|(square, i)| square == i.wrapping_mul(i)))
    }

    fn time(&self, gpu: &B, program: &Program<B>, data: &Buffer<B>) -> Result<Duration> {
        gpu.time(&mut |stream| program.run(stream, &[data.view()]))
    }
}

fn main() -> Result<()> {
    let (gpu, square) = (kernwright_wgpu::Wgpu::open(0)?, Square(Space::new("square", [SOURCE], SIZES)));
    let choice = Tuner::shared()?.with_mode(Mode::Tune).choose(&gpu, &square, None)?;
    println!("workgroups of {}, from the {}", SIZES[choice.candidate], choice.origin);
    Ok(())
}
