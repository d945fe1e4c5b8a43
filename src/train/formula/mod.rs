//! A notation for small graphs, in which the gradient rules are written.
//!
//! | written | meaning |
//! |---|---|
//! | `a * b`, `-a`, `a < b`, `a & b` | Mul, Neg, Less, LogicalAnd and so on |
//! | `Sum(x, -1, keep_dims=true)` | an op, with attributes |
//! | `Conv2D@(x, w)` | the same, with the attributes that it shares with the node being differentiated |
//! | `shape(x)` | a function of [`library`] |
//! | `Svd(x).1` | another output |
//! | `2`, `0.5`, `[0, 1]` | constants, of the dtype that the op needs |
//! | `[n, ..sizes]` | an int32 vector of scalars and other vectors |
//! | `$axis` | an attribute of the node being differentiated |
//! | `$adjoint ? a : b` | a choice that is made while building |
//! | `t = a * b; t + t` | a name for a value, which is only built if it is used |

mod library;
mod parse;

pub(super) use library::{shape, unbroadcast, zeros};
pub(super) use parse::{Clause, FormulaBody};

use self::parse::Ast;
use crate::builder::{Builder, Value};
use crate::infer;
use base::error::{Result, bail};
use base::tensor::{DType, Tensor};
use graph::{ArgType, Attr, Attrs, OpSignature};

/// What an expression stands for.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Evaluated {
    Tensor(Value),
    Float(f64),
    /// Anything else that is known while building.
    Known(Attr),
    /// `_`
    Nothing,
}

impl Evaluated {
    pub fn flag(flag: bool) -> Self {
        Self::Known(Attr::Bool(flag))
    }

    pub fn int(int: i64) -> Self {
        Self::Known(Attr::Int(int))
    }

    fn number(&self) -> Option<f64> {
        match *self {
            Self::Float(float) => Some(float),
            Self::Known(Attr::Float(float)) => Some(float.into()),
            Self::Known(Attr::Int(int)) => Some(int as f64),
            _ => None,
        }
    }

    /// It as a tensor. A constant gets `dtype`; without one it is int32 if it is whole, else of dtype `float`.
    fn tensor(&self, b: &mut Builder<'_>, dtype: Option<DType>, float: DType) -> Result<Value> {
        match (self, self.number()) {
            (Self::Tensor(value), _) => Ok(*value),
            (Self::Known(Attr::Bool(flag)), _) => b.scalar(*flag),
            (Self::Known(Attr::Int(int)), _) => b.number(dtype.unwrap_or(DType::I32), *int as f64),
            (_, Some(number)) => b.number(dtype.unwrap_or(float), number),
            (Self::Known(Attr::List(items)), _) => {
                let numbers: Vec<f64> = items.iter().filter_map(|item| Self::Known(item.clone()).number()).collect();
                b.constant(Tensor::from_f64s(dtype.unwrap_or(DType::I32), &[items.len()], &numbers)?)
            }
            _ => bail!(Internal, "a formula uses {self:?} as a tensor"),
        }
    }
}

/// Where a formula's free names and attributes come from.
pub(super) trait Resolver {
    fn name(&mut self, b: &mut Builder<'_>, name: &str) -> Result<Evaluated>;

    fn attr(&self, _name: &str) -> Option<&Attr> {
        None
    }

    /// The dtype of a fraction that nothing else gives one.
    fn float(&self) -> DType {
        DType::F64
    }
}

impl Resolver for &[(&str, Value)] {
    fn name(&mut self, _: &mut Builder<'_>, name: &str) -> Result<Evaluated> {
        match self.iter().find(|(known, _)| *known == name) {
            Some(&(_, value)) => Ok(Evaluated::Tensor(value)),
            None => bail!(Internal, "a formula uses the unknown name {name}"),
        }
    }
}

/// Adds the nodes of a formula on named tensors. The notation is the library's own, and may change.
#[doc(hidden)]
pub fn formula(b: &mut Builder<'_>, text: &'static str, mut names: &[(&str, Value)]) -> Result<Value> {
    let body = FormulaBody::parse(text)?;
    Evaluator::new(&body, &mut names).tensor(b, &body.results[0])
}

/// One use of a formula.
pub(super) struct Evaluator<'a> {
    body: &'a FormulaBody,
    resolver: &'a mut dyn Resolver,
    /// The arguments, and the names that have been built.
    known: Vec<(&'static str, Evaluated)>,
}

impl<'a> Evaluator<'a> {
    pub fn new(body: &'a FormulaBody, resolver: &'a mut dyn Resolver) -> Self {
        Self { body, resolver, known: Vec::new() }
    }

    /// One of the formula's results, unless it is `_` or left out.
    pub fn result(&mut self, b: &mut Builder<'_>, number: usize) -> Result<Option<Value>> {
        match self.body.results.get(number).map(|result| self.eval(b, result)).transpose()? {
            None | Some(Evaluated::Nothing) => Ok(None),
            Some(term) => term.tensor(b, None, self.resolver.float()).map(Some),
        }
    }

    fn tensor(&mut self, b: &mut Builder<'_>, expr: &Ast) -> Result<Value> {
        self.eval(b, expr)?.tensor(b, None, self.resolver.float())
    }

    fn eval(&mut self, b: &mut Builder<'_>, expr: &Ast) -> Result<Evaluated> {
        match expr {
            Ast::Float(float) => Ok(Evaluated::Float(*float)),
            Ast::Literal(attr) => Ok(Evaluated::Known(attr.clone())),
            Ast::Name(name) => self.name(b, name),
            Ast::Attribute(name) => match self.resolver.attr(name) {
                Some(attr) => Ok(Evaluated::Known(attr.clone())),
                None => bail!(InvalidArgument, "attribute \"{name}\" is missing"),
            },
            Ast::Vector(items) => self.vector(b, items),
            Ast::Output(value, output) => Ok(Evaluated::Tensor(self.tensor(b, value)?.output(*output))),
            Ast::Choice(parts) => {
                let holds = self.eval(b, &parts[0])? == Evaluated::flag(true);
                self.eval(b, &parts[if holds { 1 } else { 2 }])
            }
            Ast::Call { name, inherits, args, attrs } => {
                let args = args.iter().map(|arg| self.eval(b, arg)).collect::<Result<Vec<_>>>()?;
                if let Some(term) = fold(name, &args) {
                    return Ok(term);
                }
                let Some(signature) = ops::signature(name) else {
                    return library::call(b, self.resolver, name, args);
                };
                let mut all = if *inherits { self.inherited_attrs(signature) } else { Attrs::new() };
                for (name, value) in attrs {
                    match self.eval(b, value)? {
                        Evaluated::Known(attr) => all.set(name, attr),
                        Evaluated::Float(float) => all.set(name, float as f32),
                        other => bail!(Internal, "a formula uses {other:?} as attribute \"{name}\""),
                    }
                }
                add_op(b, signature, &args, all, self.resolver.float()).map(Evaluated::Tensor)
            }
        }
    }

    fn name(&mut self, b: &mut Builder<'_>, name: &'static str) -> Result<Evaluated> {
        if let Some((_, term)) = self.known.iter().find(|(known, _)| *known == name) {
            return Ok(term.clone());
        }
        let term = match (self.body.bindings.iter().find(|(bound, _)| *bound == name), DType::from_name(name)) {
            (Some((_, value)), _) => self.eval(b, value)?,
            (None, Some(dtype)) => Evaluated::Known(dtype.into()),
            (None, None) if name == "_" => Evaluated::Nothing,
            (None, None) => self.resolver.name(b, name)?,
        };
        self.known.push((name, term.clone()));
        Ok(term)
    }

    fn vector(&mut self, b: &mut Builder<'_>, items: &[(bool, Ast)]) -> Result<Evaluated> {
        let terms = items.iter().map(|(_, item)| self.eval(b, item)).collect::<Result<Vec<_>>>()?;
        let whole =
            |term: &Evaluated| if let Evaluated::Known(int @ Attr::Int(_)) = term { Some(int.clone()) } else { None };
        if let Some(ints) = terms.iter().map(whole).collect() {
            return Ok(Evaluated::Known(Attr::List(ints)));
        }
        let mut parts = Vec::new();
        for (term, (is_spread, _)) in terms.iter().zip(items) {
            let part = term.tensor(b, Some(DType::I32), DType::I32)?;
            let part = b.cast(part, DType::I32)?;
            parts.push(if *is_spread { part } else { b.call("Pack", &[part])? });
        }
        if let [only] = parts[..] {
            return Ok(Evaluated::Tensor(only));
        }
        parts.push(b.scalar(0i32)?);
        b.call("ConcatV2", &parts).map(Evaluated::Tensor)
    }

    /// The resolver's values for those attributes of an op that its arguments do not imply.
    fn inherited_attrs(&self, signature: &OpSignature) -> Attrs {
        let mut attrs = Attrs::new();
        for name in signature.attrs.iter().map(|attr| attr.name) {
            let is_implied = signature.inputs.iter().any(|arg| arg.dtype == ArgType::Attr(name));
            if let Some(value) = self.resolver.attr(name).filter(|_| !is_implied) {
                attrs.set(name, value.clone());
            }
        }
        attrs
    }
}

/// The result of an operator whose operands are all known while building.
fn fold(op: &str, args: &[Evaluated]) -> Option<Evaluated> {
    use Attr::{Bool, Int};
    use Evaluated::{Known, Tensor};
    Some(match (op, args) {
        _ if args.iter().any(|arg| matches!(arg, Tensor(_))) => return None,
        ("Neg", [Known(Int(x))]) => Evaluated::int(x.checked_neg()?),
        ("Neg", [x]) => Evaluated::Float(-x.number()?),
        ("AddV2", [Known(Int(x)), Known(Int(y))]) => Evaluated::int(x.checked_add(*y)?),
        ("Sub", [Known(Int(x)), Known(Int(y))]) => Evaluated::int(x.checked_sub(*y)?),
        ("Sub", [x, y]) => Evaluated::Float(x.number()? - y.number()?),
        ("Mul", [Known(Int(x)), Known(Int(y))]) => Evaluated::int(x.checked_mul(*y)?),
        ("Mul", [x, y]) => Evaluated::Float(x.number()? * y.number()?),
        ("Greater", [x, y]) => Evaluated::flag(x.number()? > y.number()?),
        ("Equal", [x, y]) => Evaluated::flag(x == y || x.number().is_some() && x.number() == y.number()),
        ("LogicalNot", [Known(Bool(x))]) => Evaluated::flag(!x),
        ("LogicalAnd", [Known(Bool(x)), Known(Bool(y))]) => Evaluated::flag(x & y),
        ("LogicalOr", [Known(Bool(x)), Known(Bool(y))]) => Evaluated::flag(x | y),
        _ => return None,
    })
}

/// Adds an op. Constants, and integers of the wrong width, take the dtype of the arguments that must match them.
fn add_op(
    b: &mut Builder<'_>,
    signature: &OpSignature,
    terms: &[Evaluated],
    attrs: Attrs,
    float: DType,
) -> Result<Value> {
    let args = infer::arguments(signature, &attrs, terms.len())?;
    let dtype =
        |term: &Evaluated| if let Evaluated::Tensor(value) = term { b.ty(*value).ok()?.read().dtype } else { None };
    let dtypes: Vec<Option<DType>> = terms.iter().map(dtype).collect();
    let mut inputs = Vec::new();
    for ((term, arg), own) in terms.iter().zip(&args).zip(&dtypes) {
        let peers = args.iter().zip(&dtypes).filter(|(other, _)| other.dtype == arg.dtype).filter_map(|peer| *peer.1);
        let dtype = match arg.dtype {
            ArgType::Fixed(dtype) => Some(dtype),
            ArgType::Attr(_) => peers.max_by_key(|dtype| dtype.size()),
            ArgType::List(_) => None,
        };
        let input = term.tensor(b, dtype, float)?;
        inputs.push(match (own, dtype) {
            (Some(own), Some(dtype)) if own.is_integer() && dtype.is_integer() => b.cast(input, dtype)?,
            _ => input,
        });
    }
    let holds_lists = dtypes.first() == Some(&Some(DType::Variant));
    b.op(if holds_lists && signature.name == "AddV2" { "AddN" } else { signature.name }, &inputs, attrs)
}
