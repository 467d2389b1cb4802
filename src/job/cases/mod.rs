//! `[[tests]]`: a job run over rows that its file gives, against the rows that it expects.

mod expectation;
mod inputs;
mod rows;
#[cfg(test)]
mod spilling;

use std::rc::Rc;

use self::expectation::Expectation;
use self::inputs::Inputs;
use super::Job;
use super::order::Planned;
use super::streams::Clock;
use crate::engine::{DEAD_LETTERS, Graph};
use crate::runtime::{Document, Section};
use crate::state::Memory;
use crate::testing::{Arrival, replay};
use crate::{Error, Result};

/// One of `[[tests]]`, while the job is planned for it.
pub(super) struct Case<'a> {
    pub inputs: Inputs<'a>,
    expect: Option<Rc<Section<'a>>>,
    expectations: Vec<Expectation>,
}

impl<'a> Case<'a> {
    /// Completes `graph`, once the job's streams are planned. The job's own sinks are not read.
    pub fn finish(
        &mut self,
        root: &Section<'_>,
        clock: &Clock,
        streams: &mut Planned<'a>,
        graph: &mut Graph,
    ) {
        self.inputs.finish(clock, &streams.broken);
        self.add_sinks(clock, streams, graph);
        root.has("sinks");
        root.has(DEAD_LETTERS);
    }
}

/// A job with a test's rows in place of its sources, and its expectations in place of its sinks.
pub(crate) struct Test {
    pub name: String,
    pub line: Option<usize>,
    job: Job,
    arrivals: Vec<Arrival>,
    /// One for each sink of `job`.
    expectations: Vec<Expectation>,
}

/// What came of a [`Test`].
pub(crate) struct Verdict {
    pub passed: bool,
    /// The differences, and any dead letters that the test says nothing of.
    pub lines: Vec<String>,
}

impl Test {
    /// Plans the job of `document` once for each of its tests. Fails with the mistakes of all.
    pub fn read_all(document: &Document, default_name: &str) -> Result<Vec<Self>> {
        let sections = document.root().sections("tests");
        let inputs: Vec<_> = sections.iter().map(|test| test.section("input")).collect();
        let plan = |index: usize| {
            let (test, input) = (&sections[index], &inputs[index]);
            let name = test
                .require("name", "\"counts each page\"")
                .verbatim("name");
            let expect = test.section("expect");
            if expect
                .as_ref()
                .is_none_or(|expect| expect.entries().next().is_none())
            {
                test.complain(
                    "",
                    "the test expects nothing",
                    "add a line such as expect.STREAM = [{ n = 1 }]",
                );
            }
            test.finish();
            let mut case = Case {
                inputs: Inputs::new(input.as_ref(), &inputs),
                expect: expect.map(Rc::new),
                expectations: Vec::new(),
            };
            Ok(Self {
                job: Job::plan(
                    document,
                    default_name,
                    super::Asking::Never,
                    Some(&mut case),
                )?,
                name: name.unwrap_or_default(),
                line: test.line(),
                arrivals: case.inputs.arrivals,
                expectations: case.expectations,
            })
        };
        let (mut tests, mut problems) = (Vec::new(), Vec::new());
        for planned in (0..sections.len()).map(plan) {
            match planned {
                Ok(test) => tests.push(test),
                Err(Error::Invalid(more)) => problems.extend(more),
                Err(failure) => return Err(failure),
            }
        }
        document.add_problems(problems);
        document.finish().map(|_| tests)
    }

    pub fn run(self) -> Result<Verdict> {
        let Job {
            graph, settings, ..
        } = self.job;
        let outputs = replay(graph, settings, Memory::unlimited(), self.arrivals)?;
        let mut verdict = Verdict {
            passed: true,
            lines: Vec::new(),
        };
        for (expectation, output) in self.expectations.iter().zip(&outputs) {
            expectation.judge(output, &mut verdict);
        }
        Ok(verdict)
    }
}
