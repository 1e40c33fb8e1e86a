//! What to tell a caller whose dtypes do not match. Obeying must lose neither values nor a write.

use crate::DType;

/// Whether every value of `narrow` is a value of `wide`.
pub(crate) fn holds(wide: DType, narrow: DType) -> bool {
    match (wide.integer_range(), narrow.integer_range()) {
        (Some((least, most)), Some((low, high))) => least <= low && high <= most,
        (Some(_), None) => false,
        (None, _) => wide == narrow || wide.size() > narrow.size(),
    }
}

/// The dtype in which operands of two dtypes can meet, if there is one.
fn common(a: DType, b: DType) -> Option<DType> {
    match (a.is_float(), b.is_float()) {
        (true, false) if !holds(a, b) => Some(a.widened()),
        (false, true) if !holds(b, a) => Some(b.widened()),
        _ => [a, b, if a.is_float() { DType::F32 } else { DType::I64 }]
            .into_iter()
            .find(|&dtype| holds(dtype, a) && holds(dtype, b)),
    }
}

/// The remedy for an input of `found` beside operands of `wanted`. `written` is the dtypes of the
/// caller's tensors that the call writes.
pub(super) fn for_mismatch(
    wanted: DType,
    found: DType,
    mut written: impl Iterator<Item = DType>,
) -> String {
    let Some(common) = common(wanted, found) else {
        return "Nothing is promoted, and no dtype holds all the values of both.".into();
    };
    let which = match (common == wanted, common == found) {
        (true, _) => "it".into(),
        (_, true) => format!("the {wanted} operands"),
        _ => format!("it and the {wanted} operands"),
    };
    let mut remedy = format!("Nothing is promoted: cast {which} to {common}");
    if !holds(common, wanted) || !holds(common, found) {
        let bits = if common == DType::F64 { f64::MANTISSA_DIGITS } else { f32::MANTISSA_DIGITS };
        remedy += &format!(", which is exact for integers up to 2^{bits}");
    }
    if written.any(|dtype| dtype != common && [wanted, found].contains(&dtype)) {
        remedy += ". A cast is a copy, so keep it in place of a tensor that this call writes";
    }
    remedy + "."
}
