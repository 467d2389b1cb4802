//! A job's graph, in a form from which any shard's can be made any number of times.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use crate::engine::{
    Commit, Encoding, Graph, Inbox, Opening, Outcome, Partition, Replica, RowShape, SHUFFLE, Shard,
    Sink, SinkNode, SinkOpening, Source, SourceNode,
};
use crate::time::EventTime;
use crate::{Error, Result};

/// With its number, the name of a shard's sink into the shuffle.
pub(super) const SHUFFLE_SINK: &str = "shuffle/";

pub(crate) struct Blueprint {
    /// Has neither connectors nor sinks.
    bare: Graph,
    /// By source. A table's has none.
    replicas: Vec<Option<Replica>>,
    sinks: Vec<(String, Option<Lent>)>,
}

impl Blueprint {
    /// Gives the graph's own connectors back.
    pub fn new(mut graph: Graph) -> (Self, Vec<Box<dyn Source>>) {
        let connectors = std::mem::take(&mut graph.connectors);
        let lend = |SinkNode { name, store }| (name, Option::map(store, Lent::new));
        let blueprint = Self {
            replicas: connectors.iter().map(|source| source.replica()).collect(),
            sinks: graph.sinks.drain(..).map(lend).collect(),
            bare: graph,
        };
        (blueprint, connectors)
    }

    /// The source on whose cluster the shards meet.
    pub fn kafka(&self) -> Result<&Replica> {
        let first = self.replicas.iter().flatten().next();
        first.ok_or_else(|| Error::failed("a distributed job needs a Kafka source"))
    }

    /// Whether a shard that has been told to go has yet to give the sinks back.
    pub fn are_sinks_lent(&self) -> bool {
        let mut sinks = self.sinks.iter().filter_map(|(_, sink)| sink.as_ref());
        sinks.any(|sink| Arc::strong_count(&sink.0) > 1)
    }

    /// The whole job, which reads through `connectors`.
    pub fn whole(&self, connectors: Vec<Box<dyn Source>>) -> Graph {
        Graph {
            connectors,
            sinks: self.sinks(true),
            ..self.bare.outline()
        }
    }

    /// Connectors for the job's sources, which give nothing unless they are `wanted`.
    pub fn connectors(&self, wanted: bool) -> Vec<Box<dyn Source>> {
        let connector = |replica: &Option<Replica>| {
            let another = replica
                .as_ref()
                .filter(|_| wanted)
                .and_then(|it| it.source.replica());
            another.map_or_else(|| Box::new(Absent) as _, |it| it.source)
        };
        self.replicas.iter().map(connector).collect()
    }

    /// The graph of the shard that `inbox` is for, which sends to others through `shuffle`.
    pub fn shard(&self, inbox: Inbox, shuffle: Box<dyn Sink>) -> Graph {
        let shard: Arc<Shard> = inbox.shard.clone();
        let mut graph = Graph {
            connectors: self.connectors(shard.is_reader()),
            sinks: self.sinks(shard.is_last()),
            ..self.bare.outline()
        };
        let node = SourceNode {
            // Under arrival time its batches would fill up. Marks stand in for all else.
            event_time: Some(EventTime {
                idle: Duration::from_secs(u32::MAX.into()),
                close_when_quiet: true,
                ..EventTime::default()
            }),
            ..SourceNode::without_records(SHUFFLE)
        };
        match shard.is_reader() {
            true => graph.add_source(node, Box::new(Absent)),
            false => graph.add_source(node, Box::new(inbox)),
        };
        if !shard.is_last() {
            graph.add_sink(&format!("{SHUFFLE_SINK}{}", shard.number), Some(shuffle));
        }
        graph.shard = Some(shard);
        graph
    }

    /// Those that are not `wanted` only keep the numbers of the others.
    fn sinks(&self, wanted: bool) -> Vec<SinkNode> {
        let node = |(name, sink): &(String, Option<Lent>)| SinkNode {
            name: name.clone(),
            store: (sink.clone().filter(|_| wanted)).map(|sink| Box::new(sink) as _),
        };
        self.sinks.iter().map(node).collect()
    }
}

/// A source that is read elsewhere.
struct Absent;

impl Source for Absent {
    fn open(&mut self, _: &Opening) -> Result<Vec<Box<dyn Partition>>> {
        Ok(Vec::new())
    }
}

/// A sink that outlasts the shard that writes to it.
#[derive(Clone)]
struct Lent(Arc<Mutex<Box<dyn Sink>>>);

impl Lent {
    fn new(sink: Box<dyn Sink>) -> Self {
        Self(Arc::new(Mutex::new(sink)))
    }
}

// A method that was left to its default would silently skip the wrapped sink's.
#[deny(clippy::missing_trait_methods)]
impl Sink for Lent {
    fn destination(&self) -> String {
        self.0.lock().destination()
    }

    fn encoding(&self) -> Encoding {
        self.0.lock().encoding()
    }

    fn has_keys(&self) -> bool {
        self.0.lock().has_keys()
    }

    /// The columns were noted as the job was built, before the sink was lent.
    fn row_shape(&mut self) -> Option<&mut RowShape> {
        None
    }

    fn fence(&mut self, opening: &SinkOpening) -> Result<()> {
        self.0.lock().fence(opening)
    }

    fn open(&mut self, opening: &SinkOpening) -> Result<u64> {
        self.0.lock().open(opening)
    }

    fn commit(&mut self, commit: &Commit<'_>) -> Result<Outcome> {
        self.0.lock().commit(commit)
    }

    fn prepare(&mut self, closing: bool) -> Result<bool> {
        self.0.lock().prepare(closing)
    }

    fn publish(&mut self) -> Result<()> {
        self.0.lock().publish()
    }
}
