//! Builds a stream's stages.

use std::sync::Arc;

use super::functions;
use super::grouping::{Combining, EmitGroups, Grouping};
use super::intake::{Collector, SourceReader, Subscriber};
use super::keys::{PackedKey, Plain, RowKey};
use super::results::{BatchLayout, EmitResults, Keeping};
use super::{Destination, Query};
use crate::engine::{Definition, Graph, Inlet, Upstream, WindowStage};
use crate::time::{Time, Window};
use crate::window::{KeyedLayout, KeyedStore, RowStore};

/// A query over a window.
pub(crate) struct Stream {
    pub name: String,
    pub query: Query,
    pub window: Window,
    pub parallelism: Option<usize>,
}

type MakeCollector = Box<dyn Fn() -> Box<dyn Collector> + Send + Sync>;

impl Stream {
    pub(super) fn grouping(&self) -> &Grouping {
        self.query
            .grouping
            .as_ref()
            .expect("only a stream that groups has grouping stages")
    }

    /// Runs `work` on the result of the window that ends at `end`.
    pub(super) fn in_window<T>(&self, end: Time, work: impl FnOnce() -> T) -> T {
        functions::in_window(self.window.start(end), end, work)
    }

    /// Adds the stream to `graph`, and to the `reader` of its source.
    pub fn build(
        self,
        graph: &mut Graph,
        reader: &mut SourceReader,
        destinations: Vec<Destination>,
    ) {
        let stream = Arc::new(self);
        let mut definition = stream.query.definition.clone();
        definition.extend(reader.definition());
        let input = Upstream::Source(stream.query.relation);
        let collector: MakeCollector = match &stream.query.grouping {
            None => {
                let inlet = stream.add_results(graph, input, definition, destinations);
                Box::new(move || Box::new(Keeping::new(inlet.clone())))
            }
            Some(grouping) if matches!(grouping.plains[..], [] | [Plain::Int]) => {
                stream.add_groups::<Option<i64>>(graph, input, definition, destinations)
            }
            Some(_) => stream.add_groups::<PackedKey>(graph, input, definition, destinations),
        };
        reader.subscribers.push(Subscriber { stream, collector });
    }

    fn add_groups<K: RowKey>(
        self: &Arc<Self>,
        graph: &mut Graph,
        input: Upstream,
        definition: Definition,
        destinations: Vec<Destination>,
    ) -> MakeCollector {
        let grouping = self.grouping();
        let layout = Arc::new(KeyedLayout::<K>::new(
            grouping
                .functions
                .iter()
                .map(|function| function.aggregate())
                .collect(),
        ));
        let stage = WindowStage {
            name: self.name.clone(),
            parallelism: if grouping.plains.is_empty() {
                Some(1)
            } else {
                self.parallelism
            },
            inputs: vec![input],
            window: self.window,
            gathers: false,
            definition,
            layout: layout.clone(),
        };
        // The stage that gathers comes later in the graph, but its inlet is needed first.
        let gather = Arc::new(std::sync::OnceLock::<Inlet<BatchLayout>>::new());
        let (stream, gathered_by) = (self.clone(), gather.clone());
        let inlet = stage.add(graph, move |seat| {
            let gather = gathered_by
                .get()
                .expect("the graph is complete before it runs")
                .clone();
            (
                KeyedStore::new(&layout, &stream.window),
                EmitGroups::new(stream.clone(), gather, seat.instance),
            )
        });
        gather.get_or_init(|| {
            self.add_results(
                graph,
                Upstream::Stage(inlet.stage),
                Definition::new(),
                destinations,
            )
        });
        let stream = self.clone();
        Box::new(move || Box::new(Combining::new(stream.clone(), inlet.clone())))
    }

    fn add_results(
        self: &Arc<Self>,
        graph: &mut Graph,
        input: Upstream,
        definition: Definition,
        destinations: Vec<Destination>,
    ) -> Inlet<BatchLayout> {
        let gathers = self.query.grouping.is_some();
        let rows = if gathers {
            &self.query.result
        } else {
            &self.query.arrival
        };
        let layout = Arc::new(BatchLayout(rows.schema.clone()));
        let stage = WindowStage {
            name: if gathers {
                format!("{}/result", self.name)
            } else {
                self.name.clone()
            },
            parallelism: Some(1),
            inputs: vec![input],
            window: if gathers {
                Window::each_batch(self.window.slide())
            } else {
                self.window
            },
            gathers,
            definition,
            layout: layout.clone(),
        };
        let stream = self.clone();
        stage.add(graph, move |seat| {
            let emit = EmitResults {
                stream: stream.clone(),
                stage: seat.stage,
                layout: layout.clone(),
                destinations: destinations.clone(),
            };
            (RowStore::new(), emit)
        })
    }
}
