//! `panewise dead-letters`.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::ops::ControlFlow::{Break, Continue};
use std::sync::LazyLock;

use clap::Args;
use regex::Regex;
use xxhash_rust::xxh3::xxh3_128;

use super::table::Table;
use super::{JobFile, print, print_unless_closed, say};
use crate::engine::DeadLetter;
use crate::job::{Asking, Job, Letters};
use crate::{Error, Result};

/// How many reasons the summary shows.
const SHOWN_REASONS: usize = 50;

#[derive(Args)]
pub(super) struct DeadLetters {
    #[command(flatten)]
    file: JobFile,
    /// Takes only those of this source
    #[arg(long, value_name = "NAME")]
    source: Option<String>,
    /// Takes only those that this stream lost. Their records are written even if other streams used them
    #[arg(long, value_name = "NAME")]
    stream: Option<String>,
    /// Takes only those whose reason holds this text
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    /// Writes the original records to stdout, byte for byte, to be sent again
    #[arg(long)]
    records: bool,
    /// What follows each record [default: a line end]
    #[arg(long, value_name = "TEXT", requires = "records", default_value = "\n", hide_default_value = true, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    delimiter: String,
}

impl DeadLetters {
    pub fn run(self) -> Result<()> {
        let mut letters = Letters::of(&self.file.document()?, &self.file.stem())?;
        if self.records {
            self.write_records(&mut letters)
        } else {
            self.sum_up(&mut letters)
        }
    }

    fn takes(&self, letter: &DeadLetter) -> bool {
        let is_reason =
            |text: &String| letter.reason.contains(text) || kind_of(&letter.reason).contains(text);
        self.source
            .as_ref()
            .is_none_or(|source| *source == letter.source)
            && (self.stream.is_none() || self.stream == letter.stream)
            && self.reason.as_ref().is_none_or(is_reason)
    }

    fn sum_up(&self, letters: &mut Letters) -> Result<()> {
        let mut groups = BTreeMap::<_, (i64, String)>::new();
        letters.for_each(|letter| {
            if self.takes(&letter) {
                let key = (kind_of(&letter.reason), letter.source, letter.stream);
                groups.entry(key).or_insert((0, letter.position)).0 += 1;
            }
            Ok(Continue(()))
        })?;
        let total: i64 = groups.values().map(|(count, _)| count).sum();
        let mut groups = Vec::from_iter(groups);
        groups.sort_by_key(|(_, (count, _))| Reverse(*count));
        let rarer = groups.split_off(groups.len().min(SHOWN_REASONS)).len();
        let table = Table::of(&groups)
            .number("count", |(_, (count, _))| *count)
            .text("source", |((_, source, _), _)| source)
            .text("stream", |((.., stream), _)| {
                stream.as_deref().unwrap_or("all")
            })
            .text("first at", |(_, (_, position))| position)
            .text("reason", |((reason, ..), _)| reason)
            .render()?;
        let rest = (rarer > 0).then(|| format!("and {rarer} rarer reasons\n"));
        print(format!(
            "dead letters: {total}\n{table}{}",
            rest.unwrap_or_default()
        ))
    }

    fn write_records(&self, letters: &mut Letters) -> Result<()> {
        let job = self.file.load(Asking::Once)?;
        // Without all streams, nobody can say which records were used.
        if let Some(table) = job.undescribed.first() {
            let cause = format!("the server that knows the columns of `{table}` cannot be reached");
            return Err(Error::Failed(cause));
        }
        // A dry run first, so that a refusal comes before any record does.
        self.each_record(&job, letters, |_| Ok(true))?;
        let write =
            |record: &[u8]| print_unless_closed(&[record, self.delimiter.as_bytes()].concat());
        for (why, count) in self.each_record(&job, letters, write)? {
            say(format!("left out {count} {why}"));
        }
        Ok(())
    }

    /// Gives `write` each record once, while it wants more. Counts those left out, by why.
    fn each_record(
        &self,
        job: &Job,
        letters: &mut Letters,
        mut write: impl FnMut(&[u8]) -> Result<bool>,
    ) -> Result<BTreeMap<&'static str, usize>> {
        // By record, the streams that may have used it. `None` once it is written.
        let mut users = HashMap::<u128, Option<Vec<&str>>>::new();
        let (mut left_out, mut first_source) = (BTreeMap::new(), None);
        letters.for_each(|letter| {
            let source = job
                .graph
                .sources
                .iter()
                .find(|source| source.name == letter.source);
            let (source, record) = match (source, letter.original()) {
                _ if !self.takes(&letter) => return Ok(Continue(())),
                (Some(source), Some(record)) => (source, record),
                (source, _) => {
                    let why = source.map_or(
                        "that are results, not records of a source",
                        |_| "that were not kept whole",
                    );
                    *left_out.entry(why).or_default() += 1;
                    return Ok(Continue(()));
                }
            };
            let id = xxh3_128(
                &[
                    letter.source.as_bytes(),
                    b" ",
                    letter.position.as_bytes(),
                    b" ",
                    &record,
                ]
                .concat(),
            );
            let readers = || {
                Some(
                    source
                        .windows
                        .iter()
                        .map(|(stream, _)| stream.as_str())
                        .collect(),
                )
            };
            let users = users.entry(id).or_insert_with(readers);
            let is_unused = |users: &mut Vec<&str>| {
                users.retain(|user| letter.stream.as_ref().is_some_and(|lost| lost != user));
                users.is_empty() || self.stream.is_some()
            };
            if users.take_if(is_unused).is_none() {
                return Ok(Continue(()));
            }
            self.check(&letter, &record, first_source.get_or_insert(&source.name))?;
            Ok(if write(&record)? {
                Continue(())
            } else {
                Break(())
            })
        })?;
        let used = users.values().flatten().count();
        left_out.extend((used > 0).then_some((
            "that other streams used, and would count twice; --stream takes them",
            used,
        )));
        Ok(left_out)
    }

    fn check(&self, letter: &DeadLetter, record: &[u8], first_source: &str) -> Result<()> {
        if letter.source != first_source {
            let cause = format!(
                "the records come from `{first_source}` and from `{}`",
                letter.source
            );
            return Err(Error::invalid(cause, "choose one with --source"));
        }
        let delimiter = self.delimiter.as_bytes();
        if memchr::memmem::find(&[record, delimiter].concat(), delimiter) != Some(record.len()) {
            let cause = format!(
                "the record at {:?} holds the delimiter, and would be cut there",
                letter.position
            );
            return Err(Error::invalid(
                cause,
                "choose another with --delimiter, and give it to kcat as -D",
            ));
        }
        Ok(())
    }
}

/// A reason without the values, numbers and times that differ from record to record.
fn kind_of(reason: &str) -> String {
    static DETAIL: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"(`[^`]*`)|"(?:[^"\\]|\\.)*"|\B'[^']*'|([ (])-?\d[\d:.TZ+-]*"#)
            .expect("the pattern is valid")
    });
    let blank = |found: &regex::Captures<'_>| match found.get(1) {
        Some(name) => name.as_str().to_owned(),
        None => found.get(2).map_or("", |gap| gap.as_str()).to_owned() + "…",
    };
    DETAIL.replace_all(reason, blank).into_owned()
}
