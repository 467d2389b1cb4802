//! `panewise test`.

use std::process::ExitCode;

use super::{JobFile, print};
use crate::job::{Test, Verdict};
use crate::{Error, Result};

pub(super) fn run(mut file: JobFile) -> Result<ExitCode> {
    // A test uses neither, so their variables need not be set.
    file.sets
        .extend(["checkpoint=false", "listen=false"].map(str::to_owned));
    let (path, tests) = (
        file.job.display(),
        Test::read_all(&file.document()?, &file.stem())?,
    );
    if tests.is_empty() {
        return Err(Error::invalid(
            format!("{path} has no tests"),
            "add a [[tests]] table with `name`, input.SOURCE = [ROWS] and expect.STREAM = [ROWS]",
        ));
    }
    let (total, mut failed) = (tests.len(), 0);
    for test in tests {
        let (name, line) = (test.name.clone(), test.line.unwrap_or(1));
        let Verdict { passed, lines } = test.run().unwrap_or_else(|error| Verdict {
            passed: false,
            lines: vec![error.to_string()],
        });
        failed += usize::from(!passed);
        let heading = if passed {
            format!("ok      {name}\n")
        } else {
            format!("FAILED  {name} ({path}:{line})\n")
        };
        print(
            lines
                .iter()
                .fold(heading, |text, line| text + "        " + line + "\n"),
        )?;
    }
    print(format!("\n{} passed, {failed} failed\n", total - failed))?;
    Ok(ExitCode::from(u8::from(failed > 0)))
}
