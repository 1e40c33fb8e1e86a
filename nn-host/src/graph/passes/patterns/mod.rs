//! The passes that know what some calls compute together, and find a better call for it.

pub(super) mod attention;
pub(super) mod epilogue;
pub(super) mod frozen_norm;
pub(super) mod image_order;
mod matching;
mod moves;
mod products;
pub(super) mod rms_norm;
pub(super) mod rope;
pub(super) mod siblings;
mod views;
