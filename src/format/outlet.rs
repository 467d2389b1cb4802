//! A slide's rows as one sink gets them: with a header, without repeated keys, with deletions.

use std::collections::BTreeSet;
use std::io::Write;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use xxhash_rust::xxh3::xxh3_64;

use crate::engine::{Encoding, Message, Mode, Outbox, Output};
use crate::state::{self, Label, Order};
use crate::time::{NEVER, Time};
use crate::window::Layout;
use crate::{Error, Result};

const RULE: &str = "-------------------------------------------";

/// How rows are written.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Form {
    /// For a person: Spark's header, and this many rows. A key is a line of column names.
    Display(usize),
    Stored(Encoding),
}

impl Form {
    /// What a checkpoint compares, to tell whether rows that it holds encoded still fit.
    pub fn describe(self) -> &'static str {
        match self {
            Self::Display(_) => "text",
            Self::Stored(Encoding::Json) => "JSON",
            Self::Stored(Encoding::Csv {
                header_in_key: true,
                ..
            }) => "CSV",
            Self::Stored(Encoding::Csv { .. }) => "CSV without a header",
            Self::Stored(Encoding::JsonRow) => "JSON by column",
            Self::Stored(Encoding::Arrow) => "Arrow",
        }
    }
}

/// Some of a slide's rows in some [`Form`].
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Encoded {
    /// How many rows there were. For display, only the first few are in `messages`.
    pub rows: usize,
    pub messages: Output,
}

/// The [`Layout`] of a stage that gathers rows which their senders have encoded.
pub(crate) struct EncodedLayout;

impl Layout for EncodedLayout {
    type Part = Encoded;

    fn bytes(&self, part: &Encoded) -> usize {
        part.messages.0.len()
    }

    fn merge(&self, parts: Vec<Encoded>) -> Result<Encoded> {
        let join = |mut all: Encoded, part: Encoded| {
            all.rows += part.rows;
            all.messages.0.extend(part.messages.0);
            all
        };
        Ok(parts.into_iter().reduce(join).unwrap_or_default())
    }

    fn encode(&self, part: &Encoded) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        state::encode(&mut bytes, part)?;
        Ok(bytes)
    }

    fn decode(&self, mut bytes: &[u8]) -> Result<Encoded> {
        state::decode(&mut bytes)
    }
}

/// The last stop of a stream's rows before one sink.
#[derive(Clone)]
pub(crate) struct Outlet {
    pub sink: usize,
    pub form: Form,
    mode: Mode,
    /// Labels the stored copy of `mirrored`.
    label: Label,
    /// The keys of the last slide.
    mirrored: BTreeSet<ByteBuf>,
    unsaved: bool,
}

impl Outlet {
    pub fn new(sink: usize, name: &str, form: Form, mode: Mode) -> Self {
        let pane = xxh3_64(name.as_bytes()) as Time;
        let label = Label {
            pane,
            order: Order::ANY,
            expires: NEVER,
            replaces: true,
        };
        Self {
            sink,
            form,
            mode,
            label,
            mirrored: BTreeSet::new(),
            unsaved: false,
        }
    }

    /// Writes the whole result of the slide at `time`.
    pub fn write(&mut self, time: Time, rows: Encoded, out: &mut Outbox) -> Result<()> {
        let count = rows.rows;
        let output = match (self.form, self.mode) {
            (Form::Display(shown), _) => display(time, &rows, shown)?,
            (Form::Stored(_), Mode::Append) => rows.messages,
            (Form::Stored(_), Mode::Upsert) => last_of_each_key(rows.messages)?,
            (Form::Stored(_), Mode::Mirror) => {
                let mut output = last_of_each_key(rows.messages)?;
                let keys = Output::messages(&output.0)
                    .filter_map(|message| message.key)
                    .map(ByteBuf::from)
                    .collect();
                self.mirror(keys, &mut output)?;
                output
            }
        };
        out.write(self.sink, output, count);
        Ok(())
    }

    /// Deletes the keys that the last slide had and `keys` lacks.
    fn mirror(&mut self, keys: BTreeSet<ByteBuf>, output: &mut Output) -> Result<()> {
        self.mirrored
            .difference(&keys)
            .try_for_each(|gone| output.push(Some(gone), None))?;
        self.unsaved |= keys != self.mirrored;
        self.mirrored = keys;
        Ok(())
    }

    /// Writes only the `rows` that changed. `keys` are those of the whole result.
    #[cfg(feature = "sql")]
    pub fn mirror_changes(
        &mut self,
        mut rows: Output,
        keys: impl Iterator<Item = Vec<u8>>,
        out: &mut Outbox,
    ) -> Result<()> {
        rows = last_of_each_key(rows)?;
        let count = Output::messages(&rows.0).count();
        self.mirror(keys.map(ByteBuf::from).collect(), &mut rows)?;
        out.write(self.sink, rows, count);
        Ok(())
    }

    #[cfg(feature = "sql")]
    pub fn mirrors(&self) -> bool {
        self.mode == Mode::Mirror
    }

    /// Leaves the keys written so far in the sink for good.
    #[cfg(feature = "sql")]
    pub fn let_go(&mut self) {
        self.unsaved |= !std::mem::take(&mut self.mirrored).is_empty();
    }

    /// Stores the mirrored keys, if they changed, as state of `stage`.
    pub fn save(&mut self, stage: usize, out: &mut Outbox) -> Result<()> {
        if !std::mem::take(&mut self.unsaved) {
            return Ok(());
        }
        out.keep(stage, self.label, || {
            let mut bytes = Vec::new();
            state::encode(&mut bytes, &self.mirrored).map(|()| bytes)
        })
    }

    /// Takes back what [`Outlet::save`] stored, if it was this outlet that stored it.
    pub fn restore(&mut self, label: &Label, mut bytes: &[u8]) -> Result<()> {
        if *label == self.label {
            self.mirrored = state::decode(&mut bytes)?;
        }
        Ok(())
    }
}

fn last_of_each_key(rows: Output) -> Result<Output> {
    let messages = || Output::messages(&rows.0).enumerate();
    // Mostly no key repeats. Sorting hashes shows that much sooner than a large table of keys.
    let hash = |(_, message): (_, Message<'_>)| xxh3_64(message.key.unwrap_or_default());
    let mut hashes: Vec<_> = messages().map(hash).collect();
    hashes.sort_unstable();
    if hashes.windows(2).all(|pair| pair[0] != pair[1]) {
        return Ok(rows);
    }
    let last: HashMap<_, _> = messages()
        .map(|(row, message)| (message.key, row))
        .collect();
    let mut output = Output::default();
    for (_, Message { key, value }) in
        messages().filter(|(row, message)| last[&message.key] == *row)
    {
        output.push(key, value)?;
    }
    Ok(output)
}

fn display(time: Time, rows: &Encoded, shown: usize) -> Result<Output> {
    let mut text = Vec::new();
    writeln!(text, "{RULE}\nTime: {time} ms\n{RULE}").map_err(Error::failed)?;
    for (row, message) in Output::messages(&rows.messages.0).take(shown).enumerate() {
        for line in message
            .key
            .filter(|_| row == 0)
            .into_iter()
            .chain(message.value)
        {
            text.extend_from_slice(line);
            text.push(b'\n');
        }
    }
    if rows.rows > shown {
        text.extend_from_slice(b"...\n");
    }
    let mut output = Output::default();
    output.push(None, Some(&text))?;
    Ok(output)
}
