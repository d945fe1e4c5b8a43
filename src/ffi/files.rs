//! Importing, exporting, saving and restoring.

use libc::{c_char, c_void};

use super::arguments::{self, texts};
use super::results::give_list;
use super::state::{self, gs_state};
use super::{array, gs_status, guard, text};
use crate::builder::Lookup;
use crate::formats::{self, Export, Loaded};
use base::error::{Result, ensure};

/// A flag of an export: write text, not binary.
pub const GS_EXPORT_TEXT: i32 = 1;
/// A flag of an export: turn each variable into a constant of the same name, and drop what writes to variables.
/// It is an error if the results depend on a variable that computing them writes.
pub const GS_EXPORT_FROZEN: i32 = 2;

fn given<'a>(tags: &'a [&'a str]) -> Option<&'a [&'a str]> {
    Some(tags).filter(|tags| !tags.is_empty())
}

fn import(state: gs_state, read: &dyn Fn() -> Result<Loaded>) -> Result<()> {
    let state = state::get(state)?;
    state.import(state.within_limits(read)?)
}

fn options<'a>(flags: i32, fetches: &'a [&'a str]) -> Result<Export<'a>> {
    ensure!(
        flags & !(GS_EXPORT_TEXT | GS_EXPORT_FROZEN) == 0,
        InvalidArgument,
        "{flags} is no set of GS_EXPORT_ flags"
    );
    Ok(Export { text: flags & GS_EXPORT_TEXT != 0, frozen: flags & GS_EXPORT_FROZEN != 0, fetches })
}

/// Adds a model to a state. `path` is one of these:
///
/// - an ONNX model;
/// - a GraphDef, binary or text;
/// - a SavedModel's folder, or its `saved_model.pb` or `saved_model.pbtxt`;
/// - a serving folder, which holds `1/`, `2/` and so on, for the SavedModel with the highest number;
/// - `NAME.meta` or the prefix `NAME`, with the checkpoint `NAME` if there is one;
/// - a folder with a `checkpoint` file, for the prefix that this file names.
///
/// Of a SavedModel it takes the only meta graph, else the one tagged `serve`, restores the variables and runs the init
/// op. A node, variable or signature whose name the state has already is an error.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_import_file(state: gs_state, path: *const c_char) -> gs_status {
    // SAFETY: by the header's contract, `path` is a C string.
    guard(|| state::get(state)?.import_file(unsafe { text(path, "the path") }?))
}

/// As `gs_import_file`, for the meta graph that has exactly these tags. With none, it chooses as that does.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_import_file_tagged(
    state: gs_state,
    path: *const c_char,
    tags: *const *const c_char,
    tag_count: i64,
) -> gs_status {
    guard(|| {
        // SAFETY: by the header's contract, `path` is a C string.
        let path = unsafe { text(path, "the path") }?;
        // SAFETY: by the header's contract, `tags` holds `tag_count` C strings.
        let tags = unsafe { texts(tags, tag_count, "the tags") }?;
        import(state, &|| formats::read_path(path.as_ref(), given(&tags)))
    })
}

/// As `gs_import_file_tagged`, with `name_prefix` and `/` before the name of each node, tensor, variable and signature.
/// So two models that have the same names can share a state.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_import_file_prefixed(
    state: gs_state,
    path: *const c_char,
    name_prefix: *const c_char,
    tags: *const *const c_char,
    tag_count: i64,
) -> gs_status {
    guard(|| {
        // SAFETY: by the header's contract, `path` is a C string.
        let path = unsafe { text(path, "the path") }?;
        // SAFETY: by the header's contract, `name_prefix` is a C string.
        let prefix = unsafe { text(name_prefix, "the prefix") }?;
        // SAFETY: by the header's contract, `tags` holds `tag_count` C strings.
        let tags = unsafe { texts(tags, tag_count, "the tags") }?;
        import(state, &|| formats::read_path(path.as_ref(), given(&tags))?.prefixed(prefix))
    })
}

/// As `gs_import_memory`, under the names that `gs_import_file_prefixed` gives.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_import_memory_prefixed(
    state: gs_state,
    data: *const c_void,
    bytes: i64,
    name_prefix: *const c_char,
) -> gs_status {
    guard(|| {
        // SAFETY: by the header's contract, `data` holds `bytes` bytes.
        let data = unsafe { arguments::bytes(data, bytes, "the data") }?;
        // SAFETY: by the header's contract, `name_prefix` is a C string.
        let prefix = unsafe { text(name_prefix, "the prefix") }?;
        import(state, &|| formats::read_bytes(data)?.prefixed(prefix))
    })
}

/// As `gs_import_file`, for a GraphDef in memory, binary or text.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_import_memory(state: gs_state, data: *const c_void, bytes: i64) -> gs_status {
    // SAFETY: by the header's contract, `data` holds `bytes` bytes.
    guard(|| import(state, &|| formats::read_bytes(unsafe { arguments::bytes(data, bytes, "the data") }?)))
}

/// As `gs_import_file_tagged`, for a SavedModel in memory. File `i` has the `bytes[i]` bytes at `data[i]`, and
/// `names[i]` is its name within the folder, such as `saved_model.pb` or `variables/variables.index`. The files may
/// also be an ONNX model, whose name ends in `.onnx`, and its external data.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_import_memory_files(
    state: gs_state,
    names: *const *const c_char,
    data: *const *const c_void,
    bytes: *const i64,
    file_count: i64,
    tags: *const *const c_char,
    tag_count: i64,
) -> gs_status {
    guard(|| {
        // SAFETY: by the header's contract, `data` holds `file_count` pointers.
        let data = unsafe { array(data, file_count, "the files") }?;
        // SAFETY: by the header's contract, `bytes` holds `file_count` lengths.
        let bytes = unsafe { array(bytes, file_count, "the sizes") }?;
        // SAFETY: by the header's contract, `names` holds `file_count` C strings.
        let names = unsafe { texts(names, file_count, "the names") }?;
        let mut files = Vec::new();
        for (number, name) in names.into_iter().enumerate() {
            // SAFETY: by the header's contract, `data[i]` holds `bytes[i]` bytes.
            let contents = unsafe { arguments::bytes(data[number], bytes[number], "a file's data") }?;
            files.push((name, contents));
        }
        // SAFETY: by the header's contract, `tags` holds `tag_count` C strings.
        let tags = unsafe { texts(tags, tag_count, "the tags") }?;
        import(state, &|| formats::read_files(&files, given(&tags)))
    })
}

/// Writes the graph as a GraphDef, and replaces the file in one step. `flags` is 0 or a sum of `GS_EXPORT_` flags. It
/// keeps the nodes that `fetches` need, or every node if there are none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_export_file(
    state: gs_state,
    flags: i32,
    fetches: *const *const c_char,
    fetch_count: i64,
    path: *const c_char,
) -> gs_status {
    guard(|| {
        // SAFETY: by the header's contract, `path` is a C string.
        let path = unsafe { text(path, "the path") }?;
        // SAFETY: by the header's contract, `fetches` holds `fetch_count` C strings.
        let fetches = unsafe { texts(fetches, fetch_count, "the fetches") }?;
        state::get(state)?.export_file(path, options(flags, &fetches)?)
    })
}

/// As `gs_export_file`, as a list of bytes. Text has no NUL at its end.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_export_memory(
    state: gs_state,
    flags: i32,
    fetches: *const *const c_char,
    fetch_count: i64,
    buffer: *mut c_void,
    capacity: i64,
    length: *mut i64,
) -> gs_status {
    // SAFETY: by the header's contract, `fetches` holds `fetch_count` C strings, `buffer` has room for `capacity`
    // bytes, and `length` is writable.
    guard(|| unsafe {
        let fetches = texts(fetches, fetch_count, "the fetches")?;
        give_list(&state::get(state)?.export(options(flags, &fetches)?)?, buffer.cast(), capacity, length)
    })
}

/// Writes the graph's variables as a TensorFlow checkpoint: `PREFIX.index` and `PREFIX.data-00000-of-00001`. A variable
/// without a value is an error. If the call fails or is killed, the old or the new checkpoint is whole.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_save_checkpoint(state: gs_state, prefix: *const c_char) -> gs_status {
    // SAFETY: by the header's contract, `prefix` is a C string.
    guard(|| state::get(state)?.save_checkpoint(unsafe { text(prefix, "the prefix") }?))
}

/// Gives the graph's variables their values in a checkpoint. `prefix` is the checkpoint's prefix, or a folder with a
/// `checkpoint` file that names one. If a variable is missing, or has another dtype or shape, the call fails and none
/// changes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_restore_checkpoint(state: gs_state, prefix: *const c_char) -> gs_status {
    // SAFETY: by the header's contract, `prefix` is a C string.
    guard(|| state::get(state)?.restore_checkpoint(unsafe { text(prefix, "the prefix") }?))
}

/// Writes the graph, its signatures and its variables as a SavedModel, tagged `serve`. Other files in the folder stay.
/// If the call fails or is killed, the old or the new model is whole.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_save_model(state: gs_state, folder: *const c_char) -> gs_status {
    // SAFETY: by the header's contract, `folder` is a C string.
    guard(|| state::get(state)?.save_model(unsafe { text(folder, "the folder") }?))
}

/// Names a set of inputs and outputs, for `gs_plan_use_signature` and `gs_save_model`. Each key stands for the tensor,
/// `node` or `node:index`, at the same position. A name that is taken is an error.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_signature_define(
    state: gs_state,
    name: *const c_char,
    input_keys: *const *const c_char,
    inputs: *const *const c_char,
    input_count: i64,
    output_keys: *const *const c_char,
    outputs: *const *const c_char,
    output_count: i64,
) -> gs_status {
    guard(|| {
        let ends = |look: Lookup<'_>, keys, tensors, count| -> Result<Vec<_>> {
            // SAFETY: by the header's contract, the keys of either side are `count` C strings.
            let keys = unsafe { texts(keys, count, "the keys") }?;
            // SAFETY: by the header's contract, the tensors of either side are `count` C strings.
            let tensors = unsafe { texts(tensors, count, "the tensors") }?;
            keys.into_iter().zip(tensors).map(|(key, tensor)| Ok((key, look.get(tensor)?))).collect()
        };
        // SAFETY: by the header's contract, `name` is a C string.
        let name = unsafe { text(name, "the name") }?;
        state::get(state)?.build(|b| {
            let inputs = ends(b.look(), input_keys, inputs, input_count)?;
            let outputs = ends(b.look(), output_keys, outputs, output_count)?;
            b.define_signature(name, &inputs, &outputs)
        })
    })
}
