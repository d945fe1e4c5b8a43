//! Elementwise primitives, and those that only arrange elements, as straight code.

use super::Translator;
use super::elements::{Element, lanes_of};
use crate::jit::arithmetic::{apply, is_within};
use crate::jit::code::Value;
use crate::jit::cost_model::{expression, last_stride, row_len, vectors};
use base::error::Result;
use base::tensor::DType;
use ir::{Inst, InstId, Prim, Val};
use kernels::{Arg, Expr};

/// An expression, with the dtype and the elements of each input.
pub struct Map {
    pub expr: Expr,
    pub inputs: Vec<(DType, Vec<Element>)>,
}

impl Translator<'_> {
    pub(super) fn map_of(&mut self, inst: &Inst, lanes: usize) -> Result<Map> {
        let expr = expression(self.emitter.ir(), inst).unwrap_or_default().into_owned();
        let mut inputs = Vec::new();
        for &input in &inst.inputs {
            let layout = self.emitter.ir().layout(input);
            let is_spread = lanes > 1 && last_stride(&layout) == 0 && 2 * row_len(&layout.shape) > lanes;
            let elements = if is_spread { self.read_to_spread(input)? } else { self.read(input)? };
            inputs.push((self.emitter.ir().dtype(input), elements));
        }
        Ok(Map { expr, inputs })
    }

    /// The vectors of each output, each of which has the elements at one list of positions.
    pub(super) fn evaluate(&mut self, map: &Map, positions: &[Vec<usize>]) -> Vec<Vec<Value>> {
        let mut outputs = vec![Vec::new(); map.expr.outputs.len()];
        for positions in positions {
            let mut terms: Vec<Value> = Vec::new();
            for term in &map.expr.terms {
                let argument = match term.args[term.args.len() - 1] {
                    Arg::Input(input) => map.inputs[input].0,
                    Arg::Term(earlier) => map.expr.terms[earlier].dtype,
                };
                let arg = |arg: &Arg| match *arg {
                    Arg::Input(input) => self.pick(map.inputs[input].0, &map.inputs[input].1, positions),
                    Arg::Term(earlier) => terms[earlier],
                };
                let args: Vec<Value> = term.args.iter().map(arg).collect();
                terms.push(apply(&mut self.code, term.func, &args, argument, term.dtype));
            }
            outputs.iter_mut().zip(&map.expr.outputs).for_each(|(output, &term)| output.push(terms[term]));
        }
        outputs
    }

    /// A register that holds the elements at these positions.
    pub(super) fn pick(&mut self, dtype: DType, elements: &[Element], positions: &[usize]) -> Value {
        self.pack(dtype, &Vec::from_iter(positions.iter().map(|&position| elements[position])))
    }

    pub(super) fn map(&mut self, id: InstId, inst: &Inst, lanes: usize) -> Result<()> {
        let map = self.map_of(inst, lanes)?;
        if let ([term], [.., (dtype, seconds)]) = (&map.expr.terms[..], &map.inputs[..])
            && let Some(domain) = term.func.domain().filter(|_| term.func.can_fail(*dtype))
        {
            for &second in seconds {
                if !matches!(second, Element::Constant(1..=0x7fff_ffff)) {
                    let second = self.scalar(*dtype, second);
                    let is_defined = is_within(&mut self.code, domain, second);
                    self.require(is_defined, id)?;
                }
            }
        }
        let ranges = vectors(self.emitter.ir().dims(inst.outputs[0]), lanes);
        let outputs = self.evaluate(&map, &Vec::from_iter(ranges.into_iter().map(Vec::from_iter)));
        inst.outputs.iter().zip(outputs).try_for_each(|(&output, values)| self.write(output, lanes_of(&values)))
    }

    /// A copy, a concatenation or a padding.
    pub(super) fn arrange(&mut self, prim: &Prim, inputs: &[Val], out: Val) -> Result<()> {
        let len = self.emitter.ir().len(out);
        let dims = self.emitter.ir().shape(inputs[0]);
        let mut x = inputs.iter().map(|&input| self.read_now(input)).collect::<Result<Vec<_>>>()?;
        let elements = match prim {
            Prim::Concat(axis) => {
                let outer: usize = dims[..*axis].iter().product();
                let mut elements = Vec::new();
                for row in 0..outer {
                    for piece in &x {
                        let width = piece.len() / outer;
                        elements.extend(&piece[row * width..][..width]);
                    }
                }
                elements
            }
            Prim::Pad(padding) => {
                let size = dims[padding.axis];
                let padded = padding.before + size + padding.after;
                let inner: usize = dims[padding.axis + 1..].iter().product();
                let element = |i: usize| match padding.source(size, i / inner % padded) {
                    Some(position) => x[0][(i / inner / padded * size + position) * inner + i % inner],
                    None => x[1][0],
                };
                (0..len).map(element).collect()
            }
            _ => x.swap_remove(0),
        };
        self.write(out, elements)
    }
}
