//! Job files to a graph. `docs/job-files.md` is the reference.

mod formats;
mod loaders;
mod sinks;
mod sources;
mod streams;

use std::path::Path;
use std::time::Duration;

use crate::Result;
use crate::engine::Graph;
use crate::runtime::{Document, Section, Settings, check_name};
use crate::sql::Catalog;
use crate::time::millis;

/// A job file, checked and planned. Nothing has been connected to.
pub(crate) struct Job {
    pub settings: Settings,
    pub graph: Graph,
}

impl Job {
    /// `sets` are the pairs given with `--set`.
    pub fn load(file: &Path, sets: &[(String, String)]) -> Result<Self> {
        Self::read(
            &Document::load(Some(file), sets)?,
            &file.file_stem().unwrap_or_default().to_string_lossy(),
        )
    }

    pub fn read(document: &Document, default_name: &str) -> Result<Self> {
        let root = document.root();
        let mut settings = Settings::new(default_name, Duration::from_secs(1)).read(&root);
        refuse_later_features(&root);

        let mut catalog = Catalog::new(UTC);
        let sources = sources::read(&root, &mut catalog);
        let mut streams = streams::read(&root, &catalog, &sources, millis(settings.batch_interval));
        let mut graph = Graph::default();
        sinks::read(&root, &settings, &catalog, &mut streams, &mut graph);
        root.finish();
        settings.ignored_variables = document.finish()?;

        let (mut readers, connectors): (Vec<_>, Vec<_>) = sources.sound.into_iter().unzip();
        for (stream, destinations) in streams.sound {
            let reader = &mut readers[stream.query.relation];
            stream.build(&mut graph, reader, destinations);
        }
        for (reader, connector) in readers.into_iter().zip(connectors) {
            graph.add_source(reader.into_node(), connector);
        }
        Ok(Self { settings, graph })
    }
}

const UTC: &str = "+00:00";

/// Complains of a key that the contract has and this version lacks.
fn not_yet(section: &Section<'_>, key: &str, what: &str) {
    section.complain(
        key,
        format!("{what} is not supported yet"),
        "docs/job-files.md lists what this version reads",
    );
}

fn refuse_later_features(root: &Section<'_>) {
    for key in ["memory_limit", "local_dirs", "tables"] {
        if root.has(key) {
            not_yet(root, key, &format!("`{key}`"));
        }
    }
    for (key, only) in [
        ("listen", "false"),
        ("distributed", "false"),
        ("time_zone", "UTC"),
    ] {
        if root
            .text(key)
            .is_some_and(|value| !value.eq_ignore_ascii_case(only))
        {
            not_yet(root, key, &format!("any `{key}` but {only}"));
        }
    }
    // A job's own tests do not affect a run.
    root.has("tests");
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
