//! What 8-bit attention works out with no device: refusals and scratch.

use super::*;
use crate::memory::at;

#[test]
fn scratch_keeps_to_its_budget() {
    for (tokens, precision) in [128, 8192, 32768].into_iter().flat_map(|tokens| KERNELS.map(|kind| (tokens, kind))) {
        let (x, blocks) = (at(1, Bf16, &[1, 4, tokens, 128]), tokens / 64);
        let (indices, counts) = (at(2, Element::I32, &[blocks, 8]), at(3, Element::I32, &[blocks]));
        let listed = BlockSparseAttention { precision, ..block_sparse_attention(x, x, x, indices, counts) };
        let dense = Attention { precision, return_lse: true, ..attention(x, x, x) };
        for bytes in [listed.scratch_bytes().unwrap(), dense.scratch_bytes().unwrap()] {
            assert!(bytes > 0 && bytes * 10 <= 6 * (3 * 4 * tokens * 128 * 2), "{bytes} for {tokens} tokens");
        }
        assert_eq!(attention(x, x, x).scratch_bytes().unwrap(), 0);
    }
}

#[test]
fn bad_calls_are_refused_by_name() {
    let [x, o] = [1, 2].map(|place| at(place, F16, &[1, 2, 70, 64]));
    let refusal = |call: &dyn Operator, outputs: &[View]| {
        call.launches(outputs, &mut |_, _| panic!("a refused call launched")).unwrap_err().to_string()
    };
    let call = int8_attention(x, x, x);
    let bytes = call.scratch_bytes().unwrap();
    let spare = at(3, Element::U8, &[bytes + 1]);
    assert!(refusal(&call, &[o, spare]).starts_with("`scratch` is u8"));
    assert!(refusal(&call, &[o, spare.slice(0, 1..bytes + 1).unwrap()]).contains("from a multiple of 16 bytes"));
    assert!(
        refusal(&call, &[o, at(1, Element::U8, &[bytes])])
            .starts_with("`scratch` is written, but may share memory with `q`")
    );
    let none = x.slice(2, 0..0).unwrap();
    assert_eq!(refusal(&int8_attention(x, none, none), &[]), "`k` has shape [1, 2, 0, 64], but no size may be 0");
    let other = int8_attention_from_prequantized(spare, F16, [[1, 2, 70, 64]; 3]);
    assert!(refusal(&other, &[]).starts_with("`codes` has shape"));
    assert_eq!(
        "int4".parse::<Precision>().unwrap_err().to_string(),
        "`precision` is \"int4\", but must be exact, int8, int8-fp16, int8-fp8 or nvfp4"
    );
}
