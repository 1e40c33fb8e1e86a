//! What errors tell the caller to do, and that doing so gives the right result.

use crate::mocks::*;
use nn_backend_reference::Reference;
use nn_host::params::{Attention, Sgd};
use nn_host::{DType, ErrorKind, Result};

#[test]
fn a_tokenizers_mask_is_sent_to_bool() -> Result<()> {
    let backend = open::<Reference>();
    let (q, kv) = (backend.zeros([1, 1, 1, 1], DType::F32)?, counting(&backend, [1, 1, 3, 1]));
    let mask = backend.tensor(&[1_i64, 1, 0])?;
    let attend = |mask| q.attention(&kv, &kv, Some(mask), Attention::new());
    assert_fails(attend(&mask), ErrorKind::DType, "Cast a mask of 1 (attend) and 0 to bool");
    assert_eq!(values(&attend(&mask.cast(DType::Bool)?)?.0), [1.5]);
    assert_fails(kv.masked_fill(&mask, 0), ErrorKind::DType, "Make it with a comparison");
    assert_fails(mask.where_cond(&kv, 0), ErrorKind::DType, "Make it with a comparison");
    Ok(())
}

#[test]
fn no_remedy_narrows_an_operand() -> Result<()> {
    use DType::*;
    let backend = open::<Reference>();
    for (a, b, remedy) in [
        (F32, F16, "cast it to f32."),
        (F16, F32, "cast the f16 operands to f32."),
        (F16, Bf16, "cast it and the f16 operands to f32."),
        (U8, F32, "cast the u8 operands to f32."),
        (I32, I64, "cast the i32 operands to i64."),
        (Bool, F16, "cast the bool operands to f16."),
        (U8, I8, "cast it and the u8 operands to i64."),
        (I64, F32, "cast the i64 operands to f32, which is exact for integers up to 2^24."),
        (F16, I32, "cast it and the f16 operands to f32, which is exact for integers up to 2^24."),
        (I64, U64, "no dtype holds all the values of both."),
    ] {
        let message = backend.ones(1, a)?.mul(&backend.ones(1, b)?).unwrap_err().to_string();
        assert!(message.ends_with(remedy), "{message}");
    }
    let x = counting(&backend, [2]);
    assert_fails(x.to_vec::<i32>(), ErrorKind::DType, "not i32. Read it as f32.");
    Ok(())
}

#[test]
fn no_remedy_loses_a_write() -> Result<()> {
    let backend = open::<Reference>();
    let (single, half) = (counting(&backend, [2]), backend.ones(2, DType::F16)?);
    let warning = "A cast is a copy";
    assert_fails(half.add_(&single), ErrorKind::DType, warning);
    assert_fails(single.sgd_update(&single, &half, Sgd::new(1.0)), ErrorKind::DType, warning);
    assert!(!single.add_(&half).unwrap_err().to_string().contains(warning));
    assert_fails(single.write(&[1.0_f64, 2.0]), ErrorKind::DType, "Give the data as f32");
    let sealed = single.contiguous()?.neg_();
    assert_fails(sealed, ErrorKind::Invalid, "only a write to a view reaches the original");
    Ok(())
}
