//! The actors that write each step's entry, and snapshots.

use std::sync::Arc;
use std::time::Instant;

use super::actor::{Role, Timer};
use super::clock::{ClockMail, Tick};
use super::sink::SinkMail;
use super::wiring::Wiring;
use crate::Result;
use crate::engine::Report;
use crate::metrics::{Activity, Latency};

pub(super) enum JournalMail {
    /// One actor's part of a step.
    Report(Arc<Tick>, Box<Report>),
    Close {
        drained: bool,
    },
}

pub(super) struct JournalActor {
    wiring: Arc<Wiring>,
    step: Report,
    reports: usize,
}

impl JournalActor {
    pub fn new(wiring: &Arc<Wiring>) -> Self {
        Self {
            wiring: wiring.clone(),
            step: Report::default(),
            reports: 0,
        }
    }

    fn record(&mut self, tick: &Tick) -> Result<()> {
        let wiring = &self.wiring;
        let processed = Instant::now();
        wiring
            .metrics
            .record(Latency::Processing, processed - tick.began);
        let report = std::mem::take(&mut self.step);
        let outcome = Report {
            due: report.due.clone(),
            result_bytes: report.result_bytes,
            ..Report::default()
        };
        let is_for = |sink: usize| report.outputs.iter().any(|(of, _)| *of == sink);
        let served: Vec<_> = wiring.sinks.iter().map(|(sink, _)| is_for(*sink)).collect();
        wiring.board.note_results(&report);
        let sequence = wiring.checkpoint.record(&tick.step, report)?;
        wiring.count_backlog();
        if !served.contains(&true) {
            wiring.record_commit(tick.ready, processed);
        }
        for ((_, sink), served) in wiring.sinks.iter().zip(served) {
            sink.send(if served {
                SinkMail::Step {
                    sequence,
                    ready: tick.ready,
                    processed,
                }
            } else {
                SinkMail::Look
            });
        }
        wiring.board.end_step();
        wiring.clock.send(ClockMail::Stepped(outcome));
        wiring.snapshots.send(());
        Ok(())
    }
}

impl Role for JournalActor {
    type Mail = JournalMail;

    fn name(&self) -> String {
        "journal".to_owned()
    }

    fn activity(&self) -> Option<Arc<Activity>> {
        Some(self.wiring.board.journal.clone())
    }

    fn handle(&mut self, mail: JournalMail, _: &mut Timer<JournalMail>) -> Result<()> {
        match mail {
            JournalMail::Report(tick, report) => {
                let wiring = &self.wiring;
                let instances: usize = wiring.windows.iter().map(Vec::len).sum();
                self.step.absorb(*report);
                self.reports =
                    (self.reports + 1) % (tick.partitions + wiring.workers.len() + instances);
                if self.reports == 0 {
                    self.record(&tick)?;
                }
            }
            JournalMail::Close { drained } => {
                self.wiring.checkpoint.close(drained)?;
                self.wiring.clock.send(ClockMail::Closed);
            }
        }
        Ok(())
    }
}

/// Takes a snapshot, when one is due, on a thread of its own.
pub(super) struct SnapshotActor(pub Arc<Wiring>);

impl Role for SnapshotActor {
    type Mail = ();

    fn name(&self) -> String {
        "snapshot".to_owned()
    }

    fn handle(&mut self, (): (), _: &mut Timer<()>) -> Result<()> {
        if self.0.checkpoint.is_snapshot_due() {
            self.0.checkpoint.snapshot()
        } else {
            Ok(())
        }
    }
}
