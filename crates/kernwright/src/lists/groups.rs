//! Sorts matrices of different sizes into few batches.
//!
//! On a GPU a small batch takes as long as a far larger one, so smaller matrices join it, padded below and to the right.
//! Each one's results are then the top left corners of the batch's.

use std::collections::BTreeMap;

/// Rows and columns.
pub type Size = [usize; 2];

// These estimate an H100.
/// A matrix costs m n (min(m, n) + this), the second term being for moving its entries.
const ENTRY_COST: f64 = 128.0;
/// In a batch of its own, each of its min(m, n) columns costs this much more, which is a microsecond.
const COLUMN_COST: f64 = 2e7;
/// The call for that batch costs as much as so many columns.
const CALL_COLUMNS: f64 = 32.0;
/// A padded batch holds at most so many times the entries of its matrices.
const MOST_GROWTH: f64 = 4.0;

/// What a matrix is filled up with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Padding {
    /// Nothing: only matrices of one size share a batch.
    None,
    /// Zeros.
    Zeros,
    /// It becomes `[[A, 0], [0, I]]`, whose rank is full if that of A is.
    Identity,
}

impl Padding {
    /// The least size that serves both, if one can.
    fn enclosing(self, first: Size, second: Size) -> Option<Size> {
        let ([m, n], [other_m, other_n]) = (first, second);
        let is_wide = m < n;
        match self {
            _ if first.contains(&0) || second.contains(&0) => None,
            Self::Zeros => Some([m.max(other_m), n.max(other_n)]),
            Self::Identity if is_wide == (other_m < other_n) => {
                let short = m.min(n).max(other_m.min(other_n));
                let long = short + m.abs_diff(n).max(other_m.abs_diff(other_n));
                Some(if is_wide { [short, long] } else { [long, short] })
            }
            _ => None,
        }
    }
}

/// Matrices that share a batch.
#[derive(Debug)]
pub struct Group {
    /// Their places in the list.
    pub members: Vec<usize>,
    /// That of each in the batch.
    pub size: Size,
    /// Theirs, without padding.
    entries: f64,
}

fn cost([m, n]: Size) -> f64 {
    m as f64 * n as f64 * (m.min(n) as f64 + ENTRY_COST)
}

impl Group {
    /// The size with which it could take in `other`, if that costs less than a batch of its own.
    fn size_with(&self, other: &Self, padding: Padding) -> Option<Size> {
        let size @ [m, n] = padding.enclosing(self.size, other.size)?;
        let [own, others] = [self, other].map(|group| group.members.len() as f64);
        let overhead = COLUMN_COST * (other.size[0].min(other.size[1]) as f64 + CALL_COLUMNS);
        let fits = (own + others) * m as f64 * n as f64 <= MOST_GROWTH * (self.entries + other.entries);
        let pays =
            (own + others) * cost(size) <= own * cost(self.size) + others * cost(other.size) + overhead;
        (fits && pays).then_some(size)
    }
}

/// From the largest matrices down, each of the `sizes` joins the first batch where that pays.
pub fn groups(sizes: impl IntoIterator<Item = Size>, padding: Padding) -> Vec<Group> {
    let mut by_size = BTreeMap::<_, Vec<_>>::new();
    sizes.into_iter().enumerate().for_each(|(index, size)| by_size.entry(size).or_default().push(index));
    let alike = |(size @ [m, n], members): (Size, Vec<usize>)| Group {
        entries: members.len() as f64 * m as f64 * n as f64,
        members,
        size,
    };
    let mut apart: Vec<_> = by_size.into_iter().map(alike).collect();
    apart.sort_by(|first, second| cost(second.size).total_cmp(&cost(first.size)));
    let mut merged = Vec::<Group>::new();
    for group in apart {
        match merged.iter_mut().find_map(|host| Some((host.size_with(&group, padding)?, host))) {
            Some((size, host)) => {
                (host.size, host.entries) = (size, host.entries + group.entries);
                host.members.extend(group.members);
            }
            None => merged.push(group),
        }
    }
    merged
}
