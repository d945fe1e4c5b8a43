//! The cells that are TensorArrays and stacks, and the lists that they hold.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::objects::{self, Old, WriteMode};
use super::{CellId, DeclaredShape, Item, Lowering, ReservedList, lists};
use base::error::{Result, bail, ensure};
use base::limits;
use base::tensor::{Object, Shape};
use ir::{Kernel, Size, ToSizes, Ty, Val};

/// What one lowering knows of arrays and stacks.
#[derive(Default)]
pub struct Arrays {
    /// The cells that are arrays.
    pub kinds: HashMap<CellId, Array>,
    pub scope: Stacked,
}

/// What a cell was made as.
#[derive(Clone)]
pub enum Array {
    Plain(WriteMode),
    /// The gradient of another array, whose items have `leading` axes in front of that array's.
    Gradient {
        of: CellId,
        leading: Shape,
    },
    /// A stack of arrays, as the gradient of nested loops keeps, which was last given `of`.
    Stack {
        of: CellId,
    },
}

/// The arrays that one scope has pushed on stacks and popped from them.
#[derive(Default)]
pub struct Stacked {
    /// The array that each stack is yet to get.
    pub pushes: BTreeMap<CellId, CellId>,
    /// For an array that was pushed: the stack that gave it back, its new cell, and the length of the stack then.
    pub pops: BTreeMap<CellId, (CellId, CellId, Val)>,
}

/// The list that an array holds, and how it is written. A gradient takes its shapes when it is first used.
pub fn open(lw: &mut Lowering<'_>, cell: CellId, depth: usize) -> Result<(Item, WriteMode)> {
    ensure!(depth <= limits::NESTING, Limit, "gradient arrays nest deeper than {}", limits::NESTING);
    let (of, leading) = match lw.arrays.kinds.get(&cell).cloned() {
        Some(Array::Plain(how)) => return Ok((lw.peek(cell), how)),
        Some(Array::Gradient { of, leading }) => (of, leading),
        _ => bail!(InvalidArgument, "\"{}\" is no TensorArray", lw.cell_name(cell)),
    };
    let held = lw.peek(cell);
    let (forward, _) = open(lw, of, depth + 1)?;
    let list = shaped_gradient(lw, &held, &forward, leading)?;
    if list != held {
        lw.write(cell, list.clone());
    }
    Ok((list, WriteMode { old: Old::Added, grows: false }))
}

/// The gradient that is `held`, or zeros like the `forward` list if nothing has been added to it yet.
fn shaped_gradient(lw: &mut Lowering<'_>, held: &Item, forward: &Item, leading: Shape) -> Result<Item> {
    let widened = |shape: &[Size]| [&leading.to_sizes(), shape].concat();
    let mut is_reserved = false;
    let (mut inputs, item) = match (held, forward) {
        (Item::Rows(..), _) => return Ok(held.clone()),
        (_, &Item::Rows(rows, _)) => {
            let dtype = lw.b.dtype(rows);
            let len = lw.b.size(rows, 0);
            let shape = widened(&lw.b.sizes(rows)[1..]);
            if *held == Item::Zeros {
                let zeros = lw.b.full(dtype, &[&[len], &*shape].concat(), 0.0)?;
                return Ok(Item::Rows(zeros, DeclaredShape::new(&shape).into()));
            }
            is_reserved = true;
            let reserved = ReservedList { dtype, len, item_shape: DeclaredShape::new(&shape), most: None };
            (vec![lw.value(&Item::Reserved(Box::new(reserved)))?], Ty::tensor(dtype, &shape))
        }
        _ => match lists::object(lw, forward)? {
            (list, Ty::Tensor(dtype, shape)) => (vec![list], Ty::tensor(dtype, &widened(&shape))),
            (list, item) => (vec![list], item),
        },
    };
    let (held, added) = if *held == Item::Zeros {
        (None, Ty::Never)
    } else {
        lists::object(lw, held).map(|(list, item)| (Some(list), item))?
    };
    let position = held.map(|_| inputs.len());
    inputs.extend(held);
    let kernel = Kernel::new(move |io| {
        let list = match position.map_or(Ok(Object::Unset), |position| io.object(position))? {
            Object::Unset if is_reserved => io.object(0)?,
            Object::Unset => objects::zeros_like(&io.object(0)?, &leading)?,
            list => list,
        };
        io.put(list)
    });
    Ok(Item::Value(lw.b.kernel(kernel, &inputs, &[Ty::list(item.join(&added))])?[0]))
}

/// Ends a scope: each stack gets what its array holds by now.
#[inline(never)]
pub fn push_arrays(lw: &mut Lowering<'_>, scope: Stacked) -> Result<()> {
    for (stack, array) in scope.pushes {
        let (list, _) = open(lw, array, 0)?;
        let list = lw.value(&list)?;
        push_value(lw, stack, list)?;
        lw.arrays.kinds.insert(stack, Array::Stack { of: array });
    }
    Ok(())
}

pub fn push_value(lw: &mut Lowering<'_>, stack: CellId, item: Val) -> Result<()> {
    let list = lw.peek(stack);
    let list = lists::push(lw, &list, item)?;
    lw.write(stack, list);
    Ok(())
}
