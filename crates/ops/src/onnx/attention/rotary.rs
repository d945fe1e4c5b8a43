//! Rotary position embeddings.

use super::{count, merge_heads, split_heads};
use crate::Call;
use crate::math::widely;
use crate::shared::axes_of;
use base::error::Result;
use ir::{Builder, Size, Val, calc, require};
use kernels::IndexMode;

/// The angles by which pairs of a head's first elements turn.
pub struct Rotation {
    /// Each broadcasts to `[batch, positions, pairs]`.
    pub cos: Val,
    pub sin: Val,
    /// Whether a pair's elements are neighbours, or else lie in the two halves of what turns.
    pub is_interleaved: bool,
}

impl Rotation {
    /// The rows of tables that `positions`, `[batch, positions]`, name.
    pub fn looked_up(b: &mut Builder, [cos, sin]: [Val; 2], positions: Val, is_interleaved: bool) -> Result<Self> {
        axes_of::<2>(b, cos, "cos_cache")?;
        axes_of::<2>(b, positions, "position_ids")?;
        let [cos, sin] = [cos, sin].map(|table| b.gather(table, positions, 0, 0, IndexMode::Checked));
        Ok(Self { cos: cos?, sin: sin?, is_interleaved })
    }

    /// Turns `[batch, heads, positions, width]`.
    pub fn turn(&self, b: &mut Builder, x: Val) -> Result<Val> {
        let [batch, heads, positions, width] = axes_of(b, x, "the input")?;
        let [_, _, pairs] = axes_of(b, self.cos, "cos_cache")?;
        b.same_shape(&[self.cos, self.sin])?;
        require!(width.at_least(pairs * 2), Shape, "{pairs} pairs do not fit a head of width {width}");
        widely(b, x, |b, x| {
            let [cos, sin] = [self.cos, self.sin].map(|table| {
                let table = b.cast(table, b.dtype(x))?;
                let table = b.broadcast(table, &[batch, positions, pairs])?;
                b.expand(table, 1)
            });
            let (cos, sin) = (cos?, sin?);
            let (second_start, step) = if self.is_interleaved { (pairs.min(1), 2) } else { (pairs, 1) };
            let first = b.stride(x, 3, 0, pairs, step)?;
            let second = b.stride(x, 3, second_start, pairs, step)?;
            let real = calc!(b, Sub(Mul(cos, first), Mul(sin, second)))?;
            let imaginary = calc!(b, Add(Mul(sin, first), Mul(cos, second)))?;
            let turned = b.stack(&[real, imaginary], if self.is_interleaved { 4 } else { 3 })?;
            let turned = b.reshape(turned, &[batch, heads, positions, pairs * 2])?;
            let rest = b.slice(x, 3, pairs * 2, width - pairs * 2)?;
            b.concat(&[turned, rest], 3)
        })
    }

    /// Turns a node's first input, which has its heads on axis 1, or else `heads` of them in the last of three axes.
    pub fn turn_input(&self, b: &mut Builder, c: &Call<'_>, heads: Option<usize>) -> Result<Val> {
        let is_packed = b.rank(c[0]) == 3;
        let x = match heads {
            _ if !is_packed => c[0],
            Some(heads) => split_heads(b, c[0], heads)?,
            None => split_heads(b, c[0], count(c, "num_heads")?)?,
        };
        let [_, _, _, width] = axes_of(b, x, "the input")?;
        let [_, _, pairs] = axes_of(b, self.cos, "cos_cache")?;
        let turning = match c.int("rotary_embedding_dim")? {
            0 => width,
            turning => Size::from(turning),
        };
        require!(turning.equals(pairs * 2), Shape, "{turning} elements turn, but cos_cache has {pairs} pairs");
        let turned = self.turn(b, x)?;
        if is_packed { merge_heads(b, turned) } else { Ok(turned) }
    }
}
