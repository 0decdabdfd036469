//! Whatever a file holds, reading it gives tensors or an error, and never a panic or a huge allocation.

use std::io::{Cursor, Write};

use kernwright_tensor_io::{DataType, Declaration, Destination, Metadata, Slice, TensorFile};

fn string(text: &str) -> Vec<u8> {
    [&(text.len() as u64).to_le_bytes(), text.as_bytes()].concat()
}

/// One MXFP4 block, whose element j has code j % 16 if j < 16, and 15 - j % 16 otherwise.
fn gguf() -> Vec<u8> {
    let (word, long) = (|x: u32| x.to_le_bytes().to_vec(), |x: u64| x.to_le_bytes().to_vec());
    let names = [string("names"), word(9), word(8), long(1), string("a")].concat();
    let tensor = [string("w"), word(2), long(32), long(1), word(39), long(0)].concat();
    let mut file = [b"GGUF".into(), word(3), long(1), long(1), names, tensor].concat();
    file.resize(file.len().next_multiple_of(32), 0);
    file.push(127);
    file.extend((0..16).map(|j| j | (15 - j) << 4));
    file
}

fn safetensors() -> Vec<u8> {
    let header = r#"{"w":{"dtype":"F4","shape":[1,32],"data_offsets":[0,16]},
        "w_scale":{"dtype":"U8","shape":[1,1],"data_offsets":[16,17]}}"#;
    [string(header), vec![1; 17]].concat()
}

fn npz() -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    archive.start_file("w.npy", zip::write::SimpleFileOptions::default()).unwrap();
    archive.write_all(&npy()).unwrap();
    archive.finish().unwrap().into_inner()
}

fn npy() -> Vec<u8> {
    b"\x93NUMPY\x01\x00\x39\x00{'descr': '>i2', 'fortran_order': True, 'shape': (2, 2)}\n12345678".into()
}

/// The codes of its last MXFP4 tensor, once everything in it has been read.
fn read(bytes: &[u8]) -> kernwright_tensor_io::Result<Vec<u8>> {
    let mut stored = tempfile::NamedTempFile::new().unwrap();
    stored.write_all(bytes).unwrap();
    let file = TensorFile::open(stored.path())?;
    file.entries().iter().try_for_each(|entry| file.tensor(&entry.name).map(drop))?;
    file.quantized()
        .iter()
        .try_fold(Vec::new(), |_, entry| Ok(file.mxfp4(entry.name, &Slice::default())?.codes.into()))
}

#[test]
fn ggufs_halves_are_put_in_order() {
    let codes = [0xfedc_ba98_7654_3210_u64, 0x0123_4567_89ab_cdef].map(u64::to_le_bytes).concat();
    assert_eq!(read(&gguf()).unwrap(), codes);
}

#[test]
fn every_cut_is_refused_and_no_changed_byte_does_harm() {
    for file in [gguf(), safetensors(), npz(), npy()] {
        read(&file).unwrap();
        for at in 0..file.len() {
            assert!(read(&file[..at]).is_err(), "{at} bytes of {}", file.escape_ascii());
            for byte in [0, 1, 9, 27, b'9', 0x7f, 0xff] {
                let mut changed = file.clone();
                changed[at] = byte;
                let message = read(&changed).err().map(|error| error.to_string()).unwrap_or_default();
                assert!(!message.contains('\u{1b}'), "{message:?}");
            }
        }
    }
}

#[test]
fn a_file_written_in_pieces_appears_only_when_whole() {
    let folder = tempfile::tempdir().unwrap();
    let destination = Destination::new(folder.path().join("x.safetensors")).unwrap();
    let declared = [Declaration::new("a", DataType::U8, &[3]), Declaration::new("b", DataType::F32, &[])];
    let metadata = Metadata::from([("format".into(), "pt".into())]);
    let started = || {
        let mut writer = destination.begin(&declared, &metadata).unwrap();
        writer.append("a", &[1]).and(writer.append("b", &[0; 4])).unwrap();
        writer
    };
    assert!(started().append("a", &[0; 3]).is_err());
    assert!(started().finish().unwrap_err().to_string().contains("\"a\" lacks 2 bytes"));
    assert!(destination.begin(&[declared[0].clone(), declared[0].clone()], &metadata).is_err());
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);

    let mut writer = started();
    writer.append("a", &[2, 3]).and_then(|()| writer.finish()).unwrap();
    let file = TensorFile::open(destination.path()).unwrap();
    assert_eq!((file.tensor("a").unwrap().data(), &file.shards()[0].metadata), (&[1, 2, 3][..], &metadata));
}
