//! Loop, Scan and SequenceMap.

use std::cell::Cell;

use super::condition;
use super::iteration::{Iteration, Operands, iterate, stacked};
use crate::Call;
use crate::array::shapes::reverse;
use crate::lower::{Item, Items, Lowering, hands_back, lists};
use crate::shared::given_size;
use base::error::{Result, bail, ensure};
use base::tensor::{self, DType};
use graph::{Attr, Function};
use ir::{Builder, Kernel, Size, Val, require};

pub fn repeat(lw: &mut Lowering<'_>, c: &Call<'_, Item>) -> Result<Items> {
    let operands = Operands::of(c)?;
    let trips = c.get(0).map(|trips| lw.scalar(trips, DType::I64).map_err(|error| error.within("the count of trips")));
    let trips = trips.transpose()?;
    let first = match c.get(1) {
        Some(first) => condition(lw, first)?,
        None => lw.b.scalar(DType::Bool, 1.0)?,
    };
    // Exporters write a counted loop with a condition that stays true, which shows only when the body is lowered.
    let may_stop = Cell::new(lw.b.splat(first) != Some(1.0));
    let mut ends = Ok(Items::new());
    if !may_stop.get() {
        ends = trips_of_loop(lw, &operands, trips, None, &may_stop);
    }
    if may_stop.get() {
        ends = trips_of_loop(lw, &operands, trips, Some(first), &may_stop);
    }
    let mut ends = ends?;
    for (number, end) in ends.iter_mut().enumerate().skip(operands.starts.len()) {
        *end = stacked(lw, c, number + 1, end)?;
    }
    Ok(ends)
}

/// Without the `first` condition it assumes that every one holds; if that proves wrong, it sets `may_stop` and fails.
fn trips_of_loop(
    lw: &mut Lowering<'_>,
    operands: &Operands<'_>,
    trips: Option<Val>,
    first: Option<Val>,
    may_stop: &Cell<bool>,
) -> Result<Items> {
    let (body, count, conditions) = (operands.body, operands.starts.len(), usize::from(first.is_some()));
    let starts: Vec<Item> = first.map(Item::Value).into_iter().chain(operands.starts.iter().cloned()).collect();
    let unchanged: Vec<bool> = (1 - conditions..=count).map(|result| hands_back(body, result + 1, result)).collect();
    let collected = body.results.len() - 1 - count;
    let iteration =
        Iteration { body, trips, is_conditional: first.is_some(), starts: &starts, unchanged: &unchanged, collected };
    let mut ends = iterate(lw, &iteration, &|lw, number, carried| {
        let own = [lw.b.cast(number, DType::I64)?, lw.b.scalar(DType::Bool, 1.0)?];
        let own = [as_declared(lw.b, body, 0, own[0])?, as_declared(lw.b, body, 1, own[1])?];
        let mut ends = lw.function(body, &[&own, &carried[conditions..], &operands.captured].concat())?;
        let goes_on = condition(lw, &ends.remove(0))?;
        if first.is_some() {
            // A condition that is handed back was true, or this trip would not have begun.
            ends.insert(0, if unchanged[0] { carried[0].clone() } else { Item::Value(goes_on) });
        } else if lw.b.splat(goes_on) != Some(1.0) {
            may_stop.set(true);
            bail!(Internal, "the loop's condition varies");
        }
        Ok(ends)
    })?;
    ends.drain(..conditions);
    Ok(ends)
}

/// A scalar, as a vector of one element if the body declares its parameter so.
fn as_declared(b: &mut Builder, body: &Function, param: usize, scalar: Val) -> Result<Item> {
    match body.graph[body.params[param]].attrs.get("shape") {
        Some(Attr::Shape(shape)) if shape.rank() == Some(1) => b.reshape(scalar, &[1]).map(Item::Value),
        _ => Ok(Item::Value(scalar)),
    }
}

/// An attribute that has an integer for each of `count` tensors, which are 0 if it is absent.
fn one_each(c: &Call<'_, Item>, name: &str, count: usize) -> Result<Vec<i64>> {
    let values = if c.has(name) { c.ints(name)? } else { vec![0; count] };
    ensure!(values.len() == count, InvalidArgument, "attribute \"{name}\" has {} values, not {count}", values.len());
    Ok(values)
}

/// Applies a rule that gives one tensor.
fn apply(
    lw: &mut Lowering<'_>,
    inputs: &[Item],
    rule: impl Fn(&mut Builder, &[Val]) -> Result<Val> + Send + Sync + 'static,
) -> Result<Item> {
    Ok(lw.apply(inputs, 1, false, move |b, x| Ok([rule(b, x)?].into_iter().collect()))?.remove(0))
}

/// `x` along its first axis in a scan's direction.
fn directed(b: &mut Builder, x: Val, direction: i64) -> Result<Val> {
    ensure!(matches!(direction, 0 | 1), InvalidArgument, "a direction is 0 or 1, not {direction}");
    if direction == 1 && b.rank(x) > 0 { reverse(b, x, 0) } else { Ok(x) }
}

/// The list of a tensor's slices along an axis.
fn slices(lw: &mut Lowering<'_>, tensor: &Item, axis: i64, direction: i64) -> Result<Item> {
    let table = apply(lw, std::slice::from_ref(tensor), move |b, x| {
        let moved = b.move_axis(x[0], tensor::axis(axis, b.rank(x[0]))?, 0)?;
        directed(b, moved, direction)
    })?;
    let (table, any) = (lw.value(&table)?, lists::any_shape(lw)?);
    lists::rows(lw, table, any)
}

/// The length that these lists share.
fn common_len(lw: &mut Lowering<'_>, scanned: &[&Item]) -> Result<Val> {
    let lens = scanned.iter().map(|list| lists::len(lw, list)).collect::<Result<Vec<_>>>()?;
    if lens.len() == 1 {
        return Ok(lens[0]);
    }
    if let Some(sizes) = lens.iter().map(|&len| given_size(lw.b, len)).collect::<Result<Option<Vec<Size>>>>()? {
        let first = sizes[0];
        for other in sizes {
            require!(other.equals(first), Shape, "its inputs have {first} and {other} items");
        }
        return Ok(lens[0]);
    }
    let check = Kernel::new(|io| {
        let first = io.input::<i32>(0)?[0];
        for other in 1..io.input_count() {
            let other = io.input::<i32>(other)?[0];
            ensure!(other == first, Shape, "its inputs have {first} and {other} items");
        }
        io.output::<i32>()?[0] = first;
        Ok(())
    });
    lw.b.kernel1(check, &lens, DType::I32, &[])
}

/// Makes a trip for each position of the lists among `scanned`. `step` gets the carried values, and then the item of
/// each list or the whole of each tensor.
fn walk(
    lw: &mut Lowering<'_>,
    body: &Function,
    starts: &[Item],
    scanned: &[Item],
    collected: usize,
    step: &dyn Fn(&mut Lowering<'_>, Vec<Item>) -> Result<Items>,
) -> Result<Items> {
    let is_list: Vec<bool> = scanned.iter().map(|item| lists::is_list(lw, item)).collect();
    ensure!(is_list.first() == Some(&true), DType, "expected a sequence, not a tensor");
    let walked: Vec<&Item> = scanned.iter().zip(&is_list).filter(|(_, is_list)| **is_list).map(|it| it.0).collect();
    let trips = Some(common_len(lw, &walked)?);
    let unchanged: Vec<bool> = (0..starts.len()).map(|k| hands_back(body, k, k)).collect();
    let iteration = Iteration { body, trips, is_conditional: false, starts, unchanged: &unchanged, collected };
    iterate(lw, &iteration, &|lw, number, carried| {
        let (mut args, any) = (carried.to_vec(), lists::any_shape(lw)?);
        for (item, &is_list) in scanned.iter().zip(&is_list) {
            args.push(if is_list { lists::get(lw, item, number, any)? } else { item.clone() });
        }
        step(lw, args)
    })
}

/// Runs the body along lists. It gives the last states, and then the other results as lists.
fn run_along(lw: &mut Lowering<'_>, operands: &Operands<'_>, starts: &[Item], scanned: &[Item]) -> Result<Items> {
    let Operands { body, captured, .. } = operands;
    let collected = body.results.len() - starts.len();
    walk(lw, body, starts, scanned, collected, &|lw, args| lw.function(body, &[&args[..], captured].concat()))
}

pub fn map(lw: &mut Lowering<'_>, c: &Call<'_, Item>) -> Result<Items> {
    let operands = Operands::of(c)?;
    run_along(lw, &operands, &[], &operands.scanned)
}

pub fn scan(lw: &mut Lowering<'_>, c: &Call<'_, Item>) -> Result<Items> {
    let operands = Operands::of(c)?;
    let (states, count) = (operands.starts.len(), operands.scanned.len());
    let ways = one_each(c, "scan_input_axes", count)?.into_iter().zip(one_each(c, "scan_input_directions", count)?);
    let scanned =
        operands.scanned.iter().zip(ways).map(|(input, (axis, direction))| slices(lw, input, axis, direction));
    let scanned = scanned.collect::<Result<Vec<_>>>()?;
    let mut ends = run_along(lw, &operands, &operands.starts, &scanned)?;
    let count = ends.len() - states;
    let ways = one_each(c, "scan_output_axes", count)?.into_iter().zip(one_each(c, "scan_output_directions", count)?);
    for ((result, end), (axis, direction)) in ends.iter_mut().enumerate().skip(states).zip(ways) {
        *end = stacked(lw, c, result, end)?;
        if (axis, direction) != (0, 0) {
            *end = apply(lw, std::slice::from_ref(end), move |b, x| {
                let table = directed(b, x[0], direction)?;
                b.move_axis(table, 0, tensor::axis(axis, b.rank(table))?)
            })?;
        }
    }
    Ok(ends)
}

/// The Scan of opset 8, whose tensors all have a batch axis first. Outputs are zeros past each sequence's length.
pub fn scan_batch(lw: &mut Lowering<'_>, c: &Call<'_, Item>) -> Result<Items> {
    let operands = Operands::of(c)?;
    let (states, count) = (operands.starts.len(), operands.scanned.len());
    let directions = one_each(c, "directions", count)?;
    let batched = operands.starts.iter().chain(&operands.scanned).chain(c.get(0));
    let batched = batched.map(|input| slices(lw, input, 0, 0)).collect::<Result<Vec<_>>>()?;
    let example = |lw: &mut Lowering<'_>, args: Vec<Item>| {
        let (starts, inputs, len) = (&args[..states], &args[states..states + count], args.get(states + count));
        let mut scanned = Vec::new();
        for (input, &direction) in inputs.iter().zip(&directions) {
            let used = len.map(|len| apply(lw, &[input.clone(), len.clone()], first_rows)).transpose()?;
            scanned.push(slices(lw, used.as_ref().unwrap_or(input), 0, direction)?);
        }
        let mut ends = run_along(lw, &operands, starts, &scanned)?;
        for (result, end) in ends.iter_mut().enumerate().skip(states) {
            *end = stacked(lw, c, result, end)?;
            if len.is_some() {
                *end = apply(lw, &[end.clone(), inputs[0].clone()], padded_like)?;
            }
        }
        Ok(ends)
    };
    let ends = walk(lw, operands.body, &[], &batched, operands.body.results.len(), &example)?;
    ends.iter().enumerate().map(|(result, list)| stacked(lw, c, result, list)).collect()
}

fn first_rows(b: &mut Builder, x: &[Val]) -> Result<Val> {
    let (len, most) = (b.size_in(x[1])?, b.sizes(x[0]).first().copied().unwrap_or(Size::ZERO));
    let checked = b.derive(&[len, most], 1, |given| {
        let (len, most) = (given[0], given[1]);
        let fits = len.at_least(0).holds() && len.at_most(most).holds();
        ensure!(fits, InvalidArgument, "a sequence's length is {len}, not 0 to {most}");
        Ok(given[..1].into())
    })?;
    b.slice(x[0], 0, 0, checked[0])
}

/// The first tensor with rows of zeros after it, until it has as many as the second.
fn padded_like(b: &mut Builder, x: &[Val]) -> Result<Val> {
    let mut amounts = vec![(Size::ZERO, Size::ZERO); b.rank(x[0])];
    amounts[0].1 = b.size(x[1], 0) - b.size(x[0], 0);
    let zero = b.like(x[0], 0.0)?;
    b.pad_by(x[0], &amounts, zero)
}
