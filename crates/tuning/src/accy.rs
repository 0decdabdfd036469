//! The launch-tuning artifact of tiny.accy, version 6.
//!
//! Such files can be inspected, merged and rewritten. Their keys describe kernels in tiny.accy's own
//! terms, so their records never serve a [`Tuner`](crate::Tuner). The codec follows a description of
//! the format, and has not been compared with a file that tiny.accy wrote.

// The fields and values are the format's own, and are in its order.
#![allow(missing_docs)]

use crate::error::rule;
use crate::hash::Fnv;
use crate::wire::{Wire, wire_structs};
use crate::{Error, Measurement, Ranked, Table, table};

const MAGIC: u32 = 0x4151_5431;
const VERSION: u32 = 6;

/// The best measurement for each key.
pub type Artifact = Table<Key, Measurement>;

/// Whether `bytes` start as an artifact does.
pub fn is_artifact(bytes: &[u8]) -> bool {
    bytes.starts_with(&MAGIC.to_le_bytes())
}

/// The file of `artifact`. Equal artifacts give equal bytes.
pub fn encode(artifact: &Artifact) -> Vec<u8> {
    table::encode(MAGIC, VERSION, artifact)
}

/// Reads a file, all of it or none.
pub fn decode(bytes: &[u8]) -> Result<Artifact, Error> {
    table::decode(table::open(MAGIC, VERSION, bytes)?)
}

/// The fingerprint of a file.
pub fn fingerprint(bytes: &[u8]) -> u64 {
    Fnv::START.bytes("accy.exec.tuning").number(VERSION.into()).bytes(bytes).0
}

/// What [`Identity::name_hash`] holds for a device called `name`.
pub fn name_hash(name: &str) -> u64 {
    Fnv::START.bytes("accy.exec.tuning.device.name").bytes(name).0
}

/// What [`Identity::driver_hash`] holds for a driver of `version`.
pub fn driver_hash(version: &str) -> u64 {
    Fnv::START.bytes("accy.exec.tuning.driver.version").bytes(version).0
}

/// Declares enums that are stored as their place in the list, and default to their first value.
macro_rules! wire_enums {
    ($($name:ident { $first:ident $(, $value:ident)* })+) => {$(
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum $name { #[default] $first, $($value),* }

        impl $name {
            /// Every value, in the format's order.
            pub const ALL: &[Self] = &[Self::$first, $(Self::$value),*];
        }

        impl Wire for $name {
            fn put(&self, out: &mut Vec<u8>) {
                (*self as u32).put(out);
            }

            fn take(input: &mut &[u8]) -> Result<Self, Error> {
                Self::ALL.get(u32::take(input)? as usize).copied().ok_or(Error::Damaged("it has an unknown tag"))
            }
        }
    )+};
}

wire_enums! {
    Backend { Cuda, Vulkan, Metal, External, WebGpu, Cpu, Wasm }
    Family { NvidiaCuda, Vulkan, AppleMetal, External, WebGpu, NativeCpu, WebAssembly }
    Format { Ptx, Cubin, SpirV, Msl, Metallib, External, Wgsl, CpuMachineCode, CpuObject, WebAssemblyModule }
    Type { I1, I8, I16, I32, I64, U8, U16, U32, U64, F16, Bf16, F32, F64, Key }
    ResourceClass { Unknown, MemoryBound, Balanced, ComputeWeighted }
    TileKind { None, MatrixProduct, Reduction, Elementwise }
    Reduction { None, Sum, Max, Min }
}

/// The version that opens each record.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Version6;

impl Wire for Version6 {
    fn put(&self, out: &mut Vec<u8>) {
        VERSION.put(out);
    }

    fn take(input: &mut &[u8]) -> Result<Self, Error> {
        match u32::take(input)? {
            VERSION => Ok(Self),
            other => Err(Error::Version(other)),
        }
    }
}

/// An optional number is its value, or 0, and then whether it is present.
macro_rules! optional_numbers {
    ($($type:ty),+) => {$(
        impl Wire for Option<$type> {
            fn put(&self, out: &mut Vec<u8>) {
                self.unwrap_or(0).put(out);
                self.is_some().put(out);
            }

            fn take(input: &mut &[u8]) -> Result<Self, Error> {
                let value = Wire::take(input)?;
                Ok(bool::take(input)?.then_some(value))
            }
        }
    )+};
}

optional_numbers!(u32, u64);

/// An optional type is whether it is present, and then its value, or f32.
impl Wire for Option<Type> {
    fn put(&self, out: &mut Vec<u8>) {
        self.is_some().put(out);
        self.unwrap_or(Type::F32).put(out);
    }

    fn take(input: &mut &[u8]) -> Result<Self, Error> {
        Ok(bool::take(input)?.then_some(Type::take(input)?))
    }
}

wire_structs! {
    pub struct Key {
        pub version: Version6,
        pub identity: Identity,
        pub subgroup: Subgroup,
        pub limits: Limits,
        pub features: Features,
        pub work: Work,
        pub tile: Tile,
        pub candidates: u32,
        pub launch_resources_hash: u64,
    }

    pub struct Identity {
        pub backend: Backend,
        pub family: Family,
        pub format: Format,
        pub vendor_id: Option<u32>,
        pub device_id: Option<u32>,
        pub name_hash: u64,
        pub driver_hash: Option<u64>,
    }

    pub struct Subgroup {
        pub supported: bool,
        pub min_size: u32,
        pub max_size: u32,
        pub shuffle: bool,
        pub ballot: bool,
        pub vote: bool,
        pub arithmetic: bool,
        pub scan: bool,
    }

    pub struct Limits {
        pub max_threads: u32,
        pub threads: [u32; 3],
        pub grid: [u32; 3],
        pub shared_bytes: u32,
    }

    pub struct Features {
        /// Bit n is [`Type::ALL`]`[n]`.
        pub element_types: u64,
        pub tensor_cores: bool,
        pub cooperative_matrix: bool,
        pub dynamic_shared_memory: bool,
    }

    pub struct Work {
        pub output_layout_hash: u64,
        pub input_layout_hash: u64,
        pub elements: u64,
        pub resource_class: ResourceClass,
        pub operations_per_kib: u64,
        pub static_bytes_complete: bool,
    }

    pub struct Tile {
        pub kind: TileKind,
        pub m: u32,
        pub n: u32,
        pub k: u32,
        pub batch: u32,
        pub input_type: Option<Type>,
        pub output_type: Option<Type>,
        pub input_bytes: u32,
        pub output_bytes: u32,
        pub scratch_bytes: u32,
        pub reduction: Reduction,
        pub rank: u32,
        pub axis: u32,
        pub extent: u32,
    }
}

impl Tile {
    fn fits_its_kind(&self) -> bool {
        let Self { kind, m, n, k, batch, reduction, rank, axis, extent, .. } = *self;
        let typed = self.input_type.is_some()
            && self.output_type.is_some()
            && self.input_bytes > 0
            && self.output_bytes > 0;
        let reduces_nothing = (reduction, rank, axis, extent) == (Reduction::None, 0, 0, 0);
        let bare = Self { kind, batch: 1, ..Self::default() };
        match kind {
            TileKind::None => *self == bare,
            TileKind::Elementwise => m > 0 && n > 0 && *self == Self { m, n, ..bare },
            TileKind::MatrixProduct => m > 0 && n > 0 && k > 0 && batch > 0 && typed && reduces_nothing,
            TileKind::Reduction => {
                m > 0
                    && (n, k, batch) == (extent, axis, 1)
                    && typed
                    && reduction != Reduction::None
                    && extent > 0
                    && axis < rank
            }
        }
    }
}

impl Ranked<Key> for Measurement {
    fn beats(&self, other: &Self) -> bool {
        self.rank() < other.rank()
    }

    fn check(&self, key: &Key) -> Result<(), Error> {
        rule(key.features.element_types >> Type::ALL.len() == 0, "a record has an unknown element type")?;
        rule(key.tile.fits_its_kind(), "a record's tile does not fit its kind")?;
        Measurement::check(self, key.candidates)
    }
}
