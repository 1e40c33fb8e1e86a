//! The host takes no memory in proportion to the broadcast size of a view.

use crate::mocks::*;
use nn_backend_cpu::Cpu;
use nn_backend_reference::Reference;
use nn_host::params::{Attention, Conv2d};
use nn_host::{Activation, Backend, DType, ErrorKind, Op, Out, Result, Tensor};
use nn_plugin_api::DTypes;
use nn_plugin_api::sdk::{Definition, Flags, Open, Plugin};

const MIB: usize = 1 << 20;

/// Runs `work`, and checks that it needs no more than `limit` bytes at once.
#[track_caller]
fn within<T>(backend: &Backend, limit: usize, work: impl FnOnce() -> Result<T>) -> T {
    backend.reset_peak_memory();
    let before = backend.memory().in_use;
    let result = work().unwrap();
    let taken = (backend.memory().peak - before) as usize;
    assert!(taken <= limit, "it took {taken} bytes");
    result
}

/// `[96, 4, 32768]`, which is 48 MiB. Each of its four rows is 0 but for its number plus 1, there.
fn expanded(backend: &Backend) -> Result<Tensor> {
    let rows = backend.zeros([4, 32768], DType::F32)?;
    (0..4).try_for_each(|row| rows.select(0, row)?.select(0, row)?.fill_(row + 1))?;
    rows.expand([96, 4, 32768])
}

#[test]
fn a_view_without_its_kernels_flat_shape_is_taken_in_pieces() -> Result<()> {
    let backend = open_with::<Cpu>(&options(true).set("threads", "2"));
    let x = expanded(&backend)?;
    let limit = 24 * MIB;
    let positions = [0, 1, 2, 3].repeat(96);
    assert_eq!(within(&backend, limit, || x.argmax(2)).to_vec::<i64>()?, positions);
    let turned = x.permute([2, 0, 1])?;
    assert_eq!(within(&backend, limit, || turned.argmax(0)).to_vec::<i64>()?, positions);
    assert_eq!(within(&backend, limit, || turned.argmax_keepdim(0)).to_vec::<i64>()?, positions);

    let w = counting(&backend, [1, 32768]);
    let y = within(&backend, limit, || x.linear(&w, None, Activation::Identity));
    assert_eq!(values(&y), [1.0, 4.0, 9.0, 16.0].repeat(96));

    let dw = backend.ones([1, 32768], DType::F32)?;
    let outputs = [Out::Skip, Out::Accumulate(&dw, 0.5), Out::New];
    let [.., db] = within(&backend, limit, || y.linear_backward(Some(&x), None, outputs));
    assert_eq!(values(&dw)[..5], [96.5, 768.5, 2592.5, 6144.5, 0.5]);
    assert_eq!(values(&db.unwrap()), [96.0 * 30.0]);

    let table = backend.zeros([2, 32768], DType::F32)?;
    let indices = backend.tensor(&[0, 1, 1, 0])?.expand([96, 4])?;
    within(&backend, limit, || table.scatter_add_rows(&indices, &x));
    assert_eq!(values(&table.slice(1, ..4)?), [96.0, 0.0, 0.0, 384.0, 0.0, 192.0, 288.0, 0.0]);

    let statistic = backend.ones([96, 4, 1], DType::F32)?;
    let outputs = [Out::Skip, Out::Skip, Out::New];
    // A piece of x, one of dy, and one of the dx that nobody wants.
    let [.., dbeta] =
        within(&backend, 64 * MIB, || x.layer_norm_backward(&x, [&statistic; 2], None, outputs));
    assert_eq!(values(&dbeta.unwrap())[..5], [96.0, 192.0, 288.0, 384.0, 0.0]);
    Ok(())
}

#[test]
fn rows_that_are_scattered_in_pieces_are_rounded_once_and_all_or_none_added() -> Result<()> {
    let backend = open_with::<Cpu>(&options(true).set("threads", "2"));
    let indices = backend.zeros([64, 128], DType::I32)?;
    let rows = |dtype| backend.full([64, 1, 1], 2.0_f64.powi(-11), dtype)?.expand([64, 128, 4096]);
    let halves = backend.full([1, 4096], 2048, DType::F16)?;
    within(&backend, 24 * MIB, || halves.scatter_add_rows(&indices, &rows(DType::F16)?));
    assert_eq!(values(&halves.cast(DType::F32)?), [2052.0; 4096]);
    // Rows with no repeats are copied, which takes half as much as to widen them.
    let turned = backend.zeros([128, 64, 4096], DType::F16)?.permute([1, 0, 2])?;
    within(&backend, 80 * MIB, || halves.scatter_add_rows(&indices, &turned));

    indices.select(0, 63)?.select(0, 127)?.fill_(5)?;
    let table = backend.zeros([1, 4096], DType::F32)?;
    let error = table.scatter_add_rows(&indices, &rows(DType::F32)?).unwrap_err().to_string();
    assert!(error.contains("index 5, at position 8191"), "{error}");
    assert_eq!(values(&table), [0.0; 4096]);

    let (table, many) = (backend.zeros([1, 2], DType::F32)?, 5_000_000);
    let indices = backend.zeros([1], DType::I32)?.expand([many])?;
    table.scatter_add_rows(&indices, &backend.ones([2], DType::F32)?.expand([many, 2])?)?;
    assert_eq!(values(&table), [5e6; 2]);
    Ok(())
}

/// Its rows take only row-major operands, and are quick on large ones.
struct RowMajor;

impl Plugin for RowMajor {
    const NAME: &'static str = "row-major";

    fn define(plugin: &mut Definition<Self>) {
        plugin.kernel(&[Op::GatherRows], DType::F32, Flags::NONE, |_, call| Reference::run(call));
        plugin.kernel(&[Op::Matmul], DType::F32, Flags::NONE, |_, call| {
            let [_, k, n] = call.input(1)?.dims()?;
            let [_, m, _] = call.input(0)?.dims()?;
            let (a, b) = (call.read::<f32>(0)?, call.read::<f32>(1)?);
            for (at, y) in call.write::<f32>(0)?.iter_mut().enumerate() {
                let column = b[at / (m * n) * k * n + at % n..].iter().step_by(n);
                *y = a[at / n * k..][..k].iter().zip(column).map(|(a, b)| a * b).sum();
            }
            Ok(())
        });
        // For a mask that lets each query see one key, whose value is then the result.
        plugin.kernel(&[Op::Attention], DType::F32, Flags::NONE, |_, call| {
            let [.., queries, keys] = call.input(3)?.dims::<4>()?;
            let (v, mask) = (call.read::<f32>(2)?, call.read::<u8>(3)?);
            for (at, y) in call.write::<f32>(0)?.iter_mut().enumerate() {
                let key = mask[at * keys..].iter().position(|&seen| seen != 0).unwrap();
                *y = v[at / queries * keys + key];
            }
            Ok(())
        });
    }

    fn open(_: &Open) -> nn_plugin_api::sdk::Result<Self> {
        Ok(Self)
    }
}

#[test]
fn a_shared_side_and_a_mask_are_made_real_in_pieces() -> Result<()> {
    let backend = strict::<RowMajor>();
    let scales = counting(&backend, [2, 24, 1, 1]);
    let b = counting(&backend, [1, 512]).expand([512, 512])?.copy()?;
    let y = within(&backend, 24 * MIB, || scales.expand([2, 24, 1, 512])?.matmul(&b));
    let expected = (1..=48).flat_map(|i| (1..=512).map(move |j| (512 * i * j) as f32));
    assert_eq!(values(&y), expected.collect::<Vec<_>>());

    let x = counting(&backend, [2, 6, 2048, 1]);
    let mask = backend.tensor(&(0..2048).map(|key| key == 5).collect::<Vec<_>>())?;
    let (y, _) = within(&backend, 24 * MIB, || x.attention(&x, &x, Some(&mask), Attention::new()));
    let expected = (0..12).flat_map(|head| [(head * 2048 + 6) as f32; 2048]);
    assert_eq!(values(&y), expected.collect::<Vec<_>>());
    Ok(())
}

#[test]
fn a_table_that_is_only_sampled_is_not_copied() -> Result<()> {
    let backend = strict::<RowMajor>();
    let data = counting(&backend, [100_000, 5]);
    let (table, indices) = (data.slice(1, 1..)?, backend.tensor(&[[2, 7], [0, 7]])?.select(1, 0)?);
    let rows = within(&backend, 1024, || table.gather_rows(&indices));
    assert_eq!(values(&rows), [12.0, 13.0, 14.0, 15.0, 2.0, 3.0, 4.0, 5.0]);

    let gather = |index: i64| {
        let indices = backend.tensor(&[0, index])?;
        let call = backend.call(Op::GatherRows).inputs([&table, &indices]);
        call.output(Out::Accumulate(&rows, -1.0)).tensor()
    };
    assert_fails(gather(100_000), ErrorKind::Invalid, "index 100000, at position 1");
    assert_fails(gather(-1), ErrorKind::Invalid, "index -1");
    assert_eq!(values(&gather(1)?), [-10.0, -10.0, -10.0, -10.0, 5.0, 5.0, 5.0, 5.0]);

    let top = data.slice(0, ..2)?;
    let onto_itself = backend.call(Op::GatherRows).inputs([&data, &indices]).output(&top);
    within(&backend, 1024, || onto_itself.run());
    assert_eq!(values(&top.select(1, 0)?), [11.0, 1.0]);
    Ok(())
}

/// It has casts, and a strided maximum of everything in f32.
struct Largest;

impl Plugin for Largest {
    const NAME: &'static str = "largest";

    fn define(plugin: &mut Definition<Self>) {
        plugin.kernel(&[Op::Cast], DTypes::FLOATS, Flags::NONE, |_, call| Reference::run(call));
        plugin.kernel(&[Op::Max], DType::F32, Flags::STRIDED, |_, call| {
            let x = call.read::<f32>(0)?;
            call.write::<f32>(0)?[0] = x.iter().copied().fold(f32::MIN, f32::max);
            Ok(())
        });
    }

    fn open(_: &Open) -> nn_plugin_api::sdk::Result<Self> {
        Ok(Self)
    }
}

#[test]
fn an_input_that_overlaps_the_output_is_copied_without_its_repeats() -> Result<()> {
    let backend = strict::<Largest>();
    let row = counting(&backend, [3]);
    let (first, repeated) = (row.select(0, 0)?, row.expand([1 << 20, 3])?);
    within(&backend, 1024, || backend.call(Op::Max).input(&repeated).output(&first).run());
    assert_eq!(values(&row), [3.0, 2.0, 3.0]);
    Ok(())
}

#[test]
fn a_view_is_widened_without_its_repeats() -> Result<()> {
    let backend = strict::<Largest>();
    let x = counting(&backend, [3]).cast(DType::F16)?.expand([1 << 20, 3])?;
    assert_eq!(values(&within(&backend, 1024, || x.max(..))), [3.0]);
    Ok(())
}

#[test]
fn a_fallback_moves_a_view_without_its_repeats() -> Result<()> {
    let registry = nn_host::Registry::empty().with_plugin::<Bare>().with_plugin::<Cpu>();
    let backend = registry.open_with("bare", &options(false))?;
    // In full, x would not fit any machine's memory. Only its shape is used.
    let x = counting(&backend, [1, 1, 1, 1]).expand([1, 1 << 20, 1 << 15, 1 << 15])?;
    let dy = counting(&backend, [1, 1, 1, 2]);
    let [.., db] =
        dy.conv2d_backward(Some(&x), None, Conv2d::new(), [Out::Skip, Out::Skip, Out::New])?;
    assert_eq!(values(&db.unwrap()), [3.0]);
    Ok(())
}
