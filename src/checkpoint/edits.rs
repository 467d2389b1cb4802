//! Matches a checkpoint to a job that may have been edited since. It never guesses.

use std::collections::{BTreeMap, BTreeSet};

use super::entry::{SinkRecord, StageRecord, Summary};
use super::journal::Journal;
use crate::engine::{DEAD_LETTERS, Definition, Plan, SinkNode, SourceProgress};
use crate::error::Problem;
use crate::{Error, Result};

/// The stream that a stage belongs to.
pub(super) fn stream_of(stage: &str) -> &str {
    stage.split('/').next().unwrap_or(stage)
}

/// Renumbers what the journal holds as `plan` and `sinks` do, and drops what has no place there.
pub(super) fn reconcile(
    journal: &mut Journal,
    plan: &Plan,
    sinks: &[SinkNode],
    resets: &[String],
    new_life: &mut dyn FnMut() -> u64,
) -> Result<()> {
    let mut problems = unknown_resets(plan, sinks, resets);
    if journal.summary.drained {
        if sinks
            .iter()
            .any(|sink| sink.store.is_some() && sink.name != DEAD_LETTERS)
        {
            return Err(Error::invalid(
                "the job was drained, which is final: running it again would repeat its output",
                "run with --fresh to set the checkpoint aside and start over",
            ));
        }
        journal.summary = Summary::default();
        journal.state.clear();
        journal.outputs.clear();
    }
    let is_reset = |name: &str| resets.iter().any(|reset| reset == name);
    match_sources(journal, plan);
    match_stages(journal, plan, &is_reset, &mut problems);
    match_sinks(journal, sinks, &is_reset, new_life, &mut problems);
    problems.dedup();
    Error::check(problems)
}

fn unknown_resets(plan: &Plan, sinks: &[SinkNode], resets: &[String]) -> Vec<Problem> {
    let sources = plan.sources.iter().map(|source| source.name.as_str());
    let streams = plan.stages.iter().map(|stage| stream_of(&stage.name));
    let names: BTreeSet<_> = sources
        .chain(streams)
        .chain(sinks.iter().map(|sink| &*sink.name))
        .collect();
    let hint = format!(
        "the job has: {}",
        Vec::from_iter(names.iter().copied()).join(", ")
    );
    let unknown = resets
        .iter()
        .filter(|reset| !names.contains(reset.as_str()));
    unknown
        .map(|name| {
            Problem::new(
                format!("there is no source, stream or sink `{name}` to reset"),
                &hint,
            )
        })
        .collect()
}

fn match_sources(journal: &mut Journal, plan: &Plan) {
    let stored = &mut journal.summary.progress.0;
    stored.retain(|name, _| plan.sources.iter().any(|source| source.name == *name));
    for source in &plan.sources {
        let event_time = source.event_time.is_some();
        if let Some(progress) = stored
            .get_mut(&source.name)
            .filter(|p| p.event_time != event_time)
        {
            // How far one kind of time had come says nothing of the other.
            *progress = SourceProgress::new(event_time, std::mem::take(&mut progress.positions));
        }
    }
}

fn match_stages(
    journal: &mut Journal,
    plan: &Plan,
    is_reset: &dyn Fn(&str) -> bool,
    problems: &mut Vec<Problem>,
) {
    let old_stages = std::mem::take(&mut journal.summary.stages);
    let mut refused = BTreeSet::new();
    for ((old, expires, pane), segments) in std::mem::take(&mut journal.state) {
        let StageRecord {
            name, definition, ..
        } = &old_stages[old];
        let Some(stage) = plan.stages.iter().position(|stage| stage.name == *name) else {
            continue;
        };
        let stream = stream_of(name);
        // What a sink was last sent stays true whatever becomes of the stream.
        if !segments.iter().all(|(label, _)| label.replaces) {
            let changes = differences(definition, &plan.stages[stage].definition);
            let holds_nothing = segments.iter().all(|(_, location)| location.length == 0);
            if is_reset(stream) || (holds_nothing && !changes.is_empty()) {
                continue;
            }
            if !changes.is_empty() && refused.insert(stream) {
                problems.push(Problem::new(
                    format!(
                        "the stored state of `{stream}` does not fit the job: {}",
                        changes.join("; ")
                    ),
                    format!(
                        "undo the edit, or run with --reset {stream} to start its windows empty"
                    ),
                ));
            }
        }
        journal.state.insert((stage, expires, pane), segments);
    }
    let record = |(stage, node): (usize, &crate::engine::StageNode)| StageRecord {
        name: node.name.clone(),
        definition: node.definition.clone(),
        closed: journal
            .summary
            .progress
            .greatest(plan, plan.stage_timeline(stage), |source| source.closed),
    };
    journal.summary.stages = plan.stages.iter().enumerate().map(record).collect();
}

fn differences(old: &Definition, new: &Definition) -> Vec<String> {
    let parts: BTreeSet<_> = old.keys().chain(new.keys()).collect();
    let show =
        |text: Option<&String>| text.map_or("nothing".to_owned(), |text| format!("`{text}`"));
    let changed = parts
        .into_iter()
        .filter(|part| old.get(*part) != new.get(*part));
    changed
        .map(|part| {
            format!(
                "its {part} changed from {} to {}",
                show(old.get(part)),
                show(new.get(part))
            )
        })
        .collect()
}

fn match_sinks(
    journal: &mut Journal,
    sinks: &[SinkNode],
    is_reset: &dyn Fn(&str) -> bool,
    new_life: &mut dyn FnMut() -> u64,
    problems: &mut Vec<Problem>,
) {
    let mut old_sinks = std::mem::take(&mut journal.summary.sinks);
    let old_outputs = std::mem::take(&mut journal.outputs);
    let outputs_of = |old: usize| {
        old_outputs
            .range((old, 0)..(old + 1, 0))
            .map(|((_, step), at)| (*step, *at))
    };
    for (sink, SinkNode { name, store }) in sinks.iter().enumerate() {
        let Some(store) = store else {
            journal.summary.sinks.push(None);
            continue;
        };
        let (destination, encoding) = (store.destination(), store.encoding());
        let old = old_sinks
            .iter()
            .position(|old| old.as_ref().is_some_and(|old| old.name == *name));
        let kept = old
            .filter(|_| !is_reset(name))
            .and_then(|old| Some((old, old_sinks[old].take()?)));
        let Some((old, mut record)) = kept else {
            let (name, life, rejected) = (name.clone(), new_life(), BTreeMap::new());
            let record = SinkRecord {
                name,
                destination,
                encoding,
                life,
                passed: 0,
                prepared_in: 0,
                trimmed: 0,
                rejected,
            };
            journal.summary.sinks.push(Some(record));
            continue;
        };
        // A new destination starts at the present, with the output that the old one never got.
        let is_new = (&destination, encoding) != (&record.destination, record.encoding);
        let outputs: Vec<_> = outputs_of(old)
            .filter(|(step, _)| !is_new || *step > record.passed)
            .collect();
        if encoding != record.encoding && !outputs.is_empty() {
            problems.push(Problem::new(
                format!("the format of sink `{name}` changed while output in the old format waits for it"),
                format!("run the job as it was and stop it cleanly, or run with --reset {name} to drop that output"),
            ));
        }
        if is_new {
            record = SinkRecord {
                destination,
                encoding,
                trimmed: 0,
                ..record
            };
        }
        journal
            .outputs
            .extend(outputs.into_iter().map(|(step, at)| ((sink, step), at)));
        journal.summary.sinks.push(Some(record));
    }
    for (old, record) in old_sinks.iter().enumerate() {
        let Some(record) = record else { continue };
        let steps = outputs_of(old)
            .filter(|(step, _)| *step > record.passed)
            .count();
        if steps > 0 {
            tracing::warn!(
                sink = record.name,
                steps,
                "output that this sink may lack is dropped with it"
            );
        }
    }
}
