use base::error::Result;
use base::tensor::{ALIGN, DType, Tensor};
use ir::{BlockKind, Builder, Op, Val};
use kernels::Func;

use crate::lifetimes::Lifetimes;
use crate::place::{Placement, place};
use crate::testing::{builder, evaluate, input};

/// The placer's own placement of `results` passes, and fails once `damage` is done to it.
#[track_caller]
fn catches(b: &mut Builder, results: &[Val], fault: &str, damage: impl FnOnce(&mut Placement)) {
    let root = b.block;
    b.ir[root].results = results.to_vec();
    let mut placement = place(b, root, &Lifetimes::of(b, root, &[]), &[]).unwrap();
    super::placement(b, root, &placement).unwrap();
    damage(&mut placement);
    let error = super::placement(b, root, &placement).unwrap_err();
    assert!(error.message().contains(fault), "{error}");
}

/// Puts `value` so many bytes after the start of `other`, in its buffer.
fn put(placement: &mut Placement, value: Val, other: Val, bytes: isize) {
    let mut home = placement.homes[&other];
    home.loc = home.loc.plus(bytes);
    placement.homes.insert(value, home);
    placement.memory.fixed += 1 << 20;
}

/// A builder, and a value of this shape in its arena.
fn start(shape: &[usize]) -> Result<(Builder, Val)> {
    let mut b = builder(false);
    let x = input(&mut b, DType::F32, shape);
    let x = b.map(Func::Neg, &[x])?;
    Ok((b, x))
}

/// A loop on one variable, and its output.
fn repeat(b: &mut Builder, first: Val, step: impl FnOnce(&mut Builder, Val) -> Result<Val>) -> Result<Val> {
    let trips = input(b, DType::I32, &[]);
    Ok(b.counted_loop(trips, &[first], |b, _, variables| Ok(vec![step(b, variables[0])?]))?[0])
}

#[test]
fn live_values_that_overlap_are_caught() -> Result<()> {
    let (mut b, x) = start(&[3])?;
    let y = b.map(Func::Exp, &[x])?;
    catches(&mut b, &[x, y], "overlaps", |placement| put(placement, y, x, 0));
    // The elements are apart, but a whole vector is written.
    catches(&mut b, &[x, y], "overlaps", |placement| put(placement, y, x, 16));
    // A value is written even if nothing reads it.
    catches(&mut b, &[x], "overlaps", |placement| put(placement, y, x, 0));
    Ok(())
}

#[test]
fn an_output_on_an_input_that_is_still_being_read_is_caught() -> Result<()> {
    let (mut b, x) = start(&[4, 4])?;
    let product = b.matmul(x, x)?;
    catches(&mut b, &[product], "overlaps", |placement| put(placement, product, x, 0));

    let (mut b, x) = start(&[4, 4])?;
    let row = b.pick(x, 0, 0)?;
    let sum = b.add(x, row)?;
    catches(&mut b, &[sum], "overlaps", |placement| put(placement, sum, x, 0));

    let (mut b, x) = start(&[4, 4])?;
    let shifted = b.map(Func::Exp, &[x])?;
    catches(&mut b, &[shifted], "overlaps", |placement| put(placement, shifted, x, 4));
    Ok(())
}

#[test]
fn a_value_outside_the_arena_or_misaligned_or_without_a_place_is_caught() -> Result<()> {
    let (mut b, x) = start(&[3])?;
    catches(&mut b, &[x], "outside the arena", |placement| placement.memory.fixed = ALIGN - 1);
    catches(&mut b, &[x], "misaligned", |placement| put(placement, x, x, 2));
    catches(&mut b, &[x], "no place", |placement| placement.homes.clear());
    Ok(())
}

#[test]
fn a_write_over_the_table_of_a_live_row_is_caught() -> Result<()> {
    let (mut b, table) = start(&[4, 4])?;
    let index = input(&mut b, DType::I32, &[]);
    let row = b.span(table, index)?;
    let other = b.cast(index, DType::F32)?;
    let sum = b.add(row, other)?;
    catches(&mut b, &[sum], "overlaps", |placement| put(placement, other, table, 0));
    Ok(())
}

#[test]
fn a_write_over_what_the_next_trip_reads_is_caught() -> Result<()> {
    let (mut b, captured) = start(&[3])?;
    let first = b.map(Func::Exp, &[captured])?;
    let mut late = first;
    let last = repeat(&mut b, first, |b, variable| {
        let sum = b.add(variable, captured)?;
        late = b.map(Func::Tanh, &[sum])?;
        b.map(Func::Neg, &[late])
    })?;
    catches(&mut b, &[last], "overlaps", |placement| put(placement, late, captured, 0));
    catches(&mut b, &[last], "not where its variable is", |placement| put(placement, last, last, 1 << 16));
    Ok(())
}

#[test]
fn a_write_in_one_arm_over_what_is_read_after_the_branch_is_caught() -> Result<()> {
    let (mut b, x) = start(&[3])?;
    let choice = input(&mut b, DType::Bool, &[]);
    let root = b.block;
    let arms = [(); 2].map(|()| b.new_block(BlockKind::Once, root));
    b.block = arms[0];
    let inner = b.map(Func::Exp, &[x])?;
    b.ir[arms[0]].results = vec![b.map(Func::Neg, &[inner])?];
    b.ir[arms[1]].results = vec![x];
    b.block = root;
    let ty = b.ty(x).clone();
    let chosen = b.push(root, Op::Branch(arms.into()), &[choice], &[ty])?[0];
    catches(&mut b, &[chosen, x], "overlaps", |placement| put(placement, inner, x, 0));

    // Only the other arm needs it now.
    b.ir[root].results = vec![chosen];
    let mut placement = place(&b, root, &Lifetimes::of(&b, root, &[]), &[])?;
    put(&mut placement, inner, x, 0);
    super::placement(&b, root, &placement)
}

#[test]
fn an_update_in_place_of_a_table_that_is_still_needed_is_caught() -> Result<()> {
    let (mut b, table) = start(&[4])?;
    let index = input(&mut b, DType::I32, &[]);
    let zero = b.like(table, 0.0)?;
    let updated = b.update(table, index, zero)?;
    catches(&mut b, &[table, updated], "overlaps", |placement| put(placement, updated, table, 0));
    catches(&mut b, &[updated], "in a move between buffers", |placement| {
        put(placement, updated, table, 4);
        placement.homes.entry(updated).and_modify(|home| home.buffer += 1);
    });
    Ok(())
}

#[test]
fn pieces_that_do_not_fill_their_places_are_caught() -> Result<()> {
    let (mut b, x) = start(&[2, 32])?;
    let fed = input(&mut b, DType::F32, &[2, 32]);
    let whole = b.concat(&[x, fed], 1)?;
    catches(&mut b, &[whole], "does not fill it", |placement| placement.gapped.clear());
    catches(&mut b, &[whole], "has gaps", |placement| put(placement, x, whole, 4096));
    catches(&mut b, &[whole], "padding", |placement| put(placement, x, whole, 0));
    Ok(())
}

#[test]
fn a_value_in_either_half_of_a_double_buffer_is_caught() -> Result<()> {
    let (mut b, x) = start(&[32, 32])?;
    let bystander = b.map(Func::Exp, &[x])?;
    let last = repeat(&mut b, x, |b, variable| b.matmul(variable, variable))?;
    for half in [1, 2] {
        catches(&mut b, &[last, bystander], "overlaps", |placement| {
            let (_, offset) = placement.memory.anchors[half];
            placement.homes.entry(bystander).and_modify(|home| home.loc.offset = offset);
        });
    }
    catches(&mut b, &[last], "its next value", |placement| {
        placement.memory.anchors[2].1 = placement.memory.anchors[1].1;
    });
    catches(&mut b, &[last, bystander], "moves a live value", |placement| {
        let next = *placement.swaps.values().next().unwrap();
        put(placement, bystander, next, 0);
    });
    Ok(())
}

#[test]
fn bytes_that_are_also_read_as_wider_elements_stay_aligned_in_a_concatenation() -> Result<()> {
    let bytes = Tensor::new(&[4], &[7u8; 4])?;
    let result = evaluate(&[&bytes], |b, x| {
        let word = b.bitcast(x[0], DType::I32, &[1])?;
        let again = b.bitcast(word, DType::U8, &[4])?;
        let head = b.slice(x[0], 0, 0, 1)?;
        let joined = b.concat(&[head, again], 0)?;
        let joined = b.cast(joined, DType::I32)?;
        b.add(joined, word)
    });
    assert_eq!(result, Ok(vec![f64::from(0x0707_070e); 5]));
    Ok(())
}

#[test]
fn a_long_chain_of_nested_pieces_is_verified_in_a_small_stack() {
    let work = || -> Result<()> {
        let (mut b, mut x) = start(&[1])?;
        let zero = b.like(x, 0.0)?;
        for _ in 0..20_000 {
            x = b.pad(x, &[(1, 0)], zero)?;
        }
        catches(&mut b, &[x], "outside the arena", |placement| placement.memory.fixed = ALIGN);
        b.verify(b.block)
    };
    std::thread::Builder::new().stack_size(128 << 10).spawn(work).unwrap().join().unwrap().unwrap();
}
