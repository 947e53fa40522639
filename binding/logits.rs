//! The binding of jobs on logits: their outputs, and their gradients.

use numpy::npyffi::NPY_ARRAY_CARRAY;
use numpy::{PyArrayDescrMethods, PyReadonlyArray1, PyUntypedArrayMethods};
use pyo3::exceptions::{PyMemoryError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;

use super::{Array, axes, cap, detached, require, source};
use bregma_kernels::float_mode::StandardFloatMode;
use bregma_kernels::layout::{
    Axes, Backward, FEW_CLASSES, Gradient, Job, Kind, Labels, Member, Sink, SinkType, Source,
};
use bregma_kernels::output::{Output, Outputs};
use bregma_kernels::{Stop, driver};

/// Whether `array` is aligned, in C order and this machine's byte order, and has room for `len` results.
fn is_writable(array: &Array, len: Option<usize>) -> bool {
    // SAFETY: the pointer is to a live array object.
    let flags = unsafe { (*array.as_array_ptr()).fields.flags };
    flags & NPY_ARRAY_CARRAY == NPY_ARRAY_CARRAY
        && array.dtype().is_native_byteorder() != Some(false)
        && Some(array.len()) == len
}

fn sink(array: &Array, len: Option<usize>) -> PyResult<Sink> {
    let Source { base, kind, .. } = source(array, false)?;
    require(is_writable(array, len), "a result array of the right size")?;
    let kind = match kind {
        Kind::F32 => SinkType::F32,
        Kind::F64 => SinkType::F64,
        Kind::Signed(8) => SinkType::I64,
        _ if array.dtype().kind() == b'b' => SinkType::Bool,
        _ => return Err(PyTypeError::new_err("expected results of floats, int64 or booleans")),
    };
    Ok(Sink { base: base.cast_mut(), kind })
}

/// What the kernels need of `bregma._boundary.description.Ensemble`, which has settled all of it.
#[derive(FromPyObject)]
pub struct Ensemble<'py> {
    /// Each array, whether it holds bfloat16 bits, and what only Python needs.
    stacks: Vec<(Array<'py>, bool, Bound<'py, PyAny>)>,
    weights: Option<PyReadonlyArray1<'py, f64>>,
    /// What the values are, and whether one of them stands for two classes.
    encoding: (PyBackedStr, bool),
    in_float32: bool,
    sum_tolerance: f64,
    ignore_index: Option<i64>,
    temperature: f64,
}

/// Where each member lies, and the distinct instance axes among them.
fn members(ensemble: &Ensemble) -> PyResult<(Vec<Member>, Vec<Axes>)> {
    let count: usize = ensemble.stacks.iter().map(|(array, ..)| array.shape()[0]).sum();
    let weights = ensemble.weights.as_ref().map(|weights| weights.as_slice()).transpose()?;
    require(count > 0, "a member")?;
    require(weights.is_none_or(|weights| weights.len() == count), "a weight for each member")?;
    let (mut members, mut layouts) = (Vec::new(), Vec::new());
    members.try_reserve_exact(count).map_err(|_| PyMemoryError::new_err("too many members"))?;
    for (array, bfloat16, _) in &ensemble.stacks {
        let (first, all) = (source(array, *bfloat16)?, axes(array));
        let instances = Axes::new(all[1..all.len() - 1].iter().copied());
        let axes = layouts.iter().position(|known| *known == instances).unwrap_or_else(|| {
            layouts.push(instances);
            layouts.len() - 1
        });
        for i in 0..all[0].0 {
            let source =
                Source { base: first.base.wrapping_offset(i as isize * all[0].1), ..first };
            let weight = weights.map_or(1.0 / count as f64, |weights| weights[members.len()]);
            members.push(Member { source, class_stride: all[all.len() - 1].1, axes, weight });
        }
    }
    Ok((members, layouts))
}

/// The job of reading `ensemble`, with nowhere to put results yet.
fn job<'a>(
    ensemble: &Ensemble,
    labels: &'a Option<PyReadonlyArray1<i64>>,
    mask: &'a Option<PyReadonlyArray1<bool>>,
) -> PyResult<Job<'a>> {
    let &Ensemble { ref stacks, encoding: (ref kind, binary), ignore_index, .. } = ensemble;
    require(!stacks.is_empty() && stacks.iter().all(|(array, ..)| array.ndim() >= 2), "stacks")?;
    let shape = &stacks[0].0.shape()[1..];
    require(stacks.iter().all(|(array, ..)| array.shape()[1..] == *shape), "stacks of one shape")?;
    let stored = shape[shape.len() - 1];
    require(if binary { stored == 1 } else { stored >= 1 }, "a class axis")?;
    let (members, axes) = members(ensemble)?;
    let labels = labels.as_ref().map(|labels| labels.as_slice()).transpose()?;
    let mask = mask.as_ref().map(|mask| mask.as_slice()).transpose()?;
    let instances = axes[0].count();
    require(labels.is_none_or(|labels| labels.len() == instances), "a label for each instance")?;
    require(mask.is_none_or(|mask| mask.len() == instances), "a mask of the instances")?;
    Ok(Job {
        members,
        axes,
        classes: if binary { 2 } else { stored },
        in_float32: ensemble.in_float32,
        probs: &**kind == "probs",
        sum_tolerance: ensemble.sum_tolerance,
        binary,
        labels: labels.map(|values| Labels { values, ignored: ignore_index }),
        mask,
        inverse_temperature: 1.0 / ensemble.temperature,
        sinks: [None; _],
        backward: None,
    })
}

/// The output of this name, if the job can have it.
fn output(name: &str, job: &Job) -> PyResult<Output> {
    let output = Output::ALL.iter().find(|output| name == output.name());
    let output = *output.ok_or_else(|| PyValueError::new_err(format!("no output {name}")))?;
    require(job.labels.is_some() || !Outputs::LABELLED.has(output), "labels")?;
    require(!Outputs::OF_PAIR.has(output) || job.members.len() == 2, "a pair")?;
    require(output != Output::Normalisers || job.classes > FEW_CLASSES, "long rows")?;
    Ok(output)
}

/// Fills `results`. Returns the kind and instance of the first fault in the input, if any.
#[pyfunction]
pub fn reduce(
    py: Python,
    ensemble: Ensemble,
    labels: Option<PyReadonlyArray1<i64>>,
    mask: Option<PyReadonlyArray1<bool>>,
    outputs: Vec<PyBackedStr>,
    results: Vec<Array>,
) -> PyResult<Option<(&'static str, usize)>> {
    let _mode = StandardFloatMode::enter();
    let mut job = job(&ensemble, &labels, &mask)?;
    for (name, result) in outputs.iter().zip(&results) {
        let output = output(name, &job)?;
        let each = match output {
            Output::Normalisers => 3 * job.members.len(),
            _ if Outputs::PER_CLASS.has(output) => job.classes,
            _ => 1,
        };
        job.sinks[output as usize] = Some(sink(result, job.instances().checked_mul(each))?);
    }
    let cap = cap()?;
    // SAFETY: the job is made of NumPy's own shapes and strides and was checked above. The arrays
    // are held until this returns, and the caller has shown the results to no one.
    match detached(py, job.size(), |team| unsafe { driver::run(&job, cap, team) })? {
        Err(Stop::BadLabel(instance)) => Ok(Some(("label", instance))),
        Err(Stop::NotProbabilities(instance)) => Ok(Some(("probs", instance))),
        _ => Ok(None),
    }
}

/// Fills the `gradients` of the output `name`: for each member an array of its type, or none. `given` is
/// the upstream gradient and the normalisers.
#[pyfunction]
pub fn differentiate(
    py: Python,
    ensemble: Ensemble,
    labels: Option<PyReadonlyArray1<i64>>,
    mask: Option<PyReadonlyArray1<bool>>,
    name: &str,
    given: (PyReadonlyArray1<f64>, PyReadonlyArray1<f32>),
    gradients: Vec<Option<Array>>,
) -> PyResult<()> {
    let _mode = StandardFloatMode::enter();
    let mut job = job(&ensemble, &labels, &mask)?;
    let (of, upstream, normalisers) =
        (output(name, &job)?, given.0.as_slice()?, given.1.as_slice()?);
    let (instances, count) = (job.instances(), job.members.len());
    require(Outputs::DIFFERENTIABLE.has(of) && !job.probs, "a function that has a gradient")?;
    require(upstream.len() == instances && gradients.len() == count, "gradients of the job")?;
    let saved = job.classes > FEW_CLASSES && normalisers.len() == 3 * count * instances;
    require(saved || normalisers.is_empty(), "the forward pass's normalisers")?;
    let gradient = |(array, member): (&Option<Array>, &Member)| {
        let Some(array) = array else { return Ok(None) };
        let Source { base, kind, .. } = source(array, member.source.kind == Kind::Bf16)?;
        require(is_writable(array, instances.checked_mul(job.width())), "room for a gradient")?;
        require(kind.is_single() || kind == Kind::F64, "a gradient of floats")?;
        Ok(Some(Gradient { base: base.cast_mut(), kind }))
    };
    let gradients = gradients.iter().zip(&job.members).map(gradient).collect::<PyResult<_>>()?;
    let (backward, cap) = (Backward { of, upstream, normalisers, gradients }, cap()?);
    job.backward = Some(&backward);
    // SAFETY: as in `reduce`. Each gradient is memory of its own, which the caller has just made.
    let outcome = detached(py, job.size(), |team| unsafe { driver::run(&job, cap, team) })?;
    require(outcome.is_ok(), "the labels of the forward pass")
}
