//! Pictures of graphs.

use libc::c_char;

use super::arguments::texts;
use super::plan::{self, gs_plan};
use super::registry::{self, Registered};
use super::results::{create, give_text};
use super::state::{self, gs_state};
use super::view::gs_view;
use super::{array, count, gs_status, guard, text};
use crate::draw::{Format, Picture};
use base::error::{Result, bail, ensure};
use base::limits;

/// The id of a picture: a graph as it was drawn, which later edits do not change.
pub type gs_picture = i64;

/// A picture's format: GraphML with yEd's styling.
pub const GS_PICTURE_GRAPHML: i32 = 1;
/// A picture's format: Graphviz's language.
pub const GS_PICTURE_DOT: i32 = 2;

impl Registered for Picture {
    const NAME: &'static str = "a picture";
}

fn format_of(code: i32) -> Result<Format> {
    match code {
        GS_PICTURE_GRAPHML => Ok(Format::GraphMl),
        GS_PICTURE_DOT => Ok(Format::Dot),
        _ => bail!(InvalidArgument, "{code} is neither GS_PICTURE_GRAPHML nor GS_PICTURE_DOT"),
    }
}

/// Draws the tensors or nodes named in `fetches` and all that they need. With none, it draws the whole named graph.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_picture_of_graph(
    state: gs_state,
    fetches: *const *const c_char,
    fetch_count: i64,
    picture: *mut gs_picture,
) -> gs_status {
    // SAFETY: by the header's contract, `fetches` holds `fetch_count` C strings and `picture` is writable.
    unsafe { create(picture, &|| Picture::of_graph(&state::get(state)?, &texts(fetches, fetch_count, "the fetches")?)) }
}

/// Draws what a plan of any kind computes from `input_count` inputs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_picture_of_plan(plan: gs_plan, input_count: i64, picture: *mut gs_picture) -> gs_status {
    let draw = || {
        let inputs = count(input_count, "inputs")?;
        ensure!(inputs <= limits::EDGES, Limit, "a plan has at most {} inputs", limits::EDGES);
        plan::with(plan, |exclusive| Picture::of_source(exclusive.plan.state(), exclusive.plan.source(), inputs))
    };
    // SAFETY: by the header's contract, `picture` is writable.
    unsafe { create(picture, &draw) }
}

/// As `gs_picture_of_plan`, with the values that a run on `inputs` gives the tensors outside loops and branches. That
/// run is not the plan's own: it changes no variable and no lent output, and neither a budget nor a cancel ends it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_picture_of_run(
    plan: gs_plan,
    inputs: *const gs_view,
    input_count: i64,
    picture: *mut gs_picture,
) -> gs_status {
    let draw = || {
        // SAFETY: by the header's contract, `inputs` holds `input_count` valid views.
        let views = unsafe { array(inputs, input_count, "the inputs")?.iter().map(|input| input.tensor()) };
        let views = views.collect::<Result<Vec<_>>>()?;
        plan::with(plan, |exclusive| Picture::of_run(exclusive.plan.state(), exclusive.plan.source(), &views))
    };
    // SAFETY: by the header's contract, `picture` is writable.
    unsafe { create(picture, &draw) }
}

/// Makes another picture, in which `depth` levels of groups are open and each group below them is one box.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_picture_cut(picture: gs_picture, depth: i64, cut: *mut gs_picture) -> gs_status {
    let draw = || Ok(Picture::clone(&*registry::get(picture)?).cut(count(depth, "levels")?));
    // SAFETY: by the header's contract, `cut` is writable.
    unsafe { create(cut, &draw) }
}

/// Writes a picture in a `GS_PICTURE_` format, and replaces the file in one step.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_picture_write_file(picture: gs_picture, format: i32, path: *const c_char) -> gs_status {
    // SAFETY: by the header's contract, `path` is a C string.
    guard(|| registry::get::<Picture>(picture)?.write_file(unsafe { text(path, "the path") }?, format_of(format)?))
}

/// A picture as text in a `GS_PICTURE_` format.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_picture_text(
    picture: gs_picture,
    format: i32,
    buffer: *mut c_char,
    capacity: i64,
    length: *mut i64,
) -> gs_status {
    guard(|| {
        let written = registry::get::<Picture>(picture)?.to_text(format_of(format)?);
        // SAFETY: by the header's contract, `buffer` has room for `capacity` bytes and `length` is writable.
        unsafe { give_text(&written, buffer, capacity, length) }
    })
}

/// Destroys a picture.
#[unsafe(no_mangle)]
pub extern "C" fn gs_picture_destroy(picture: gs_picture) -> gs_status {
    guard(|| registry::remove::<Picture>(picture).map(drop))
}
