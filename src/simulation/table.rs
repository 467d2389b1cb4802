//! A transactional sink, whose commits fail, lose their reply or land late.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::fate::{Fate, Incident, Sabotage};
use crate::engine::{Commit, Message, Outcome, Sink, SinkOpening, StepId};
use crate::{Error, Result};

/// A message that a sink has stored.
#[derive(Clone)]
pub(super) struct Row {
    pub key: Option<String>,
    pub value: Option<String>,
}

impl Row {
    pub fn of(message: &Message<'_>) -> Self {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self {
            key: message.key.map(text),
            value: message.value.map(text),
        }
    }
}

/// Clones share one store, which outlasts every process.
#[derive(Clone)]
pub(super) struct Table {
    fate: Arc<Fate>,
    /// Whether the store refuses a value.
    refuses: fn(&str) -> bool,
    server: Arc<Mutex<Server>>,
}

#[derive(Default)]
struct Server {
    rows: Vec<Row>,
    /// The last step of each life.
    steps: BTreeMap<u64, u64>,
    /// Commits that their sender has given up on.
    delayed: Vec<Transaction>,
}

struct Transaction {
    previous: u64,
    id: StepId,
    rows: Vec<Row>,
    sender: u32,
}

impl Table {
    pub fn new(fate: &Arc<Fate>, refuses: fn(&str) -> bool) -> Self {
        Self {
            fate: fate.clone(),
            refuses,
            server: Arc::default(),
        }
    }

    /// Lets every delayed commit arrive, and gives what is stored then.
    pub fn rows(&self) -> Vec<Row> {
        let mut server = self.server.lock();
        while let Some(transaction) = server.delayed.pop() {
            self.apply(&mut server, transaction);
        }
        server.rows.clone()
    }

    /// Says whether the transaction passed the id check.
    fn apply(&self, server: &mut Server, transaction: Transaction) -> bool {
        let step = server.steps.entry(transaction.id.life).or_default();
        if *step != transaction.previous && self.fate.sabotage != Some(Sabotage::SinkSkipsIdCheck) {
            self.fate.note(Incident::StaleCommitRefused);
            return false;
        }
        *step = transaction.id.sequence;
        server.rows.extend(transaction.rows);
        true
    }

    /// Says whether a commit of an earlier process has just been stored.
    fn maybe_land_a_delayed_commit(&self, server: &mut Server) -> bool {
        if server.delayed.is_empty() || !self.fate.one_in(3) {
            return false;
        }
        let transaction = server
            .delayed
            .remove(self.fate.pick(0..server.delayed.len()));
        let is_orphan = transaction.sender != self.fate.process_number();
        self.apply(server, transaction) && is_orphan
    }
}

impl Sink for Table {
    fn destination(&self) -> String {
        "a table".to_owned()
    }

    fn open(&mut self, opening: &SinkOpening) -> Result<u64> {
        if self.fate.fault_one_in(10) {
            return Err(Error::outage("the table is down"));
        }
        let mut server = self.server.lock();
        self.maybe_land_a_delayed_commit(&mut server);
        Ok(server.steps.get(&opening.life).copied().unwrap_or(0))
    }

    fn commit(&mut self, commit: &Commit<'_>) -> Result<Outcome> {
        self.fate.crash_point()?;
        let mut server = self.server.lock();
        if self.maybe_land_a_delayed_commit(&mut server) {
            self.fate.note(Incident::LateCommitLandsAfterRestart);
        }
        let rows: Vec<_> = commit.messages.iter().map(Row::of).collect();
        let is_refused = |index: &usize| rows[*index].value.as_deref().is_some_and(self.refuses);
        // A store may name all bad rows, or stop at the first few.
        let refused = (0..rows.len())
            .filter(is_refused)
            .take(self.fate.pick(1..4));
        let refused: Vec<_> = refused.map(|index| (index, "refused".to_owned())).collect();
        if !refused.is_empty() {
            self.fate.note(Incident::RowRejected);
            return Ok(Outcome::Rejected(refused));
        }
        let transaction = Transaction {
            previous: commit.previous,
            id: commit.id,
            rows,
            sender: self.fate.process_number(),
        };
        if self.fate.fault_one_in(10) {
            return Err(Error::outage("the commit failed"));
        }
        if self.fate.fault_one_in(6) {
            server.delayed.push(transaction);
            self.fate.crash_point()?;
            return Err(Error::outage("the commit timed out"));
        }
        if !self.apply(&mut server, transaction) {
            return Err(Error::outage("another commit came first"));
        }
        self.fate.crash_point()?;
        if self.fate.fault_one_in(10) {
            self.fate.note(Incident::ReplyLost);
            return Err(Error::outage("the reply was lost"));
        }
        Ok(Outcome::Committed)
    }
}
