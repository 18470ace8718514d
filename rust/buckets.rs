//! Numbers in groups, one group after another, as a counting sort leaves them.

use crate::error::Result;
use crate::memory;

pub struct Buckets {
    /// Group `i` is `members[starts[i]..starts[i + 1]]`.
    starts: Vec<u32>,
    members: Vec<u32>,
}

impl Buckets {
    /// From pairs of a group, below `len`, and a member. Members keep their order.
    pub fn new(len: usize, pairs: impl Iterator<Item = (u32, u32)> + Clone) -> Result<Self> {
        // Counts go two entries up. Their running sums then put each group's start one entry up,
        // where filling moves it on to the group's end, which is the next group's start.
        let mut starts: Vec<u32> = memory::zeroed(len + 2)?;
        pairs.clone().for_each(|(group, _)| starts[group as usize + 2] += 1);
        (1..starts.len()).for_each(|at| starts[at] += starts[at - 1]);
        let mut members = memory::zeroed(starts[len + 1] as usize)?;
        pairs.for_each(|(group, member)| {
            members[starts[group as usize + 1] as usize] = member;
            starts[group as usize + 1] += 1;
        });
        starts.pop();
        Ok(Self { starts, members })
    }

    #[inline(always)]
    pub fn get(&self, group: u32) -> &[u32] {
        let group = group as usize;
        &self.members[self.starts[group] as usize..self.starts[group + 1] as usize]
    }

    pub fn members(&self) -> &[u32] {
        &self.members
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &[u32]> + Clone {
        (0..self.starts.len() as u32 - 1).map(|group| self.get(group))
    }
}
