//! Which partitions of a source one shard reads.

use xxhash_rust::xxh3::xxh3_64;

/// Part of the stored format: a partition's offset is in the journal of the shard that owns it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Share {
    #[default]
    All,
    /// One in so many, which deals the partitions of each topic out evenly.
    Every {
        index: usize,
        of: usize,
    },
    /// The one with this number.
    Partition(usize),
    Nothing,
}

impl Share {
    /// Takes a partition's name, which is its topic and then its number.
    pub fn owns(self, partition: &str) -> bool {
        let topic = partition.trim_end_matches(|c: char| c.is_ascii_digit());
        let number: usize = partition[topic.len()..].parse().unwrap_or(0);
        match self {
            Self::All => true,
            Self::Every { index, of } => {
                ((xxh3_64(topic.as_bytes()) % of as u64) as usize + number) % of == index
            }
            Self::Partition(own) => number == own,
            Self::Nothing => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_partition_has_one_owner_and_each_owner_as_many() {
        let names: Vec<_> = (0..12).map(|number| format!("ads7/{number}")).collect();
        let shares = || (0..4).map(|index| Share::Every { index, of: 4 });
        for name in &names {
            assert_eq!(shares().filter(|share| share.owns(name)).count(), 1);
        }
        for share in shares() {
            assert_eq!(names.iter().filter(|name| share.owns(name)).count(), 3);
        }
    }
}
