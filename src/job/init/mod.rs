//! Drafts a job from a sample of a topic or a file.

mod columns;
mod sample;
mod times;

use std::collections::{HashMap, HashSet};
use std::path::Path;

use self::columns::{Column, each_plain};
pub(crate) use self::sample::SampledFormat;
use self::sample::{Object, Sample};
use self::times::TimeColumn;
use super::quoting::{sql_name, toml_block, toml_key, toml_string};
use super::{Job, is_same, sources};
use crate::connectors::Start;
use crate::engine::Opening;
use crate::runtime::Document;
use crate::sql::UTC;
use crate::time::{EventTime, Time, millis};
use crate::{Error, Result};

/// What to sample. `${VAR}` expands in these, as it does in a job file.
pub(crate) enum Origin {
    Topic {
        brokers: String,
        topic: String,
        properties: Vec<(String, String)>,
    },
    /// From the job file's folder.
    Files(String),
}

/// A job that runs.
pub(crate) struct Draft {
    pub text: String,
    /// What was found, in words.
    pub findings: Vec<String>,
}

impl Origin {
    fn keys(&self) -> Vec<String> {
        match self {
            Self::Files(path) => vec![
                "type = \"file\"".to_owned(),
                format!("path = {}", toml_string(path)),
            ],
            Self::Topic {
                brokers,
                topic,
                properties,
            } => {
                let mut keys = vec![
                    "type = \"kafka\"".to_owned(),
                    format!("brokers = {}", toml_string(brokers)),
                    format!("topics = [{}]", toml_string(topic)),
                ];
                let property = |(key, value): &(String, String)| {
                    format!("properties.{} = {}", toml_key(key), toml_string(value))
                };
                keys.extend(properties.iter().map(property));
                keys
            }
        }
    }

    /// Reads the keys as a job would, so that what is sampled is what the job will read.
    fn sample(&self, job: &Path, format: Option<SampledFormat>) -> Result<Sample> {
        let document = Document::parse(None, &self.keys().join("\n"), &[])?;
        let section = document.root();
        let checked = "a mistake has been reported otherwise";
        if let Self::Topic { .. } = self {
            let source = sources::kafka(&section, UTC, Some(Start::Earliest));
            document.finish()?;
            return Sample::of_topic(&mut *source.expect(checked), format);
        }
        let path = section.text("path");
        document.finish()?;
        Sample::of_files(&job.with_file_name("").join(path.expect(checked)), format)
    }
}

impl Draft {
    /// For a job file at `job` that is called `name`. Without a `format`, the sample shows it.
    pub fn new(
        job: &Path,
        name: &str,
        origin: &Origin,
        format: Option<SampledFormat>,
    ) -> Result<Self> {
        let sample = origin.sample(job, format)?;
        let (partitions, rows): (Vec<i32>, Vec<Object>) = sample.rows().into_iter().unzip();
        let mut notes = Vec::new();
        let (mut columns, decimal_comma) =
            columns::find(&sample, &Vec::from_iter(&rows), &mut notes)?;
        if rows.is_empty() || columns.is_empty() {
            return Err(Error::failed("there is no record to take the columns from"));
        }
        let (time, pattern) = match sample.format {
            SampledFormat::Text => (None, None),
            _ => times::find(&mut columns, rows.len(), &mut notes),
        };
        if sample.format != SampledFormat::Text {
            columns::note_numbers_as_text(&mut columns, &mut notes);
        }

        let mut keys = origin.keys();
        keys.extend(format_keys(&sample, &columns, decimal_comma));
        keys.extend(pattern.map(|pattern| format!("timestamp_format = \"{pattern}\"")));
        let is_topic = matches!(origin, Origin::Topic { .. });
        let time_finding = match &time {
            Some(time) => {
                let column = toml_string(&expression(&time.path));
                // Over files no record is late.
                let delay =
                    is_topic.then(|| format!(", delay = \"{}s\"", delay(time, &partitions)));
                keys.push(format!(
                    "event_time = {{ column = {column}{} }}",
                    delay.unwrap_or_default()
                ));
                format!(
                    "Event time is {column}. A time without a zone is read as UTC, unless time_zone says otherwise."
                )
            }
            None if is_topic => {
                keys.push("event_time = { column = \"_timestamp\" }".to_owned());
                "No field says when a record happened, so event time is Kafka's timestamp."
                    .to_owned()
            }
            None => "No field says when a record happened, so the job counts them all together."
                .to_owned(),
        };
        let (window, slide) = match &time {
            _ if is_topic => (Some("1m"), "5s"),
            Some(time) => (Some(tumbling(time)), tumbling(time)),
            None => (None, "1s"),
        };
        let sql = query(&mut columns, rows.len(), window.is_some());

        let mut findings = vec![
            format!("The columns come from a sample of {} records.", rows.len()),
            time_finding,
        ];
        findings.extend(notes);
        let text = format!(
            "# {}\n\n[sources.events]\n{}\n\n[streams.counts]\nwindow = \"{}\"\nslide = \"{slide}\"\nsql = {}\n\n\
             [sinks.screen]\ntype = \"console\"\nfrom = \"counts\"\n",
            findings.join("\n# "),
            keys.join("\n"),
            window.unwrap_or("unbounded"),
            toml_block(&sql),
        );
        let mut planned = Job::read(&Document::parse(Some(job), &text, &[])?, name)?;
        if !is_topic {
            // A header that repeats a name shows only when the columns are known.
            let partitions = planned.graph.connectors[0].open(&Opening::default())?;
            partitions
                .into_iter()
                .try_for_each(|mut files| files.poll().map(drop))?;
        }
        Ok(Self { text, findings })
    }
}

fn format_keys(sample: &Sample, columns: &[Column<'_>], decimal_comma: bool) -> Vec<String> {
    let format = match sample.format {
        SampledFormat::Text => return vec!["format = \"text\"".to_owned()],
        SampledFormat::Json => "json",
        SampledFormat::Csv => "csv",
    };
    let mut keys = vec![format!("format = \"{format}\"")];
    if let Some(delimiter) = sample.bare_delimiter {
        keys.push("header = false".to_owned());
        keys.push(format!(
            "delimiter = {}",
            toml_string(&char::from(delimiter).to_string())
        ));
    }
    keys.extend(decimal_comma.then(|| "decimal_comma = true".to_owned()));
    let mut lines: Vec<_> = columns
        .iter()
        .map(|column| column.definition() + ",")
        .collect();
    lines.last_mut().map(String::pop);
    keys.push(format!("columns = {}", toml_block(&lines)));
    keys
}

fn expression(path: &[String]) -> String {
    Vec::from_iter(path.iter().map(|name| sql_name(name))).join(".")
}

/// In seconds: twice what the sample is out of order within a partition, from the default to an hour.
fn delay(column: &TimeColumn, partitions: &[i32]) -> i64 {
    let mut latest = HashMap::<i32, Time>::new();
    let behind = |(row, time): &(usize, Time)| {
        let latest = latest.entry(partitions[*row]).or_insert(*time);
        *latest = (*latest).max(*time);
        *latest - time
    };
    let most = column.times.iter().map(behind).max().unwrap_or(0);
    (2 * most).clamp(millis(EventTime::default().delay), 3_600_000) / 1000
}

/// The shortest window of which the sample spans no more than 100.
fn tumbling(column: &TimeColumn) -> &'static str {
    let times = || column.times.iter().map(|(_, time)| *time);
    match (times().max().unwrap_or(0) - times().min().unwrap_or(0)) / 100 {
        _ if column.is_date => "1d",
        ..60_000 => "1m",
        60_000..3_600_000 => "1h",
        _ => "1d",
    }
}

/// The lines of a count by the text column whose values repeat most, if there is one.
fn query(columns: &mut [Column<'_>], rows: usize, has_window: bool) -> Vec<String> {
    let mut candidates = Vec::new();
    each_plain(columns, &[], &mut |path, column| {
        if column.is("TEXT") && column.values.iter().all(|(_, value)| value.is_string()) {
            let distinct = column.values.iter().map(|(_, value)| value.as_str());
            let distinct = distinct.collect::<HashSet<_>>().len();
            let is_sparse = 2 * column.values.len() < rows;
            candidates.push(((is_sparse, distinct < 2, distinct), path));
        }
    });
    let key = candidates
        .into_iter()
        .min_by_key(|(unfitness, _)| *unfitness)
        .map(|(_, path)| path);
    let unused = |name: &str| {
        let mut name = name.to_owned();
        while columns.iter().any(|column| is_same(&column.name, &name)) {
            name.push('_');
        }
        name
    };
    let (until, count) = (unused("until"), unused("n"));
    let mut selected = Vec::from_iter(has_window.then(|| format!("window_end() AS {until}")));
    selected.extend(key.as_ref().map(|path| match &path[..] {
        [name] => sql_name(name),
        _ => format!(
            "{} AS {}",
            expression(path),
            sql_name(&unused(&path.join("_")))
        ),
    }));
    selected.push(format!("count(*) AS {count}"));
    let mut lines = vec![
        format!("SELECT {}", selected.join(", ")),
        "FROM events".to_owned(),
    ];
    lines.extend(key.map(|path| {
        format!(
            "GROUP BY {} ORDER BY {count} DESC LIMIT 10",
            expression(&path)
        )
    }));
    lines
}
