//! Job files to a graph. `docs/job-files.md` is the reference.

mod avro;
mod cases;
mod formats;
mod init;
mod kafka_sink;
mod letters;
mod loaders;
mod order;
mod pointer;
mod quoting;
mod sink_keys;
mod sinks;
mod sources;
mod stores;
mod streams;
mod tables;

use std::time::Duration;

use self::cases::Case;
pub(crate) use self::cases::{Test, Verdict};
pub(crate) use self::init::{Draft, Origin, SampledFormat};
pub(crate) use self::letters::Letters;
use self::order::Planned;
pub(crate) use self::stores::Asking;
use crate::engine::{Graph, SinkNode, StageNode};
use crate::runtime::{Document, Section, Settings, check_name, obstacles};
use crate::sql::{Catalog, Links, UTC};
use crate::status::Listen;
use crate::time::{Calendar, millis};
use crate::{Problem, Result};

/// A job file, checked and planned. Nothing has been connected to.
pub(crate) struct Job {
    pub settings: Settings,
    pub graph: Graph,
    /// Each stream's plan and each sink's guarantee, in words.
    pub explanation: String,
    /// The PostgreSQL tables whose columns are unknown. If there are any, the graph lacks all that
    /// reads them, and must not run.
    pub undescribed: Vec<String>,
}

impl Job {
    pub fn read(document: &Document, default_name: &str) -> Result<Self> {
        Self::read_asking(document, default_name, Asking::Never)
    }

    /// Like [`Job::read`], but it may connect, to learn the columns of a PostgreSQL table.
    pub fn read_asking(document: &Document, default_name: &str, asking: Asking) -> Result<Self> {
        Self::plan(document, default_name, asking, None)
    }

    /// Reads the top-level keys alone.
    pub fn settings(root: &Section<'_>, default_name: &str) -> Settings {
        let mut defaults = Settings::new(default_name, Duration::from_secs(1));
        defaults.listen = Listen::FirstFree;
        defaults.read(root)
    }

    /// For a test `case`, its rows take the place of the sources, and its expectations that of the sinks.
    fn plan<'a>(
        document: &'a Document,
        default_name: &str,
        asking: Asking,
        mut case: Option<&mut Case<'a>>,
    ) -> Result<Self> {
        let root = document.root();
        let mut settings = Self::settings(&root, default_name);
        // A job's own tests do not affect a run.
        root.has("tests");
        let (zone, calendar) = time_zone(&root);

        let mut catalog = Catalog::new(&zone);
        let sources = sources::read(&root, &mut catalog, case.as_deref_mut());
        let times = catalog.relations.iter().map(|source| {
            sources
                .sound
                .iter()
                .find_map(|(reader, _)| (reader.name() == source.name).then(|| reader.time()))
        });
        let clock = streams::Clock {
            interval: millis(settings.batch_interval),
            zone,
            calendar,
            times: times.collect(),
        };
        let tables = tables::read(&root, &mut catalog, asking, case.as_deref_mut());
        let broken = [sources.broken, tables.broken].concat();
        let mut streams = order::plan(
            streams::read(&root, &catalog),
            &tables.of_streams,
            catalog,
            &clock,
            broken,
        );
        let mut graph = Graph::default();
        let looks_up = |table: &tables::StreamTable<'_>| {
            let cause = format!(
                "table `{}` holds a stream's result in one process",
                table.name
            );
            (
                cause,
                "write the result to a topic and look that up as a Kafka table",
            )
        };
        graph.needs_one_process = tables.of_streams.iter().map(looks_up).collect();
        settings.distributed &= case.is_none();
        match case {
            Some(case) => case.finish(&root, &clock, &mut streams, &mut graph),
            None => sinks::read(&root, &settings, &clock, &mut streams, &mut graph),
        }
        let Planned { catalog, sound, .. } = streams;
        let split: Vec<_> = sound
            .into_iter()
            .filter_map(|stream| stream.split(&catalog, &clock))
            .collect();
        root.finish();
        settings.ignored_variables = document.finish()?;

        let mut explanation: Vec<_> = split
            .iter()
            .map(|split| split.stream.explain(&catalog))
            .collect();
        explanation.push(
            graph
                .sinks
                .iter()
                .map(|sink| guarantee(sink, &settings))
                .collect(),
        );
        let mut links = Links::default();
        for streams::Ready {
            stream,
            relation,
            inputs,
            readers,
        } in split
        {
            stream.build(&mut graph, &mut links, relation, inputs, readers);
        }
        for (source, (reader, connector)) in sources.sound.into_iter().enumerate() {
            graph.add_source(reader.into_node(links.take(source)), connector);
        }
        for (name, loader) in tables.loaders {
            graph.add_source(crate::engine::SourceNode::without_records(name), loader);
        }
        for Problem { cause, hint, .. } in obstacles(&graph, &settings) {
            root.complain("distributed", cause, hint);
        }
        document.finish()?;
        if settings.distributed {
            explanation.push(placement(&graph));
        }
        Ok(Self {
            settings,
            graph,
            explanation: explanation.join("\n"),
            undescribed: tables.undescribed,
        })
    }

    pub fn warn_of_undescribed(&self) {
        for table in &self.undescribed {
            tracing::warn!(
                table,
                "only its server knows the table's columns, so the streams that read it are passed \
                 over; declare its `columns` to have them checked"
            );
        }
    }
}

fn guarantee(SinkNode { name, store }: &SinkNode, settings: &Settings) -> String {
    let destination = store
        .as_ref()
        .map_or("the console".to_owned(), |store| store.destination());
    let guarantee = match (store, &settings.checkpoint) {
        (_, None) => "no guarantee across a restart, as the checkpoint is off",
        (Some(_), _) => "exactly once",
        (None, _) => "at least once",
    };
    format!("sink {name}: {destination}, {guarantee}\n")
}

/// Which streams of a distributed job have their windows in many processes.
fn placement(graph: &Graph) -> String {
    let rings = graph.stages.iter().filter(|it| !it.name.contains('/'));
    let line = |ring: &StageNode| {
        let place = match (ring.can_spread(), ring.stays_with_next) {
            (true, _) => "is spread over the processes by key",
            (_, true) => "is in one process, as each slide passes on only what has changed",
            _ => "is in one process, as it has no key to spread by, or a parallelism of 1",
        };
        format!("distributed: the window of {} {place}\n", ring.name)
    };
    rings.map(line).collect()
}

/// The zone as SQL names it, and its days.
fn time_zone(root: &Section<'_>) -> (String, Calendar) {
    let zone = root.parse(
        "time_zone",
        "use a name such as \"Europe/Berlin\", or an offset such as \"+05:30\"",
        |zone| {
            if zone.eq_ignore_ascii_case("UTC") {
                return Ok(None);
            }
            Calendar::new(zone)
                .map(|calendar| Some((zone.to_owned(), calendar)))
                .ok_or(format!("\"{zone}\" is not a time zone"))
        },
    );
    zone.flatten()
        .unwrap_or((UTC.to_owned(), Calendar::default()))
}

/// The tables under `key` whose names can be used.
fn named<'a>(root: &Section<'a>, key: &'static str) -> Vec<(&'a str, Section<'a>)> {
    let mut sections = root.named_sections(key);
    sections.retain(|(name, section)| {
        check_name(name)
            .map_err(|cause| section.complain("", cause, "rename it"))
            .is_ok()
    });
    sections
}

/// SQL does not tell names apart by letter case.
fn is_same(a: &str, b: &str) -> bool {
    a.to_lowercase() == b.to_lowercase()
}
