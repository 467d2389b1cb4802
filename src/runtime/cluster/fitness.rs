//! Whether a job can be distributed, and whether it is still the job that was.

use std::collections::BTreeSet;

use crate::engine::{Definition, Graph, Upstream};
use crate::runtime::Settings;
use crate::time::{describe, millis};
use crate::{Error, Problem};

const OR_ONE_PROCESS: &str = "or run the job in one process, without `distributed`";

/// Why the job cannot be distributed, if it is meant to be.
pub(crate) fn obstacles(graph: &Graph, settings: &Settings) -> Vec<Problem> {
    if !settings.distributed {
        return Vec::new();
    }
    let mut obstacles = graph.needs_one_process.clone();
    if settings.checkpoint.is_none() {
        obstacles.push((
            "shards move between processes through the checkpoint, and it is off".to_owned(),
            "give a shared folder or an s3:// URL as `checkpoint`",
        ));
    }
    let sources = graph.sources.iter().zip(&graph.connectors);
    for (source, _) in sources.filter(|(node, it)| node.has_records && it.replica().is_none()) {
        obstacles.push((
            format!(
                "source `{}` is not Kafka, so processes cannot share it",
                source.name
            ),
            "read its records from a topic",
        ));
    }
    let problem = |(cause, hint)| {
        Problem::new(
            format!("the job cannot be distributed: {cause}"),
            format!("{hint}, {OR_ONE_PROCESS}"),
        )
    };
    obstacles.into_iter().map(problem).collect()
}

/// All that decides how the job is cut into shards, and what their frames mean.
pub(crate) fn shape(graph: &Graph, settings: &Settings) -> Definition {
    let interval = describe(millis(settings.batch_interval));
    let mut shape = Definition::from([("batch_interval".to_owned(), interval)]);
    for (number, source) in graph
        .sources
        .iter()
        .enumerate()
        .filter(|(_, it)| it.has_records)
    {
        let is_timed = source.event_time.is_some();
        shape.insert(
            format!("source `{}`", source.name),
            format!("{number} {is_timed}"),
        );
    }
    for (number, stage) in graph.stages.iter().enumerate() {
        let input = |input: &Upstream| match input {
            Upstream::Source(source) => graph.sources[*source].name.as_str(),
            Upstream::Stage(stage) => graph.stages[*stage].name.as_str(),
        };
        let inputs: Vec<_> = stage.inputs.iter().map(input).collect();
        let parts = (
            number,
            inputs,
            stage.can_spread(),
            &stage.definition,
            stage.state.traffic(),
        );
        let parts = serde_json::to_string(&parts).expect("text and numbers can be serialized");
        shape.insert(format!("stream `{}`", stage.name), parts);
    }
    for (number, sink) in graph.sinks.iter().enumerate() {
        let parts = (number, sink.store.as_ref().map(|store| store.encoding()));
        let parts = serde_json::to_string(&parts).expect("an encoding can be serialized");
        shape.insert(format!("sink `{}`", sink.name), parts);
    }
    shape
}

/// For a job that was edited while records were on their way between its shards.
pub(super) fn edited(old: &Definition, new: &Definition) -> Error {
    let parts: BTreeSet<_> = old.keys().chain(new.keys()).collect();
    let changed = parts.into_iter().filter(|it| old.get(*it) != new.get(*it));
    let changed: Vec<_> = changed.map(String::as_str).collect();
    Error::invalid(
        format!(
            "records are on their way between the shards of the job as it was, and this has \
             changed since: {}",
            changed.join(", ")
        ),
        "stop every process, run the job as it was with --until-end, and then start the new one",
    )
}
