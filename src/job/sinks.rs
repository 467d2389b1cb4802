//! `[sinks.NAME]` and `[dead_letters]`.

use std::rc::Rc;

use super::order::Planned;
use super::streams::{Clock, Declared, Shape, Understood};
use super::{is_same, kafka_sink, named, sink_keys, stores};
use crate::connectors::{FileFormat, FileSink};
use crate::engine::{DEAD_LETTERS, DeadLetter, Encoding, Graph, Sink};
use crate::format::{Form, Outlet, quoted_name};
use crate::runtime::{Section, Settings, did_you_mean, parse_size};
use crate::sql::{Destination, Mistake};

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Console,
    File,
    Kafka,
    Postgres,
    Redis,
}

const KINDS: [(&str, Kind); 5] = [
    ("console", Kind::Console),
    ("file", Kind::File),
    ("kafka", Kind::Kafka),
    ("postgres", Kind::Postgres),
    ("redis", Kind::Redis),
];

/// Adds every sink to `graph`, that for dead letters last, and tells each stream of its own.
pub(super) fn read<'a>(
    root: &Section<'a>,
    settings: &Settings,
    clock: &Clock,
    streams: &mut Planned<'a>,
    graph: &mut Graph,
) {
    let sections = named(root, "sinks");
    if sections.is_empty() {
        root.complain(
            "sinks",
            "the job has no sink, so its results would go nowhere",
            "add a [sinks.NAME] table with type = \"console\" and `from`",
        );
    }
    for (name, section) in sections {
        let section = Rc::new(section);
        if name == DEAD_LETTERS {
            section.complain(
                "",
                "that name is kept for dead letters",
                "write [dead_letters], or rename the sink",
            );
        }
        let from = section.require("from", "\"STREAM\"").text("from");
        let stream = from.and_then(|from| find_stream(&section, &from, clock, streams));
        let Some(kind) = section
            .require("type", "\"console\"")
            .choice("type", &KINDS)
        else {
            continue;
        };
        let understood = stream.map(|index| &streams.sound[index]);
        let columns = understood.map(|stream| &stream.query.schema.fields()[..]);
        let mut keyed = match kind {
            Kind::Console | Kind::File => sink_keys::none(&section),
            Kind::Kafka => sink_keys::read(&section, columns),
            Kind::Postgres | Kind::Redis => sink_keys::of_a_store(&section, columns),
        };
        if let Some(stream) = understood {
            keyed.fit_to(stream);
        }
        let (store, form) = match kind {
            Kind::Console => (None, console(&section)),
            Kind::File => stored(file(&section, FileSink::new, None)),
            Kind::Kafka => stored(kafka_sink::read(&section, columns)),
            Kind::Postgres => stored(stores::postgres_sink(&section, keyed.shape)),
            Kind::Redis => stored(stores::redis_sink(&section, keyed.shape, false)),
        };
        let sink = graph.add_sink(name, store);
        if let Some(index) = stream {
            streams.sound[index].readers.destinations.push(Destination {
                outlet: Outlet::new(sink, name, form, keyed.mode),
                key: keyed.key,
            });
        }
        section.finish();
    }
    graph.add_sink(DEAD_LETTERS, dead_letters(root, settings));
}

fn stored(sink: Option<Box<dyn Sink>>) -> (Option<Box<dyn Sink>>, Form) {
    let form = Form::Stored(sink.as_ref().map_or(Encoding::Json, |sink| sink.encoding()));
    (sink, form)
}

/// The index of the stream called `from`. A source gets a stream of all its rows.
pub(super) fn find_stream<'a>(
    section: &Rc<Section<'a>>,
    from: &str,
    clock: &Clock,
    streams: &mut Planned<'a>,
) -> Option<usize> {
    let sources = &streams.catalog.relations[..clock.times.len()];
    let source = sources.iter().find(|source| is_same(&source.name, from));
    let name = source.map_or_else(|| from.to_owned(), |source| format!("{}.rows", source.name));
    if let Some(index) = streams
        .sound
        .iter()
        .position(|stream| is_same(&stream.name, &name))
    {
        return Some(index);
    }
    if let Some(source) = source {
        let declared = Declared {
            name,
            section: section.clone(),
            sql: None,
            shape: Shape::default(),
        };
        let all_rows = Understood::new(
            &declared,
            &format!("SELECT * FROM {}", quoted_name(&source.name)),
            &streams.catalog,
            clock,
            &[],
        );
        let complain = |complaints: Vec<_>| {
            complaints
                .into_iter()
                .for_each(|(_, Mistake { cause, hint })| section.complain("from", cause, hint))
        };
        streams.sound.push(all_rows.map_err(complain).ok()?);
        return Some(streams.sound.len() - 1);
    }
    if !streams.broken.iter().any(|broken| is_same(broken, from)) {
        let names = streams
            .sound
            .iter()
            .map(|stream| &stream.name)
            .chain(&streams.broken)
            .chain(sources.iter().map(|source| &source.name));
        let hint = did_you_mean(from, names.map(String::as_str))
            .unwrap_or("name one of the job's streams or sources".to_owned());
        section.complain(
            "from",
            format!("there is no stream or source `{from}`"),
            hint,
        );
    }
    None
}

fn console(section: &Section<'_>) -> Form {
    let rows = section.parse("rows", "write rows = 20", |text| {
        text.parse()
            .map_err(|_| format!("\"{text}\" is not a number of rows"))
    });
    match section.choice("format", &[("text", false), ("json", true)]) {
        Some(true) => Form::Stored(Encoding::Json),
        _ => Form::Display(rows.unwrap_or(10)),
    }
}

/// `new` makes the sink with its defaults. Without a `default_folder`, `path` is required.
fn file(
    section: &Section<'_>,
    new: fn(std::path::PathBuf, FileFormat) -> FileSink,
    default_folder: Option<&std::path::Path>,
) -> Option<Box<dyn Sink>> {
    let formats = [
        ("json", FileFormat::Json),
        ("jsonl", FileFormat::Json),
        ("csv", FileFormat::Csv),
        ("parquet", FileFormat::Parquet),
    ];
    let format = section
        .choice("format", &formats)
        .unwrap_or(FileFormat::Json);
    let (roll, escapes) = (section.duration("roll"), section.flag("escape_formulas"));
    let max_size = section.parse("max_size", "write it as \"500MiB\" or \"2GiB\"", parse_size);
    let mut sink = match default_folder.filter(|_| !section.has("path")) {
        Some(folder) => new(folder.to_owned(), format).labelled(DEAD_LETTERS),
        None => {
            let path = section.require("path", "\"output\"").text("path")?;
            new(section.folder().join(&path), format).labelled(&path)
        }
    };
    if let Some(roll) = roll {
        sink = sink.roll(roll);
    }
    if let Some(size) = max_size {
        sink = sink.max_size(size.as_u64());
    }
    Some(Box::new(sink.escape_formulas(escapes.unwrap_or(true))))
}

fn dead_letters(root: &Section<'_>, settings: &Settings) -> Option<Box<dyn Sink>> {
    let Some(section) = root.section(DEAD_LETTERS) else {
        return Some(settings.default_dead_letters());
    };
    let sink = match if section.has("type") {
        section.choice("type", &KINDS)?
    } else {
        Kind::File
    } {
        Kind::File => file(
            &section,
            Settings::dead_letter_sink,
            Some(&settings.dead_letters),
        ),
        Kind::Kafka => kafka_sink::read(&section, Some(&DeadLetter::columns())),
        kind @ (Kind::Postgres | Kind::Redis) => {
            let shape = sink_keys::of_a_store(&section, Some(&DeadLetter::columns())).shape;
            match kind {
                Kind::Postgres => stores::postgres_sink(&section, shape),
                _ => stores::redis_sink(&section, shape, true),
            }
        }
        Kind::Console => {
            section.choice("format", &[("json", ())]);
            None
        }
    };
    section.finish();
    sink
}
