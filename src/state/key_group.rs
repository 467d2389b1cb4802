//! Which instance of an operator owns a key.

use serde::Serialize;
use xxhash_rust::xxh3::xxh3_64;

use crate::{Error, Result};

/// Keys are spread over this many groups, which is also the greatest useful parallelism.
pub(crate) const KEY_GROUPS: usize = 128;

/// The owner of each key among `instances`.
///
/// A key's group is the XXH3 hash of its MessagePack encoding, so it is the same in every process
/// and version.
pub(crate) fn owners<'a, K: Serialize + 'a>(
    keys: impl ExactSizeIterator<Item = &'a K>,
    instances: usize,
) -> Result<Vec<u8>> {
    let mut owners = Vec::with_capacity(keys.len());
    let mut encoded = Vec::new();
    for key in keys {
        encoded.clear();
        rmp_serde::encode::write(&mut encoded, key)
            .map_err(|error| Error::Failed(format!("a key cannot be serialized: {error}")))?;
        let group = xxh3_64(&encoded) as usize % KEY_GROUPS;
        owners.push((group * instances / KEY_GROUPS) as u8);
    }
    Ok(owners)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_spread_evenly() {
        let keys: Vec<i64> = (0..10_000).collect();
        let owners = owners(keys.iter(), 5).unwrap();
        for instance in 0..5 {
            let share = owners.iter().filter(|owner| **owner == instance).count();
            assert!(
                (1800..2200).contains(&share),
                "instance {instance} owns {share}"
            );
        }
    }
}
