//! Which values are one memory by design, and which values each loop keeps alive.

use base::error::{Result, ensure};
use foldhash::{HashMap, HashSet};
use ir::{BlockId, Def, Inst, Ir, Op, Prim, Size, Sizes, SymbolicLayout, Val};

use crate::loans::appends;
use crate::place::Placement;

#[derive(Default)]
pub struct Aliases {
    /// For each output of [`Op::Row`], the value that owns its table's memory, if that is in the arena.
    tables: HashMap<Val, Option<Val>>,
    /// For each value that is made in its place in a concatenation or a padding, the outermost such whole.
    wholes: HashMap<Val, Val>,
    /// For each loop's test, the values from outside that it reads and that no loop around it already keeps alive.
    captures: HashMap<BlockId, Vec<Val>>,
    /// The concatenations that are made where their first piece is.
    appended: HashSet<Val>,
    lent: HashSet<Val>,
}

struct Finder<'a> {
    ir: &'a Ir,
    placement: &'a Placement,
    aliases: Aliases,
    /// The tests of the loops around the instruction, outermost first.
    loops: Vec<BlockId>,
    /// Each nested piece with the value that it is a piece of, in the order of the program.
    nested: Vec<(Val, Val)>,
    /// How often each value with gaps is read.
    gapped_uses: HashMap<Val, usize>,
}

impl Aliases {
    pub fn find(ir: &Ir, root: BlockId, placement: &Placement) -> Result<Self> {
        let mut finder = Finder {
            ir,
            placement,
            aliases: Self::default(),
            loops: Vec::new(),
            nested: Vec::new(),
            gapped_uses: HashMap::default(),
        };
        finder.aliases.lent = placement.loans.iter().map(|loan| ir[BlockId::INPUTS].params[loan.input]).collect();
        finder.block(root)?;
        let Finder { mut aliases, nested, gapped_uses, .. } = finder;
        for &(piece, whole) in nested.iter().rev() {
            let outermost = aliases.whole(whole);
            ensure!(aliases.wholes.insert(piece, outermost).is_none(), Internal, "{piece:?} overlaps two wholes");
        }
        for piece in placement.gapped.keys() {
            let is_hidden = aliases.wholes.contains_key(piece) && gapped_uses.get(piece) == Some(&1);
            let is_primitive = ir.prim(*piece).is_some();
            ensure!(is_hidden && is_primitive, Internal, "{piece:?} has gaps, but is used as if it were dense");
        }
        Ok(aliases)
    }

    /// The value that owns the memory under `value`, if that is in the arena.
    pub fn owner(&self, ir: &Ir, value: Val) -> Option<Val> {
        let base = ir.base(value);
        let is_input = matches!(ir[base].def, Def::Param) && ir[base].block == BlockId::INPUTS;
        let is_placed =
            (!is_input || self.lent.contains(&base)) && !ir.is_const(base) && ir.is_fixed(base) && !ir.is_empty(base);
        self.tables.get(&base).copied().unwrap_or(is_placed.then_some(base))
    }

    pub fn is_appended(&self, inst: &Inst) -> bool {
        inst.outputs.first().is_some_and(|output| self.appended.contains(output))
    }

    /// The outermost value that `owner` is nested in, or itself.
    pub fn whole(&self, owner: Val) -> Val {
        self.wholes.get(&owner).copied().unwrap_or(owner)
    }

    pub fn captures(&self, test: BlockId) -> &[Val] {
        self.captures.get(&test).map_or(&[], Vec::as_slice)
    }
}

impl Finder<'_> {
    fn block(&mut self, block: BlockId) -> Result<()> {
        let ir = self.ir;
        for &id in &ir[block].insts {
            let inst = &ir[id];
            self.read(&inst.inputs);
            match inst.op {
                Op::Row => {
                    let owner = self.aliases.owner(ir, inst.inputs[0]);
                    self.aliases.tables.insert(inst.outputs[0], owner);
                }
                _ if appends(ir, inst) => {
                    let loc = |value: Val| self.placement.homes.get(&ir.base(value)).map(|home| home.loc);
                    self.aliases
                        .appended
                        .extend(inst.outputs.iter().filter(|&&whole| loc(whole) == loc(inst.inputs[0])));
                }
                Op::Prim(Prim::Concat(axis)) => self.pieces(inst, axis, 0, &inst.inputs)?,
                Op::Prim(Prim::Pad(padding)) => self.pieces(inst, padding.axis, padding.before, &inst.inputs[..1])?,
                Op::While { test, body, .. } => {
                    self.loops.push(test);
                    self.block(test)?;
                    self.block(body)?;
                    self.loops.pop();
                }
                Op::Branch(ref arms) => arms.iter().try_for_each(|&arm| self.block(arm))?,
                _ => {}
            }
        }
        self.read(&ir[block].results);
        Ok(())
    }

    fn read(&mut self, values: &[Val]) {
        let ir = self.ir;
        for &value in values {
            let base = ir.base(value);
            if self.placement.gapped.contains_key(&base) {
                *self.gapped_uses.entry(base).or_default() += 1;
            }
            let Some(owner) = self.aliases.owner(ir, value) else { continue };
            let around = self.loops.partition_point(|&test| ir[test].depth <= ir.depth(owner));
            if let Some(&outermost) = self.loops.get(around) {
                self.aliases.captures.entry(outermost).or_default().push(owner);
            }
        }
    }

    fn strides(&self, value: Val) -> Sizes {
        self.placement.gapped.get(&value).cloned().unwrap_or_else(|| self.ir.strided(value).strides)
    }

    /// Finds the pieces that the kernel will not copy, because they start at their place in the output. The first
    /// belongs at `margin` along `axis`.
    fn pieces(&mut self, inst: &Inst, axis: usize, margin: usize, pieces: &[Val]) -> Result<()> {
        let mut position = Size::from(margin);
        let ir = self.ir;
        let whole = inst.outputs[0];
        let Some(start) = self.placement.homes.get(&whole).map(|home| home.loc) else { return Ok(()) };
        let strides = self.strides(whole);
        let size = ir.dtype(whole).size();
        for &piece in pieces {
            let place = position * strides[axis];
            position = position + ir.size(piece, axis);
            let (base, offset) = ir.source(piece);
            let Some(home) = self.placement.homes.get(&base) else { continue };
            if (place - offset).known().is_none_or(|distance| start.plus(distance as isize * size as isize) != home.loc)
            {
                continue;
            }
            let actual = SymbolicLayout { shape: ir.sizes(piece), strides: self.strides(piece) };
            let agrees =
                actual.axes().zip(&strides).all(|((size, stride), &wanted)| size == Size::ONE || stride == wanted);
            let is_seen_with_gaps = base == piece || !self.placement.gapped.contains_key(&base);
            let fills_place = ir.whole(piece).is_some() && agrees && is_seen_with_gaps;
            ensure!(fills_place, Internal, "{piece:?} overlaps its place in {whole:?}, but does not fill it");
            ensure!(!home.alone, Internal, "the padding of {piece:?} overlaps the rest of {whole:?}");
            self.nested.push((base, whole));
        }
        Ok(())
    }
}
