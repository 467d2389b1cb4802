//! Chooses what the ring holds, and how little of it each slide must read.

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{JoinType, NullEquality, Result};
use datafusion::logical_expr::{Aggregate, Expr, Join, LogicalPlan};

use super::stretch::{Stretch, is_window_constant, looks_elsewhere};
use super::tree::only_projects;
use super::{Comparison, Core, Explanation, Feed, Handover, Needs, Planner, Split, joins};
use crate::engine::Definition;
use crate::sql::eval::grouping::Output;
use crate::sql::functions::needs_window;

/// What the ring holds, before it is known how that is handed over.
struct Base<'a> {
    feeds: Vec<Feed>,
    core: Core,
    /// On the rows that the ring gives.
    stretch: Stretch<'a>,
    definition: Definition,
    holds: String,
    keeps_values: bool,
}

fn list(items: &[String]) -> String {
    items.join(", ")
}

/// A node's kind, as a reason names it.
fn name(node: &LogicalPlan) -> &'static str {
    match node {
        LogicalPlan::Aggregate(_) => "an aggregate",
        LogicalPlan::Window(_) => "a window function",
        LogicalPlan::Join(_) | LogicalPlan::AsOfJoin(_) => "a join or subquery",
        LogicalPlan::Sort(_) | LogicalPlan::Limit(_) => "ORDER BY or LIMIT",
        LogicalPlan::Union(_) => "a union",
        _ => "a part of the query",
    }
}

/// Whether `node` only puts rows or columns in order, or leaves columns out.
fn only_arranges(node: &LogicalPlan) -> bool {
    let is_column = |expr: &Expr| matches!(expr.clone().unalias(), Expr::Column(_));
    match node {
        LogicalPlan::Sort(sort) => sort.fetch.is_none(),
        LogicalPlan::Projection(projection) => projection.expr.iter().all(is_column),
        _ => only_projects(node),
    }
}

impl<'a> Planner<'a> {
    pub(super) fn split(&'a self, plan: &LogicalPlan, needs: Needs) -> Result<Split> {
        // Down from the result, for as long as rows of the window come one way only.
        let mut spine = vec![plan];
        let feeds = loop {
            let node = spine[spine.len() - 1];
            let feeds = self.feeds(node)?;
            let streaming: Vec<_> = node
                .inputs()
                .into_iter()
                .filter(|input| self.catalog.is_streaming(input))
                .collect();
            let is_opaque = matches!(node, LogicalPlan::RecursiveQuery(_))
                || node.expressions().iter().any(looks_elsewhere);
            match streaming[..] {
                [input] if feeds.is_none() && !is_opaque => spine.push(input),
                _ => break feeds,
            }
        };
        spine.reverse();
        // Only window times keep these projections out of the feed, as in `SELECT DISTINCT window_end(), …`.
        let projections = spine[1..]
            .iter()
            .take_while(|node| only_projects(node))
            .count();
        let (base, from_core) = match (feeds, &spine[..]) {
            (Some(mut feeds), _)
                if let Some(LogicalPlan::Aggregate(aggregate)) = spine.get(projections + 1) =>
            {
                for feed in &mut feeds {
                    spine[1..=projections]
                        .iter()
                        .try_for_each(|node| feed.push_before_the_window(node))?;
                }
                (self.groups(feeds, aggregate)?, &spine[projections + 1..])
            }
            (None, [LogicalPlan::Join(join), ..]) => (self.pairs(join)?, &spine[..]),
            (Some(_), _) => {
                let whole = spine
                    .iter()
                    .skip(1)
                    .find(|node| self.row_wise_input(node).is_none());
                (
                    Err(whole.map_or(String::new(), |node| {
                        format!("{} needs the rows themselves", name(node))
                    })),
                    &spine[..],
                )
            }
            (None, _) => (
                Err(format!(
                    "{} reads the window more than one way",
                    name(spine[0])
                )),
                &spine[..],
            ),
        };
        match base {
            Ok(base) => self.hand_over(base, plan, from_core, needs),
            Err(reason) => self.keep_rows(plan, reason, needs),
        }
    }

    fn groups(
        &'a self,
        feeds: Vec<Stretch<'a>>,
        aggregate: &Aggregate,
    ) -> Result<Result<Base<'a>, String>> {
        let plan = match self.group(&feeds[0], aggregate, false)? {
            Ok(plan)
                if plan.inputs.iter().any(|input| {
                    feeds[0]
                        .meaning(input)
                        .is_ok_and(|meaning| needs_window(&meaning))
                }) =>
            {
                return Ok(Err("a window time is inside the aggregate".to_owned()));
            }
            Ok(plan) => plan,
            Err(reason) => return Ok(Err(reason)),
        };
        let mut stretch = Stretch::over(self, &aggregate.schema);
        for ((meaning, expr), output) in stretch
            .meanings
            .iter_mut()
            .zip(&aggregate.group_expr)
            .zip(&plan.grouping.outputs)
        {
            if matches!(output, Output::OfWindow(_)) {
                *meaning = feeds[0].meaning(expr)?;
            }
        }
        let (keys, calls) = (list(&plan.keys), list(&plan.calls));
        let holds = match (keys.is_empty(), calls.is_empty()) {
            (true, _) => calls.clone(),
            (_, true) => format!("each distinct {keys}"),
            _ => format!("for each {keys}: {calls}"),
        };
        Ok(Ok(Base {
            feeds: feeds
                .into_iter()
                .map(|feed| feed.into_feed(&plan.inputs, 0))
                .collect::<Result<_>>()?,
            core: Core::Groups(plan.grouping),
            stretch,
            definition: Definition::from([
                ("GROUP BY".to_owned(), keys),
                ("aggregates".to_owned(), calls),
            ]),
            holds,
            keeps_values: plan.keeps_values,
        }))
    }

    fn pairs(&'a self, join: &Join) -> Result<Result<Base<'a>, String>> {
        let keys = joins::keys(join);
        let is_plain = join.join_type == JoinType::Inner
            && join.null_equality == NullEquality::NullEqualsNothing
            && !keys.iter().flatten().any(needs_window);
        let Some(plains) = joins::plains(join).filter(|plains| is_plain && !plains.is_empty())
        else {
            return Ok(Err(
                "only an inner join on equal keys can follow new rows alone".to_owned(),
            ));
        };
        let (Some(left), Some(right)) = (self.feeds(&join.left)?, self.feeds(&join.right)?) else {
            return Ok(Err(
                "a side of the join does more than work on each row".to_owned()
            ));
        };
        let described = |side: &Stretch<'_>, keys: &[Expr]| {
            keys.iter()
                .map(|key| Ok(side.meaning(key)?.human_display().to_string()))
                .collect::<Result<Vec<_>>>()
        };
        let on = format!(
            "{} = {}",
            list(&described(&left[0], &keys[0])?),
            list(&described(&right[0], &keys[1])?)
        );
        let mut feeds = Vec::new();
        for (port, side) in [left, right].into_iter().enumerate() {
            for mut feed in side {
                keys[port]
                    .iter()
                    .try_for_each(|key| feed.filter(&key.clone().is_not_null()))?;
                let with_keys = [feed.columns(), keys[port].clone()].concat();
                feeds.push(feed.into_feed(&with_keys, port)?);
            }
        }
        let mut stretch = Stretch::over(self, &join.schema);
        join.filter
            .iter()
            .try_for_each(|filter| stretch.filter(filter))?;
        let mut definition = kept_columns(&feeds);
        definition.insert("join keys".to_owned(), on.clone());
        let core = Core::Pairs(plains, crate::sql::eval::steps::loose(&join.schema));
        Ok(Ok(Base {
            feeds,
            core,
            stretch,
            definition,
            holds: format!("the rows of both sides, indexed by {on}"),
            keeps_values: true,
        }))
    }

    /// `spine` runs from the node that the ring stands for up to `plan`.
    fn hand_over(
        &'a self,
        base: Base<'a>,
        plan: &LogicalPlan,
        spine: &[&LogicalPlan],
        needs: Needs,
    ) -> Result<Split> {
        let Base {
            feeds,
            core,
            mut stretch,
            definition,
            holds,
            keeps_values,
        } = base;
        let row_wise = spine[1..]
            .iter()
            .take_while(|node| self.row_wise_input(node).is_some())
            .count();
        spine[1..=row_wise]
            .iter()
            .try_for_each(|node| stretch.push(node))?;
        let (mut cut, mut above) = (spine[row_wise], &spine[row_wise + 1..]);
        let (is_one_group, is_grouped) = match &core {
            Core::Groups(grouping) => (grouping.plains.is_empty(), true),
            _ => (false, false),
        };
        // A pair that breaks is computed again, and must then give what it gave at first.
        let can_follow_changes =
            stretch.is_steady() && !is_one_group && (is_grouped || stretch.tables.is_empty());
        let tables = stretch.tables.clone();
        let mut notes = std::mem::take(&mut stretch.notes);

        let rollup = match above {
            [LogicalPlan::Aggregate(aggregate), ..] if can_follow_changes => {
                self.group(&stretch, aggregate, true)?.ok()
            }
            _ => None,
        };
        let is_steady = |input: &Expr| {
            stretch
                .meaning(input)
                .is_ok_and(|meaning| !meaning.is_volatile())
        };
        let rollup = rollup
            .filter(|rollup| !rollup.inputs.is_empty() && rollup.inputs.iter().all(is_steady));
        let (has_keys, groups) = (is_grouped && !is_one_group, spine[0].schema());
        let steady: Vec<bool> = stretch
            .meanings
            .iter()
            .map(|meaning| !is_window_constant(meaning))
            .collect();
        let (steps, handover, rollup) = if let Some(rollup) = rollup {
            (cut, above) = (above[0], &above[1..]);
            notes.push(format!(
                "update {} from the rows that changed",
                list(&[rollup.keys, rollup.calls].concat())
            ));
            (
                stretch.finish_with(&rollup.inputs)?,
                Handover::Changes(Comparison {
                    columns: vec![true; rollup.inputs.len()],
                    tables,
                }),
                Some(rollup.grouping),
            )
        } else if has_keys && let Some(ranking) = self.ranking(&stretch, groups, above)? {
            notes.push(format!(
                "keep the first {} up to date from the groups that changed",
                ranking.wanted
            ));
            (stretch.finish(), Handover::Leaders(Box::new(ranking)), None)
        } else if needs.only_changes
            && !needs.whole_result
            && can_follow_changes
            && above.iter().copied().all(only_arranges)
            && steady.contains(&true)
        {
            notes.push("compare the rows that changed with what they were".to_owned());
            let comparison = Comparison {
                columns: steady,
                tables,
            };
            (stretch.finish(), Handover::Changes(comparison), None)
        } else if has_keys && let Some(sieve) = self.sieve(&stretch, groups)? {
            notes.push("test only the groups that changed".to_owned());
            (stretch.finish(), Handover::Passing(sieve), None)
        } else {
            (stretch.finish(), Handover::Whole, None)
        };

        let is_cheap = |node: &&&LogicalPlan| {
            self.row_wise_input(node).is_some() || matches!(node, LogicalPlan::Sort(_))
        };
        let reads_all = !is_one_group && matches!(handover, Handover::Whole | Handover::Passing(_));
        let what = if is_grouped { "groups" } else { "pairs" };
        let why_not = match above
            .iter()
            .find(|node| !is_cheap(node))
            .filter(|_| reads_all)
        {
            Some(node) => Some(format!(
                "{} runs over all {what} at each slide, though they are kept up from changes",
                name(node)
            )),
            None if reads_all && needs.only_changes => {
                Some(format!("all {what} are compared with the last slide's"))
            }
            None => None,
        };
        notes.extend(
            above
                .iter()
                .filter(|node| !only_projects(node))
                .map(|node| node.display().to_string()),
        );
        let rest = self.tree(plan, std::slice::from_ref(cut))?;
        let explanation = Explanation {
            holds,
            each_slide: notes,
            why_not,
            keeps_values,
        };
        Ok(Split {
            feeds,
            core,
            steps: Some(steps),
            handover,
            rollup,
            rest,
            definition,
            explanation,
        })
    }

    /// The plan of last resort. `reason` is empty if the query only works on each row.
    fn keep_rows(&'a self, plan: &LogicalPlan, reason: String, needs: Needs) -> Result<Split> {
        let (mut cuts, mut feeds, mut each_slide) = (Vec::new(), Vec::new(), Vec::new());
        plan.apply_with_subqueries(|node| {
            let Some(found) = self.feeds(node)? else {
                let is_worth_telling = self.catalog.is_streaming(node) && !only_projects(node);
                each_slide.splice(..0, is_worth_telling.then(|| node.display().to_string()));
                return Ok(TreeNodeRecursion::Continue);
            };
            if !cuts.contains(node) {
                for feed in found {
                    let columns = feed.columns();
                    feeds.push(feed.into_feed(&columns, cuts.len())?);
                }
                cuts.push(node.clone());
            }
            Ok(TreeNodeRecursion::Jump)
        })?;
        let why_not = match reason.is_empty() {
            true => needs
                .only_changes
                .then(|| "all rows are compared with the last slide's".to_owned()),
            false => Some(reason),
        };
        Ok(Split {
            definition: kept_columns(&feeds),
            feeds,
            core: Core::Rows,
            steps: None,
            handover: Handover::Whole,
            rollup: None,
            rest: self.tree(plan, &cuts)?,
            explanation: Explanation {
                holds: "the window's rows".to_owned(),
                each_slide,
                why_not,
                keeps_values: true,
            },
        })
    }
}

fn kept_columns(feeds: &[Feed]) -> Definition {
    let port = |feeds: &[Feed]| {
        let columns = feeds[0]
            .steps
            .schema
            .fields()
            .iter()
            .map(|field| format!("{} {}", field.name().to_lowercase(), field.data_type()));
        list(&columns.collect::<Vec<_>>())
    };
    let ports: Vec<_> = feeds.chunk_by(|a, b| a.port == b.port).map(port).collect();
    Definition::from([("kept columns".to_owned(), ports.join("; "))])
}
