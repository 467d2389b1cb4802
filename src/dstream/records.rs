//! Operators that take each record by itself.

use std::sync::Arc;

use super::chain::{Consumer, Fanout, Run, SLICE};
use super::stream::Call;
use super::{DStream, Data};
use crate::Result;
use crate::engine::Outbox;
use crate::error::guard;

impl<T: Data> DStream<T> {
    /// Replaces each record with what `f` makes of it.
    #[track_caller]
    pub fn map<U: Data>(&self, f: impl Fn(T) -> U + Send + Sync + 'static) -> DStream<U> {
        self.each(Call::here("map"), move |record| [f(record)])
    }

    /// Replaces each record with any number of others.
    #[track_caller]
    pub fn flat_map<I: IntoIterator<Item: Data>>(
        &self,
        f: impl Fn(T) -> I + Send + Sync + 'static,
    ) -> DStream<I::Item> {
        self.each(Call::here("flat_map"), f)
    }

    /// Keeps the records for which `keep` holds.
    #[track_caller]
    pub fn filter(&self, keep: impl Fn(&T) -> bool + Send + Sync + 'static) -> Self {
        self.each(Call::here("filter"), move |record| {
            keep(&record).then_some(record)
        })
    }

    fn each<I: IntoIterator<Item: Data>>(
        &self,
        call: Call,
        f: impl Fn(T) -> I + Send + Sync + 'static,
    ) -> DStream<I::Item> {
        let stream = self.beside();
        let (label, f, next) = (call.label(), Arc::new(f), stream.readers.clone());
        self.readers.add(move || Each {
            label: label.clone(),
            f: f.clone(),
            made: Vec::new(),
            next: next.consumer(),
        });
        stream
    }
}

struct Each<F, U> {
    label: Arc<str>,
    f: Arc<F>,
    made: Vec<U>,
    next: Fanout<U>,
}

impl<T, I, F> Consumer<T> for Each<F, I::Item>
where
    I: IntoIterator<Item: Data>,
    F: Fn(T) -> I + Send + Sync,
{
    fn push(&mut self, records: &mut Vec<T>, run: Run, out: &mut Outbox) -> Result<()> {
        guard(&self.label, || {
            for record in records.drain(..) {
                if self.made.len() >= SLICE {
                    self.next.push(&mut self.made, run, out)?;
                }
                self.made.extend((self.f)(record));
            }
            self.next.push(&mut self.made, run, out)
        })
    }

    fn held_bytes(&self) -> usize {
        self.next.held_bytes()
    }

    fn flush(&mut self, out: &mut Outbox) -> Result<()> {
        self.next.flush(out)
    }
}
