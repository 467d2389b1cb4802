//! Runs a query over the rows that its ring keeps, which need not all fit in memory.

use std::cell::RefCell;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::common::Result as SqlResult;
use datafusion::error::DataFusionError;

use super::Stream;
use super::kept::{PortsLayout, in_pieces};
use super::results::{Rows, Sender};
use crate::engine::{Emit, Outbox, Seat};
use crate::sql::eval::steps::concat;
use crate::sql::eval::tree::Inputs;
use crate::state::Account;
use crate::time::Time;
use crate::window::RowStore;
use crate::{Error, Result};

pub(super) struct EmitKept {
    sender: Sender,
    /// By port.
    schemas: Vec<SchemaRef>,
    account: Account,
}

impl EmitKept {
    pub fn new(stream: &Arc<Stream>, seat: &Seat) -> Self {
        Self {
            sender: Sender::new(stream, seat),
            schemas: PortsLayout::new(&stream.split).schemas,
            account: seat.account(),
        }
    }
}

impl Emit<RowStore<PortsLayout>> for EmitKept {
    fn fire(
        &mut self,
        store: &mut RowStore<PortsLayout>,
        time: Time,
        out: &mut Outbox,
    ) -> Result<()> {
        let window = KeptWindow {
            store,
            schemas: &self.schemas,
            piece_bytes: self.account.memory.piece_bytes(),
            kept: RefCell::new((0, &mut self.account)),
        };
        let stream = &self.sender.stream;
        let result = stream.slide(time, out, |reject| stream.finish(&window, reject))?;
        self.account.unpin();
        // A slide costs the whole window, so the schedule must not put many in one step.
        let counted = out.bytes + store.weight();
        self.sender.send(time, Rows::whole(result), out)?;
        out.bytes = out.bytes.max(counted);
        Ok(())
    }
}

struct KeptWindow<'a> {
    store: &'a RowStore<PortsLayout>,
    schemas: &'a [SchemaRef],
    piece_bytes: usize,
    /// How much the query keeps, and where that is told.
    kept: RefCell<(usize, &'a mut Account)>,
}

/// Carries a failure of ours through DataFusion's results.
fn external(error: Error) -> DataFusionError {
    DataFusionError::External(Box::new(error))
}

impl Inputs for KeptWindow<'_> {
    fn read(
        &self,
        port: usize,
        each: &mut dyn FnMut(RecordBatch) -> SqlResult<()>,
    ) -> SqlResult<()> {
        for piece in in_pieces(self.store.parts(), self.piece_bytes) {
            let piece = piece.map_err(external)?;
            let own = piece.iter().filter(|(of, _)| *of == port);
            let rows = concat(&self.schemas[port], own.map(|(_, rows)| rows))?;
            drop(piece);
            each(rows)?;
        }
        Ok(())
    }

    fn keep(&self, bytes: usize) -> SqlResult<()> {
        let (kept, account) = &mut *self.kept.borrow_mut();
        *kept += bytes;
        account.pin_rows(*kept, *kept).map_err(external)
    }
}
