//! Constants, placeholders, and the conveniences that are not single ops.

use super::{Builder, Value};
use base::error::{Result, ensure};
use base::tensor::{DType, Element, PartialShape, Tensor, byte_size};
use graph::Attrs;

impl Builder<'_> {
    /// A constant.
    pub fn constant(&mut self, value: Tensor) -> Result<Value> {
        self.constant_named("", value)
    }

    /// A constant, named as by [`Builder::op_named`].
    pub fn constant_named(&mut self, name: &str, value: Tensor) -> Result<Value> {
        self.op_named(name, "Const", &[], Attrs::new().with("value", value))
    }

    /// A constant of rank 0.
    pub fn scalar<T: Element>(&mut self, value: T) -> Result<Value> {
        self.constant(Tensor::scalar(value)?)
    }

    /// A constant of rank 1.
    pub fn vector<T: Element>(&mut self, values: &[T]) -> Result<Value> {
        self.constant(Tensor::new(&[values.len()], values)?)
    }

    /// A constant of rank 0 and any numeric dtype.
    pub fn number(&mut self, dtype: DType, value: f64) -> Result<Value> {
        self.constant(Tensor::from_f64s(dtype, &[], &[value])?)
    }

    /// A constant of rank 0 with the dtype of `other`.
    pub fn like(&mut self, other: Value, value: f64) -> Result<Value> {
        self.number(self.dtype(other)?, value)
    }

    /// A shape as a constant: of int32, unless a size needs int64.
    pub fn sizes(&mut self, shape: &[usize]) -> Result<Value> {
        match shape.iter().map(|&size| i32::try_from(size)).collect::<Result<Vec<_>, _>>() {
            Ok(sizes) => self.vector(&sizes),
            Err(_) => self.vector(&shape.iter().map(|&size| size as i64).collect::<Vec<_>>()),
        }
    }

    /// An input of the graph. It is made outside any block, and is an error in eager mode.
    pub fn placeholder(&mut self, name: &str, dtype: DType, shape: PartialShape) -> Result<Value> {
        let name = self.scoped_name(if name.is_empty() { "Placeholder" } else { name });
        let attrs = Attrs::new().with("dtype", dtype).with("shape", shape);
        self.outside(|b| b.op_named(&name, "Placeholder", &[], attrs))
    }

    /// The tensor in another dtype; itself if it has that one.
    pub fn cast(&mut self, value: Value, dtype: DType) -> Result<Value> {
        if self.dtype(value)? == dtype {
            return self.read(value);
        }
        self.op("Cast", &[value], Attrs::new().with("DstT", dtype))
    }

    /// A node that only waits for others.
    pub fn group(&mut self, nodes: &[Value]) -> Result<Value> {
        self.after(nodes, |b| b.op_named("group", "NoOp", &[], Attrs::new()))
    }

    /// A tensor whose elements are all `value`.
    pub fn fill(&mut self, dtype: DType, shape: &[usize], value: f64) -> Result<Value> {
        byte_size(dtype, shape)?;
        self.atomically(|b| {
            let inputs = b.generated(|b| Ok([b.sizes(shape)?, b.number(dtype, value)?]))?;
            b.call("Fill", &inputs)
        })
    }

    /// A tensor of zeros.
    pub fn zeros(&mut self, dtype: DType, shape: &[usize]) -> Result<Value> {
        self.fill(dtype, shape, 0.0)
    }

    /// A tensor of ones.
    pub fn ones(&mut self, dtype: DType, shape: &[usize]) -> Result<Value> {
        self.fill(dtype, shape, 1.0)
    }

    /// A matrix with ones on its diagonal and zeros elsewhere.
    pub fn eye(&mut self, dtype: DType, rows: usize, columns: usize) -> Result<Value> {
        self.atomically(|b| {
            let inputs =
                b.generated(|b| Ok([b.zeros(dtype, &[rows, columns])?, b.ones(dtype, &[rows.min(columns)])?]))?;
            b.op_named("eye", "MatrixSetDiag", &inputs, Attrs::new())
        })
    }

    /// One of the random ops that take only a shape. A seed of 0 means the graph's, or a random one if that is unset.
    pub fn random(&mut self, op: &str, dtype: DType, shape: Value, seed: i64) -> Result<Value> {
        let attrs = Attrs::new().with("dtype", dtype);
        self.op(op, &[shape], if seed == 0 { attrs } else { attrs.with("seed", seed) })
    }

    /// Sets each element to 0 with probability `rate`, a scalar from 0 up to 1, and scales the others by `1 / (1 - rate)`.
    pub fn dropout(&mut self, x: Value, rate: Value, seed: i64) -> Result<Value> {
        let dtype = self.dtype(x)?;
        ensure!(dtype.is_float(), DType, "dropout takes floats, not {dtype}");
        if let Some(rate) = self.look().node(rate)?.constant() {
            let is_sound = rate.view().to_f64s()?.iter().all(|rate| (0.0..1.0).contains(rate));
            ensure!(is_sound, InvalidArgument, "the rate of dropout is from 0 up to 1, not {rate:?}");
        }
        self.atomically(|b| {
            let inputs = b.generated(|b| {
                let x = b.read(x)?;
                let rate = b.cast(rate, dtype)?;
                let one = b.like(x, 1.0)?;
                let zero = b.like(x, 0.0)?;
                let shape = b.call("Shape", &[x])?;
                let draws = b.random("RandomUniform", dtype, shape, seed)?;
                let keep_rate = b.call("Sub", &[one, rate])?;
                Ok([b.call("GreaterEqual", &[draws, rate])?, b.call("RealDiv", &[x, keep_rate])?, zero])
            })?;
            b.op_named("dropout", "SelectV2", &inputs, Attrs::new())
        })
    }

    /// The rows of `table` that `ids` name.
    pub fn embedding_lookup(&mut self, table: Value, ids: Value) -> Result<Value> {
        self.atomically(|b| {
            let axis = b.generated(|b| b.scalar(0i32))?;
            b.op_named("embedding_lookup", "GatherV2", &[table, ids, axis], Attrs::new())
        })
    }
}
