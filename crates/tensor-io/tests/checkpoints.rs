//! Checkpoints as other tools store them, and as they arrive incomplete.

use std::path::{Path, PathBuf};

use kernwright_tensor_io::{Slice, TensorFile};
use serde_json::{Map, Value, json};

/// A tensor's name, safetensors type, shape and bytes.
type Stored = (String, &'static str, Vec<usize>, Vec<u8>);

/// A shape, codes and scales.
type Loaded = (Vec<usize>, Vec<u8>, Vec<u8>);

const SCALES: [u8; 4] = [127, 0, 254, 120];

fn codes() -> Vec<u8> {
    (0..64).collect()
}

fn stored(name: &str, dtype: &'static str, shape: &[usize], bytes: &[u8]) -> Stored {
    (name.into(), dtype, shape.into(), bytes.into())
}

/// Weights [2, 64] for each of `modules`, as Quark names them.
fn weights(modules: &[&str]) -> Vec<Stored> {
    let parts = |module| {
        [
            stored(&format!("{module}.weight"), "U8", &[2, 32], &codes()),
            stored(&format!("{module}.weight_scale"), "U8", &[2, 2], &SCALES),
        ]
    };
    modules.iter().flat_map(parts).collect()
}

struct Folder(tempfile::TempDir);

impl Folder {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn write(&self, name: &str, bytes: impl AsRef<[u8]>) -> PathBuf {
        let path = self.0.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).and_then(|()| std::fs::write(&path, bytes)).unwrap();
        path
    }

    fn save(&self, name: &str, tensors: &[Stored]) -> PathBuf {
        let (mut header, mut data) = (Map::new(), Vec::<u8>::new());
        for (name, dtype, shape, bytes) in tensors {
            let offsets = [data.len(), data.len() + bytes.len()];
            header.insert(name.clone(), json!({ "dtype": dtype, "shape": shape, "data_offsets": offsets }));
            data.extend(bytes);
        }
        let header = Value::Object(header).to_string();
        self.write(name, [&(header.len() as u64).to_le_bytes(), header.as_bytes(), &data].concat())
    }

    fn index(&self, shards: &[(&str, Vec<Stored>)]) {
        let places = shards
            .iter()
            .flat_map(|(file, tensors)| tensors.iter().map(move |it| (it.0.clone(), json!(file))));
        self.write(
            "model.safetensors.index.json",
            json!({ "weight_map": Map::from_iter(places) }).to_string(),
        );
    }

    fn load(&self, name: &str) -> Result<Loaded, String> {
        load(self.0.path(), name)
    }
}

fn load(path: &Path, name: &str) -> Result<Loaded, String> {
    let file = TensorFile::open(path).map_err(|error| error.to_string())?;
    let loaded = file.mxfp4(name, &Slice::default()).map_err(|error| error.to_string())?;
    Ok((loaded.shape, loaded.codes.into(), loaded.scales.into()))
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(outcome: Result<T, String>, cause: &str) {
    let message = outcome.unwrap_err();
    assert!(message.contains(cause), "{message}");
}

#[test]
fn a_shard_that_the_files_names_promise_is_missed() {
    for (present, missing) in [
        (&["model-00001-of-00002"][..], "model-00002-of-00002"),
        (&["model-00000-of-00002", "model-00001-of-00002"], "model-00002-of-00002"),
        (&["model-00002-of-000002"], "model-00001-of-000002"),
        (&["model-1-of-3", "model-3-of-3"], "model-2-of-3"),
    ] {
        let folder = Folder::new();
        for (number, name) in present.iter().enumerate() {
            folder.save(&format!("{name}.safetensors"), &weights(&[&format!("e.{number}")]));
        }
        assert_refused(folder.load("e.*.weight"), &format!("{missing}.safetensors: it is missing"));
        folder.save(&format!("{missing}.safetensors"), &weights(&[&format!("e.{}", present.len())]));
        assert_eq!(folder.load("e.*.weight").unwrap().0, [present.len() + 1, 2, 64]);
    }
}

#[test]
fn a_shard_or_a_tensor_that_the_index_promises_is_missed() {
    let folder = Folder::new();
    folder.index(&[("a.safetensors", weights(&["e.0"])), ("b.safetensors", weights(&["e.1", "e.2"]))]);
    folder.save("a.safetensors", &weights(&["e.0", "e.2"]));
    assert_refused(folder.load("e.0.weight"), "b.safetensors: it is missing, though the index lists it");
    folder.save("b.safetensors", &weights(&["e.1"]));
    assert_refused(
        folder.load("e.0.weight"),
        "b.safetensors: it lacks \"e.2.weight\", which the index places there",
    );
}

#[test]
fn an_expert_that_lacks_a_part_or_lies_in_another_shard_is_missed() {
    let folder = Folder::new();
    for part in [("e.1.weight", &[2, 32]), ("e.1.scale", &[2, 32])] {
        folder.save(
            "model.safetensors",
            &[weights(&["e.0"]), vec![stored(part.0, "U8", part.1, &codes())]].concat(),
        );
        assert_refused(folder.load("e.*.weight"), "no 4-bit tensor \"e.1.weight\"");
    }
    folder.save("model.safetensors", &[stored("w_blocks", "U8", &[2, 2, 16], &codes())]);
    assert_refused(folder.load("w"), "lack their scales, \"w_scales\"");

    let first = folder.save("m-00001-of-00002.safetensors", &weights(&["e.0", "f.0"]));
    folder.save("m-00002-of-00002.safetensors", &weights(&["e.1"]));
    assert_refused(load(&first, "e.*.weight"), "holds further experts");
    assert_eq!(load(&first, "f.*.weight").unwrap().0, [1, 2, 64]);
}

#[test]
fn a_part_of_split_gguf_is_missed_even_if_the_other_was_renamed() {
    let key = "split.count";
    let header =
        [&3u32.to_le_bytes()[..], &[0; 8], &1u64.to_le_bytes(), &(key.len() as u64).to_le_bytes()].concat();
    let part = [b"GGUF", &header[..], key.as_bytes(), &2u32.to_le_bytes(), &2u16.to_le_bytes()].concat();
    let folder = Folder::new();
    assert_refused(
        load(&folder.write("m-00001-of-00002.gguf", &part), "w"),
        "m-00002-of-00002.gguf: it is missing",
    );
    assert_refused(folder.load("w"), "m-00002-of-00002.gguf: it is missing");
    assert_refused(load(&folder.write("renamed.gguf", &part), "w"), "in 2 parts");
}

#[test]
fn the_index_decides_which_tensors_there_are_and_where() {
    let folder = Folder::new();
    let mut stale = weights(&["a", "b", "unlisted"]);
    stale[0].3.fill(0);
    folder.save("base.safetensors", &stale);
    folder.save("patch.safetensors", &weights(&["a"]));
    folder.index(&[("base.safetensors", weights(&["b"])), ("patch.safetensors", weights(&["a"]))]);
    assert_eq!(folder.load("a.weight").unwrap().1, codes());
    assert_eq!(TensorFile::open(&folder.0).unwrap().entries().len(), 4);
}

#[test]
fn mxfp4_loads_as_each_tool_names_and_types_it() {
    let floats = |scales: [f32; 4]| scales.map(f32::to_le_bytes).concat();
    let powers = floats([1.0, f32::from_bits(1 << 22), 2f32.powi(127), 2f32.powi(-7)]);
    let (bytes, words) = (&[2, 32], &[2, 8]);
    for (name, (dtype, shape), scales) in [
        ("w1.weight", ("I8", bytes), stored("w1.scale", "F8_E8M0", &[2, 2], &SCALES)),
        ("w1.weight", ("I8", bytes), stored("w1.weight_scale_inv", "F8_E8M0", &[2, 2], &SCALES)),
        ("w1.weight", ("I8", bytes), stored("w1.weight_scale_inv", "F32", &[2, 2], &powers)),
        ("mlx.weight", ("U32", words), stored("mlx.scales", "U8", &[2, 2], &SCALES)),
        ("down_proj", ("U8", bytes), stored("down_proj_weight_scale", "U8", &[2, 2], &SCALES)),
    ] {
        let folder = Folder::new();
        folder.save("model.safetensors", &[stored(name, dtype, shape, &codes()), scales]);
        assert_eq!(folder.load(name), Ok((vec![2, 64], codes(), SCALES.into())), "{name}");
    }
}

#[test]
fn scales_that_are_no_powers_of_two_are_refused_wherever_they_lie() {
    for (at, scale) in [(0, 1.5f32), (99, 1.5), (99, -1.0), (99, f32::INFINITY)] {
        let (folder, mut scales) = (Folder::new(), [1f32; 100]);
        scales[at] = scale;
        let scales = stored("w_scale", "F32", &[100, 1], &scales.map(f32::to_le_bytes).concat());
        folder.save("model.safetensors", &[stored("w", "U8", &[100, 16], &[0; 1600]), scales]);
        assert_refused(folder.load("w"), "of two");
    }
}

#[test]
fn mlxs_other_formats_are_named() {
    let codes = stored("l.weight", "U32", &[2, 8], &codes());
    let floats = |name| stored(name, "F16", &[2, 2], &[0; 8]);
    for (beside, format) in [
        (vec![floats("l.scales"), floats("l.biases")], "MLX's integers"),
        (vec![stored("l.scales", "U8", &[2, 4], &[0; 8])], "NVFP4"),
        (vec![stored("l.scales", "U8", &[2, 1], &[0; 2])], "MXFP8"),
    ] {
        let folder = Folder::new();
        folder.save("model.safetensors", &[vec![codes.clone()], beside].concat());
        assert_refused(folder.load("l.weight"), &format!("is {format}, not MXFP4"));
    }
}

/// torchao 0.18 wrote both from the same weights [130, 160], so that their tiles are padded both ways.
#[test]
fn torchaos_scales_load_alike_in_rows_and_swizzled() {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/torchao.safetensors");
    let file = TensorFile::open(path).unwrap();
    assert_eq!(
        file.quantized().iter().map(|entry| entry.name).collect::<Vec<_>>(),
        ["plain.weight", "swizzled.weight"]
    );
    for slice in [Slice::default(), Slice::default().with_rows(31..129).with_columns(64..160)] {
        let [plain, swizzled] =
            ["plain.weight", "swizzled.weight"].map(|name| file.mxfp4(name, &slice).unwrap());
        assert_eq!(
            (plain.shape, plain.codes, plain.scales),
            (swizzled.shape, swizzled.codes, swizzled.scales)
        );
    }
    let plain = file.mxfp4("plain.weight", &Slice::default()).unwrap();
    assert_eq!(
        (&plain.shape[..], &*plain.scales),
        (&[130, 160][..], file.tensor("plain._weight_scale").unwrap().data())
    );

    let folder = Folder::new();
    let parts = [
        stored("l._weight_qdata", "U8", &[2, 32], &codes()),
        stored("l._weight_scale", "U8", &[2, 2], &SCALES),
    ];
    folder.save("model.safetensors", &parts);
    assert_refused(folder.load("l.weight"), "without the metadata");
}

#[test]
fn a_hub_cache_a_broken_index_and_other_folders_say_what_they_are() {
    for (files, cause) in [
        (&[("refs/main", "abc\n"), ("snapshots/abc/x", ""), ("snapshots/later/x", "")][..], "abc\""),
        (&[("snapshots/abc/x", "")], "hub's cache; open its snapshot"),
        (
            &[("m.safetensors.index.json", "{\n\"weight_map\": {\"a\" \"b\"}}")],
            "expected `:` at line 2 column 20",
        ),
        (&[("m.safetensors.index.json", "{\"weight_map\": {}}")], "lists no tensors"),
        (&[("pytorch_model.bin", "")], "PyTorch's pickle; save them as safetensors"),
        (&[("m.safetensors", "\0\0"), ("m.safetensors.aria2", "")], "unfinished download"),
    ] {
        let folder = Folder::new();
        files.iter().for_each(|(name, text)| drop(folder.write(name, text)));
        assert_refused(folder.load("w"), cause);
    }
}

#[cfg(unix)]
#[test]
fn a_file_that_is_cut_short_while_open_is_an_error() {
    let folder = Folder::new();
    let path = folder.save("model.safetensors", &weights(&["a"]));
    let (cut, replaced) =
        (TensorFile::open(&path).unwrap(), folder.save("other.safetensors", &weights(&["a"])));
    std::fs::File::create(&path).unwrap();
    assert_refused(cut.tensor("a.weight").map_err(|error| error.to_string()), "cut short while it was open");

    let kept = TensorFile::open(&replaced).unwrap();
    std::fs::rename(path, replaced).unwrap();
    assert_eq!(kept.tensor("a.weight").unwrap().data(), codes());
}
