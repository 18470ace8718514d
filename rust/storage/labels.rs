//! A label for each row: its key, or its group. The core only asks whether labels are equal.

use std::hash::BuildHasher;

use hashbrown::{DefaultHashBuilder, HashTable};

use super::{Archive, Buffer, Run};
use crate::buckets::Buckets;
use crate::error::{Error, Result, intact};
use crate::memory;
use crate::pool::{Job, blocks};

/// Among labels of bytes, an integer is this tag and then its eight bytes, the lowest first.
const INTEGER: u8 = b'i';

#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub enum Label<'a> {
    Integer(i64),
    /// Anything else, as the caller encodes it. The first byte is a tag other than `INTEGER`.
    Bytes(&'a [u8]),
}

#[derive(Clone)]
pub struct Labels {
    /// The integers or, if there are `bytes`, where each label ends in those.
    words: Buffer<i64>,
    bytes: Option<Buffer<u8>>,
}

impl Labels {
    pub fn integers(words: Buffer<i64>) -> Self {
        Self { words, bytes: None }
    }

    /// The labels of some runs of rows.
    pub fn gather(runs: &[Run<Self>]) -> Result<Self> {
        let mut builder = LabelsBuilder::default();
        memory::reserve(&mut builder.words, runs.iter().map(|(_, places)| places.len()).sum())?;
        for (labels, places) in runs {
            places.clone().try_for_each(|place| builder.push(labels.get(place as u32)))?;
        }
        Ok(builder.finish())
    }

    pub fn len(&self) -> usize {
        self.words.len()
    }

    pub fn is_empty(&self) -> bool {
        self.words.is_empty()
    }

    pub fn are_integers(&self) -> bool {
        self.bytes.is_none()
    }

    #[inline]
    pub fn get(&self, place: u32) -> Label<'_> {
        let word = self.words[place as usize];
        let Some(bytes) = &self.bytes else { return Label::Integer(word) };
        let start = place.checked_sub(1).map_or(0, |before| self.words[before as usize]);
        let bytes = &bytes[start as usize..word as usize];
        match bytes.split_last_chunk() {
            Some(([INTEGER], &integer)) => Label::Integer(i64::from_le_bytes(integer)),
            _ => Label::Bytes(bytes),
        }
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = Label<'_>> {
        (0..self.len() as u32).map(|place| self.get(place))
    }

    pub fn save(&self) -> Archive {
        let mut archive = Archive::default();
        match &self.bytes {
            None => archive.put("integers", self.words.clone()),
            Some(bytes) => {
                archive.put("ends", self.words.clone());
                archive.put("bytes", bytes.clone());
            }
        }
        archive
    }

    /// The labels of `len` rows.
    pub fn load(archive: &Archive, len: usize) -> Result<Self> {
        if archive.has("integers") {
            return Ok(Self::integers(archive.sized("integers", len)?));
        }
        let (ends, bytes) = (archive.sized::<i64>("ends", len)?, archive.get::<u8>("bytes")?);
        let inside = ends.iter().all(|&end| (0..=bytes.len() as i64).contains(&end));
        intact!(inside && ends.is_sorted(), "its keys or groups overlap");
        Ok(Self { words: ends, bytes: Some(bytes) })
    }
}

/// Keeps plain integers for as long as every label is one.
#[derive(Default)]
pub struct LabelsBuilder {
    words: Vec<i64>,
    bytes: Vec<u8>,
}

impl LabelsBuilder {
    pub fn push(&mut self, label: Label) -> Result {
        memory::reserve(&mut self.words, 1)?;
        match label {
            Label::Integer(integer) if self.bytes.is_empty() => self.words.push(integer),
            Label::Integer(integer) => {
                let end = self.append_integer(integer)?;
                self.words.push(end);
            }
            Label::Bytes(bytes) => {
                if self.bytes.is_empty() {
                    for place in 0..self.words.len() {
                        self.words[place] = self.append_integer(self.words[place])?;
                    }
                }
                let end = self.append(bytes)?;
                self.words.push(end);
            }
        }
        Ok(())
    }

    fn append_integer(&mut self, integer: i64) -> Result<i64> {
        self.append(&[INTEGER])?;
        self.append(&integer.to_le_bytes())
    }

    /// Returns where the bytes end.
    fn append(&mut self, bytes: &[u8]) -> Result<i64> {
        memory::reserve(&mut self.bytes, bytes.len())?;
        self.bytes.extend_from_slice(bytes);
        Ok(self.bytes.len() as i64)
    }

    pub fn finish(mut self) -> Labels {
        self.words.shrink_to_fit();
        self.bytes.shrink_to_fit();
        let bytes = (!self.bytes.is_empty()).then(|| self.bytes.into());
        Labels { words: self.words.into(), bytes }
    }
}

/// Finds the rows that have a label. Distinct labels are numbered in the order of their first rows.
pub struct Lookup {
    labels: Labels,
    hasher: DefaultHashBuilder,
    /// The first row of each label.
    firsts: HashTable<u32>,
    /// Per row, its label's number.
    pub numbers: Vec<u32>,
    /// Per number, its rows.
    pub places: Buckets,
}

impl Lookup {
    pub fn new(job: &Job, labels: &Labels) -> Result<Self> {
        let (hasher, mut firsts) = (DefaultHashBuilder::default(), HashTable::new());
        let hash = |&place: &u32| hasher.hash_one(labels.get(place));
        let mut numbers: Vec<u32> = memory::zeroed(labels.len())?;
        for run in blocks(0..labels.len(), 1 << 16) {
            job.check()?;
            firsts.try_reserve(run.len(), hash).map_err(|_| Error::Memory(8 * labels.len()))?;
            for place in run.map(|place| place as u32) {
                let (label, next) = (labels.get(place), firsts.len() as u32);
                let same = |&other: &u32| labels.get(other) == label;
                let first = *firsts.entry(hash(&place), same, hash).or_insert(place).get();
                numbers[place as usize] =
                    if first == place { next } else { numbers[first as usize] };
            }
        }
        firsts.shrink_to_fit(hash);
        let places = Buckets::new(firsts.len(), numbers.iter().copied().zip(0..))?;
        Ok(Self { labels: labels.clone(), hasher, firsts, numbers, places })
    }

    pub fn number_of(&self, label: Label) -> Option<u32> {
        let same = |&first: &u32| self.labels.get(first) == label;
        let first = self.firsts.find(self.hasher.hash_one(label), same)?;
        Some(self.numbers[*first as usize])
    }

    /// The rows with this label, ascending.
    pub fn places_of(&self, label: Label) -> &[u32] {
        self.number_of(label).map_or(&[], |number| self.places.get(number))
    }
}
