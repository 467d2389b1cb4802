//! The last step of each sink, in a table beside the one that it writes to.

use super::connection::{Connection, Fault};
use crate::Result;
use crate::connectors::store::moved_from;
use crate::engine::{Commit, SinkOpening};
use crate::format::quoted_name;

const TABLE: &str = "_panewise_steps";

/// One sink's row.
pub(super) struct StepIds {
    table: String,
    job: String,
    sink: String,
    life: String,
}

impl StepIds {
    /// Creates the table if it is missing from `schema`.
    pub fn open(connection: &Connection, schema: &str, opening: &SinkOpening) -> Result<Self> {
        let table = format!("{}.{TABLE}", quoted_name(schema));
        // IF NOT EXISTS would need the right to create it even when it is there.
        let missing = connection.query("SELECT WHERE to_regclass($1) IS NULL", &[&table])?;
        if !missing.is_empty() {
            let create = format!(
                "CREATE TABLE {table} (job text, sink text, life text, step bigint NOT NULL, \
                 PRIMARY KEY (job, sink, life))"
            );
            connection.run(&create).map_err(|fault| {
                crate::Error::from(fault).within(format!("the sink needs `{create}`"))
            })?;
        }
        Ok(Self {
            table,
            job: opening.job.clone(),
            sink: opening.name.clone(),
            life: format!("{:016x}", opening.life),
        })
    }

    /// Ends the session whose open transaction has the row. A frozen process would keep that for
    /// ever, as the server sets no limit on a `COPY` that waits for more rows.
    pub fn evict_earlier_owner(&self, connection: &Connection) {
        let sql = format!(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity, {} AS ids \
             WHERE backend_xid = ids.xmax AND job = $1 AND sink = $2 AND life = $3",
            self.table
        );
        // One of another role cannot be ended. Reading then waits for it, and says so.
        connection
            .query(&sql, &[&self.job, &self.sink, &self.life])
            .ok();
    }

    /// This writes the row, and so waits for any commit of an earlier run that is still under way.
    pub fn read(&self, connection: &Connection) -> Result<u64> {
        let sql = format!(
            "INSERT INTO {} AS ids (job, sink, life, step) VALUES ($1, $2, $3, 0) \
             ON CONFLICT (job, sink, life) DO UPDATE SET step = ids.step RETURNING step",
            self.table
        );
        let rows = connection.query(&sql, &[&self.job, &self.sink, &self.life])?;
        Ok(rows[0].get::<_, i64>(0) as u64)
    }

    /// Moves the id on from the one last seen, and locks it until the transaction ends.
    pub fn advance(&self, connection: &Connection, commit: &Commit<'_>) -> Result<(), Fault> {
        let sql = format!(
            "UPDATE {} SET step = $5 \
             WHERE job = $1 AND sink = $2 AND life = $3 AND step = $4 RETURNING step",
            self.table
        );
        let (previous, next) = (commit.previous as i64, commit.id.sequence as i64);
        let moved =
            connection.query(&sql, &[&self.job, &self.sink, &self.life, &previous, &next])?;
        if moved.is_empty() {
            return Err(moved_from(commit.previous).into());
        }
        Ok(())
    }
}
