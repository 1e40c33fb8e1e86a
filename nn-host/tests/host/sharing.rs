//! Weights that several backends read, and the ways in which one might still try to write them.

use crate::mocks::*;
use nn_host::graph::Recorder;
use nn_host::{DType, ErrorKind, Result};

const COUNTED: [f32; 4] = [1.0, 2.0, 3.0, 4.0];

#[test]
fn threads_read_one_copy_which_lasts_until_its_last_reader_is_gone() -> Result<()> {
    let home = open::<Plain>();
    let weights = counting(&home, [3, 2]).slice(0, 1..)?.transpose()?;
    let address = weights.host_address().map(|first| first.addr());
    let shared = weights.into_shared()?;
    std::thread::scope(|scope| {
        for shared in vec![shared; 4] {
            let home = &home;
            scope.spawn(move || {
                let backend = open::<Plain>();
                let weights = shared.on(&backend).unwrap();
                drop(shared);
                assert_eq!(weights.host_address().map(|first| first.addr()), address);
                assert_eq!(backend.memory().in_use, 0);
                // This would take the weights' buffer if that had gone back to the pool.
                counting(home, [6]).neg_().unwrap();
                assert_eq!(values(&weights.neg().unwrap()), [-3.0, -5.0, -4.0, -6.0]);
            });
        }
    });
    assert_eq!(home.memory().in_use, 0);
    Ok(())
}

#[test]
fn no_backend_can_write_a_shared_tensor() -> Result<()> {
    for home in all() {
        let shared = counting(&home, [4]).into_shared()?;
        for backend in all().into_iter().chain([home]) {
            let (weights, other) = (shared.on(&backend)?, counting(&backend, [4]));
            let (mut negate, _) =
                Recorder::new().record([&other], |[x]| x.neg_().map(|()| [x.clone()]))?;
            let (mut view, _) = Recorder::new().record([&other], |[x]| Ok([x.view([2, 2])?]))?;
            for outcome in [
                weights.neg_(),
                weights.write(&[0.0_f32; 4]),
                weights.as_strided(&[2], &[1], 1)?.fill_(0),
                negate.run([&weights]).map(drop),
                view.run([&weights])?[0].neg_(),
            ] {
                assert_fails(outcome, ErrorKind::Invalid, "is shared between backends");
            }
            weights.copy()?.neg_()?;
            assert_eq!(values(&weights), COUNTED);
        }
    }
    Ok(())
}

#[test]
fn whatever_could_write_the_original_does_not_reach_the_readers() -> Result<()> {
    let (home, reader) = (open::<Plain>(), open::<Plain>());

    let original = counting(&home, [4]);
    let view = original.slice(0, 1..)?;
    let shared = original.into_shared()?;
    view.neg_()?;
    assert_eq!(values(&shared.on(&reader)?), COUNTED);

    let (original, step) = (counting(&home, [4]), home.zeros([4], DType::F32)?);
    let (mut graph, _) = Recorder::new().record([&step], |[x]| original.add_(x).map(|()| []))?;
    let shared = original.into_shared()?;
    assert_fails(graph.run([&counting(&home, [4])]), ErrorKind::Stale, "has been dropped");
    assert_eq!(values(&shared.on(&reader)?), COUNTED);

    let mut lent = COUNTED;
    // SAFETY: the array outlives the import, and is left alone while that is in a call.
    let import = unsafe { home.import(lent.as_mut_ptr().cast(), DType::F32, &[4], &[1], true, ()) };
    let shared = import?.into_shared()?;
    lent.fill(0.0);
    assert_eq!(values(&shared.on(&reader)?), COUNTED);
    Ok(())
}
