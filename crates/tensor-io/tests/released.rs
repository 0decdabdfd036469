//! What `kernwright quantize` of release 0.1.0 wrote. Every later release must pass this with these very files.
//!
//! `RULE.safetensors` is `input.npy` under each scale rule, and `RULE.npy` is what that release decoded from it. The
//! folder `sharded` and the file `merged.safetensors` came from one checkpoint, whose matrices had the same values.

use std::path::Path;

use kernwright_tensor_io::{DataType, Metadata, Slice, TensorFile};

fn open(name: &str) -> TensorFile {
    TensorFile::open(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/quantized-v1").join(name))
        .unwrap()
}

fn values(file: &TensorFile, name: &str) -> Vec<f32> {
    file.tensor(name).unwrap().to_f32().unwrap().0
}

fn decoded(file: &TensorFile, name: &str, shape: &[usize]) -> Vec<f32> {
    const E2M1: [f32; 8] = [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0];
    let weights = file.mxfp4(name, &Slice::default()).unwrap();
    assert_eq!(weights.shape, shape);
    let codes = weights.codes.iter().flat_map(|byte| [byte & 15, byte >> 4]);
    let value = |(at, code): (usize, u8)| {
        let sign = if code < 8 { 1.0 } else { -1.0 };
        sign * E2M1[usize::from(code & 7)] * 2f32.powi(i32::from(weights.scales[at / 32]) - 127)
    };
    codes.enumerate().map(value).collect()
}

#[test]
fn the_file_of_each_scale_rule_opens_whole() {
    for rule in ["even", "floor", "rceil", "ceil"] {
        let file = open(&format!("{rule}.safetensors"));
        assert_eq!(file.entries().len(), 2);
        assert_eq!(decoded(&file, "w", &[4, 64]), values(&open(&format!("{rule}.npy")), rule), "{rule}");
    }
}

#[test]
fn a_checkpoint_opens_whole_as_shards_and_merged() {
    let expected = values(&open("even.npy"), "even");
    for (name, shards) in
        [("sharded", 2), ("sharded/model.safetensors.index.json", 2), ("merged.safetensors", 1)]
    {
        let file = open(name);
        assert_eq!((file.shards().len(), file.entries().len()), (shards, 7));
        assert!(
            file.shards()
                .iter()
                .all(|shard| shard.metadata == Metadata::from([("format".into(), "pt".into())]))
        );
        assert_eq!(decoded(&file, "layer.weight", &[4, 64]), expected);
        assert_eq!(decoded(&file, "experts.up", &[2, 2, 64]), expected);
        assert_eq!(
            file.bias("layer.weight", &Slice::default()).unwrap().unwrap(),
            [-1.8125, 0.5, -1.1875, 1.125]
        );
        assert_eq!(values(&file, "ids"), [0.0, 1.0, 2.0]);
        assert_eq!(values(&file, "norm"), [-1.8125, 0.5]);
        assert_eq!(file.entry("norm").unwrap().data_type, DataType::BF16);
    }
}
