//! Times a kernel that only reads, which is the floor of any that streams as many bytes through this backend.
//!
//! `cargo run --release -p kernwright-wgpu --example read_rate -- BYTES...`

use gpu_core::{ArtifactFormat, Backend, Buffer, Kernel, Plan, Program};
use kernwright_wgpu::Wgpu;

/// A workgroup reads 16 KiB. It writes only if it meets a word that the data does not have.
const SOURCE: &str = "
struct Arguments { data: u32, vectors: u32 }
@group(0) @binding(0) var<uniform> args: Arguments;
@group(0) @binding(1) var<storage, read_write> data: array<vec4u>;

@compute @workgroup_size(256)
fn read_all(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let at = args.data / 16u + min(1024u * group.x + thread + vec4u(0u, 256u, 512u, 768u), vec4u(args.vectors - 1u));
    if all((data[at.x] | data[at.y] | data[at.z] | data[at.w]) == vec4u(1u << 31u)) {
        data[at.x] = vec4u();
    }
}";
/// Copies take turns until this much has been read, so that none is found in a cache.
const WALKED_BYTES: usize = 150 << 20;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let gpu = Wgpu::open(0)?;
    println!("{}", gpu.capabilities().identity.name);
    for argument in std::env::args().skip(1) {
        let vectors = argument.parse::<usize>()?.div_ceil(16).max(1);
        let words: Vec<_> =
            (0..4 * vectors as u32).map(|index| index.wrapping_mul(2_654_435_761) >> 1).collect();
        let copies =
            (0..(WALKED_BYTES / 16 / vectors).clamp(6, 256)).map(|_| Buffer::from_slice(&gpu, &words));
        let (copies, mut plan) = (copies.collect::<Result<Vec<_>, _>>()?, Plan::default());
        let data = plan.output("data", 16 * vectors as u64, 16).region(0, 16 * vectors as u64);
        let kernel = Kernel::from_text(ArtifactFormat::Wgsl, "read_all", &[SOURCE]);
        plan.launch(kernel, [vectors.div_ceil(1024), 1, 1], 256).regions([data]).scalars([vectors]);
        let program = Program::prepare(&gpu, plan)?;
        let mut times = gpu.time_replays(15, &mut |stream| {
            copies.iter().try_for_each(|copy| program.run(stream, &[copy.view()]))
        })?;
        times.sort_unstable();
        let microseconds = times[7].as_secs_f64() * 1e6 / copies.len() as f64;
        println!(
            "{argument:>12} bytes {microseconds:>9.2} us {:>7.2} TB/s",
            16e-6 * vectors as f64 / microseconds
        );
    }
    Ok(())
}
