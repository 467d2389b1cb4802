//! Runs `job.sql` in an embedded LaminarDB, until it is killed.

use std::env::var;
use std::error::Error;
use std::time::Duration;

use laminar_db::{DeliveryGuarantee, LaminarConfig, LaminarDB};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Its limits on memory end a job that reaches them, so they are set out of the way.
const MEMORY_LIMIT: usize = 4 << 30;

async fn run() -> Result<(), Box<dyn Error>> {
    let mut checkpoint = LaminarConfig::default().checkpoint.unwrap_or_default();
    checkpoint.interval_ms = Some(var("CHECKPOINT_MS")?.parse()?);
    checkpoint.max_node_data_bytes = Some(MEMORY_LIMIT as u64);
    let builder = LaminarDB::builder()
        .storage_dir("checkpoints")
        .checkpoint(checkpoint)
        // It computes on one thread, and each key group would be a batch of its own for the sink.
        .key_groups(1_u16.try_into()?)
        .pipeline_max_input_buf_batches(0)
        .datafusion_memory_limit_bytes(MEMORY_LIMIT)
        .pipeline_max_managed_state_bytes(MEMORY_LIMIT);
    let builder = if var("JOB")? == "latency" {
        builder
            .delivery_guarantee(DeliveryGuarantee::ExactlyOnce)
            .pipeline_batch_window(Duration::from_millis(1))
    } else {
        builder.delivery_guarantee(DeliveryGuarantee::AtLeastOnce)
    };

    let database = builder.build().await?;
    for statement in std::fs::read_to_string("job.sql")?.split_terminator(";\n") {
        let lines = statement.lines().filter(|line| !line.starts_with("--"));
        database
            .execute(lines.collect::<Vec<_>>().join("\n").trim())
            .await?;
    }
    database.start().await?;
    loop {
        if let Some(fault) = database.last_fault() {
            return Err(fault.into());
        }
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}

#[tokio::main]
async fn main() {
    if let Err(error) = run().await {
        eprintln!("Error: {error}");
        std::process::exit(1);
    }
}
