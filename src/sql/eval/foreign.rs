//! The parts of a plan that DataFusion runs: planned once, over inputs that are filled for each run.

use std::sync::{Arc, LazyLock};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::catalog::streaming::StreamingTable;
use datafusion::common::Result;
use datafusion::datasource::provider_as_source;
use datafusion::execution::{SendableRecordBatchStream, SessionState, TaskContext};
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::execution_plan::reset_plan_states;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;
use futures::TryStreamExt;
use parking_lot::Mutex;
use tokio::runtime::{Builder, Runtime};

use super::steps::{batch_of, concat, loose};

/// One input of a [`Foreign`] plan. It reports no statistics, so planning assumes nothing of it.
#[derive(Debug)]
pub(in crate::sql) struct Slot {
    schema: SchemaRef,
    rows: Mutex<Option<RecordBatch>>,
}

impl Slot {
    /// A slot, and the plan that reads it.
    pub fn new(name: &str, schema: SchemaRef) -> Result<(Arc<Self>, LogicalPlanBuilder)> {
        let slot = Arc::new(Self {
            schema: schema.clone(),
            rows: Mutex::new(None),
        });
        let table = StreamingTable::try_new(schema, vec![slot.clone()])?;
        Ok((
            slot,
            LogicalPlanBuilder::scan(name, provider_as_source(Arc::new(table)), None)?,
        ))
    }
}

impl PartitionStream for Slot {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let rows = self.rows.lock().clone().filter(|rows| rows.num_rows() > 0);
        Box::pin(RecordBatchStreamAdapter::new(
            self.schema.clone(),
            futures::stream::iter(rows.map(Ok)),
        ))
    }
}

pub(in crate::sql) struct Foreign {
    state: SessionState,
    context: Arc<TaskContext>,
    logical: LogicalPlan,
    /// `None` for a recursive query, whose state cannot be reset.
    physical: Option<Arc<dyn ExecutionPlan>>,
    /// Locked for a whole run.
    slots: Mutex<Vec<Arc<Slot>>>,
    pub schema: SchemaRef,
}

/// Runs `work` on this thread. The few operators that spawn tasks get another, as this one blocks.
fn wait<T>(work: impl Future<Output = T>) -> T {
    static TASKS: LazyLock<Runtime> = LazyLock::new(|| {
        Builder::new_multi_thread()
            .worker_threads(1)
            .build()
            .expect("a thread can be started")
    });
    let _tasks = TASKS.enter();
    futures::executor::block_on(tokio::task::unconstrained(work))
}

impl Foreign {
    pub fn new(
        state: &SessionState,
        logical: LogicalPlan,
        slots: Vec<Arc<Slot>>,
        is_recursive: bool,
    ) -> Result<Self> {
        let physical = wait(state.create_physical_plan(&logical))?;
        Ok(Self {
            state: state.clone(),
            context: state.task_ctx(),
            schema: loose(logical.schema()),
            logical,
            physical: (!is_recursive).then_some(physical),
            slots: Mutex::new(slots),
        })
    }

    pub fn run(&self, inputs: Vec<RecordBatch>) -> Result<RecordBatch> {
        let slots = self.slots.lock();
        for (slot, rows) in slots.iter().zip(inputs) {
            *slot.rows.lock() = Some(batch_of(
                &slot.schema,
                rows.columns().to_vec(),
                rows.num_rows(),
            )?);
        }
        let parts: Result<_> = wait(async {
            let plan = match &self.physical {
                Some(plan) => reset_plan_states(plan.clone())?,
                None => self.state.create_physical_plan(&self.logical).await?,
            };
            datafusion::physical_plan::execute_stream(plan, self.context.clone())?
                .try_collect::<Vec<_>>()
                .await
        });
        slots.iter().for_each(|slot| *slot.rows.lock() = None);
        concat(&self.schema, parts?.iter())
    }
}
