//! A program as it is drawn. Each line runs at once, and is kept only if it is valid.

use super::program::*;
use crate::sequences::operands::{Bytes, Operand, Operands, places, read};
use crate::sequences::recipes::{Argument, POINTWISE, REDUCTION, Step};
use nn_host::{Backend, DType, Op, Result, Scalar, Tensor};
use std::collections::HashSet;
use std::rc::Rc;

/// No larger result is kept.
const MOST_ELEMENTS: usize = 4000;

pub struct Draft<'a> {
    pub program: Program,
    machine: Machine,
    source: Operands<'a>,
    /// By `Id`.
    operands: Vec<Operand>,
    /// The tensors that later lines may pick, latest last.
    open: Vec<Id>,
    /// One choice in this many departs from the usual one.
    slips: usize,
    /// Whether it has NaN, infinities and large numbers, which would hide much if all had them.
    is_harsh: bool,
}

impl<'a> Draft<'a> {
    pub fn new(backend: &Backend, bytes: &'a [u8]) -> Self {
        let mut bytes = Bytes(bytes);
        Self {
            program: Program::default(),
            machine: Machine::new(backend),
            operands: vec![],
            open: vec![],
            slips: bytes.pick(&[250, 40, 16, 6]),
            is_harsh: bytes.one_in(6),
            source: Operands { bytes, backend: backend.clone(), kept: vec![] },
        }
    }

    pub fn bytes(&mut self) -> &mut Bytes<'a> {
        &mut self.source.bytes
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        self.bytes().pick(choices)
    }

    pub fn one_in(&mut self, count: usize) -> bool {
        self.bytes().one_in(count)
    }

    pub fn slip(&mut self) -> bool {
        self.one_in(self.slips)
    }

    /// The usual choice, or by a slip another.
    pub fn or<T: Clone>(&mut self, usual: T, others: &[T]) -> T {
        if self.slip() { self.pick(others) } else { usual }
    }

    pub fn tensor(&self, id: Id) -> &Tensor {
        &self.operands[id.0].view
    }

    pub fn shape(&self, id: Id) -> Vec<usize> {
        self.tensor(id).shape().into()
    }

    pub fn dtype(&self, id: Id) -> DType {
        self.tensor(id).dtype()
    }

    /// One of the tensors that fit, and most often a recent one.
    pub fn earlier(&mut self, fits: impl Fn(&Tensor) -> bool) -> Option<Id> {
        let fitting = Vec::from_iter(self.open.iter().copied().filter(|&id| fits(self.tensor(id))));
        let reach = self.pick(&[1, 3, 8, 200]).min(fitting.len());
        fitting.iter().rev().nth(self.bytes().below(reach)).copied()
    }

    fn name(&mut self, operand: Operand) -> Id {
        let id = Id(self.operands.len());
        self.machine.set(id, operand.view.clone());
        self.operands.push(operand);
        id
    }

    fn given_under(&mut self, tensor: &Tensor) -> Option<&mut Given> {
        let operands = &self.operands;
        self.program.given.iter_mut().find(|it| operands[it.id.0].whole.shares_storage(tensor))
    }

    /// Makes a view of a new storage one of the given tensors.
    fn give(&mut self, operand: Operand, role: Role) -> Id {
        let Operand { view, whole } = &operand;
        let mut storage = Data::of(whole);
        if !self.is_harsh && storage.dtype.is_float() {
            storage.map(|x| if x.abs() <= 2.0 { x } else { 0.375 });
            storage.write(whole);
        }
        let place = Place {
            storage: self.program.given.len(),
            shape: view.shape().into(),
            strides: view.strides().into(),
            offset: view.offset(),
        };
        let id = self.name(operand);
        self.program.given.push(Given { id, role, place, storage });
        id
    }

    pub fn role(&mut self) -> Role {
        self.pick(&[Role::Input, Role::Input, Role::State, Role::Constant])
    }

    /// A new given tensor, which is mostly row-major.
    pub fn fresh(&mut self, role: Role, dtype: DType, shape: &[usize]) -> Option<Id> {
        let len = Some(shape.iter().product()).filter(|&len| len <= MOST_ELEMENTS)?;
        self.source.kept.clear();
        let operand = match self.slip() || self.one_in(8) {
            true => self.source.draw(dtype, shape)?,
            false => Operand::new(self.source.storage(dtype, len).view(shape).ok()?),
        };
        let id = self.give(operand, role);
        self.open.push(id);
        Some(id)
    }

    /// The same with no element below a half, as for a variance.
    pub fn positive(&mut self, role: Role, dtype: DType, shape: &[usize]) -> Option<Id> {
        let id = self.fresh(role, dtype, shape)?;
        let storage = &mut self.program.given.last_mut()?.storage;
        storage.map(|x| x.abs() + 0.5);
        storage.write(&self.operands[id.0].whole);
        Some(id)
    }

    /// An earlier tensor, any view of an earlier storage, or a new tensor.
    pub fn operand(&mut self, dtype: DType, shape: &[usize]) -> Option<Id> {
        let earlier = match self.bytes().below(8) {
            0..5 => self.earlier(|it| it.dtype() == dtype && it.shape() == shape),
            5 => self.strided(dtype, shape),
            _ => None,
        };
        let role = self.role();
        earlier.or_else(|| self.fresh(role, dtype, shape))
    }

    /// A view with any strides, mostly of an earlier storage.
    pub fn strided(&mut self, dtype: DType, shape: &[usize]) -> Option<Id> {
        let operand = self.offer().draw(dtype, shape)?;
        self.adopt(operand)
    }

    /// The source of the sequences' operands, which may then use the latest tensors.
    fn offer(&mut self) -> &mut Operands<'a> {
        let latest = self.open.iter().rev().take(8);
        self.source.kept = latest.map(|id| self.operands[id.0].clone()).collect();
        &mut self.source
    }

    /// The program's name for an operand that the source has drawn.
    fn adopt(&mut self, operand: Operand) -> Option<Id> {
        let view = &operand.view;
        let shares = |it: &Operand| it.view.shares_storage(view);
        let Some(base) = self.operands.iter().position(shares) else {
            let role = self.role();
            // Other integers may be indices, which nothing is to write.
            let is_open = view.dtype().is_float() || self.source.kept.iter().any(shares);
            let id = self.give(operand, role);
            self.open.extend(is_open.then_some(id));
            return Some(id);
        };
        let layout = |it: &Tensor| (it.shape().to_vec(), it.strides().to_vec(), it.offset());
        let is_same = |it: &Operand| shares(it) && layout(&it.view) == layout(view);
        if let Some(same) = self.operands.iter().position(is_same) {
            return Some(Id(same));
        }
        if let Some(given) = self.given_under(view).filter(|given| given.role.is_input()) {
            given.role = Role::PinnedInput;
        }
        let (shape, strides, offset) = layout(view);
        self.method(Id(base), move |x| x.as_strided(&shape, &strides, offset))
    }

    /// A call of any operation.
    pub fn any_call(&mut self) -> Option<Call> {
        let Step { op, inputs, params, program } = Step::draw(self.offer())?;
        let mut call = Call { params, ..Call::new(op, None::<Id>) };
        for input in inputs {
            call.inputs.push(match input {
                Argument::Absent => Arg::Absent,
                Argument::Number(number) => Arg::Number(number.into()),
                Argument::Tensor(operand) => self.adopt(operand)?.into(),
            });
        }
        match op {
            Op::Pointwise => call.code.push(POINTWISE[program]),
            Op::PointwiseReduce => call.code.extend(REDUCTION),
            _ => {}
        }
        Some(call)
    }

    /// Runs an action, and gives its results unless they are wrong or of no use.
    fn attempt(&self, action: &Action) -> Option<Vec<Option<Tensor>>> {
        let Action::Call(call) = action else { return action.run(&self.machine).ok() };
        let is_constant = |id: Id| {
            let mut constants = self.program.given.iter().filter(|it| it.role == Role::Constant);
            constants.any(|it| self.tensor(it.id).shares_storage(self.tensor(id)))
        };
        if call.written().any(is_constant) {
            return None;
        }
        let results = call.run(&self.machine).ok()?;
        self.machine.backend.sync().ok()?;
        let made = Vec::from_iter(results.iter().flatten());
        let is_valid = made.iter().all(|y| y.len() <= MOST_ELEMENTS)
            && made.iter().enumerate().all(|(at, a)| made[..at].iter().all(|b| !overlap(a, b)));
        (is_valid && (self.is_harsh || made.into_iter().all(is_tame))).then_some(results)
    }

    /// Adds a line as it is, and gives its results.
    pub fn push(&mut self, action: Action) -> Option<Vec<Option<Id>>> {
        let mut results = Vec::new();
        for view in self.attempt(&action)? {
            results.push(view.map(|view| {
                let known = self.operands.iter().find(|it| it.whole.shares_storage(&view));
                let operand = match known {
                    Some(known) => Operand { view, whole: known.whole.clone() },
                    None => {
                        self.program.sizes.push(view.len() * view.dtype().size());
                        Operand::new(view)
                    }
                };
                self.name(operand)
            }));
        }
        self.open.extend(results.iter().flatten());
        self.program.lines.push(Line { action, results: results.clone() });
        Some(results)
    }

    pub fn method(
        &mut self,
        x: Id,
        method: impl Fn(&Tensor) -> Result<Tensor> + 'static,
    ) -> Option<Id> {
        self.push(Action::Method(x, Rc::new(method)))?[0]
    }

    /// The same call with each output new, skipped, overwritten or accumulated.
    pub fn redirect(&mut self, mut call: Call) -> Option<Call> {
        call.outputs.clear();
        let results = self.attempt(&Action::Call(call.clone()))?;
        for (output, y) in results.iter().enumerate() {
            let updates = call.op.def().output(output).is_some_and(|slot| slot.updates.is_some());
            let dest = match (y, self.bytes().below(6)) {
                (None, _) => Dest::Skip,
                (Some(_), choice) if updates || choice == 0 => Dest::New,
                (Some(_), 1 | 2) if results.len() > 1 => Dest::Skip,
                (Some(y), choice) => {
                    let is_alike =
                        |&id: &Id| (self.dtype(id), &*self.shape(id)) == (y.dtype(), y.shape());
                    let input = call.tensors().find(is_alike).filter(|_| choice % 2 == 1);
                    let factor = self.pick(&[0.0, 0.0, 1.0, -0.5]);
                    let target = input.or_else(|| self.operand(y.dtype(), y.shape()))?;
                    Dest::Into(target, if y.dtype().is_float() { factor } else { 0.0 })
                }
            };
            call.outputs.push(dest);
        }
        Some(call)
    }

    /// Adds a call. By slips, its results go elsewhere, or something else uses or changes them.
    pub fn call_all(&mut self, call: Call) -> Option<Vec<Option<Id>>> {
        let redirected = if self.slip() { self.redirect(call.clone()) } else { None };
        let mut used = Vec::from_iter(call.tensors());
        let results = redirected.and_then(|call| self.push(Action::Call(call)));
        let results = results.or_else(|| self.push(Action::Call(call)))?;
        used.extend(results.iter().flatten());
        if !used.is_empty() && self.slip() {
            let victim = self.pick(&used);
            self.disturb(victim);
        }
        Some(results)
    }

    /// The same for its first result.
    pub fn call(&mut self, call: Call) -> Option<Id> {
        *self.call_all(call)?.first()?
    }

    /// Adds lines whose results need not be of moderate size.
    pub fn wildly<R>(&mut self, add: impl FnOnce(&mut Self) -> R) -> R {
        let was_harsh = std::mem::replace(&mut self.is_harsh, true);
        let result = add(self);
        self.is_harsh = was_harsh;
        result
    }

    /// Does something to a tensor that a pass must not overlook.
    pub fn disturb(&mut self, x: Id) -> Option<()> {
        let part = if self.one_in(3) { self.method(x, |x| x.slice(-1, 1..))? } else { x };
        let call = match self.bytes().below(4) {
            0 => {
                self.program.outputs.push(part);
                return Some(());
            }
            1 => Call::new(Op::Copy, [part]),
            2 => Call::new(Op::Add, [part]).and(1.0).to(Dest::Into(part, 0.0)),
            _ => Call::new(Op::Neg, [part]).to(Dest::Into(part, 0.0)),
        };
        let is_read = call.outputs.is_empty();
        let y = self.push(Action::Call(call))?[0];
        self.program.outputs.extend(y.filter(|_| is_read));
        Some(())
    }
}

/// Whether two tensors have an element in common. As outputs, they are written in no stated order.
fn overlap(a: &Tensor, b: &Tensor) -> bool {
    a.shares_storage(b)
        && !HashSet::<usize>::from_iter(places(a)).is_disjoint(&HashSet::from_iter(places(b)))
}

/// Whether most of a tensor's floats are of moderate size.
fn is_tame(tensor: &Tensor) -> bool {
    let is_moderate = |&bits: &u64| Scalar::from_bits(tensor.dtype(), bits).to_f64().abs() < 1e3;
    !tensor.dtype().is_float()
        || read(tensor).into_iter().filter(is_moderate).count() * 4 >= tensor.len() * 3
}
