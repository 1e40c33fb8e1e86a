//! Every way of deriving a layout agrees with listing its elements one by one.

use nn_plugin_api::Layout;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn places(layout: &Layout) -> Vec<usize> {
    layout.offsets().map(|at| at + layout.offset()).collect()
}

fn layouts() -> impl Strategy<Value = Layout> {
    (prop::collection::vec((0..5_usize, 0..13_usize), 0..5), 0..4_usize).prop_map(
        |(axes, offset)| {
            let (shape, strides): (Vec<_>, Vec<_>) = axes.into_iter().unzip();
            Layout::new(&shape, &strides, offset).unwrap()
        },
    )
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn position_span_and_density_match_the_elements(layout in layouts()) {
        let mut all: Vec<_> = layout.offsets().collect();
        prop_assert_eq!(&all, &(0..layout.len()).map(|i| layout.position(i)).collect::<Vec<_>>());
        prop_assert_eq!(layout.span(), all.iter().max().map_or(0, |last| last + 1));
        prop_assert_eq!(layout.is_contiguous(), all.iter().copied().eq(0..layout.len()));
        all.sort_unstable();
        prop_assert_eq!(layout.is_dense(), all.iter().copied().eq(0..layout.len()));
    }

    #[test]
    fn merging_axes_keeps_the_order(layout in layouts()) {
        let mut pair = [layout, Layout::contiguous(layout.shape()).unwrap()];
        Layout::merge_axes(&mut pair);
        prop_assert_eq!(places(&pair[0]), places(&layout));
        prop_assert!(pair[1].is_contiguous());
    }

    #[test]
    fn reshape_succeeds_exactly_where_strides_exist(layout in layouts(), rows in 1..7_usize) {
        if layout.is_empty() || layout.len() % rows != 0 {
            return Ok(());
        }
        let (all, columns) = (places(&layout), layout.len() / rows);
        let step = |i: usize| all.get(i).map_or(Some(0), |at| at.checked_sub(all[0]));
        let guess = step(columns).zip(step(1)).and_then(|(row, column)| {
            Layout::new(&[rows, columns], &[row, column], all[0]).filter(|l| places(l) == all)
        });
        prop_assert_eq!(layout.reshape(&[rows, columns]).map(|l| places(&l)), guess.map(|_| all));
    }
}

#[test]
fn sizes_that_overflow_are_refused() {
    assert!(Layout::contiguous(&[1 << 32, 1 << 32]).is_none());
    assert!(Layout::contiguous(&[0, 1 << 40, 1 << 40]).is_none());
    assert!(Layout::contiguous(&[1; 9]).is_none());
    assert!(Layout::new(&[3], &[usize::MAX / 2], 5).is_none());
    assert!(Layout::contiguous(&[4]).unwrap().slice(0, 1, 2, usize::MAX).is_none());
}
