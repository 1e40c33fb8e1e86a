//! Reading a plugin's declarations, of which nothing is trusted but that its pointers lead somewhere.

use super::{CustomOp, CustomParam};
use crate::discovery::{one_line, quoted};
use crate::params::ParamsDef;
use crate::table::{Row, read_sized, text};
use crate::{DType, Op};
use nn_plugin_api::abi::{self, NnCustomOp, NnCustomOps, NnCustomParam, NnPlugin, names};
use nn_plugin_api::{DTypes, Key, ParamKind, Slot};
use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

const MOST_OPS: usize = 4096;
/// For each of the inputs, the outputs and the parameters.
const MOST_NAMES: usize = 32;
const LONGEST_NAME: usize = 64;
/// What `nn_call` and case files take beside an operation's parameters.
const RESERVED_PARAMS: [&str; 2] = ["factor", "skip"];
const KNOWN_FLAGS: u32 = abi::NN_ROW_STRIDED | abi::NN_ROW_ACCUMULATE | abi::NN_ROW_IN_PLACE;

/// What a plugin has declared.
#[derive(Clone, Copy, Default)]
pub(crate) struct Declared {
    pub ops: &'static [CustomOp],
    /// A sentence for each declaration, or part of one, that this host does not use.
    pub ignored: &'static [String],
}

/// A plugin's table never changes and is never unloaded, so this reads it once and keeps the result.
///
/// # Safety
/// `plugin` obeys the ABI.
pub(crate) unsafe fn declared_by(plugin: &NnPlugin) -> Declared {
    /// By the extension's address and the plugin's minor.
    static KNOWN: Mutex<BTreeMap<(usize, u32), Declared>> = Mutex::new(BTreeMap::new());

    let Some(extension) = plugin.extension else { return Declared::default() };
    // SAFETY: the slot gives null or the static table of that name.
    let found = unsafe { extension(names::CUSTOM.as_ptr()).cast::<NnCustomOps>().as_ref() };
    let Some(table) = found else { return Declared::default() };
    let key = (std::ptr::from_ref(table).addr(), plugin.abi_minor);
    *KNOWN.lock().unwrap_or_else(PoisonError::into_inner).entry(key).or_insert_with(|| {
        let mut ignored = Vec::new();
        // SAFETY: the caller's promise.
        let ops =
            unsafe { read_all(table, plugin.abi_minor, &mut ignored) }.unwrap_or_else(|why| {
                ignored.push(format!("all the library's own operations are ignored: {why}."));
                Vec::new()
            });
        Declared { ops: ops.leak(), ignored: ignored.leak() }
    })
}

/// Whether an own operation can have this name. No operation of nn's can.
pub(crate) fn is_custom_name(name: &str) -> bool {
    name.len() <= LONGEST_NAME && name.contains('.') && name.split('.').all(is_word)
}

fn is_word(name: &str) -> bool {
    name.len() <= LONGEST_NAME
        && name.starts_with(|c: char| c.is_ascii_lowercase())
        && name.bytes().all(|c| matches!(c, b'a'..=b'z' | b'0'..=b'9' | b'_'))
}

fn no_word(what: &str, name: &str) -> String {
    format!(
        "{what} {} must be 1 to {LONGEST_NAME} lower-case letters, digits and _, with a letter first",
        quoted(name)
    )
}

/// Copies an array of at most `most` structs that can grow. `names` are those of its count and size.
///
/// # Safety
/// Unless it is null, `first` has `count` structs, `size` bytes apart.
unsafe fn read_array<T>(
    first: *const T,
    (count, size): (usize, usize),
    most: usize,
    [count_name, size_name]: [&str; 2],
) -> Result<Vec<T>, String> {
    /// No later version's struct is larger.
    const LARGEST: usize = 4096;
    let least = size_of::<T>();
    match count {
        0 => Ok(Vec::new()),
        _ if count > most => Err(format!("{count_name} is {count}, of at most {most}")),
        _ if first.is_null() => Err(format!("{count_name} is {count}, and the array is null")),
        _ if !(least..=LARGEST).contains(&size) => {
            Err(format!("{size_name} is {size}, and this version's struct has {least} bytes"))
        }
        _ => {
            // SAFETY: the caller's promise.
            let copy = |i| unsafe { read_sized(first.byte_add(i * size), size) };
            Ok((0..count).map(copy).collect())
        }
    }
}

/// # Safety
/// `table` obeys the ABI.
unsafe fn read_all(
    table: &NnCustomOps,
    minor: u32,
    ignored: &mut Vec<String>,
) -> Result<Vec<CustomOp>, String> {
    let (major, since) = (abi::NN_ABI_MAJOR, Op::Custom.since());
    if minor < since {
        return Err(format!(
            "they came with ABI {major}.{since}, and the plugin states {major}.{minor}. Raise \
             NN_PLUGIN_MINOR in C, or Plugin::ABI_MINOR in Rust"
        ));
    }
    // SAFETY: the caller's promise.
    let records = unsafe {
        read_array(table.ops, (table.count, table.op_size), MOST_OPS, ["count", "op_size"])
    }?;
    let mut ops: Vec<CustomOp> = Vec::new();
    for (index, raw) in records.iter().enumerate() {
        // SAFETY: it is null or a C string.
        let name = unsafe { text(raw.name) }.unwrap_or_default();
        let subject = format!("own operation {index} of the library, {},", quoted(&name));
        let outcome = match ops.iter().any(|op| op.name == name) {
            true => Err("an earlier one has that name".into()),
            // SAFETY: the caller's promise.
            false => unsafe { read(raw, name, index, minor) },
        };
        let op = match outcome {
            Ok(op) => op,
            Err(why) => {
                ignored.push(format!("{subject} is ignored: {why}."));
                continue;
            }
        };
        let unused_dtypes = op.def.dtypes.iter().fold(raw.dtypes, |bits, it| bits & !bit(it));
        for (what, bits) in
            [("dtypes", unused_dtypes), ("flags", (raw.flags & !KNOWN_FLAGS).into())]
        {
            if bits != 0 {
                ignored.push(format!(
                    "{subject} has the {what} {bits:#x}, which are ignored. Correct them, or use \
                     a newer nn."
                ));
            }
        }
        ops.push(op);
    }
    Ok(ops)
}

fn bit(dtype: DType) -> u64 {
    1 << dtype.code()
}

/// The operation at `index`, or why the host cannot use it.
///
/// # Safety
/// `raw` obeys the ABI.
unsafe fn read(
    raw: &NnCustomOp,
    name: String,
    index: usize,
    minor: u32,
) -> Result<CustomOp, String> {
    if is_word(&name) {
        return Err(format!(
            "a name without a dot is nn's own, now or in a later version. Give it a prefix, as in \
             \"acme.{name}\""
        ));
    } else if !is_custom_name(&name) {
        return Err(format!(
            "its name must be like \"acme.swiglu\": at most {LONGEST_NAME} lower-case letters, \
             digits, _ and dots, with a letter first and after each dot"
        ));
    }
    if raw.reserved != 0 {
        return Err(format!("its reserved field is {}. Zero it, or use a newer nn", raw.reserved));
    }
    let infer = raw.infer.ok_or("its infer is null")?;
    let kernel = raw.kernel.ok_or("its kernel is null")?;
    let is_taken = |dtype: &DType| raw.dtypes & bit(*dtype) != 0 && dtype.since() <= minor;
    let dtypes: Vec<_> = DType::ALL.iter().copied().filter(is_taken).collect();
    if dtypes.is_empty() {
        return Err(format!(
            "its dtypes, {:#x}, have no NN_DTYPE_BIT of a known dtype",
            raw.dtypes
        ));
    }

    // SAFETY: these fields are null or C strings.
    let [description, inputs, outputs] = [raw.description, raw.inputs, raw.outputs]
        .map(|field| unsafe { text(field) }.unwrap_or_default());
    let inputs = slots("input", &inputs)?;
    let outputs = slots("output", &outputs)?;
    if outputs.is_empty() {
        return Err("it has no outputs".into());
    }
    if let Some(first) = inputs.first().filter(|slot| slot.optional) {
        return Err(format!(
            "its first input, {}, gives the dtype and cannot be absent",
            first.name
        ));
    }
    // SAFETY: the caller's promise.
    let params = unsafe { params(raw) }?;
    let operands = inputs.iter().chain(outputs).map(|slot| slot.name);
    let all: Vec<_> = operands.chain(params.iter().map(|param| param.0)).collect();
    if let Some(at) = (0..all.len()).find(|&at| all[..at].contains(&all[at])) {
        return Err(format!("two of its operands and parameters are called {}", all[at]));
    }

    let name: &str = name.leak();
    let described = ParamsDef::declare(name, index, &params)?;
    let defaults = described.defaults();
    let params =
        params.into_iter().zip(defaults.values()).map(|((name, kind, text), (_, value))| {
            CustomParam { name, kind, default: text.and(Some(value)) }
        });
    let mut def = *Op::Custom.def();
    def.inputs = inputs;
    def.outputs = outputs;
    def.params = Some(described);
    def.key = if inputs.is_empty() { Key::Output } else { Key::Input(0) };
    def.dtypes = DTypes::of(&dtypes);
    Ok(CustomOp {
        name,
        description: one_line(description.trim()),
        def,
        params: params.collect(),
        row: Row { flags: raw.flags & KNOWN_FLAGS, kernel },
        infer,
    })
}

/// The operands of a list such as `x, w, bias?`.
fn slots(side: &str, list: &str) -> Result<&'static [Slot], String> {
    if list.trim().is_empty() {
        return Ok(&[]);
    }
    let count = list.split(',').count();
    if count > MOST_NAMES {
        return Err(format!("it has {count} {side}s, of at most {MOST_NAMES}"));
    }
    let slot = |entry: &str| {
        let name = entry.strip_suffix('?').unwrap_or(entry);
        if !is_word(name) {
            return Err(no_word(&format!("its {side}"), name));
        }
        let mut slot = Op::Custom.def().outputs[0];
        slot.name = String::from(name).leak();
        slot.optional = name != entry;
        slot.variadic = false;
        Ok(slot)
    };
    Ok(list.split(',').map(str::trim).map(slot).collect::<Result<Vec<_>, _>>()?.leak())
}

/// A parameter's name, kind and default.
type Param = (&'static str, ParamKind, Option<String>);

/// # Safety
/// `raw` obeys the ABI.
unsafe fn params(raw: &NnCustomOp) -> Result<Vec<Param>, String> {
    let param = |raw: NnCustomParam| {
        // SAFETY: these fields are null or C strings.
        let [name, default] = [raw.name, raw.default_value].map(|field| unsafe { text(field) });
        let name = name.unwrap_or_default();
        if !is_word(&name) {
            return Err(no_word("its parameter", &name));
        } else if RESERVED_PARAMS.contains(&name.as_str()) {
            return Err(format!(
                "no parameter can be called {name}, which every call by name takes"
            ));
        }
        let kind =
            u32::try_from(raw.kind).ok().and_then(ParamKind::from_code).ok_or_else(|| {
                format!("the kind {} of {name} is unknown. Correct it, or use a newer nn", raw.kind)
            })?;
        Ok((&*name.leak(), kind, default))
    };
    let extent = (raw.param_count, raw.param_size);
    // SAFETY: the caller's promise.
    let records =
        unsafe { read_array(raw.params, extent, MOST_NAMES, ["param_count", "param_size"]) }?;
    records.into_iter().map(param).collect()
}
