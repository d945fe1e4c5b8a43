//! The one loop behind Loop, Scan and SequenceMap: it numbers its trips, carries values, and collects others.

use crate::Call;
use crate::lower::objects::{Old, WriteMode};
use crate::lower::{Item, Items, Lowering, ReservedList, Trip, lists};
use crate::onnx::annotations::{RESULT_DTYPES, RESULT_SHAPES};
use crate::onnx::sequences::joining::{Joint, join};
use crate::shared::given_size;
use base::error::{Result, bail, ensure};
use base::tensor::DType;
use graph::{Attr, Function, Node};
use ir::{Size, Sizes, Ty, Val};
use kernels::Func;

/// What a parameter of a node's `body` receives. Each number is that of one of the node's inputs, or of the body's results.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BodyInput {
    /// The number of the trip.
    Number,
    /// A value that starts as an input, if there is one, and is then a result of the trip before.
    Carried { input: Option<usize>, result: usize },
    /// A part of an input, or for SequenceMap the whole of one that is no sequence.
    Scanned(usize),
    /// An outer tensor.
    Captured(usize),
}

/// What each parameter of the body of a Loop, a Scan or a SequenceMap receives, unless they do not fit the node.
pub fn body_inputs(node: &Node) -> Option<Vec<BodyInput>> {
    let (op, Attr::Func(body)) = (node.op.onnx()?, node.attrs.get("body")?) else { return None };
    let own = op.positions().count();
    let carried = |first: usize, count: usize, result: usize| {
        (0..count).map(move |k| BodyInput::Carried { input: Some(first + k), result: result + k })
    };
    let mut inputs = Vec::new();
    if op.is("Loop") {
        let count = op.inputs.len().saturating_sub(2);
        inputs.extend([BodyInput::Number, BodyInput::Carried { input: op.input_index(1), result: 0 }]);
        inputs.extend(carried(own.checked_sub(count)?, count, 1));
    } else {
        let first = usize::from(op.opset() == 8 && op.input_index(0).is_some());
        let scanned = match node.attrs.get("num_scan_inputs") {
            Some(&Attr::Int(count @ 1..)) => count as usize,
            _ if op.is("SequenceMap") => own,
            _ => return None,
        };
        inputs.extend(carried(first, own.checked_sub(first + scanned)?, 0));
        inputs.extend((own - scanned..own).map(BodyInput::Scanned));
    }
    inputs.extend((own..node.inputs.len()).map(BodyInput::Captured));
    let is_returned =
        |input: &BodyInput| !matches!(*input, BodyInput::Carried { result, .. } if result >= body.results.len());
    (inputs.len() == body.params.len() && inputs.iter().all(is_returned)).then_some(inputs)
}

/// A node's inputs, by what its body does with them.
pub struct Operands<'a> {
    pub body: &'a Function,
    /// Without a Loop's condition.
    pub starts: Vec<Item>,
    pub scanned: Vec<Item>,
    pub captured: Vec<Item>,
}

impl<'a> Operands<'a> {
    pub fn of(c: &Call<'a, Item>) -> Result<Self> {
        let body = c.function("body")?;
        let Some(inputs) = body_inputs(c.node) else {
            bail!(Graph, "its body's inputs and outputs do not fit its own")
        };
        let mut operands = Self { body, starts: Vec::new(), scanned: Vec::new(), captured: Vec::new() };
        let skipped = if inputs.first() == Some(&BodyInput::Number) { 2 } else { 0 };
        for input in &inputs[skipped..] {
            match *input {
                BodyInput::Carried { input: Some(input), .. } => operands.starts.push(c.inputs[input].clone()),
                BodyInput::Scanned(input) => operands.scanned.push(c.inputs[input].clone()),
                BodyInput::Captured(input) => operands.captured.push(c.inputs[input].clone()),
                _ => {}
            }
        }
        Ok(operands)
    }
}

/// Makes the carried values and the items to collect from the trip's number and the carried values.
pub type TripBody<'a> = &'a dyn Fn(&mut Lowering<'_>, Val, &[Item]) -> Result<Items>;

pub struct Iteration<'a> {
    pub body: &'a Function,
    /// The most trips, as a scalar integer.
    pub trips: Option<Val>,
    /// Whether the first carried value is a scalar bool that must hold for the loop to go on.
    pub is_conditional: bool,
    pub starts: &'a [Item],
    /// For each of those, whether the body hands it back unchanged.
    pub unchanged: &'a [bool],
    /// How many items a trip gives after the carried values.
    pub collected: usize,
}

/// Adds the loop, and gives the last carried values and then a list for each collected item. Where the count of trips
/// follows from the sizes of the inputs, a list whose items have one shape is a table.
pub fn iterate(lw: &mut Lowering<'_>, iteration: &Iteration<'_>, step: TripBody<'_>) -> Result<Items> {
    let &Iteration { body, mut trips, is_conditional, starts, unchanged, collected } = iteration;
    let given = trips.map(|trips| given_size(lw.b, trips)).transpose()?.flatten();
    let known = given.filter(|trips| trips.at_most(i32::MAX).holds()).map(|trips| trips.max(0));
    if let Some(known) = known {
        trips = Some(lw.b.sized_scalar(DType::I32, known)?);
    }
    let exact = known.filter(|_| !is_conditional);
    let reserved = ReservedList {
        dtype: DType::Variant,
        len: exact.unwrap_or(Size::ZERO),
        item_shape: Default::default(),
        most: None,
    };
    let zero = lw.b.scalar(trips.map_or(DType::I64, |trips| lw.b.dtype(trips)), 0.0)?;
    let carried = 1..1 + starts.len();
    let variables = [&[Item::Value(zero)], starts, &vec![Item::Reserved(Box::new(reserved)); collected]].concat();
    let invariant = [&[false], unchanged, &vec![false; collected]].concat();

    let condition = |lw: &mut Lowering<'_>, variables: &[Item]| {
        let number = lw.value(&variables[0])?;
        let within = trips.map(|trips| lw.b.less(number, trips)).transpose()?;
        let holds = is_conditional.then(|| lw.value(&variables[1])).transpose()?;
        match (within, holds) {
            (Some(within), Some(holds)) => lw.b.and(within, holds),
            (Some(only), None) | (None, Some(only)) => Ok(only),
            (None, None) => lw.b.scalar(DType::Bool, 1.0),
        }
    };
    let next = |lw: &mut Lowering<'_>, variables: &[Item]| {
        let number = lw.value(&variables[0])?;
        let mut ends = step(lw, number, &variables[carried.clone()])?;
        ends.insert(0, Item::Value(lw.b.with(Func::Add, number, 1.0)?));
        for (end, list) in ends.iter_mut().zip(variables).skip(carried.end) {
            *end = collect(lw, list, exact.map(|_| number), end)?;
        }
        Ok(ends)
    };
    let mut ends = lw.repeat_with(Trip { body, condition: &condition, next: &next }, &variables, &invariant)?;
    ends.remove(0);
    Ok(ends)
}

/// The list with an item written at `position`, or else at its end.
fn collect(lw: &mut Lowering<'_>, list: &Item, position: Option<Val>, item: &Item) -> Result<Item> {
    ensure!(!lists::is_list(lw, item), DType, "its body gives a sequence where a tensor is collected");
    let (item, mut list) = (lw.value(item)?, list.clone());
    let Some(position) = position else { return lists::push(lw, &list, item) };
    if let Item::Reserved(reserved) = &mut list {
        reserved.dtype = lw.b.dtype(item);
    }
    lists::set(lw, &list, position, item, WriteMode { old: Old::Replaced, grows: false })
}

/// The items that were collected of the body's result `result`, along a new first axis.
pub fn stacked(lw: &mut Lowering<'_>, c: &Call<'_, Item>, result: usize, list: &Item) -> Result<Item> {
    if let Item::Rows(table, _) = list {
        return Ok(Item::Value(*table));
    }
    let (list, item) = lists::object(lw, list)?;
    let empty = if let Ty::Tensor(dtype, shape) = item { Some((dtype, shape)) } else { declared(c, result) };
    join(lw, list, Joint { axis: 0, is_new: true }, empty)
}

/// The type that the file declares for a result of the body, with 0 for each open size.
fn declared(c: &Call<'_, Item>, result: usize) -> Option<(DType, Sizes)> {
    let item = |name| if let Attr::List(items) = c.node.attrs.get(name)? { items.get(result) } else { None };
    let (&Attr::Type(dtype), Attr::Shape(shape)) = (item(RESULT_DTYPES)?, item(RESULT_SHAPES)?) else { return None };
    let sizes = shape.sizes().unwrap_or_default().iter().map(|&size| size.max(0).into());
    (dtype.size() > 0).then(|| (dtype, sizes.collect()))
}
