//! Networks described as layers and delayed connections, as in NERV's GraphLayer. They become ordinary nodes.
//!
//! ```
//! use graphstate::layers::{Connection, Kind, Layer, Options, Repository};
//! use graphstate::{Plan, Request, State, Tensor};
//!
//! // y[t] = x[t] + y[t - 1]
//! let layers = Repository::of([
//!     Layer::new("add", Kind::Combiner(vec![1.0, 1.0]), &[1, 1], &[1])?,
//!     Layer::new("both", Kind::Duplicate, &[1], &[1, 1])?,
//! ])?;
//! let connections = [
//!     Connection::new("<input>[1]", "add[1]", 0),
//!     Connection::new("add[1]", "both[1]", 0),
//!     Connection::new("both[1]", "<output>[1]", 0),
//!     Connection::new("both[2]", "add[2]", 1),
//! ];
//! let adder = Layer::graph("adder", &[1], &[1], &layers, &connections)?;
//!
//! let state = State::new();
//! state.add_network("sum", &adder, Options { stream: true, ..Options::default() })?;
//! let mut plan = Plan::new(&state, Request::new().feed("sum/input1").fetch("sum/output1"));
//! for (chunk, sums) in [([1f32, 2.0], [1.0, 3.0]), ([3.0, 4.0], [6.0, 10.0])] {
//!     let chunk = Tensor::new(&[2, 1, 1], &chunk)?;
//!     assert_eq!(plan.run(&[chunk.view()])?.get(0)?.values::<f32>()?, sums);
//! }
//! # Ok::<(), graphstate::Error>(())
//! ```

mod chunk;
mod compute;
mod construct;
mod cycle;
mod flatten;
mod kind;
mod layer;
mod network;
mod options;
mod parameter;
mod recurrent;
mod schedule;
mod scope;
mod wiring;

pub(crate) use kind::number;
pub use kind::{DROPOUT_RATE, Kind};
pub use layer::Layer;
pub use network::Network;
pub use options::Options;
pub use parameter::Parameter;
pub use wiring::{Connection, Repository};

use base::error::{Result, ensure};
use base::limits;

fn is_id(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.".contains(&byte))
}

fn check_id(id: &str) -> Result<()> {
    ensure!(id.len() <= limits::LAYER_ID, Limit, "an id has at most {} characters", limits::LAYER_ID);
    ensure!(is_id(id), InvalidArgument, "{id:?} is no id: one is made of letters, digits, _ and .");
    Ok(())
}
