//! Settings layered from a file, the environment and `--set`, read so that every mistake is
//! reported at once, with its line.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use config::{Config, Environment, FileFormat};
use encoding_rs_io::DecodeReaderBytesBuilder;
use regex::Regex;
use serde_json::{Map, Value};
use toml::de::{DeTable, DeValue};

use crate::error::Problem;
use crate::{Error, Result};

const ENV_PREFIX: &str = "PANEWISE_";
/// The largest job file.
const MAX_BYTES: u64 = 16 << 20;

/// A tree of keys, and the mistakes found in it so far.
pub(crate) struct Document {
    file: Option<PathBuf>,
    #[cfg(feature = "sql")]
    text: String,
    tree: Map<String, Value>,
    /// By dotted path.
    lines: BTreeMap<String, usize>,
    /// The variable or the flag that set a path.
    overrides: BTreeMap<String, String>,
    problems: RefCell<Vec<Problem>>,
    /// Variables that have the prefix but name no setting.
    ignored: RefCell<Vec<String>>,
}

impl Document {
    /// `sets` are pairs of a dotted key and a value. They win over `PANEWISE_*`, which wins over the file.
    pub fn load(file: Option<&Path>, sets: &[(String, String)]) -> Result<Self> {
        let unreadable = |error: std::io::Error| {
            refusal(
                file,
                None,
                error.to_string(),
                "give the path of a job file in UTF-8",
            )
        };
        Self::parse(
            file,
            &file
                .map(read_text)
                .transpose()
                .map_err(unreadable)?
                .unwrap_or_default(),
            sets,
        )
    }

    /// Like [`Document::load`], with the `text` of the file at hand.
    pub fn parse(file: Option<&Path>, text: &str, sets: &[(String, String)]) -> Result<Self> {
        let fail = |line, cause: String, hint: &str| refusal(file, line, cause, hint);
        let line_ends: Vec<_> = memchr::memchr_iter(b'\n', text.as_bytes()).collect();
        let line_at = |offset: usize| line_ends.partition_point(|end| *end < offset) + 1;
        // The parser's full message quotes the line, which may hold a password.
        let table = DeTable::parse(text).map_err(|error| {
            let line = error.span().map(|span| line_at(span.start));
            fail(
                line,
                format!("this is not valid TOML: {}", error.message()),
                "text needs quotes, as in key = \"value\"",
            )
        })?;
        let mut lines = BTreeMap::new();
        find_lines(
            &DeValue::Table(table.into_inner()),
            "",
            &line_at,
            &mut lines,
        );

        let variables = std::env::vars_os().filter_map(|(name, value)| {
            Some((name.into_string().ok()?, value.into_string().ok()?))
        });
        let variables: config::Map<_, _> = variables
            .filter(|(name, _)| name.starts_with(ENV_PREFIX))
            .collect();
        let path_of = |name: &String| {
            (
                name[ENV_PREFIX.len()..].to_lowercase().replace("__", "."),
                name.clone(),
            )
        };
        let mut overrides: BTreeMap<_, _> = variables.keys().map(path_of).collect();
        let environment = Environment::with_prefix("PANEWISE")
            .prefix_separator("_")
            .separator("__")
            .source(Some(variables));
        let mut layers = Config::builder()
            .add_source(config::File::from_str(text, FileFormat::Toml))
            .add_source(environment);
        for (key, value) in sets {
            overrides.insert(key.clone(), "--set".to_owned());
            layers = (layers.set_override(key, value.as_str())).map_err(|_| {
                fail(
                    None,
                    format!("--set cannot set `{key}`"),
                    "write a dotted key, as in --set streams.top.window=5m",
                )
            })?;
        }
        let tree = layers
            .build()
            .and_then(Config::try_deserialize)
            .map_err(|error| fail(None, error.to_string(), "correct that key"))?;
        Ok(Self {
            file: file.map(Path::to_owned),
            #[cfg(feature = "sql")]
            text: text.to_owned(),
            tree,
            lines,
            overrides,
            problems: RefCell::default(),
            ignored: RefCell::default(),
        })
    }

    pub fn root(&self) -> Section<'_> {
        Section {
            document: self,
            path: String::new(),
            table: &self.tree,
            known: RefCell::default(),
        }
    }

    /// Takes back mistakes that [`Document::finish`] gave, to report them with later ones.
    #[cfg(feature = "sql")]
    pub fn add_problems(&self, problems: Vec<Problem>) {
        self.problems.borrow_mut().extend(problems);
    }

    /// Fails with every mistake, in the order of the file. Gives the variables that were ignored.
    pub fn finish(&self) -> Result<Vec<String>> {
        let mut problems = self.problems.take();
        let mut seen = BTreeSet::new();
        problems.retain(|problem| seen.insert(problem.to_string()));
        problems.sort_by_key(|problem| problem.line);
        Error::check(problems).map(|()| self.ignored.take())
    }
}

fn refusal(file: Option<&Path>, line: Option<usize>, cause: String, hint: &str) -> Error {
    Error::Invalid(vec![Problem {
        file: file.map(Path::to_owned),
        line,
        ..Problem::new(cause, hint)
    }])
}

/// A job file, or a small file that one names.
pub(crate) fn read_text(path: &Path) -> std::io::Result<String> {
    use std::io::Read;
    let decoded = DecodeReaderBytesBuilder::new()
        .utf8_passthru(true)
        .strip_bom(true)
        .build(File::open(path)?);
    let text = std::io::read_to_string(decoded.take(MAX_BYTES + 1))?;
    if text.len() as u64 > MAX_BYTES {
        return Err(std::io::Error::other(
            "the file is over the limit of 16 MiB",
        ));
    }
    Ok(text)
}

fn find_lines(
    value: &DeValue<'_>,
    path: &str,
    line_at: &dyn Fn(usize) -> usize,
    lines: &mut BTreeMap<String, usize>,
) {
    let mut visit = |path: String, start: usize, inner: &DeValue<'_>| {
        find_lines(inner, &path, line_at, lines);
        lines.insert(path, line_at(start));
    };
    match value {
        DeValue::Table(table) => {
            for (key, inner) in table {
                visit(join(path, key.get_ref()), key.span().start, inner.get_ref());
            }
        }
        DeValue::Array(items) => {
            for (index, item) in items.iter().enumerate() {
                visit(
                    format!("{path}[{index}]"),
                    item.span().start,
                    item.get_ref(),
                );
            }
        }
        _ => {}
    }
}

fn join(path: &str, key: &str) -> String {
    if path.is_empty() {
        key.to_owned()
    } else {
        format!("{path}.{key}")
    }
}

/// One table of a [`Document`]. Its readers note mistakes there, and give `None`.
pub(crate) struct Section<'a> {
    document: &'a Document,
    path: String,
    table: &'a Map<String, Value>,
    /// The keys that were asked for. Any other is a mistake.
    known: RefCell<Vec<&'static str>>,
}

impl<'a> Section<'a> {
    /// Where relative paths start.
    pub fn folder(&self) -> &'a Path {
        self.document
            .file
            .as_deref()
            .and_then(Path::parent)
            .unwrap_or(Path::new(""))
    }

    /// Notes a mistake at `key`, or at the table itself if that is empty or absent.
    pub fn complain(&self, key: &str, cause: impl Into<String>, hint: impl Into<String>) {
        let Document {
            file,
            lines,
            overrides,
            problems,
            ..
        } = self.document;
        let path = if key.is_empty() {
            self.path.clone()
        } else {
            join(&self.path, key)
        };
        let problem = Problem::new(cause, hint);
        problems.borrow_mut().push(match self.overridden_by(&path) {
            Some(origin) if overrides.contains_key(&path) || !lines.contains_key(&path) => {
                Problem {
                    key: Some(format!("{path} (from {origin})")),
                    ..problem
                }
            }
            _ => {
                let line = lines.get(&path).or(lines.get(&self.path)).copied();
                Problem {
                    file: file.clone(),
                    line,
                    key: (!path.is_empty()).then_some(path),
                    ..problem
                }
            }
        });
    }

    fn overridden_by(&self, path: &str) -> Option<&'a str> {
        let is_within = |set: &&String| {
            set.strip_prefix(path)
                .is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
        };
        self.document
            .overrides
            .iter()
            .find(|(set, _)| is_within(set))
            .map(|(_, origin)| origin.as_str())
    }

    fn value(&self, key: &'static str) -> Option<&'a Value> {
        self.known.borrow_mut().push(key);
        self.table.get(key)
    }

    /// The text of a plain value, with `${VAR}` expanded if `expands`.
    fn scalar(&self, key: &str, value: &Value, expands: bool) -> Option<String> {
        match value {
            Value::String(text) if expands => {
                let unset = |name| {
                    self.complain(
                        key,
                        format!("the environment variable {name} is not set"),
                        format!("set it, or give a default: ${{{name}:-value}}"),
                    )
                };
                expand(text).map_err(unset).ok()
            }
            Value::String(text) => Some(text.clone()),
            Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
            _ => {
                self.complain(
                    key,
                    "this must be a single value",
                    "remove the brackets or braces around it",
                );
                None
            }
        }
    }

    pub fn text(&self, key: &'static str) -> Option<String> {
        self.scalar(key, self.value(key)?, true)
    }

    /// An array, or one string with commas between the items.
    pub fn list(&self, key: &'static str) -> Option<Vec<String>> {
        match self.value(key)? {
            Value::Array(items) => items
                .iter()
                .map(|item| self.scalar(key, item, true))
                .collect(),
            value => Some(
                self.scalar(key, value, true)?
                    .split(',')
                    .map(|item| item.trim().to_owned())
                    .collect(),
            ),
        }
    }

    /// Reads a value with `parse`, whose error is the cause of a mistake.
    pub fn parse<T>(
        &self,
        key: &'static str,
        hint: &str,
        parse: impl FnOnce(&str) -> Result<T, String>,
    ) -> Option<T> {
        parse(&self.text(key)?)
            .map_err(|cause| self.complain(key, cause, hint))
            .ok()
    }

    /// One of `choices`, in any letter case.
    pub fn choice<T: Clone>(&self, key: &'static str, choices: &[(&str, T)]) -> Option<T> {
        let names: Vec<_> = choices
            .iter()
            .map(|(name, _)| format!("\"{name}\""))
            .collect();
        let text = self.text(key)?;
        let chosen = choices
            .iter()
            .find(|(name, _)| name.eq_ignore_ascii_case(text.trim()));
        if chosen.is_none() {
            let near = did_you_mean(&text, choices.iter().map(|(name, _)| *name));
            let hint = near.unwrap_or(format!("use {}", names.join(" or ")));
            self.complain(key, format!("\"{text}\" is not a known {key}"), hint);
        }
        chosen.map(|(_, value)| value.clone())
    }

    pub fn flag(&self, key: &'static str) -> Option<bool> {
        self.choice(key, &[("true", true), ("false", false)])
    }

    /// Reports the keys that nobody asked for.
    pub fn finish(&self) {
        let known = self.known.borrow();
        for key in self
            .table
            .keys()
            .filter(|key| !known.contains(&key.as_str()))
        {
            // Others may use the prefix too: Kubernetes sets PANEWISE_PORT beside a service of that name.
            let variable = self
                .overridden_by(&join(&self.path, key))
                .filter(|origin| origin.starts_with(ENV_PREFIX));
            if let Some(variable) = variable.filter(|_| self.path.is_empty()) {
                self.document.ignored.borrow_mut().push(variable.to_owned());
                continue;
            }
            let hint = suggest(key, "the keys here are", known.iter().copied());
            self.complain(key, format!("unknown key `{key}`"), hint);
        }
    }
}

/// Suggests the nearest of `choices`, if one is near.
pub(crate) fn did_you_mean<'a>(
    word: &str,
    choices: impl IntoIterator<Item = &'a str>,
) -> Option<String> {
    let distance =
        |choice: &&str| strsim::damerau_levenshtein(&word.to_lowercase(), &choice.to_lowercase());
    let nearest = choices
        .into_iter()
        .min_by_key(distance)
        .filter(|choice| distance(choice) <= 1 + word.len() / 4);
    nearest.map(|choice| format!("did you mean `{choice}`?"))
}

/// Suggests the nearest of `choices`, or else lists them after the words `all`.
pub(crate) fn suggest<'a>(
    word: &str,
    all: &str,
    choices: impl IntoIterator<Item = &'a str>,
) -> String {
    let mut seen = BTreeSet::new();
    let choices: Vec<_> = choices
        .into_iter()
        .filter(|choice| seen.insert(*choice))
        .collect();
    did_you_mean(word, choices.iter().copied())
        .unwrap_or_else(|| format!("{all} `{}`", choices.join("`, `")))
}

/// What job files need beyond plain settings.
#[cfg(feature = "sql")]
impl<'a> Section<'a> {
    pub fn has(&self, key: &'static str) -> bool {
        self.value(key).is_some()
    }

    /// Notes a mistake at `span` within `value`, which is that of `key`.
    pub fn complain_within(
        &self,
        key: &str,
        value: &str,
        span: std::ops::Range<usize>,
        cause: impl Into<String>,
        hint: impl Into<String>,
    ) {
        self.complain(key, cause, hint);
        if let Some(problem) = self.document.problems.borrow_mut().last_mut() {
            let file = problem.line.map(|line| (self.document.text.as_str(), line));
            problem.excerpt = Some(super::excerpt::excerpt(value, span, file));
        }
    }

    /// Complains if `key` is absent. `example` is a value for it.
    pub fn require(&self, key: &'static str, example: &str) -> &Self {
        if !self.has(key) {
            self.complain(
                key,
                format!("`{key}` is missing"),
                format!("add a line such as {key} = {example}"),
            );
        }
        self
    }

    /// SQL or a pattern, in which `$` means itself.
    pub fn verbatim(&self, key: &'static str) -> Option<String> {
        self.scalar(key, self.value(key)?, false)
    }

    pub fn section(&self, key: &'static str) -> Option<Section<'a>> {
        self.child(key, self.value(key)?)
    }

    fn child(&self, key: &str, value: &'a Value) -> Option<Section<'a>> {
        let path = join(&self.path, key);
        let Value::Object(table) = value else {
            self.complain(
                key,
                "this must be a table of keys",
                format!("write [{path}] on a line, with its keys below"),
            );
            return None;
        };
        Some(Section {
            document: self.document,
            path,
            table,
            known: RefCell::default(),
        })
    }

    /// The tables under `key`, by name.
    pub fn named_sections(&self, key: &'static str) -> Vec<(&'a str, Section<'a>)> {
        let Some(parent) = self.section(key) else {
            return Vec::new();
        };
        parent
            .table
            .iter()
            .filter_map(|(name, value)| Some((name.as_str(), parent.child(name, value)?)))
            .collect()
    }

    /// Every value below this table under its dotted key, whether the dots were quoted or not.
    pub fn flatten(&self) -> Vec<(String, String)> {
        let entries = |(key, value): (&String, &'a Value)| match value {
            Value::Object(_) => {
                let inner = self
                    .child(key, value)
                    .into_iter()
                    .flat_map(|child| child.flatten());
                inner.map(|(rest, text)| (join(key, &rest), text)).collect()
            }
            _ => Vec::from_iter(
                self.scalar(key, value, true)
                    .map(|text| (key.clone(), text)),
            ),
        };
        self.table.iter().flat_map(entries).collect()
    }

    /// The tables of the array `[[key]]`.
    pub fn sections(&self, key: &'static str) -> Vec<Section<'a>> {
        match self.value(key) {
            None => Vec::new(),
            Some(Value::Array(items)) => {
                let child = |(index, item)| self.child(&format!("{key}[{index}]"), item);
                items.iter().enumerate().filter_map(child).collect()
            }
            Some(_) => {
                let hint = format!("write [[{key}]], with two brackets, above each");
                self.complain(key, "this must be a list of tables", hint);
                Vec::new()
            }
        }
    }

    /// Every key and its value, as written.
    pub fn entries(&self) -> impl Iterator<Item = (&'a str, &'a Value)> + use<'a> {
        self.table.iter().map(|(key, value)| (key.as_str(), value))
    }

    /// Where the table starts in the file.
    pub fn line(&self) -> Option<usize> {
        self.document.lines.get(&self.path).copied()
    }

    /// Runs `read`, and forgets the mistakes that it finds.
    pub fn leniently<T>(&self, read: impl FnOnce() -> T) -> T {
        let earlier = self.document.problems.take();
        let result = read();
        self.document.problems.replace(earlier);
        result
    }
}

/// Replaces `${VAR}` and `${VAR:-default}`. Fails with the name of a variable that is not set.
fn expand(text: &str) -> Result<String, String> {
    static VARIABLE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\$\{(\w+)(?::-([^}]*))?\}").expect("the pattern is valid"));
    let mut unset = None;
    let expanded = VARIABLE.replace_all(text, |found: &regex::Captures<'_>| {
        let default = found.get(2).map(|default| default.as_str().to_owned());
        let value = std::env::var(&found[1])
            .ok()
            .filter(|value| !value.is_empty() || default.is_none());
        value
            .or(default)
            .unwrap_or_else(|| unset.insert(found[1].to_owned()).clone())
    });
    unset.map_or_else(|| Ok(expanded.into_owned()), Err)
}
