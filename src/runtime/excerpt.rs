//! The part of a value that a mistake is in, marked for a person.

use std::ops::Range;

/// How many characters are shown on each side of the place.
const CONTEXT: usize = 60;

/// The line of `value` in which `span` starts, and a line of carets under that.
///
/// `file` is the text that holds the value, and the line of its key. It gives the excerpt its number.
pub(super) fn excerpt(value: &str, span: Range<usize>, file: Option<(&str, usize)>) -> String {
    let start = value[..span.start].rfind('\n').map_or(0, |end| end + 1);
    let line = value[start..].lines().next().unwrap_or_default();
    let number = file.map(|(text, key)| {
        // A value in triple quotes may start on the key's line, or on the next.
        let first = key + value[..start].matches('\n').count();
        let mut near = text.lines().zip(1..).skip(first - 1).take(2);
        let is_it = |written: &str| written.trim() == line.trim();
        let found = near.clone().find(|(written, _)| is_it(written));
        let found = found.or_else(|| near.find(|(written, _)| written.contains(line.trim())));
        found.map_or(key, |(_, number)| number).to_string()
    });

    let (before, rest) = line.split_at((span.start - start).min(line.len()));
    let skipped = before.chars().count().saturating_sub(CONTEXT);
    let before: String = (skipped > 0)
        .then_some('…')
        .into_iter()
        .chain(before.chars().skip(skipped))
        .collect();
    let marked = rest[..span.len().min(rest.len())]
        .chars()
        .count()
        .clamp(1, CONTEXT);
    let is_cut = rest.chars().count() > CONTEXT;
    let shown = before
        .chars()
        .chain(rest.chars().take(CONTEXT))
        .chain(is_cut.then_some('…'));
    let shown: String = shown
        .map(|char| if char.is_control() { ' ' } else { char })
        .collect();
    let (gap, carets) = (" ".repeat(before.chars().count()), "^".repeat(marked));
    format!(
        "{:>6} | {shown}\n{:>6} | {gap}{carets}",
        number.unwrap_or_default(),
        ""
    )
}
