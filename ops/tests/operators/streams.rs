use crate::linear::plain;
use crate::memory::Layout;
use crate::reference::compare;
use crate::rig::{all_rows, on_each_device};
use crate::watched::Request;
use crate::{attention::one_head, block_sparse::sparse};
use cudarc::driver::CudaContext;
use warploom_ops::runtime::{Element::F16, Stream};
use warploom_ops::{Attention, linear};

#[test]
fn a_chain_of_calls_stays_on_the_callers_stream() {
    on_each_device(|rig| {
        // Loading a kernel may wait for the GPU, so the second round is the one that would show a stray launch.
        for round in 1..=2 {
            let non_blocking = rig.gpu_ordinal.map(|gpu| CudaContext::new(gpu).unwrap().new_stream().unwrap());
            let stream = Stream(non_blocking.as_ref().map_or(round, |stream| stream.cu_stream() as usize));
            let slow = if rig.gpu_ordinal.is_some() { 1 << 17 } else { 64 };
            let [q, o, sparse_o, y] = [(); 4].map(|()| rig.output(F16, &[1, 1, 16, 64], Layout::Contiguous));
            let produce = plain(rig, [F16; 2], &[1, 1, 16, slow], 64);
            let attend = Attention { q, return_lse: false, ..one_head(rig, F16, 16, 70, 64) };
            let attend_again = sparse(rig, Attention { q: o, ..attend }, (64, 64), &[2]);
            let consume = linear(sparse_o, rig.random(F16, &[64, 64]));

            let requests = rig.device.requests_during(|| {
                rig.operators.run(&produce, &[q], stream).unwrap();
                rig.operators.run(&attend, &[o], stream).unwrap();
                rig.operators.run(&attend_again, &[sparse_o], stream).unwrap();
                rig.operators.run(&consume, &[y], stream).unwrap();
            });
            assert_eq!(requests, [Request::Launch(stream); 4]);

            rig.fetch(stream).unwrap();
            let rows = all_rows(&y);
            rig.pass(&produce, compare(&produce, rig, &[q], &rows));
            rig.pass(&attend, compare(&attend, rig, &[o], &rows));
            rig.pass(&attend_again, compare(&attend_again, rig, &[sparse_o], &rows));
            rig.pass(&consume, compare(&consume, rig, &[y], &rows));
            rig.retire(&[q, o, sparse_o, y]).unwrap();
        }
    });
}
