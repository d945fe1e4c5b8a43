//! Gather and scatter, which pair each element of some *slices* with the element of a *table* that an index names.
//!
//! With `a` and `c` for any number of axes, `slices[a, j, c]` goes with `table[a, indices[a, j, c, ..], c]`. The last
//! axis of the indices holds a tuple, which names a position along as many axes of the table. Their other axes broadcast,
//! so one tuple can name a whole row. Along `a` and `c` the table is at least as large as the slices.

mod runs;
mod scatter;
mod traversal;

pub use self::runs::gather;
pub use self::scatter::{announce_scatter, can_combine, scatter};
pub use self::traversal::{IndexMode, Indexing};
