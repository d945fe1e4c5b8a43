//! Compiles a rule during the run, for a range of shapes, and for the values that it asks for.
#![allow(unsafe_code)]

use std::sync::Arc;

use parking_lot::Mutex;

use super::{Goal, OpenPattern, Options, ShapeHistory, specialise};
use base::cache::Cache;
use base::error::{Result, ensure};
use base::tensor::{DType, Str, TensorView};
use executor::{Machine, Program};
use ir::{BlockId, Builder, Constants, Deferred, Ty, Vals};
use runtime::{CancellationToken, Frame, Place, Quantity, Step};

/// About the bytes that one instruction takes in a program.
const BYTES_A_WEIGHT: usize = 256;

/// The most programs for ranges of shapes that are kept for one key.
const MOST_RANGES: usize = 64;

#[derive(Default)]
struct Known {
    /// For each input, whether the rule needs its value.
    by_value: Vec<bool>,
    /// By the inputs' dtypes and ranks and the values that it needs, and by their shapes unless it serves a range.
    programs: Cache<Vec<u8>, Vec<Arc<Program>>>,
    history: ShapeHistory<usize>,
}

/// What one plan keeps for the step.
#[derive(Default)]
struct Local {
    machine: Machine,
    by_value: Vec<bool>,
    /// The key of `program`; empty if there is none.
    loaded: Vec<u8>,
    key: Vec<u8>,
    addresses: Vec<usize>,
    program: Option<Arc<Program>>,
    symbols: Vec<usize>,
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
        let known = Mutex::new(Known { by_value: vec![false; inputs.len()], ..Known::default() });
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
            if local.by_value.get(number) == Some(&true) {
                local.key.extend_from_slice(bytemuck::cast_slice(view.shape()));
                local.key.extend_from_slice(view.bytes());
            }
        }
        Ok(())
    }

    /// # Safety
    /// As [`Self::views`].
    unsafe fn admits(&self, frame: &Frame, program: &Program, symbols: &mut Vec<usize>) -> bool {
        // SAFETY: the caller guarantees valid inputs, and no step writes them while the frame is borrowed.
        let shape = |input: usize| unsafe { self.inputs[input].view(frame) }.map_or(&[][..], |view| view.shape());
        program.domain.admits(shape, symbols)
    }

    /// Finds or compiles the program for the inputs.
    ///
    /// # Safety
    /// As [`Self::views`].
    unsafe fn find(&self, frame: &Frame, local: &mut Local) -> Result<Arc<Program>> {
        let mut known = self.known.lock();
        // SAFETY: `run` passes its own frame, in which placement makes the inputs valid.
        let views = unsafe { self.views(frame) }.collect::<Result<Vec<_>>>()?;
        loop {
            local.by_value.clone_from(&known.by_value);
            // SAFETY: the frame is the same, and no step has run since.
            unsafe { self.describe_inputs(frame, local) }?;
            let mut exact_key = local.key.clone();
            views.iter().for_each(|view| exact_key.extend_from_slice(bytemuck::cast_slice(view.shape())));
            for key in [&exact_key, &local.key] {
                let mut programs = known.programs.get(key).into_iter().flatten();
                if let Some(program) =
                    programs.find(|program| program.domain.admits(|input| views[input].shape(), &mut local.symbols))
                {
                    return Ok(program.clone());
                }
            }
            let Some(program) = self.compile(&views, &mut known, &frame.cancellation)? else {
                known.programs = Cache::default();
                continue;
            };
            let is_exact = program
                .domain
                .inputs
                .iter()
                .flat_map(|(_, sizes)| sizes)
                .all(|size| matches!(size, Quantity::Number(_)));
            let key = if is_exact { exact_key } else { local.key.clone() };
            let mut programs = known.programs.remove(&key).unwrap_or_default();
            programs.truncate(MOST_RANGES - 1);
            programs.insert(0, Arc::new(program));
            // A program that holds its inputs' values weighs more, so that few such are kept.
            let weight = programs.iter().map(|program| program.weight + key.len() / BYTES_A_WEIGHT).sum();
            known.programs.insert(key, programs, weight);
        }
    }

    /// The program for these inputs, or none if it turns out to need the values of more of them.
    fn compile(
        &self,
        views: &[TensorView<'_>],
        known: &mut Known,
        cancellation: &CancellationToken,
    ) -> Result<Option<Program>> {
        views.iter().enumerate().for_each(|(input, view)| known.history.note(input, view.shape()));
        let pattern = known.history.widen(|&input| Some(views[input].shape().into()));
        let mut needed = known.by_value.clone();
        let lower = |b: &mut Builder, pattern: &OpenPattern<'_, usize>| {
            needed.clone_from(&known.by_value);
            let param = |(input, view): (usize, &TensorView<'_>)| {
                b.param(BlockId::INPUTS, Ty::Tensor(view.dtype(), pattern.sizes(&input, view.shape())))
            };
            let params: Vals = views.iter().enumerate().map(param).collect();
            let (mut args, mut input) = (Vals::new(), 0);
            for constant in self.deferred.constants.iter() {
                args.push(match constant {
                    Some(tensor) => b.constant(tensor.clone()),
                    None if needed[input] && views[input].dtype() != DType::String => {
                        b.constant(views[input].to_tensor()?)
                    }
                    None => params[input],
                });
                input += usize::from(constant.is_none());
            }
            let results = (self.deferred.rule)(b, &args).map_err(|error| {
                let sources = b.wanted.map(|wanted| b.sources(wanted)).unwrap_or_default();
                needed.iter_mut().zip(&params).for_each(|(needed, param)| *needed |= sources.contains(param));
                b.describe(error, &args)
            })?;
            let (got, want) = (results.len(), self.outputs.len());
            ensure!(got == want, InvalidArgument, "it gives {got} outputs, not {want}");
            b.check_ranks(results.iter().copied())?;
            Ok(Some((Goal { results: results.into_vec(), ..Default::default() }, ())))
        };
        let specialised = specialise(self.options, &self.constants, cancellation, &pattern, lower);
        known.history.pins += usize::from(specialised.was_pinned);
        if specialised.outcome.is_err() && needed != known.by_value {
            known.by_value = needed;
            return Ok(None);
        }
        specialised.outcome.map(|(program, ())| Some(program))
    }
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
        // SAFETY: placement makes the inputs valid, and the IR keeps them dense. The key holds their dtypes and the
        // values that were asked for, and the program's domain admits their shapes.
        unsafe {
            self.describe_inputs(frame, &mut local)?;
            let last = local
                .program
                .take()
                .filter(|last| local.key == local.loaded && self.admits(frame, last, &mut local.symbols));
            let program = last.map_or_else(|| self.find(frame, &mut local), Ok)?;
            local.machine.load(&program, &local.symbols)?;
            local.loaded.clone_from(&local.key);
            local.program = Some(program);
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
