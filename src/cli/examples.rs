//! What `--help` ends with.

pub(super) const ALL: &str = "\
Examples:
  panewise demo                     # a live job, with nothing to set up
  panewise init --topic views       # writes views.toml
  panewise run views.toml --drain   # its results so far
  panewise run views.toml           # until Ctrl-C; the next run goes on from there

Results go to stdout, logs to stderr.
Exit status: 0 done, 1 failed while running, 2 bad job or usage.";

pub(super) const INIT: &str = "\
Examples:
  panewise init --topic views
  panewise init sales.toml --file orders.csv";

pub(super) const RUN: &str = "\
Examples:
  panewise run views.toml
  panewise run views.toml --until-end --set parallelism=4
  panewise run views.toml --reset counts";

pub(super) const VALIDATE: &str = "\
Example:
  panewise validate views.toml --set streams.counts.window=5m";

pub(super) const EXPLAIN: &str = "\
Example:
  panewise explain views.toml";

pub(super) const TEST: &str = r#"Example:
  panewise test views.toml

A test in the job's file gives rows, and all that a stream must emit:
  [[tests]]
  name = "a view is counted"
  input.views = [{ page = "home", ts = 2027-01-02T08:00:00Z }]
  expect.counts = [{ page = "home", n = 1 }]"#;

pub(super) const INSPECT: &str = "\
Examples:
  panewise inspect views.toml
  panewise inspect views.toml --json";

pub(super) const DEAD_LETTERS: &str = "\
Examples:
  panewise dead-letters views.toml
  panewise dead-letters views.toml --reason 'is not a time' --records > again.txt";

pub(super) const SCHEMA: &str = "\
Example:
  panewise schema > panewise.schema.json

Then start a job file with the line #:schema ./panewise.schema.json";

pub(super) const COMPLETIONS: &str = "\
Examples:
  source <(panewise completions bash)
  panewise completions zsh > _panewise";
