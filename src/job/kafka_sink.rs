//! The keys of a sink with `type = "kafka"`.

use arrow::datatypes::FieldRef;

use super::avro;
use super::formats::Format;
use super::sources::{check_topic, cluster};
use crate::connectors::KafkaSink;
use crate::engine::Sink;
use crate::runtime::Section;

const FORMATS: [(&str, Format); 3] = [
    ("json", Format::Json),
    ("csv", Format::Csv),
    ("avro", Format::Avro),
];

/// `columns` are those of its rows, unless the stream has a mistake.
pub(super) fn read(section: &Section<'_>, columns: Option<&[FieldRef]>) -> Option<Box<dyn Sink>> {
    let format = section.choice("format", &FORMATS);
    let sink = topic(section);
    Some(match format {
        Some(Format::Avro) => Box::new(avro::sink(section, sink, columns)?),
        Some(Format::Csv) => Box::new(sink?.0.csv()),
        _ => Box::new(sink?.0),
    })
}

/// A sink of JSON, and its topic.
fn topic(section: &Section<'_>) -> Option<(KafkaSink, String)> {
    let (brokers, properties) = cluster(section);
    let topic = section.require("topic", "\"results\"").text("topic")?;
    check_topic(section, "topic", &topic);
    let sink = properties
        .into_iter()
        .fold(KafkaSink::new(brokers?, &topic), |sink, (key, value)| {
            sink.property(key, value)
        });
    Some((sink, topic))
}
