//! A call of any operation, whose shapes and parameters nearly always fit.

use super::operands::{Operand, Operands};
use nn_host::params::{Kind, Value};
use nn_host::{BlockFormat, DType, Op};

/// Code for two inputs, and for a reduction its `init` and `combine`.
pub const POINTWISE: [&str; 3] =
    ["y0 = x0 + x1;", "y0 = x1; y1 = x0;", "y0 = x0 > x1 ? x0 * x1 : index % 3; y1 = -x1;"];
pub const REDUCTION: [&str; 3] = ["y0 = x0 * x1;", "reduce_y0 = 1;", "reduce_y0 += y0;"];

#[allow(clippy::large_enum_variant, reason = "nearly all arguments are tensors")]
pub enum Argument {
    Absent,
    Number(i32),
    Tensor(Operand),
}

pub struct Step {
    pub op: Op,
    pub inputs: Vec<Argument>,
    pub params: Vec<(&'static str, Value)>,
    /// Which of [`POINTWISE`] it runs.
    pub program: usize,
}

fn list(values: &[usize]) -> Value {
    Value::List(values.iter().map(|&value| value as i64).collect())
}

/// What a slot should hold.
#[derive(Clone)]
enum Want {
    /// A tensor of the call's dtype.
    Plain(Vec<usize>),
    Typed(DType, Vec<usize>),
    /// Indices of this shape, below this bound.
    Indices(Vec<usize>, usize),
}

fn plain(shape: &[usize]) -> Want {
    Want::Plain(shape.into())
}

impl Step {
    /// Nothing if an operand would be too large.
    pub fn draw(source: &mut Operands) -> Option<Self> {
        let op = source.bytes.pick(Op::ALL);
        let allowed: Vec<_> = op.def().dtypes.iter().collect();
        let dtype = match source.bytes.below(4) {
            0 | 1 => DType::F32,
            2 => source.bytes.pick(&allowed),
            _ => source.earlier(|_| true).map_or(DType::F64, |earlier| earlier.view.dtype()),
        };
        let mut step = Self { op, inputs: vec![], params: vec![], program: source.bytes.below(3) };
        let shape = source.shape();
        step.draw_params(source, dtype, &shape);
        let mut wants = step.wants(source, dtype, shape);
        wants.truncate(if op.def().inputs.iter().any(|slot| slot.variadic) {
            9
        } else {
            op.def().inputs.len()
        });
        for (index, want) in wants.into_iter().enumerate() {
            let slot = op.def().input(index).unwrap();
            step.inputs.push(match (source.bytes.below(64), want) {
                (40..56, _) if slot.optional => Argument::Absent,
                (40..56, _) if slot.scalar => Argument::Number(source.bytes.below(7) as i32 - 3),
                (63, _) => source.earlier(|_| true).map_or(Argument::Absent, Argument::Tensor),
                (_, Want::Plain(shape)) => Argument::Tensor(source.draw(dtype, &shape)?),
                (_, Want::Typed(dtype, shape)) => Argument::Tensor(source.draw(dtype, &shape)?),
                (_, Want::Indices(shape, bound)) => {
                    let list = source.indices(shape.iter().product(), bound)?;
                    Argument::Tensor(Operand { view: list.view.view(&shape).unwrap(), ..list })
                }
            });
        }
        Some(step)
    }

    /// Gives each required parameter, and half of the others, a small value of its kind.
    fn draw_params(&mut self, source: &mut Operands, dtype: DType, shape: &[usize]) {
        let (bytes, rank) = (&mut source.bytes, shape.len());
        for field in self.op.def().params.iter().flat_map(|params| params.fields) {
            if !field.required && field.name != "dtype" && bytes.below(2) == 0 {
                continue;
            }
            let value = match (field.name, field.kind) {
                ("dtype", _) if self.op != Op::Cast => dtype.name().into(),
                ("shape", _) => list(shape),
                ("axis", _) => (bytes.below(2 * rank) as i64 - rank as i64).into(),
                ("axes", _) if self.op == Op::Permute => list(&bytes.order(rank)),
                ("axes", _) => list(&(0..rank).filter(|_| bytes.one_in(2)).collect::<Vec<_>>()),
                ("padding", _) => list(&[bytes.below(3), bytes.below(2)]),
                ("size", _) => list(&[bytes.length(), bytes.length()]),
                ("k", _) => bytes.pick(&[1, 2, 1, 3, 0, 8]).into(),
                ("before" | "after", _) => bytes.pick(&[1, 0, 2, 1, -1, -2, 16]).into(),
                (_, Kind::Pair) => list(&[(); 2].map(|()| bytes.pick(&[1, 3, 2, 1, 3]))),
                (_, Kind::Int | Kind::Number) => bytes.pick(&[0, 1, 2, 5, -1, -3, 40]).into(),
                (_, Kind::Real) => bytes.pick(&[0.5, 1.0, 0.25]).into(),
                (_, Kind::Bool) => bytes.one_in(2).into(),
                (_, Kind::Choice(_, choices)) => choices[bytes.below(choices.len())].name.into(),
                _ => (1 + bytes.below(3)).into(),
            };
            self.params.push((field.name, value));
        }
    }

    fn param(&self, name: &str) -> Option<&Value> {
        self.params.iter().find(|(known, _)| *known == name).map(|(_, value)| value)
    }

    fn integer(&self, name: &str, default: i128) -> i128 {
        match self.param(name) {
            Some(Value::Number(number)) => number.to_integer().unwrap(),
            _ => default,
        }
    }

    fn pair(&self, name: &str, default: usize) -> [usize; 2] {
        match self.param(name) {
            Some(Value::List(pair)) => [pair[0] as usize, pair[1] as usize],
            _ => [default; 2],
        }
    }

    /// The height and width that a window of this size makes of an image's.
    fn windows(&self, image: [usize; 2], window: [usize; 2]) -> [usize; 2] {
        let (stride, padding) = (self.pair("stride", 1), self.pair("padding", 0));
        let rounds_up = self.param("ceil_mode") == Some(&true.into());
        [0, 1].map(|axis| {
            let reach = window[axis].saturating_sub(1) * self.pair("dilation", 1)[axis] + 1;
            let room = (image[axis] + 2 * padding[axis]).saturating_sub(reach);
            1 + if rounds_up { room.div_ceil(stride[axis]) } else { room / stride[axis] }
        })
    }

    /// What each input should be. Those past the operation's last are left out later.
    fn wants(&self, source: &mut Operands, dtype: DType, shape: Vec<usize>) -> Vec<Want> {
        use Op::*;
        let bytes = &mut source.bytes;
        let [m, k, n, h, w] = [(); 5].map(|()| bytes.length());
        let same = plain(&shape);
        let mut narrowed = shape[bytes.below(shape.len() + 1) / 2..].to_vec();
        narrowed.iter_mut().filter(|_| bytes.one_in(4)).for_each(|length| *length = 1);
        let axis = self.integer("axis", 0).rem_euclid(shape.len().max(1) as i128) as usize;
        let resized = |length| -> Vec<usize> {
            (0..shape.len()).map(|i| if i == axis { length } else { shape[i] }).collect()
        };
        let along = |length| Want::Plain(resized(length));
        let bound = shape.get(axis).copied().unwrap_or(1);
        let weight = |half: bool, shape: Vec<usize>| {
            Want::Typed(if half && dtype == DType::F32 { DType::Bf16 } else { dtype }, shape)
        };
        let statistic = |shape: &[usize]| Want::Typed(dtype.widened(), shape.into());
        let (image, batch) = ([1 + m % 2, k, h, w], 1 + m % 2);
        let slope = |channels, [h, w]: [usize; 2]| plain(&[batch, channels, h, w]);
        match self.op {
            Reshape => vec![Want::Plain(shape.iter().rev().copied().collect())],
            Expand => vec![plain(&narrowed)],
            Cat => [m, k, n][bytes.below(3)..].iter().map(|&length| along(length)).collect(),
            SliceAssign => vec![same, along(m % 4)],
            Where => vec![Want::Typed(DType::Bool, shape), plain(&narrowed), same],
            MaskedFill => vec![same, Want::Typed(DType::Bool, narrowed)],
            Matmul if bytes.one_in(2) => vec![plain(&[h % 4, m, k]), plain(&[h % 4, k, n])],
            Matmul => vec![plain(&[m, k]), weight(bytes.one_in(4), vec![k, n])],
            Linear => {
                vec![
                    plain(&[m, k]),
                    weight(bytes.one_in(4), vec![n, k]),
                    plain(&[n]),
                    plain(&[m, n]),
                ]
            }
            Quantize => vec![plain(&[m, 32 * (k % 3)])],
            Dequantize | QuantizedLinear | QuantizedGatherRows => {
                let named = |it: &&BlockFormat| self.param("format") == Some(&it.name().into());
                let format = BlockFormat::ALL.iter().find(named).unwrap();
                let (rows, blocks) = (n % 9, 1 + k % 2);
                let w = Want::Typed(DType::U8, vec![rows, blocks * format.bytes()]);
                let x = plain(&[m % 5, blocks * format.elements()]);
                match self.op {
                    QuantizedLinear => vec![x, w, plain(&[rows]), plain(&[m % 5, rows])],
                    _ => vec![w, Want::Indices(vec![h], rows)],
                }
            }
            LinearBackward => vec![plain(&[m, k]), plain(&[n, k]), plain(&[m, n])],
            NllLoss | CrossEntropy => vec![plain(&[m, n]), Want::Indices(vec![m], n), plain(&[m])],
            NllLossBackward => {
                let is_by_row = self.param("reduction") == Some(&"none".into());
                let labels = Want::Indices(vec![m], self.integer("classes", 1) as usize);
                vec![labels, plain(&[m][..is_by_row.into()])]
            }
            Mse => vec![plain(&[m, n]), plain(&[m, n]), plain(&[m])],
            LayerNorm => vec![plain(&[m, n]), plain(&[n]), plain(&[n])],
            LayerNormBackward => {
                let (x, each) = (plain(&[m, n]), statistic(&[m, 1]));
                vec![x.clone(), x, each.clone(), each, plain(&[n])]
            }
            BatchNorm => {
                vec![plain(&image), plain(&[k]), plain(&[k]), statistic(&[k]), statistic(&[k])]
            }
            BatchNormBackward => {
                vec![plain(&image), plain(&image), statistic(&[k]), statistic(&[k]), plain(&[k])]
            }
            RmsNorm => vec![plain(&[m, n]), plain(&[n])],
            RmsNormBackward => {
                vec![plain(&[m, n]), plain(&[m, n]), statistic(&[m, 1]), plain(&[n])]
            }
            GroupNorm | GroupNormBackward => {
                let groups = self.integer("groups", 1) as usize;
                let x = plain(&[batch, k * groups, h, w][..2 + n % 3]);
                let (gamma, each) = (plain(&[k * groups]), statistic(&[batch, groups]));
                match self.op {
                    GroupNorm => vec![x, gamma.clone(), gamma],
                    _ => vec![x.clone(), x, each.clone(), each, gamma],
                }
            }
            Rope => {
                let angles = plain(&[&narrowed[..], &[k]].concat());
                vec![plain(&[&shape[..], &[2 * k]].concat()), angles.clone(), angles]
            }
            Conv2d | Conv2dBackward => {
                let groups = self.integer("groups", 1) as usize;
                let window = bytes.pick(&[[3, 3], [1, 1], [2, 3], [3, 1]]);
                let x = plain(&[batch, k * groups, h, w]);
                let weights = plain(&[n * groups, k, window[0], window[1]]);
                let y = slope(n * groups, self.windows([h, w], window));
                match self.op {
                    Conv2d => vec![x, weights, plain(&[n * groups]), y],
                    _ => vec![x, weights, y],
                }
            }
            MaxPool2d | MaxPool2dBackward | AvgPool2d | AvgPool2dBackward => {
                vec![plain(&image), slope(k, self.windows([h, w], self.pair("kernel", 1)))]
            }
            Upsample2d | Upsample2dBackward | AdaptiveAvgPool2d | AdaptiveAvgPool2dBackward => {
                vec![plain(&image), slope(k, self.pair("size", 1))]
            }
            GatherRows | ScatterAddRows => {
                vec![plain(&[m, n]), Want::Indices(vec![k], m), plain(&[k, n])]
            }
            Gather | Scatter => {
                let mut covered = resized(m);
                covered.iter_mut().filter(|_| bytes.one_in(6)).for_each(|length| *length /= 2);
                vec![same, Want::Indices(covered, bound), along(m)]
            }
            IndexSelect | IndexAdd => vec![same, Want::Indices(vec![m], bound), along(m)],
            Attention | AttentionBackward => {
                let heads = 1 + bytes.below(2);
                let mut wants =
                    vec![plain(&[1, 2, m, k]), plain(&[1, heads, n, k]), plain(&[1, heads, n, w])];
                wants.extend((self.op == AttentionBackward).then(|| plain(&[1, 2, m, w])));
                wants.push(Want::Typed(bytes.pick(&[DType::Bool, dtype]), vec![m, n]));
                wants
            }
            op if Op::BINARY.contains(&op) || matches!(op, Pointwise | PointwiseReduce) => {
                let mut pair = vec![same, plain(&narrowed)];
                pair.rotate_left(bytes.below(2));
                pair
            }
            _ => vec![same; 4],
        }
    }
}
