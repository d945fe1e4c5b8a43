//! Ops that the host computes.

use std::ptr;

use libc::{c_char, c_void};
use smallvec::SmallVec;

use super::view::{dtype, gs_view};
use super::{count, gs_status, guard, text};
use base::error::{Result, bail, ensure};
use base::limits;
use base::tensor::{DType, Shape, TensorView};
use ops::Output;

/// Gives the type of output number `output` for inputs of these types, whose `data` is null. `sizes` has room for
/// `GS_MAX_RANK` sizes. It returns 0, or any other number if the inputs do not fit. While a graph is built it is also
/// tried on made-up sizes in place of unknown ones.
pub type gs_shape_rule = Option<
    unsafe extern "C" fn(
        user: *mut c_void,
        inputs: *const gs_view,
        output: i64,
        dtype: *mut i32,
        sizes: *mut i64,
        rank: *mut i32,
    ) -> i32,
>;

/// Computes the op: it fills `buffers[i]`, which `outputs[i]` describes and which starts as zeros. It returns 0, or any
/// other number to make the run fail. No pointer outlasts the call.
pub type gs_compute = Option<
    unsafe extern "C" fn(
        user: *mut c_void,
        inputs: *const gs_view,
        outputs: *const gs_view,
        buffers: *const *mut c_void,
    ) -> i32,
>;

/// Adds an op that every graph and scope of the process can use by `name`, from now until the process ends. The name is
/// a capital, then letters, digits or `_`. The op has no attributes: pass parameters as inputs.
///
/// The functions and `user` are kept. They are called on the threads that build graphs and run plans, perhaps several at
/// once, in that thread's own floating-point mode, though traps may be off. They must return normally, and must not use
/// the state that they are called for.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_op_register(
    name: *const c_char,
    input_count: i64,
    output_count: i64,
    shape_rule: gs_shape_rule,
    compute: gs_compute,
    user: *mut c_void,
) -> gs_status {
    guard(|| {
        let (Some(shape_rule), Some(compute)) = (shape_rule, compute) else {
            bail!(InvalidArgument, "a function is a null pointer")
        };
        let user = user.expose_provenance();
        let outputs = count(output_count, "outputs")?;
        let shapes = move |inputs: &[(DType, Shape)]| {
            let views: Vec<_> = inputs.iter().map(|(dtype, shape)| gs_view::new(*dtype, shape, ptr::null())).collect();
            let output_type = |output| {
                let user = ptr::with_exposed_provenance_mut(user);
                let mut code = 0;
                let mut sizes = [0; limits::RANK];
                let mut rank = 0;
                // SAFETY: the header's contract makes `shape_rule` callable with `user` on any thread until the process
                // ends. `views` has a view for each input, and `sizes` has room for `GS_MAX_RANK` sizes.
                let status = unsafe {
                    shape_rule(user, views.as_ptr(), output, &raw mut code, sizes.as_mut_ptr(), &raw mut rank)
                };
                ensure!(status == 0, Shape, "its shape rule refuses the inputs with {status}");
                let given = gs_view { data: ptr::null(), shape: sizes.as_ptr(), rank, dtype: code };
                // SAFETY: the view's shape is the local `sizes`, which holds the greatest rank that the method accepts.
                Ok((dtype(code)?, unsafe { given.sizes() }?.into()))
            };
            (0..output_count).map(output_type).collect::<Result<Vec<_>>>()
        };
        let run = move |inputs: &[TensorView<'_>], outputs: &mut [Output<'_>]| {
            let inputs: SmallVec<[gs_view; 8]> = inputs.iter().map(|&input| input.into()).collect();
            let buffers: SmallVec<[*mut c_void; 8]> =
                outputs.iter_mut().map(|output| output.bytes.as_mut_ptr().cast()).collect();
            let views: SmallVec<[gs_view; 8]> = outputs
                .iter()
                .zip(&buffers)
                .map(|(output, &data)| gs_view::new(output.dtype, output.shape, data))
                .collect();
            // SAFETY: the header's contract makes `compute` callable with `user` on any thread until the process ends.
            // The views describe tensors that this closure borrows, and each buffer is its output's own bytes.
            let status = unsafe {
                compute(ptr::with_exposed_provenance_mut(user), inputs.as_ptr(), views.as_ptr(), buffers.as_ptr())
            };
            ensure!(status == 0, Failed, "the host's function failed with {status}");
            Ok(())
        };
        // SAFETY: by the header's contract, `name` is a C string.
        let name = unsafe { text(name, "the name") }?;
        ops::register(name, count(input_count, "inputs")?, outputs, shapes, run)
    })
}
