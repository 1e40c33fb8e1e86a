//! Printing, operators, transfers, ndarray and imports.

use crate::mocks::*;
use ndarray::{array, s};
use nn_backend_reference::Reference;
use nn_host::{DType, ErrorKind, Op};
use std::sync::Arc;

#[test]
fn printing_aligns_rows_and_shortens_large_tensors() {
    let backend = open::<Queued>();
    let x = backend.tensor(&[[1.0_f32, -2.5], [30.0, f32::NAN]]).unwrap();
    assert_eq!(x.to_string(), "[[ 1.0, -2.5],\n [30.0,  NaN]]");
    assert_eq!(format!("{:.2}", x.select(1, 0).unwrap()), "[ 1.00, 30.00]");
    assert_eq!(format!("{x:?}"), "Tensor(f32[2, 2] on queued)");
    assert!(format!("{x:.65535}").starts_with("[[ 1.000"));
    assert_eq!(backend.tensor(&[true, false]).unwrap().to_string(), "[ true, false]");
    assert_eq!(backend.tensor(&u64::MAX).unwrap().to_string(), "18446744073709551615");
    assert_eq!(counting(&backend, [2, 0]).to_string(), "[] (f32[2, 0])");
    let long = format!("{:.0}", counting(&backend, [2000]));
    assert_eq!(long, "[   1,    2,    3, ..., 1998, 1999, 2000]");
}

#[test]
fn operators_take_tensors_and_numbers_on_either_side() -> nn_host::Result<()> {
    let x = counting(&open::<Reference>(), [2]);
    assert_eq!(values(&((&x * 3.0)? - &x)?), [2.0, 4.0]);
    assert_eq!(values(&((1.0 - &x)? + x.clone())?), [1.0, 1.0]);
    assert_eq!(values(&(-(4 / &x)?)?), [-4.0, -2.0]);
    assert_fails(x.cast(DType::I32)? + 0.5, ErrorKind::DType, "0.5 is no value of i32");
    Ok(())
}

#[test]
fn tensors_of_two_opens_mix_only_through_to_backend() {
    let backends = all();
    let x = counting(&open::<Plain>(), [2, 3]).transpose().unwrap();
    for backend in &backends {
        let moved = x.to_backend(backend).unwrap();
        assert_eq!((values(&moved), moved.strides()), (values(&x), x.strides()));
        assert_fails(x.add(&moved), ErrorKind::Invalid, "Move one with to_backend");
        let stray_output = backend.call(Op::Neg).input(&moved).output(&x).run();
        assert_fails(stray_output, ErrorKind::Invalid, "two backends");
    }
}

#[test]
fn transfers_check_their_data() {
    let backend = open::<Plain>();
    assert_fails(backend.tensor(&[vec![1], vec![2, 3]]), ErrorKind::Shape, "not all rows");
    assert_fails(backend.from_slice(&[1, 2, 3], [2, 2]), ErrorKind::Shape, "the data has 3");
    let x = counting(&backend, [2]);
    assert_fails(x.to_vec::<f64>(), ErrorKind::DType, "Cast it first");
    assert_fails(x.read(&mut [0.0_f32; 3]), ErrorKind::Shape, "the data has 3");
    assert_fails(x.item::<f32>(), ErrorKind::Shape, "exactly one element");
    let unaligned = [&[0][..], &1.5_f64.to_le_bytes()].concat();
    let y = backend.from_bytes(&unaligned[1..], DType::F64, ()).unwrap();
    assert_eq!(y.item::<f64>().unwrap(), 1.5);
}

#[test]
fn ndarray_goes_both_ways_in_any_order() {
    let backend = open::<Queued>();
    let matrix = array![[1, 2, 3], [4, 5, 6]];
    for view in [matrix.view(), matrix.t(), matrix.slice(s![..;-1, ..;2])] {
        let x = backend.from_ndarray(&view).unwrap();
        assert_eq!(x.to_ndarray::<i32>().unwrap(), view.into_dyn());
        assert_eq!(x.transpose().unwrap().to_ndarray::<i32>().unwrap(), view.t().into_dyn());
    }
    let deep = ndarray::ArrayD::<f32>::zeros(vec![1; 9]);
    assert_fails(backend.from_ndarray(&deep), ErrorKind::Shape, "limit of 8");
}

#[test]
fn imports_share_memory_by_address_and_release_their_owner() {
    let (backend, owner) = (open::<Plain>(), Arc::new(()));
    let mut data = [1.0_f32, 2.0, 3.0, 4.0];
    let start = data.as_mut_ptr().cast::<u8>();
    // SAFETY: each view that is accepted lies in `data`, which is not used until all are dropped.
    let import = |backend: &nn_host::Backend, byte, read_only| unsafe {
        backend.import(start.add(byte), DType::F32, &[3], &[1], read_only, owner.clone())
    };
    let (low, high) = (import(&backend, 0, true).unwrap(), import(&backend, 4, false).unwrap());
    assert_eq!(low.host_address(), Some(start));
    backend.call(Op::Neg).input(&low).output(&high).run().unwrap();
    assert_fails(low.slice(0, 1..).unwrap().neg_(), ErrorKind::Invalid, "read-only");
    assert_fails(low.as_strided(&[4], &[1], 0), ErrorKind::Shape, "storage of 3 elements");
    assert_fails(import(&backend, 1, false), ErrorKind::Invalid, "not aligned");
    assert_fails(import(&open::<Queued>(), 0, false), ErrorKind::Unsupported, "host memory");
    assert_eq!(Arc::strong_count(&owner), 3);
    drop((low, high));
    assert_eq!((Arc::strong_count(&owner), data), (1, [1.0, -1.0, -2.0, -3.0]));
}

#[test]
fn an_import_is_never_unique() {
    let (backend, mut data) = (open::<Plain>(), [1.0_f32, 2.0]);
    // SAFETY: the tensor is dropped before `data`.
    let lent =
        unsafe { backend.import(data.as_mut_ptr().cast(), DType::F32, &[2], &[1], false, ()) };
    let lent = lent.unwrap();
    assert!(!lent.is_unique());
    assert!(lent.copy().unwrap().is_unique());
}

#[test]
fn a_call_that_writes_an_import_lends_none_of_its_gaps() -> nn_host::Result<()> {
    let backend = open::<Strided>();
    let mut data = [0.0_f32, 0.0, 7.0, 0.0, 0.0, 8.0];
    let start = data.as_mut_ptr();
    let gap = start.wrapping_add(2);
    // SAFETY: both lie in `data`, which is not used until they are dropped.
    let (left, right) = unsafe {
        let left = backend.import(start.cast(), DType::F32, &[2, 2], &[3, 1], false, ())?;
        (left, backend.import(gap.cast(), DType::F32, &[2, 1], &[3, 1], false, ())?)
    };
    let x = counting(&backend, [2, 2]);
    let negate = |x, y| backend.call(Op::Neg).input(x).output(y).run().map(drop);
    let column = left.slice(1, 1..)?;
    let writes: [(&dyn Fn() -> nn_host::Result<()>, _); 6] = [
        (&|| left.copy_from(&x), [1.0, 2.0, 3.0, 4.0]),
        (&|| left.neg_(), [-1.0, -2.0, -3.0, -4.0]),
        (&|| left.write(&[4.0_f32, 3.0, 2.0, 1.0]), [4.0, 3.0, 2.0, 1.0]),
        (&|| negate(&x, &left), [-1.0, -2.0, -3.0, -4.0]),
        (&|| left.slice_assign(&x, 0, 0, 2.0), [-1.0, -2.0, -3.0, -4.0]),
        (&|| negate(&right, &column), [-1.0, -7.0, -3.0, -8.0]),
    ];
    for (index, (write, expected)) in writes.iter().enumerate() {
        write()?;
        assert!(!Strided::borrowed(gap.addr()), "write {index}");
        assert_eq!(values(&left), expected, "write {index}");
    }
    left.neg()?;
    assert!(Strided::borrowed(gap.addr()), "an input alone is not copied");
    drop((left, right));
    assert_eq!([data[2], data[5]], [7.0, 8.0]);
    Ok(())
}

#[test]
fn any_byte_is_read_as_a_valid_bool() {
    let mut data = [0_u8, 1, 2, 255];
    // SAFETY: the tensor is dropped before `data`.
    let x = unsafe { open::<Plain>().import(data.as_mut_ptr(), DType::Bool, &[4], &[1], true, ()) };
    let flags = x.unwrap().to_vec::<bool>().unwrap();
    assert_eq!(bytemuck::cast_slice::<bool, u8>(&flags), [0, 1, 1, 1]);
}

/// Chains of views with ordinary and extreme arguments: none panics or leaves its storage.
#[test]
fn views_with_any_arguments_stay_inside_their_storage() {
    let numbers = [0, 1, 1, 2, 2, 3, 4, 6, -1, -2, 1 << 31, 1 << 56, i64::MAX, i64::MIN];
    let mut draw = crate::threads::draws(1);
    let whole = counting(&open::<Plain>(), [2, 3, 4]);
    let (mut x, mut read) = (whole.clone(), 0);
    for _ in 0..200_000 {
        let [a, b, c, d] = [(); 4].map(|()| numbers[draw(numbers.len())]);
        let list = &[a, b, c, d][..draw(5)];
        let next = match draw(10) {
            0 => x.view(list),
            1 => x.expand(list),
            2 => x.swap_axes(a, b),
            3 => x.slice_step(a, b..=c, d as usize),
            4 => x.select(a, b),
            5 => x.unsqueeze(a),
            6 => x.squeeze(a),
            7 => x.permute(list),
            8 => x.as_strided(&[a as usize, b as usize], &[c as usize, d as usize], draw(26)),
            _ => Ok(whole.clone()),
        };
        let Ok(next) = next else { continue };
        x = next;
        if x.len() <= 100 {
            assert!(values(&x).iter().all(|value| (1.0..=24.0).contains(value)), "{x:?}");
            read += x.len();
        }
    }
    assert!(read > 100_000);
}

/// Plain calls reuse one descriptor, and calls that only look plain must not take their path.
#[test]
fn plain_calls_and_their_near_misses_are_right_in_any_order() -> nn_host::Result<()> {
    let backend = open::<Reference>();
    let (cube, row) = (counting(&backend, [2, 2, 2]), counting(&backend, [4]));
    let (front, back) = (cube.select(0, 0)?, cube.select(0, 1)?);
    for _ in 0..2 {
        assert_eq!(cube.neg()?.to_vec::<f32>()?, [-1., -2., -3., -4., -5., -6., -7., -8.]);
        assert_eq!(row.mul(&row)?.to_vec::<f32>()?, [1., 4., 9., 16.]);
        assert_eq!(front.sub(&back)?.to_vec::<f32>()?, [-4.; 4]);
        assert_eq!(back.sub(&front)?.to_vec::<f32>()?, [4.; 4]);
        assert_eq!(front.lt(&front.transpose()?)?.to_vec::<bool>()?, [false, true, false, false]);
        assert_eq!(front.lt(&back)?.to_vec::<bool>()?, [true; 4]);
        assert_eq!(row.select(0, 0)?.neg()?.item::<f32>()?, -1.0);
        assert_eq!(row.slice(0, ..0)?.neg()?.shape(), [0]);
    }
    let kind = |other: &nn_host::Tensor| row.add(other).unwrap_err().kind();
    assert_eq!(kind(&counting(&backend, [3])), ErrorKind::Shape);
    assert_eq!(kind(&row.cast(DType::I32)?), ErrorKind::DType);
    assert_eq!(kind(&counting(&open::<Reference>(), [4])), ErrorKind::Invalid);
    Ok(())
}
