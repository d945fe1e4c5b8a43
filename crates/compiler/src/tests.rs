//! Gather, scatter and pad, from the builder to a run.

use base::error::Result;
use base::tensor::{DType, Tensor};
use ir::{Builder, Op, Prim, Val};
use kernels::{Func, IndexMode, PadMode};

use crate::testing::{builder, evaluate, input};

const MODES: [IndexMode; 3] = [IndexMode::Checked, IndexMode::FromEnd, IndexMode::Lenient];

fn tensor(dtype: DType, shape: &[usize], values: impl IntoIterator<Item = i32>) -> Tensor {
    let values: Vec<f64> = values.into_iter().take(shape.iter().product()).map(f64::from).collect();
    Tensor::from_f64s(dtype, shape, &values).unwrap()
}

fn numbers(values: &[i32]) -> Result<Vec<f64>, String> {
    Ok(values.iter().copied().map(f64::from).collect())
}

/// The coordinates of each element, in row-major order.
fn coordinates(shape: &[usize]) -> Vec<Vec<usize>> {
    let extend = |prefixes: Vec<Vec<usize>>, &size: &usize| {
        prefixes.iter().flat_map(|prefix| (0..size).map(move |last| [&prefix[..], &[last]].concat())).collect()
    };
    shape.iter().fold(vec![Vec::new()], extend)
}

fn flat(shape: &[usize], at: &[usize]) -> usize {
    shape.iter().zip(at).fold(0, |sum, (size, position)| sum * size + position)
}

/// Where an index points by definition.
fn resolve(mode: IndexMode, index: i32, size: usize) -> Result<Option<usize>, String> {
    let position = if mode == IndexMode::FromEnd && index < 0 { index + size as i32 } else { index };
    match mode {
        _ if (0..size as i32).contains(&position) => Ok(Some(position as usize)),
        IndexMode::Lenient => Ok(None),
        _ => Err(format!("index {index} is out of range for size {size}")),
    }
}

#[test]
fn gathers_and_scatters_of_elements_follow_their_definition() {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..150 {
        let shape: Vec<usize> = (0..rng.usize(1..5)).map(|_| rng.usize(1..4)).collect();
        let axis = rng.usize(..shape.len());
        let size = shape[axis] as i32;
        let mut used: Vec<usize> = shape.iter().map(|&size| rng.usize(1..=size)).collect();
        used[axis] = rng.usize(1..5);
        let mode = MODES[rng.usize(..3)];
        let range = [0..size, -size..size, -size - 1..size + 1][rng.usize(..3)].clone();
        let given: Vec<i32> = coordinates(&used).iter().map(|_| rng.i32(range.clone())).collect();
        let target = |(mut at, &index): (Vec<usize>, &i32)| {
            let position = resolve(mode, index, shape[axis])?;
            at[axis] = position.unwrap_or(0);
            Ok(position.map(|_| flat(&shape, &at)))
        };
        let targets: Result<Vec<Option<usize>>, String> =
            coordinates(&used).into_iter().zip(&given).map(target).collect();

        let dtype = [DType::I16, DType::F32, DType::F64, DType::I64][rng.usize(..4)];
        let table = tensor(dtype, &shape, 1..);
        let indices = tensor(if rng.bool() { DType::I32 } else { DType::I64 }, &used, given.clone());
        let read = |target: Option<usize>| target.map_or(0.0, |target| target as f64 + 1.0);
        let gathered = evaluate(&[&table, &indices], |b, x| b.gather_elements(x[0], x[1], axis, mode));
        assert_eq!(gathered, targets.clone().map(|targets| targets.into_iter().map(read).collect()));

        type Reference = fn(f64, f64) -> f64;
        let combiners: [(Option<Func>, Reference); 4] = [
            (None, |_, update| update),
            (Some(Func::Sub), |old, update| old - update),
            (Some(Func::Maximum), f64::max),
            (Some(Func::Minimum), f64::min),
        ];
        let (combine, reference) = combiners[rng.usize(..4)];
        let updates = tensor(dtype, &used, 0..);
        let expected = targets.map(|targets| {
            let mut values = table.view().to_f64s().unwrap();
            for (update, target) in targets.into_iter().enumerate() {
                if let Some(target) = target {
                    values[target] = reference(values[target], update as f64);
                }
            }
            values
        });
        let scatter = |b: &mut Builder, x: &[Val]| b.scatter_elements(combine, x[0], x[1], x[2], axis, mode);
        assert_eq!(evaluate(&[&table, &indices, &updates], scatter), expected);
    }
}

#[test]
fn rows_are_gathered_by_batch_and_from_the_end() {
    let table = tensor(DType::F32, &[2, 3, 2], 0..);
    let indices = tensor(DType::I64, &[2, 2, 1], [2, -3, -2, 1]);
    let nd = |mode| evaluate(&[&table, &indices], |b, x| b.gather_nd(x[0], x[1], 1, mode));
    assert_eq!(nd(IndexMode::FromEnd), numbers(&[4, 5, 0, 1, 8, 9, 8, 9]));
    assert_eq!(nd(IndexMode::Lenient), numbers(&[4, 5, 0, 0, 0, 0, 8, 9]));
    assert_eq!(nd(IndexMode::Checked), Err("index -3 is out of range for size 3".into()));
    let last = tensor(DType::I32, &[], [-1]);
    let rows = evaluate(&[&table, &last], |b, x| b.gather(x[0], x[1], 1, 0, IndexMode::FromEnd));
    assert_eq!(rows, numbers(&[4, 5, 10, 11]));
}

#[test]
fn repeated_rows_are_combined_in_order_and_no_neighbour_changes() {
    for dtype in [DType::F16, DType::BF16, DType::F32, DType::F64, DType::U8, DType::I32, DType::U64] {
        for width in [1, 3, 17, 40] {
            let table = tensor(dtype, &[3, width], [120; 120]);
            let indices = tensor(DType::I32, &[3, 1], [2, 0, 2]);
            let updates = tensor(dtype, &[3, width], [2, 3, 4].into_iter().flat_map(|value| vec![value; width]));
            let divide =
                |b: &mut Builder, x: &[Val]| b.scatter_nd(Some(Func::Div), x[0], x[1], x[2], IndexMode::Checked);
            let expected: Vec<i32> = [40, 120, 15].into_iter().flat_map(|value| vec![value; width]).collect();
            assert_eq!(evaluate(&[&table, &indices, &updates], divide), numbers(&expected), "{dtype} {width}");
        }
    }
}

#[test]
fn a_scatter_of_empty_rows_still_checks_its_indices() {
    let rows = tensor(DType::F32, &[2, 0], []);
    let indices = tensor(DType::I32, &[2, 1], [1, 2]);
    let outcome = evaluate(&[&rows, &indices], |b, x| b.scatter_nd(None, x[0], x[1], x[0], IndexMode::Checked));
    assert_eq!(outcome, Err("index 2 is out of range for size 2".into()));
}

#[test]
fn margins_of_any_width_follow_their_mode() {
    let x = tensor(DType::I32, &[3], 1..);
    let wide: [(PadMode, [i32; 13]); 4] = [
        (PadMode::Edge, [1, 1, 1, 1, 1, 1, 2, 3, 3, 3, 3, 3, 3]),
        (PadMode::Reflect, [2, 1, 2, 3, 2, 1, 2, 3, 2, 1, 2, 3, 2]),
        (PadMode::Symmetric, [2, 3, 3, 2, 1, 1, 2, 3, 3, 2, 1, 1, 2]),
        (PadMode::Wrap, [2, 3, 1, 2, 3, 1, 2, 3, 1, 2, 3, 1, 2]),
    ];
    for (mode, expected) in wide {
        for at in coordinates(&[6, 6]) {
            let padded = evaluate(&[&x], |b, x| b.pad_from_itself(x[0], &[(at[0], at[1])], mode));
            assert_eq!(padded, numbers(&expected[5 - at[0]..8 + at[1]]), "{mode:?} {at:?}");
        }
    }
}

#[test]
fn what_is_mirrored_may_be_made_in_its_place() {
    let x = tensor(DType::F32, &[2, 32], 0..);
    let padded = evaluate(&[&x], |b, x| {
        let negated = b.map(Func::Neg, x)?;
        b.pad_from_itself(negated, &[(1, 0), (2, 1)], PadMode::Reflect)
    });
    let row = |first: i32| [2, 1].into_iter().chain(0..32).chain([30]).map(move |column| -first - column);
    assert_eq!(padded, numbers(&Vec::from_iter([32, 0, 32].into_iter().flat_map(row))));
}

#[test]
fn constant_margins_stay_known() -> Result<()> {
    let mut b = builder(true);
    let x = input(&mut b, DType::I32, &[2]);
    let fill = b.like(x, 7.0)?;
    let padded = b.pad(x, &[(1, 2)], fill)?;
    let [before, inside, after] = [(0, 1), (1, 2), (3, 2)].map(|(start, len)| b.slice(padded, 0, start, len));
    assert_eq!((b.ints(before?)?, inside?, b.ints(after?)?), (vec![7], x, vec![7, 7]));
    Ok(())
}

fn is_indexed(op: &Op) -> bool {
    matches!(op, Op::Prim(Prim::Gather(_) | Prim::Scatter(..) | Prim::Pad(_)))
}

#[test]
fn the_same_work_is_done_once_and_before_a_loop() -> Result<()> {
    let mut b = builder(true);
    let table = input(&mut b, DType::F32, &[5, 2]);
    let indices = input(&mut b, DType::I32, &[3, 1]);
    let work = |b: &mut Builder| {
        let rows = b.gather_nd(table, indices, 0, IndexMode::Checked)?;
        let changed = b.scatter_nd(Some(Func::Add), table, indices, rows, IndexMode::Checked)?;
        b.pad_from_itself(changed, &[(0, 0), (1, 1)], PadMode::Edge)
    };
    let trips = b.scalar(DType::I32, 3.0)?;
    let mut inside = table;
    b.counted_loop(trips, &[], |b, _, _| {
        inside = work(b)?;
        Ok(Vec::new())
    })?;
    assert_eq!(work(&mut b)?, inside);
    assert_eq!(b.insts.iter().filter(|inst| is_indexed(&inst.op)).count(), 3);
    Ok(())
}

#[test]
fn gathers_and_paddings_of_a_scan_input_are_done_for_all_trips_at_once() -> Result<()> {
    let work = |b: &mut Builder, x: &[Val]| {
        let trips = b.scalar(DType::I32, 4.0)?;
        let zeros = b.full(DType::F32, &[4], 0.0)?;
        let order = b.array(&[3], &[2, 0, 1])?;
        let sums = b.counted_loop(trips, &[zeros], |b, trip, sums| {
            let row = b.row(x[0], trip)?;
            let permuted = b.gather(row, order, 0, 0, IndexMode::Checked)?;
            let one = b.like(row, 1.0)?;
            let padded = b.pad(permuted, &[(1, 0)], one)?;
            Ok(vec![b.add(sums[0], padded)?])
        })?;
        Ok(sums[0])
    };
    assert_eq!(evaluate(&[&tensor(DType::F32, &[4, 3], 0..)], work), numbers(&[4, 26, 18, 22]));

    let mut b = builder(true);
    let x = input(&mut b, DType::F32, &[4, 3]);
    let root = b.block;
    b.ir[root].results = vec![work(&mut b, &[x])?];
    let root = crate::loops::rewrite(&mut b, root)?;
    assert_eq!(b[root].insts.iter().filter(|&&id| is_indexed(&b[id].op)).count(), 2);
    Ok(())
}

/// With the `jit` feature, the optimised loop is machine code.
#[test]
fn a_scalar_loop_gathers_scatters_and_pads() {
    let run = |mode, given: [i32; 2]| {
        let inputs = [&tensor(DType::I32, &[4], 1..), &tensor(DType::I64, &[2, 1], given)];
        evaluate(&inputs, |b, x| {
            let trips = b.scalar(DType::I32, 51.0)?;
            let tables = b.counted_loop(trips, &x[..1], |b, _, tables| {
                let pair = b.gather_nd(tables[0], x[1], 0, mode)?;
                let wrapped = b.pad_from_itself(pair, &[(1, 0)], PadMode::Wrap)?;
                let swapped = b.slice(wrapped, 0, 0, 2)?;
                let changes = b.sub(swapped, pair)?;
                Ok(vec![b.scatter_nd(Some(Func::Add), tables[0], x[1], changes, mode)?])
            })?;
            Ok(tables[0])
        })
    };
    assert_eq!(run(IndexMode::Checked, [3, 1]), numbers(&[1, 4, 3, 2]));
    assert_eq!(run(IndexMode::FromEnd, [-1, 0]), numbers(&[4, 2, 3, 1]));
    assert_eq!(run(IndexMode::Lenient, [-1, 2]), numbers(&[1, 2, 0, 4]));
    assert_eq!(run(IndexMode::Checked, [0, 4]), Err("index 4 is out of range for size 4".into()));
    assert_eq!(run(IndexMode::FromEnd, [-5, 0]), Err("index -5 is out of range for size 4".into()));
}
