//! Reads an ONNX model as a graph whose nodes keep their names and ops.
//!
//! Inputs become placeholders and initialisers constants. A subgraph becomes a function whose last parameters are the
//! outer tensors that it reads, and a call of a local function holds that function with its attributes bound.

mod attributes;
mod functions;
mod schema;
mod scope;
mod skeleton;
mod tensors;
mod types;

use foldhash::HashMap;

pub use skeleton::is_model;

use super::Loaded;
use super::folder::{Folder, InputFile};
use base::error::{Result, ensure};
use functions::Library;
use graph::{Endpoint, OnnxOp, Signature};
use schema::decode;
use scope::ModelContext;
use tensors::Tensors;

/// The signature that a graph's inputs and outputs make.
const SIGNATURE: &str = "serving_default";

/// The version that is imported of each domain.
type Opsets = HashMap<String, i64>;

fn domain(name: &str) -> &str {
    if name.is_empty() { OnnxOp::DEFAULT_DOMAIN } else { name }
}

fn opsets(imports: &[schema::Opset]) -> Opsets {
    imports.iter().map(|opset| (domain(&opset.domain).into(), opset.version)).collect()
}

struct Reader<'a> {
    tensors: Tensors<'a>,
    library: Library,
    opsets: Opsets,
    /// The nodes so far, with those of a function once for each instance.
    nodes: usize,
    /// How deep subgraphs and calls nest at this point, and at most since the current function began.
    depth: usize,
    deepest: usize,
}

/// Reads the model in `source`, whose external data lies in `folder`.
pub fn read<'a>(mut source: InputFile<'a>, folder: Folder<'a>) -> Result<Loaded> {
    let model: schema::Model = decode(&skeleton::read(&mut source)?)?;
    ensure!(!model.opsets.is_empty(), Format, "it is an ONNX model that imports no opset; it may be cut short");
    let def: schema::Graph = decode(&model.graph)?;
    let (library, opsets) = (Library::new(&model.functions)?, opsets(&model.opsets));
    let mut reader = Reader { tensors: Tensors::new(source, folder), library, opsets, nodes: 0, depth: 0, deepest: 0 };
    let main = reader.graph(&def, ModelContext::default(), None)?;

    let mut signature = Signature::default();
    for (value, port) in main.inputs {
        signature.inputs.insert(value.name, Endpoint { port, dtype: value.dtype, shape: value.shape });
    }
    for (value, &port) in main.outputs.into_iter().zip(&main.function.results) {
        // Files often declare stale shapes. Inference tells the true one when it is asked for.
        signature.outputs.insert(value.name, Endpoint { port, dtype: value.dtype, shape: Default::default() });
    }
    Ok(Loaded { graph: main.function.graph, signatures: [(SIGNATURE.into(), signature)].into(), ..Loaded::default() })
}
