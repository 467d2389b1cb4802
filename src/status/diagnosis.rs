//! Says in words whether a job keeps up, and if not, what holds it back.

use bytesize::ByteSize;
use serde::Serialize;

use super::view::{PartitionView, SinkView, SourceView, StreamView, View};
use super::words::{count, duration, left, percent};
use crate::metrics::{Load, Outage};

/// An actor that is busy for this share of its time sets the pace.
const SATURATED: f64 = 0.8;
/// An instance is hot if it is busy for this share of its time, and this many times the others' mean.
const HOT: (f64, f64) = (0.25, 4.0);
/// A pause shorter than this is not worth a word.
const NOTABLE_SECONDS: f64 = 2.0;
/// The share of dead letters among records from which they are a warning.
const MANY_LETTERS: f64 = 0.1;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Verdict {
    Starting,
    KeepingUp,
    CatchingUp,
    Behind,
    /// Something holds output back, though not for long enough to call it a stall.
    Waiting,
    Stalled,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
enum Severity {
    /// Work waits, and has got nowhere for `stalled_after`.
    Stall,
    Wait,
    Warning,
    Note,
}

#[derive(Debug, Serialize)]
struct Finding {
    severity: Severity,
    /// Holds no record and no connector's error, as `/healthz` gives it.
    text: String,
    /// The cause, or what to do.
    detail: String,
}

fn finding(severity: Severity, text: String, detail: impl Into<String>) -> Option<Finding> {
    Some(Finding {
        severity,
        text,
        detail: detail.into(),
    })
}

#[derive(Debug, Serialize)]
pub(super) struct Diagnosis {
    verdict: Verdict,
    /// The worst first.
    findings: Vec<Finding>,
}

impl Diagnosis {
    pub fn is_healthy(&self) -> bool {
        self.verdict != Verdict::Stalled
    }

    /// Why it is not healthy, a line for each reason.
    pub fn stalls(&self) -> String {
        let findings = self.findings.iter();
        findings
            .filter(|finding| finding.severity <= Severity::Wait)
            .map(|finding| format!("{}\n", finding.text))
            .collect()
    }
}

impl View {
    pub fn diagnose(&self) -> Diagnosis {
        let of_sources = self.sources.iter().flat_map(|source| {
            [
                self.unreachable(&format!("Source `{}`", source.name), &source.load),
                silent_partition(source),
                open_transaction(source),
                quiet(source),
                backlog(source),
            ]
        });
        let launch = self.launch.as_ref().and_then(|it| self.cannot_start(it));
        let mut findings: Vec<_> = (self.sinks.iter().map(|sink| self.slow_sink(sink)))
            .chain([launch, self.long_step(), self.slow_journal()])
            .chain(of_sources)
            .chain(self.streams.iter().map(busy_stream))
            .chain([self.standstill(), self.busy_workers(), self.many_letters()])
            .flatten()
            .collect();
        findings.sort_by_key(|finding| finding.severity);
        let backlogs = || self.sources.iter().filter_map(|source| source.backlog);
        let verdict = match findings.first().map(|finding| finding.severity) {
            Some(Severity::Stall) => Verdict::Stalled,
            _ if self.launch.is_some() => Verdict::Starting,
            Some(Severity::Wait) => Verdict::Waiting,
            _ if backlogs().any(|backlog| backlog.seconds_left.is_none()) => Verdict::Behind,
            _ if backlogs().next().is_some() => Verdict::CatchingUp,
            _ => Verdict::KeepingUp,
        };
        Diagnosis { verdict, findings }
    }

    /// How bad it is that work has waited for `seconds`.
    fn severity(&self, seconds: f64) -> Severity {
        match seconds >= self.stalled_after_seconds {
            true => Severity::Stall,
            false => Severity::Wait,
        }
    }

    fn is_notable(&self, seconds: f64) -> bool {
        seconds >= NOTABLE_SECONDS.min(self.stalled_after_seconds)
    }

    fn cannot_start(&self, launch: &Load) -> Option<Finding> {
        let Outage { seconds, cause } = launch.outage.as_ref()?;
        let text = format!("The job has tried to connect for {}.", duration(*seconds));
        finding(self.severity(*seconds), text, cause)
    }

    fn unreachable(&self, what: &str, load: &Load) -> Option<Finding> {
        let Outage { seconds, cause } = load.outage.as_ref()?;
        let text = format!("{what} has been down for {}.", duration(*seconds));
        finding(self.severity(*seconds), text, cause)
    }

    fn slow_sink(&self, sink: &SinkView) -> Option<Finding> {
        let (name, load) = (format!("Sink `{}`", sink.outline.name), &sink.load);
        let waiting = format!(
            "{} of output wait for it. If that grows, the job stops reading until it catches up.",
            ByteSize(sink.pending_bytes)
        );
        if load.outage.is_some() {
            self.unreachable(&name, load)
        } else if self.is_notable(load.call_seconds) {
            let text = format!(
                "{name} has not answered for {}.",
                duration(load.call_seconds)
            );
            finding(self.severity(load.call_seconds), text, waiting)
        } else if load.share >= SATURATED {
            let text = format!(
                "{name} is slow: it is busy {} of the time.",
                percent(load.share)
            );
            finding(Severity::Warning, text, waiting)
        } else {
            None
        }
    }

    fn long_step(&self) -> Option<Finding> {
        if !self.is_notable(self.step_seconds) {
            return None;
        }
        let streams = self.streams.iter().flat_map(|stream| {
            let what = format!("stream `{}`", stream.outline.name);
            (stream.loads.iter().flatten()).map(move |load| (load.call_seconds, what.clone()))
        });
        let workers = (self.workers.iter()).map(|it| (it.call_seconds, "work on new records"));
        let storing = match self.console.call_seconds > 0.0 {
            true => "the reader of standard output",
            false => "the checkpoint's storage",
        };
        let others = workers.chain([(self.journal.call_seconds, storing)]);
        let calls = streams.chain(others.map(|(seconds, what)| (seconds, what.to_owned())));
        let longest = calls.max_by(|a, b| a.0.total_cmp(&b.0));
        let cause = longest.filter(|(seconds, _)| *seconds > 0.0);
        let text = format!(
            "A step has run for {}, and waits for {}.",
            duration(self.step_seconds),
            cause.map_or("a source's read".to_owned(), |(_, what)| what)
        );
        let detail = "No results come until it ends.";
        finding(self.severity(self.step_seconds), text, detail)
    }

    fn slow_journal(&self) -> Option<Finding> {
        let (what, share, detail) = if self.console.share > self.journal.share / 2.0 {
            let detail = "Whatever reads standard output is slow. Print less, or write to a file.";
            ("Printing results", self.console.share, detail)
        } else {
            let detail = "Use a faster disk, or a longer batch_interval.";
            ("Writing the checkpoint", self.journal.share, detail)
        };
        let text = format!("{what} takes {} of the time.", percent(share));
        finding(Severity::Warning, text, detail).filter(|_| self.journal.share >= SATURATED)
    }

    fn standstill(&self) -> Option<Finding> {
        // A batch that is full takes no more records until the next begins.
        let overdue = self.standstill_seconds - self.interval_ms as f64 / 1000.0;
        let text = format!(
            "Records wait, and none has been read for {}.",
            duration(self.standstill_seconds)
        );
        finding(self.severity(overdue), text, "").filter(|_| self.is_notable(overdue))
    }

    fn busy_workers(&self) -> Option<Finding> {
        let share = mean_share(&self.workers);
        let text = format!(
            "Decoding and combining records takes {} of the time.",
            percent(share)
        );
        let detail = "More cores, and a higher parallelism, would read faster.";
        finding(Severity::Note, text, detail).filter(|_| share >= SATURATED)
    }

    fn many_letters(&self) -> Option<Finding> {
        let records: f64 = self.sources.iter().map(|it| it.records_per_second).sum();
        let letters = self.dead_letters_per_second;
        let text = format!(
            "Many records are set aside: {} dead letters a minute, for {} records read.",
            count(letters * 60.0),
            count(records * 60.0)
        );
        let are_many = letters > 0.0 && letters >= records * MANY_LETTERS;
        finding(Severity::Warning, text, "The latest dead letters say why.").filter(|_| are_many)
    }
}

fn mean_share(loads: &[Load]) -> f64 {
    loads.iter().map(|load| load.share).sum::<f64>() / loads.len().max(1) as f64
}

fn busy_stream(stream: &StreamView) -> Option<Finding> {
    let name = &stream.outline.name;
    stream.loads.iter().find_map(|instances| {
        let busiest = instances.iter().map(|load| load.share).fold(0.0, f64::max);
        let all = mean_share(instances) * instances.len() as f64;
        let others = instances.len() as f64 - 1.0;
        if others > 0.0 && busiest >= HOT.0 && busiest >= HOT.1 * (all - busiest) / others {
            let text = format!(
                "Stream `{name}` seems to have a hot key: one of its {} instances does {} of its work.",
                instances.len(),
                percent(busiest / all)
            );
            let detail = "All rows of a key go to one instance, so more parallelism will not help. \
                Filter the key out, or aggregate before joining or grouping.";
            return finding(Severity::Warning, text, detail);
        }
        let text = format!("Stream `{name}` is busy {} of the time.", percent(busiest));
        let detail = "A longer slide, or fewer rows in each result, would lighten it.";
        finding(Severity::Warning, text, detail).filter(|_| busiest >= SATURATED)
    })
}

fn silent_partition(source: &SourceView) -> Option<Finding> {
    let is_silent = |partition: &&PartitionView| {
        partition.holds_back && partition.lag == 0 && partition.silent_seconds >= NOTABLE_SECONDS
    };
    let mut silent = source.partitions.iter().filter(is_silent);
    let (first, idle) = (silent.next()?, source.idle_seconds?);
    let more = match silent.count() {
        0 => String::new(),
        more => format!(" So do {more} more."),
    };
    let text = format!(
        "Partition {} of `{}` has been silent for {}, and holds windows open.{more}",
        first.name,
        source.name,
        duration(first.silent_seconds)
    );
    let detail = format!(
        "The other partitions are further on. It is passed over after {} of silence, \
         which event_time.idle sets.",
        duration(idle)
    );
    finding(Severity::Wait, text, detail)
}

fn open_transaction(source: &SourceView) -> Option<Finding> {
    let partition = source.partitions.iter().find(|it| it.unreadable > 0)?;
    let text = format!(
        "Partition {} of `{}` ends in an open transaction.",
        partition.name, source.name
    );
    let detail = "Its last records can be read once their producer commits or aborts.";
    let severity = match partition.holds_back {
        true => Severity::Wait,
        false => Severity::Note,
    };
    finding(severity, text, detail)
}

fn quiet(source: &SourceView) -> Option<Finding> {
    let partitions = &source.partitions;
    let is_quiet = !partitions.is_empty() && partitions.iter().all(|it| it.is_idle && it.lag == 0);
    let text = format!(
        "Source `{}` is quiet, so its open windows wait.",
        source.name
    );
    let detail = "A stalled producer may yet deliver. \
        close_when_quiet closes them at the wall clock's pace instead.";
    finding(Severity::Note, text, detail).filter(|_| is_quiet && !source.closes_when_quiet)
}

fn backlog(source: &SourceView) -> Option<Finding> {
    let backlog = source.backlog?;
    let text = format!("Source `{}` is {} behind.", source.name, left(&backlog));
    match backlog.seconds_left {
        Some(seconds) => {
            let detail = format!("At this pace it catches up in {}.", duration(seconds));
            finding(Severity::Note, text, detail)
        }
        None => finding(Severity::Warning, text, "The gap is not closing."),
    }
}

#[cfg(test)]
mod tests;
