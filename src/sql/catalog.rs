//! What a job declares, and the planning of SQL against it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use datafusion::catalog::TableProvider;
use datafusion::catalog::empty::EmptyTable;
use datafusion::catalog::view::ViewTable;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{DataFusionError, SchemaError, TableReference};
use datafusion::execution::{
    FunctionRegistry, SessionState, SessionStateBuilder, SessionStateDefaults,
};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, TableScan};
use datafusion::optimizer::Optimizer;
use datafusion::optimizer::optimize_projections::OptimizeProjections;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast;
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};

use super::dialect::{self, Operators, Spellings, Types};
use super::plan::{look_up_on_arrival, number_distinct_on};
use super::syntax::{self, Mentions};
use super::{functions, joins, literals};
use crate::connectors::table::Table;
use crate::format::Fields;
use crate::runtime::did_you_mean;

/// The longest query. Planning recurses, so its size must have a bound.
const MAX_SQL_BYTES: usize = 256 << 10;

/// The rewrites of DataFusion that help a plan to split. Others would hide its source or its
/// aggregate, or make stored state depend on how it is written.
const RULES: [&str; 10] = [
    "rewrite_set_comparison",
    "optimize_unions",
    "simplify_expressions",
    "replace_distinct_aggregate",
    "decorrelate_predicate_subquery",
    "scalar_subquery_to_join",
    "decorrelate_lateral_join",
    "extract_equijoin_predicate",
    "eliminate_cross_join",
    "push_down_filter",
];

/// The columns that a Kafka source has beyond those declared.
const KAFKA_COLUMNS: [&str; 5] = ["_topic", "_partition", "_offset", "_timestamp", "_key"];

/// What is wrong with some SQL.
#[derive(Debug)]
pub(crate) struct Mistake {
    pub cause: String,
    pub hint: String,
}

impl Mistake {
    pub(super) fn new(cause: impl Into<String>, hint: impl Into<String>) -> Self {
        Self {
            cause: cause.into(),
            hint: hint.into(),
        }
    }
}

impl From<DataFusionError> for Mistake {
    fn from(error: DataFusionError) -> Self {
        if let DataFusionError::SchemaError(schema_error, _) = error.find_root()
            && let SchemaError::FieldNotFound {
                field,
                valid_fields,
            } = &**schema_error
        {
            let names: BTreeSet<&str> = valid_fields.iter().map(|column| column.name()).collect();
            let all = || {
                format!(
                    "the columns are {}",
                    Vec::from_iter(names.iter().copied()).join(", ")
                )
            };
            let hint = did_you_mean(field.name(), names.iter().copied()).unwrap_or_else(all);
            return Self::new(format!("there is no column `{}`", field.flat_name()), hint);
        }
        let message = error.find_root().message().into_owned();
        if message.contains("OuterReferenceColumn") {
            return Self::new(
                "this subquery cannot use a column of the query around it",
                "write it as a join, or move the expression to the SELECT list",
            );
        }
        if let Some(mistake) = reworded(&message) {
            return mistake;
        }
        let (cause, rest) = message
            .split_once('\n')
            .unwrap_or((&message, "docs/job-files.md describes the dialect"));
        Self::new(cause, rest.split_whitespace().collect::<Vec<_>>().join(" "))
    }
}

/// Plain words for two common mistakes, whose messages from DataFusion are long.
fn reworded(message: &str) -> Option<Mistake> {
    let between = |start: &str, end: &str| Some(message.split_once(start)?.1.split_once(end)?.0);
    if let Some(column) = between("column \"", "\" must appear in the GROUP BY clause") {
        return Some(Mistake::new(
            format!("column `{column}` is neither in GROUP BY nor in an aggregate"),
            "add it to GROUP BY, or use an aggregate such as max(…)",
        ));
    }
    let (name, types) = between("the given name and argument types '", ")'")?.split_once('(')?;
    let candidates = message.split_once("Candidate functions:")?.1.trim();
    let candidates: Vec<_> = candidates.lines().map(str::trim).collect();
    Some(Mistake::new(
        format!("`{name}` cannot take ({types})"),
        format!("CAST its arguments to fit {}", candidates.join(" or ")),
    ))
}

impl From<ParserError> for Mistake {
    fn from(error: ParserError) -> Self {
        let cause = error
            .to_string()
            .replace("sql parser error", "syntax error");
        Self::new(
            cause,
            "look for a missing or stray comma, bracket or quote, or a misspelt keyword",
        )
    }
}

/// Something that a query can read.
#[derive(Clone)]
pub(crate) struct Relation {
    pub name: String,
    pub columns: Vec<FieldRef>,
    /// How many of `columns` are declared. The rest exist only for a query that names them.
    pub declared: usize,
}

/// A relation that is not a source.
#[derive(Clone)]
pub(crate) enum Derived {
    Table(Table),
    /// The rows that a stream emits.
    Stream,
    /// A stream that works on each row by itself. Its plan becomes part of its readers', which is
    /// how rows keep their time.
    View(Arc<LogicalPlan>),
}

/// A query as DataFusion understands it.
pub(super) struct Planned {
    pub plan: LogicalPlan,
    pub state: SessionState,
    /// The names of the result columns.
    pub names: Vec<String>,
}

#[derive(Clone)]
pub(crate) struct Catalog {
    zone: Arc<str>,
    state: SessionState,
    /// Sources come first, so each has the number that it has in the graph.
    pub relations: Vec<Relation>,
    pub(super) derived: BTreeMap<usize, Derived>,
}

impl Catalog {
    /// `zone` is an IANA name or an offset.
    pub fn new(zone: &str) -> Self {
        let zone: Arc<str> = zone.into();
        let mut config = SessionConfig::new().with_target_partitions(1);
        let options = config.options_mut();
        options.sql_parser.enable_ident_normalization = false;
        options.sql_parser.map_string_types_to_utf8view = false;
        options.execution.time_zone = zone.parse().ok();
        options.execution.skip_physical_aggregate_schema_check = true;
        options
            .optimizer
            .enable_physical_uncorrelated_scalar_subquery = false;
        // A plan is run again at each slide, and these filters would remember the last.
        options.optimizer.enable_dynamic_filter_pushdown = false;
        let mut planners = SessionStateDefaults::default_expr_planners();
        planners.insert(0, Arc::new(Operators));
        let mut state = SessionStateBuilder::new()
            .with_config(config)
            .with_default_features()
            .with_expr_planners(planners)
            .with_type_planner(Arc::new(Types(zone.clone())))
            .with_table_function_list(Vec::new())
            .with_optimizer_rules(
                Optimizer::new()
                    .rules
                    .into_iter()
                    .filter(|rule| RULES.contains(&rule.name()))
                    .collect(),
            )
            .build();
        for function in functions::all(&zone) {
            state
                .register_udf(Arc::new(function))
                .expect("a session takes any function");
        }
        Self {
            zone,
            state,
            relations: Vec::new(),
            derived: BTreeMap::new(),
        }
    }

    pub fn zone(&self) -> &str {
        &self.zone
    }

    /// The names of all functions, in order.
    pub fn functions(&self) -> BTreeSet<&str> {
        let (state, dialect) = (&self.state, ["explode"]);
        let names = (state.scalar_functions().keys())
            .chain(state.aggregate_functions().keys())
            .chain(state.window_functions().keys());
        names.map(String::as_str).chain(dialect).collect()
    }

    /// The fields of [`KAFKA_COLUMNS`].
    pub fn kafka_columns(&self) -> Vec<FieldRef> {
        let instant = DataType::Timestamp(
            arrow::datatypes::TimeUnit::Microsecond,
            Some(self.zone.clone()),
        );
        let types = [
            DataType::Utf8,
            DataType::Int32,
            DataType::Int64,
            instant,
            DataType::Utf8,
        ];
        KAFKA_COLUMNS
            .iter()
            .zip(types)
            .map(|(name, data_type)| Arc::new(Field::new(*name, data_type, true)))
            .collect()
    }

    /// Reads column definitions such as `page TEXT, ts TIMESTAMP`.
    pub fn columns(&self, definitions: &str) -> Result<Vec<FieldRef>, Mistake> {
        const HINT: &str =
            "write each column as a name and a type, with commas between: \"page TEXT, n BIGINT\"";
        let syntax = |error| Mistake {
            hint: HINT.to_owned(),
            ..Mistake::from(error)
        };
        let mut parser = Parser::new(&GenericDialect)
            .try_with_sql(definitions)
            .map_err(syntax)?;
        let mut fields = Vec::<FieldRef>::new();
        while fields.is_empty() || parser.peek_token() != Token::EOF {
            let name = parser.parse_identifier().map_err(syntax)?.value;
            let sql_type = parser.parse_data_type().map_err(syntax)?;
            if parser.peek_token() != Token::EOF {
                parser.expect_token(&Token::Comma).map_err(syntax)?;
            }
            if fields
                .iter()
                .any(|field| field.name().to_lowercase() == name.to_lowercase())
            {
                return Err(Mistake::new(
                    format!("column `{name}` is declared twice"),
                    "letter case does not tell columns apart",
                ));
            }
            let field = self
                .data_type(&sql_type)
                .map(|data_type| Arc::new(Field::new(&name, data_type, true)));
            let readable =
                field.filter(|field| Fields::new(std::slice::from_ref(field), |_| true).is_ok());
            fields.push(readable.ok_or_else(|| {
                let hint = "use TEXT, BOOLEAN, INT, BIGINT, DOUBLE, DECIMAL(p, s), DATE, TIMESTAMP, STRUCT<…> or an array such as TEXT[]";
                Mistake::new(format!("column `{name}` cannot have the type {sql_type}"), hint)
            })?);
        }
        Ok(fields)
    }

    fn data_type(&self, sql_type: &ast::DataType) -> Option<DataType> {
        match self.state.create_logical_expr(
            &format!("CAST(NULL AS {sql_type})"),
            &datafusion::common::DFSchema::empty(),
        ) {
            Ok(Expr::Cast(cast)) => Some(cast.field.data_type().clone()),
            _ => None,
        }
    }

    /// Adds a table or a stream, and gives its number.
    pub fn add(&mut self, name: &str, schema: &Schema, derived: Derived) -> usize {
        let columns = schema.fields().to_vec();
        self.derived.insert(self.relations.len(), derived);
        self.relations.push(Relation {
            name: name.to_owned(),
            declared: columns.len(),
            columns,
        });
        self.relations.len() - 1
    }

    pub fn is_table(&self, relation: usize) -> bool {
        matches!(self.derived.get(&relation), Some(Derived::Table(_)))
    }

    pub fn relation(&self, name: &str) -> Option<usize> {
        self.relations
            .iter()
            .position(|relation| relation.name.to_lowercase() == name.to_lowercase())
    }

    /// The relation that `scan` reads, and which of its columns.
    pub(super) fn scanned(&self, scan: &TableScan) -> Option<(usize, Vec<usize>)> {
        // A recursive query scans itself, perhaps under a relation's name.
        let provider = datafusion::datasource::source_as_provider(&scan.source).ok()?;
        let relation = self
            .relation(scan.table_name.table())
            .filter(|_| provider.is::<datafusion::catalog::empty::EmptyTable>())?;
        let position = |name: &str| {
            self.relations[relation]
                .columns
                .iter()
                .position(|column| column.name().to_lowercase() == name.to_lowercase())
        };
        Some((
            relation,
            scan.projected_schema
                .fields()
                .iter()
                .filter_map(|field| position(field.name()))
                .collect(),
        ))
    }

    pub(super) fn read_by(&self, plan: &LogicalPlan) -> BTreeSet<usize> {
        let mut relations = BTreeSet::new();
        let visit = |node: &LogicalPlan| {
            if let LogicalPlan::TableScan(scan) = node {
                relations.extend(self.scanned(scan).map(|(relation, _)| relation));
            }
            Ok(TreeNodeRecursion::Continue)
        };
        plan.apply_with_subqueries(visit)
            .expect("the visit cannot fail");
        relations
    }

    /// Whether `plan` reads rows of the window.
    pub(super) fn is_streaming(&self, plan: &LogicalPlan) -> bool {
        self.read_by(plan)
            .into_iter()
            .any(|relation| !self.is_table(relation))
    }

    /// The names that `sql` reads from, and those of its result columns as far as they show.
    pub fn outline(&self, sql: &str) -> Result<(Vec<String>, Vec<String>), Mistake> {
        let (mut tokens, mut spellings) = (tokenize(sql)?, Spellings::default());
        for column in self.relations.iter().flat_map(|relation| &relation.columns) {
            spellings.of(column.name());
        }
        spellings.apply(&mut tokens);
        let (mut query, _) = parse(tokens)?;
        let columns = syntax::column_names(&mut query);
        let tables = self.state.resolve_table_references(&statement(query))?;
        Ok((
            tables.iter().map(TableReference::to_string).collect(),
            columns,
        ))
    }

    fn provider(
        &self,
        index: usize,
        words: &BTreeSet<String>,
        spellings: &mut Spellings,
    ) -> Result<Arc<dyn TableProvider>, Mistake> {
        let schema = visible_schema(&self.relations[index], words, spellings);
        let Some(Derived::View(plan)) = self.derived.get(&index) else {
            return Ok(Arc::new(EmptyTable::new(schema)));
        };
        let columns = plan.schema().columns().into_iter().zip(schema.fields());
        let renamed = LogicalPlanBuilder::new(LogicalPlan::clone(plan))
            .project(columns.map(|(column, field)| Expr::Column(column).alias(field.name())))?;
        Ok(Arc::new(ViewTable::new(renamed.build()?, None)))
    }

    pub(super) fn plan(&self, sql: &str) -> Result<Planned, Mistake> {
        let mut tokens = tokenize(sql)?;
        let words: BTreeSet<String> = dialect::words(&tokens).collect();
        let mut spellings = Spellings::default();
        let session = SessionContext::new_with_state(self.with_empty_catalog());
        for (index, relation) in self.relations.iter().enumerate() {
            if words.contains(&relation.name.to_lowercase())
                && self.relation(&relation.name) == Some(index)
            {
                let provider = self.provider(index, &words, &mut spellings)?;
                session
                    .register_table(TableReference::bare(spellings.of(&relation.name)), provider)?;
            }
        }
        spellings.apply(&mut tokens);
        let (query, mentions) = parse(tokens)?;
        let (state, statement) = (session.state(), statement(query));
        for table in state.resolve_table_references(&statement)? {
            if table.schema().is_some() || self.relation(table.table()).is_none() {
                let names = || self.relations.iter().map(|relation| relation.name.as_str());
                let all = || format!("the job has {}", names().collect::<Vec<_>>().join(", "));
                return Err(Mistake::new(
                    format!("there is no source, table or stream `{table}`"),
                    did_you_mean(table.table(), names()).unwrap_or_else(all),
                ));
            }
        }
        let plan = futures::executor::block_on(state.statement_to_plan(statement))?;
        if matches!(plan, LogicalPlan::Ddl(_) | LogicalPlan::Dml(_)) {
            return Err(not_a_select());
        }
        let plan = number_distinct_on(joins::correct(plan, &mentions)?)?;
        let plan = state.optimize(&plan)?;
        let plan = look_up_on_arrival(plan, &|plan| self.is_streaming(plan))?;
        let plan = Optimizer::with_rules(vec![Arc::new(OptimizeProjections::new())]).optimize(
            plan,
            &state,
            |_, _| {},
        )?;
        plan.apply_with_subqueries(|node| {
            node.apply_expressions(|expr| expr.apply(|expr| literals::check(&state, expr)))
        })?;
        let names = plan
            .schema()
            .fields()
            .iter()
            .map(|field| spellings.as_written(field.name()).to_owned())
            .collect();
        Ok(Planned { plan, state, names })
    }

    fn with_empty_catalog(&self) -> SessionState {
        SessionStateBuilder::new_from_existing(self.state.clone())
            .with_config(
                self.state
                    .config()
                    .clone()
                    .with_create_default_catalog_and_schema(true),
            )
            .with_catalog_list(Arc::new(
                datafusion::catalog::MemoryCatalogProviderList::new(),
            ))
            .build()
    }
}

fn tokenize(sql: &str) -> Result<Vec<TokenWithSpan>, Mistake> {
    if sql.len() > MAX_SQL_BYTES {
        return Err(Mistake::new(
            "the SQL is over the limit of 256 KiB",
            "split it into several streams",
        ));
    }
    Ok(Tokenizer::new(&GenericDialect, sql)
        .tokenize_with_location()
        .map_err(ParserError::from)?)
}

fn not_a_select() -> Mistake {
    Mistake::new(
        "the SQL is not one SELECT",
        "a stream only reads; sinks do the writing",
    )
}

fn parse(tokens: Vec<TokenWithSpan>) -> Result<(Box<ast::Query>, Mentions), Mistake> {
    let statements = Parser::new(&GenericDialect)
        .with_tokens_with_locations(tokens)
        .parse_statements()?;
    let Ok([ast::Statement::Query(mut query)]) = <[_; 1]>::try_from(statements) else {
        return Err(not_a_select());
    };
    let mentions = syntax::rewrite(&mut query);
    Ok((query, mentions))
}

fn statement(query: Box<ast::Query>) -> Statement {
    Statement::Statement(Box::new(ast::Statement::Query(query)))
}

/// The columns of `relation` that a query with these `words` sees, under their one spelling.
fn visible_schema(
    relation: &Relation,
    words: &BTreeSet<String>,
    spellings: &mut Spellings,
) -> SchemaRef {
    let is_visible = |(index, field): &(usize, &FieldRef)| {
        *index < relation.declared || words.contains(field.name())
    };
    let respell = |(_, field): (usize, &FieldRef)| {
        spellings.learn_nested(field.data_type());
        Field::clone(field).with_name(spellings.of(field.name()))
    };
    Arc::new(Schema::new(
        relation
            .columns
            .iter()
            .enumerate()
            .filter(is_visible)
            .map(respell)
            .collect::<Vec<_>>(),
    ))
}
