//! Puts each launch's uniform struct where its dispatch can read it.
//!
//! A run may sit in the caller's encoder for any time before it is submitted, so a struct is never overwritten.
//! A prepared plan has its own in a [`Recording`]. Other runs, such as those of fewer rows, share the device's
//! [`Arena`], which files a struct by its content: a run that has come before writes nothing.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use gpu_core::{Error, Launch, Plan, Result, require};
use wgpu::BufferUsages;

use super::capabilities::binding_alignment;
use super::context::{Context, WORD};
use super::wgpu;

const UNIFORM_WORDS: usize = 32;
/// The size of a launch's uniform struct.
pub(crate) const UNIFORM_BYTES: u64 = UNIFORM_WORDS as u64 * WORD;
/// The structs that a page of the arena holds, in 2 MiB at the usual alignment.
const PAGE_STRUCTS: usize = 8192;

type Uniform = [u32; UNIFORM_WORDS];

/// Where the structs of a run lie.
pub(crate) struct Placed {
    pub(crate) buffer: wgpu::Buffer,
    /// The first byte of each launch's.
    pub(crate) offsets: Vec<u64>,
}

/// The uniform structs of all of a plan's launches, in one buffer that is never written again.
#[derive(Clone)]
pub struct Recording(wgpu::Buffer);

impl Recording {
    /// It serves runs whose views all start at a binding's alignment.
    pub(crate) fn new(context: &Context, plan: &Plan) -> Result<Self> {
        let uniforms = pack_all(context, plan, &vec![0; plan.slots.len()])?;
        context.filled_buffer(&spaced(context, &uniforms), BufferUsages::UNIFORM).map(Self)
    }

    pub(crate) fn placed(&self, context: &Context) -> Placed {
        Placed { buffer: self.0.clone(), offsets: (0..self.0.size()).step_by(stride(context)).collect() }
    }
}

/// The structs of the runs that have no [`Recording`].
#[derive(Default)]
pub(crate) struct Arena(Mutex<Option<Page>>);

struct Page {
    buffer: wgpu::Buffer,
    /// The place of each struct that it holds, counted in structs.
    places: HashMap<Uniform, usize>,
    capacity: usize,
}

impl Page {
    /// One with room for at least so many structs.
    fn new(context: &Context, least: usize) -> Result<Self> {
        let fitting = context.limits.max_buffer_size / stride(context) as u64;
        let capacity = (fitting.min(PAGE_STRUCTS as u64) as usize).max(least);
        let usage = BufferUsages::UNIFORM | BufferUsages::COPY_DST;
        let buffer = context.create_buffer((capacity * stride(context)) as u64, usage)?;
        Ok(Self { buffer, places: HashMap::with_capacity(capacity), capacity })
    }
}

impl Arena {
    /// Makes the first page, so that no run has to.
    pub(crate) fn prepare(&self, context: &Context) -> Result<()> {
        let mut page = self.lock();
        if page.is_none() {
            *page = Some(Page::new(context, 1)?);
        }
        Ok(())
    }

    /// Places the structs of `plan`, for slots that start at `slot_offsets` in their buffers.
    pub(crate) fn place(&self, context: &Context, plan: &Plan, slot_offsets: &[u64]) -> Result<Placed> {
        let (uniforms, mut current) = (pack_all(context, plan, slot_offsets)?, self.lock());
        let has_room = |page: &Page| {
            let unknown = uniforms.iter().filter(|uniform| !page.places.contains_key(*uniform));
            page.places.len() + unknown.count() <= page.capacity
        };
        // A full page lives on in the runs that use it.
        let mut page = match current.take().filter(has_room) {
            Some(page) => page,
            None => Page::new(context, uniforms.len())?,
        };
        let (first_free, stride, mut new) = (page.places.len(), stride(context), Vec::new());
        let place = |uniform| {
            let place = page.places.entry(uniform).or_insert_with(|| {
                new.push(uniform);
                first_free + new.len() - 1
            });
            (*place * stride) as u64
        };
        let offsets = uniforms.into_iter().map(place).collect();
        if !new.is_empty() {
            // The queue does this before whatever is submitted next.
            let (at, bytes) = ((first_free * stride) as u64, spaced(context, &new));
            let write = || context.queue.write_buffer(&page.buffer, at, &bytes);
            context.guarded("passing arguments", bytes.len() as u64, write)?;
        }
        Ok(Placed { buffer: current.insert(page).buffer.clone(), offsets })
    }

    fn lock(&self) -> MutexGuard<'_, Option<Page>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The bytes from one struct to the next.
fn stride(context: &Context) -> usize {
    UNIFORM_BYTES.next_multiple_of(context.limits.min_uniform_buffer_offset_alignment.into()) as usize
}

fn spaced(context: &Context, uniforms: &[Uniform]) -> Vec<u8> {
    let mut bytes = vec![0; stride(context) * uniforms.len()];
    for (place, uniform) in bytes.chunks_mut(stride(context)).zip(uniforms) {
        place[..size_of::<Uniform>()].copy_from_slice(bytemuck::cast_slice(uniform));
    }
    bytes
}

fn pack_all(context: &Context, plan: &Plan, slot_offsets: &[u64]) -> Result<Vec<Uniform>> {
    let alignment = binding_alignment(&context.limits);
    plan.launches.iter().map(|launch| pack(launch, slot_offsets, alignment)).collect()
}

fn pack(launch: &Launch, slot_offsets: &[u64], alignment: u64) -> Result<Uniform> {
    let (count, mut uniform) = (launch.regions.len() + launch.scalars.len(), Uniform::default());
    require!(count <= UNIFORM_WORDS, "a launch has {count} arguments, and WGSL kernels take {UNIFORM_WORDS}");
    let starts =
        launch.regions.iter().map(|region| (slot_offsets[region.slot.0] + region.offset) % alignment);
    for (word, value) in uniform.iter_mut().zip(starts.chain(launch.scalars.iter().copied())) {
        *word = u32::try_from(value).map_err(|_| {
            Error::Unsupported(format!("a size or stride of {value} is beyond WGSL's 32-bit integers"))
        })?;
    }
    Ok(uniform)
}
