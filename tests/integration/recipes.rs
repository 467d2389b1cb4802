//! Runs the recipes in `docs/recipes.md`.

use crate::harness::*;
use crate::many_streams::*;

/// Each fenced block's label and content.
pub fn blocks(markdown: &str) -> impl Iterator<Item = (&str, &str)> {
    let fenced = markdown.split("```").skip(1).step_by(2);
    fenced.map(|block| block.split_once('\n').unwrap())
}

fn keys(markdown: &str) -> String {
    let toml = blocks(markdown).filter(|(label, _)| *label == "toml");
    toml.map(|(_, keys)| keys).collect()
}

#[test]
fn every_recipe_gives_the_result_shown() {
    let page = read_from_repository("docs/recipes.md");
    let (introduction, recipes) = page.split_once("\n## ").unwrap();
    let mut failures = Failures::default();
    for recipe in recipes.split("\n## ") {
        failures.check(recipe.lines().next().unwrap(), || {
            let job = job_from_toml(&(keys(recipe) + &keys(introduction)));
            let mut shown = Vec::new();
            for (label, content) in blocks(recipe) {
                match label.split_once(' ') {
                    Some((_, "result")) => shown.extend(content.lines()),
                    Some((_, file)) => drop(job.write(file, content)),
                    None => {}
                }
            }
            let parse = |line: &&str| serde_json::from_str(line).unwrap();
            let shown: Vec<Value> = shown.iter().map(parse).collect();
            assert!(!shown.is_empty(), "{} shows no result", job.text());
            assert_same_rows(&job.run(&[]).expect_exit(0).rows(), &shown);
        });
    }
    failures.assert_none();
}
