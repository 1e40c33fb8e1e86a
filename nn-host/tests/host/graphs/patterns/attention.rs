use super::*;

const LOWEST: f64 = f64::NEG_INFINITY;

/// q, k, v and a mask. All the matrices are square, so that a wrong axis is no error.
const SHAPES: [&[usize]; 4] = [&[2, 3, 4, 4], &[2, 3, 4, 4], &[2, 3, 4, 4], &[2, 1, 4, 4]];

#[track_caller]
fn check<const M: usize>(expected: Expected, body: impl Fn([&Tensor; 4]) -> Result<[Tensor; M]>) {
    super::check((Pass::Attention, &cpu(), &[]), SHAPES, expected, body);
}

fn scores(q: &Tensor, k: &Tensor) -> Result<Tensor> {
    q.matmul(&k.transpose()?)
}

fn attend(scores: Tensor, v: &Tensor) -> Result<[Tensor; 1]> {
    Ok([scores.softmax(-1)?.matmul(v)?])
}

#[test]
fn the_scale_may_be_anywhere() {
    check(Some("attention"), |[q, k, v, _]| attend(scores(q, k)?, v));
    check(Some("attention"), |[q, k, v, _]| attend(scores(q, k)?.div(3)?, v));
    check(Some("attention"), |[q, k, v, _]| {
        attend(scores(&q.mul(0.5)?, &k.mul(-0.7)?)?.mul(2)?, v)
    });
    check(Some("attention"), |[q, k, v, _]| attend(q.matmul(k)?, v));
}

#[test]
fn the_rank_may_be_any_and_batches_may_broadcast() {
    for shape in [&[6, 4, 4][..], &[24, 4], &[2, 1, 3, 4, 4]] {
        check(Some("attention"), |[q, k, v, _]| {
            attend(scores(&q.view(shape)?, &k.view(shape)?)?, &v.view(shape)?)
        });
    }
    check(Some("attention"), |[q, k, _, shared]| attend(scores(q, &k.select(0, 1)?)?, shared));
}

#[test]
fn the_copies_around_batched_products_go() {
    let shapes: [&[usize]; 4] = [&[2, 5, 6, 4], &[2, 7, 2, 4], &[2, 7, 2, 3], &[5, 7]];
    let expected = Some("attention eq cast masked_fill add");
    super::check((Pass::Attention, &cpu(), &[]), shapes, expected, |[q, k, v, mask]| {
        let repeated = |x: &Tensor| {
            let width = x.shape()[3];
            x.swap_axes(1, 2)?.unsqueeze(2)?.expand([2, 2, 3, 7, width])?.reshape([12, 7, width])
        };
        let scores = scores(&q.swap_axes(1, 2)?.reshape([12, 5, 4])?, &repeated(k)?)?;
        let weights = scores.view([2, 6, 5, 7])?.mul(0.5)?.add(mask)?.softmax(3)?.copy()?;
        Ok([weights.view([12, 5, 7])?.matmul(&repeated(v)?)?])
    });
}

#[test]
fn a_softmax_in_f32_between_products_in_16_bits_is_attention() {
    check(Some("cast cast cast attention"), |[q, k, v, _]| {
        let [q, k, v] = [q.cast(DType::F16)?, k.cast(DType::F16)?, v.cast(DType::F16)?];
        Ok([scores(&q, &k)?.cast(DType::F32)?.softmax(-1)?.cast(DType::F16)?.matmul(&v)?])
    });
    check(UNCHANGED, |[q, k, v, _]| attend(scores(q, k)?.cast(DType::Bf16)?.cast(DType::F32)?, v));
}

#[test]
fn a_query_that_sees_no_key_still_gives_nan() {
    let backend = cpu();
    let ones = backend.full([4, 4], 1, DType::F32).unwrap();
    // With the diagonal hidden, the first query sees nothing.
    for (diagonal, is_constant) in [(1, true), (0, true), (1, false), (0, false)] {
        let hidden = ones.triu(diagonal).unwrap().gt(0).unwrap();
        let attended = hidden.eq(0).unwrap();
        let added = ones.masked_fill(&hidden, LOWEST).unwrap();
        let constants = [&hidden, &attended, &added];
        let setting = (Pass::Attention, &backend, if is_constant { &constants[..] } else { &[] });
        let [plain, inverted] = match (diagonal, is_constant) {
            (1, true) => [Some("attention"); 2],
            (_, true) => [Some("attention eq cast masked_fill add"); 2],
            _ => [
                Some("attention eq cast masked_fill add"),
                Some("eq attention eq cast masked_fill add"),
            ],
        };
        let check = |expected, mask: &dyn Fn(&Tensor) -> Result<Tensor>| {
            super::check(setting, SHAPES, expected, |[q, k, v, _]| {
                attend(mask(&scores(q, k)?)?, v)
            });
        };
        check(plain, &|scores| added.add(scores));
        check(plain, &|scores| attended.where_cond(scores, LOWEST));
        check(plain, &|scores| attended.where_cond(scores, &backend.full((), LOWEST, DType::F32)?));
        check(inverted, &|scores| scores.masked_fill(&hidden, LOWEST));
        check(inverted, &|scores| hidden.where_cond(LOWEST, scores));
    }
}

#[test]
fn a_mask_of_the_lowest_finite_number_hides_no_row() {
    check(Some("gt masked_fill attention eq cast masked_fill add"), |[q, k, v, mask]| {
        let mask = mask.masked_fill(&mask.gt(-1)?, f32::MIN)?;
        attend(scores(q, k)?.add(&mask)?, v)
    });
}

#[test]
fn near_misses_stay() {
    check(UNCHANGED, |[q, k, v, _]| Ok([scores(q, k)?.softmax(-2)?.matmul(v)?]));
    check(UNCHANGED, |[q, k, v, _]| Ok([scores(q, k)?.softmax(-1)?.transpose()?.matmul(v)?]));
    check(UNCHANGED, |[q, k, v, _]| Ok([v.matmul(&scores(q, k)?.softmax(-1)?)?]));
    check(UNCHANGED, |[q, k, v, _]| attend(scores(q, k)?.transpose()?, v));
    check(UNCHANGED, |[q, k, v, _]| attend(scores(q, k)?.rdiv(2)?, v));
    check(UNCHANGED, |[q, k, v, mask]| attend(scores(q, k)?.add(mask)?.mul(0.5)?, v));
    check(UNCHANGED, |[q, k, v, mask]| attend(scores(q, k)?.masked_fill(&mask.gt(0)?, -3)?, v));
    check(UNCHANGED, |[q, k, v, _]| {
        let weights = scores(q, k)?.softmax(-1)?;
        Ok([weights.matmul(v)?, weights])
    });
    check(UNCHANGED, |[q, k, v, _]| {
        let scores = scores(q, k)?;
        k.neg_()?;
        attend(scores, v)
    });
}
