//! Declarations as a plugin in C can get them wrong, and own operations in a manifest.

use crate::mocks::{Vendor, assert_fails, counting};
use nn_host::discovery::Manifest;
use nn_host::{Backend, DType, ErrorKind, Op, ParamKind, Registry};
use nn_plugin_api::abi::{
    self, NnCall, NnCustomOp, NnCustomOps, NnCustomParam, NnError, NnHost, NnPlugin, NnRow,
    NnStatus, NnView, Void,
};
use std::cell::Cell;
use std::ffi::{CStr, CString, c_char};
use std::ptr::null;

unsafe extern "C" fn like_x(call: *const NnCall, y: *mut NnView, _: *const NnError) -> NnStatus {
    // SAFETY: the operation has an input and an output.
    unsafe { *y = (*(*call).inputs).view };
    abi::NN_OK
}

extern "C" fn idle(_: *mut Void, _: *const NnCall, _: *const NnError) -> NnStatus {
    abi::NN_OK
}

/// A declaration of `(x) -> y` in f32, with nothing wrong but what these bring.
pub fn sound(name: &'static CStr, params: &[NnCustomParam]) -> NnCustomOp {
    let mut op = NnCustomOp::new(name, params.to_vec().leak());
    (op.inputs, op.outputs) = (c"x".as_ptr(), c"y".as_ptr());
    op.infer = Some(like_x);
    op.kernel = Some(idle);
    op.dtypes = 1 << DType::F32.code();
    op
}

thread_local! {
    /// What the next plugin that this thread loads is made of.
    static NEXT: Cell<(*const NnPlugin, *const NnCustomOps)> = const { Cell::new((null(), null())) };
}

/// Opens a plugin with these declarations, and gives what the host has ignored in it.
pub fn load(
    minor: u32,
    ops: &[NnCustomOp],
    change: impl Fn(&mut NnCustomOps),
) -> (Backend, String) {
    load_with_rows(minor, &[], ops, change)
}

fn load_with_rows(
    minor: u32,
    rows: &[NnRow],
    ops: &[NnCustomOp],
    change: impl Fn(&mut NnCustomOps),
) -> (Backend, String) {
    extern "C" fn entry(_: *const NnHost) -> *const NnPlugin {
        NEXT.get().0
    }
    unsafe extern "C" fn extension(name: *const c_char) -> *const Void {
        // SAFETY: the host passes a C string.
        let is_asked = unsafe { CStr::from_ptr(name) } == abi::names::CUSTOM;
        if is_asked { NEXT.get().1.cast() } else { null() }
    }
    let (count, op_size) = (ops.len(), size_of::<NnCustomOp>());
    let mut table = NnCustomOps { ops: ops.to_vec().leak().as_ptr(), count, op_size };
    change(&mut table);
    let mut plugin = NnPlugin::new(c"raw", minor, rows.to_vec().leak());
    plugin.extension = Some(extension);
    NEXT.set((Box::leak(Box::new(plugin)), Box::leak(Box::new(table))));
    // SAFETY: all that the table points to is leaked.
    let registry = unsafe { Registry::empty().with_entry(entry) };
    let ignored = registry.candidates()[0].manifest().unwrap().ignored().join("\n");
    (registry.open("raw").unwrap(), ignored)
}

fn leak(text: String) -> &'static CStr {
    Box::leak(CString::new(text).unwrap().into_boxed_c_str())
}

fn changed(change: impl Fn(&mut NnCustomOp)) -> NnCustomOp {
    let mut op = sound(c"raw.bad", &[NnCustomParam::new(c"k", ParamKind::Int, None)]);
    change(&mut op);
    op
}

fn with_param(name: &'static CStr, kind: ParamKind, default: &'static CStr) -> NnCustomOp {
    sound(c"raw.bad", &[NnCustomParam::new(name, kind, Some(default))])
}

#[test]
fn a_bad_declaration_is_ignored_with_its_reason_and_the_others_work() {
    use ParamKind::{Bool, Int, List, Real, Size};
    let many = leak((0..33).map(|i| format!("x{i}")).collect::<Vec<_>>().join(","));
    let lists = [c"a", c"b", c"c"].map(|name| NnCustomParam::new(name, List, None));
    let [mut unknown, mut nameless] = [NnCustomParam::new(c"k", Int, None); 2];
    (unknown.kind, nameless.name) = (1 << 32 | 1, null());
    for (bad, reason) in [
        (sound(c"relu", &[]), "\"relu\", is ignored: a name without a dot is nn's own"),
        (sound(c"not_yet_in_nn", &[]), "as in \"acme.not_yet_in_nn\""),
        (sound(c"raw.first", &[]), "\"raw.first\", is ignored: an earlier one has that name"),
        (sound(c"Raw.Op", &[]), "\"Raw.Op\", is ignored: its name must be like"),
        (sound(c"raw.", &[]), "its name must be like"),
        (sound(c"raw.a b", &[]), "its name must be like"),
        (sound(c"raw.\x1b[2J", &[]), "raw.\\u{1b}[2J"),
        (sound(leak(format!("raw.{}", "a".repeat(61))), &[]), "at most 64"),
        (changed(|op| op.name = null()), "\"\", is ignored: its name must be like"),
        (changed(|op| op.infer = None), "its infer is null"),
        (changed(|op| op.kernel = None), "its kernel is null"),
        (changed(|op| op.dtypes = 0), "its dtypes, 0x0, have no NN_DTYPE_BIT"),
        (changed(|op| op.dtypes = DType::F32.code().into()), "its dtypes, 0x1,"),
        (changed(|op| op.outputs = null()), "it has no outputs"),
        (changed(|op| op.inputs = c"x,,w".as_ptr()), "its input \"\" must be"),
        (changed(|op| op.outputs = c"y z".as_ptr()), "its output \"y z\" must be"),
        (changed(|op| op.inputs = c"x?".as_ptr()), "its first input, x, gives the dtype"),
        (changed(|op| op.inputs = many.as_ptr()), "it has 33 inputs, of at most 32"),
        (changed(|op| op.outputs = many.as_ptr()), "it has 33 outputs, of at most 32"),
        (changed(|op| op.outputs = c"x".as_ptr()), "parameters are called x"),
        (changed(|op| op.inputs = c"x, k".as_ptr()), "parameters are called k"),
        (changed(|op| op.params = null()), "param_count is 1, and the array is null"),
        (changed(|op| op.param_count = usize::MAX), "param_count is 18446744073709551615"),
        (changed(|op| op.param_size = 0), "param_size is 0"),
        (changed(|op| op.param_size = 1 << 60), "param_size is 1152921504606846976"),
        (sound(c"raw.bad", &lists), "its parameters take 216 bytes, of at most 144"),
        (sound(c"raw.bad", &[unknown]), "the kind 4294967297 of k is unknown"),
        (sound(c"raw.bad", &[nameless]), "its parameter \"\" must be"),
        (with_param(c"factor", Real, c"1"), "no parameter can be called factor"),
        (with_param(c"k", Int, c"1.5"), "the default of k must be an integer, not \"1.5\""),
        (with_param(c"k", Size, c"-1"), "not negative, not \"-1\""),
        (with_param(c"k", Real, c""), "must be a number, not \"\""),
        (with_param(c"k", Bool, c"yes"), "true or false, not \"yes\""),
        (with_param(c"k", List, c"1,2,3,4,5,6,7,8,9"), "at most 8 integers"),
    ] {
        let ops = [sound(c"raw.first", &[]), bad, sound(c"raw.last", &[])];
        let (backend, ignored) = load(2, &ops, |_| {});
        assert!(ignored.starts_with("own operation 1 of the library, "), "{reason}: {ignored}");
        assert!(
            ignored.contains(reason) && !ignored.contains(char::is_control),
            "{reason}: {ignored}"
        );
        let names: Vec<_> = backend.custom_ops().iter().map(|op| op.name()).collect();
        assert_eq!(names, ["raw.first", "raw.last"]);
        let x = counting(&backend, [3]);
        assert_eq!(backend.call_custom("raw.last").input(&x).tensor().unwrap().shape(), [3]);
    }
}

#[test]
fn a_caller_is_told_why_a_declaration_was_ignored() {
    let (backend, _) = load(2, &[changed(|op| op.kernel = None)], |_| {});
    assert_fails(backend.custom_op("raw.bad"), ErrorKind::Unsupported, "its kernel is null");
}

#[test]
fn a_bad_list_loses_only_the_own_operations() {
    type Change = fn(&mut NnCustomOps);
    let cases: [(u32, Change, &str); 4] = [
        (1, |_| {}, "they came with ABI 1.2, and the plugin states 1.1"),
        (2, |table| table.count = 1 << 40, "count is 1099511627776, of at most 4096"),
        (2, |table| table.ops = null(), "count is 1, and the array is null"),
        (2, |table| table.op_size = 8, "op_size is 8"),
    ];
    for (minor, change, reason) in cases {
        let (backend, ignored) = load(minor, &[sound(c"raw.op", &[])], change);
        assert!(ignored.contains(reason) && backend.custom_ops().is_empty(), "{ignored}");
        assert_fails(backend.custom_op("raw.op"), ErrorKind::Unsupported, reason);
    }
}

#[test]
fn a_newer_plugins_longer_records_and_unknown_bits_are_passed_over() {
    let mut newer = sound(c"raw.newer", &[]);
    (newer.dtypes, newer.flags) = (newer.dtypes | 1 << 40, 1 << 20);
    // Each record is followed by as many bytes that this host must skip.
    let filler = changed(|op| op.kernel = None);
    let ops = [sound(c"raw.op", &[]), filler, newer, filler];
    let (backend, ignored) =
        load(9, &ops, |table| (table.count, table.op_size) = (2, 2 * table.op_size));
    assert_eq!(backend.custom_ops()[1].to_string(), "raw.newer(x) -> y");
    assert!(
        ignored.contains("dtypes 0x10000000000,") && ignored.contains("flags 0x100000,"),
        "{ignored}"
    );
}

#[test]
fn a_declaration_that_uses_the_reserved_field_is_ignored() {
    let (backend, ignored) = load(9, &[changed(|op| op.reserved = 1)], |_| {});
    assert!(
        ignored.contains("reserved field is 1") && backend.custom_ops().is_empty(),
        "{ignored}"
    );
}

#[test]
fn a_row_for_custom_is_ignored() {
    let (_, ignored) =
        load_with_rows(2, &[NnRow::new(Op::Custom, DType::F32, 0, idle)], &[], |_| {});
    assert!(ignored.contains("declared through the extension, and has no row"), "{ignored}");
}

#[test]
fn a_manifest_lists_them_among_the_operations() {
    let registry = Registry::empty().with_plugin::<Vendor>();
    let mut made = registry.candidates()[0].manifest().unwrap().clone();
    (made.library, made.cases) = ("libvendor.so".into(), Some("my \"cases\".jsonl".into()));
    let read = Manifest::parse(made.to_string().as_bytes()).unwrap();
    assert!(read == made && read.ignored().is_empty(), "{read:?}");
    assert_eq!(read.custom[&DType::U8], ["vendor.sevens".into()].into());
}

#[test]
fn a_manifest_of_abi_1_1_means_what_it_meant() {
    let text =
        |abi| format!("name='a'\nabi={abi}\nlibrary='a.so'\ncases=[3]\n[operations]\nf32=['a.b']");
    let old = Manifest::parse(text("1.1").as_bytes()).unwrap();
    assert!(old.cases.is_none() && old.custom.is_empty() && old.ignored().len() == 2);
    assert!(old.ignored().iter().all(|it| it.contains("needs `abi` to be 1.2")), "{old:?}");
    let new = Manifest::parse(text("1.2").as_bytes());
    assert_fails(new, ErrorKind::Rejected, "`cases` must be the path of a case file");
}
