//! The keys of `format = "avro"`, for sources, tables and Kafka sinks.

use arrow::datatypes::FieldRef;

use super::formats;
use super::stores::tls_files;
use crate::connectors::{AvroSink, KafkaSink, SchemaRegistry, WithSchemas};
use crate::engine::Source;
use crate::format::Decoding;
use crate::format::avro::{AvroSchema, Writers, check_columns, columns_of, schema_of};
use crate::runtime::{Section, read_text};
use crate::sql::Catalog;

const HINT: &str = "add registry = \"http://localhost:8081\", or schema = \"FILE.avsc\"";
const NO_SCHEMA: &str = "Avro needs a `registry` or a `schema`";

/// Where the records' schemas are, and the columns. There are none if a file is to give them.
pub(super) fn decoding(
    section: &Section<'_>,
    catalog: &Catalog,
    is_kafka: bool,
) -> Option<(Decoding, Vec<FieldRef>)> {
    let (columns, schema) = (formats::columns(section, catalog), schema(section));
    let mistake = match (is_kafka, section.has("registry"), section.has("schema")) {
        (false, true, _) => Some(("registry", "an Avro file holds its own schema", "remove it")),
        (true, false, false) => Some(("format", NO_SCHEMA, HINT)),
        (true, true, true) => Some((
            "schema",
            "with a `registry`, each record names its own schema",
            "remove `schema`, and declare `columns`",
        )),
        _ => None,
    };
    if let Some((key, cause, hint)) = mistake {
        section.complain(key, cause, hint);
        return None;
    }
    let mut columns = columns?;
    if let Some(schema) = schema.as_ref().filter(|_| columns.is_empty()) {
        columns = columns_of(schema, catalog.zone())
            .map_err(|cause| section.complain("schema", cause, "declare `columns`"))
            .ok()?;
    }
    let writers = schema.filter(|_| is_kafka).map(Writers::One);
    Some((Decoding::Avro(writers), columns))
}

/// Has Kafka `topics` look up their records' schemas, if the section has a `registry`.
pub(super) fn with_registry(
    section: &Section<'_>,
    topics: Option<Box<dyn Source>>,
    decoding: Option<&mut Decoding>,
) -> Option<Box<dyn Source>> {
    let Some(Decoding::Avro(writers)) = decoding else {
        // If the format is at fault, the registry's keys are still no mistake.
        if decoding.is_none() {
            registry(section);
        }
        return topics;
    };
    let Some(registry) = registry(section) else {
        return topics;
    };
    let (topics, registered) = WithSchemas::wrap(topics?, registry);
    *writers = Some(registered);
    Some(topics)
}

/// Has `sink` write rows of these `columns`, if they are known, to `topic` as Avro.
pub(super) fn sink(
    section: &Section<'_>,
    sink: Option<(KafkaSink, String)>,
    columns: Option<&[FieldRef]>,
) -> Option<AvroSink<KafkaSink>> {
    let (registry, given, subject) = (registry(section), schema(section), section.text("subject"));
    if !section.has("registry") && !section.has("schema") {
        section.complain("format", NO_SCHEMA, HINT);
    } else if !section.has("registry") && subject.is_some() {
        section.complain(
            "subject",
            "only a `registry` has subjects",
            "add one, or remove this",
        );
    }
    let schema = match section.has("schema") {
        true => {
            let hint = "give each column a field of its name, or change the columns in SQL";
            let fits = check_columns(given.as_ref()?, columns?);
            fits.map_err(|cause| section.complain("schema", cause, hint))
                .ok()
                .and(given)?
        }
        false => {
            let hint = "with AS, give it a name of letters from A to Z, digits and `_`";
            let derived = schema_of(columns?);
            derived
                .map_err(|cause| section.complain("format", cause, hint))
                .ok()?
        }
    };
    let (sink, topic) = sink?;
    let sink = AvroSink::new(sink, schema);
    Some(match registry {
        Some(registry) => sink.registry(registry, subject.unwrap_or(topic + "-value")),
        None => sink,
    })
}

/// `schema` is the JSON itself, or the path of a file that holds it.
fn schema(section: &Section<'_>) -> Option<AvroSchema> {
    let hint = "give an Avro schema's JSON, or the path of its file from the job file's folder";
    section.parse("schema", hint, |text| {
        let json = match text.trim_start().starts_with(['{', '[', '"']) {
            true => text.to_owned(),
            false => {
                let path = section.folder().join(text);
                read_text(&path).map_err(|error| format!("{}: {error}", path.display()))?
            }
        };
        AvroSchema::with_references(&json, &[])
    })
}

fn registry(section: &Section<'_>) -> Option<SchemaRegistry> {
    let password = section
        .text("registry_password")
        .filter(|text| !text.is_empty());
    let tls = tls_files(section, "registry_tls");
    let mut registry = SchemaRegistry::new(section.text("registry")?);
    (registry.password, registry.tls) = (password, tls);
    if let Err(cause) = registry.address() {
        section.complain(
            "registry",
            cause,
            "write it like \"https://user:password@host:8081\"",
        );
    }
    Some(registry)
}
