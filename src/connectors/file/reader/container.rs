//! An Avro container file as blocks of unpacked records.

use std::io;

use super::{BLOCK_BYTES, Block, Reader, read_more};
use crate::format::avro::Container;

impl Reader {
    /// Like [`Reader::next`]. The mark's `lines` count records.
    pub(super) fn unpack(
        &mut self,
        container: &Container,
        first_offset: i64,
    ) -> io::Result<Option<Block>> {
        let (mut bytes, mut records, mut is_short) = (Vec::new(), Vec::new(), false);
        let records_before = self.mark.lines;
        loop {
            let mut at = self.preamble_left().min(self.rest.len());
            while bytes.len() + records.len() < BLOCK_BYTES {
                match container.unpack(&self.rest[at..], &mut bytes, &mut records) {
                    Ok(Some(size)) => at += size,
                    Ok(None) => break,
                    Err(cause) => return Err(self.bad_block(at, &cause)),
                }
            }
            let passed: Vec<u8> = self.rest.drain(..at).collect();
            self.pass(&passed);
            self.mark.lines = records_before + records.len() as u64;
            if !records.is_empty() {
                return Ok(Some(self.block(
                    bytes,
                    records,
                    records_before,
                    first_offset,
                )));
            }
            if is_short && self.is_complete && !self.rest.is_empty() {
                return Err(self.bad_block(0, "the file ends within it"));
            }
            if is_short {
                return Ok(None);
            }
            is_short = read_more(&mut self.text, &mut self.rest, BLOCK_BYTES)?;
        }
    }

    fn bad_block(&self, after_mark: usize, cause: &str) -> io::Error {
        let byte = self.mark.bytes + after_mark as u64;
        io::Error::other(format!("the block at byte {byte} cannot be read: {cause}"))
    }
}
