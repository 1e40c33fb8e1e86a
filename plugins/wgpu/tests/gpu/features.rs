//! What only a recent lavapipe can show. `.ci/lavapipe` installs one, and runs these on it.

use crate::rig::{NAME, Rig, agree, noise, stored};
use nn_check::Kit;
use nn_host::{DType, Op};

#[test]
#[ignore = "it needs cooperative matrices"]
fn cooperative_products_pass_the_kit() {
    for tile in ["coop64x64", "coop128x128"] {
        let rig = Rig::new(&[("tile", tile), ("card_shaders", "on")]).unwrap();
        let gpu = rig.open();
        gpu.set_timing(true).unwrap();
        // Whole vectors in each direction, with the depth in parts.
        for order in 0..4 {
            agree(&gpu, &format!("{tile} in order {order}"), |on| {
                let whole = |shape: &[usize], seed| {
                    noise(on, shape, seed)?.mul(2)?.round()?.cast(DType::F16)
                };
                let a = stored(whole(&[132, 520], 1), [order % 2, 1 - order % 2])?;
                Ok([a.matmul(&stored(whole(&[520, 136], 2), [order / 2, 1 - order / 2])?)?])
            });
            assert_eq!(
                gpu.take_timings().unwrap().iter().filter(|it| it.label.ends_with(tile)).count(),
                1
            );
        }
        let ops = [Op::Matmul, Op::Linear, Op::LinearBackward, Op::Conv2d, Op::Conv2dBackward];
        let kit = Kit::new().only(ops).dtypes([DType::F16, DType::F32]).small(tile != "coop64x64");
        kit.options(rig.options.clone()).run(&rig.registry, NAME).unwrap().assert_passed();
    }
}

#[test]
#[ignore = "it needs a driver that does not fill its subgroups"]
fn subgroups_that_fail_the_self_test_are_not_used() {
    let sum = |verify| {
        let rig = Rig::new(&[("verify", verify)]).unwrap();
        rig.open().arange(1, 2049, 1, DType::F32).unwrap().sum(0).unwrap().item::<f32>().unwrap()
    };
    assert_ne!(sum("off"), 2048.0 * 2049.0 / 2.0, "this driver fills its subgroups");
    assert_eq!(sum("on"), 2048.0 * 2049.0 / 2.0);
}
