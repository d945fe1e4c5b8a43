//! Packs constant weights in a narrow format, where they came in one or the plan asks for one.

use super::uses::UseCounts;
use base::error::Result;
use ir::Builder;

/// It leaves unused instructions behind.
pub fn keep_weights_narrow(b: &mut Builder, uses: &UseCounts) -> Result<()> {
    for &block in &uses.blocks {
        b.block = block;
        b[block].insts.clone().into_iter().try_for_each(|id| b.narrow_weights(id))?;
    }
    Ok(())
}
