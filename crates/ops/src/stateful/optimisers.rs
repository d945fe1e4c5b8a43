//! The ops that take one step of an optimiser: for references and for resources, on all rows or on some.

use std::cell::{Cell, RefCell};
use std::ops::{Add, Div, Mul, Sub};

use super::variables::store;
use crate::lower::{Item, Items, Lowering};
use crate::{Call, OpDef, stateful};
use base::error::{Error, Result, error};
use base::tensor::{DType, Dims};
use graph::{ArgType, Attr, Attrs, OpSignature};
use ir::{Builder, Sizes, Val, Vals, require_same};
use kernels::Func;

/// Each line gives its slots, its other inputs, its attributes and its formula, and makes a row for both kinds of variable.
macro_rules! table {
    ($($name:literal [$($slot:literal)*] $rest:literal $attrs:literal $formula:ident;)*) => {&[$(
        stateful(
            concat!($name, "(var: &T, ", $($slot, ": &T, ",)* $rest, ") -> (out: &T) {use_locking=false", $attrs, "}"),
            |lw, c| apply(lw, c, $formula),
        ).optimises(),
        stateful(
            concat!("Resource", $name, "(var: resource, ", $($slot, ": resource, ",)* $rest, ") -> () {use_locking=false", $attrs, "}"),
            |lw, c| apply(lw, c, $formula),
        ).optimises(),
    )*]};
}

pub const OPS: &[OpDef] = table! {
    "ApplyGradientDescent" [] "alpha: T, delta: T" "" gradient_descent;
    "ApplyProximalGradientDescent" [] "alpha: T, l1: T, l2: T, delta: T" "" proximal_descent;
    "SparseApplyProximalGradientDescent" [] "alpha: T, l1: T, l2: T, grad: T, indices: Tindices" "" proximal_descent;
    "ApplyMomentum" ["accum"] "lr: T, grad: T, momentum: T" ", use_nesterov=false" momentum;
    "SparseApplyMomentum" ["accum"] "lr: T, grad: T, indices: Tindices, momentum: T" ", use_nesterov=false" momentum;
    "ApplyAdam" ["m" "v"] "beta1_power: T, beta2_power: T, lr: T, beta1: T, beta2: T, epsilon: T, grad: T" ", use_nesterov=false" adam;
    "ApplyAdaMax" ["m" "v"] "beta1_power: T, lr: T, beta1: T, beta2: T, epsilon: T, grad: T" "" adamax;
    "ApplyAdagrad" ["accum"] "lr: T, grad: T" ", update_slots=true" adagrad;
    "SparseApplyAdagrad" ["accum"] "lr: T, grad: T, indices: Tindices" ", update_slots=true" adagrad;
    "ApplyAdagradV2" ["accum"] "lr: T, epsilon: T, grad: T" ", update_slots=true" adagrad;
    "SparseApplyAdagradV2" ["accum"] "lr: T, epsilon: T, grad: T, indices: Tindices" ", update_slots=true" adagrad;
    "ApplyProximalAdagrad" ["accum"] "lr: T, l1: T, l2: T, grad: T" "" proximal_adagrad;
    "SparseApplyProximalAdagrad" ["accum"] "lr: T, l1: T, l2: T, grad: T, indices: Tindices" "" proximal_adagrad;
    "ApplyAdadelta" ["accum" "accum_update"] "lr: T, rho: T, epsilon: T, grad: T" "" adadelta;
    "SparseApplyAdadelta" ["accum" "accum_update"] "lr: T, rho: T, epsilon: T, grad: T, indices: Tindices" "" adadelta;
    "ApplyRMSProp" ["ms" "mom"] "lr: T, rho: T, momentum: T, epsilon: T, grad: T" "" rms_prop;
    "SparseApplyRMSProp" ["ms" "mom"] "lr: T, rho: T, momentum: T, epsilon: T, grad: T, indices: Tindices" "" rms_prop;
    "ApplyCenteredRMSProp" ["mg" "ms" "mom"] "lr: T, rho: T, momentum: T, epsilon: T, grad: T" "" rms_prop;
    "SparseApplyCenteredRMSProp" ["mg" "ms" "mom"] "lr: T, rho: T, momentum: T, epsilon: T, grad: T, indices: Tindices" "" rms_prop;
    "ApplyFtrl" ["accum" "linear"] "grad: T, lr: T, l1: T, l2: T, lr_power: T" ", multiply_linear_by_lr=false" ftrl;
    "SparseApplyFtrl" ["accum" "linear"] "grad: T, indices: Tindices, lr: T, l1: T, l2: T, lr_power: T" ", multiply_linear_by_lr=false" ftrl;
    "ApplyFtrlV2" ["accum" "linear"] "grad: T, lr: T, l1: T, l2: T, l2_shrinkage: T, lr_power: T" ", multiply_linear_by_lr=false" ftrl;
    "SparseApplyFtrlV2" ["accum" "linear"] "grad: T, indices: Tindices, lr: T, l1: T, l2: T, l2_shrinkage: T, lr_power: T" ", multiply_linear_by_lr=false" ftrl;
};

/// The optimisers that have no form for references.
pub const RESOURCE_OPS: &[OpDef] = &[
    stateful("ResourceApplyKerasMomentum(var: resource, accum: resource, lr: T, grad: T, momentum: T) -> () {use_locking=false, use_nesterov=false}", |lw, c| apply(lw, c, keras_momentum)).optimises(),
    stateful("ResourceSparseApplyKerasMomentum(var: resource, accum: resource, lr: T, grad: T, indices: Tindices, momentum: T) -> () {use_locking=false, use_nesterov=false}", |lw, c| apply(lw, c, keras_momentum)).optimises(),
    stateful("ResourceApplyAdamWithAmsgrad(var: resource, m: resource, v: resource, vhat: resource, beta1_power: T, beta2_power: T, lr: T, beta1: T, beta2: T, epsilon: T, grad: T) -> () {use_locking=false}", |lw, c| apply(lw, c, adam)).optimises(),
];

/// Gives the new value of the variable, then those of its slots.
type UpdateRule = for<'a> fn(&'a UpdateInputs<'a>) -> Vec<UpdateTerm<'a>>;

fn gradient_descent<'a>(s: &'a UpdateInputs<'a>) -> Vec<UpdateTerm<'a>> {
    vec![s.get("var") - s.grad() * s.get("alpha")]
}

/// A step of size `rate`, then the shrinkage that the two penalties ask for.
fn proximal<'a>(s: &'a UpdateInputs<'a>, rate: UpdateTerm<'a>) -> UpdateTerm<'a> {
    let moved = s.get("var") - s.grad() * rate;
    let size = (moved.map(Func::Abs) - rate * s.get("l1")).zip(Func::Maximum, s.number(0.0));
    let shrunk = moved.map(Func::Sign) * size;
    let shrinks = s.number(0.0).zip(Func::Less, s.get("l1"));
    s.term(|b| b.select(shrinks.value, shrunk.value, moved.value)) / (s.number(1.0) + s.get("l2") * rate)
}

fn proximal_descent<'a>(s: &'a UpdateInputs<'a>) -> Vec<UpdateTerm<'a>> {
    vec![proximal(s, s.get("alpha"))]
}

fn proximal_adagrad<'a>(s: &'a UpdateInputs<'a>) -> Vec<UpdateTerm<'a>> {
    let accum = s.get("accum") + s.grad() * s.grad();
    vec![proximal(s, s.get("lr") * accum.map(Func::Rsqrt)), accum]
}

fn momentum<'a>(s: &'a UpdateInputs<'a>) -> Vec<UpdateTerm<'a>> {
    let accum = s.get("accum") * s.get("momentum") + s.grad();
    let direction = if s.flag("use_nesterov") { s.grad() + accum * s.get("momentum") } else { accum };
    vec![s.get("var") - direction * s.get("lr"), accum]
}

fn keras_momentum<'a>(s: &'a UpdateInputs<'a>) -> Vec<UpdateTerm<'a>> {
    let advance = |velocity: UpdateTerm<'a>| velocity * s.get("momentum") - s.grad() * s.get("lr");
    let accum = advance(s.get("accum"));
    vec![s.get("var") + if s.flag("use_nesterov") { advance(accum) } else { accum }, accum]
}

fn adam<'a>(s: &'a UpdateInputs<'a>) -> Vec<UpdateTerm<'a>> {
    let one = s.number(1.0);
    let grad = s.grad();
    let rate = s.get("lr") * (one - s.get("beta2_power")).map(Func::Sqrt) / (one - s.get("beta1_power"));
    let m = s.get("m").decay(s.get("beta1"), grad);
    let v = s.get("v").decay(s.get("beta2"), grad * grad);
    let most = s.find("vhat").map(|most| most.zip(Func::Maximum, v));
    let direction = if s.flag("use_nesterov") { m.decay(s.get("beta1"), grad) } else { m };
    let var = s.get("var") - direction * rate / (most.unwrap_or(v).map(Func::Sqrt) + s.get("epsilon"));
    [var, m, v].into_iter().chain(most).collect()
}

fn adamax<'a>(s: &'a UpdateInputs<'a>) -> Vec<UpdateTerm<'a>> {
    let m = s.get("m").decay(s.get("beta1"), s.grad());
    let v = (s.get("beta2") * s.get("v")).zip(Func::Maximum, s.grad().map(Func::Abs));
    let rate = s.get("lr") / (s.number(1.0) - s.get("beta1_power"));
    vec![s.get("var") - rate * (m / (v + s.get("epsilon"))), m, v]
}

fn adagrad<'a>(s: &'a UpdateInputs<'a>) -> Vec<UpdateTerm<'a>> {
    let accum = if s.flag("update_slots") { s.get("accum") + s.grad() * s.grad() } else { s.get("accum") };
    let root = accum.map(Func::Sqrt);
    vec![s.get("var") - s.grad() * s.get("lr") / s.find("epsilon").map_or(root, |epsilon| root + epsilon), accum]
}

fn adadelta<'a>(s: &'a UpdateInputs<'a>) -> Vec<UpdateTerm<'a>> {
    let (rho, epsilon, past) = (s.get("rho"), s.get("epsilon"), s.get("accum_update"));
    let accum = s.get("accum").decay(rho, s.grad() * s.grad());
    let update = (past + epsilon).map(Func::Sqrt) / (accum + epsilon).map(Func::Sqrt) * s.grad();
    vec![s.get("var") - update * s.get("lr"), accum, past.decay(rho, update * update)]
}

fn rms_prop<'a>(s: &'a UpdateInputs<'a>) -> Vec<UpdateTerm<'a>> {
    let rho = s.get("rho");
    let grad = s.grad();
    let mean = s.find("mg").map(|mean| mean.decay(rho, grad));
    let square = s.get("ms").decay(rho, grad * grad);
    let variance = mean.map_or(square, |mean| square - mean * mean) + s.get("epsilon");
    let mom = s.get("mom") * s.get("momentum") + grad * s.get("lr") / variance.map(Func::Sqrt);
    [s.get("var") - mom].into_iter().chain(mean).chain([square, mom]).collect()
}

fn ftrl<'a>(s: &'a UpdateInputs<'a>) -> Vec<UpdateTerm<'a>> {
    let var = s.get("var");
    let grad = s.grad();
    let two = s.number(2.0);
    // The slot `linear` is kept either as it is or times the rate.
    let (scale, divisor) = match s.flag("multiply_linear_by_lr") {
        true => (s.get("lr"), s.number(1.0)),
        false => (s.number(1.0), s.get("lr")),
    };
    let power = |accum: UpdateTerm<'a>| accum.zip(Func::Pow, s.get("lr_power").map(Func::Neg));
    let accum = s.get("accum") + grad * grad;
    let shrunk = s.find("l2_shrinkage").map_or(grad, |shrinkage| grad + two * shrinkage * var);
    let linear = s.get("linear") + shrunk * scale - (power(accum) - power(s.get("accum"))) / divisor * var;
    let bound = s.get("l1") * scale;
    let new = (bound * linear.map(Func::Sign) - linear) / (power(accum) / divisor + two * s.get("l2") * scale);
    let active = bound.zip(Func::Less, linear.map(Func::Abs));
    vec![s.term(|b| b.select(active.value, new.value, s.zero)), accum, linear]
}

/// The inputs of one step, by name. Arithmetic on its terms adds instructions, and keeps the first error.
struct UpdateInputs<'a> {
    b: RefCell<&'a mut Builder>,
    signature: &'a OpSignature,
    attrs: &'a Attrs,
    inputs: &'a [Val],
    zero: Val,
    error: Cell<Option<Error>>,
}

#[derive(Clone, Copy)]
struct UpdateTerm<'a> {
    step: &'a UpdateInputs<'a>,
    value: Val,
}

impl<'a> UpdateInputs<'a> {
    fn term(&'a self, make: impl FnOnce(&mut Builder) -> Result<Val>) -> UpdateTerm<'a> {
        let value = make(&mut self.b.borrow_mut()).unwrap_or_else(|error| {
            self.error.set(self.error.take().or(Some(error)));
            self.zero
        });
        UpdateTerm { step: self, value }
    }

    fn find(&'a self, name: &str) -> Option<UpdateTerm<'a>> {
        position(self.signature, name).map(|position| UpdateTerm { step: self, value: self.inputs[position] })
    }

    fn get(&'a self, name: &str) -> UpdateTerm<'a> {
        self.find(name).expect("a formula names inputs of its op")
    }

    fn grad(&'a self) -> UpdateTerm<'a> {
        self.find("grad").unwrap_or_else(|| self.get("delta"))
    }

    fn number(&'a self, value: f64) -> UpdateTerm<'a> {
        self.term(|b| b.like(self.zero, value))
    }

    fn flag(&self, name: &str) -> bool {
        self.signature.attr(self.attrs, name) == Some(&Attr::Bool(true))
    }
}

impl UpdateTerm<'_> {
    fn map(self, func: Func) -> Self {
        self.step.term(|b| b.map(func, &[self.value]))
    }

    fn zip(self, func: Func, other: Self) -> Self {
        self.step.term(|b| b.map(func, &[self.value, other.value]))
    }

    /// A moving average that keeps the fraction `keep` of itself and takes the rest from `new`.
    fn decay(self, keep: Self, new: Self) -> Self {
        self + (new - self) * (self.step.number(1.0) - keep)
    }
}

macro_rules! operators {
    ($($func:ident $method:ident),*) => {$(
        impl $func for UpdateTerm<'_> {
            type Output = Self;

            fn $method(self, other: Self) -> Self {
                self.zip(Func::$func, other)
            }
        }
    )*};
}

operators!(Add add, Sub sub, Mul mul, Div div);

fn position(signature: &OpSignature, name: &str) -> Option<usize> {
    signature.inputs.iter().position(|arg| arg.name == name)
}

/// A formula with the op that uses it.
struct OptimiserOp {
    formula: UpdateRule,
    signature: &'static OpSignature,
    attrs: Attrs,
    /// How many of the first inputs are variables.
    slots: usize,
}

impl OptimiserOp {
    fn grad(&self) -> usize {
        position(self.signature, "grad").unwrap_or(self.signature.inputs.len() - 1)
    }

    fn dense(&self, b: &mut Builder, inputs: &[Val]) -> Result<Vals> {
        for (k, (arg, &input)) in self.signature.inputs.iter().zip(inputs).enumerate() {
            let wanted = if k < self.slots || k == self.grad() { b.sizes(inputs[0]) } else { Sizes::new() };
            let name = arg.name;
            let shape = b.sizes(input);
            require_same(&shape, &wanted, &|| {
                error!(Shape, "\"{name}\" has shape {}, not {}", Dims(&shape), Dims(&wanted))
            })?;
        }
        let zero = b.like(inputs[0], 0.0)?;
        let step = UpdateInputs {
            b: RefCell::new(b),
            signature: self.signature,
            attrs: &self.attrs,
            inputs,
            zero,
            error: Cell::new(None),
        };
        let values = (self.formula)(&step).iter().map(|term| term.value).collect();
        match step.error.take() {
            Some(error) => Err(error),
            None => Ok(values),
        }
    }

    /// A loop over the indices, so that a row which is named twice takes two steps.
    fn sparse(&self, b: &mut Builder, inputs: &[Val], indices: usize) -> Result<Vals> {
        let slots = &inputs[..self.slots];
        let grad = self.grad();
        let misfit = || error!(Shape, "there must be one index for each row of the gradient");
        let rows = *b.sizes(inputs[grad]).first().ok_or_else(misfit)?;
        require_same(&b.sizes(inputs[indices]), &[rows], &misfit)?;
        let trips = b.sized_scalar(DType::I64, rows)?;
        b.counted_loop(trips, slots, |b, trip, tables| {
            let mut one = Vals::from(inputs);
            one[indices] = b.row(inputs[indices], trip)?;
            one[grad] = b.row(inputs[grad], trip)?;
            for (k, &table) in tables.iter().enumerate() {
                one[k] = b.row(table, one[indices])?;
            }
            let new = self.dense(b, &one)?;
            tables.iter().zip(new).map(|(&table, row)| b.update(table, one[indices], row)).collect()
        })
    }
}

fn apply(lw: &mut Lowering<'_>, c: &Call<'_, Item>, formula: UpdateRule) -> Result<Items> {
    let signature = c.signature;
    for flag in signature.attrs.iter().filter(|attr| matches!(attr.default, Some(Attr::Bool(_)))) {
        c.flag(flag.name)?;
    }
    let slots =
        signature.inputs.iter().filter(|arg| arg.is_ref || arg.dtype == ArgType::Fixed(DType::Resource)).count();
    let cells = c.inputs[..slots].iter().map(|slot| lw.cell(slot)).collect::<Result<Vec<_>>>()?;
    let mut inputs = cells.iter().map(|&cell| lw.read(cell)).collect::<Result<Items>>()?;
    inputs.extend(c.inputs[slots..].iter().cloned());
    let optimiser = OptimiserOp { formula, signature, attrs: c.node.attrs.clone(), slots };
    let new = lw.apply(&inputs, slots, false, move |b, inputs| match position(signature, "indices") {
        Some(indices) => optimiser.sparse(b, inputs, indices),
        None => optimiser.dense(b, inputs),
    })?;
    for (&cell, value) in cells.iter().zip(&new).skip(1) {
        lw.write(cell, value.clone());
    }
    store(lw, c, &new[0])
}
