//! The enums whose numbers cross the ABI.

/// One value of an enum, as headers, case files and by-name calls know it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Choice {
    /// Its name, in lower case.
    pub name: &'static str,
    /// Its number, which is never reused.
    pub code: u32,
    /// The ABI minor that added it.
    pub since: u32,
    /// What it means.
    pub doc: &'static str,
}

/// Defines an enum together with its names and numbers. `since N` marks a value from ABI minor N.
/// A value after `unlisted` is in no list, and is not found by its name.
macro_rules! choices {
    ($(#[$meta:meta])* $name:ident {
        $($(#[doc = $doc:literal])* $variant:ident = $code:literal $text:literal $(since $since:literal)?,)*
    } $(unlisted {
        $(#[doc = $udoc:literal])* $unlisted:ident = $ucode:literal $utext:literal since $usince:literal,
    })?) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        #[non_exhaustive]
        #[repr(u32)]
        pub enum $name {
            $($(#[doc = $doc])* $variant = $code,)*
            $($(#[doc = $udoc])* $unlisted = $ucode,)?
        }

        impl $name {
            /// Every value
            $(#[doc = concat!("but [`", $utext, "`](Self::", stringify!($unlisted), ")")])?
            /// that this version has.
            pub const ALL: &'static [Self] = &[$(Self::$variant),*];

            /// The description of every value, in the same order.
            pub const CHOICES: &'static [$crate::Choice] = &[$($crate::Choice {
                name: $text,
                code: $code,
                since: 0 $(+ $since)?,
                doc: concat!($($doc, "\n"),*),
            }),*];

            /// Its name in manifests, case files and by-name calls.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => $text,)* $(Self::$unlisted => $utext,)? }
            }

            /// Its number in the ABI.
            #[inline]
            pub const fn code(self) -> u32 {
                self as u32
            }

            /// The ABI minor that added it.
            #[inline]
            pub const fn since(self) -> u32 {
                match self { $(Self::$variant => 0 $(+ $since)?,)* $(Self::$unlisted => $usince,)? }
            }

            /// The value with this number.
            #[inline]
            pub const fn from_code(code: u32) -> Option<Self> {
                match code {
                    $($code => Some(Self::$variant),)*
                    $($ucode => Some(Self::$unlisted),)?
                    _ => None,
                }
            }

            /// The value with this name.
            pub fn from_name(name: &str) -> Option<Self> {
                Self::ALL.iter().copied().find(|value| value.name() == name)
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.name())
            }
        }
    };
}
pub(crate) use choices;

choices! {
    /// An activation that can be fused into a product or a norm.
    Activation {
        /// x.
        Identity = 0 "identity",
        /// max(x, 0). Its gradient is computed from the output.
        Relu = 1 "relu",
        /// x kept within 0 and 6. Its gradient is computed from the output.
        Relu6 = 2 "relu6",
        /// tanh(x). Its gradient is computed from the output.
        Tanh = 3 "tanh",
        /// 1 / (1 + exp(-x)). Its gradient is computed from the output.
        Sigmoid = 4 "sigmoid",
        /// x * sigmoid(x). Its gradient is computed from the input.
        Silu = 5 "silu",
        /// The exact GELU. Its gradient is computed from the input.
        Gelu = 6 "gelu",
        /// The tanh approximation of GELU. Its gradient is computed from the input.
        GeluTanh = 7 "gelu_tanh",
        /// x * relu6(x + 3) / 6. Its gradient is computed from the input: the slope is 0 up to -3,
        /// and 1 from 3 on.
        Hardswish = 8 "hardswish" since 2,
        /// relu6(x + 3) / 6. Its gradient is computed from the input: the slope is 1 / 6 strictly
        /// between -3 and 3.
        Hardsigmoid = 9 "hardsigmoid" since 2,
    }
}

impl Activation {
    /// The operation that applies this activation alone.
    pub const fn op(self) -> crate::Op {
        use crate::Op;
        match self {
            Self::Identity => Op::Copy,
            Self::Relu => Op::Relu,
            Self::Relu6 => Op::Relu6,
            Self::Tanh => Op::Tanh,
            Self::Sigmoid => Op::Sigmoid,
            Self::Silu => Op::Silu,
            Self::Gelu => Op::Gelu,
            Self::GeluTanh => Op::GeluTanh,
            Self::Hardswish => Op::Hardswish,
            Self::Hardsigmoid => Op::Hardsigmoid,
        }
    }

    /// Whether `activation_backward` takes this activation's input, and not its output.
    pub const fn saves_input(self) -> bool {
        !matches!(self, Self::Identity | Self::Relu | Self::Relu6 | Self::Tanh | Self::Sigmoid)
    }
}

choices! {
    /// What a loss does with the losses of its rows.
    Reduction {
        /// Divides their sum by the number of rows that count. The mean of no rows is 0.
        Mean = 0 "mean",
        /// Adds them.
        Sum = 1 "sum",
        /// Keeps them apart.
        None = 2 "none",
    }
}

choices! {
    /// What `random` makes of each uniform draw u in [0, 1).
    Distribution {
        /// p1 + u * (p2 - p1), kept below p2.
        Uniform = 0 "uniform",
        /// Mean p1 and deviation p2. Two draws (u, v) give p1 + p2 * r * cos(t) and then
        /// p1 + p2 * r * sin(t), where r = sqrt(-2 * log(1 - u)) and t = 2 * pi * v.
        Normal = 1 "normal",
        /// 1 where u < p1, and otherwise 0.
        Bernoulli = 2 "bernoulli",
    }
}

choices! {
    /// How `upsample2d` finds a value between pixels.
    Interpolation {
        /// Output i takes input floor(i * in / out), in exact arithmetic.
        Nearest = 0 "nearest",
        /// Output i takes input floor((i + 0.5) * in / out), in exact arithmetic.
        NearestExact = 1 "nearest_exact",
        /// Linear along each axis.
        Bilinear = 2 "bilinear",
    }
}

choices! {
    /// How an element that `scatter` brings meets the one in its place.
    ScatterReduction {
        /// The new element replaces the old. Of several, the last in row-major order wins.
        None = 0 "none",
        /// The elements are added. For bools, or.
        Add = 1 "add",
        /// The larger element stays, or NaN if either is.
        Max = 2 "max",
        /// The smaller element stays, or NaN if either is.
        Min = 3 "min",
    }
}

choices! {
    /// What `pad` puts beyond the ends of an axis.
    PadMode {
        /// One value.
        Constant = 0 "constant",
        /// The mirror image, without the end itself. It is shorter than the axis.
        Reflect = 1 "reflect",
        /// The element at that end.
        Replicate = 2 "replicate",
    }
}

choices! {
    /// The type of a parameter of a plugin's own operation.
    ParamKind {
        /// An `int64_t`.
        Int = 1 "int" since 2,
        /// An `int64_t` that is not negative.
        Size = 2 "size" since 2,
        /// A `double`.
        Real = 3 "real" since 2,
        /// An `int64_t` that is 0 or 1. Its default is "true" or "false".
        Bool = 4 "bool" since 2,
        /// An `NnList` of up to 8 integers. Its default has commas between them.
        List = 5 "list" since 2,
    }
}

choices! {
    /// What a device is.
    DeviceKind {
        /// The host's processor.
        Cpu = 1 "cpu",
        /// A GPU interface that the host's processor emulates.
        SoftwareGpu = 2 "software_gpu",
        /// A GPU that shares the host's memory.
        Integrated = 3 "integrated",
        /// A GPU with memory of its own.
        Discrete = 4 "discrete",
        /// Any other accelerator.
        Accelerator = 5 "accelerator",
    }
}
