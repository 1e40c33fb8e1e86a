//! The instruction sets, and the choice among them.

use fearless_simd::Level;
use nn_plugin_api::sdk::{Error, Result};

/// An instruction set, with the proof that this processor has it.
#[derive(Clone, Copy, Debug)]
pub enum Isa {
    #[cfg(target_arch = "x86_64")]
    Avx512(fearless_simd::Avx512),
    #[cfg(target_arch = "x86_64")]
    Avx2(fearless_simd::Avx2),
    #[cfg(target_arch = "aarch64")]
    Neon(fearless_simd::Neon),
    Portable,
    #[cfg(feature = "portable16")]
    Portable16,
}

impl Isa {
    /// Those that this processor has, by name, with the default first.
    pub fn available() -> Vec<(&'static str, Self)> {
        let level = Level::new();
        let all = [
            #[cfg(target_arch = "x86_64")]
            ("avx512", level.as_avx512().map(Self::Avx512)),
            #[cfg(target_arch = "x86_64")]
            ("avx2", level.as_avx2().map(Self::Avx2)),
            #[cfg(target_arch = "aarch64")]
            ("neon", level.as_neon().map(Self::Neon)),
            ("portable", Some(Self::Portable)),
            #[cfg(feature = "portable16")]
            ("portable16", Some(Self::Portable16)),
        ];
        all.into_iter().filter_map(|(name, isa)| Some((name, isa?))).collect()
    }

    /// The proof of AVX2, which AVX-512 includes.
    #[cfg(target_arch = "x86_64")]
    #[inline(always)]
    pub fn avx2(self) -> Option<fearless_simd::Avx2> {
        use fearless_simd::Simd;
        match self {
            Self::Avx512(token) => token.level().as_avx2(),
            Self::Avx2(token) => Some(token),
            _ => None,
        }
    }

    /// The one with this name, or the default.
    pub fn choose(name: Option<&str>) -> Result<(&'static str, Self)> {
        let all = Self::available();
        let found =
            all.iter().find(|(own, _)| name.is_none_or(|name| name.eq_ignore_ascii_case(own)));
        found.copied().ok_or_else(|| {
            let (name, names) =
                (name.unwrap_or_default(), all.iter().map(|(name, _)| *name).collect::<Vec<_>>());
            Error::invalid(format!(
                "this processor has no instruction set {name:?}. Use one of: {}.",
                names.join(", ")
            ))
        })
    }
}

/// Evaluates `$body` with `$l` as the [`Lanes`](super::Lanes) of `$T` on an [`Isa`], compiled for
/// that instruction set. All that the body calls with vectors must be `#[inline(always)]`, closures
/// too. f64 takes AVX2 in the place of AVX-512, which keeps the build short.
macro_rules! simd {
    ($isa:expr, $T:ty, |$l:ident| $body:expr) => {{
        use $crate::simd::{Isa, Lanes as _, Native};
        macro_rules! on {
            ($lanes:expr) => {{
                let $l = $lanes;
                $l.enter(
                    #[inline(always)]
                    #[allow(
                        clippy::undocumented_unsafe_blocks,
                        reason = "it misses comments here"
                    )]
                    || $body,
                )
            }};
        }
        'chosen: {
            if const { <$T as $crate::simd::Real>::SINGLE } {
                match $isa {
                    #[cfg(target_arch = "x86_64")]
                    Isa::Avx512(token) => break 'chosen on!(Native::<_, $T, 4>::new(token)),
                    #[cfg(feature = "portable16")]
                    Isa::Portable16 => break 'chosen on!($crate::simd::Wide::<$T>::default()),
                    _ => {}
                }
            }
            #[cfg(target_arch = "x86_64")]
            if let Some(token) = $isa.avx2() {
                break 'chosen on!(Native::<_, $T, 2>::new(token));
            }
            #[cfg(target_arch = "aarch64")]
            if let Isa::Neon(token) = $isa {
                break 'chosen on!(Native::<_, $T, 4>::new(token));
            }
            on!(Native::<_, $T, 2>::new(fearless_simd::Fallback::new()))
        }
    }};
}
pub(crate) use simd;
