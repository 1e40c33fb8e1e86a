//! Reads the structs named `...Options`: a size, and then a word or two for each optional parameter.

use crate::error::{invalid, unsupported};
use crate::pointers::{Count, Items};
use crate::request::Request;
use nn_host::Result;
use nn_host::params::{Kind, Value};

/// Far more than any version's struct will have.
const MOST_BYTES: u64 = 4096;
/// The ABI minor of the first release. A caller's struct may lack only later fields.
const FIRST_RELEASE: u32 = 1;

/// A pointer to one of them, or null for the defaults.
#[repr(transparent)]
pub(super) struct Options<'a>(Items<'a, u64>);

impl Options<'_> {
    pub(super) fn add_to(&self, request: &mut Request) -> Result<()> {
        // SAFETY: the struct starts with its size.
        let Some(&size) = self.0.optional("options", unsafe { Count::new(1) })?.first() else {
            return Ok(());
        };
        let wrong_size = || {
            invalid(format!("options has the struct_size {size}. Start from its NN_..._DEFAULTS."))
        };
        if !(8..=MOST_BYTES).contains(&size) || !size.is_multiple_of(8) {
            return Err(wrong_size());
        }
        // SAFETY: it has that size.
        let mut words = &self.0.get("options", unsafe { Count::new(size as usize / 8) })?[1..];

        let fields = request.op.def().params.iter().flat_map(|params| params.fields);
        for field in fields.filter(|field| !field.required && field.name != "dtype") {
            let own = match words.split_off(..if field.kind == Kind::Pair { 2 } else { 1 }) {
                Some(own) => own,
                None if field.since > FIRST_RELEASE => break,
                None => return Err(wrong_size()),
            };
            let (integer, real) = (own[0].cast_signed(), f64::from_bits(own[0]));
            let value: Option<Value> = match field.kind {
                _ if field.name == "ignore_index" => (integer != i64::MIN).then(|| integer.into()),
                Kind::Number => (!real.is_nan()).then(|| real.into()),
                Kind::Real => Some(real.into()),
                Kind::Unsigned => Some(own[0].into()),
                Kind::Bool => Some((integer != 0).into()),
                Kind::Pair => Some([integer, own[1].cast_signed()].into()),
                _ => Some(integer.into()),
            };
            request.params.extend(value.map(|value| (field.name, value)));
        }
        match words.iter().all(|&word| word == 0) {
            true => Ok(()),
            false => Err(unsupported("options sets a field from a later version of libnn")),
        }
    }
}
