//! The variables in scope, and what each holds on the path through the branches so far.

use super::MAX_LOCALS;
use super::builder::{Builder, Value};
use super::diagnostic::quote;
use nn_plugin_api::DType;
use std::collections::BTreeMap;

/// What a variable holds. `None` means that some path has not set it.
type Held = Option<Value>;

struct Variable {
    name: String,
    dtype: DType,
    held: Held,
}

struct Branch {
    condition: Value,
    /// How many variables were in scope at its start. Later ones end before it does.
    outer: usize,
    /// For each variable that it assigns: what that held before, and where the condition holds.
    changes: BTreeMap<usize, (Held, Held)>,
}

/// Variables go by their position, and the operands come first.
#[derive(Default)]
pub(super) struct Variables {
    all: Vec<Variable>,
    scopes: Vec<usize>,
    branches: Vec<Branch>,
}

impl Variables {
    /// Adds a variable to the innermost scope, and gives its position.
    pub(super) fn add(&mut self, name: String, dtype: DType, held: Held) -> usize {
        self.all.push(Variable { name, dtype, held });
        self.all.len() - 1
    }

    pub(super) fn declare(&mut self, name: &str, dtype: DType) -> Result<(), String> {
        if self.find(name) >= self.scopes.last().copied() {
            return Err(format!("{} is already declared in this block", quote(name)));
        }
        if self.all.len() - self.scopes[0] == MAX_LOCALS {
            return Err(format!("there are more locals than the limit of {MAX_LOCALS}"));
        }
        self.add(name.into(), dtype, None);
        Ok(())
    }

    pub(super) fn find(&self, name: &str) -> Option<usize> {
        self.all.iter().rposition(|variable| variable.name == name)
    }

    pub(super) fn name(&self, place: usize) -> &str {
        &self.all[place].name
    }

    pub(super) fn dtype(&self, place: usize) -> DType {
        self.all[place].dtype
    }

    pub(super) fn get(&self, place: usize) -> Held {
        self.all[place].held
    }

    pub(super) fn set(&mut self, place: usize, held: Held) {
        let before = std::mem::replace(&mut self.all[place].held, held);
        if let Some(branch) = self.branches.last_mut().filter(|branch| place < branch.outer) {
            branch.changes.entry(place).or_insert((before, before));
        }
    }

    pub(super) fn open_scope(&mut self) {
        self.scopes.push(self.all.len());
    }

    pub(super) fn close_scope(&mut self) {
        self.all.truncate(self.scopes.pop().expect("the parser pairs scopes"));
    }

    pub(super) fn start_branch(&mut self, condition: Value) {
        self.branches.push(Branch { condition, outer: self.all.len(), changes: BTreeMap::new() });
    }

    /// Puts aside what the first side assigned.
    pub(super) fn switch_sides(&mut self) {
        let branch = self.branches.last_mut().expect("the parser pairs branches");
        for (&place, (before, first)) in &mut branch.changes {
            *first = std::mem::replace(&mut self.all[place].held, *before);
        }
    }

    /// Turns the assignments of both sides into selects, and gives the condition.
    pub(super) fn end_branch(&mut self, builder: &mut Builder) -> Value {
        let branch = self.branches.pop().expect("the parser pairs branches");
        for (place, (before, first)) in branch.changes {
            let second = std::mem::replace(&mut self.all[place].held, before);
            self.set(place, first.zip(second).map(|(a, b)| builder.select(branch.condition, a, b)));
        }
        branch.condition
    }
}
