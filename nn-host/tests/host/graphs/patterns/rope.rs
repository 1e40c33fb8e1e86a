use super::*;

/// The inputs are x of `[batch, positions, heads, width]`, and two tables that are half as wide.
#[track_caller]
fn check<const M: usize>(expected: Expected, body: impl Fn([&Tensor; 3]) -> Result<[Tensor; M]>) {
    let shapes: [&[usize]; 3] = [&[2, 3, 2, 8], &[3, 4], &[3, 4]];
    super::check((Pass::Rope, &cpu(), &[]), shapes, expected, |[x, cos, sin]| {
        body([&x.swap_axes(1, 2)?, cos, sin])
    });
}

fn sides(x: &Tensor, interleaved: bool) -> Result<[Tensor; 2]> {
    Ok(match interleaved {
        true => [x.slice_step(-1, 0.., 2)?, x.slice_step(-1, 1.., 2)?],
        false => [x.slice(-1, ..4)?, x.slice(-1, 4..)?],
    })
}

fn join(a: &Tensor, b: &Tensor, interleaved: bool) -> Result<Tensor> {
    if !interleaved {
        return Tensor::cat([a, b], -1);
    }
    let pairs = Tensor::cat([&a.unsqueeze(-1)?, &b.unsqueeze(-1)?], -1)?;
    pairs.view([&a.shape()[..a.rank() - 1], &[8]].concat())
}

fn rotated(x: &Tensor, interleaved: bool) -> Result<Tensor> {
    let [a, b] = sides(x, interleaved)?;
    join(&b.neg()?, &a, interleaved)
}

#[test]
fn the_form_with_wide_tables_becomes_rope() {
    for interleaved in [false, true] {
        check(Some("cat cos mul sin rope rope"), |[x, angles, _]| {
            let wide = join(angles, angles, interleaved)?;
            let (cos, sin) = (wide.cos()?.mul(1.5)?, wide.sin()?.unsqueeze(0)?);
            let q = x.mul(&cos)?.add(&rotated(x, interleaved)?.mul(&sin)?)?;
            let k = x.slice(1, ..1)?;
            Ok([q, sin.mul(&rotated(&k, interleaved)?)?.add(&cos.mul(&k)?)?])
        });
    }
    check(Some("copy rope"), |[x, table, _]| {
        let wide = table.unsqueeze(1)?.expand([3, 2, 4])?.reshape([3, 8])?;
        Ok([x.mul(&wide)?.add(&rotated(x, false)?.mul(&wide)?)?])
    });
}

#[test]
fn the_form_with_a_cat_of_both_sides_becomes_rope() {
    for interleaved in [false, true] {
        check(Some("rope"), |[x, cos, sin]| {
            let [a, b] = sides(x, interleaved)?;
            let first = a.mul(cos)?.sub(&sin.mul(&b)?)?;
            Ok([join(&first, &a.mul(sin)?.add(&cos.mul(&b)?)?, interleaved)?])
        });
    }
}

#[test]
fn near_misses_stay() {
    let turn = |x: &Tensor, turned: Tensor, cos: Tensor, sin: Tensor| {
        Ok([x.mul(&cos)?.add(&turned.mul(&sin)?)?])
    };
    let twice = |table: &Tensor| join(table, table, false);
    check(UNCHANGED, |[x, c, s]| turn(x, rotated(x, false)?, join(c, s, false)?, twice(s)?));
    check(UNCHANGED, |[x, c, s]| turn(x, rotated(x, true)?, twice(c)?, twice(s)?));
    check(UNCHANGED, |[x, c, s]| {
        turn(x, rotated(x, false)?, twice(c)?, twice(s)?.add(&join(c, s, false)?)?)
    });
    check(UNCHANGED, |[x, c, s]| {
        let [a, b] = sides(x, false)?;
        turn(x, join(&b, &a.neg()?, false)?, twice(c)?, twice(s)?)
    });
    check(UNCHANGED, |[x, c, s]| {
        let cos = twice(c)?;
        cos.slice(-1, ..4)?.neg_()?;
        turn(x, rotated(x, false)?, cos, twice(s)?)
    });
    check(UNCHANGED, |[x, c, s]| {
        let turned = rotated(x, false)?;
        x.add_(1)?;
        turn(x, turned, twice(c)?, twice(s)?)
    });
    for (swaps, joins_interleaved) in [(true, false), (false, true)] {
        check(UNCHANGED, |[x, cos, sin]| {
            let [a, b] = sides(x, false)?;
            let (p, q) = if swaps { (sin, cos) } else { (cos, sin) };
            let first = a.mul(cos)?.sub(&b.mul(sin)?)?;
            Ok([join(&first, &b.mul(p)?.add(&a.mul(q)?)?, joins_interleaved)?])
        });
    }
}
