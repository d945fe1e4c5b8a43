//! Random programs, drawn to provoke wrong fusion, hoisting, batching and sharing of buffers.

use std::sync::Arc;

use fastrand::Rng;
use graphstate::graph::{Attrs, Function, Node, Port};
use graphstate::{DType, Tensor};

const MOST_DEPTH: usize = 2;
/// The rows of each list, and so the most trips of a loop.
const ROWS: usize = 7;

/// Sizes that stand for the rows and the columns of the first parameter, whatever they are in a run.
pub const OPEN: [usize; 2] = [1 << 10, 1 << 20];

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// Its elements stay within a few units of zero.
    Matrix(usize, usize),
    /// A list of `ROWS` matrices.
    List(usize, usize),
    /// An int32 below `ROWS`.
    Index,
}

pub type Value = (Port, Kind);

pub struct Scope<'a> {
    pub function: Function,
    pub values: Vec<Value>,
    rng: &'a mut Rng,
    sizes: [usize; 3],
    depth: usize,
}

pub fn noise(rng: &mut Rng, shape: &[usize], scale: f64) -> Tensor {
    let values: Vec<f64> = (0..shape.iter().product()).map(|_| (rng.f64() * 2.0 - 1.0) * scale).collect();
    Tensor::from_f64s(DType::F64, shape, &values).unwrap()
}

impl<'a> Scope<'a> {
    pub fn new(rng: &'a mut Rng, sizes: [usize; 3], depth: usize, params: &[Kind]) -> Self {
        let mut function = Function::default();
        let mut param = |(number, &kind)| (function.add_param(&format!("p{number}"), Attrs::new()).unwrap(), kind);
        let values = params.iter().enumerate().map(&mut param).collect();
        Self { function, values, rng, sizes, depth }
    }

    fn node(&mut self, op: &str, inputs: &[Port], attrs: Attrs) -> Port {
        let name = format!("n{}", self.function.graph.len());
        self.function.graph.add(Node::new(name, op, inputs, attrs)).unwrap().output(0)
    }

    fn op(&mut self, op: &str, inputs: &[Port]) -> Port {
        self.node(op, inputs, Attrs::new())
    }

    fn constant(&mut self, value: Tensor) -> Port {
        self.node("Const", &[], Attrs::new().with("value", value))
    }

    fn int(&mut self, value: usize) -> Port {
        self.constant(Tensor::scalar(value as i32).unwrap())
    }

    /// A size that may be a sum of open ones.
    fn size(&mut self, size: usize) -> Port {
        let shape = self.op("Shape", &[self.values[0].0]);
        let sides = self.node("Unpack", &[shape], Attrs::new().with("num", 2i64)).node;
        let mut sum = self.int(size % OPEN[0]);
        for (axis, count) in [size % OPEN[1] / OPEN[0], size / OPEN[1]].into_iter().enumerate() {
            sum = (0..count).fold(sum, |sum, _| self.op("AddV2", &[sum, sides.output(axis)]));
        }
        sum
    }

    fn ints(&mut self, values: &[usize]) -> Port {
        if values.iter().any(|&size| size >= OPEN[0]) {
            let sizes: Vec<Port> = values.iter().map(|&size| self.size(size)).collect();
            return self.op("Pack", &sizes);
        }
        self.constant(Tensor::new(&[values.len()], &values.iter().map(|&x| x as i32).collect::<Vec<_>>()).unwrap())
    }

    fn weights(&mut self, shape: &[usize], scale: f64) -> Port {
        if shape.iter().any(|&size| size >= OPEN[0]) {
            let (shape, zero, one) = (self.ints(shape), self.int(0), self.int(1));
            let count = self.op("Prod", &[shape, zero]);
            let positions = self.op("Range", &[zero, count, one]);
            let angles = self.node("Cast", &[positions], Attrs::new().with("DstT", DType::F64));
            let waves = self.op("Cos", &[angles]);
            return self.op("Reshape", &[waves, shape]);
        }
        let value = noise(self.rng, shape, scale);
        self.constant(value)
    }

    /// A value that fits, more often a recent one.
    fn find(&mut self, fits: impl Fn(Kind) -> bool) -> Option<Value> {
        let found: Vec<Value> = self.values.iter().copied().filter(|value| fits(value.1)).collect();
        let from = if self.rng.bool() { found.len().saturating_sub(2) } else { 0 };
        self.rng.choice(&found[from..]).copied()
    }

    fn matrix(&mut self) -> (Port, usize, usize) {
        let Some((port, Kind::Matrix(rows, columns))) = self.find(|kind| matches!(kind, Kind::Matrix(..))) else {
            unreachable!()
        };
        (port, rows, columns)
    }

    fn like(&mut self, kind: Kind) -> Port {
        self.find(|other| other == kind).unwrap().0
    }

    fn bounded(&mut self, x: Port, rows: usize, columns: usize) {
        let y = match self.rng.usize(..3) {
            0 => {
                let [low, high] = [-1.0, 1.0].map(|bound| self.constant(Tensor::scalar(bound).unwrap()));
                let raised = self.op("Maximum", &[x, low]);
                self.op("Minimum", &[raised, high])
            }
            1 => self.op("Tanh", &[x]),
            _ => self.op("Softsign", &[x]),
        };
        self.values.push((y, Kind::Matrix(rows, columns)));
    }

    pub fn grow(&mut self, count: usize) {
        for _ in 0..count {
            let (x, rows, columns) = self.matrix();
            match self.rng.usize(..if self.depth < MOST_DEPTH { 14 } else { 11 }) {
                0..=2 => self.elementwise(x, rows, columns),
                3 | 4 => self.product(x, rows, columns),
                5 | 6 => self.rearrange(x, rows, columns),
                7 => self.count(x, rows, columns),
                8..=10 => self.list(x, rows, columns),
                11 => self.branch(),
                _ => self.repeat(),
            }
        }
    }

    fn elementwise(&mut self, x: Port, rows: usize, columns: usize) {
        let spreads = |kind| matches!(kind, Kind::Matrix(r, c) if (r == rows || r == 1) && (c == columns || c == 1));
        let other = self.find(spreads).unwrap().0;
        let op = self.rng.choice(["AddV2", "Sub", "Mul", "Maximum", "Less"]).unwrap();
        let mut y = self.op(op, &[x, other]);
        if op == "Less" {
            y = self.op("SelectV2", &[y, x, other]);
        }
        self.bounded(y, rows, columns);
    }

    fn product(&mut self, mut x: Port, rows: usize, mut inner: usize) {
        if let (true, Some((other, Kind::Matrix(_, more)))) =
            (self.rng.bool(), self.find(|kind| matches!(kind, Kind::Matrix(r, _) if r == rows)))
        {
            let axis = self.int(1);
            (x, inner) = (self.op("ConcatV2", &[x, other, axis]), inner + more);
        }
        let columns = self.rng.choice(self.sizes).unwrap();
        let known = self.find(|kind| kind == Kind::Matrix(inner, columns)).filter(|_| inner < 6 && self.rng.bool());
        let weights = known.map_or_else(|| self.weights(&[inner, columns], (inner as f64).powf(-0.5)), |value| value.0);
        let mut y = self.op("MatMul", &[x, weights]);
        for _ in 0..self.rng.usize(..3) {
            let (op, bias) = (self.rng.choice(["AddV2", "Mul"]).unwrap(), self.weights(&[columns], 1.0));
            y = self.op(op, &[y, bias]);
        }
        self.bounded(y, rows, columns);
    }

    fn rearrange(&mut self, x: Port, rows: usize, columns: usize) {
        let (op, argument, kind) = match self.rng.usize(..5) {
            0 => ("Transpose", self.ints(&[1, 0]), Kind::Matrix(columns, rows)),
            1 => ("Reshape", self.ints(&[columns, rows]), Kind::Matrix(columns, rows)),
            2 => ("ReverseV2", self.ints(&[rows % 2]), Kind::Matrix(rows, columns)),
            3 => ("Mean", self.ints(&[1]), Kind::Matrix(rows, 1)),
            _ => {
                let kept = if columns < OPEN[0] { self.rng.usize(1..=columns) } else { columns };
                let (begin, size) = (self.ints(&[0, columns - kept]), self.ints(&[rows, kept]));
                let part = self.op("Slice", &[x, begin, size]);
                return self.values.push((part, Kind::Matrix(rows, kept)));
            }
        };
        let reduces = graphstate::ops::signature(op).unwrap().has_attr("keep_dims");
        let y =
            self.node(op, &[x, argument], if reduces { Attrs::new().with("keep_dims", true) } else { Attrs::new() });
        self.values.push((y, kind));
    }

    fn count(&mut self, x: Port, rows: usize, columns: usize) {
        let (index, modulus, last) = (self.like(Kind::Index), self.int(ROWS), self.int(ROWS - 1));
        let next = if self.rng.bool() {
            self.op("Sub", &[last, index])
        } else {
            let other = self.like(Kind::Index);
            let difference = self.op("Sub", &[index, other]);
            self.op("FloorMod", &[difference, modulus])
        };
        self.values.push((next, Kind::Index));
        let real = self.node("Cast", &[next], Attrs::new().with("DstT", DType::F64));
        let scaled = self.op("Mul", &[x, real]);
        self.bounded(scaled, rows, columns);
    }

    fn list(&mut self, x: Port, rows: usize, columns: usize) {
        let (index, kind, shape) = (self.like(Kind::Index), Kind::List(rows, columns), self.ints(&[rows, columns]));
        let list = self.find(|other| other == kind).map(|value| value.0).unwrap_or_else(|| {
            let table = self.weights(&[ROWS, rows, columns], 1.0);
            self.op("TensorListFromTensor", &[table, shape])
        });
        let value = match self.rng.bool() {
            true => (self.op("TensorListSetItem", &[list, index, x]), kind),
            false => (self.op("TensorListGetItem", &[list, index, shape]), Kind::Matrix(rows, columns)),
        };
        self.values.push(value);
    }

    /// A scope that takes all of this one's values, and returns a value for each of `results`.
    fn nested(&mut self, results: impl Fn(&mut Scope<'_>) -> Vec<Port>) -> Arc<Function> {
        let kinds: Vec<Kind> = self.values.iter().map(|value| value.1).collect();
        let mut inner = Scope::new(self.rng, self.sizes, self.depth + 1, &kinds);
        inner.function.results = results(&mut inner);
        Arc::new(inner.function)
    }

    fn ports(&self) -> Vec<Port> {
        self.values.iter().map(|value| value.0).collect()
    }

    fn branch(&mut self) {
        let kinds: Vec<Kind> = (0..self.rng.usize(1..4)).map(|_| self.find(|_| true).unwrap().1).collect();
        let [yes, no] = [(); 2].map(|()| {
            self.nested(|inner| {
                let count = inner.rng.usize(..4);
                inner.grow(count);
                kinds.iter().map(|&kind| inner.like(kind)).collect()
            })
        });
        let (index, half) = (self.like(Kind::Index), self.int(ROWS / 2));
        let inputs = [vec![self.op("Less", &[index, half])], self.ports()].concat();
        let node = self.node("If", &inputs, Attrs::new().with("then_branch", yes).with("else_branch", no)).node;
        self.values.extend(kinds.iter().enumerate().map(|(k, &kind)| (node.output(k), kind)));
    }

    fn repeat(&mut self) {
        let (trips, bounds) = (self.rng.usize(..ROWS), self.rng.usize(..3));
        let (limit, start) = (self.like(Kind::Index), self.int(0));
        self.values.extend([(limit, Kind::Index), (start, Kind::Index)]);
        let count = self.values.len();
        let cond = self.nested(|inner| {
            let (number, most) = (inner.values[count - 1].0, inner.int(trips));
            let tests = [most, inner.values[count - 2].0].map(|bound| inner.op("Less", &[number, bound]));
            vec![tests.get(bounds).copied().unwrap_or_else(|| inner.op("LogicalAnd", &tests))]
        });
        let carried: Vec<bool> =
            (0..count - 2).map(|k| k + 8 > count && self.rng.bool() || self.rng.usize(..6) == 0).collect();
        let body = self.nested(|inner| {
            let (old, work) = (inner.values.clone(), inner.rng.usize(2..9));
            inner.grow(work);
            let mut results: Vec<Port> =
                old.iter().zip(&carried).map(|(old, &new)| if new { inner.like(old.1) } else { old.0 }).collect();
            let one = inner.int(1);
            results.extend([old[count - 2].0, inner.op("AddV2", &[old[count - 1].0, one])]);
            results
        });
        let node = self.node("While", &self.ports(), Attrs::new().with("cond", cond).with("body", body)).node;
        let changed = (0..count).filter(|&k| carried.get(k).is_none_or(|new| *new));
        self.values.extend(changed.map(|k| (node.output(k), self.values[k].1)).collect::<Vec<_>>());
    }

    /// Returns the last few values and a few others, with lists stacked.
    pub fn finish(mut self) -> Function {
        for (position, (port, kind)) in self.values.clone().into_iter().rev().enumerate() {
            if position < 4 || self.rng.usize(..5) == 0 {
                let shape = self.ints(&[]);
                let result = if let Kind::List(..) = kind { self.op("TensorListStack", &[port, shape]) } else { port };
                self.function.results.push(result);
            }
        }
        self.function
    }
}
