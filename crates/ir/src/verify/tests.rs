use std::sync::Arc;

use base::error::ErrorKind;
use base::tensor::DType;
use kernels::{Func, IndexMode, PadMode, Reducer};
use runtime::{CancellationToken, Target};

use crate::{BlockId, Builder, Def, InstId, Kernel, Op, Prim, Ty, Val};

fn builder() -> Builder {
    Builder::new(Target::default(), true, Arc::default(), CancellationToken::default())
}

fn input(b: &mut Builder, dtype: DType, shape: &[usize]) -> Val {
    b.param(BlockId::INPUTS, Ty::tensor(dtype, shape))
}

fn producer(b: &Builder, value: Val) -> InstId {
    let Def::Output(id) = b[b.base(value)].def else { panic!("{value:?} has no producer") };
    id
}

/// The program is well formed until `damage` is done to it.
#[track_caller]
fn catches(mut b: Builder, fault: &str, damage: impl FnOnce(&mut Builder)) {
    let root = b.block;
    b.verify(root).unwrap();
    damage(&mut b);
    let error = b.verify(root).unwrap_err();
    assert!(error.kind() == ErrorKind::Internal && error.message().contains(fault), "{error}");
}

/// `-x`, and `x - x`.
fn two_steps() -> (Builder, [Val; 2]) {
    let mut b = builder();
    let x = input(&mut b, DType::F32, &[4, 3]);
    let negated = b.map(Func::Neg, &[x]).unwrap();
    let sum = b.add(x, negated).unwrap();
    (b, [negated, sum])
}

/// A loop that squares its variable, with the square and the loop's output.
fn squaring_loop() -> (Builder, Val, Val) {
    let mut b = builder();
    let x = input(&mut b, DType::F32, &[3]);
    let trips = input(&mut b, DType::I32, &[]);
    let mut square = x;
    let outputs = b.counted_loop(trips, &[x], |b, _, variables| {
        square = b.mul(variables[0], variables[0])?;
        Ok(vec![square])
    });
    (b, square, outputs.unwrap()[0])
}

#[test]
fn a_use_before_its_definition_is_caught() {
    let (b, _) = two_steps();
    let root = b.block;
    catches(b, "does not dominate", |b| b.ir[root].insts.reverse());
}

#[test]
fn a_use_outside_the_block_of_its_definition_is_caught() {
    let (b, square, _) = squaring_loop();
    let root = b.block;
    catches(b, "does not dominate", |b| b.ir[root].results = vec![square]);
}

#[test]
fn a_second_assignment_and_a_stale_producer_are_caught() {
    let (b, [negated, _]) = two_steps();
    let root = b.block;
    let id = producer(&b, negated);
    catches(b, "assigned twice", |b| b.ir[root].insts.push(id));
    let (b, [_, sum]) = two_steps();
    catches(b, "not assigned where it says", |b| b.ir[sum].def = Def::Output(id));
}

#[test]
fn a_block_in_the_wrong_parent_is_caught() {
    let (b, square, _) = squaring_loop();
    let body = b[square].block;
    catches(b, "is not nested", |b| b.ir[body].parent = BlockId::INPUTS);
}

#[test]
fn a_view_that_reaches_outside_its_base_is_caught() {
    for (step, shift) in [(1, 1), (-1, -1)] {
        let (mut b, [_, sum]) = two_steps();
        let rows = b.stride(sum, 0, if step > 0 { 2 } else { 1 }, 2, step).unwrap();
        b.copy(rows).unwrap();
        catches(b, "reaches outside", |b| {
            let Def::View { offset, .. } = &mut b.ir[rows].def else { panic!("it is a view") };
            *offset = *offset + shift;
        });
    }
}

#[test]
fn a_loop_whose_body_changes_a_type_is_caught() {
    let (b, square, _) = squaring_loop();
    let body = b[square].block;
    catches(b, "ill-typed", |b| b.ir[body].results.reverse());
}

#[test]
fn a_closure_on_a_strided_view_is_caught() {
    let (mut b, [_, sum]) = two_steps();
    let out = b.kernel1(Kernel::new(|_| Ok(())), &[sum], DType::F32, &[1]).unwrap();
    let transposed = b.transpose(sum, &[1, 0]).unwrap();
    let id = producer(&b, out);
    catches(b, "is_dense", |b| b.ir[id].inputs[0] = transposed);
}

#[test]
fn an_output_of_another_shape_or_dtype_is_caught_for_each_primitive() {
    type Work = fn(&mut Builder, Val, Val) -> base::error::Result<Val>;
    let works: [Work; 10] = [
        |b, x, _| b.map(Func::Exp, &[x]),
        |b, x, _| b.reduce(Reducer::Sum, x, &[0], false),
        |b, x, _| b.copy(x),
        |b, x, _| b.concat(&[x, x], 1),
        |b, x, _| b.pad_from_itself(x, &[(0, 0), (1, 2)], PadMode::Reflect),
        |b, x, _| b.pack(x),
        |b, x, _| b.matmul(x, x),
        |b, x, indices| b.gather(x, indices, 0, 0, IndexMode::Checked),
        |b, x, indices| b.scatter_nd(Some(Func::Add), x, indices, x, IndexMode::Checked),
        |b, x, indices| b.pick(indices, 0, 0).and_then(|index| b.row(x, index)),
    ];
    for work in works {
        for changes_dtype in [false, true] {
            let mut b = builder();
            let x = input(&mut b, DType::F32, &[3, 3]);
            let indices = input(&mut b, DType::I32, &[3, 1]);
            let out = work(&mut b, x, indices).unwrap();
            let out = b.base(out);
            catches(b, "ill-typed", |b| {
                let crate::ValueData { ty: Ty::Tensor(dtype, sizes), dims, .. } = &mut b.ir[out] else {
                    panic!("it is a tensor")
                };
                if changes_dtype {
                    *dtype = DType::F64;
                } else {
                    dims[0] += 1;
                    sizes[0] = dims[0].into();
                }
            });
        }
    }
}

#[test]
fn a_mirror_that_is_wider_than_its_source_is_caught() {
    let (mut b, [_, sum]) = two_steps();
    let padded = b.pad_from_itself(sum, &[(0, 0), (3, 0)], PadMode::Symmetric).unwrap();
    let id = producer(&b, padded);
    catches(b, "widest_margin", |b| {
        let Op::Prim(Prim::Pad(padding)) = &mut b.ir[id].op else { panic!("it is a padding") };
        padding.mode = PadMode::Reflect;
    });
}
