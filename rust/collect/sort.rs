//! Sorting neighbours. A comparison sort would take about half of a search with long answers.

use super::Neighbor;

/// The longest list that is sorted by counting what precedes each row.
const SHORT: usize = 16;
/// The lengths that are dealt into buckets. A longer list is halved first, to stay in the cache.
const LEAST_DEALT: usize = 48;
const MOST_DEALT: usize = 1 << 15;
/// More buckets leave fewer rows out of order, and take longer to add up.
const BUCKETS_PER_ROW: usize = 2;
/// A bucket with more rows than this is not left to the insertion sort.
const CROWDED: usize = 16;

/// Puts neighbours in their one order.
#[inline]
pub fn sort(neighbors: &mut [Neighbor]) {
    match neighbors.len() {
        4..=SHORT if by_counting(neighbors) => {}
        ..LEAST_DEALT => neighbors.sort_unstable_by(Neighbor::order),
        LEAST_DEALT..=MOST_DEALT => by_buckets(neighbors),
        len => {
            let (nearer, _, further) = neighbors.select_nth_unstable_by(len / 2, Neighbor::order);
            [nearer, further].into_iter().for_each(sort);
        }
    }
}

/// Counts what precedes each row, which has no branch to mispredict. If rows tie, it changes
/// nothing and returns false.
#[inline]
fn by_counting(neighbors: &mut [Neighbor]) -> bool {
    let (mut distances, mut sorted) = ([f64::INFINITY; SHORT], [Neighbor::default(); SHORT]);
    for (distance, neighbor) in distances.iter_mut().zip(&*neighbors) {
        *distance = neighbor.distance;
    }
    let mut taken = 0u32;
    for neighbor in &*neighbors {
        let rank = distances.iter().filter(|&&other| other < neighbor.distance).count() % SHORT;
        (sorted[rank], taken) = (*neighbor, taken | 1 << rank);
    }
    // Tied rows share a rank, which leaves a gap.
    let is_whole = taken.count_ones() as usize == neighbors.len();
    if is_whole {
        neighbors.copy_from_slice(&sorted[..neighbors.len()]);
    }
    is_whole
}

/// Deals the rows into buckets for equal ranges of distance. Few share one, so an insertion sort
/// has little left to do.
fn by_buckets(neighbors: &mut [Neighbor]) {
    let (mut low, mut high) = (f64::INFINITY, f64::NEG_INFINITY);
    for &Neighbor { distance, .. } in &*neighbors {
        low = if distance < low { distance } else { low };
        high = if distance > high { distance } else { high };
    }
    let last = BUCKETS_PER_ROW * neighbors.len();
    let scale = last as f64 / (high - low);
    // An infinite or empty range gives NaN, and so bucket 0. No row precedes a nearer one.
    let bucket =
        |neighbor: &Neighbor| (((neighbor.distance - low) * scale) as u32).min(last as u32);
    let given: Vec<_> = neighbors.iter().map(|neighbor| (*neighbor, bucket(neighbor))).collect();

    // Each bucket's size, and then the place of its next row.
    let (mut places, mut crowded, mut start) = (vec![0u32; last + 1], Vec::new(), 0);
    given.iter().for_each(|&(_, bucket)| places[bucket as usize] += 1);
    for place in &mut places {
        let size = std::mem::replace(place, start as u32) as usize;
        if size > CROWDED {
            crowded.push(start..start + size);
        }
        start += size;
    }
    for (neighbor, bucket) in given {
        neighbors[places[bucket as usize] as usize] = neighbor;
        places[bucket as usize] += 1;
    }
    crowded.into_iter().for_each(|rows| neighbors[rows].sort_unstable_by(Neighbor::order));

    for next in 1..neighbors.len() {
        let (neighbor, mut at) = (neighbors[next], next);
        while at > 0 && neighbor.rank() < neighbors[at - 1].rank() {
            neighbors[at] = neighbors[at - 1];
            at -= 1;
        }
        neighbors[at] = neighbor;
    }
}
