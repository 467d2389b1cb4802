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
    let mut config = LaminarConfig {
        storage_dir: Some("checkpoints".into()),
        delivery_guarantee: DeliveryGuarantee::AtLeastOnce,
        datafusion_memory_limit_bytes: MEMORY_LIMIT,
        pipeline_max_managed_state_bytes: Some(MEMORY_LIMIT),
        ..LaminarConfig::default()
    };
    if var("JOB")? == "latency" {
        config.delivery_guarantee = DeliveryGuarantee::ExactlyOnce;
        config.pipeline_batch_window = Some(Duration::from_millis(1));
    }
    config.checkpoint.get_or_insert_default().interval_ms = Some(var("CHECKPOINT_MS")?.parse()?);

    let database = LaminarDB::open_with_config(config)?;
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
