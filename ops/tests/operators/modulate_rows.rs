use crate::approximate::assert_near;
use crate::memory::{Layout, unbacked};
use crate::rig::on_each_device;
use warploom_ops::runtime::Element::{Bf16, F16, I32};
use warploom_ops::{Operator, modulate_rows};

#[test]
fn each_token_takes_its_row_or_none() {
    const ROWS: [i32; 9] = [2, 0, -1, 1, 1, 3, 0, i32::MAX, 2];
    on_each_device(|rig| {
        for (element, channels) in [(Bf16, 1100), (F16, 77)] {
            let ([x], y) = rig.far_apart([rig.random(element, &[9, channels])], 1 << 28);
            let [scale, shift] = [(); 2].map(|()| rig.copy(rig.random(element, &[3, channels]), Layout::OneElementOff));
            let call = modulate_rows(x, scale, shift, rig.tensor(I32, &[9], |token| ROWS[token].into()));
            let [x, scale, shift] = [x, scale, shift].map(|view| rig.values(&view));
            let value = |at: usize| match ROWS[at / channels] {
                row @ 0..3 => {
                    let own = row as usize * channels + at % channels;
                    x[at] * (1.0 + scale[own]) + shift[own]
                }
                _ => x[at],
            };
            let expected: Vec<_> = (0..x.len()).map(value).collect();
            assert_near(&rig.compute_into(&call, &[y])[0], &expected, 1.0 / 256.0, call);
        }
    });
}

#[test]
fn what_does_not_fit_is_refused_by_name() {
    let (x, table, rows) = (unbacked(F16, &[5, 8]), unbacked(F16, &[3, 8]), unbacked(I32, &[5]));
    for (call, message) in [
        (modulate_rows(x, table, x, rows), "`shift` has shape [5, 8], but must have [3, 8]"),
        (modulate_rows(x, unbacked(Bf16, &[3, 8]), table, rows), "`scale` is bf16, but must be f16"),
        (modulate_rows(x, table, table, unbacked(I32, &[4])), "`rows` has shape [4], but `x` has 5 tokens"),
    ] {
        let error = call.outputs().unwrap_err().to_string();
        assert!(error.starts_with(message), "{error}");
    }
}
