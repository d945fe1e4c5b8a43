//! Compiles loops of scalars and tiny vectors to machine code, with their values in registers.
//!
//! Every value keeps its place in the arena. An instruction that has no scalar form is a call to its ordinary steps,
//! with its inputs stored before and its outputs loaded after, so no function is implemented twice.
#![allow(unsafe_code)]

mod arithmetic;
mod cost_model;
mod fallback;
mod memory;
mod native;
mod register;
mod translate;

use cranelift_codegen::Context;
use cranelift_codegen::ir::{AbiParam, Signature, types};
use cranelift_codegen::isa::OwnedTargetIsa;
use cranelift_codegen::settings::{self, Configurable};
use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext};

use base::error::{Result, error};
pub(super) use fallback::StepEmitter;
use ir::InstId;
use memory::ExecutableMemory;
use native::CompiledLoop;
use runtime::{BoxedStep, StepMemory};

/// Cranelift's back end for this processor, if it has one.
fn host() -> Option<OwnedTargetIsa> {
    let mut flags = settings::builder();
    flags.set("opt_level", "speed").ok()?;
    flags.set("enable_verifier", if cfg!(debug_assertions) { "true" } else { "false" }).ok()?;
    // Windows grows a stack only when its pages are touched in order.
    flags.enable("enable_probestack").ok()?;
    flags.set("probestack_strategy", "inline").ok()?;
    cranelift_native::builder().ok()?.finish(settings::Flags::new(flags)).ok()
}

/// On the heap, because these take kilobytes, and loops nest.
#[inline(never)]
fn new_contexts() -> Box<(Context, FunctionBuilderContext)> {
    Box::new((Context::new(), FunctionBuilderContext::new()))
}

/// The loop as one step, if that is worth it and the system lets code be made.
#[inline(never)]
pub(super) fn compile(emitter: &mut dyn StepEmitter, id: InstId) -> Result<Option<BoxedStep>> {
    if !ExecutableMemory::is_allowed() {
        return Ok(None);
    }
    let Some(model) = cost_model::CostModel::of(emitter, id) else { return Ok(None) };
    let Some(isa) = host() else { return Ok(None) };

    let (context, variables) = &mut *new_contexts();
    context.func.signature = Signature::new(isa.default_call_conv());
    context.func.signature.params = vec![AbiParam::new(types::I64); 2];
    let mut function = FunctionBuilder::new(&mut context.func, variables);
    let parts = translate::translate(emitter, &model, &mut function, id)?;
    function.finalize(isa.frontend_config());

    let compiled = context.compile(&*isa, &mut Default::default());
    let compiled = compiled.map_err(|cause| error!(Internal, "a loop did not compile: {}", cause.inner))?;
    // Cranelift calls the C library to round on a processor without SSE4.1, and nothing here links.
    if !compiled.buffer.relocs().is_empty() {
        return Ok(None);
    }
    let Some(code) = ExecutableMemory::new(compiled.code_buffer()) else { return Ok(None) };
    // SAFETY: `translate` gave the function the signature and the behaviour that the step expects.
    Ok(Some(StepMemory::HEAP.boxed(unsafe { CompiledLoop::new(code, parts) })))
}
