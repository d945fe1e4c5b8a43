//! Compiles a rule during the run, once for each set of shapes, and of the values that it asks for.
#![allow(unsafe_code)]

use std::sync::Arc;

use foldhash::HashSet;
use parking_lot::Mutex;

use super::Options;
use base::cache::Cache;
use base::error::{Result, ensure};
use base::tensor::{DType, Str, TensorView};
use executor::{Machine, Program};
use ir::{BlockId, Constants, Deferred, Ir, Ty, Val, Vals};
use runtime::{CancellationToken, Frame, Place, Step};

/// About the bytes that one instruction takes in a program.
const BYTES_A_WEIGHT: usize = 256;

#[derive(Default)]
struct Known {
    /// For each input, whether the rule needs its value.
    by_value: Vec<bool>,
    programs: Cache<Vec<u8>, Arc<Program>>,
}

/// What one plan keeps for the step.
#[derive(Default)]
struct Local {
    machine: Machine,
    by_value: Vec<bool>,
    /// The key of the program that is loaded; empty if none is.
    loaded: Vec<u8>,
    key: Vec<u8>,
    addresses: Vec<usize>,
}

pub struct DeferredStep {
    deferred: Deferred,
    options: Options,
    constants: Arc<Constants>,
    inputs: Vec<Place>,
    outputs: Vec<usize>,
    local: usize,
    known: Mutex<Known>,
}

impl DeferredStep {
    pub fn new(
        deferred: Deferred,
        options: Options,
        constants: Arc<Constants>,
        inputs: Vec<Place>,
        outputs: Vec<usize>,
        local: usize,
    ) -> Self {
        let known = Mutex::new(Known { by_value: vec![false; inputs.len()], programs: Cache::default() });
        Self { deferred, options, constants, inputs, outputs, local, known }
    }

    /// # Safety
    /// The inputs are valid in `frame`. Placement establishes that for the frame that [`Step::run`] is given.
    unsafe fn views<'a>(&'a self, frame: &'a Frame) -> impl Iterator<Item = Result<TensorView<'a>>> {
        // SAFETY: the caller guarantees valid inputs, and no step writes them while the frame is borrowed.
        self.inputs.iter().map(|input| unsafe { input.view(frame) })
    }

    /// Describes the inputs in `local.key`, and notes their addresses.
    ///
    /// # Safety
    /// As [`Self::views`].
    unsafe fn describe_inputs(&self, frame: &Frame, local: &mut Local) -> Result<()> {
        local.key.clear();
        local.key.push(0);
        local.addresses.clear();
        // SAFETY: `run` passes its own frame, in which placement makes the inputs valid.
        for (number, view) in unsafe { self.views(frame) }.enumerate() {
            let view = view?;
            local.addresses.push(view.bytes().as_ptr().expose_provenance());
            local.key.extend([view.dtype().code() as u8, view.shape().len() as u8]);
            local.key.extend_from_slice(bytemuck::cast_slice(view.shape()));
            if local.by_value.get(number) == Some(&true) {
                local.key.extend_from_slice(view.bytes());
            }
        }
        Ok(())
    }

    /// # Safety
    /// As [`Self::views`].
    unsafe fn load(&self, frame: &Frame, local: &mut Local) -> Result<()> {
        local.loaded.clear();
        let mut known = self.known.lock();
        let program = loop {
            local.by_value.clone_from(&known.by_value);
            // SAFETY: `run` passes its own frame, in which placement makes the inputs valid.
            unsafe { self.describe_inputs(frame, local) }?;
            if let Some(program) = known.programs.get(&local.key) {
                break program.clone();
            }
            // SAFETY: the frame is the same, and no step has run since.
            let views = unsafe { self.views(frame) }.collect::<Result<Vec<_>>>()?;
            match self.compile(&views, &mut known.by_value, &frame.cancellation)? {
                Some((program, weight)) => known.programs.insert(local.key.clone(), Arc::new(program), weight),
                None => known.programs = Cache::default(),
            }
        };
        local.machine.load(&program)?;
        local.loaded.clone_from(&local.key);
        Ok(())
    }

    /// The program for these inputs with its weight, or none if it turns out to need the values of more of them.
    fn compile(
        &self,
        views: &[TensorView<'_>],
        by_value: &mut [bool],
        cancellation: &CancellationToken,
    ) -> Result<Option<(Program, usize)>> {
        let mut b = self.options.builder(&self.constants, cancellation);
        let params: Vals =
            views.iter().map(|view| b.param(BlockId::INPUTS, Ty::tensor(view.dtype(), view.shape()))).collect();
        let (mut args, mut input) = (Vals::new(), 0);
        for constant in self.deferred.constants.iter() {
            args.push(match constant {
                Some(tensor) => b.constant(tensor.clone()),
                None if by_value[input] && views[input].dtype() != DType::String => {
                    b.constant(views[input].to_tensor()?)
                }
                None => params[input],
            });
            input += usize::from(constant.is_none());
        }
        match (self.deferred.rule)(&mut b, &args) {
            Ok(results) => {
                let (got, want) = (results.len(), self.outputs.len());
                ensure!(got == want, InvalidArgument, "it gives {got} outputs, not {want}");
                b.check_ranks(results.iter().copied())?;
                // A program that holds its inputs' values weighs more, so that few such are kept.
                let held: usize =
                    views.iter().zip(&*by_value).filter(|(_, held)| **held).map(|(view, _)| view.bytes().len()).sum();
                let weight = b.insts.len() + held / BYTES_A_WEIGHT;
                Ok(Some((super::compile(b, &results)?, weight)))
            }
            Err(error) => {
                let sources = b.wanted.map(|wanted| sources(&b, wanted)).unwrap_or_default();
                let mut learnt = false;
                for (needed, _) in by_value.iter_mut().zip(&params).filter(|(_, param)| sources.contains(*param)) {
                    learnt |= !std::mem::replace(needed, true);
                }
                if learnt { Ok(None) } else { Err(b.describe(error, &args)) }
            }
        }
    }
}

/// The values that `value` is made from.
fn sources(ir: &Ir, value: Val) -> HashSet<Val> {
    let (mut seen, mut pending) = (HashSet::default(), vec![value]);
    while let Some(value) = pending.pop().map(|value| ir.base(value)) {
        if seen.insert(value) {
            pending.extend(ir.producer(value).iter().flat_map(|inst| &inst.inputs));
        }
    }
    seen
}

/// Lends a nested frame what belongs to the whole run, or takes it back.
fn swap_run_state(outer: &mut Frame, nested: &mut Frame) {
    std::mem::swap(&mut outer.cancellation, &mut nested.cancellation);
    std::mem::swap(&mut outer.tally, &mut nested.tally);
}

impl Step for DeferredStep {
    unsafe fn run(&self, frame: &mut Frame) -> Result<()> {
        let kept = frame.locals[self.local].take().and_then(|local| local.downcast::<Local>().ok());
        let mut local = kept.unwrap_or_else(|| {
            let mut local = Box::<Local>::default();
            local.machine.frame.workers = frame.workers.clone();
            local
        });
        // SAFETY: placement makes the inputs valid, and the IR keeps them dense. The key holds their types and the
        // values that were asked for, so the loaded program is the one that was compiled for them.
        unsafe {
            self.describe_inputs(frame, &mut local)?;
            if local.key != local.loaded {
                self.load(frame, &mut local)?;
            }
            local.machine.frame.text.reset();
            swap_run_state(frame, &mut local.machine.frame);
            let outcome = local.machine.run(&local.addresses);
            swap_run_state(frame, &mut local.machine.frame);
            outcome?;
        }
        for (number, &index) in self.outputs.iter().enumerate() {
            let view = local.machine.output(number)?;
            let out = frame.objects[index].recycle(view.dtype(), view.shape())?;
            if view.dtype() != DType::String {
                out.copy_from_slice(view.bytes());
                continue;
            }
            // The text may be the nested program's, which need not last until the run ends.
            for (out, string) in Str::blank(bytemuck::cast_slice_mut(out)).iter_mut().zip(view.strings()?) {
                frame.text.push(string)?;
                // SAFETY: the frame's arena is not reset during a run.
                *out = unsafe { frame.text.finish() };
            }
        }
        frame.locals[self.local] = Some(local);
        Ok(())
    }
}
