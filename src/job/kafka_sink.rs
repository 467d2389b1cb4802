//! The keys of a sink with `type = "kafka"`.

use super::sources::{check_topic, cluster};
use crate::connectors::KafkaSink;
use crate::engine::Sink;
use crate::runtime::Section;

pub(super) fn read(section: &Section<'_>) -> Option<Box<dyn Sink>> {
    let (brokers, properties) = cluster(section);
    let is_csv = section.choice("format", &[("json", false), ("csv", true)]) == Some(true);
    let topic = section.require("topic", "\"results\"").text("topic")?;
    check_topic(section, "topic", &topic);
    let sink = properties
        .into_iter()
        .fold(KafkaSink::new(brokers?, topic), |sink, (key, value)| {
            sink.property(key, value)
        });
    Some(Box::new(if is_csv { sink.csv() } else { sink }))
}
