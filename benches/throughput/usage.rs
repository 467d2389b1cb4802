//! What a child process costs, as Linux's /proc tells it.

use std::process::{Child, Command};
use std::time::{Duration, Instant};

#[derive(Clone, Copy)]
pub struct Usage {
    pub cpu_seconds: f64,
    pub seconds: f64,
    pub peak_mebibytes: f64,
}

/// The sum of two times in a process's `stat` file, after `skipped` fields behind its name.
pub fn stat_seconds(process: &str, skipped: usize) -> f64 {
    let stat = std::fs::read_to_string(format!("/proc/{process}/stat")).unwrap();
    let fields = stat.rsplit(')').next().unwrap().split_whitespace();
    let ticks = fields
        .skip(skipped)
        .take(2)
        .map(|ticks| ticks.parse::<f64>().unwrap());
    ticks.sum::<f64>() / rustix::param::clock_ticks_per_second() as f64
}

/// The user and system time of all children that have been waited for.
fn children_cpu_seconds() -> f64 {
    stat_seconds("self", 13)
}

fn peak_mebibytes(process: u32) -> Option<f64> {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    let kibibytes = status
        .lines()
        .find_map(|line| line.strip_prefix("VmHWM:"))?
        .split_whitespace()
        .next()?;
    Some(kibibytes.parse::<f64>().ok()? / 1024.0)
}

/// Runs `command` to its end, which must be a success.
pub fn measure(command: &mut Command) -> Usage {
    watch(Instant::now(), command.spawn().unwrap())
}

/// Waits for a `child` that `began` earlier, and must end in success.
pub fn watch(began: Instant, mut child: Child) -> Usage {
    let (cpu_before, mut peak) = (children_cpu_seconds(), 0.0);
    let status = loop {
        peak = peak_mebibytes(child.id()).unwrap_or(peak);
        match child.try_wait().unwrap() {
            Some(status) => break status,
            None => std::thread::sleep(Duration::from_millis(5)),
        }
    };
    assert!(status.success(), "a run ended with {status}");
    Usage {
        cpu_seconds: children_cpu_seconds() - cpu_before,
        seconds: began.elapsed().as_secs_f64(),
        peak_mebibytes: peak,
    }
}
