//! Spares a loop the filling of a table whose every row it writes, such as a recurrent layer's outputs.

use super::uses::UseCounts;
use base::error::Result;
use ir::{Builder, InstId, Kernel, Op};

/// Filling fewer bytes costs no more than the step that would replace it.
const LEAST_BYTES: i64 = 4096;

pub fn leave_unfilled(b: &mut Builder, uses: &UseCounts) -> Result<()> {
    for &block in &uses.blocks {
        for id in std::mem::take(&mut b.ir[block].insts) {
            for variable in 0..b[id].inputs.len() {
                if is_overwritten(b, uses, id, variable) {
                    let ty = b.ty(b[id].inputs[variable]).clone();
                    let idle = Op::Kernel(Kernel::new(|_| Ok(())));
                    b.origin = b[id].origin.clone();
                    b.ir[id].inputs[variable] = b.push(block, idle, &[], &[ty])?[0];
                }
            }
            b.ir[block].insts.push(id);
        }
    }
    Ok(())
}

/// Whether the instruction is a loop that makes one trip for each row of a variable, writes that row, and reads none.
fn is_overwritten(b: &Builder, uses: &UseCounts, id: InstId, variable: usize) -> bool {
    let Op::While { test, body, limit: Some(trips) } = b[id].op else { return false };
    let table = b[test].params[variable];
    let number = b[test].params[b[id].inputs.len()];
    let next = b[body].results[variable];
    let Some(update) = b.producer(next).filter(|inst| matches!(inst.op, Op::Update)) else { return false };
    let writes_this_row = update.inputs[0] == table && b.whole(update.inputs[1]) == Some(number);
    let is_unread = uses.of(table) == 1 && uses.of(next) == 1;
    writes_this_row
        && is_unread
        && b[test].results.is_empty()
        && b.size(table, 0) == trips
        && b.byte_count(table).estimate() >= LEAST_BYTES
}
