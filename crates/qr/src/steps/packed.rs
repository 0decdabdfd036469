//! Q and R of tiny matrices, in one launch.

use gpu_core::Result;
use kernwright_dense::algorithm::{Part, Step, Wave};

use crate::families::packed::{self, PackedArguments};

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
        let arguments = PackedArguments {
            a: wave.region(a),
            h: wave.region(r),
            tau: None,
            q: wave.region_if_any(q),
            batch: wave.matrices.len(),
            m: a.height,
            n: a.width,
            a_strides: wave.strides(a),
            h_strides: wave.strides(r),
            q_strides: wave.strides(q),
            h_rows: r.height,
            q_columns: q.width,
            nonnegative,
            width: 0,
            together: 0,
        };
        packed::launch(wave.plan, wave.caps, wave.real, arguments);
        Ok(())
    }
}
