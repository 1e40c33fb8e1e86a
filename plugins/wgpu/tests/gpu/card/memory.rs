//! A card whose memory is full.

use super::{Shim, is_behind};
use crate::rig::Rig;
use nn_host::{DType, ErrorKind, Result};

#[test]
fn full_memory_refuses_new_tensors_and_nothing_else() -> Result<()> {
    const LEN: usize = 40_000;
    if !is_behind(Shim::CardArithmetic) {
        return Ok(());
    }
    // Each call is then many launches, whose parameters are uploaded.
    let rig = Rig::new(&[("baseline", "on"), ("binding_bytes", "4096")]).unwrap();
    let gpu = rig.open();
    let x = gpu.zeros([LEN], DType::I32)?;
    assert_eq!(x.to_vec::<i32>()?, [0; LEN]);
    // SAFETY: the library is the shim, which is loaded already, and the function sets a flag.
    unsafe {
        let shim = libloading::Library::new("libvulkan.so.1").unwrap();
        shim.get::<extern "C" fn()>("fill_memory").unwrap()();
    }
    assert_eq!(gpu.zeros([LEN], DType::I32).unwrap_err().kind(), ErrorKind::OutOfMemory);
    let values: Vec<i32> = (0..LEN as i32).collect();
    x.write(&values)?;
    (0..20).try_for_each(|_| x.add_(1))?;
    assert!(x.to_vec::<i32>()?.into_iter().eq(20..LEN as i32 + 20));
    Ok(())
}
