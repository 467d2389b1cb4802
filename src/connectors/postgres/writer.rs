//! The messages of one commit, written in an open transaction.

use std::collections::BTreeMap;
use std::pin::pin;

use bytes::Bytes;
use foldhash::HashSet;
use futures::SinkExt;

use super::cells::{Cells, Spelling, push_line, record};
use super::connection::{Connection, Fault};
use super::names::listed;
use super::packing::{HEADER, TRAILER, push_row};
use super::sift::sift;
use super::statements::Action;
use super::target::Target;
use crate::engine::Message;
use crate::format::{JsonCell, RowReader};

/// COPY gets its rows in pieces of this size, so the server works while the next is made.
const PIECE_BYTES: usize = 64 << 10;

pub(super) struct Writer<'a> {
    connection: &'a Connection,
    target: &'a Target,
    messages: &'a [Message<'a>],
    rows: RowReader<'a>,
    keys: RowReader<'a>,
    /// The messages that will never be written, and why.
    pub rejected: BTreeMap<usize, String>,
}

impl<'a> Writer<'a> {
    /// `names` are the rows' own, for each of the target's columns.
    pub fn new(
        connection: &'a Connection,
        target: &'a Target,
        names: Vec<String>,
        messages: &'a [Message<'a>],
    ) -> Self {
        Self {
            connection,
            target,
            messages,
            keys: RowReader::new(target.key.iter().map(|at| names[*at].clone()).collect()),
            rows: RowReader::new(names),
            rejected: BTreeMap::new(),
        }
    }

    /// Writes everything in bulk. One bad row fails it all.
    pub fn write(&mut self) -> Result<(), Fault> {
        for (action, messages) in self.group(self.latest()) {
            self.copy(action, &messages)?;
        }
        Ok(())
    }

    /// Writes all that the server takes, and notes the rest in `rejected`.
    pub fn write_sifting(&mut self) -> Result<(), Fault> {
        self.sift(self.latest(), false)?;
        // Without a refused row, an earlier one with its key would be the latest. Those are tried
        // now, or each would cost another commit.
        let key_of = |index: &usize| self.messages[*index].key;
        let refused: HashSet<_> = self.rejected.keys().filter_map(key_of).collect();
        if self.target.key.is_empty() || refused.is_empty() {
            return Ok(());
        }
        let is_earlier = |index: &usize| {
            !self.rejected.contains_key(index)
                && key_of(index).is_some_and(|key| refused.contains(key))
        };
        self.sift((0..self.messages.len()).filter(is_earlier).collect(), true)
    }

    /// The messages that no later one replaces.
    fn latest(&self) -> Vec<usize> {
        if self.target.key.is_empty() {
            return (0..self.messages.len()).collect();
        }
        let mut seen = HashSet::default();
        seen.reserve(self.messages.len());
        let is_last = |index: &usize| self.messages[*index].key.is_none_or(|key| seen.insert(key));
        let mut latest: Vec<_> = (0..self.messages.len()).rev().filter(is_last).collect();
        latest.reverse();
        latest
    }

    fn group(&mut self, messages: Vec<usize>) -> BTreeMap<Action, Vec<usize>> {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for index in messages {
            if let Some(action) = self.action(index) {
                groups.entry(action).or_default().push(index);
            }
        }
        groups
    }

    fn action(&mut self, index: usize) -> Option<Action> {
        let (target, writes) = (self.target, self.messages[index].value.is_some());
        if writes && target.key.is_empty() {
            return Some(Action::of_whole_keys(true, target));
        }
        let cells = self.read(index)?;
        let has_value = |(bit, at): (usize, &usize)| {
            u64::from(!cells[if writes { *at } else { bit }].is_null()) << bit
        };
        let present = target.key.iter().enumerate().map(has_value).sum();
        Some(Action { writes, present })
    }

    /// The cells of a row, or of a deletion's key.
    fn read(&mut self, index: usize) -> Option<&[JsonCell<'a>]> {
        let Message { key, value } = self.messages[index];
        let cells = match value {
            Some(row) => self.rows.read(row).map(|()| &self.rows.cells),
            None => (self.keys.read_key(key.unwrap_or_default())).map(|()| &self.keys.cells),
        };
        let reject = |reason| self.rejected.insert(index, reason);
        cells.map(Vec::as_slice).map_err(reject).ok()
    }

    fn cells<'c>(
        &'c mut self,
        index: usize,
        spellings: &'c [&'c Spelling],
    ) -> Option<impl Cells<'c>> {
        let cells: &'c [JsonCell<'c>] = self.read(index)?;
        Some(spellings.iter().copied().zip(cells.iter().copied()))
    }

    fn spellings(&self, action: Action) -> Vec<&'a Spelling> {
        let (target, columns) = (self.target, action.columns(self.target));
        columns.iter().map(|at| &target.columns[*at].1).collect()
    }

    fn copy(&mut self, action: Action, messages: &[usize]) -> Result<(), Fault> {
        let (connection, target) = (self.connection, self.target);
        let is_direct = target.key.is_empty() && target.takes_copy;
        let sql = if is_direct {
            let names = listed(target.columns.iter().map(|(name, _)| name.clone()), ", ");
            format!("COPY {} ({names}) FROM STDIN", target.sql_name)
        } else {
            format!("COPY {} FROM STDIN", action.stage())
        };
        let (columns, mut rest) = (action.columns(target), messages);
        let packings = columns.iter().map(|at| target.packings[*at]);
        if let Some(packings) = packings.collect::<Option<Vec<_>>>() {
            let sql = format!("{sql} (FORMAT binary)");
            rest = self.send(&sql, [HEADER, TRAILER], rest, |cells, index, piece| {
                push_row(&packings, cells, (!is_direct).then_some(index), piece)
            })?;
        }
        if !rest.is_empty() {
            let spellings = self.spellings(action);
            self.send(&sql, [&[], &[]], rest, |cells, index, piece| {
                push_line(spellings.iter().copied().zip(cells.iter().copied()), piece);
                if !is_direct {
                    piece.pop();
                    piece.extend(format!("\t{index}\n").bytes());
                }
                true
            })?;
        }
        if is_direct {
            return Ok(());
        }
        let mut statements = action.statements(target, action.stage());
        // Whole keys sort last among those of their stage, which the commit then empties.
        if action != Action::of_whole_keys(action.writes, target) {
            statements.push(format!("DELETE FROM {}", action.stage()));
        }
        connection.run(&statements.join("; "))
    }

    /// Runs one COPY of the rows that `push` adds between a header and a trailer. It ends before
    /// the first that `push` declines, and gives the messages from there on.
    fn send<'m>(
        &mut self,
        sql: &str,
        [header, trailer]: [&[u8]; 2],
        mut messages: &'m [usize],
        push: impl Fn(&[JsonCell<'a>], usize, &mut Vec<u8>) -> bool,
    ) -> Result<&'m [usize], Fault> {
        let (connection, mut piece) = (self.connection, header.to_vec());
        let mut input = pin!(connection.wait(connection.client.copy_in::<_, Bytes>(sql))?);
        while let [index, rest @ ..] = messages {
            if (self.read(*index)).is_some_and(|cells| !push(cells, *index, &mut piece)) {
                break;
            }
            if piece.len() >= PIECE_BYTES {
                let full = std::mem::replace(&mut piece, Vec::with_capacity(2 * PIECE_BYTES));
                connection.wait(input.send(full.into()))?;
            }
            messages = rest;
        }
        piece.extend_from_slice(trailer);
        connection.wait(input.send(piece.into()))?;
        connection.wait(input.finish())?;
        Ok(messages)
    }

    fn sift(&mut self, messages: Vec<usize>, one_by_one: bool) -> Result<(), Fault> {
        let (connection, target) = (self.connection, self.target);
        for (action, messages) in self.group(messages) {
            let (spellings, mut sent) = (self.spellings(action), Vec::new());
            let records = messages.into_iter().filter_map(|index| {
                let record = record(self.cells(index, &spellings)?, index);
                sent.push(index);
                Some(record)
            });
            for refusal in sift(connection, target, action, records, one_by_one)? {
                // A key that the table cannot hold needs no deleting.
                if action.writes || !refusal.is_bad_value {
                    self.rejected.insert(sent[refusal.row], refusal.reason);
                }
            }
        }
        Ok(())
    }
}
