//! Crosses of features: for each row, every way to take one value from each column, joined or hashed.

use crate::found::{finding, found, sparse_types};
use std::ops::Range;

use siphasher::sip::SipHasher24;
use smallvec::SmallVec;

use super::hash::{combine, fingerprint64, keyed};
use super::{for_each_row, only_string};
use crate::math::indices;
use crate::shared::{axes_of, expect_shape};
use crate::sparse::{IndexWriter, Partition};
use crate::{Call, OpDef, multi};
use base::error::{Result, bail, ensure};
use base::limits::Table;
use base::tensor::{DType, Str};
use ir::{Builder, Kernel, Size, Ty, Val, Vals};
use runtime::{Io, TextWriter};

pub const OPS: &[OpDef] = &[
    multi(
        "SparseCross(indices: N*int64, values: *sparse_types, shapes: N*int64, dense_inputs: *dense_types) -> (output_indices: int64, output_values: out_type, output_shape: int64) {N=0, hashed_output, num_buckets, hash_key, internal_type}",
        |b, c| Cross::of_sparse(b, c)?.sparse(b, Method::of(c)?, &[]),
    ),
    multi(
        "SparseCrossV2(indices: N*int64, values: *sparse_types, shapes: N*int64, dense_inputs: *dense_types, sep: string) -> (output_indices: int64, output_values: string, output_shape: int64) {N=0}",
        |b, c| Cross::of_sparse(b, c)?.sparse(b, Method::Join, c.argument("sep")?),
    ),
    multi(
        "SparseCrossHashed(indices: N*int64, values: *sparse_types, shapes: N*int64, dense_inputs: *dense_types, num_buckets: int64, strong_hash: bool, salt: int64) -> (output_indices: int64, output_values: int64, output_shape: int64) {N=0}",
        salted,
    ),
    multi(
        "RaggedCross(ragged_values: *ragged_values_types, ragged_row_splits: *ragged_splits_types, sparse_indices: Nsparse*int64, sparse_values: *sparse_values_types, sparse_shape: Nsparse*int64, dense_inputs: *dense_types) -> (output_values: out_values_type, output_row_splits: out_row_splits_type) {Nsparse=0, input_order, hashed_output, num_buckets, hash_key}",
        ragged,
    ),
];

/// How the values of one cross become one.
#[derive(Clone, Copy)]
enum Method {
    /// With the separator that follows the columns among the inputs, else with `_X_`.
    Join,
    /// An integer is its own hash.
    Hash { key: u64, buckets: i64 },
    /// The hash has no start of its own, and integers are hashed too, with a key if there is one.
    Salted { hasher: Option<SipHasher24>, buckets: i64 },
}

impl Method {
    fn of(c: &Call<'_>) -> Result<Self> {
        let hash = Self::Hash { key: c.int("hash_key")? as u64, buckets: c.int("num_buckets")? };
        Ok(if c.flag("hashed_output")? { hash } else { Self::Join })
    }

    fn dtype(self) -> DType {
        if let Self::Join = self { DType::String } else { DType::I64 }
    }

    fn hash(self, columns: &[Column<'_>], chosen: &[usize]) -> i64 {
        let own = |(column, &at): (&Column<'_>, &usize)| match (self, column.values) {
            (Self::Salted { hasher: Some(hasher), .. }, Values::Strings(strings)) => hasher.hash(&strings[at]),
            (_, Values::Strings(strings)) => fingerprint64(&strings[at]),
            (Self::Salted { hasher, .. }, Values::Integers(integers)) if hasher.is_some() || !column.is_dense => {
                // TensorFlow hashes only the low half.
                let bytes = (integers[at] as u32).to_le_bytes();
                hasher.map_or_else(|| fingerprint64(&bytes), |hasher| hasher.hash(&bytes))
            }
            (_, Values::Integers(integers)) => integers[at] as u64,
        };
        let hashes = columns.iter().zip(chosen).map(own);
        let (hash, buckets) = match self {
            Self::Hash { key, buckets } => (hashes.fold(key, combine), buckets),
            Self::Salted { buckets, .. } => (hashes.reduce(combine).unwrap_or(0), buckets),
            Self::Join => (0, 0),
        };
        (hash % if buckets > 0 { buckets } else { i64::MAX } as u64) as i64
    }
}

/// How a column's values fall into rows. All but the dense have an input for it, after that of the values.
#[derive(Clone, Copy, PartialEq)]
enum Form {
    Dense,
    Sparse,
    Ragged,
}

#[derive(Clone, Copy)]
enum Values<'a> {
    Strings(&'a [Str<'a>]),
    Integers(&'a [i64]),
}

/// A column during a run.
struct Column<'a> {
    values: Values<'a>,
    is_dense: bool,
    /// Where each row starts, and then where the last ends.
    splits: Table<usize>,
}

impl<'a> Column<'a> {
    fn read(io: &Io<'a>, input: usize, form: Form, rows: usize) -> Result<Self> {
        let view = io.view(input)?;
        let values = match view.dtype() {
            DType::String => Values::Strings(view.strings()?),
            _ => Values::Integers(view.values()?),
        };
        let count: usize = view.shape().iter().product();
        let splits = match form {
            Form::Dense => Table::of((0..rows + 1).map(|row| row * view.shape()[1]))?,
            Form::Ragged => {
                let partition = Partition::splits(io.input(input + 1)?, Some(count))?;
                Table::of((0..rows + 1).map(|row| partition.items(0..row).end))?
            }
            Form::Sparse => {
                let indices = io.raw_input::<[i64; 2]>(input + 1)?;
                let is_inside = indices.iter().all(|&[row, _]| (0..rows as i64).contains(&row));
                let is_ordered = indices.is_sorted_by_key(|&[row, _]| row);
                ensure!(is_inside && is_ordered, Failed, "a sparse column's rows are out of order, or past its {rows}");
                Table::of((0..rows + 1).map(|row| indices.partition_point(|index| index[0] < row as i64)))?
            }
        };
        Ok(Self { values, is_dense: form == Form::Dense, splits })
    }

    fn row(&self, row: usize) -> Range<usize> {
        self.splits[row]..self.splits[row + 1]
    }
}

/// Moves on to the row's next cross. The last column varies fastest.
fn advance(columns: &[Column<'_>], row: usize, chosen: &mut [usize]) {
    for (column, at) in columns.iter().zip(chosen).rev() {
        *at += 1;
        if column.row(row).contains(at) {
            return;
        }
        *at = column.row(row).start;
    }
}

fn join<'a>(
    columns: &[Column<'_>],
    chosen: &[usize],
    separator: &[u8],
    text: &mut TextWriter<'_, 'a>,
) -> Result<Str<'a>> {
    for (position, (column, &at)) in columns.iter().zip(chosen).enumerate() {
        if position > 0 {
            text.push(separator)?;
        }
        match column.values {
            Values::Strings(strings) => text.push(&strings[at])?,
            Values::Integers(integers) => write!(text, "{}", integers[at])?,
        }
    }
    Ok(text.finish())
}

/// The columns of a run, with the count of each row's crosses.
struct Crosses<'a> {
    columns: Vec<Column<'a>>,
    counts: Table<usize>,
    total: usize,
    separator: &'a [u8],
}

impl<'a> Crosses<'a> {
    /// The kernel's first input is the count of rows that each column has.
    fn read(io: &Io<'a>, forms: &[Form]) -> Result<Self> {
        let sizes = io.input::<i64>(0)?;
        let rows = sizes[0];
        ensure!(rows >= 0 && sizes.iter().all(|&size| size == rows), Failed, "the columns have {sizes:?} rows");
        let mut input = 1;
        let mut columns = Vec::new();
        for &form in forms {
            columns.push(Column::read(io, input, form, rows as usize)?);
            input += if form == Form::Dense { 1 } else { 2 };
        }
        let count = |row| columns.iter().fold(1, |count: usize, column| count.saturating_mul(column.row(row).len()));
        let counts = Table::of((0..rows as usize).map(count))?;
        let total = counts.iter().copied().fold(0, usize::saturating_add);
        let separator = if input < io.input_count() { only_string(io, input, "the separator")? } else { b"_X_" };
        Ok(Self { columns, counts, total, separator })
    }

    fn put_values(&self, io: &mut Io<'a>, method: Method) -> Result<()> {
        let (strings, hashes) = match method {
            Method::Join => (io.sized_strings(&[self.total])?, &mut [][..]),
            _ => (&mut [][..], io.sized_output(DType::I64, &[self.total])?),
        };
        let mut chosen = SmallVec::<[usize; 8]>::new();
        let mut done = 0;
        for_each_row(io, self.counts.len(), |row, text| {
            chosen.clear();
            chosen.extend(self.columns.iter().map(|column| column.row(row).start));
            for cross in done..done + self.counts[row] {
                match method {
                    Method::Join => strings[cross] = join(&self.columns, &chosen, self.separator, text)?,
                    _ => hashes[cross] = method.hash(&self.columns, &chosen),
                }
                advance(&self.columns, row, &mut chosen);
            }
            done += self.counts[row];
            Ok(())
        })
    }
}

/// The columns when compiling.
#[derive(Default)]
struct Cross {
    forms: Vec<Form>,
    inputs: Vals,
    /// For each column, a vector of one int64.
    rows: Vals,
}

impl Cross {
    fn add(&mut self, b: &mut Builder, form: Form, values: Val, layout: Option<Val>, rows: Val) -> Result<()> {
        let values = if b.dtype(values) == DType::String { values } else { indices(b, values)? };
        self.forms.push(form);
        self.inputs.push(values);
        self.inputs.extend(layout.map(|layout| indices(b, layout)).transpose()?);
        self.rows.push(indices(b, rows)?);
        Ok(())
    }

    fn add_dense(&mut self, b: &mut Builder, values: Val) -> Result<()> {
        let [rows, _] = axes_of(b, values, "a dense column")?;
        let rows = b.listed(DType::I64, &[1], &[rows])?;
        self.add(b, Form::Dense, values, None, rows)
    }

    fn add_sparse(&mut self, b: &mut Builder, [tuples, values, shape]: [Val; 3]) -> Result<()> {
        let [count] = axes_of(b, values, "a sparse column's values")?;
        expect_shape(b, tuples, "a sparse column's indices", &[count, 2.into()])?;
        expect_shape(b, shape, "a sparse column's shape", &[2])?;
        let rows = b.slice(shape, 0, 0, 1)?;
        self.add(b, Form::Sparse, values, Some(tuples), rows)
    }

    fn add_ragged(&mut self, b: &mut Builder, [values, splits]: [Val; 2]) -> Result<()> {
        axes_of::<1>(b, values, "a ragged column's values")?;
        let [len] = axes_of(b, splits, "a ragged column's splits")?;
        let rows = b.listed(DType::I64, &[1], &[len - 1])?;
        self.add(b, Form::Ragged, values, Some(splits), rows)
    }

    fn of_sparse(b: &mut Builder, c: &Call<'_>) -> Result<Self> {
        let mut cross = Self::default();
        for column in zipped(c, ["indices", "values", "shapes"])? {
            cross.add_sparse(b, column)?;
        }
        for &values in c.argument("dense_inputs")? {
            cross.add_dense(b, values)?;
        }
        Ok(cross)
    }

    fn kernel_inputs(&self, b: &mut Builder, more: &[Val]) -> Result<Vec<Val>> {
        ensure!(!self.forms.is_empty(), InvalidArgument, "there is no column to cross");
        Ok([&[b.concat(&self.rows, 0)?][..], &self.inputs, more].concat())
    }

    /// The shape of the result, if every column is dense.
    fn known_shape(&self, b: &Builder) -> Option<[Size; 2]> {
        let width = |width: Size, &values: &Val| width * b.size(values, 1);
        let is_dense = self.forms.iter().all(|&form| form == Form::Dense);
        let rows = is_dense.then(|| b.size(self.inputs[0], 0))?;
        Some([rows, if rows.at_least(1).decide()? { self.inputs.iter().fold(Size::ONE, width) } else { Size::ZERO }])
    }

    fn sparse(self, b: &mut Builder, method: Method, more: &[Val]) -> Result<Vals> {
        let inputs = self.kernel_inputs(b, more)?;
        let known = self.known_shape(b);
        let kernel = Kernel::new(move |io| {
            let crosses = Crosses::read(io, &self.forms)?;
            let tuples =
                (0..).zip(&*crosses.counts).flat_map(|(row, &count)| (0..count as i64).map(move |at| [row, at]));
            io.sized_output(DType::I64, &[crosses.total, 2])?.iter_mut().zip(tuples).for_each(|(out, at)| *out = at);
            crosses.put_values(io, method)?;
            let widest = crosses.counts.iter().copied().max().unwrap_or(0);
            io.output()?.copy_from_slice(&[crosses.counts.len(), widest]);
            Ok(())
        });
        let Some([rows, width]) = known else {
            return finding(b, kernel, &inputs, &sparse_types(method.dtype(), 2), &[]);
        };
        let total = rows * width;
        let types = [
            Ty::tensor(DType::I64, &[total, 2.into()]),
            Ty::tensor(method.dtype(), &[total]),
            Ty::tensor(DType::I64, &[2]),
        ];
        let mut outputs = b.kernel(kernel, &inputs, &types)?;
        outputs[2] = b.listed(DType::I64, &[2], &[rows, width])?;
        Ok(outputs)
    }
}

/// The inputs of several arguments, position by position.
fn zipped<const N: usize>(c: &Call<'_>, names: [&str; N]) -> Result<Vec<[Val; N]>> {
    let lists = names.iter().map(|name| c.argument(name)).collect::<Result<Vec<_>>>()?;
    ensure!(lists.iter().all(|list| list.len() == lists[0].len()), Graph, "the inputs {names:?} differ in count");
    Ok((0..lists[0].len()).map(|position| std::array::from_fn(|list| lists[list][position])).collect())
}

fn salted(b: &mut Builder, c: &Call<'_>) -> Result<Vals> {
    let buckets = b.int(c.argument("num_buckets")?[0])?;
    let is_strong = b.tensor(c.argument("strong_hash")?[0])?.values::<bool>()?.contains(&true);
    let hasher = keyed(&b.ints(c.argument("salt")?[0])?)?;
    Cross::of_sparse(b, c)?.sparse(b, Method::Salted { hasher: is_strong.then_some(hasher), buckets }, &[])
}

fn ragged(b: &mut Builder, c: &Call<'_>) -> Result<Vals> {
    let mut ragged = zipped(c, ["ragged_values", "ragged_row_splits"])?.into_iter();
    let mut sparse = zipped(c, ["sparse_indices", "sparse_values", "sparse_shape"])?.into_iter();
    let mut dense = c.argument("dense_inputs")?.iter();
    let order = c.text("input_order")?;
    let count = ragged.len() + sparse.len() + dense.len();
    ensure!(order.len() == count, InvalidArgument, "input_order is \"{order}\", and there are {count} columns");
    let mut cross = Cross::default();
    for letter in order.chars() {
        let added = match letter {
            'R' => ragged.next().map(|column| cross.add_ragged(b, column)),
            'S' => sparse.next().map(|column| cross.add_sparse(b, column)),
            'D' => dense.next().map(|&values| cross.add_dense(b, values)),
            _ => None,
        };
        let Some(added) = added else {
            bail!(InvalidArgument, "input_order is \"{order}\", which misnames the columns")
        };
        added?;
    }
    let method = Method::of(c)?;
    let index_type = c.dtype("out_row_splits_type")?;
    let inputs = cross.kernel_inputs(b, &[])?;
    let kernel = Kernel::new(move |io| {
        let crosses = Crosses::read(io, &cross.forms)?;
        crosses.put_values(io, method)?;
        let mut ends = IndexWriter::new(io, index_type, crosses.counts.len() + 1, crosses.total)?;
        let mut end = 0;
        ends.push(end);
        for count in crosses.counts.iter() {
            end += count;
            ends.push(end);
        }
        Ok(())
    });
    finding(b, kernel, &inputs, &[Ty::tensor(method.dtype(), &[found(0)]), Ty::tensor(index_type, &[found(1)])], &[])
}
