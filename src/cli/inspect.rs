//! `panewise inspect`.

use std::time::{Duration, Instant};

use bytesize::ByteSize;
use clap::Args;

use super::table::Table;
use super::{JobFile, print};
use crate::checkpoint::Overview;
use crate::job::Job;
use crate::{Error, Result};

/// A job waits out an outage of its store, but whoever asks a question wants an answer.
const OUTAGE_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Args)]
pub(super) struct Inspect {
    #[command(flatten)]
    file: JobFile,
    /// Prints one JSON object
    #[arg(long)]
    json: bool,
}

impl Inspect {
    pub fn run(self) -> Result<()> {
        let document = self.file.document()?;
        let settings = Job::settings(&document.root(), &self.file.stem());
        document.finish()?;
        let Some(location) = settings.location()? else {
            return Err(Error::invalid(
                "the job keeps no checkpoint",
                "remove checkpoint = false",
            ));
        };
        let began = Instant::now();
        let overview = location.interruptibly(
            || began.elapsed() > OUTAGE_PATIENCE,
            || Overview::read(&location),
        )?;
        if self.json {
            return print(serde_json::to_string(&overview).map_err(Error::failed)? + "\n");
        }
        print(format!("checkpoint {location}: {}", describe(&overview)?))
    }
}

fn describe(overview: &Overview) -> Result<String> {
    let time = |time: &Option<String>| time.clone().unwrap_or("-".to_owned());
    let size = |bytes| ByteSize(bytes).to_string();
    let mut text = format!("step {}, {}", overview.step, size(overview.bytes));
    text.extend(
        overview
            .shards
            .map(|count| format!(", distributed in {count} shards")),
    );
    text += if overview.drained {
        ", drained\n"
    } else {
        "\n"
    };
    text.extend(overview.damage.iter().map(|damage| format!("{damage}\n")));

    let sources = overview.sources.iter();
    let partitions: Vec<_> = sources
        .flat_map(|source| source.partitions.iter().map(move |one| (source, one)))
        .collect();
    text += &Table::of(&partitions)
        .text("source", |(source, _)| &source.name)
        .text("watermark", |(source, _)| time(&source.watermark))
        .text("partition", |(_, partition)| &partition.name)
        .number("next offset", |(_, partition)| partition.offset)
        .text("its watermark", |(_, partition)| time(&partition.watermark))
        .render()?;
    text += &Table::of(&overview.streams)
        .text("stream", |stream| &stream.name)
        .text("closed until", |stream| time(&stream.closed_until))
        .text("state", |stream| size(stream.state_bytes))
        .render()?;
    text += &Table::of(&overview.sinks)
        .text("sink", |sink| &sink.name)
        .text("destination", |sink| &sink.destination)
        .number("unconfirmed steps", |sink| sink.unconfirmed_steps as i64)
        .text("their size", |sink| size(sink.unconfirmed_bytes))
        .render()?;
    Ok(text)
}
