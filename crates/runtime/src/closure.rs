//! Kernels written as safe closures over dense slices, for all work that has no vector kernel of its own.

use std::sync::Arc;

use bytemuck::Pod;

use super::{BoxedStep, CancellationToken, Frame, Loc, Step, StepMemory, TextWriter};
use base::error::{Result, bail, ensure};
use base::tensor::{DType, Element, Object, Shape, Str, Tensor, TensorView};

/// Where a closure finds an input or leaves an output.
#[derive(Clone, Debug)]
pub enum Place {
    /// A dense tensor whose shape was known when compiling.
    Fixed { loc: Loc, dtype: DType, shape: Shape },
    /// A dense tensor whose sizes are in `rank` slots from `shape` on.
    Ranged { loc: Loc, dtype: DType, shape: usize, rank: usize },
    /// One of the frame's objects. After its `last_use` nothing reads it, so it may be moved out.
    Object { index: usize, last_use: bool },
}

impl Place {
    /// # Safety
    /// The place is valid in `frame`, and is neither written nor freed during `'a`.
    #[inline(always)]
    pub unsafe fn view<'a>(&'a self, frame: &Frame) -> Result<TensorView<'a>> {
        match self {
            Self::Fixed { loc, dtype, shape } => {
                let len = shape.iter().product::<usize>() * dtype.size();
                // SAFETY: the place is dense, and is valid and unchanged during `'a` by this function's contract.
                Ok(unsafe {
                    TensorView::from_bytes_unchecked(*dtype, shape, std::slice::from_raw_parts(frame.at(*loc), len))
                })
            }
            // SAFETY: the contract is the same.
            _ => unsafe { self.varying_view(frame) },
        }
    }

    /// The address, dtype and shape of a tensor that is no object.
    ///
    /// # Safety
    /// No size changes in `frame` during `'a`.
    #[inline]
    unsafe fn typed<'a>(&'a self, frame: &Frame) -> Option<(Loc, DType, &'a [usize])> {
        match *self {
            Self::Fixed { loc, dtype, ref shape } => Some((loc, dtype, shape)),
            Self::Ranged { loc, dtype, shape, rank } => {
                // SAFETY: these slots are unchanged during `'a`, by this function's contract.
                Some((loc, dtype, unsafe { &*std::ptr::from_ref(&frame.slots[shape..][..rank]) }))
            }
            Self::Object { .. } => None,
        }
    }

    /// Apart from [`Place::view`], which is on the path of every warm run.
    #[inline(never)]
    unsafe fn varying_view<'a>(&'a self, frame: &Frame) -> Result<TensorView<'a>> {
        // SAFETY: the place is dense, valid and unchanged during `'a`, by the contract of `view`, which alone calls this.
        unsafe {
            if let Self::Object { index, .. } = *self {
                return Ok((*std::ptr::from_ref(&frame.objects[index])).tensor()?.view());
            }
            let Some((loc, dtype, shape)) = self.typed(frame) else { bail!(Internal, "a tensor has no type") };
            let bytes = std::slice::from_raw_parts(frame.at(loc), base::tensor::byte_size(dtype, shape)?);
            Ok(TensorView::from_bytes_unchecked(dtype, shape, bytes))
        }
    }
}

/// The body of a closure kernel.
pub type Closure = Arc<dyn Fn(&mut Io<'_>) -> Result<()> + Send + Sync>;

/// A closure's inputs and outputs. Outputs are handed out once each, in order, and hold unspecified values.
pub struct Io<'a> {
    frame: &'a mut Frame,
    inputs: &'a [Place],
    outputs: &'a [Place],
    scratch_used: usize,
}

impl<'a> Io<'a> {
    /// The count of inputs.
    #[inline]
    pub fn input_count(&self) -> usize {
        self.inputs.len()
    }

    /// An input that is a tensor, whether or not its shape was known when compiling.
    #[inline]
    pub fn view(&self, input: usize) -> Result<TensorView<'a>> {
        // SAFETY: inputs are valid for the whole call and overlap no output; `object` never moves a tensor out.
        unsafe { self.inputs[input].view(self.frame) }
    }

    /// The elements of an input.
    pub fn input<T: Element>(&self, input: usize) -> Result<&'a [T]> {
        self.view(input)?.values()
    }

    /// The elements of an input of strings.
    #[inline]
    pub fn strings(&self, input: usize) -> Result<&'a [Str<'a>]> {
        self.view(input)?.strings()
    }

    /// The resource that is passed as this input of the program.
    pub fn resource(&self, input: usize) -> Option<Tensor> {
        self.frame.resources.iter().find(|(number, _)| *number == input).map(|(_, resource)| resource.clone())
    }

    /// The bytes of an input as any plain type, for code that only moves elements.
    pub fn raw_input<T: Pod>(&self, input: usize) -> Result<&'a [T]> {
        let bytes = self.view(input)?.bytes();
        Ok(if bytes.is_empty() { &[] } else { bytemuck::cast_slice(bytes) })
    }

    /// An input as an object. A list that nothing reads later is moved, so that changing it copies nothing.
    pub fn object(&mut self, input: usize) -> Result<Object> {
        match self.inputs[input] {
            Place::Fixed { .. } | Place::Ranged { .. } => Ok(Object::Tensor(self.view(input)?.copy_elements()?)),
            Place::Object { index, last_use } => Ok(match &mut self.frame.objects[index] {
                list @ Object::List(_) if last_use => std::mem::take(list),
                object => object.clone(),
            }),
        }
    }

    #[inline]
    fn next_place(&mut self) -> Result<&'a Place> {
        let Some(place) = self.outputs.split_off_first() else { bail!(Internal, "a kernel has too few outputs") };
        Ok(place)
    }

    /// The next output, whose type was declared, as any plain type. Bools are `u8`s that must be 0 or 1.
    pub fn output<T: Pod>(&mut self) -> Result<&'a mut [T]> {
        let (_, dtype, shape) = self.declared()?;
        self.sized_output(dtype, shape)
    }

    /// The declared shape of the next output.
    pub fn output_shape(&self) -> Result<&'a [usize]> {
        Ok(self.declared()?.2)
    }

    #[inline]
    fn declared(&self) -> Result<(Loc, DType, &'a [usize])> {
        // SAFETY: only steps of the executor's own change sizes.
        let declared = self.outputs.first().and_then(|place| unsafe { place.typed(self.frame) });
        let Some(declared) = declared else { bail!(Internal, "a kernel's output has no declared shape") };
        Ok(declared)
    }

    /// Announces that a kernel that works in place is about to overwrite these bytes, so that a failed run can undo it.
    #[inline]
    pub fn announce(&self, bytes: &[u8]) -> Result<()> {
        self.frame.buffers.save(bytes.as_ptr(), bytes.len())
    }

    /// The next output, whose shape the data decides. If a type was declared for it, this must be that type.
    pub fn sized_output<T: Pod>(&mut self, dtype: DType, shape: &[usize]) -> Result<&'a mut [T]> {
        let len = base::tensor::byte_size(dtype, shape)?;
        let start = if let Some(&Place::Object { index, .. }) = self.outputs.first() {
            self.frame.objects[index].recycle(dtype, shape)?.as_mut_ptr()
        } else {
            let (loc, declared, sizes) = self.declared()?;
            let (want, got) = (base::tensor::Dims(sizes), base::tensor::Dims(shape));
            ensure!(declared == dtype, DType, "expected {declared}, not {dtype}");
            ensure!(sizes == shape, Shape, "expected shape {want}, not {got}");
            // SAFETY: the step's places are valid in its frame, by the contract of `Step::run`.
            unsafe { self.frame.at(loc) }
        };
        self.next_place()?;
        if len == 0 {
            return Ok(&mut []);
        }
        // SAFETY: each output is handed out once, has `len` bytes, and overlaps nothing else that the closure sees.
        Ok(bytemuck::cast_slice_mut(unsafe { std::slice::from_raw_parts_mut(start, len) }))
    }

    /// As [`Io::output`], for strings, which start empty. Each must be set to a string of an input, a part of one, or
    /// one from [`Io::text`]: no other memory lasts until the run ends.
    pub fn string_output(&mut self) -> Result<&'a mut [Str<'a>]> {
        self.output().map(Str::blank)
    }

    /// As [`Io::string_output`], with a shape that the data decides.
    pub fn sized_strings(&mut self, shape: &[usize]) -> Result<&'a mut [Str<'a>]> {
        self.sized_output(DType::String, shape).map(Str::blank)
    }

    /// What makes new strings.
    #[inline]
    pub fn text(&mut self) -> TextWriter<'_, 'a> {
        // SAFETY: the frame is borrowed for `'a`, and an `Io` never resets or collects its arena.
        unsafe { TextWriter::new(&mut self.frame.text) }
    }

    /// Makes the next output hold `object`.
    pub fn put(&mut self, object: Object) -> Result<()> {
        if let Some(&Place::Object { index, .. }) = self.outputs.first() {
            self.frame.objects[index] = object;
            return self.next_place().map(drop);
        }
        self.put_view(object.tensor()?.view())
    }

    /// Makes the next output a copy of `view`.
    pub fn put_view(&mut self, view: TensorView<'_>) -> Result<()> {
        self.sized_output::<u8>(view.dtype(), view.shape())?.copy_from_slice(view.bytes());
        Ok(())
    }

    /// The next `len` elements of the working memory that the kernel declared. Each request starts at a multiple of
    /// 16 bytes, and its values are unspecified.
    pub fn scratch<T: Pod>(&mut self, len: usize) -> Result<&'a mut [T]> {
        let (start, bytes) = (self.scratch_used.next_multiple_of(16), len * size_of::<T>());
        ensure!(
            bytes == 0 || start + bytes <= self.frame.scratch.len(),
            Internal,
            "a kernel declared too little scratch"
        );
        self.scratch_used = start + bytes;
        // SAFETY: the range lies in the scratch buffer, is aligned, and is handed out once in this call.
        Ok(unsafe { std::slice::from_raw_parts_mut(self.frame.scratch.as_ptr().wrapping_add(start).cast(), len) })
    }

    /// What long work polls to learn that it must stop.
    #[inline]
    pub fn cancellation(&self) -> &CancellationToken {
        &self.frame.cancellation
    }
}

struct ClosureStep {
    closure: Closure,
    inputs: Vec<Place>,
    outputs: Vec<Place>,
    scratch: usize,
}

impl Step for ClosureStep {
    unsafe fn run(&self, frame: &mut Frame) -> Result<()> {
        (self.closure)(&mut Io { frame, inputs: &self.inputs, outputs: &self.outputs, scratch_used: 0 })
    }

    fn scratch(&self) -> usize {
        self.scratch
    }
}

/// A step that calls `closure`.
pub fn closure(closure: Closure, inputs: Vec<Place>, outputs: Vec<Place>, scratch: usize) -> BoxedStep {
    StepMemory::HEAP.boxed(ClosureStep { closure, inputs, outputs, scratch })
}
