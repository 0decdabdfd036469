//! Whole routines on small matrices, each in one launch.

use gpu_core::declare::Specialise;
use gpu_core::{ElementType, Region, Result};
use kernwright_dense::algorithm::{Part, Step, Wave};
use kernwright_dense::kernels::{Words, cuda, wgsl};

use super::verdict::Code;
use crate::families::packed::{self, PackedArguments, Packing};
use crate::{Shape, Strides};

pub(crate) struct PackedQr {
    pub(crate) a: Part,
    pub(crate) q: Part,
    pub(crate) r: Part,
    pub(crate) nonnegative: bool,
}

impl Step for PackedQr {
    fn reads(&self) -> Vec<Part> {
        vec![self.a]
    }

    fn writes(&self) -> Vec<Part> {
        vec![self.q, self.r]
    }

    fn plan(&self, wave: &mut Wave<'_>) -> Result<()> {
        let Self { a, q, r, nonnegative } = *self;
        let held = Shape { columns: a.height.min(a.width).max(q.width), ..wave.shape(a) };
        let arguments = PackedArguments {
            a: wave.region(a),
            h: wave.region(r),
            tau: None,
            q: wave.region_if_any(q),
            packing: Packing::new(held, a.width.saturating_sub(a.height), wave.real, wave.caps),
            n: a.width,
            a_strides: wave.strides(a),
            h_strides: wave.strides(r),
            q_strides: wave.strides(q),
            h_rows: r.height,
            q_columns: q.width,
            nonnegative,
        };
        packed::launch(wave.plan, wave.caps, wave.real, arguments);
        Ok(())
    }
}

gpu_core::arguments! {
    pub(super) struct PackedLstsqArguments {
        /// A, or its transpose if it is wide.
        tall: Region as { cuda: "const real", wgsl: "Stored" },
        b: Region as { cuda: "const real", wgsl: "Stored" },
        ridges: Option<Region> as { cuda: "const real", wgsl: "Stored" },
        x: Region as { cuda: "real", wgsl: "Stored" },
        residuals: Region as { cuda: "real", wgsl: "Stored" },
        status: Region as { cuda: "int", wgsl: "u32" },
        packing: Packing,
        /// The ridge's rows.
        top: usize,
        sides: usize,
        is_wide: bool,
        tall_strides: Strides,
        b_strides: Strides,
        x_strides: Strides,
        ridges_stride: usize,
        ridge_root: Words,
        rcond: Words,
    }
}

gpu_core::kernel! {
    pub(super) struct PackedLstsqKernel {
        double: bool = false,
        tall: bool = false,
        /// The values in WGSL's workgroup memory.
        capacity: usize = 4096,
    }
    entry: "qr_packed_lstsq",
    sources: [cuda("qr/packed_lstsq.cu"), wgsl("qr/packed_lstsq.wgsl")],
    arguments: PackedLstsqArguments,
    enums: [Code],
}

/// Its parts are those of [`PackedLstsqArguments`].
#[derive(Clone, Copy)]
pub(crate) struct PackedLstsq {
    pub(crate) tall: Part,
    pub(crate) b: Part,
    pub(crate) ridges: Option<Part>,
    pub(crate) x: Part,
    pub(crate) residuals: Part,
    pub(crate) status: Part,
    pub(crate) is_wide: bool,
    pub(crate) top: usize,
    pub(crate) ridge: f64,
    pub(crate) rcond: f64,
}

impl Step for PackedLstsq {
    fn reads(&self) -> Vec<Part> {
        [self.tall, self.b].into_iter().chain(self.ridges).collect()
    }

    fn writes(&self) -> Vec<Part> {
        vec![self.x, self.residuals, self.status]
    }

    fn plan(&self, wave: &mut Wave<'_>) -> Result<()> {
        let Self { tall, b, ridges, x, residuals, status, is_wide, top, ridge, rcond } = *self;
        let (real, caps) = (wave.real, wave.caps);
        let packing =
            Packing::new(Shape { rows: top + tall.height, ..wave.shape(tall) }, b.width, real, caps);
        let arguments = PackedLstsqArguments {
            tall: wave.region(tall),
            b: wave.region(b),
            ridges: ridges.map(|ridges| wave.region(ridges)),
            x: wave.region(x),
            residuals: wave.region(residuals),
            status: wave.region(status),
            packing,
            top,
            sides: b.width,
            is_wide,
            tall_strides: wave.strides(tall),
            b_strides: wave.strides(b),
            x_strides: wave.strides(x),
            ridges_stride: ridges.map_or(0, |ridges| wave.strides(ridges).matrix),
            ridge_root: Words::new(ridge.sqrt(), real),
            rcond: Words::new(rcond, real),
        };
        let kernel = PackedLstsqKernel {
            double: real == ElementType::F64,
            tall: packing.is_tall(caps),
            capacity: packed::capacity(real, caps),
        };
        packing.launch(wave.plan, caps, real, kernel.on(caps), arguments);
        Ok(())
    }
}
