//! The `panewise` command.

mod demo;
mod test;

use std::io::{ErrorKind, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, Parser, Subcommand};

use crate::job::Job;
use crate::runtime::{Document, JobHandle, LogFormat, Until, init_logging};
use crate::{Error, Result};

/// Counts things in Kafka topics over sliding windows.
#[derive(Parser)]
#[command(
    version,
    after_help = "Results go to stdout, logs to stderr.\nExit status: 0 done, 1 failed while running, 2 bad job or usage."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Runs a job until SIGINT or SIGTERM, or until its files end
    Run(Run),
    /// Checks a job's keys and SQL, without connecting to anything
    Validate(JobFile),
    /// Says how each stream will run, what state it keeps, and each sink's guarantee
    Explain(JobFile),
    /// Runs a job's [[tests]], with no broker, store or clock
    Test(JobFile),
    /// Runs a live word count on an embedded broker
    Demo,
}

#[derive(Args)]
struct JobFile {
    /// The job file
    job: PathBuf,
    /// Overrides a key, as in --set parallelism=4 or --set streams.top.window=5m
    #[arg(long = "set", value_name = "KEY=VALUE")]
    sets: Vec<String>,
}

#[derive(Args)]
struct Run {
    #[command(flatten)]
    file: JobFile,
    /// Reads what the sources hold now, then exits. Open windows stay open for the next run
    #[arg(long, conflicts_with = "drain")]
    until_end: bool,
    /// Reads what the sources hold now, and fires every window that holds a row. That is final
    #[arg(long)]
    drain: bool,
    /// Sets the checkpoint aside, and starts over
    #[arg(long)]
    fresh: bool,
    /// Drops a stream's state, forgets a sink's position, or accepts a source's lost records
    #[arg(long, value_name = "NAME")]
    reset: Vec<String>,
    /// How to write the log: text or json
    #[arg(long, value_name = "FORMAT")]
    log_format: Option<LogFormat>,
}

impl JobFile {
    /// Names the job, unless it names itself.
    fn stem(&self) -> String {
        self.job
            .file_stem()
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned()
    }

    fn load(&self) -> Result<Job> {
        Job::read(&self.document()?, &self.stem())
    }

    fn document(&self) -> Result<Document> {
        let pair = |set: &String| match set.split_once('=') {
            Some((key, value)) => Ok((key.trim().to_owned(), value.to_owned())),
            None => {
                // What follows a mistyped `=` may be a password.
                let key = set
                    .split(|c: char| !c.is_alphanumeric() && !"._-".contains(c))
                    .next()
                    .unwrap_or_default();
                Err(Error::invalid(
                    format!("--set {key} has no `=` and value"),
                    "write --set KEY=VALUE",
                ))
            }
        };
        Document::load(
            Some(&self.job),
            &self.sets.iter().map(pair).collect::<Result<Vec<_>>>()?,
        )
    }
}

impl Run {
    fn run(self) -> Result<()> {
        let Job {
            mut settings,
            graph,
            ..
        } = self.file.load()?;
        init_logging(self.log_format.unwrap_or(settings.log_format));
        settings.until = match (self.until_end, self.drain) {
            (true, _) => Until::End,
            (_, true) => Until::Drained,
            _ => Until::Stopped,
        };
        (settings.fresh, settings.reset) = (self.fresh, self.reset);
        JobHandle::start(graph, settings, true)?.wait()
    }
}

/// Writes to stdout. A reader that has gone, as `head` does, is no failure.
fn print(text: impl AsRef<[u8]>) -> Result<()> {
    let mut stdout = std::io::stdout().lock();
    match stdout
        .write_all(text.as_ref())
        .and_then(|()| stdout.flush())
    {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(Error::failed(error).within("standard output"))
        }
        _ => Ok(()),
    }
}

impl Command {
    fn run(self) -> Result<ExitCode> {
        match self {
            Self::Run(run) => run.run()?,
            Self::Validate(file) => {
                init_logging(file.load()?.settings.log_format);
                tracing::info!("{} is valid", file.job.display());
            }
            Self::Explain(file) => print(file.load()?.explanation)?,
            Self::Test(file) => return test::run(&file),
            Self::Demo => demo::run()?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// Runs the command line of this process, and gives its exit status.
pub fn main() -> ExitCode {
    match Cli::parse().command.run() {
        Ok(status) => status,
        Err(invalid @ Error::Invalid(_)) => {
            eprintln!("{invalid}");
            ExitCode::from(2)
        }
        Err(failure) => {
            init_logging(LogFormat::Text);
            tracing::error!("{failure}");
            ExitCode::FAILURE
        }
    }
}
