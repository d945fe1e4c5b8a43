//! Compiles loops of scalars and tiny vectors to machine code, with their values in registers.
//!
//! Every value keeps its place in the arena. An instruction that has no scalar form is a call to its ordinary steps,
//! with its inputs stored before and its outputs loaded after, so no function is implemented twice.
#![allow(unsafe_code)]

mod arithmetic;
mod cost_model;
mod fallback;
mod native;
mod register;
mod translate;

use cranelift_codegen::Context;
use cranelift_codegen::ir::{AbiParam, types};
use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext};
use cranelift_jit::{JITBuilder, JITModule};
use cranelift_module::{Module, ModuleError, default_libcall_names};

use base::error::{Result, bail};
pub(super) use fallback::StepEmitter;
use ir::InstId;
use native::{CompiledLoop, ExecutableMemory};
use runtime::{BoxedStep, StepMemory};

fn define(module: &mut JITModule, context: &mut Context) -> Result<*const u8, Box<ModuleError>> {
    let function = module.declare_anonymous_function(&context.func.signature)?;
    module.define_function(function, context)?;
    module.finalize_definitions()?;
    Ok(module.get_finalized_function(function))
}

/// The loop as one step, if that is worth it and the system lets code be made.
pub(super) fn compile(emitter: &mut dyn StepEmitter, id: InstId) -> Result<Option<BoxedStep>> {
    if !cfg!(any(target_arch = "x86_64", target_arch = "aarch64")) {
        return Ok(None);
    }
    let Some(model) = cost_model::CostModel::of(emitter, id) else { return Ok(None) };
    let flags = [("opt_level", "speed"), ("enable_verifier", if cfg!(debug_assertions) { "true" } else { "false" })];
    let Ok(builder) = JITBuilder::with_flags(&flags, default_libcall_names()) else { return Ok(None) };
    let mut code = ExecutableMemory::new(JITModule::new(builder));
    let module = code.module();

    let mut context = module.make_context();
    context.func.signature.params = vec![AbiParam::new(types::I64); 2];
    let mut variables = FunctionBuilderContext::new();
    let mut function = FunctionBuilder::new(&mut context.func, &mut variables);
    let parts = translate::translate(emitter, &model, &mut function, id)?;
    function.finalize(module.target_config());

    let made = define(module, &mut context);
    match made.map_err(|error| *error) {
        // SAFETY: `translate` gave the function the signature and the behaviour that the step expects.
        Ok(entry) => Ok(Some(StepMemory::HEAP.boxed(unsafe { CompiledLoop::new(code, entry, parts) }))),
        Err(ModuleError::Compilation(cause)) => {
            bail!(Internal, "a loop did not compile: {cause:?}")
        }
        Err(_) => Ok(None),
    }
}
