//! Moves what follows an integer product into its kernel: a bias, the scales, additions, a clamp, and the rounding to the
//! next layer's codes. The kernel does the same arithmetic in the same order, so no result changes.

use foldhash::HashMap;

use super::uses::UseCounts;
use base::error::Result;
use base::tensor::DType;
use ir::{BlockId, Builder, Clamp, Inst, InstId, IntegerSpec, Levels, NarrowPrim, Op, Prim, Size, SymbolicLayout, Val};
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
                (DType::F32, DType::U8 | DType::I8) => self.requantised(x),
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

    /// The product from which `codes`, still floats, were divided, rounded, shifted and clamped.
    fn requantised(&self, mut codes: Val) -> Option<Product> {
        let mut origins = Vec::new();
        let mut undo = |func: Func| {
            let inst = self
                .sole_producer(codes)
                .filter(|inst| matches!(inst.op, Op::Prim(Prim::Map(done)) if done == func))?;
            let number = inst.inputs.get(1).map_or(Some(0.0), |&number| self.b.splat(number))?;
            codes = inst.inputs[0];
            origins.push(&inst.origin);
            Some(number as f32)
        };
        let greatest = undo(Func::Minimum)?;
        let least = undo(Func::Maximum)?;
        let zero = undo(Func::Add).unwrap_or(0.0);
        undo(Func::Round)?;
        let divisor = undo(Func::Div).unwrap_or(1.0);
        let mut product = self.product(codes).filter(|_| -128.0 <= least && least <= greatest && greatest <= 255.0)?;
        product.spec.levels = Some(Levels::new(Requantisation { divisor, zero, bounds: [least, greatest] }));
        product.inst.origin.extend(origins.into_iter().rev().flatten().cloned());
        Some(product)
    }
}

/// The axes of `[groups, rows, columns]` that a role has, if it does not vary along the others.
fn layout_for(role: Role, layout: &SymbolicLayout) -> Option<SymbolicLayout> {
    let [by_row, by_column] = role.axes();
    let steps = |axis: usize, stride: isize| layout.shape[axis] == Size::ONE || layout.strides[axis] == stride.into();
    let fits = (by_row || steps(1, 0)) && steps(2, by_column.into());
    fits.then(|| layout.axes().zip([true, by_row, by_column]).filter_map(|(axis, kept)| kept.then_some(axis)).collect())
}
