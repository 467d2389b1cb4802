//! `[sources.NAME]`.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef};

use super::{named, not_yet};
use crate::connectors::{FileSource, KafkaSource, Start};
use crate::engine::Source;
use crate::format::{Decoding, TimeFormat};
use crate::runtime::Section;
use crate::sql::{Catalog, Mistake, Relation, SourceReader};
use crate::time::EventTime;

#[derive(Default)]
pub(super) struct Sources {
    /// In the order of the catalog's relations, unless there are mistakes.
    pub sound: Vec<(SourceReader, Box<dyn Source>)>,
    /// Those whose columns are not known. What reads them is not checked, as it would only echo that.
    pub broken: Vec<String>,
}

pub(super) fn read(root: &Section<'_>, catalog: &mut Catalog) -> Sources {
    let mut sources = Sources::default();
    let sections = named(root, "sources");
    if sections.is_empty() {
        root.complain(
            "sources",
            "the job has no source",
            "add a [sources.NAME] table",
        );
    }
    for (name, section) in sections {
        let is_kafka = section
            .require("type", "\"kafka\"")
            .choice("type", &[("kafka", true), ("file", false)]);
        let connector = is_kafka.and_then(|is_kafka| {
            if is_kafka {
                kafka(&section, catalog.zone())
            } else {
                file(&section)
            }
        });
        let times = section.verbatim("timestamp_format");
        let times = TimeFormat::new(catalog.zone(), times.as_deref()).map_err(|cause| {
            section.complain(
                "timestamp_format",
                cause,
                "write it like \"%d/%m/%Y %H:%M:%S\"",
            )
        });
        let event_time = section
            .section("event_time")
            .map(|section| (event_time(&section), section));
        let Some((decoding, mut columns)) = format(&section, catalog) else {
            sources.broken.push(name.to_owned());
            continue;
        };
        if catalog
            .relations
            .iter()
            .any(|other| other.name.to_lowercase() == name.to_lowercase())
        {
            section.complain(
                "",
                format!("another source is called `{name}`"),
                "letter case does not tell names apart",
            );
        }
        let declared = columns.len();
        if is_kafka != Some(false) {
            let extra = catalog.kafka_columns().into_iter().filter(|extra| {
                columns
                    .iter()
                    .all(|c| !c.name().eq_ignore_ascii_case(extra.name()))
            });
            columns.extend(extra.collect::<Vec<_>>());
        }
        let relation = Relation {
            name: name.to_owned(),
            columns,
            declared,
        };
        catalog.relations.push(relation.clone());
        let mut reader = times
            .ok()
            .map(|times| SourceReader::new(relation, decoding, times));
        if let Some(((column, rules), section)) = event_time {
            if let (Some(reader), Some(column)) = (&mut reader, column) {
                reader
                    .set_event_time(catalog, &column, rules)
                    .unwrap_or_else(|Mistake { cause, hint }| {
                        section.complain("column", cause, hint)
                    });
            }
            section.finish();
        }
        if is_kafka.is_some() {
            section.finish()
        } else {
            section.abandon()
        }
        sources.sound.extend(reader.zip(connector));
    }
    sources
}

fn format(section: &Section<'_>, catalog: &Catalog) -> Option<(Decoding, Vec<FieldRef>)> {
    let formats = [
        ("json", Some(Decoding::Json)),
        ("text", Some(Decoding::Text)),
        ("csv", None),
        ("regex", None),
        ("avro", None),
    ];
    let Some(decoding) = section
        .require("format", "\"json\"")
        .choice("format", &formats)?
    else {
        not_yet(section, "format", "any format but \"json\" and \"text\"");
        return None;
    };
    if matches!(decoding, Decoding::Text) {
        if section.has("columns") {
            section.complain(
                "columns",
                "a text source has one column, `value`",
                "remove `columns`, or set another format",
            );
        }
        return Some((
            decoding,
            vec![Arc::new(Field::new("value", DataType::Utf8, true))],
        ));
    }
    let definitions = section
        .require("columns", "\"page TEXT, ts TIMESTAMP\"")
        .verbatim("columns")?;
    let columns = catalog
        .columns(&definitions)
        .map_err(|Mistake { cause, hint }| section.complain("columns", cause, hint));
    Some((decoding, columns.ok()?))
}

fn event_time(section: &Section<'_>) -> (Option<String>, EventTime) {
    let defaults = EventTime::default();
    let rules = EventTime {
        delay: section.duration("delay").unwrap_or(defaults.delay),
        idle: section.duration("idle").unwrap_or(defaults.idle),
        max_ahead: section.duration("max_ahead").unwrap_or(defaults.max_ahead),
        close_when_quiet: section
            .flag("close_when_quiet")
            .unwrap_or(defaults.close_when_quiet),
    };
    (
        section.require("column", "\"ts\"").verbatim("column"),
        rules,
    )
}

fn file(section: &Section<'_>) -> Option<Box<dyn Source>> {
    if section.flag("follow") == Some(true) {
        not_yet(section, "follow", "following files");
    }
    let source = FileSource::new(
        section
            .folder()
            .join(section.require("path", "\"events.jsonl\"").text("path")?),
    );
    source
        .list()
        .map_err(|error| {
            section.complain(
                "path",
                error.to_string(),
                "a relative path starts at the job file's folder",
            )
        })
        .ok()?;
    Some(Box::new(source))
}

/// The `brokers` and `properties` of a Kafka source or sink.
pub(super) fn cluster(section: &Section<'_>) -> (Option<String>, Vec<(String, String)>) {
    let brokers = section
        .require("brokers", "\"localhost:9092\"")
        .list("brokers")
        .map(|list| list.join(","));
    if brokers.as_ref().is_some_and(String::is_empty) {
        section.complain("brokers", "there is no broker", "write it as \"host:port\"");
    }
    let Some(table) = section.section("properties") else {
        return (brokers, Vec::new());
    };
    let properties = table.flatten();
    for (key, value) in &properties {
        KafkaSource::check_property(key, value).unwrap_or_else(|cause| {
            table.complain(
                key,
                cause,
                "librdkafka's CONFIGURATION.md lists its properties",
            )
        });
    }
    (brokers, properties)
}

/// Kafka's own rule for a topic's name.
pub(super) fn check_topic(section: &Section<'_>, key: &str, topic: &str) {
    if !(1..=249).contains(&topic.len())
        || !topic
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
    {
        section.complain(
            key,
            format!("{topic:?} cannot name a topic"),
            "a topic's name has only letters, digits, `.`, `_` and `-`",
        );
    }
}

fn kafka(section: &Section<'_>, zone: &str) -> Option<Box<dyn Source>> {
    let (brokers, properties) = cluster(section);
    let start = section.parse(
        "start",
        "use \"earliest\", \"latest\" or a time such as \"2027-01-02T08:00:00Z\"",
        |text| {
            Ok(match &*text.to_lowercase() {
                "earliest" => Start::Earliest,
                "latest" => Start::Latest,
                _ => Start::At(
                    TimeFormat::new(zone, None)?
                        .parse(text)
                        .map_err(|_| format!("\"{text}\" is no place to start"))?
                        .div_euclid(1000),
                ),
            })
        },
    );
    if !section.has("start") && !section.has("event_time") {
        let cause =
            "`start` is missing: without `event_time`, a backlog would count as arriving now";
        section.complain(
            "start",
            cause,
            "add start = \"latest\" or start = \"earliest\", or set `event_time`",
        );
    }
    let brokers = brokers.unwrap_or_default();
    let mut source = match (section.has("topics"), section.has("pattern")) {
        (true, false) => {
            let topics = section.list("topics")?;
            if topics.is_empty() {
                section.complain("topics", "the list is empty", "name at least one topic");
            }
            topics
                .iter()
                .for_each(|topic| check_topic(section, "topics", topic));
            KafkaSource::new(brokers, topics)
        }
        (false, true) => {
            let pattern = section.verbatim("pattern")?;
            if let Err(error) = regex::Regex::new(&pattern) {
                let cause = error
                    .to_string()
                    .lines()
                    .last()
                    .unwrap_or_default()
                    .to_owned();
                section.complain(
                    "pattern",
                    cause,
                    "write a regular expression for the whole name, such as \"views-.*\"",
                );
            }
            KafkaSource::matching(brokers, pattern)
        }
        _ => {
            section.complain(
                "pattern",
                "a Kafka source needs either `topics` or `pattern`",
                "write topics = [\"views\"]",
            );
            return None;
        }
    };
    if let Some(start) = start {
        source = source.start(start);
    }
    Some(Box::new(
        properties
            .into_iter()
            .fold(source, |source, (key, value)| source.property(key, value)),
    ))
}
