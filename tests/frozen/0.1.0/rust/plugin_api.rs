//! The rest of nn-plugin-api.

use nn_plugin_api::{Activation, Choice, DType, DTypes, DeviceKind, Dims, Distribution, Element,
    Interpolation, Key, Layout, MAX_RANK, Offsets, Op, OpDef, Reduction, Scalar, Slot, bf16, f16,
    params, program};
use nn_plugin_api::abi::{NnInstruction, NnView, Void};
use std::fmt::{Debug, Display};
use std::hash::Hash;
use std::ops::{Deref, DerefMut};

const _: usize = MAX_RANK;

const _: &[Activation] =
    &[Activation::Identity, Activation::Relu, Activation::Relu6, Activation::Tanh,
    Activation::Sigmoid, Activation::Silu, Activation::Gelu, Activation::GeluTanh];
const _: &'static [Activation] = Activation::ALL;
const _: &'static [Choice] = Activation::CHOICES;
const fn activation_name(a: Activation) -> &'static str { Activation::name(a) }
const fn activation_code(a: Activation) -> u32 { Activation::code(a) }
const fn activation_since(a: Activation) -> u32 { Activation::since(a) }
const fn activation_from_code(a: u32) -> Option<Activation> { Activation::from_code(a) }
const _: fn(&str) -> Option<Activation> = Activation::from_name;
const fn activation_op(a: Activation) -> Op { Activation::op(a) }
const fn activation_saves_input(a: Activation) -> bool { Activation::saves_input(a) }
implement!(Activation =>
    Clone + Copy + Debug + Display + Eq + Hash + Ord + PartialEq + PartialOrd + Send + Sync);

fn choice_fields(Choice { name, code, since, doc, .. }: Choice)
    -> (&'static str, u32, u32, &'static str)
    { (name, code, since, doc) }
implement!(Choice => Clone + Copy + Debug + Eq + PartialEq + Send + Sync);

const _: &[DType] =
    &[DType::F32, DType::F64, DType::F16, DType::Bf16, DType::I8, DType::I16, DType::I32,
    DType::I64, DType::U8, DType::U16, DType::U32, DType::U64, DType::Bool];
const _: &'static [DType] = DType::ALL;
const _: &'static [Choice] = DType::CHOICES;
const fn dtype_name(a: DType) -> &'static str { DType::name(a) }
const fn dtype_code(a: DType) -> u32 { DType::code(a) }
const fn dtype_since(a: DType) -> u32 { DType::since(a) }
const fn dtype_from_code(a: u32) -> Option<DType> { DType::from_code(a) }
const _: fn(&str) -> Option<DType> = DType::from_name;
const fn dtype_size(a: DType) -> usize { DType::size(a) }
const fn dtype_is_float(a: DType) -> bool { DType::is_float(a) }
const fn dtype_is_half(a: DType) -> bool { DType::is_half(a) }
const fn dtype_widened(a: DType) -> DType { DType::widened(a) }
const fn dtype_integer_range(a: DType) -> Option<(i128, i128)> { DType::integer_range(a) }
implement!(DType =>
    Clone + Copy + Debug + Display + Eq + Hash + Ord + PartialEq + PartialOrd + Send + Sync);
implement!(DTypes => From<DType>);

const _: DTypes = DTypes::FLOATS;
const _: DTypes = DTypes::NUMBERS;
const _: DTypes = DTypes::ORDERED;
const _: DTypes = DTypes::ANY;
const fn dtypes_of(a: &[DType]) -> DTypes { DTypes::of(a) }
const fn dtypes_and(a: DTypes, b: &[DType]) -> DTypes { DTypes::and(a, b) }
const fn dtypes_contains(a: DTypes, b: DType) -> bool { DTypes::contains(a, b) }
fn dtypes_iter(a: DTypes) -> impl Iterator<Item = DType> { DTypes::iter(a) }
implement!(DTypes => Clone + Copy + Debug + Eq + Hash + PartialEq + Send + Sync);

const _: &[DeviceKind] =
    &[DeviceKind::Cpu, DeviceKind::SoftwareGpu, DeviceKind::Integrated, DeviceKind::Discrete,
    DeviceKind::Accelerator];
const _: &'static [DeviceKind] = DeviceKind::ALL;
const _: &'static [Choice] = DeviceKind::CHOICES;
const fn device_kind_name(a: DeviceKind) -> &'static str { DeviceKind::name(a) }
const fn device_kind_code(a: DeviceKind) -> u32 { DeviceKind::code(a) }
const fn device_kind_since(a: DeviceKind) -> u32 { DeviceKind::since(a) }
const fn device_kind_from_code(a: u32) -> Option<DeviceKind> { DeviceKind::from_code(a) }
const _: fn(&str) -> Option<DeviceKind> = DeviceKind::from_name;
implement!(DeviceKind =>
    Clone + Copy + Debug + Display + Eq + Hash + Ord + PartialEq + PartialOrd + Send + Sync);

fn dims_new<T: Copy + Default>(a: &[T]) -> Option<Dims<T>> { Dims::<T>::new(a) }
fn dims_collect<T: Copy + Default>(a: impl IntoIterator<Item = T>) -> Option<Dims<T>>
    { Dims::<T>::collect(a) }
fn dims_map<T: Copy + Default, U: Copy + Default>(a: &Dims<T>, b: impl FnMut(T) -> U) -> Dims<U>
    { Dims::<T>::map::<U>(a, b) }
implement!(Dims<i64> =>
    Clone + Copy + Debug + Default + Deref<Target = [i64]> + DerefMut + Eq + From<[i64; 2]>
    + PartialEq + Send + Sync);

const _: &[Distribution] = &[Distribution::Uniform, Distribution::Normal, Distribution::Bernoulli];
const _: &'static [Distribution] = Distribution::ALL;
const _: &'static [Choice] = Distribution::CHOICES;
const fn distribution_name(a: Distribution) -> &'static str { Distribution::name(a) }
const fn distribution_code(a: Distribution) -> u32 { Distribution::code(a) }
const fn distribution_since(a: Distribution) -> u32 { Distribution::since(a) }
const fn distribution_from_code(a: u32) -> Option<Distribution> { Distribution::from_code(a) }
const _: fn(&str) -> Option<Distribution> = Distribution::from_name;
implement!(Distribution =>
    Clone + Copy + Debug + Display + Eq + Hash + Ord + PartialEq + PartialOrd + Send + Sync);

const fn element_dtype<Z: Element>() -> DType { Z::DTYPE }
implement!(f32, f64, f16, bf16, i8, i16, i32, i64, u8, u16, u32, u64, bool => Element);

const _: &[Interpolation] =
    &[Interpolation::Nearest, Interpolation::NearestExact, Interpolation::Bilinear];
const _: &'static [Interpolation] = Interpolation::ALL;
const _: &'static [Choice] = Interpolation::CHOICES;
const fn interpolation_name(a: Interpolation) -> &'static str { Interpolation::name(a) }
const fn interpolation_code(a: Interpolation) -> u32 { Interpolation::code(a) }
const fn interpolation_since(a: Interpolation) -> u32 { Interpolation::since(a) }
const fn interpolation_from_code(a: u32) -> Option<Interpolation> { Interpolation::from_code(a) }
const _: fn(&str) -> Option<Interpolation> = Interpolation::from_name;
implement!(Interpolation =>
    Clone + Copy + Debug + Display + Eq + Hash + Ord + PartialEq + PartialOrd + Send + Sync);

const _: &[Key] = &[Key::Output, Key::View];
const _: fn(usize) -> Key = Key::Input;
implement!(Key => Clone + Copy + Debug + Eq + PartialEq + Send + Sync);

const _: fn(&[usize], &[usize], usize) -> Option<Layout> = Layout::new;
const _: fn(&[usize]) -> Option<Layout> = Layout::contiguous;
const _: fn(&[usize], &[usize]) -> Option<Layout> = Layout::ordered;
const _: fn(&Layout) -> &Dims = Layout::shape;
const _: fn(&Layout) -> &[usize] = Layout::strides;
const _: fn(&Layout) -> usize = Layout::offset;
const _: fn(&Layout) -> usize = Layout::rank;
const _: fn(&Layout) -> usize = Layout::len;
const _: fn(&Layout) -> bool = Layout::is_empty;
const _: fn(&Layout) -> usize = Layout::span;
fn layout_axes(a: &Layout) -> impl DoubleEndedIterator<Item = (usize, usize)> + ExactSizeIterator
    { Layout::axes(a) }
const _: fn(&Layout) -> bool = Layout::is_contiguous;
const _: fn(&Layout) -> bool = Layout::is_dense;
const _: fn(&Layout, &Layout) -> bool = Layout::same_elements;
const _: fn(&Layout) -> Dims = Layout::stride_order;
const _: fn(&Layout, *mut Void, DType) -> NnView = Layout::to_abi;
const _: fn(&Layout) -> Layout = Layout::at_origin;
const _: fn(&Layout, &[usize]) -> Option<Layout> = Layout::permute;
fn layout_keep_axes(a: &Layout, b: impl FnMut(&usize) -> bool) -> Layout { Layout::keep_axes(a, b) }
const _: fn(&Layout, usize, usize, usize, usize) -> Option<Layout> = Layout::slice;
const _: fn(&Layout, &[usize]) -> Option<Layout> = Layout::broadcast;
const _: fn(&Layout, &[usize]) -> Option<Layout> = Layout::reshape;
const _: fn(&mut [Layout]) = Layout::merge_axes;
const _: fn(&Layout, usize) -> usize = Layout::position;
const _: fn(&Layout) -> Offsets = Layout::offsets;
implement!(Layout => Clone + Copy + Debug + Default + Send + Sync);

implement!(Offsets => Clone + Debug + ExactSizeIterator + Iterator<Item = usize> + Send + Sync);

const _: &[Op] =
    &[Op::Full, Op::Arange, Op::Random, Op::Reshape, Op::Permute, Op::Expand, Op::Slice, Op::Copy,
    Op::Cast, Op::Cat, Op::SliceAssign, Op::Neg, Op::Abs, Op::Sign, Op::Sqrt, Op::Rsqrt, Op::Exp,
    Op::Log, Op::Log1p, Op::Sin, Op::Cos, Op::Atan, Op::Tanh, Op::Sigmoid, Op::Erf, Op::Floor,
    Op::Ceil, Op::Round, Op::Isnan, Op::Relu, Op::Relu6, Op::Silu, Op::Gelu, Op::GeluTanh,
    Op::Clamp, Op::Add, Op::Sub, Op::Mul, Op::Div, Op::Pow, Op::Minimum, Op::Maximum, Op::Eq,
    Op::Ne, Op::Lt, Op::Le, Op::Gt, Op::Ge, Op::Where, Op::MaskedFill, Op::ActivationBackward,
    Op::Sum, Op::SumAbs, Op::Mean, Op::Max, Op::Min, Op::Var, Op::Argmax, Op::Argmin, Op::Matmul,
    Op::Linear, Op::LinearBackward, Op::Softmax, Op::LogSoftmax, Op::SoftmaxBackward,
    Op::LogSoftmaxBackward, Op::NllLoss, Op::NllLossBackward, Op::CrossEntropy, Op::Mse,
    Op::LayerNorm, Op::LayerNormBackward, Op::BatchNorm, Op::BatchNormBackward, Op::Conv2d,
    Op::Conv2dBackward, Op::MaxPool2d, Op::MaxPool2dBackward, Op::AvgPool2d, Op::AvgPool2dBackward,
    Op::Upsample2d, Op::Upsample2dBackward, Op::GatherRows, Op::ScatterAddRows, Op::SgdUpdate,
    Op::AdamUpdate, Op::Attention, Op::AttentionBackward, Op::Pointwise, Op::PointwiseReduce];
const _: &'static [Op] = Op::ALL;
const _: &'static [Choice] = Op::CHOICES;
const fn op_name(a: Op) -> &'static str { Op::name(a) }
const fn op_code(a: Op) -> u32 { Op::code(a) }
const fn op_since(a: Op) -> u32 { Op::since(a) }
const fn op_from_code(a: u32) -> Option<Op> { Op::from_code(a) }
const _: fn(&str) -> Option<Op> = Op::from_name;
const fn op_def(a: Op) -> &'static OpDef { Op::def(a) }
fn op_kernels() -> impl Iterator<Item = Op> { Op::kernels() }
const _: &'static [Op] = Op::UNARY;
const _: &'static [Op] = Op::BINARY;
const fn op_is_predicate(a: Op) -> bool { Op::is_predicate(a) }
implement!(Op =>
    Clone + Copy + Debug + Display + Eq + Hash + Ord + PartialEq + PartialOrd + Send + Sync);

fn op_def_fields(OpDef { inputs, outputs, params, key, dtypes, .. }: OpDef)
    -> (&'static [Slot], &'static [Slot], Option<&'static params::ParamsDef>, Key, DTypes)
    { (inputs, outputs, params, key, dtypes) }
const _: fn(&OpDef, usize) -> Option<&'static Slot> = OpDef::input;
const _: fn(&OpDef, usize) -> Option<&'static Slot> = OpDef::output;
implement!(OpDef => Clone + Copy + Debug + Send + Sync);

const _: &[Reduction] = &[Reduction::Mean, Reduction::Sum, Reduction::None];
const _: &'static [Reduction] = Reduction::ALL;
const _: &'static [Choice] = Reduction::CHOICES;
const fn reduction_name(a: Reduction) -> &'static str { Reduction::name(a) }
const fn reduction_code(a: Reduction) -> u32 { Reduction::code(a) }
const fn reduction_since(a: Reduction) -> u32 { Reduction::since(a) }
const fn reduction_from_code(a: u32) -> Option<Reduction> { Reduction::from_code(a) }
const _: fn(&str) -> Option<Reduction> = Reduction::from_name;
implement!(Reduction =>
    Clone + Copy + Debug + Display + Eq + Hash + Ord + PartialEq + PartialOrd + Send + Sync);

const _: fn(i64) -> Scalar = Scalar::Int;
const _: fn(u64) -> Scalar = Scalar::UInt;
const _: fn(f64) -> Scalar = Scalar::Float;
const _: fn(Scalar) -> f64 = Scalar::to_f64;
const _: fn(Scalar) -> Option<i128> = Scalar::to_integer;
const _: fn(Scalar, DType) -> Option<u64> = Scalar::to_bits;
const _: fn(DType, u64) -> Scalar = Scalar::from_bits;
implement!(Scalar =>
    Clone + Copy + Debug + Display + From<bf16> + From<bool> + From<f16> + From<f32> + From<f64>
    + From<i16> + From<i32> + From<i64> + From<i8> + From<u16> + From<u32> + From<u64> + From<u8>
    + From<usize> + PartialEq + Send + Sync);

fn slot_fields(Slot { name, optional, variadic, scalar, on_request, updates, since, .. }: Slot)
    -> (&'static str, bool, bool, bool, bool, Option<usize>, u32)
    { (name, optional, variadic, scalar, on_request, updates, since) }
implement!(Slot => Clone + Copy + Debug + Send + Sync);

fn program_block_fields(program::Block { instructions, results, .. }: program::Block)
    -> (Vec<program::Instruction>, Vec<u32>)
    { (instructions, results) }
const _: fn(&mut program::Block, program::Code, DType, &[u32], u64) -> u32 = program::Block::push;
implement!(program::Block => Clone + Debug + Default + Eq + Hash + PartialEq + Send + Sync);

const _: &[program::Code] =
    &[program::Code::Input, program::Code::Weight, program::Code::Constant, program::Code::Index,
    program::Code::Coordinate, program::Code::ReduceItem, program::Code::Cast, program::Code::Unary,
    program::Code::Binary, program::Code::Select, program::Code::Fma, program::Code::Rem,
    program::Code::And, program::Code::Or, program::Code::Xor, program::Code::Shl,
    program::Code::Shr];
const _: &'static [program::Code] = program::Code::ALL;
const _: &'static [Choice] = program::Code::CHOICES;
const fn program_code_name(a: program::Code) -> &'static str { program::Code::name(a) }
const fn program_code_code(a: program::Code) -> u32 { program::Code::code(a) }
const fn program_code_since(a: program::Code) -> u32 { program::Code::since(a) }
const fn program_code_from_code(a: u32) -> Option<program::Code> { program::Code::from_code(a) }
const _: fn(&str) -> Option<program::Code> = program::Code::from_name;
const fn program_code_arity(a: program::Code) -> usize { program::Code::arity(a) }
implement!(program::Code =>
    Clone + Copy + Debug + Display + Eq + Hash + Ord + PartialEq + PartialOrd + Send + Sync);

fn program_instruction_fields(program::Instruction { code, dtype, immediate,
    .. }: program::Instruction)
    -> (program::Code, DType, u64)
    { (code, dtype, immediate) }
const _: fn(program::Code, DType, &[u32], u64) -> program::Instruction = program::Instruction::new;
const _: fn(&program::Instruction) -> &[u32] = program::Instruction::args;
const _: fn(&program::Instruction) -> Option<Op> = program::Instruction::op;
const _: fn(&NnInstruction) -> Option<program::Instruction> = program::Instruction::from_abi;
const _: fn(&program::Instruction) -> NnInstruction = program::Instruction::to_abi;
implement!(program::Instruction => Clone + Copy + Debug + Eq + Hash + PartialEq + Send + Sync);

fn program_program_fields(program::Program { tensor_count, weight_count, body, init, combine,
    .. }: program::Program)
    -> (usize, usize, program::Block, program::Block, program::Block)
    { (tensor_count, weight_count, body, init, combine) }
implement!(program::Program => Clone + Debug + Default + Eq + Hash + PartialEq + Send + Sync);
