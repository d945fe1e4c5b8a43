//! Moves what follows an integer product into its kernel: a bias, the scales, additions, a clamp, and the rounding to the
//! next layer's codes. The kernel does the same arithmetic in the same order, so no result changes. Other roundings to
//! codes become one step with the dequantising and the sum before them.

use foldhash::HashMap;

use super::uses::UseCounts;
use base::error::Result;
use base::tensor::DType;
use ir::{
    BlockId, Builder, Clamp, Inst, InstId, IntegerSpec, Levels, NarrowPrim, Op, Origin, Prim, Size, SymbolicLayout, Val,
};
use kernels::{Func, Requantisation, Role};

struct Absorber<'a> {
    b: &'a mut Builder,
    uses: &'a UseCounts,
    block: BlockId,
    /// For the output of an absorbing instruction, the value that the reads were counted for.
    counted: HashMap<Val, Val>,
}

/// A copy of an integer product, to be extended.
struct Product {
    spec: IntegerSpec,
    inst: Inst,
}

impl Product {
    /// Whether nothing has been absorbed that the kernel does at this role's turn or later.
    fn awaits(&self, role: Role) -> bool {
        self.spec.clamp.is_none() && self.spec.roles.iter().all(|&other| other < role)
    }
}

/// A value, with the nodes of the work on it that has been looked through.
struct Undone {
    value: Val,
    origin: Origin,
}

impl Undone {
    /// Steps back to the first input of `inst`, if that applies `func` to it and at most a number, and gives the number.
    fn undo(&mut self, b: &Builder, inst: Option<&Inst>, func: Func) -> Option<f32> {
        let inst = inst.filter(|inst| matches!(inst.op, Op::Prim(Prim::Map(done)) if done == func))?;
        let number = inst.inputs.get(1).map_or(Some(0.0), |&number| b.splat(number))?;
        self.value = inst.inputs[0];
        self.origin.insert_many(0, inst.origin.iter().cloned());
        Some(number as f32)
    }
}

/// The product takes the place of the last instruction that it absorbs. Its old place is left for pruning.
pub fn absorb(b: &mut Builder, uses: &UseCounts) -> Result<()> {
    let mut absorber = Absorber { b, uses, block: BlockId::CONSTANTS, counted: HashMap::default() };
    for &block in &uses.blocks {
        absorber.block = block;
        absorber.b.block = block;
        absorber.b[block].insts.clone().into_iter().try_for_each(|id| absorber.visit(id))?;
    }
    Ok(())
}

impl Absorber<'_> {
    /// The instruction of this block that makes all of `x`, if nothing else reads that.
    fn sole_producer(&self, x: Val) -> Option<&Inst> {
        let base = self.b.whole(x)?;
        let is_alone = self.b[base].block == self.block && self.uses.of(*self.counted.get(&base).unwrap_or(&base)) == 1;
        self.b.producer(base).filter(|_| is_alone)
    }

    fn product(&self, x: Val) -> Option<Product> {
        let inst = self.sole_producer(x)?;
        let Op::Prim(Prim::Narrow(narrow)) = &inst.op else { return None };
        let NarrowPrim::Integer(spec) = &**narrow else { return None };
        spec.levels.is_none().then(|| Product { spec: spec.clone(), inst: inst.clone() })
    }

    fn visit(&mut self, id: InstId) -> Result<()> {
        let Op::Prim(Prim::Map(func)) = self.b[id].op else { return Ok(()) };
        let out = self.b[id].outputs[0];
        let extended = match self.b[id].inputs[..] {
            [x] if func == Func::Cast => match (self.b.dtype(x), self.b.dtype(out)) {
                (DType::I32, DType::F32) => self.product(x),
                (DType::F32, DType::U8 | DType::I8) => {
                    let Some((real, levels)) = self.before_rounding(x) else { return Ok(()) };
                    let Some(mut product) = self.product(real.value) else {
                        if let Some(inst) = self.requantisation(id, real, levels) {
                            self.b.ir[id] = inst;
                        }
                        return Ok(());
                    };
                    product.spec.levels = Some(levels);
                    product.inst.origin.extend(real.origin);
                    Some(product)
                }
                _ => None,
            },
            [x, y] => {
                // Of two products, the later is the one that the result waits for.
                let (later, earlier) = if self.b.base(x) > self.b.base(y) { (x, y) } else { (y, x) };
                match self.combined(func, later, earlier)? {
                    None => self.combined(func, earlier, later)?,
                    extended => extended,
                }
            }
            _ => None,
        };
        let Some(Product { spec, mut inst }) = extended else { return Ok(()) };
        inst.op = Op::Prim(NarrowPrim::Integer(spec).into());
        inst.origin.extend(self.b[id].origin.iter().cloned());
        inst.origin.dedup_by(|a, b| std::sync::Arc::ptr_eq(a, b));
        inst.outputs[0] = self.b.remake(out, &self.b.sizes(inst.outputs[0]), id);
        self.counted.insert(inst.outputs[0], out);
        self.b.ir[id] = inst;
        Ok(())
    }

    /// The product that makes `x`, extended to give `func` of that and `other`.
    fn combined(&mut self, func: Func, x: Val, other: Val) -> Result<Option<Product>> {
        let Some(mut product) = self.product(x) else { return Ok(None) };
        let is_float = self.b.dtype(x) == DType::F32;
        let (low, high) = product.spec.clamp.map_or((f64::NEG_INFINITY, f64::INFINITY), Clamp::bounds);
        let roles: &[Role] = match (func, self.b.splat(other)) {
            (Func::Add, _) if !is_float => &[Role::Bias],
            (Func::Add, _) => &[Role::Addend, Role::Residual],
            (Func::Mul, _) if is_float && product.awaits(Role::RowFactor) => &[Role::RowFactor, Role::ColumnFactor],
            (Func::Maximum, Some(bound)) if is_float && bound <= high => {
                product.spec.clamp = Some(Clamp::new(bound.max(low), high));
                return Ok(Some(product));
            }
            (Func::Minimum, Some(bound)) if is_float && bound >= low => {
                product.spec.clamp = Some(Clamp::new(low, bound.min(high)));
                return Ok(Some(product));
            }
            _ => &[],
        };
        let shape = self.b.sizes(product.inst.outputs[0]);
        let (groups, n) = (shape[0], shape[shape.len() - 1]);
        let Some(layout) = self.b.strided(other).reshaped(&[groups, ir::product(&shape[1..shape.len() - 1]), n]) else {
            return Ok(None);
        };
        let fitting = roles
            .iter()
            .filter(|&&role| product.awaits(role))
            .find_map(|&role| Some((role, layout_for(role, &layout)?)));
        let Some((role, layout)) = fitting else { return Ok(None) };
        product.spec.roles.push(role);
        product.inst.inputs.push(self.b.view(other, 0, layout)?);
        Ok(Some(product))
    }

    /// As [`Undone::undo`], for work that nothing else needs.
    fn undo(&self, undone: &mut Undone, func: Func) -> Option<f32> {
        undone.undo(self.b, self.sole_producer(undone.value), func)
    }

    /// The numbers from which `codes`, still floats, were divided, rounded, shifted and clamped.
    fn before_rounding(&self, codes: Val) -> Option<(Undone, Levels)> {
        let mut real = Undone { value: codes, origin: Origin::new() };
        let greatest = self.undo(&mut real, Func::Minimum)?;
        let least = self.undo(&mut real, Func::Maximum)?;
        let zero = self.undo(&mut real, Func::Add).unwrap_or(0.0);
        self.undo(&mut real, Func::Round)?;
        let divisor = self.undo(&mut real, Func::Div).unwrap_or(1.0);
        let levels = Levels::new(Requantisation { divisor, zero, bounds: [least, greatest] });
        (-128.0 <= least && least <= greatest && greatest <= 255.0).then_some((real, levels))
    }

    /// The bytes that `real` was dequantised from, with their zero point and their scale. Else it is `real` itself.
    fn dequantised_from(&self, real: Val) -> (Val, [u32; 2]) {
        let b = &*self.b;
        let mut codes = Undone { value: real, origin: Origin::new() };
        let mut undo = |func| codes.undo(b, b.whole(codes.value).and_then(|base| b.producer(base)), func);
        let scale = undo(Func::Mul).unwrap_or(1.0);
        let zero = undo(Func::Sub).unwrap_or(0.0);
        let are_bytes = undo(Func::Cast).is_some() && matches!(b.dtype(codes.value), DType::U8 | DType::I8);
        (if are_bytes && b.is_dense(codes.value) { codes.value } else { real }, [zero, scale].map(f32::to_bits))
    }

    /// What replaces the cast `id`, which ends the rounding of `real`.
    fn requantisation(&self, id: InstId, mut real: Undone, levels: Levels) -> Option<Inst> {
        let high = self.undo(&mut real, Func::Minimum);
        let low = self.undo(&mut real, Func::Maximum);
        let bounds = [low.unwrap_or(f32::NEG_INFINITY), high.unwrap_or(f32::INFINITY)];
        let clamp = low.or(high).map(|_| Clamp::new(bounds[0].into(), bounds[1].into()));
        let mut summands = std::slice::from_ref(&real.value);
        if let Some(sum @ Inst { op: Op::Prim(Prim::Map(Func::Add)), .. }) = self.sole_producer(real.value)
            && sum.inputs.iter().all(|&input| self.b.is_dense(input))
        {
            summands = &sum.inputs;
            real.origin.insert_many(0, sum.origin.iter().cloned());
        }
        let mut inst = Inst { inputs: Default::default(), ..self.b[id].clone() };
        let mut grids = [[0; 2]; 2];
        for (&summand, grid) in summands.iter().zip(&mut grids) {
            let (input, found) = self.dequantised_from(summand);
            inst.inputs.push(input);
            *grid = found;
        }
        inst.op = Op::Prim(NarrowPrim::Requantise(grids, clamp, levels).into());
        inst.origin.insert_many(0, real.origin);
        inst.origin.dedup_by(|a, b| std::sync::Arc::ptr_eq(a, b));
        (bounds[0] <= bounds[1] && self.b.is_dense(real.value)).then_some(inst)
    }
}

/// The axes of `[groups, rows, columns]` that a role has, if it does not vary along the others.
fn layout_for(role: Role, layout: &SymbolicLayout) -> Option<SymbolicLayout> {
    let [by_row, by_column] = role.axes();
    let steps = |axis: usize, stride: isize| layout.shape[axis] == Size::ONE || layout.strides[axis] == stride.into();
    let fits = (by_row || steps(1, 0)) && steps(2, by_column.into());
    fits.then(|| layout.axes().zip([true, by_row, by_column]).filter_map(|(axis, kept)| kept.then_some(axis)).collect())
}
