//! The private extension module `bregma._core`. It checks what memory safety needs; errors that users
//! should see are worded in Python.

#![cfg(feature = "python")]

mod logits;

use std::sync::{Mutex, OnceLock, PoisonError};

use numpy::{
    PyArray1, PyArrayDescrMethods, PyArrayMethods, PyReadonlyArray1, PyReadwriteArray1,
    PyUntypedArray, PyUntypedArrayMethods,
};
use pyo3::exceptions::{PyMemoryError, PyTypeError, PyValueError};
use pyo3::prelude::*;

use bregma_kernels::float_mode::StandardFloatMode;
use bregma_kernels::layout::{Kind, Source};
use bregma_kernels::select::{self, Scores};
use bregma_kernels::simd::{InstructionSet, Real};
use bregma_kernels::team::{self, Team};
use bregma_kernels::{Stop, first_look, ranking, running};

type Array<'py> = Bound<'py, PyUntypedArray>;

fn require(condition: bool, expected: &str) -> PyResult<()> {
    condition.then_some(()).ok_or_else(|| PyValueError::new_err(format!("expected {expected}")))
}

/// The best instruction set that `BREGMA_SIMD` allows.
fn cap() -> PyResult<InstructionSet> {
    static CAP: OnceLock<Result<InstructionSet, String>> = OnceLock::new();
    let cap = CAP.get_or_init(|| {
        let name = std::env::var("BREGMA_SIMD").unwrap_or_default();
        let named = |set: &InstructionSet| name.is_empty() || name.eq_ignore_ascii_case(set.name());
        InstructionSet::ALL.into_iter().rfind(named).map(InstructionSet::or_lower).ok_or(name)
    });
    cap.clone().map_err(|name| PyValueError::new_err(format!("expected BREGMA_SIMD to be avx512, avx2, neon or scalar, got {name:?}: change or unset it")))
}

fn source(array: &Array, bfloat16: bool) -> PyResult<Source> {
    let dtype = array.dtype();
    let kind = match (dtype.kind(), dtype.itemsize()) {
        (b'u', 2) if bfloat16 => Kind::Bf16,
        (b'f', 2) => Kind::F16,
        (b'f', 4) => Kind::F32,
        (b'f', 8) => Kind::F64,
        (b'i', size @ (1 | 2 | 4 | 8)) => Kind::Signed(size as u8),
        (b'u' | b'b', size @ (1 | 2 | 4 | 8)) => Kind::Unsigned(size as u8),
        _ => return Err(PyTypeError::new_err(format!("expected real numbers, got {dtype}"))),
    };
    // SAFETY: the pointer is to a live array object.
    let base = unsafe { (*array.as_array_ptr()).fields.data }.cast_const().cast();
    Ok(Source { base, kind, swapped: dtype.is_native_byteorder() == Some(false) })
}

fn axes(array: &Array) -> Vec<(usize, isize)> {
    array.shape().iter().copied().zip(array.strides().iter().copied()).collect()
}

/// Runs `body` without the GIL, on a team that gives up when a signal handler raises. Faults of the
/// input are left to the caller.
fn detached<R: Send>(
    py: Python,
    size: usize,
    body: impl FnOnce(&Team) -> Result<R, Stop> + Send,
) -> PyResult<Result<R, Stop>> {
    let raised = Mutex::new(None);
    let interrupted = || {
        let error = Python::try_attach(|py| py.check_signals().err()).flatten();
        error
            .map(|error| *raised.lock().unwrap_or_else(PoisonError::into_inner) = Some(error))
            .is_some()
    };
    // Holding the GIL here is what keeps other threads from forking.
    let team = Team::for_job(size, &interrupted);
    let outcome = py.detach(|| body(&team));
    match (raised.lock().unwrap_or_else(PoisonError::into_inner).take(), outcome) {
        (Some(error), _) => Err(error),
        (_, Err(Stop::OutOfMemory)) => {
            Err(PyMemoryError::new_err("no memory left for bregma's buffers"))
        }
        (_, outcome) => Ok(outcome),
    }
}

/// [`detached`] for work that no input can fault.
fn finished<R: Send>(
    py: Python,
    size: usize,
    body: impl FnOnce(&Team) -> Result<R, Stop> + Send,
) -> PyResult<R> {
    let _mode = StandardFloatMode::enter();
    Ok(detached(py, size, body)?.expect("only signals and memory stop this work"))
}

#[pyfunction]
fn suspects(stack: Array, bfloat16: bool) -> PyResult<Vec<usize>> {
    // SAFETY: these are NumPy's own shape and strides, and the array is held until this returns.
    Ok(unsafe { first_look::suspects(source(&stack, bfloat16)?, &axes(&stack)) })
}

#[pyfunction]
fn order_statistics(py: Python, scores: Array, ranks: Vec<usize>) -> PyResult<Vec<f64>> {
    require(
        !scores.is_empty() && ranks.iter().all(|&rank| rank < scores.len()),
        "ranks of scores",
    )?;
    // SAFETY: these are NumPy's own shape and strides, and the array is held until this returns.
    let (view, cap) = (unsafe { Scores::new(source(&scores, false)?, axes(&scores)) }, cap()?);
    finished(py, view.count(), |team| view.order_statistics(&ranks, cap, team))
}

#[pyfunction]
fn count_nan(py: Python, scores: Array) -> PyResult<usize> {
    // SAFETY: these are NumPy's own shape and strides, and the array is held until this returns.
    let (view, cap) = (unsafe { Scores::new(source(&scores, false)?, axes(&scores)) }, cap()?);
    finished(py, view.count(), |team| view.count_nan(cap, team))
}

#[pyfunction]
fn search_sorted(
    haystack: Array,
    needles: Array,
    right: bool,
    mut positions: PyReadwriteArray1<i64>,
) -> PyResult<()> {
    fn typed<T: Real + numpy::Element>(
        haystack: &Array,
        needles: &Array,
        right: bool,
        positions: &mut [i64],
    ) -> PyResult<()> {
        let straws = haystack.cast::<PyArray1<T>>()?.readonly();
        let needles = needles.cast::<PyArray1<T>>()?.readonly();
        let (straws, needles) = (straws.as_slice()?, needles.as_slice()?);
        finished(haystack.py(), needles.len(), |team| {
            select::search_sorted(straws, needles, right, positions, team)
        })
    }
    match haystack.dtype().itemsize() {
        4 => typed::<f32>(&haystack, &needles, right, positions.as_slice_mut()?),
        _ => typed::<f64>(&haystack, &needles, right, positions.as_slice_mut()?),
    }
}

#[pyfunction]
fn running_losses(
    py: Python,
    mut scores: PyReadwriteArray1<i64>,
    floats: bool,
    mut losses: PyReadwriteArray1<f64>,
    mut room: PyReadwriteArray1<i64>,
) -> PyResult<usize> {
    let (scores, losses) = (scores.as_slice_mut()?, losses.as_slice_mut()?);
    let (room, _) = room.as_slice_mut()?.as_chunks_mut();
    require([losses.len(), room.len()] == [scores.len(); 2], "a loss and room for each score")?;
    finished(py, scores.len(), |team| ranking::running_losses(scores, floats, losses, room, team))
}

#[pyfunction]
fn copy(
    py: Python,
    source: PyReadonlyArray1<u8>,
    mut target: PyReadwriteArray1<u8>,
) -> PyResult<()> {
    let (from, to) = (source.as_slice()?, target.as_slice_mut()?);
    require(from.len() == to.len(), "arrays of one length")?;
    finished(py, from.len() / 8, |team| running::copy(from, to, team))
}

/// Each member is its values, whether those are bfloat16 bits, their residues, and its weight.
#[pyfunction]
fn mean(
    py: Python,
    members: Vec<(Array, bool, Option<Array>, f64)>,
    mut means: PyReadwriteArray1<f64>,
    mut residues: PyReadwriteArray1<f64>,
    far: f64,
) -> PyResult<bool> {
    let (means, residues, cap) = (means.as_slice_mut()?, residues.as_slice_mut()?, cap()?);
    require(!members.is_empty() && [0, means.len()].contains(&residues.len()), "a mean")?;
    let packed = |array: &Array, bfloat16| {
        require(array.is_c_contiguous() && array.len() == means.len(), "packed members")?;
        source(array, bfloat16)
    };
    let mut terms = Vec::new();
    for (values, bfloat16, residues, weight) in &members {
        let residues = residues.as_ref().map(|array| packed(array, false)).transpose()?;
        terms.push(running::Member {
            values: packed(values, *bfloat16)?,
            residues,
            weight: *weight,
        });
    }
    // SAFETY: the lengths were checked above, and the arrays are held until this returns.
    finished(py, terms.len() * means.len(), |team| unsafe {
        running::mean(&terms, (means, residues), far, cap, team)
    })
}

/// A context manager that holds the calling thread in the default floating-point mode.
#[pyclass]
struct FloatModeContext(Option<StandardFloatMode>);

#[pymethods]
impl FloatModeContext {
    #[new]
    fn new() -> Self {
        FloatModeContext(None)
    }

    fn __enter__(&mut self) {
        self.0.get_or_insert_with(StandardFloatMode::enter);
    }

    fn __exit__(&mut self, _type: Py<PyAny>, _error: Py<PyAny>, _traceback: Py<PyAny>) {
        self.0 = None;
    }
}

#[pyfunction]
fn set_threads(count: Option<usize>) {
    team::set_threads(count);
}

#[pyfunction]
fn threads() -> usize {
    team::threads()
}

#[pyfunction]
fn instruction_set() -> PyResult<&'static str> {
    Ok(cap()?.name())
}

#[pymodule]
mod _core {
    #[pymodule_export]
    use super::logits::{differentiate, reduce};
    #[pymodule_export]
    use super::{
        FloatModeContext, copy, count_nan, instruction_set, mean, order_statistics, running_losses,
        search_sorted, set_threads, suspects, threads,
    };

    /// The most classes for which the lanes of a vector hold instances.
    #[pymodule_export]
    const FEW_CLASSES: usize = bregma_kernels::layout::FEW_CLASSES;

    /// No block has more classes.
    #[pymodule_export]
    const BLOCK_CLASSES: usize = bregma_kernels::layout::BLOCK_CLASSES;

    #[pymodule_export]
    #[expect(non_upper_case_globals, reason = "Python's name")]
    const __version__: &str = env!("CARGO_PKG_VERSION");
}
