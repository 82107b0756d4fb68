//! SVDQuant's quantizer and its product.

use super::*;

pub fn svdquant(
    rig: &Rig,
    [m, n, k, rank]: [usize; 4],
    element: Element,
    act_unsigned: bool,
) -> (ScaledMmSvdquantW4a4<'static>, Matrix) {
    let [(act, ascales, left), (wgt, wscales, right)] = [(m, act_unsigned), (n, false)].map(|(rows, unsigned)| {
        let (codes, scales) = (bytes(rig, &[rows, k / 2]), rig.normal(element, &[k / 64, rows], 0.1));
        let by_group = read(rig, &scales);
        let value =
            |r: usize, c: usize, code| if unsigned { code } else { (code ^ 8) - 8 } as f64 * by_group[c / 64][r];
        (codes, scales, nibbles(rig, &codes, value))
    });
    let (down, up, bias) =
        (rig.random(element, &[m, rank]), rig.random(element, &[n, rank]), rig.random(element, &[n]));
    let low_rank = product(&read(rig, &down), &read(rig, &up), |_, n, sum| sum + rig.at(&bias, &[n]));
    let call = scaled_mm_svdquant_w4a4(act, wgt, ascales, wscales, down, up);
    (
        ScaledMmSvdquantW4a4 { bias: Some(bias), act_unsigned, ..call },
        product(&left, &right, |m, n, sum| sum + low_rank[m][n]),
    )
}

#[test]
fn svdquant_products() {
    on_each_device(|rig| {
        for (sizes, element, unsigned) in
            [([136, 136, 192, 40], Bf16, false), ([8, 24, 1088, 16], F16, true), ([5, 13, 64, 3], F16, false)]
        {
            let (call, want) = svdquant(rig, sizes, element, unsigned);
            check(rig, &call, Layout::Padded, &want, 4.0);
        }
    });
}

#[test]
fn both_layouts_of_svdquant_give_the_same_bits() {
    on_each_device(|rig| {
        let (natural, _) = svdquant(rig, [8, 256, 128, 16], Bf16, true);
        let packed = |view: View, parts: &[usize], order: &[usize]| {
            rig.copy(view.reshape(parts).unwrap().permute(order).unwrap(), Layout::Contiguous)
        };
        let tiled = ScaledMmSvdquantW4a4 {
            wgt: packed(natural.wgt, &[2, 128, 2, 32], &[0, 2, 1, 3]).reshape(&[2, 2, 32, 128]).unwrap(),
            wscales: packed(natural.wscales, &[2, 2, 128], &[1, 0, 2]),
            lora_up: packed(natural.lora_up, &[2, 128, 16], &[0, 2, 1]),
            bias: natural.bias.map(|bias| rig.copy(bias.reshape(&[2, 128]).unwrap(), Layout::Padded)),
            ..natural
        };
        assert_eq!(run(rig, &tiled, Layout::Contiguous, 0).0, run(rig, &natural, Layout::Contiguous, 0).0);
    });
}

#[test]
fn svdquant_quantizes_exactly() {
    on_each_device(|rig| {
        for ([m, k, rank], element, act_unsigned) in [([67, 128, 40], Bf16, false), ([3, 1024, 5], F16, true)] {
            let ([x, lora_x], down) = ([(); 2].map(|()| rig.random(element, &[m, k])), rig.random(element, &[k, rank]));
            // Where the type allows, one divisor's reciprocal is subnormal, and another's quotients are huge.
            let smooth = rig.tensor(element, &[k], |at| match (element, at) {
                (Bf16, 5) => 1e38,
                (Bf16, 70) => -1e-30,
                _ => 0.5 + (at % 37) as f64 / 16.0,
            });
            let call = quantize_svdquant_w4a4(x, smooth, down);
            let call =
                QuantizeSvdquantW4a4 { pad_size: 8, act_unsigned, lora_x: act_unsigned.then_some(lora_x), ..call };
            let (got, rows) = (run(rig, &call, Layout::Padded, 0).0, m.next_multiple_of(8));

            let (low, high) = if act_unsigned { (0.0, 15.0) } else { (-7.0, 7.0) };
            let (mut codes, mut scales) = (vec![vec![0.0; k / 2]; rows], vec![vec![0.0; rows]; k / 64]);
            for (r, row) in read(rig, &x).iter().enumerate() {
                let smoothed: Vec<f32> = (0..k).map(|c| row[c] as f32 / rig.at(&smooth, &[c]) as f32).collect();
                for (group, values) in smoothed.chunks(64).enumerate() {
                    let scale = values.iter().fold(1e-10f32, |most, value| most.max(value.abs())) / high;
                    let code = |at: usize| (values[at] / scale).round_ties_even().clamp(low, high) as i8;
                    (0..32).for_each(|j| codes[r][group * 32 + j] = (code(2 * j) & 15 | code(2 * j + 1) << 4).into());
                    scales[group][r] = element.decode(element.encode_f32(scale));
                }
            }
            assert_eq!((&got[0], &got[1]), (&codes, &scales));
            let mut lora = product(
                &read(rig, &call.lora_x.unwrap_or(x)),
                &read(rig, &down.transpose(0, 1).unwrap()),
                |_, _, sum| sum,
            );
            lora.resize(rows, vec![0.0; rank]);
            assert_close(&got[2], &lora, 2.0 * rounding(element).0, &rig.name);
        }
    });
}
