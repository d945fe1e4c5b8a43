//! Decoding the outputs of a network that was trained by connectionist temporal classification.

mod beam;

use crate::found::{finding, sparse_types};
use crate::math::softmax::log_softmax;
use crate::math::{indices, wide_float};
use crate::shared::{axes_of, expect_shape};
use crate::{Call, OpDef, multi};
use base::error::{Result, ensure};
use base::tensor::{self, DType};
use ir::{Builder, Kernel, Size, Ty, Val, Vals, require};
use kernels::Reducer;

pub const OPS: &[OpDef] = &[
    multi(
        "CTCGreedyDecoder(inputs: T, sequence_length: int32) -> (decoded_indices: int64, decoded_values: int64, \
         decoded_shape: int64, log_probability: T) {merge_repeated=false, blank_index=-1, T=float32}",
        greedy,
    ),
    multi(
        "CTCBeamSearchDecoder(inputs: T, sequence_length: int32) -> (decoded_indices: top_paths*int64, \
         decoded_values: top_paths*int64, decoded_shape: top_paths*int64, log_probability: T) \
         {beam_width, merge_repeated=true, T=float32}",
        beam_search,
    ),
];

/// What follows a path's last label in its row.
const END: i64 = -1;

/// The steps, sequences and classes of the node's input, and the lengths as int64.
fn measure(b: &mut Builder, c: &Call<'_>) -> Result<([Size; 3], Val)> {
    let [steps, batch, classes] = axes_of(b, c[0], "the inputs")?;
    for size in [batch, classes] {
        require!(size.at_least(1), Shape, "there are no sequences or no classes");
    }
    expect_shape(b, c[1], "the lengths", &[batch])?;
    Ok(([steps, batch, classes], indices(b, c[1])?))
}

fn length(given: i64, steps: usize) -> Result<usize> {
    ensure!(given <= steps as i64, Failed, "length {given} is out of range for {steps} steps");
    Ok(given.max(0) as usize)
}

/// The indices, values and shape of the sparse tensor that holds these rows of labels.
fn sparse(b: &mut Builder, paths: Val) -> Result<Vals> {
    let kernel = Kernel::new(|io| {
        let [batch, steps] = io.view(0)?.shape().as_chunks().0[0];
        let paths = io.input::<i64>(0)?;
        let labelled = || (0..paths.len()).filter(|&at| paths[at] != END);
        let count = labelled().count();
        let tuples = io.sized_output::<[i64; 2]>(DType::I64, &[count, 2])?;
        let labels = io.sized_output::<i64>(DType::I64, &[count])?;
        for (entry, at) in labelled().enumerate() {
            tuples[entry] = [(at / steps) as i64, (at % steps) as i64];
            labels[entry] = paths[at];
        }
        let longest = tuples.iter().map(|[_, position]| position + 1).max().unwrap_or(0);
        io.output()?.copy_from_slice(&[batch as i64, longest]);
        Ok(())
    });
    finding(b, kernel, &[paths], &sparse_types(DType::I64, 2), &[b.count(paths)])
}

fn greedy(b: &mut Builder, c: &Call<'_>) -> Result<Vals> {
    let ([steps, batch, classes], lengths) = measure(b, c)?;
    let blank =
        tensor::axis(c.int("blank_index")?, classes.number()).map_err(|error| error.within("blank_index"))? as i64;
    let merges = c.flag("merge_repeated")?;
    let best = b.reduce(Reducer::ArgMax, c[0], &[2], false)?;
    let scores = b.reduce(Reducer::Max, c[0], &[2], false)?;
    let kernel = Kernel::new(move |io| {
        let [steps, batch] = io.view(0)?.shape().as_chunks().0[0];
        let (best, scores, lengths) = (io.input::<i64>(0)?, io.input::<f64>(1)?, io.input::<i64>(2)?);
        let paths = io.output::<i64>()?;
        paths.fill(END);
        for (member, cost) in io.output::<f64>()?.iter_mut().enumerate() {
            let places = (0..length(lengths[member], steps)?).map(|step| step * batch + member);
            *cost = places.clone().fold(0.0, |cost, at| cost - scores[at]);
            let is_new = |at: usize| !merges || at < batch || best[at] != best[at - batch];
            let labels = places.filter(|&at| best[at] != blank && is_new(at));
            paths[member * steps..].iter_mut().zip(labels).for_each(|(label, at)| *label = best[at]);
        }
        Ok(())
    });
    let inputs = [best, b.cast(scores, DType::F64)?, lengths];
    let found = b.kernel(
        kernel,
        &inputs,
        &[Ty::tensor(DType::I64, &[batch, steps]), Ty::tensor(DType::F64, &[batch, Size::ONE])],
    )?;
    let mut outputs = sparse(b, found[0])?;
    outputs.push(b.cast(found[1], b.dtype(c[0]))?);
    Ok(outputs)
}

fn beam_search(b: &mut Builder, c: &Call<'_>) -> Result<Vals> {
    let ([steps, batch, _], lengths) = measure(b, c)?;
    let (wanted, width) = (c.outputs / 3, c.int("beam_width")?);
    ensure!((1..=width).contains(&(wanted as i64)), InvalidArgument, "{wanted} paths do not fit a beam of {width}");
    b.afford(wanted)?;
    let merges = c.flag("merge_repeated")?;
    let kernel = Kernel::new(move |io| {
        let [steps, batch, classes] = io.view(0)?.shape().as_chunks().0[0];
        let (scores, lengths) = (io.input::<f64>(0)?, io.input::<i64>(1)?);
        let (paths, totals) = (io.output::<i64>()?, io.output::<f64>()?);
        paths.fill(END);
        let mut search = beam::Search::new(width as usize, steps, classes)?;
        for (member, &len) in lengths.iter().enumerate() {
            search.restart();
            for step in 0..length(len, steps)? {
                io.cancellation().check()?;
                search.advance(&scores[(step * batch + member) * classes..][..classes]);
            }
            for rank in 0..wanted {
                let path = &mut paths[(rank * batch + member) * steps..][..steps];
                totals[member * wanted + rank] = search.write_path(rank, merges, path)?;
            }
        }
        Ok(())
    });
    let logits = wide_float(b, c[0])?;
    let scores = log_softmax(b, logits, &[2])?;
    let inputs = [b.cast(scores, DType::F64)?, lengths];
    let types =
        [Ty::tensor(DType::I64, &[wanted.into(), batch, steps]), Ty::tensor(DType::F64, &[batch, wanted.into()])];
    let found = b.kernel(kernel, &inputs, &types)?;
    let decoded = (0..wanted).map(|rank| b.pick(found[0], 0, rank).and_then(|paths| sparse(b, paths)));
    let decoded = decoded.collect::<Result<Vec<_>>>()?;
    let mut outputs: Vals = (0..3).flat_map(|component| decoded.iter().map(move |path| path[component])).collect();
    outputs.push(b.cast(found[1], b.dtype(c[0]))?);
    Ok(outputs)
}
