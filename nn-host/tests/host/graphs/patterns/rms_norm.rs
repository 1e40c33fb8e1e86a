use super::*;

#[track_caller]
fn check<const M: usize>(expected: Expected, body: impl Fn([&Tensor; 2]) -> Result<[Tensor; M]>) {
    super::check((Pass::RmsNorm, &cpu(), &[]), [&[2, 4, 4], &[4]], expected, body);
}

fn power(x: &Tensor) -> Result<Tensor> {
    x.pow(2)?.mean_keepdim(-1)?.add(0.25)
}

#[test]
fn its_forms_become_one_call() {
    check(Some("rms_norm"), |[x, gamma]| Ok([gamma.mul(&x.mul(&power(x)?.rsqrt()?)?)?]));
    check(Some("rms_norm"), |[x, gamma]| Ok([x.div(&power(x)?.sqrt()?)?.mul(gamma)?]));
    check(Some("rms_norm"), |[x, _]| {
        let rows = x.view([8, 4])?;
        Ok([rows.mul(&rows)?.mean(1)?.add(0.25)?.rsqrt()?.view([2, 4, 1])?.mul(x)?])
    });
    check(Some("rms_norm"), |[x, _]| {
        let turned = x.transpose()?;
        Ok([turned.mul(&power(&turned)?.rsqrt()?)?])
    });
    check(Some("cast cast rms_norm"), |[x, gamma]| {
        let gamma = gamma.cast(DType::Bf16)?;
        let x = x.cast(DType::Bf16)?.cast(DType::F32)?;
        Ok([gamma.mul(&x.mul(&power(&x)?.rsqrt()?)?.cast(DType::Bf16)?)?])
    });
}

#[test]
fn what_a_backward_pass_needs_is_kept() {
    check(Some("rms_norm mul"), |[x, gamma]| {
        let rstd = power(x)?.rsqrt()?;
        let normal = x.mul(&rstd)?;
        Ok([normal.mul(gamma)?, normal, rstd])
    });
    check(Some("rms_norm neg mul"), |[x, gamma]| {
        let rstd = power(x)?.rsqrt()?;
        let normal = x.mul(&rstd)?;
        Ok([rstd.neg()?, normal.mul(gamma)?])
    });
}

#[test]
fn near_misses_stay() {
    let norm = |x: &Tensor, power: Tensor| Ok([x.mul(&power.add(0.25)?.rsqrt()?)?]);
    check(UNCHANGED, |[x, _]| norm(x, x.pow(2)?.mean_keepdim(1)?));
    check(UNCHANGED, |[x, _]| norm(x, x.pow(2)?.mean_keepdim([1, 2])?));
    check(UNCHANGED, |[x, _]| norm(x, x.pow(2)?.mean(-1)?.unsqueeze(1)?));
    check(UNCHANGED, |[x, _]| norm(x, x.pow(4)?.mean_keepdim(-1)?));
    check(UNCHANGED, |[x, _]| norm(x, x.transpose()?.pow(2)?.mean_keepdim(-1)?));
    check(UNCHANGED, |[x, _]| norm(x, x.mul(&x.transpose()?)?.mean_keepdim(-1)?));
    check(UNCHANGED, |[x, _]| Ok([x.mul(&power(x)?.sqrt()?)?]));
    check(UNCHANGED, |[x, _]| Ok([x.mul(&x.pow(2)?.mean_keepdim(-1)?.add(-0.25)?.rsqrt()?)?]));
    check(UNCHANGED, |[x, _]| {
        let rstd = power(x)?.rsqrt()?;
        x.add_(1)?;
        Ok([x.mul(&rstd)?])
    });
    check(UNCHANGED, |[x, _]| {
        let rstd = power(x)?.rsqrt()?;
        Ok([rstd.neg()?, x.mul(&rstd)?])
    });
    check(Some("rms_norm mul"), |[x, gamma]| {
        Ok([x.mul(&power(x)?.rsqrt()?)?.mul(&gamma.view([4, 1])?)?])
    });
}
