//! The keys that can be among the first N of their partition, kept up from the slots that changed.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;

/// A partition, by a hash wide enough never to collide, and a rank in it.
type Place = (u128, u64);

/// Like [`Leaders`](super::Leaders), for many partitions at once.
///
/// Most keys of a large partition share a few poor ranks. Keeping each rank's keys in a plain list
/// makes a change cost the same however many there are.
pub(crate) struct Standings {
    wanted: usize,
    /// The ranks that each partition has.
    partitions: BTreeMap<u128, BTreeSet<u64>>,
    tied: HashMap<Place, Vec<u32>>,
    /// By slot: its place, and its position among those tied there.
    places: Vec<Option<(Place, u32)>>,
}

impl Standings {
    pub fn new(wanted: usize) -> Self {
        Self {
            wanted,
            partitions: BTreeMap::new(),
            tied: HashMap::default(),
            places: Vec::new(),
        }
    }

    /// Takes the `changed` slots out, and puts those back that are `ranked`, with partition and rank.
    pub fn update(&mut self, changed: &[u32], ranked: impl Iterator<Item = (u32, u128, u64)>) {
        changed.iter().for_each(|slot| self.remove(*slot));
        for (slot, partition, rank) in ranked {
            let tied = self.tied.entry((partition, rank)).or_default();
            if tied.is_empty() {
                self.partitions.entry(partition).or_default().insert(rank);
            }
            self.places
                .resize(self.places.len().max(slot as usize + 1), None);
            self.places[slot as usize] = Some(((partition, rank), tied.len() as u32));
            tied.push(slot);
        }
    }

    fn remove(&mut self, slot: u32) {
        let Some((place @ (partition, rank), position)) =
            self.places.get_mut(slot as usize).and_then(Option::take)
        else {
            return;
        };
        let tied = self
            .tied
            .get_mut(&place)
            .expect("a slot is listed at its place");
        tied.swap_remove(position as usize);
        if let Some(moved) = tied.get(position as usize) {
            self.places[*moved as usize] = Some((place, position));
        } else if tied.is_empty() {
            self.tied.remove(&place);
            if self
                .partitions
                .get_mut(&partition)
                .is_some_and(|ranks| ranks.remove(&rank) && ranks.is_empty())
            {
                self.partitions.remove(&partition);
            }
        }
    }

    /// Slots among which the first N of each partition are sure to be.
    pub fn candidates(&self) -> Vec<u32> {
        let mut slots = Vec::new();
        for (partition, ranks) in &self.partitions {
            let enough = slots.len().saturating_add(self.wanted);
            for rank in ranks {
                if slots.len() >= enough {
                    break;
                }
                slots.extend(&self.tied[&(*partition, *rank)]);
            }
        }
        slots
    }
}
