//! `kernwright quantize`: a checkpoint goes through piece by piece, so that little of it is in memory.

mod folder;
mod layout;
mod report;
mod selection;
mod usual;

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use indicatif::{ProgressBar, ProgressStyle};
use kernwright::Device;
use kernwright::mxfp4::{self, BLOCK, ScaleRule};
use kernwright_tensor_io::{Declaration, Destination, Entry, Metadata, Tensor, TensorFile, Writer};

use self::folder::Folder;
use self::layout::{Layout, compressed_tensors_config};
use self::report::Row;
use self::selection::{Selection, Step};
use crate::input::{Source, safetensors_destination};
use crate::session::{Session, Summary, Usage};
use crate::signals::{catch_interrupt, is_interrupted};

/// The values, or the copied bytes, of one piece.
const PIECE: usize = 1 << 22;

pub(crate) fn rule_parser() -> impl TypedValueParser<Value = ScaleRule> {
    PossibleValuesParser::new(["even", "floor", "rceil", "ceil"]).try_map(|name| name.parse::<ScaleRule>())
}

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    source: Source,
    /// A safetensors file, or a new folder to keep a checkpoint's shards and its other files
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
    /// How a block's scale follows from its largest value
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
        let file = self.source.open(Some(&self.output))?;
        // Quantising costs less than the transfer to a GPU and back.
        let device = session.open(|| Device::Host)?;
        let mut summary = Summary::new(session, &device);
        let bar = ProgressBar::no_length();
        bar.set_style(ProgressStyle::with_template("{bar:24} {bytes}/{total_bytes}, {eta} left")?);
        let mut pass =
            Pass { device, rule: self.rule, layout: self.layout, file: file.as_ref(), bar, rows: Vec::new() };
        catch_interrupt();
        let outcome = summary.timed(|| match &file {
            Some(file) if !self.source.names_a_tensor() => {
                let steps = self.selection.steps(file, self.layout == Layout::CompressedTensors)?;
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
        summary.finish();
        Ok(())
    }
}

struct Pass<'a> {
    device: Device,
    rule: ScaleRule,
    layout: Layout,
    file: Option<&'a TensorFile>,
    bar: ProgressBar,
    rows: Vec<Row>,
}

impl Pass<'_> {
    fn single(&mut self, tensor: &Tensor<'_>, output: &Path) -> Result<()> {
        let destination = safetensors_destination(output, "blocks and scales")?;
        let mut writer =
            destination.begin(&self.layout.declare(tensor.name(), tensor.shape())?, &Metadata::new())?;
        self.bar.set_length(tensor.data().len() as u64);
        self.quantize(tensor, &mut writer)?;
        Ok(writer.finish()?)
    }

    fn checkpoint(&mut self, file: &TensorFile, steps: &[Step<'_>], output: &Path) -> Result<()> {
        let bytes = steps.iter().filter_map(|step| step.entry.data_type.bytes(&step.entry.shape));
        self.bar.set_length(bytes.sum::<usize>() as u64);
        let config = (self.layout == Layout::CompressedTensors).then(|| compressed_tensors_config(steps));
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
                None => declared.extend(self.layout.declare(name, &step.shape())?),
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
        self.rows.push(Row::new(tensor, Some(reason)));
        Ok(())
    }

    fn quantize(&mut self, tensor: &Tensor<'_>, writer: &mut Writer) -> Result<()> {
        let ([blocks, scales], mut row) =
            (self.layout.declare(tensor.name(), tensor.shape())?, Row::new(tensor, None));
        for piece in tensor.pieces(PIECE)? {
            let (values, rounded) = piece.to_f32()?;
            let matrix = self.device.quantize(&values, [values.len() / BLOCK, BLOCK], self.rule)?;
            writer.append(&blocks.name, matrix.codes())?;
            writer.append(&scales.name, matrix.scales())?;
            row.add(&values, &mxfp4::host::try_dequantize(&matrix)?, rounded);
            self.advance(piece.data().len())?;
        }
        self.rows.push(row);
        Ok(())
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
