//! `[tables.NAME]`.

use super::cases::Case;
use super::stores::{self, Asking, Described};
use super::{is_same, named};
use crate::engine::Source;
use crate::runtime::Section;
use crate::sql::{Catalog, Derived};

/// A table that holds a stream's result. Its columns are known only once that stream is planned.
pub(super) struct StreamTable<'a> {
    pub name: &'a str,
    pub from: String,
    pub section: Section<'a>,
}

#[derive(Default)]
pub(super) struct Tables<'a> {
    /// What fills each table of a file, a topic or a query.
    pub loaders: Vec<(&'a str, Box<dyn Source>)>,
    pub of_streams: Vec<StreamTable<'a>>,
    pub broken: Vec<String>,
    /// Those of `broken` whose only fault is that their server has not told their columns.
    pub undescribed: Vec<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    File,
    Kafka,
    Stream,
    Postgres,
}

pub(super) fn read<'a>(
    root: &Section<'a>,
    catalog: &mut Catalog,
    asking: Asking,
    mut case: Option<&mut Case<'_>>,
) -> Tables<'a> {
    let mut tables = Tables::default();
    for (name, section) in named(root, "tables") {
        if catalog.relation(name).is_some()
            || tables
                .of_streams
                .iter()
                .any(|other| is_same(other.name, name))
        {
            section.complain(
                "",
                format!("a source or another table is called `{name}`"),
                "rename one of them",
            );
        }
        if let Some(case) = &mut case
            && case.inputs.replaces_table(name, &section)
        {
            match case.inputs.table(name, &section, catalog) {
                Some(table) => _ = catalog.add(name, &table.rows().schema(), Derived::Table(table)),
                None => tables.broken.push(name.to_owned()),
            }
            continue;
        }
        let kinds = [
            ("file", Kind::File),
            ("kafka", Kind::Kafka),
            ("stream", Kind::Stream),
            ("postgres", Kind::Postgres),
        ];
        match section.require("type", "\"file\"").choice("type", &kinds) {
            Some(Kind::Stream) => {
                let from = section.require("from", "\"STREAM\"").text("from");
                section.finish();
                if let Some(from) = from {
                    tables.of_streams.push(StreamTable {
                        name,
                        from,
                        section,
                    });
                    continue;
                }
            }
            Some(Kind::Postgres) => match stores::postgres_table(&section, catalog, asking) {
                Some(Described::Table(table, loader)) => {
                    catalog.add(name, &table.rows().schema(), Derived::Table(table));
                    tables.loaders.push((name, loader));
                    continue;
                }
                Some(Described::NotAsked) => tables.undescribed.push(name.to_owned()),
                None => {}
            },
            Some(kind) => {
                let loaded = super::loaders::read(&section, catalog, kind == Kind::Kafka);
                section.finish();
                if let Some((table, loader)) = loaded {
                    catalog.add(name, &table.rows().schema(), Derived::Table(table));
                    tables.loaders.push((name, loader));
                    continue;
                }
            }
            None => {}
        }
        tables.broken.push(name.to_owned());
    }
    tables
}
