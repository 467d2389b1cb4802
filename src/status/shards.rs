//! Shows all the shards that one process runs as one job.

use std::sync::Arc;

use super::Board;
use super::view::{SinkView, SourceView, View};
use crate::engine::SHUFFLE;
use crate::metrics::Load;

impl View {
    /// `boards` are in the order of their shards. A job that is not distributed has one.
    pub fn of_shards(boards: &[Arc<Board>]) -> Self {
        let mut views = boards.iter().rev().map(|board| {
            let mut view = board.view();
            let shard = board.plan.shard.as_ref();
            view.shards = shard.map(|shard| vec![shard.number]);
            // Its own sink is the last. The job's are there only for their numbers.
            let is_sender = shard.is_some_and(|shard| !shard.is_last());
            let shuffle = view.sinks.pop_if(|_| is_sender);
            if is_sender {
                view.sinks.clear();
            }
            (view, shuffle)
        });
        let Some((mut all, mut shuffle)) = views.next() else {
            return Self {
                shards: Some(Vec::new()),
                ..Self::default()
            };
        };
        for (view, sink) in views {
            all.absorb(view);
            match (&mut shuffle, sink) {
                (Some(all), Some(sink)) => absorb_sink(all, sink),
                (_, sink) => shuffle = shuffle.or(sink),
            }
        }
        all.sinks.extend(shuffle.map(|mut sink| {
            SHUFFLE.clone_into(&mut sink.outline.name);
            sink
        }));
        all
    }

    /// Adds an earlier shard. Counters that the shards share are in already.
    fn absorb(&mut self, other: Self) {
        if let (Some(shards), Some(earlier)) = (&mut self.shards, other.shards) {
            shards.splice(..0, earlier);
        }
        for (source, other) in self.sources.iter_mut().zip(other.sources) {
            absorb_source(source, other);
        }
        for (stream, other) in self.streams.iter_mut().zip(other.streams) {
            stream.keys += other.keys;
            stream.stored_bytes += other.stored_bytes;
            for (loads, earlier) in stream.loads.iter_mut().zip(other.loads) {
                loads.splice(..0, earlier);
            }
        }
        self.workers.splice(..0, other.workers);
        absorb_load(&mut self.journal, other.journal);
        self.steps += other.steps;
        self.step_seconds = self.step_seconds.max(other.step_seconds);
        self.standstill_seconds = self.standstill_seconds.max(other.standstill_seconds);
        if let (Some(checkpoint), Some(other)) = (&mut self.checkpoint, other.checkpoint) {
            checkpoint.time = checkpoint.time.min(other.time);
            checkpoint.bytes += other.bytes;
        }
    }
}

fn absorb_source(source: &mut SourceView, other: SourceView) {
    source.records += other.records;
    source.records_per_second += other.records_per_second;
    source.backlog = match (source.backlog, other.backlog) {
        (Some(mut backlog), Some(other)) => {
            backlog.left += other.left;
            backlog.done = backlog.done.min(other.done);
            let both = backlog.seconds_left.zip(other.seconds_left);
            backlog.seconds_left = both.map(|(a, b)| a.max(b));
            Some(backlog)
        }
        (backlog, other) => backlog.or(other),
    };
    source.watermark = source.watermark.into_iter().chain(other.watermark).min();
    source.partitions.splice(..0, other.partitions);
    absorb_load(&mut source.load, other.load);
}

fn absorb_sink(sink: &mut SinkView, other: SinkView) {
    sink.pending_bytes += other.pending_bytes;
    absorb_load(&mut sink.load, other.load);
}

/// Keeps the worse of each sign.
fn absorb_load(load: &mut Load, other: Load) {
    load.busy_seconds += other.busy_seconds;
    load.share = load.share.max(other.share);
    load.call_seconds = load.call_seconds.max(other.call_seconds);
    load.outage = load.outage.take().or(other.outage);
}
