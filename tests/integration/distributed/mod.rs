//! One job in several processes.

mod churn;
mod operating;
mod results;
mod switching;
mod typed;

use std::collections::BTreeSet;

use crate::harness::*;

impl Job {
    /// With two shares, and a group that soon gives up on a silent process.
    fn distributed(self) -> Self {
        let properties = json!({"session.timeout.ms": "3000"});
        self.with("distributed", true)
            .with("shards", 2)
            .with("listen", false)
            .with("sources.events.properties", properties)
    }

    /// Starts so many processes, and returns once they have dealt the shards out among them.
    fn start_sharing(&self, count: usize) -> Vec<Process> {
        let mut processes: Vec<_> = (0..count).map(|_| self.spawn(&[])).collect();
        wait_until_shared(&mut processes);
        processes
    }

    /// Runs so many processes to their end.
    fn run_sharing(&self, count: usize, until: &str) {
        let processes: Vec<_> = (0..count).map(|_| self.spawn(&[until])).collect();
        for process in processes {
            process.finish().expect_exit(0);
        }
    }

    /// The name of its shuffle topic, from the log of the process that created it.
    fn shuffle_topic(log: &Output) -> String {
        let mut words = log
            .stderr
            .iter()
            .flat_map(|line| line.split(['"', '=', ' ']));
        let topic = words.find(|word| word.starts_with("_panewise_shuffle_"));
        topic.expect("the log names the topic").to_owned()
    }
}

/// The shards that `process` was last assigned, and how many there are.
fn assignment(process: &mut Process) -> Option<(BTreeSet<usize>, usize)> {
    let mut looks = 0..1;
    process.wait_until("its log", |_| looks.next().is_none());
    let mut lines = process.output().stderr.iter();
    let (_, line) = lines
        .rfind(|it| it.contains("shards assigned"))?
        .split_once("assigned")?;
    let words = line.split(|c: char| !c.is_ascii_digit());
    let mut numbers: Vec<usize> = words.filter_map(|word| word.parse().ok()).collect();
    let count = numbers.pop()?;
    Some((numbers.into_iter().collect(), count))
}

/// Waits until each of `processes` has a shard, and each shard one of them.
fn wait_until_shared(processes: &mut [Process]) {
    poll_until("the shards to be dealt out", || {
        let shares: Option<Vec<_>> = processes.iter_mut().map(assignment).collect();
        shares.is_some_and(|shares| {
            let mut all: Vec<_> = shares.iter().flat_map(|(own, _)| own.clone()).collect();
            all.sort_unstable();
            all.into_iter().eq(0..shares[0].1) && shares.iter().all(|(own, _)| !own.is_empty())
        })
    });
}
