//! The headers of safetensors files.

use std::io;

use safetensors::tensor::{Metadata as Header, TensorInfo};
use safetensors::{SafeTensorError, SafeTensors};

use crate::{DataType, Declaration, Entry, Metadata};

pub(crate) fn parse(file: &[u8]) -> Result<(Vec<Entry>, Metadata), String> {
    let (header_bytes, header) = SafeTensors::read_metadata(file).map_err(|error| match error {
        SafeTensorError::InvalidHeaderLength | SafeTensorError::MetadataIncompleteBuffer => {
            "its size is not what its safetensors header says; it may be an unfinished download".into()
        }
        other => format!("its safetensors header is damaged ({})", other.to_string().escape_debug()),
    })?;
    let start = 8 + header_bytes;
    let entry = |(name, info): (String, &TensorInfo)| {
        let (data_type, range) =
            (DataType::of(info.dtype), start + info.data_offsets.0..start + info.data_offsets.1);
        data_type.bytes(&info.shape).ok_or("its header claims more elements than any file can hold")?;
        Ok(Entry::new(name, data_type, info.shape.clone(), range))
    };
    let entries = header.tensors().into_iter().map(entry).collect::<Result<_, String>>()?;
    Ok((entries, header.metadata().clone().into_iter().flatten().collect()))
}

/// The bytes that open a file of `tensors`, and where each tensor's data goes.
pub(crate) fn lay_out(tensors: &[Declaration], metadata: &Metadata) -> io::Result<(Vec<u8>, Vec<Entry>)> {
    // With the widest types first, every tensor is aligned.
    let mut order: Vec<_> = tensors.iter().collect();
    order.sort_by_key(|tensor| (std::cmp::Reverse(tensor.data_type.size()), &tensor.name));
    let (mut infos, mut end) = (Vec::new(), 0usize);
    for Declaration { name, data_type, shape } in order {
        let unfit =
            || io::Error::other(format!("safetensors cannot hold {name:?}, {data_type} of {shape:?}"));
        let (dtype, start) = (data_type.plain().filter(|_| name != "__metadata__").ok_or_else(unfit)?, end);
        end = data_type.bytes(shape).and_then(|bytes| start.checked_add(bytes)).ok_or_else(unfit)?;
        infos.push((name.clone(), TensorInfo { dtype, shape: shape.clone(), data_offsets: (start, end) }));
    }
    let text = (!metadata.is_empty()).then(|| metadata.clone().into_iter().collect());
    // Going through a value sorts the keys, so that the same tensors give the same file.
    let mut header = serde_json::to_value(Header::new(text, infos.clone()).map_err(io::Error::other)?)?;
    header.sort_all_objects();
    let mut header = serde_json::to_vec(&header)?;
    header.resize(header.len().next_multiple_of(8), b' ');
    let start = 8 + header.len();
    let entry = |(name, TensorInfo { dtype, shape, data_offsets })| {
        Entry::new(name, DataType::of(dtype), shape, start + data_offsets.0..start + data_offsets.1)
    };
    Ok(([&(header.len() as u64).to_le_bytes()[..], &header].concat(), infos.into_iter().map(entry).collect()))
}
