//! Compiles loops to machine code, with their small values in registers.
//!
//! Every value keeps its place in the arena. An instruction that is too large, or has no compiled form, is a call to
//! its ordinary steps, with its inputs stored before, so no function is implemented twice.
#![allow(unsafe_code)]

mod arithmetic;
mod code;
mod cost_model;
#[cfg(any(test, not(target_arch = "x86_64")))]
mod cranelift;
mod fallback;
mod memory;
mod native;
mod register;
mod simplify;
#[cfg(test)]
mod tests;
mod translate;
#[cfg(target_arch = "x86_64")]
mod x86;

use base::error::Result;
use base::tensor::Buffer;
use code::Function;
pub(super) use fallback::StepEmitter;
use ir::InstId;
use memory::ExecutableMemory;
use native::CompiledLoop;
use runtime::{BoxedStep, SimdLevel, StepMemory};

/// A function that does not depend on its address, and the constants that it points at.
struct MachineCode {
    bytes: Vec<u8>,
    pool: Buffer,
}

/// What turns a [`Function`] into machine code.
#[derive(Clone, Copy)]
struct BackEnd {
    /// Those of a vector of float32; 1 if it has only scalars.
    lanes: usize,
    assemble: fn(Function, SimdLevel) -> Result<Option<MachineCode>>,
}

impl BackEnd {
    fn of(level: SimdLevel) -> Option<Self> {
        match level {
            #[cfg(target_arch = "x86_64")]
            SimdLevel::Avx2 | SimdLevel::Avx512 => {
                x86::Assembler::is_usable().then_some(Self { lanes: level.vector_bytes() / 4, assemble: x86::assemble })
            }
            #[cfg(any(test, not(target_arch = "x86_64")))]
            _ => Some(Self { lanes: 1, assemble: |function, _| cranelift::assemble(&function) }),
            #[cfg(not(any(test, not(target_arch = "x86_64"))))]
            _ => None,
        }
    }
}

/// The loop as one step, if that is worth it and the system lets code be made.
#[inline(never)]
pub(super) fn compile(emitter: &mut dyn StepEmitter, id: InstId) -> Result<Option<BoxedStep>> {
    let level = emitter.ir().target.level;
    let Some(back_end) = ExecutableMemory::is_allowed().then(|| BackEnd::of(level)).flatten() else { return Ok(None) };
    let Some(model) = cost_model::CostModel::of(emitter, id, back_end.lanes) else { return Ok(None) };
    let (function, parts) = translate::translate(emitter, &model, id)?;
    let Some(MachineCode { bytes, pool }) = (back_end.assemble)(function, level)? else { return Ok(None) };
    let Some(code) = ExecutableMemory::new(&bytes) else { return Ok(None) };
    #[cfg(test)]
    tests::COMPILED.set(tests::COMPILED.get() + 1);
    // SAFETY: `translate` gave the function the signature and the behaviour that the step expects.
    Ok(Some(StepMemory::HEAP.boxed(unsafe { CompiledLoop::new(code, pool, parts) })))
}
