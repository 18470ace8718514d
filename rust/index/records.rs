//! Rows with everything that belongs to them.

use crate::error::{Result, ensure};
use crate::pool::Job;
use crate::storage::{Archive, Ids, Labels, Rows, Run};

/// In order of id.
#[derive(Clone)]
pub struct Records {
    pub rows: Rows,
    /// The rows after the metric's transform, if it has one.
    pub transformed: Option<Rows>,
    pub ids: Ids,
    pub keys: Option<Labels>,
    pub groups: Option<Labels>,
}

impl Records {
    /// What the metric's routine compares.
    pub fn points(&self) -> &Rows {
        self.transformed.as_ref().unwrap_or(&self.rows)
    }

    /// The size of the rows and of their transforms.
    pub fn size_in_bytes(&self) -> usize {
        self.rows.size_in_bytes() + self.transformed.as_ref().map_or(0, Rows::size_in_bytes)
    }

    /// Fails unless every column has an entry for each row, and the rows are like `other`'s.
    pub fn check(&self, other: Option<&Self>) -> Result {
        let (len, labels) = (self.rows.len(), [&self.keys, &self.groups]);
        let fits = self.points().len() == len
            && labels.into_iter().flatten().all(|labels| labels.len() == len);
        ensure!(fits && len > 0, "expected some rows, each with a point, a key and a group");
        let columns = |records: &Self| (records.keys.is_some(), records.groups.is_some());
        let is_like = |other: &Self| {
            self.rows.is_like(&other.rows)
                && self.points().is_like(other.points())
                && columns(self) == columns(other)
        };
        ensure!(other.is_none_or(is_like), "expected rows like the stored ones");
        Ok(())
    }

    /// A copy of some runs of rows, at least one, which must be in order of id.
    pub fn gather(job: &Job, runs: &[Run<Self>]) -> Result<Self> {
        /// The same runs of one column, if the records have it.
        fn column<'a, T>(
            runs: &[Run<'a, Records>],
            of: fn(&Records) -> Option<&T>,
        ) -> Option<Vec<Run<'a, T>>> {
            runs.iter().map(|(records, run)| Some((of(records)?, run.clone()))).collect()
        }
        let rows = |of| {
            column(runs, of).map(|runs: Vec<Run<Rows>>| runs[0].0.gather(job, &runs)).transpose()
        };
        let labels = |of| column(runs, of).map(|runs| Labels::gather(&runs)).transpose();
        Ok(Self {
            rows: rows(|records| Some(&records.rows))?.expect("all records have rows"),
            transformed: rows(|records| records.transformed.as_ref())?,
            ids: Ids::gather(&column(runs, |records| Some(&records.ids)).unwrap_or_default())?,
            keys: labels(|records| records.keys.as_ref())?,
            groups: labels(|records| records.groups.as_ref())?,
        })
    }

    /// Everything but the rows and their transforms, which the caller saves in their own shapes.
    pub fn save(&self) -> Archive {
        let mut archive = Archive::default();
        self.ids.save(&mut archive);
        for (name, labels) in [("keys", &self.keys), ("groups", &self.groups)] {
            labels.iter().for_each(|labels| archive.put_nested(name, labels.save()));
        }
        archive
    }

    pub fn load(rows: Rows, transformed: Option<Rows>, archive: &Archive) -> Result<Self> {
        let len = rows.len();
        ensure!(len > 0, "a segment has no rows");
        let labels = |name| archive.nested(name).map(|saved| Labels::load(&saved, len)).transpose();
        let (ids, keys, groups) = (Ids::load(archive, len)?, labels("keys")?, labels("groups")?);
        Ok(Self { rows, transformed, ids, keys, groups })
    }
}
