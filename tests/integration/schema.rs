//! `panewise schema` has the keys and the choices that the loader has, which its hints list.

use std::collections::BTreeSet;

use crate::harness::*;
use crate::many_streams::Failures;

/// Near to no key or choice, so that the hint lists them all.
const STRAY: &str = "zzzzzzzzzzzz";

type Names = BTreeSet<String>;

/// What `validate` prints of a job that has just `keys`, in the table at the dotted `path`.
fn validate(path: &str, keys: &Value) -> Vec<String> {
    let wrap = |inner, name: &str| match name {
        "tests" => json!({name: [inner]}),
        _ => json!({name: inner}),
    };
    let job = path
        .rsplit('.')
        .filter(|name| !name.is_empty())
        .fold(keys.clone(), wrap);
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, toml::to_string(&job).unwrap()).unwrap();
    let run = Process::spawn(panewise().arg("validate").arg(file.path())).finish();
    run.expect_exit(2).stderr.clone()
}

/// The names between `quote`s in the hint about [`STRAY`].
#[track_caller]
fn hinted(report: &[String], quote: char) -> Names {
    let at = report.iter().position(|line| line.contains(STRAY));
    let hint = &report[at.unwrap_or_else(|| panic!("a stray word passed: {report:#?}")) + 1];
    hint.split(quote)
        .skip(1)
        .step_by(2)
        .map(str::to_owned)
        .collect()
}

fn strings(list: &Value) -> Names {
    let items = list.as_array().into_iter().flatten();
    items
        .map(|item| item.as_str().unwrap().to_owned())
        .collect()
}

struct Walk {
    schema: Value,
    failures: Failures,
}

impl Walk {
    fn resolve(&self, node: &Value) -> Value {
        let target = node["$ref"]
            .as_str()
            .map(|to| self.schema.pointer(&to[1..]).unwrap());
        target.unwrap_or(node).clone()
    }

    /// Checks what `node` says of the value at `path`.
    fn visit(&mut self, path: &str, node: &Value) {
        if let Some(kinds) = node["oneOf"].as_array() {
            let types = kinds
                .iter()
                .map(|kind| kind["properties"]["type"]["const"].clone());
            let known = hinted(&validate(path, &json!({"type": STRAY})), '"');
            self.failures
                .check(path, || assert_eq!(strings(&types.collect()), known));
            kinds.iter().for_each(|kind| self.table(path, kind));
        } else if node["properties"].is_object() {
            self.table(path, node);
        } else if node["additionalProperties"].is_object() {
            self.visit(&format!("{path}.any"), &node["additionalProperties"]);
        } else if node["items"].is_object() {
            self.visit(path, &node["items"]);
        }
    }

    fn table(&mut self, path: &str, node: &Value) {
        let properties = node["properties"].as_object().unwrap();
        let kind = properties.get("type").map(|kind| kind["const"].clone());
        let subject = format!("[{path}] {kind:?}");
        let with = |key: &str, value: Value, format: Option<&String>| {
            let mut keys = json!({key: value});
            kind.iter().for_each(|kind| keys["type"] = kind.clone());
            format
                .iter()
                .for_each(|format| keys["format"] = json!(format));
            keys
        };

        // Which keys are read depends on the format. Avro has most.
        let avro = "avro".to_owned();
        let formats = strings(&node["properties"]["format"]["enum"]);
        let formats = formats
            .iter()
            .map(Some)
            .chain(formats.is_empty().then_some(None));
        let mut known: Names = formats
            .flat_map(|format| hinted(&validate(path, &with(STRAY, json!(1), format)), '`'))
            .collect();
        // Some keys are known only to be refused by name.
        known.retain(|key| {
            let is_refusal = |line: &String| {
                line.contains("not supported yet") || line.contains("holds its own schema")
            };
            properties.contains_key(key)
                || !validate(path, &with(key, json!("x"), Some(&avro)))
                    .iter()
                    .any(is_refusal)
        });
        self.failures.check(&subject, || {
            assert_eq!(properties.keys().cloned().collect::<Names>(), known)
        });

        for (key, property) in properties {
            let property = self.resolve(property);
            if property["enum"].is_array() {
                let known = hinted(&validate(path, &with(key, json!(STRAY), None)), '"');
                self.failures.check(&format!("{subject} {key}"), || {
                    assert_eq!(strings(&property["enum"]), known)
                });
            } else if path.is_empty() {
                self.visit(key, &property);
            } else if let Some(inner) = property["properties"].as_object() {
                let known = hinted(
                    &validate(path, &with(key, json!({STRAY: 1}), Some(&avro))),
                    '`',
                );
                self.failures.check(&format!("{subject} {key}"), || {
                    assert_eq!(inner.keys().cloned().collect::<Names>(), known)
                });
            }
        }
    }
}

#[test]
fn the_schema_has_the_keys_and_choices_that_the_loader_accepts() {
    let printed = Process::spawn(panewise().arg("schema"))
        .finish()
        .expect_exit(0);
    let schema: Value = serde_json::from_str(&printed.stdout.join("\n")).unwrap();
    let mut walk = Walk {
        schema: schema.clone(),
        failures: Failures::default(),
    };
    walk.visit("", &schema);
    walk.failures.assert_none();
}
