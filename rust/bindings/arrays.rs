//! NumPy arrays as buffers and back, without a copy.
//!
//! The core only ever reads an array that came from Python. It writes to arrays that it has just
//! made, before anything else can see them.

use std::ops::Deref;

use numpy::ndarray::ArrayView1;
use numpy::{
    Element, PyArray1, PyArrayDescrMethods, PyArrayDyn, PyArrayMethods, PyUntypedArray,
    PyUntypedArrayMethods,
};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use pyo3::{Borrowed, intern};

use crate::storage::{self, Archive, Buffer, Columns, Layout, Originals, Rows, Values};

/// The values of a C-ordered, aligned array, which it keeps alive.
///
/// The package passes only arrays that it owns, or queries and masks for the length of one call.
pub struct Array<T> {
    _owner: Py<PyArrayDyn<T>>,
    start: *const T,
    len: usize,
}

// SAFETY: the values are plain numbers, and `_owner` may be dropped on any thread.
unsafe impl<T: Send> Send for Array<T> {}
// SAFETY: there is only shared access, which reads.
unsafe impl<T: Sync> Sync for Array<T> {}

impl<T: Element> Array<T> {
    pub fn of(object: &Bound<PyAny>) -> Option<Self> {
        let array = object.cast::<PyArrayDyn<T>>().ok()?;
        let start = if array.is_empty() { std::ptr::dangling() } else { array.data().cast_const() };
        (array.is_c_contiguous() && start.is_aligned()).then(|| Self {
            _owner: array.clone().unbind(),
            start,
            len: array.len(),
        })
    }
}

impl<T: Element> FromPyObject<'_, '_> for Array<T> {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        Self::of(&object).ok_or_else(|| {
            PyTypeError::new_err(format!(
                "expected a C-ordered array of {}",
                std::any::type_name::<T>()
            ))
        })
    }
}

impl<T> Deref for Array<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: `of` checked the layout, and NumPy does not resize an array that is referred to.
        unsafe { std::slice::from_raw_parts(self.start, self.len) }
    }
}

/// Makes an array of zeros, has `fill` write to it, and only then lets it be seen.
pub fn filled<'py, T: Element, R>(
    py: Python<'py>,
    shape: &[usize],
    fill: impl FnOnce(&mut [T]) -> PyResult<R>,
) -> PyResult<(Bound<'py, PyArrayDyn<T>>, R)> {
    let bytes = shape.iter().fold(size_of::<T>(), |bytes, &len| bytes.saturating_mul(len));
    crate::memory::ensure_room(bytes)?;
    let array = if bytes < 1 << 16 {
        PyArrayDyn::zeros(py, shape, false)
    } else {
        // The quicker call above would panic where this raises `MemoryError`.
        py.import("numpy")?.call_method1("empty", (shape, T::get_dtype(py)))?.cast_into()?
    };
    // SAFETY: nothing else refers to the new array yet.
    let result = fill(if bytes == 0 { &mut [] } else { unsafe { array.as_slice_mut() }? })?;
    Ok((array, result))
}

/// Keeps a buffer alive for the NumPy array that borrows it.
#[pyclass(frozen)]
struct Owner(#[expect(dead_code, reason = "it is only held")] storage::Array);

/// A read-only array of a buffer's values.
fn to_numpy<'py>(py: Python<'py>, array: storage::Array) -> PyResult<Bound<'py, PyAny>> {
    fn borrowed<'py, T: Element>(
        values: &[T],
        owner: Bound<'py, PyAny>,
    ) -> PyResult<Bound<'py, PyAny>> {
        // SAFETY: `owner` holds the values, which never move or change, and the array is read-only.
        let array = unsafe { PyArray1::borrow_from_array(&ArrayView1::from(values), owner) };
        array.call_method1("setflags", (false,))?;
        Ok(array.into_any())
    }
    let halves = |bits: &[u16], owner, module: &str, name: &str| {
        borrowed(bits, owner)?.call_method1("view", (py.import(module)?.getattr(name)?,))
    };
    let owner = Bound::new(py, Owner(array.clone()))?.into_any();
    match &array {
        storage::Array::U8(values) => borrowed(values, owner),
        storage::Array::I8(values) => borrowed(values, owner),
        storage::Array::F16(values) => {
            halves(bytemuck::cast_slice(values), owner, "numpy", "float16")
        }
        storage::Array::Bf16(values) => {
            halves(bytemuck::cast_slice(values), owner, "ml_dtypes", "bfloat16")
        }
        storage::Array::U32(values) => borrowed(values, owner),
        storage::Array::I32(values) => borrowed(values, owner),
        storage::Array::I64(values) => borrowed(values, owner),
        storage::Array::F32(values) => borrowed(values, owner),
        storage::Array::F64(values) => borrowed(values, owner),
    }
}

/// The first of some enum's variants whose type an array has.
macro_rules! typed {
    ($array:expr, $($variant:path),+) => {
        None$(.or_else(|| Array::of($array).map(|values| $variant(Buffer::new(values)))))+
    };
}

fn unexpected() -> PyErr {
    PyTypeError::new_err("expected an aligned, C-ordered array of a type that the core reads")
}

fn values(array: &Bound<PyAny>) -> Option<Values> {
    // NumPy is slow to say that an array is not of a type, so only the likely one is tried.
    match array.cast::<PyUntypedArray>().ok()?.dtype().char() {
        b'f' => typed!(array, Values::F32),
        b'd' => typed!(array, Values::F64),
        _ => typed!(array, Values::U8, Values::I8).or_else(|| halves(array)),
    }
}

/// An array of float16, or of ml_dtypes' bfloat16.
fn halves(array: &Bound<PyAny>) -> Option<Values> {
    let (py, dtype) = (array.py(), array.cast::<PyUntypedArray>().ok()?.dtype());
    let is_half = dtype.itemsize() == 2 && dtype.is_native_byteorder() != Some(false);
    let is_ieee = dtype.kind() == b'f' && dtype.char() == b'e';
    let is_bfloat16 = || dtype.typeobj().name().is_ok_and(|name| name == "bfloat16");
    (is_half && (is_ieee || is_bfloat16())).then_some(())?;
    let bits = array.call_method1(intern!(py, "view"), (u16::get_dtype(py),)).ok()?;
    let bits = Buffer::new(Array::<u16>::of(&bits)?);
    Some(if is_ieee { Values::F16(bits.cast()) } else { Values::Bf16(bits.cast()) })
}

fn columns(array: &Bound<PyAny>) -> PyResult<Columns> {
    typed!(array, Columns::I32, Columns::I64).ok_or_else(unexpected)
}

/// The rows of an array, if the core can read it as it is.
pub fn dense_rows(array: &Bound<PyUntypedArray>) -> Option<Rows> {
    Rows::dense(values(array)?, *array.shape().last()?).ok()
}

/// From a 2-D array, `PackedBits`, `Sequences`, a CSR matrix in canonical form, or
/// `BoundedPoints`.
impl FromPyObject<'_, '_> for Rows {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let py = object.py();
        if let Ok(array) = object.cast::<PyUntypedArray>() {
            return dense_rows(&array).ok_or_else(unexpected);
        }
        if let Some(rows) = object.getattr_opt(intern!(py, "originals"))? {
            let (rows, unbounded) = (rows.extract()?, object.getattr("unbounded")?.extract()?);
            let points: Rows = object.getattr("points")?.extract()?;
            return Ok(points.bounding(Originals { rows, unbounded })?);
        }
        let (_, dim): (usize, usize) = object.getattr(intern!(py, "shape"))?.extract()?;
        if let Some(offsets) = object.getattr_opt(intern!(py, "offsets"))? {
            let values = values(&object.getattr("data")?).ok_or_else(unexpected)?;
            return Ok(Rows::sequences(
                Buffer::new(offsets.extract::<Array<i64>>()?),
                values,
                dim,
            )?);
        }
        Ok(match object.getattr_opt(intern!(py, "codes"))? {
            Some(codes) => Rows::bits(Buffer::new(codes.extract::<Array<u8>>()?), dim),
            None => Rows::sparse(
                columns(&object.getattr("indptr")?)?,
                columns(&object.getattr("indices")?)?,
                values(&object.getattr("data")?).ok_or_else(unexpected)?,
                dim,
            ),
        }?)
    }
}

/// As the name of their layout, their shape, and flat read-only arrays: the values, for sparse
/// rows their columns, and for those and sequences their starts.
impl<'py> IntoPyObject<'py> for Rows {
    type Target = PyAny;
    type Output = Bound<'py, PyAny>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        use storage::Element as _;
        let (values, layout) = self.parts();
        let mut arrays = vec![values.array()];
        let layout = match layout.clone() {
            Layout::Dense => "dense",
            Layout::Bits => "bits",
            Layout::Sparse { starts, columns } => {
                arrays.push(match columns {
                    Columns::I32(columns) => i32::wrap(columns),
                    Columns::I64(columns) => i64::wrap(columns),
                });
                arrays.push(i64::wrap(starts));
                "sparse"
            }
            Layout::Sequences { starts } => {
                arrays.push(i64::wrap(starts));
                "sequences"
            }
        };
        let arrays =
            arrays.into_iter().map(|array| to_numpy(py, array)).collect::<PyResult<Vec<_>>>()?;
        Ok((layout, (self.len(), self.dim()), arrays).into_pyobject(py)?.into_any())
    }
}

/// From a dict of arrays. One of a type that the core never saves is left out.
impl FromPyObject<'_, '_> for Archive {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        use storage::Array::*;
        let mut archive = Archive::default();
        for (name, array) in object.cast::<PyDict>()?.iter() {
            let name: String = name.extract()?;
            archive
                .0
                .extend(typed!(&array, U8, U32, I32, I64, F32, F64).map(|array| (name, array)));
        }
        Ok(archive)
    }
}

impl<'py> IntoPyObject<'py> for Archive {
    type Target = PyDict;
    type Output = Bound<'py, PyDict>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        let arrays = PyDict::new(py);
        self.0
            .into_iter()
            .try_for_each(|(name, array)| arrays.set_item(name, to_numpy(py, array)?))?;
        Ok(arrays)
    }
}
