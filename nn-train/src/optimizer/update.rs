//! The update of one parameter: a kernel where one does it, and otherwise a program.

use super::Shared;
use super::settings::{Method, Settings};
use super::slot::Slot;
use crate::flow::is_owned;
use crate::precision::{in_dtype, widen};
use crate::recording::Watched;
use nn_host::graph::varying;
use nn_host::params::{Adam, Sgd};
use nn_host::{DType, Result, Scalar, Tensor};
use std::fmt::Write;

/// A number in a dtype and on the backend of another tensor, as parameters may differ in both.
pub(super) fn beside(number: &Tensor, dtype: DType, other: &Tensor) -> Result<Tensor> {
    let number = in_dtype(number.clone(), dtype)?;
    if number.backend() == other.backend() {
        Ok(number)
    } else {
        number.to_backend(other.backend())
    }
}

/// What the updates of one step share.
pub(super) struct Step {
    pub shared: Watched<Shared>,
    pub settings: Settings,
    /// What each gradient is multiplied by.
    pub factor: Option<Tensor>,
    /// In mixed precision, whether to update at all.
    pub is_finite: Option<Tensor>,
    /// The learning rate, once a program has needed it.
    pub lr: Option<Tensor>,
}

impl Step {
    /// The gradient of a 16-bit parameter may be f32.
    pub fn update(&mut self, index: usize, slot: &Slot, mut gradient: Tensor) -> Result<()> {
        if self.is_finite.is_some()
            || matches!(self.settings.method, Method::Momentum | Method::Nesterov)
        {
            return self.by_program(slot, gradient);
        }
        if let Some(factor) = &self.factor {
            gradient = widen(gradient)?;
            let factor = beside(factor, gradient.dtype(), &gradient)?;
            if is_owned(&gradient) {
                gradient.mul_(&factor)?
            } else {
                gradient = gradient.mul(&factor)?
            }
        }
        match &slot.second {
            Some(second) => self.adam(index, slot, second, gradient),
            None => self.sgd(slot, gradient),
        }
    }

    fn sgd(&self, slot: &Slot, mut gradient: Tensor) -> Result<()> {
        let parameter = slot.parameter.value();
        let weight_decay = slot.group.decay(&self.settings);
        if weight_decay != 0.0 {
            gradient = widen(parameter.clone())?.mul(weight_decay)?.add(&widen(gradient)?)?;
        }
        let gradient = in_dtype(gradient, parameter.dtype())?;
        let (shared, scale) = (self.shared.clone(), slot.group.scale());
        let next = move || Ok([(shared.get()?.scheduled_lr() * scale).into()]);
        varying(["lr"], next, |[lr]| {
            let sgd = Sgd::new(lr.to_f64()).momentum(self.settings.betas[0]);
            parameter.sgd_update(&gradient, &slot.first, sgd)
        })
    }

    fn adam(&self, index: usize, slot: &Slot, second: &Tensor, gradient: Tensor) -> Result<()> {
        let Settings { betas: betas @ [beta1, beta2], eps, .. } = self.settings;
        let parameter = slot.parameter.value();
        let gradient = in_dtype(gradient, parameter.dtype())?;
        let [l2, shrink] = self.decays(slot);
        let (shared, scale) = (self.shared.clone(), slot.group.scale());
        let next = move || {
            let shared = shared.get()?;
            let lr = shared.scheduled_lr() * scale;
            let steps = shared.slots[index].steps.get() as f64 + 1.0;
            let [first, second] = betas.map(|beta| 1.0 - libm::pow(beta, steps));
            Ok([lr / first, 1.0 / second, 1.0 - lr * shrink].map(Scalar::from))
        };
        varying(["rate", "v_scale", "decay"], next, |numbers| {
            let [rate, v_scale, decay] = numbers.map(Scalar::to_f64);
            let adam = Adam::new(rate).beta1(beta1).beta2(beta2).eps(eps).v_scale(v_scale);
            parameter.adam_update(&gradient, &slot.first, second, adam.decay(decay).l2(l2))
        })
    }

    /// The weight decay that is added to the gradient, and the one that shrinks the parameter.
    fn decays(&self, slot: &Slot) -> [f64; 2] {
        let decay = slot.group.decay(&self.settings);
        if self.settings.method == Method::AdamW { [0.0, decay] } else { [decay, 0.0] }
    }

    /// The learning rate as a tensor, which a replay fills anew where it could not change a weight.
    fn lr_beside(&mut self, parameter: &Tensor) -> Result<Tensor> {
        let (backend, dtype) = (parameter.backend(), parameter.dtype().widened());
        if let Some(lr) =
            self.lr.as_ref().filter(|lr| (lr.backend(), lr.dtype()) == (backend, dtype))
        {
            return Ok(lr.clone());
        }
        let shared = self.shared.clone();
        let next = move || Ok([shared.get()?.scheduled_lr().into()]);
        let lr = varying(["value"], next, |[lr]| backend.full((), lr, dtype))?;
        Ok(self.lr.insert(lr).clone())
    }

    fn by_program(&mut self, slot: &Slot, gradient: Tensor) -> Result<()> {
        let Settings { method, betas: [beta1, beta2], eps, .. } = self.settings;
        let parameter = slot.parameter.value();
        let [l2, shrink] = self.decays(slot);
        let mut formula = Formula::default();
        formula.state.extend([("p", parameter), ("m", &slot.first)]);
        formula.state.extend(slot.second.iter().map(|second| ("v", second)));
        formula.given.extend([("g", gradient), ("lr", self.lr_beside(parameter)?)]);
        formula.numbers.extend([("scale", slot.group.scale()), ("beta1", beta1)]);
        formula.text += "lr *= scale;";

        if let Some(master) = &slot.master {
            // A parameter that is not its master's rounding has been overwritten, as by a load.
            formula.state.push(("master", master));
            formula.given.push(("rounded", master.cast(parameter.dtype())?));
            formula.text += "if (p == rounded) p = master;";
        }
        if let Some(factor) = &self.factor {
            formula.given.push(("factor", beside(factor, parameter.dtype().widened(), parameter)?));
            formula.text += "g *= factor;";
        }
        if l2 != 0.0 {
            formula.numbers.push(("l2", l2));
            formula.text += "g += l2 * p;";
        }
        let is_finite = self.is_finite.as_ref().map(|flag| beside(flag, DType::Bool, parameter));
        let is_finite = is_finite.transpose()?;
        if let Some((updates, is_finite)) = slot.updates.as_ref().zip(is_finite.as_ref()) {
            let [m_scale, v_scale] = corrections(updates, is_finite, [beta1, beta2], parameter)?;
            formula.given.extend([("m_scale", m_scale), ("v_scale", v_scale)]);
            formula.numbers.extend([
                ("rest1", 1.0 - beta1),
                ("beta2", beta2),
                ("rest2", 1.0 - beta2),
            ]);
            formula.numbers.extend([("eps", eps), ("shrink", shrink)]);
        }
        formula.text += match method {
            Method::Velocity => "m = beta1 * m - lr * g; p += m;",
            Method::Momentum => "m = beta1 * m + g; p -= lr * m;",
            Method::Nesterov => "m = beta1 * m + g; p -= lr * (g + beta1 * m);",
            Method::Adam | Method::AdamW => {
                "m = beta1 * m + rest1 * g; v = beta2 * v + rest2 * g * g;
                 p = p * (1 - lr * shrink) - lr * m_scale * m / (sqrt(v_scale * v) + eps);"
            }
        };
        if slot.master.is_some() {
            formula.text += "master = p;";
        }
        formula.run(is_finite.as_ref())
    }
}

/// Counts an update unless it is skipped, and gives what undoes the bias of Adam's two moments.
fn corrections(
    updates: &Tensor,
    is_finite: &Tensor,
    betas: [f64; 2],
    parameter: &Tensor,
) -> Result<[Tensor; 2]> {
    let code = "y0 = -1 / expm1((x0 + 1) * w0); y1 = -1 / expm1((x0 + 1) * w1); y2 = x0 + x1;";
    let dtype = parameter.dtype().widened();
    let program = updates.backend().pointwise(code).inputs([updates, is_finite]);
    let program = program.weights(betas.map(|beta| libm::log(beta).max(-100.0)));
    let [first, second, _] = program.output_as(dtype).output_as(dtype).output(updates).tensors()?;
    Ok([first, second])
}

/// A program that calls its operands by name, and writes the state in place.
#[derive(Default)]
struct Formula<'a> {
    state: Vec<(&'static str, &'a Tensor)>,
    given: Vec<(&'static str, Tensor)>,
    numbers: Vec<(&'static str, f64)>,
    text: String,
}

impl Formula<'_> {
    /// Where the condition is false, the state stays as it is.
    fn run(self, condition: Option<&Tensor>) -> Result<()> {
        let given = self.given.iter().map(|(name, tensor)| (*name, tensor));
        let (names, tensors): (Vec<_>, Vec<_>) = self.state.iter().copied().chain(given).unzip();
        let mut code = String::new();
        for (at, name) in names.iter().enumerate() {
            _ = write!(code, "dtype {name} = x{at};");
        }
        for (at, (name, _)) in self.numbers.iter().enumerate() {
            _ = write!(code, "dtype {name} = w{at};");
        }
        let holds = condition.map_or("true".into(), |_| format!("x{}", tensors.len()));
        _ = write!(code, "if ({holds}) {{ {} }}", self.text);
        for (at, (name, _)) in self.state.iter().enumerate() {
            _ = write!(code, "y{at} = {name};");
        }
        let program =
            tensors[0].backend().pointwise(&code).inputs(tensors.iter().copied()).inputs(condition);
        let program = program.weights(self.numbers.iter().map(|&(_, number)| number));
        program.outputs(self.state.iter().map(|&(_, tensor)| tensor)).run().map(drop)
    }
}
