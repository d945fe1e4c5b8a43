//! Tells from its content what a file is.

use bytes::Bytes;

use super::checkpoint::table;
use super::schema::{Outline, decode};
use super::text;
use base::error::{Result, bail, ensure};

/// The kinds of file that hold a graph.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FileKind {
    Graph,
    MetaGraph,
    SavedModel,
}

/// What a `saved_model.cpb` is told.
pub const CHUNKED: &str = "it is a SavedModel in the chunked format (saved_model.cpb), which is not supported; save it \
                           again without experimental_image_format, with large constants as variables";

/// The kind of a file, and its binary form.
pub fn recognise(file: Bytes) -> Result<(FileKind, Bytes)> {
    ensure!(!file.is_empty(), Format, "it is empty");
    if let Some(advice) = foreign(&file) {
        bail!(Unsupported, "{advice}");
    }
    // Every binary graph has a control character near its start: the tag of an op or of a meta graph.
    let is_text = !file.iter().take(4096).any(|byte| matches!(byte, 0..=8 | 14..=25 | 27..=31));
    let roots = [&text::GRAPH_DEF, &text::META_GRAPH_DEF, &text::SAVED_MODEL];
    if !is_text {
        match binary_kind(&file) {
            // Text with a stray control character is told its line.
            Err(_) if text::identify(&file, &roots).is_ok() => {}
            kind => return Ok((kind?, file)),
        }
    }
    let found = text::identify(&file, &roots).map_err(|cause| cause.within("it is text, but no GraphDef"))?;
    Ok(([FileKind::Graph, FileKind::MetaGraph, FileKind::SavedModel][found], text::to_binary(&file, roots[found])?))
}

fn binary_kind(file: &Bytes) -> Result<FileKind> {
    // Field 1 is a number in a SavedModel, and a message in the others.
    if file[0] == 0x08 {
        return Ok(FileKind::SavedModel);
    }
    let outline: Outline = decode(file)?;
    let inner = |bytes: Option<&Bytes>| bytes.and_then(|bytes| decode::<Outline>(bytes).ok()).unwrap_or_default();
    // Field 2 holds a meta graph's nodes, whose own field 2 is their op, or a graph's functions, which have none.
    let second = inner(outline.second.first());
    let holds_nodes = !inner(second.first.first()).second.is_empty();
    Ok(match outline.first.len() {
        0 | 1 if holds_nodes => FileKind::MetaGraph,
        0 if !second.second.is_empty() && decode::<Outline>(&second.second[0]).is_ok() => FileKind::SavedModel,
        _ => FileKind::Graph,
    })
}

/// What a file that is often taken for a model is, and what to do.
fn foreign(file: &[u8]) -> Option<&'static str> {
    Some(match file {
        [b'P', b'K', 3, 4, ..] => {
            "it is a zip archive. If it is a .keras model, load it in Keras and call model.export(\"folder\") to get \
             a SavedModel; if it holds a SavedModel, unpack it"
        }
        [0x89, b'H', b'D', b'F', ..] => {
            "it is a Keras HDF5 (.h5) file; load it in Keras and call model.export(\"folder\") to get a SavedModel"
        }
        [_, _, _, _, b'T', b'F', b'L', b'3', ..] => {
            "it is a TensorFlow Lite (.tflite) model; use the SavedModel or GraphDef that it was converted from"
        }
        [0x1f, 0x8b, ..] => "it is compressed with gzip; unpack it first",
        [0xff, 0xfe, ..]
        | [0xfe, 0xff, ..]
        | [1..=255, 0, 1..=255, 0, 1..=255, 0, ..]
        | [0, 1..=255, 0, 1..=255, 0, 1..=255, ..] => "it is text in UTF-16; save it as UTF-8",
        // The signature of a Riegeli file.
        [0x83, 0xaf, 0x70, 0xd1, 0x0d, 0x88, 0x4a, 0x3f, ..] => CHUNKED,
        _ if file.starts_with(b"model_checkpoint_path") => "it only names a folder's checkpoints; import that folder",
        _ if file.ends_with(&table::MAGIC) => {
            "it is a checkpoint, which holds values but no graph; import the .meta file or the SavedModel that it \
             belongs to"
        }
        _ => return None,
    })
}
