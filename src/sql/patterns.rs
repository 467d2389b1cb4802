//! Spark's `regexp_extract` and `regexp_extract_all`, and the patterns that a thread has compiled.

use std::cell::RefCell;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, ListBuilder, StringBuilder};
use arrow::datatypes::{DataType, Int64Type};
use datafusion::common::{Result, exec_datafusion_err};
use datafusion::logical_expr::{
    ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, TypeSignature,
    Volatility,
};
use regex::Regex;

thread_local! {
    /// The last few, as compiling one costs more than most chunks.
    static COMPILED: RefCell<Vec<Arc<Regex>>> = const { RefCell::new(Vec::new()) };
}

pub(super) fn compiled(pattern: &str) -> Result<Arc<Regex>> {
    COMPILED.with_borrow_mut(|known| {
        if let Some(regex) = known.iter().find(|regex| regex.as_str() == pattern) {
            return Ok(regex.clone());
        }
        let regex = Regex::new(pattern).map_err(|error| exec_datafusion_err!("{error}"))?;
        known.truncate(15);
        known.insert(0, Arc::new(regex));
        Ok(known[0].clone())
    })
}

pub(super) fn functions() -> [ScalarUDF; 2] {
    let with_group = vec![DataType::Utf8, DataType::Utf8, DataType::Int64];
    let forms = [with_group[..2].to_vec(), with_group].map(TypeSignature::Exact);
    let signature = Signature::one_of(forms.into(), Volatility::Immutable);
    [false, true].map(|finds_all| {
        let signature = signature.clone();
        Extract {
            finds_all,
            signature,
        }
        .into()
    })
}

/// Takes a text, a pattern and a group, which is the first unless the pattern has none.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Extract {
    finds_all: bool,
    signature: Signature,
}

/// What `group` holds in each match. That is the empty text where it takes no part.
fn extracts<'a>(
    regex: &'a Regex,
    text: &'a str,
    group: Option<i64>,
) -> Result<Box<dyn Iterator<Item = &'a str> + 'a>> {
    let group = group.unwrap_or((regex.captures_len() > 1).into());
    let known = usize::try_from(group)
        .ok()
        .filter(|group| *group < regex.captures_len());
    Ok(
        match known.ok_or_else(|| exec_datafusion_err!("the pattern has no group {group}"))? {
            0 => Box::new(regex.find_iter(text).map(|found| found.as_str())),
            group => Box::new(
                regex
                    .captures_iter(text)
                    .map(move |groups| groups.get(group).map_or("", |found| found.as_str())),
            ),
        },
    )
}

impl ScalarUDFImpl for Extract {
    fn name(&self) -> &str {
        match self.finds_all {
            true => "regexp_extract_all",
            false => "regexp_extract",
        }
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(match self.finds_all {
            true => DataType::new_list(DataType::Utf8, true),
            false => DataType::Utf8,
        })
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let arrays = args.args.iter().map(|arg| arg.to_array(args.number_rows));
        let arrays = arrays.collect::<Result<Vec<_>>>()?;
        let (texts, patterns) = (arrays[0].as_string::<i32>(), arrays[1].as_string::<i32>());
        let groups = arrays.get(2).map(AsArray::as_primitive::<Int64Type>);
        let mut lists = ListBuilder::new(StringBuilder::new());
        for row in 0..args.number_rows {
            let is_valid = arrays.iter().all(|array| array.is_valid(row));
            if is_valid {
                let regex = compiled(patterns.value(row))?;
                let group = groups.map(|groups| groups.value(row));
                let mut found = extracts(&regex, texts.value(row), group)?;
                match self.finds_all {
                    true => lists.values().extend(found.map(Some)),
                    false => lists.values().append_value(found.next().unwrap_or("")),
                }
            } else if !self.finds_all {
                lists.values().append_null();
            }
            lists.append(is_valid);
        }
        let lists = lists.finish();
        let results: ArrayRef = match self.finds_all {
            true => Arc::new(lists),
            false => lists.values().clone(),
        };
        Ok(ColumnarValue::Array(results))
    }
}
