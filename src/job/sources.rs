//! `[sources.NAME]`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::cases::Case;
use super::{avro, formats, named};
use crate::connectors::{FileSource, KafkaSource, Listed, Start, kafka_security, list_existing};
use crate::engine::Source;
use crate::format::{Framing, TimeFormat};
use crate::runtime::Section;
use crate::sql::{Catalog, Relation, SourceReader};
use crate::time::EventTime;

#[derive(Default)]
pub(super) struct Sources {
    /// In the order of the catalog's relations, unless there are mistakes.
    pub sound: Vec<(SourceReader, Box<dyn Source>)>,
    /// Those whose columns are not known. What reads them is not checked, as it would only echo that.
    pub broken: Vec<String>,
}

pub(super) fn read(
    root: &Section<'_>,
    catalog: &mut Catalog,
    mut case: Option<&mut Case<'_>>,
) -> Sources {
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
        let mut format = formats::read(&section, catalog, is_kafka == Some(true));
        let mut connect = |is_kafka| {
            if is_kafka {
                let topics = kafka(&section, catalog.zone(), None);
                let decoding = format.as_mut().map(|(decoding, _)| decoding);
                return avro::with_registry(&section, topics, decoding);
            }
            let framing = format
                .as_ref()
                .map(|(decoding, columns)| decoding.framing(columns));
            file(&section, framing)
        };
        // A test goes nowhere, so it needs neither a connection's variables nor its files.
        let connector = match case {
            Some(_) => is_kafka.and_then(|is_kafka| section.leniently(|| connect(is_kafka))),
            None => is_kafka.and_then(connect),
        };
        let times = formats::times(&section, catalog);
        let event_time = section
            .section("event_time")
            .map(|section| (event_time(&section), section));
        event_time.iter().for_each(|(_, section)| section.finish());
        if is_kafka.is_some() {
            section.finish();
        }
        let Some((decoding, mut columns)) = format else {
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
        let mut reader = times.map(|times| SourceReader::new(relation, decoding, times));
        if let (Some(reader), Some(((Some(column), rules), section))) = (&mut reader, event_time) {
            reader
                .set_event_time(catalog, &column, rules)
                .unwrap_or_else(|mistake| super::pointer::complain(&section, "column", mistake));
        }
        let stand_in = (case.as_mut().zip(reader.as_mut()))
            .map(|(case, reader)| case.inputs.source(&section, reader, catalog.zone()));
        sources.sound.extend(reader.zip(stand_in.or(connector)));
    }
    sources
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

fn file(section: &Section<'_>, framing: Option<Framing>) -> Option<Box<dyn Source>> {
    let follows = section.flag("follow") == Some(true);
    let path = path(section, "\"events.jsonl\"")?;
    let source = if follows {
        FileSource::new(path).follow()
    } else {
        files(section, &path)?;
        FileSource::new(path)
    };
    Some(Box::new(source.framed(framing?)))
}

/// The `path` of a file source or table.
pub(super) fn path(section: &Section<'_>, example: &str) -> Option<PathBuf> {
    let path = section.require("path", example).text("path")?;
    Some(section.folder().join(path))
}

pub(super) fn files(section: &Section<'_>, path: &Path) -> Option<Vec<Listed>> {
    let hint = "a relative path starts at the job file's folder";
    list_existing(path)
        .map_err(|error| section.complain("path", error.to_string(), hint))
        .ok()
}

/// The `brokers` and `properties` of a Kafka source or sink.
pub(super) fn cluster(section: &Section<'_>) -> (Option<String>, BTreeMap<String, String>) {
    let brokers = section
        .require("brokers", "\"localhost:9092\"")
        .list("brokers")
        .map(|list| list.join(","));
    if brokers.as_ref().is_some_and(String::is_empty) {
        section.complain("brokers", "there is no broker", "write it as \"host:port\"");
    }
    let properties = (section.section("properties")).map_or_else(BTreeMap::new, properties);
    let mistake = kafka_security::check(brokers.as_deref().unwrap_or_default(), &properties);
    if let Err((cause, hint)) = mistake {
        section.complain("", cause, hint);
    }
    (brokers, properties)
}

fn properties(table: Section<'_>) -> BTreeMap<String, String> {
    let hint = "librdkafka's CONFIGURATION.md lists its properties";
    let mut properties = BTreeMap::from_iter(table.flatten());
    for (key, value) in &mut properties {
        KafkaSource::check_property(key, value)
            .unwrap_or_else(|cause| table.complain(key, cause, hint));
        if kafka_security::is_path(key, value) {
            *value = table.folder().join(&value).display().to_string();
        }
    }
    properties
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

/// The topics of a Kafka source or table, which has a `default_start`.
pub(super) fn kafka(
    section: &Section<'_>,
    zone: &str,
    default_start: Option<Start>,
) -> Option<Box<dyn Source>> {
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
    if default_start.is_none() && !section.has("start") && !section.has("event_time") {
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
            let hint = "write a regular expression for the whole name, such as \"views-.*\"";
            let pattern = formats::compile(section, "pattern", hint)?;
            KafkaSource::matching(brokers, pattern.as_str())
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
    if let Some(start) = start.or(default_start) {
        source = source.start(start);
    }
    Some(Box::new(
        properties
            .into_iter()
            .fold(source, |source, (key, value)| source.property(key, value)),
    ))
}
