//! Sequences of views and calls on `cpu`, with operands and outputs that overlap in any way.
//!
//! Any bytes stand for one sequence, or for several that run at once. The fuzz target `calls` runs
//! the same code.

mod machine;
pub mod operands;
pub mod recipes;

#[cfg(test)]
#[test]
fn seeded_sequences_agree_with_the_reference() {
    let mut compared = std::collections::BTreeSet::new();
    let mut state = 1_u64;
    let mut byte = || {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (state >> 56) as u8
    };
    for _ in 0..std::env::var("NN_TEST_SEQUENCES").map_or(6000, |count| count.parse().unwrap()) {
        compared.extend(run(&std::array::from_fn::<_, 400, _>(|_| byte())));
    }
    let missed: Vec<_> = nn_host::Op::ALL.iter().filter(|op| !compared.contains(op)).collect();
    assert!(missed.is_empty(), "no value was compared for {missed:?}");
}

pub use machine::run;
