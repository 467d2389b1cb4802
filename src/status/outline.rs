//! A job's graph in its author's terms: streams, where the engine has stages.

use serde::Serialize;

use crate::engine::{Encoding, Graph, Upstream};

/// A source or a stream, by its place in its list.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Input {
    Source(usize),
    Stream(usize),
}

#[derive(Debug, Clone, Default, Serialize)]
pub(super) struct StreamOutline {
    pub name: String,
    pub window: Option<String>,
    pub inputs: Vec<Input>,
    #[serde(skip)]
    pub stages: Vec<usize>,
}

#[derive(Debug, Clone, Default, Serialize)]
pub(super) struct SinkOutline {
    pub name: String,
    /// `None` for a sink that stores nothing.
    pub destination: Option<String>,
    /// The stream that it takes. Dead letters have none.
    pub stream: Option<usize>,
    #[serde(skip)]
    pub encoding: Option<Encoding>,
}

pub(crate) struct Outline {
    pub(super) streams: Vec<StreamOutline>,
    pub(super) sinks: Vec<SinkOutline>,
}

impl Outline {
    pub fn of(graph: &Graph) -> Self {
        let mut streams = Vec::<StreamOutline>::new();
        let mut stream_of = Vec::new();
        for (number, stage) in graph.stages.iter().enumerate() {
            let name = stage.name.split('/').next().unwrap_or_default();
            let known = streams.iter().rposition(|stream| stream.name == name);
            let index = known.unwrap_or_else(|| {
                streams.push(StreamOutline {
                    name: name.to_owned(),
                    ..StreamOutline::default()
                });
                streams.len() - 1
            });
            stream_of.push(index);
            let stream = &mut streams[index];
            stream.stages.push(number);
            if stage.name == name {
                stream.window = stage.definition.get("window").cloned();
            }
            for input in &stage.inputs {
                let input = match *input {
                    Upstream::Source(source) => Input::Source(source),
                    Upstream::Stage(stage) => Input::Stream(stream_of[stage]),
                };
                if input != Input::Stream(index) && !stream.inputs.contains(&input) {
                    stream.inputs.push(input);
                }
            }
        }
        let sinks = (graph.sinks.iter().enumerate()).map(|(index, sink)| SinkOutline {
            name: sink.name.clone(),
            destination: sink.store.as_ref().map(|store| store.destination()),
            stream: graph.writers.get(&index).map(|stage| stream_of[*stage]),
            encoding: sink.store.as_ref().map(|store| store.encoding()),
        });
        Self {
            sinks: sinks.collect(),
            streams,
        }
    }
}
