//! The builders of calls, programs and options, and the lists that they take.

use crate::mocks::*;
use nn_backend_reference::Reference;
use nn_host::{Call, Dims, ErrorKind, Ints, Op, Options, Pointwise, Result, Tensor};

#[test]
fn a_builder_from_elsewhere_takes_a_tensor_with_a_shorter_life() {
    fn finish(call: Call, program: Pointwise, x: &Tensor) -> Result<[Tensor; 2]> {
        let local = x.mul(10)?;
        Ok([call.input(&local).tensor()?, program.input(&local).tensor()?])
    }
    let backend = open::<Reference>();
    let x = counting(&backend, [2]);
    let (call, program) = (backend.call(Op::Add), backend.pointwise("y0 = x1 - x0;"));
    let [sum, difference] = finish(call.input(&x), program.input(&x), &x).unwrap();
    assert_eq!([values(&sum), values(&difference)], [[11.0, 22.0], [9.0, 18.0]]);
}

#[test]
fn a_call_keeps_any_number_of_inputs_in_order() {
    let backend = open::<Reference>();
    let whole = counting(&backend, [12]);
    let parts: Vec<_> = (0..12).map(|at| whole.slice(0, at..=at).unwrap()).collect();
    for count in 1..=12 {
        let joined = backend.call(Op::Cat).inputs(&parts[..count]).param("axis", 0).tensor();
        assert_eq!(values(&joined.unwrap()), values(&whole)[..count]);
    }
}

#[test]
fn the_later_of_two_settings_counts_however_it_is_given() {
    let is_strict = |options| open_with::<Reference>(&options).is_strict();
    assert!(is_strict(Options::new().set("strict", 0).strict(true)));
    assert!(!is_strict(Options::new().strict(true).set("strict", 0)));
    let backend = open_with::<Reference>(&Options::new().set("memory_cap", 1).memory_cap(1 << 20));
    assert_eq!(values(&counting(&backend, [2])), [1.0, 2.0]);
}

#[test]
fn every_form_of_a_list_gives_the_same_dims() {
    let want = Dims::from([2_i64, 3]);
    let forms =
        [[2, 3].into_dims(), vec![2_usize, 3].into_dims(), want[..].into_dims(), want.into_dims()];
    assert!(forms.into_iter().all(|dims| dims.unwrap() == want));
    assert_eq!(usize::MAX.into_dims().unwrap()[..], [i64::MAX]);
    assert_fails([1; 9].into_dims(), ErrorKind::Shape, "limit of 8");
}
