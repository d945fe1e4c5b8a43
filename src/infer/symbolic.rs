//! Finds types by running an op's own lowering rule on a scratch builder, with a symbol for each unknown size.
//!
//! A size that comes out as a number is known. If the rule needs a number or a value that is unknown, it gets a
//! stand-in, and only its dtypes and ranks are kept.

use std::collections::BTreeSet;

use foldhash::HashMap;

use super::{MOST_INTS, Type, arguments};
use base::error::{ErrorKind, Result};
use base::limits::Account;
use base::tensor::{DType, PartialShape, Tensor};
use graph::{ArgType, Attrs, Function, Node};
use ir::{BlockId, Builder, Condition, Op, Size, Sizes, Symbol, Ty, Val, Vals};
use ops::lower::{self, Stored};
use ops::{Call, LoweringRule, OpInfo, Resource};
use runtime::{CancellationToken, Interval, Relation, Target};

/// The memory that a rule may take. The type of a node that needs more is left open.
const MOST_BYTES: usize = 64 << 20;

/// Work on constants is done only if nothing that it reads or writes is larger than this.
const MOST_FOLDED_BYTES: usize = 16 << 10;

/// The ranks that stand in for an unknown one, the likeliest first.
const RANKS: [usize; 6] = [2, 1, 3, 4, 5, 0];

/// The most sizes that stand in for the unknown ones.
const MOST_SIZES: usize = 8;

/// What a rule is given for the elements that are unknown.
#[derive(Clone, Copy, PartialEq)]
enum Elements {
    Unknown,
    /// A few integers count from 0, which suits axes.
    Counting,
    /// A few numbers are all 1, which suits sizes and scales.
    Ones,
    /// Every element has one value, and every unknown size is `size`. It only serves to find the dtypes of ONNX's ops.
    Constant {
        value: f64,
        size: i64,
    },
}

/// One node, with what is known of its inputs.
struct Inference<'a> {
    op: &'static OpInfo,
    node: &'a Node,
    inputs: Vec<Type>,
    /// The value of each input that is a known constant, if it is small or the rule asks for it.
    values: Vec<Option<Tensor>>,
    outputs: usize,
}

/// What one run of a rule gave.
struct Outcome {
    types: Result<Vec<Type>>,
    /// Whether it rests on no guess.
    is_sure: bool,
}

/// Refines `outputs`, which have the dtypes that the op declares. `constants` has the value of each input that the rule
/// may ask for and that is a constant. It fails only if no run could succeed.
#[inline(never)] // Its frame would be paid at every level of nesting.
pub fn refine(
    op: &'static OpInfo,
    node: &Node,
    given: &[Type],
    constants: &[Option<&Tensor>],
    outputs: &mut [Type],
) -> Result<()> {
    let inputs: Vec<Type> = given.iter().map(Type::read).collect();
    if inputs.iter().any(|input| input.dtype.is_none_or(|dtype| dtype.size() == 0)) {
        return Ok(());
    }
    let _entered = Account::enter_small(MOST_BYTES);
    let constant = |number: usize| constants.get(number).copied().flatten().cloned();
    let values = (0..inputs.len()).map(|number| constant(number).or_else(|| known_value(&inputs[number]))).collect();
    let inference = Inference { op, node, inputs, values, outputs: outputs.len() };
    let is_ranked = inference.inputs.iter().all(|input| input.shape.rank().is_some());
    if is_ranked {
        let Outcome { types, is_sure } = inference.run(Elements::Unknown, 0);
        match types {
            Ok(found) if is_sure => fill(outputs, found),
            Ok(found) => fill(outputs, inference.despite_guesses(found)),
            Err(error) if inference.is_fault(error.kind(), is_sure) => return Err(error),
            Err(_) => {}
        }
    }
    let ranks = if is_ranked { &RANKS[..1] } else { &RANKS };
    for elements in inference.stand_ins() {
        for &rank in ranks {
            let seeks_rank = !matches!(elements, Elements::Constant { .. }) && inference.has_sure_ranks();
            let is_open = |(index, output): (usize, &Type)| {
                !node.omits_output(index) && (output.dtype.is_none() || seeks_rank && output.shape.rank().is_none())
            };
            if outputs.iter().enumerate().any(is_open)
                && let Ok(found) = inference.run(elements, rank).types
            {
                fill(outputs, inference.despite_guesses(found));
            }
        }
    }
    Ok(())
}

/// Gives what was found to the outputs that have no shape yet.
fn fill(outputs: &mut [Type], found: Vec<Type>) {
    for (output, found) in outputs.iter_mut().zip(found).filter(|(output, _)| output.shape.rank().is_none()) {
        *output = Type { dtype: output.dtype.or(found.dtype), ..found };
    }
}

fn known_value(ty: &Type) -> Option<Tensor> {
    let bytes = ty.bytes.as_deref()?;
    let mut value = Tensor::zeros(ty.dtype?, &ty.shape.known()?).ok()?;
    value.bytes_mut().ok().filter(|own| own.len() == bytes.len())?.copy_from_slice(bytes);
    Some(value)
}

impl Inference<'_> {
    /// What to try, in order, if the rule cannot do without numbers. A size may have to equal one that is known.
    fn stand_ins(&self) -> impl Iterator<Item = Elements> {
        let sizes = self.inputs.iter().flat_map(|input| input.shape.sizes().unwrap_or_default());
        let sizes: BTreeSet<i64> = sizes.copied().filter(|&size| size > 0).chain(1..=3).collect();
        let constants = sizes.into_iter().take(MOST_SIZES).flat_map(|size| [1.0, 0.0].map(|value| (value, size)));
        [Elements::Counting, Elements::Ones]
            .into_iter()
            .chain(constants.map(|(value, size)| Elements::Constant { value, size }))
    }

    /// Whether an error of this kind from the rule means that no run could succeed.
    fn is_fault(&self, kind: ErrorKind, is_sure: bool) -> bool {
        use ErrorKind::{DType, InvalidArgument, Shape, Unsupported};
        let is_refusal = kind == DType || is_sure && matches!(kind, InvalidArgument | Shape | Unsupported);
        is_refusal && !matches!(self.op.rule, LoweringRule::Items(_))
    }

    /// Whether no unknown can change the outputs' ranks, as the length of a list of sizes, axes or indices does, and a size that
    /// is squeezed if it is 1.
    fn has_sure_ranks(&self) -> bool {
        let squeezes = self.node.op.onnx().map_or(&*self.op.name, |op| op.name()) == "Squeeze";
        self.inputs.iter().all(|input| {
            let Some(sizes) = input.shape.sizes() else { return false };
            let may_hold_lists = matches!(input.dtype, Some(DType::I32 | DType::I64));
            if squeezes { !sizes.contains(&-1) } else { !may_hold_lists || sizes.last() != Some(&-1) }
        })
    }

    /// What holds of types that were found with stand-ins.
    fn despite_guesses(&self, found: Vec<Type>) -> Vec<Type> {
        let has_sure_ranks = self.has_sure_ranks();
        let open = |ty: Type| {
            let shape = ty.shape.rank().filter(|_| has_sure_ranks).map(|rank| PartialShape::new(&vec![-1; rank]));
            Type { dtype: ty.dtype, shape: shape.unwrap_or_default(), ..Type::default() }
        };
        found.into_iter().map(open).collect()
    }

    /// Runs the rule, with `rank` for each unknown rank.
    fn run(&self, elements: Elements, rank: usize) -> Outcome {
        let mut b = Builder::new(Target::default(), false, Default::default(), CancellationToken::default());
        b.most_folded = MOST_FOLDED_BYTES;
        let mut types = Ok(Vec::new());
        let sure = b.attempt(|b| {
            types = self.apply(b, elements, rank);
            types.as_ref().map(drop).map_err(Clone::clone)
        });
        Outcome { types, is_sure: sure.is_some() }
    }

    fn apply(&self, b: &mut Builder, elements: Elements, rank: usize) -> Result<Vec<Type>> {
        let inputs = (0..self.inputs.len()).map(|number| self.input(b, number, elements, rank));
        let inputs = &inputs.collect::<Result<Vals>>()?;
        let call = Call { node: self.node, signature: &self.op.signature, inputs, outputs: self.outputs };
        let results = match self.op.rule {
            LoweringRule::One(rule) => vec![rule(b, &call)?],
            LoweringRule::Many(rule) => rule(b, &call)?.into_vec(),
            LoweringRule::Items(_) => lower::lower(b, &self.function()?, inputs, &NoVariables)?.results,
        };
        let required = required_numbers(b)?;
        results.into_iter().take(self.outputs).map(|result| self.type_of(b, result, &required)).collect()
    }

    fn input(&self, b: &mut Builder, number: usize, elements: Elements, rank: usize) -> Result<Val> {
        if let Some(value) = &self.values[number] {
            return Ok(b.constant(value.clone()));
        }
        let input = &self.inputs[number];
        let dtype = input.dtype.unwrap_or(DType::Variant);
        let open = vec![-1; rank];
        let size = |&size: &i64| match size {
            0.. => size.into(),
            _ if let Elements::Constant { size, .. } = elements => size.into(),
            _ => b.unknown().into(),
        };
        let shape: Sizes = input.shape.sizes().unwrap_or(&open).iter().map(size).collect();
        let few = ir::product(&shape).known().filter(|&len| len <= MOST_INTS as i64);
        let ints = match (&input.ints, few) {
            (Some(ints), _) => ints.to_vec(),
            _ if let Elements::Constant { value, .. } = elements => return b.full(dtype, &shape, value),
            (None, Some(len)) if elements != Elements::Unknown && dtype.is_numeric() => vec![None; len as usize],
            _ => {
                ir::check_shape(dtype, &shape)?;
                return Ok(b.param(BlockId::INPUTS, Ty::Tensor(dtype, shape)));
            }
        };
        let range = if dtype == DType::I32 { Interval::new(i32::MIN.into(), i32::MAX.into()) } else { Interval::ALL };
        let stand_in = |position: usize| if elements == Elements::Counting { position as i64 } else { 1 };
        let shape = ir::numbers(&shape);
        if elements == Elements::Unknown && ints.contains(&None) {
            let listed: Sizes =
                ints.iter().map(|int| int.map_or_else(|| b.unknown_in(range).into(), Size::from)).collect();
            return b.listed(dtype, &shape, &listed);
        }
        let numbers = ints.iter().enumerate().map(|(position, int)| int.unwrap_or(stand_in(position)));
        b.integers(dtype, &shape, &Vec::from_iter(numbers))
    }

    fn type_of(&self, b: &mut Builder, value: Val, required: &HashMap<Symbol, i64>) -> Result<Type> {
        if !b.is_fixed(value) {
            return Ok(Type::default());
        }
        let number = |size: Size| {
            let symbols = size.symbols().into_iter().filter_map(|symbol| Some((symbol, *required.get(&symbol)?)));
            symbols.fold(size, |size, (symbol, number)| size.with(symbol, number.into())).known()
        };
        let sizes: Vec<i64> = b.sizes(value).into_iter().map(|size| number(size).unwrap_or(-1)).collect();
        let mut ty = Type::new(b.dtype(value), PartialShape::new(&sizes));
        let is_drawn = self.op.resource == Some(Resource::RandomStream);
        if is_drawn || b.is_ranged(value) || b.len(value) > MOST_INTS {
            return Ok(ty);
        }
        match (ty.small_len().is_some(), b.is_const(value)) {
            (true, true) => ty = Type::of(&b.tensor(value)?),
            (true, false) if b.is_static(value) || self.inputs.iter().any(|input| input.ints.is_some()) => {
                let ints: Vec<_> = b.sizes_in(value)?.into_iter().map(number).collect();
                ty.ints = ints.iter().any(Option::is_some).then(|| ints.into());
            }
            (false, true) if self.node.op.onnx().is_some() && b.dtype(value).is_numeric() => {
                ty.bytes = Some(b.tensor(value)?.bytes().into());
            }
            _ => {}
        }
        Ok(ty)
    }

    /// The node as a function of its inputs, in which each variable is first given one of them.
    fn function(&self) -> Result<Function> {
        let mut function = Function::default();
        let mut node = Node::new("op", self.node.op.clone(), &[], self.node.attrs.clone());
        let args = match node.op.onnx() {
            Some(_) => Default::default(),
            None => arguments(&self.op.signature, &node.attrs, self.inputs.len())?,
        };
        for number in 0..self.inputs.len() {
            let mut input = function.add_param(&format!("input{number}"), Attrs::new())?;
            if args.get(number).is_some_and(|arg| arg.dtype == ArgType::Fixed(DType::Resource)) {
                let handle =
                    function.graph.add(Node::new(format!("handle{number}"), "VarHandleOp", &[], Attrs::new()))?;
                let inputs = [handle.output(0), input];
                let assign = Node::new(format!("assign{number}"), "AssignVariableOp", &inputs, Attrs::new());
                node.controls.push(function.graph.add(assign)?);
                input = handle.output(0);
            }
            node.inputs.push(input);
        }
        let id = function.graph.add(node)?;
        function.results = (0..self.outputs).map(|index| id.output(index)).collect();
        Ok(function)
    }
}

/// The symbols that every run requires to be a certain number.
fn required_numbers(b: &mut Builder) -> Result<HashMap<Symbol, i64>> {
    b.add_checks()?;
    let solution = |op: &Op| {
        let Op::Check { condition: Condition { relation: Relation::Zero, size }, .. } = op else { return None };
        let (constant, terms) = size.linear()?;
        let [(symbol, factor)] = terms[..] else { return None };
        (constant % factor == 0).then(|| (symbol, -constant / factor))
    };
    Ok(b[b.block].insts.iter().filter_map(|&inst| solution(&b[inst].op)).collect())
}

struct NoVariables;

impl lower::VariableSource for NoVariables {
    fn get(&self, _: &str) -> Stored {
        Stored::Unset
    }

    fn entropy(&self) -> Result<Stored> {
        Tensor::zeros(DType::I64, &[2]).map(Stored::Volatile)
    }

    fn is_trainable(&self, _: &str) -> bool {
        false
    }
}
