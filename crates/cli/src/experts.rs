//! `kernwright grouped` and `kernwright experts`.

use std::ops::Range;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use kernwright::Device;
use kernwright::mxfp4::experts::{Projection, Routed, SwiGlu};
use kernwright::mxfp4::{Element, Format, Layout, Matrix, bf16, f16};
use kernwright_tensor_io::{Destination, Slice, TensorFile};

use crate::input::{Values, open};
use crate::output::{self, Dtype};
use crate::quantization::Quantization;
use crate::session::{Session, Summary};
use crate::weights::{Quantized, range};

/// Calls `$job.perform` with the types of its input and its result.
macro_rules! typed {
    ($job:ident, $session:ident) => {
        match ($job.shared.quantization.is_f16(), $job.shared.dtype) {
            (true, Dtype::F32) => $job.perform::<f16, f32>($session),
            (true, Dtype::Bf16) => $job.perform::<f16, bf16>($session),
            (true, Dtype::F16) => $job.perform::<f16, f16>($session),
            (false, Dtype::F32) => $job.perform::<bf16, f32>($session),
            (false, Dtype::Bf16) => $job.perform::<bf16, bf16>($session),
            (false, Dtype::F16) => $job.perform::<bf16, f16>($session),
        }
    };
}

#[derive(clap::Args)]
#[command(mut_arg("activations", |argument| argument.default_value("bf16")))]
struct Shared {
    /// 4-bit weights: a safetensors or GGUF file, or a checkpoint's folder
    weights: PathBuf,
    /// Write the result to this npy or safetensors file
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
    /// The type of the result
    #[arg(long, value_enum, default_value = "bf16")]
    dtype: Dtype,
    /// Load only these experts, such as 0..16
    #[arg(long, value_name = "RANGE", value_parser = range)]
    experts: Option<Range<usize>>,
    /// Leave out the biases that lie beside the weights
    #[arg(long)]
    no_bias: bool,
    #[command(flatten)]
    quantization: Quantization,
    /// The slope of SwiGLU's sigmoid
    #[arg(long, default_value_t = SwiGlu::default().alpha)]
    alpha: f32,
    /// Where SwiGLU's inputs are clamped
    #[arg(long, default_value_t = SwiGlu::default().limit)]
    limit: f32,
}

impl Shared {
    fn load<'a>(&self, file: &'a TensorFile, name: Option<&str>) -> Result<Stack<'a>> {
        let slice = Slice::default().with_experts(self.experts.clone());
        let Quantized { name, matrix, input_scale, .. } = Quantized::read(file, name, &slice)?;
        Ok(Stack { matrix, input_scale, bias: if self.no_bias { None } else { file.bias(&name, &slice)? } })
    }

    fn swiglu(&self) -> SwiGlu {
        SwiGlu { alpha: self.alpha, limit: self.limit }
    }
}

/// Weights, with their bias.
struct Stack<'a> {
    matrix: Matrix<'a>,
    input_scale: Option<f32>,
    bias: Option<Vec<f32>>,
}

impl Stack<'_> {
    fn projection(&self) -> Projection<'_> {
        Projection { weights: &self.matrix, bias: self.bias.as_deref() }
    }

    fn describe(&self, label: &str, summary: &mut Summary<'_>) {
        let (format, has_bias) = (self.matrix.format(), self.bias.is_some());
        let shape = [format.experts(), format.rows(), format.columns()];
        let text = format!("{shape:?}, {} a bias", if has_bias { "with" } else { "without" });
        summary.add(label, text, serde_json::json!({ "shape": shape, "bias": has_bias }));
    }

    /// Its rows and those of `linear`, in turn.
    fn interleave(&self, linear: &Stack<'_>) -> Result<Stack<'static>> {
        fn weave<T: Copy>(even: &[T], odd: &[T], rows: usize) -> Vec<T> {
            let row = (even.len() / rows.max(1)).max(1);
            even.chunks(row)
                .zip(odd.chunks(row))
                .flat_map(|(even, odd)| [even, odd])
                .collect::<Vec<_>>()
                .concat()
        }
        let ([even, odd], format) = ([&self.matrix, &linear.matrix], self.matrix.format());
        ensure!(
            format == odd.format() && self.bias.is_some() == linear.bias.is_some(),
            "--gate and --up must have one shape, and a bias each or none"
        );
        let rows = format.experts() * format.rows();
        let both = Format::of(format.encoding(), 2 * format.rows(), format.columns(), Layout::Plain)?
            .with_experts(format.experts())?;
        Ok(Stack {
            matrix: Matrix::new(
                both,
                weave(even.codes(), odd.codes(), rows),
                weave(even.scales(), odd.scales(), rows),
            )?
            .with_tensor_scales(&weave(even.tensor_scales(), odd.tensor_scales(), rows))?,
            input_scale: None,
            bias: self.bias.as_ref().zip(linear.bias.as_ref()).map(|(even, odd)| weave(even, odd, rows)),
        })
    }
}

#[derive(clap::Args)]
pub(crate) struct Grouped {
    /// A file that holds A, of shape [M, K]
    a: PathBuf,
    #[command(flatten)]
    shared: Shared,
    /// The weights [E, N, K] to take, where there are several. A * stands for the numbers of experts
    #[arg(long, value_name = "NAME")]
    tensor: Option<String>,
    /// How many consecutive rows of A each expert has, such as 3,0,5. One expert needs none
    #[arg(long, value_delimiter = ',')]
    counts: Vec<usize>,
    /// Apply gpt-oss's SwiGLU, which leaves N / 2 columns
    #[arg(long)]
    swiglu: bool,
}

impl Grouped {
    pub(crate) fn run(self, session: &Session) -> Result<()> {
        typed!(self, session)
    }

    fn perform<T: Element, C: Element>(&self, session: &Session) -> Result<()> {
        let shared = &self.shared;
        let (destination, file) =
            (Destination::new(&shared.output)?, open(&shared.weights, Some(&shared.output))?);
        let (a, stack) = (
            Values::read(&open(&self.a, Some(&shared.output))?, None)?,
            shared.load(&file, self.tensor.as_deref())?,
        );
        let (format, swiglu) = (stack.matrix.format(), self.swiglu.then(|| shared.swiglu()));
        let rows = a.rows_of(format.columns())?;
        let counts = if self.counts.is_empty() { &vec![rows] } else { &self.counts };
        ensure!(
            counts.len() == format.experts()
                && counts.iter().map(|&count| count as u128).sum::<u128>() == rows as u128,
            "--counts must share the {rows} rows of A among {} experts",
            format.experts()
        );
        let device = session.open(|| Device::for_job(2.0 * (a.data.len() * format.rows()) as f64))?;
        let mut summary = Summary::new(session, &device);
        stack.describe("weights", &mut summary);
        let (values, activations) = (a.narrow::<T>(), shared.quantization.activations(stack.input_scale)?);
        let c: Vec<C> =
            summary.timed(|| device.grouped(&values, counts, stack.projection(), activations, swiglu))?;
        let columns = if self.swiglu { format.rows() / 2 } else { format.rows() };
        output::write(&destination, "c", &a.with_columns(columns), &c)?;
        summary.wrote(destination.path());
        summary.finish()
    }
}

#[derive(clap::Args)]
pub(crate) struct Layer {
    /// A safetensors or npz file with `x` [.., H], and `ids` and `gates` [.., top-k]
    tokens: PathBuf,
    #[command(flatten)]
    shared: Shared,
    /// The weights [E, 2 I, H], whose even rows are the gates. A * stands for the numbers of experts
    #[arg(long, value_name = "NAME")]
    up: String,
    /// The gates' weights [E, I, H], where they are stored apart from those of --up
    #[arg(long, value_name = "NAME")]
    gate: Option<String>,
    /// The weights [E, H, I]
    #[arg(long, value_name = "NAME")]
    down: String,
}

impl Layer {
    pub(crate) fn run(self, session: &Session) -> Result<()> {
        typed!(self, session)
    }

    fn perform<T: Element, Y: Element>(&self, session: &Session) -> Result<()> {
        let shared = &self.shared;
        let (destination, file) =
            (Destination::new(&shared.output)?, open(&shared.weights, Some(&shared.output))?);
        let (mut up, down) = (shared.load(&file, Some(&self.up))?, shared.load(&file, Some(&self.down))?);
        if let Some(gate) = &self.gate {
            up = shared.load(&file, Some(gate))?.interleave(&up)?;
        }
        let tokens = open(&self.tokens, Some(&shared.output))?;
        let (x, gates) = (Values::of(&tokens.tensor("x")?)?, Values::of(&tokens.tensor("gates")?)?);
        let (ids, format) = (tokens.tensor("ids")?, up.matrix.format());
        x.rows_of(format.columns())?;
        let [_, top_k] = gates.as_rows()?;
        ensure!(
            ids.shape() == gates.shape && gates.shape == x.with_columns(top_k),
            "`x` has shape {:?}, so `ids` and `gates` must both be {:?}",
            x.shape,
            x.with_columns(top_k)
        );
        // An id outside the loaded experts adds nothing, so the results of several ranges add up to the layer's.
        let first = shared.experts.as_ref().map_or(0, |experts| experts.start) as f64;
        let shift = |&id: &f64| (id.fract() == 0.0).then_some((id - first) as i32);
        let ids: Vec<_> = ids
            .to_f64()?
            .0
            .iter()
            .map(shift)
            .collect::<Option<_>>()
            .context("`ids` must be whole numbers")?;
        if shared.experts.is_none() && ids.iter().any(|&id| !(0..format.experts() as i32).contains(&id)) {
            log::warn!("some ids name none of the {} experts, and add nothing", format.experts());
        }

        // `up` takes two operations for each weight, and `down` has half as many weights.
        let device = session.open(|| Device::for_job(3.0 * (x.data.len() * top_k * format.rows()) as f64))?;
        let mut summary = Summary::new(session, &device);
        up.describe("up", &mut summary);
        down.describe("down", &mut summary);
        let (values, weights) = (x.narrow::<T>(), [up.projection(), down.projection()]);
        let routed = Routed { x: &values[..], ids: &ids[..], gates: &gates.data[..] };
        let activations = shared.quantization.activations(None)?;
        let y: Vec<Y> =
            summary.timed(|| device.expert_layer(routed, top_k, weights, activations, shared.swiglu()))?;
        output::write(&destination, "y", &x.with_columns(down.matrix.format().rows()), &y)?;
        summary.wrote(destination.path());
        summary.finish()
    }
}
