//! What a plugin infers is checked before anything is allocated.

use super::declarations::{load, sound};
use crate::mocks::{Vendor, assert_fails, counting, open};
use nn_host::{DType, ErrorKind, ParamKind};
use nn_plugin_api::abi::{self, NnCall, NnCustomParam, NnError, NnStatus, NnView};

/// Its parameters are its answer: a status, a dtype, a rank, and every length.
unsafe extern "C" fn as_told(call: *const NnCall, y: *mut NnView, _: *const NnError) -> NnStatus {
    // SAFETY: the header's two words come before the four parameters, and there is one output.
    let ([_, _, status, dtype, rank, len], y) =
        unsafe { (*(*call).params.cast::<[i64; 6]>(), &mut *y) };
    (y.dtype, y.rank, y.shape) = (dtype as u32, rank, [len; 8]);
    status as NnStatus
}

#[test]
fn an_absurd_output_is_an_error_that_names_the_values() {
    use ErrorKind::{OutOfMemory, Plugin, Shape, Unsupported};
    let params = [c"status", c"dtype", c"rank", c"len"]
        .map(|name| NnCustomParam::new(name, ParamKind::Int, None));
    let mut op = sound(c"raw.op", &params);
    op.infer = Some(as_told);
    let (backend, _) = load(2, &[op], |_| {});
    let x = counting(&backend, [2]);
    let before = backend.memory();

    let f32 = i64::from(DType::F32.code());
    for (told, kind, text) in [
        ([0, 0, 1, 1], Plugin, "raw.op: the plugin's infer did not set the output y"),
        ([0, 99, 1, 1], Plugin, "the unknown dtype 99"),
        ([0, f32, 9, 1], Plugin, "the rank 9, not 0 to 8, for the output y"),
        ([0, f32, -1, 1], Plugin, "the rank -1,"),
        ([0, f32, i64::MAX, 1], Plugin, "the rank 9223372036854775807,"),
        ([0, f32, 2, -3], Plugin, "a negative length, in [-3, -3], for the output y"),
        (
            [0, f32, 2, 1 << 32],
            Shape,
            "[4294967296, 4294967296] for the output y, whose size overflows",
        ),
        ([0, f32, 1, i64::MAX], Shape, "[9223372036854775807] for the output y"),
        ([0, f32, 1, 1 << 55], OutOfMemory, "(the output y is f32 [36028797018963968])"),
        ([77, f32, 1, 1], Plugin, "status 77 and no message"),
        ([abi::NN_DEVICE_LOST.into(), f32, 1, 1], Plugin, "status 4"),
        ([abi::NN_UNSUPPORTED.into(), f32, 1, 1], Unsupported, "status 1"),
    ] {
        let pairs = ["status", "dtype", "rank", "len"].into_iter().zip(told);
        let call = backend.call_custom("raw.op").input(&x);
        assert_fails(pairs.fold(call, |call, (name, n)| call.param(name, n)).run(), kind, text);
    }
    assert_eq!((backend.memory().peak, backend.counters().kernels), (before.peak, 0));
}

#[test]
fn the_sdk_stops_a_panic_and_a_wrong_count_of_outputs() {
    let backend = open::<Vendor>();
    let x = counting(&backend, [2]);
    let careless = |panics: bool| {
        backend.call_custom("vendor.careless").input(&x).param("panics", panics).run()
    };
    assert_fails(
        careless(true),
        ErrorKind::Plugin,
        "vendor.careless: the plugin panicked: no idea",
    );
    assert_fails(careless(false), ErrorKind::Plugin, "it inferred 1 outputs of 2");
}
