//! Quantising, dequantising and changing layout on a device.

pub(crate) mod launches;

use std::fmt;

use gpu_core::{Backend, Capabilities, ElementType, Plan, Program, Result, View, require};
use launches::{Pair, launch_convert};

use crate::kernels::{Encoded, F32_ALIGNMENT, Type, VECTOR};
use crate::{Encoding, Format, Layout, MatrixView, Quantizer, ScaleRule};

/// Quantises row-major values to the plain layout, for one shape or any with fewer rows.
pub struct Quantize<B: Backend>(Codec<B>);

impl<B: Backend> fmt::Debug for Quantize<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Quantize")
            .field("format", &self.0.format)
            .field("element", &self.0.element)
            .finish_non_exhaustive()
    }
}

impl<B: Backend> Quantize<B> {
    /// Compiles the quantisation of `rows` x `columns` values of type `element` to MXFP4.
    pub fn prepare(
        backend: &B,
        rows: usize,
        columns: usize,
        element: ElementType,
        rule: ScaleRule,
    ) -> Result<Self> {
        Self::prepare_to(backend, rows, columns, element, rule)
    }

    /// The same in any encoding. One tensor scale serves all the rows of a run.
    pub fn prepare_to(
        backend: &B,
        rows: usize,
        columns: usize,
        element: ElementType,
        quantizer: impl Into<Quantizer>,
    ) -> Result<Self> {
        let quantizer = quantizer.into();
        let format = Format::of(quantizer.encoding(), rows, columns, Layout::Plain)?;
        Codec::prepare(backend, format, element, Some(quantizer)).map(Self)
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

/// Decodes the plain layout to row-major values, for one shape or any with fewer rows.
///
/// The values of MXFP4 are exact in f32 and bf16 unless they overflow, and are rounded to even in f16.
pub struct Dequantize<B: Backend>(Codec<B>);

impl<B: Backend> fmt::Debug for Dequantize<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Dequantize")
            .field("format", &self.0.format)
            .field("element", &self.0.element)
            .finish_non_exhaustive()
    }
}

impl<B: Backend> Dequantize<B> {
    /// Compiles the decoding of `rows` x `columns` values from MXFP4 to type `element`.
    pub fn prepare(backend: &B, rows: usize, columns: usize, element: ElementType) -> Result<Self> {
        Self::prepare_from(backend, Encoding::Mxfp4, rows, columns, element)
    }

    /// The same from any `encoding`.
    pub fn prepare_from(
        backend: &B,
        encoding: Encoding,
        rows: usize,
        columns: usize,
        element: ElementType,
    ) -> Result<Self> {
        Codec::prepare(backend, Format::of(encoding, rows, columns, Layout::Plain)?, element, None).map(Self)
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

/// Either direction: it quantises if it has a quantizer.
struct Codec<B: Backend> {
    format: Format,
    element: ElementType,
    quantizer: Option<Quantizer>,
    program: Program<B>,
}

impl<B: Backend> Codec<B> {
    fn prepare(
        backend: &B,
        format: Format,
        element: ElementType,
        quantizer: Option<Quantizer>,
    ) -> Result<Self> {
        let plan = plan_codec(backend.capabilities(), format, element, quantizer)?;
        Ok(Self { format, element, quantizer, program: Program::prepare(backend, plan)? })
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
        let format = self.format.with_rows(rows);
        let [codes, scales, tensor_scales] =
            matrix.expect(self.format).or_else(|_| matrix.expect(format))?.views();
        let views = [values, codes, scales, tensor_scales];
        if rows == most {
            return self.program.run(stream, &views);
        }
        let plan = plan_codec(self.program.backend().capabilities(), format, self.element, self.quantizer)?;
        self.program.run_variant(stream, &plan, &views)
    }
}

fn plan_codec(
    caps: &Capabilities,
    format: Format,
    element: ElementType,
    quantizer: Option<Quantizer>,
) -> Result<Plan> {
    let (mut plan, value_type) = (Plan::default(), Type::of(element)?);
    let mut declare = |name, bytes: usize, alignment, is_written| {
        let declare = if is_written { Plan::output } else { Plan::input };
        declare(&mut plan, name, bytes as u64, alignment)
    };
    let quantizes = quantizer.is_some();
    let values = declare("values", format.rows() * format.columns() * element.bytes(), VECTOR, !quantizes);
    let slots = [
        declare("codes", format.codes_bytes(), VECTOR, quantizes),
        declare("scales", format.scales_bytes(), 1, quantizes),
        declare("tensor scales", format.tensor_scales_bytes(), F32_ALIGNMENT, quantizes),
    ];
    if quantizes {
        plan.reads_as(values, element);
    }
    let pair =
        Pair { values: plan.whole(values), value_type, matrix: Encoded::in_slots(&plan, slots), format };
    match quantizer {
        Some(quantizer) => pair.launch_encode(&mut plan, caps, quantizer),
        None => pair.launch_decode(&mut plan, caps),
    }
    Ok(plan)
}

/// Copies a matrix, or a stack of them, from one layout to another. Padding is never read, and is written as zeros.
///
/// Tensor scales are the same in every layout. They are copied if both views have them, and may be left out of both.
pub struct Convert<B: Backend> {
    from: Format,
    to: Format,
    /// It copies any tensor scales too.
    program: Program<B>,
    /// Its variant that leaves them out.
    without_tensor_scales: Plan,
}

impl<B: Backend> fmt::Debug for Convert<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Convert").field("from", &self.from).field("to", &self.to).finish_non_exhaustive()
    }
}

impl<B: Backend> Convert<B> {
    /// Compiles the conversion of matrices of format `from` to `layout`.
    pub fn prepare(backend: &B, from: Format, layout: Layout) -> Result<Self> {
        let to = from.with_layout(layout)?;
        let plan = |tensor_scales_bytes| plan_convert(backend.capabilities(), from, to, tensor_scales_bytes);
        let program = Program::prepare(backend, plan(to.tensor_scales_bytes()))?;
        Ok(Self { from, to, program, without_tensor_scales: plan(0) })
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
        let views = [from.expect_codes(self.from)?.views(), to.expect_codes(self.to)?.views()];
        if self.to.tensor_scales_bytes() > 0 && from.tensor_scales.is_none() && to.tensor_scales.is_none() {
            return self.program.run_variant(stream, &self.without_tensor_scales, views.as_flattened());
        }
        from.expect(self.from).and(to.expect(self.to))?;
        self.program.run(stream, views.as_flattened())
    }
}

fn plan_convert(caps: &Capabilities, from: Format, to: Format, tensor_scales_bytes: usize) -> Plan {
    let mut plan = Plan::default();
    let old = [
        plan.input("codes", from.codes_bytes() as u64, VECTOR),
        plan.input("scales", from.scales_bytes() as u64, 1),
        plan.input("tensor scales", tensor_scales_bytes as u64, F32_ALIGNMENT),
    ];
    let new = [
        plan.output("new codes", to.codes_bytes() as u64, VECTOR),
        plan.output("new scales", to.scales_bytes() as u64, 1),
        plan.output("new tensor scales", tensor_scales_bytes as u64, F32_ALIGNMENT),
    ];
    let [old, new] = [old, new].map(|slots| Encoded::in_slots(&plan, slots));
    launch_convert(&mut plan, caps, (old, from), (new, to));
    plan
}
