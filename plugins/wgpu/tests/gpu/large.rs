//! Tensors that are larger than one binding, and work that is larger than one dispatch.

use crate::rig::{NAME, Rig, agree, all, indices, noise, stored, values};
use nn_host::params::{Adam, Conv2d, CrossEntropy, NllLoss, Pool2d};
use nn_host::{Activation, DType, ErrorKind, Out, Result, Tensor};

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

/// Each chunk of indices adds less to a row than 16 bits can hold beside its old value.
#[test]
fn a_table_of_halves_is_rounded_once_however_many_rows_are_added() -> Result<()> {
    const USES: usize = 4096;
    let Some(rig) = Rig::new(&[]) else { return Ok(()) };
    let gpu = rig.open();
    for (dtype, unit, table_rows) in [(DType::Bf16, 128.0, 7), (DType::F16, 1024.0, 20_000)] {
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
