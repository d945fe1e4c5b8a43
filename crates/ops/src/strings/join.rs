//! Strings joined across tensors, along axes, by segment, and into n-grams.

use super::{expect_strings, for_each_row};
use crate::found::{finding, found};
use crate::math::indices;
use crate::shared::{after_prefix, axes_of, distinct_axes, joined};
use crate::sparse::{IndexWriter, Partition};
use crate::{Call, OpDef, multi, op};
use base::error::{Result, ensure, error};
use base::limits::Table;
use base::tensor::{DType, Dims, Shape, Str};
use ir::{Builder, Kernel, Size, Sizes, Ty, Val, Vals, require};
use runtime::{Io, TextWriter, in_range};

pub const OPS: &[OpDef] = &[
    op("StringJoin(inputs: N*string) -> (output: string) {separator=''}", join),
    op(
        "ReduceJoin(inputs: string, reduction_indices: int32) -> (output: string) {keep_dims=false, separator=''}",
        reduce_join,
    ),
    op(
        "UnsortedSegmentJoin(inputs: string, segment_ids: Tindices, num_segments: Tnumsegments) -> (output: string) {separator='', Tnumsegments=int32}",
        segment_join,
    ),
    multi(
        "StringNGrams(data: string, data_splits: Tsplits) -> (ngrams: string, ngrams_splits: Tsplits) {separator, ngram_widths, left_pad, right_pad, pad_width, preserve_short_sequences, Tsplits=int64}",
        ngrams,
    ),
];

/// Joins the strings of `x` along its last axis.
fn join_rows(b: &mut Builder, x: Val, separator: &[u8], shape: &[Size]) -> Result<Val> {
    expect_strings(b, x)?;
    let separator = separator.to_vec();
    let kernel = Kernel::new(move |io| {
        let strings = io.strings(0)?;
        let out = io.string_output()?;
        let width = strings.len() / out.len().max(1);
        for_each_row(io, out.len(), |row, text| {
            text.push_joined(&strings[row * width..][..width], &separator)?;
            out[row] = text.finish();
            Ok(())
        })
    });
    b.kernel1(kernel, &[x], DType::String, shape)
}

fn join(b: &mut Builder, c: &Call<'_>) -> Result<Val> {
    let shaped: Vals = c.inputs.iter().copied().filter(|&input| b.rank(input) > 0).collect();
    b.same_shape(&shaped)?;
    let shape = shaped.first().map(|&first| b.sizes(first)).unwrap_or_default();
    let columns = c.inputs.iter().map(|&input| b.broadcast(input, &shape)).collect::<Result<Vals>>()?;
    let rows = b.stack(&columns, shape.len())?;
    join_rows(b, rows, c.bytes("separator")?, &shape)
}

/// The axis that is listed first varies fastest.
fn reduce_join(b: &mut Builder, c: &Call<'_>) -> Result<Val> {
    let sizes = b.sizes(c[0]);
    let reduced = distinct_axes(&b.ints(c[1])?, sizes.len())?;
    let kept = (0..sizes.len()).filter(|axis| !reduced.contains(axis));
    let order: Shape = kept.clone().chain(reduced.iter().rev().copied()).collect();
    let shape: Sizes = match c.flag("keep_dims")? {
        true => (0..sizes.len()).map(|axis| if reduced.contains(&axis) { Size::ONE } else { sizes[axis] }).collect(),
        false => kept.map(|axis| sizes[axis]).collect(),
    };
    let rows = b.transpose(c[0], &order)?;
    join_rows(b, rows, c.bytes("separator")?, &shape)
}

fn segment_join(b: &mut Builder, c: &Call<'_>) -> Result<Val> {
    expect_strings(b, c[0])?;
    let (sizes, leading) = (b.sizes(c[0]), b.sizes(c[1]));
    let misfit = || error!(Shape, "the ids' shape {} does not start {}", Dims(&leading), Dims(&sizes));
    let inner = after_prefix(&sizes, &leading, &misfit)?;
    let segments = b.size_in(c[2])?;
    require!(segments.at_least(0), InvalidArgument, "num_segments is {segments}, which is negative");
    let separator = c.bytes("separator")?.to_vec();
    let kernel = Kernel::new(move |io| {
        let (strings, ids) = (io.strings(0)?, io.input::<i64>(1)?);
        let shape = io.output_shape()?;
        let (segments, width) = (shape[0], shape[1..].iter().product::<usize>());
        let mut order = Table::of(ids.iter().copied().zip(0..ids.len()))?;
        order.items.sort_unstable();
        let out = io.string_output()?;
        let mut text = io.text();
        for members in order.chunk_by(|a, b| a.0 == b.0) {
            let segment = in_range(members[0].0, segments)?;
            for column in 0..width {
                let pieces = members.iter().map(|&(_, row)| strings[row * width + column]);
                // No separator comes before the first text.
                text.push_joined(pieces.skip_while(|piece| piece.is_empty()), &separator)?;
                out[segment * width + column] = text.finish();
            }
        }
        Ok(())
    });
    let ids = indices(b, c[1])?;
    b.kernel1(kernel, &[c[0], ids], DType::String, &joined(&[&[segments], &inner]))
}

struct NGrams {
    widths: Vec<usize>,
    /// The most pads at either end of a sequence. No n-gram is all pads.
    most_pads: usize,
    keeps_short: bool,
    pads: [Vec<u8>; 2],
    separator: Vec<u8>,
}

impl NGrams {
    /// For a sequence of `len` tokens: each width of n-gram, with its count.
    fn kinds(&self, len: usize) -> impl Iterator<Item = (usize, usize)> {
        let count = move |&width: &usize| (width, (len + 2 * self.pad_count(width) + 1).saturating_sub(width));
        let asked = self.widths.iter().map(count);
        let is_short = self.keeps_short && len > 0 && asked.clone().all(|(_, count)| count == 0);
        asked.chain(is_short.then(|| (len + 2 * self.most_pads, 1)))
    }

    fn pad_count(&self, width: usize) -> usize {
        self.most_pads.min(width - 1)
    }

    /// The n-gram that starts at a position of the padded sequence.
    fn make<'a>(
        &self,
        tokens: &[Str<'a>],
        width: usize,
        start: usize,
        text: &mut TextWriter<'_, 'a>,
    ) -> Result<Str<'a>> {
        if width == 1 {
            return Ok(tokens[start]);
        }
        let piece = |position: usize| match position.checked_sub(self.pad_count(width)) {
            None => &self.pads[0][..],
            Some(position) => tokens.get(position).map_or(&self.pads[1][..], |token| token.bytes()),
        };
        text.push_joined((start..start + width).map(piece), &self.separator)?;
        Ok(text.finish())
    }

    fn run(&self, io: &mut Io<'_>, index_type: DType) -> Result<()> {
        let (tokens, splits) = (io.strings(0)?, io.input::<i64>(1)?);
        let sequences = Partition::splits(splits, Some(tokens.len()))?;
        let rows = splits.len() - 1;
        // Without any token, not even pads make an n-gram.
        let kinds = |row: usize| self.kinds(sequences.items(row..row + 1).len()).filter(|_| !tokens.is_empty());
        let count = |row: usize| kinds(row).fold(0, |total: usize, (_, count)| total.saturating_add(count));
        let total = (0..rows).map(count).fold(0, usize::saturating_add);
        let mut out = io.sized_strings(&[total])?.iter_mut();
        let mut ends = IndexWriter::new(io, index_type, rows + 1, total)?;
        ends.push(0);
        for_each_row(io, rows, |row, text| {
            for (width, count) in kinds(row) {
                for (start, out) in (0..count).zip(&mut out) {
                    *out = self.make(&tokens[sequences.items(row..row + 1)], width, start, text)?;
                }
            }
            ends.push(total - out.len());
            Ok(())
        })
    }
}

fn ngrams(b: &mut Builder, c: &Call<'_>) -> Result<Vals> {
    const MOST_WIDTH: i64 = 1 << 16;
    expect_strings(b, c[0])?;
    axes_of::<1>(b, c[0], "the tokens")?;
    let [splits] = axes_of(b, c[1], "the splits")?;
    let widths = c.ints("ngram_widths")?;
    let fits = widths.iter().all(|width| (1..=MOST_WIDTH).contains(width));
    ensure!(fits, InvalidArgument, "the widths {} are not all from 1 to {MOST_WIDTH}", Dims(&widths));
    let most_pads = c.int("pad_width")?;
    let keeps_short = c.flag("preserve_short_sequences")?;
    ensure!(most_pads >= 0 || !keeps_short || !widths.is_empty(), InvalidArgument, "pad_width needs a width to follow");
    let ngrams = NGrams {
        widths: widths.iter().map(|&width| width as usize).collect(),
        most_pads: if most_pads < 0 { MOST_WIDTH } else { most_pads.min(MOST_WIDTH) } as usize,
        keeps_short,
        pads: [c.bytes("left_pad")?.to_vec(), c.bytes("right_pad")?.to_vec()],
        separator: c.bytes("separator")?.to_vec(),
    };
    let index_type = b.dtype(c[1]);
    let inputs = [c[0], indices(b, c[1])?];
    let types = [Ty::tensor(DType::String, &[found(0)]), Ty::tensor(index_type, &[splits])];
    finding(b, Kernel::new(move |io| ngrams.run(io, index_type)), &inputs, &types, &[])
}
