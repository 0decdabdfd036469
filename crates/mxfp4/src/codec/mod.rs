//! Quantising, dequantising and changing layout on a device.

pub(crate) mod launches;

use gpu_core::{Backend, Capabilities, ElementType, Plan, Program, Result, View, pieces, require};
use launches::{launch_convert, launch_decode, launch_encode};

use crate::format::BLOCK_BYTES;
use crate::kernels::{Encoded, Type, VECTOR, items, most_items};
use crate::{BLOCK, Format, Layout, MatrixView, ScaleRule};

/// Quantises row-major values to plain MXFP4, for one shape or any with fewer rows.
pub struct Quantize<B: Backend>(Codec<B>);

impl<B: Backend> Quantize<B> {
    /// Compiles the quantisation of `rows` x `columns` values of type `element`.
    pub fn prepare(
        backend: &B,
        rows: usize,
        columns: usize,
        element: ElementType,
        rule: ScaleRule,
    ) -> Result<Self> {
        Codec::prepare(backend, Format::new(rows, columns, Layout::Plain)?, element, Some(rule)).map(Self)
    }

    /// The format of the result.
    pub fn format(&self) -> Format {
        self.0.format
    }

    /// Queues the first `rows` rows. `values` must start at a multiple of 16 bytes.
    pub fn run(
        &self,
        stream: &mut B::Stream<'_>,
        rows: usize,
        values: View<'_, B>,
        to: MatrixView<'_, B>,
    ) -> Result<()> {
        self.0.run(stream, rows, values, to)
    }
}

/// Decodes plain MXFP4 to row-major values, for one shape or any with fewer rows.
///
/// The values are exact in f32 and bf16 unless they overflow, and are rounded to even in f16.
pub struct Dequantize<B: Backend>(Codec<B>);

impl<B: Backend> Dequantize<B> {
    /// Compiles the decoding of `rows` x `columns` values to type `element`.
    pub fn prepare(backend: &B, rows: usize, columns: usize, element: ElementType) -> Result<Self> {
        Codec::prepare(backend, Format::new(rows, columns, Layout::Plain)?, element, None).map(Self)
    }

    /// Queues the first `rows` rows. `values` must start at a multiple of 16 bytes.
    pub fn run(
        &self,
        stream: &mut B::Stream<'_>,
        rows: usize,
        from: MatrixView<'_, B>,
        values: View<'_, B>,
    ) -> Result<()> {
        self.0.run(stream, rows, values, from)
    }
}

/// Either direction: it quantises if it has a rule.
struct Codec<B: Backend> {
    format: Format,
    element: ElementType,
    rule: Option<ScaleRule>,
    program: Program<B>,
}

impl<B: Backend> Codec<B> {
    fn prepare(backend: &B, format: Format, element: ElementType, rule: Option<ScaleRule>) -> Result<Self> {
        let plan = plan_codec(backend.capabilities(), format.scales_bytes(), element, rule)?;
        Ok(Self { format, element, rule, program: Program::prepare(backend, plan)? })
    }

    fn run(
        &self,
        stream: &mut B::Stream<'_>,
        rows: usize,
        values: View<'_, B>,
        matrix: MatrixView<'_, B>,
    ) -> Result<()> {
        let most = self.format.rows();
        require!(rows <= most, "this was prepared for up to {most} rows, not {rows}");
        let format = Format::new(rows, self.format.columns(), Layout::Plain)?;
        let matrix = matrix.expect(self.format).or_else(|_| matrix.expect(format))?;
        let views = [values, matrix.codes, matrix.scales];
        if rows == most {
            return self.program.run(stream, &views);
        }
        let plan = plan_codec(
            self.program.backend().capabilities(),
            format.scales_bytes(),
            self.element,
            self.rule,
        )?;
        self.program.run_variant(stream, &plan, &views)
    }
}

fn plan_codec(
    caps: &Capabilities,
    blocks: usize,
    element: ElementType,
    rule: Option<ScaleRule>,
) -> Result<Plan> {
    let (mut plan, value_type, values_bytes) = (Plan::default(), Type::of(element)?, BLOCK * element.bytes());
    let mut declare = |name, block_bytes: usize, alignment, is_written| {
        let declare = if is_written { Plan::output } else { Plan::input };
        declare(&mut plan, name, (blocks * block_bytes) as u64, alignment)
    };
    let values = declare("values", values_bytes, VECTOR, rule.is_none());
    let codes = declare("codes", BLOCK_BYTES, VECTOR, rule.is_some());
    let scales = declare("scales", 1, 1, rule.is_some());
    for piece in pieces(0..blocks, most_items(caps, values_bytes)) {
        let values = (items(values, &piece, values_bytes), value_type);
        let matrix = Encoded { codes: items(codes, &piece, BLOCK_BYTES), scales: items(scales, &piece, 1) };
        match rule {
            Some(rule) => launch_encode(&mut plan, caps, values, rule, matrix),
            None => launch_decode(&mut plan, caps, values, matrix),
        }
    }
    Ok(plan)
}

/// Copies a matrix, or a stack of them, from one layout to another. Padding is never read, and is written as zeros.
pub struct Convert<B: Backend> {
    from: Format,
    to: Format,
    program: Program<B>,
}

impl<B: Backend> Convert<B> {
    /// Compiles the conversion of matrices of format `from` to `layout`.
    pub fn prepare(backend: &B, from: Format, layout: Layout) -> Result<Self> {
        let (to, caps) = (from.with_layout(layout)?, backend.capabilities());
        let mut plan = Plan::default();
        let codes = plan.input("codes", from.codes_bytes() as u64, VECTOR);
        let scales = plan.input("scales", from.scales_bytes() as u64, 1);
        let new_codes = plan.output("new codes", to.codes_bytes() as u64, VECTOR);
        let new_scales = plan.output("new scales", to.scales_bytes() as u64, 1);
        let old = Encoded { codes: plan.whole(codes), scales: plan.whole(scales) };
        let new = Encoded { codes: plan.whole(new_codes), scales: plan.whole(new_scales) };
        launch_convert(&mut plan, caps, (old, from), (new, to));
        Ok(Self { from, to, program: Program::prepare(backend, plan)? })
    }

    /// The format of the result.
    pub fn format(&self) -> Format {
        self.to
    }

    /// Queues the copy.
    pub fn run(
        &self,
        stream: &mut B::Stream<'_>,
        from: MatrixView<'_, B>,
        to: MatrixView<'_, B>,
    ) -> Result<()> {
        let (from, to) = (from.expect(self.from)?, to.expect(self.to)?);
        self.program.run(stream, &[from.codes, from.scales, to.codes, to.scales])
    }
}
