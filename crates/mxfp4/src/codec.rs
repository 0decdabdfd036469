//! Quantising, dequantising and changing layout on a device.

use gpu_core::{
    ArtifactFormat, Backend, Capabilities, ElementType, Plan, Program, Region, Result, SlotId, View, pieces,
    require,
};

use crate::format::BLOCK_BYTES;
use crate::kernels::{Portable, VECTOR, bands, items, launch_flat, most_items, type_code};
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
    type_code(element)?;
    let mut plan = Plan::default();
    let sizes = [BLOCK * element.bytes(), BLOCK_BYTES, 1];
    let slots = [
        ("values", VECTOR, rule.is_none()),
        ("codes", VECTOR, rule.is_some()),
        ("scales", 1, rule.is_some()),
    ];
    for ((name, alignment, written), size) in slots.into_iter().zip(sizes) {
        let declare = if written { Plan::output } else { Plan::input };
        declare(&mut plan, name, (blocks * size) as u64, alignment);
    }
    for piece in pieces(0..blocks, most_items(caps, sizes[0])) {
        let (regions, blocks) = ([0, 1, 2].map(|slot| items(SlotId(slot), &piece, sizes[slot])), piece.len());
        match rule {
            Some(rule) => launch_encode(&mut plan, caps, element, rule, blocks, regions)?,
            None => launch_decode(&mut plan, caps, element, blocks, regions)?,
        }
    }
    Ok(plan)
}

/// The regions are the values, codes and scales of so many `blocks`.
pub(crate) fn launch_encode(
    plan: &mut Plan,
    caps: &Capabilities,
    element: ElementType,
    rule: ScaleRule,
    blocks: usize,
    regions: [Region; 3],
) -> Result<()> {
    let kernel = Portable::Quantize.typed(caps, element)?;
    launch_flat(plan, caps, kernel, blocks, regions, [blocks, rule.bias() as usize]);
    Ok(())
}

/// The inverse of [`launch_encode`], on the same regions.
pub(crate) fn launch_decode(
    plan: &mut Plan,
    caps: &Capabilities,
    element: ElementType,
    blocks: usize,
    regions: [Region; 3],
) -> Result<()> {
    let threads_each = if caps.accepts(ArtifactFormat::CudaSource) { 1 } else { 4 };
    launch_flat(
        plan,
        caps,
        Portable::Dequantize.typed(caps, element)?,
        threads_each * blocks,
        regions,
        [blocks],
    );
    Ok(())
}

/// The regions are the codes and scales of `from`, and then those of `to`.
pub(crate) fn launch_convert(
    plan: &mut Plan,
    caps: &Capabilities,
    from: Format,
    to: Format,
    regions: [Region; 4],
) {
    for band in bands(caps, [from, to]) {
        let (rows, blocks) = to.with_rows(band.len()).padded();
        let scalars = [band.len(), from.blocks(), from.layout().code(), to.layout().code(), rows, blocks];
        let parts = [from.band([regions[0], regions[1]], &band), to.band([regions[2], regions[3]], &band)];
        launch_flat(
            plan,
            caps,
            Portable::Convert.kernel(caps),
            rows * blocks,
            parts.into_iter().flatten(),
            scalars,
        );
    }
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
        let slots = [
            plan.input("codes", from.codes_bytes() as u64, VECTOR),
            plan.input("scales", from.scales_bytes() as u64, 1),
            plan.output("new codes", to.codes_bytes() as u64, VECTOR),
            plan.output("new scales", to.scales_bytes() as u64, 1),
        ];
        for expert in (0..to.experts()).filter(|_| to.scales_bytes() > 0) {
            let regions = slots.map(|slot| {
                items(slot, &(expert..expert + 1), plan.slots[slot.0].bytes as usize / to.experts())
            });
            launch_convert(&mut plan, caps, from, to, regions);
        }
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
