//! Progress on a terminal, and none elsewhere.

use std::process::Command;

use crate::harness::*;

/// What moves to the start of the line, and wipes it.
const WIPE: &str = "\r\u{1b}[2K";
const PROGRESS: &str = "% of events, ";

/// Runs `job`, followed by `rest`, in a shell on a terminal. All that is shown counts as stdout.
fn on_a_terminal(job: &Job, rest: &str) -> Process {
    let run = job.command("run", &[]);
    let mut script = Command::new("script");
    script.args(["--quiet", "--flush", "--command"]);
    script
        .arg(format!("\"$PROGRAM\" run \"$JOB\" {rest}"))
        .arg("/dev/null");
    for (name, _) in run.get_envs() {
        script.env_remove(name);
    }
    script.env("PROGRAM", run.get_program());
    script.env("JOB", job.path("job.toml"));
    Process::spawn(script.env("TERM", "xterm").env("SHELL", "/bin/sh"))
}

fn lines_with_progress(output: &Output) -> impl Iterator<Item = &String> {
    output.stdout.iter().filter(|line| line.contains(PROGRESS))
}

#[test]
fn the_bar_makes_way_for_the_log_and_for_results() {
    let (topic, job) = held_backlog();
    let mut process = on_a_terminal(&job, "");
    process.wait_until("progress", |output| lines_with_progress(output).count() > 3);
    topic.send_to(1, &[Event::at(60_000, "a")]);
    process.wait_until("results", |output| {
        output.stdout.iter().any(|line| line.contains("\"until\""))
    });
    // A line ends only after a log entry or a result, so that is what stays on the screen.
    for line in lines_with_progress(process.output()) {
        let (_, stays) = line.rsplit_once(WIPE).expect(line);
        assert!(!stays.contains(PROGRESS), "{line:?}");
    }
}

#[test]
fn progress_comes_in_whole_lines_beside_a_pipe_and_not_at_all_without_a_terminal() {
    let (_topic, job) = held_backlog();
    let mut process = job.start();
    StatusPage::of(&mut process).wait_for_finding("records behind");
    process.wait_for_reports(4);
    assert!(!process.stop().logged(PROGRESS));

    std::fs::remove_dir_all(job.checkpoint()).unwrap();
    let mut process = on_a_terminal(&job, "| cat");
    process.wait_until("progress", |output| lines_with_progress(output).count() > 0);
    let line = lines_with_progress(process.output()).next().unwrap();
    assert!(
        line.ends_with("records/s\r") && !line.contains('\u{1b}'),
        "{line:?}"
    );
}
