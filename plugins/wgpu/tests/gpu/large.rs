//! Tensors that are larger than one binding, and work that is larger than one dispatch.

use crate::rig::{NAME, Rig, agree, all, indices, noise, stored, values};
use nn_host::params::{Adam, Conv2d, CrossEntropy, NllLoss, Pad, Pool2d};
use nn_host::{Activation, DType, ErrorKind, Op, Out, PadMode, Result, ScatterReduction, Tensor};

/// The code that cuts a tensor is the same at any limit, so most of these use a small one.
const SMALL_BINDINGS: &[(&str, &str)] = &[("binding_bytes", "16384")];

#[test]
fn copies_and_elementwise_work_across_bindings() {
    let Some(rig) = Rig::new(SMALL_BINDINGS) else { return };
    agree(&rig.open(), "elementwise", |on| {
        let (x, y) = (noise(on, &[301, 70], 1)?, stored(noise(on, &[301, 70], 2), [1, 0])?);
        let (m, v) = (x.zeros_like()?, x.ones_like()?);
        y.adam_update(&x, &m, &v, Adam::new(0.1))?;
        let numbered = on.pointwise("y0 = x0 + index + index.s[0];").input(&x).tensor()?;
        let joined = Tensor::cat([&x, &y], 1)?;
        Ok([x.add(&y)?, x.lt(&y)?, joined, numbered, on.uniform([9001], 0.0, 1.0, 3)?, m, y])
    });
}

#[test]
fn reductions_work_across_bindings() {
    let Some(rig) = Rig::new(SMALL_BINDINGS) else { return };
    let gpu = rig.open();
    for shape in [[301, 70], [2, 9001]] {
        agree(&gpu, &format!("reductions of {shape:?}"), |on| {
            let (x, labels) = (noise(on, &shape, 1)?, indices(on, shape[0], shape[1])?);
            let (loss, slope) = x.cross_entropy(&labels, None, CrossEntropy::new())?;
            let last = on.pointwise_reduce("y0 = x0;", "reduce_y0 = 0;", "reduce_y0 = y0;");
            let last = last.input(&x.transpose()?).tensor()?;
            let (normal, ..) = x.layer_norm(None, None, 1e-5)?;
            Ok([
                x.sum(0)?,
                x.abs()?.mean([0, 1])?,
                x.argmax(0)?,
                x.argmax(1)?,
                x.softmax(0)?,
                normal,
                loss,
                slope,
                last,
            ])
        });
    }
    agree(&gpu, "nll_loss", |on| {
        Ok([noise(on, &[301, 70], 1)?.abs()?.nll_loss(&indices(on, 301, 70)?, NllLoss::new())?])
    });
}

#[test]
fn tables_and_products_work_across_bindings() {
    let Some(rig) = Rig::new(SMALL_BINDINGS) else { return };
    let gpu = rig.open();
    for order in [[0, 1], [1, 0]] {
        agree(&gpu, &format!("a table in order {order:?}"), |on| {
            let (table, rows) = (stored(noise(on, &[500, 24], 1), order)?, indices(on, 200, 500)?);
            let gathered = table.gather_rows(&rows)?;
            let (x, bias) = (noise(on, &[9, 24], 2)?, noise(on, &[500], 3)?);
            let y = x.linear(&table, Some(&bias), Activation::Tanh)?;
            let one_row = x.slice(0, ..1)?.linear(&table, Some(&bias), Activation::Tanh)?;
            let [dx, dw, db] = all(y.linear_backward(Some(&x), Some(&table), [Out::New; 3])?);
            table.scatter_add_rows(&rows, &gathered)?;
            Ok([gathered, y, one_row, dx, dw, db, table])
        });
    }
}

#[test]
fn indexing_works_across_bindings() {
    use ScatterReduction::{Add, Max, None as Last};
    let Some(rig) = Rig::new(SMALL_BINDINGS) else { return };
    let gpu = rig.open();
    for (shape, picked, axis) in
        [([301, 70], [450, 70], 0), ([70, 301], [70, 97], 1), ([1, 9001], [1, 5003], 1)]
    {
        agree(&gpu, &format!("indexing {shape:?} along {axis}"), |on| {
            let each = indices(on, picked[0] * picked[1], shape[axis])?.reshape(picked)?;
            let list = indices(on, picked[axis], shape[axis])?;
            let source = noise(on, &picked, 2)?;
            let [x, added, last, sums, largest] =
                [1; 5].map(|seed| noise(on, &shape, seed).unwrap());
            added.index_add(&list, &source, axis)?;
            for (target, reduce) in [(&last, Last), (&sums, Add), (&largest, Max)] {
                target.scatter(&each, &source, axis, reduce)?;
            }
            Ok([x.gather(&each, axis)?, x.index_select(&list, axis)?, added, last, sums, largest])
        });
    }
}

#[test]
fn sorts_scans_and_borders_work_across_bindings() {
    let Some(rig) = Rig::new(SMALL_BINDINGS) else { return };
    let gpu = rig.open();
    for (shape, axis) in [([301, 70], 0), ([301, 70], 1), ([5, 1500], 1)] {
        agree(&gpu, &format!("sorting {shape:?} along {axis}"), |on| {
            let x = noise(on, &shape, 1)?;
            let ((sorted, order), (best, places)) = (x.sort(axis, false)?, x.topk(9, axis, true)?);
            Ok([sorted, order, best, places])
        });
    }
    for (shape, axis) in [([301, 70], 0), ([301, 70], 1), ([2, 20_001], 1)] {
        agree(&gpu, &format!("scans and borders of {shape:?} along {axis}"), |on| {
            let x = noise(on, &shape, 1)?;
            let pad = |mode| x.pad(Pad::new(axis, shape[axis as usize] as i64 - 1, -3).mode(mode));
            let odd = x.mul(1000.0)?.cast(DType::I64)?.mul(2)?.add(1)?;
            let products = odd.cumprod(axis)?.cast(DType::I32)?;
            let (reflected, repeated) = (pad(PadMode::Reflect)?, pad(PadMode::Replicate)?);
            Ok([x.cumsum(axis)?, products, x.flip(axis)?, x.flip([0, 1])?, reflected, repeated])
        });
    }
    // The kernel declines a row that is larger than a binding, and the host composes it.
    agree::<2>(&gpu, "sorting a long row", |on| Ok(noise(on, &[5000], 1)?.sort(0, false)?.into()));
    assert_eq!(gpu.counters().operations[&Op::Sort].composed, 1);
}

#[test]
fn group_norm_rope_and_even_pooling_work_across_bindings() {
    let Some(rig) = Rig::new(SMALL_BINDINGS) else { return };
    let gpu = rig.open();
    for order in [[0, 1, 2, 3], [0, 2, 3, 1]] {
        agree::<9>(&gpu, &format!("an image in order {order:?}"), |on| {
            let image = |seed| stored(noise(on, &[2, 6, 40, 48], seed), order);
            let (x, dy, gamma) = (image(1)?, image(2)?, noise(on, &[6], 3)?);
            let (y, mean, rstd) = x.group_norm(Some(&gamma), Some(&gamma), 2, 1e-5)?;
            let gradients =
                x.group_norm_backward(&dy, [&mean, &rstd], Some(&gamma), 2, [Out::New; 3])?;
            let turned = x.rope(&noise(on, &[40, 24], 4)?, &noise(on, &[40, 24], 5)?, false)?;
            let pooled = x.adaptive_avg_pool2d([2, 3])?;
            let unpooled = x.adaptive_avg_pool2d_backward(&pooled, [2, 3])?;
            let rest = [y, rstd, turned, pooled, unpooled, x.rms_norm(None, 1e-6)?.0];
            Ok(all(gradients.into_iter().chain(rest.map(Some))))
        });
    }
}

/// With small bindings the rows go in parts, each of which adds less to a row than 16 bits can hold
/// beside its old value.
#[test]
fn a_table_of_halves_is_rounded_once_however_many_rows_are_added() -> Result<()> {
    const USES: usize = 4096;
    for (settings, dtype, unit, table_rows) in [
        (&[][..], DType::Bf16, 128.0, 7),
        (&[], DType::F16, 1024.0, 20_000),
        (SMALL_BINDINGS, DType::F16, 1024.0, 20_000),
    ] {
        let Some(rig) = Rig::new(settings) else { return Ok(()) };
        let gpu = rig.open();
        let table = gpu.ones([table_rows, 2], dtype)?;
        let mut places: Vec<i64> = (0..3 * USES as i64).map(|i| i % 3 * 2).collect();
        let rows = gpu.ones([places.len(), 2], dtype)?.div(unit * USES as f64)?;
        table.scatter_add_rows(&gpu.from_slice(&places, [places.len()])?, &rows)?;
        let mut want = vec![[1.0; 2]; table_rows];
        [0, 2, 4].into_iter().for_each(|row| want[row] = [1.0 + 1.0 / unit; 2]);
        assert!(values(&table) == want.as_flattened(), "{dtype}: {:?}", &values(&table)[..10]);

        places[5000] = table_rows as i64;
        table.scatter_add_rows(&gpu.from_slice(&places, [places.len()])?, &rows)?;
        let error = gpu.sync().unwrap_err().to_string();
        assert!(error.contains("scatter_add_rows") && error.contains(&format!("{table_rows}")));
    }
    Ok(())
}

#[test]
fn what_needs_one_binding_falls_back_or_names_the_limit() {
    let Some(rig) = Rig::new(SMALL_BINDINGS) else { return };
    let gpu = rig.open();
    let (x, w) = (noise(&gpu, &[1, 4, 50, 50], 1).unwrap(), noise(&gpu, &[4, 4, 1, 1], 2).unwrap());
    let error = x.conv2d(&w, None, Conv2d::new()).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
    assert!(error.to_string().contains("16384 bytes"), "{error}");

    let registry = rig.registry.clone().with_plugin::<nn_check::Reference>();
    let lenient = registry.open_with(NAME, &rig.options.clone().strict(false)).unwrap();
    agree(&lenient, "a fallback", |on| {
        let (x, w) = (noise(on, &[1, 4, 50, 50], 1)?, noise(on, &[4, 4, 1, 1], 2)?);
        Ok([x.conv2d(&w, None, Conv2d::new())?])
    });
    assert_eq!(lenient.counters().fallbacks, 1);
}

#[test]
fn a_table_of_gpt2s_size_works_with_the_default_binding() {
    let Some(rig) = Rig::new(&[("baseline", "on")]) else { return };
    let gpu = rig.open();
    let (rows, width) = (50_257, 768);
    // Row i holds i % 1024 in every column, so every sum below is exact.
    let table = gpu.zeros([rows, width], DType::F32).unwrap();
    gpu.pointwise("y0 = index.s[0] % 1024;").output(&table).run().unwrap();
    let picked = table.gather_rows(&gpu.tensor(&[50_256_i64, 3, 43_691]).unwrap()).unwrap();
    assert_eq!(picked.to_vec::<f32>().unwrap(), [[80.0; 768], [3.0; 768], [683.0; 768]].concat());
    let y = gpu
        .ones([1, width], DType::F32)
        .unwrap()
        .linear(&table, None, Activation::Identity)
        .unwrap();
    let want: Vec<f32> = (0..rows).map(|row| (row % 1024 * width) as f32).collect();
    assert!(y.to_vec::<f32>().unwrap() == want);
}

#[test]
fn more_workgroups_than_one_axis_holds_all_run() {
    let Some(rig) = Rig::new(&[]) else { return };
    let gpu = rig.open();
    let count = 65_535 * 256 + 257;
    let numbers = gpu.arange(0, count, 1, DType::I32).unwrap().to_vec::<i32>().unwrap();
    assert!(numbers.into_iter().eq(0..count));
    agree(&gpu, "a long batch", |on| {
        Ok([noise(on, &[65_537, 2, 1], 1)?.matmul(&noise(on, &[65_537, 1, 2], 2)?)?])
    });
}

/// Lengths on both sides of a tile, and values that repeat, so that a lost tie shows.
#[test]
fn sorts_are_stable_for_rows_of_any_length_and_number() {
    let Some(rig) = Rig::new(&[]) else { return };
    let gpu = rig.open();
    for (shape, ks) in [
        ([70_001, 2], &[1][..]),
        ([333, 37], &[5]),
        ([3, 1024], &[256]),
        ([3, 1025], &[1, 257, 1024]),
        ([2, 50_257], &[50, 256, 700, 3000]),
        ([1, 1_100_003], &[100]),
    ] {
        for dtype in [DType::F32, DType::I64] {
            // As i64, these differ in both words.
            let x = |on| noise(on, &shape, 1)?.mul(500.0)?.round()?.mul(3e7)?.cast(dtype);
            let reference = nn_check::reference().unwrap();
            let want = <[_; 2]>::from(x(&reference).unwrap().sort(1, true).unwrap());
            let x = x(&gpu).unwrap();
            let tops = ks.iter().map(|&k| (k, x.topk(k, 1, true)));
            for (k, got) in tops.chain([(shape[1], x.sort(1, true))]) {
                for (got, want) in <[_; 2]>::from(got.unwrap()).iter().zip(&want) {
                    let same = values(got) == values(&want.slice(1, ..k).unwrap());
                    assert!(same, "the first {k} of {shape:?} in {dtype}");
                }
            }
        }
    }
}

/// The first row has so many parts that their totals are scanned in parts.
#[test]
fn scans_are_exact_along_long_rows_and_across_many() -> Result<()> {
    let Some(rig) = Rig::new(&[]) else { return Ok(()) };
    let gpu = rig.open();
    for shape @ [_, length, inner] in
        [[1, 1_100_003, 1], [2, 65_536, 1], [1, 70_001, 3], [70_001, 3, 1], [2, 5, 40_000]]
    {
        let terms: Vec<i32> = (0..shape.iter().product()).map(|i: usize| i as i32 % 7).collect();
        let mut want = terms.clone();
        for i in (0..want.len()).filter(|i| i / inner % length > 0) {
            want[i] += want[i - inner];
        }
        for dtype in [DType::I32, DType::F32] {
            let sums = gpu.from_slice(&terms, shape)?.cast(dtype)?.cumsum(1)?;
            assert!(sums.cast(DType::I32)?.to_vec::<i32>()? == want, "{shape:?} in {dtype}");
        }
    }
    Ok(())
}

#[test]
fn an_index_can_be_used_any_number_of_times() {
    let Some(rig) = Rig::new(&[]) else { return };
    let gpu = rig.open();
    for (bound, count, width) in [(1, 200_003, 1), (3, 70_001, 2), (900, 3000, 70)] {
        agree(&gpu, &format!("{count} indices below {bound}"), |on| {
            let list = indices(on, count, bound)?;
            let each = list.unsqueeze(1)?.expand([count, width])?;
            let source = noise(on, &[count, width], 1)?.mul(1e6)?.cast(DType::I32)?;
            let [sums, last, least] =
                [(); 3].map(|()| on.ones([bound, width], DType::I32).unwrap());
            sums.index_add(&list, &source, 0)?;
            last.scatter(&each, &source, 0, ScatterReduction::None)?;
            least.scatter(&each.contiguous()?, &source, 0, ScatterReduction::Min)?;
            Ok([sums, last, least])
        });
    }
}

#[test]
fn adaptive_windows_may_be_huge_and_their_bounds_may_need_64_bits() {
    let Some(rig) = Rig::new(&[]) else { return };
    let gpu = rig.open();
    for (image, size) in [([301, 500], [1, 3]), ([1, 100_003], [1, 70_001]), ([2, 3], [301, 500])] {
        agree(&gpu, &format!("{image:?} to {size:?}"), |on| {
            let x = noise(on, &[1, 1, image[0], image[1]], 1)?.abs()?;
            let y = x.adaptive_avg_pool2d(size)?;
            Ok([x.adaptive_avg_pool2d_backward(&y, size)?, y])
        });
    }
}

/// lavapipe ends a thread's loops after 65,535 turns.
#[test]
fn no_thread_loops_for_long() {
    let Some(rig) = Rig::new(&[]) else { return };
    agree(&rig.open(), "long loops", |on| {
        let image = noise(on, &[1, 1, 300, 300], 1)?.abs()?;
        let whole = Pool2d::new([300, 300], [300, 300]);
        let (a, b) = (noise(on, &[2, 300_000], 2)?.abs()?, noise(on, &[300_000, 2], 3)?.abs()?);
        let table = on.zeros([2, 1], DType::F32)?;
        table.scatter_add_rows(&on.ones([2100], DType::I32)?, &noise(on, &[2100, 1], 4)?.abs()?)?;
        Ok([image.avg_pool2d(whole)?, image.max_pool2d(whole)?, a.matmul(&b)?, table])
    });
}

#[test]
fn a_program_with_loops_of_its_own_gets_shorter_runs() {
    let Some(rig) = Rig::new(&[]) else { return };
    // Each division of a 62-bit number by a small one is a loop of about 60 turns.
    let terms: Vec<String> = (3..43).map(|divisor| format!("x0 / {divisor}")).collect();
    let body = format!("y0 = ({}) % 1000;", terms.join(" ^ "));
    agree(&rig.open(), "long divisions", |on| {
        let x =
            on.from_slice(&(0..8191).map(|i| i64::MAX - i * 977).collect::<Vec<_>>(), [8191])?;
        on.pointwise_reduce(&body, "reduce_y0 = 0;", "reduce_y0 += y0;").input(&x).tensors::<1>()
    });
}
