//! Runs the job files and the `panewise` commands that the README, the docs and `--help` show.
//!
//! `recipes.rs` runs the recipes.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::harness::*;
use crate::many_streams::*;
use crate::recipes::blocks;

/// The name and the text of each page.
fn pages() -> Vec<(String, String)> {
    let docs = fs::read_dir(in_repository("docs")).unwrap();
    let names = docs.map(|entry| format!("docs/{}", entry.unwrap().file_name().display()));
    let mut names: Vec<_> = names
        .filter(|name| name.ends_with(".md") && name != "docs/recipes.md")
        .collect();
    names.push("README.md".to_owned());
    names.sort();
    names
        .into_iter()
        .map(|name| (read_from_repository(&name), name))
        .map(|(text, name)| (name, text))
        .collect()
}

/// A topic with a view of the page `home`.
fn views() -> Topic {
    let topic = Topic::new(1);
    topic.send_records([Record::new(
        r#"{"page": "home", "ts": "2026-01-02 08:00:00"}"#,
    )]);
    topic
}

/// Whether `keys` are a job from a topic of views to the console.
fn is_about_views(keys: &Value) -> bool {
    let all = |key: &str, test: &dyn Fn(&Value) -> bool| {
        keys[key]
            .as_object()
            .is_some_and(|all| all.values().all(test))
    };
    all("sources", &|source| {
        source["topics"] == json!(["views"]) && source["format"] == "json"
    }) && all("sinks", &|sink| sink["type"] == "console")
        && (keys["tables"].is_null() || all("tables", &|table| table["path"] == "pages.csv"))
}

fn run_on(topic: &Topic, keys: &Value, text: &str) {
    let mut job = job_from_toml(text);
    for name in keys["sources"].as_object().unwrap().keys() {
        job.set(&format!("sources.{name}.topics"), json!([topic.name]));
        job.set(&format!("sources.{name}.brokers"), Broker::shared().address);
    }
    job.write("pages.csv", "page,section\nhome,front\n");
    let has_the_view = |line: &String| line.contains("home") || line.contains("front");
    assert!(job.drain().stdout.iter().any(has_the_view));
    job.assert_no_dead_letters();
    if !keys["tests"].is_null() {
        // JSON has no times, so the tests are taken as they are written.
        Process::spawn(panewise().arg("test").arg(job.write("tested.toml", text)))
            .finish()
            .expect_exit(0);
    }
}

/// Part of a job, or one that needs servers of its own, must have only keys and choices that exist.
fn check_keys(text: &str) {
    let job = blank_job();
    let places = [
        "",
        "[sources.s]\ntype = 'file'\n",
        "[sources.s]\ntype = 'kafka'\n",
    ];
    let fits = |place: &&str| {
        let file = job.write("part.toml", format!("{place}{text}"));
        let run = Process::spawn(panewise().arg("validate").arg(file)).finish();
        let mistakes = [
            "unknown key",
            "is not a known",
            "not valid TOML",
            "syntax error",
            "not supported",
        ];
        matches!(run.status.code(), Some(0 | 2))
            && !mistakes.iter().any(|mistake| run.logged(mistake))
    };
    assert!(places.iter().any(fits), "it has a mistake");
}

#[test]
fn every_job_file_shown_works() {
    let (topic, mut failures, mut whole_jobs) = (views(), Failures::default(), 0);
    for (name, page) in pages() {
        for (_, text) in blocks(&page).filter(|(label, _)| *label == "toml") {
            let keys: Value = toml::from_str(text).unwrap();
            // A Cargo.toml is no job.
            if !keys["dependencies"].is_null() {
                continue;
            }
            whole_jobs += usize::from(is_about_views(&keys));
            failures.check(&format!("{name}:\n{text}"), || {
                match is_about_views(&keys) {
                    true => run_on(&topic, &keys, text),
                    false => check_keys(text),
                }
            });
        }
    }
    failures.assert_none();
    assert!(whole_jobs >= 3);
}

/// Runs the `lines` that call `panewise` in `folder`, each up to any pipe, with `topic` for `views`.
/// Gives how many there were.
fn run_commands<'a>(lines: impl Iterator<Item = &'a str>, folder: &Path, topic: &Topic) -> usize {
    let commands: Vec<_> = lines
        .filter_map(|line| line.trim().strip_prefix("panewise "))
        .collect();
    for arguments in &commands {
        let arguments = arguments.split(['|', '#']).next().unwrap();
        let name = if arguments.contains(".toml") {
            ""
        } else {
            "views.toml"
        };
        let arguments =
            arguments.replace("--topic views", &format!("{name} --topic {}", topic.name));
        if arguments.starts_with("init") {
            let job = arguments.split(' ').find(|word| word.ends_with(".toml"));
            job.map(|job| fs::remove_file(folder.join(job)));
        }
        let mut shell = without_settings(Command::new("bash"));
        shell
            .arg("-c")
            .arg(format!("exec \"$0\" {arguments}"))
            .arg(panewise().get_program());
        let mut process = Process::spawn(shell.current_dir(folder).env("PANEWISE_LISTEN", "false"));
        let has_an_end = ["--drain", "--until-end"]
            .iter()
            .any(|flag| arguments.contains(flag));
        if (arguments.starts_with("run") || arguments.starts_with("demo")) && !has_an_end {
            process.wait_for_log("job started");
            process.signal(Signal::TERM);
        }
        process.finish().expect_exit(0);
    }
    commands.len()
}

/// A folder in which `views.toml` has run.
fn workplace(topic: &Topic) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("orders.csv"), "sku,price\ntea,2.50\n").unwrap();
    let start = [
        "panewise init --topic views",
        "panewise run views.toml --drain",
    ];
    run_commands(start.into_iter(), folder.path(), topic);
    folder
}

#[test]
fn every_command_shown_works() {
    let (topic, mut count) = (views(), 0);
    let folder = workplace(&topic);
    for (_, page) in pages() {
        for (label, text) in blocks(&page) {
            // A job file that commands use has its name in its first line.
            let name = text.lines().next().and_then(|line| line.strip_prefix("# "));
            if let Some(name) = name.filter(|name| label == "toml" && name.ends_with(".toml")) {
                let text = text.replace("[\"views\"]", &format!("[\"{}\"]", topic.name));
                fs::write(folder.path().join(name), text).unwrap();
            } else if label == "sh" {
                count += run_commands(text.lines(), folder.path(), &topic);
            }
        }
    }
    assert!(count >= 8);
}

#[test]
fn every_example_in_the_help_works() {
    let topic = views();
    let folder = workplace(&topic);
    let help =
        |arguments: &[&str]| Process::spawn(panewise().args(arguments).arg("--help")).finish();
    let overview = help(&[]);
    assert!(
        run_commands(
            overview.stdout.iter().map(String::as_str),
            folder.path(),
            &topic
        ) > 0
    );

    let listed = overview
        .stdout
        .iter()
        .skip_while(|line| *line != "Commands:")
        .skip(1);
    let verbs = listed.map_while(|line| line.split_whitespace().next());
    for verb in verbs.filter(|verb| !["help", "demo"].contains(verb)) {
        let lines = help(&[verb]).stdout.clone();
        if verb == "test" {
            let job = read_from_repository("docs/job-files.md");
            let (_, job) = blocks(&job)
                .find(|(_, text)| text.contains("[[tests]]"))
                .unwrap();
            let shown = lines.iter().skip_while(|line| line.trim() != "[[tests]]");
            let tested = tempfile::tempdir().unwrap();
            fs::write(
                tested.path().join("views.toml"),
                shown.fold(job.to_owned(), |job, line| job + line + "\n"),
            )
            .unwrap();
            assert_eq!(
                run_commands(lines.iter().map(String::as_str), tested.path(), &topic),
                1
            );
        } else {
            assert!(
                run_commands(lines.iter().map(String::as_str), folder.path(), &topic) > 0,
                "{verb}"
            );
        }
    }
}
