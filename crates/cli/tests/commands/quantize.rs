//! What `kernwright quantize` takes from a checkpoint, and what it writes.

use kernwright_tensor_io::{DataType, Tensor, TensorFile};
use serde_json::{Value, json};

use crate::Folder;

/// Saves a model of zeros whose tensors have these names and shapes.
fn model(tensors: &[(&str, &[usize])]) -> Folder {
    let folder = Folder::new();
    folder.write("model/config.json", r#"{"model_type": "kept"}"#);
    // macOS leaves such a file beside each that it copies.
    folder.write("model/._model.safetensors.index.json", "\0\x05\x16\x07");
    let zeros = |&(name, shape): &(&str, &[usize])| {
        let data_type = if name.ends_with("W_q") { DataType::U8 } else { DataType::F32 };
        Tensor::new(name, data_type, shape, vec![0; data_type.bytes(shape).unwrap()]).unwrap()
    };
    folder.save_tensors("model/model.safetensors", &tensors.iter().map(zeros).collect::<Vec<_>>());
    folder
}

/// The name and shape of each MXFP4 tensor that `flags` give.
fn quantized(folder: &Folder, flags: &str) -> Vec<String> {
    let advice = folder.json(&format!("quantize model -o out {flags}"))["load"].clone();
    assert!(advice.as_str().unwrap().contains("(\"out\")"), "{advice}");
    let file = TensorFile::open(folder.0.path().join("out")).unwrap();
    file.quantized().into_iter().map(|entry| format!("{} {:?}", entry.name, entry.shape.unwrap())).collect()
}

#[test]
fn each_scale_rule_gives_the_bytes_that_it_gave_in_release_0_1_0() {
    let (folder, released) =
        (Folder::new(), concat!(env!("CARGO_MANIFEST_DIR"), "/../tensor-io/tests/fixtures/quantized-v1"));
    let read = |name: &str| std::fs::read(format!("{released}/{name}")).unwrap();
    folder.write("w.npy", read("input.npy"));
    for rule in ["even", "floor", "rceil", "ceil"] {
        folder.json(&format!("quantize w.npy --rule {rule} -o w.safetensors"));
        assert_eq!(
            std::fs::read(folder.0.path().join("w.safetensors")).unwrap(),
            read(&format!("{rule}.safetensors"))
        );
    }
}

#[test]
fn the_scales_of_another_format_are_left() {
    let folder =
        model(&[("l.W_q", &[2, 64]), ("l.scale", &[2, 32]), ("l.zero", &[2, 32]), ("m.scale", &[2, 32])]);
    assert_eq!(quantized(&folder, "--rule even"), ["m.scale [2, 32]"]);
}

const MIXTURE: [(&str, &[usize]); 7] = [
    ("lm_head.weight", &[8, 32]),
    ("model.embed_tokens.weight", &[8, 32]),
    ("model.layers.0.conv.weight", &[8, 1, 32]),
    ("model.layers.0.mlp.experts.0.gate_proj.weight", &[64, 32]),
    ("model.layers.0.mlp.gate.weight", &[4, 32]),
    ("model.layers.0.odd.weight", &[32, 40]),
    ("model.layers.0.router.weight", &[4, 32]),
];

#[test]
fn usual_leaves_embeddings_heads_and_routers() {
    assert_eq!(
        quantized(&model(&MIXTURE), "--usual"),
        ["model.layers.0.mlp.experts.0.gate_proj.weight [64, 32]"]
    );
}

#[test]
fn usual_turns_just_the_weights_that_are_stored_transposed() {
    let layers = ["h.0.c_fc.weight [128, 32]", "h.0.c_proj.weight [32, 128]"];
    for (up, down) in [([32, 128], [128, 32]), ([128, 32], [32, 128])] {
        let folder =
            model(&[("h.0.c_fc.weight", &up), ("h.0.c_proj.weight", &down), ("wte.weight", &[8, 32])]);
        assert_eq!(quantized(&folder, "--usual"), layers);
    }
    let experts = ["l.0.experts.down_proj [2, 32, 64]", "l.0.experts.gate_up_proj [2, 128, 32]"];
    for (up, down) in [([2, 32, 128], [2, 64, 32]), ([2, 128, 32], [2, 32, 64])] {
        let folder = model(&[("l.0.experts.gate_up_proj", &up), ("l.0.experts.down_proj", &down)]);
        assert_eq!(quantized(&folder, "--usual"), experts);
    }
}

#[test]
fn the_layout_of_compressed_tensors_comes_with_its_config() {
    let folder = model(&MIXTURE);
    let name = "model.layers.0.mlp.experts.0.gate_proj.weight";
    assert_eq!(quantized(&folder, "--layout compressed-tensors"), [format!("{name} [64, 32]")]);
    assert_eq!(folder.load("out", &format!("{name}_packed")).0, [64, 16]);
    assert_eq!(folder.load("out", &format!("{name}_scale")).0, [64, 1]);
    let config: Value =
        serde_json::from_slice(&std::fs::read(folder.0.path().join("out/config.json")).unwrap()).unwrap();
    assert_eq!(config["model_type"], "kept");
    assert_eq!(
        config["quantization_config"]["ignore"].as_array().unwrap()[2..],
        ["mlp.gate", "odd", "router"].map(|module| json!(format!("model.layers.0.{module}")))
    );
    folder.assert_fails(
        "quantize model --layout compressed-tensors -o one.safetensors",
        2,
        "writes a folder",
    );
    folder.write("model/config.json", r#"{"quantization_config": {}}"#);
    folder.assert_fails("quantize model --layout compressed-tensors -o again", 1, "quantised already");
}
