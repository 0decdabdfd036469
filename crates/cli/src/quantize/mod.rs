//! `kernwright quantize`: a checkpoint goes through piece by piece, so that little of it is in memory.

mod folder;
mod layout;
mod report;
mod selection;
mod usual;

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use kernwright::Device;
use kernwright::mxfp4::{self, Encoding, Quantizer, ScaleRule, TensorScale};
use kernwright_tensor_io::{Declaration, Destination, Entry, Metadata, Tensor, TensorFile, Writer};

use self::folder::Folder;
use self::layout::{Layout, compressed_tensors_config};
use self::report::Row;
use self::selection::{Selection, Step};
use crate::input::Source;
use crate::output::safetensors_destination;
use crate::quantization::{WeightsFormat, rule_parser};
use crate::session::{Session, Summary, Usage};
use crate::signals::{catch_interrupt, is_interrupted};

/// The values, or the copied bytes, of one piece.
const PIECE: usize = 1 << 22;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    source: Source,
    /// A safetensors file, or a new folder to keep a checkpoint's shards and its other files
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
    #[command(flatten)]
    format: WeightsFormat,
    /// How the scale of a block of MXFP4 follows from its largest value
    #[arg(long, default_value_t, value_parser = rule_parser())]
    rule: ScaleRule,
    /// The names and shapes to store the result under
    #[arg(long, value_enum, default_value = "gpt-oss", conflicts_with_all = ["tensor", "random"])]
    layout: Layout,
    #[command(flatten)]
    selection: Selection,
}

impl Arguments {
    pub(crate) fn run(self, session: &Session) -> Result<()> {
        let (encoding, quantizer) = (self.format.encoding, self.format.by(self.rule));
        ensure!(
            encoding == Encoding::Mxfp4 || self.rule == ScaleRule::default(),
            Usage(format!("--rule is for MXFP4; {encoding} has only one"))
        );
        let file = self.source.open(Some(&self.output))?;
        // Quantising costs less than the transfer to a GPU and back.
        let device = session.open(|| Device::Host)?;
        let mut summary = Summary::new(session, &device);
        let bar = ProgressBar::no_length();
        bar.set_style(ProgressStyle::with_template("{bar:24} {bytes}/{total_bytes}, {eta} left")?);
        let mut pass =
            Pass { device, quantizer, layout: self.layout, file: file.as_ref(), bar, rows: Vec::new() };
        catch_interrupt();
        let outcome = summary.timed(|| match &file {
            Some(file) if !self.source.names_a_tensor() => {
                let steps = self.selection.steps(file, encoding, self.layout == Layout::CompressedTensors)?;
                pass.checkpoint(file, &steps, &self.output)
            }
            _ => {
                let tensor = self.source.tensor(&file)?;
                let is_transposed = self.selection.transposes(tensor.name());
                pass.single(&if is_transposed { tensor.transposed()? } else { tensor }, &self.output)
            }
        });
        pass.bar.finish_and_clear();
        outcome?;
        report::print(&mut summary, &pass.rows);
        summary.wrote(&self.output);
        let advice = self.layout.advice(&self.output);
        summary.add("load", &advice, advice.clone());
        summary.finish()
    }
}

struct Pass<'a> {
    device: Device,
    quantizer: Quantizer,
    layout: Layout,
    file: Option<&'a TensorFile>,
    bar: ProgressBar,
    rows: Vec<Row>,
}

impl Pass<'_> {
    fn single(&mut self, tensor: &Tensor<'_>, output: &Path) -> Result<()> {
        let destination = safetensors_destination(output, "blocks and scales")?;
        let mut writer =
            destination.begin(&self.declare(tensor.name(), tensor.shape())?, &Metadata::new())?;
        self.bar.set_length(tensor.data().len() as u64);
        self.quantize(tensor, &mut writer)?;
        Ok(writer.finish()?)
    }

    fn checkpoint(&mut self, file: &TensorFile, steps: &[Step<'_>], output: &Path) -> Result<()> {
        let bytes = steps.iter().filter_map(|step| step.entry.data_type.bytes(&step.entry.shape));
        self.bar.set_length(bytes.sum::<usize>() as u64);
        let config = (self.layout == Layout::CompressedTensors)
            .then(|| compressed_tensors_config(steps, self.quantizer.encoding()));
        let Some(mut folder) = Folder::new(file, output)? else {
            ensure!(
                config.is_none(),
                Usage("--layout compressed-tensors takes a model's folder, and writes a folder".into())
            );
            let destination = safetensors_destination(output, "blocks and scales")?;
            return self.shard(file, steps, &merged_metadata(file)?, &destination).map(drop);
        };
        config.map(|config| folder.configure(config)).transpose()?;
        for (index, shard) in file.shards().iter().enumerate() {
            let own: Vec<_> = steps.iter().filter(|step| step.entry.shard == index).cloned().collect();
            folder.add(shard, |destination| self.shard(file, &own, &shard.metadata, destination))?;
        }
        folder.finish()
    }

    /// Writes one file, and returns what is in it.
    fn shard(
        &mut self,
        file: &TensorFile,
        steps: &[Step<'_>],
        metadata: &Metadata,
        destination: &Destination,
    ) -> Result<Vec<Declaration>> {
        let mut declared = Vec::new();
        for step @ Step { entry: Entry { name, data_type, shape, .. }, skipped, .. } in steps {
            match skipped {
                Some(_) => declared.push(Declaration::new(name, *data_type, shape)),
                None => declared.extend(self.declare(name, &step.shape())?),
            }
        }
        let mut writer = destination.begin(&declared, metadata)?;
        for Step { entry, skipped, is_transposed } in steps {
            let tensor = file.tensor(&entry.name)?;
            match skipped {
                Some(reason) => self.copy(&tensor, reason, &mut writer)?,
                None if *is_transposed => self.quantize(&tensor.transposed()?, &mut writer)?,
                None => self.quantize(&tensor, &mut writer)?,
            }
        }
        writer.finish()?;
        Ok(declared)
    }

    fn copy(&mut self, tensor: &Tensor<'_>, reason: &str, writer: &mut Writer) -> Result<()> {
        for piece in tensor.data().chunks(PIECE) {
            writer.append(tensor.name(), piece)?;
            self.advance(piece.len())?;
        }
        self.rows.push(Row::new(tensor, Some(reason), tensor.data().len()));
        Ok(())
    }

    fn declare(&self, name: &str, shape: &[usize]) -> Result<Vec<Declaration>> {
        self.layout.declare(name, shape, self.quantizer.encoding())
    }

    fn quantize(&mut self, tensor: &Tensor<'_>, writer: &mut Writer) -> Result<()> {
        let (encoding, parts) = (self.quantizer.encoding(), self.declare(tensor.name(), tensor.shape())?);
        let mut row =
            Row::new(tensor, None, parts.iter().filter_map(|part| part.data_type.bytes(&part.shape)).sum());
        // Each matrix of a stack has its own tensor scale.
        let shape = tensor.shape();
        let (stack, matrix) =
            shape.split_at(if encoding.has_tensor_scales() { shape.len().saturating_sub(2) } else { 0 });
        let (rows, mut matrices) =
            (matrix.iter().rev().skip(1).product(), tensor.pieces(matrix.iter().product())?);
        let fused = self.fused_scale(tensor.name())?;
        for _ in 0..stack.iter().product::<usize>() {
            let (own, mut quantizer) = (matrices.next(), self.quantizer);
            if let [_, _, tensor_scales] = &parts[..] {
                let scale = self.tensor_scale(own.iter())?.max(fused);
                let stored =
                    self.layout.tensor_scales(scale.value().expect("it is no longer to be measured"), rows);
                writer.append(&tensor_scales.name, bytemuck::cast_slice(&stored))?;
                quantizer = Quantizer::Nvfp4(scale);
            }
            for piece in own.as_ref().map(|own| own.pieces(PIECE)).transpose()?.into_iter().flatten() {
                let (values, rounded) = piece.to_f32()?;
                let matrix = self.device.quantize_to(
                    &values,
                    [values.len() / encoding.span(), encoding.span()],
                    quantizer,
                )?;
                writer.append(&parts[0].name, matrix.codes())?;
                writer.append(&parts[1].name, matrix.scales())?;
                row.add(&values, &mxfp4::host::try_dequantize(&matrix)?, encoding, rounded);
                self.advance(piece.data().len())?;
            }
        }
        self.rows.push(row);
        Ok(())
    }

    /// The least tensor scale of the weights `name` that suits those with which they are fused.
    fn fused_scale(&self, name: &str) -> Result<TensorScale> {
        let Some(file) = self.file.filter(|_| self.quantizer.encoding().has_tensor_scales()) else {
            return Ok(TensorScale::MEASURED);
        };
        let is_there = |other: &String| file.entry(other).is_some_and(|entry| entry.data_type.is_float());
        let others =
            self.layout.fused_with(name).into_iter().filter(is_there).map(|other| file.tensor(&other));
        self.tensor_scale(others.collect::<Result<Vec<_>, _>>()?.iter())
    }

    /// The one that suits all the `tensors`.
    fn tensor_scale<'t>(&self, tensors: impl Iterator<Item = &'t Tensor<'t>>) -> Result<TensorScale> {
        let mut largest = TensorScale::of::<f32>(&[]);
        for tensor in tensors {
            for piece in tensor.pieces(PIECE)? {
                largest = largest.max(TensorScale::of(&piece.to_f32()?.0));
                self.advance(0)?;
            }
        }
        Ok(largest)
    }

    fn advance(&self, bytes: usize) -> Result<()> {
        self.file.inspect(|file| file.release());
        self.bar.inc(bytes as u64);
        ensure!(!is_interrupted(), "interrupted; nothing was written");
        Ok(())
    }
}

/// The metadata of every shard, for one file.
fn merged_metadata(file: &TensorFile) -> Result<Metadata> {
    let mut merged = Metadata::new();
    for (key, value) in file.shards().iter().flat_map(|shard| &shard.metadata) {
        let earlier = merged.insert(key.clone(), value.clone());
        ensure!(
            earlier.is_none_or(|earlier| earlier == *value),
            "the shards' metadata differ in {key:?}; write to a folder to keep each"
        );
    }
    Ok(merged)
}
