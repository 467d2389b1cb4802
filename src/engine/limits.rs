//! How large records and chunks may be.

use super::{DeadLetter, Record, Records};

/// The longest key and value of one record, together.
pub(crate) const MAX_RECORD_BYTES: usize = 64 << 20;
/// A source starts a new chunk after this much, which keeps a column of one far below the 2 GiB
/// that Arrow's offsets reach.
pub(crate) const MAX_CHUNK_BYTES: usize = 64 << 20;
/// How much of a record over the limit its dead letter holds.
const KEPT_BYTES: usize = 1 << 10;
/// Ends the reason of such a dead letter.
pub(super) const CUT_SHORT: &str = "only its start is kept";

/// Takes the records that are over the limit out of `records`, which are those of `chunk`.
pub(crate) fn refuse_oversized(
    source: &str,
    chunk: &dyn Records,
    records: &mut Vec<Record<'_>>,
    mut reject: impl FnMut(DeadLetter),
) {
    if chunk.bytes() <= MAX_RECORD_BYTES {
        return;
    }
    let is_oversized = |record: &mut Record<'_>| {
        record.value.len() + record.key.map_or(0, <[u8]>::len) > MAX_RECORD_BYTES
    };
    for record in records.extract_if(.., is_oversized) {
        let reason = format!(
            "the record is over the limit of {} MiB; {CUT_SHORT}",
            MAX_RECORD_BYTES >> 20
        );
        let start = &record.value[..record.value.len().min(KEPT_BYTES)];
        reject(DeadLetter::new(
            source,
            chunk.locate(record.offset),
            reason,
            start,
        ));
    }
}
