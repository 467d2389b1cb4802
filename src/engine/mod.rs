//! The graph of a job, and the synchronous pieces that run it.
//!
//! Nothing here knows of actors, Kafka or the wall clock. The runtime drives these pieces from
//! actors, and [`Machine`] drives the same ones from a single thread.

mod dead_letter;
mod gate;
mod graph;
mod lane;
mod limits;
mod machine;
mod operator;
mod outbox;
mod progress;
mod row_shape;
mod schedule;
mod shard;
mod sink;
mod source;
mod window_stage;
mod worker;

pub(crate) use dead_letter::DeadLetter;
pub(crate) use gate::Group;
pub(crate) use graph::{
    DEAD_LETTERS, Definition, Graph, Plan, SinkNode, SourceNode, StageNode, Upstream,
};
pub(crate) use lane::{Chunk, Lane};
pub(crate) use limits::{MAX_CHUNK_BYTES, MAX_RECORD_BYTES, refuse_oversized};
pub(crate) use machine::Machine;
pub(crate) use operator::{Decoded, Input, Instance, Intake, Operator, Parcel, Seat, StateFormat};
pub(crate) use outbox::{Outbox, Report};
pub(crate) use progress::{Progress, SourceProgress};
pub(crate) use row_shape::find_name;
pub use row_shape::{Mode, RowShape};
pub(crate) use schedule::{Schedule, Step};
pub(crate) use shard::{Inbox, Notice, SHUFFLE, Shard, Sharding, Share, serials_heard, target_of};
pub(crate) use sink::Output;
pub use sink::{Commit, Encoding, Message, Outcome, Sink, SinkOpening, StepId};
pub(crate) use source::Replica;
pub use source::{
    Header, Opening, Partition, Polled, Position, Record, Records, Source, Survey, Waker,
};
pub(crate) use window_stage::{Emit, Inlet, WindowStage};
pub(crate) use worker::Worker;
