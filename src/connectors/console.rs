//! Results on standard output.

use std::io::{self, BufWriter, Write};

use crate::engine::Output;

/// Prints each message of `outputs` as a line.
pub(crate) fn print<'a>(outputs: impl Iterator<Item = &'a Output>) -> io::Result<()> {
    let mut stdout = BufWriter::with_capacity(64 << 10, io::stdout().lock());
    for message in outputs.flat_map(|output| Output::messages(&output.0)) {
        stdout.write_all(message.value.unwrap_or_default())?;
        stdout.write_all(b"\n")?;
    }
    stdout.flush()
}
