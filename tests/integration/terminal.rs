//! Closed pipes, and shell completion.

use std::process::{Command, Stdio};

use crate::harness::*;

/// The writing end of a pipe whose reader has gone.
fn closed_pipe() -> Stdio {
    let (reader, mut writer) = std::io::pipe().unwrap();
    drop(reader);
    // A process that another test is starting may hold a copy of the reader for an instant.
    poll_until("the pipe to close", || {
        std::io::Write::write(&mut writer, b" ").is_err()
    });
    writer.into()
}

#[test]
fn a_closed_pipe_ends_every_command_quietly() {
    let test = json!([{"name": "empty", "expect": {"results": []}}]);
    let job = Job::over_file(&[])
        .query(COPY_SQL)
        .console_sink()
        .with("tests", test);
    job.write("events.jsonl", "bad\n");
    job.drain();
    let bare = |arguments: &[&str]| {
        let mut command = panewise();
        command.args(arguments).current_dir(job.path("elsewhere"));
        command
    };
    let commands = [
        job.command("explain", &[]),
        job.command("test", &[]),
        job.command("inspect", &[]),
        job.command("dead-letters", &[]),
        job.command("dead-letters", &["--records"]),
        bare(&["init", "--file", "../events.jsonl"]),
        bare(&["schema"]),
        bare(&["completions", "zsh"]),
        bare(&["--help"]),
    ];
    for mut command in commands {
        let output = command.stdout(closed_pipe()).output().unwrap();
        let complaint = String::from_utf8_lossy(&output.stderr);
        assert_eq!(
            (output.status.code(), &*complaint),
            (Some(0), ""),
            "{command:?}"
        );
    }
    for (mut command, code) in [
        (job.command("validate", &[]), 0),
        (bare(&["run", "absent"]), 2),
    ] {
        assert_eq!(
            command.stderr(closed_pipe()).status().unwrap().code(),
            Some(code)
        );
    }
}

#[test]
fn what_a_closed_pipe_did_not_take_is_printed_by_the_next_run() {
    let events = events(20, 100);
    let job = Job::over_file(&events)
        .totals(2, 1)
        .console_sink()
        .file_sink();
    let mut first = job.command("run", &[]);
    assert!(
        first
            .stdout(closed_pipe())
            .stderr(closed_pipe())
            .status()
            .unwrap()
            .success()
    );

    let undisturbed = Job::over_file(&events)
        .totals(2, 1)
        .console_sink()
        .drain()
        .rows();
    assert!(!undisturbed.is_empty());
    assert_same_rows(&job.drain().rows(), &undisturbed);
    assert_same_rows(&job.archive().rows(), &undisturbed);
}

#[test]
fn bash_completes_a_command() {
    let script = r#"eval "$("$0" completions bash)"
        COMP_WORDS=(panewise dead); COMP_CWORD=1; _panewise panewise dead panewise; echo "${COMPREPLY[@]}""#;
    let mut bash = Command::new("bash");
    let run = Process::spawn(bash.args(["-c", script]).arg(panewise().get_program())).finish();
    assert_eq!(run.stdout, ["dead-letters"]);
}
