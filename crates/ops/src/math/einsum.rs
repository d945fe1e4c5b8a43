//! Einstein summation, as views around at most one matrix product for each input after the first.

use std::cmp::Reverse;

use foldhash::{HashMap, HashSet};

use base::error::{Result, bail, ensure};
use base::limits;
use base::sort::ColdSort;
use base::tensor::{DType, Shape};
use ir::{Builder, Size, Sizes, SymbolicLayout, Val, require};
use kernels::Reducer;

/// The name of an axis.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Label {
    Letter(char),
    /// An axis of the ellipsis, counted from its end. Only these broadcast.
    Unnamed(usize),
}

/// A tensor whose axes have distinct labels.
struct Labelled {
    value: Val,
    labels: Vec<Label>,
}

/// The labels of a subscript whose ellipsis, if it has one, stands for `unnamed` axes.
fn parse(subscript: &str, unnamed: usize) -> Result<Vec<Label>> {
    ensure!(subscript.len() <= 4 * limits::RANK, Limit, "a subscript is past the limit of {} axes", limits::RANK);
    let ((before, after), unnamed) = subscript.split_once("...").map_or(((subscript, ""), 0), |ends| (ends, unnamed));
    ensure!(!before.contains('.') && !after.contains('.'), InvalidArgument, "a dot is no part of one ellipsis");
    let [before, after] = [before, after].map(|letters| letters.chars().map(Label::Letter));
    Ok(before.chain((0..unnamed).rev().map(Label::Unnamed)).chain(after).collect())
}

impl Labelled {
    /// Axes that share a label become their diagonal.
    fn new(b: &mut Builder, subscript: &str, value: Val) -> Result<Self> {
        let given = parse(subscript, b.rank(value).saturating_sub(parse(subscript, 0)?.len()))?;
        ensure!(given.len() == b.rank(value), Shape, "\"{subscript}\" does not fit rank {}", b.rank(value));
        let mut labels = Vec::new();
        let mut axes = Vec::<(Size, Size)>::new();
        for (label, (size, stride)) in given.into_iter().zip(b.strided(value).axes()) {
            if let Some(first) = labels.iter().position(|&known| known == label) {
                require!(axes[first].0.equals(size), Shape, "axes of one label differ in size");
                axes[first].1 = axes[first].1 + stride;
            } else {
                labels.push(label);
                axes.push((size, stride));
            }
        }
        Ok(Self { value: b.view(value, 0, axes.into_iter().collect())?, labels })
    }

    fn axis(&self, label: Label) -> Option<usize> {
        self.labels.iter().position(|&own| own == label)
    }

    fn has(&self, label: Label) -> bool {
        self.axis(label).is_some()
    }

    fn size(&self, b: &Builder, label: Label) -> Size {
        self.axis(label).map_or(Size::ONE, |axis| b.size(self.value, axis))
    }

    /// Sums along the axes whose labels are not needed.
    fn keep(&mut self, b: &mut Builder, needed: impl Fn(Label) -> bool) -> Result<()> {
        let axes: Shape = (0..self.labels.len()).filter(|&axis| !needed(self.labels[axis])).collect();
        if !axes.is_empty() {
            self.value = b.reduce(Reducer::Sum, self.value, &axes, false)?;
            self.labels.retain(|&label| needed(label));
        }
        Ok(())
    }

    /// The chosen labels in the order of memory, in which their axes merge without a copy if they can at all.
    fn chosen(&self, b: &Builder, choose: impl Fn(Label) -> bool) -> Vec<Label> {
        let strides = b.strided(self.value).strides;
        let mut labels: Vec<Label> = self.labels.iter().copied().filter(|&label| choose(label)).collect();
        labels.cold_sort_by_key(|&label| Reverse(self.axis(label).map(|axis| strides[axis].estimate())));
        labels
    }

    /// A view with one axis for each label of `order`; of size 1 for a label that it lacks.
    fn arranged(&self, b: &mut Builder, order: &[Label]) -> Result<Val> {
        let SymbolicLayout { shape, strides } = b.strided(self.value);
        let axes = order
            .iter()
            .map(|&label| self.axis(label).map_or((Size::ONE, Size::ZERO), |axis| (shape[axis], strides[axis])));
        b.view(self.value, 0, axes.collect())
    }

    /// Matrices whose rows and columns each merge several axes. The batch axes stay apart, so any strides suit them.
    fn matrices(&self, b: &mut Builder, batch: &[Label], rows: &[Label], columns: &[Label]) -> Result<Val> {
        let merged =
            [rows, columns].map(|labels| labels.iter().fold(Size::ONE, |all, &label| all * self.size(b, label)));
        let shape: Sizes = batch.iter().map(|&label| self.size(b, label)).chain(merged).collect();
        let arranged = self.arranged(b, &[batch, rows, columns].concat())?;
        b.reshape(arranged, &shape)
    }
}

/// Whose rules an equation follows.
#[derive(Clone, Copy, PartialEq)]
pub enum Notation {
    /// One or two inputs, and an output that is written out and keeps their ellipsis.
    TensorFlow,
    /// Any inputs, whose axes of size 1 broadcast. Spaces mean nothing, and the output may be left out.
    Onnx,
}

/// The result of an equation such as `bij,bjk->bik`.
pub fn einsum(b: &mut Builder, equation: &str, inputs: &[Val], notation: Notation) -> Result<Val> {
    let result = match notation {
        Notation::TensorFlow => evaluate(b, equation, inputs, notation),
        Notation::Onnx => evaluate(b, &explicit(equation), inputs, notation),
    };
    result.map_err(|error| error.within(format_args!("equation \"{equation}\"")))
}

/// The equation without spaces and with an output: by default the ellipsis, then the letters that appear once, sorted.
fn explicit(equation: &str) -> String {
    let equation = equation.replace(' ', "");
    if equation.contains("->") {
        return equation;
    }
    let once = ('A'..='Z').chain('a'..='z').filter(|&letter| equation.matches(letter).count() == 1);
    format!("{equation}->...{}", once.collect::<String>())
}

/// Drops each axis of size 1 whose label has another size elsewhere, which is to broadcast it.
fn drop_broadcast_axes(b: &mut Builder, operands: &mut [Labelled]) -> Result<()> {
    let mut firsts = HashMap::default();
    let mut uneven = HashSet::default();
    for (&label, size) in operands.iter().flat_map(|x| x.labels.iter().zip(b.sizes(x.value))) {
        let first: Size = *firsts.entry(label).or_insert(size);
        if first != size && ([first, size].contains(&Size::ONE) || first.differs_from(size).holds()) {
            uneven.insert(label);
        }
    }
    let sized = operands.iter().flat_map(|x| x.labels.iter().zip(b.sizes(x.value)));
    let has_one: HashSet<Label> = sized.filter(|(_, size)| *size == Size::ONE).map(|(&label, _)| label).collect();
    let is_one = |label: &Label, size: Size| size == Size::ONE || !has_one.contains(label) && size.equals(1).holds();
    for x in operands {
        let stays = |label: &Label| !uneven.contains(label) || !is_one(label, x.size(b, *label));
        let labels: Vec<Label> = x.labels.iter().copied().filter(stays).collect();
        *x = Labelled { value: x.arranged(b, &labels)?, labels };
    }
    Ok(())
}

fn evaluate(b: &mut Builder, equation: &str, inputs: &[Val], notation: Notation) -> Result<Val> {
    let Some((subscripts, result)) = equation.split_once("->") else { bail!(InvalidArgument, "it has no \"->\"") };
    let named = subscripts.split(',').count();
    let given = inputs.len();
    ensure!(named == given, InvalidArgument, "it names {named} inputs of {given}");
    ensure!(notation == Notation::Onnx || given <= 2, InvalidArgument, "it has {given} inputs; 1 or 2 are possible");
    let operands = subscripts.split(',').zip(inputs).map(|(subscript, &x)| Labelled::new(b, subscript, x));
    let mut operands = operands.collect::<Result<Vec<_>>>()?;
    let unnamed = |operand: &Labelled| operand.labels.iter().filter(|label| matches!(label, Label::Unnamed(_))).count();
    let unnamed = operands.iter().map(unnamed).max().unwrap_or(0);
    match notation {
        Notation::Onnx => drop_broadcast_axes(b, &mut operands)?,
        Notation::TensorFlow => {
            ensure!(unnamed == 0 || result.contains("..."), InvalidArgument, "the output lacks the inputs' ellipsis");
        }
    }
    let output = parse(result, unnamed)?;
    let mut distinct = Vec::new();
    for &label in &output {
        ensure!(operands.iter().any(|x| x.has(label)), InvalidArgument, "an output label is in no input");
        if !distinct.contains(&label) {
            distinct.push(label);
        }
    }
    let uses = operands.iter().enumerate().flat_map(|(number, x)| x.labels.iter().map(move |&label| (label, number)));
    let last_use: HashMap<Label, usize> = uses.collect();
    let mut made = operands.remove(0);
    for (other, number) in operands.into_iter().zip(1..) {
        let mut needed = Vec::new();
        let later = made.labels.iter().chain(&other.labels).filter(|label| last_use[*label] > number);
        for &label in distinct.iter().chain(later).filter(|&&label| made.has(label) || other.has(label)) {
            if !needed.contains(&label) {
                needed.push(label);
            }
        }
        made = contract(b, made, other, &needed)?;
    }
    made.keep(b, |label| distinct.contains(&label))?;
    spread(b, &made, &output)
}

/// The tensor in the output's order. A label that the output repeats is a diagonal, with zeros around it.
fn spread(b: &mut Builder, made: &Labelled, output: &[Label]) -> Result<Val> {
    let layout = b.strided(made.value);
    let first = |label: &Label| output.iter().position(|other| other == label).unwrap_or_default();
    let axes = output.iter().enumerate().filter_map(|(position, label)| {
        let axis = made.axis(*label)?;
        Some((layout.shape[axis], if first(label) == position { layout.strides[axis] } else { Size::ZERO }))
    });
    let mut value = b.view(made.value, 0, axes.collect())?;
    if b.is_empty(value) {
        return Ok(value);
    }
    for (axis, label) in output.iter().enumerate().filter(|(axis, label)| first(label) != *axis) {
        let size = made.size(b, *label);
        let counts = b.iota(DType::I64, size)?;
        let [rows, columns] = [first(label), axis].map(|along| {
            let shape: Sizes = (along..output.len()).map(|axis| if axis == along { size } else { Size::ONE }).collect();
            b.reshape(counts, &shape)
        });
        let diagonal = b.equal(rows?, columns?)?;
        let zero = b.like(value, 0.0)?;
        value = b.select(diagonal, value, zero)?;
    }
    Ok(value)
}

fn contract(b: &mut Builder, mut left: Labelled, mut right: Labelled, output: &[Label]) -> Result<Labelled> {
    for &label in &left.labels {
        if let (Label::Letter(letter), true) = (label, right.has(label)) {
            require!(
                left.size(b, label).equals(right.size(b, label)),
                Shape,
                "the axes labelled {letter} differ in size"
            );
        }
    }
    left.keep(b, |label| output.contains(&label) || right.has(label))?;
    right.keep(b, |label| output.contains(&label) || left.has(label))?;
    let batch: Vec<Label> = output.iter().copied().filter(|&label| left.has(label) && right.has(label)).collect();
    // Weights go on the right, where they are packed. Otherwise the product's rows should be the output's.
    let swap = match batch.is_empty() && b.depth(left.value) != b.depth(right.value) {
        true => b.depth(left.value) < b.depth(right.value),
        false => output.iter().rfind(|label| !batch.contains(label)).is_some_and(|&label| left.has(label)),
    };
    let (left, right) = if swap { (right, left) } else { (left, right) };
    let larger = if b.is_const(right.value) || b.count(left.value).estimate() >= b.count(right.value).estimate() {
        &left
    } else {
        &right
    };
    let inner = larger.chosen(b, |label| !output.contains(&label));
    let (rows, columns) = (left.chosen(b, |label| !right.has(label)), right.chosen(b, |label| !left.has(label)));
    if inner.is_empty() || rows.is_empty() && columns.is_empty() && !batch.is_empty() {
        let labels = [output, &inner].concat();
        let (x, y) = (left.arranged(b, &labels)?, right.arranged(b, &labels)?);
        return Ok(Labelled { value: b.mul(x, y)?, labels });
    }
    let (x, y) = (left.matrices(b, &batch, &rows, &inner)?, right.matrices(b, &batch, &inner, &columns)?);
    let product = b.matmul(x, y)?;
    let mut shape = Sizes::from_slice(&b.sizes(product)[..batch.len()]);
    shape.extend(rows.iter().map(|&label| left.size(b, label)));
    shape.extend(columns.iter().map(|&label| right.size(b, label)));
    Ok(Labelled { value: b.reshape(product, &shape)?, labels: [batch, rows, columns].concat() })
}
