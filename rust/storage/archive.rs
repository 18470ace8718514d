//! Named, typed arrays: the form in which every structure is saved.

use std::collections::BTreeMap;

use super::{Array, Buffer, Element};
use crate::error::{Error, Result};

/// A dot in a name separates a nested archive's name from its arrays' names.
#[derive(Clone, Default)]
pub struct Archive(pub BTreeMap<String, Array>);

impl Archive {
    pub fn put<T: Element>(&mut self, name: &str, values: impl Into<Buffer<T>>) {
        self.0.insert(name.into(), T::wrap(values.into()));
    }

    pub fn put_number<T: Element>(&mut self, name: &str, value: T) {
        self.put(name, vec![value]);
    }

    pub fn put_text(&mut self, name: &str, text: &str) {
        self.put(name, text.as_bytes().to_vec());
    }

    pub fn put_nested(&mut self, prefix: &str, nested: Self) {
        self.0
            .extend(nested.0.into_iter().map(|(name, array)| (format!("{prefix}.{name}"), array)));
    }

    /// The size of all its arrays.
    pub fn bytes(&self) -> usize {
        self.0.values().map(Array::bytes).sum()
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    pub fn get<T: Element>(&self, name: &str) -> Result<Buffer<T>> {
        let buffer = self.0.get(name).and_then(T::unwrap).cloned();
        buffer.ok_or_else(|| Error::Damaged(format!("it has no array '{name}' of the right type")))
    }

    /// An array that must have `len` values.
    pub fn sized<T: Element>(&self, name: &str, len: usize) -> Result<Buffer<T>> {
        let buffer = self.get(name)?;
        if buffer.len() != len {
            let found = buffer.len();
            return Err(Error::Damaged(format!("'{name}' has {found} values, not {len}")));
        }
        Ok(buffer)
    }

    pub fn number<T: Element>(&self, name: &str) -> Result<T> {
        Ok(self.sized(name, 1)?[0])
    }

    pub fn text(&self, name: &str) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.get::<u8>(name)?).into_owned())
    }

    /// What [`Archive::put_nested`] put under this prefix, if anything.
    pub fn nested(&self, prefix: &str) -> Option<Self> {
        let prefix = format!("{prefix}.");
        let inside = self.0.range(prefix.clone()..).map_while(|(name, array)| {
            Some((name.strip_prefix(&prefix)?.to_owned(), array.clone()))
        });
        Some(Self(inside.collect())).filter(|nested| !nested.0.is_empty())
    }
}
