//! The diagonals and bands of matrices. A diagonal is a strided region, so reading one is a view.

use super::region::{self, Region};
use super::{padding, scalar, vector};
use crate::math::indices;
use crate::shared::joined;
use crate::{Call, OpDef, op};
use base::error::{Result, bail, ensure, error};
use base::tensor::Dims;
use ir::{Builder, Kernel, Size, Sizes, Val, Vals, calc, product, require, require_same};

pub const OPS: &[OpDef] = &[
    op("Diag(diagonal: T) -> (output: T)", |b, c| {
        let (shape, len) = (b.sizes(c[0]), b.count(c[0]));
        ensure!(!shape.is_empty(), Shape, "a scalar is no diagonal");
        let zeros = b.full(b.dtype(c[0]), &[len, len], 0.0)?;
        let flat = b.reshape(c[0], &[len])?;
        let matrix = set_diagonal(b, zeros, 0, flat)?;
        b.reshape(matrix, &joined(&[&shape, &shape]))
    }),
    op("DiagPart(input: T) -> (diagonal: T)", |b, c| {
        let shape = b.sizes(c[0]);
        let (half, other) = shape.split_at(shape.len() / 2);
        let misfit = || error!(Shape, "the two halves of the shape must be the same");
        if half.is_empty() {
            return Err(misfit());
        }
        require_same(half, other, &misfit)?;
        let matrix = b.reshape(c[0], &[product(half); 2])?;
        diagonal(b, matrix, 0).and_then(|flat| b.reshape(flat, half))
    }),
    op("MatrixDiag(diagonal: T) -> (output: T)", matrix_diag),
    op(
        "MatrixDiagV2(diagonal: T, k: int32, num_rows: int32, num_cols: int32, padding_value: T) -> (output: T)",
        matrix_diag,
    ),
    op(
        "MatrixDiagV3(diagonal: T, k: int32, num_rows: int32, num_cols: int32, padding_value: T) -> (output: T) \
         {align='RIGHT_LEFT'}",
        matrix_diag,
    ),
    op("MatrixDiagPart(input: T) -> (diagonal: T)", diag_part),
    op("MatrixDiagPartV2(input: T, k: int32, padding_value: T) -> (diagonal: T)", diag_part),
    op("MatrixDiagPartV3(input: T, k: int32, padding_value: T) -> (diagonal: T) {align='RIGHT_LEFT'}", diag_part),
    op("MatrixSetDiag(input: T, diagonal: T) -> (output: T)", set_diag),
    op("MatrixSetDiagV2(input: T, diagonal: T, k: int32) -> (output: T)", set_diag),
    op("MatrixSetDiagV3(input: T, diagonal: T, k: int32) -> (output: T) {align='RIGHT_LEFT'}", set_diag),
    op("MatrixBandPart(input: T, num_lower: Tindex, num_upper: Tindex) -> (band: T) {Tindex=int64}", |b, c| {
        band_part(b, c[0], c[1], c[2])
    }),
];

/// The batch axes, the rows and the columns of some matrices.
pub fn matrices(b: &Builder, x: Val) -> Result<(Sizes, Size, Size)> {
    match &b.sizes(x)[..] {
        [batch @ .., rows, columns] => Ok((batch.into(), *rows, *columns)),
        other => bail!(Shape, "expected matrices, not {}", Dims(other)),
    }
}

/// The length of diagonal `k`, which counts upwards from the main one.
fn diagonal_len(rows: Size, columns: Size, k: i64) -> Size {
    let len = (rows + k.min(0)).lesser(columns - k.max(0));
    if k == 0 { len } else { len.max(0) }
}

/// Diagonal `k` of some matrices.
fn locate(Region { layout: whole, .. }: Region, k: i64) -> Region {
    let batch = whole.shape.len() - 2;
    let (down, right) = (whole.strides[batch], whole.strides[batch + 1]);
    let len = diagonal_len(whole.shape[batch], whole.shape[batch + 1], k);
    let offset = if k < 0 { -down * k } else { right * k };
    Region { offset, layout: whole.axes().take(batch).chain([(len, down + right)]).collect() }
}

/// Diagonal `k` of each matrix.
fn diagonal(b: &mut Builder, x: Val, k: i64) -> Result<Val> {
    matrices(b, x)?;
    let region = locate(Region::of(b, x), k);
    b.view(x, region.offset, region.layout)
}

/// `x` with `values` broadcast into diagonal `k` of each matrix.
pub fn set_diagonal(b: &mut Builder, x: Val, k: i64, values: Val) -> Result<Val> {
    matrices(b, x)?;
    region::write(b, x, values, &locate(Region::of_dense(b, x), k))
}

/// The diagonals from `low` to `high`, which are packed as rows of one length, the highest first.
struct Band {
    low: i64,
    high: i64,
    /// Whether short diagonals above the main one, and below it, lie at the end of their row.
    to_right: [bool; 2],
}

impl Band {
    /// The band that input `k` names, or the main diagonal for an op without that input.
    fn of(b: &mut Builder, c: &Call<'_>, k: usize) -> Result<Self> {
        let given = c.inputs.get(k).map_or(Ok(vec![0]), |&k| vector(b, k))?;
        let (&[low @ high] | &[low, high]) = &given[..] else { bail!(Shape, "k has one or two elements") };
        let valid = low <= high && given.iter().all(|&k| i32::try_from(k).is_ok());
        ensure!(valid, InvalidArgument, "there are no diagonals from {low} up to {high}");
        let to_right = match c.text_or("align", "LEFT_LEFT")? {
            "LEFT_LEFT" => [false, false],
            "LEFT_RIGHT" => [false, true],
            "RIGHT_LEFT" => [true, false],
            "RIGHT_RIGHT" => [true, true],
            other => bail!(InvalidArgument, "align \"{other}\" is not two of LEFT and RIGHT"),
        };
        Ok(Self { low, high, to_right })
    }

    fn count(&self) -> usize {
        (self.high - self.low) as usize + 1
    }

    /// The length of the longest diagonal, if the band lies within such a matrix.
    fn width(&self, rows: Size, columns: Size) -> Result<Size> {
        for k in [self.low, self.high].into_iter().filter(|&k| k != 0) {
            let inside = if k < 0 { rows } else { columns }.at_least(k.abs() + 1);
            require!(inside, Shape, "a matrix of {rows} by {columns} has no diagonal {k}");
        }
        Ok(diagonal_len(rows, columns, 0.clamp(self.low, self.high)))
    }

    /// The shape of the packed diagonals of `x`.
    fn packed(&self, b: &Builder, x: Val) -> Result<Sizes> {
        let (batch, rows, columns) = matrices(b, x)?;
        let count = [self.count().into()];
        Ok(joined(&[&batch, &count[..usize::from(self.low < self.high)], &[self.width(rows, columns)?]]))
    }

    /// Where diagonal `k` starts in its row, which has `spare` positions too many.
    fn start(&self, k: i64, spare: Size) -> Size {
        if self.to_right[usize::from(k < 0)] { spare } else { Size::ZERO }
    }

    fn write(&self, b: &mut Builder, mut x: Val, packed: Val) -> Result<Val> {
        let shape = self.packed(b, x)?;
        let axis = b.rank(x) - 2;
        require_same(&shape, &b.sizes(packed), &|| error!(Shape, "the diagonals need shape {}", Dims(&shape)))?;
        if b.is_empty(x) {
            b.same_dtype(&[x, packed])?;
            return Ok(x);
        }
        b.afford(self.count())?;
        for (number, k) in (self.low..=self.high).rev().enumerate() {
            let row = if self.low < self.high { b.pick(packed, axis, number)? } else { packed };
            let len = diagonal_len(b.size(x, axis), b.size(x, axis + 1), k);
            let values = b.slice(row, axis, self.start(k, b.size(row, axis) - len), len)?;
            x = set_diagonal(b, x, k, values)?;
        }
        Ok(x)
    }
}

fn matrix_diag(b: &mut Builder, c: &Call<'_>) -> Result<Val> {
    let band = Band::of(b, c, 1)?;
    let given = b.sizes(c[0]);
    let Some(batch) = given.len().checked_sub(1 + usize::from(band.low < band.high)) else {
        bail!(Shape, "the diagonals have too few axes")
    };
    let width = given[given.len() - 1];
    let least = [width - band.high.min(0), width + band.low.max(0)];
    let asked = if c.inputs.len() > 3 { [b.size_in(c[2])?, b.size_in(c[3])?] } else { [-Size::ONE; 2] };
    let is_free = asked.map(|size| size.equals(-1).holds());
    let [rows, columns] = [0, 1].map(|axis| match is_free {
        [true, true] => least[0].max(least[1]),
        _ if is_free[axis] => least[axis],
        _ => asked[axis],
    });
    for room in [rows.at_least(least[0]), columns.at_least(least[1])] {
        require!(room, Shape, "the diagonals do not fit {rows} by {columns}");
    }
    let fill = padding(b, c, 4)?;
    let background = b.broadcast(fill, &joined(&[&given[..batch], &[rows, columns]]))?;
    band.write(b, background, c[0])
}

fn set_diag(b: &mut Builder, c: &Call<'_>) -> Result<Val> {
    Band::of(b, c, 2)?.write(b, c[0], c[1])
}

fn diag_part(b: &mut Builder, c: &Call<'_>) -> Result<Val> {
    let band = Band::of(b, c, 1)?;
    let fill = padding(b, c, 2)?;
    let shape = band.packed(b, c[0])?;
    let axis = b.rank(c[0]) - 2;
    let background = b.broadcast(fill, &shape)?;
    if b.is_empty(background) {
        return Ok(background);
    }
    b.afford(band.count())?;
    let mut rows = Vals::new();
    let mut amounts = vec![(Size::ZERO, Size::ZERO); axis + 1];
    for k in (band.low..=band.high).rev() {
        let values = diagonal(b, c[0], k)?;
        let spare = shape[shape.len() - 1] - b.size(values, axis);
        amounts[axis] = (band.start(k, spare), spare - band.start(k, spare));
        rows.push(b.pad_by(values, &amounts, fill)?);
    }
    let stacked = b.stack(&rows, axis)?;
    b.reshape(stacked, &shape)
}

/// `x` with zeros outside the `lower` diagonals below the main one and the `upper` above it. A negative count is all.
fn band_part(b: &mut Builder, x: Val, lower: Val, upper: Val) -> Result<Val> {
    let [lower, upper] = [lower, upper].map(|count| {
        let count = scalar(b, count).and_then(|count| indices(b, count))?;
        calc!(b, Select(Less(count, 0.0), { ALL_DIAGONALS }, count))
    });
    let lowest = calc!(b, Neg({ lower? }))?;
    band(b, x, lowest, upper?)
}

/// A diagonal past the last of any matrix.
pub const ALL_DIAGONALS: f64 = (1u64 << 62) as f64;

/// `x` with zeros outside the diagonals from `lowest` to `highest`, which are int64 scalars.
pub fn band(b: &mut Builder, x: Val, lowest: Val, highest: Val) -> Result<Val> {
    let axis = matrices(b, x)?.0.len();
    let width = b.dtype(x).size();
    let kernel = Kernel::new(move |io| {
        let (lowest, highest) = (io.input::<i64>(0)?[0], io.input::<i64>(1)?[0]);
        let (rows, columns) = (io.output_shape()?[axis], io.output_shape()?[axis + 1]);
        for (out, row) in io.output::<u8>()?.chunks_mut((columns * width).max(1)).zip((0..rows).cycle()) {
            let column = |diagonal: i64| diagonal.saturating_add(row as i64).clamp(0, columns as i64) as usize;
            out[..column(lowest) * width].fill(0);
            out[column(highest.saturating_add(1)) * width..].fill(0);
        }
        Ok(())
    });
    b.kernel1(kernel.in_place(), &[x, lowest, highest], b.dtype(x), &b.sizes(x))
}
