//! Frees the text that a loop's earlier trips made, so that a long loop holds little more than it carries.
//!
//! At the end of a trip, all the strings that the loop made and that are still needed are in its variables. So their text
//! is moved, and the chunks that the arena has gained since the loop began are dropped: a copying collector.

use base::error::Result;
use base::tensor::{DType, Evacuation, Object};
use runtime::{BoxedStep, Frame, Place, Step};

/// A loop whose body ends in a [`CollectText`].
pub struct TextScope(pub BoxedStep);

impl Step for TextScope {
    fn prepare(&self, frame: &mut Frame) -> Result<()> {
        self.0.prepare(frame)
    }

    unsafe fn run(&self, frame: &mut Frame) -> Result<()> {
        frame.text.enter_scope();
        // SAFETY: the loop's operands are this step's.
        let outcome = unsafe { self.0.run(frame) };
        frame.text.leave_scope();
        outcome
    }
}

/// The last step of a trip. Its places are the loop's variables.
pub struct CollectText(pub Vec<Place>);

fn evacuate_object(evacuation: &mut Evacuation<'_>, object: &mut Object) -> Result<()> {
    match object {
        Object::Tensor(tensor) if tensor.dtype() == DType::String => {
            // Another object may share the elements.
            let mut copy = Object::Unset;
            let elements = copy.recycle(DType::String, tensor.shape())?;
            elements.copy_from_slice(tensor.bytes());
            evacuation.keep(elements)?;
            *object = copy;
        }
        Object::List(list) if !list.dtype.is_numeric() => {
            object.list_mut()?.items.iter_mut().try_for_each(|item| evacuate_object(evacuation, item))?;
        }
        _ => {}
    }
    Ok(())
}

impl Step for CollectText {
    unsafe fn run(&self, frame: &mut Frame) -> Result<()> {
        if !frame.text.is_worth_collecting() {
            return Ok(());
        }
        let mut tensors = Vec::new();
        for place in self.0.iter().filter(|place| !matches!(place, Place::Object { .. })) {
            // SAFETY: the loop's variables are valid in `frame`, by the contract of `Step::run`.
            let view = unsafe { place.view(frame) }?;
            if view.dtype() == DType::String && !view.bytes().is_empty() {
                tensors.push((view.bytes().as_ptr().expose_provenance(), view.bytes().len()));
            }
        }
        let mut evacuation = frame.text.collect();
        for (address, len) in tensors {
            // SAFETY: each trip writes the loop's variables, so they are writable, and no other step is running.
            let elements =
                unsafe { std::slice::from_raw_parts_mut(std::ptr::with_exposed_provenance_mut(address), len) };
            evacuation.keep(elements)?;
        }
        for place in &self.0 {
            if let Place::Object { index, .. } = place {
                evacuate_object(&mut evacuation, &mut frame.objects[*index])?;
            }
        }
        Ok(())
    }
}
