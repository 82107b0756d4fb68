//! The sixteen forms: of one tensor or two, with a norm or without, in either pairing, and in place or not.

use super::Rope;
use warploom_runtime::TensorView;

/// Defines a form and its twin that works in place. Each takes the tensors listed.
macro_rules! forms {
    ($($(#[$doc:meta])* $name:ident, $in_place:ident ($($tensor:ident),+) => $call:expr;)+) => {$(
        $(#[$doc])*
        pub fn $name<'a>($($tensor: TensorView<'a>),+) -> Rope<'a> {
            $call
        }

        #[doc = concat!("[`", stringify!($name), "`] in place.")]
        pub fn $in_place<'a>($($tensor: TensorView<'a>),+) -> Rope<'a> {
            Rope { in_place: true, ..$name($($tensor),+) }
        }
    )+};
}

forms! {
    /// Turns neighbouring columns of one tensor.
    apply_rope1, apply_rope1_(x, freqs_cis) => {
        let (k, split_half, q_scale, k_scale, rot_dim, in_place) = Default::default();
        Rope { q: x, k, freqs_cis, split_half, q_scale, k_scale, epsilon: 1e-6, rot_dim, in_place }
    };
    /// Turns neighbouring columns of two tensors.
    apply_rope, apply_rope_(xq, xk, freqs_cis) => Rope { k: Some(xk), ..apply_rope1(xq, freqs_cis) };
    /// Turns the two halves of each row of one tensor.
    apply_rope_split_half1, apply_rope_split_half1_(x, freqs_cis) =>
        Rope { split_half: true, ..apply_rope1(x, freqs_cis) };
    /// Turns the two halves of each row of two tensors.
    apply_rope_split_half, apply_rope_split_half_(xq, xk, freqs_cis) =>
        Rope { split_half: true, ..apply_rope(xq, xk, freqs_cis) };
    /// RMSNorm with an `epsilon` of 10⁻⁶, and then [`apply_rope1`].
    rms_rope1, rms_rope1_(x, freqs_cis, scale) => Rope { q_scale: Some(scale), ..apply_rope1(x, freqs_cis) };
    /// RMSNorm with an `epsilon` of 10⁻⁶, and then [`apply_rope`].
    rms_rope, rms_rope_(q, k, freqs_cis, q_scale) => Rope { k: Some(k), ..rms_rope1(q, freqs_cis, q_scale) };
    /// RMSNorm with an `epsilon` of 10⁻⁶, and then [`apply_rope_split_half1`].
    rms_rope_split_half1, rms_rope_split_half1_(x, freqs_cis, scale) =>
        Rope { split_half: true, ..rms_rope1(x, freqs_cis, scale) };
    /// RMSNorm with an `epsilon` of 10⁻⁶, and then [`apply_rope_split_half`].
    rms_rope_split_half, rms_rope_split_half_(q, k, freqs_cis, q_scale) =>
        Rope { split_half: true, ..rms_rope(q, k, freqs_cis, q_scale) };
}
