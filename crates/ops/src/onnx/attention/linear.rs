//! Linear attention: each head keeps a matrix, to which a token adds the outer product of its key and its value.

use super::super::recurrent::Recurrence;
use super::count;
use crate::Call;
use crate::math::wide_float;
use crate::shared::{axes_of, expect_shape, joined};
use base::error::{Result, bail, ensure};
use ir::{Builder, Size, ToSizes, Val, Vals, calc, product};

pub fn linear_attention(b: &mut Builder, c: &Call<'_>) -> Result<Vals> {
    let rule = c.text("update_rule")?;
    let (decays, corrects) = match rule {
        "linear" => (false, false),
        "gated" => (true, false),
        "delta" => (false, true),
        "gated_delta" => (true, true),
        _ => bail!(InvalidArgument, "update_rule \"{rule}\" is none of linear, gated, delta and gated_delta"),
    };
    for (position, name, is_needed) in [(4, "decay", decays), (5, "beta", corrects)] {
        let verb = if is_needed { "needs" } else { "takes no" };
        ensure!(c.optional(position).is_some() == is_needed, InvalidArgument, "update_rule \"{rule}\" {verb} {name}");
    }

    // A head of the key serves several states, or its one state serves several queries.
    let query_heads = count(c, "q_num_heads")?;
    let heads = count(c, "kv_num_heads")?;
    let has_own_heads = c.has("v_num_heads") && c.is_set("v_num_heads")?;
    let value_heads = if has_own_heads { count(c, "v_num_heads")? } else { heads };
    let fits = if has_own_heads { query_heads == heads && value_heads % heads == 0 } else { query_heads % heads == 0 };
    ensure!(fits, InvalidArgument, "{query_heads} query, {heads} key and {value_heads} value heads do not go together");
    let (states, queries) = (value_heads / heads, query_heads / heads);

    let [batch, steps, key_size] = axes_of(b, c[1], "key")?;
    let [_, _, value_size] = axes_of(b, c[2], "value")?;
    let (width, value_width) = (key_size.number() / heads, value_size.number() / value_heads);
    ensure!(width > 0 && value_width > 0, Shape, "the key or the value has fewer elements than heads");
    let by_step = |b: &mut Builder, position: usize, what: &str, sizes: [usize; 4]| {
        let sizes = sizes.map(Size::from);
        expect_shape(b, c[position], what, &[batch, steps, product(&sizes)])?;
        let x = wide_float(b, c[position])?;
        let x = b.reshape(x, &joined(&[&[batch, steps], &sizes]))?;
        b.move_axis(x, 1, 0)
    };
    let last_size = |b: &Builder, x: Val| b.sizes(x).last().map(|size| size.number());
    let query = by_step(b, 0, "query", [heads, 1, queries, width])?;
    let key = by_step(b, 1, "key", [heads, 1, 1, width])?;
    let value = by_step(b, 2, "value", [heads, states, 1, value_width])?;
    let mut inputs = Vals::from_slice(&[query, key, value]);
    if decays {
        let rows = if last_size(b, c[4]) == Some(value_heads) { 1 } else { width };
        let decay = by_step(b, 4, "decay", [heads, states, rows, 1])?;
        inputs.push(calc!(b, Exp(decay))?);
    }
    if corrects {
        let sizes = if last_size(b, c[5]) == Some(1) { [1; 4] } else { [heads, states, 1, 1] };
        inputs.push(by_step(b, 5, "beta", sizes)?);
    }

    let batched = |sizes: &[usize]| joined(&[&[batch], &sizes.to_sizes()]);
    let packed_shape = batched(&[value_heads, width, value_width]);
    let state_shape = batched(&[heads, states, width, value_width]);
    let start = match c.optional(3) {
        Some(past) => {
            expect_shape(b, past, "past_state", &packed_shape)?;
            let past = b.cast(past, b.dtype(query))?;
            b.reshape(past, &state_shape)?
        }
        None => b.full(b.dtype(query), &state_shape, 0.0)?,
    };
    let output_shape = batched(&[heads, states, queries, value_width]);
    let output_rows = &[&output_shape[..], &state_shape][..1 + usize::from(c.wants(2))];
    let results = Recurrence { starts: &[start], inputs: &inputs, output_rows }.run(b, |b, carried, rows| {
        let (query, key, mut update) = (rows[0], rows[1], rows[2]);
        let state = if decays { b.mul(carried[0], rows[3])? } else { carried[0] };
        if corrects {
            let recalled = b.matmul(key, state)?;
            update = calc!(b, Mul({ rows[rows.len() - 1] }, Sub(update, recalled)))?;
        }
        let column = b.move_axis(key, 4, 3)?;
        let state = calc!(b, Add(state, Mul(column, update)))?;
        Ok([state, b.matmul(query, state)?, state][..=output_rows.len()].into())
    })?;

    let given_scale = c.float("scale")?;
    let scale = if given_scale == 0.0 { 1.0 / (width as f64).sqrt() } else { given_scale };
    let output = calc!(b, Mul({ results[1] }, scale))?;
    let output = b.move_axis(output, 0, 1)?;
    let output = b.reshape(output, &[batch, steps, value_size * queries])?;
    let state_dtype = b.dtype(c.optional(3).unwrap_or(c[0]));
    let present = b.reshape(results[0], &packed_shape)?;
    let mut outputs = Vals::from_slice(&[b.cast(output, b.dtype(c[0]))?, b.cast(present, state_dtype)?]);
    if let Some(&trajectory) = results.get(2) {
        let trajectory = b.reshape(trajectory, &joined(&[&[steps], &packed_shape]))?;
        let trajectory = b.move_axis(trajectory, 0, 1)?;
        outputs.push(b.cast(trajectory, state_dtype)?);
    }
    Ok(outputs)
}
