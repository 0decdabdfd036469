//! What people usually quantise in a transformer: the weights of the products within its numbered blocks.

use kernwright_tensor_io::{Entry, TensorFile};

/// Words that, anywhere in a name, mark what is left as it is.
const LEFT: [(&str, &[&str]); 4] = [
    ("an embedding", &["embed", "relative_attention_bias"]),
    ("a head", &["lm_head", "classifier", "shared_head"]),
    ("a router", &["router", ".gate.weight", ".gate.wg.", "shared_expert_gate"]),
    ("not of the language model", &["vision", "visual", "audio_tower", "projector"]),
];
/// The modules that are `Conv1D` in GPT-2 and its kin, and `Linear` in other models.
const CONV_1D: [&str; 4] = ["c_attn.weight", "c_fc.weight", "c_proj.weight", "q_attn.weight"];

/// How a checkpoint lays out the weights whose names do not tell.
pub(super) struct Conventions {
    has_conv_1d: bool,
    has_transposed_experts: bool,
}

impl Conventions {
    pub(super) fn of(file: &TensorFile) -> Self {
        // Both of these modules have more outputs than inputs.
        let is_conv_1d = |Entry { name, shape, .. }: &Entry| {
            CONV_1D[..2].iter().any(|ending| name.ends_with(ending))
                && matches!(shape[..], [rows, columns] if rows < columns)
        };
        let is_transposed = |up: &Entry| {
            let down = file.entry(&format!("{}down_proj", up.name.strip_suffix("gate_up_proj")?))?;
            let (&[_, hidden, doubled], &[_, inner, outputs]) = (&up.shape[..], &down.shape[..]) else {
                return None;
            };
            Some(hidden == outputs && doubled == 2 * inner)
        };
        Self {
            has_conv_1d: file.entries().iter().any(is_conv_1d),
            has_transposed_experts: file.entries().iter().any(|entry| is_transposed(entry) == Some(true)),
        }
    }

    /// Whether `entry` is stored as [.., K, N].
    pub(super) fn is_transposed(&self, entry: &Entry) -> bool {
        self.has_conv_1d && CONV_1D.iter().any(|ending| entry.name.ends_with(ending))
            || self.has_transposed_experts && is_stack_of_experts(entry)
    }
}

fn is_stack_of_experts(entry: &Entry) -> bool {
    entry.shape.len() == 3 && entry.name.contains("experts")
}

pub(super) fn is_in_a_block(name: &str) -> bool {
    name.split('.').skip(1).any(|part| part.parse::<u32>().is_ok())
}

/// Why the matrix `entry` is usually left as it is, if it is.
pub(super) fn reason_to_leave(entry: &Entry) -> Option<&'static str> {
    let Entry { name, shape, .. } = entry;
    let marked = LEFT.iter().find(|(_, words)| words.iter().any(|word| name.contains(word)));
    match marked {
        Some((what, _)) => Some(what),
        None if !is_in_a_block(name) => Some("outside the numbered blocks"),
        None if is_stack_of_experts(entry) || shape.len() == 2 && name.ends_with("weight") => None,
        None => Some("not the weights of a product"),
    }
}
