//! NumPy arrays as slices, without a copy.

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;

use numpy::{Element, PyArrayDyn, PyArrayMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::{Borrowed, intern};

use crate::storage::{Columns, Rows, Values};

/// The values of a C-ordered, aligned array, which it keeps alive.
///
/// The package passes only arrays that it owns, or queries for the length of one call.
pub struct Array<T> {
    owner: Py<PyArrayDyn<T>>,
    start: *mut T,
    len: usize,
}

// SAFETY: the values are plain numbers, and `owner` may be dropped on any thread.
unsafe impl<T: Send> Send for Array<T> {}
// SAFETY: shared access only reads.
unsafe impl<T: Sync> Sync for Array<T> {}

impl<T: Element> Array<T> {
    fn of(object: &Bound<PyAny>) -> Option<Self> {
        let array = object.cast::<PyArrayDyn<T>>().ok()?;
        let start = if array.is_empty() { std::ptr::dangling_mut() } else { array.data() };
        (array.is_c_contiguous() && start.is_aligned()).then(|| Self {
            owner: array.clone().unbind(),
            start,
            len: array.len(),
        })
    }

    /// Runs `fill` on the values, which must be writable and not otherwise in use.
    pub fn fill<R>(&self, py: Python, fill: impl FnOnce(&mut [T]) -> PyResult<R>) -> PyResult<R> {
        fill(self.owner.bind(py).try_readwrite()?.as_slice_mut()?)
    }
}

impl Array<u32> {
    /// For values that Python may write to meanwhile.
    pub fn atomic(&self) -> &[AtomicU32] {
        // SAFETY: as for `deref`, and `AtomicU32` has the size and alignment of `u32`.
        unsafe { std::slice::from_raw_parts(self.start.cast(), self.len) }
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

impl<T> AsRef<[T]> for Array<T> {
    fn as_ref(&self) -> &[T] {
        self
    }
}

fn values(array: &Bound<PyAny>) -> PyResult<Values> {
    Ok(if let Some(array) = Array::of(array) {
        Values::F64(Arc::new(array))
    } else if let Some(array) = Array::of(array) {
        Values::F32(Arc::new(array))
    } else {
        Values::U8(Arc::new(array.extract::<Array<u8>>()?))
    })
}

fn columns(array: &Bound<PyAny>) -> PyResult<Columns> {
    Ok(match Array::of(array) {
        Some(array) => Columns::I32(Arc::new(array)),
        None => Columns::I64(Arc::new(array.extract::<Array<i64>>()?)),
    })
}

/// From a 2-D array, `PackedBits`, or a CSR matrix in canonical form.
impl FromPyObject<'_, '_> for Rows {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let py = object.py();
        if let Ok(array) = object.cast::<PyUntypedArray>() {
            return Ok(Rows::dense(values(&object)?, array.shape().last().copied().unwrap_or(0))?);
        }
        let (_, dim): (usize, usize) = object.getattr(intern!(py, "shape"))?.extract()?;
        Ok(match object.getattr_opt(intern!(py, "codes"))? {
            Some(codes) => Rows::bits(Arc::new(codes.extract::<Array<u8>>()?), dim),
            None => Rows::sparse(
                &columns(&object.getattr("indptr")?)?,
                columns(&object.getattr("indices")?)?,
                values(&object.getattr("data")?)?,
                dim,
            ),
        }?)
    }
}
