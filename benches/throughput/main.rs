//! Events per CPU-second from a real Kafka broker, beside a bare loop that does the least possible.
//!
//! `cargo bench --bench throughput -- [words] [ads] [hot] [hot-long] [restore] [wide] [scaling]
//! [ads-avro] [distributed]`. `docs/performance.md` has the method. `BENCH_RUNS` sets the number of runs.
//!
//! The benchmark of peers calls it too: `fill WORKLOAD EVENTS` prints the name of a topic that
//! holds them, `print WORKLOAD EVENTS` and `print campaigns` write them out, and `child PROGRAM`
//! runs a floor or a typed job.

mod avro;
mod distributed;
mod events;
mod programs;
mod repeats;
mod restore;
mod scaling;
mod topic;
mod usage;
mod wide;
mod workload;

use std::io::{BufWriter, Write};
use std::process::Command;

use events::{EVENTS_PER_SECOND, campaigns_csv};
use repeats::median;
use tempfile::TempDir;
use usage::{Usage, measure};
use workload::Workload;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A run of this many events is taken from each long one, which leaves out start-up.
const SHORT_EVENTS: u64 = 2 * EVENTS_PER_SECOND;

#[derive(Clone, Copy, PartialEq)]
enum Program {
    Floor(&'static str),
    Typed(&'static str),
    JobFile,
}

/// A folder to run in, and what to run on.
struct Setup {
    folder: TempDir,
    variables: [(&'static str, String); 3],
}

impl Setup {
    fn new(brokers: &str, topic: &str, workload: Workload) -> Self {
        let folder = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let (job, window) = match workload {
            Workload::Words => (include_str!("jobs/words.toml"), 4),
            Workload::Ads => (include_str!("jobs/ads.toml"), 10),
            Workload::Hot(window) => (include_str!("jobs/hot.toml"), window),
        };
        std::fs::write(folder.path().join("job.toml"), job).unwrap();
        std::fs::write(folder.path().join("campaigns.csv"), campaigns_csv()).unwrap();
        Self {
            folder,
            variables: [
                ("BROKERS", brokers.to_owned()),
                ("TOPIC", topic.to_owned()),
                ("WINDOW", format!("{window}s")),
            ],
        }
    }

    fn command(&self, program: Program, mode: &str) -> Command {
        let (path, arguments) = match program {
            Program::Floor(name) | Program::Typed(name) => {
                (std::env::current_exe().unwrap(), vec!["child", name])
            }
            Program::JobFile => (
                env!("CARGO_BIN_EXE_panewise").into(),
                vec!["run", "job.toml", mode],
            ),
        };
        let mut command = Command::new(path);
        self.surround(command.args(arguments));
        command
    }

    /// Gives `command` the folder and the variables.
    fn surround<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        command
            .current_dir(&self.folder)
            .envs(self.variables.clone())
            .env("RUST_LOG", "warn")
    }

    fn files(&self) -> impl Iterator<Item = std::path::PathBuf> {
        let files = self.folder.path().join("results").read_dir().unwrap();
        files.map(|file| file.unwrap().path())
    }

    fn results(&self) -> impl Iterator<Item = serde_json::Value> {
        let rows = |text: String| {
            let rows = text.lines().map(|line| serde_json::from_str(line).unwrap());
            rows.collect::<Vec<_>>()
        };
        self.files()
            .flat_map(move |file| rows(std::fs::read_to_string(file).unwrap()))
    }
}

/// Runs each of `programs`, with or without checkpoints, in turn. The first is the floor.
fn compare(
    brokers: &str,
    runs: usize,
    name: &str,
    workload: Workload,
    seconds: u64,
    programs: &[(Program, bool)],
) {
    let sizes = [SHORT_EVENTS, seconds * EVENTS_PER_SECOND];
    let inputs = sizes.map(|events| (workload.topic(brokers, events), workload.expected(events)));
    let mut usages: Vec<Vec<[Usage; 2]>> = vec![Vec::new(); programs.len()];
    for _ in 0..runs {
        for ((program, checkpoints), usages) in programs.iter().zip(&mut usages) {
            usages.push(inputs.each_ref().map(|(topic, expected)| {
                let setup = Setup::new(brokers, topic, workload);
                let usage = measure(
                    setup
                        .command(*program, "--drain")
                        .env("PANEWISE_CHECKPOINT", checkpoints.to_string()),
                );
                let is_right = matches!(program, Program::Floor(_))
                    || workload.digest(setup.results()) == *expected;
                assert!(is_right, "{name} gave a wrong result on {topic}");
                usage
            }));
        }
    }
    let mut floor = None;
    for ((program, checkpoints), usages) in programs.iter().zip(usages) {
        let millions = (sizes[1] - sizes[0]) as f64 / 1e6;
        let rates = |of: fn(&Usage) -> f64| {
            usages
                .iter()
                .map(|[short, long]| millions / (of(long) - of(short)))
                .collect::<Vec<_>>()
        };
        let per_cpu = rates(|usage| usage.cpu_seconds);
        let (least, most) = (
            per_cpu.iter().copied().fold(f64::MAX, f64::min),
            per_cpu.iter().copied().fold(0.0, f64::max),
        );
        let rate = median(per_cpu);
        let label = match (program, checkpoints) {
            (Program::Floor(_), _) => "floor",
            (Program::Typed(_), true) => "typed",
            (Program::Typed(_), false) => "typed, no checkpoint",
            (Program::JobFile, true) => "job file",
            (Program::JobFile, false) => "job file, no checkpoint",
        };
        println!(
            "| `{name}` | {label} | {rate:.2} ({least:.2}–{most:.2}) | {:.0}% | {:.2} | {:.0} |",
            100.0 * rate / *floor.get_or_insert(rate),
            median(rates(|usage| usage.seconds)),
            usages
                .iter()
                .map(|[_, long]| long.peak_mebibytes)
                .fold(0.0, f64::max),
        );
    }
}

fn brokers() -> String {
    std::env::var("KAFKA_BROKERS").unwrap_or_else(|_| {
        let mut start = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/kafka.sh"));
        let output = start
            .arg("start")
            .stderr(std::process::Stdio::inherit())
            .output()
            .unwrap();
        assert!(output.status.success(), "the broker did not start");
        eprintln!("scripts/kafka.sh stop ends the broker, and deletes its topics");
        String::from_utf8(output.stdout)
            .unwrap()
            .lines()
            .last()
            .unwrap()
            .to_owned()
    })
}

fn main() {
    let chosen: Vec<String> = std::env::args()
        .skip(1)
        .filter(|argument| !argument.starts_with('-'))
        .collect();
    match Vec::from_iter(chosen.iter().map(String::as_str))[..] {
        ["child", program] => return programs::run(program),
        ["fill", name, events] => {
            let topic = Workload::named(name).topic(&brokers(), events.parse().unwrap());
            return println!("{topic}");
        }
        ["print", "campaigns"] => return print!("{}", campaigns_csv()),
        ["print", name, events] => {
            let mut out = BufWriter::new(std::io::stdout().lock());
            let mut records = Workload::named(name)
                .records()
                .take(events.parse().unwrap());
            let written = records.try_for_each(|record| writeln!(out, "{record}"));
            return written.and_then(|()| out.flush()).unwrap();
        }
        _ => {}
    }
    let is_chosen = |name: &str, by_default| {
        if chosen.is_empty() {
            by_default
        } else {
            chosen.iter().any(|chosen| chosen == name)
        }
    };
    let runs = repeats::runs();
    let brokers = brokers();
    println!(
        "| workload | program | M events per CPU-second | of the floor | M events per second | peak MiB |"
    );
    println!("| --- | --- | --- | --- | --- | --- |");
    for (name, floor, typed) in [
        ("words", "words-floor", "words-typed"),
        ("ads", "ads-floor", "ads-typed"),
    ] {
        let programs = [
            (Program::Floor(floor), false),
            (Program::Typed(typed), true),
            (Program::JobFile, true),
            (Program::JobFile, false),
        ];
        if is_chosen(name, true) {
            compare(&brokers, runs, name, Workload::named(name), 200, &programs);
        }
    }
    let programs = [
        (Program::Floor("hot-floor"), false),
        (Program::JobFile, true),
        (Program::JobFile, false),
    ];
    if is_chosen("hot", true) {
        compare(&brokers, runs, "hot", Workload::Hot(10), 200, &programs);
    }
    if is_chosen("hot-long", false) {
        compare(
            &brokers,
            runs,
            "hot-long",
            Workload::Hot(600),
            1200,
            &programs,
        );
    }
    if is_chosen("ads-avro", false) {
        avro::run(&brokers, runs);
    }
    if is_chosen("wide", false) {
        wide::run(&brokers, runs, &chosen);
    }
    if is_chosen("scaling", false) {
        scaling::run(&brokers, runs);
    }
    if is_chosen("distributed", false) {
        distributed::run(&brokers, runs);
    }
    if is_chosen("restore", false) {
        restore::run(&brokers, runs);
    }
}
