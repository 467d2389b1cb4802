//! `[streams.NAME]`.

use std::collections::BTreeSet;
use std::rc::Rc;

use super::{is_same, named, pointer};
use crate::engine::Definition;
use crate::runtime::Section;
use crate::sql::{Catalog, Emitting, Mistake, Query, Readers, Stream};
use crate::time::{Calendar, Window, lcm, millis};

/// How a job tells time.
pub(super) struct Clock {
    pub interval: i64,
    pub zone: String,
    pub calendar: Calendar,
    /// By source, the expression for its event time, or "arrival". `None` after a mistake.
    pub times: Vec<Option<String>>,
}

impl Clock {
    pub fn has_event_time(&self, source: usize) -> bool {
        self.times[source]
            .as_ref()
            .is_some_and(|time| time != "arrival")
    }
}

/// A mistake that may not be one in the end, and its key.
pub(super) type Complaint = (&'static str, Mistake);

fn complaint(key: &'static str, hint: &str) -> impl FnOnce(String) -> Complaint {
    let hint = hint.to_owned();
    move |cause| (key, Mistake { cause, hint })
}

/// A stream's keys.
pub(super) struct Declared<'a> {
    pub name: String,
    pub section: Rc<Section<'a>>,
    /// `None` after a mistake.
    pub sql: Option<String>,
    pub shape: Shape,
}

#[derive(Default)]
pub(super) struct Shape {
    length: Option<i64>,
    is_unbounded: bool,
    slide: Option<i64>,
    every: Option<i64>,
    expire_after: Option<i64>,
    emitting: Option<Emitting>,
    parallelism: Option<usize>,
}

pub(super) fn read<'a>(root: &Section<'a>, catalog: &Catalog) -> Vec<Declared<'a>> {
    let mut streams = Vec::<Declared<'a>>::new();
    for (name, section) in named(root, "streams") {
        if catalog.relation(name).is_some()
            || streams.iter().any(|other| is_same(&other.name, name))
        {
            section.complain(
                "",
                format!("a source, a table or another stream is called `{name}`"),
                "rename one of them",
            );
        }
        let (sql, shape) = (
            section.require("sql", "\"SELECT …\"").verbatim("sql"),
            shape(&section),
        );
        section.finish();
        streams.push(Declared {
            name: name.to_owned(),
            section: Rc::new(section),
            sql,
            shape,
        });
    }
    streams
}

fn shape(section: &Section<'_>) -> Shape {
    let length = |key| section.interval(key).map(millis);
    let is_unbounded = section
        .text("window")
        .is_some_and(|window| window.eq_ignore_ascii_case("unbounded"));
    let shape = Shape {
        length: if is_unbounded { None } else { length("window") },
        is_unbounded,
        slide: length("slide"),
        every: length("every"),
        expire_after: length("expire_after"),
        emitting: section.choice(
            "emit",
            &[
                ("all", Emitting::All),
                ("changes", Emitting::Changes),
                ("new", Emitting::New),
            ],
        ),
        parallelism: section.parallelism(),
    };
    if shape.slide.is_some() && !section.has("window") {
        section.complain(
            "slide",
            "`slide` needs a `window`",
            "set `window` to the same length, for windows that do not overlap",
        );
    }
    if shape.every.is_some() && (shape.length.is_none() || shape.slide != shape.length) {
        section.complain(
            "every",
            "`every` is for a window that tumbles",
            "set `slide` equal to `window`, or remove `every`",
        );
    }
    if shape.expire_after.is_some() && !is_unbounded {
        section.complain(
            "expire_after",
            "`expire_after` is for running totals",
            "set window = \"unbounded\", or remove `expire_after`",
        );
    }
    shape
}

impl Shape {
    /// The window, over an input that has a batch every `interval`.
    pub fn window(&self, interval: i64, clock: &Clock) -> Result<Window, Vec<Complaint>> {
        let lengths = [
            ("window", self.length),
            ("slide", self.slide),
            ("every", self.every),
        ];
        let check = |(key, length): (_, Option<i64>)| {
            Window::check(key, length?, interval)
                .err()
                .map(complaint(key, "change it, or the interval of its input"))
        };
        let complaints: Vec<_> = lengths.into_iter().filter_map(check).collect();
        if !complaints.is_empty() {
            return Err(complaints);
        }
        let slide = self.slide.unwrap_or(interval);
        let window = match (self.length, self.every) {
            _ if self.is_unbounded => Ok(Window::unbounded(slide, self.expire_after)),
            (None, _) => Ok(Window::each_batch(interval)),
            (Some(length), Some(every)) if every != length => Window::growing(length, every)
                .map_err(complaint("every", "choose one that divides it into fewer")),
            (Some(length), _) => Window::new(length, slide, interval)
                .map_err(complaint("window", "use a longer slide")),
        };
        let in_days = |window: Window| {
            window
                .in_calendar(clock.calendar, clock.interval)
                .map_err(complaint("window", "use a shorter batch_interval"))
        };
        window
            .and_then(in_days)
            .map_err(|complaint| vec![complaint])
    }
}

/// A stream whose query is understood.
pub(super) struct Understood<'a> {
    pub name: String,
    pub section: Rc<Section<'a>>,
    pub query: Query,
    pub window: Window,
    emitting: Emitting,
    parallelism: Option<usize>,
    /// The sources behind it.
    pub sources: BTreeSet<usize>,
    /// The sources behind the stream tables that it looks up, if both have event time.
    pub followed: Vec<usize>,
    inputs: Definition,
    /// Its number in the catalog, unless no other stream can read it as one.
    pub relation: Option<usize>,
    /// Whether its readers have it as part of themselves.
    pub is_inlined: bool,
    pub readers: Readers,
}

/// A stream that is ready to be built.
pub(super) struct Ready {
    pub stream: Stream,
    pub relation: Option<usize>,
    pub inputs: Definition,
    pub readers: Readers,
}

impl<'a> Understood<'a> {
    /// `earlier` are the streams that it may read.
    pub fn new(
        declared: &Declared<'a>,
        sql: &str,
        catalog: &Catalog,
        clock: &Clock,
        earlier: &[Self],
    ) -> Result<Self, Vec<Complaint>> {
        let query = Query::plan(catalog, sql);
        let inputs = || query.iter().flat_map(|query| &query.inputs);
        let upstream = |input: &usize| {
            earlier
                .iter()
                .find(|stream| stream.relation == Some(*input))
        };
        let interval = inputs()
            .filter_map(upstream)
            .map(|stream| stream.window.slide())
            .fold(clock.interval, lcm);
        let sources: BTreeSet<usize> = inputs()
            .flat_map(|input| {
                upstream(input).map_or(BTreeSet::from([*input]), |stream| stream.sources.clone())
            })
            .collect();
        let (query, window) = match (query, declared.shape.window(interval, clock)) {
            (Ok(query), Ok(window)) => (query, window),
            (query, window) => {
                let mistakes = query
                    .err()
                    .into_iter()
                    .flat_map(|first| pointer::with_hidden(first, sql, catalog));
                return Err(window
                    .err()
                    .into_iter()
                    .flatten()
                    .chain(mistakes.map(|mistake| ("sql", mistake)))
                    .collect());
            }
        };
        let times: Vec<&str> = sources
            .iter()
            .filter_map(|source| clock.times[*source].as_deref())
            .collect();
        if times.contains(&"arrival") && times.iter().any(|time| *time != "arrival") {
            let cause = "it reads sources with and without event time".to_owned();
            return Err(vec![complaint(
                "sql",
                "give all of them an `event_time`, or none",
            )(cause)]);
        }
        let names: Vec<_> = query
            .inputs
            .iter()
            .map(|input| catalog.relations[*input].name.as_str())
            .collect();
        let mut inputs = Definition::from([
            (
                "source".to_owned(),
                BTreeSet::from_iter(names)
                    .into_iter()
                    .collect::<Vec<_>>()
                    .join(", "),
            ),
            (
                "time".to_owned(),
                Vec::from_iter(BTreeSet::from_iter(times)).join(", "),
            ),
        ]);
        inputs.extend(
            window
                .counts_days()
                .then(|| ("time zone".to_owned(), clock.zone.clone())),
        );
        Ok(Self {
            name: declared.name.clone(),
            section: declared.section.clone(),
            query,
            window,
            emitting: declared.shape.emitting.unwrap_or(Emitting::All),
            parallelism: declared.shape.parallelism,
            sources,
            followed: Vec::new(),
            inputs,
            relation: None,
            is_inlined: false,
            readers: Readers::default(),
        })
    }

    /// Whether it passes on every row that it gets, as it gets it.
    pub fn is_windowless(&self) -> bool {
        self.window.is_each_batch() && self.emitting == Emitting::All
    }

    /// `None` after a mistake, or if its readers do all its work.
    pub fn split(self, catalog: &Catalog, clock: &Clock) -> Option<Ready> {
        let Readers {
            destinations,
            tables,
        } = &self.readers;
        if self.is_inlined && destinations.is_empty() && tables.is_empty() {
            return None;
        }
        let whole_result = !tables.is_empty() || destinations.iter().any(|to| to.outlet.mirrors());
        let stream = Stream::new(
            &self.name,
            &self.query,
            catalog,
            self.window,
            self.emitting,
            whole_result,
        );
        let mut stream = stream
            .map_err(|mistake| pointer::complain(&self.section, "sql", mistake))
            .ok()?;
        stream.parallelism = self.parallelism;
        stream.follows = (!self.followed.is_empty()).then_some((self.followed, clock.interval));
        Some(Ready {
            stream,
            relation: self.relation,
            inputs: self.inputs,
            readers: self.readers,
        })
    }
}
