//! 8-bit attention under masks and biases.

use super::*;

const HIDDEN: f64 = f64::NEG_INFINITY;

#[test]
fn masks_of_every_type_and_shape() {
    on_each_device(|rig| {
        let shapes: [&[usize]; 4] = [&[2, 2, 9, 140], &[9, 1], &[2, 1, 1, 140], &[2, 1, 140]];
        for (turn, element) in [Bool, F16, Bf16, F32].into_iter().enumerate() {
            for shape in [shapes[turn % 2], shapes[2 + turn % 2]] {
                let call = grouped(rig, F16, [2, 2, 9, [64, 128, 256, 64][turn]], 1, 140);
                check_int8(rig, Attention { attn_mask: Some(random_mask(rig, element, shape)), ..call });
            }
        }
        let call = Attention { attn_mask: Some(random_mask(rig, Bool, &[9, 70])), ..one_head(rig, F16, 9, 70, 64) };
        for precision in KERNELS {
            check(rig, call, precision);
        }
    });
}

#[test]
fn rows_that_see_no_key_give_zeros() {
    on_each_device(|rig| {
        let call = one_head(rig, F16, 4, 70, 64);
        let is_visible = |index: usize| index / 70 != 2 && (index / 70 != 1 || index % 70 >= 64);
        let visible = rig.tensor(Bool, &[4, 70], |index| is_visible(index).into());
        let added = rig.tensor(F32, &[4, 70], |index| if is_visible(index) { 0.0 } else { HIDDEN });
        for mask in [visible, added] {
            let call = Attention { attn_mask: Some(mask), ..call };
            check(rig, call, Int8);
            assert_eq!(check_int8(rig, call)[2 * 64..3 * 64], [0.0; 64]);
            for row in [1, 2] {
                check(rig, Attention { attn_mask: Some(mask.index(0, row).unwrap()), ..call }, Int8);
            }
        }
    });
}

#[test]
fn key_masks_that_leave_tiles_alone_or_lower_all_keys() {
    on_each_device(|rig| {
        let call = one_head(rig, Bf16, 8, 700, 64);
        let padded = rig.tensor(Bool, &[700], |key| (key < 400 && key != 200).into());
        for mask in [padded, rig.tensor(F32, &[700], |_| -1e4)] {
            check(rig, Attention { attn_mask: Some(mask), ..call }, Int8);
        }
    });
}

#[test]
fn key_masks_on_a_few_keys() {
    on_each_device(|rig| {
        for keys in [5, 64] {
            let attn_mask = Some(rig.tensor(Bool, &[keys], |key| (key != 2).into()));
            check(rig, Attention { attn_mask, ..one_head(rig, Bf16, 8, keys, 64) }, Int8);
        }
    });
}

/// The base of a row stays through the small steps, and moves at the large ones.
#[test]
fn logits_that_rise_from_tile_to_tile() {
    on_each_device(|rig| {
        for rise in [5.0, 15.0, 100.0] {
            let attn_mask = Some(rig.tensor(F32, &[700], |key| rise * (key / 128) as f64));
            check(rig, Attention { attn_mask, ..one_head(rig, Bf16, 20, 700, 64) }, Int8);
        }
    });
}
