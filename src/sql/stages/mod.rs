//! A stream's two stages: the ring, and the one that gathers each slide's result.

mod groups;
mod handed;
mod held;
mod kept;
mod kept_window;
mod ladder;
mod novelty;
mod pairs;
mod rank;
mod results;
mod side;
mod subscriber;

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::error::DataFusionError;
use parking_lot::Mutex;
pub(super) use rank::{Ranking, Reading, Scale};
pub(crate) use results::{Destination, Readers};
pub(super) use subscriber::{Subscriber, Subscription};

use self::groups::{Combining, EmitGroups};
use self::kept::{Keeping, PortsLayout};
use self::kept_window::EmitKept;
use self::pairs::{EmitPairs, PairStore};
use self::subscriber::Collector;
use super::catalog::{Catalog, Mistake};
use super::eval::Reject;
use super::eval::grouping::Grouping;
use super::eval::range::within_range;
use super::eval::steps::batch_of;
use super::eval::tree::Inputs;
use super::keys::{PackedKey, Plain, RowKey};
use super::plan::{Core, Feed, Handover, Needs, Query, Role, Split};
use crate::engine::{DeadLetter, Definition, Graph, Outbox, Upstream, WindowStage};
use crate::format::row_as_json;
use crate::time::{Time, Window, rfc3339};
use crate::window::{KeyedStore, RowStore};
use crate::{Error, Result};

/// Which rows of each slide's result a stream emits.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Emitting {
    All,
    /// Those that the last result lacked.
    Changes,
    /// Those whose group the last result lacked.
    New,
}

/// A query over a window.
pub(crate) struct Stream {
    pub name: String,
    pub window: Window,
    pub emitting: Emitting,
    pub parallelism: Option<usize>,
    /// If it looks up other streams' results under event time: the sources behind those, and the batch interval.
    pub follows: Option<(Vec<usize>, i64)>,
    schema: SchemaRef,
    roles: Vec<Role>,
    split: Split,
}

type Subscribers = Arc<Mutex<Vec<Subscriber>>>;
type MakeCollector = Arc<dyn Fn(&Feed) -> Box<dyn Collector> + Send + Sync>;

/// Who reads each relation, while a graph is being built.
#[derive(Default)]
pub(crate) struct Links {
    subscribers: BTreeMap<usize, Subscribers>,
    /// The stage that gives the rows of each relation that is a stream.
    stages: BTreeMap<usize, usize>,
}

impl Links {
    /// The readers of a source, once all streams are built.
    pub fn take(&mut self, source: usize) -> Vec<Subscriber> {
        self.subscribers
            .remove(&source)
            .map(|readers| std::mem::take(&mut *readers.lock()))
            .unwrap_or_default()
    }
}

impl Stream {
    pub fn new(
        name: &str,
        query: &Query,
        catalog: &Catalog,
        window: Window,
        emitting: Emitting,
        whole_result: bool,
    ) -> Result<Self, Mistake> {
        let split = query.split(
            catalog,
            Needs {
                only_changes: emitting != Emitting::All,
                whole_result,
            },
        )?;
        if window.is_unbounded() && split.explanation.keeps_values {
            let why = match (&split.core, &split.explanation.why_not) {
                (Core::Groups(_), _) => "a percentile needs every value",
                (Core::Rows, Some(why)) => why,
                _ => "it has no aggregate over all of them",
            };
            return Err(Mistake::new(
                format!(
                    "an unbounded query cannot keep its rows, and this one would have to: {why}"
                ),
                "give it a window of some length",
            ));
        }
        let (schema, roles) = (query.schema.clone(), query.roles.clone());
        Ok(Self {
            name: name.to_owned(),
            // Otherwise a drain would take this stream's readers through every slide to the window's end.
            window: window.steady(emitting != Emitting::All && query.is_steady(catalog)),
            emitting,
            parallelism: None,
            follows: None,
            schema,
            roles,
            split,
        })
    }

    /// What runs on arrival, what the ring holds, what runs at each slide, and whether that is incremental.
    pub fn explain(&self, catalog: &Catalog) -> String {
        let Split {
            feeds, explanation, ..
        } = &self.split;
        let read = |feed: &Feed| {
            let relation = &catalog.relations[feed.relation];
            let columns: Vec<_> = feed
                .columns
                .iter()
                .map(|column| relation.columns[*column].name().as_str())
                .collect();
            let read = format!("read {} ({})", relation.name, columns.join(", "));
            format!(
                "  on arrival:  {}\n",
                [&[read][..], &feed.notes].concat().join("; ")
            )
        };
        let emit = match self.emitting {
            Emitting::All => "emit all rows",
            Emitting::Changes => "emit the rows that the last result lacked",
            Emitting::New => "emit the groups that the last result lacked",
        };
        let reads_rows_once = self.window.panes() == 1 && !self.window.accumulates();
        let incremental = match &explanation.why_not {
            Some(why) if !reads_rows_once => format!("no, because {why}"),
            _ => "yes".to_owned(),
        };
        let window = if self.window.is_each_batch() {
            "each batch".to_owned()
        } else {
            self.window.describe()
        };
        format!(
            "stream {}\n  window:      {window}\n{}  ring:        {}\n  each slide:  {}\n  incremental: {incremental}\n",
            self.name,
            feeds.iter().map(read).collect::<String>(),
            explanation.holds,
            [&explanation.each_slide[..], &[emit.to_owned()]]
                .concat()
                .join("; "),
        )
    }

    fn grouping(&self) -> &Grouping {
        let Core::Groups(grouping) = &self.split.core else {
            unreachable!("only a stream that groups asks")
        };
        grouping
    }

    /// Whether `time` is the first firing of a window that grows, given the firing before it.
    fn starts_afresh(&self, previous: Time, time: Time) -> bool {
        self.window.accumulates()
            && !self.window.is_unbounded()
            && self.window.end(previous) != self.window.end(time)
    }

    /// Runs `work` on the window that fires at `time`. The rows that it rejects become dead letters.
    fn slide<T>(
        &self,
        time: Time,
        out: &mut Outbox,
        work: impl FnOnce(&mut Reject<'_>) -> datafusion::common::Result<T>,
    ) -> Result<T> {
        let mut rejected = Vec::new();
        let result = super::functions::in_window(self.window, time, || {
            work(&mut |row: &RecordBatch, cause| rejected.push((row.clone(), cause)))
        });
        for (row, cause) in rejected {
            out.reject(self.dead_letter(time, &row, cause)?.of_stream(&self.name));
        }
        result.map_err(|error| match &error {
            DataFusionError::External(own) if let Some(own) = own.downcast_ref::<Error>() => {
                own.clone()
            }
            _ => super::internal(error).within(format!("stream `{}`", self.name)),
        })
    }

    /// Runs what is left of the query on the `inputs` that the ring gives.
    fn finish(
        &self,
        inputs: &(impl Inputs + ?Sized),
        reject: &mut Reject<'_>,
    ) -> datafusion::common::Result<RecordBatch> {
        let rows = self.split.rest.run(inputs, reject)?;
        let named = batch_of(&self.schema, rows.columns().to_vec(), rows.num_rows())?;
        within_range(named, reject)
    }

    /// For a `row` of this stream's result at `time`.
    fn dead_letter(&self, time: Time, row: &RecordBatch, cause: String) -> Result<DeadLetter> {
        let record = if row.num_rows() == 0 {
            Vec::new()
        } else {
            row_as_json(row, 0)?
        };
        Ok(DeadLetter::new(
            &self.name,
            format!("the window that ends at {}", rfc3339(time)),
            cause,
            &record,
        ))
    }

    /// Adds the stream to `graph`, after those that it reads. It is `relation` in the catalog, if
    /// others can read it. `inputs` says what its sources and their times are.
    pub fn build(
        self,
        graph: &mut Graph,
        links: &mut Links,
        relation: Option<usize>,
        inputs: Definition,
        readers: Readers,
    ) {
        let stream = Arc::new(self);
        let feeds = &stream.split.feeds;
        let mut holds = Vec::new();
        let mut upstream = Vec::new();
        for (index, feed) in feeds.iter().enumerate() {
            let (stage, released) = (
                links.stages.get(&feed.relation).copied(),
                Subscribers::default(),
            );
            let waits = stream
                .follows
                .as_ref()
                .filter(|_| feed.looks_up_a_stream && stage.is_none());
            let hold = waits
                .map(|(_, interval)| held::add(graph, &stream, index, *interval, released.clone()));
            upstream.push(
                hold.as_ref()
                    .map(|hold| hold.stage)
                    .or(stage)
                    .map_or(Upstream::Source(feed.relation), Upstream::Stage),
            );
            holds.push((hold, released));
        }
        // As inputs, the tables' sources close their batches together with this stream's.
        upstream.extend(
            stream
                .follows
                .iter()
                .flat_map(|(sources, _)| sources)
                .map(|source| Upstream::Source(*source)),
        );
        let ring = WindowStage {
            name: stream.name.clone(),
            parallelism: stream.parallelism,
            inputs: upstream,
            window: stream.window,
            gathers: false,
            definition: stream
                .split
                .definition
                .clone()
                .into_iter()
                .chain(inputs)
                .collect(),
            layout: Arc::new(()),
        };
        let collector = match &stream.split.core {
            Core::Groups(grouping) if matches!(grouping.plains[..], [] | [Plain::Int]) => {
                stream.add_groups::<Option<i64>>(graph, ring)
            }
            Core::Groups(_) => stream.add_groups::<PackedKey>(graph, ring),
            Core::Pairs(..) | Core::Rows => stream.add_rows(graph, ring),
        };
        let ring = graph.stages.last_mut().expect("the ring was just added");
        ring.one_slide_a_step = stream.follows.is_some();
        ring.stays_with_next = matches!(stream.split.handover, Handover::Changes(_));
        for (index, (hold, released)) in holds.into_iter().enumerate() {
            let subscriber = Subscriber {
                stream: stream.clone(),
                feed: index,
                collector: collector.clone(),
                hold: None,
            };
            released
                .lock()
                .extend(hold.is_some().then(|| subscriber.clone()));
            links
                .subscribers
                .entry(feeds[index].relation)
                .or_default()
                .lock()
                .push(Subscriber { hold, ..subscriber });
        }
        let subscribers = relation
            .map(|relation| links.subscribers.entry(relation).or_default().clone())
            .unwrap_or_default();
        let stage = results::add(graph, &stream, readers, subscribers);
        links
            .stages
            .extend(relation.map(|relation| (relation, stage)));
    }

    fn add_groups<K: RowKey>(
        self: &Arc<Self>,
        graph: &mut Graph,
        ring: WindowStage<()>,
    ) -> MakeCollector {
        let layout = Arc::new(
            self.grouping()
                .layout::<K>()
                .expiring(self.window.expire_after()),
        );
        let ring = with_layout(ring, &layout, !self.grouping().plains.is_empty());
        let stream = self.clone();
        let inlet = ring.add(graph, move |seat| {
            (
                KeyedStore::new(&layout, &stream.window, seat.account()),
                EmitGroups::new(&stream, seat),
            )
        });
        let stream = self.clone();
        Arc::new(move |_| Box::new(Combining::new(stream.clone(), inlet.clone())))
    }

    fn add_rows(self: &Arc<Self>, graph: &mut Graph, ring: WindowStage<()>) -> MakeCollector {
        let (layout, stream) = (Arc::new(PortsLayout::new(&self.split)), self.clone());
        let inlet = if matches!(self.split.core, Core::Pairs(..)) {
            with_layout(ring, &layout, true).add(graph, move |seat| {
                (
                    PairStore::new(&stream, seat.account()),
                    EmitPairs(results::Sender::new(&stream, seat)),
                )
            })
        } else {
            with_layout(ring, &layout, false).add(graph, move |seat| {
                (RowStore::new(seat.account()), EmitKept::new(&stream, seat))
            })
        };
        Arc::new(move |feed| Box::new(Keeping::new(inlet.clone(), feed.port)))
    }
}

/// A ring without keys has one instance.
fn with_layout<L>(ring: WindowStage<()>, layout: &Arc<L>, has_keys: bool) -> WindowStage<L> {
    let WindowStage {
        name,
        parallelism,
        inputs,
        window,
        gathers,
        definition,
        ..
    } = ring;
    WindowStage {
        name,
        parallelism: if has_keys { parallelism } else { Some(1) },
        inputs,
        window,
        gathers,
        definition,
        layout: layout.clone(),
    }
}
