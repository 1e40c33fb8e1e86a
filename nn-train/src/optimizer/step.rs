//! From a loss to the updates: the backward pass, the joint norm, and the counts.

use super::Optimizer;
use super::settings::Settings;
use super::slot::Slot;
use super::update::{Step, beside};
use crate::precision::widen;
use crate::{Var, ensure, graph};
use nn_host::graph::effect;
use nn_host::{DType, Result, Tensor};

/// The Euclidean norm of some tensors together.
fn joint_norm(tensors: impl Iterator<Item = Tensor>) -> Result<Option<Tensor>> {
    let mut total: Option<Tensor> = None;
    for tensor in tensors {
        let tensor = widen(tensor)?;
        let squares = tensor.mul(&tensor)?.sum(..)?;
        total = Some(match total {
            Some(total) => total.add(&beside(&squares, total.dtype(), &total)?)?,
            None => squares,
        });
    }
    total.map(|total| total.sqrt()).transpose()
}

impl Optimizer {
    /// The backward pass of a loss, and then a [`step`](Self::step).
    pub fn minimize(&mut self, loss: &Var) -> Result<()> {
        self.backward(loss)?;
        self.step()
    }

    /// [`Var::backward`], times the loss scale in [mixed precision](Self::mixed_precision).
    pub fn backward(&self, loss: &Var) -> Result<()> {
        let Some(scaler) = &self.0.scaler else { return loss.backward() };
        let root = loss.single_root()?;
        let scale = beside(&scaler.scale, loss.dtype().widened(), loss.value())?;
        graph::backward(root, Some(scale.view(loss.shape())?), scaler.number)
    }

    /// The Euclidean norm of all the gradients together, on the device and without the loss scale.
    /// `None` if there are none.
    pub fn grad_norm(&self) -> Result<Option<Tensor>> {
        match (self.scaled_norm()?, &self.0.scaler) {
            (Some(norm), Some(scaler)) => {
                norm.div(&beside(&scaler.scale, norm.dtype(), &norm)?).map(Some)
            }
            (norm, _) => Ok(norm),
        }
    }

    fn scaled_norm(&self) -> Result<Option<Tensor>> {
        joint_norm(self.0.slots.iter().filter_map(|slot| slot.parameter.grad()))
    }

    /// Updates each parameter that has a gradient, and removes that gradient.
    ///
    /// # Errors
    /// A setting is out of range, a gradient has another loss scale, or one is of a parameter that was
    /// frozen when the optimizer was made. Nothing has changed in these cases. Or the backend fails.
    pub fn step(&mut self) -> Result<()> {
        let settings = self.checked_settings()?;
        self.check_gradients()?;
        let needs_norm = settings.max_norm.is_some() || self.0.scaler.is_some();
        let norm = if needs_norm { self.scaled_norm()? } else { None };
        self.update(settings, norm, self.0.slots.iter().map(|slot| slot.parameter.take_grad()))
    }

    /// Removes the gradients without a step.
    pub fn zero_grad(&self) {
        self.0.slots.iter().for_each(|slot| drop(slot.parameter.take_grad()));
    }

    /// The parameters that it updates.
    #[doc(hidden)]
    pub fn trained(&self) -> Vec<Var> {
        self.0.slots.iter().map(|slot| slot.parameter.clone()).collect()
    }

    /// All its settings, in lines that can be compared.
    #[doc(hidden)]
    pub fn describe(&self) -> String {
        let groups =
            self.0.slots.iter().map(|slot| format!("\n{:?} in {:?}", slot.path, slot.group));
        format!("{:?}{}", self.0.settings().clone(), String::from_iter(groups))
    }

    /// The first half of a step: removes and gives the gradient of each [`trained`](Self::trained) parameter.
    #[doc(hidden)]
    pub fn take_gradients(&self) -> Result<Vec<Option<Tensor>>> {
        self.check_gradients()?;
        Ok(self.0.slots.iter().map(|slot| slot.parameter.take_grad()).collect())
    }

    /// The second half, with such gradients and their joint norm, both still with the loss scale.
    #[doc(hidden)]
    pub fn step_on(
        &mut self,
        gradients: impl Iterator<Item = Option<Tensor>>,
        norm: &Tensor,
    ) -> Result<()> {
        self.update(self.checked_settings()?, Some(norm.clone()), gradients)
    }

    /// The settings, of which a replay follows only the rate.
    fn checked_settings(&self) -> Result<Settings> {
        let settings = self.0.settings().clone();
        settings.check()?;
        let recorded = settings.clone();
        self.watch().require(move |shared| {
            let now = shared.settings().clone();
            now.check()?;
            ensure!(
                Settings { lr: recorded.lr, ..now } == recorded,
                Stale,
                "replay: a setting of the optimizer other than its rate has changed. Record again."
            );
            Ok(())
        });
        Ok(settings)
    }

    fn check_gradients(&self) -> Result<()> {
        for (path, parameter) in &self.0.left_out {
            ensure!(
                parameter.grad().is_none(),
                Invalid,
                "optimizer: {path:?} has a gradient, but was frozen when the optimizer was made. To \
                 unfreeze it later, make the optimizer before freezing it."
            );
        }
        let scaler = self.0.scaler.as_ref().map_or(0, |scaler| scaler.number);
        for Slot { path, parameter, .. } in &self.0.slots {
            let is_own = parameter.node.as_ref().is_none_or(|node| node.is_scaled_by(scaler));
            ensure!(
                is_own || parameter.grad().is_none(),
                Invalid,
                "optimizer: the gradient of {path:?} does not have this optimizer's loss scale. In \
                 mixed precision, a gradient must come from the backward of the optimizer that uses it."
            );
        }
        Ok(())
    }

    fn update(
        &self,
        settings: Settings,
        norm: Option<Tensor>,
        gradients: impl Iterator<Item = Option<Tensor>>,
    ) -> Result<()> {
        let mut step =
            Step { shared: self.watch(), settings, factor: None, is_finite: None, lr: None };
        match (norm, &self.0.scaler, step.settings.max_norm) {
            (Some(norm), Some(scaler), max_norm) => {
                let norm = beside(&norm, DType::F32, &scaler.scale)?;
                [step.factor, step.is_finite] = scaler.judge(&norm, max_norm)?.map(Some);
            }
            (Some(norm), None, Some(max_norm)) => {
                step.factor = Some(norm.add(1e-6)?.rdiv(max_norm)?.minimum(1)?);
            }
            _ => {}
        }
        for (index, (slot, gradient)) in self.0.slots.iter().zip(gradients).enumerate() {
            let Some(gradient) = gradient else { continue };
            step.update(index, slot, gradient)?;
            self.count_update(index);
        }
        if step.settings.schedule.is_some() {
            let steps = self.0.scheduled_steps.clone();
            effect(move || {
                let (steps, before) = (steps.clone(), steps.advance(1));
                move || steps.set(before)
            });
        }
        Ok(())
    }

    /// Counts a parameter's update. After a failed replay, that stands only if it got that far.
    fn count_update(&self, index: usize) {
        let watched = self.watch();
        effect(move || {
            let before = watched.get().map(|shared| {
                let slot = &shared.slots[index];
                (slot.steps.advance(1), slot.first.write_count())
            });
            let watched = watched.clone();
            move || {
                let (Ok(shared), Ok((steps, writes))) = (watched.get(), before) else { return };
                let slot = &shared.slots[index];
                if slot.first.write_count() == writes {
                    slot.steps.set(steps);
                } else if let Some(node) = &slot.parameter.node {
                    node.note_spent();
                }
            }
        });
    }
}
