//! The checks that a formula cannot state: loops, branches, calls, and ops with shapes for attributes.

use graphstate::builder::{Builder, Value};
use graphstate::graph::{Attrs, Node};
use graphstate::tensor::PartialShape;
use graphstate::train::formula;
use graphstate::{DType, Result};

use super::Inputs;

type Case = fn(&mut Builder<'_>, &mut Inputs) -> Result<Vec<Value>>;

pub const CASES: &[(&str, Case)] = &[
    ("EnsureShape", |b, inputs| shaped(b, inputs, "EnsureShape", &["x3"], &[3])),
    ("PlaceholderWithDefault", |b, inputs| shaped(b, inputs, "PlaceholderWithDefault", &["x3"], &[3])),
    ("AccumulateNV2", |b, inputs| shaped(b, inputs, "AccumulateNV2", &["x3", "y3"], &[3])),
    ("ParallelConcat", |b, inputs| shaped(b, inputs, "ParallelConcat", &["x13", "y13"], &[2, 3])),
    ("a recurrence on a variable", |b, inputs| recurrence(b, inputs, "v33", 3)),
    ("a recurrence on a reference", |b, inputs| recurrence(b, inputs, "r33", 2)),
    ("a loop of no trips", |b, inputs| recurrence(b, inputs, "w33", 0)),
    ("a stateless loop", |b, inputs| recurrence(b, inputs, "w33", 2).and_then(|ends| stateless(b, ends))),
    ("a loop that ends by its data", uncounted),
    ("a loop that counts down, and swaps", swapping),
    ("a loop whose shapes grow", growing),
    ("nested loops", nested),
    ("lists in a loop", lists),
    ("dropout in a loop", dropout),
    ("a loop that assigns what it reads", assigning),
    ("a branch in a loop", |b, inputs| branching(b, inputs, "FloorMod(i, 2) == 0")),
    ("a known branch in a loop", |b, inputs| branching(b, inputs, "Less(0, 1)")),
    ("If", |b, inputs| choice(b, inputs, "p > 0")),
    ("a known If", |b, inputs| choice(b, inputs, "Less(1, 0)")),
    ("StatelessIf", |b, inputs| choice(b, inputs, "p < 0").and_then(|ends| stateless(b, ends))),
    ("Case", case),
    ("StatelessCase", |b, inputs| case(b, inputs).and_then(|ends| stateless(b, ends))),
    ("PartitionedCall", |b, inputs| call(b, inputs, "PartitionedCall")),
    ("StatefulPartitionedCall", |b, inputs| call(b, inputs, "StatefulPartitionedCall")),
];

fn shaped(b: &mut Builder<'_>, inputs: &mut Inputs, op: &str, names: &[&str], shape: &[i64]) -> Result<Vec<Value>> {
    let args = names.iter().map(|name| inputs.get(b, name)).collect::<Result<Vec<_>>>()?;
    b.multi(op, &args, Attrs::new().with("shape", PartialShape::new(shape)))
}

fn stateless(b: &mut Builder<'_>, ends: Vec<Value>) -> Result<Vec<Value>> {
    let node = Node::clone(b.look().node(ends[0])?);
    b.replace(ends[0], Node { op: format!("Stateless{}", node.op).into(), ..node }).map(|()| ends)
}

/// Runs `body` on the number of each trip and on the variables.
fn repeat(
    b: &mut Builder<'_>,
    trips: Value,
    starts: &[Value],
    body: impl FnOnce(&mut Builder<'_>, Value, &[Value]) -> Result<Vec<Value>>,
) -> Result<Vec<Value>> {
    let starts = [&[b.scalar(0i32)?], starts].concat();
    let next = |b: &mut Builder<'_>, now: &[Value]| {
        Ok([vec![formula(b, "i + 1", &[("i", now[0])])?], body(b, now[0], &now[1..])?].concat())
    };
    Ok(b.while_loop(&starts, |b, now| b.call("Less", &[now[0], trips]), next)?.split_off(1))
}

fn recurrence(b: &mut Builder<'_>, inputs: &mut Inputs, weights: &str, trips: i32) -> Result<Vec<Value>> {
    let (x, h, w, bias) =
        (inputs.get(b, "x323")?, inputs.get(b, "y23")?, inputs.get(b, weights)?, inputs.get(b, "u3")?);
    let (trips, text) = (b.scalar(trips)?, "Tanh(MatMul(h, w) + MatMul(Gather(x, i), w, transpose_b=true) + bias)");
    repeat(b, trips, &[h], |b, i, now| {
        Ok(vec![formula(b, text, &[("x", x), ("h", now[0]), ("w", w), ("bias", bias), ("i", i)])?])
    })
}

fn uncounted(b: &mut Builder<'_>, inputs: &mut Inputs) -> Result<Vec<Value>> {
    let (x, w) = (inputs.get(b, "p12")?, inputs.get(b, "q22")?);
    b.while_loop(
        &[x],
        |b, now| formula(b, "total(x) < 6", &[("x", now[0])]),
        |b, now| Ok(vec![formula(b, "x + Sqrt(MatMul(x, w))", &[("x", now[0]), ("w", w)])?]),
    )
}

fn swapping(b: &mut Builder<'_>, inputs: &mut Inputs) -> Result<Vec<Value>> {
    let starts = [b.scalar(7i64)?, inputs.get(b, "x2")?, inputs.get(b, "y2")?, b.vector(&[0.5f64, 1.0])?];
    let body = |b: &mut Builder<'_>, now: &[Value]| {
        let names = [("i", now[0]), ("a", now[1]), ("b", now[2])];
        Ok(vec![formula(b, "i - 2", &names)?, now[2], now[3], formula(b, "Sin(a * like(i, a)) * b", &names)?])
    };
    Ok(vec![b.while_loop(&starts, |b, now| formula(b, "i >= 1", &[("i", now[0])]), body)?[1]])
}

fn growing(b: &mut Builder<'_>, inputs: &mut Inputs) -> Result<Vec<Value>> {
    let (starts, w) = ([b.scalar(0i32)?, inputs.get(b, "x12")?], inputs.get(b, "w22")?);
    let types = [b.ty(starts[0])?.varying(), graphstate::infer::Type::new(DType::F64, PartialShape::new(&[-1, 2]))];
    let body = |b: &mut Builder<'_>, now: &[Value]| {
        let names = [("i", now[0]), ("x", now[1]), ("w", w)];
        Ok(vec![formula(b, "i + 1", &names)?, formula(b, "ConcatV2(x, Tanh(MatMul(x, w)), 0)", &names)?])
    };
    b.while_loop_typed(&starts, &types, |b, now| formula(b, "i < 3", &[("i", now[0])]), body)
}

fn nested(b: &mut Builder<'_>, inputs: &mut Inputs) -> Result<Vec<Value>> {
    let (x, w, trips) = (inputs.get(b, "x12")?, inputs.get(b, "v22")?, b.scalar(3i32)?);
    repeat(b, trips, &[x], |b, i, outer| {
        let text = "Sin(MatMul(h, w)) + h * first";
        let inner = repeat(b, i, outer, |b, _, now| {
            Ok(vec![formula(b, text, &[("h", now[0]), ("w", w), ("first", outer[0])])?])
        })?;
        Ok(vec![b.call("Cos", &inner)?])
    })
}

fn lists(b: &mut Builder<'_>, inputs: &mut Inputs) -> Result<Vec<Value>> {
    let (rows, trips) = (inputs.formula(b, "TensorListFromTensor(x32, [2])")?[0], b.scalar(3i32)?);
    let starts = [inputs.get(b, "y2")?, formula(b, "TensorListReserve([2], 3, element_dtype=float64)", &[])?];
    let ends = repeat(b, trips, &starts, |b, i, now| {
        let text = "Tanh(h * TensorListGetItem(rows, i, [2], element_dtype=float64)) + h";
        let h = formula(b, text, &[("h", now[0]), ("rows", rows), ("i", i)])?;
        Ok(vec![h, b.call("TensorListSetItem", &[now[1], i, h])?])
    })?;
    Ok(vec![formula(b, "TensorListStack(list, [2], element_dtype=float64)", &[("list", ends[1])])?])
}

fn dropout(b: &mut Builder<'_>, inputs: &mut Inputs) -> Result<Vec<Value>> {
    let (x, trips, rate) = (inputs.get(b, "x44")?, b.scalar(3i32)?, b.scalar(0.3f64)?);
    repeat(b, trips, &[x], |b, _, now| {
        let kept = b.dropout(now[0], rate, 5)?;
        Ok(vec![formula(b, "Sin(kept) + x", &[("kept", kept), ("x", x)])?])
    })
}

/// The variable is no source: its value is a constant that differs from trip to trip.
fn assigning(b: &mut Builder<'_>, inputs: &mut Inputs) -> Result<Vec<Value>> {
    let (x, trips, one) = (inputs.get(b, "x2")?, b.scalar(3i32)?, b.scalar(1f64)?);
    let count = b.variable("count", graphstate::builder::Variable::new(DType::F64, &[]))?;
    let reset = b.assign(count, one)?;
    b.after(&[reset], |b| {
        repeat(b, trips, &[x], |b, _, now| {
            let next = formula(b, "Sin(x * count)", &[("x", now[0]), ("count", count)])?;
            b.assign_add(count, one).map(|_| vec![next])
        })
    })
}

fn branching(b: &mut Builder<'_>, inputs: &mut Inputs, condition: &'static str) -> Result<Vec<Value>> {
    let (x, w, trips) = (inputs.get(b, "x12")?, inputs.get(b, "v22")?, b.scalar(3i32)?);
    repeat(b, trips, &[x], |b, i, now| {
        let (condition, names) = (formula(b, condition, &[("i", i)])?, [("h", now[0]), ("w", w)]);
        b.cond(
            condition,
            |b| Ok(vec![formula(b, "Tanh(MatMul(h, w))", &names)?]),
            |b| Ok(vec![formula(b, "Exp(h) * h", &names)?]),
        )
    })
}

fn choice(b: &mut Builder<'_>, inputs: &mut Inputs, condition: &'static str) -> Result<Vec<Value>> {
    let (condition, names) =
        (inputs.formula(b, condition)?[0], [("x", inputs.get(b, "x3")?), ("v", inputs.get(b, "v3")?)]);
    b.cond(
        condition,
        |b| Ok(vec![formula(b, "Exp(x * v) * v", &names)?]),
        |b| Ok(vec![formula(b, "Sin(Tanh(x))", &names)?]),
    )
}

fn case(b: &mut Builder<'_>, inputs: &mut Inputs) -> Result<Vec<Value>> {
    let (index, names) =
        (inputs.formula(b, "int(p + 1)")?[0], [("x", inputs.get(b, "x3")?), ("y", inputs.get(b, "y3")?)]);
    b.case(index, 3, |b, number| Ok(vec![formula(b, ["Exp(x)", "Tanh(x * y) * y", "y"][number], &names)?]))
}

/// A call of a function that calls another in a loop.
fn call(b: &mut Builder<'_>, inputs: &mut Inputs, op: &str) -> Result<Vec<Value>> {
    fn wrapped(
        b: &mut Builder<'_>,
        op: &str,
        body: impl FnOnce(&mut Builder<'_>) -> Result<Vec<Value>>,
    ) -> Result<Vec<Value>> {
        let (function, args) = b.function("callee", &[], |b, _| body(b))?;
        b.multi(op, &args, Attrs::new().with("f", function))
    }
    let (x, w, trips) = (inputs.get(b, "x12")?, inputs.get(b, "v22")?, b.scalar(2i32)?);
    wrapped(b, op, |b| {
        let ends = repeat(b, trips, &[x], |b, _, now| {
            wrapped(b, op, |b| Ok(vec![formula(b, "Tanh(MatMul(h, w))", &[("h", now[0]), ("w", w)])?]))
        })?;
        Ok(vec![formula(b, "Exp(h) * x", &[("h", ends[0]), ("x", x)])?, x])
    })
}
