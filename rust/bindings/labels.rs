//! Keys and groups: Python's strings, numbers and UUIDs as the core's labels, and back.
//!
//! Equal values get equal labels, so 2.0 is the integer 2. docs/files.md specifies the tags.

use numpy::{IntoPyArray, PyArrayMethods, PyUntypedArrayMethods};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBytes, PyFloat, PyInt, PyString, PyType};

use super::arrays::{Array, filled};
use crate::index;
use crate::memory;
use crate::storage::{Label, Labels, LabelsBuilder};

const TEXT: u8 = b's';
const UUID: u8 = b'u';
const FLOAT: u8 = b'f';
/// An integer beyond 64 bits, in decimal digits.
const HUGE: u8 = b'h';

fn uuid_class(py: Python<'_>) -> PyResult<&Bound<'_, PyType>> {
    static CLASS: PyOnceLock<Py<PyType>> = PyOnceLock::new();
    CLASS.import(py, "uuid", "UUID")
}

/// A value's label, which may lie in `bytes`, or `None` if it can have none.
fn encode<'a>(value: &Bound<PyAny>, bytes: &'a mut Vec<u8>) -> PyResult<Option<Label<'a>>> {
    let py = value.py();
    let mut tagged = |tag: u8, rest: &[u8]| {
        bytes.clear();
        bytes.push(tag);
        bytes.extend_from_slice(rest);
    };
    if let Ok(text) = value.cast::<PyString>() {
        match text.to_str() {
            Ok(text) => tagged(TEXT, text.as_bytes()),
            Err(_) => {
                tagged(TEXT, text.call_method1("encode", ("utf-8", "surrogatepass"))?.extract()?)
            }
        }
    } else if value.is_instance_of::<PyInt>() {
        match value.extract() {
            Ok(integer) => return Ok(Some(Label::Integer(integer))),
            Err(_) => tagged(
                HUGE,
                py.get_type::<PyInt>()
                    .call_method1("__repr__", (value,))?
                    .extract::<&str>()?
                    .as_bytes(),
            ),
        }
    } else if let Ok(float) = value.cast::<PyFloat>() {
        match float.value() {
            float if float.is_nan() => return Ok(None),
            float if float.fract() == 0.0 => return encode(&value.call_method0("__int__")?, bytes),
            float => tagged(FLOAT, &float.to_le_bytes()),
        }
    } else if value.is_instance(uuid_class(py)?)? {
        tagged(UUID, value.getattr("bytes")?.extract()?);
    } else {
        // NumPy's numbers, but not its dates, which would turn into integers.
        let kind =
            value.getattr_opt("dtype")?.map(|dtype| dtype.getattr("kind")?.extract::<char>());
        let is_number = matches!(kind, Some(Ok('b' | 'i' | 'u' | 'f'))) && value.len().is_err();
        let plain = if is_number { value.call_method0("item")? } else { return Ok(None) };
        return if plain.get_type().is(value.get_type()) {
            Ok(None)
        } else {
            encode(&plain, bytes)
        };
    }
    Ok(Some(Label::Bytes(bytes)))
}

fn decode<'py>(py: Python<'py>, label: Label) -> PyResult<Bound<'py, PyAny>> {
    let damaged = || PyValueError::new_err("the saved index is damaged: a key cannot be read");
    match label {
        Label::Integer(integer) => Ok(PyInt::new(py, integer).into_any()),
        Label::Bytes([TEXT, text @ ..]) => match std::str::from_utf8(text) {
            Ok(text) => Ok(PyString::new(py, text).into_any()),
            Err(_) => PyBytes::new(py, text).call_method1("decode", ("utf-8", "surrogatepass")),
        },
        Label::Bytes([UUID, bytes @ ..]) => {
            uuid_class(py)?.call1((py.None(), PyBytes::new(py, bytes)))
        }
        Label::Bytes([HUGE, digits @ ..]) => {
            py.get_type::<PyInt>().call1((PyBytes::new(py, digits),))
        }
        Label::Bytes([FLOAT, bytes @ ..]) => {
            let float = f64::from_le_bytes(bytes.try_into().map_err(|_| damaged())?);
            Ok(PyFloat::new(py, float).into_any())
        }
        Label::Bytes(_) => Err(damaged()),
    }
}

fn refused(which: &str, what: &str, value: &Bound<PyAny>) -> PyErr {
    let value = value.repr().map_or(String::new(), |text| text.to_string());
    PyTypeError::new_err(format!("{which} is {value}; {what}s must be strings, numbers or UUIDs"))
}

/// The label of a lone group.
pub fn label<'a>(value: &Bound<PyAny>, bytes: &'a mut Vec<u8>) -> PyResult<Label<'a>> {
    encode(value, bytes)?.ok_or_else(|| refused("the group", "group", value))
}

/// A copy of the labels in a list, or in an array of `int64`. Messages call each a `what`.
pub fn labels(values: &Bound<PyAny>, what: &str) -> PyResult<Labels> {
    if let Some(integers) = Array::<i64>::of(values) {
        return Ok(Labels::integers(memory::collect(integers.iter().copied())?.into()));
    }
    let (mut builder, mut bytes) = (LabelsBuilder::default(), Vec::new());
    for (row, value) in values.try_iter()?.enumerate() {
        let value = value?;
        let which = || refused(&format!("the {what} of row {row}"), what, &value);
        builder.push(encode(&value, &mut bytes)?.ok_or_else(which)?)?;
        if row % (1 << 16) == 0 {
            values.py().check_signals()?;
        }
    }
    Ok(builder.finish())
}

/// Labels as a file holds them.
#[pyfunction]
pub fn saved_labels(values: &Bound<PyAny>) -> PyResult<crate::storage::Archive> {
    Ok(labels(values, "key")?.save())
}

/// The keys of one state of an index.
#[pyclass(frozen, module = "knnkit._knnkit")]
pub struct Catalog {
    pub catalog: Option<index::Catalog>,
    /// The number of ids ever issued.
    #[pyo3(get)]
    pub issued: u64,
}

#[pymethods]
impl Catalog {
    /// The keys of some ids, if there are keys: as `int64` if all are integers, or else as objects.
    /// A row that is no longer stored gets 0 or `None`.
    fn keys<'py>(&self, ids: &Bound<'py, PyAny>) -> PyResult<Option<Bound<'py, PyAny>>> {
        let Some(catalog) = &self.catalog else { return Ok(None) };
        let (py, shape) = (ids.py(), ids.cast::<numpy::PyUntypedArray>()?.shape());
        let ids: Array<i64> = ids.extract()?;
        let found = ids.iter().map(|&id| catalog.get(id as u64));
        if catalog.are_integers() {
            let (keys, ()) = filled(py, shape, |keys| {
                for (key, label) in keys.iter_mut().zip(found) {
                    *key = if let Some(Label::Integer(integer)) = label { integer } else { 0 };
                }
                Ok(())
            })?;
            return Ok(Some(keys.into_any()));
        }
        let object = |label: Option<Label>| {
            label.map_or(Ok(py.None()), |label| Ok(decode(py, label)?.unbind()))
        };
        let keys = found.map(object).collect::<PyResult<Vec<_>>>()?;
        Ok(Some(keys.into_pyarray(py).reshape(shape)?.into_any()))
    }
}
