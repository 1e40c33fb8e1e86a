//! The outcome of a check.

use nn_host::DType;
use serde::{Deserialize, Serialize};
use std::fmt;

/// The longest case line that a report's text shows.
const LONGEST_LINE: usize = 20_000;
/// The table shows this many lines or columns in which no case ran. More are all left out.
const MOST_EMPTY: usize = 5;

/// A case that went wrong.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Failure {
    /// The case's name.
    pub name: String,
    /// What was wrong.
    pub reason: String,
    /// The line that `nn eval` replays, unless the fault is not that of one call.
    pub case: Option<String>,
}

/// The cases of one operation in one dtype, of one case file, of the queue, of graphs or of the manifest.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Row {
    /// The operation, or whatever else was checked.
    pub subject: String,
    /// The operation's dtype.
    #[serde(with = "dtype_name")]
    pub dtype: Option<DType>,
    /// How many cases were right.
    pub passed: usize,
    /// How many the backend has no kernel for.
    pub unsupported: usize,
    /// Those that were wrong.
    pub failures: Vec<Failure>,
}

mod dtype_name {
    use nn_host::DType;
    use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};

    pub fn serialize<S: Serializer>(dtype: &Option<DType>, to: S) -> Result<S::Ok, S::Error> {
        dtype.map(DType::name).serialize(to)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Option<DType>, D::Error> {
        let known = |name: String| {
            DType::from_name(&name).ok_or_else(|| Error::custom(format!("{name:?} is no dtype")))
        };
        Option::deserialize(from)?.map(known).transpose()
    }
}

impl Row {
    /// A row with no cases yet.
    pub fn new(subject: impl ToString, dtype: Option<DType>) -> Self {
        Self { subject: subject.to_string(), dtype, ..Self::default() }
    }

    /// Adds a failure.
    pub fn fail(&mut self, name: impl Into<String>, reason: impl ToString, case: Option<String>) {
        self.failures.push(Failure { name: name.into(), reason: reason.to_string(), case });
    }

    /// Whether any of its cases reached a kernel.
    fn ran(&self) -> bool {
        self.passed > 0 || !self.failures.is_empty()
    }

    /// Its entry in the support table.
    fn cell(&self) -> String {
        match (self.failures.len(), self.passed, self.unsupported) {
            (1.., ..) => "FAIL".into(),
            (_, 0, _) => "-".into(),
            (_, passed, 0) => passed.to_string(),
            (_, passed, unsupported) => format!("{passed}/{}", passed + unsupported),
        }
    }
}

/// What a check found. It displays as the support table, the failures and the totals.
#[derive(Clone, Debug, Default)]
#[must_use = "a check that fails is still `Ok`: see `assert_passed`"]
#[non_exhaustive]
pub struct Report {
    /// The rows, in the order in which they ran.
    pub rows: Vec<Row>,
}

impl Report {
    /// How many cases were right.
    pub fn passed(&self) -> usize {
        self.rows.iter().map(|row| row.passed).sum()
    }

    /// How many cases the backend has no kernel for.
    pub fn unsupported(&self) -> usize {
        self.rows.iter().map(|row| row.unsupported).sum()
    }

    /// The cases that were wrong.
    pub fn failures(&self) -> impl Iterator<Item = &Failure> {
        self.rows.iter().flat_map(|row| &row.failures)
    }

    /// The rows of the plugin's own operations for which no case gives results.
    pub fn unchecked(&self) -> impl Iterator<Item = &Row> {
        self.rows
            .iter()
            .filter(|row| row.dtype.is_some() && row.subject.contains('.') && !row.ran())
    }

    /// Whether something passed and nothing failed.
    pub fn is_success(&self) -> bool {
        self.passed() > 0 && self.failures().next().is_none()
    }

    /// For tests.
    ///
    /// # Panics
    /// With the report's text, unless it [is a success](Self::is_success).
    #[track_caller]
    pub fn assert_passed(&self) {
        assert!(self.is_success(), "\n{self}");
    }

    fn table(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let in_dtype = |row: &Row, dtype: DType| row.dtype == Some(dtype);
        let is_used = |&dtype: &DType| self.rows.iter().any(|row| in_dtype(row, dtype));
        let mut dtypes: Vec<_> = DType::ALL.iter().copied().filter(is_used).collect();
        let mut subjects: Vec<_> = self.rows.chunk_by(|a, b| a.subject == b.subject).collect();
        let idle_subjects = leave_out_empty(&mut subjects, |rows| rows.iter().any(Row::ran));
        let idle_dtypes = leave_out_empty(&mut dtypes, |&dtype| {
            self.rows.iter().any(|row| in_dtype(row, dtype) && row.ran())
        });
        let width = subjects.iter().map(|rows| rows[0].subject.len()).fold(20, usize::max);
        if !dtypes.is_empty() {
            write!(f, "{:width$}", "cases passed")?;
            dtypes.iter().try_for_each(|dtype| write!(f, "{dtype:>8}"))?;
            writeln!(f)?;
        }
        for rows in subjects {
            let cell = |&dtype: &DType| {
                let row = rows.iter().find(|row| in_dtype(row, dtype));
                format!("{:>8}", row.map(Row::cell).unwrap_or_default())
            };
            let cells = match rows[0].dtype {
                Some(_) => dtypes.iter().map(cell).collect(),
                None => format!("{:>8}", rows[0].cell()),
            };
            writeln!(f, "{:width$}{}", rows[0].subject, cells.trim_end())?;
        }
        match (idle_subjects, idle_dtypes) {
            (0, 0) => Ok(()),
            (count, 0) => writeln!(f, "Not shown, as no case ran: {count} operations."),
            (0, count) => writeln!(f, "Not shown, as no case ran: {count} dtypes."),
            (ops, dtypes) => {
                writeln!(f, "Not shown, as no case ran: {ops} operations and {dtypes} dtypes.")
            }
        }
    }
}

/// Removes the lines or columns in which nothing ran, unless they are few. Gives how many went.
fn leave_out_empty<T>(items: &mut Vec<T>, ran: impl Fn(&T) -> bool) -> usize {
    let empty = items.iter().filter(|item| !ran(item)).count();
    if empty <= MOST_EMPTY {
        return 0;
    }
    items.retain(ran);
    empty
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.table(f)?;
        for Failure { name, reason, case } in self.failures() {
            writeln!(f, "\nFAILED {name}: {reason}")?;
            match case {
                Some(line) if line.len() <= LONGEST_LINE => writeln!(f, "{line}")?,
                Some(line) => writeln!(f, "(its case line has {} kB)", line.len() / 1000)?,
                None => {}
            }
        }
        let (passed, failed) = (self.passed(), self.failures().count());
        write!(f, "\n{passed} passed, {failed} failed, {} unsupported", self.unsupported())
    }
}
