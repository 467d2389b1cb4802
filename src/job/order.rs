//! Plans streams after those that they read.
//!
//! A stream table may feed its own stream's input, so its columns can depend on themselves. They
//! are first guessed from their names, and planning is repeated until they come out as assumed.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};

use super::streams::{Clock, Complaint, Declared, Understood};
use super::tables::StreamTable;
use super::{is_same, pointer};
use crate::connectors::table::Table;
use crate::runtime::did_you_mean;
use crate::sql::{Catalog, Derived, Mistake};

const MOST_PASSES: usize = 5;

pub(super) struct Planned<'a> {
    pub catalog: Catalog,
    /// Each after those that it reads.
    pub sound: Vec<Understood<'a>>,
    /// Whatever has a mistake, or reads something that does.
    pub broken: Vec<String>,
}

struct Pass<'a, 'b> {
    planned: Planned<'a>,
    declared: &'b [Declared<'a>],
    tables: &'b [StreamTable<'a>],
    /// The columns of stream tables as the last pass found them, by table.
    known: &'b BTreeMap<usize, SchemaRef>,
    /// The stream tables that are in the catalog.
    added: BTreeMap<usize, Table>,
    complaints: Vec<(usize, Complaint)>,
}

pub(super) fn plan<'a>(
    declared: Vec<Declared<'a>>,
    tables: &[StreamTable<'a>],
    catalog: Catalog,
    clock: &Clock,
    mut broken: Vec<String>,
) -> Planned<'a> {
    for table in tables {
        let names = || declared.iter().map(|stream| stream.name.as_str());
        if names().any(|name| is_same(name, table.name)) {
            table.section.complain(
                "",
                format!("a stream is called `{}` too", table.name),
                "rename one of them",
            );
        }
        if !names().any(|name| is_same(name, &table.from)) {
            let hint = did_you_mean(&table.from, names())
                .unwrap_or("name one of the job's streams".to_owned());
            table
                .section
                .complain("from", format!("there is no stream `{}`", table.from), hint);
            broken.push(table.name.to_owned());
        }
    }
    let mut known = BTreeMap::new();
    for passes in 1.. {
        let planned = Planned {
            catalog: catalog.clone(),
            sound: Vec::new(),
            broken: broken.clone(),
        };
        let mut pass = Pass {
            planned,
            declared: &declared,
            tables,
            known: &known,
            added: BTreeMap::new(),
            complaints: Vec::new(),
        };
        pass.run(clock);
        let Pass {
            planned,
            added,
            complaints,
            ..
        } = pass;
        let found = |table: &usize| {
            Some(
                planned
                    .sound
                    .iter()
                    .find(|stream| is_same(&stream.name, &tables[*table].from))?
                    .query
                    .schema
                    .clone(),
            )
        };
        let unsettled = added.iter().find(|(table, assumed)| {
            found(table).is_some_and(|found| found != assumed.rows().schema())
        });
        if unsettled.is_some() && passes < MOST_PASSES {
            known = added
                .keys()
                .filter_map(|table| Some((*table, found(table)?)))
                .collect();
            continue;
        }
        if let Some((table, _)) = unsettled {
            tables[*table].section.complain(
                "from",
                "the types of its columns depend on themselves",
                "CAST them in the stream",
            );
        }
        for (stream, (key, mistake)) in complaints {
            pointer::complain(&declared[stream].section, key, mistake);
        }
        return follow_tables(planned, tables, clock);
    }
    unreachable!("the last pass returns")
}

/// Tells each stream which sources it must keep in step with, to see their tables as of its own time.
fn follow_tables<'a>(
    mut planned: Planned<'a>,
    tables: &[StreamTable<'a>],
    clock: &Clock,
) -> Planned<'a> {
    for table in tables {
        let Some(from) = planned
            .sound
            .iter()
            .find(|stream| is_same(&stream.name, &table.from))
        else {
            continue;
        };
        let (sources, relation) = (from.sources.clone(), planned.catalog.relation(table.name));
        for reader in planned
            .sound
            .iter_mut()
            .filter(|stream| relation.is_some_and(|table| stream.query.tables.contains(&table)))
        {
            if sources
                .iter()
                .chain(&reader.sources)
                .all(|source| clock.has_event_time(*source))
            {
                reader.followed.extend(&sources);
            }
        }
    }
    planned
}

impl Pass<'_, '_> {
    fn run(&mut self, clock: &Clock) {
        let outline =
            |stream: &Declared<'_>| self.planned.catalog.outline(stream.sql.as_deref()?).ok();
        let outlines: Vec<_> = self
            .declared
            .iter()
            .map(|stream| outline(stream).unwrap_or_default())
            .collect();
        let reads =
            |stream: usize, name: &str| outlines[stream].0.iter().any(|read| is_same(read, name));
        let mut waiting: Vec<usize> = (0..self.declared.len()).collect();
        while !waiting.is_empty() {
            let is_free = |stream: &usize| {
                !waiting
                    .iter()
                    .any(|other| reads(*stream, &self.declared[*other].name))
            };
            let unknown = |stream: usize| {
                let is_unknown = |table: &usize| {
                    reads(stream, self.tables[*table].name) && !self.added.contains_key(table)
                };
                (0..self.tables.len())
                    .filter(is_unknown)
                    .collect::<Vec<_>>()
            };
            let Some((guessed, next)) = waiting
                .iter()
                .filter(|stream| is_free(stream))
                .map(|stream| (unknown(*stream), *stream))
                .min_by_key(|(unknown, _)| unknown.len())
            else {
                return self.refuse_cycle(&waiting, &reads);
            };
            waiting.retain(|stream| *stream != next);
            for table in guessed {
                let from = self
                    .declared
                    .iter()
                    .position(|stream| is_same(&stream.name, &self.tables[table].from));
                let guess = || self.guess(from.map_or(&[], |from| &outlines[from].1));
                self.add_table(table, self.known.get(&table).cloned().unwrap_or_else(guess));
            }
            let is_read =
                (0..self.declared.len()).any(|other| reads(other, &self.declared[next].name));
            let reads_broken = self.planned.broken.iter().any(|broken| reads(next, broken));
            if reads_broken || !self.add_stream(next, is_read, clock) {
                let name = &self.declared[next].name;
                let its_tables = self
                    .tables
                    .iter()
                    .filter(|table| is_same(&table.from, name))
                    .map(|table| table.name.to_owned());
                self.planned.broken.extend(its_tables.chain([name.clone()]));
            }
        }
    }

    fn refuse_cycle(&mut self, waiting: &[usize], reads: &dyn Fn(usize, &str) -> bool) {
        let read_by = |stream: &usize| {
            waiting
                .iter()
                .copied()
                .find(|other| reads(*stream, &self.declared[*other].name))
        };
        // So many steps along what they read end inside a cycle.
        let start = std::iter::successors(Some(waiting[0]), read_by)
            .nth(waiting.len())
            .unwrap_or(waiting[0]);
        let rest =
            std::iter::successors(read_by(&start), read_by).take_while(|stream| *stream != start);
        let names: Vec<_> = std::iter::once(start)
            .chain(rest)
            .chain([start])
            .map(|stream| format!("`{}`", self.declared[stream].name))
            .collect();
        let hint =
            "a stream's result can come back to it only through a table with type = \"stream\""
                .to_owned();
        self.complaints.push((
            start,
            (
                "sql",
                Mistake {
                    cause: format!(
                        "streams read each other in a cycle: {}",
                        names.join(" reads ")
                    ),
                    hint,
                },
            ),
        ));
        self.planned.broken.extend(
            waiting
                .iter()
                .map(|stream| self.declared[*stream].name.clone()),
        );
    }

    /// Columns of these `names`, typed as any other of that name is. For a `*`, all others.
    fn guess(&self, names: &[String]) -> SchemaRef {
        let others = || {
            self.planned
                .catalog
                .relations
                .iter()
                .flat_map(|relation| &relation.columns)
        };
        let mut fields = Vec::<Field>::new();
        for name in names.iter().chain(
            others()
                .map(|other| other.name())
                .filter(|_| names.is_empty()),
        ) {
            let data_type = others()
                .find(|other| is_same(other.name(), name))
                .map_or(DataType::Null, |other| other.data_type().clone());
            if !fields.iter().any(|field| is_same(field.name(), name)) {
                fields.push(Field::new(name, data_type, true));
            }
        }
        Arc::new(Schema::new(fields))
    }

    fn add_table(&mut self, table: usize, schema: SchemaRef) -> Table {
        let add = || {
            let rows = Table::of_a_stream(schema.clone());
            self.planned.catalog.add(
                self.tables[table].name,
                &schema,
                Derived::Table(rows.clone()),
            );
            rows
        };
        self.added.entry(table).or_insert_with(add).clone()
    }

    /// Says whether the stream is sound.
    fn add_stream(&mut self, index: usize, is_read: bool, clock: &Clock) -> bool {
        let declared = &self.declared[index];
        let Some(sql) = &declared.sql else {
            return false;
        };
        let mut stream = match Understood::new(
            declared,
            sql,
            &self.planned.catalog,
            clock,
            &self.planned.sound,
        ) {
            Ok(stream) => stream,
            Err(complaints) => {
                self.complaints
                    .extend(complaints.into_iter().map(|complaint| (index, complaint)));
                return false;
            }
        };
        if is_read {
            let view = stream
                .is_windowless()
                .then(|| stream.query.as_view(&self.planned.catalog))
                .flatten();
            stream.is_inlined = view.is_some();
            stream.relation = Some(self.planned.catalog.add(
                &stream.name,
                &stream.query.schema,
                view.unwrap_or(Derived::Stream),
            ));
        }
        let its_tables: Vec<_> = (0..self.tables.len())
            .filter(|table| is_same(&self.tables[*table].from, &stream.name))
            .collect();
        stream.readers.tables = its_tables
            .into_iter()
            .map(|table| self.add_table(table, stream.query.schema.clone()))
            .collect();
        self.planned.sound.push(stream);
        true
    }
}
