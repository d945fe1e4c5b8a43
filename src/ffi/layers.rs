//! Layers, their repositories and parameters, and the networks made of them.

use libc::c_char;
use parking_lot::Mutex;

use super::arguments::bounded;
use super::attrs::{self, gs_attrs};
use super::registry::{self, Registered};
use super::results::{create, give_list, give_names, give_text};
use super::state::{self, gs_state};
use super::tensor::{gs_tensor, values, with_context};
use super::view::{gs_view, view};
use super::{count, gs_status, guard, out, text};
use crate::builder::Initialiser;
use crate::layers::{self, Connection, Layer, Options, Parameter, Repository};
use base::error::{Result, bail};
use base::limits;
use graph::Attr;

/// The id of a layer, which belongs to no state. Every call that gives one gives a new id, for the caller to destroy.
/// Whatever was made with a layer keeps it alive.
pub type gs_layer = i64;
/// The id of a repository: layers by their own ids, which are text.
pub type gs_repository = i64;
/// The id of a parameter, which layers can share. In a state it is the variable of its name.
pub type gs_parameter = i64;

/// An edge between two ports, each `id[n]`, `<input>[n]` or `<output>[n]`, where `n` counts from 1.
#[repr(C)]
pub struct gs_connection {
    /// An output of a layer, or an input of the graph.
    pub from: *const c_char,
    /// An input of a layer, or an output of the graph.
    pub to: *const c_char,
    /// At step `t` the target gets the source's value of step `t - time`.
    pub time: i64,
}

impl Registered for Layer {
    const NAME: &'static str = "a layer";
}

impl Registered for Parameter {
    const NAME: &'static str = "a parameter";
}

impl Registered for Mutex<Repository> {
    const NAME: &'static str = "a repository";
}

fn get(layer: gs_layer) -> Result<Layer> {
    registry::get::<Layer>(layer).map(|layer| Layer::clone(&layer))
}

fn with_repository<T>(repository: gs_repository, body: impl FnOnce(&mut Repository) -> Result<T>) -> Result<T> {
    body(&mut registry::get::<Mutex<Repository>>(repository)?.lock())
}

/// # Safety
/// `widths` holds `len` widths.
unsafe fn widths(widths: *const i64, len: i64) -> Result<Vec<usize>> {
    // SAFETY: by this function's contract, `widths` holds `len` widths.
    let widths = unsafe { bounded(widths, len, limits::LAYER_PORTS, "the ports") }?;
    widths.iter().map(|&width| count(width, "a port's columns")).collect()
}

/// Creates a layer with ports of these widths. `id` is made of letters, digits, `_` and `.`. `kind` is `affine`, `bias`,
/// `window`, `sigmoid`, `tanh`, `relu`, `softmax`, `identity`, `duplicate`, `combiner`, `product`, `concat`, `split`,
/// `dropout`, `softmax_cross_entropy`, `mean_squared_error`, `rnn`, `lstm` or `gru`. `attrs` may have a combiner's floats
/// `weights`, or an LSTM's flag `peepholes`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_layer_create(
    id: *const c_char,
    kind: *const c_char,
    input_widths: *const i64,
    input_count: i64,
    output_widths: *const i64,
    output_count: i64,
    attrs: gs_attrs,
    layer: *mut gs_layer,
) -> gs_status {
    // SAFETY: by the header's contract, `id` and `kind` are C strings, `input_widths` holds `input_count` widths,
    // `output_widths` holds `output_count` widths, and `layer` is writable.
    unsafe {
        create(layer, &|| {
            let inputs = widths(input_widths, input_count)?;
            let outputs = widths(output_widths, output_count)?;
            let kind = layers::Kind::named(text(kind, "the kind")?, inputs.len(), &attrs::get(attrs)?)?;
            Layer::new(text(id, "the id")?, kind, &inputs, &outputs)
        })
    }
}

/// Creates a layer that runs a scope of `state`, as it is now, at each step. Input `e + 1` is the scope's variable (0, e),
/// and the outputs are what the first variables end as.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_layer_create_scope(
    id: *const c_char,
    state: gs_state,
    scope: i32,
    input_widths: *const i64,
    input_count: i64,
    output_widths: *const i64,
    output_count: i64,
    layer: *mut gs_layer,
) -> gs_status {
    // SAFETY: by the header's contract, `id` is a C string, `input_widths` holds `input_count` widths, `output_widths`
    // holds `output_count` widths, and `layer` is writable.
    unsafe {
        create(layer, &|| {
            let inputs = widths(input_widths, input_count)?;
            let outputs = widths(output_widths, output_count)?;
            Layer::scope(text(id, "the id")?, &state::get(state)?, scope, &inputs, &outputs)
        })
    }
}

/// Creates a graph layer from those layers of `repository` that the connections name. Every port must have exactly one
/// connection. If `prefixed` is not 0 the repository is a template: the graph has copies called `id.name`, with parameters
/// of their own apart from those made by `gs_parameter_create`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_layer_create_graph(
    id: *const c_char,
    repository: gs_repository,
    input_widths: *const i64,
    input_count: i64,
    output_widths: *const i64,
    output_count: i64,
    connections: *const gs_connection,
    connection_count: i64,
    prefixed: i32,
    layer: *mut gs_layer,
) -> gs_status {
    // SAFETY: by the header's contract, `id` is a C string, `input_widths` holds `input_count` widths, `output_widths`
    // holds `output_count` widths, `connections` holds `connection_count` connections whose ports are C strings, and
    // `layer` is writable.
    unsafe {
        create(layer, &|| {
            let connections = bounded(connections, connection_count, limits::LAYER_PORTS, "the connections")?;
            let connections = connections.iter().map(|it| {
                Ok(Connection::new(
                    text(it.from, "a connection's source")?,
                    text(it.to, "a connection's target")?,
                    it.time,
                ))
            });
            let connections = connections.collect::<Result<Vec<_>>>()?;
            let id = text(id, "the id")?;
            let inputs = widths(input_widths, input_count)?;
            let outputs = widths(output_widths, output_count)?;
            let make = if prefixed == 0 { Layer::graph } else { Layer::from_template };
            with_repository(repository, |layers| make(id, &inputs, &outputs, layers, &connections))
        })
    }
}

/// Creates a copy of a graph layer, with the same parameters, whose own connections have their times negated.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_layer_reversed(layer: gs_layer, copy: *mut gs_layer) -> gs_status {
    // SAFETY: by the header's contract, `copy` is writable.
    unsafe { create(copy, &|| get(layer)?.reversed()) }
}

/// Creates a copy that is called `prefix.id`, like every layer under it. It has new parameters, named likewise, apart
/// from those made by `gs_parameter_create`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_layer_prefixed(layer: gs_layer, prefix: *const c_char, copy: *mut gs_layer) -> gs_status {
    // SAFETY: by the header's contract, `prefix` is a C string and `copy` is writable.
    unsafe { create(copy, &|| get(layer)?.prefixed(text(prefix, "the prefix")?)) }
}

/// Creates a copy in which `parameter` takes the place of the one called `id`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_layer_sharing(
    layer: gs_layer,
    id: *const c_char,
    parameter: gs_parameter,
    copy: *mut gs_layer,
) -> gs_status {
    // SAFETY: by the header's contract, `id` is a C string and `copy` is writable.
    unsafe { create(copy, &|| get(layer)?.sharing(text(id, "the id")?, &*registry::get(parameter)?)) }
}

/// Destroys a layer's id.
#[unsafe(no_mangle)]
pub extern "C" fn gs_layer_destroy(layer: gs_layer) -> gs_status {
    guard(|| registry::remove::<Layer>(layer).map(drop))
}

/// Gives the text by which connections know a layer.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_layer_id(
    layer: gs_layer,
    buffer: *mut c_char,
    capacity: i64,
    length: *mut i64,
) -> gs_status {
    // SAFETY: by the header's contract, `buffer` has room for `capacity` bytes and `length` is writable.
    guard(|| unsafe { give_text(get(layer)?.id(), buffer, capacity, length) })
}

/// Lists the widths of a layer's inputs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_layer_inputs(
    layer: gs_layer,
    buffer: *mut i64,
    capacity: i64,
    length: *mut i64,
) -> gs_status {
    // SAFETY: by the header's contract, `buffer` has room for `capacity` items and `length` is writable.
    guard(|| unsafe { give_list(bytemuck::cast_slice(get(layer)?.inputs()), buffer, capacity, length) })
}

/// Lists the widths of a layer's outputs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_layer_outputs(
    layer: gs_layer,
    buffer: *mut i64,
    capacity: i64,
    length: *mut i64,
) -> gs_status {
    // SAFETY: by the header's contract, `buffer` has room for `capacity` items and `length` is writable.
    guard(|| unsafe { give_list(bytemuck::cast_slice(get(layer)?.outputs()), buffer, capacity, length) })
}

/// Gives the direct child of a graph layer that is called `id`: the layer itself, not a copy.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_layer_sublayer(layer: gs_layer, id: *const c_char, sublayer: *mut gs_layer) -> gs_status {
    // SAFETY: by the header's contract, `id` is a C string and `sublayer` is writable.
    unsafe { create(sublayer, &|| get(layer)?.sublayer(text(id, "the id")?)) }
}

/// Lists the ids of a layer's direct children.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_layer_sublayers(
    layer: gs_layer,
    buffer: *mut c_char,
    capacity: i64,
    length: *mut i64,
) -> gs_status {
    // SAFETY: by the header's contract, `buffer` has room for `capacity` bytes and `length` is writable.
    guard(|| unsafe { give_names(get(layer)?.sublayers().iter().map(Layer::id), buffer, capacity, length) })
}

/// Sets each of `attrs` on a layer and on every layer under it. Dropout layers read the float `dropout_rate`.
#[unsafe(no_mangle)]
pub extern "C" fn gs_layer_set_attrs(layer: gs_layer, attrs: gs_attrs) -> gs_status {
    guard(|| {
        let layer = get(layer)?;
        for (name, value) in attrs::get(attrs)?.iter() {
            layer.set_attribute(name, value.clone());
        }
        Ok(())
    })
}

/// Gives an attribute of a layer that is a float, an integer or a flag.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_layer_attr(layer: gs_layer, name: *const c_char, value: *mut f64) -> gs_status {
    guard(|| {
        let layer = get(layer)?;
        // SAFETY: by the header's contract, `name` is a C string.
        let name = unsafe { text(name, "the name") }?;
        // SAFETY: by the header's contract, `value` is writable.
        let value = unsafe { out(value) }?;
        *value = match layer.attribute(name) {
            Some(Attr::Bool(flag)) => flag.into(),
            Some(other) => layers::number(name, &other)?,
            None => bail!(NotFound, "layer \"{}\" has no attribute \"{name}\"", layer.id()),
        };
        Ok(())
    })
}

/// Lists the ids of the parameters of a layer and of all under it. Two different ones of one id are an error.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_layer_parameters(
    layer: gs_layer,
    buffer: *mut c_char,
    capacity: i64,
    length: *mut i64,
) -> gs_status {
    // SAFETY: by the header's contract, `buffer` has room for `capacity` bytes and `length` is writable.
    guard(|| unsafe { give_names(get(layer)?.parameters()?.iter().map(Parameter::id), buffer, capacity, length) })
}

/// Gives the one of those parameters that is called `id`, for the caller to destroy.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_layer_parameter(
    layer: gs_layer,
    id: *const c_char,
    parameter: *mut gs_parameter,
) -> gs_status {
    // SAFETY: by the header's contract, `id` is a C string and `parameter` is writable.
    unsafe { create(parameter, &|| get(layer)?.parameter(text(id, "the id")?)) }
}

/// Creates a parameter that starts as `value`, for `gs_layer_sharing`. It keeps its id under every prefix.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_parameter_create(
    id: *const c_char,
    value: *const gs_view,
    parameter: *mut gs_parameter,
) -> gs_status {
    // SAFETY: by the header's contract, `id` is a C string, `value` is a valid view, and `parameter` is writable.
    unsafe {
        create(parameter, &|| {
            let value = view(value)?;
            Parameter::new(text(id, "the id")?, value.shape(), Initialiser::Value(value.to_tensor()?))
        })
    }
}

/// Destroys a parameter's id. The layers that have the parameter keep it.
#[unsafe(no_mangle)]
pub extern "C" fn gs_parameter_destroy(parameter: gs_parameter) -> gs_status {
    guard(|| registry::remove::<Parameter>(parameter).map(drop))
}

/// Creates an empty repository.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_repository_create(repository: *mut gs_repository) -> gs_status {
    // SAFETY: by the header's contract, `repository` is writable.
    unsafe { create(repository, &|| Ok(Mutex::new(Repository::new()))) }
}

/// Destroys a repository. The graph layers that were made from it keep their layers.
#[unsafe(no_mangle)]
pub extern "C" fn gs_repository_destroy(repository: gs_repository) -> gs_status {
    guard(|| registry::remove::<Mutex<Repository>>(repository).map(drop))
}

/// Adds a layer to a repository, which must have none of its id.
#[unsafe(no_mangle)]
pub extern "C" fn gs_repository_add(repository: gs_repository, layer: gs_layer) -> gs_status {
    guard(|| {
        let layer = get(layer)?;
        with_repository(repository, |layers| layers.add(layer))
    })
}

/// Gives the layer of a repository that is called `id`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_repository_get(
    repository: gs_repository,
    id: *const c_char,
    layer: *mut gs_layer,
) -> gs_status {
    // SAFETY: by the header's contract, `id` is a C string and `layer` is writable.
    unsafe { create(layer, &|| with_repository(repository, |layers| layers.get(text(id, "the id")?).cloned())) }
}

/// Lists the ids of a repository's layers.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_repository_layers(
    repository: gs_repository,
    buffer: *mut c_char,
    capacity: i64,
    length: *mut i64,
) -> gs_status {
    guard(|| {
        // SAFETY: by the header's contract, `buffer` has room for `capacity` bytes and `length` is writable.
        with_repository(repository, |it| unsafe { give_names(it.layers().map(Layer::id), buffer, capacity, length) })
    })
}

/// Adds the nodes that run a layer to a state's graph, and initialises those of its variables that have no value.
///
/// It reads `inputs`, or with a count of 0 the new placeholders `name/input1`, `name/input2`..., and gives `name/output1`
/// and so on. Each is `[steps, rows, width]`, where a row is a sequence. These inputs need not be fed: `name/lengths`,
/// int32 `[rows]`, the valid steps of each row; `name/restarts`, bool `[rows]`, the rows of a stream that start anew; and
/// `name/training`, a bool that turns dropout on.
///
/// `attrs` may have a type `dtype`, a float `default_activation`, and a flag `stream`, with which each chunk continues
/// the one before. A negative shift cannot stream.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_network_add(
    state: gs_state,
    name: *const c_char,
    layer: gs_layer,
    inputs: *const gs_tensor,
    input_count: i64,
    attrs: gs_attrs,
) -> gs_status {
    guard(|| {
        // SAFETY: by the header's contract, `name` is a C string.
        let name = unsafe { text(name, "the name") }?;
        // SAFETY: by the header's contract, `inputs` holds `input_count` ids.
        let inputs = unsafe { values(inputs, input_count) }?;
        let layer = get(layer)?;
        let options = Options::from_attrs(&attrs::get(attrs)?)?;
        let inputs = Some(&inputs[..]).filter(|inputs| !inputs.is_empty());
        with_context(state, |state, context| {
            let network = state.build_in(context, |b| b.network(name, &layer, inputs, options))?;
            state.initialise_network(&network)
        })
    })
}
