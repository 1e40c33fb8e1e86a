//! nn-mpi.

use nn_host::{Error, Options, Result, Tensor};
use nn_mpi::{DataParallel, World};
use nn_train::{Module, Optimizer, Replay, Var};
use std::fmt::{Debug, Display};
use std::ops::Range;

fn use_data_parallel_new(a: &World, b: &impl Module, c: Optimizer) -> Result<DataParallel> {
    DataParallel::new(a, b, c) }
const _: fn(&DataParallel) -> &Optimizer = DataParallel::optimizer;
const _: fn(&mut DataParallel, f64) = DataParallel::set_lr;
const _: fn(&mut DataParallel, f64) -> &mut DataParallel = DataParallel::counting;
fn use_data_parallel_step<const N: usize>(a: &mut DataParallel, b: [&Tensor; N], c: impl
    FnOnce([&Tensor; N]) -> Result<Var>) -> Result<f64> { DataParallel::step::<N>(a, b, c) }
fn use_data_parallel_replay<const N: usize>(a: &mut DataParallel, b: &mut Replay, c: [&Tensor; N],
    d: impl FnOnce([&Tensor; N]) -> Result<Var>) -> Result<f64> { DataParallel::replay::<N>(a, b, c,
    d) }
implement!(DataParallel => Debug);

fn use_world_broadcast(a: &World, b: &impl Module) -> Result<()> { World::broadcast(a, b) }
const _: fn() -> Result<World> = World::join;
const _: fn(&World) -> usize = World::rank;
const _: fn(&World) -> usize = World::size;
const _: fn(&World) -> usize = World::local_rank;
const _: fn(&World) -> Options = World::options;
const _: fn(&World, usize) -> Range<usize> = World::shard;
fn use_world_agree<T, E: Display + From<Error>>(a: &World, b: Result<T, E>) -> Result<T, E> {
    World::agree::<T, E>(a, b) }
fn use_world_on_first<E: Display + From<Error>>(a: &World, b: impl FnOnce() -> Result<(), E>) ->
    Result<(), E> { World::on_first::<E>(a, b) }
fn use_world_expect_same(a: &World, b: &str, c: impl Display) -> Result<()> { World::expect_same(a,
    b, c) }
implement!(World => Clone + Debug);
