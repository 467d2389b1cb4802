//! Writes rows so that one which is refused harms no other.
//!
//! The server tries runs of rows in subtransactions, longer after a success and shorter after a
//! failure, until each bad row stands alone. So bad rows cost no round trips, however many.

use super::connection::{Connection, Fault, OF_A_ROW};
use super::names::{listed, literal};
use super::statements::Action;
use super::target::Target;

/// The rows of one call. Slicing an array costs its length, so it must stay short.
const ROWS_PER_CALL: usize = 2048;

pub(super) struct Refusal {
    /// Which of the rows it is.
    pub row: usize,
    /// Whether the value is no value of its column's type, and so cannot be in the table.
    pub is_bad_value: bool,
    pub reason: String,
}

/// Applies `action` to all that it can of `records`, which are constants of the stage's row type.
/// They travel as bytes, so that even one that is no valid text gets its own reason.
pub(super) fn sift(
    connection: &Connection,
    target: &Target,
    action: Action,
    records: impl Iterator<Item = String>,
    one_by_one: bool,
) -> Result<Vec<Refusal>, Fault> {
    connection.run(&function(target, action))?;
    let longest = if one_by_one { 1 } else { ROWS_PER_CALL as i32 };
    let (mut records, mut refusals) = (records.map(String::into_bytes), Vec::new());
    for first in (0..).step_by(ROWS_PER_CALL) {
        let call: Vec<_> = records.by_ref().take(ROWS_PER_CALL).collect();
        if call.is_empty() {
            break;
        }
        let sql = "SELECT * FROM pg_temp.panewise_sift($1, $2)";
        for row in connection.query(sql, &[&call, &longest])? {
            refusals.push(Refusal {
                row: first + row.get::<_, i32>(0) as usize,
                is_bad_value: row.get::<_, &str>(1).starts_with("22"),
                reason: row.get(2),
            });
        }
    }
    Ok(refusals)
}

fn function(target: &Target, action: Action) -> String {
    // OFFSET keeps the constant from being read once for each column.
    let source = format!(
        "(SELECT (parsed).* FROM (\
           SELECT convert_from(bytes, 'UTF8')::{} AS parsed \
           FROM unnest(run) bytes OFFSET 0) parsing)",
        action.stage()
    );
    let statements = action.statements(target, &source).join(";\n");
    let codes = listed(OF_A_ROW.map(str::to_owned), "|");
    let body = format!(
        "#variable_conflict use_column
        DECLARE
            done int := 0;
            length int := longest;
            run bytea[];
            detail text;
        BEGIN
            WHILE done < cardinality(records) LOOP
                run := records[done + 1:done + length];
                BEGIN
                    {statements};
                    done := done + length;
                    length := least(length * 2, longest);
                EXCEPTION WHEN OTHERS OR ASSERT_FAILURE THEN
                    IF SQLSTATE !~ '^({codes})' THEN
                        RAISE;
                    END IF;
                    IF length = 1 THEN
                        GET STACKED DIAGNOSTICS detail = PG_EXCEPTION_DETAIL;
                        refused := done;
                        code := SQLSTATE;
                        reason := concat_ws(': ', SQLERRM, nullif(detail, ''));
                        RETURN NEXT;
                        done := done + 1;
                    END IF;
                    length := greatest(length / 4, 1);
                END;
            END LOOP;
        END"
    );
    format!(
        "CREATE OR REPLACE FUNCTION pg_temp.panewise_sift(records bytea[], longest int) \
         RETURNS TABLE (refused int, code text, reason text) LANGUAGE plpgsql \
         SET plan_cache_mode = force_generic_plan AS {}",
        literal(&body)
    )
}
