//! `[streams.NAME]`.

use super::sources::Sources;
use super::{named, not_yet};
use crate::runtime::Section;
use crate::sql::{Catalog, Destination, Mistake, Query, Stream};
use crate::time::{Window, millis};

pub(super) struct Streams {
    /// Each with the sinks that read it.
    pub sound: Vec<(Stream, Vec<Destination>)>,
    /// Sources and streams with mistakes of their own.
    pub broken: Vec<String>,
}

pub(super) fn read(
    root: &Section<'_>,
    catalog: &Catalog,
    sources: &Sources,
    interval: i64,
) -> Streams {
    let mut streams = Streams {
        sound: Vec::new(),
        broken: sources.broken.clone(),
    };
    let sections = named(root, "streams");
    let names: Vec<String> = sections
        .iter()
        .map(|(name, _)| name.to_lowercase())
        .collect();
    for (index, (name, section)) in sections.into_iter().enumerate() {
        let lower = name.to_lowercase();
        if names[..index].contains(&lower)
            || catalog
                .relations
                .iter()
                .any(|source| source.name.to_lowercase() == lower)
        {
            section.complain(
                "",
                format!("a source or another stream is called `{name}`"),
                "rename one of them",
            );
        }
        refuse_later_features(&section);
        let (window, parallelism) = (window(&section, interval), section.parallelism());
        let query = section
            .require("sql", "\"SELECT …\"")
            .verbatim("sql")
            .and_then(|sql| {
                let complain = |Mistake { cause, hint }| {
                    let missing = cause
                        .strip_prefix("there is no source `")
                        .map(|name| name.trim_end_matches('`').to_lowercase());
                    match missing {
                        Some(missing) if names.contains(&missing) => {
                            not_yet(&section, "sql", "a stream that reads a stream")
                        }
                        Some(missing)
                            if sources
                                .broken
                                .iter()
                                .any(|broken| broken.to_lowercase() == missing) => {}
                        _ => section.complain("sql", cause, hint),
                    }
                };
                Query::plan(catalog, &sql).map_err(complain).ok()
            });
        match query.zip(window) {
            Some((query, window)) => streams.sound.push((
                Stream {
                    name: name.to_owned(),
                    query,
                    window,
                    parallelism,
                },
                Vec::new(),
            )),
            None => streams.broken.push(name.to_owned()),
        }
        section.finish();
    }
    streams
}

fn refuse_later_features(section: &Section<'_>) {
    for key in ["every", "expire_after"] {
        if section.has(key) {
            not_yet(section, key, &format!("`{key}`"));
        }
    }
    if section.choice("emit", &[("all", false), ("changes", true), ("new", true)]) == Some(true) {
        not_yet(section, "emit", "any `emit` but \"all\"");
    }
}

fn window(section: &Section<'_>, interval: i64) -> Option<Window> {
    let length = |key: &'static str| {
        let length = millis(section.duration(key)?);
        let hint = "change it, or `batch_interval`";
        Window::check(key, length, interval)
            .map_err(|cause| section.complain(key, cause, hint))
            .ok()
            .map(|()| length)
    };
    let slide = if section.has("slide") {
        length("slide")
    } else {
        Some(interval)
    };
    if !section.has("window") {
        if section.has("slide") {
            section.complain(
                "slide",
                "`slide` needs a `window`",
                "set `window` to the same length, for windows that do not overlap",
            );
        }
        return Some(Window::each_batch(interval));
    }
    if section.text("window")?.eq_ignore_ascii_case("unbounded") {
        not_yet(section, "window", "an unbounded window");
        return None;
    }
    Window::new(length("window")?, slide?, interval)
        .map_err(|cause| section.complain("window", cause, "use a longer slide"))
        .ok()
}
