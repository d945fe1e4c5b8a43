//! The bounds on what a graph may ask for. Past one, a call fails with [`ErrorKind::Limit`](crate::error::ErrorKind::Limit).
//!
//! A state sets each [`Limit`]. The constants hold for every state.

mod account;
pub mod fixed;
mod settable;

pub use account::{Account, Charge, Entered, Table, collect, make_room, out_of_memory};
pub use fixed::*;
pub use settable::Limit;
pub use settable::check_rank;
