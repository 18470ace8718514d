//! Rows of data as the caller holds them: dense, packed bits, sparse or sequences.

use std::ops::Range;
use std::sync::Arc;

use bytemuck::Pod;

use super::{Array, Bf16, Buffer, Element, F16};
use crate::error::{Result, ensure};
use crate::memory;

/// Numbers in their original type. Every one of them is exact in `f64`.
#[derive(Clone)]
pub enum Values {
    U8(Buffer<u8>),
    I8(Buffer<i8>),
    F16(Buffer<F16>),
    Bf16(Buffer<Bf16>),
    F32(Buffer<f32>),
    F64(Buffer<f64>),
}

impl Values {
    pub fn array(&self) -> Array {
        with_values!(self, values => Element::wrap(values.clone()))
    }
}

/// One of the types in [`Values`].
pub trait Value: Pod + Send + Into<f64> {
    fn values(buffer: Buffer<Self>) -> Values;
    /// The values, if they are of this type.
    fn slice(values: &Values) -> Option<&[Self]>;
}

macro_rules! impl_value {
    ($($variant:ident($type:ty)),+) => {
        $(impl Value for $type {
            fn values(buffer: Buffer<Self>) -> Values {
                Values::$variant(buffer)
            }

            fn slice(values: &Values) -> Option<&[Self]> {
                if let Values::$variant(buffer) = values { Some(buffer) } else { None }
            }
        })+
    };
}
impl_value!(U8(u8), I8(i8), F16(F16), Bf16(Bf16), F32(f32), F64(f64));

/// The column numbers of sparse rows.
#[derive(Clone)]
pub enum Columns {
    I32(Buffer<i32>),
    I64(Buffer<i64>),
}

/// Evaluates `$body` with `$buffer` bound to that of whichever type the values have.
macro_rules! with_values {
    ($values:expr, $buffer:ident => $body:expr) => {
        match $values {
            $crate::storage::Values::U8($buffer) => $body,
            $crate::storage::Values::I8($buffer) => $body,
            $crate::storage::Values::F16($buffer) => $body,
            $crate::storage::Values::Bf16($buffer) => $body,
            $crate::storage::Values::F32($buffer) => $body,
            $crate::storage::Values::F64($buffer) => $body,
        }
    };
}
macro_rules! with_columns {
    ($columns:expr, $buffer:ident => $body:expr) => {
        match $columns {
            Columns::I32($buffer) => $body,
            Columns::I64($buffer) => $body,
        }
    };
}
pub(super) use with_columns;
pub(crate) use with_values;

#[derive(Clone)]
pub enum Layout {
    Dense,
    /// Eight columns to a byte, the first in the highest bit; spare bits are zero.
    Bits,
    /// Compressed sparse rows, with ascending columns.
    Sparse {
        starts: Buffer<i64>,
        columns: Columns,
    },
    /// Rows of any length: steps one after another, each with a value for each of `dim` channels.
    Sequences {
        starts: Buffer<i64>,
    },
}

/// What goes with the points of a lower bound.
pub struct Originals {
    /// What the metric itself compares.
    pub rows: Rows,
    /// One byte for each row, which is not zero if its point bounds nothing.
    pub unbounded: Rows,
}

/// A matrix, one row per point.
#[derive(Clone)]
pub struct Rows {
    len: usize,
    dim: usize,
    pub(super) values: Values,
    pub(super) layout: Layout,
    pub(super) originals: Option<Arc<Originals>>,
}

impl Rows {
    pub(super) fn new(len: usize, dim: usize, values: Values, layout: Layout) -> Result<Self> {
        ensure!(len < u32::MAX as usize, "{len} rows are more than the limit of 2^32 - 2");
        Ok(Self { len, dim, values, layout, originals: None })
    }

    pub fn dense(values: Values, dim: usize) -> Result<Self> {
        Self::fixed(values, dim, dim, Layout::Dense)
    }

    pub fn bits(bytes: Buffer<u8>, bits: usize) -> Result<Self> {
        Self::fixed(Values::U8(bytes), bits, bits.div_ceil(8), Layout::Bits)
    }

    fn fixed(values: Values, dim: usize, stride: usize, layout: Layout) -> Result<Self> {
        let total = with_values!(&values, values => values.len());
        ensure!(dim > 0 && total % stride == 0, "{total} values do not make rows of {dim} columns");
        Self::new(total / stride, dim, values, layout)
    }

    pub fn sparse(starts: Columns, columns: Columns, values: Values, dim: usize) -> Result<Self> {
        let starts = match starts {
            Columns::I32(starts) => memory::collect(starts.iter().map(|&at| at.into()))?.into(),
            Columns::I64(starts) => starts,
        };
        let total = with_values!(&values, values => values.len());
        let in_order = with_columns!(&columns, columns => starts.windows(2).all(|row| {
            columns.get(row[0] as usize..row[1] as usize).is_some_and(|columns| {
                row[1] as usize <= total
                    && columns.is_sorted_by(|a, b| a < b)
                    && columns.iter().all(|&column| (column as usize) < dim)
            })
        }));
        ensure!(
            in_order && !starts.is_empty(),
            "the sparse matrix has column indices out of place"
        );
        Self::new(starts.len() - 1, dim, values, Layout::Sparse { starts, columns })
    }

    /// Row `i` is `values[starts[i]..starts[i + 1]]`.
    pub fn sequences(starts: Buffer<i64>, values: Values, dim: usize) -> Result<Self> {
        let total = with_values!(&values, values => values.len());
        let in_place = |&at: &i64| at as usize <= total && (at as usize).is_multiple_of(dim);
        let fits =
            dim > 0 && !starts.is_empty() && starts.is_sorted() && starts.iter().all(in_place);
        ensure!(fits, "the sequences have offsets out of place");
        Self::new(starts.len() - 1, dim, values, Layout::Sequences { starts })
    }

    /// These rows as the points of a lower bound.
    pub fn bounding(self, originals: Originals) -> Result<Self> {
        let Originals { rows, unbounded } = &originals;
        ensure!(rows.len == self.len && unbounded.len == self.len, "expected a point for each row");
        Ok(Self { originals: Some(originals.into()), ..self })
    }

    pub fn originals(&self) -> Option<&Originals> {
        self.originals.as_deref()
    }

    /// Whether this is a lower bound's point that bounds nothing.
    #[inline]
    pub fn is_unbounded(&self, row: u32) -> bool {
        self.originals().is_some_and(|originals| originals.unbounded.bytes(row) != [0])
    }

    /// Some consecutive rows, without a copy.
    pub fn slice(&self, rows: Range<usize>) -> Self {
        let (values, layout) = match &self.layout {
            Layout::Sparse { starts, columns } => {
                let starts = starts.slice(rows.start..rows.end + 1);
                (self.values.clone(), Layout::Sparse { starts, columns: columns.clone() })
            }
            Layout::Sequences { starts } => {
                let starts = starts.slice(rows.start..rows.end + 1);
                (self.values.clone(), Layout::Sequences { starts })
            }
            fixed => {
                let span = self.spans(rows.clone());
                (with_values!(&self.values, all => Value::values(all.slice(span))), fixed.clone())
            }
        };
        let originals = self.originals().map(|all| {
            let (rows, unbounded) =
                (all.rows.slice(rows.clone()), all.unbounded.slice(rows.clone()));
            Arc::new(Originals { rows, unbounded })
        });
        Self { len: rows.len(), dim: self.dim, values, layout, originals }
    }

    /// The size of its values, and of what locates them.
    pub fn size_in_bytes(&self) -> usize {
        let (entries, width) = (
            self.spans(0..self.len).len(),
            with_values!(&self.values, all => size_of_element(all)),
        );
        entries * width
            + match &self.layout {
                Layout::Dense | Layout::Bits => 0,
                Layout::Sequences { .. } => 8 * self.len,
                Layout::Sparse { columns, .. } => {
                    8 * self.len + entries * with_columns!(columns, all => size_of_element(all))
                }
            }
    }

    pub fn parts(&self) -> (&Values, &Layout) {
        (&self.values, &self.layout)
    }

    /// Whether the other rows have the width and layout of these.
    pub fn is_like(&self, other: &Self) -> bool {
        let layout = |rows: &Self| std::mem::discriminant(&rows.layout);
        let originals_are_alike = match (self.originals(), other.originals()) {
            (Some(own), Some(other)) => own.rows.is_like(&other.rows),
            (own, other) => own.is_none() && other.is_none(),
        };
        self.dim == other.dim && layout(self) == layout(other) && originals_are_alike
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn dim(&self) -> usize {
        self.dim
    }

    pub fn is_bits(&self) -> bool {
        matches!(self.layout, Layout::Bits)
    }

    pub fn is_sparse(&self) -> bool {
        matches!(self.layout, Layout::Sparse { .. })
    }

    pub fn is_sequences(&self) -> bool {
        matches!(self.layout, Layout::Sequences { .. })
    }

    /// Whether every value is exact in `f32`.
    pub fn is_narrow(&self) -> bool {
        !matches!(self.values, Values::F64(_))
    }

    pub fn has_type_of(&self, other: &Self) -> bool {
        std::mem::discriminant(&self.values) == std::mem::discriminant(&other.values)
    }

    /// Stored values per row, on average: what reading a row costs.
    pub fn weight(&self) -> usize {
        match self.layout {
            Layout::Dense => self.dim + 1,
            _ => self.spans(0..self.len).len() / self.len.max(1) + 1,
        }
    }

    /// Where some consecutive rows lie in `values`.
    #[inline(always)]
    pub(super) fn spans(&self, Range { start, end }: Range<usize>) -> Range<usize> {
        match &self.layout {
            Layout::Dense => start * self.dim..end * self.dim,
            Layout::Bits => start * self.dim.div_ceil(8)..end * self.dim.div_ceil(8),
            Layout::Sparse { starts, .. } | Layout::Sequences { starts } => {
                starts[start] as usize..starts[end] as usize
            }
        }
    }

    #[inline(always)]
    fn span(&self, row: usize) -> Range<usize> {
        self.spans(row..row + 1)
    }

    /// How many values a row stores.
    pub fn entries(&self, row: u32) -> usize {
        self.span(row as usize).len()
    }

    /// The values of dense rows, one row after another.
    #[inline(always)]
    pub fn dense_values(&self) -> Option<&Values> {
        matches!(self.layout, Layout::Dense).then_some(&self.values)
    }

    /// A row's values as they are stored.
    #[inline(always)]
    pub fn bytes(&self, row: u32) -> &[u8] {
        with_values!(&self.values, values => bytemuck::cast_slice(&values[self.span(row as usize)]))
    }

    /// A row's values, if they are bytes.
    #[inline(always)]
    pub fn byte_values(&self, row: u32) -> Option<&[u8]> {
        u8::slice(&self.values).map(|values| &values[self.span(row as usize)])
    }

    /// Calls `visit` with some of the values that a row stores.
    #[inline(always)]
    pub fn for_values(&self, row: u32, some: Range<usize>, mut visit: impl FnMut(f64)) {
        with_values!(&self.values, values => {
            values[self.span(row as usize)][some].iter().for_each(|&value| visit(to_f64(value)));
        });
    }

    /// Appends the values that a row stores.
    #[inline(always)]
    pub fn append_to(&self, row: u32, out: &mut Vec<f64>) {
        with_values!(&self.values, values => {
            out.extend(values[self.span(row as usize)].iter().map(|&value| to_f64(value)));
        });
    }

    /// Asks for rows to be brought into the cache.
    #[inline(always)]
    pub fn prefetch(&self, picks: impl Iterator<Item = u32>) {
        // A narrow row is read as a whole vector.
        let least = if matches!(self.layout, Layout::Dense) { 8 } else { 0 };
        with_values!(&self.values, values => for row in picks {
            let span = self.span(row as usize);
            memory::prefetch_from(values.as_ptr().wrapping_add(span.start), span.len().max(least));
        });
    }

    /// Everything stored for a row. Rows with equal contents are equal.
    pub fn contents(&self, row: u32) -> (&[u8], &[u8]) {
        if let Some(originals) = self.originals() {
            return originals.rows.contents(row);
        }
        let columns = match &self.layout {
            Layout::Sparse { columns, .. } => {
                with_columns!(columns, columns => bytemuck::cast_slice(&columns[self.span(row as usize)]))
            }
            // Not `&[]`: `memcmp` takes a hundred times as long on its dangling pointer.
            _ => &self.bytes(row)[..0],
        };
        (self.bytes(row), columns)
    }

    /// Writes the picked rows to `out`, each padded with zeros to `width` columns.
    #[inline(always)]
    pub fn load(&self, picks: &[u32], width: usize, out: &mut [f64]) {
        let dim = self.dim;
        match &self.layout {
            Layout::Dense => with_values!(&self.values, values => {
                let values = &**values;
                // Narrow rows are the trees' common case, and get a loop of their own.
                if width == 8 {
                    for (&row, out) in picks.iter().zip(out.as_chunks_mut::<8>().0) {
                        widen_last(&values[row as usize * dim..], dim, out);
                    }
                    return;
                }
                for (&row, out) in picks.iter().zip(out.chunks_exact_mut(width)) {
                    widen(&values[row as usize * dim..], dim, out);
                }
            }),
            _ => {
                let pairs = picks.iter().zip(out.chunks_exact_mut(width));
                pairs.for_each(|(&row, out)| self.expand(row, out));
            }
        }
    }

    fn expand(&self, row: u32, out: &mut [f64]) {
        out.fill(0.0);
        if self.is_bits() {
            for (&byte, out) in self.bytes(row).iter().zip(out[..self.dim].chunks_mut(8)) {
                for (bit, out) in out.iter_mut().enumerate() {
                    *out = f64::from(byte >> (7 - bit) & 1);
                }
            }
        } else {
            self.for_entries(row, |column, value| out[column as usize] = value);
        }
    }

    /// Calls `visit` with the column and value of each entry of a sparse row.
    #[inline(always)]
    pub fn for_entries(&self, row: u32, mut visit: impl FnMut(u64, f64)) {
        if let Layout::Sparse { columns, .. } = &self.layout {
            let span = self.span(row as usize);
            with_columns!(columns, columns => with_values!(&self.values, values => {
                for (&column, &value) in columns[span.clone()].iter().zip(&values[span]) {
                    visit(column as u64, to_f64(value));
                }
            }));
        }
    }

    /// Whether a row is all zeros.
    pub fn is_blank(&self, row: u32) -> bool {
        with_values!(&self.values, values => values[self.span(row as usize)].iter().all(|&x| to_f64(x) == 0.0))
    }

    /// The largest magnitude in a range of rows, or NaN if there is one.
    #[inline(always)]
    pub fn magnitude(&self, rows: Range<usize>) -> f64 {
        let span = self.spans(rows);
        // Magnitudes are ordered as their bits are, with NaN last, and integer maxima vectorise.
        match &self.values {
            Values::U8(_) => 255.0,
            Values::I8(_) => 128.0,
            Values::F16(values) => {
                F16(values[span].iter().map(|x| x.0 & 0x7fff).fold(0, u16::max)).into()
            }
            Values::Bf16(values) => {
                Bf16(values[span].iter().map(|x| x.0 & 0x7fff).fold(0, u16::max)).into()
            }
            Values::F32(values) => {
                let bits = values[span].iter().map(|x| x.abs().to_bits());
                f32::from_bits(bits.fold(0, u32::max)).into()
            }
            Values::F64(values) => {
                let bits = values[span].iter().map(|x| x.abs().to_bits());
                f64::from_bits(bits.fold(0, u64::max))
            }
        }
    }

    /// The start of a row, for a message.
    pub fn describe(&self, row: u32) -> String {
        const SHOWN: usize = 6;
        let mut items = Vec::new();
        if self.is_sparse() {
            self.for_entries(row, |column, value| items.push(format!("{column}: {value}")));
        } else if self.is_sequences() {
            let shown = 0..self.entries(row).min(SHOWN + 1);
            self.for_values(row, shown, |value| items.push(format!("{value:?}")));
        } else {
            let mut values = vec![0.0; self.dim];
            self.load(&[row], self.dim, &mut values);
            items.extend(values.iter().take(SHOWN + 1).map(|value| format!("{value:?}")));
        }
        let more = if items.len() > SHOWN { ", ..." } else { "" };
        format!("[{}{more}]", items[..items.len().min(SHOWN)].join(", "))
    }
}

fn size_of_element<T>(_: &[T]) -> usize {
    size_of::<T>()
}

#[inline(always)]
pub(super) fn to_f64(value: impl Into<f64>) -> f64 {
    value.into()
}

/// Writes the first `dim` values, and then zeros.
#[inline(always)]
fn widen<T: Copy + Into<f64>>(values: &[T], dim: usize, out: &mut [f64]) {
    // A row that is padded to whole vectors ends in a masked one, which spares it a call of `memset`.
    let whole = (dim - 1) / 8 * 8;
    let (out, rest) = out.split_at_mut(if out.len() == whole + 8 { whole } else { dim });
    for (out, &value) in out.iter_mut().zip(values) {
        *out = value.into();
    }
    if out.len() < dim {
        widen_last(&values[whole..], dim - whole, rest.try_into().expect("one vector is left"));
    } else if !rest.is_empty() {
        rest.fill(0.0);
    }
}

/// [`widen`] for one vector.
#[inline(always)]
fn widen_last<T: Copy + Into<f64>>(values: &[T], dim: usize, out: &mut [f64; 8]) {
    // Eight of these, from `8 - dim` on, are a mask that keeps the first `dim` lanes.
    const KEPT: [u64; 16] = [!0, !0, !0, !0, !0, !0, !0, !0, 0, 0, 0, 0, 0, 0, 0, 0];
    let Some(values) = values.first_chunk::<8>() else {
        *out = [0.0; 8];
        return out.iter_mut().zip(&values[..dim]).for_each(|(out, &value)| *out = value.into());
    };
    let (kept, mut wide) = (&KEPT[8 - dim..][..8], [0.0; 8]);
    let value = |column: usize| f64::from_bits(values[column].into().to_bits() & kept[column]);
    // Reading on into the next row may wait for another cache line, so no further than need be.
    if dim <= 4 {
        (0..4).for_each(|column| wide[column] = value(column));
    } else {
        (0..8).for_each(|column| wide[column] = value(column));
    }
    *out = wide;
}

/// At most `count` distinct numbers below `len`, ascending, and the same on every run.
pub fn sample(len: usize, count: usize) -> Vec<usize> {
    if count >= len {
        return (0..len).collect();
    }
    let mut random = fastrand::Rng::with_seed(len as u64);
    let mut picks: Vec<_> = (0..count).map(|_| random.u64(..len as u64) as usize).collect();
    picks.sort_unstable();
    picks.dedup();
    picks
}
