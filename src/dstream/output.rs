//! Operators that end a stream.

use std::fmt::Debug;
use std::sync::Arc;

use super::chain::{Consumer, Run};
use super::stream::Call;
use super::{DStream, Data, StoredData};
use crate::Result;
use crate::engine::{Emit, Encoding, Inlet, Outbox, Output, Sink, WindowStage};
use crate::error::guard;
use crate::format::{Encoded, EncodedLayout, Form, Mode, Outlet, TypedRows, encode_values};
use crate::state::{Account, Label, Order};
use crate::time::{Time, Window};
use crate::window::{Layout, RowStore};

/// Encodes records, given how many of their run came before them.
type Encode<T> = dyn Fn(&[T], usize) -> Result<Output> + Send + Sync;

impl<T: Data> DStream<T> {
    /// Prints each batch's time and its first ten records, as Spark does.
    ///
    /// ```
    /// use panewise::testing::TestDriver;
    /// use panewise::{Feed, seconds};
    ///
    /// let mut driver = TestDriver::new(seconds(2));
    /// let lines = driver.source(1);
    /// driver.start(|ssc| ssc.stream("lines", Feed::text(lines.clone())).print())?;
    /// lines.send(0, ["hello"]);
    /// driver.advance(seconds(2))?;
    /// let rule = "-".repeat(43);
    /// assert_eq!(driver.take_printed(), format!("{rule}\nTime: 2000 ms\n{rule}\n\"hello\"\n\n"));
    /// # Ok::<(), panewise::Error>(())
    /// ```
    #[track_caller]
    pub fn print(&self)
    where
        T: Debug,
    {
        self.print_first(10);
    }

    /// Prints each batch's time and its first `rows` records.
    ///
    /// ```
    /// # use panewise::{Feed, seconds, testing::TestDriver};
    /// let mut driver = TestDriver::new(seconds(2));
    /// let numbers = driver.source(1);
    /// driver.start(|ssc| ssc.stream("numbers", Feed::<u8>::json(numbers.clone())).print_first(2))?;
    /// numbers.send_json(0, [7, 8, 9]);
    /// driver.advance(seconds(2))?;
    /// assert!(driver.take_printed().ends_with("-\n7\n8\n...\n\n"));
    /// # Ok::<(), panewise::Error>(())
    /// ```
    #[track_caller]
    pub fn print_first(&self, rows: usize)
    where
        T: Debug,
    {
        let encode = move |records: &[T], before: usize| {
            let mut lines = Output::default();
            let mut shown = records.iter().take(rows.saturating_sub(before));
            shown
                .try_for_each(|record| lines.push(None, Some(format!("{record:?}").as_bytes())))
                .map(|()| lines)
        };
        let name = self.builder.lock().free_name("print");
        self.end(
            Call::here("print"),
            &name,
            None,
            (Form::Display(rows), Mode::Append),
            Arc::new(encode),
        );
    }

    /// Writes each record to `sink` exactly once. Its position is stored under `name`.
    ///
    /// ```
    /// use panewise::testing::{TestDriver, TestSink};
    /// use panewise::{Feed, seconds};
    ///
    /// let mut driver = TestDriver::new(seconds(1));
    /// let (lines, sink) = (driver.source(1), TestSink::new());
    /// driver.start(|ssc| ssc.stream("lines", Feed::text(lines.clone())).sink("copy", sink.clone()))?;
    /// lines.send(0, ["a", "b"]);
    /// driver.advance(seconds(1))?;
    /// assert_eq!(sink.rows(), ["a", "b"]);
    /// # Ok::<(), panewise::Error>(())
    /// ```
    #[track_caller]
    pub fn sink(&self, name: &str, mut sink: impl Sink)
    where
        T: StoredData,
    {
        let (call, encoding) = (Call::here("sink"), sink.encoding());
        let (mode, encode): (_, Arc<Encode<T>>) = match sink.row_shape() {
            None => (
                Mode::Append,
                Arc::new(move |records, _| encode_values(records, &[], encoding)),
            ),
            Some(shape) => match TypedRows::new::<T>(shape) {
                Ok(rows) => (shape.mode, Arc::new(move |records, _| rows.encode(records))),
                Err(cause) => {
                    let hint = "check the sink's `columns` and `key` against the stream's type";
                    return self.builder.lock().complain(call, cause, hint);
                }
            },
        };
        let form = (Form::Stored(encoding), mode);
        self.end(call, name, Some(Box::new(sink)), form, encode);
    }

    /// Like [`DStream::sink`], with a `key` for each record, by which `mode` can replace and delete.
    ///
    /// ```
    /// use panewise::testing::{TestDriver, TestSink};
    /// use panewise::{Feed, Mode, seconds};
    ///
    /// let mut driver = TestDriver::new(seconds(1));
    /// let (words, sink) = (driver.source(1), TestSink::new());
    /// driver.start(|ssc| {
    ///     let counts = ssc.stream("words", Feed::text(words.clone())).count_by_value();
    ///     counts.keyed_sink("counts", sink.clone(), Mode::Mirror, |(word, _)| word.clone());
    /// })?;
    /// words.send(0, ["a", "a"]);
    /// driver.advance(seconds(2))?;
    /// let key = Some("a".to_owned());
    /// assert_eq!(sink.messages(), [(key.clone(), Some(r#"["a",2]"#.to_owned())), (key, None)]);
    /// # Ok::<(), panewise::Error>(())
    /// ```
    #[track_caller]
    pub fn keyed_sink<K: AsRef<[u8]>>(
        &self,
        name: &str,
        sink: impl Sink,
        mode: Mode,
        key: impl Fn(&T) -> K + Send + Sync + 'static,
    ) where
        T: StoredData,
    {
        let (call, encoding) = (Call::here("keyed_sink"), sink.encoding());
        if encoding == Encoding::JsonRow {
            let cause = format!("{} has columns for its key", sink.destination());
            let hint = "name them with the sink's own `key`, and use `sink`";
            self.builder.lock().complain(call, cause, hint);
        } else if !sink.has_keys() || encoding == Encoding::Arrow {
            self.builder.lock().complain(
                call,
                format!("{} has no keys", sink.destination()),
                "use `sink`",
            );
        }
        let encode = move |records: &[T], _| {
            let keys: Vec<_> = records
                .iter()
                .map(|record| Some(key(record).as_ref().to_vec()))
                .collect();
            encode_values(records, &keys, encoding)
        };
        self.end(
            call,
            name,
            Some(Box::new(sink)),
            (Form::Stored(encoding), mode),
            Arc::new(encode),
        );
    }

    /// Records are encoded where they are, side by side, and one instance gathers each batch.
    fn end(
        &self,
        call: Call,
        name: &str,
        store: Option<Box<dyn Sink>>,
        (form, mode): (Form, Mode),
        encode: Arc<Encode<T>>,
    ) {
        let mut builder = self.builder.lock();
        builder.claim_name(call, name);
        let sink = builder.graph.add_sink(name, store);
        let outlet = Outlet::new(sink, name, form, mode);
        let mut stage = WindowStage {
            name: format!("{name}.rows"),
            parallelism: Some(1),
            ..self.stage(Window::each_batch(self.slide), Arc::new(EncodedLayout))
        };
        stage
            .definition
            .insert("format".to_owned(), form.describe().to_owned());
        let inlet = stage.add(&mut builder.graph, move |seat| {
            (
                RowStore::new(seat.account()),
                EmitRows {
                    outlet: outlet.clone(),
                    stage: seat.stage,
                    account: seat.account(),
                },
            )
        });
        builder.graph.writers.insert(sink, inlet.stage);
        let label = call.label();
        self.readers.add(move || Encoder {
            label: label.clone(),
            encode: encode.clone(),
            inlet: inlet.clone(),
            parts: Vec::new(),
            bytes: 0,
        });
    }
}

struct Encoder<T> {
    label: Arc<str>,
    encode: Arc<Encode<T>>,
    inlet: Inlet<EncodedLayout>,
    parts: Vec<(Time, Order, Encoded)>,
    bytes: usize,
}

impl<T> Consumer<T> for Encoder<T> {
    fn push(&mut self, records: &mut Vec<T>, run: Run, _: &mut Outbox) -> Result<()> {
        let pane = self
            .inlet
            .pane(run.stamp)
            .expect("a batch by itself takes every record");
        if self
            .parts
            .last()
            .is_none_or(|(_, order, _)| *order != run.order)
        {
            self.parts.push((pane, run.order, Encoded::default()));
        }
        let (.., part) = self.parts.last_mut().expect("one was just added");
        let messages = guard(&self.label, || (self.encode)(records, part.rows))?;
        self.bytes += messages.0.len();
        part.messages.0.extend(messages.0);
        part.rows += records.len();
        records.clear();
        Ok(())
    }

    fn held_bytes(&self) -> usize {
        self.bytes
    }

    fn flush(&mut self, out: &mut Outbox) -> Result<()> {
        self.bytes = 0;
        self.parts
            .drain(..)
            .try_for_each(|(pane, order, part)| self.inlet.send(pane, order, part, out))
    }
}

struct EmitRows {
    outlet: Outlet,
    stage: usize,
    account: Account,
}

impl Emit<RowStore<EncodedLayout>> for EmitRows {
    fn fire(
        &mut self,
        store: &mut RowStore<EncodedLayout>,
        end: Time,
        out: &mut Outbox,
    ) -> Result<()> {
        let weigh = |part: &Encoded| EncodedLayout.weight(part);
        let parts = self.account.gather(store.take_parts(), weigh)?;
        self.outlet.write(end, EncodedLayout.merge(parts)?, out)
    }

    fn finish_step(&mut self, out: &mut Outbox) -> Result<()> {
        self.outlet.save(self.stage, out)
    }

    fn restore(&mut self, label: &Label, bytes: &[u8]) -> Result<()> {
        self.outlet.restore(label, bytes)
    }
}
