//! Damaged input to the three parsers: of the language, of PTX and of bundles. Each may refuse it, but none may panic.
//!
//! `WARPLOOM_FUZZ_SECONDS` runs each for that long, in place of a fixed number of inputs.

use fastrand::Rng;
use itertools::Itertools;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};
use warploom_compiler::{Options, compile};
use warploom_dsl::Module;
use warploom_runtime::device::{BlockShape, Launch, Parameter};
use warploom_runtime::{Bundle, Device, Stream, Tensor};
use warploom_simulator::Simulator;
use warploom_types::Element;

const QUICK_RUNS: u64 = 1500;
const ODD_NUMBERS: &str = "0 1 -1 3 7 33 255 65536 1048576 2147483647 -2147483648 4294967295 4294967296 \
    9223372036854775807 18446744073709551615 99999999999999999999 0x 0f 1e999 0.5";
const ODD_MARKS: &str = "é \u{feff} \0 \" /* ( [ { } ] ) .. _";

/// Words, runs of blanks and single marks.
fn tokens(text: &[u8]) -> Vec<&[u8]> {
    let class = |byte: u8| if byte.is_ascii_alphanumeric() || byte == b'_' { 1 } else { 2 * u8::from(byte == b' ') };
    text.chunk_by(|&left, &right| class(left) != 0 && class(left) == class(right)).collect()
}

fn one_of(random: &mut Rng, words: &'static str) -> &'static [u8] {
    random.choice(words.split(' ').collect_vec()).unwrap().as_bytes()
}

/// Puts `word` in place of the first of `tokens` that starts with a byte of this kind.
fn swap<'a>(tokens: &mut [&'a [u8]], is_kind: fn(&u8) -> bool, word: Option<&'a [u8]>) {
    if let Some((token, word)) = tokens.iter_mut().find(|token| is_kind(&token[0])).zip(word) {
        *token = word;
    }
}

/// One to four edits. Most swap a token for one of its kind, so that many results get past the syntax.
fn damage(random: &mut Rng, original: &[u8], donor: &[u8]) -> Vec<u8> {
    let (mut own, others) = (tokens(original), tokens(donor));
    for _ in 0..[1, 1, 1, 2, 2, 4][random.usize(..6)] {
        let (at, others) = (random.usize(..=own.len()), &others[random.usize(..others.len())..]);
        let end = own.len().min(at + random.usize(1..12));
        let like = |is_kind: fn(&u8) -> bool| others.iter().copied().find(|word| is_kind(&word[0]));
        match random.u8(..12) {
            0..=2 => swap(&mut own[at..], u8::is_ascii_alphabetic, like(u8::is_ascii_alphabetic)),
            3..=5 => swap(&mut own[at..], u8::is_ascii_digit, Some(one_of(random, ODD_NUMBERS))),
            6 => swap(&mut own[at..], u8::is_ascii_punctuation, like(u8::is_ascii_punctuation)),
            7 => own.insert(at, one_of(random, ODD_MARKS)),
            8 => drop(own.drain(at..end)),
            9 => drop(own.splice(at..at, others.iter().copied().take(random.usize(1..30)))),
            10 => drop(own.splice(at..at, own[at..end].repeat(1 << random.u8(..9)))),
            _ => own.truncate(if random.u8(..4) == 0 { at } else { usize::MAX }),
        }
    }
    let mut bytes = own.concat();
    if let Some(at) = random.choice(0..bytes.len()).filter(|_| random.u8(..10) == 0) {
        bytes[at] = random.u8(..);
    }
    bytes
}

/// `attempt` damages an input and feeds it in, and says whether it was accepted.
fn fuzz(name: &str, attempt: impl Fn(&mut Rng, &mut Vec<u8>) -> bool) {
    let length =
        std::env::var("WARPLOOM_FUZZ_SECONDS").ok().map(|seconds| Duration::from_secs(seconds.parse().unwrap()));
    let (start, mut runs, mut accepted, mut panics) = (Instant::now(), 0, 0, 0);
    while length.map_or(runs < QUICK_RUNS, |length| start.elapsed() < length) && panics < 20 {
        let mut input = Vec::new();
        match catch_unwind(AssertUnwindSafe(|| attempt(&mut Rng::with_seed(runs), &mut input))) {
            Ok(was_accepted) => accepted += u64::from(was_accepted),
            Err(_) => {
                println!("run {runs} panicked on:\n{}", String::from_utf8_lossy(&input));
                panics += 1;
            }
        }
        runs += 1;
    }
    println!("{name}: {runs} runs, {accepted} accepted, {panics} panics");
    assert!(panics == 0 && accepted > runs / 50);
}

#[test]
fn source_text() {
    let manual = include_str!("../../../docs/language.md").split("```tile").skip(1);
    let examples = manual.map(|block| block.split("```").next().unwrap());
    let tests = [include_str!("kernels/tiles.tile"), include_str!("kernels/dots.tile")];
    let kernels = tests.iter().flat_map(|file| file.split("\n\n")).filter(|part| !part.contains("<T:"));
    let seeds = examples.chain(kernels).collect_vec();
    fuzz("language", |random, input| {
        let [own, donor] = [(); 2].map(|()| seeds[random.usize(..seeds.len())].as_bytes());
        *input = damage(random, own, donor);
        let text = String::from_utf8_lossy(input);
        if random.u8(..4) == 0 {
            let _ = warploom_dsl::format("fuzzed.tile", &text).map_err(|errors| errors.to_string());
        }
        Module::parse("fuzzed.tile", &text)
            .and_then(|module| module.check())
            .map_err(|errors| errors.to_string())
            .is_ok()
    });
}

fn small_bundle(targets: &str) -> Bundle {
    let source = "kernel square(a: f16[M, 16], scale: f32 = 2.0, out c: f32[M, 16]) {
        require M > 1;
        grid m in tiles(M, 128) { c[m, ..] = dot(a[m, ..], a[0..16, ..].t()) * scale; }
    }";
    let options = Options { aligned_only: true, ..Options::for_targets(targets).unwrap() };
    compile(&Module::parse("square.tile", source).unwrap(), &options).unwrap()
}

/// Each instruction here has its operands ready, so that a damaged one that still decodes is also run.
fn short_entry(target: &str, instruction: &str) -> String {
    format!(
        ".version 8.8\n.target {target}\n.extern .shared .align 1024 .b8 smem[];
        .entry main(.param .u64 at) .maxntid 128 {{ .reg .pred %p<5>; .reg .b16 %h<5>; .reg .b32 %r<28>, %s;
        .reg .b64 %d<5>, %in, %out, %map; ld.param.u64 %in, [at]; mov.b64 %out, %in; mov.u32 %s, smem; mov.u32 %r1, %tid.x;
        st.shared.v4.b32 [%s], {{0, 0, 0, 0}}; bar.sync 0;\n{instruction}\n}}"
    )
}

#[test]
fn ptx_text() {
    let bundle = small_bundle("sm80,sm90,sm100");
    let generated = bundle.module_names().map(|name| bundle.ptx(name).unwrap().into_owned()).collect_vec();
    let forms = [
        include_str!("../../../simulator/tests/simulator/exact_forms.txt"),
        include_str!("../../../simulator/tests/simulator/other_forms.txt"),
    ];
    let instructions = forms.iter().flat_map(|forms| forms.lines()).collect_vec();
    fuzz("PTX", |random, input| {
        let target = warploom_targets::by_name(["sm90", "sm100", "sm120"][random.usize(..3)]).unwrap();
        let device = Simulator::new(target);
        if random.u8(..10) == 0 {
            let [own, donor] = [(); 2].map(|()| generated[random.usize(..generated.len())].as_bytes());
            *input = damage(random, own, donor);
            return device.load(&String::from_utf8_lossy(input), "warploom_square").is_ok();
        }
        let [own, donor] = [(); 2].map(|()| instructions[random.usize(..instructions.len())]);
        let entry = |instruction: &str| short_entry(&target.ptx_name(), instruction);
        *input = match random.u8(..4) {
            0 => damage(random, entry(own).as_bytes(), entry(donor).as_bytes()),
            _ => entry(&String::from_utf8_lossy(&damage(random, own.as_bytes(), donor.as_bytes()))).into(),
        };
        let Ok(function) = device.load(&String::from_utf8_lossy(input), "main") else { return false };
        let block = BlockShape { threads: 32, shared_bytes: 1024, cluster: 1 };
        let parameters = vec![Parameter::Bits64(device.allocate(256).unwrap())];
        let _ = device.launch(&Launch { function, blocks: 1, block, parameters, starts_early: false }, Stream::DEFAULT);
        true
    });
}

/// The magic and the version.
const FIXED_BYTES: usize = 12;

/// A bundle's file with one part damaged, before or after its compression, and a length and a checksum to match.
fn damage_bundle(random: &mut Rng, file: &[u8], damaged: &mut Vec<u8>) -> Vec<u8> {
    let (mut parts, mut rest) = (Vec::new(), &file[FIXED_BYTES + 8 + blake3::OUT_LEN..]);
    while let Some((length, after)) = rest.split_first_chunk() {
        let (part, next) = after.split_at(u32::from_le_bytes(*length) as usize);
        parts.push(part.to_vec());
        rest = next;
    }
    let at = random.usize(..2 * parts.len()).saturating_sub(parts.len());
    let is_plain = random.u8(..8) > 0;
    let original = if is_plain { zstd::decode_all(&parts[at][..]).unwrap() } else { parts[at].clone() };
    *damaged = damage(random, &original, &original);
    parts[at] = if is_plain { zstd::bulk::compress(damaged, -5).unwrap() } else { damaged.clone() };
    let mut body = parts.iter().flat_map(|part| [&(part.len() as u32).to_le_bytes()[..], part].concat()).collect_vec();
    if random.u8(..20) == 0 {
        body = damage(random, &body, &body);
    }
    let length = (FIXED_BYTES + 8 + blake3::OUT_LEN + body.len()) as u64;
    [&file[..FIXED_BYTES], &length.to_le_bytes(), blake3::hash(&body).as_bytes(), &body].concat()
}

#[test]
fn bundle_files() {
    let file = small_bundle("sm90").to_bytes().unwrap();
    fuzz("bundles", |random, input| {
        let Ok(bundle) = Bundle::from_bytes(damage_bundle(random, &file, input)) else { return false };
        let device: Arc<dyn Device> = Arc::new(Simulator::new(warploom_targets::by_name("sm90").unwrap()));
        bundle.module_names().for_each(|name| drop(bundle.ptx(name)));
        let Ok(kernel) = bundle.kernel("square", &device) else { return false };
        let [a, c] =
            [Element::F16, Element::F32].map(|element| Tensor::uninitialized(&device, element, &[200, 16]).unwrap());
        let Ok(arguments) = kernel.arguments([("a", a.view().into()), ("c", c.view().into())]) else { return false };
        kernel.prepare(&arguments).is_ok()
    });
}
