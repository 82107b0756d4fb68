//! The sixteen forms of RoPE. Each takes its arguments in the order of its schema.

use crate::arguments::{Object, count};
use crate::call::Call;
use pyo3::{exceptions::PyRuntimeError, intern, prelude::*};
use warploom_ops::Rope;

/// What any form takes, but for its pairing.
struct Arguments<'a, 'py> {
    q: &'a Object<'py>,
    k: Option<&'a Object<'py>>,
    freqs_cis: &'a Object<'py>,
    q_scale: Option<&'a Object<'py>>,
    k_scale: Option<&'a Object<'py>>,
    epsilon: f32,
    rot_dim: i64,
}

impl<'a, 'py> Arguments<'a, 'py> {
    fn new(q: &'a Object<'py>, k: Option<&'a Object<'py>>, freqs_cis: &'a Object<'py>) -> Self {
        Self { q, k, freqs_cis, q_scale: None, k_scale: None, epsilon: 0.0, rot_dim: 0 }
    }

    fn normed(self, q_scale: &'a Object<'py>, k_scale: Option<&'a Object<'py>>, epsilon: f32, rot_dim: i64) -> Self {
        Self { q_scale: Some(q_scale), k_scale, epsilon, rot_dim, ..self }
    }

    fn run(self, split_half: bool, in_place: bool) -> PyResult<Object<'py>> {
        let [q, k, q_scale, k_scale] = Rope::names(self.k.is_some(), self.q_scale.is_some());
        let mut call = Call::new(self.q.py());
        let mut view = |name, tensor, is_written| {
            let view = call.tensor(name, tensor, is_written)?;
            if in_place { refuse_trained(name, tensor).map(|()| view) } else { Ok(view) }
        };
        let operator = Rope {
            q: view(q, self.q, in_place)?,
            k: self.k.map(|tensor| view(k, tensor, in_place)).transpose()?,
            freqs_cis: view("freqs_cis", self.freqs_cis, false)?,
            q_scale: self.q_scale.map(|tensor| view(q_scale, tensor, false)).transpose()?,
            k_scale: self.k_scale.map(|tensor| view(k_scale, tensor, false)).transpose()?,
            split_half,
            epsilon: self.epsilon,
            rot_dim: count("rot_dim", self.rot_dim)?,
            in_place,
        };
        call.run(operator)
    }
}

/// comfy-kitchen refuses these even where no gradient is being recorded.
fn refuse_trained(name: &str, tensor: &Object) -> PyResult<()> {
    if tensor.getattr(intern!(tensor.py(), "requires_grad"))?.is_truthy()? {
        return Err(PyRuntimeError::new_err(format!(
            "`{name}` requires grad, but RoPE in place is for inference only; detach `{name}`"
        )));
    }
    Ok(())
}

/// Defines each form and its twin that works in place, and `export`, which adds them all to `_native`.
macro_rules! forms {
    ($py:lifetime, $($name:ident, $in_place:ident ($($parameter:ident: $type:ty),+) split_half: $split:literal => $arguments:expr;)+) => {
        $(
            #[pyfunction]
            fn $name<$py>($($parameter: $type),+) -> PyResult<Object<$py>> {
                $arguments.run($split, false)
            }

            #[pyfunction]
            fn $in_place<$py>($($parameter: $type),+) -> PyResult<Option<Object<$py>>> {
                $arguments.run($split, true).map(|_| None)
            }
        )+

        pub fn export(module: &Bound<PyModule>) -> PyResult<()> {
            $(
                module.add_function(wrap_pyfunction!($name, module)?)?;
                module.add_function(wrap_pyfunction!($in_place, module)?)?;
            )+
            Ok(())
        }
    };
}

forms! {
    'py,
    apply_rope, apply_rope_(xq: &Object<'py>, xk: &Object<'py>, freqs_cis: &Object<'py>)
        split_half: false => Arguments::new(xq, Some(xk), freqs_cis);
    apply_rope_split_half, apply_rope_split_half_(xq: &Object<'py>, xk: &Object<'py>, freqs_cis: &Object<'py>)
        split_half: true => Arguments::new(xq, Some(xk), freqs_cis);
    apply_rope1, apply_rope1_(x: &Object<'py>, freqs_cis: &Object<'py>)
        split_half: false => Arguments::new(x, None, freqs_cis);
    apply_rope_split_half1, apply_rope_split_half1_(x: &Object<'py>, freqs_cis: &Object<'py>)
        split_half: true => Arguments::new(x, None, freqs_cis);
    rms_rope, rms_rope_(
        q: &Object<'py>, k: &Object<'py>, freqs_cis: &Object<'py>, q_scale: &Object<'py>,
        k_scale: Option<&Object<'py>>, epsilon: f32
    ) split_half: false => Arguments::new(q, Some(k), freqs_cis).normed(q_scale, k_scale, epsilon, 0);
    rms_rope_split_half, rms_rope_split_half_(
        q: &Object<'py>, k: &Object<'py>, freqs_cis: &Object<'py>, q_scale: &Object<'py>,
        k_scale: Option<&Object<'py>>, epsilon: f32, rot_dim: i64
    ) split_half: true => Arguments::new(q, Some(k), freqs_cis).normed(q_scale, k_scale, epsilon, rot_dim);
    rms_rope1, rms_rope1_(x: &Object<'py>, freqs_cis: &Object<'py>, scale: &Object<'py>, epsilon: f32)
        split_half: false => Arguments::new(x, None, freqs_cis).normed(scale, None, epsilon, 0);
    rms_rope_split_half1, rms_rope_split_half1_(
        x: &Object<'py>, freqs_cis: &Object<'py>, scale: &Object<'py>, epsilon: f32
    ) split_half: true => Arguments::new(x, None, freqs_cis).normed(scale, None, epsilon, 0);
}
