//! Instructions one at a time: which targets have them, against ptxas, and their results, against a GPU.

use crate::harness::{GPU, Test, registers, simulator, test};
use crate::matrices::STAGE;
use warploom_runtime::device::Device;

/// These read `%r1` to `%r4`, and the same bits as `%h1`, `%h2`, `%d1` and `%d2`. The ISA fixes their results.
const EXACT: &str = include_str!("exact_forms.txt");
/// Approximate, with effects, or on no target at all.
const OTHERS: &str = include_str!("other_forms.txt");

#[test]
fn a_target_has_the_instructions_that_ptxas_takes_for_it() {
    let (forms, mut disagreements) = (EXACT.lines().chain(OTHERS.lines()).collect::<Vec<_>>(), Vec::new());
    for target in warploom_targets::all() {
        let kernel = |body: &str| Test { target: &target.name, ..test(body) };
        let all = kernel(&forms.join("\n"));
        let (text, log) = (all.ptx(), all.assembly_log());
        for (line, form) in (1 + text.lines().position(|line| line.ends_with(forms[0])).unwrap()..).zip(&forms) {
            let is_refused = log.contains(&format!("line {line}; error"));
            if simulator(&target.name).load(&kernel(form).ptx(), "main").is_err() != is_refused {
                disagreements.push(format!(
                    "{}: ptxas {} {form}",
                    target.name,
                    if is_refused { "refuses" } else { "takes" }
                ));
            }
        }
    }
    assert!(disagreements.is_empty(), "{}", disagreements.join("\n"));
}

/// Any bits, small integers, floats of modest size, and the ends of each range.
fn operand(random: &mut fastrand::Rng) -> u32 {
    const EDGES: [u16; 12] = [0, 1, 0x8000, 0xffff, 0x7fff, 0x7f80, 0xff80, 0x7c00, 0x3f80, 0x3c00, 0x43e0, 0x0080];
    let edge = |random: &mut fastrand::Rng| u32::from(EDGES[random.usize(..EDGES.len())]);
    match random.u8(..6) {
        0 => random.u32(..70),
        1 => (random.i32(-4000..4000) as f32 / 8.0).to_bits(),
        2 => edge(random) << 16,
        3 => edge(random) << 16 | edge(random),
        _ => random.u32(..),
    }
}

#[test]
fn a_gpu_gives_the_same_bits() {
    if GPU.is_none() {
        return;
    }
    let (mut random, threads, mut differences) = (fastrand::Rng::with_seed(1), 1 << 15, Vec::new());
    let input: Vec<u32> = (0..4 * threads).map(|_| operand(&mut random)).collect();
    let zeros: String = (20..24).map(|register| format!("mov.b32 %r{register}, 0;")).collect();
    for form in EXACT.lines() {
        let body = format!(
            "mad.wide.u32 %d3, %r0, 16, %in; ld.global.v4.b32 {}, [%d3]; ld.global.v2.b64 {{%d1, %d2}}, [%d3];
            cvt.u16.u32 %h1, %r1; cvt.u16.u32 %h2, %r2; {zeros} mov.b16 %h4, 0; mov.b64 %d4, 0; setp.ne.u32 %p4, %t, %t;
            {form} mad.wide.u32 %d3, %r0, 32, %out; st.global.v4.b32 [%d3], {}; st.global.b64 [%d3+16], %d4;
            st.global.b16 [%d3+24], %h4; @%p4 st.global.b32 [%d3+28], 1;",
            registers(1, 4),
            registers(20, 4)
        );
        let blocks = threads as u32 / 256;
        let kernel = Test {
            threads: 256,
            blocks,
            shared_bytes: 0,
            input: input.clone(),
            output_words: 8 * threads,
            ..test(body)
        };
        let has_form = |kernel: &Test| simulator(kernel.target).load(&kernel.ptx(), "main").is_ok();
        let oldest =
            warploom_targets::all().iter().map(|own| Test { target: &own.name, ..kernel.clone() }).find(has_form);
        let Some([real, modelled]) = oldest.expect("some target has it").on_gpu() else { continue };
        let wrong = (0..real.len()).filter(|&at| real[at] != modelled[at]);
        let show =
            |at: usize| format!("{form} of {:x?}: {:#x}, not {:#x}", &input[at / 8 * 4..][..4], real[at], modelled[at]);
        differences.extend(wrong.take(6).map(show));
    }
    assert!(differences.is_empty(), "the GPU gives\n{}", differences.join("\n"));
}

#[test]
fn a_hopper_gpu_cuts_fp8_sums_as_modelled() {
    let (mut random, sums) = (fastrand::Rng::with_seed(2), registers(20, 4));
    let product = |types: &str| {
        let step =
            |descriptors| format!("wgmma.mma_async.sync.aligned.m64n8k32.f32.{types} {sums}, {descriptors}, 1, 1, 1;");
        format!(
            "{STAGE} bfe.u32 %r2, %s, 4, 14; add.u32 %r2, %r2, 0x80000; mov.b64 %d2, {{%r2, 16}}; add.s64 %d3, %d2, 128;
            add.s64 %d4, %d2, 256; add.s64 %d5, %d2, 384; mad.wide.u32 %d1, %t, 16, %in; ld.global.v4.b32 {sums}, [%d1+8192];
            wgmma.fence.sync.aligned; {} {} wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;
            mad.wide.u32 %d1, %t, 16, %out; st.global.v4.b32 [%d1], {sums};",
            step("%d2, %d3"),
            step("%d4, %d5")
        )
    };
    // The masks keep codes finite, and from full range down to mostly subnormal or zero.
    let cases = [
        ("e4m3.e4m3", 0xfe, 0.0),
        ("e4m3.e4m3", 0xbf, 100.0),
        ("e4m3.e4m3", 0x8f, 0.01),
        ("e4m3.e4m3", 0xc1, 0.001),
        ("e5m2.e4m3", 0xfb, 1000.0),
        ("e5m2.e5m2", 0x87, 0.0),
    ];
    let differs = |(types, mask, largest_sum): (&str, u32, f32)| {
        let mut word = |at| match at {
            0..2048 => random.u32(..) & (mask * 0x0101_0101),
            _ => ((random.f32() - 0.5) * largest_sum).to_bits(),
        };
        let input = (0..4096).map(&mut word).collect();
        let kernel = Test { threads: 128, input, output_words: 512, ..test(product(types)) };
        let sums = kernel.simulated_output();
        assert!(sums.iter().all(|sum| sum.trailing_zeros() >= 10), "a sum keeps 13 of its 23 fraction bits");
        let [real, _] = kernel.on_gpu().filter(|[real, modelled]| real != modelled)?;
        Some(format!("{types} under the mask {mask:#x}: the GPU gives {real:x?}, not {sums:x?}"))
    };
    let differences: Vec<_> = cases.into_iter().filter_map(differs).collect();
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}
