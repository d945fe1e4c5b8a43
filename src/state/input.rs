//! What a plan needs to know of each input, in whatever form the caller has it.

use base::error::Result;
use base::tensor::{DType, Tensor, TensorView};

pub trait RunInput {
    /// The input, checked.
    fn view(&self) -> Result<TensorView<'_>>;

    /// The address of its elements, if it is valid and has this type. A warm run asks nothing else.
    #[inline]
    fn address_if(&self, dtype: DType, shape: &[usize]) -> Option<*const u8> {
        self.view()
            .ok()
            .filter(|view| view.dtype() == dtype && view.shape().iter().eq(shape))
            .map(|view| view.bytes().as_ptr())
    }
}

impl RunInput for TensorView<'_> {
    #[inline]
    fn view(&self) -> Result<TensorView<'_>> {
        Ok(*self)
    }
}

impl RunInput for &Tensor {
    #[inline]
    fn view(&self) -> Result<TensorView<'_>> {
        Ok(Tensor::view(self))
    }
}

/// Each input, with its position in front of any error.
pub fn views(inputs: &[impl RunInput]) -> impl Iterator<Item = Result<TensorView<'_>>> + Clone {
    let numbered = inputs.iter().enumerate();
    numbered.map(|(number, input)| input.view().map_err(|error| error.within(format_args!("input {number}"))))
}
