//! Random programs give on every backend what a C compiler makes of the same text.
//!
//! `NN_TEST_PROGRAMS` sets how many are tried.

use super::generate::{Random, program};
use super::{backends, tensor, values};
use nn_host::{Backend, DType, Result, Tensor};
use nn_test_support::{Need, command, have, succeed};
use std::fmt::Write;

const ROWS: usize = 3;
const COLUMNS: usize = 37;
/// x1 and x3 broadcast.
const SHAPES: [[usize; 2]; 5] =
    [[ROWS, COLUMNS], [1, COLUMNS], [ROWS, COLUMNS], [ROWS, 1], [ROWS, COLUMNS]];

/// The second keeps the first largest y1 and its y2, so it depends on the order.
const FOLDS: [(&str, &str); 2] = [
    (
        "reduce_y0 = 1; reduce_y1 = w0; reduce_y2 = w1;",
        "reduce_y0 += y0; reduce_y1 = min(reduce_y1, y1); reduce_y2 += y2;",
    ),
    (
        "reduce_y0 = reduce_y1 = -INFINITY; reduce_y2 = 0;",
        "reduce_y0 = fmax(reduce_y0, y0); if (y1 > reduce_y1) { reduce_y1 = y1; reduce_y2 = y2; }",
    ),
];

struct Case {
    code: String,
    /// How each row is reduced, if it is.
    fold: Option<(&'static str, &'static str)>,
    inputs: [(DType, Vec<f64>); 5],
    weights: (f64, i32),
    outputs: [DType; 3],
}

fn c_type(dtype: DType) -> &'static str {
    match dtype {
        DType::F64 => "double",
        DType::I32 => "int",
        DType::I64 => "long",
        DType::U8 => "unsigned char",
        DType::Bool => "_Bool",
        _ => "float",
    }
}

impl Case {
    fn new(seed: u64) -> Self {
        use DType::{Bf16, Bool, F16, F32, F64, I32, I64, U8};
        let random = &mut Random(seed);
        let real = random.pick(&[F32, F32, F32, F32, F64]);
        let dtypes =
            [real, random.pick(&[F32, F16, Bf16]), I32, random.pick(&[I32, I64, U8]), Bool];
        let inputs = std::array::from_fn(|n| {
            let element = |_| match (dtypes[n], random.next()) {
                (Bool, bits) => (bits % 2) as f64,
                (U8, bits) => (bits % 256) as f64,
                (I32, bits) if bits.is_multiple_of(3) => f64::from(bits as i32),
                (I64, bits) => (bits as i64 >> 20) as f64,
                (I32, bits) => (bits % 19) as f64 - 9.0,
                (_, bits) => (bits % 65) as f64 / 4.0 - 8.0,
            };
            (dtypes[n], (0..SHAPES[n][0] * SHAPES[n][1]).map(element).collect())
        });
        let fold = random.pick(&[None, None, None, None, Some(FOLDS[0]), Some(FOLDS[1])]);
        let position = if fold.is_some() { "y2 ^= reduce_item;\n" } else { "" };
        Self {
            code: program(random) + position,
            fold,
            inputs,
            weights: (random.pick(&[-2.75, 0.0, 1.5]), random.pick(&[-7, 0, 1 << 30])),
            outputs: [real, random.pick(&[F32, F16]), random.pick(&[I32, I32, I64, U8])],
        }
    }

    /// A C function that prints a line for each element of the outputs.
    fn in_c(&self, name: usize) -> String {
        let [y0, y1, y2] = self.outputs.map(c_type);
        let (x3, (w0, w1)) = (c_type(self.inputs[3].0), self.weights);
        let mut c = format!("static void case{name}(void) {{\n");
        writeln!(c, "typedef {y0} dtype; typedef {x3} typeof_x3; dtype w0 = {w0}; int w1 = {w1};")
            .unwrap();
        let mut loads = String::new();
        for (n, ((dtype, data), [rows, columns])) in self.inputs.iter().zip(SHAPES).enumerate() {
            let (kind, data) = (c_type(*dtype), data.iter().map(|value| format!("{value},")));
            writeln!(c, "static {kind} data{n}[] = {{{}}};", data.collect::<String>()).unwrap();
            writeln!(
                loads,
                "{kind} x{n} = data{n}[row % {rows} * {columns} + column % {columns}];"
            )
            .unwrap();
        }
        let print = |y| format!("printf(\"%.17g %.17g %ld\\n\", {y}0, {y}1, (long){y}2);");
        let (init, step, end) = match self.fold {
            Some((init, combine)) => (init, combine.into(), print("reduce_y")),
            None => ("", print("y"), String::new()),
        };
        // In C, `index` cannot be both a number and a struct.
        let code = self.code.replace("index.s[", "coordinates[");
        c + &format!(
            "for (long row = 0; row < {ROWS}; row++) {{\n\
             {y0} y0, reduce_y0; {y1} y1, reduce_y1; {y2} y2, reduce_y2; {init}\n\
             for (long column = 0; column < {COLUMNS}; column++) {{\n\
             long index = row * {COLUMNS} + column, reduce_item = column, coordinates[] = {{row, column}};\n\
             {loads}{{\n{code}}}\n{step} }} {end} }} }}\n"
        )
    }

    fn run(&self, backend: &Backend) -> Result<[Tensor; 3]> {
        let upload = |((dtype, data), shape): (&(DType, Vec<f64>), [usize; 2])| {
            tensor(backend, data, *dtype, &shape)
        };
        let inputs: Vec<Tensor> = self.inputs.iter().zip(SHAPES).map(upload).collect();
        let call = match self.fold {
            Some((init, combine)) => backend.pointwise_reduce(&self.code, init, combine).axes(1),
            None => backend.pointwise(&self.code),
        };
        let call =
            call.inputs(&inputs).weight(self.weights.0).weight_as(self.weights.1, DType::I32);
        self.outputs.into_iter().fold(call, |call, dtype| call.output_as(dtype)).tensors()
    }
}

/// What the C compiler's program prints for all the cases.
fn c_results(cases: &[Case]) -> String {
    let functions: String = cases.iter().enumerate().map(|(n, case)| case.in_c(n)).collect();
    let calls: String = (0..cases.len()).map(|n| format!("case{n}();")).collect();
    let folder = nn_test_support::folder();
    let [source, program] = ["cases.c", "cases"].map(|name| folder.path().join(name));
    let prelude = include_str!("prelude.h");
    std::fs::write(&source, format!("{prelude}{functions}int main(void) {{ {calls} }}\n")).unwrap();
    let flags = ["-std=gnu11", "-w", "-fwrapv", "-fsingle-precision-constant", "-lm", "-o"];
    succeed(command("cc").arg(&source).args(flags).arg(&program));
    succeed(&mut command(program))
}

#[test]
fn backends_agree_with_a_c_compiler() {
    if !have(Need::COMPILERS) {
        return;
    }
    let count = std::env::var("NN_TEST_PROGRAMS").map_or(100, |count| count.parse().unwrap());
    let cases: Vec<Case> = (0..count).map(Case::new).collect();
    let (printed, backends) = (c_results(&cases), backends());
    let mut lines = printed.lines().map(|line| line.split(' ').collect::<Vec<_>>());
    for (seed, case) in cases.iter().enumerate() {
        let rows: Vec<_> =
            lines.by_ref().take(if case.fold.is_some() { ROWS } else { ROWS * COLUMNS }).collect();
        // A GPU only stores f64.
        let able = backends
            .iter()
            .filter(|backend| backend.uses_host_memory() || case.outputs[0] != DType::F64);
        for backend in able {
            let what = format!(
                "seed {seed} on {}, into {:?}:\n{}",
                backend.name(),
                case.outputs,
                case.code
            );
            let [y0, y1, y2] = case.run(backend).unwrap_or_else(|error| panic!("{error}\n{what}"));
            let (y0, y1, y2) = (values::<f64>(&y0), values::<f64>(&y1), values::<i64>(&y2));
            assert_eq!(y0.len(), rows.len());
            for (at, row) in rows.iter().enumerate() {
                let (smooth, exact): (f64, f64) =
                    (row[0].parse().unwrap(), row[1].parse().unwrap());
                let is_near = (y0[at] - smooth).abs() <= 2e-5 * (1.0 + smooth.abs());
                assert!(is_near, "y0[{at}] is {}, not {smooth}, for {what}", y0[at]);
                assert_eq!(
                    (y1[at], y2[at]),
                    (exact, row[2].parse().unwrap()),
                    "at {at}, for {what}"
                );
            }
        }
    }
}
