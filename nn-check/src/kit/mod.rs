//! The conformance kit.
//!
//! For each operation and dtype that a backend declares, `draw` makes a case's random choices, a
//! recipe turns them into a call, and `trial` adds the right answer with a bound on each element.

mod custom;
mod draw;
mod graphs;
mod manifest;
mod packing;
mod plan;
mod queue;
mod recipes;
mod trial;
mod variations;

use crate::is_held_to_more;
use crate::report::{Report, Row};
use draw::{Draw, Flavor, Size};
use graphs::Declined;
use nn_host::{Backend, DType, ErrorKind, Op, Options, Registry, Result, Support};
use trial::Trial;

/// A row stops after this many failures.
const MOST_FAILURES: usize = 2;

/// How many cases a row has, with or without the demanding ones.
fn case_count(op: Op, dtype: DType, with_demanding: bool) -> usize {
    let more = if with_demanding { recipes::demanding::sizes(op, dtype).len() } else { 0 };
    recipes::count(op, dtype) + more
}

/// The conformance kit, and which of its cases to run.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Kit {
    ops: Vec<Op>,
    custom_ops: Vec<String>,
    cases: String,
    dtypes: Vec<DType>,
    small: bool,
    seed: u64,
    options: Options,
}

/// A step of a running check.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Progress<'a> {
    /// The case with this name is about to run.
    Case(&'a str),
    /// A row is complete.
    Row(&'a Row),
}

impl Kit {
    /// Every case, from seed 0.
    pub fn new() -> Self {
        Self::default()
    }

    /// Runs only these operations. None means all.
    pub fn only(self, ops: impl IntoIterator<Item = Op>) -> Self {
        Self { ops: ops.into_iter().collect(), ..self }
    }

    /// Runs only these of the plugin's own operations, and what [`only`](Self::only) names.
    pub fn only_custom(self, names: impl IntoIterator<Item: Into<String>>) -> Self {
        Self { custom_ops: names.into_iter().map(Into::into).collect(), ..self }
    }

    /// Gives the text of a case file for the plugin's own operations, which `reference` does not
    /// know. [`Report::unchecked`] has those that it leaves out.
    pub fn cases(self, text: impl Into<String>) -> Self {
        Self { cases: text.into(), ..self }
    }

    /// Runs only these dtypes. None means all.
    pub fn dtypes(self, dtypes: impl IntoIterator<Item = DType>) -> Self {
        Self { dtypes: dtypes.into_iter().collect(), ..self }
    }

    /// Leaves out the cases with more than some hundreds of elements, for a slow device.
    pub fn small(self, small: bool) -> Self {
        Self { small, ..self }
    }

    /// Draws other cases.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// Opens the backend with these options. Strict mode is always on.
    pub fn options(self, options: Options) -> Self {
        Self { options, ..self }
    }

    /// Checks the backend that `request` names: a name, `NAME:DEVICE`, or a manifest's path.
    ///
    /// # Errors
    /// The backend does not open. What it then does wrong is in the report.
    pub fn run(&self, registry: &Registry, request: &str) -> Result<Report> {
        self.run_with(registry, request, |_| {})
    }

    /// Does the same, and tells `progress` of each step.
    ///
    /// # Errors
    /// The backend does not open.
    pub fn run_with(
        &self,
        registry: &Registry,
        request: &str,
        mut progress: impl FnMut(Progress),
    ) -> Result<Report> {
        let open = || registry.open_with(request, &self.options.clone().strict(true));
        let (backend, oracle) = (open()?, crate::reference()?);
        let (mut report, mut queue) = (Report::default(), Row::new("queue", None));
        let mut finish = |row: Row, progress: &mut dyn FnMut(Progress)| {
            progress(Progress::Row(&row));
            report.rows.push(row);
        };
        if let Some(row) = manifest::check(&backend) {
            finish(row, &mut progress);
        }
        if !(backend.custom_ops().is_empty() && self.cases.is_empty() && self.custom_ops.is_empty())
        {
            // An own operation never falls back, but the copies around it may have to.
            let lenient = registry.open_with(request, &self.options.clone().strict(false))?;
            for row in self.check_custom(&backend, &lenient, &mut progress)? {
                finish(row, &mut progress);
            }
        }
        let mut right = Vec::new();
        let mut packing = Row::new("packing", None);
        let mut declined = Vec::new();
        for (op, dtype) in self.rows() {
            let (row, numbers) =
                self.check_row(&backend, &oracle, op, dtype, &mut packing, &mut progress);
            if row.failures.is_empty() {
                declined.push(Declined { op, dtype, numbers });
            }
            if row.passed > 0 && row.failures.is_empty() {
                right.push((op, dtype));
            }
            finish(row, &mut progress);
        }
        packing::check_shared(&mut packing, &backend, &right, self.small, &mut progress);
        if packing.passed + packing.failures.len() > 0 {
            finish(packing, &mut progress);
        }
        // Only kernels that are right can tell about the order in which they ran.
        for &(op, dtype) in &right {
            let trial = Trial::new(&mut self.draw(op, dtype, 1), &oracle)?;
            progress(Progress::Case(&trial.case.name));
            queue::overtake(&mut queue, &backend, &trial);
        }
        if !right.is_empty() {
            queue::check(&mut queue, &backend, &open, &right, &mut progress);
            finish(queue, &mut progress);
        }
        if backend.prepares_graphs() && !right.is_empty() {
            let mut row = self.check_graphs(&backend, &oracle, &right, &mut progress)?;
            if let Some(step) = queue::Step::among(&right) {
                // A call that is declined can be recorded only where it may fall back.
                let lenient = registry.open_with(request, &self.options.clone().strict(false))?;
                self.check_declined(&mut row, &lenient, &oracle, step, &declined, &mut progress)?;
            }
            finish(row, &mut progress);
        }
        Ok(report)
    }

    /// The line of the case with this name, for one that never came back.
    pub fn case_line(&self, name: &str) -> Option<String> {
        let [op, dtype, number] = name.split(' ').collect::<Vec<_>>()[..] else { return None };
        let (op, dtype) = (Op::from_name(op)?, DType::from_name(dtype)?);
        let number = number.parse().ok().filter(|&number| number < case_count(op, dtype, true))?;
        let trial = Trial::new(&mut self.draw(op, dtype, number), &crate::reference().ok()?);
        Some(trial.ok()?.line())
    }

    fn takes_all(&self) -> bool {
        self.ops.is_empty() && self.custom_ops.is_empty()
    }

    fn rows(&self) -> impl Iterator<Item = (Op, DType)> {
        let ops = Op::kernels().filter(|op| self.takes_all() || self.ops.contains(op));
        let rows = ops.flat_map(|op| op.def().dtypes.iter().map(move |dtype| (op, dtype)));
        rows.filter(|(_, dtype)| self.dtypes.is_empty() || self.dtypes.contains(dtype))
    }

    /// A row's cases grow, so that the first to fail is easy to read. The demanding ones come last.
    fn draw(&self, op: Op, dtype: DType, number: usize) -> Draw {
        let count = recipes::count(op, dtype);
        if let Some(turn) = number.checked_sub(count) {
            let size = recipes::demanding::sizes(op, dtype)[turn];
            return Draw::new(self.seed, op, dtype, number, size).demanding(turn);
        }
        let size = match number {
            _ if number < (count / 4).max(6) => Size::Tiny,
            _ if number < count * 3 / 4 => Size::Small,
            _ if number < count - (count / 16).max(1) => Size::Medium,
            _ => Size::Large,
        };
        Draw::new(self.seed, op, dtype, number, size)
    }

    /// The cases that pass also go to the row of `packing`. With the row come the numbers of the
    /// cases that its kernel may have declined.
    fn check_row(
        &self,
        backend: &Backend,
        oracle: &Backend,
        op: Op,
        dtype: DType,
        packing: &mut Row,
        progress: &mut dyn FnMut(Progress),
    ) -> (Row, Vec<usize>) {
        let mut row = Row::new(op, Some(dtype));
        let mut declined = Vec::new();
        let count = case_count(op, dtype, is_held_to_more(backend));
        let draws = (0..count).map(|number| self.draw(op, dtype, number));
        let draws = draws.filter(|draw| !self.small || draw.size <= Size::Small);
        if backend.supports(op, dtype) != Support::Native {
            row.unsupported = draws.count();
            return (row, declined);
        }
        let kernels = || backend.counters().operations.get(&op).map_or(0, |counts| counts.kernels);
        let before = kernels();
        for mut draw in draws {
            let trial = match Trial::new(&mut draw, oracle) {
                Ok(trial) => trial,
                Err(error) => {
                    let name = format!("{op} {dtype} {}", draw.number);
                    row.fail(name, format!("the reference refused this case: {error}"), None);
                    break;
                }
            };
            progress(Progress::Case(&trial.case.name));
            let served = backend.prepares_graphs().then(kernels);
            let result = trial.case.run(backend);
            if served.is_some_and(|served| served == kernels()) && !trial.is_refused() {
                declined.push(draw.number);
            }
            if result.as_ref().is_err_and(|error| error.kind() == ErrorKind::Unsupported) {
                row.unsupported += 1;
            } else if let Err(reason) = trial.judge(&result) {
                row.fail(&trial.case.name, reason, Some(trial.line()));
                // A kernel that fails the plainest cases may write anywhere in the next ones.
                let is_enough = draw.flavor == Flavor::Direct || draw.size > Size::Small;
                if is_enough || row.failures.len() == MOST_FAILURES {
                    break;
                }
            } else {
                row.passed += 1;
                packing::check(packing, backend, &trial, progress);
            }
        }
        // The host alone can get some cases right, such as the empty ones.
        if kernels() == before && row.failures.is_empty() {
            row.unsupported += std::mem::take(&mut row.passed);
            // A table is the same for all devices, so it may offer more than this one has. But
            // every device has f32.
            if dtype == DType::F32 {
                let name = format!("{op} {dtype} 0");
                let reason = "the plugin declares this operation, and its kernel serves no case";
                row.fail(&name, reason, self.case_line(&name));
            }
        }
        (row, declined)
    }
}
