//! nn-plugin-api.

use nn_plugin_api::{Activation, BlockFormat, Choice, DType, DTypes, Dims, Op, PadMode, ParamKind,
    Scalar, ScatterReduction};
use nn_plugin_api::abi::{NN_BUFFER_TEMPORARY, NN_CALL_VARIES, NnCall, NnCallList, NnCustomHeader,
    NnCustomOp, NnCustomOps, NnCustomParam, NnError, NnGraphs, NnListedBuffer, NnListedCall, NnPack,
    NnStatus, NnView, Void};
use nn_plugin_api::abi::names::{CUSTOM, GRAPH, PACK};
use nn_plugin_api::operands::abs::X;
use nn_plugin_api::operands::abs::out::Y;
use nn_plugin_api::operands::activation_backward::DY;
use nn_plugin_api::operands::activation_backward::out::DX;
use nn_plugin_api::operands::adam_update::{G, M, V};
use nn_plugin_api::operands::attention::{K, MASK, Q};
use nn_plugin_api::operands::attention::out::LSE;
use nn_plugin_api::operands::attention_backward::out::{DK, DQ, DV};
use nn_plugin_api::operands::batch_norm::{BETA, GAMMA, RUNNING_MEAN, RUNNING_VAR};
use nn_plugin_api::operands::batch_norm::out::{MEAN, RSTD};
use nn_plugin_api::operands::batch_norm_backward::out::{DBETA, DGAMMA};
use nn_plugin_api::operands::conv2d::{RESIDUAL, W};
use nn_plugin_api::operands::conv2d_backward::out::{DB, DW};
use nn_plugin_api::operands::cross_entropy::{LABELS, LOGITS, WEIGHTS};
use nn_plugin_api::operands::cross_entropy::out::{DLOGITS, LOSS};
use nn_plugin_api::operands::gather::INDICES;
use nn_plugin_api::operands::gather_rows::TABLE;
use nn_plugin_api::operands::index_add::{SOURCE, TARGET};
use nn_plugin_api::operands::linear::out::PRE;
use nn_plugin_api::operands::mse::OUT;
use nn_plugin_api::operands::mse::out::DOUT;
use nn_plugin_api::operands::nll_loss::LOGP;
use nn_plugin_api::operands::rope::{COS, SIN};
use nn_plugin_api::operands::scatter_add_rows::ROWS;
use nn_plugin_api::operands::sort::out::VALUES;
use nn_plugin_api::operands::r#where::CONDITION;
use nn_plugin_api::params::{AdaptivePool2d, CustomValue, Dequantize, Flip, GroupNorm,
    GroupNormBackward, Pad, Quantize, QuantizedLinear, RmsNorm, Rope, Scatter, Sort, Topk};
use nn_plugin_api::program::Code;
use nn_plugin_api::sdk::{Call, CallList, Declaration, Definition, Describe, Flags, Graphs, Infer,
    Kernel, ListedBuffer, Operand, Pack, Packing, Plugin, Replay, Result, Scratch};
use std::ffi::{CStr, c_char};
use std::fmt::{Debug, Display};
use std::hash::Hash;
use nn_plugin_api::abi::InferEntry as _;

const _: Activation = Activation::Hardswish;
const _: Activation = Activation::Hardsigmoid;

const _: BlockFormat = BlockFormat::Q4_0;
const _: BlockFormat = BlockFormat::Q4_1;
const _: BlockFormat = BlockFormat::Q5_0;
const _: BlockFormat = BlockFormat::Q5_1;
const _: BlockFormat = BlockFormat::Q8_0;
const _: BlockFormat = BlockFormat::Q4K;
const _: BlockFormat = BlockFormat::Q5K;
const _: BlockFormat = BlockFormat::Q6K;
const _: &'static [BlockFormat] = BlockFormat::ALL;
const _: &'static [Choice] = BlockFormat::CHOICES;
const fn use_block_format_name(a: BlockFormat) -> &'static str { BlockFormat::name(a) }
const fn use_block_format_code(a: BlockFormat) -> u32 { BlockFormat::code(a) }
const fn use_block_format_since(a: BlockFormat) -> u32 { BlockFormat::since(a) }
const fn use_block_format_from_code(a: u32) -> Option<BlockFormat> { BlockFormat::from_code(a) }
const _: fn(&str) -> Option<BlockFormat> = BlockFormat::from_name;
const fn use_block_format_elements(a: BlockFormat) -> usize { BlockFormat::elements(a) }
const fn use_block_format_bytes(a: BlockFormat) -> usize { BlockFormat::bytes(a) }
implement!(BlockFormat => Clone + Copy + Debug + Display + Eq + Hash + Ord + PartialEq + PartialOrd
    + Send + Sync);

const _: Op = Op::Hardswish;
const _: Op = Op::Hardsigmoid;
const _: Op = Op::Gather;
const _: Op = Op::Scatter;
const _: Op = Op::IndexSelect;
const _: Op = Op::IndexAdd;
const _: Op = Op::Sort;
const _: Op = Op::Topk;
const _: Op = Op::Cumsum;
const _: Op = Op::Cumprod;
const _: Op = Op::Flip;
const _: Op = Op::Pad;
const _: Op = Op::RmsNorm;
const _: Op = Op::RmsNormBackward;
const _: Op = Op::GroupNorm;
const _: Op = Op::GroupNormBackward;
const _: Op = Op::Rope;
const _: Op = Op::AdaptiveAvgPool2d;
const _: Op = Op::AdaptiveAvgPool2dBackward;
const _: Op = Op::Quantize;
const _: Op = Op::Dequantize;
const _: Op = Op::QuantizedLinear;
const _: Op = Op::QuantizedGatherRows;
const _: Op = Op::Custom;

const _: PadMode = PadMode::Constant;
const _: PadMode = PadMode::Reflect;
const _: PadMode = PadMode::Replicate;
const _: &'static [PadMode] = PadMode::ALL;
const _: &'static [Choice] = PadMode::CHOICES;
const fn use_pad_mode_name(a: PadMode) -> &'static str { PadMode::name(a) }
const fn use_pad_mode_code(a: PadMode) -> u32 { PadMode::code(a) }
const fn use_pad_mode_since(a: PadMode) -> u32 { PadMode::since(a) }
const fn use_pad_mode_from_code(a: u32) -> Option<PadMode> { PadMode::from_code(a) }
const _: fn(&str) -> Option<PadMode> = PadMode::from_name;
implement!(PadMode => Clone + Copy + Debug + Display + Eq + Hash + Ord + PartialEq + PartialOrd +
    Send + Sync);

const _: ParamKind = ParamKind::Int;
const _: ParamKind = ParamKind::Size;
const _: ParamKind = ParamKind::Real;
const _: ParamKind = ParamKind::Bool;
const _: ParamKind = ParamKind::List;
const _: &'static [ParamKind] = ParamKind::ALL;
const _: &'static [Choice] = ParamKind::CHOICES;
const fn use_param_kind_name(a: ParamKind) -> &'static str { ParamKind::name(a) }
const fn use_param_kind_code(a: ParamKind) -> u32 { ParamKind::code(a) }
const fn use_param_kind_since(a: ParamKind) -> u32 { ParamKind::since(a) }
const fn use_param_kind_from_code(a: u32) -> Option<ParamKind> { ParamKind::from_code(a) }
const _: fn(&str) -> Option<ParamKind> = ParamKind::from_name;
implement!(ParamKind => Clone + Copy + Debug + Display + Eq + Hash + Ord + PartialEq + PartialOrd +
    Send + Sync);

const _: ScatterReduction = ScatterReduction::None;
const _: ScatterReduction = ScatterReduction::Add;
const _: ScatterReduction = ScatterReduction::Max;
const _: ScatterReduction = ScatterReduction::Min;
const _: &'static [ScatterReduction] = ScatterReduction::ALL;
const _: &'static [Choice] = ScatterReduction::CHOICES;
const fn use_scatter_reduction_name(a: ScatterReduction) -> &'static str { ScatterReduction::name(a)
    }
const fn use_scatter_reduction_code(a: ScatterReduction) -> u32 { ScatterReduction::code(a) }
const fn use_scatter_reduction_since(a: ScatterReduction) -> u32 { ScatterReduction::since(a) }
const fn use_scatter_reduction_from_code(a: u32) -> Option<ScatterReduction> {
    ScatterReduction::from_code(a) }
const _: fn(&str) -> Option<ScatterReduction> = ScatterReduction::from_name;
implement!(ScatterReduction => Clone + Copy + Debug + Display + Eq + Hash + Ord + PartialEq +
    PartialOrd + Send + Sync);

const _: u32 = NN_BUFFER_TEMPORARY;

const _: u32 = NN_CALL_VARIES;

const _: fn(NnCallList) -> usize = |it| it.size;
const _: fn(NnCallList) -> *const NnListedCall = |it| it.calls;
const _: fn(NnCallList) -> usize = |it| it.call_count;
const _: fn(NnCallList) -> usize = |it| it.call_size;
const _: fn(NnCallList) -> *const NnListedBuffer = |it| it.buffers;
const _: fn(NnCallList) -> usize = |it| it.buffer_count;
const _: fn(NnCallList) -> usize = |it| it.buffer_size;
const fn use_nn_call_list_new(a: &[NnListedCall], b: &[NnListedBuffer]) -> NnCallList {
    NnCallList::new(a, b) }

const _: fn(NnCustomHeader) -> usize = |it| it.struct_size;
const _: fn(NnCustomHeader) -> usize = |it| it.index;
implement!(NnCustomHeader => Clone + Copy + Send + Sync);

const _: fn(NnCustomOp) -> *const c_char = |it| it.name;
const _: fn(NnCustomOp) -> *const c_char = |it| it.description;
const _: fn(NnCustomOp) -> *const c_char = |it| it.inputs;
const _: fn(NnCustomOp) -> *const c_char = |it| it.outputs;
const _: fn(NnCustomOp) -> *const NnCustomParam = |it| it.params;
const _: fn(NnCustomOp) -> usize = |it| it.param_count;
const _: fn(NnCustomOp) -> usize = |it| it.param_size;
const _: fn(NnCustomOp) -> u64 = |it| it.dtypes;
const _: fn(NnCustomOp) -> u32 = |it| it.flags;
const _: fn(NnCustomOp) -> u32 = |it| it.reserved;
const _: fn(NnCustomOp) -> Option<unsafe extern "C" fn(*const NnCall, *mut NnView, *const NnError)
    -> NnStatus> = |it| it.infer;
const _: fn(NnCustomOp) -> Option<unsafe extern "C" fn(*mut Void, *const NnCall, *const NnError) ->
    NnStatus> = |it| it.kernel;
const fn use_nn_custom_op_new(a: &'static CStr, b: &'static [NnCustomParam]) -> NnCustomOp {
    NnCustomOp::new(a, b) }
implement!(NnCustomOp => Clone + Copy);

const _: fn(NnCustomOps) -> *const NnCustomOp = |it| it.ops;
const _: fn(NnCustomOps) -> usize = |it| it.count;
const _: fn(NnCustomOps) -> usize = |it| it.op_size;
implement!(NnCustomOps => Clone + Copy);

const _: fn(NnCustomParam) -> *const c_char = |it| it.name;
const _: fn(NnCustomParam) -> u64 = |it| it.kind;
const _: fn(NnCustomParam) -> *const c_char = |it| it.default_value;
const fn use_nn_custom_param_new(a: &'static CStr, b: ParamKind, c: Option<&'static CStr>) ->
    NnCustomParam { NnCustomParam::new(a, b, c) }
implement!(NnCustomParam => Clone + Copy);

const _: fn(NnGraphs) -> Option<unsafe extern "C" fn(*mut Void, *const NnCallList, *mut *mut Void,
    *const NnError) -> NnStatus> = |it| it.prepare;
const _: fn(NnGraphs) -> Option<unsafe extern "C" fn(*mut Void, *mut Void, *const *mut Void, *const
    NnError) -> NnStatus> = |it| it.run;
const _: fn(NnGraphs) -> Option<unsafe extern "C" fn(*mut Void, *mut Void)> = |it| it.release;
implement!(NnGraphs => Clone + Copy + Send + Sync);

const _: fn(NnListedBuffer) -> u64 = |it| it.bytes;
const _: fn(NnListedBuffer) -> u32 = |it| it.flags;
const _: fn(NnListedBuffer) -> u32 = |it| it.reserved;
const fn use_nn_listed_buffer_new(a: u64, b: u32) -> NnListedBuffer { NnListedBuffer::new(a, b) }
implement!(NnListedBuffer => Clone + Copy + Send + Sync);

const _: fn(NnListedCall) -> *const NnCall = |it| it.call;
const _: fn(NnListedCall) -> u32 = |it| it.flags;
const _: fn(NnListedCall) -> u32 = |it| it.reserved;
const fn use_nn_listed_call_new(a: &NnCall, b: u32) -> NnListedCall { NnListedCall::new(a, b) }
implement!(NnListedCall => Clone + Copy);

const _: fn(NnPack) -> Option<unsafe extern "C" fn(*mut Void, *const NnCall, *mut u64) -> u64> =
    |it| it.describe;
const _: fn(NnPack) -> Option<unsafe extern "C" fn(*mut Void, *const NnCall, *const NnError) ->
    NnStatus> = |it| it.pack;
implement!(NnPack => Clone + Copy + Send + Sync);

const _: &CStr = CUSTOM;

const _: &CStr = GRAPH;

const _: &CStr = PACK;

const _: usize = X;

const _: usize = Y;

const _: usize = DY;

const _: usize = DX;

const _: usize = G;

const _: usize = M;

const _: usize = V;

const _: usize = nn_plugin_api::operands::adam_update::out::M;

const _: usize = nn_plugin_api::operands::adam_update::out::V;

const _: usize = nn_plugin_api::operands::adaptive_avg_pool2d::X;

const _: usize = nn_plugin_api::operands::adaptive_avg_pool2d::out::Y;

const _: usize = nn_plugin_api::operands::adaptive_avg_pool2d_backward::DY;

const _: usize = nn_plugin_api::operands::adaptive_avg_pool2d_backward::X;

const _: usize = nn_plugin_api::operands::adaptive_avg_pool2d_backward::out::DX;

const _: usize = nn_plugin_api::operands::add::out::Y;

const _: usize = nn_plugin_api::operands::arange::out::Y;

const _: usize = nn_plugin_api::operands::argmax::X;

const _: usize = nn_plugin_api::operands::argmax::out::Y;

const _: usize = nn_plugin_api::operands::argmin::X;

const _: usize = nn_plugin_api::operands::argmin::out::Y;

const _: usize = nn_plugin_api::operands::atan::X;

const _: usize = nn_plugin_api::operands::atan::out::Y;

const _: usize = K;

const _: usize = MASK;

const _: usize = Q;

const _: usize = nn_plugin_api::operands::attention::V;

const _: usize = LSE;

const _: usize = nn_plugin_api::operands::attention::out::Y;

const _: usize = nn_plugin_api::operands::attention_backward::DY;

const _: usize = nn_plugin_api::operands::attention_backward::K;

const _: usize = nn_plugin_api::operands::attention_backward::LSE;

const _: usize = nn_plugin_api::operands::attention_backward::MASK;

const _: usize = nn_plugin_api::operands::attention_backward::Q;

const _: usize = nn_plugin_api::operands::attention_backward::V;

const _: usize = nn_plugin_api::operands::attention_backward::Y;

const _: usize = DK;

const _: usize = DQ;

const _: usize = DV;

const _: usize = nn_plugin_api::operands::avg_pool2d::X;

const _: usize = nn_plugin_api::operands::avg_pool2d::out::Y;

const _: usize = nn_plugin_api::operands::avg_pool2d_backward::DY;

const _: usize = nn_plugin_api::operands::avg_pool2d_backward::X;

const _: usize = nn_plugin_api::operands::avg_pool2d_backward::out::DX;

const _: usize = BETA;

const _: usize = GAMMA;

const _: usize = RUNNING_MEAN;

const _: usize = RUNNING_VAR;

const _: usize = nn_plugin_api::operands::batch_norm::X;

const _: usize = MEAN;

const _: usize = RSTD;

const _: usize = nn_plugin_api::operands::batch_norm::out::RUNNING_MEAN;

const _: usize = nn_plugin_api::operands::batch_norm::out::RUNNING_VAR;

const _: usize = nn_plugin_api::operands::batch_norm::out::Y;

const _: usize = nn_plugin_api::operands::batch_norm_backward::DY;

const _: usize = nn_plugin_api::operands::batch_norm_backward::GAMMA;

const _: usize = nn_plugin_api::operands::batch_norm_backward::MEAN;

const _: usize = nn_plugin_api::operands::batch_norm_backward::RSTD;

const _: usize = nn_plugin_api::operands::batch_norm_backward::X;

const _: usize = DBETA;

const _: usize = DGAMMA;

const _: usize = nn_plugin_api::operands::batch_norm_backward::out::DX;

const _: usize = nn_plugin_api::operands::cast::X;

const _: usize = nn_plugin_api::operands::cast::out::Y;

const _: usize = nn_plugin_api::operands::cat::X;

const _: usize = nn_plugin_api::operands::cat::out::Y;

const _: usize = nn_plugin_api::operands::ceil::X;

const _: usize = nn_plugin_api::operands::ceil::out::Y;

const _: usize = nn_plugin_api::operands::clamp::X;

const _: usize = nn_plugin_api::operands::clamp::out::Y;

const _: usize = RESIDUAL;

const _: usize = W;

const _: usize = nn_plugin_api::operands::conv2d::X;

const _: usize = nn_plugin_api::operands::conv2d::out::Y;

const _: usize = nn_plugin_api::operands::conv2d_backward::DY;

const _: usize = nn_plugin_api::operands::conv2d_backward::W;

const _: usize = nn_plugin_api::operands::conv2d_backward::X;

const _: usize = DB;

const _: usize = DW;

const _: usize = nn_plugin_api::operands::conv2d_backward::out::DX;

const _: usize = nn_plugin_api::operands::copy::X;

const _: usize = nn_plugin_api::operands::copy::out::Y;

const _: usize = nn_plugin_api::operands::cos::X;

const _: usize = nn_plugin_api::operands::cos::out::Y;

const _: usize = LABELS;

const _: usize = LOGITS;

const _: usize = WEIGHTS;

const _: usize = DLOGITS;

const _: usize = LOSS;

const _: usize = nn_plugin_api::operands::cumprod::X;

const _: usize = nn_plugin_api::operands::cumprod::out::Y;

const _: usize = nn_plugin_api::operands::cumsum::X;

const _: usize = nn_plugin_api::operands::cumsum::out::Y;

const _: usize = nn_plugin_api::operands::dequantize::W;

const _: usize = nn_plugin_api::operands::dequantize::out::Y;

const _: usize = nn_plugin_api::operands::div::out::Y;

const _: usize = nn_plugin_api::operands::eq::out::Y;

const _: usize = nn_plugin_api::operands::erf::X;

const _: usize = nn_plugin_api::operands::erf::out::Y;

const _: usize = nn_plugin_api::operands::exp::X;

const _: usize = nn_plugin_api::operands::exp::out::Y;

const _: usize = nn_plugin_api::operands::expand::X;

const _: usize = nn_plugin_api::operands::expand::out::Y;

const _: usize = nn_plugin_api::operands::flip::X;

const _: usize = nn_plugin_api::operands::flip::out::Y;

const _: usize = nn_plugin_api::operands::floor::X;

const _: usize = nn_plugin_api::operands::floor::out::Y;

const _: usize = nn_plugin_api::operands::full::out::Y;

const _: usize = INDICES;

const _: usize = nn_plugin_api::operands::gather::X;

const _: usize = nn_plugin_api::operands::gather::out::Y;

const _: usize = nn_plugin_api::operands::gather_rows::INDICES;

const _: usize = TABLE;

const _: usize = nn_plugin_api::operands::gather_rows::out::Y;

const _: usize = nn_plugin_api::operands::ge::out::Y;

const _: usize = nn_plugin_api::operands::gelu::X;

const _: usize = nn_plugin_api::operands::gelu::out::Y;

const _: usize = nn_plugin_api::operands::gelu_tanh::X;

const _: usize = nn_plugin_api::operands::gelu_tanh::out::Y;

const _: usize = nn_plugin_api::operands::group_norm::BETA;

const _: usize = nn_plugin_api::operands::group_norm::GAMMA;

const _: usize = nn_plugin_api::operands::group_norm::X;

const _: usize = nn_plugin_api::operands::group_norm::out::MEAN;

const _: usize = nn_plugin_api::operands::group_norm::out::RSTD;

const _: usize = nn_plugin_api::operands::group_norm::out::Y;

const _: usize = nn_plugin_api::operands::group_norm_backward::DY;

const _: usize = nn_plugin_api::operands::group_norm_backward::GAMMA;

const _: usize = nn_plugin_api::operands::group_norm_backward::MEAN;

const _: usize = nn_plugin_api::operands::group_norm_backward::RSTD;

const _: usize = nn_plugin_api::operands::group_norm_backward::X;

const _: usize = nn_plugin_api::operands::group_norm_backward::out::DBETA;

const _: usize = nn_plugin_api::operands::group_norm_backward::out::DGAMMA;

const _: usize = nn_plugin_api::operands::group_norm_backward::out::DX;

const _: usize = nn_plugin_api::operands::gt::out::Y;

const _: usize = nn_plugin_api::operands::hardsigmoid::X;

const _: usize = nn_plugin_api::operands::hardsigmoid::out::Y;

const _: usize = nn_plugin_api::operands::hardswish::X;

const _: usize = nn_plugin_api::operands::hardswish::out::Y;

const _: usize = nn_plugin_api::operands::index_add::INDICES;

const _: usize = SOURCE;

const _: usize = TARGET;

const _: usize = nn_plugin_api::operands::index_add::out::TARGET;

const _: usize = nn_plugin_api::operands::index_select::INDICES;

const _: usize = nn_plugin_api::operands::index_select::X;

const _: usize = nn_plugin_api::operands::index_select::out::Y;

const _: usize = nn_plugin_api::operands::isnan::X;

const _: usize = nn_plugin_api::operands::isnan::out::Y;

const _: usize = nn_plugin_api::operands::layer_norm::BETA;

const _: usize = nn_plugin_api::operands::layer_norm::GAMMA;

const _: usize = nn_plugin_api::operands::layer_norm::X;

const _: usize = nn_plugin_api::operands::layer_norm::out::MEAN;

const _: usize = nn_plugin_api::operands::layer_norm::out::RSTD;

const _: usize = nn_plugin_api::operands::layer_norm::out::Y;

const _: usize = nn_plugin_api::operands::layer_norm_backward::DY;

const _: usize = nn_plugin_api::operands::layer_norm_backward::GAMMA;

const _: usize = nn_plugin_api::operands::layer_norm_backward::MEAN;

const _: usize = nn_plugin_api::operands::layer_norm_backward::RSTD;

const _: usize = nn_plugin_api::operands::layer_norm_backward::X;

const _: usize = nn_plugin_api::operands::layer_norm_backward::out::DBETA;

const _: usize = nn_plugin_api::operands::layer_norm_backward::out::DGAMMA;

const _: usize = nn_plugin_api::operands::layer_norm_backward::out::DX;

const _: usize = nn_plugin_api::operands::le::out::Y;

const _: usize = nn_plugin_api::operands::linear::RESIDUAL;

const _: usize = nn_plugin_api::operands::linear::W;

const _: usize = nn_plugin_api::operands::linear::X;

const _: usize = PRE;

const _: usize = nn_plugin_api::operands::linear::out::Y;

const _: usize = nn_plugin_api::operands::linear_backward::DY;

const _: usize = nn_plugin_api::operands::linear_backward::W;

const _: usize = nn_plugin_api::operands::linear_backward::X;

const _: usize = nn_plugin_api::operands::linear_backward::out::DB;

const _: usize = nn_plugin_api::operands::linear_backward::out::DW;

const _: usize = nn_plugin_api::operands::linear_backward::out::DX;

const _: usize = nn_plugin_api::operands::log1p::X;

const _: usize = nn_plugin_api::operands::log1p::out::Y;

const _: usize = nn_plugin_api::operands::log::X;

const _: usize = nn_plugin_api::operands::log::out::Y;

const _: usize = nn_plugin_api::operands::log_softmax::X;

const _: usize = nn_plugin_api::operands::log_softmax::out::Y;

const _: usize = nn_plugin_api::operands::log_softmax_backward::DY;

const _: usize = nn_plugin_api::operands::log_softmax_backward::Y;

const _: usize = nn_plugin_api::operands::log_softmax_backward::out::DX;

const _: usize = nn_plugin_api::operands::lt::out::Y;

const _: usize = nn_plugin_api::operands::masked_fill::MASK;

const _: usize = nn_plugin_api::operands::masked_fill::X;

const _: usize = nn_plugin_api::operands::masked_fill::out::Y;

const _: usize = nn_plugin_api::operands::matmul::out::Y;

const _: usize = nn_plugin_api::operands::max::X;

const _: usize = nn_plugin_api::operands::max::out::Y;

const _: usize = nn_plugin_api::operands::max_pool2d::X;

const _: usize = nn_plugin_api::operands::max_pool2d::out::Y;

const _: usize = nn_plugin_api::operands::max_pool2d_backward::DY;

const _: usize = nn_plugin_api::operands::max_pool2d_backward::X;

const _: usize = nn_plugin_api::operands::max_pool2d_backward::out::DX;

const _: usize = nn_plugin_api::operands::maximum::out::Y;

const _: usize = nn_plugin_api::operands::mean::X;

const _: usize = nn_plugin_api::operands::mean::out::Y;

const _: usize = nn_plugin_api::operands::min::X;

const _: usize = nn_plugin_api::operands::min::out::Y;

const _: usize = nn_plugin_api::operands::minimum::out::Y;

const _: usize = OUT;

const _: usize = nn_plugin_api::operands::mse::TARGET;

const _: usize = nn_plugin_api::operands::mse::WEIGHTS;

const _: usize = DOUT;

const _: usize = nn_plugin_api::operands::mse::out::LOSS;

const _: usize = nn_plugin_api::operands::mul::out::Y;

const _: usize = nn_plugin_api::operands::ne::out::Y;

const _: usize = nn_plugin_api::operands::neg::X;

const _: usize = nn_plugin_api::operands::neg::out::Y;

const _: usize = nn_plugin_api::operands::nll_loss::LABELS;

const _: usize = LOGP;

const _: usize = nn_plugin_api::operands::nll_loss::out::LOSS;

const _: usize = nn_plugin_api::operands::nll_loss_backward::DY;

const _: usize = nn_plugin_api::operands::nll_loss_backward::LABELS;

const _: usize = nn_plugin_api::operands::nll_loss_backward::out::DX;

const _: usize = nn_plugin_api::operands::pad::X;

const _: usize = nn_plugin_api::operands::pad::out::Y;

const _: usize = nn_plugin_api::operands::permute::X;

const _: usize = nn_plugin_api::operands::permute::out::Y;

const _: usize = nn_plugin_api::operands::pointwise::X;

const _: usize = nn_plugin_api::operands::pointwise::out::Y;

const _: usize = nn_plugin_api::operands::pointwise_reduce::X;

const _: usize = nn_plugin_api::operands::pointwise_reduce::out::Y;

const _: usize = nn_plugin_api::operands::pow::out::Y;

const _: usize = nn_plugin_api::operands::quantize::X;

const _: usize = nn_plugin_api::operands::quantize::out::Y;

const _: usize = nn_plugin_api::operands::quantized_gather_rows::INDICES;

const _: usize = nn_plugin_api::operands::quantized_gather_rows::TABLE;

const _: usize = nn_plugin_api::operands::quantized_gather_rows::out::Y;

const _: usize = nn_plugin_api::operands::quantized_linear::RESIDUAL;

const _: usize = nn_plugin_api::operands::quantized_linear::W;

const _: usize = nn_plugin_api::operands::quantized_linear::X;

const _: usize = nn_plugin_api::operands::quantized_linear::out::PRE;

const _: usize = nn_plugin_api::operands::quantized_linear::out::Y;

const _: usize = nn_plugin_api::operands::random::out::Y;

const _: usize = nn_plugin_api::operands::relu6::X;

const _: usize = nn_plugin_api::operands::relu6::out::Y;

const _: usize = nn_plugin_api::operands::relu::X;

const _: usize = nn_plugin_api::operands::relu::out::Y;

const _: usize = nn_plugin_api::operands::reshape::X;

const _: usize = nn_plugin_api::operands::reshape::out::Y;

const _: usize = nn_plugin_api::operands::rms_norm::GAMMA;

const _: usize = nn_plugin_api::operands::rms_norm::X;

const _: usize = nn_plugin_api::operands::rms_norm::out::RSTD;

const _: usize = nn_plugin_api::operands::rms_norm::out::Y;

const _: usize = nn_plugin_api::operands::rms_norm_backward::DY;

const _: usize = nn_plugin_api::operands::rms_norm_backward::GAMMA;

const _: usize = nn_plugin_api::operands::rms_norm_backward::RSTD;

const _: usize = nn_plugin_api::operands::rms_norm_backward::X;

const _: usize = nn_plugin_api::operands::rms_norm_backward::out::DGAMMA;

const _: usize = nn_plugin_api::operands::rms_norm_backward::out::DX;

const _: usize = COS;

const _: usize = SIN;

const _: usize = nn_plugin_api::operands::rope::X;

const _: usize = nn_plugin_api::operands::rope::out::Y;

const _: usize = nn_plugin_api::operands::round::X;

const _: usize = nn_plugin_api::operands::round::out::Y;

const _: usize = nn_plugin_api::operands::rsqrt::X;

const _: usize = nn_plugin_api::operands::rsqrt::out::Y;

const _: usize = nn_plugin_api::operands::scatter::INDICES;

const _: usize = nn_plugin_api::operands::scatter::SOURCE;

const _: usize = nn_plugin_api::operands::scatter::TARGET;

const _: usize = nn_plugin_api::operands::scatter::out::TARGET;

const _: usize = nn_plugin_api::operands::scatter_add_rows::INDICES;

const _: usize = ROWS;

const _: usize = nn_plugin_api::operands::scatter_add_rows::TABLE;

const _: usize = nn_plugin_api::operands::scatter_add_rows::out::TABLE;

const _: usize = nn_plugin_api::operands::sgd_update::G;

const _: usize = nn_plugin_api::operands::sgd_update::V;

const _: usize = nn_plugin_api::operands::sgd_update::out::V;

const _: usize = nn_plugin_api::operands::sigmoid::X;

const _: usize = nn_plugin_api::operands::sigmoid::out::Y;

const _: usize = nn_plugin_api::operands::sign::X;

const _: usize = nn_plugin_api::operands::sign::out::Y;

const _: usize = nn_plugin_api::operands::silu::X;

const _: usize = nn_plugin_api::operands::silu::out::Y;

const _: usize = nn_plugin_api::operands::sin::X;

const _: usize = nn_plugin_api::operands::sin::out::Y;

const _: usize = nn_plugin_api::operands::slice::X;

const _: usize = nn_plugin_api::operands::slice::out::Y;

const _: usize = nn_plugin_api::operands::slice_assign::SOURCE;

const _: usize = nn_plugin_api::operands::slice_assign::TARGET;

const _: usize = nn_plugin_api::operands::slice_assign::out::TARGET;

const _: usize = nn_plugin_api::operands::softmax::X;

const _: usize = nn_plugin_api::operands::softmax::out::Y;

const _: usize = nn_plugin_api::operands::softmax_backward::DY;

const _: usize = nn_plugin_api::operands::softmax_backward::Y;

const _: usize = nn_plugin_api::operands::softmax_backward::out::DX;

const _: usize = nn_plugin_api::operands::sort::X;

const _: usize = nn_plugin_api::operands::sort::out::INDICES;

const _: usize = VALUES;

const _: usize = nn_plugin_api::operands::sqrt::X;

const _: usize = nn_plugin_api::operands::sqrt::out::Y;

const _: usize = nn_plugin_api::operands::sub::out::Y;

const _: usize = nn_plugin_api::operands::sum::X;

const _: usize = nn_plugin_api::operands::sum::out::Y;

const _: usize = nn_plugin_api::operands::sum_abs::X;

const _: usize = nn_plugin_api::operands::sum_abs::out::Y;

const _: usize = nn_plugin_api::operands::tanh::X;

const _: usize = nn_plugin_api::operands::tanh::out::Y;

const _: usize = nn_plugin_api::operands::topk::X;

const _: usize = nn_plugin_api::operands::topk::out::INDICES;

const _: usize = nn_plugin_api::operands::topk::out::VALUES;

const _: usize = nn_plugin_api::operands::upsample2d::X;

const _: usize = nn_plugin_api::operands::upsample2d::out::Y;

const _: usize = nn_plugin_api::operands::upsample2d_backward::DY;

const _: usize = nn_plugin_api::operands::upsample2d_backward::X;

const _: usize = nn_plugin_api::operands::upsample2d_backward::out::DX;

const _: usize = nn_plugin_api::operands::var::X;

const _: usize = nn_plugin_api::operands::var::out::Y;

const _: usize = CONDITION;

const _: usize = nn_plugin_api::operands::r#where::out::Y;

const _: fn(AdaptivePool2d) -> [usize; 2] = |it| it.size;
const _: fn([usize; 2]) -> AdaptivePool2d = AdaptivePool2d::new;
implement!(AdaptivePool2d => Clone + Copy + Debug + PartialEq + Send + Sync);

const _: fn(Dequantize) -> BlockFormat = |it| it.format;
const _: fn(Dequantize) -> DType = |it| it.dtype;
const _: fn(BlockFormat) -> Dequantize = Dequantize::new;
const _: fn(Dequantize, DType) -> Dequantize = Dequantize::dtype;
implement!(Dequantize => Clone + Copy + Debug + PartialEq + Send + Sync);

const _: fn(Flip) -> Dims<i64> = |it| it.axes;
const _: fn(Dims<i64>) -> Flip = Flip::new;
implement!(Flip => Clone + Copy + Debug + PartialEq + Send + Sync);

const _: fn(GroupNorm) -> usize = |it| it.groups;
const _: fn(GroupNorm) -> f64 = |it| it.eps;
const _: fn(usize) -> GroupNorm = GroupNorm::new;
const _: fn(GroupNorm, f64) -> GroupNorm = GroupNorm::eps;
implement!(GroupNorm => Clone + Copy + Debug + PartialEq + Send + Sync);

const _: fn(GroupNormBackward) -> usize = |it| it.groups;
const _: fn(usize) -> GroupNormBackward = GroupNormBackward::new;
implement!(GroupNormBackward => Clone + Copy + Debug + PartialEq + Send + Sync);

const _: fn(Pad) -> i64 = |it| it.axis;
const _: fn(Pad) -> i64 = |it| it.before;
const _: fn(Pad) -> i64 = |it| it.after;
const _: fn(Pad) -> PadMode = |it| it.mode;
const _: fn(Pad) -> Scalar = |it| it.value;
const _: fn(i64, i64, i64) -> Pad = Pad::new;
const _: fn(Pad, PadMode) -> Pad = Pad::mode;
const _: fn(Pad, Scalar) -> Pad = Pad::value;
implement!(Pad => Clone + Copy + Debug + PartialEq + Send + Sync);

const _: fn(Quantize) -> BlockFormat = |it| it.format;
const _: fn(BlockFormat) -> Quantize = Quantize::new;
implement!(Quantize => Clone + Copy + Debug + PartialEq + Send + Sync);

const _: fn(QuantizedLinear) -> BlockFormat = |it| it.format;
const _: fn(QuantizedLinear) -> Activation = |it| it.activation;
const _: fn(BlockFormat) -> QuantizedLinear = QuantizedLinear::new;
const _: fn(QuantizedLinear, Activation) -> QuantizedLinear = QuantizedLinear::activation;
implement!(QuantizedLinear => Clone + Copy + Debug + PartialEq + Send + Sync);

const _: fn(RmsNorm) -> f64 = |it| it.eps;

const _: fn(Rope) -> bool = |it| it.interleaved;
const _: fn() -> Rope = Rope::new;
const _: fn(Rope, bool) -> Rope = Rope::interleaved;
implement!(Rope => Clone + Copy + Debug + PartialEq + Send + Sync);

const _: fn(Scatter) -> i64 = |it| it.axis;
const _: fn(Scatter) -> ScatterReduction = |it| it.reduce;
const _: fn(i64) -> Scatter = Scatter::new;
const _: fn(Scatter, ScatterReduction) -> Scatter = Scatter::reduce;
implement!(Scatter => Clone + Copy + Debug + PartialEq + Send + Sync);

const _: fn(Sort) -> i64 = |it| it.axis;
const _: fn(Sort) -> bool = |it| it.descending;
const _: fn(i64) -> Sort = Sort::new;
const _: fn(Sort, bool) -> Sort = Sort::descending;
implement!(Sort => Clone + Copy + Debug + PartialEq + Send + Sync);

const _: fn(Topk) -> usize = |it| it.k;
const _: fn(Topk) -> i64 = |it| it.axis;
const _: fn(Topk) -> bool = |it| it.largest;
const _: fn(usize, i64) -> Topk = Topk::new;
const _: fn(Topk, bool) -> Topk = Topk::largest;
implement!(Topk => Clone + Copy + Debug + PartialEq + Send + Sync);

const _: Code = Code::Fmod;

fn use_call_custom_name<'s>(a: &'s Call<'_>) -> Option<&'s str> { Call::custom_name(a) }
fn use_call_packed(a: &Call<'_>, b: u64) -> Option<usize> { Call::packed(a, b) }

fn use_call_list_call_count<'a>(a: &CallList<'a>) -> usize { CallList::call_count(a) }
fn use_call_list_call<'a>(a: &CallList<'a>, b: usize) -> Result<Call<'a>> { CallList::call(a, b) }
fn use_call_list_varies<'a>(a: &CallList<'a>, b: usize) -> bool { CallList::varies(a, b) }
fn use_call_list_buffers<'a>(a: &CallList<'a>) -> impl ExactSizeIterator<Item = ListedBuffer> +
    use<'a> { CallList::buffers(a) }
implement!(CallList<'static> => Clone + Copy);

const _: fn(&str, &str, &str, Infer) -> Declaration = Declaration::new;
const _: fn(Declaration, &str) -> Declaration = Declaration::description;
fn use_declaration_param<T: CustomValue>(a: Declaration, b: &str, c: T) -> Declaration {
    Declaration::param::<T>(a, b, c) }
fn use_declaration_required<T: CustomValue>(a: Declaration, b: &str) -> Declaration {
    Declaration::required::<T>(a, b) }
implement!(Declaration => Clone + Debug + Send + Sync);

fn use_definition_custom<P: Plugin>(a: &mut Definition<P>, b: Declaration, c: impl Into<DTypes>, d:
    Flags, e: Kernel<P>) { Definition::custom(a, b, c, d, e) }
fn use_definition_graphs<P: Graphs>(a: &mut Definition<P>) { Definition::graphs(a) }
fn use_definition_packing<P: Plugin>(a: &mut Definition<P>, b: Describe<P>, c: Pack<P>) {
    Definition::packing(a, b, c) }

fn use_graphs_prepare<S: Graphs>(a: &S, b: &CallList<'_>) -> Result<S::Prepared> {
    Graphs::prepare(a, b) }
fn use_graphs_run<S: Graphs>(a: &S, b: &mut S::Prepared, c: &mut Replay<'_>) -> Result<()> {
    Graphs::run(a, b, c) }

const _: fn(ListedBuffer) -> u64 = |it| it.bytes;
const _: fn(ListedBuffer) -> bool = |it| it.is_temporary;
implement!(ListedBuffer => Clone + Copy + Debug + Eq + PartialEq + Send + Sync);

fn use_operand_buffer_number<'a>(a: &Operand<'a>) -> Option<usize> { Operand::buffer_number(a) }

const _: fn(Packing) -> u64 = |it| it.key;
const _: fn(Packing) -> u64 = |it| it.bytes;
const _: &[Op] = Packing::OPS;
const _: usize = Packing::WEIGHT;
const _: fn(u64, u64) -> Packing = Packing::new;
implement!(Packing => Clone + Copy + Debug + Eq + PartialEq + Send + Sync);

fn use_replay_list<'a>(a: &Replay<'a>) -> CallList<'a> { Replay::list(a) }
fn use_replay_buffer<'a, B: 'static>(a: &Replay<'a>, b: usize) -> Result<&'a B> {
    Replay::buffer::<B>(a, b) }
fn use_replay_scratch<'a>(a: &Replay<'a>) -> Scratch<'a> { Replay::scratch(a) }
fn use_replay_with_call<'a, T>(a: &mut Replay<'a>, b: usize, c: impl FnOnce(&Call<'_>) -> Result<T>)
    -> Result<T> { Replay::with_call::<T>(a, b, c) }
