//! The plugin's own operations, against the case file that its author supplies.

use super::variations::variations;
use super::{Kit, Progress};
use crate::case::{Case, Expected};
use crate::parse;
use crate::report::Row;
use crate::run::Pace;
use nn_host::{Backend, DType, Result};

impl Kit {
    /// A row for each own operation and dtype, with the cases that give all its results, and one for
    /// the file's other lines: refusals, nn's operations, and what is no case.
    pub(super) fn check_custom(
        &self,
        strict: &Backend,
        lenient: &Backend,
        progress: &mut dyn FnMut(Progress),
    ) -> Result<Vec<Row>> {
        self.custom_ops.iter().try_for_each(|name| strict.custom_op(name).map(drop))?;
        let mut rows = Vec::new();
        for op in strict.custom_ops().iter().filter(|op| self.takes_name(op.name())) {
            let dtypes = op.def().dtypes.iter().filter(|&dtype| self.takes_dtype(Some(dtype)));
            rows.extend(dtypes.map(|dtype| Row::new(op.name(), Some(dtype))));
        }
        let mut others = Row::new("other cases", None);
        // Files that were joined with `cat` have a byte-order mark at each seam.
        let lines = self.cases.lines().map(|line| line.trim_start_matches('\u{feff}').trim());
        for (number, line) in (1..).zip(lines).filter(|(_, line)| !line.is_empty()) {
            let place = format!("line {number} of the cases");
            let (case, expected) = match read(line, strict) {
                Ok(test) => test,
                Err(error) => {
                    others.fail(place, error, None);
                    continue;
                }
            };
            let dtype = dtype_of(&case, &expected);
            if !(self.takes_name(case.op_name()) && self.takes_dtype(dtype)) {
                continue;
            }
            let name = match nn_host::printable(&case.name) {
                name if name.is_empty() => place,
                name => format!("{place}, {name}"),
            };
            progress(Progress::Case(&name));
            let backend = if case.custom.is_some() { lenient } else { strict };
            let has_results = states_results(&case, &expected);
            let is_its_row =
                |row: &&mut Row| has_results && row.subject == case.op_name() && row.dtype == dtype;
            let row = rows.iter_mut().find(is_its_row).unwrap_or(&mut others);
            match judge(backend, &case, &expected) {
                Ok(()) => row.passed += 1,
                Err(reason) => row.fail(name, reason, Some(line.into())),
            }
        }
        if others.passed + others.failures.len() > 0 {
            rows.push(others);
        }
        Ok(rows)
    }

    fn takes_name(&self, name: &str) -> bool {
        let own = self.custom_ops.iter().map(String::as_str);
        self.takes_all() || self.ops.iter().map(|op| op.name()).chain(own).any(|it| it == name)
    }

    fn takes_dtype(&self, dtype: Option<DType>) -> bool {
        self.dtypes.is_empty() || dtype.is_none_or(|dtype| self.dtypes.contains(&dtype))
    }
}

/// Runs a case at both paces, and an own operation's in each variation too.
fn judge(backend: &Backend, case: &Case, expected: &Expected) -> Result<(), String> {
    for pace in [Pace::Patient, Pace::Hurried] {
        expected.judge(&case.run_at(backend, pace))?;
    }
    if case.custom.is_some() {
        for (change, case, expected) in variations(case, expected).map_err(|e| e.to_string())? {
            expected.judge(&case.run(backend)).map_err(|why| format!("{change}, {why}"))?;
        }
    }
    Ok(())
}

/// Whether a case reaches an own operation's kernel, has variations, and states each result that the
/// kernel always writes.
fn states_results(case: &Case, expected: &Expected) -> bool {
    let (Some(op), Expected::Outputs { outputs, .. }) = (case.custom, expected) else {
        return false;
    };
    let mut slots = op.def().outputs.iter().enumerate();
    case.into.is_empty()
        && slots.all(|(at, slot)| slot.optional || outputs.get(at).is_some_and(Option::is_some))
        && outputs.iter().flatten().any(|y| !y.layout.is_empty())
}

fn read(line: &str, backend: &Backend) -> Result<(Case, Expected)> {
    let json = parse::object(line)?;
    let (case, expected) = (parse::case(&json, backend)?, parse::expected(&json)?);
    match &expected {
        Expected::Outputs { outputs, .. } if outputs.iter().all(Option::is_none) => {
            Err(crate::invalid("\"outputs\" has no tensor, so the case checks nothing"))
        }
        _ => Ok((case, expected)),
    }
}

/// That of the first input, or with no inputs that of the first output.
fn dtype_of(case: &Case, expected: &Expected) -> Option<DType> {
    let first = match (case.inputs.first(), expected) {
        (Some(input), _) => input.data(),
        (None, Expected::Outputs { outputs, .. }) => outputs.first()?.as_ref(),
        (None, Expected::Error) => None,
    };
    Some(first?.dtype)
}
