//! Object container files: a header with the schema, and then blocks of records.

use std::io::Read;
use std::ops::Range;

use super::AvroSchema;
use super::datum::Datum;
use super::fault::Fault;
use crate::engine::MAX_RECORD_BYTES;

pub(crate) const CONTAINER_MAGIC: &[u8] = b"Obj\x01";
const MARKER_BYTES: usize = 16;
const MAX_HEADER_BYTES: usize = 8 << 20;
/// Packed or not.
const MAX_BLOCK_BYTES: usize = MAX_RECORD_BYTES;

#[derive(Debug, Clone, Copy)]
enum Codec {
    None,
    Deflate,
    Snappy,
    Zstandard,
}

/// What a file's header says.
#[derive(Debug)]
pub(crate) struct Container {
    pub schema: AvroSchema,
    pub header_bytes: usize,
    codec: Codec,
    /// Follows each block.
    marker: Vec<u8>,
}

/// `None` if it only takes more bytes.
fn so_far<T>(result: Result<T, Fault>) -> Result<Option<T>, String> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(fault) if fault.is_cut_off() => Ok(None),
        Err(fault) => Err(fault.to_string()),
    }
}

fn over_limit() -> String {
    format!("it is over the limit of {} MiB", MAX_BLOCK_BYTES >> 20)
}

impl Container {
    /// Reads the `top` of a file, which with `is_end` is all of it. `None` if it does not tell yet.
    pub fn parse(top: &[u8], is_end: bool) -> Result<Option<Self>, String> {
        if !top.starts_with(CONTAINER_MAGIC) && !CONTAINER_MAGIC.starts_with(top) {
            return Err("the file is not an Avro container file".to_owned());
        }
        let (mut datum, mut schema, mut codec) = (Datum::new(&[], top), None, &b"null"[..]);
        let mut read_header = || {
            datum.bytes(Some(CONTAINER_MAGIC.len()))?;
            datum.each_item(|datum| {
                match (datum.bytes(None)?, datum.bytes(None)?) {
                    (b"avro.schema", text) => schema = Some(text),
                    (b"avro.codec", name) => codec = name,
                    _ => {}
                }
                Ok(())
            })?;
            datum.bytes(Some(MARKER_BYTES))
        };
        let Some(marker) = so_far(read_header())? else {
            return match top.len() {
                1.. if is_end => Err("the file ends within its header".to_owned()),
                ..MAX_HEADER_BYTES => Ok(None),
                _ => Err(format!(
                    "the header is over the limit of {} MiB",
                    MAX_HEADER_BYTES >> 20
                )),
            };
        };
        let schema = crate::format::utf8(schema.ok_or("the header has no schema")?)?;
        Ok(Some(Self {
            schema: AvroSchema::with_references(schema, &[])?,
            header_bytes: top.len() - datum.rest.len(),
            codec: Codec::named(codec)?,
            marker: marker.to_vec(),
        }))
    }

    /// Adds the first block of `packed` to `bytes`, and the places of its records to `records`.
    /// Gives its size in the file, or `None` if it is not all there.
    pub fn unpack(
        &self,
        packed: &[u8],
        bytes: &mut Vec<u8>,
        records: &mut Vec<Range<usize>>,
    ) -> Result<Option<usize>, String> {
        let mut datum = Datum::new(&[], packed);
        let mut read_block = || {
            let (count, size) = (datum.length()?, datum.length()?);
            if size > MAX_BLOCK_BYTES {
                return Err(Fault::new(over_limit()));
            }
            Ok((
                count,
                datum.bytes(Some(size))?,
                datum.bytes(Some(MARKER_BYTES))?,
            ))
        };
        let Some((count, block, marker)) = so_far(read_block())? else {
            return Ok(None);
        };
        if marker != self.marker {
            return Err("it does not end with the file's marker".to_owned());
        }
        let start = bytes.len();
        bytes.append(&mut self.codec.expand(block)?);
        self.split(bytes, start, count, records)
            .map_err(|fault| fault.to_string())?;
        Ok(Some(packed.len() - datum.rest.len()))
    }

    /// Finds the `count` records that `bytes` hold from `start` on.
    fn split(
        &self,
        bytes: &[u8],
        mut start: usize,
        count: usize,
        records: &mut Vec<Range<usize>>,
    ) -> Result<(), Fault> {
        let mut datum = Datum::new(self.schema.types(), &bytes[start..]);
        datum.spend(count)?;
        for _ in 0..count {
            datum.skip(self.schema.root())?;
            let end = bytes.len() - datum.rest.len();
            records.push(std::mem::replace(&mut start, end)..end);
        }
        datum.finish()
    }
}

impl Codec {
    fn named(name: &[u8]) -> Result<Self, String> {
        match name {
            b"null" => Ok(Self::None),
            b"deflate" => Ok(Self::Deflate),
            b"snappy" => Ok(Self::Snappy),
            b"zstandard" => Ok(Self::Zstandard),
            other => Err(format!(
                "the file is compressed with {}; write it with deflate, snappy or zstandard",
                crate::format::quoted(&String::from_utf8_lossy(other))
            )),
        }
    }

    fn expand(self, block: &[u8]) -> Result<Vec<u8>, String> {
        use miniz_oxide::inflate::{TINFLStatus, decompress_to_vec_with_limit};
        match self {
            Self::None => Ok(block.to_vec()),
            Self::Deflate => {
                decompress_to_vec_with_limit(block, MAX_BLOCK_BYTES).map_err(|error| {
                    match error.status {
                        TINFLStatus::HasMoreOutput => over_limit(),
                        _ => error.to_string(),
                    }
                })
            }
            Self::Snappy => {
                let (packed, checksum) = block.split_last_chunk().ok_or("it has no checksum")?;
                if snap::raw::decompress_len(packed).is_ok_and(|size| size > MAX_BLOCK_BYTES) {
                    return Err(over_limit());
                }
                let bytes = snap::raw::Decoder::new().decompress_vec(packed);
                let bytes = bytes.map_err(|error| error.to_string())?;
                let is_intact = crc32fast::hash(&bytes).to_be_bytes() == *checksum;
                is_intact
                    .then_some(bytes)
                    .ok_or("its checksum is wrong".into())
            }
            Self::Zstandard => {
                let mut bytes = Vec::new();
                let size = zstd::Decoder::with_buffer(block)
                    .and_then(|zstd| {
                        zstd.take(MAX_BLOCK_BYTES as u64 + 1)
                            .read_to_end(&mut bytes)
                    })
                    .map_err(|error| error.to_string())?;
                (size <= MAX_BLOCK_BYTES)
                    .then_some(bytes)
                    .ok_or_else(over_limit)
            }
        }
    }
}
