//! Keeps float16 layers in float32 from one to the next, so that no pass is spent on rounding and their epilogues fuse.

use super::{Builder, Val, Vals};
use base::error::Result;
use base::tensor::DType;

impl Builder {
    /// `x` as `dtype`. Where that rounds float32 to float16, later arithmetic may still read the float32.
    pub fn round_lazily(&mut self, x: Val, dtype: DType) -> Result<Val> {
        let rounded = self.cast(x, dtype)?;
        if self.optimise && (self.dtype(x), dtype) == (DType::F32, DType::F16) && !self.is_const(rounded) {
            self.lazily_rounded.insert(self.base(rounded));
        }
        Ok(rounded)
    }

    /// The dense float32 tensor that the memory under `x` is a lazy rounding of.
    fn before_rounding(&self, x: Val) -> Option<Val> {
        let base = self.base(x);
        if self.dtype(x) != DType::F16 || !self.lazily_rounded.contains(&base) {
            return None;
        }
        let (_, &[single]) = self.prim(base)? else { return None };
        (self.dtype(single) == DType::F32 && self.is_dense(single)).then_some(single)
    }

    pub(super) fn is_lazily_rounded(&self, x: Val) -> bool {
        self.before_rounding(x).is_some()
    }

    /// A float16 or bfloat16 tensor as float32, unrounded if it was rounded lazily. Any other tensor passes through.
    pub fn unrounded(&mut self, x: Val) -> Result<Val> {
        match self.before_rounding(x) {
            Some(single) => self.view(single, self.source(x).1, self.strided(x)),
            None if self.dtype(x).is_half() => self.cast(x, DType::F32),
            None => Ok(x),
        }
    }

    /// Does `work` on the unrounded values, and rounds its result lazily to float16.
    pub(super) fn in_single(
        &mut self,
        values: &[Val],
        work: impl FnOnce(&mut Self, &[Val]) -> Result<Val>,
    ) -> Result<Val> {
        let singles = values.iter().map(|&value| self.unrounded(value)).collect::<Result<Vals>>()?;
        let result = work(self, &singles)?;
        self.round_lazily(result, DType::F16)
    }
}
