//! Brings lanes of any registers together in one, with the cheapest shuffles that do it.

use smallvec::SmallVec;

use super::Translator;
use crate::jit::code::{Kind, MOST_LANES, Op, Reg, Type};

/// For each lane of a result, the register and the lane that it comes from, unless it may hold anything.
type Sources = [Option<(Reg, u8)>];

/// The byte whose pairs of bits say where each of four parts comes from, if every lane agrees. `parts` gives a lane's
/// part and its source's, from their positions, unless such a shuffle cannot move it.
fn pattern(sources: &Sources, parts: impl Fn(usize, usize) -> Option<(usize, usize)>) -> Option<u8> {
    let mut choices = [None; 4];
    for (position, source) in sources.iter().enumerate() {
        let Some((_, lane)) = *source else { continue };
        let (to, from) = parts(position, lane.into())?;
        if *choices[to].get_or_insert(from) != from {
            return None;
        }
    }
    Some((0..4).map(|to| (choices[to].unwrap_or(to) as u8) << (2 * to)).sum())
}

impl Translator<'_> {
    pub(super) fn shuffle(&mut self, sources: &Sources) -> Reg {
        let mut registers = SmallVec::<[Reg; MOST_LANES]>::new();
        for &(reg, _) in sources.iter().flatten() {
            if !registers.contains(&reg) {
                registers.push(reg);
            }
        }
        let is_in_place = (0..).zip(sources).all(|(position, source)| source.is_none_or(|(_, lane)| lane == position));
        let reached = sources.iter().flatten().map(|&(_, lane)| usize::from(lane) + 1).fold(sources.len(), usize::max);
        let ty = Kind::W32.lanes(Kind::W32.lanes(reached).width());
        match registers[..] {
            [only] if is_in_place => only,
            [only] => self.permute(only, sources, ty),
            [first, second] if !is_in_place && self.model.lanes == MOST_LANES && ty.lanes > 4 => {
                let indices = self.indices(sources, ty, Some(second));
                self.code.compute(Op::PermuteTwo, ty, &[indices, first, second]).reg
            }
            _ => {
                let later = &registers[registers.len().next_power_of_two() / 2..];
                let is_later = |source: &Option<(Reg, u8)>| source.is_some_and(|(reg, _)| later.contains(&reg));
                let halves = [false, true].map(|half| {
                    self.shuffle(&Vec::from_iter(
                        sources.iter().map(|source| source.filter(|_| is_later(source) == half)),
                    ))
                });
                let bits = sources.iter().enumerate().map(|(lane, source)| u16::from(is_later(source)) << lane).sum();
                self.code.compute(Op::Blend(bits), Kind::W32.lanes(sources.len()), &halves).reg
            }
        }
    }

    /// The constant that names each source's lane. Those of `second` follow all those of the first register.
    fn indices(&mut self, sources: &Sources, ty: Type, second: Option<Reg>) -> Reg {
        let index = |(reg, lane): (Reg, u8)| u32::from(if Some(reg) == second { ty.lanes + lane } else { lane });
        let indices: Vec<u32> = sources.iter().map(|source| source.map_or(0, index)).collect();
        self.code.vector_constant(Kind::W32, &indices).reg
    }

    fn permute(&mut self, reg: Reg, sources: &Sources, ty: Type) -> Reg {
        let quarter = ty.width() / 4;
        let op = if let Some(pattern) = pattern(sources, |to, from| (to / 4 == from / 4).then_some((to % 4, from % 4)))
        {
            Op::Shuffle(pattern)
        } else if sources.iter().flatten().all(|&(_, lane)| lane == 0) {
            Op::Splat
        } else if let Some(pattern) =
            pattern(sources, |to, from| (to % quarter == from % quarter).then_some((to / quarter, from / quarter)))
        {
            Op::ShuffleQuarters(pattern)
        } else {
            let indices = self.indices(sources, ty, None);
            return self.code.compute(Op::Permute, ty, &[indices, reg]).reg;
        };
        self.code.compute(op, ty, &[reg]).reg
    }
}
