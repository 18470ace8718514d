//! Lloyd's algorithm, on a sample of the rows that is held as bytes.

use super::centres::Centres;
use super::rounding::BytePoints;
use crate::algorithm::Method;
use crate::algorithm::approximate::partition_count;
use crate::algorithm::approximate::ranking::Ranking;
use crate::buckets::Buckets;
use crate::collect::Store;
use crate::error::Result;
use crate::filter::Rotation;
use crate::memory::{self, Aligned};
use crate::metric::Norm;
use crate::pool::{Job, blocks};
use crate::simd::*;

/// Partitions per square root of the rows. More are scanned sooner, and take longer to rank.
const PARTITIONS_PER_ROOT: f64 = 4.0;
/// Rows per partition in each round. Early rounds move far, and need few.
const ROUNDS: [usize; 5] = [8, 14, 24, 40, 64];
/// Rows in one task: whole tiles on every CPU.
const RUN: usize = 240;
/// Rows whose scores are held at once, likewise.
pub const SCORED_TOGETHER: usize = 30;

/// Centres for the `shuffled` rows. Under `"lsh"` they stay where they start, on random rows.
pub fn centres(
    job: &Job,
    store: &Store,
    rotation: &Rotation,
    shuffled: &[u32],
    method: Method,
) -> Result<Centres> {
    let (level, dim) = (store.level(), rotation.dim);
    let count = partition_count(shuffled.len(), PARTITIONS_PER_ROOT);
    let rounds = if method == Method::Lsh { &[][..] } else { &ROUNDS };
    let sample = &shuffled[..shuffled.len().min(rounds.last().unwrap_or(&0) * count)];
    let runs = job.map(sample.chunks(RUN), |rows| {
        let (mut rotated, mut points) = (Aligned::zeroed(rows.len() * dim)?, BytePoints::default());
        points.clear(rows.len(), dim)?;
        dispatch!(level, simd => {
            rotation.apply_to_rows(simd, store, rows, &mut rotated)?;
            for point in rotated.chunks_exact(dim) {
                points.push(simd, point);
            }
            Ok(points)
        })
    })?;
    // The seeds come from the other end than the first rounds' rows, or each would stay in place.
    let (seeds, mut means) = (&shuffled[shuffled.len() - count..], memory::zeroed(count * dim)?);
    dispatch!(level, simd => rotation.apply_to_rows(simd, store, seeds, &mut means))?;
    for per_partition in rounds {
        let centres = Centres::new(level, dim, &means)?;
        let some = &runs[..runs.len().min((per_partition * count).div_ceil(RUN))];
        let homes = job.map(some.iter(), |points| nearest(level, &centres, points))?.concat();
        let members = Buckets::new(centres.len(), homes.iter().copied().zip(0..))?;
        let members: Vec<_> = members.iter().filter(|members| !members.is_empty()).collect();
        means.truncate(members.len() * dim);
        job.for_each(members.into_iter().zip(means.chunks_exact_mut(dim)), |(members, mean)| {
            mean.fill(0.0);
            dispatch!(level, _simd => for &member in members {
                let (points, at) = (&runs[member as usize / RUN], member as usize % RUN);
                let weight = points.rounded[at].scale / members.len() as f32;
                for (mean, &byte) in mean.iter_mut().zip(bytemuck::cast_slice::<_, i8>(points.code(at))) {
                    *mean += f32::from(byte) * weight;
                }
            });
            Ok(())
        })?;
    }
    Centres::new(level, dim, &means)
}

/// For each point, the number of its nearest centre.
fn nearest(level: Level, centres: &Centres, points: &BytePoints) -> Result<Vec<u32>> {
    let (mut homes, mut ranking) = (Vec::with_capacity(points.len()), Ranking::default());
    let mut scores = Aligned::zeroed(SCORED_TOGETHER * centres.stride())?;
    for some in blocks(0..points.len(), SCORED_TOGETHER) {
        centres.score(Norm::L2, points, some.clone(), &mut scores);
        dispatch!(level, simd => for scores in scores.chunks_exact(centres.stride()).take(some.len()) {
            ranking.reset(simd, centres.len(), #[inline(always)] |first| load(simd, &scores[first..]));
            homes.push(ranking.pop(simd) as u32);
        });
    }
    Ok(homes)
}
