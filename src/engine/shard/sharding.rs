//! Cuts a graph into tiers of shards.
//!
//! The first tier reads the sources. Keyed stages that are equally far from the sources form a tier
//! with one shard for each share of the keys. The last tier is one shard, which has the sinks.

use std::collections::BTreeSet;
use std::ops::Range;

use super::Share;
use crate::engine::{StageNode, Upstream};

/// How far a tier is from the sources, and whether it is spread over several shards.
type Place = (usize, bool);

const LAST: Place = (usize::MAX, false);

/// The same in every process, and for as long as the job stays distributed.
pub(crate) struct Sharding {
    /// How many shards a tier has that is spread.
    pub width: usize,
    tiers: Vec<Tier>,
    /// By stage.
    stage_tiers: Vec<usize>,
}

struct Tier {
    shards: Range<usize>,
    /// The tiers that send to it.
    senders: BTreeSet<usize>,
}

impl Sharding {
    pub fn new(stages: &[StageNode], width: usize) -> Self {
        let stage_places = places(stages, width);
        let all = stage_places.iter().copied().chain([(0, true), LAST]);
        let places = Vec::from_iter(BTreeSet::from_iter(all));
        let tier_at = |place: &Place| places.partition_point(|other| other < place);
        let stage_tiers: Vec<_> = stage_places.iter().map(tier_at).collect();

        let mut tiers = Vec::<Tier>::new();
        for (tier, place) in places.iter().enumerate() {
            let first = tiers.last().map_or(0, |before| before.shards.end);
            let own = stages
                .iter()
                .zip(&stage_tiers)
                .filter(|(_, of)| **of == tier);
            let feeders = own.flat_map(|(stage, _)| &stage.inputs);
            let feeders = feeders.map(|input| match input {
                Upstream::Source(_) => 0,
                Upstream::Stage(stage) => stage_tiers[*stage],
            });
            tiers.push(Tier {
                shards: first..first + if place.1 { width } else { 1 },
                // Any shard may have dead letters for the last.
                senders: match *place {
                    LAST => (0..tier).collect(),
                    _ => feeders.filter(|feeder| *feeder != tier).collect(),
                },
            });
        }
        Self {
            width,
            tiers,
            stage_tiers,
        }
    }

    /// How many shards there are.
    pub fn count(&self) -> usize {
        self.last() + 1
    }

    /// The shard that has the sinks.
    pub fn last(&self) -> usize {
        self.tiers[self.tiers.len() - 1].shards.start
    }

    /// The partitions that `reader` reads.
    pub fn share(&self, reader: usize) -> Share {
        Share::Every {
            index: reader,
            of: self.width,
        }
    }

    /// The shards that have `stage`.
    pub fn holders(&self, stage: usize) -> Range<usize> {
        self.tiers[self.stage_tiers[stage]].shards.clone()
    }

    fn tier_of(&self, shard: usize) -> usize {
        self.tiers.partition_point(|tier| tier.shards.end <= shard)
    }

    /// The shards that send to `shard`.
    pub fn senders(&self, shard: usize) -> impl Iterator<Item = usize> {
        let tiers = self.tiers[self.tier_of(shard)].senders.iter();
        tiers.flat_map(|tier| self.tiers[*tier].shards.clone())
    }

    /// The shards that `shard` sends to.
    pub fn targets(&self, shard: usize) -> impl Iterator<Item = usize> {
        let own = self.tier_of(shard);
        let tiers = self.tiers.iter();
        tiers
            .filter(move |tier| tier.senders.contains(&own))
            .flat_map(|tier| tier.shards.clone())
    }
}

/// By stage.
fn places(stages: &[StageNode], width: usize) -> Vec<Place> {
    let is_spread = |stage: usize| width > 1 && stages[stage].can_spread();
    let earlier = |stage: usize| {
        stages[stage].inputs.iter().filter_map(|input| match input {
            Upstream::Source(_) => None,
            Upstream::Stage(input) => Some(*input),
        })
    };
    let mut leads_to_spread: Vec<_> = (0..stages.len()).map(is_spread).collect();
    for stage in (0..stages.len()).rev() {
        if leads_to_spread[stage] {
            earlier(stage).for_each(|input| leads_to_spread[input] = true);
        }
    }
    let mut places = Vec::<Place>::new();
    for (stage, leads_to_spread) in leads_to_spread.into_iter().enumerate() {
        // Neighbours that are not spread share a shard, which spares a trip through Kafka.
        let behind =
            |input: usize| places[input].0 + usize::from(is_spread(input) || is_spread(stage));
        let depth = || earlier(stage).map(behind).max().unwrap_or(1);
        places.push(match leads_to_spread {
            true => (depth(), is_spread(stage)),
            false => LAST,
        });
    }
    places
}
