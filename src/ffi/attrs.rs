//! Sets of attributes.

use libc::c_char;
use parking_lot::Mutex;

use super::arguments::shape;
use super::registry::{self, Registered};
use super::results::create;
use super::view::{gs_view, view};
use super::{array, gs_status, guard, text};
use base::error::{Result, ensure, error};
use base::limits;
use base::tensor::DType;
use graph::{Attr, Attrs};

/// The id of a set of attributes, by name. A call that takes one copies it, and takes 0 for none. Setting a name again
/// replaces its value. A name that the op lacks is an error when the set is used.
pub type gs_attrs = i64;

struct AttrsEntry(Mutex<Attrs>);

impl Registered for AttrsEntry {
    const NAME: &'static str = "a set of attributes";
}

/// A copy of the attributes behind an id, where 0 is none.
pub fn get(attrs: gs_attrs) -> Result<Attrs> {
    if attrs == 0 { Ok(Attrs::new()) } else { Ok(registry::get::<AttrsEntry>(attrs)?.0.lock().clone()) }
}

/// The body of every setter.
///
/// # Safety
/// `name` is a C string.
unsafe fn set(attrs: gs_attrs, name: *const c_char, value: &dyn Fn() -> Result<Attr>) -> gs_status {
    guard(|| {
        let entry = registry::get::<AttrsEntry>(attrs)?;
        // SAFETY: by this function's contract, `name` is a C string.
        let name = unsafe { text(name, "the attribute's name") }?;
        let value = value().map_err(|error| error.within(format_args!("attribute \"{name}\"")))?;
        let mut attrs = entry.0.lock();
        let has_room = attrs.iter().count() < limits::ATTRIBUTES || attrs.get(name).is_some();
        ensure!(has_room, Limit, "a set holds at most {} attributes", limits::ATTRIBUTES);
        attrs.set(name, value);
        Ok(())
    })
}

/// # Safety
/// `values` holds `count` items.
unsafe fn list<T>(values: *const T, count: i64, each: impl FnMut(&T) -> Result<Attr>) -> Result<Attr> {
    // SAFETY: by this function's contract, `values` holds `count` items.
    unsafe { array(values, count, "the values") }?.iter().map(each).collect::<Result<_>>().map(Attr::List)
}

fn dtype(code: i32) -> Result<Attr> {
    let known = DType::from_code(code).filter(|dtype| !matches!(dtype, DType::Other(_)));
    known.map(Attr::Type).ok_or_else(|| error!(DType, "dtype number {code} is not supported"))
}

/// Creates an empty set of attributes. It belongs to no state.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_attrs_create(attrs: *mut gs_attrs) -> gs_status {
    // SAFETY: by the header's contract, `attrs` is writable.
    unsafe { create(attrs, &|| Ok(AttrsEntry(Mutex::default()))) }
}

/// Destroys a set of attributes. The nodes that were made with it keep their copies.
#[unsafe(no_mangle)]
pub extern "C" fn gs_attrs_destroy(attrs: gs_attrs) -> gs_status {
    guard(|| registry::remove::<AttrsEntry>(attrs).map(drop))
}

/// Sets an integer.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_attrs_set_int(attrs: gs_attrs, name: *const c_char, value: i64) -> gs_status {
    // SAFETY: by the header's contract, `name` is a C string.
    unsafe { set(attrs, name, &|| Ok(Attr::Int(value))) }
}

/// Sets a float.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_attrs_set_float(attrs: gs_attrs, name: *const c_char, value: f32) -> gs_status {
    // SAFETY: by the header's contract, `name` is a C string.
    unsafe { set(attrs, name, &|| Ok(Attr::Float(value))) }
}

/// Sets a flag, which is true when `value` is not zero.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_attrs_set_bool(attrs: gs_attrs, name: *const c_char, value: i32) -> gs_status {
    // SAFETY: by the header's contract, `name` is a C string.
    unsafe { set(attrs, name, &|| Ok(Attr::Bool(value != 0))) }
}

/// Sets text, such as `SAME`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_attrs_set_string(attrs: gs_attrs, name: *const c_char, value: *const c_char) -> gs_status {
    // SAFETY: by the header's contract, `name` and `value` are C strings.
    unsafe { set(attrs, name, &|| text(value, "the value").map(Attr::from)) }
}

/// Sets a dtype: `GS_FLOAT32` or another of TensorFlow's `DataType` numbers.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_attrs_set_type(attrs: gs_attrs, name: *const c_char, value: i32) -> gs_status {
    // SAFETY: by the header's contract, `name` is a C string.
    unsafe { set(attrs, name, &|| dtype(value)) }
}

/// Sets a shape of `rank` sizes. A size of -1 is unknown, and so is a rank of -1.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_attrs_set_shape(
    attrs: gs_attrs,
    name: *const c_char,
    sizes: *const i64,
    rank: i32,
) -> gs_status {
    // SAFETY: by the header's contract, `name` is a C string and `sizes` holds `rank` sizes.
    unsafe { set(attrs, name, &|| shape(sizes, rank).map(Attr::Shape)) }
}

/// Sets a copy of a tensor, such as the `value` of a `Const`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_attrs_set_tensor(attrs: gs_attrs, name: *const c_char, value: *const gs_view) -> gs_status {
    // SAFETY: by the header's contract, `name` is a C string and `value` is a valid view.
    unsafe { set(attrs, name, &|| view(value)?.to_tensor().map(Attr::Tensor)) }
}

/// Sets a list of integers, such as `strides`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_attrs_set_ints(
    attrs: gs_attrs,
    name: *const c_char,
    values: *const i64,
    count: i64,
) -> gs_status {
    // SAFETY: by the header's contract, `name` is a C string and `values` holds `count` items.
    unsafe { set(attrs, name, &|| list(values, count, |&value| Ok(Attr::Int(value)))) }
}

/// Sets a list of floats.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_attrs_set_floats(
    attrs: gs_attrs,
    name: *const c_char,
    values: *const f32,
    count: i64,
) -> gs_status {
    // SAFETY: by the header's contract, `name` is a C string and `values` holds `count` items.
    unsafe { set(attrs, name, &|| list(values, count, |&value| Ok(Attr::Float(value)))) }
}

/// Sets a list of flags, each true when it is not zero.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_attrs_set_bools(
    attrs: gs_attrs,
    name: *const c_char,
    values: *const i32,
    count: i64,
) -> gs_status {
    // SAFETY: by the header's contract, `name` is a C string and `values` holds `count` items.
    unsafe { set(attrs, name, &|| list(values, count, |&value| Ok(Attr::Bool(value != 0)))) }
}

/// Sets a list of texts.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_attrs_set_strings(
    attrs: gs_attrs,
    name: *const c_char,
    values: *const *const c_char,
    count: i64,
) -> gs_status {
    // SAFETY: by the header's contract, `name` is a C string and `values` holds `count` C strings.
    unsafe { set(attrs, name, &|| list(values, count, |&value| text(value, "a value").map(Attr::from))) }
}

/// Sets a list of dtypes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_attrs_set_types(
    attrs: gs_attrs,
    name: *const c_char,
    values: *const i32,
    count: i64,
) -> gs_status {
    // SAFETY: by the header's contract, `name` is a C string and `values` holds `count` items.
    unsafe { set(attrs, name, &|| list(values, count, |&value| dtype(value))) }
}

/// Sets a list of `count` shapes, each as `gs_attrs_set_shape` takes it: shape `i` has `ranks[i]` sizes, which follow those
/// of the shapes before it in `sizes`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_attrs_set_shapes(
    attrs: gs_attrs,
    name: *const c_char,
    sizes: *const i64,
    ranks: *const i32,
    count: i64,
) -> gs_status {
    // SAFETY: by the header's contract, `name` is a C string, `sizes` holds the sizes of all those shapes, and `ranks`
    // holds `count` ranks.
    unsafe {
        set(attrs, name, &|| {
            let mut next = sizes;
            list(ranks, count, |&rank| {
                let shape = shape(next, rank)?;
                next = next.wrapping_add(rank.max(0) as usize);
                Ok(Attr::Shape(shape))
            })
        })
    }
}

/// Sets a list of copies of tensors.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_attrs_set_tensors(
    attrs: gs_attrs,
    name: *const c_char,
    values: *const gs_view,
    count: i64,
) -> gs_status {
    // SAFETY: by the header's contract, `name` is a C string and `values` holds `count` valid views.
    unsafe { set(attrs, name, &|| list(values, count, |value| value.tensor()?.to_tensor().map(Attr::Tensor))) }
}
